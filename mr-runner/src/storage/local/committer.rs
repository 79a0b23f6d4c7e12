//! Atomically renames a finished directory to the output's path.
//!
//! An old output is exchanged with the new one. Where the filesystem cannot do that, it is renamed
//! to `.NAME.mr-old` first, and a crash between the two renames is undone by the next run.
//! A run that replaces an output holds a lock on the old directory through the renames.
//!
//! Several outputs are all staged and checked before the first rename. If a later rename fails, the
//! earlier ones are undone. A [`PendingMarker`] covers a kill between two renames. An update of
//! a table comes last, because it cannot be undone.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mr_core::{Error, IoContext, Result, Setting, message};
use rustix::fs::{Access, CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use rustix::process::geteuid;
use walkdir::WalkDir;

use super::LOCAL;
use super::directory_move::{move_directory, remove_moved_entries};
use super::file_writer::FileWriter;
use super::pending_marker::PendingMarker;
use super::single_file::{commit_file, has_old_file};
use super::staging::stage_output;
use super::sync::sync_directory;
use super::table_update::{commit_update, get_pending_path, recover_table};
use crate::storage::committer::{
    JobCommit, OutputCommitter, PartOptions, PartUpload, ReplacePolicy,
};
use crate::storage::location::is_url;
use crate::storage::manifest::{METADATA_FILES, Manifest};
use crate::storage::refusal::Refusal;

/// Commits an output by renaming a staging directory, which must be on the output's filesystem.
pub(super) struct LocalCommitter;

impl OutputCommitter for LocalCommitter {
    fn check_destination(&self, output: &Path, policy: ReplacePolicy) -> Result {
        match policy.is_file {
            true => has_old_file(output, policy).map(drop),
            false => check_destination(output, policy),
        }
    }

    fn recover_table(&self, table: &Path) -> Result {
        recover_table(table)
    }

    fn create_part(&self, path: &Path, options: PartOptions) -> io::Result<Box<dyn PartUpload>> {
        Ok(Box::new(FileWriter::create(path, options)?))
    }

    fn commit_jobs(&self, jobs: &[JobCommit]) -> Result {
        commit_local_jobs(jobs, jobs.len() > 1, &mut || Ok(()))
    }

    fn commit_file(&self, part: &Path, output: &Path, policy: ReplacePolicy) -> Result {
        commit_file(part, output, policy)
    }

    fn abort_job(&self, job: &JobCommit) -> Result {
        let marker = find_marker(job)?;
        if !marker.has_table(job.output) {
            marker.remove()?;
        }
        LOCAL.remove_if_exists(job.staging)
    }
}

/// Commits the results that a run has on other backends. That cannot be undone.
type CommitOthers<'a> = &'a mut dyn FnMut() -> Result;

/// Implements [`OutputCommitter::commit_jobs`]. `has_siblings` is whether the run has several
/// results, counting those of `commit_others`.
pub(crate) fn commit_local_jobs(
    jobs: &[JobCommit],
    has_siblings: bool,
    commit_others: CommitOthers,
) -> Result {
    for job in jobs {
        LOCAL.remove_if_exists(job.staging)?;
        stage_output(job)?;
    }
    if has_siblings {
        jobs.iter().try_for_each(|job| check_destination(job.output, job.policy))?;
        let mut renamed_jobs = jobs.iter().filter(|job| job.update.is_none());
        renamed_jobs.try_for_each(|job| find_marker(job)?.add_table(job.staging))?;
    }
    let exchange: Exchange =
        |first, second| renameat_with(CWD, first, CWD, second, RenameFlags::EXCHANGE);
    publish_directories(jobs, exchange, commit_others)?;
    // The outputs are published. A later run, or the work directory's cleanup, retries these.
    jobs.iter().flat_map(find_marker).for_each(|marker| drop(marker.remove()));
    // This removes the replaced outputs.
    jobs.iter().for_each(|job| drop(LOCAL.remove(job.staging)));
    Ok(())
}

fn find_marker(job: &JobCommit) -> Result<PendingMarker> {
    Ok(OutputPaths::resolve(job.output)?.get_marker(job.policy))
}

fn check_destination(output: &Path, policy: ReplacePolicy) -> Result {
    let destination = OutputPaths::resolve(output)?;
    if is_mount_point(&destination.path) {
        let (name, inside) = (output.display(), output.join("out"));
        return Err(Error::usage(message!(
            "{name} is a mount point, which cannot be renamed into place; use {} {}",
            Setting::Output,
            inside.display()
        )));
    }
    destination.recover_backup()?;
    destination.has_old_output(policy)?;
    // rename(2) needs write permission on a directory that moves to another parent.
    if destination.path.exists() && !is_writable(&destination.path) {
        let name = output.display();
        return Err(Error::new(format_args!("cannot write to {name}: the directory is read-only")));
    }
    Ok(())
}

/// The absolute path of `output`, with symbolic links resolved. A URL is returned as it is.
pub(crate) fn resolve_output_path(output: &Path) -> Result<PathBuf> {
    if is_url(output) {
        return Ok(output.to_owned());
    }
    Ok(OutputPaths::resolve(output)?.path)
}

/// Swaps two paths atomically.
type Exchange = fn(&Path, &Path) -> Result<(), Errno>;

/// Renames the staging directory of each job to its output, or of none. An output that it replaces
/// is left at the staging path.
pub(crate) fn publish_directories(
    jobs: &[JobCommit],
    exchange: Exchange,
    commit_others: CommitOthers,
) -> Result {
    let mut renames = Vec::new();
    let result = jobs.iter().filter(|job| job.update.is_none()).try_for_each(|job| {
        let rename = renames.push_mut(Rename::apply(job, exchange)?);
        sync_directory(&rename.destination.parent)
    });
    let result = result.and_then(|()| commit_others());
    let mut updates = jobs.iter().filter_map(|job| Some((job, job.update?)));
    let result =
        result.and_then(|()| updates.try_for_each(|(job, update)| commit_update(job, &update)));
    for rename in renames.iter().rev() {
        // After a failure, even of a sync, nothing may remain published. After success, the next
        // run removes a backup that is left.
        _ = if result.is_ok() { rename.discard_backup() } else { rename.undo(exchange) };
    }
    result
}

/// A staging directory that has become the output, until that is undone.
struct Rename<'a> {
    staging: &'a Path,
    destination: OutputPaths<'a>,
    old_output: OldOutput,
    _lock: Option<File>,
}

