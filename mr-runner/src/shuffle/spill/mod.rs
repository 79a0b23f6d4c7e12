//! Spill files: one sorted segment of records per partition.
//!
//! ```text
//! file    | segment 0 | segment 1 | ... | entry 0 | entry 1 | ... |
//! segment | block | block | ... |                       whole records, about 64 KiB a block
//! block   | header | records, LZ4-compressed if that is shorter |
//! entry   | start: u64 | end: u64 | common prefix: u32 | block memory: u32 | xxh3: u64 |
//! ```
//!
//! Blocks have the [common checksummed layout](mr_core::block); their item count is the
//! uncompressed size in bytes. Integers are little-endian. Spills do not outlive the binary that
//! wrote them, so they have no version. They are not fsynced: corruption is detected, and the task
//! runs again.

mod prefetch;
pub(crate) mod reader;
pub(crate) mod shared;
pub(crate) mod writer;

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// A block is closed once its records reach this size.
const TARGET_BLOCK_BYTES: usize = 64 << 10;
const INDEX_ENTRY_BYTES: usize = 32;

/// A finished spill file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spill {
    #[serde(with = "mr_core::any_path")]
    pub path: PathBuf,
    /// File offset of the first index entry.
    pub index: u64,
    /// The number of adjacent segments that form one partition of the reader. It exceeds 1 if an
    /// earlier step wrote the file with a multiple of the reader's partition count.
    pub segments_per_partition: usize,
    /// If set, all other segments are empty, so their index entries need not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segments: Option<Range<usize>>,
}

impl Spill {
    pub fn new(path: PathBuf, index: u64) -> Self {
        Self { path, index, segments_per_partition: 1, segments: None }
    }

    /// Returns the segments of the reader's `partitions` that may have records.
    pub fn find_segments(&self, partitions: Range<usize>) -> Range<usize> {
        let Range { start, end } = self.segments.clone().unwrap_or(0..usize::MAX);
        let count = self.segments_per_partition;
        (partitions.start * count).max(start)..(partitions.end * count).min(end)
    }
}

/// The shuffle output of one task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spilled {
    /// The spill files, in input order.
    pub spills: Vec<Spill>,
    /// Bytes per partition.
    pub sizes: Vec<u64>,
    pub records: u64,
}

impl Spilled {
    /// Adds the output of later records to the same shuffle.
    pub fn append(&mut self, Self { spills, sizes, records }: Self) {
        self.sizes.resize(self.sizes.len().max(sizes.len()), 0);
        self.sizes.iter_mut().zip(sizes).for_each(|(total, size)| *total += size);
        self.spills.extend(spills);
        self.records += records;
    }
}

/// The index entry of one segment.
#[derive(Clone, Copy, Debug, Default)]
pub struct IndexEntry {
    start: u64,
    end: u64,
    /// Length of the prefix common to all keys in the segment.
    pub shared: usize,
    /// Bytes of memory needed to read the segment's largest block.
    pub max_block_memory: usize,
}

impl IndexEntry {
    fn to_bytes(self, partition: usize) -> [u8; INDEX_ENTRY_BYTES] {
        let mut bytes = [0; INDEX_ENTRY_BYTES];
        bytes[..8].copy_from_slice(&self.start.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.end.to_le_bytes());
        bytes[16..20].copy_from_slice(&(self.shared as u32).to_le_bytes());
        bytes[20..24].copy_from_slice(&(self.max_block_memory as u32).to_le_bytes());
        let checksum = XxHash3_64::oneshot_with_seed(partition as u64, &bytes[..24]);
        bytes[24..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    fn from_bytes(bytes: &[u8; INDEX_ENTRY_BYTES], partition: usize) -> Option<Self> {
        let entry = Self {
            start: read_u64(bytes, 0),
            end: read_u64(bytes, 8),
            shared: read_u32(bytes, 16),
            max_block_memory: read_u32(bytes, 20),
        };
        (entry.to_bytes(partition) == *bytes && entry.start <= entry.end).then_some(entry)
    }
}

fn read_u32(bytes: &[u8], offset: usize) -> usize {
    u32::from_le_bytes(bytemuck::pod_read_unaligned(&bytes[offset..offset + 4])) as usize
}

fn read_u64(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(bytemuck::pod_read_unaligned(&bytes[offset..offset + 8]))
}
