//! A directory that only this user can access, with an advisory lock that marks it as in use.
//! Cache directories and the runner's work directories are both of this kind.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use mr_core::{Error, IoContext, Result};
use rustix::process::geteuid;

/// The mode bits that grant access to the group and to other users.
const SHARED_ACCESS: u32 = 0o077;
/// The number of hexadecimal digits that follow the prefix of a directory's name.
const ID_DIGITS: usize = 16;
/// FUSE and NFS give a file that is removed while open a name with one of these prefixes, and remove
/// it shortly after it is closed.
const HIDDEN_FILE_PREFIXES: [&str; 2] = [".fuse_hidden", ".nfs"];
/// The number of retries of a removal that such a file may have failed. The first is after 1 ms, and
/// each delay doubles.
const MAX_REMOVAL_RETRIES: u32 = 9;

/// A private directory, locked until this value is dropped.
pub struct LockedDirectory {
    path: PathBuf,
    /// A regular file, because NFS grants an exclusive lock only on a file that is open for writing.
    lock_file: File,
    is_locked: bool,
    /// Set if open files kept the directory from being removed. Dropped after `lock_file`.
    deferred_removal: OnceLock<DeferredRemoval>,
}

/// Removes a directory on drop, if it is empty by then.
struct DeferredRemoval(PathBuf);

impl Drop for DeferredRemoval {
    fn drop(&mut self) {
        _ = retry_while_occupied(|| fs::remove_dir(&self.0));
    }
}

impl LockedDirectory {
    /// The name of the lock file in the directory.
    pub const LOCK_FILE: &str = "lock";

    /// Creates or opens `path` and waits for a shared lock. Fails if other users can access it,
    /// because they could have changed its contents.
    pub fn lock_shared(path: &Path) -> Result<Self> {
        loop {
            if create_private_directory(path)? & SHARED_ACCESS != 0 {
                return Err(Error::new(format!("{} is not private to this user", path.display())));
            }
            let Some(lock_file) = open_lock_file(path)? else { continue };
            let is_locked = lock_file.lock_shared().is_ok();
            if let Some(directory) = Self::verify_lock_file(path, lock_file, is_locked) {
                return Ok(directory);
            }
        }
    }

    /// Creates or opens `path`, revokes other users' access, and takes an exclusive lock. Returns
    /// `None` if another process holds a lock.
    pub fn try_lock_exclusive(path: &Path) -> Result<Option<Self>> {
        loop {
            let mode = create_private_directory(path)?;
            if mode & SHARED_ACCESS != 0 {
                // This fails only on a filesystem without modes.
                _ = fs::set_permissions(path, Permissions::from_mode(mode & !SHARED_ACCESS));
            }
            let Some(lock_file) = open_lock_file(path)? else { continue };
            let is_locked = match lock_file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                result => result.is_ok(),
            };
            if let Some(directory) = Self::verify_lock_file(path, lock_file, is_locked) {
                return Ok(Some(directory));
            }
        }
    }

    /// Returns `None` if another process removed the directory before the lock was granted.
    fn verify_lock_file(path: &Path, lock_file: File, is_locked: bool) -> Option<Self> {
        let directory =
            Self { path: path.to_owned(), lock_file, is_locked, deferred_removal: OnceLock::new() };
        is_same_file(&directory.lock_file, &path.join(Self::LOCK_FILE)).then_some(directory)
    }

    /// Returns this user's directories in `parent` whose name is `prefix` and 16 hexadecimal
    /// digits. Entries that cannot be read are skipped.
    pub fn list_owned(parent: &Path, prefix: &str) -> Vec<PathBuf> {
        let is_id = |id: &str| id.len() == ID_DIGITS && id.bytes().all(|it| it.is_ascii_hexdigit());
        let is_owned = |entry: &fs::DirEntry| {
            entry.file_name().to_str().and_then(|name| name.strip_prefix(prefix)).is_some_and(is_id)
                && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw())
        };
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter(is_owned).map(|entry| entry.path()).collect()
    }

    /// The path of the directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The open lock file.
    pub fn lock_file(&self) -> &File {
        &self.lock_file
    }

    /// Whether the lock was granted. It is false on a filesystem without locks.
    pub fn is_locked(&self) -> bool {
        self.is_locked
    }

    /// Removes the directory. The lock file goes last, so no process locks a partly removed one.
    pub fn remove(&self) -> Result {
        for entry in fs::read_dir(&self.path).io_context("list", &self.path)? {
            let entry = entry.io_context("list", &self.path)?;
            if entry.file_name() != Self::LOCK_FILE && !is_hidden_open_file(&entry) {
                remove_if_exists(&entry.path())?;
            }
        }
        remove_if_exists(&self.path.join(Self::LOCK_FILE))?;
        // This also fails if another process has locked the directory again.
        if fs::remove_dir(&self.path).is_err()
            && fs::read_dir(&self.path)
                .is_ok_and(|it| it.flatten().all(|it| is_hidden_open_file(&it)))
        {
            self.deferred_removal.get_or_init(|| DeferredRemoval(self.path.clone()));
        }
        Ok(())
    }
}

