//! The sort buffer's arena, which stores records grouped by partition.
//!
//! Each partition appends to its own pages, so that its records later fit the CPU cache while they
//! are sorted.

use std::ops::Range;

use mr_core::{Result, prefetch};

use super::radix_sort::{PREFETCH_DISTANCE, RecordSorter, get_offset};
use crate::memory::budget::divide_sort_buffer;
use crate::shuffle::record::{
    MAX_HEADER_LEN, Order, RecordSpan, common_prefix_len, write_record_header,
};
use crate::shuffle::spill::writer::SpillWriter;
use crate::sys::mmap_vec::MmapVec;

/// Maximum run size. Above 128 MiB, sort throughput is constant and page-fault cost grows.
const MAX_RUN_BYTES: usize = 128 << 20;
/// Target bytes per partition. With many partitions it overrides `MAX_RUN_BYTES`, so that the
/// merge's reads stay large.
const TARGET_SEGMENT_BYTES: usize = 160 << 10;
/// Hard limit on the capacity: offsets have 31 bits, and one oversized record may follow.
const MAX_CAPACITY: usize = 1536 << 20;
/// A record up to this length is copied with fixed-width moves.
const FIXED_COPY_BYTES: usize = 64;

pub struct Arena {
    bytes: MmapVec<u8>,
    /// Bytes of `bytes` that are allocated to pages, up to `capacity`.
    allocated_bytes: usize,
    capacity: usize,
    page_size: usize,
    partitions: Vec<Partition>,
    /// Sort entries for the largest partition, followed by equally large radix-sort scratch space.
    sort_entries: MmapVec<u64>,
    max_partition_records: usize,
}

#[derive(Clone, Default)]
struct Partition {
    /// The current page holds records in `start..next` and has free space in `next..end`.
    start: usize,
    next: usize,
    end: usize,
    record_count: usize,
    full_pages: Vec<Range<usize>>,
}

impl Partition {
    fn byte_count(&self) -> u64 {
        (self.full_pages.iter().map(Range::len).sum::<usize>() + self.next - self.start) as u64
    }

    /// Empties the partition, and returns its records' sort entries in order. `buffer` must have
    /// two elements per record.
    fn take_sorted<'b>(&mut self, sorter: RecordSorter, buffer: &'b mut [u64]) -> &'b [u64] {
        let Self { start, next, record_count, mut full_pages, .. } = std::mem::take(self);
        full_pages.push(start..next);
        let (sort_entries, scratch) = buffer.split_at_mut(record_count);
        collect_offsets(sorter.arena, &full_pages, sort_entries);
        sorter.sort(sort_entries, scratch);
        sort_entries
    }
}

