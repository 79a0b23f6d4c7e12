//! Scheduler adapters. Each starts worker N by running the script `worker N`.

pub(crate) mod command;
pub(crate) mod process;
pub(crate) mod slurm;
pub(crate) mod slurm_array;
pub(crate) mod spark;

use std::ops::Range;
use std::path::Path;

use mr_core::{Error, Result};

use self::command::CommandScheduler;
use super::arguments::Secrets;
use super::script::WorkerScript;
use crate::runtime::context::Resources;
use crate::runtime::options::{Executor, Options};

/// A system that starts workers. To add one, implement this trait and extend [`connect`]. Dropping
/// it cancels the workers that have not exited.
pub trait Scheduler: Send {
    /// Runs `script` once for each of `workers`. Returns the submission's name for messages.
    fn submit(&mut self, script: &WorkerScript, workers: Range<usize>) -> Result<String>;

    /// Returns the workers that have exited since the last call, without waiting for any.
    fn poll(&mut self) -> Result<Vec<WorkerExit>>;

    /// Terminates `workers`, whether they are pending, running or stopped.
    fn cancel(&mut self, workers: &[usize]);

    /// Stops tracking `workers`, whose processes are exiting by themselves.
    fn release(&mut self, workers: &[usize]);

    /// Maximum number of workers in one submission.
    fn max_submission_len(&self) -> usize {
        usize::MAX
    }

    /// Whether idle workers stay for later phases, because their resources are reserved anyway.
    fn keeps_workers(&self) -> bool {
        false
    }

    /// Hints that a worker may have exited, to a scheduler that limits the rate of its queries.
    fn expedite_poll(&mut self) {}

    /// Returns why `worker` has not started, if that is known.
    fn find_pending_reason(&self, _script: &WorkerScript, _worker: usize) -> Option<String> {
        None
    }
}

/// The exit of a worker. Only commit records show whether its tasks succeeded.
pub struct WorkerExit {
    pub worker: usize,
    /// The exit status of the script, or of the shell that could not run it.
    pub status: Option<i32>,
    /// The scheduler's description of the exit.
    pub reason: String,
}

/// Creates the scheduler for `options.executor`. `directory` is shared with the nodes, and exists
/// until the run ends.
pub fn connect(
    options: &Options,
    resources: Resources,
    secrets: &Secrets,
    directory: &Path,
) -> Result<Box<dyn Scheduler>> {
    let user_arguments = &options.executor_args;
    Ok(match options.executor {
        Executor::Slurm if slurm::is_in_allocation() => {
            Box::new(slurm::StepScheduler::new(resources, user_arguments, secrets)?)
        }
        Executor::Slurm => {
            Box::new(slurm_array::ArrayScheduler::new(resources, user_arguments, secrets)?)
        }
        Executor::Spark => {
            Box::new(spark::SparkScheduler::start(resources, user_arguments, secrets, directory)?)
        }
        Executor::Command => Box::new(CommandScheduler::new(user_arguments.clone(), secrets)),
        Executor::Local => return Err(Error::new("the local executor has no workers")),
    })
}

/// Returns the default number of concurrent workers.
pub fn get_default_worker_count(executor: Executor) -> usize {
    match executor {
        Executor::Local => 1,
        Executor::Slurm => slurm::get_allocated_node_count().unwrap_or(8),
        Executor::Spark | Executor::Command => 8,
    }
}

impl Resources {
    /// Returns the memory to request in MiB: the budget plus 25% for the job's own allocations.
    fn get_request_mib(self) -> u64 {
        self.memory.div_ceil(1 << 20) * 5 / 4
    }
}
