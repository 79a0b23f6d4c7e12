//! The files through which the driver and its workers communicate.
//!
//! ```text
//! cluster-<random>/
//!   phase-P.json     a `PhaseDescription`
//!   W/active         exists until the driver stops worker W
//!   W/A.json         the `Assignment` A of worker W, until it has ended
//!   inbox/*.json     one file per `WorkerMessage`
//!   inbox/*.alive    each worker's latest heartbeat, whose name is all its data
//! ```
//!
//! Each file is written whole and once. NFS caches negative lookups, so no name is reused, or looked
//! up before it is known to exist.
//!
//! Only the driver moves a commit record from the inbox to the barrier, and only for an assignment
//! of its current phase. This fences attempts that outlive their phase, plan or driver.

use std::borrow::Cow;
use std::io::ErrorKind::{NotFound, StaleNetworkFileHandle};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::{Error, IoContext, Result};
use serde::{Deserialize, Serialize};

use super::step::TaskFailure;
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::phase::Phase;
use crate::plan::Plan;
use crate::runtime::context::Resources;
use crate::storage::metadata_file::AnyPath;
use crate::storage::path_prefix::generate_unique_name;
use crate::storage::{PutMode, Storage, metadata_file};
use crate::task::context::ShuffleInput;

const INBOX_DIRECTORY: &str = "inbox";
const ACTIVE_FILE: &str = "active";
const HEARTBEAT_SUFFIX: &str = ".alive";

/// The settings that a worker receives from the driver instead of detecting them.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkerConfig {
    pub resources: Resources,
    pub home: AnyPath,
    /// The fingerprint that the run's history starts from, and the names of its events so far.
    /// The last is the step that the tasks belong to.
    pub root: u64,
    pub events: Vec<String>,
}

/// What all tasks of a phase share. It has no format version, because one binary writes and reads it.
#[derive(Serialize, Deserialize)]
pub struct PhaseDescription<'p> {
    pub config: WorkerConfig,
    pub working_directory: AnyPath,
    pub plan: Cow<'p, Plan>,
    pub phase: Phase,
    pub shuffle_input: Cow<'p, ShuffleInput>,
}

/// A shard: tasks of one phase, for one worker.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    /// Increases with each assignment of the run.
    pub id: usize,
    pub phase_id: usize,
    pub tasks: Vec<usize>,
}

/// A message from a worker to the driver.
#[derive(Serialize, Deserialize)]
pub struct WorkerMessage {
    pub worker: usize,
    pub assignment_id: usize,
    pub body: MessageBody,
}

#[derive(Serialize, Deserialize)]
pub enum MessageBody {
    /// The records of tasks that commit all together or not at all.
    Finished(Vec<CommitRecord>),
    /// The assignment has ended, and the worker is idle.
    Ended(Vec<TaskFailure>),
    /// The worker failed outside any task, and exits.
    SetupFailed(Error),
}

/// A sign that a worker's process is running.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Heartbeat {
    pub worker: usize,
    /// Differs in each heartbeat.
    pub sequence: u64,
    /// Differs from that of the previous heartbeat if a task has made progress.
    pub progress: u64,
    pub host: String,
}

impl Heartbeat {
    fn format_name(&self) -> String {
        let Self { worker, sequence, progress, host } = self;
        let host = host.replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "-");
        format!("{worker}.{sequence}.{progress}.{host}{HEARTBEAT_SUFFIX}")
    }

    fn parse_name(name: &str) -> Option<Self> {
        let mut fields = name.strip_suffix(HEARTBEAT_SUFFIX)?.splitn(4, '.');
        Some(Self {
            worker: fields.next()?.parse().ok()?,
            sequence: fields.next()?.parse().ok()?,
            progress: fields.next()?.parse().ok()?,
            host: fields.next()?.to_owned(),
        })
    }
}

/// The directory of a run's messages.
#[derive(Clone)]
pub struct Mailbox {
    pub storage: Arc<dyn Storage>,
    pub directory: PathBuf,
}

/// The driver's side.
impl Mailbox {
    pub fn create_inbox(&self) -> Result {
        let path = self.get_inbox_path();
        self.storage.create_directory(&path).io_context("create", &path)
    }

    pub fn put_phase(&self, phase_id: usize, description: &PhaseDescription) -> Result {
        metadata_file::save(&*self.storage, &self.get_phase_path(phase_id), description)
    }

