//! The combiner's hash table.
//!
//! Entries are stored contiguously in insertion order, so frequent keys share few cache lines. The
//! index uses open addressing: buckets of eight slots, linear probing and a load factor of at most
//! 0.5.

use mr_core::{Result, prefetch, same_bytes};
use twox_hash::XxHash3_64;
use wide::u32x8;

use crate::sys::mmap_vec::MmapVec;

/// A slot is `| 8 bits of the hash | 1 + the entry's index |`, or 0 when free.
const INDEX_BITS: u32 = 24;
const TAG_MASK: u32 = u32::MAX << INDEX_BITS;
const SLOTS_PER_BUCKET: usize = 8;
type Bucket = [u32; SLOTS_PER_BUCKET];
const MAX_ENTRIES: usize = 1 << 23;
/// Maximum total bytes of out-of-line keys.
const MAX_LONG_KEY_BYTES: usize = 1 << 30;
const MAX_INLINE_LEN: usize = 15;
const LONG_KEY_TAG: u64 = 0xff << 56;

/// An encoded key in two words.
///
/// ```text
/// up to 15 bytes | the bytes, zero-padded            | len: u8 |
/// longer         | xxh3: u64 | start in `long_keys`: 56 bits | 0xff |
/// ```
#[derive(Clone, Copy, Default, PartialEq)]
pub struct PackedKey([u64; 2]);

impl PackedKey {
    /// Packs the key `padded[..len]`. `padded` must have at least 16 bytes.
    #[inline(always)]
    pub fn new(padded: &[u8], len: usize) -> Self {
        const LENGTH_MASKS: [[u64; 2]; 16] = {
            let (mut masks, mut len) = ([[0; 2]; 16], 0);
            while len <= MAX_INLINE_LEN {
                let mask = (1u128 << (8 * len)) - 1;
                masks[len] = [mask as u64, (mask >> 64) as u64];
                len += 1;
            }
            masks
        };
        let Some(&[low_mask, high_mask]) = LENGTH_MASKS.get(len) else {
            return Self([hash_long_key(&padded[..len]), LONG_KEY_TAG]);
        };
        let [low, high] = bytemuck::pod_read_unaligned::<[u64; 2]>(&padded[..16]).map(u64::from_le);
        Self([low & low_mask, high & high_mask | (len as u64) << 56])
    }

    /// Clears the `long_keys` offset of a stored key, for comparison with a result of
    /// [`new`](Self::new).
    #[inline]
    fn without_offset(self) -> Self {
        Self([self.0[0], self.0[1].min(LONG_KEY_TAG)])
    }

    #[inline]
    fn is_long(self) -> bool {
        self.0[1] >= LONG_KEY_TAG
    }

