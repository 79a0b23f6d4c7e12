//! Estimates the memory that reading some leaf columns of a file takes.
//!
//! A decoder holds its chunk's dictionary and one decompressed page, or a piece of a large one. The
//! footer gives only the size of whole chunks, so the page headers of the largest chunks are read.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use parquet::basic::Type as PhysicalType;

use super::catch_parquet_panic;
use super::chunk::{ChunkLayout, PageCursor};
use super::file::{BoundedFileReader, HEADER_READ_LEN};
use super::footer::Footer;
use super::pages::decompression::estimate_stream_bytes;
use super::pages::stream::{DictionaryStream, PIECE_LEN, is_oversized};
use crate::{Error, Result, Setting, message};

/// Maximum page headers that are read from the chunks of byte arrays and lists in one file.
const MAX_IRREGULAR_HEADERS: usize = 4096;
/// Maximum page headers that are read from any other chunk. Its pages have similar sizes.
const MAX_REGULAR_HEADERS: usize = 32;
/// Maximum page headers that are read from a leaf's largest chunk if each takes a round trip.
const MAX_REMOTE_HEADERS: usize = 3;
/// A chunk up to this size is inspected only if it is its column's largest.
const MAX_SMALL_CHUNK_LEN: u64 = 2 << 20;
/// If the largest chunks of all leaves take at most this together, none is inspected.
const MAX_UNINSPECTED_LEN: u64 = 1 << 20;
/// Bytes of a leaf's decoder, without its pages.
const DECODER_BYTES: u64 = 12 << 10;

/// The memory needs of the projected leaves. The estimate is computed on first use.
pub(super) struct MemoryPlan {
    footer: Footer,
    /// The leaf of each decoder, in ascending order.
    leaves: Vec<usize>,
    /// The bytes by which a page may exceed the estimate. A task reserves them for long records.
    page_allowance: u64,
    estimate: OnceLock<Estimate>,
}

#[derive(Default)]
struct Estimate {
    total_bytes: u64,
    max_page_len: u64,
}

/// The greatest lengths among the pages of a leaf column, in bytes.
#[derive(Clone, Copy, Default)]
struct PageLens {
    dictionary: u64,
    data: u64,
    /// Two consecutive data pages.
    data_pair: u64,
    compressed: u64,
    /// The state of the streams of pages that are read in pieces.
    streams: u64,
}

impl MemoryPlan {
    pub fn new(footer: &Footer, mut leaves: Vec<usize>, record_limit: usize) -> Self {
        leaves.sort_unstable();
        let page_allowance = (2 * record_limit as u64).max(2 * MAX_SMALL_CHUNK_LEN);
        Self { footer: footer.clone(), leaves, page_allowance, estimate: OnceLock::new() }
    }

    /// The target size of a batch's arrays, in bytes.
    pub fn batch_bytes(&self) -> u64 {
        (self.leaves.len() as u64 * 1024).max(1 << 20)
    }

    /// The bytes that each leaf reads ahead.
    pub fn read_ahead_len(&self) -> usize {
        ((1 << 20) / self.leaves.len().max(1)).clamp(2 * HEADER_READ_LEN, 64 << 10)
    }

    pub fn estimate_total_bytes(&self) -> usize {
        let leaf_bytes = self.leaves.len() as u64 * (DECODER_BYTES + self.read_ahead_len() as u64);
        let bytes = self.get_estimate().total_bytes + leaf_bytes + self.batch_bytes();
        bytes as usize + self.footer.estimate_memory()
    }

    /// The length above which a page is read in pieces, if its encoding and its codec allow that.
    pub fn get_page_allowance(&self) -> u64 {
        self.page_allowance
    }

    /// The maximum length of a page, or of a piece of one.
    pub fn get_max_page_len(&self) -> u64 {
        self.get_estimate().max_page_len + self.page_allowance
    }

    /// Fails if a page is much larger than all that the estimate saw.
    pub fn check_page_len(&self, len: u64) -> Result {
        if len <= self.page_allowance || len <= self.get_max_page_len() {
            return Ok(());
        }
        Err(Error::new(message!(
            "a Parquet page of {len} bytes exceeds the limit of {}: raise {}",
            self.get_max_page_len(),
            Setting::Memory
        )))
    }

    /// An error here recurs when the file is read, which reports it.
    fn get_estimate(&self) -> &Estimate {
        self.estimate.get_or_init(|| catch_parquet_panic(|| self.inspect()).unwrap_or_default())
    }

