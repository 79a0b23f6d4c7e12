//! Tests of the path from a task's rows to a published directory.

mod commit;
mod layout;
mod partitions;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use mr_core::format::get_output_format;
use mr_core::output::{Layout, NamedLayout};
use mr_core::{Buffer, Output, Result, value};
use serde::Serialize;
use tempfile::TempDir;

use super::options::{Target, WriteOptions};
use super::part::Part;
use super::part_writer::PartWriter;
use super::partitioned_writer::{BlockShuffle, PartitionedWriter, WriterLimits};
use super::publish::{Destination, FinalOutput, publish_results};
use super::regroup::{RegroupWriter, RowBlock, TaskLocalFile};
use crate::storage::committer::ReplacePolicy;
use crate::storage::local::{LOCAL, LocalStorage};
use crate::storage::manifest::{Manifest, PartEntry};

#[derive(Serialize)]
struct Pair<'a> {
    k: Option<&'a str>,
    v: u64,
}

fn create_pair(k: &str, v: u64) -> Pair<'_> {
    Pair { k: Some(k), v }
}

use std::sync::Arc;

use crate::storage::path_prefix::{PathPrefix, generate_unique_name};

/// A test double for the engine, which runs tasks and publishes their parts.
struct TestJob {
    root: TempDir,
    layout: Layout,
    options: WriteOptions,
    target: Target,
    parts: Vec<Part>,
    /// The limits of the next task, if the output is partitioned.
    limits: WriterLimits,
    shuffled: Shuffled,
}

type Shuffled = BTreeMap<Vec<u8>, Vec<Buffer>>;

impl BlockShuffle for Shuffled {
    fn send_block(&mut self, key: &[u8], block: &RowBlock) -> Result {
        let blocks = self.entry(key.to_vec()).or_default();
        value::encode(block, blocks.push_mut(Buffer::default()))
    }
}

impl TestJob {
    fn new(format: &str) -> Self {
        let (root, layout) =
            (TempDir::new().unwrap(), Layout::new(get_output_format(format).unwrap()));
        let (options, parts, shuffled) = Default::default();
        let limits = WriterLimits { task: 0, files: 0, min_fraction: 0.0, memory: 1 << 20 };
        Self { root, layout, options, target: Target::Directory, parts, limits, shuffled }
    }

    fn run_task(&mut self, write: impl FnOnce(&mut Output) -> Result) -> Result {
        let layout = self.layout.clone();
        let run = |mut out: Output| write(&mut out).and_then(|()| out.finish().map(drop));
        if layout.partition_by.is_empty() {
            return self.run_attempt(|parts| {
                let parts = Rc::new(RefCell::new(parts));
                run(Output::new(&layout, parts.clone()))?;
                parts.borrow_mut().finish()
            });
        }
        let (limits, mut shuffled) = (self.limits, std::mem::take(&mut self.shuffled));
        self.run_attempt(|parts| {
            let writer = PartitionedWriter::new(limits, parts, std::mem::take(&mut shuffled));
            let writer = Rc::new(RefCell::new(writer));
            run(Output::new(&layout, writer.clone()))?;
            let mut writer = writer.borrow_mut();
            writer.finish().inspect(|_| shuffled = std::mem::take(&mut writer.shuffle))
        })?;
        (self.limits.task, self.shuffled) = (limits.task + 1, shuffled);
        Ok(())
    }

    fn run_attempt(&mut self, write: impl FnOnce(PartWriter) -> Result<Vec<Part>>) -> Result {
        let path_prefix = PathPrefix(self.root.path().join(generate_unique_name("task-")));
        let mut parts = PartWriter::new(
            Arc::new(LocalStorage),
            &self.layout,
            &self.options,
            self.target,
            path_prefix,
        );
        parts.max_unsynced_files = 2;
        self.parts.extend(write(parts)?);
        Ok(())
    }

    fn publish_to(&mut self, output: &Path, overwrite: bool) -> Result<Manifest> {
        let task_local_files = TaskLocalFile::from_parts(&self.parts);
        let shuffled = std::mem::take(&mut self.shuffled);
        self.run_attempt(|parts| {
            let mut regroup = RegroupWriter::new(parts, &task_local_files);
            for (key, blocks) in &shuffled {
                blocks.iter().try_for_each(|block| regroup.write(key, block))?;
            }
            regroup.finish()
        })?;
        self.parts.sort_by_key(|part| part.sequence_number);
        let (parts, layout, write) =
            (self.parts.clone(), self.layout.clone(), self.options.clone());
        let (work_directory, policy) = (self.root.path(), create_policy(overwrite));
        let result = (
            FinalOutput { parts, layout, write, key_layout: Default::default() },
            Destination {
                output,
                work_directory,
                policy,
                update: None,
                tag: None,
                buffer_bytes: 0,
            },
        );
        publish_results(&(Arc::new(LocalStorage) as _), vec![result], &[])?;
        Manifest::read(output)
    }

    /// Declares named outputs in the format of the main output.
    fn declare_outputs(&mut self, names: &[&str]) {
        let layout = Layout::new(self.layout.format.clone());
        let declare = |&name: &&str| NamedLayout {
            name: name.into(),
            layout: layout.clone(),
            compression: None,
        };
        self.layout.named = names.iter().map(declare).collect();
    }

    /// Publishes the output, and returns each part's name and bytes.
    fn publish_and_read(&mut self) -> Vec<(String, Vec<u8>)> {
        let output = self.get_output_path();
        let manifest = self.publish_to(&output, false).unwrap();
        let read = |part: PartEntry| {
            let bytes = fs::read(output.join(&part.file)).unwrap();
            assert_eq!(bytes.len() as u64, part.bytes);
            (part.file, bytes)
        };
        manifest.parts.into_iter().map(read).collect()
    }

    #[track_caller]
    fn assert_files(&mut self, expected: &[(&str, &str)]) {
        let files = self.publish_and_read();
        let texts: Vec<_> =
            files.iter().map(|it| (&*it.0, str::from_utf8(&it.1).unwrap())).collect();
        assert_eq!(texts, expected);
    }

    fn get_output_path(&self) -> PathBuf {
        self.root.path().join("out")
    }
}

fn create_policy(overwrite: bool) -> ReplacePolicy {
    ReplacePolicy { overwrite, ..ReplacePolicy::default() }
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(expected), "{message}");
}
