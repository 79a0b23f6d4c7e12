//! End-to-end tests against simple oracles, with budgets so small that a few records spill.

mod buckets;
mod cache;
mod chains;
mod cogroup;
mod failures;
mod formats;
mod fused_joins;
mod guard_pages;
mod iteration;
mod joins;
mod many_threads;
#[cfg(feature = "object-store")]
mod object_inputs;
#[cfg(feature = "object-store")]
mod object_outputs;
mod oracle;
#[cfg(feature = "parquet")]
mod output_types;
mod partitioned;
mod pipelines;
#[cfg(feature = "object-store")]
mod remote_scratch;
mod storage_faults;
mod task_groups;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::{Emit, Mapper, Result, Row};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use crate::api::run::Run;
use crate::driver::lifecycle::start_run;
use crate::report::model::Report;
use crate::runtime::options::{Invocation, Options};
use crate::storage::Storage;
use crate::storage::local::LocalStorage;
use crate::storage::manifest::Manifest;
use crate::task::job::Job;

/// Creates a property-test configuration with a fixed seed.
pub fn create_seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[derive(Clone)]
struct CopyMapper;

impl Mapper for CopyMapper {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        out.output().row().copy(row, 0..row.len()).end()
    }
}

/// A temporary directory with input files, and the options to run with.
struct TestEnvironment {
    directory: TempDir,
    options: Options,
    working_memory: Option<usize>,
    storage: Arc<dyn Storage>,
}

impl TestEnvironment {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let output = Some(directory.path().join("out"));
        let options = Options {
            output,
            overwrite: true,
            quiet: true,
            resume_key: Some("test".into()),
            threads: Some(2),
            ..Options::default()
        };
        Self { directory, options, working_memory: None, storage: Arc::new(LocalStorage) }
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.get_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn run(&self, jobs: impl FnOnce(&Run) -> Result) -> Result<Report> {
        let mut driver =
            start_run(self.options.clone(), Invocation::Embedded, self.storage.clone())?;
        driver.context.pool.working_override = self.working_memory;
        Run::execute_jobs(driver, jobs)
    }

    /// Replaces the CSV file `name` by a table that is bucketed by `columns`.
    fn convert_to_buckets(&self, name: &str, columns: &[&str], bucket_count: usize) {
        let (path, writer) = (self.get_path(name), Self::new());
        let result = writer.run(|run| {
            let input = run.input([&path])?.require_columns(columns.iter().copied());
            let job = Job::map_only().columns(run.columns(&input)?).map(input, CopyMapper);
            job.bucket_by(columns.iter().copied(), bucket_count).run(run).map(drop)
        });
        result.unwrap();
        fs::remove_file(&path).unwrap();
        fs::rename(writer.get_path("out"), path).unwrap();
    }

    /// Reads the text of each output part, in name order.
    fn read_parts(&self) -> Vec<String> {
        let out = self.get_path("out");
        let read = |file: &Path| fs::read_to_string(out.join(file)).unwrap();
        Manifest::read(&out).unwrap().parts.iter().map(|part| read(part.file.as_ref())).collect()
    }

    fn read_lines(&self) -> Vec<String> {
        self.read_parts().concat().lines().map(String::from).collect()
    }

    fn read_sorted_lines(&self) -> Vec<String> {
        let mut lines = self.read_lines();
        lines.sort();
        lines
    }
}
