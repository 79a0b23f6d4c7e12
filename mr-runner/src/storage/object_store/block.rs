//! The request for one byte range of one version of an object.

use std::io;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{self, Either, Shared};
use futures_util::{FutureExt, TryStreamExt};
use mr_core::format::FileVersion;
use object_store::path::Path as Key;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore};
use tokio::sync::{Semaphore, oneshot};
use twox_hash::XxHash3_64;

use super::error::{TRANSIENT, convert_error};
use super::runtime::{add_to_counter, block_on_cancellable, spawn};

/// Attempts to fetch a range. Within each, the client retries the request several times.
const MAX_ATTEMPTS: usize = 3;

/// The client and the key with which an object is read.
#[derive(Clone)]
pub struct ObjectLocation {
    pub store: Arc<dyn ObjectStore>,
    pub key: Key,
}

/// The length and the identity of one version of an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ObjectVersion {
    pub len: u64,
    /// A hash of the ETag, or else of the modification time. `None` matches every version.
    pub fingerprint: Option<u64>,
}

impl ObjectVersion {
    pub fn new(object: &ObjectMeta) -> Self {
        let fingerprint = match &object.e_tag {
            // Azure quotes an ETag in a header, but not in a listing.
            Some(tag) => XxHash3_64::oneshot(tag.trim_matches('"').as_bytes()),
            None => object.last_modified.timestamp() as u64,
        };
        Self { len: object.size, fingerprint: Some(fingerprint) }
    }

    pub fn to_file_version(self) -> FileVersion {
        FileVersion { fingerprint: self.fingerprint, ..FileVersion::default() }
    }

    /// Fails unless a response describes this version. `If-Match` would not do: it never matches
    /// a weak ETag, and some servers ignore it.
    fn check_response(self, object: &ObjectMeta) -> io::Result<()> {
        let actual = Self::new(object);
        match actual == self || self.fingerprint.is_none() && actual.len == self.len {
            true => Ok(()),
            false => Err(io::Error::other("the object was replaced during the run")),
        }
    }
}

impl ObjectLocation {
    /// Sends a GET request, and returns the response before its body is read.
    async fn send_get(&self, range: Option<Range<u64>>) -> io::Result<GetResult> {
        let options = GetOptions::new().with_range(range);
        self.store.get_opts(&self.key, options).await.map_err(convert_error)
    }

    /// Returns the current version and up to `max_len` bytes from its start, with one request.
    pub async fn fetch_head(&self, max_len: u64) -> io::Result<(ObjectVersion, Bytes)> {
        retry_transient(|| async {
            let response = match self.send_get(Some(0..max_len)).await {
                // An empty object has no valid range, and a web server may not support ranges.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::Other | io::ErrorKind::Unsupported
                    ) =>
                {
                    let response = self.send_get(None).await?;
                    if response.meta.size > max_len { Err(error) } else { Ok(response) }
                }
                other => other,
            }?;
            Ok((ObjectVersion::new(&response.meta), read_body(response, Vec::new()).await?))
        })
        .await
    }

    /// Returns `range` of the current version, or its part before the end of the object.
    pub async fn fetch_unpinned(&self, range: Range<u64>) -> io::Result<Bytes> {
        let fetch =
            || async { read_body(self.send_get(Some(range.clone())).await?, Vec::new()).await };
        retry_transient(fetch).await
    }

    async fn fetch_range(
        &self,
        version: ObjectVersion,
        range: Range<u64>,
        buffer: Vec<u8>,
    ) -> io::Result<Bytes> {
        let is_whole = range == (0..version.len);
        let response = match self.send_get((!is_whole).then_some(range)).await {
            Ok(response) => response,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(io::Error::new(error.kind(), "the object was deleted during the run"));
            }
            // The range may lie beyond the end of a replacement.
            Err(error) if error.kind() == io::ErrorKind::Other && !is_whole => {
                version.check_response(&self.send_get(None).await?.meta)?;
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        version.check_response(&response.meta)?;
        read_body(response, buffer).await
    }
}

/// Collects a body in `buffer`. Its frames would keep the connection's larger buffers alive.
async fn read_body(response: GetResult, mut buffer: Vec<u8>) -> io::Result<Bytes> {
    let expected_len = (response.range.end - response.range.start) as usize;
    buffer.reserve_exact(expected_len);
    let mut frames = response.into_stream();
    // The crate resumes an interrupted body, and reports any failure of that as a generic error.
    let convert = |error| io::Error::new(TRANSIENT, convert_error(error));
    while let Some(frame) = frames.try_next().await.map_err(convert)? {
        add_to_counter("storage.bytes_read", frame.len() as u64);
        buffer.extend_from_slice(&frame);
    }
    if buffer.len() != expected_len {
        let message = format!("the response has {} of {expected_len} bytes", buffer.len());
        return Err(io::Error::new(TRANSIENT, message));
    }
    Ok(buffer.into())
}

/// Repeats a read-only `request` after a transient failure.
pub async fn retry_transient<T, F: Future<Output = io::Result<T>>>(
    mut request: impl FnMut() -> F,
) -> io::Result<T> {
    for _ in 1..MAX_ATTEMPTS {
        match request().await {
            Err(error) if error.kind() == TRANSIENT => {}
            result => return result,
        }
    }
    request().await
}

/// Bytes that are being fetched, or have arrived. Dropping the last clone cancels the request.
#[derive(Clone)]
pub struct Block {
    pub range: Range<u64>,
    response: Shared<oneshot::Receiver<Result<Bytes, Arc<io::Error>>>>,
}

impl Block {
    /// Starts a request, which holds a permit of `connections` while it runs.
    pub fn request(
        location: ObjectLocation,
        version: ObjectVersion,
        range: Range<u64>,
        connections: Arc<Semaphore>,
    ) -> io::Result<Self> {
        let (mut sender, receiver) = oneshot::channel();
        let block = Self { range: range.clone(), response: receiver.shared() };
        // The reader's thread frees the buffer, so its allocator arena should provide it.
        let mut buffer = Vec::with_capacity(block.len() as usize);
        let fetch = async move {
            let _permit = connections.acquire().await;
            let attempt =
                || location.fetch_range(version, range.clone(), std::mem::take(&mut buffer));
            retry_transient(attempt).await.map_err(Arc::new)
        };
        spawn(async move {
            let result = match future::select(pin!(fetch), pin!(sender.closed())).await {
                Either::Left((result, _)) => result,
                Either::Right(_) => return,
            };
            _ = sender.send(result);
        })?;
        Ok(block)
    }

    /// Wraps the first bytes of an object.
    pub fn from_head(bytes: Bytes) -> Self {
        let (range, (sender, receiver)) = (0..bytes.len() as u64, oneshot::channel());
        _ = sender.send(Ok(bytes));
        Self { range, response: receiver.shared() }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Whether [`wait_for_bytes`](Self::wait_for_bytes) has returned the request's error.
    pub fn has_failed(&self) -> bool {
        self.response.peek().is_some_and(|response| !matches!(response, Ok(Ok(_))))
    }

    pub fn wait_for_bytes(&self) -> io::Result<Bytes> {
        if let Some(Ok(Ok(bytes))) = self.response.peek() {
            return Ok(bytes.clone());
        }
        block_on_cancellable(async {
            let result = self.response.clone().await.map_err(io::Error::other)?;
            result.map_err(|error| io::Error::new(error.kind(), error.to_string()))
        })
    }
}
