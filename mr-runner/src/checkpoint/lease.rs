//! A lease that gives one run exclusive use of a directory, also across hosts.
//!
//! ```text
//! lock         locked while the owner runs; conclusive on the owner's machine
//! owner.json   identifies the owner. Its mtime is a heartbeat, as other hosts may not see the lock
//! ```

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, SystemTime};

use mr_core::{Error, IoContext, Result};
use mr_distcache::{LockedDirectory, is_same_file};
use rustix::fs::{Timespec, Timestamps, UTIME_NOW};
use serde::{Deserialize, Serialize};

use crate::storage::local::{LOCAL, persist_if_absent};
use crate::storage::metadata_file;
use crate::sys::{cancellation, machine, run_scope, signals};

const OWNER_FILE: &str = "owner.json";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The lease of a run on another host expires this long after its last heartbeat.
pub const LEASE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct LeaseOwner {
    host: String,
    /// The boot ID of the kernel. Containers on one kernel see each other's locks.
    kernel: String,
    process: u32,
}

impl LeaseOwner {
    fn from_current_process() -> Self {
        let host = machine::get_hostname();
        let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or(host.clone());
        Self { host, kernel, process: std::process::id() }
    }
}

/// What to do if a lease of another host has not expired yet.
#[derive(Clone, Copy, PartialEq)]
pub enum ContentionPolicy {
    /// Waits until the lease expires or its owner sends a heartbeat.
    Wait,
    /// Treats the owner as running.
    Skip,
}

/// A private directory that no other run uses until this value is dropped.
pub struct DirectoryLease {
    /// Closed before `directory` is dropped, which FUSE and NFS cannot remove until then.
    owner_file: Arc<File>,
    directory: LockedDirectory,
    /// The heartbeat thread exits when this is dropped.
    _heartbeat: Sender<()>,
}

impl DirectoryLease {
    /// Creates or takes over the directory at `path`. Returns `None` if a running process owns it.
    pub fn try_acquire(path: &Path, policy: ContentionPolicy) -> Result<Option<Self>> {
        let Some(directory) = LockedDirectory::try_lock_exclusive(path)? else { return Ok(None) };
        let (owner_path, current) = (path.join(OWNER_FILE), LeaseOwner::from_current_process());
        if owner_path.exists() {
            // The lock proves that an owner on this kernel has exited. A torn file counts as expired.
            let remote_owner = metadata_file::load::<LeaseOwner>(LOCAL, &owner_path)?
                .filter(|owner| !directory.is_locked() || owner.kernel != current.kernel);
            if let Some(owner) = remote_owner
                && !wait_for_lease_expiry(&owner, &owner_path, directory.lock_file(), policy)?
            {
                return Ok(None);
            }
            LOCAL.remove_if_exists(&owner_path)?;
        }
        let temporary = tempfile::NamedTempFile::new_in(path).io_context("write", &owner_path)?;
        // The disk may be full of the files that this run will remove, so the heartbeat retries.
        let json = serde_json::to_vec(&current)?;
        let pending_json = temporary.as_file().write_all_at(&json, 0).is_err().then_some(json);
        match persist_if_absent(temporary.into_temp_path(), &owner_path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            other => other.io_context("write", &owner_path)?,
        }
        // Opened again, because FUSE may give each name of a file another inode number.
        let owner_file = File::options().write(true).open(&owner_path);
        let owner_file = Arc::new(owner_file.io_context("open", &owner_path)?);
        let (_heartbeat, stop_receiver) = mpsc::channel();
        start_heartbeat(Arc::downgrade(&owner_file), pending_json, stop_receiver)
            .io_context("start the heartbeat of", &owner_path)?;
        Ok(Some(Self { directory, owner_file, _heartbeat }))
    }