/// The location of the output that a [`Rename`] replaced.
#[derive(PartialEq)]
enum OldOutput {
    Absent,
    AtStaging,
    AtBackup,
}

impl<'a> Rename<'a> {
    fn apply(job: &JobCommit<'a>, exchange: Exchange) -> Result<Self> {
        let JobCommit { staging, output, policy, .. } = *job;
        let destination = OutputPaths::resolve(output)?;
        let OutputPaths { path, parent, backup, .. } = &destination;
        let missing: Vec<&Path> = parent.ancestors().take_while(|it| !it.exists()).collect();
        fs::create_dir_all(parent).io_context("create", parent)?;
        missing.iter().filter_map(|created| created.parent()).try_for_each(sync_directory)?;
        let rename_staging = || match fs::rename(staging, path) {
            Err(error) if is_occupied(&error) => Err(destination.create_conflict_error()),
            other => other.io_context("publish", output),
        };

        if !destination.has_old_output(policy)? {
            rename_staging()?;
            return Ok(Self { staging, destination, old_output: OldOutput::Absent, _lock: None });
        }
        let mut lock =
            try_lock_directory(path)?.ok_or_else(|| destination.create_conflict_error())?;
        let old_output = match exchange(staging, path) {
            Ok(()) => OldOutput::AtStaging,
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::XDEV) => {
                match fs::rename(path, backup) {
                    Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                        let moved =
                            move_directory(path, backup, &staging.with_added_extension("old"));
                        lock = moved.inspect_err(|_| drop(destination.recover_backup()))?;
                    }
                    other => other.io_context("back up", output)?,
                }
                rename_staging().inspect_err(|_| drop(fs::rename(backup, path)))?;
                OldOutput::AtBackup
            }
            Err(errno) => Err(io::Error::from(errno)).io_context("publish", output)?,
        };
        Ok(Self { staging, destination, old_output, _lock: Some(lock) })
    }

    fn undo(&self, exchange: Exchange) -> io::Result<()> {
        let OutputPaths { path, parent, backup, .. } = &self.destination;
        match self.old_output {
            OldOutput::Absent => fs::rename(path, self.staging),
            OldOutput::AtStaging => Ok(exchange(self.staging, path)?),
            OldOutput::AtBackup => {
                fs::rename(path, self.staging).and_then(|()| fs::rename(backup, path))
            }
        }?;
        sync_directory(parent).map_err(io::Error::other)
    }

    fn discard_backup(&self) -> io::Result<()> {
        if self.old_output == OldOutput::AtBackup {
            fs::rename(&self.destination.backup, self.staging)?;
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
fn is_mount_point(path: &Path) -> bool {
    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
    let status = statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
    status.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Only Linux is supported; elsewhere the rename fails.
#[cfg(not(target_os = "linux"))]
fn is_mount_point(_: &Path) -> bool {
    false
}

fn is_writable(directory: &Path) -> bool {
    rustix::fs::access(directory, Access::WRITE_OK) != Err(Errno::ACCESS)
}

fn is_occupied(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists)
}

/// Returns `None` if another run holds the lock. A filesystem without locks grants them all.
fn try_lock_directory(directory: &Path) -> Result<Option<File>> {
    let file = File::open(directory).io_context("open", directory)?;
    Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file))
}

