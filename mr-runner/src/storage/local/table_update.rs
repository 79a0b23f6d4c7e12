//! Adds parts to a table in place, by the protocol of [`TableUpdate`].

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use mr_core::{Error, IoContext, Result};

use super::LOCAL;
use super::sync::sync_directory;
use crate::storage::committer::{JobCommit, TableUpdate};
use crate::storage::manifest::{METADATA_FILES, Manifest};

/// Moves the staged files of `job` into its table. After a failure, the table has its old rows.
pub(super) fn commit_update(job: &JobCommit, update: &TableUpdate) -> Result {
    let table = job.output;
    if Manifest::read(table)? != *update.base {
        return Err(Error::new(format_args!(
            "another run has changed {} during the commit; this one published nothing",
            table.display()
        )));
    }
    let result = replace_manifest(table, update.intent).and_then(|()| move_files(job));
    let result = result.and_then(|()| {
        let path = table.join(Manifest::FILE);
        fs::rename(job.staging.join(Manifest::FILE), &path).io_context("write", &path)?;
        // A commit that may not be durable is reported as failed, so it must not stay visible.
        sync_directory(table).inspect_err(|_| drop(replace_manifest(table, update.intent)))
    });
    // The manifest determines the table's rows, and the next run repeats a failed cleanup.
    if let Err(error) = recover_table(table) {
        tracing::warn!(%error, "the table still has files that its manifest excludes");
    }
    result
}

/// Moves the new parts into the table, and the other files except the manifest to their pending
/// paths.
fn move_files(job: &JobCommit) -> Result {
    for (_, name) in job.parts {
        let path = job.output.join(name);
        let directory = path.parent().unwrap_or(job.output);
        fs::create_dir_all(directory).io_context("create", directory)?;
        fs::rename(job.staging.join(name), &path).io_context("create", &path)?;
    }
    for (name, _) in job.metadata_files.iter().filter(|(name, _)| *name != Manifest::FILE) {
        let path = get_pending_path(job.output, name);
        fs::rename(job.staging.join(name), &path).io_context("create", &path)?;
    }
    let directories = list_directories(job.parts.iter().map(|(_, name)| *name));
    directories.iter().try_for_each(|directory| sync_directory(&job.output.join(directory)))
}

/// Implements [`OutputCommitter::recover_table`](crate::storage::committer::OutputCommitter).
pub(super) fn recover_table(table: &Path) -> Result {
    let Some(mut manifest) = Manifest::find(LOCAL, table)? else { return Ok(()) };
    let pending = manifest.pending.take();
    let is_committed = pending.as_ref().is_some_and(|pending| pending.is_committed);
    for name in METADATA_FILES {
        let path = get_pending_path(table, name);
        match LOCAL.exists(&path)? {
            true if is_committed && name != Manifest::FILE => {
                fs::rename(&path, table.join(name)).io_context("rename", &path)?;
            }
            true => LOCAL.remove_if_exists(&path)?,
            false => {}
        }
    }
    let Some(pending) = pending else { return Ok(()) };
    let names = pending.list_removable_files(table)?;
    for path in names.iter().map(|name| table.join(name)) {
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            other => other.io_context("remove", &path)?,
        }
    }
    // Children precede their parents, and the table's own directory is last.
    for directory in list_directories(names).iter().rev() {
        let path = table.join(directory);
        if (directory.is_empty() || fs::remove_dir(&path).is_err()) && path.is_dir() {
            sync_directory(&path)?;
        }
    }
    replace_manifest(table, &manifest)
}

/// Returns the table's own directory, and each one that is an ancestor of one of `files`.
fn list_directories<'a>(files: impl IntoIterator<Item = &'a Path>) -> BTreeSet<&'a Path> {
    files.into_iter().flat_map(|file| file.ancestors().skip(1)).chain([Path::new("")]).collect()
}

/// Atomically and durably replaces the manifest of `table`.
fn replace_manifest(table: &Path, manifest: &Manifest) -> Result {
    let (temporary, path) = (get_pending_path(table, Manifest::FILE), table.join(Manifest::FILE));
    let write = || {
        let mut file = File::create(&temporary)?;
        manifest.write_json(&mut file)?;
        file.sync_all()?;
        fs::rename(&temporary, &path)
    };
    write().io_context("write", &path)?;
    sync_directory(table)
}

/// Returns the path of the next version of the metadata file `name`. All engines skip it.
pub(super) fn get_pending_path(table: &Path, name: &str) -> PathBuf {
    table.join(format!(".{name}.mr-new"))
}
