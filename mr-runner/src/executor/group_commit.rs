//! Group commit of one thread's finished tasks.
//!
//! A task's parts are fsynced before it commits. Short tasks are synced as a group, on a background
//! thread, while this thread runs its next task.

use std::mem::take;
use std::panic::resume_unwind;
use std::thread::{Builder, Scope, ScopedJoinHandle};

use mr_core::Result;

use crate::sys::run_scope;
use crate::sys::threads::convert_spawn_error;
use crate::task::UnsyncedAttempt;

/// A group is flushed when its tasks total this many seconds or open files.
const MAX_GROUP_SECONDS: f64 = 0.01;
const MAX_GROUP_FILES: usize = 32;

/// Each task's index, and whether it was committed.
type TaskResults = Vec<(usize, Result)>;
type SyncAndCommit<'s> = &'s (dyn Fn(Vec<UnsyncedAttempt>) -> TaskResults + Sync);

pub struct GroupCommitter<'s, 'e> {
    scope: &'s Scope<'s, 'e>,
    sync_and_commit: SyncAndCommit<'s>,
    handle_result: &'s dyn Fn(usize, Result),
    max_files: usize,
    group: Vec<UnsyncedAttempt>,
    background_commit: Option<ScopedJoinHandle<'s, TaskResults>>,
}

impl<'s, 'e> GroupCommitter<'s, 'e> {
    /// `sync_and_commit` processes one group. `handle_result` is called on this thread between
    /// tasks, when the memory for a retry is free.
    pub fn new(
        scope: &'s Scope<'s, 'e>,
        sync_and_commit: SyncAndCommit<'s>,
        handle_result: &'s dyn Fn(usize, Result),
        open_files: usize,
    ) -> Self {
        let max_files = MAX_GROUP_FILES.min(open_files / 8);
        Self {
            scope,
            sync_and_commit,
            handle_result,
            max_files,
            group: Vec::new(),
            background_commit: None,
        }
    }

    pub fn add(&mut self, attempt: UnsyncedAttempt) {
        match attempt.open_files() {
            0 => self.handle_results((self.sync_and_commit)(vec![attempt])),
            _ => self.group.push(attempt),
        }
    }

    pub fn flush_if_full(&mut self) -> Result {
        let file_count: usize = self.group.iter().map(UnsyncedAttempt::open_files).sum();
        let seconds: f64 = self.group.iter().map(|attempt| attempt.commit.report.seconds).sum();
        if file_count > self.max_files || seconds >= MAX_GROUP_SECONDS {
            self.join_background_commit();
            let (sync_and_commit, group) = (self.sync_and_commit, take(&mut self.group));
            let thread_main = run_scope::inherit(move || sync_and_commit(group));
            let thread = Builder::new().spawn_scoped(self.scope, thread_main);
            self.background_commit = Some(thread.map_err(convert_spawn_error)?);
        }
        Ok(())
    }

    pub fn finish(mut self) {
        let last_results = (self.sync_and_commit)(take(&mut self.group));
        self.join_background_commit();
        self.handle_results(last_results);
    }

    fn join_background_commit(&mut self) {
        if let Some(thread) = self.background_commit.take() {
            self.handle_results(thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
    }

    fn handle_results(&self, results: TaskResults) {
        results.into_iter().for_each(|(task, result)| (self.handle_result)(task, result));
    }
}
