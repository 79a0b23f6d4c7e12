//! Builds an output in a staging directory, from which one rename publishes it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use mr_core::{IoContext, Result};

use super::permissions::InheritedPermissions;
use super::sync::{defer_sync, sync_directory};
use crate::storage::committer::{JobCommit, UnsyncedFile, sync_files};
use crate::sys::signals;

/// Directories are synced in batches of this many, which bounds the memory of their paths.
const MAX_SYNC_BATCH_LEN: usize = 1024;

/// Creates `job.staging` with links to the parts and with the metadata files, and syncs it.
pub(super) fn stage_output<'j>(job: &JobCommit<'j>) -> Result {
    let staging = job.staging;
    fs::create_dir(staging).io_context("create", staging)?;
    let get_directory = |(_, name): &(&Path, &'j Path)| name.parent().unwrap_or(name);
    // Parents sort before their children.
    let directories: BTreeSet<&Path> =
        job.parts.iter().flat_map(|part| get_directory(part).ancestors()).collect();
    let mut permissions = InheritedPermissions::new(job.output, staging);
    directories.iter().try_for_each(|directory| permissions.create_directory(directory))?;

    for parts in job.parts.chunk_by(|first, second| get_directory(first) == get_directory(second)) {
        let is_foreign = staging.parent().is_none_or(|it| !parts[0].0.starts_with(it));
        let file_permissions = permissions.probe_new_file(get_directory(&parts[0]), is_foreign)?;
        for (source, name) in parts {
            signals::check()?;
            let path = staging.join(name);
            link_or_copy(source, &path)?;
            file_permissions.iter().try_for_each(|it| it.apply(&path))?;
        }
    }

    let mut unsynced = Vec::new();
    for (name, write_contents) in job.metadata_files {
        unsynced.push(create_file(staging.join(name), |file| write_contents(file))?);
    }
    permissions.finish()?;
    for directory in directories {
        if unsynced.len() >= MAX_SYNC_BATCH_LEN {
            sync_files(&std::mem::take(&mut unsynced))?;
        }
        let path = staging.join(directory);
        unsynced.push(UnsyncedFile::new(move || sync_directory(&path)));
    }
    sync_files(&unsynced)
}

/// Hard-links `source` to `target`, or copies it if the filesystem refuses the link.
pub(super) fn link_or_copy(source: &Path, target: &Path) -> Result {
    use io::ErrorKind::{CrossesDevices, PermissionDenied, Unsupported};
    match fs::hard_link(source, target) {
        Err(error) if matches!(error.kind(), CrossesDevices | PermissionDenied | Unsupported) => {
            let mut source = File::open(source).io_context("open", source)?;
            create_file(target.to_owned(), |file| io::copy(&mut source, file).map(drop))?.sync()
        }
        other => other.io_context("create", target),
    }
}

/// Creates a file with the mode that the umask gives.
fn create_file(
    path: PathBuf,
    write_contents: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<UnsyncedFile> {
    let mut file = File::create_new(&path).io_context("create", &path)?;
    write_contents(&mut file).io_context("write", &path)?;
    Ok(defer_sync(path, file.into()))
}
