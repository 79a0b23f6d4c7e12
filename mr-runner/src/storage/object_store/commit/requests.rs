//! The requests of a commit, with the retries that the client omits.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::PaginatedListOptions;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, PutPayload, UpdateVersion};

use crate::storage::object_store::client::Bucket;
use crate::storage::object_store::error::{TRANSIENT, convert_error};
use crate::storage::object_store::url::ObjectUrl;

/// Maximum number of concurrent requests of one commit.
pub const MAX_CONCURRENT_REQUESTS: usize = 32;
/// S3 deletes at most this many objects in one request.
const MAX_DELETE_BATCH_LEN: usize = 1000;

/// Limits the attempts at one request. The client retries a 5xx status itself, but not a truncated
/// response, nor a conditional put whose connection was lost.
pub struct Backoff {
    start: Instant,
    attempt_count: u32,
}

impl Backoff {
    const MAX_ATTEMPTS: u32 = 8;
    /// No third attempt starts later, because the client's own retries have then failed too.
    const TIMEOUT: Duration = Duration::from_secs(5);
    const STEP: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 50 });

    pub fn new() -> Self {
        Self { start: Instant::now(), attempt_count: 0 }
    }

    /// Waits for the next attempt, or returns false if there is none.
    pub async fn wait_for_retry(&mut self) -> bool {
        self.attempt_count += 1;
        let may_retry = self.attempt_count == 1
            || self.attempt_count < Self::MAX_ATTEMPTS && self.start.elapsed() < Self::TIMEOUT;
        if may_retry {
            tokio::time::sleep(Self::STEP * self.attempt_count).await;
        }
        may_retry
    }
}

/// Sends a request that may be repeated, until it has no transient failure.
pub async fn send_with_retries<T, F>(send: impl Fn() -> F) -> io::Result<T>
where
    F: Future<Output = object_store::Result<T>>,
{
    let mut backoff = Backoff::new();
    loop {
        match send().await.map_err(convert_error) {
            Err(error) if error.kind() == TRANSIENT && backoff.wait_for_retry().await => {}
            result => return result,
        }
    }
}

/// Converts the error for a missing object or upload to `None`.
pub fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub async fn find_object(url: &ObjectUrl) -> io::Result<Option<ObjectMeta>> {
    ignore_not_found(send_with_retries(|| url.bucket.store.head(&url.key)).await)
}

/// Returns the contents of an object, and the version that a conditional put can replace.
pub async fn read_object(url: &ObjectUrl) -> io::Result<Option<(Bytes, UpdateVersion)>> {
    let result = send_with_retries(|| async {
        let response = url.bucket.store.get(&url.key).await?;
        let ObjectMeta { e_tag, version, .. } = response.meta.clone();
        Ok((response.bytes().await?, UpdateVersion { e_tag, version }))
    });
    ignore_not_found(result.await)
}

/// A failed condition has the kind `AlreadyExists`. It may be due to an earlier attempt of the same
/// call, whose response was lost.
pub async fn put_object(url: &ObjectUrl, mode: PutMode, bytes: Bytes) -> io::Result<()> {
    let (store, payload) = (&url.bucket.store, PutPayload::from(bytes));
    let send = || store.put_opts(&url.key, payload.clone(), mode.clone().into());
    send_with_retries(send).await.map(drop)
}

/// Returns the relative path and the size of each object below `url`.
pub async fn list_objects(url: &ObjectUrl) -> io::Result<Vec<(String, u64)>> {
    let (prefix, mut objects) = (url.format_prefix(), Vec::new());
    let mut options = PaginatedListOptions::default();
    loop {
        let key_prefix = Some(&*prefix).filter(|prefix| !prefix.is_empty());
        let send = || url.bucket.pages.list_paginated(key_prefix, options.clone());
        let page = send_with_retries(send).await?;
        // This omits the marker of the directory itself, whose trailing slash the client strips.
        objects.extend(page.result.objects.iter().filter_map(|object| {
            Some((object.location.as_ref().strip_prefix(&prefix)?.to_owned(), object.size))
        }));
        options.page_token = page.page_token;
        if options.page_token.is_none() {
            return Ok(objects);
        }
    }
}

/// Deletes the objects with `keys`, which need not exist.
pub async fn delete_objects(bucket: &Bucket, keys: &[Key]) -> io::Result<()> {
    let delete_batch = async |keys: &[Key]| {
        let keys = Vec::from_iter(keys.iter().cloned().map(Ok));
        let mut results = bucket.store.delete_stream(stream::iter(keys).boxed());
        while let Some(result) = results.next().await {
            if !matches!(result, Err(object_store::Error::NotFound { .. })) {
                result?;
            }
        }
        Ok(())
    };
    let batches = keys.chunks(MAX_DELETE_BATCH_LEN);
    run_concurrently(batches.map(|keys| send_with_retries(|| delete_batch(keys)))).await
}

/// Aborts a multipart upload, which need not exist.
pub async fn abort_upload(url: &ObjectUrl, upload_id: &String) -> io::Result<()> {
    let send = || url.bucket.multipart.abort_multipart(&url.key, upload_id);
    ignore_not_found(send_with_retries(send).await).map(drop)
}

/// Runs up to [`MAX_CONCURRENT_REQUESTS`] of `requests` at a time, until one fails.
pub async fn run_concurrently(
    requests: impl IntoIterator<Item = impl Future<Output = io::Result<()>>>,
) -> io::Result<()> {
    stream::iter(requests).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await
}
