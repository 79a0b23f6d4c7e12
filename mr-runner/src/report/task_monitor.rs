//! Progress reporting and cancellation checks for a running task.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mr_core::{Error, ErrorKind, Result};

use super::progress::Progress;
use crate::sys::{cancellation, limits, signals};

/// Set by each task that reads a block. A worker process has one run, so this can be global.
static HAS_PROGRESSED: AtomicBool = AtomicBool::new(false);

/// Returns whether a task of this process has made progress since the last call.
pub fn take_progress_flag() -> bool {
    HAS_PROGRESSED.swap(false, Ordering::Relaxed)
}

/// Receives a task's progress, and signals cancellation to it.
#[derive(Clone, Copy)]
pub struct TaskMonitor<'w> {
    progress: Option<&'w Progress>,
    cancelled: &'w Arc<AtomicBool>,
    /// Maximum number of spill files that the task may have open.
    pub open_files: usize,
}

impl<'w> TaskMonitor<'w> {
    /// Creates the monitor that `threads` concurrent tasks share.
    pub fn new(progress: &'w Progress, cancelled: &'w Arc<AtomicBool>, threads: usize) -> Self {
        let limit = limits::get_open_file_limit();
        // The other half is for inputs, outputs and the job's own files.
        let open_files = (limit.saturating_sub(32) / 2 / threads as u64) as usize;
        Self { progress: Some(progress), cancelled, open_files }
    }

    /// Returns a monitor that reports no progress, for work that the phase's total excludes.
    pub fn without_progress(&self) -> Self {
        Self { progress: None, ..*self }
    }

    /// Returns the flags that cancel the task when one of them is set.
    pub fn cancellation_flags(&self) -> Vec<Arc<AtomicBool>> {
        let flags = [self.cancelled.clone(), signals::get_interrupt_flag()];
        flags.into_iter().chain(cancellation::get_flag()).collect()
    }

    /// Adds `bytes` to the progress. Fails if the task is cancelled.
    pub fn advance(&self, bytes: u64) -> Result {
        if let Some(progress) = self.progress {
            progress.advance(bytes);
        }
        // Without the load, each call would invalidate the cache line for all threads.
        if !HAS_PROGRESSED.load(Ordering::Relaxed) {
            HAS_PROGRESSED.store(true, Ordering::Relaxed);
        }
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(Error::of(ErrorKind::Interrupted, "stopped because another task failed"));
        }
        signals::check()
    }
}
