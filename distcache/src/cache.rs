//! Copies cache entries to the local machine.
//!
//! ```text
//! CACHE-DIR/
//!   _mr-cache-<run>/         private to its user
//!     lock                   each process that uses the directory holds a shared lock
//!     <digest>.lock          held during the copy, so that only one process makes it
//!     <digest>/<name>        renamed from a staging directory when complete
//! ```
//!
//! The locks only avoid duplicate work: on a filesystem without them, an entry may be copied twice.

use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use mr_core::{Buffer, Error, IoContext, Result, value};
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::locked_directory::{LockedDirectory, remove_if_exists};
use crate::{ChecksumCheck, Entry, Files};

/// The leading underscore hides the directory from input listings.
const DIRECTORY_PREFIX: &str = "_mr-cache-";
/// The process that copies an entry may be stopped, so another makes its own copy after this time,
/// plus that of a copy at the minimum rate.
const COPY_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_COPY_BYTES_PER_SECOND: u64 = 10 << 20;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Appends the contents of a source to a file.
type Downloader = Box<dyn Fn(&Path, &mut File) -> Result + Send + Sync>;

/// One run's subdirectory of the cache directory.
pub struct Cache {
    parent: PathBuf,
    directory: PathBuf,
    downloader: Option<Downloader>,
}

impl Cache {
    /// The cache under `parent` of the run that owns `work_directory`.
    pub fn new(parent: &Path, work_directory: &Path) -> Self {
        let run = (rustix::process::geteuid().as_raw(), work_directory.as_os_str().as_bytes());
        let run = XxHash3_64::oneshot(&[&run.0.to_le_bytes(), run.1].concat());
        let directory = parent.join(format!("{DIRECTORY_PREFIX}{run:016x}"));
        Self { parent: parent.to_owned(), directory, downloader: None }
    }

    /// Makes `download` write each [source](crate::Member::source) to its local file, for sources
    /// that are not on a filesystem.
    pub fn with_downloader(
        self,
        download: impl Fn(&Path, &mut File) -> Result + Send + Sync + 'static,
    ) -> Self {
        Self { downloader: Some(Box::new(download)), ..self }
    }

    /// Maps `entry`, first copying it to this machine if no other process has. Entries are
    /// content-addressed and verified on every call, so a stale or partial copy is never used.
    pub fn localize(&self, entry: &Entry) -> Result<Files> {
        self.localize_with(entry, |checks| checks.iter().try_for_each(ChecksumCheck::run))
    }

    /// Like [`localize`](Self::localize), but `run_checks` runs the checks, possibly in parallel.
    pub fn localize_with(
        &self,
        entry: &Entry,
        run_checks: impl Fn(&[ChecksumCheck]) -> Result,
    ) -> Result<Files> {
        if Path::new(&entry.name).file_name() != Some(entry.name.as_ref()) {
            let name = &entry.name;
            return Err(Error::usage(format!("cannot cache {name:?}: use a plain file name")));
        }
        fs::create_dir_all(&self.parent).io_context("create", &self.parent)?;
        let directory = LockedDirectory::lock_shared(&self.directory)?;
        self.remove_unused_directories();
        let mut encoded_entry = Buffer::default();
        value::encode(entry, &mut encoded_entry)?;
        let entry_directory =
            self.directory.join(format!("{:032x}", XxHash3_128::oneshot(&encoded_entry)));
        let root = std::path::absolute(entry_directory.join(&entry.name))
            .io_context("find", &entry_directory)?;
        let map = || -> Result<Vec<_>> {
            fs::metadata(&root).io_context("find", &root)?;
            entry.map(&root, &run_checks)
        };
        let files = map().or_else(|_| {
            let path = entry_directory.with_extension("lock");
            let lock = File::create(&path).io_context("create", &path)?;
            let copy_duration = Duration::from_secs(entry.bytes() / MIN_COPY_BYTES_PER_SECOND);
            let deadline = Instant::now() + COPY_TIMEOUT + copy_duration;
            while matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
                && Instant::now() < deadline
            {
                thread::sleep(LOCK_POLL_INTERVAL);
            }
            map().or_else(|_| self.publish(entry, &entry_directory).and_then(|()| map()))
        });
        let files = files.map_err(|error| error.context(format!("caching {}", entry.name)))?;
        Ok(Files { root, files, _directory: directory })
    }

    /// Removes all of the run's entries from this machine.
    pub fn clear(&self) -> Result {
        remove_if_exists(&self.directory)
    }

    /// Removes this machine's copies of the entries called `name`. Their mappings stay valid.
    pub fn remove_entries(&self, name: &str) -> Result {
        let paths = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        for path in paths.map(|it| it.path()).filter(|path| path.join(name).exists()) {
            remove_if_exists(&path.with_extension("lock"))?;
            remove_if_exists(&path)?;
        }
        Ok(())
    }

    /// Removes cache directories that no process has locked. A live run copies its entries again.
    fn remove_unused_directories(&self) {
        for path in LockedDirectory::list_owned(&self.parent, DIRECTORY_PREFIX) {
            if path != self.directory
                && let Ok(Some(directory)) = LockedDirectory::try_lock_exclusive(&path)
                && directory.is_locked()
            {
                _ = directory.remove();
            }
        }
    }

    fn publish(&self, entry: &Entry, entry_directory: &Path) -> Result {
        let has_corrupt_copy = entry_directory.exists();
        let staging_directory =
            tempfile::tempdir_in(&self.directory).io_context("write to", &self.directory)?;
        let root = staging_directory.path().join(&entry.name);
        if entry.members.is_empty() {
            fs::create_dir(&root).io_context("create", &root)?;
        }
        for member in &entry.members {
            let (source, copy) = (Path::new(&member.source), member.resolve_path(&root));
            let parent = copy.parent().unwrap_or(&root);
            fs::create_dir_all(parent).io_context("create", parent)?;
            if let Some(download) = &self.downloader {
                download(source, &mut File::create_new(&copy).io_context("create", &copy)?)?;
                member.make_read_only(&copy)?;
            } else if fs::hard_link(source, &copy).is_err() {
                fs::copy(source, &copy).io_context("copy", source)?;
            }
        }
        if has_corrupt_copy {
            remove_if_exists(entry_directory)?;
        }
        match fs::rename(staging_directory.path(), entry_directory) {
            // Another machine that shares the directory published the entry first.
            Err(_) if entry_directory.exists() => Ok(()),
            renamed => renamed.io_context("create", entry_directory),
        }
    }
}
