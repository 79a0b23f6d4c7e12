//! A worker: the job's own binary, which replays `main` up to one step and runs tasks of it. For
//! another step, the process executes the binary again, and so keeps its resources in the scheduler.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, process};

use mr_core::{Error, ErrorKind, Result, Setting, message};

use super::heartbeat::DriverConnection;
use super::mailbox::{
    Assignment, Mailbox, MessageBody, PhaseDescription, WorkerConfig, WorkerMessage,
};
use super::script::WORKER_VARIABLE;
use super::step::{Step, TaskFailure};
use super::task_group::run_shard;
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::phase::Phase;
use crate::report::secrets::Redactor;
use crate::runtime::context::RunContext;
use crate::sink::options::Target;
use crate::storage::location::is_url;
use crate::storage::routing::create_storage;
use crate::sys::console::format_message;
use crate::sys::machine::get_hostname;
use crate::sys::{run_scope, signals};
use crate::task::context::ShuffleInput;
use crate::task::definition::JobDefinition;

pub struct Worker {
    connection: Arc<DriverConnection>,
    first_assignment: Assignment,
    first_phase: PhaseDescription<'static>,
    /// The ID of the latest assignment.
    assignment_id: AtomicUsize,
    /// The current directory and the environment before the job's code could change them.
    initial_state: (PathBuf, Vec<(OsString, OsString)>),
}

impl Worker {
    /// Waits for the first assignment, if this process was started as a worker.
    pub fn from_environment() -> Result<Option<Self>> {
        let variable = env::var_os(WORKER_VARIABLE).unwrap_or_default();
        let fields: Vec<_> = variable.as_bytes().splitn(3, |&byte| byte == b' ').collect();
        // A task's child process inherits the variable, but has another process ID.
        let (index, directory) = match fields[..] {
            [id, index, directory] if id == process::id().to_string().as_bytes() => {
                (String::from_utf8_lossy(index), OsStr::from_bytes(directory))
            }
            _ => return Ok(None),
        };
        let index = index.parse().map_err(|_| {
            Error::usage(format!(
                "invalid worker index {index} in {WORKER_VARIABLE}: expected a number"
            ))
        })?;
        let mailbox = Mailbox { storage: create_storage(), directory: directory.into() };
        let connection = DriverConnection::start(mailbox, index)?;
        let Some(first_assignment) = connection.wait_for_assignment(None) else {
            connection.disconnect();
            process::exit(0)
        };
        Ok(Some(Self {
            first_phase: connection.call_mailbox(|it| it.read_phase(first_assignment.phase_id)),
            assignment_id: first_assignment.id.into(),
            initial_state: (env::current_dir()?, env::vars_os().collect()),
            first_assignment,
            connection,
        }))
    }

    pub fn config(&self) -> &WorkerConfig {
        &self.first_phase.config
    }

    /// Fails unless this node sees the driver's directories.
    pub fn check_directories(&self, disks: &[PathBuf]) -> Result {
        let events = &self.config().events;
        // The driver has created the step's directory on each disk.
        let step_directories =
            disks.iter().flat_map(|disk| events.last().map(|step| disk.join(step)));
        let working_directory = self.first_phase.working_directory.to_path_buf();
        step_directories
            .chain((!is_url(&self.config().home)).then_some(working_directory))
            .find(|path| !is_url(path) && !path.is_dir())
            .map_or(Ok(()), |path| Err(create_unshared_path_error(&path)))
    }

    /// Runs this step's assignments, and exits or restarts the process. Only the driver runs the
    /// rest of `main`.
    pub fn serve(
        &self,
        run: &RunContext,
        job: &JobDefinition,
        directory: String,
        target: Target,
    ) -> ! {
        self.exit(self.run_assignments(|description, tasks| {
            let PhaseDescription { plan, phase, shuffle_input, .. } = description;
            let mut step = Step::new(run, job, directory.clone(), plan.as_ref().clone(), target)?;
            self.run_tasks(&mut step, *phase, shuffle_input, tasks)
        }))
    }

    /// Exits the process, after sending any error to the driver.
    pub fn exit(&self, result: Result) -> ! {
        let status = result.map_or_else(|error| self.report_error(error), |()| 0);
        self.connection.disconnect();
        process::exit(status)
    }

