//! The resources that all steps of a run share: options, memory pool, work directory and progress.

use std::sync::atomic::{AtomicU64, Ordering};

use mr_core::format::InputFile;
use mr_core::{Error, Result, Setting, message};
use serde::{Deserialize, Serialize};

use super::options::Options;
use crate::checkpoint::work_directory::WorkDirectory;
use crate::memory::pool::MemoryPool;
use crate::memory::read_ahead::{add_small_objects, compute_read_ahead_budget};
use crate::report::progress::Progress;
use crate::storage::Storage;
use crate::storage::local::spool::Spool;

/// The compute resources of a run, which are also its request to a scheduler.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Resources {
    /// Maximum number of concurrent workers.
    pub workers: usize,
    /// Number of threads of each worker.
    pub threads: usize,
    /// Memory budget of each worker, in bytes.
    pub memory: u64,
}

/// The state of a [`Run`](crate::Run) that the planner and the executors use.
pub struct RunContext {
    options: Options,
    pub resources: Resources,
    pub scratch: WorkDirectory,
    pub spool: Spool,
    pub progress: Progress,
    pub pool: MemoryPool,
    /// Number of bad records in the finished steps.
    bad_record_count: AtomicU64,
}

impl RunContext {
    pub fn new(options: Options, resources: Resources, scratch: WorkDirectory) -> Self {
        let context = Self {
            progress: Progress::new(options.quiet).with_callback(options.on_progress.clone()),
            spool: Spool::new(scratch.get_local_directory().to_owned()),
            options,
            resources,
            scratch,
            pool: MemoryPool::new(resources.memory, resources.threads),
            bad_record_count: AtomicU64::new(0),
        };
        if context.scratch.is_remote() {
            context.reserve_read_ahead();
        }
        context
    }

    /// The storage of the inputs, the work directory and the output.
    pub fn storage(&self) -> &dyn Storage {
        &*self.scratch.storage
    }

    /// Reserves the memory for reading from object stores. Later calls change nothing.
    pub fn reserve_read_ahead(&self) {
        self.reserve_object_cache(&[]);
    }

    /// Like [`reserve_read_ahead`](Self::reserve_read_ahead), with a cache that suits `files`.
    pub fn reserve_object_cache(&self, files: &[InputFile]) {
        let Resources { memory, threads, .. } = self.resources;
        let budget = add_small_objects(compute_read_ahead_budget(memory, threads), memory, files);
        if let Some(previous) = self.storage().raise_read_ahead_budget(budget) {
            self.pool.reserve(budget.reserved_bytes.saturating_sub(previous.reserved_bytes)).leak();
        }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Returns the number of tasks that can run concurrently, on all machines together.
    pub fn get_parallelism(&self) -> usize {
        self.resources.workers * self.resources.threads
    }

    /// Fails if `new_count` and the bad records of earlier steps exceed `Options::max_bad_records`.
    pub fn check_bad_record_limit(&self, new_count: u64) -> Result {
        let count = self.bad_record_count.load(Ordering::Relaxed) + new_count;
        match self.options.max_bad_records {
            limit if count > limit => Err(Error::new(message!(
                "{count} records are bad, and {} allows {limit}",
                Setting::MaxBadRecords
            ))),
            _ => Ok(()),
        }
    }

    /// Adds the `count` bad records of a finished step, or fails if they exceed the limit.
    pub fn add_bad_records(&self, count: u64) -> Result {
        self.check_bad_record_limit(count)?;
        self.bad_record_count.fetch_add(count, Ordering::Relaxed);
        Ok(())
    }
}
