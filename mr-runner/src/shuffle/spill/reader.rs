//! Reads one segment of a spill file.

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use mr_core::block::BlockHeader;
use mr_core::format::RangeReader;
use mr_core::{Buffer, Error, ErrorKind, IoContext, Result};

use super::prefetch::{PrefetchingReader, Window};
use super::{INDEX_ENTRY_BYTES, IndexEntry, Spill};
use crate::shuffle::merge::SortedRun;
use crate::storage::Storage;
use crate::storage::location::is_url;

/// A spill file that is open for reading.
#[derive(Clone)]
pub struct SpillFile {
    storage: Arc<dyn Storage>,
    spill: Spill,
    /// If `None`, the file is reopened for each read, so the open-file limit does not bound the
    /// fan-in.
    file: Option<Arc<dyn RangeReader>>,
    /// The index entries that need no further read.
    index: Option<Arc<Window>>,
}

impl SpillFile {
    pub fn new(storage: &Arc<dyn Storage>, spill: &Spill) -> Self {
        Self { storage: storage.clone(), spill: spill.clone(), file: None, index: None }
    }

    pub fn keep_open(&mut self) -> Result {
        if self.file.is_none() {
            self.file = Some(open_spill(&*self.storage, &self.spill.path)?);
        }
        Ok(())
    }

    /// Returns the non-empty segments of the reader's `partition`.
    pub fn list_segments(&self, partition: usize) -> impl Iterator<Item = Result<Segment>> {
        let segments = self.spill.find_segments(partition..partition + 1);
        segments.filter_map(|it| self.segment(it).transpose())
    }

    /// Reads the index entries of the reader's `partitions` with one request.
    pub fn locate_partitions(&self, partitions: Range<usize>) -> Result<PartitionExtent> {
        let segments = self.spill.find_segments(partitions);
        let index = self.read_index(&segments)?;
        let entries = index.bytes.as_chunks().0.iter().zip(segments);
        let entries: Vec<_> =
            entries.map(|(bytes, it)| self.parse_entry(bytes, it)).collect::<Result<_>>()?;
        let first_and_last = entries.first().zip(entries.last());
        Ok(PartitionExtent {
            range: first_and_last.map_or(0..0, |(first, last)| first.start..last.end),
            max_block_memory: entries.iter().map(|it| it.max_block_memory).max().unwrap_or(0),
            index,
        })
    }

    /// Keeps the index entries of the reader's `partitions` in memory.
    pub fn cache_index(&mut self, partitions: Range<usize>) -> Result {
        self.index = Some(Arc::new(self.read_index(&self.spill.find_segments(partitions))?));
        Ok(())
    }

    fn read_index(&self, segments: &Range<usize>) -> Result<Window> {
        let start = self.spill.index + (segments.start * INDEX_ENTRY_BYTES) as u64;
        let mut index = Window { start, bytes: vec![0; segments.len() * INDEX_ENTRY_BYTES] };
        self.read_at(&mut index.bytes, start).map(|()| index)
    }

    /// Makes later reads of `extent` go through a buffer of `buffer_bytes`.
    pub fn buffer_extent(&mut self, extent: PartitionExtent, buffer_bytes: usize) {
        let Spill { path, segments_per_partition, .. } = &self.spill;
        let is_whole = buffer_bytes as u64 >= extent.count_bytes();
        let buffers = (buffer_bytes, if is_whole { 1 } else { *segments_per_partition });
        let end = extent.range.start + extent.count_bytes();
        let (storage, path) = (self.storage.clone(), path.clone());
        self.file =
            Some(Arc::new(PrefetchingReader::new(storage, path, extent.index, end, buffers)));
    }

    /// Fills the buffer of [`buffer_extent`](Self::buffer_extent) from `offset`.
    pub fn prefetch_from(&self, offset: u64) -> Result {
        self.read_at(&mut [0], offset)
    }

    /// Reads the index entry of `partition`; `None` if its segment is empty.
    pub fn segment(&self, partition: usize) -> Result<Option<Segment>> {
        let mut bytes = [0; INDEX_ENTRY_BYTES];
        let offset = self.spill.index + (partition * INDEX_ENTRY_BYTES) as u64;
        let cached = self.index.as_ref().and_then(|index| {
            index.bytes.get(offset.checked_sub(index.start)? as usize..)?.first_chunk()
        });
        match cached {
            Some(cached) => bytes = *cached,
            None => self.read_at(&mut bytes, offset)?,
        }
        let entry = self.parse_entry(&bytes, partition)?;
        Ok((entry.start < entry.end).then(|| Segment { file: self.clone(), entry }))
    }

    /// Returns the stored size in bytes of each of the reader's `partition_count` partitions.
    pub fn read_partition_sizes(&self, partition_count: usize) -> Result<Vec<u64>> {
        let count = self.spill.segments_per_partition;
        let mut entries = vec![[0; INDEX_ENTRY_BYTES]; partition_count * count];
        self.read_at(entries.as_flattened_mut(), self.spill.index)?;
        let mut sizes = vec![0; partition_count];
        for (index, bytes) in entries.iter().enumerate() {
            let entry = self.parse_entry(bytes, index)?;
            sizes[index / count] += entry.end - entry.start;
        }
        Ok(sizes)
    }

