//! Publishes one file by a rename.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use mr_core::{Error, IoContext, Result};
use tempfile::TempPath;

use super::committer::resolve_output_path;
use super::permissions::Permissions;
use super::staging::link_or_copy;
use super::sync::sync_directory;
use super::{LOCAL, persist_if_absent};
use crate::storage::committer::ReplacePolicy;
use crate::storage::refusal::Refusal;

/// Whether `output` exists. Fails unless a run with `policy` may write a file there.
pub(super) fn has_old_file(output: &Path, policy: ReplacePolicy) -> Result<bool> {
    let metadata = match fs::metadata(output) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        other => other.io_context("write to", output)?,
    };
    match () {
        () if !metadata.is_file() => Err(Refusal::IsNotFile.into_error(output)),
        () if !policy.overwrite => Err(Refusal::HasFile.into_error(output)),
        () if metadata.permissions().readonly() => {
            Err(Error::new(format_args!("{} is read-only", output.display())))
        }
        () => Ok(true),
    }
}

/// Implements [`OutputCommitter::commit_file`](crate::storage::committer::OutputCommitter).
pub(super) fn commit_file(part: &Path, output: &Path, policy: ReplacePolicy) -> Result {
    let (path, staging) = (resolve_output_path(output)?, part.with_added_extension("staging"));
    LOCAL.remove_if_exists(&staging)?;
    link_or_copy(part, &staging)?;
    let staging = TempPath::try_from_path(staging).io_context("publish", output)?;
    let result = if has_old_file(output, policy)? {
        Permissions::read(&path).io_context("read the permissions of", output)?.apply(&staging)?;
        staging.persist(&path).map_err(|failure| failure.error)
    } else {
        persist_if_absent(staging, &path)
    };
    result.io_context("publish", output)?;
    path.parent().map_or(Ok(()), sync_directory)
}
