//! Collects the numbers of quantiles in a mapper, and emits them as a few lists for each group.
//!
//! Appending each number to its group's list would miss the cache. Instead, rows are logged with
//! the number of their group, and a counting sort orders the log when it is drained.

use mr_runner::{Buffer, MmapVec, Result, Row};

use super::{VALUE_BYTES, read_value};
use crate::aggregate::string_accumulators::StringAggregate;
use crate::group::GroupKeyEncoder;
use crate::group_index::{GroupIndex, Key};
use crate::key_type::KeyType;

/// Stands for NULL. No number has this encoding.
pub const NULL_VALUE: u64 = 0;
/// Rows are looked up together once there are this many, or their keys have this size.
const MAX_PENDING_ROWS: usize = 512;
const MAX_PENDING_BYTES: usize = 16 << 10;
/// The maximum size of the lists that are emitted together.
const MAX_EMITTED_BYTES: usize = 32 << 10;
/// The log is drained early, to reuse its pages, at this many rows in all and for each group.
const MIN_DRAINED_ROWS: usize = 1 << 18;
const MIN_DRAINED_ROWS_PER_GROUP: usize = 64;
/// Peak memory as a multiple of the capacity: the log, the groups and their keys may each fill it.
const MEMORY_FACTOR: usize = 3;
const MAX_CAPACITY: usize = 1 << 30;

/// The function that takes a group's key, and a list of numbers for each column.
pub trait EmitLists: FnMut(&[u8], &[Vec<u8>]) -> Result {}
impl<F: FnMut(&[u8], &[Vec<u8>]) -> Result> EmitLists for F {}

pub struct NumberBuffer {
    /// The field index and the type of each column.
    pub columns: Vec<(usize, KeyType)>,
    capacity: usize,
    /// The memory of one logged row.
    row_bytes: usize,
    /// The keys of the rows that have not been looked up, and the end offset of each.
    pending_keys: Buffer,
    key_ends: Vec<usize>,
    pending_values: Vec<u64>,
    hashes: Vec<u32>,
    groups: GroupIndex<()>,
    /// For each group, its row count; while draining, its next position in `sorted_values`.
    counts: Vec<u32>,
    /// The log: the group of each row, and its value in each column.
    row_groups: MmapVec<u32>,
    values: MmapVec<u64>,
    row_count: usize,
    sorted_values: MmapVec<u64>,
    lists: Vec<Vec<u8>>,
}

impl NumberBuffer {
    /// Creates a buffer of `memory` bytes for each [`StringAggregate::Numbers`] of `aggregates`.
    pub fn new(aggregates: &[StringAggregate], memory: usize) -> Result<Self> {
        let numbers = aggregates.iter().filter(|it| matches!(it, StringAggregate::Numbers(..)));
        let columns = Vec::from_iter(numbers.map(|it| it.get_column()));
        let capacity = MAX_CAPACITY.min(memory / MEMORY_FACTOR);
        // A row may also add an element to `counts`, whose capacity doubles.
        let row_bytes = 3 * size_of::<u32>() + 2 * VALUE_BYTES * columns.len();
        let max_row_count = capacity / row_bytes;
        Ok(Self {
            capacity,
            row_bytes,
            pending_keys: Buffer::default(),
            key_ends: Vec::new(),
            pending_values: Vec::new(),
            hashes: Vec::new(),
            groups: GroupIndex::new(capacity)?,
            counts: Vec::new(),
            row_groups: MmapVec::zeroed(max_row_count)?,
            values: MmapVec::zeroed(max_row_count * columns.len())?,
            row_count: 0,
            sorted_values: MmapVec::zeroed(max_row_count * columns.len())?,
            lists: vec![Vec::new(); columns.len()],
            columns,
        })
    }

    #[inline(always)]
    fn discard_open_row(&mut self) {
        self.pending_keys.truncate(self.key_ends.last().copied().unwrap_or(0));
        self.pending_values.truncate(self.key_ends.len() * self.columns.len());
    }

    /// Reads the key and the numbers of `row`, and discards any row that was not closed.
    #[inline(always)]
    pub fn open_row(&mut self, row: Row, key_encoder: &mut GroupKeyEncoder) -> Result {
        self.discard_open_row();
        for &(index, key_type) in &self.columns {
            self.pending_values.push(read_value(row, index, key_type)?.unwrap_or(NULL_VALUE));
        }
        key_encoder.append_key(row, &mut self.pending_keys)
    }

    /// Like [`open_row`](Self::open_row), for a row that has been read.
    #[cfg(feature = "parquet")]
    #[inline(always)]
    pub fn open_encoded_row(&mut self, key: &[u8], values: &[u64]) {
        self.discard_open_row();
        self.pending_keys.append(key);
        values.iter().for_each(|&value| self.pending_values.push(value));
    }

