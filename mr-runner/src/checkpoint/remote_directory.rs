//! A run's directory in an object store, and the lease that gives the run exclusive use of it.
//!
//! ```text
//! owner.json       created by a conditional put, and removed when the owner ends
//! heartbeat.json   the owner's clock in Unix seconds; it remains with work that is kept
//! ```
//!
//! The run also leases a local directory, which holds a [`RemoteReference`]. So the next run on the
//! same machine knows that the owner has exited, and only one on another machine waits.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mr_core::{IoContext, Result};
use serde::{Deserialize, Serialize};

use super::cleanup::DIRECTORY_PREFIX;
use super::lease::{
    ContentionPolicy, LEASE_TIMEOUT, create_contention_error, wait_for_heartbeat_timeout,
};
use crate::storage::path_prefix::generate_unique_name;
use crate::storage::{Storage, metadata_file};
use crate::sys::machine::{get_hostname, get_unix_seconds};
use crate::sys::threads::lock_ignoring_poison;

const OWNER_FILE: &str = "owner.json";
const HEARTBEAT_FILE: &str = "heartbeat.json";
const REFERENCE_FILE: &str = "remote.json";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// A heartbeat this old has expired, whatever the skew between clocks. S3 rejects requests from a
/// clock that is wrong by 15 minutes.
const MAX_HEARTBEAT_AGE_SECONDS: f64 = 3600.0;

/// Identifies a remote directory and its owner.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteReference {
    pub path: PathBuf,
    token: String,
}

impl RemoteReference {
    /// Names a directory below the URL `parent`: after the URL `output`, so that any machine can
    /// resume the run, or else at random.
    pub fn new(parent: &Path, output: Option<&Path>) -> Result<Self> {
        let name = match output {
            Some(output) => {
                let hash = metadata_file::compute_fingerprint(0, &Vec::from_iter(output))?;
                format!("{DIRECTORY_PREFIX}{hash:016x}")
            }
            None => generate_unique_name(DIRECTORY_PREFIX),
        };
        Ok(Self { path: parent.join(name), token: generate_unique_name("") })
    }

    pub fn load(storage: &dyn Storage, local_directory: &Path) -> Result<Option<Self>> {
        metadata_file::load(storage, &local_directory.join(REFERENCE_FILE))
    }

    pub fn save(&self, storage: &dyn Storage, local_directory: &Path) -> Result {
        metadata_file::save(storage, &local_directory.join(REFERENCE_FILE), self)
    }

    fn load_owner(&self, storage: &dyn Storage) -> Result<Option<RemoteOwner>> {
        metadata_file::load(storage, &self.path.join(OWNER_FILE))
    }

    fn load_heartbeat(&self, storage: &dyn Storage) -> Result<Option<f64>> {
        metadata_file::load(storage, &self.path.join(HEARTBEAT_FILE))
    }

    fn save_heartbeat(&self, storage: &dyn Storage) -> Result {
        metadata_file::save(storage, &self.path.join(HEARTBEAT_FILE), &get_unix_seconds())
    }

    fn is_owner(&self, storage: &dyn Storage) -> Result<bool> {
        Ok(self.load_owner(storage)?.is_some_and(|owner| owner.token == self.token))
    }

    /// Whether `owner` has stopped sending heartbeats.
    fn has_expired(
        &self,
        storage: &dyn Storage,
        owner: &RemoteOwner,
        policy: ContentionPolicy,
    ) -> Result<bool> {
        let initial = self.load_heartbeat(storage)?;
        let latest = initial.unwrap_or_default().max(owner.started);
        let has_heartbeat = || Ok(self.load_heartbeat(storage)? != initial);
        Ok(get_unix_seconds() - latest > MAX_HEARTBEAT_AGE_SECONDS
            || wait_for_heartbeat_timeout(&owner.host, LEASE_TIMEOUT, policy, has_heartbeat)?)
    }
}

#[derive(Serialize, Deserialize)]
struct RemoteOwner {
    token: String,
    host: String,
    process: u32,
    /// In Unix seconds.
    started: f64,
    /// Whether the directory outlives a run that is killed.
    is_resumable: bool,
}

/// A directory in an object store that no other run uses until this value is dropped.
pub struct RemoteDirectory {
    storage: Arc<dyn Storage>,
    reference: RemoteReference,
    /// The heartbeat thread exits when the sender is dropped. `None` once the lease has ended.
    heartbeat: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
}

