//! The barrier between phases. A task counts as finished only if it has a commit record.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use mr_core::{IoContext, Result};

use super::commit_record::CommitRecord;
use super::phase::Phase;
use crate::storage::path_prefix::PathPrefix;
use crate::storage::{Storage, metadata_file};
use crate::sys::threads::map_in_parallel;

/// The commit records of one phase's tasks, stored as `STEP/PHASE.TASK.json`.
pub struct Barrier<'a> {
    storage: &'a dyn Storage,
    path_prefix: PathPrefix,
}

impl<'a> Barrier<'a> {
    pub fn new(storage: &'a dyn Storage, step_directory: &Path, phase: Phase) -> Self {
        Self { storage, path_prefix: PathPrefix(step_directory.join(phase.to_string())) }
    }

    /// Stores the commit record of an attempt, unless another attempt of the task has committed.
    pub fn commit(&self, record: &CommitRecord) -> Result {
        metadata_file::save_if_absent(self.storage, &self.get_path(record.report.index), record)
    }

    /// Removes a task's commit record, even a torn one, and its files, so that the task runs again.
    pub fn revoke_commit(&self, task_index: usize) -> Result {
        let record = self.read(task_index)?;
        self.storage.remove_if_exists(&self.get_path(task_index))?;
        record.map_or(Ok(()), |record| record.remove_files(self.storage))
    }

    /// Returns the tasks below `task_count` that have no valid commit, and revokes their commits. A
    /// commit is valid if all its files exist and its whole [group](CommitRecord::group) is valid.
    pub fn list_pending_tasks(&self, task_count: usize, thread_count: usize) -> Result<Vec<usize>> {
        let directory = self.path_prefix.0.parent().unwrap_or(&self.path_prefix.0);
        let entries = self.storage.iterate_directory(directory).io_context("list", directory)?;
        let is_metadata = |path: &PathBuf| path.extension() == Some("json".as_ref());
        let entries = entries.filter(|entry| entry.as_ref().map_or(true, is_metadata));
        let paths = entries.collect::<io::Result<HashSet<_>>>().io_context("list", directory)?;
        let committed_tasks =
            Vec::from_iter((0..task_count).filter(|&task| paths.contains(&self.get_path(task))));
        let valid_groups = map_in_parallel(thread_count, &committed_tasks, |&task| {
            Ok(match self.read(task)? {
                Some(record) if record.has_all_files(self.storage)? => {
                    Some(record.group.unwrap_or(task..task + 1))
                }
                _ => None,
            })
        })?;
        let mut member_counts = HashMap::<_, usize>::new();
        valid_groups.iter().flatten().for_each(|it| *member_counts.entry(it).or_default() += 1);
        let mut is_pending = vec![true; task_count];
        for (&task, group) in committed_tasks.iter().zip(&valid_groups) {
            match group {
                Some(group) if member_counts[group] == group.len() => is_pending[task] = false,
                _ => self.revoke_commit(task)?,
            }
        }
        Ok((0..task_count).filter(|&task| is_pending[task]).collect())
    }

    /// Returns the commit record of a task, unless it is missing or torn.
    pub fn read(&self, task_index: usize) -> Result<Option<CommitRecord>> {
        metadata_file::load(self.storage, &self.get_path(task_index))
    }

    fn get_path(&self, task_index: usize) -> PathBuf {
        self.path_prefix.with_suffix(&format!("{task_index}.json"))
    }
}
