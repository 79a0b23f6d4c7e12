//! Buffered reads of byte ranges of a Parquet file.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Bytes, BytesMut};

use super::create_corruption_error;
use super::thrift::{ThriftCursor, ThriftError, ThriftResult};
use crate::Result;
use crate::format::range_reader::RangeReader;
use crate::format::source::read_planned_bytes;

/// Bytes that are read for a header of unknown length.
pub(super) const HEADER_READ_LEN: usize = 1 << 10;

/// The first `len` bytes of a file.
pub(super) struct BoundedFileReader {
    reader: Arc<dyn RangeReader>,
    pub len: u64,
    /// The buffer of [`read_transient`](Self::read_transient).
    scratch: Mutex<Bytes>,
}

impl BoundedFileReader {
    pub fn new(reader: Arc<dyn RangeReader>, len: u64) -> Self {
        Self { reader, len, scratch: Mutex::default() }
    }

    pub fn prefetch_ranges(&self, ranges: &[Range<u64>]) {
        self.reader.prefetch_ranges(ranges);
    }

    pub fn has_high_latency(&self) -> bool {
        self.reader.has_high_latency()
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.len {
            let detail = format_args!("bytes {range:?} exceed the file length {}", self.len);
            return Err(create_corruption_error("data", detail));
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        read_planned_bytes(&*self.reader, &mut bytes, range.start)?;
        Ok(bytes.into())
    }

    /// Reads bytes that are dropped before the next call, so that one buffer serves all columns.
    fn read_transient(&self, range: Range<u64>) -> Result<Bytes> {
        let len = (range.end - range.start) as usize;
        let mut scratch = self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        let reused = std::mem::take(&mut *scratch).try_into_mut().ok().filter(|it| it.len() >= len);
        let mut buffer = reused.unwrap_or_else(|| BytesMut::zeroed(len));
        read_planned_bytes(&*self.reader, &mut buffer[..len], range.start)?;
        *scratch = buffer.freeze();
        Ok(scratch.slice(..len))
    }
}

/// A read-ahead buffer for the bytes of a file up to `end`.
#[derive(Clone)]
pub(super) struct ReadWindow {
    pub file: Arc<BoundedFileReader>,
    pub end: u64,
    read_ahead_len: usize,
    start: u64,
    bytes: Bytes,
}

impl ReadWindow {
    pub fn new(file: Arc<BoundedFileReader>, end: u64, read_ahead_len: usize) -> Self {
        Self { end: end.min(file.len), file, read_ahead_len, start: 0, bytes: Bytes::new() }
    }

    /// Returns the buffered bytes from `offset`.
    fn get_buffered(&self, offset: u64) -> &[u8] {
        let index = offset.checked_sub(self.start);
        let bytes = index.and_then(|index| self.bytes.get(index as usize..)).unwrap_or_default();
        &bytes[..self.end.saturating_sub(offset).min(bytes.len() as u64) as usize]
    }

    fn clamp_range(&self, offset: u64, len: usize) -> Range<u64> {
        offset..self.end.min(offset + len as u64)
    }

    /// Buffers `len` bytes from `offset`, or fewer at the end.
    pub fn fill(&mut self, offset: u64, len: usize) -> Result {
        (self.bytes, self.start) = (self.file.read(self.clamp_range(offset, len))?, offset);
        Ok(())
    }

    /// Returns `len` bytes from `offset`. A long read also buffers the header that follows it.
    /// `is_transient` says that the caller drops the bytes before it reads again.
    pub fn read(&mut self, offset: u64, len: usize, is_transient: bool) -> Result<Bytes> {
        if len as u64 > self.end.saturating_sub(offset) {
            let detail = format_args!("{len} bytes at offset {offset} end after {}", self.end);
            return Err(create_corruption_error("data", detail));
        }
        if self.get_buffered(offset).len() < len {
            if len + HEADER_READ_LEN > self.read_ahead_len {
                let range = self.clamp_range(offset, len + HEADER_READ_LEN);
                let bytes = match is_transient {
                    true => self.file.read_transient(range),
                    false => self.file.read(range),
                }?;
                self.bytes = Bytes::copy_from_slice(&bytes[len..]);
                self.start = offset + len as u64;
                return Ok(bytes.slice(..len));
            }
            self.fill(offset, self.read_ahead_len)?;
        }
        Ok(self.bytes.slice_ref(&self.get_buffered(offset)[..len]))
    }

    /// Applies `parse` to the Thrift data at `offset`, and returns its result and the bytes that it
    /// consumed. `lens` has the least number of bytes to read and the greatest valid length.
    pub fn parse_thrift<T>(
        &mut self,
        offset: u64,
        lens: Range<usize>,
        parse: impl Fn(&mut ThriftCursor) -> ThriftResult<T>,
    ) -> Result<(T, &[u8])> {
        let max_len = self.end.saturating_sub(offset).min(lens.end as u64);
        loop {
            let mut cursor = ThriftCursor::new(self.get_buffered(offset));
            match parse(&mut cursor) {
                Ok(value) => {
                    let len = cursor.position();
                    return Ok((value, &self.get_buffered(offset)[..len]));
                }
                Err(ThriftError::Truncated(len)) if len <= max_len => {
                    self.fill(offset, (len as usize).saturating_mul(2).max(lens.start))?;
                }
                Err(_) => {
                    let detail = format_args!("invalid Thrift value at offset {offset}");
                    return Err(create_corruption_error("metadata", detail));
                }
            }
        }
    }
}
