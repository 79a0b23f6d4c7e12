//! Reads one version of an object, with concurrent requests ahead of the reads.
//!
//! Each read belongs to a stream, a range that is read in ascending order: a split, a Parquet column
//! chunk, or a run of reads that no hint announced. As in TCP's slow start, a stream's read-ahead
//! grows with the bytes that it has delivered, so a reader that stops early wastes little.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use mr_core::format::RangeReader;
use twox_hash::XxHash3_128;

use super::block::{Block, ObjectLocation, ObjectVersion};
use super::block_cache::{BlockCache, ObjectId};
use crate::storage::MAX_SMALL_OBJECT_LEN;
use crate::sys::threads::lock_ignoring_poison;

/// Minimum length of the request for a read that no hint announced.
pub const MIN_REQUEST_LEN: u64 = 32 << 10;
/// The first read-ahead of an announced range, and the minimum length of its requests.
const INITIAL_READ_AHEAD_LEN: u64 = 1 << 20;
const MAX_REQUEST_LEN: u64 = 8 << 20;
/// Reads that no hint announced get read-ahead after this many consecutive bytes.
const MIN_SEQUENTIAL_LEN: u64 = 256 << 10;
const MAX_UNANNOUNCED_STREAMS: usize = 4;
/// A reader adds the blocks that it requests to the cache, up to this total length.
const MAX_CACHED_LEN: u64 = 2 << 20;

/// One version of an object, and the cache of its blocks.
pub struct Object {
    location: ObjectLocation,
    version: ObjectVersion,
    id: ObjectId,
    cache: Arc<BlockCache>,
}

impl Object {
    pub fn new(
        url: &Path,
        location: ObjectLocation,
        version: ObjectVersion,
        cache: &Arc<BlockCache>,
    ) -> Self {
        let numbers = [version.len, version.fingerprint.unwrap_or(0)].map(u64::to_le_bytes);
        let id =
            XxHash3_128::oneshot(&[numbers.as_flattened(), url.as_os_str().as_bytes()].concat());
        Self { location, version, id, cache: cache.clone() }
    }

    pub fn cache_block(&self, block: Block) {
        self.cache.insert(self.id, block);
    }

    /// Starts to fetch the part of `range` that the cache lacks into the cache.
    pub fn prefetch(&self, mut range: Range<u64>) -> io::Result<()> {
        while range.start < range.end.min(self.version.len) {
            match self.cache.find_block(self.id, range.start) {
                Some(block) => range.start = block.range.end,
                None => return self.request_block(range).map(|block| self.cache_block(block)),
            }
        }
        Ok(())
    }

    fn request_block(&self, range: Range<u64>) -> io::Result<Block> {
        let len = self.version.len;
        let range =
            if len <= MAX_SMALL_OBJECT_LEN { 0..len } else { range.start..range.end.min(len) };
        Block::request(self.location.clone(), self.version, range, self.cache.connections.clone())
    }
}

pub struct ObjectReader {
    object: Object,
    /// The bytes that this reader may request ahead of its reads.
    window_len: u64,
    state: Mutex<ReaderState>,
}

#[derive(Default)]
struct ReaderState {
    /// The announced streams in the order of the hint, and then the others from the oldest.
    streams: Vec<Stream>,
    requested_len: u64,
}

struct Stream {
    range: Range<u64>,
    is_announced: bool,
    /// Consecutive blocks, which end at `requested_end`.
    blocks: VecDeque<Block>,
    requested_end: u64,
    /// The range from the first to the latest of the consecutive reads. `None` before the first.
    delivered: Option<Range<u64>>,
    cache: Arc<BlockCache>,
}

impl Stream {
    fn new(range: Range<u64>, is_announced: bool, object: &Object) -> Self {
        let (requested_end, cache) = (range.start, object.cache.clone());
        Self { range, is_announced, blocks: VecDeque::new(), requested_end, delivered: None, cache }
    }