    /// Passes the rows in `values`, which are of one group, to `emit` without logging them.
    #[cfg(feature = "parquet")]
    pub fn emit_group(&mut self, key: &[u8], values: &[u64], emit: &mut impl EmitLists) -> Result {
        emit_values(key, values, &mut self.lists, emit)
    }

    /// Adds the open row. It may pass earlier ones to `emit`.
    #[inline(always)]
    pub fn close_row(&mut self, mut emit: impl EmitLists) -> Result {
        self.key_ends.push(self.pending_keys.len());
        if self.key_ends.len() < MAX_PENDING_ROWS && self.pending_keys.len() < MAX_PENDING_BYTES {
            return Ok(());
        }
        self.log_pending_rows(&mut emit)
    }

    /// Passes all rows to `emit`.
    pub fn finish(&mut self, mut emit: impl EmitLists) -> Result {
        self.log_pending_rows(&mut emit)?;
        self.drain_log(&mut emit)
    }

    /// Whether the log has the memory for the pending rows, even if each adds a group.
    fn can_log_pending_rows(&self) -> bool {
        let pending_bytes = self.key_ends.len() * (self.row_bytes + GroupIndex::<()>::GROUP_BYTES);
        let used_bytes = self.groups.get_used_bytes() + self.row_count * self.row_bytes;
        used_bytes + pending_bytes + self.pending_keys.len() <= self.capacity
    }

    #[inline(never)]
    fn log_pending_rows(&mut self, emit: &mut impl EmitLists) -> Result {
        let drained_count = MIN_DRAINED_ROWS.max(MIN_DRAINED_ROWS_PER_GROUP * self.counts.len());
        if self.row_count >= drained_count || !self.can_log_pending_rows() {
            self.drain_log(emit)?;
        }
        let (padded, width) = (self.pending_keys.padded(), self.columns.len());
        let iter_keys = || {
            self.key_ends.iter().scan(0, |start, &end| {
                let start = std::mem::replace(start, end);
                Some(Key::new(&padded[start..], end - start))
            })
        };
        if self.can_log_pending_rows() {
            self.hashes.clear();
            self.hashes.extend(iter_keys().map(Key::compute_hash));
            let row_groups = &mut self.row_groups[self.row_count..][..self.hashes.len()];
            for (index, (key, row_group)) in iter_keys().zip(row_groups).enumerate() {
                self.groups.prefetch_upcoming(&self.hashes[index..]);
                *row_group = match self.groups.find_group(key, self.hashes[index]) {
                    Some(group) => group,
                    None => self.groups.insert_group(key, self.hashes[index], ())?,
                } as u32;
            }
            self.counts.resize(self.groups.get_group_count(), 0);
            let values = &self.pending_values[..self.key_ends.len() * width];
            self.values[self.row_count * width..][..values.len()].copy_from_slice(values);
            self.row_count += self.key_ends.len();
        } else {
            for (key, values) in iter_keys().zip(self.pending_values.chunks(width)) {
                emit_values(key.bytes, values, &mut self.lists, emit)?;
            }
        }
        self.key_ends.clear();
        Ok(())
    }

    #[inline(never)]
    fn drain_log(&mut self, emit: &mut impl EmitLists) -> Result {
        let (width, row_groups) = (self.columns.len(), &self.row_groups[..self.row_count]);
        let (counts, values, sorted) =
            (&mut self.counts[..], &self.values[..], &mut self.sorted_values[..]);
        row_groups.iter().for_each(|&group| counts[group as usize] += 1);
        counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for (row, &group) in row_groups.iter().enumerate() {
            let position = counts[group as usize] as usize;
            counts[group as usize] += 1;
            sorted[position * width] = values[row * width];
            (1..width).for_each(|it| sorted[position * width + it] = values[row * width + it]);
        }
        let mut start = 0;
        for (group, &end) in counts.iter().enumerate() {
            let end = end as usize * width;
            emit_values(self.groups.get_key(group), &sorted[start..end], &mut self.lists, emit)?;
            start = end;
        }
        self.groups.clear();
        self.counts.clear();
        self.row_count = 0;
        Ok(())
    }
}

/// Emits the rows in `values`, which have a value for each of `lists`.
#[inline]
fn emit_values(
    key: &[u8],
    values: &[u64],
    lists: &mut [Vec<u8>],
    emit: &mut impl EmitLists,
) -> Result {
    let width = lists.len();
    for chunk in values.chunks((MAX_EMITTED_BYTES / VALUE_BYTES).next_multiple_of(width)) {
        for (column, list) in lists.iter_mut().enumerate() {
            list.clear();
            if width == 1 && cfg!(target_endian = "little") && !chunk.contains(&NULL_VALUE) {
                list.extend_from_slice(bytemuck::cast_slice(chunk));
                continue;
            }
            for value in chunk[column..].iter().step_by(width).filter(|it| **it != NULL_VALUE) {
                list.extend_from_slice(&value.to_le_bytes());
            }
        }
        emit(key, lists)?;
    }
    Ok(())
}