    #[inline]
    fn hash(self) -> u64 {
        let fold = |a: u64, b: u64| {
            let product = u128::from(a) * u128::from(b);
            product as u64 ^ (product >> 64) as u64
        };
        let [low, high] = self.0;
        let mixed = fold(low ^ 0x243f_6a88_85a3_08d3, high ^ 0x9319_8a2e_0370_7344);
        mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// Not inlined, to reduce register pressure in the loop over short keys.
#[inline(never)]
fn hash_long_key(key: &[u8]) -> u64 {
    XxHash3_64::oneshot(key)
}

/// The state of one lookup across [`Probe::prefetch_bucket`], `prefetch_entry` and `upsert`.
#[derive(Clone, Copy, Default)]
pub struct Lookup {
    key: PackedKey,
    bucket: u32,
    /// The slot value for this hash and entry 0. Adding an entry's index gives its slot value.
    tag: u32,
    /// Index of the first entry with a matching tag. It is a hint, and may be out of range.
    candidate: usize,
}

/// Maps encoded keys to accumulators of type `V`.
pub struct CombineTable<V> {
    buckets: MmapVec<Bucket>,
    entries: MmapVec<(PackedKey, V)>,
    max_entries: usize,
    /// The out-of-line keys, each preceded by its length as a `u32`.
    long_keys: MmapVec<u8>,
    max_long_key_bytes: usize,
}

impl<V> CombineTable<V> {
    const ENTRY_BYTES: usize = size_of::<(PackedKey, V)>() + 2 * size_of::<u32>();

    /// Creates a table for batches of `batch_len` keys that total at most `key_bytes`. It grows to
    /// `memory` bytes plus one batch.
    pub fn new(memory: usize, batch_len: usize, key_bytes: usize) -> Result<Self> {
        let (max_long_key_bytes, batch_bytes) =
            (memory.min(MAX_LONG_KEY_BYTES), key_bytes + 4 * batch_len);
        let max_entries = (memory / Self::ENTRY_BYTES).min(MAX_ENTRIES);
        let mut buckets =
            MmapVec::with_capacity(compute_bucket_count(max_entries + batch_len).max(batch_len))?;
        buckets.grow_zeroed(batch_len);
        Ok(Self {
            buckets,
            entries: MmapVec::with_capacity(max_entries + batch_len)?,
            max_entries,
            long_keys: MmapVec::with_capacity(max_long_key_bytes + batch_bytes)?,
            max_long_key_bytes,
        })
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= self.max_entries || self.long_keys.len() >= self.max_long_key_bytes
    }

    /// Returns the bytes in use, excluding the heap memory that the values own.
    pub fn allocated_bytes(&self) -> usize {
        size_of_val(&*self.entries) + size_of_val(&*self.buckets) + self.long_keys.len()
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.iter().map(|(_, value)| value)
    }

    /// Ensures capacity for `batch_len` more entries. The table must not be full. `input_count` is
    /// the number of records inserted so far.
    pub fn reserve(&mut self, batch_len: usize, input_count: u64) {
        if compute_bucket_count(self.len() + batch_len) <= self.buckets.len() {
            return;
        }
        // A high rate of new keys makes rehashing the main cost, so grow faster. Otherwise a small
        // index has better cache locality.
        let factor = if self.len() as u64 > input_count / 8 { 4 } else { 2 };
        let max_buckets = compute_bucket_count(self.max_entries + batch_len);
        self.buckets.grow_zeroed((factor * self.buckets.len()).min(max_buckets));
        let mut table = self.probe();
        let mut lookups = [Lookup::default(); 256];
        for first in (0..table.entries.len()).step_by(lookups.len()) {
            for (lookup, (key, _)) in lookups.iter_mut().zip(&table.entries[first..]) {
                *lookup = table.prefetch_bucket(key.without_offset());
            }
            for (lookup, index) in lookups.iter().zip(first..table.entries.len()) {
                let mut bucket = lookup.bucket as usize;
                while !table.try_fill_slot(bucket, lookup, index) {
                    bucket = table.next_bucket(bucket);
                }
            }
        }
    }

    #[inline]
    pub fn probe(&mut self) -> Probe<'_, V> {
        Probe {
            buckets: &mut self.buckets,
            entries: &mut self.entries,
            long_keys: &mut self.long_keys,
        }
    }

    /// Empties the table, and calls `consume(bytes, len, value)` for each entry with key
    /// `bytes[..len]`.
    pub fn drain(&mut self, mut consume: impl FnMut(&[u8], usize, V) -> Result) -> Result {
        const { assert!(cfg!(target_endian = "little"), "PackedKey requires a little-endian target") };
        self.entries.drain(|(key, value)| {
            let (bytes, len) = if key.is_long() {
                let bytes = get_long_key(&self.long_keys, key);
                (bytes, bytes.len())
            } else {
                (bytemuck::bytes_of(&key.0), (key.0[1] >> 56) as usize)
            };
            consume(bytes, len, value)
        })?;
        // Later entries may divide the memory differently between keys and values.
        self.long_keys.release()?;
        self.buckets.fill([0; SLOTS_PER_BUCKET]);
        Ok(())
    }

    /// Frees the index. Only [`drain`](Self::drain) may be called afterwards.
    pub fn release_buckets(&mut self) -> Result {
        self.buckets = MmapVec::zeroed(0)?;
        Ok(())
    }
}

/// A view of the table for group prefetching: each lookup stage runs for the whole batch before the
/// next stage, so that the cache misses overlap.
pub struct Probe<'t, V> {
    buckets: &'t mut [Bucket],
    entries: &'t mut MmapVec<(PackedKey, V)>,
    long_keys: &'t mut MmapVec<u8>,
}