    /// Whether a read at `offset` needs only blocks that this stream holds or will request next.
    fn is_contiguous(&self, offset: u64) -> bool {
        let start = self.blocks.front().map_or(self.requested_end, |block| block.range.start);
        (start..=self.requested_end).contains(&offset)
    }

    fn push_block(&mut self, block: Block) {
        self.cache.read_ahead_bytes.fetch_add(block.len(), Relaxed);
        self.requested_end = block.range.end;
        self.blocks.push_back(block);
    }

    /// Drops the blocks that end at or before `offset`.
    fn release_blocks(&mut self, offset: u64) {
        while let Some(block) = self.blocks.pop_front_if(|block| block.range.end <= offset) {
            self.cache.read_ahead_bytes.fetch_sub(block.len(), Relaxed);
        }
    }

    fn compute_read_ahead_len(&self) -> u64 {
        let delivered_len = self.delivered.as_ref().map_or(0, |it| it.end - it.start);
        match self.is_announced {
            true => INITIAL_READ_AHEAD_LEN.max(4 * delivered_len),
            false if delivered_len >= MIN_SEQUENTIAL_LEN => delivered_len,
            false => 0,
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.release_blocks(u64::MAX);
    }
}

impl ObjectReader {
    pub fn new(object: Object) -> Self {
        let window_len = object.cache.get_budget().window_len;
        Self { object, window_len, state: Mutex::default() }
    }

    /// Returns the blocks that contain `range`, which is not empty, and requests those after it.
    fn get_blocks(&self, range: Range<u64>) -> io::Result<Vec<Block>> {
        let state = &mut *lock_ignoring_poison(&self.state);
        let index = self.select_stream(&mut state.streams, range.start);
        let stream = &mut state.streams[index];
        // A short range is kept whole, because Parquet decodes the columns of a filter twice.
        if !stream.is_announced || stream.range.end - stream.range.start > self.window_len / 4 {
            if !stream.is_contiguous(range.start) {
                stream.release_blocks(u64::MAX);
                (stream.requested_end, stream.delivered) = (range.start, None);
            }
            stream.release_blocks(range.start);
        }
        let first_offset = stream.delivered.as_ref().map_or(range.start, |it| it.start);
        stream.delivered = Some(first_offset.min(range.start)..range.end);
        while stream.requested_end < range.end {
            let mut end = stream.requested_end + MIN_REQUEST_LEN;
            if stream.is_announced {
                end = end.min(stream.range.end);
                let extended_end = self.compute_request_end(stream, self.window_len);
                if self.object.cache.can_read_ahead(extended_end - stream.requested_end) {
                    end = extended_end;
                }
            }
            self.extend_stream(stream, end.max(range.end), &mut state.requested_len)?;
        }
        let overlaps = |it: &&Block| it.range.start < range.end && it.range.end > range.start;
        let blocks = stream.blocks.iter().filter(overlaps).cloned().collect();
        self.request_ahead(state)?;
        Ok(blocks)
    }

    /// Returns the index of the stream of a read at `offset`, which is added if there is none.
    fn select_stream(&self, streams: &mut Vec<Stream>, offset: u64) -> usize {
        let candidates =
            streams.iter().enumerate().filter(|(_, stream)| match stream.is_announced {
                true => stream.range.contains(&offset),
                false => stream.is_contiguous(offset),
            });
        // The end of a column chunk's range may overlap the next chunk.
        if let Some((index, _)) = candidates.max_by_key(|(_, it)| (it.is_announced, it.range.start))
        {
            return index;
        }
        let announced_count = streams.partition_point(|stream| stream.is_announced);
        if streams.len() - announced_count == MAX_UNANNOUNCED_STREAMS {
            streams.remove(announced_count);
        }
        streams.push(Stream::new(offset..self.object.version.len, false, &self.object));
        streams.len() - 1
    }