    /// Like [`try_acquire`](Self::try_acquire), but a running owner is an error that names it.
    pub fn acquire(path: &Path) -> Result<Self> {
        Self::try_acquire(path, ContentionPolicy::Wait)?.ok_or_else(|| {
            let owner = metadata_file::load::<LeaseOwner>(LOCAL, &path.join(OWNER_FILE));
            create_contention_error(owner.ok().flatten().map(|it| (it.process, it.host)), path)
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// False if the directory was deleted, or taken over while this process was suspended.
    pub fn is_held(&self) -> bool {
        is_same_file(&self.owner_file, &self.path().join(OWNER_FILE))
    }

    /// Removes the contents of the directory, except the lease's own files.
    pub fn clear_directory(&self) -> Result {
        let mut paths = LOCAL.list_directory(self.path())?;
        paths.retain(|it| !it.ends_with(LockedDirectory::LOCK_FILE) && !it.ends_with(OWNER_FILE));
        paths.iter().try_for_each(|path| LOCAL.remove_if_exists(path))
    }

    /// Removes the directory, if the lease is still held.
    pub fn remove_directory(&self) -> Result {
        if self.is_held() {
            self.clear_directory()?;
            self.directory.remove()?;
        }
        Ok(())
    }

    /// Removes the owner file, so that a run on another host need not wait for the timeout.
    pub fn release(&self) {
        if self.is_held() {
            _ = fs::remove_file(self.path().join(OWNER_FILE));
        }
    }
}

impl Drop for DirectoryLease {
    fn drop(&mut self) {
        self.release();
    }
}

/// Returns the error for the directory at `path`, whose `owner` is a process ID and a host.
pub fn create_contention_error(owner: Option<(u32, String)>, path: &Path) -> Error {
    let owner = owner.map_or_default(|(process, host)| format!(" (process {process} on {host})"));
    Error::new(format!("another run{owner} is working on this output, in {}", path.display()))
}

/// Returns whether [`LEASE_TIMEOUT`] passes without a heartbeat. It uses only the filesystem's
/// clock, so clock skew between hosts has no effect.
fn wait_for_lease_expiry(
    owner: &LeaseOwner,
    owner_path: &Path,
    lock_file: &File,
    policy: ContentionPolicy,
) -> Result<bool> {
    // Opening the file makes a network filesystem revalidate its cached attributes.
    let read_heartbeat =
        || File::open(owner_path).and_then(|file| file.metadata()?.modified()).ok();
    let Some(initial) = read_heartbeat() else { return Ok(true) };
    let now = touch_file(lock_file).io_context("touch a file beside", owner_path)?;
    let remaining = LEASE_TIMEOUT.saturating_sub(now.duration_since(initial).unwrap_or_default());
    let has_heartbeat = || Ok(read_heartbeat().is_some_and(|it| it != initial));
    wait_for_heartbeat_timeout(&owner.host, remaining, policy, has_heartbeat)
}

/// Returns whether `remaining` passes before `has_heartbeat` finds one from the run on `host`.
pub fn wait_for_heartbeat_timeout(
    host: &str,
    remaining: Duration,
    policy: ContentionPolicy,
    has_heartbeat: impl Fn() -> Result<bool>,
) -> Result<bool> {
    for poll_index in 0..remaining.as_millis().div_ceil(HEARTBEAT_INTERVAL.as_millis()) {
        if policy == ContentionPolicy::Skip || has_heartbeat()? {
            return Ok(false);
        }
        if poll_index == 3 {
            let seconds = remaining.as_secs();
            tracing::warn!(host, seconds, "waiting for a lease to expire");
            if !run_scope::with_current(|scope| scope.is_silent) {
                eprintln!("waiting up to {seconds} s to be sure that the run on {host} has ended");
            }
        }
        for _ in 0..HEARTBEAT_INTERVAL.as_millis() / cancellation::POLL_INTERVAL.as_millis() {
            thread::sleep(cancellation::POLL_INTERVAL);
            signals::check()?;
        }
    }
    Ok(true)
}

/// Touches `owner_file` until `stop_receiver` disconnects, and retries the write of `pending_json`.
/// The thread is detached, so a stalled filesystem cannot delay the exit.
fn start_heartbeat(
    owner_file: Weak<File>,
    pending_json: Option<Vec<u8>>,
    stop_receiver: Receiver<()>,
) -> io::Result<()> {
    thread::Builder::new().name("heartbeat".into()).spawn(move || {
        let mut pending_json = pending_json.as_deref();
        while stop_receiver.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout)
            && let Some(file) = owner_file.upgrade()
        {
            pending_json.take_if(|json| file.write_all_at(json, 0).is_ok());
            _ = touch_file(&file);
        }
    })?;
    Ok(())
}

/// Sets the mtime of `file` to the filesystem's current time, and returns it.
fn touch_file(file: &File) -> io::Result<SystemTime> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    rustix::fs::futimens(file, &Timestamps { last_access: now, last_modification: now })?;
    file.metadata()?.modified()
}
