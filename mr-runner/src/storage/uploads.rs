//! The additions to the commit protocol for an output in an object store, which cannot rename.
//!
//! A task uploads each large part under its final name, and leaves the upload incomplete. In the
//! work directory, an *upload record* takes the place of the part.
//!
//! ```text
//! driver  check_destination, then prepare_destination, whose tag it stores in the work directory
//! tasks   PartUploader::create_part -> write -> finish -> sync_files -> commit record
//! driver  commit_jobs; abort_uploads unless the result is published or kept for a resume
//! ```

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::Result;

use super::commit_tag::CommitTag;
use super::committer::{PartUpload, ReplacePolicy};
use super::location::is_url;
use super::manifest::Manifest;
use super::{Storage, metadata_file};

/// The extension that an upload record adds to the path of its part.
pub const RECORD_EXTENSION: &str = "mr-upload";

/// The methods of a committer that only outputs in object stores need.
pub trait UploadCommitter {
    /// Fails unless `output` accepts conditional writes. Returns the generation to publish.
    fn prepare_destination(&self, output: &Path, policy: ReplacePolicy) -> Result<u64>;

    /// Creates the uploader of a step's parts. All its parts share `buffer_bytes` of memory.
    fn create_uploader(
        &self,
        output: &Path,
        tag: CommitTag,
        buffer_bytes: usize,
    ) -> Arc<dyn PartUploader>;

    /// Like [`commit_file`](super::committer::OutputCommitter::commit_file), for a URL as `output`.
    fn upload_file(
        &self,
        part: &Path,
        output: &Path,
        policy: ReplacePolicy,
        buffer_bytes: usize,
    ) -> Result;

    /// Removes those upload `records` whose parts can no longer be published, so that their tasks
    /// run again.
    fn remove_lost_uploads(&self, records: &[PathBuf]) -> Result;

    /// Aborts the uploads to `output` that have `tag`, and those of outdated generations.
    fn abort_uploads(&self, output: &Path, tag: Option<CommitTag>) -> Result;
}

/// Uploads parts while they are written.
pub trait PartUploader: Send + Sync {
    fn get_tag(&self) -> CommitTag;

    /// Creates the part that is published as `file`, which is relative to the output. It ends as a
    /// durable file at `path` if it is small, and otherwise as an upload record beside it.
    fn create_part(&self, path: &Path, file: String) -> io::Result<Box<dyn PartUpload>>;
}

/// The parameters that a [`JobCommit`](super::committer::JobCommit) has in an object store.
#[derive(Clone, Copy)]
#[cfg_attr(not(any(feature = "object-store", feature = "internals")), expect(dead_code))]
pub struct UploadCommit<'a> {
    pub tag: CommitTag,
    pub manifest: &'a Manifest,
    /// Memory for the contents of concurrent requests, in bytes.
    pub buffer_bytes: usize,
}

/// Whether the file at `path` is an upload record.
pub fn is_upload_record(path: &Path) -> bool {
    path.extension() == Some(RECORD_EXTENSION.as_ref())
}

/// Returns the committer of `output` if that is in an object store.
pub fn find_upload_committer<'a>(
    storage: &'a dyn Storage,
    output: &Path,
) -> Option<&'a dyn UploadCommitter> {
    storage.get_committer().as_upload_committer().filter(|_| is_url(output))
}

/// Chooses the run's tag for `output` and stores it in `work_directory`, if it is a table in an object
/// store. A resumed run keeps its tag, and its uploads, unless another run has published since.
pub fn assign_tag(
    storage: &dyn Storage,
    work_directory: &Path,
    output: &Path,
    policy: ReplacePolicy,
) -> Result<Option<CommitTag>> {
    let Some(committer) = find_upload_committer(storage, output) else { return Ok(None) };
    let generation = committer.prepare_destination(output, policy)?;
    if policy.is_file {
        return Ok(None);
    }
    let tag = load_tag(storage, work_directory, output)?.filter(|it| it.generation == generation);
    let tag = tag.unwrap_or_else(|| CommitTag::generate(output, generation));
    metadata_file::save(storage, &get_tag_path(work_directory, output)?, &tag)?;
    Ok(Some(tag))
}

/// Returns the tag that [`assign_tag`] has stored.
pub fn load_tag(
    storage: &dyn Storage,
    work_directory: &Path,
    output: &Path,
) -> Result<Option<CommitTag>> {
    match is_url(output) {
        true => metadata_file::load(storage, &get_tag_path(work_directory, output)?),
        false => Ok(None),
    }
}

fn get_tag_path(work_directory: &Path, output: &Path) -> Result<PathBuf> {
    let key = metadata_file::compute_fingerprint(0, &output.as_os_str())?;
    Ok(work_directory.join(format!("tag-{key:016x}.json")))
}
