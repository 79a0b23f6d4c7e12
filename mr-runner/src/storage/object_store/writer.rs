//! Writes and removes objects.

use std::io::{self, Write};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, PutPayload, WriteMultipart};

use super::error::convert_error;
use super::runtime::block_on;
use super::url::ObjectUrl;
use crate::storage::{ObjectWriter, PutMode};

/// The size of each part but the last. S3 allows 10,000 parts, so an object may have 78 GiB.
const PART_BYTES: usize = 8 << 20;

/// Writes a whole object with one request.
pub fn put_object(url: &ObjectUrl, mode: PutMode, bytes: Vec<u8>) -> io::Result<()> {
    let mode = match mode {
        PutMode::Overwrite => object_store::PutMode::Overwrite,
        PutMode::CreateNew => object_store::PutMode::Create,
    };
    let request = url.bucket.store.put_opts(&url.key, PutPayload::from(bytes), mode.into());
    block_on(async { request.await.map(drop).map_err(convert_error) })
}

/// Removes the object at `url` and all objects below it. It succeeds if there are none.
pub fn remove_objects(url: &ObjectUrl) -> io::Result<()> {
    let store = &url.bucket.store;
    let descendants = store.list(Some(&url.key)).map_ok(|object| object.location);
    let own_key = (!url.key.is_root()).then(|| Ok(url.key.clone()));
    block_on(async {
        let mut results = store.delete_stream(descendants.chain(stream::iter(own_key)).boxed());
        while let Some(result) = results.next().await {
            match result.map_err(convert_error) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    })
}

/// Writes an object that is invisible until it is finished. One part is uploaded while the next is
/// filled, and an object of less than one part takes one request.
pub struct StreamingWriter {
    url: ObjectUrl,
    buffer: Vec<u8>,
    upload: Option<WriteMultipart>,
}

impl StreamingWriter {
    pub fn new(url: ObjectUrl) -> Self {
        Self { url, buffer: Vec::new(), upload: None }
    }

    async fn upload_buffer(&mut self) -> object_store::Result<()> {
        let upload = match &mut self.upload {
            Some(upload) => upload,
            None => {
                let upload = self.url.bucket.store.put_multipart(&self.url.key).await?;
                self.upload.insert(WriteMultipart::new_with_chunk_size(upload, PART_BYTES))
            }
        };
        upload.wait_for_capacity(1).await?;
        upload.put(std::mem::take(&mut self.buffer).into());
        Ok(())
    }
}

impl Write for StreamingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PART_BYTES {
            block_on(async { self.upload_buffer().await.map_err(convert_error) })?;
            self.buffer.reserve_exact(PART_BYTES);
        }
        let len = bytes.len().min(PART_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..len]);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl ObjectWriter for StreamingWriter {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.buffer);
        let Some(mut upload) = self.upload.take() else {
            return put_object(&self.url, PutMode::Overwrite, bytes);
        };
        block_on(async {
            upload.put(bytes.into());
            upload.finish().await.map(drop).map_err(convert_error)
        })
    }
}

impl Drop for StreamingWriter {
    fn drop(&mut self) {
        if let Some(upload) = self.upload.take() {
            // The error that abandoned the object is the one to report.
            _ = block_on(async { upload.abort().await.map_err(convert_error) });
        }
    }
}
