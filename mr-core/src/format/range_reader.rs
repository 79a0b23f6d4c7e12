//! The interface through which formats read bytes. Storage backends implement it.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::file::InputFile;
use crate::Result;

/// Random access to one version of a file or object. It is shared between threads.
pub trait RangeReader: Send + Sync {
    /// Reads up to `buffer.len()` bytes at `offset`. Returns their number, which is 0 only at the
    /// end of the file or for an empty `buffer`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Fills `buffer` from `offset`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.read_at(buffer, offset) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(len) => (buffer, offset) = (&mut buffer[len..], offset + len as u64),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Hints that `range` is about to be read sequentially. A backend with high latency fetches
    /// ahead of the reads; a local file relies on the kernel's read-ahead.
    fn prefetch(&self, _range: Range<u64>) {}

    /// Like [`prefetch`](Self::prefetch), for several ranges whose reads may interleave. The most
    /// urgent one is first. They replace all earlier hints.
    fn prefetch_ranges(&self, _ranges: &[Range<u64>]) {}

    /// Whether a read that no hint announced takes a network round trip.
    fn has_high_latency(&self) -> bool {
        false
    }

    /// Fails if earlier reads may have returned bytes of another version. A backend that pins
    /// each read to the version needs no check.
    fn check_unchanged(&self) -> Result {
        Ok(())
    }

    /// Returns the open file, if the bytes are on a mounted filesystem.
    fn as_file(&self) -> Option<&File> {
        None
    }
}

/// Opens listed input files.
pub trait InputOpener: Send + Sync {
    /// Opens the version of `file` that was listed. Errors do not name the file.
    fn open_input(&self, file: &InputFile) -> Result<Arc<dyn RangeReader>>;

    /// Hints that `file` is about to be opened, and that `ranges` of it will be read.
    fn prefetch_input(&self, _file: &InputFile, _ranges: &[Range<u64>]) {}

    /// Returns how many unread bytes one caller may have prefetched from the storage of `file`.
    fn get_prefetch_limit(&self, _file: &InputFile) -> u64 {
        0
    }
}

/// Adapts a range of a [`RangeReader`] to [`Read`]. Clones have independent positions.
#[derive(Clone)]
pub struct RangeCursor {
    reader: Arc<dyn RangeReader>,
    remaining: Range<u64>,
}

impl RangeCursor {
    /// Creates a cursor that ends at `range.end` or at the end of the file, whichever is first.
    pub fn new(reader: Arc<dyn RangeReader>, range: Range<u64>) -> Self {
        Self { reader, remaining: range }
    }
}

impl Read for RangeCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.remaining;
        let max_len = end.saturating_sub(start).min(buffer.len() as u64) as usize;
        let len = self.reader.read_at(&mut buffer[..max_len], start)?;
        self.remaining.start += len as u64;
        Ok(len)
    }
}

/// A file in memory. As an [`InputOpener`], it returns its bytes for every path.
#[derive(Clone)]
pub struct MemoryFile(Arc<[u8]>);

impl MemoryFile {
    /// Creates a file with a copy of `bytes`.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }

    /// Describes this file under `name`, whose extension selects the format.
    pub fn describe(&self, name: impl Into<PathBuf>) -> InputFile {
        InputFile::new(name.into(), self.0.len() as u64)
    }
}

impl RangeReader for MemoryFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        (&self.0[offset.min(self.0.len() as u64) as usize..]).read(buffer)
    }
}

impl InputOpener for MemoryFile {
    fn open_input(&self, _: &InputFile) -> Result<Arc<dyn RangeReader>> {
        Ok(Arc::new(self.clone()))
    }
}

/// Marks an error of a [`RangeReader`], so that it is not reported as corrupt data after it has
/// passed through a decompressor.
#[derive(Debug)]
pub(super) struct ReadError(io::Error);

impl ReadError {
    pub fn wrap(error: io::Error) -> io::Error {
        if Self::is_cause_of(&error) { error } else { io::Error::new(error.kind(), Self(error)) }
    }

    pub fn is_cause_of(error: &io::Error) -> bool {
        error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<Self>())
    }
}

impl std::fmt::Display for ReadError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for ReadError {}
