//! One file of a hash table: the keys of one hash range, their values and an index.
//!
//! ```text
//! | group | group | .. | padding | slot | slot | .. | footer | checksum |
//!
//! group      a list (see `value_list`): the key, each value, and the end mark
//! slot       u64: the hash's low 24 bits, then 40 bits of the group's offset + 1; 0 is empty
//! footer     u64 each: slot offset, bucket, key and value counts; then "mrtable" and the version
//! checksum   u64: xxh3 of all preceding bytes
//! ```
//!
//! Numbers are little-endian. The index uses linear probing from a key's home bucket. Probing does
//! not wrap around, so there may be a few more slots than buckets.

use std::hash::Hasher;

use mr_core::simd::PaddedSlice;
use mr_core::{Buffer, Error, Result};
use twox_hash::XxHash3_64;

use crate::ValueList;
use crate::value_list::END_MARKER;

const MAGIC: [u8; 8] = *b"mrtable\x02";
pub const OFFSET_BITS: u32 = 40;
const BUCKETS_PER_KEY: usize = 2;
pub const CACHE_LINE_BYTES: usize = 64;
const SLOTS_PER_WRITE: usize = 1024;
/// Writes of this size and alignment let the kernel map the file with huge pages.
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Up to this table size, huge pages cost more in page faults than they save, so writes are small.
const MAX_SMALL_TABLE_BYTES: u64 = 8 << 20;
const SMALL_WRITE_BYTES: usize = 128 << 10;

/// Hashes an encoded key. Short keys are zero-padded, so that no branch depends on their length.
/// It is faster if `source` contains `key`.
#[inline(always)]
pub fn hash_key(key: &[u8], source: PaddedSlice) -> u64 {
    if (1..=16).contains(&key.len()) {
        XxHash3_64::oneshot(&source.load_short(key))
    } else {
        XxHash3_64::oneshot(key)
    }
}

/// Maps `hash` to `0..count` by multiply-shift range reduction.
#[inline]
pub fn reduce_to_range(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}

/// The first slot to probe. The top bits of `hash` select the shard, so they are rotated out.
#[inline]
pub fn get_home_bucket(hash: u64, bucket_count: usize) -> usize {
    reduce_to_range(hash.rotate_left(16), bucket_count)
}

/// The metadata at the end of a shard.
pub struct ShardFooter {
    pub slots: std::ops::Range<usize>,
    pub bucket_count: usize,
    pub keys: u64,
    pub values: u64,
}

impl ShardFooter {
    /// Parses and validates the footer of `shard`, which excludes the trailing checksum.
    pub fn read(shard: &[u8]) -> Result<Self> {
        let corrupt_error =
            || Error::new("invalid cached table footer: corrupt data or unsupported version");
        let (body, footer) = shard.split_last_chunk::<40>().ok_or_else(corrupt_error)?;
        let &[start, bucket_count, keys, values, MAGIC] = footer.as_chunks().0 else {
            return Err(corrupt_error());
        };
        let [start, bucket_count, keys, values] =
            [start, bucket_count, keys, values].map(u64::from_le_bytes);
        let len = body.len() as u64;
        if start > len || bucket_count > (len - start) / 8 || keys.max(values) > start {
            return Err(corrupt_error());
        }
        Ok(Self {
            slots: start as usize..body.len(),
            bucket_count: bucket_count as usize,
            keys,
            values,
        })
    }
}

/// Writes a shard as a byte stream. Only the index is held in memory.
#[derive(Clone)]
pub struct ShardWriter {
    write_len: usize,
    pending: Buffer,
    written: u64,
    checksum: XxHash3_64,
    /// Each key's hash and offset.
    groups: Vec<(u64, u64)>,
    values: u64,
}

