//! A test harness that runs a job on a few records with the real engine.
//!
//! | To run | Call |
//! |---|---|
//! | A mapper | [`Test::map`] |
//! | A reducer | [`reduce`] |
//! | Both, with several split sizes and reducer counts | [`Test::check`], [`Test::check_combined`] |
//! | A whole program, once | [`Test::run`] |
//! | A whole program, with several split sizes and reducer counts | [`Test::check_job`] |
//!
//! ```
//! use mr_runner::{Output, Reducer, Result, Values, testing};
//!
//! #[derive(Clone)]
//! struct Sum;
//!
//! impl Reducer for Sum {
//!     type Key<'a> = &'a str;
//!     type Value<'a> = u64;
//!
//!     fn reduce(&mut self, key: &str, values: Values<Self>, out: &mut Output) -> Result {
//!         out.count("keys", 1);
//!         out.write(&(key, values.sum::<u64>()))
//!     }
//! }
//!
//! let outcome = testing::reduce(Sum, &[("b", 1), ("a", 2), ("b", 3)])?;
//! assert_eq!(outcome.lines()?, ["a,2", "b,4"]);
//! assert_eq!(outcome.counter("keys"), 2);
//! # Ok::<(), mr_runner::Error>(())
//! ```

mod check;
mod order;
mod outcome;
mod test_doubles;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::{IoContext, Mapper, Reducer, Result};
use serde::Serialize;
use tempfile::TempDir;

pub use self::outcome::Outcome;
use self::test_doubles::PairMapper;
use crate::api::job_function::JobFunction;
use crate::api::run::Run;
use crate::cli::Inputs;
use crate::runtime::options::Options;
use crate::task::job::Job;

/// Input files, and the options to run on them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Test {
    files: Vec<(PathBuf, Result<Vec<u8>>)>,
    options: Options,
}

impl Default for Test {
    fn default() -> Self {
        let mut options = Options { threads: Some(1), quiet: true, ..Options::default() };
        // Each run has its own output directory, so a constant key cannot resume another's work.
        options.resume_key = Some("test".into());
        // Record files round-trip every value.
        options.write.format = Some("records".into());
        Self { files: Vec::new(), options }
    }
}

impl Test {
    /// A test without input.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input file. Its name is a relative path, whose extension gives the format.
    pub fn file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.push((name.into(), Ok(content.as_ref().to_vec())));
        self
    }

    /// Adds structs or maps as an input file: `NAME.jsonl`.
    pub fn records<T: Serialize>(mut self, name: &str, records: &[T]) -> Self {
        let line = |record| Ok(serde_json::to_string(record)? + "\n");
        let lines: Result<String> = records.iter().map(line).collect();
        self.files.push((format!("{name}.jsonl").into(), lines.map(String::into_bytes)));
        self
    }

    /// Changes the options, as flags would: `.configure(|options| options.max_bad_records = 1)`.
    pub fn configure(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// Runs what you pass to [`main`](crate::cli::main). It gets the files' paths in the order that
    /// they were added.
    pub fn run(&self, job: impl JobFunction<Inputs>) -> Result<Outcome> {
        self.write_files()?.run(self.options.clone(), |run, inputs| job(run, inputs).map(drop))
    }

    /// Runs a mapper on all the files. Each key and value that it emits is one row.
    pub fn map(&self, mapper: impl Mapper) -> Result<Outcome> {
        self.run(|run, inputs| {
            Job::map_only().map(run.input(inputs.paths)?, mapper).run(run).map(drop)
        })
    }

    fn write_files(&self) -> Result<TestFiles> {
        let directory = Arc::new(tempfile::tempdir()?);
        let write = |(name, content): &(PathBuf, Result<Vec<u8>>)| {
            // An absolute path or `..` could address a file outside the test directory.
            let is_normal = |part| matches!(part, std::path::Component::Normal(_));
            if !name.components().all(is_normal) {
                let message = format!(
                    "invalid test file name {}: expected a relative path without `..`",
                    name.display()
                );
                return Err(mr_core::Error::new(message));
            }
            let path = directory.path().join("in").join(name);
            let content = content.clone()?;
            fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
                .and_then(|()| fs::File::create_new(&path))
                .and_then(|mut file| std::io::Write::write_all(&mut file, &content))
                .io_context("create", &path)?;
            Ok(path)
        };
        Ok(TestFiles { paths: self.files.iter().map(write).collect::<Result<_>>()?, directory })
    }
}

/// Runs a reducer on keys and values, which are sorted and grouped as in any job.
pub fn reduce<'k, R>(reducer: R, pairs: &[(R::Key<'k>, R::Value<'k>)]) -> Result<Outcome>
where
    R: Reducer<Key<'k>: Serialize + Sync, Value<'k>: Serialize + Sync>,
{
    Test::new().file("pairs.txt", "").run(|run, inputs| {
        Job::new(reducer)
            .map_untyped(run.input(inputs.paths)?, PairMapper(pairs))
            .run(run)
            .map(drop)
    })
}

/// A test's input files. All runs of one check share them, as rows may contain their paths.
struct TestFiles {
    paths: Vec<PathBuf>,
    directory: Arc<TempDir>,
}

impl TestFiles {
    fn run(&self, options: Options, job: impl FnOnce(&Run, Inputs) -> Result) -> Result<Outcome> {
        let output = tempfile::tempdir_in(self.directory.path())?.keep();
        let options = Options { output: Some(output.clone()), ..options };
        let report =
            crate::api::run::run(options, |run| job(run, Inputs { paths: self.paths.clone() }))?;
        Ok(Outcome { report, output, table: None, _directory: self.directory.clone() })
    }
}
