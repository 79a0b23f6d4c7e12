//! Task metadata for mappers and reducers.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::group_reader::ValueBufferLimits;
use crate::{Error, ErrorKind, Result};

/// The running task, as passed to [`Mapper::start`](crate::Mapper::start) and
/// [`Reducer::start`](crate::Reducer::start).
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// The index of this task in its phase.
    pub index: usize,
    /// The number of tasks in the phase.
    pub count: usize,
    /// The bytes of the budget that the job reserved for each task's own state.
    pub memory: usize,
    /// The splits that a map task reads: each file's [index](crate::Position::file), and the
    /// range of its stored bytes. Empty in a reduce task.
    pub splits: Vec<(usize, Range<u64>)>,
    /// The path prefix of the task's scratch files.
    #[doc(hidden)]
    pub scratch: PathBuf,
    /// The memory of the buffers behind [`Values::rewindable`](crate::Values::rewindable).
    #[doc(hidden)]
    pub value_buffer_limits: ValueBufferLimits,
    /// Cancellation flags. The task should stop if any is set.
    #[doc(hidden)]
    pub stops: Vec<Arc<AtomicBool>>,
    /// The channel through which the engine's operators return results to the driver.
    #[doc(hidden)]
    pub side_output: SideOutput,
    /// The engine's handles to the shuffles that follow the first one in the task's step.
    #[doc(hidden)]
    pub chained_shuffles: Vec<Arc<dyn Any + Send + Sync>>,
}

/// A task's side output: one file of bytes, and counters. Both are committed with the task, and
/// neither is part of the job's rows or of the run's report.
#[derive(Clone, Debug, Default)]
pub struct SideOutput(Option<Arc<dyn SideOutputSink>>);

/// The engine's implementation of a [`SideOutput`].
pub trait SideOutputSink: Debug + Send + Sync {
    /// Appends `bytes` to the file.
    fn append(&self, bytes: &[u8]) -> Result;

    /// Adds `amount` to the counter `name`.
    fn add_count(&self, name: &str, amount: u64);
}

impl SideOutput {
    /// Creates a side output that writes to `sink`.
    pub fn new(sink: Arc<dyn SideOutputSink>) -> Self {
        Self(Some(sink))
    }

    /// Returns the sink. Fails if the task was not created by the engine.
    pub fn get_sink(&self) -> Result<&dyn SideOutputSink> {
        self.0.as_deref().ok_or_else(|| Error::new("the task has no side output"))
    }
}

impl Task {
    /// Returns a path on the scratch disk that is unique to this task and `name`. The task may
    /// create a file or a directory there, which the engine removes.
    pub fn scratch(&self, name: &str) -> PathBuf {
        let mut path = self.scratch.clone();
        path.as_mut_os_string().push(format!("-{name}"));
        path
    }

    /// Fails if the run was interrupted or another task has failed. The engine checks between
    /// batches, so only code that blocks or computes for long on one record needs to call this.
    pub fn check(&self) -> Result {
        match self.stops.iter().any(|stop| stop.load(Ordering::Relaxed)) {
            true => Err(Error::of(ErrorKind::Interrupted, "interrupted")),
            false => Ok(()),
        }
    }
}
