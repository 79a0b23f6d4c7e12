//! A buffer for the rows of one key that a reducer scans repeatedly.

use std::path::PathBuf;

use mr_core::{Buffer, Error, Result, Setting, message};
use mr_distcache::ValueList;

use super::scratch_file::ScratchFile;

/// The latest rows in memory, and earlier rows in blocks of a scratch file.
#[derive(Clone, Default)]
pub struct SpillableRowBuffer {
    rows: Buffer,
    limit: usize,
    /// The most bytes by which a single row has exceeded `limit`.
    max_excess_bytes: usize,
    file: ScratchFile,
}

impl SpillableRowBuffer {
    /// Creates a buffer that uses about `2 * limit` bytes: for the rows, and for one spilled block.
    pub fn new(limit: usize, path: PathBuf) -> Self {
        Self { rows: Buffer::default(), limit, max_excess_bytes: 0, file: ScratchFile::new(path) }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.rows.clear();
        self.file.clear();
    }

    /// Appends `row`. If it is longer than the limit, the excess is subtracted from `spare_bytes`,
    /// which the buffers of all inputs share.
    #[inline(always)]
    pub fn push(&mut self, row: &[u8], spare_bytes: &mut usize) -> Result {
        if self.rows.len() + row.len() > self.limit {
            self.make_space(row.len(), spare_bytes)?;
        }
        ValueList::push(row, &mut self.rows);
        Ok(())
    }

    /// Returns the rows in memory: at least one, if any row was pushed.
    #[inline]
    pub fn in_memory(&self) -> ValueList<'_> {
        ValueList::new(&self.rows)
    }

    #[inline]
    pub fn has_spilled(&self) -> bool {
        !self.file.is_empty()
    }

    /// Returns the file of the spilled blocks.
    #[inline]
    pub fn file(&self) -> &ScratchFile {
        &self.file
    }

    /// Calls `visit` with the rows of each spilled block.
    pub fn read_spilled_blocks(&self, mut visit: impl FnMut(ValueList) -> Result) -> Result {
        if self.has_spilled() {
            self.file.read(|block| visit(ValueList::new(block)))
        } else {
            Ok(())
        }
    }

    /// Deletes the scratch file.
    pub fn remove(self) -> Result {
        self.file.remove()
    }

    #[cold]
    fn make_space(&mut self, row_len: usize, spare_bytes: &mut usize) -> Result {
        let growth = row_len.saturating_sub(self.limit + self.max_excess_bytes);
        *spare_bytes = spare_bytes.checked_sub(growth).ok_or_else(|| {
            Error::new(message!(
                "a row of {row_len} bytes and the rows that it joins exceed a reducer's memory: \
                 raise {}",
                Setting::Memory
            ))
        })?;
        self.max_excess_bytes += growth;
        if !self.rows.is_empty() {
            self.file.push(&self.rows)?;
            self.rows.clear();
        }
        Ok(())
    }
}
