//! Lookups in a sharded, read-only hash table.

use std::ops::{Deref, Range};

use memmap2::Mmap;
use mr_core::simd::PaddedSlice;
use mr_core::{Error, Result, prefetch, same_bytes};

use crate::ValueList;
use crate::shard::{
    CACHE_LINE_BYTES, OFFSET_BITS, ShardFooter, get_home_bucket, hash_key, reduce_to_range,
};

/// Returns the index, in `0..shards`, of the shard that holds the encoded `key`.
#[inline]
pub fn shard_of(key: &[u8], shards: usize) -> usize {
    reduce_to_range(hash_key(key, PaddedSlice::EMPTY), shards)
}

/// A multimap from encoded keys to encoded values. Corrupt data makes lookups miss and never
/// panics; [`Cache`](crate::Cache) verifies the checksums.
pub struct ShardedTable<B = Mmap> {
    shards: Vec<Shard<B>>,
}

/// A placeholder without shards. It has no keys, and a lookup in it panics.
impl<B> Default for ShardedTable<B> {
    fn default() -> Self {
        Self { shards: Vec::new() }
    }
}

struct Shard<B> {
    bytes: B,
    footer: ShardFooter,
    /// Total number of slots in the preceding shards.
    first_slot: usize,
    /// Number of bytes of a group to prefetch: 1.25 times the mean group size, up to two cache
    /// lines.
    prefetch_bytes: usize,
}

/// One key of a table and its values.
#[derive(Clone, Copy)]
pub struct Group<'t> {
    /// The key's unique index, less than [`ShardedTable::slots`].
    pub slot: usize,
    list: ValueList<'t>,
}

/// A lookup in progress. To overlap cache misses, start a batch of them, call [`aim`](Self::aim) on
/// each, and then [`finish`](Self::finish) each.
#[derive(Clone, Copy)]
pub struct Probe<'t> {
    bytes: &'t [u8],
    /// The slots that remain to be probed. `slot` is the table-wide index of the first.
    slots: &'t [[u8; 8]],
    slot: usize,
    tag: u64,
    prefetch_bytes: usize,
}

impl<B: Deref<Target = [u8]>> ShardedTable<B> {
    /// Opens a table from its `shards`, in order and without their trailing checksums.
    pub fn new(shards: impl IntoIterator<Item = B>) -> Result<Self> {
        let mut table = Self::default();
        for bytes in shards {
            let (footer, first_slot) = (ShardFooter::read(&bytes)?, table.slots());
            let mean = footer.slots.start / footer.keys.max(1) as usize;
            let prefetch_bytes = (mean + mean / 4).min(2 * CACHE_LINE_BYTES);
            table.shards.push(Shard { bytes, footer, first_slot, prefetch_bytes });
        }
        if table.shards.is_empty() { Err(Error::new("a table has no shard")) } else { Ok(table) }
    }

    /// The number of distinct keys.
    pub fn keys(&self) -> u64 {
        self.shards.iter().map(|shard| shard.footer.keys).sum()
    }

    /// The number of values.
    pub fn values(&self) -> u64 {
        self.shards.iter().map(|shard| shard.footer.values).sum()
    }

    /// The number of slots in the index.
    pub fn slots(&self) -> usize {
        self.shards.last().map_or(0, |last| last.first_slot + last.slots().len())
    }

    /// Looks up one key.
    #[inline]
    pub fn get(&self, key: &[u8]) -> ValueList<'_> {
        self.probe(key).finish(key).map_or_default(|(_, values)| values)
    }

    /// Starts a lookup of `key`, and prefetches its home bucket.
    #[inline(always)]
    pub fn probe(&self, key: &[u8]) -> Probe<'_> {
        self.probe_from(key, PaddedSlice::EMPTY)
    }

    /// Equivalent to [`probe`](Self::probe), and faster if `source` contains `key`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn probe_from(&self, key: &[u8], source: PaddedSlice) -> Probe<'_> {
        let hash = hash_key(key, source);
        let shard = &self.shards[reduce_to_range(hash, self.shards.len())];
        let home_bucket = get_home_bucket(hash, shard.footer.bucket_count);
        let slots = &shard.slots()[home_bucket..];
        prefetch(slots, 0);
        let tag = hash << OFFSET_BITS;
        Probe {
            bytes: &shard.bytes,
            slots,
            slot: shard.first_slot + home_bucket,
            tag,
            prefetch_bytes: shard.prefetch_bytes,
        }
    }

    /// Iterates over the groups whose slot index is in `slots`.
    pub fn groups(&self, slots: Range<usize>) -> impl Iterator<Item = Group<'_>> {
        self.shards.iter().flat_map(move |shard| {
            let numbered = (shard.first_slot..slots.end).zip(shard.slots());
            let selected = numbered.skip(slots.start.saturating_sub(shard.first_slot));
            selected.filter_map(|(slot, word)| {
                Some(Group { slot, list: get_group_list(&shard.bytes, word)? })
            })
        })
    }
}

impl<B: Deref<Target = [u8]>> Shard<B> {
    #[inline]
    fn slots(&self) -> &[[u8; 8]] {
        self.bytes[self.footer.slots.clone()].as_chunks().0
    }
}

impl<'t> Group<'t> {
    /// The key and its values.
    #[inline]
    pub fn read(mut self) -> (&'t [u8], ValueList<'t>) {
        (self.list.next().unwrap_or_default(), self.list)
    }
}

impl<'t> Probe<'t> {
    /// Advances to the next slot whose hash tag matches, and prefetches its group.
    #[inline]
    pub fn aim(&mut self) {
        while let Some((word, rest)) = self.slots.split_first() {
            let word = u64::from_le_bytes(*word);
            if word == 0 || (word ^ self.tag) >> OFFSET_BITS == 0 {
                let offset = (word ^ self.tag) as usize % (1 << OFFSET_BITS);
                let start = offset.wrapping_sub(1);
                prefetch(self.bytes, start);
                if self.prefetch_bytes > CACHE_LINE_BYTES {
                    prefetch(self.bytes, start.wrapping_add(CACHE_LINE_BYTES));
                }
                return prefetch(self.bytes, start.wrapping_add(self.prefetch_bytes));
            }
            (self.slots, self.slot) = (rest, self.slot + 1);
        }
    }

    /// Returns the slot index and the values of `key`, if the table contains it.
    #[inline]
    pub fn finish(self, key: &[u8]) -> Option<(usize, ValueList<'t>)> {
        for (slot, word) in (self.slot..).zip(self.slots) {
            let mut list = get_group_list(self.bytes, word)?;
            let tag_matches = (u64::from_le_bytes(*word) ^ self.tag) >> OFFSET_BITS == 0;
            if tag_matches && list.next().is_some_and(|stored| same_bytes(stored, key)) {
                return Some((slot, list));
            }
        }
        None
    }
}

/// Returns the list (key, then values) that `slot` points to; `None` if the slot is empty.
#[inline]
fn get_group_list<'t>(shard: &'t [u8], slot: &[u8; 8]) -> Option<ValueList<'t>> {
    let offset = (u64::from_le_bytes(*slot) % (1 << OFFSET_BITS)).checked_sub(1)?;
    shard.get(offset as usize..).map(ValueList::new)
}