    /// Logs `error` and sends it to the driver. Returns the exit status.
    fn report_error(&self, error: Error) -> i32 {
        let error = Redactor::new(&[]).redact_error(error);
        eprintln!("error: {}", format_message(&error));
        if signals::check().is_err() {
            return signals::INTERRUPTED_EXIT_STATUS.into();
        }
        self.send_message(MessageBody::SetupFailed(self.connection.add_worker_name(error)));
        1
    }

    /// Calls `run_shard` for each assignment, until the driver stops this worker.
    fn run_assignments(
        &self,
        run_shard: impl Fn(&PhaseDescription, &[usize]) -> Result<Vec<TaskFailure>>,
    ) -> Result {
        let Assignment { mut id, mut phase_id, .. } = self.first_assignment;
        let (mut tasks, mut later_phase) = (self.first_assignment.tasks.clone(), None);
        loop {
            let failures = run_shard(later_phase.as_ref().unwrap_or(&self.first_phase), &tasks)?;
            self.send_message(MessageBody::Ended(failures));
            let Some(next) = self.connection.wait_for_assignment(Some(id)) else { return Ok(()) };
            self.assignment_id.store(next.id, Ordering::Relaxed);
            if next.phase_id != phase_id {
                let description = self.connection.call_mailbox(|it| it.read_phase(next.phase_id));
                if description.config.events != self.config().events {
                    return self.restart_process();
                }
                later_phase = Some(description);
            }
            Assignment { id, phase_id, tasks } = next;
        }
    }

    /// Replaces this process by a new replay of `main`, which finds the same assignment.
    fn restart_process(&self) -> Result {
        let (directory, environment) = &self.initial_state;
        let mut command = Command::new(env::current_exe()?);
        command.args(env::args_os().skip(1)).current_dir(directory);
        command.env_clear().envs(environment.iter().cloned());
        self.connection.disconnect();
        signals::check()?;
        Err(Error::from(command.exec()).context("cannot restart the worker for the next step"))
    }

    /// Runs one shard, and returns its failures.
    fn run_tasks(
        &self,
        step: &mut Step,
        phase: Phase,
        shuffle_input: &ShuffleInput,
        tasks: &[usize],
    ) -> Result<Vec<TaskFailure>> {
        if phase.reads_input() {
            tasks.iter().try_for_each(|&task| check_input(step, phase, task))?;
        }
        let mut failures = run_shard(step, phase, shuffle_input, tasks, |mut commits| {
            let (host, index) = (get_hostname(), self.connection.worker);
            for CommitRecord { report, counters, .. } in &mut commits {
                counters.merge(&run_scope::take_storage_counters());
                report.worker = format!("{host} worker {index} {}", report.worker);
            }
            self.send_message(MessageBody::Finished(commits));
            Ok(())
        })?;
        // Termination by the scheduler is not a task failure.
        signals::check()?;
        failures.retain(|it| *it.error.kind() != ErrorKind::Interrupted);
        for failure in &mut failures {
            let error = Redactor::new(&[]).redact_error(failure.error.clone());
            failure.error = self.connection.add_worker_name(error);
        }
        Ok(failures)
    }

    fn send_message(&self, body: MessageBody) {
        let assignment_id = self.assignment_id.load(Ordering::Relaxed);
        let message = WorkerMessage { worker: self.connection.worker, assignment_id, body };
        self.connection.call_mailbox(|mailbox| mailbox.send_message(&message));
    }
}

/// Checks that the task's input files are the driver's: a node may have a local file at the same
/// path. On some shared filesystems inode numbers differ between nodes, so they are not conclusive.
fn check_input(step: &Step, phase: Phase, task: usize) -> Result {
    let task = &step.plan.get_map_tasks(phase)[task];
    let input = &step.job.sources[task.source].input;
    // Intermediate files have random names, and no version.
    for split in task.splits.iter().filter(|_| !input.is_intermediate) {
        let file = &input.files[split.file];
        let is_shared = is_url(&file.path)
            || fs::metadata(&file.path).is_ok_and(|metadata| metadata.ino() == file.version.id)
            || step.context.storage().open_input(file).is_ok();
        if !is_shared {
            return Err(create_unshared_path_error(&file.path));
        }
    }
    Ok(())
}

fn create_unshared_path_error(path: &Path) -> Error {
    Error::new(message!(
        "{} is missing on this node, or is not the driver's file. Inputs, the output, {} and the current \
         directory must be on a filesystem that all nodes share, and must not be moved",
        path.display(),
        Setting::WorkDir
    ))
}
