//! The driver's side of a cluster: a pool of workers, which runs one phase at a time.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;

use mr_core::Result;
use tempfile::TempDir;

use super::arguments::WorkerArguments;
use super::mailbox::{Mailbox, PhaseDescription, WorkerConfig};
use super::scheduler;
use super::script::WorkerScript;
use super::step::{Step, TaskFailure};
use super::task_tracker::TaskTracker;
use super::worker_pool::WorkerPool;
use crate::checkpoint::phase::Phase;
use crate::checkpoint::work_directory::WorkDirectory;
use crate::report::secrets::Redactor;
use crate::runtime::context::Resources;
use crate::runtime::options::{Invocation, Options};
use crate::storage::local::create_temporary_directory;
use crate::storage::location::is_url;
use crate::task::context::ShuffleInput;

const DIRECTORY_PREFIX: &str = "cluster-";

/// A connection to a scheduler. Dropping it stops all workers.
pub struct Cluster {
    pool: WorkerPool,
    phase_count: usize,
    _directory: TempDir,
}

impl Cluster {
    /// Connects to the scheduler. Fails if it is not installed or rejects the workers' options.
    pub fn start(
        options: &Options,
        invocation: Invocation,
        scratch: &WorkDirectory,
        resources: Resources,
    ) -> Result<Self> {
        // This also stops the workers of a driver that died.
        let is_remote = is_url(&scratch.root);
        let local_root = if is_remote { scratch.get_local_directory() } else { &scratch.root };
        for root in [local_root].into_iter().chain(is_remote.then_some(&*scratch.root)) {
            for path in scratch.storage.list_directory(root)? {
                let name = path.file_name().unwrap_or_default();
                if name.as_bytes().starts_with(DIRECTORY_PREFIX.as_bytes()) {
                    _ = scratch.storage.remove_if_exists(&path);
                }
            }
        }
        let directory = create_temporary_directory(local_root, DIRECTORY_PREFIX)?;
        let arguments = WorkerArguments::new(invocation, Redactor::new(&options.executor_args))?;
        let scheduler =
            scheduler::connect(options, resources, &arguments.secrets, directory.path())?;
        let mailbox = Mailbox {
            storage: scratch.storage.clone(),
            directory: scratch.root.join(directory.path().file_name().unwrap_or_default()),
        };
        mailbox.create_inbox()?;
        let script = WorkerScript::create(directory.path(), &mailbox.directory, &arguments)?;
        let (redactor, timeout) = (arguments.secrets.redactor, options.worker_timeout);
        let pool =
            WorkerPool::new(scheduler, (mailbox, script), redactor, resources.workers, timeout);
        Ok(Self { pool, phase_count: 0, _directory: directory })
    }

    pub fn run_tasks(
        &mut self,
        step: &Step,
        phase: Phase,
        shuffle_input: &ShuffleInput,
        tasks: &[usize],
        config: &WorkerConfig,
    ) -> Result<Vec<TaskFailure>> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let description = PhaseDescription {
            config: config.clone(),
            working_directory: std::env::current_dir()?.into(),
            plan: Cow::Borrowed(&step.plan),
            phase,
            shuffle_input: shuffle_input.into(),
        };
        self.phase_count += 1;
        self.pool.mailbox.put_phase(self.phase_count, &description)?;
        let result =
            TaskTracker::new(step, phase, self.phase_count).run_tasks(&mut self.pool, tasks);
        self.pool.finish_phase(result.as_ref().is_ok_and(Vec::is_empty));
        _ = self.pool.mailbox.remove_phase(self.phase_count);
        result
    }
}