    /// Reads the whole file, which fails if it is corrupt.
    pub fn verify_blocks(&self, partition_count: usize) -> Result {
        for segment in (0..partition_count).flat_map(|partition| self.list_segments(partition)) {
            let mut reader = SegmentReader::new(segment?, true)?;
            while reader.next_block()? {}
        }
        Ok(())
    }

    fn parse_entry(&self, bytes: &[u8; INDEX_ENTRY_BYTES], partition: usize) -> Result<IndexEntry> {
        let Spill { path, index, .. } = &self.spill;
        IndexEntry::from_bytes(bytes, partition).filter(|entry| entry.end <= *index).ok_or_else(
            || create_lost_spill_error(path, format_args!("corrupt index entry {partition}")),
        )
    }

    fn read_at(&self, bytes: &mut [u8], position: u64) -> Result {
        let result = match &self.file {
            Some(file) => file.read_exact_at(bytes, position),
            None if is_url(&self.spill.path) => {
                self.storage.read_range(&self.spill.path, bytes, position)
            }
            None => open_spill(&*self.storage, &self.spill.path)?.read_exact_at(bytes, position),
        };
        result.map_err(|error| self.convert_read_error(error))
    }

    /// A failed request to an object store does not show that the spill is damaged.
    fn convert_read_error(&self, error: io::Error) -> Error {
        let path = &self.spill.path;
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => {}
            _ if is_url(path) => {
                return Error::from(error).context(format_args!("cannot read {}", path.display()));
            }
            _ => {}
        }
        create_lost_spill_error(path, error)
    }
}

/// The adjacent segments of several partitions in one spill.
pub struct PartitionExtent {
    /// The file offsets of the segments.
    pub range: Range<u64>,
    /// Bytes of memory needed to read their largest block.
    pub max_block_memory: usize,
    index: Window,
}

impl PartitionExtent {
    /// Returns the number of bytes that cursors read, including a header after the last block.
    pub fn count_bytes(&self) -> u64 {
        let Range { start, end } = self.range;
        if start < end { end - start + BlockHeader::LEN as u64 } else { 0 }
    }
}

/// The records of one partition in one spill.
#[derive(Clone)]
pub struct Segment {
    file: SpillFile,
    pub entry: IndexEntry,
}

impl Segment {
    pub fn path(&self) -> &Path {
        &self.file.spill.path
    }
}

/// A cursor over the blocks of a [`Segment`].
pub struct SegmentReader {
    segment: Segment,
    /// File offset of the next block. Its `header` was read together with the previous block.
    position: u64,
    header: [u8; BlockHeader::LEN],
    /// The uncompressed records of the current block.
    pub block: Buffer,
    compressed: Buffer,
}

impl SegmentReader {
    /// Creates a reader positioned before the first block.
    pub fn new(mut segment: Segment, keep_open: bool) -> Result<Self> {
        if keep_open {
            segment.file.keep_open()?;
        }
        let (position, mut header) = (segment.entry.start, [0; BlockHeader::LEN]);
        segment.file.read_at(&mut header, position)?;
        let (block, compressed) = Default::default();
        Ok(Self { segment, position, header, block, compressed })
    }

    /// Reads the next block. At the end of the segment, returns false and leaves `block` empty.
    pub fn next_block(&mut self) -> Result<bool> {
        self.block.clear();
        let (Segment { file, entry }, path) = (&self.segment, self.segment.path());
        if self.position >= entry.end {
            return Ok(false);
        }
        let create_corrupt_block_error = || {
            create_lost_spill_error(path, format_args!("corrupt block at byte {}", self.position))
        };
        let header = BlockHeader::decode(&self.header, self.position)
            .ok_or_else(create_corrupt_block_error)?;
        let (len, stored_len) = (header.item_count as usize, header.body_len as usize);
        if len > entry.max_block_memory || stored_len > len {
            return Err(create_corrupt_block_error());
        }

        let target = if stored_len < len { &mut self.compressed } else { &mut self.block };
        // Read the next header too. After the last block, these bytes are the index and its
        // padding.
        let bytes = target.room(stored_len + BlockHeader::LEN);
        let start = self.position + BlockHeader::LEN as u64;
        file.read_at(bytes, start)?;
        if !header.matches_body(&bytes[..stored_len]) {
            return Err(create_corrupt_block_error());
        }
        self.header.copy_from_slice(&bytes[stored_len..]);
        if stored_len < len {
            let compressed = &self.compressed.padded()[..stored_len];
            lz4_flex::block::decompress_into(compressed, self.block.room(len))
                .map_err(|_| create_corrupt_block_error())?;
        }
        self.block.advance(len);
        self.position = start + stored_len as u64;
        Ok(true)
    }
}

impl SortedRun for SegmentReader {
    fn read_block(&mut self, block: &mut Buffer) -> Result<u64> {
        self.block = std::mem::take(block);
        self.next_block()?;
        *block = std::mem::take(&mut self.block);
        Ok(block.len() as u64)
    }

    fn get_common_prefix_len(&self) -> usize {
        self.segment.entry.shared
    }
}

fn open_spill(storage: &dyn Storage, path: &Path) -> Result<Arc<dyn RangeReader>> {
    match storage.open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(create_lost_spill_error(path, "file not found"))
        }
        file => file.io_context("open", path),
    }
}

fn create_lost_spill_error(path: &Path, cause: impl Display) -> Error {
    let message = format!("cannot read the spill {}: {cause}", path.display());
    Error::of(ErrorKind::LostSpill(path.to_owned()), message)
}
