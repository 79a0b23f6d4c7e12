//! Batches of encoded rows, and the [`Sink`] that receives them.

use std::ops::Range;

use super::partitioner::{PartitionKeys, RowScanner};
use crate::{Batch, Buffer, Column, Result};

/// Whole rows in their format's [`Encoding`](super::Encoding), concatenated.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    bytes: &'a [u8],
    /// The start offset of each row, followed by the end offset of the last row.
    bounds: &'a [usize],
}

impl<'a> Rows<'a> {
    /// Row `i` is `bytes[bounds[i]..bounds[i + 1]]`.
    #[doc(hidden)]
    pub fn new(bytes: &'a [u8], bounds: &'a [usize]) -> Self {
        Self { bytes, bounds }
    }

    /// Returns the number of rows.
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the bytes of all rows.
    pub fn bytes(&self) -> &'a [u8] {
        &self.bytes[self.bounds[0]..self.bounds[self.len()]]
    }

    /// Iterates over the bytes of each row.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let bytes = self.bytes;
        self.bounds.windows(2).map(move |bounds| &bytes[bounds[0]..bounds[1]])
    }

    /// Returns the rows whose indexes are in `rows`.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self { bytes: self.bytes, bounds: &self.bounds[rows.start..=rows.end] }
    }

    /// Returns the number of leading rows whose total size is at most `bytes`.
    pub fn fitting(&self, bytes: u64) -> usize {
        self.bounds[1..].partition_point(|end| (end - self.bounds[0]) as u64 <= bytes)
    }
}

/// Accumulates encoded rows.
#[derive(Debug)]
pub struct RowBuffer {
    /// The committed rows, followed by the row that is being written.
    pub bytes: Buffer,
    /// The start offset of each committed row, followed by `end`.
    bounds: Vec<usize>,
    end: usize,
}

impl Default for RowBuffer {
    fn default() -> Self {
        Self { bytes: Buffer::default(), bounds: vec![0], end: 0 }
    }
}

impl RowBuffer {
    /// Returns the end offset of the last committed row.
    #[inline]
    pub fn end(&self) -> usize {
        self.end
    }

    /// Returns the number of committed rows.
    #[inline]
    pub fn get_row_count(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Commits the bytes after [`end`](Self::end) as one row.
    #[inline(always)]
    pub fn commit_row(&mut self) {
        self.end = self.bytes.len();
        self.bounds.push(self.end);
    }

    /// Appends and commits a whole row.
    #[inline]
    pub fn push_row(&mut self, row: &[u8]) {
        self.bytes.append_fragment(row);
        self.commit_row();
    }

    /// Removes the bytes after [`end`](Self::end).
    #[inline]
    pub fn discard_open_row(&mut self) {
        self.bytes.truncate(self.end);
    }

    /// Returns the committed rows.
    pub fn get_rows(&self) -> Rows<'_> {
        Rows::new(&self.bytes, &self.bounds)
    }

    /// Returns the start offset of each committed row, followed by [`end`](Self::end).
    #[inline]
    pub fn get_bounds(&self) -> &[usize] {
        &self.bounds
    }

    /// Returns the allocated memory, in bytes.
    pub fn get_allocated_bytes(&self) -> usize {
        self.bytes.padded().len() + self.bounds.capacity() * size_of::<usize>()
    }

    /// Removes all rows and keeps the allocations.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bounds.truncate(1);
        self.end = 0;
    }
}

/// Up to about 256 KiB of rows for one output.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    /// The output's name; empty for the main one.
    pub name: &'a str,
    /// The same for all of a task's chunks of this output.
    pub columns: &'a [Column],
    /// Whether the columns have names that belong in a header.
    pub header: bool,
    /// At least one row.
    pub rows: Rows<'a>,
    /// Set for a partitioned output. `columns` and `rows` then exclude the partition columns.
    pub partition_keys: Option<PartitionKeys<'a>>,
}

/// The destination of the rows of an [`Output`](crate::Output).
pub trait Sink {
    /// Writes the next chunk of rows.
    fn write(&mut self, chunk: Chunk<'_>) -> Result;

    /// Writes all rows of `batch` to the output `name` and returns true, or writes none and returns
    /// false.
    fn try_write_batch(
        &mut self,
        _name: &str,
        _columns: &[Column],
        _batch: &Batch,
    ) -> Result<bool> {
        Ok(false)
    }

    /// Replaces the `columns` that the first row of the output `name` has determined with those of
    /// other tasks, whose types may be wider.
    fn adjust_columns(&self, _name: &str, _columns: &mut [Column]) {}

    /// Returns a scanner if this sink partitions rows. The chunks of the main output then have
    /// [`Chunk::partition_keys`].
    fn create_row_scanner(&self) -> Option<Box<dyn RowScanner>> {
        None
    }
}
