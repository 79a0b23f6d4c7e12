//! Removes the stale directories and the uncommitted files of runs that did not finish.

use std::collections::HashSet;
use std::ffi::OsString;
use std::hash::Hasher;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use mr_core::Result;
use mr_distcache::LockedDirectory;
use serde::de::IgnoredAny;
use serde_json::Deserializer;
use twox_hash::XxHash3_64;

use super::commit_record::CommitRecord;
use super::journal::{Journal, JournalEntry};
use super::lease::{ContentionPolicy, DirectoryLease};
use super::phase::Phase;
use super::work_directory::read_scratch_directories;
use crate::storage::path_prefix::{PathPrefix, generate_unique_name};
use crate::storage::{Storage, metadata_file};
use crate::sys::signals;

/// Listings skip names with this prefix, so `Options::work_dirs` may be inside an input.
pub const DIRECTORY_PREFIX: &str = "_mr-work-";
/// The file in a scratch directory that names the root of its work directory.
const ROOT_FILE: &str = "home.json";
const PHASES: [Phase; 4] = [Phase::Sample, Phase::Map, Phase::Reduce, Phase::Regroup];

/// Creates and leases a directory with a unique name in `parent`. It survives its process for as
/// long as the work directory at `root` lists it.
pub fn create_leased_directory(
    storage: &dyn Storage,
    parent: &Path,
    root: Option<&Path>,
) -> Result<DirectoryLease> {
    loop {
        let path = parent.join(generate_unique_name(DIRECTORY_PREFIX));
        // Another run's cleanup may lock the new directory first.
        if let Some(lease) = DirectoryLease::try_acquire(&path, ContentionPolicy::Skip)? {
            if let Some(root) = root {
                metadata_file::save(storage, &path.join(ROOT_FILE), &root.as_os_str())
                    .inspect_err(|_| drop(lease.remove_directory()))?;
            }
            return Ok(lease);
        }
    }
}

/// Removes the directories in `parent` of this user's runs that have exited and cannot be resumed.
/// Errors are ignored, because they do not affect the current run.
pub fn remove_stale_directories(storage: &dyn Storage, parent: &Path) {
    for directory in LockedDirectory::list_owned(parent, DIRECTORY_PREFIX) {
        if matches!(is_referenced(storage, &directory), Ok(false))
            && let Ok(Some(lease)) = DirectoryLease::try_acquire(&directory, ContentionPolicy::Skip)
        {
            _ = lease.remove_directory();
        }
    }
}

/// Whether a resumable work directory lists the scratch directory `directory`.
fn is_referenced(storage: &dyn Storage, directory: &Path) -> Result<bool> {
    let root = metadata_file::load::<OsString>(storage, &directory.join(ROOT_FILE))?;
    let Some(root) = root else { return Ok(false) };
    Ok(read_scratch_directories(storage, root.as_ref())?.iter().any(|it| it == directory))
}

/// Whether any task has committed. Sample tasks do not count, because they are cheap to repeat.
pub fn has_finished_work(storage: &dyn Storage, root: &Path) -> Result<bool> {
    let is_release = |(entry, _): &(JournalEntry, _)| matches!(entry, JournalEntry::Released(..));
    Ok(list_commit_records(storage, root)?.iter().any(|path| !is_of_phase(path, Phase::Sample))
        || Journal::new(storage, root).read_entries()?.iter().any(is_release))
}

/// Removes spooled pipes from `directories`, and the files of attempts that are uncommitted or
/// corrupt according to the commit records in `root`.
pub fn remove_unfinished_work<'d>(
    storage: &dyn Storage,
    root: &Path,
    directories: impl Iterator<Item = &'d Path>,
) -> Result {
    let mut committed = HashSet::<PathPrefix>::new();
    for path in list_commit_records(storage, root)? {
        signals::check()?;
        let record = metadata_file::load::<CommitRecord>(storage, &path)?;
        match record.filter(|record| verify_contents(storage, record).unwrap_or(false)) {
            Some(record) => committed.extend(record.path_prefixes),
            None => storage.remove_if_exists(&path)?,
        }
    }
    for (entry, _) in Journal::new(storage, root).read_entries()? {
        if let JournalEntry::Released(_, step) = entry {
            committed.extend(step.iter_retained_paths().map(PathPrefix::from_path));
        }
    }
    let has_kind = |path: &Path, kind: &str| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.split_once('-').is_some_and(|(prefix, _)| prefix == kind)
    };
    for directory in directories {
        let mut stale_paths = list_step_files(storage, directory)?;
        stale_paths.retain(|path| {
            PHASES.iter().any(|phase| has_kind(path, phase.name()))
                && !committed.contains(&PathPrefix::from_path(path))
        });
        let entries = storage.list_directory(directory)?;
        stale_paths.extend(entries.into_iter().filter(|path| has_kind(path, "pipe")));
        stale_paths.iter().try_for_each(|path| storage.remove_if_exists(path))?;
    }
    Ok(())
}

/// Verifies the files of `record` that were not fsynced, which a power failure may have corrupted.
/// Spills are verified when they are read.
fn verify_contents(storage: &dyn Storage, record: &CommitRecord) -> io::Result<bool> {
    for part in record.iter_outputs().filter(|part| part.checksum.is_some()) {
        if part.checksum != Some(compute_checksum(storage, &part.path)?) {
            return Ok(false);
        }
    }
    if record.rejected == 0 {
        return Ok(true);
    }
    let rejected = Deserializer::from_reader(storage.open_buffered(&record.rejected_path())?);
    Ok(rejected.into_iter::<IgnoredAny>().map_while(Result::ok).count() as u64 == record.rejected)
}

/// Returns the XXH3 checksum of the file at `path`.
pub fn compute_checksum(storage: &dyn Storage, path: &Path) -> io::Result<u64> {
    let (mut reader, mut checksum) = (storage.open_buffered(path)?, XxHash3_64::new());
    while let chunk @ [_, ..] = reader.fill_buf()? {
        checksum.write(chunk);
        let len = chunk.len();
        reader.consume(len);
    }
    Ok(checksum.finish())
}

/// Returns the paths `STEP/PHASE.TASK.json` in `root`.
fn list_commit_records(storage: &dyn Storage, root: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = list_step_files(storage, root)?;
    paths.retain(|path| {
        path.extension() == Some("json".as_ref())
            && PHASES.iter().any(|&phase| is_of_phase(path, phase))
    });
    Ok(paths)
}

/// Returns the paths in the subdirectories of `directory`.
pub fn list_step_files(storage: &dyn Storage, directory: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in storage.list_directory(directory)? {
        if storage.read_link(&entry).is_none() && storage.is_directory(&entry)? {
            paths.append(&mut storage.list_directory(&entry)?);
        }
    }
    Ok(paths)
}

fn is_of_phase(record_path: &Path, phase: Phase) -> bool {
    record_path.file_prefix() == Some(phase.name().as_ref())
}
