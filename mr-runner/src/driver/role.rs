//! The role of this process in a run, which decides where tasks execute.

use std::sync::Mutex;

use mr_core::Result;

use super::replay_log::ReplayLog;
use crate::checkpoint::phase::Phase;
use crate::executor::cluster::Cluster;
use crate::executor::local::run_and_commit_tasks;
use crate::executor::step::{Step, TaskFailure};
use crate::executor::worker::Worker;
use crate::sys::threads::lock_ignoring_poison;
use crate::task::context::ShuffleInput;

pub enum Role {
    /// Drives the run and executes its tasks.
    Local,
    /// Drives the run and submits its tasks to a cluster, until that is stopped.
    ClusterDriver(Mutex<Option<Box<Cluster>>>),
    /// Replays `main` and executes assigned tasks of one step.
    Worker(&'static Worker),
}

impl Role {
    /// Whether other processes replay `main`, and need the results of this one.
    pub fn has_workers(&self) -> bool {
        matches!(self, Self::ClusterDriver(_))
    }

    /// Runs `tasks` of `phase`, and returns those that did not commit.
    pub fn run_tasks(
        &self,
        replay_log: &ReplayLog,
        step: &Step,
        phase: Phase,
        shuffle_input: &ShuffleInput,
        tasks: &[usize],
    ) -> Result<Vec<TaskFailure>> {
        let _span =
            tracing::info_span!("phase", name = phase.name(), task_count = tasks.len()).entered();
        if let Self::ClusterDriver(cluster) = self
            && let Some(cluster) = lock_ignoring_poison(cluster).as_mut()
        {
            let config = replay_log.create_worker_config(step.context);
            return cluster.run_tasks(step, phase, shuffle_input, tasks, &config);
        }
        run_and_commit_tasks(step, phase, shuffle_input, tasks)
    }

    /// Cancels all submissions to the cluster, if there is one.
    pub fn stop_cluster(&self) {
        if let Self::ClusterDriver(cluster) = self {
            drop(lock_ignoring_poison(cluster).take());
        }
    }
}
