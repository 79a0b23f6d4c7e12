//! Moves an output to its backup path file by file, where rename(2) fails with `EXDEV`. On overlayfs
//! it does so for a directory that exists in a lower layer.
//!
//! The backup is complete before the output loses its manifest, and the manifest goes first. So after
//! a kill, one of the two directories is a whole output.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use mr_core::{IoContext, Result};
use walkdir::WalkDir;

use super::LOCAL;
use super::permissions::Permissions;
use super::staging::link_or_copy;
use super::sync::sync_directory;
use crate::storage::manifest::Manifest;

/// Moves `output` to `backup`, by way of the unused path `temporary`. Returns the locked backup.
pub(super) fn move_directory(output: &Path, backup: &Path, temporary: &Path) -> Result<File> {
    LOCAL.remove_if_exists(temporary)?;
    // Children come first, so that a read-only directory gets its mode when it is complete.
    for entry in WalkDir::new(output).contents_first(true) {
        let entry = entry?;
        let (source, target) = (entry.path(), temporary.join(entry.path().strip_prefix(output)?));
        let is_directory = entry.file_type().is_dir();
        let directory = if is_directory { &target } else { target.parent().unwrap_or(temporary) };
        fs::create_dir_all(directory).io_context("create", directory)?;
        if is_directory {
            Permissions::read(source)
                .io_context("read the permissions of", source)?
                .apply(&target)?;
            sync_directory(&target)?;
        } else {
            link_or_copy(source, &target)?;
        }
    }
    let lock = File::open(temporary).io_context("open", temporary)?;
    _ = lock.try_lock();
    fs::rename(temporary, backup).io_context("back up", output)?;
    backup.parent().map_or(Ok(()), sync_directory)?;
    LOCAL.remove_if_exists(&output.join(Manifest::FILE))?;
    sync_directory(output)?;
    LOCAL.remove_if_exists(output).map(|()| lock)
}

/// Removes what an interrupted [`move_directory`] left at `output`: the entries that `backup` has.
pub(super) fn remove_moved_entries(output: &Path, backup: &Path) -> Result {
    for entry in WalkDir::new(backup).min_depth(1).contents_first(true) {
        let entry = entry?;
        let path = output.join(entry.path().strip_prefix(backup)?);
        match if entry.file_type().is_dir() {
            fs::remove_dir(&path)
        } else {
            fs::remove_file(&path)
        } {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            other => other.io_context("remove", &path)?,
        }
    }
    Ok(())
}