    pub fn remove_phase(&self, phase_id: usize) -> Result {
        self.storage.remove_if_exists(&self.get_phase_path(phase_id))
    }

    pub fn add_worker(&self, worker: usize) -> Result {
        let directory = self.get_worker_path(worker);
        self.storage.create_directory(&directory).io_context("create", &directory)?;
        self.put_empty_file(&directory.join(ACTIVE_FILE))
    }

    /// Makes `worker` exit, even if its scheduler does not cancel it.
    pub fn remove_worker(&self, worker: usize) -> Result {
        self.storage.remove_if_exists(&self.get_worker_path(worker))
    }

    pub fn put_assignment(&self, worker: usize, assignment: &Assignment) -> Result {
        let path = self.get_assignment_path(worker, assignment.id);
        metadata_file::save(&*self.storage, &path, assignment)
    }

    pub fn remove_assignment(&self, worker: usize, assignment_id: usize) -> Result {
        self.storage.remove_if_exists(&self.get_assignment_path(worker, assignment_id))
    }

    /// Returns the current heartbeats, and the paths of the messages that have not been taken.
    pub fn list_inbox(&self) -> Result<(Vec<Heartbeat>, Vec<PathBuf>)> {
        let mut paths = self.storage.list_directory(&self.get_inbox_path())?;
        let names = paths.iter().filter_map(|path| path.file_name()?.to_str());
        let heartbeats = names.filter_map(Heartbeat::parse_name).collect();
        // Files without an extension are still being written.
        paths.retain(|path| path.extension().is_some_and(|it| it == "json"));
        Ok((heartbeats, paths))
    }

    /// Reads and removes the message at `path`.
    pub fn take_message(&self, path: &Path) -> Result<Option<WorkerMessage>> {
        let message = metadata_file::load(&*self.storage, path)?;
        self.storage.remove_if_exists(path).map(|()| message)
    }
}

/// A worker's side.
impl Mailbox {
    /// Returns the IDs of the assignments of `worker`, or `None` if the driver has stopped it.
    pub fn list_assignments(&self, worker: usize) -> Result<Option<Vec<usize>>> {
        let directory = self.get_worker_path(worker);
        let paths = match self.storage.list(&directory) {
            Err(error) if matches!(error.kind(), NotFound | StaleNetworkFileHandle) => Vec::new(),
            paths => paths.io_context("list", &directory)?,
        };
        let ids = paths.iter().filter_map(|path| path.file_stem()?.to_str()?.parse().ok());
        Ok(paths.iter().any(|path| path.ends_with(ACTIVE_FILE)).then(|| ids.collect()))
    }

    /// Returns `None` if the driver has removed the assignment.
    pub fn load_assignment(&self, worker: usize, id: usize) -> Result<Option<Assignment>> {
        metadata_file::load(&*self.storage, &self.get_assignment_path(worker, id))
    }

    pub fn read_phase(&self, phase_id: usize) -> Result<PhaseDescription<'static>> {
        metadata_file::read(&*self.storage, &self.get_phase_path(phase_id))
    }

    pub fn send_message(&self, message: &WorkerMessage) -> Result {
        let name = generate_unique_name(&format!("{}-", message.worker)) + ".json";
        metadata_file::save(&*self.storage, &self.get_inbox_path().join(name), message)
    }

    pub fn put_heartbeat(&self, heartbeat: &Heartbeat) -> Result {
        self.put_empty_file(&self.get_inbox_path().join(heartbeat.format_name()))
    }

    pub fn remove_heartbeat(&self, heartbeat: &Heartbeat) -> Result {
        self.storage.remove_if_exists(&self.get_inbox_path().join(heartbeat.format_name()))
    }
}

impl Mailbox {
    fn put_empty_file(&self, path: &Path) -> Result {
        self.storage.put(path, PutMode::Overwrite, &|_| Ok(())).io_context("write", path)
    }

    fn get_inbox_path(&self) -> PathBuf {
        self.directory.join(INBOX_DIRECTORY)
    }

    fn get_phase_path(&self, phase_id: usize) -> PathBuf {
        self.directory.join(format!("phase-{phase_id}.json"))
    }

    fn get_worker_path(&self, worker: usize) -> PathBuf {
        self.directory.join(worker.to_string())
    }

    fn get_assignment_path(&self, worker: usize, assignment_id: usize) -> PathBuf {
        self.get_worker_path(worker).join(format!("{assignment_id}.json"))
    }
}
