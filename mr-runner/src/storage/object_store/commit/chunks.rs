//! Multipart uploads within a memory budget. S3 calls a chunk a part, which in mr is a whole file.
//!
//! S3 allows 10,000 chunks of 5 MiB to 5 GiB each. Only the last may be smaller.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use mr_core::{Setting, message};
use object_store::PutPayload;
use object_store::multipart::PartId;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use super::requests::{abort_upload, find_object, send_with_retries};
use crate::storage::object_store::runtime::{block_on_cancellable, spawn};
use crate::storage::object_store::url::ObjectUrl;
use crate::sys::console::format_message;

const MAX_CHUNK_COUNT: usize = 10_000;
const INITIAL_CHUNK_BYTES: usize = 8 << 20;
const MAX_CHUNK_BYTES: usize = 2 << 30;
/// The chunk size doubles after this many chunks, as far as the budget allows.
const CHUNKS_PER_DOUBLING: usize = 1000;
/// The unit of the memory semaphore, whose counts have 32 bits.
const PERMIT_BYTES: usize = 1 << 10;
/// Number of chunks that are sent at once at first. Each that is sent within
/// [`FAST_CHUNK_DURATION`] allows another, so that chunks do not time out on a slow link.
const INITIAL_CONCURRENCY: usize = 2;
const FAST_CHUNK_DURATION: Duration = Duration::from_secs(10);

/// The memory and the connections that the uploads of a step or a commit share.
pub struct UploadBudget {
    capacity: usize,
    memory: Arc<Semaphore>,
    concurrency: Semaphore,
}

/// The contents of a request, and their share of an [`UploadBudget`].
pub struct RequestBody {
    pub bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl UploadBudget {
    /// `capacity` is in bytes, and at least the minimum size of a chunk.
    pub fn new(capacity: usize) -> Arc<Self> {
        let memory = Arc::new(Semaphore::new(capacity.div_ceil(PERMIT_BYTES)));
        Arc::new(Self { capacity, memory, concurrency: Semaphore::new(INITIAL_CONCURRENCY) })
    }

    /// Returns the size of the chunk `index` of any upload, unless it is the last.
    pub fn get_chunk_size(&self, index: usize) -> usize {
        let size = INITIAL_CHUNK_BYTES << (index.min(MAX_CHUNK_COUNT) / CHUNKS_PER_DOUBLING);
        size.min(MAX_CHUNK_BYTES).min(self.capacity)
    }

    /// Waits until `len` bytes are free, and reads them from `source`. `len` is at most a chunk.
    pub fn read_body(&self, source: &mut dyn Read, len: usize) -> io::Result<RequestBody> {
        let permit = self.memory.clone().acquire_many_owned(len.div_ceil(PERMIT_BYTES) as u32);
        let _permit = block_on_cancellable(async { permit.await.map_err(io::Error::other) })?;
        let mut bytes = vec![0; len];
        source.read_exact(&mut bytes)?;
        Ok(RequestBody { bytes: bytes.into(), _permit })
    }
}

/// A multipart upload whose chunks are sent in the background. Dropping it aborts it.
pub struct ChunkSender {
    budget: Arc<UploadBudget>,
    url: ObjectUrl,
    /// Set by the first chunk.
    upload_id: Arc<OnceCell<String>>,
    requests: VecDeque<JoinHandle<io::Result<PartId>>>,
    /// The IDs of the chunks that precede `requests`.
    chunk_ids: Vec<String>,
    len: u64,
    is_finished: bool,
}

impl ChunkSender {
    pub fn new(budget: Arc<UploadBudget>, url: ObjectUrl) -> Self {
        let (upload_id, requests, chunk_ids, len, is_finished) = Default::default();
        Self { budget, url, upload_id, requests, chunk_ids, len, is_finished }
    }

    /// Uploads the `len` bytes of `source`, where `len` is not 0.
    pub fn send_all(mut self, source: &mut dyn Read, len: u64) -> io::Result<SentUpload> {
        while self.len < len {
            let chunk_len = (len - self.len).min(self.get_chunk_size() as u64);
            self.send_chunk(source, chunk_len as usize)?;
        }
        self.finish()
    }

    /// Returns the size of the next chunk, unless it is the last.
    pub fn get_chunk_size(&self) -> usize {
        self.budget.get_chunk_size(self.chunk_ids.len() + self.requests.len())
    }

