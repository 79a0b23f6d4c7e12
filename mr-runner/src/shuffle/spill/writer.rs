//! Writes a spill file.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::block::BlockHeader;
use mr_core::{Buffer, IoContext, Result};

use super::{INDEX_ENTRY_BYTES, IndexEntry, Spill, TARGET_BLOCK_BYTES};
use crate::storage::path_prefix::PathPrefix;
use crate::storage::{ObjectWriter, Storage};

/// Writes of this size, at multiples of it, let the kernel use large pages for the file.
const WRITE_BYTES: usize = 256 << 10;
/// Smaller spills are not preallocated: releasing the extents costs more than preallocation saves.
const MIN_PREALLOCATION_BYTES: u64 = 8 << 20;

/// Writes sorted records to a spill file, one partition after another.
pub struct SpillWriter {
    path: PathBuf,
    file: Box<dyn ObjectWriter>,
    compress: bool,
    /// Bytes already in the file.
    written: u64,
    /// Closed blocks that are not yet written, followed by the open block.
    pending: Buffer,
    /// Offset in `pending` of the open block's first record.
    block_start: usize,
    segment: IndexEntry,
    index: Vec<u8>,
    compressed: Buffer,
}

impl SpillWriter {
    pub fn create(storage: &dyn Storage, path: PathBuf, compress: bool) -> Result<Self> {
        let mut writer = Self {
            file: storage.create(&path).io_context("create", &path)?,
            path,
            compress,
            written: 0,
            pending: Buffer::default(),
            block_start: 0,
            segment: IndexEntry::default(),
            index: Vec::new(),
            compressed: Buffer::default(),
        };
        writer.open_block();
        Ok(writer)
    }

    /// Preallocates disk space for `bytes` of records.
    pub fn reserve(&self, bytes: u64) {
        if !self.compress && bytes >= MIN_PREALLOCATION_BYTES {
            self.file.preallocate(self.written, bytes);
        }
    }

    /// Appends the record `source[..len]`.
    #[inline(always)]
    pub fn push(&mut self, source: &[u8], len: usize) -> Result {
        self.pending.append_prefix(source, len);
        if self.pending.len() - self.block_start >= TARGET_BLOCK_BYTES {
            self.close_block()
        } else {
            Ok(())
        }
    }

    /// Ends the current partition's segment, whose keys have a common prefix of `shared` bytes.
    pub fn end_segment(&mut self, shared: usize) -> Result {
        if self.pending.len() > self.block_start {
            self.close_block()?;
        }
        let end = self.block_position();
        let entry = IndexEntry { end, shared, ..self.segment };
        self.index.extend(entry.to_bytes(self.index.len() / INDEX_ENTRY_BYTES));
        self.segment = IndexEntry { start: end, ..IndexEntry::default() };
        Ok(())
    }

    pub fn finish(mut self) -> Result<Spill> {
        let index = self.block_position();
        self.pending.truncate(self.block_start - BlockHeader::LEN);
        // The reader reads a header's length past the last block.
        self.index.resize(self.index.len().max(BlockHeader::LEN), 0);
        self.pending.append(&self.index);
        self.file
            .write_all(&self.pending)
            .and_then(|()| self.file.finish())
            .io_context("write", &self.path)?;
        Ok(Spill::new(self.path, index))
    }

    fn block_position(&self) -> u64 {
        self.written + (self.block_start - BlockHeader::LEN) as u64
    }

    fn open_block(&mut self) {
        self.pending.append(&[0; BlockHeader::LEN]);
        self.block_start = self.pending.len();
    }

    #[inline(never)]
    fn close_block(&mut self) -> Result {
        let len = self.pending.len() - self.block_start;
        if self.compress {
            self.compress_block()?;
        }
        let stored_len = self.pending.len() - self.block_start;
        let read_memory = if stored_len < len { len + stored_len } else { len };
        self.segment.max_block_memory = self.segment.max_block_memory.max(read_memory);

        let header = BlockHeader::new(0, len as u64, &self.pending[self.block_start..]);
        let header = header.encode(self.block_position());
        self.pending[self.block_start - BlockHeader::LEN..self.block_start]
            .copy_from_slice(&header);

        let (flush_len, remaining_len) =
            (self.pending.len() / WRITE_BYTES * WRITE_BYTES, self.pending.len() % WRITE_BYTES);
        if flush_len > 0 {
            self.file.write_all(&self.pending[..flush_len]).io_context("write", &self.path)?;
            self.written += flush_len as u64;
            self.pending.copy_within(flush_len.., 0);
            self.pending.truncate(remaining_len);
        }
        self.open_block();
        Ok(())
    }

    /// Replaces the open block's records by their compressed form, if that is shorter.
    fn compress_block(&mut self) -> Result {
        let records = &self.pending[self.block_start..];
        let spare = self.compressed.room(lz4_flex::block::get_maximum_output_size(records.len()));
        let stored_len = lz4_flex::block::compress_into(records, spare)?;
        if stored_len < records.len() {
            self.pending.truncate(self.block_start);
            self.pending.append(&spare[..stored_len]);
        }
        Ok(())
    }
}

/// Creates one kind of spill file for a task attempt, round-robin over the scratch disks.
#[derive(Clone)]
pub struct Spiller {
    pub storage: Arc<dyn Storage>,
    /// The attempt's path prefix on each disk.
    path_prefixes: Vec<PathPrefix>,
    kind: String,
    compress: bool,
    created: usize,
}

impl Spiller {
    pub fn new(
        storage: Arc<dyn Storage>,
        path_prefixes: Vec<PathPrefix>,
        kind: &str,
        compress: bool,
    ) -> Self {
        Self { storage, path_prefixes, kind: kind.to_owned(), compress, created: 0 }
    }

    /// Whether the file at `path` belongs to this attempt.
    pub fn holds(&self, path: &Path) -> bool {
        self.path_prefixes.contains(&PathPrefix::from_path(path))
    }

    pub fn create(&mut self) -> Result<SpillWriter> {
        let path_prefix = &self.path_prefixes[self.created % self.path_prefixes.len()];
        let path = path_prefix.with_suffix(&format!("{}-{}.spill", self.kind, self.created));
        self.created += 1;
        SpillWriter::create(&*self.storage, path, self.compress)
    }
}
