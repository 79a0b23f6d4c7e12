//! Publishes one object.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use mr_core::format::RangeCursor;
use mr_core::{IoContext, Result};
use object_store::PutMode;

use super::chunks::{ChunkSender, SentUpload, UploadBudget};
use super::incomplete_uploads::list_uploads;
use super::requests::{abort_upload, find_object, put_object, read_object, run_concurrently};
use crate::storage::committer::ReplacePolicy;
use crate::storage::object_store::runtime::block_on;
use crate::storage::object_store::url::ObjectUrl;
use crate::storage::refusal::Refusal;
use crate::storage::{EntryKind, Storage};

/// Fails unless a run with `policy` may write the object `output`.
pub fn check_file(storage: &dyn Storage, output: &Path, policy: ReplacePolicy) -> Result {
    let refusal = match storage.read_metadata(output) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => match other.io_context("write to", output)?.kind {
            EntryKind::File if policy.overwrite => return Ok(()),
            EntryKind::File => Refusal::HasFile,
            _ => Refusal::IsNotFile,
        },
    };
    Err(refusal.into_error(output))
}

/// Implements [`UploadCommitter::upload_file`](crate::storage::uploads::UploadCommitter).
pub fn upload_file(
    storage: &dyn Storage,
    part: &Path,
    output: &Path,
    policy: ReplacePolicy,
    buffer_bytes: usize,
) -> Result {
    let len = storage.read_metadata(part).io_context("read", part)?.len;
    let mut source = RangeCursor::new(storage.open(part).io_context("open", part)?, 0..len);
    let mut upload = || {
        let (url, budget) = (ObjectUrl::parse(output)?, UploadBudget::new(buffer_bytes));
        if len <= budget.get_chunk_size(0) as u64 {
            return put_small_file(&url, &budget, &mut source, len, policy);
        }
        let upload = ChunkSender::new(budget, url.clone()).send_all(&mut source, len)?;
        block_on(complete_file(&url, &upload, policy))
            .inspect_err(|_| drop(block_on(abort_upload(&url, &upload.upload_id))))
    };
    match upload() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Refusal::HasFile.into_error(output))
        }
        result => result.io_context("publish", output),
    }
}

fn put_small_file(
    url: &ObjectUrl,
    budget: &UploadBudget,
    source: &mut dyn Read,
    len: u64,
    policy: ReplacePolicy,
) -> io::Result<()> {
    let bytes = budget.read_body(source, len as usize)?.bytes;
    block_on(async {
        abort_other_uploads(url, None).await?;
        let mode = if policy.overwrite { PutMode::Overwrite } else { PutMode::Create };
        let Err(error) = put_object(url, mode, bytes.clone()).await else { return Ok(()) };
        // The response to an earlier attempt may have been lost.
        let is_written = find_object(url).await?.is_some_and(|object| object.size == len)
            && read_object(url).await?.is_some_and(|(stored, _)| stored == bytes);
        if is_written { Ok(()) } else { Err(error) }
    })
}

/// The client cannot complete an upload conditionally. Of two concurrent runs, though, at least one
/// aborts the other's upload or else finds its object.
async fn complete_file(
    url: &ObjectUrl,
    upload: &SentUpload,
    policy: ReplacePolicy,
) -> io::Result<()> {
    abort_other_uploads(url, Some(&upload.upload_id)).await?;
    match find_object(url).await? {
        Some(_) if !policy.overwrite => Err(ErrorKind::AlreadyExists.into()),
        old => upload.complete(url, old.and_then(|object| object.e_tag).as_deref()).await,
    }
}

/// Aborts the uploads to `url` of killed and of concurrent runs.
async fn abort_other_uploads(url: &ObjectUrl, own_id: Option<&String>) -> io::Result<()> {
    let uploads = list_uploads(&url.bucket, url.key.as_ref()).await?.unwrap_or_default();
    let others = uploads.iter().filter(|it| it.key == url.key.as_ref());
    let others = others.filter(|upload| Some(&upload.upload_id) != own_id);
    run_concurrently(others.map(|upload| abort_upload(url, &upload.upload_id))).await
}