struct OutputPaths<'a> {
    /// The path as the user gave it.
    name: &'a Path,
    /// The path with symbolic links resolved, so that a link to an output is preserved.
    path: PathBuf,
    parent: PathBuf,
    backup: PathBuf,
}

impl<'a> OutputPaths<'a> {
    fn resolve(name: &'a Path) -> Result<Self> {
        let path = match fs::canonicalize(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => match fs::read_link(name) {
                Ok(target) => {
                    OutputPaths::resolve(&name.with_file_name(target)).map(|it| Ok(it.path))?
                }
                Err(_) => std::path::absolute(name),
            },
            other => other,
        };
        let path = path.io_context("write to", name)?;
        let (Some(parent), Some(last)) = (path.parent(), path.file_name()) else {
            return Err(Error::usage(format_args!("{} cannot be an output", name.display())));
        };
        let backup = parent.join(OsString::from_iter([".".as_ref(), last, ".mr-old".as_ref()]));
        Ok(Self { name, parent: parent.to_owned(), backup, path })
    }

    fn get_marker(&self, policy: ReplacePolicy) -> PendingMarker {
        PendingMarker { path: self.backup.with_extension("mr-pending"), run_key: policy.run_key }
    }

    fn recover_backup(&self) -> Result {
        let Self { path, backup, .. } = self;
        if !backup.exists() {
            return Ok(());
        }
        let _lock = try_lock_directory(backup)?.ok_or_else(|| self.create_conflict_error())?;
        if path.join(Manifest::FILE).exists() {
            LOCAL.remove_if_exists(backup)
        } else {
            remove_moved_entries(path, backup)?;
            fs::rename(backup, path).io_context("restore the output at", backup)?;
            sync_directory(&self.parent)
        }
    }

    /// Whether the path holds an earlier output. Fails if it holds anything that may not be replaced.
    fn has_old_output(&self, policy: ReplacePolicy) -> Result<bool> {
        match fs::read_dir(&self.path).map(|mut entries| entries.next()) {
            Ok(None) => return Ok(false),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                return Err(Refusal::IsFile.into_error(self.name));
            }
            other => drop(other.io_context("read", self.name)?),
        }
        let manifest = Manifest::read(&self.path)
            .map_err(|error| Refusal::IsNotOutput(&error).into_error(self.name))?;
        if policy.is_update {
            return Ok(true);
        }
        if !policy.overwrite && !self.get_marker(policy).has_table(&self.path) {
            return Err(Refusal::HasOutput.into_error(self.name));
        }
        self.check_removable(&manifest).map(|()| true)
    }

    /// Fails unless a job wrote every file of the old output, and this user can delete them.
    fn check_removable(&self, manifest: &Manifest) -> Result {
        let names = manifest.parts.iter().map(|part| &*part.file).chain(METADATA_FILES);
        let names = names.chain(manifest.iter_excluded_files());
        let mut job_files: HashSet<PathBuf> = names.map(|name| self.path.join(name)).collect();
        job_files.extend(METADATA_FILES.map(|name| get_pending_path(&self.path, name)));
        for entry in WalkDir::new(&self.path) {
            let entry = entry?;
            let (path, is_directory) = (entry.path(), entry.file_type().is_dir());
            if !is_directory && !job_files.contains(path) {
                return Err(Refusal::HasUnlistedFile(path).into_error(self.name));
            } else if is_directory
                && !is_writable(path)
                // The owner of a read-only directory can change its mode.
                && fs::metadata(path).io_context("read", path)?.uid() != geteuid().as_raw()
            {
                let (name, path) = (self.name.display(), path.display());
                return Err(Error::new(format_args!(
                    "cannot overwrite {name}: {path} is read-only and belongs to another user"
                )));
            }
        }
        Ok(())
    }

    fn create_conflict_error(&self) -> Error {
        let name = self.name.display();
        Error::new(format_args!("another run is publishing {name}; this one published nothing"))
    }
}
