//! A direct-mapped cache from partition keys to bucket indexes.

use mr_core::load_short;
use twox_hash::XxHash3_64;

const SLOT_BITS: u32 = 12;

/// An insertion evicts the entry in its slot. Keys must be non-empty and prefix-free.
pub struct BucketCache(Vec<Option<CachedBucket>>);

#[derive(Clone)]
struct CachedBucket {
    /// The key's first 16 bytes, padded with zeros, and the rest.
    head: u128,
    tail: Box<[u8]>,
    bucket_index: usize,
}

impl Default for BucketCache {
    fn default() -> Self {
        Self(vec![None; 1 << SLOT_BITS])
    }
}

impl BucketCache {
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<usize> {
        let (slot, head, tail) = locate_key(key);
        let entry = self.0[slot].as_ref()?;
        (entry.head == head && (tail.is_empty() || *entry.tail == *tail))
            .then_some(entry.bucket_index)
    }

    pub fn insert(&mut self, key: &[u8], bucket_index: usize) {
        let (slot, head, tail) = locate_key(key);
        self.0[slot] = Some(CachedBucket { head, tail: tail.into(), bucket_index });
    }

    pub fn clear(&mut self) {
        self.0.fill(None);
    }
}

/// Returns the slot index, head and tail of `key`.
#[inline(always)]
fn locate_key(key: &[u8]) -> (usize, u128, &[u8]) {
    let (head, tail) = (load_short(key), key.get(16..).unwrap_or_default());
    let hash = if tail.is_empty() { XxHash3_64::oneshot(&head) } else { XxHash3_64::oneshot(key) };
    ((hash >> (64 - SLOT_BITS)) as usize, u128::from_le_bytes(head), tail)
}
