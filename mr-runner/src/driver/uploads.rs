//! The driver's part in the uploads to outputs in object stores.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use mr_core::Result;

use super::destinations::get_replace_policy;
use crate::checkpoint::cleanup::list_step_files;
use crate::runtime::context::RunContext;
use crate::storage::commit_tag::CommitTag;
use crate::storage::uploads::{assign_tag, find_upload_committer, is_upload_record};
use crate::sys::threads::lock_ignoring_poison;

/// The tables to which the run's tasks may have started uploads.
#[derive(Default)]
pub struct UploadedOutputs(Mutex<Vec<(PathBuf, CommitTag)>>);

impl UploadedOutputs {
    /// If `output` is in an object store, fails unless it is writable, and assigns the run's tag.
    pub fn prepare_output(&self, context: &RunContext, output: &Path) -> Result {
        let policy = get_replace_policy(context.options())?;
        let tag = assign_tag(context.storage(), &context.scratch.root, output, policy)?;
        lock_ignoring_poison(&self.0).extend(tag.map(|tag| (output.to_owned(), tag)));
        Ok(())
    }

    /// Forgets the tables with `tags`, whose commits have aborted their unused uploads.
    pub fn mark_published(&self, tags: &[CommitTag]) {
        lock_ignoring_poison(&self.0).retain(|(_, tag)| !tags.contains(tag));
    }

    /// Aborts the uploads of unpublished results, except those that a resume can use if `keeps_work`.
    pub fn abort_uploads(&self, context: &RunContext, keeps_work: bool) {
        let storage = context.storage();
        for (output, tag) in lock_ignoring_poison(&self.0).drain(..) {
            if let Some(committer) = find_upload_committer(storage, &output) {
                // The next run that publishes the table aborts whatever is left.
                _ = committer.abort_uploads(&output, (!keeps_work).then_some(tag));
            }
        }
    }
}

/// Invalidates the tasks whose uploads have been aborted, or belong to an outdated generation.
pub fn remove_lost_uploads(context: &RunContext) -> Result {
    let storage = context.storage();
    let Some(committer) = storage.get_committer().as_upload_committer() else { return Ok(()) };
    let mut records = list_step_files(storage, &context.scratch.root)?;
    records.retain(|path| is_upload_record(path));
    committer.remove_lost_uploads(&records)
}
