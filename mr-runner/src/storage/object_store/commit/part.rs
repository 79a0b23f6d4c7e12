//! The writers of parts whose output or work directory is in an object store.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use mr_core::{Error, IoContext};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::chunks::{ChunkSender, SentUpload, UploadBudget};
use crate::storage::commit_tag::CommitTag;
use crate::storage::committer::{
    FinishedPart, PART_BUFFER_BYTES, PartOptions, PartUpload, UnsyncedFile,
};
use crate::storage::location::is_url;
use crate::storage::object_store::url::ObjectUrl;
use crate::storage::uploads::{PartUploader, RECORD_EXTENSION};
use crate::storage::{ObjectWriter, Storage, metadata_file};
use crate::sys::threads::lock_ignoring_poison;

/// A smaller part stays in the work directory, and the commit uploads it with one request, not three.
const MIN_UPLOAD_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 1 << 20 };

/// What stands for an uploaded part in the work directory.
#[derive(Serialize, Deserialize)]
pub struct UploadRecord {
    pub output: PathBuf,
    /// The path of the part, relative to `output`.
    pub file: String,
    pub upload: SentUpload,
}

/// Creates an unnamed local file, in the directory of `path` if that is local.
pub fn create_spool_file(path: &Path) -> io::Result<File> {
    match path.parent().filter(|_| !is_url(path)) {
        Some(directory) => tempfile::tempfile_in(directory),
        None => tempfile::tempfile(),
    }
}

#[derive(Clone)]
pub struct ObjectUploader {
    /// The storage of the work directory.
    pub storage: Arc<dyn Storage>,
    pub output: PathBuf,
    pub tag: CommitTag,
    pub budget: Arc<UploadBudget>,
}

impl PartUploader for ObjectUploader {
    fn get_tag(&self) -> CommitTag {
        self.tag
    }

    fn create_part(&self, path: &Path, file: String) -> io::Result<Box<dyn PartUpload>> {
        let url = ObjectUrl::parse(&self.output.join(&file))?;
        Ok(Box::new(SpooledPart {
            uploader: self.clone(),
            path: path.to_owned(),
            file,
            spool: BufWriter::with_capacity(PART_BUFFER_BYTES, create_spool_file(path)?),
            spooled_len: 0,
            len: 0,
            sender: ChunkSender::new(self.budget.clone(), url),
        }))
    }
}

/// Collects each chunk in a local file, so that only the chunks in flight take memory, however many
/// parts are open.
struct SpooledPart {
    uploader: ObjectUploader,
    path: PathBuf,
    file: String,
    spool: BufWriter<File>,
    /// Number of bytes of the current chunk.
    spooled_len: usize,
    len: u64,
    sender: ChunkSender,
}

impl SpooledPart {
    fn send_spooled_chunk(&mut self) -> io::Result<()> {
        self.spool.rewind()?;
        let result = self.sender.send_chunk(self.spool.get_mut(), self.spooled_len);
        let output = self.uploader.output.display();
        result
            .map_err(|it| io::Error::new(it.kind(), format!("cannot upload to {output}: {it}")))?;
        self.spooled_len = 0;
        self.spool.rewind()
    }
}

impl Write for SpooledPart {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.spooled_len == self.sender.get_chunk_size() {
            self.send_spooled_chunk()?;
        }
        let len = bytes.len().min(self.sender.get_chunk_size() - self.spooled_len);
        self.spool.write_all(&bytes[..len])?;
        self.spooled_len += len;
        self.len += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl PartUpload for SpooledPart {
    fn get_len(&self) -> u64 {
        self.len
    }

    fn finish(mut self: Box<Self>) -> io::Result<FinishedPart> {
        if self.len < MIN_UPLOAD_BYTES {
            let options = PartOptions { is_durable: true, buffer_memory: None };
            let mut part =
                self.uploader.storage.get_committer().create_part(&self.path, options)?;
            self.spool.rewind()?;
            io::copy(&mut self.spool.get_ref().take(self.len), &mut part)?;
            return part.finish();
        }
        if self.spooled_len > 0 {
            self.send_spooled_chunk()?;
        }
        let Self { uploader: ObjectUploader { storage, output, .. }, path, file, sender, .. } =
            *self;
        let sender = Mutex::new(Some(sender));
        Ok(FinishedPart::Uploading(UnsyncedFile::new(move || {
            let sender = lock_ignoring_poison(&sender).take();
            let sender = sender.ok_or_else(|| Error::new("the upload was already awaited"))?;
            let upload = sender.finish().io_context("upload to", &output)?;
            let record = UploadRecord { output: output.clone(), file: file.clone(), upload };
            metadata_file::save(&*storage, &path.with_added_extension(RECORD_EXTENSION), &record)
        })))
    }
}

/// A part in a work directory that is in an object store.
pub struct ScratchPart {
    writer: Box<dyn ObjectWriter>,
    /// Set only for a part that is not durable.
    checksum: Option<Box<XxHash3_64>>,
    len: u64,
}

impl ScratchPart {
    pub fn new(writer: Box<dyn ObjectWriter>, options: PartOptions) -> Self {
        Self { writer, checksum: (!options.is_durable).then(Box::default), len: 0 }
    }
}

impl Write for ScratchPart {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.writer.write(bytes)?;
        self.checksum.iter_mut().for_each(|checksum| checksum.write(&bytes[..len]));
        self.len += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl PartUpload for ScratchPart {
    fn get_len(&self) -> u64 {
        self.len
    }

    fn finish(self: Box<Self>) -> io::Result<FinishedPart> {
        self.writer.finish()?;
        Ok(match self.checksum {
            Some(checksum) => FinishedPart::Checksum(checksum.finish()),
            None => FinishedPart::Unsynced(UnsyncedFile::new(|| Ok(()))),
        })
    }
}