    fn inspect(&self) -> Result<Estimate> {
        let mut footer = self.footer.clone();
        let mut largest: Vec<Option<ChunkLayout>> = vec![None; self.leaves.len()];
        let mut others = Vec::new();
        for index in 0..footer.row_group_count() * usize::from(!self.leaves.is_empty()) {
            let group = footer.read_row_group(index)?;
            for (decoder, (&leaf, largest)) in self.leaves.iter().zip(&mut largest).enumerate() {
                let mut chunk = ChunkLayout::new(group.metadata.column(leaf));
                let largest = largest.get_or_insert_with(|| chunk.clone());
                if chunk.decompressed_len > largest.decompressed_len {
                    std::mem::swap(&mut chunk, largest);
                }
                if index > 0 && is_irregular(&chunk) && chunk.decompressed_len > MAX_SMALL_CHUNK_LEN
                {
                    others.push((decoder, chunk));
                }
            }
        }
        let largest: Vec<_> = largest.into_iter().flatten().collect();
        let total_len = largest.iter().map(|it| it.decompressed_len).fold(0, u64::saturating_add);
        // Round trips cost more than the memory that the upper bound wastes.
        let is_remote = footer.file().has_high_latency();
        if total_len <= if is_remote { self.page_allowance / 2 } else { MAX_UNINSPECTED_LEN } {
            return Ok(Estimate { total_bytes: 2 * total_len, max_page_len: total_len });
        }
        others.sort_unstable_by_key(|(_, chunk)| Reverse(chunk.decompressed_len));
        let mut lens = vec![PageLens::default(); largest.len()];
        let (mut header_budget, mut regular_count) = (MAX_IRREGULAR_HEADERS, MAX_REGULAR_HEADERS);
        if is_remote {
            (header_budget, regular_count) = (0, MAX_REMOTE_HEADERS);
            prefetch_headers(footer.file(), &largest);
        }
        for (order, (decoder, chunk)) in
            largest.iter().cloned().enumerate().chain(others).enumerate()
        {
            let min_count = if order < largest.len() { regular_count } else { 0 };
            let max_count = if is_irregular(&chunk) { header_budget } else { 0 }.max(min_count);
            let is_counted = is_irregular(&chunk);
            let cursor = PageCursor::new(footer.file(), chunk, 0);
            let header_count = lens[decoder].add_pages(cursor, max_count, self.page_allowance);
            header_budget = header_budget.saturating_sub(header_count * usize::from(is_counted));
        }
        // Columns are decoded one after another, so only one holds its transient bytes at a time.
        let (mut estimate, mut transient_len, mut compressed_len) = (Estimate::default(), 0, 0);
        for (chunk, lens) in largest.iter().zip(lens) {
            let (retained, transient) = match chunk.descriptor.physical_type() {
                // Views keep the previous page alive, and take 16 bytes for each entry.
                PhysicalType::BYTE_ARRAY => {
                    (lens.dictionary + lens.dictionary.min(2 << 20) + lens.data_pair, 0)
                }
                _ => (lens.dictionary + lens.data, lens.dictionary.max(lens.data_pair - lens.data)),
            };
            estimate.total_bytes += retained + lens.streams;
            estimate.max_page_len = estimate.max_page_len.max(lens.dictionary).max(lens.data);
            transient_len = transient_len.max(transient);
            compressed_len = compressed_len.max(lens.compressed);
        }
        estimate.total_bytes += transient_len + compressed_len;
        Ok(estimate)
    }
}

/// Fetches the first page headers of all `chunks`, with one round trip for each page number.
fn prefetch_headers(file: &Arc<BoundedFileReader>, chunks: &[ChunkLayout]) {
    let mut cursors = Vec::from_iter(chunks.iter().map(|it| PageCursor::new(file, it.clone(), 0)));
    for _ in 0..MAX_REMOTE_HEADERS {
        let get_range =
            |it: &PageCursor| it.offset..it.offset.saturating_add(HEADER_READ_LEN as u64);
        file.prefetch_ranges(&Vec::from_iter(cursors.iter().map(get_range)));
        cursors.retain_mut(|cursor| {
            let header = cursor.peek_header().ok().flatten();
            header.inspect(|header| cursor.advance(header)).is_some()
        });
    }
}

/// Whether the chunk's rows vary in size, so that any one of its pages may be far the largest.
fn is_irregular(chunk: &ChunkLayout) -> bool {
    chunk.descriptor.physical_type() == PhysicalType::BYTE_ARRAY
        || chunk.descriptor.max_rep_level() > 0
}

impl PageLens {
    /// Includes up to `max_count` pages, and returns their number. It stops at an invalid header.
    fn add_pages(&mut self, mut cursor: PageCursor, max_count: usize, allowance: u64) -> usize {
        let mut previous_len = 0;
        for count in 0..max_count {
            let Ok(Some(header)) = cursor.peek_header() else { return count };
            cursor.advance(&header);
            // The bytes that a stream retains, if the page is read as one.
            let retained_bytes = match header.is_dictionary {
                _ if !is_oversized(&cursor.chunk, &header, allowance) => None,
                true => DictionaryStream::plan(&cursor, allowance)
                    .map_or(None, |stream| Some(stream?.estimate_retained_bytes())),
                false => Some(0),
            };
            let mut len = header.decompressed_len;
            if let Some(retained_bytes) = retained_bytes {
                let stream_bytes = estimate_stream_bytes(cursor.chunk.compression).unwrap_or(0);
                self.streams = self.streams.max(2 * stream_bytes + retained_bytes);
                len = len.min(2 * PIECE_LEN as u64 + len / header.value_count.max(1));
            }
            if header.is_dictionary && retained_bytes.is_none() {
                self.dictionary = self.dictionary.max(len);
            } else {
                self.data = self.data.max(len);
                self.data_pair = self.data_pair.max(previous_len + len);
                previous_len = len;
            }
            if cursor.chunk.is_compressed() && retained_bytes.is_none() {
                self.compressed = self.compressed.max(header.stored_len);
            }
        }
        max_count
    }
}