impl<V> Probe<'_, V> {
    #[inline]
    pub fn prefetch_bucket(&self, key: PackedKey) -> Lookup {
        let hash = key.hash();
        let bucket = ((u128::from(hash) * self.buckets.len() as u128) >> 64) as usize;
        prefetch(self.buckets.as_flattened(), bucket * SLOTS_PER_BUCKET);
        Lookup { key, bucket: bucket as u32, tag: hash as u32 & TAG_MASK | 1, candidate: 0 }
    }

    #[inline]
    pub fn prefetch_entry(&self, lookup: &mut Lookup) {
        let indices = decode_indices(&self.buckets[lookup.bucket as usize], lookup.tag);
        // Without a match, this prefetches the position of the next inserted entry.
        lookup.candidate = indices.into_iter().fold(self.entries.len() as u32, u32::min) as usize;
        prefetch(self.entries, lookup.candidate);
    }

    /// Prefetches about `len` bytes of the candidate entry's out-of-line key, if it has one.
    #[inline]
    pub fn prefetch_long_key(&self, lookup: &Lookup, len: usize) {
        if let Some((stored, _)) =
            self.entries.get(lookup.candidate).filter(|(stored, _)| stored.is_long())
        {
            let start = (stored.0[1] - LONG_KEY_TAG) as usize;
            (start - 4..start + len.min(256))
                .step_by(64)
                .for_each(|offset| prefetch(self.long_keys, offset));
            prefetch(self.long_keys, start + len - 1);
        }
    }

    /// Combines the value into the key's entry, or inserts an entry. `bytes` returns the full key.
    /// `value` is a closure because an early copy of the value would stall on store forwarding.
    #[inline(always)]
    pub fn upsert<'k>(
        &mut self,
        lookup: &Lookup,
        bytes: impl FnOnce() -> &'k [u8],
        value: impl FnOnce() -> V,
        combine: impl FnOnce(&mut V, V),
    ) {
        // A long key never matches here, because its stored form has a nonzero offset.
        let accumulator = match self.entries.get_mut(lookup.candidate) {
            Some((stored, accumulator)) if *stored == lookup.key => accumulator,
            _ => match self.find_or_reserve(lookup, bytes()) {
                Ok(index) => &mut self.entries[index].1,
                Err(key) => return self.entries.push(|| (key, value())),
            },
        };
        combine(accumulator, value());
    }

    /// Returns the accumulator of the lookup's candidate, if that has the key. It misses the few
    /// entries that are outside their first bucket, or that follow another with the same tag.
    #[inline(always)]
    pub fn get_candidate<'k>(
        &mut self,
        lookup: &Lookup,
        bytes: impl FnOnce() -> &'k [u8],
    ) -> Option<&mut V> {
        let Lookup { key, candidate, .. } = *lookup;
        let is_match = self.entries.get(candidate)?.0 == key
            || key.is_long() && self.entry_matches(candidate, key, bytes());
        is_match.then(|| &mut self.entries[candidate].1)
    }

    /// Returns the index of the key's entry. If there is none, fills a slot and returns the packed
    /// key of the entry that the caller must push.
    #[inline(always)]
    fn find_or_reserve(&mut self, lookup: &Lookup, bytes: &[u8]) -> Result<usize, PackedKey> {
        let (key, mut bucket) = (lookup.key, lookup.bucket as usize);
        if key.is_long() && self.entry_matches(lookup.candidate, key, bytes) {
            return Ok(lookup.candidate);
        }
        loop {
            let indices = decode_indices(&self.buckets[bucket], lookup.tag);
            let mut tag_matches = match_zeros(indices.map(|index| index & TAG_MASK));
            while tag_matches != 0 {
                let index =
                    indices[tag_matches.trailing_zeros() as usize % SLOTS_PER_BUCKET] as usize;
                if self.entry_matches(index, key, bytes) {
                    return Ok(index);
                }
                tag_matches &= tag_matches - 1;
            }
            if self.try_fill_slot(bucket, lookup, self.entries.len()) {
                break;
            }
            bucket = self.next_bucket(bucket);
        }
        if !key.is_long() {
            return Err(key);
        }
        self.long_keys.extend_from_slice(&(bytes.len() as u32).to_ne_bytes());
        let start = self.long_keys.len();
        self.long_keys.extend_from_slice(bytes);
        Err(PackedKey([key.0[0], LONG_KEY_TAG | start as u64]))
    }

    /// Returns whether entry `index` exists and has the given key.
    #[inline]
    fn entry_matches(&self, index: usize, key: PackedKey, bytes: &[u8]) -> bool {
        self.entries.get(index).is_some_and(|&(stored, _)| {
            stored.without_offset() == key
                && (!key.is_long() || same_bytes(get_long_key(self.long_keys, stored), bytes))
        })
    }

    /// Stores entry `index` in a free slot of `bucket`. Returns false if the bucket is full.
    #[inline]
    fn try_fill_slot(&mut self, bucket: usize, lookup: &Lookup, index: usize) -> bool {
        let bucket = &mut self.buckets[bucket];
        let free = match_zeros(*bucket);
        let slot = bucket.get_mut(free.trailing_zeros() as usize);
        slot.map(|slot| *slot = lookup.tag + index as u32).is_some()
    }

    #[inline]
    fn next_bucket(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }
}

fn compute_bucket_count(entries: usize) -> usize {
    (2 * entries).div_ceil(SLOTS_PER_BUCKET)
}

/// Returns the entry index of each slot that has `tag`, and an out-of-range index for other slots.
#[inline]
fn decode_indices(bucket: &Bucket, tag: u32) -> Bucket {
    bucket.map(|slot| slot.wrapping_sub(tag))
}

/// Returns a mask with bit `i` set if `lanes[i]` is 0.
#[inline]
fn match_zeros(lanes: Bucket) -> u32 {
    u32x8::from(lanes).simd_eq(u32x8::splat(0)).to_bitmask()
}

#[inline]
fn get_long_key(long_keys: &[u8], key: PackedKey) -> &[u8] {
    let start = (key.0[1] - LONG_KEY_TAG) as usize;
    let len: u32 = bytemuck::pod_read_unaligned(&long_keys[start - 4..start]);
    &long_keys[start..][..len as usize]
}