impl Drop for LockedDirectory {
    fn drop(&mut self) {
        // Closing would keep the lock while a forked child still shares the descriptor.
        _ = self.lock_file.unlock();
    }
}

/// Whether the open `file` is the one at `path`.
pub fn is_same_file(file: &File, path: &Path) -> bool {
    let get_identity =
        |metadata: io::Result<Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
    get_identity(file.metadata()) == get_identity(fs::metadata(path))
}

/// Calls `remove` again, for up to half a second, while it finds a directory that is not empty. On
/// FUSE and NFS, a file may remain for a moment after it was removed and closed.
pub fn retry_while_occupied(remove: impl Fn() -> io::Result<()>) -> io::Result<()> {
    use ErrorKind::{DirectoryNotEmpty, ResourceBusy};
    for retry_index in 0..MAX_REMOVAL_RETRIES {
        match remove() {
            Err(error) if matches!(error.kind(), DirectoryNotEmpty | ResourceBusy) => {
                thread::sleep(Duration::from_millis(1 << retry_index));
            }
            other => return other,
        }
    }
    remove()
}

fn is_hidden_open_file(entry: &fs::DirEntry) -> bool {
    let name = entry.file_name();
    HIDDEN_FILE_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// Removes a file or a directory tree.
pub(crate) fn remove_if_exists(path: &Path) -> Result {
    let remove = || if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match retry_while_occupied(remove) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.io_context("remove", path),
    }
}

/// Returns `None` if another process has just removed `directory`.
fn open_lock_file(directory: &Path) -> Result<Option<File>> {
    let path = directory.join(LockedDirectory::LOCK_FILE);
    match File::options().read(true).write(true).create(true).truncate(false).open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        other => other.map(Some).io_context("create", &path),
    }
}

/// Creates `path` with mode 0700, or checks that it is this user's directory. Returns its mode.
fn create_private_directory(path: &Path) -> Result<u32> {
    const PRIVATE_MODE: u32 = 0o700;
    let existing = loop {
        match DirBuilder::new().mode(PRIVATE_MODE).create(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            other => return other.map(|()| PRIVATE_MODE).io_context("create", path),
        }
        match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            other => break other.io_context("read", path)?,
        }
    };
    // Some network filesystems map this user to another ID, which a new file reveals.
    let probe_new_file = || tempfile::tempfile_in(path.parent()?).ok()?.metadata().ok();
    let is_owned = existing.uid() == geteuid().as_raw()
        || probe_new_file().is_some_and(|probe| probe.uid() == existing.uid());
    if !existing.is_dir() || !is_owned {
        let cause = if is_owned { "is a link or a file" } else { "belongs to another user" };
        let path = path.display();
        return Err(Error::new(format!("cannot work in {path}: it {cause}; remove it first")));
    }
    Ok(existing.mode())
}