impl ShardWriter {
    /// Bytes of memory that a writer needs per key.
    pub const MEMORY_PER_KEY: usize = 16 + 8 * BUCKETS_PER_KEY;
    /// Maximum bytes of memory that a writer needs in addition, for its buffer.
    pub const MEMORY: usize = HUGE_PAGE_BYTES;
    /// Bytes of overhead per key in a shard. Each value has one more byte of overhead.
    pub const BYTES_PER_KEY: usize = 2 + 8 * BUCKETS_PER_KEY;

    /// Creates a writer for one shard of a table of about `table_bytes`.
    pub fn new(table_bytes: u64) -> Self {
        let write_len =
            if table_bytes <= MAX_SMALL_TABLE_BYTES { SMALL_WRITE_BYTES } else { HUGE_PAGE_BYTES };
        let (pending, written, checksum, groups, values) = Default::default();
        Self { write_len, pending, written, checksum, groups, values }
    }

    /// Starts the group of `key`, which must differ from all earlier keys.
    #[inline]
    pub fn key(&mut self, key: &[u8]) {
        if !self.groups.is_empty() {
            self.pending.push(END_MARKER);
        }
        self.groups
            .push((hash_key(key, PaddedSlice::EMPTY), self.written + self.pending.len() as u64));
        ValueList::push(key, &mut self.pending);
    }

    /// Adds `value` to the current group, and passes any full pages to `out`.
    #[inline]
    pub fn value(&mut self, value: &[u8], out: impl FnMut(&[u8]) -> Result) -> Result {
        self.values += 1;
        ValueList::push(value, &mut self.pending);
        if self.pending.len() >= self.write_len { self.flush_full_pages(out) } else { Ok(()) }
    }

    /// Passes the remaining data, the index, the footer and the checksum to `out`.
    pub fn finish(mut self, mut out: impl FnMut(&[u8]) -> Result) -> Result {
        let padding = CACHE_LINE_BYTES - self.pending.len() % CACHE_LINE_BYTES;
        self.pending.append(&[END_MARKER; CACHE_LINE_BYTES][..padding]);
        let start = self.written + self.pending.len() as u64;
        if start >> OFFSET_BITS != 0 {
            return Err(Error::new("a shard of a cached table cannot exceed 1 TiB"));
        }
        let (keys, bucket_count) = (self.groups.len(), self.groups.len() * BUCKETS_PER_KEY);
        let footer =
            [start, bucket_count as u64, keys as u64, self.values, u64::from_le_bytes(MAGIC)];
        let slots = build_index(&std::mem::take(&mut self.groups), bucket_count);
        for words in slots.chunks(SLOTS_PER_WRITE).chain([&footer[..]]) {
            let spare = self.pending.room(size_of_val(words)).as_chunks_mut().0;
            spare.iter_mut().zip(words).for_each(|(bytes, word)| *bytes = word.to_le_bytes());
            self.pending.advance(size_of_val(words));
            if self.pending.len() >= self.write_len {
                self.flush_full_pages(&mut out)?;
            }
        }
        self.checksum.write(&self.pending);
        self.pending.append(&self.checksum.finish().to_le_bytes());
        out(&self.pending)
    }

    #[cold]
    fn flush_full_pages(&mut self, mut out: impl FnMut(&[u8]) -> Result) -> Result {
        let (len, rest) = (self.pending.len(), self.pending.len() % self.write_len);
        for page in self.pending.chunks_exact(self.write_len) {
            self.checksum.write(page);
            out(page)?;
        }
        self.written += (len - rest) as u64;
        self.pending.copy_within(len - rest.., 0);
        self.pending.truncate(rest);
        Ok(())
    }
}

fn build_index(groups: &[(u64, u64)], bucket_count: usize) -> Vec<u64> {
    let mut slots = Vec::with_capacity(bucket_count + CACHE_LINE_BYTES);
    slots.resize(bucket_count, 0);
    for &(hash, offset) in groups {
        let slot = hash << OFFSET_BITS | (offset + 1);
        match slots[get_home_bucket(hash, bucket_count)..].iter_mut().find(|slot| **slot == 0) {
            Some(empty_slot) => *empty_slot = slot,
            None => slots.push(slot),
        }
    }
    slots
}