    /// The streams that are being read share the window. What remains goes to the others, in order.
    fn request_ahead(&self, state: &mut ReaderState) -> io::Result<()> {
        let ReaderState { streams, requested_len } = state;
        let is_active = |it: &&Stream| it.delivered.is_some() && it.requested_end < it.range.end;
        let active_count = streams.iter().filter(is_active).filter(|it| it.is_announced).count();
        let share_len = self.window_len / active_count.max(1) as u64;
        let mut held_len: u64 = streams.iter().flat_map(|it| &it.blocks).map(Block::len).sum();
        for stream in streams {
            let (offset, max_len) = match &stream.delivered {
                Some(delivered) => (delivered.end, share_len),
                None if held_len < self.window_len => (stream.range.start, self.window_len / 4),
                None => continue,
            };
            let target_end = offset + stream.compute_read_ahead_len().min(max_len);
            while stream.requested_end < target_end.min(stream.range.end) {
                let end = self.compute_request_end(stream, max_len);
                if !self.object.cache.can_read_ahead(end - stream.requested_end) {
                    return Ok(());
                }
                held_len += end - stream.requested_end;
                self.extend_stream(stream, end, requested_len)?;
            }
        }
        Ok(())
    }

    /// Returns the end of the next request of `stream`, whose read-ahead is at most `max_len`.
    fn compute_request_end(&self, stream: &Stream, max_len: u64) -> u64 {
        /// A stream with a full window has this many requests.
        const REQUEST_COUNT: u64 = 4;
        let len = (stream.compute_read_ahead_len() / REQUEST_COUNT)
            .clamp(INITIAL_READ_AHEAD_LEN, MAX_REQUEST_LEN)
            .min(max_len / REQUEST_COUNT)
            .max(MIN_REQUEST_LEN);
        let remaining_len = stream.range.end.saturating_sub(stream.requested_end);
        stream.requested_end + if remaining_len <= len + len / 2 { remaining_len } else { len }
    }

    /// Appends a block from the cache to `stream`, or else a new one that ends at `end`.
    fn extend_stream(
        &self,
        stream: &mut Stream,
        end: u64,
        requested_len: &mut u64,
    ) -> io::Result<()> {
        let Object { cache, id, .. } = &self.object;
        let block = match cache.find_block(*id, stream.requested_end) {
            Some(block) => block,
            None => {
                let block = self.object.request_block(stream.requested_end..end)?;
                *requested_len += block.len();
                if *requested_len <= MAX_CACHED_LEN.min(self.window_len) {
                    self.object.cache_block(block.clone());
                }
                block
            }
        };
        stream.push_block(block);
        Ok(())
    }
}

impl RangeReader for ObjectReader {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.object.version.len.saturating_sub(offset).min(buffer.len() as u64) as usize;
        if len == 0 {
            return Ok(0);
        }
        let mut copied_len = 0;
        for block in self.get_blocks(offset..offset + len as u64)? {
            let discard_streams = |_: &_| lock_ignoring_poison(&self.state).streams.clear();
            let bytes = block.wait_for_bytes().inspect_err(discard_streams)?;
            let start = (offset + copied_len as u64 - block.range.start) as usize;
            copied_len += io::Read::read(&mut &bytes[start..], &mut buffer[copied_len..len])?;
        }
        Ok(copied_len)
    }

    fn prefetch(&self, range: Range<u64>) {
        self.prefetch_ranges(&[range]);
    }

    fn prefetch_ranges(&self, ranges: &[Range<u64>]) {
        let state = &mut *lock_ignoring_poison(&self.state);
        let mut previous_streams = std::mem::take(&mut state.streams);
        let ranges = ranges.iter().map(|it| it.start..it.end.min(self.object.version.len));
        for range in ranges.filter(|range| !range.is_empty()) {
            let index = previous_streams.iter().position(|it| it.is_announced && it.range == range);
            state.streams.push(match index {
                Some(index) => previous_streams.remove(index),
                None => Stream::new(range, true, &self.object),
            });
        }
        drop(previous_streams);
        // The next read reports the same error.
        _ = self.request_ahead(state);
    }

    fn has_high_latency(&self) -> bool {
        true
    }
}