impl Arena {
    /// Creates an arena that uses up to `memory` bytes. It exceeds them only for a single record of
    /// up to `record_limit` bytes.
    pub fn new(memory: usize, record_limit: usize, partition_count: usize) -> Result<Self> {
        let max_capacity =
            (partition_count * TARGET_SEGMENT_BYTES).clamp(MAX_RUN_BYTES, MAX_CAPACITY);
        let (capacity, entry_bytes) = divide_sort_buffer(memory, max_capacity);
        let max_partition_records = (entry_bytes.min(MAX_RUN_BYTES) / 16).max(1);
        // An odd number of cache lines maps the partitions' current pages to different cache sets.
        let page_size = (capacity / partition_count / 8).min(32 << 10) / 128 * 128 + 192;
        let max_page_size = page_size.max(record_limit + MAX_HEADER_LEN + FIXED_COPY_BYTES);
        Ok(Self {
            bytes: MmapVec::zeroed(capacity.max(max_page_size))?,
            allocated_bytes: 0,
            capacity,
            page_size,
            partitions: vec![Partition::default(); partition_count],
            sort_entries: MmapVec::zeroed(2 * max_partition_records)?,
            max_partition_records,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.allocated_bytes == 0
    }

    /// Appends the record `source[..len]`, whose first `key_len` bytes are the key. `source` must
    /// have 64 bytes of padding. Returns false if the arena is full, which an empty arena never is.
    #[inline(always)]
    pub fn push(&mut self, partition: usize, source: &[u8], key_len: usize, len: usize) -> bool {
        let required_bytes = MAX_HEADER_LEN + len + FIXED_COPY_BYTES;
        let mut page = &mut self.partitions[partition];
        if page.record_count == self.max_partition_records {
            return false;
        }
        if page.next + required_bytes > page.end {
            if !self.allocate_page(partition, required_bytes) {
                return false;
            }
            page = &mut self.partitions[partition];
        }
        let target = &mut self.bytes[page.next..];
        prefetch(target, 192);
        prefetch(target, 256);
        let header = write_record_header(target, key_len, len - key_len);
        let target = &mut target[header..];
        // In a `match`, the compiler would merge these copies into one `memcpy` call.
        target[..32].copy_from_slice(&source[..32]);
        if len > 32 {
            target[32..FIXED_COPY_BYTES].copy_from_slice(&source[32..FIXED_COPY_BYTES]);
            if len > FIXED_COPY_BYTES {
                target[FIXED_COPY_BYTES..len].copy_from_slice(&source[FIXED_COPY_BYTES..len]);
            }
        }
        page.next += header + len;
        page.record_count += 1;
        true
    }

    #[cold]
    fn allocate_page(&mut self, partition: usize, required_bytes: usize) -> bool {
        let size = self.page_size.max(required_bytes);
        if self.allocated_bytes + size > self.capacity && !self.is_empty() {
            return false;
        }
        let page = &mut self.partitions[partition];
        page.full_pages.push(page.start..page.next);
        (page.start, page.next, page.end) =
            (self.allocated_bytes, self.allocated_bytes, self.allocated_bytes + size);
        self.allocated_bytes += size;
        true
    }

    /// Sorts each partition, writes it to `spill` and empties the arena. Adds each partition's byte
    /// count to `sizes`.
    pub fn drain(&mut self, order: Order, spill: &mut SpillWriter, sizes: &mut [u64]) -> Result {
        let sorter = RecordSorter { arena: &self.bytes, order };
        let arena = sorter.arena;
        spill.reserve(self.partitions.iter().map(Partition::byte_count).sum());
        for (partition, size) in self.partitions.iter_mut().zip(sizes) {
            *size += partition.byte_count();
            let sort_entries = partition.take_sorted(sorter, &mut self.sort_entries);
            visit_records(arena, sort_entries, |start, record| {
                spill.push(&arena[start..], record.end - start)
            })?;
            let first_and_last = sort_entries.first().zip(sort_entries.last());
            spill.end_segment(first_and_last.map_or(0, |(&first, &last)| {
                common_prefix_len(sorter.get_sort_key(first), sorter.get_sort_key(last))
            }))?;
        }
        self.allocated_bytes = 0;
        Ok(())
    }

    /// Calls `visit` with the key and the value of each record, ordered by partition and key, and
    /// empties the arena.
    pub fn drain_pairs(&mut self, mut visit: impl FnMut(&[u8], &[u8]) -> Result) -> Result {
        let sorter = RecordSorter { arena: &self.bytes, order: Order::Keys };
        let arena = sorter.arena;
        self.allocated_bytes = 0;
        self.partitions.iter_mut().try_for_each(|partition| {
            let sort_entries = partition.take_sorted(sorter, &mut self.sort_entries);
            visit_records(arena, sort_entries, |_, RecordSpan { key, value, end }| {
                visit(&arena[key..value], &arena[value..end])
            })
        })
    }
}

/// Calls `visit` with the offset and the span of each entry's record, prefetching later records.
#[inline]
fn visit_records(
    arena: &[u8],
    sort_entries: &[u64],
    mut visit: impl FnMut(usize, RecordSpan) -> Result,
) -> Result {
    for (index, &entry) in sort_entries.iter().enumerate() {
        if let Some(&upcoming) = sort_entries.get(index + PREFETCH_DISTANCE) {
            prefetch(arena, get_offset(upcoming));
            prefetch(arena, get_offset(upcoming) + 63);
        }
        let start = get_offset(entry);
        visit(start, RecordSpan::at(arena, start))?;
    }
    Ok(())
}

fn collect_offsets(arena: &[u8], pages: &[Range<usize>], sort_entries: &mut [u64]) {
    let mut sort_entries = sort_entries.iter_mut();
    for (index, page) in pages.iter().enumerate() {
        // Walking the headers is a dependent chain of loads, so prefetch the next page meanwhile.
        let next_page_distance = pages.get(index + 1).map_or(0, |next| next.start - page.start);
        let mut start = page.start;
        while start < page.end
            && let Some(entry) = sort_entries.next()
        {
            prefetch(arena, start + next_page_distance);
            prefetch(arena, start + next_page_distance + 64);
            *entry = start as u64;
            start = RecordSpan::at(arena, start).end;
        }
    }
}
