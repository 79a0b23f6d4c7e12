//! Map-side pre-aggregation of events into bursts.
//!
//! Logs are ordered by time and skewed by user. A direct-mapped cache with one burst per key and
//! frequency-based eviction therefore merges most events before the shuffle.

use mr_runner::{Buffer, Result, hash_partition, key};

use crate::group::GroupKey;

const SLOT_COUNT: usize = 1024;
/// Number of events per batch of lookups. Batching overlaps their latencies.
const BATCH_LEN: usize = u64::BITS as usize;
/// Enough for a UUID. Longer keys are not cached.
const MAX_KEY_BYTES: usize = 38;
/// Saturation value of a slot's frequency counter: the number of collisions that evict a hot key.
const MAX_FREQUENCY: u8 = 8;

/// Events of one key that belong to one session. Times are in epoch seconds.
#[derive(Clone, Copy)]
pub struct Burst {
    pub first: i64,
    pub last: i64,
    pub count: u32,
}

#[derive(Clone, Copy)]
struct Slot {
    key: [u8; MAX_KEY_BYTES],
    len: u8,
    frequency: u8,
    hash: u32,
    burst: Burst,
}

#[derive(Clone, Copy)]
struct PendingEvent {
    key_start: usize,
    key_end: usize,
    time: i64,
    hash: u32,
}

#[derive(Clone)]
pub struct BurstCache {
    slots: Box<[Slot; SLOT_COUNT]>,
    gap_seconds: i64,
    keys: Buffer,
    pending: Vec<PendingEvent>,
}

impl BurstCache {
    pub fn new(gap_seconds: i64) -> Self {
        let slots = Box::new([Slot::EMPTY; SLOT_COUNT]);
        Self { slots, gap_seconds, keys: Buffer::default(), pending: Vec::new() }
    }

    /// Buffers an event. Returns true if the batch is full and needs a [`flush`](Self::flush).
    #[inline(always)]
    pub fn add(&mut self, group: GroupKey, time: i64) -> Result<bool> {
        let key_start = self.keys.len();
        key::encode(&group, &mut self.keys)?;
        self.pending.push(PendingEvent { key_start, key_end: self.keys.len(), time, hash: 0 });
        Ok(self.pending.len() >= BATCH_LEN || self.keys.len() > BATCH_LEN * MAX_KEY_BYTES)
    }

    /// Merges the pending events into their bursts, and calls `emit` for each evicted or uncached
    /// burst.
    #[inline(never)]
    pub fn flush(&mut self, mut emit: impl FnMut(&[u8], Burst) -> Result) -> Result {
        let (keys, mut hits, mut misses) = (self.keys.padded(), 0, 0);
        for (index, event) in self.pending.iter_mut().enumerate() {
            let key = &keys[event.key_start..event.key_end];
            event.hash = hash_partition(key, u32::MAX as usize) as u32;
            let is_hit = self.slots[event.hash as usize % SLOT_COUNT].hash == event.hash;
            hits |= u64::from(is_hit) << index;
            misses |= u64::from(!is_hit) << index;
        }
        // Likely hits go first and misses last, so that the branch between them is predictable.
        let mut order = u128::from(hits) | u128::from(misses) << BATCH_LEN;
        while order != 0 {
            let index = order.trailing_zeros() as usize % BATCH_LEN;
            order &= order - 1;
            let PendingEvent { key_start, key_end, time, hash } = self.pending[index];
            let (padded, key) = (&keys[key_start..], &keys[key_start..key_end]);
            let slot = &mut self.slots[hash as usize % SLOT_COUNT];
            if slot.hash == hash && slot.key() == key {
                if slot.try_extend(time, self.gap_seconds) {
                    continue;
                }
            } else {
                slot.frequency = slot.frequency.saturating_sub(1);
            }

            let new_burst = Burst { first: time, last: time, count: 1 };
            let keeps_slot = slot.frequency > 0 || key.len() > MAX_KEY_BYTES;
            // Branch-free, because `keeps_slot` is unpredictable.
            let (evicted_key, burst) = std::hint::select_unpredictable(
                keeps_slot,
                (key, &new_burst),
                (slot.key(), &slot.burst),
            );
            if burst.count > 0 {
                emit(evicted_key, *burst)?;
            }
            let mut discarded = Slot::EMPTY;
            let target = std::hint::select_unpredictable(keeps_slot, &mut discarded, slot);
            target.key.copy_from_slice(&padded[..MAX_KEY_BYTES]);
            (target.len, target.hash, target.burst) = (key.len() as u8, hash, new_burst);
        }
        self.keys.clear();
        self.pending.clear();
        Ok(())
    }

    /// Iterates over the cached bursts and their keys.
    pub fn iter_bursts(&self) -> impl Iterator<Item = (&[u8], Burst)> {
        self.slots.iter().filter(|slot| slot.burst.count > 0).map(|slot| (slot.key(), slot.burst))
    }
}

impl Slot {
    const EMPTY: Self = Self {
        key: [0; MAX_KEY_BYTES],
        len: 0,
        frequency: 0,
        hash: 0,
        burst: Burst { first: 0, last: 0, count: 0 },
    };

    #[inline]
    fn key(&self) -> &[u8] {
        &self.key[..self.len as usize]
    }

    /// Adds an event to the burst. Returns false if it is over `gap_seconds` away or the count is
    /// full.
    #[inline]
    fn try_extend(&mut self, time: i64, gap_seconds: i64) -> bool {
        let Burst { first, last, count } = self.burst;
        let is_within_gap = (first - time).max(time - last) <= gap_seconds && count < u32::MAX;
        if is_within_gap {
            self.burst = Burst { first: time.min(first), last: time.max(last), count: count + 1 };
        }
        // In time-ordered input, a later event completes the burst. After an earlier one it may
        // still grow.
        let is_complete = !is_within_gap && time > last;
        self.frequency = if is_complete {
            self.frequency.saturating_sub(1)
        } else {
            MAX_FREQUENCY.min(self.frequency + 2)
        };
        is_within_gap
    }
}