    /// Reads `len` bytes from `source` once the budget has that many free, and starts their request.
    pub fn send_chunk(&mut self, source: &mut dyn Read, len: usize) -> io::Result<()> {
        self.collect_responses(JoinHandle::is_finished)?;
        let index = self.chunk_ids.len() + self.requests.len();
        if index == MAX_CHUNK_COUNT {
            return Err(io::Error::other(format_message(message!(
                "the object exceeds {MAX_CHUNK_COUNT} chunks of at most {} bytes: raise {}, or use {}",
                self.get_chunk_size(),
                Setting::Memory,
                Setting::MaxFileSize
            ))));
        }
        let body = self.budget.read_body(source, len)?;
        let (budget, url, upload_id) =
            (self.budget.clone(), self.url.clone(), self.upload_id.clone());
        self.requests.push_back(spawn(async move {
            let (body, store) = (body, &url.bucket.multipart);
            let create_upload = || send_with_retries(|| store.create_multipart(&url.key));
            let upload_id = upload_id.get_or_try_init(create_upload).await?;
            let _permit = budget.concurrency.acquire().await.map_err(io::Error::other)?;
            let (start, payload) = (Instant::now(), PutPayload::from(body.bytes.clone()));
            let send = || store.put_part(&url.key, upload_id, index, payload.clone());
            let chunk_id = send_with_retries(send).await.map_err(explain_missing_upload)?;
            budget.concurrency.add_permits(usize::from(start.elapsed() < FAST_CHUNK_DURATION));
            Ok(chunk_id)
        })?);
        self.len += len as u64;
        Ok(())
    }

    /// Waits for all chunks, of which there must be one. The upload stays incomplete.
    pub fn finish(mut self) -> io::Result<SentUpload> {
        self.collect_responses(|_| true)?;
        let upload_id =
            self.upload_id.get().ok_or_else(|| io::Error::other("no chunk was sent"))?;
        let (upload_id, chunk_ids) = (upload_id.clone(), std::mem::take(&mut self.chunk_ids));
        self.is_finished = true;
        Ok(SentUpload { upload_id, chunk_ids, len: self.len })
    }

    fn collect_responses(
        &mut self,
        is_due: impl Fn(&JoinHandle<io::Result<PartId>>) -> bool,
    ) -> io::Result<()> {
        while let Some(request) = self.requests.front_mut().filter(|request| is_due(request)) {
            let response = block_on_cancellable(async { Ok(request.await) })?;
            self.requests.pop_front();
            self.chunk_ids.push(response.map_err(io::Error::other)??.content_id);
        }
        Ok(())
    }
}

impl Drop for ChunkSender {
    fn drop(&mut self) {
        self.requests.iter().for_each(JoinHandle::abort);
        if let Some(upload_id) = self.upload_id.get().filter(|_| !self.is_finished) {
            let (url, upload_id) = (self.url.clone(), upload_id.clone());
            // The cleanup at the end of the run repeats this.
            drop(spawn(async move { abort_upload(&url, &upload_id).await }));
        }
    }
}

/// An incomplete upload that has all its chunks.
#[derive(Serialize, Deserialize)]
pub struct SentUpload {
    pub upload_id: String,
    chunk_ids: Vec<String>,
    /// The size of the object, in bytes.
    pub len: u64,
}

impl SentUpload {
    /// Makes the object at `url` visible. It is idempotent. `old_etag` identifies the object that it
    /// replaces, if any.
    pub async fn complete(&self, url: &ObjectUrl, old_etag: Option<&str>) -> io::Result<()> {
        let chunk_ids = self.chunk_ids.iter().map(|id| PartId { content_id: id.clone() });
        let (store, chunk_ids) = (&url.bucket.multipart, Vec::from_iter(chunk_ids));
        let send = || store.complete_multipart(&url.key, &self.upload_id, chunk_ids.clone());
        let Err(error) = send_with_retries(send).await else { return Ok(()) };
        // An attempt whose response was lost has consumed the upload.
        match find_object(url).await? {
            Some(object) if object.size == self.len && object.e_tag.as_deref() != old_etag => {
                Ok(())
            }
            _ => Err(explain_missing_upload(error)),
        }
    }
}

fn explain_missing_upload(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::NotFound => io::Error::other(
            "the multipart upload was aborted, by another run that has published this output or \
             by a lifecycle rule of the bucket",
        ),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_within_the_limits_of_s3_and_of_the_budget() {
        for (capacity, min_object_gib) in [(5 << 20, 48), (30 << 20, 250), (8 << 30, 5 << 10)] {
            let budget = UploadBudget::new(capacity);
            let sizes = Vec::from_iter((0..MAX_CHUNK_COUNT).map(|it| budget.get_chunk_size(it)));
            assert!(sizes.iter().all(|size| (5 << 20..=capacity.min(5 << 30)).contains(size)));
            assert!(sizes.iter().sum::<usize>() >> 30 >= min_object_gib, "{capacity}");
        }
    }
}