impl RemoteDirectory {
    /// Creates or takes over the directory of `reference`. Fails if a running process owns it.
    pub fn acquire(
        storage: &Arc<dyn Storage>,
        reference: RemoteReference,
        is_resumable: bool,
        policy: ContentionPolicy,
    ) -> Result<Self> {
        let (token, host) = (reference.token.clone(), get_hostname());
        let (process, started) = (std::process::id(), get_unix_seconds());
        let current = RemoteOwner { token, host, process, started, is_resumable };
        let owner_path = reference.path.join(OWNER_FILE);
        if let Some(owner) = reference.load_owner(&**storage)?
            && (owner.token == current.token
                || reference.has_expired(&**storage, &owner, policy)?)
        {
            storage.remove_if_exists(&owner_path)?;
        }
        // The result is read back, because a put whose reply was lost reports a conflict.
        metadata_file::save_if_absent(&**storage, &owner_path, &current)?;
        match reference.load_owner(&**storage)? {
            Some(owner) if owner.token == current.token => {}
            owner => {
                let owner = owner.map(|it| (it.process, it.host));
                return Err(create_contention_error(owner, &reference.path));
            }
        }
        reference.save_heartbeat(&**storage)?;
        let heartbeat = start_heartbeat(storage.clone(), reference.clone())?;
        Ok(Self { storage: storage.clone(), reference, heartbeat: Mutex::new(Some(heartbeat)) })
    }

    /// Removes the directory of `reference`, unless another run may own it.
    pub fn discard(storage: &Arc<dyn Storage>, reference: RemoteReference) -> Result {
        Self::acquire(storage, reference, false, ContentionPolicy::Skip)?.remove_directory()
    }

    pub fn path(&self) -> &Path {
        &self.reference.path
    }

    /// False if the directory was deleted or taken over. An unreachable store proves neither.
    pub fn is_held(&self) -> bool {
        self.reference.is_owner(&*self.storage).unwrap_or(true)
    }

    /// Removes the contents of the directory, except the lease's own files.
    pub fn clear_directory(&self) -> Result {
        let mut paths = self.storage.list_directory(self.path())?;
        paths.retain(|it| !it.ends_with(OWNER_FILE) && !it.ends_with(HEARTBEAT_FILE));
        paths.iter().try_for_each(|path| self.storage.remove_if_exists(path))?;
        self.storage.abort_uploads(self.path())
    }

    /// Removes the directory, if the lease is still held.
    pub fn remove_directory(&self) -> Result {
        if self.stop_heartbeat() && self.reference.is_owner(&*self.storage)? {
            self.clear_directory()?;
            self.storage.remove_if_exists(self.path())?;
        }
        Ok(())
    }

    /// Removes the owner file, so that a run on another host need not wait for the timeout.
    pub fn release(&self) {
        if self.stop_heartbeat() && self.reference.is_owner(&*self.storage).unwrap_or(false) {
            _ = self.storage.remove(&self.path().join(OWNER_FILE));
        }
    }

    /// Returns whether the heartbeat was running. It waits, as a late put would leave an object.
    fn stop_heartbeat(&self) -> bool {
        let thread = lock_ignoring_poison(&self.heartbeat).take().map(|(_, thread)| thread);
        thread.map(JoinHandle::join).is_some()
    }
}

impl Drop for RemoteDirectory {
    fn drop(&mut self) {
        self.release();
    }
}

fn start_heartbeat(
    storage: Arc<dyn Storage>,
    reference: RemoteReference,
) -> Result<(Sender<()>, JoinHandle<()>)> {
    let ((stop_sender, stop_receiver), path) = (mpsc::channel(), reference.path.clone());
    let thread = thread::Builder::new().name("heartbeat".into()).spawn(move || {
        while stop_receiver.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout)
            && reference.is_owner(&*storage).unwrap_or(true)
        {
            _ = reference.save_heartbeat(&*storage);
        }
    });
    Ok((stop_sender, thread.io_context("start the heartbeat of", &path)?))
}

/// Removes the directories beside the URL `current` that no run can resume: those of killed runs, and
/// what a late worker wrote after its run had ended. Errors do not affect the current run.
pub fn remove_stale_directories(storage: &Arc<dyn Storage>, current: &Path) {
    let remove_if_stale = |path: PathBuf| -> Result {
        let reference = RemoteReference { path, token: generate_unique_name("") };
        let is_resumable = match reference.load_owner(&**storage)? {
            Some(owner) => owner.is_resumable,
            None => reference.load_heartbeat(&**storage)?.is_some(),
        };
        if is_resumable { Ok(()) } else { RemoteDirectory::discard(storage, reference) }
    };
    let is_work_directory = |path: &Path| {
        let id = path.file_name().and_then(|name| name.to_str()?.strip_prefix(DIRECTORY_PREFIX));
        id.is_some_and(|id| id.len() == 16 && id.bytes().all(|it| it.is_ascii_hexdigit()))
    };
    let paths = current.parent().and_then(|parent| storage.list(parent).ok()).unwrap_or_default();
    for path in paths.into_iter().filter(|path| is_work_directory(path) && path != current) {
        _ = remove_if_stale(path);
    }
}
