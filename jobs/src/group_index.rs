//! A hash index of encoded group keys, for mappers that buffer rows by group. Unlike the standard
//! library's table, its lookups can be prefetched.

use mr_runner::{MmapVec, Result, prefetch};
use twox_hash::XxHash3_64;

const PREFIX_BYTES: usize = size_of::<u128>();
const INITIAL_SLOT_COUNT: usize = 256;
/// The distance, in lookups, at which an entry is prefetched. Its slot is prefetched at twice that.
const PREFETCH_DISTANCE: usize = 12;
/// Up to this number of groups, the index stays in the CPU's cache.
const MAX_CACHED_GROUP_COUNT: usize = 1 << 12;

/// State that a mapper creates when its task starts. A clone has none.
pub struct TaskState<T>(pub Option<Box<T>>);

impl<T> Clone for TaskState<T> {
    fn clone(&self) -> Self {
        Self(None)
    }
}

/// An encoded group key or sort key.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    /// The first bytes as a big-endian number, padded with ones.
    pub prefix: u128,
}

impl<'a> Key<'a> {
    /// Takes the first `len` bytes of `padded`, which has at least [`PREFIX_BYTES`].
    #[inline(always)]
    pub fn new(padded: &'a [u8], len: usize) -> Self {
        const PADDINGS: [u128; PREFIX_BYTES + 1] = {
            let (mut paddings, mut len) = ([0; PREFIX_BYTES + 1], 0);
            while len < PREFIX_BYTES {
                paddings[len] = u128::MAX >> (8 * len);
                len += 1;
            }
            paddings
        };
        let head = *padded.first_chunk().expect("a padded key");
        let prefix = u128::from_be_bytes(head) | PADDINGS[len.min(PREFIX_BYTES)];
        Self { bytes: &padded[..len], prefix }
    }

    #[inline(always)]
    pub fn compute_hash(self) -> u32 {
        if self.bytes.len() > PREFIX_BYTES {
            return XxHash3_64::oneshot(self.bytes) as u32;
        }
        // Two rounds of a folded multiplication by 2^64 over the golden ratio.
        let mix = |word: u64| {
            let product = u128::from(word) * 0x9E37_79B9_7F4A_7C15;
            (product >> 64) as u64 ^ product as u64
        };
        (mix(mix((self.prefix >> 64) as u64) ^ self.prefix as u64) >> 32) as u32
    }
}

struct Entry<T> {
    key_prefix: u128,
    /// The offset of the key in [`GroupIndex::keys`].
    key_start: u32,
    state: T,
}

/// Numbers groups from 0 in the order of their insertion, and stores a `T` for each.
pub struct GroupIndex<T> {
    /// Linear probing. A slot is `| hash: u32 | index of the group + 1: u32 |`, or 0 if it is empty.
    slots: MmapVec<u64>,
    /// Those from `group_count` on have been cleared.
    entries: MmapVec<Entry<T>>,
    group_count: usize,
    keys: MmapVec<u8>,
    keys_len: usize,
}

impl<T> GroupIndex<T> {
    /// The memory of a group without its key: its entry, and its slots just after they have grown.
    pub const GROUP_BYTES: usize = size_of::<Entry<T>>() + 4 * size_of::<u64>();

    /// Creates an index whose [memory](Self::get_used_bytes) may reach `capacity`, under 4 GiB.
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            slots: MmapVec::zeroed(INITIAL_SLOT_COUNT)?,
            entries: MmapVec::with_capacity(capacity / Self::GROUP_BYTES)?,
            group_count: 0,
            keys: MmapVec::zeroed(capacity)?,
            keys_len: 0,
        })
    }

    #[inline(always)]
    pub fn get_group_count(&self) -> usize {
        self.group_count
    }

    #[inline(always)]
    pub fn get_used_bytes(&self) -> usize {
        self.group_count * Self::GROUP_BYTES + self.keys_len
    }

    #[inline(always)]
    pub fn get_state(&self, group: usize) -> &T {
        &self.entries[group].state
    }

    #[inline(always)]
    pub fn get_state_mut(&mut self, group: usize) -> &mut T {
        &mut self.entries[group].state
    }

    #[inline]
    pub fn get_key(&self, group: usize) -> &[u8] {
        let next = self.entries[..self.group_count].get(group + 1);
        let end = next.map_or(self.keys_len, |it| it.key_start as usize);
        &self.keys[self.entries[group].key_start as usize..end]
    }

    #[inline(always)]
    fn get_slot_index(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn get_next_slot_index(&self, index: usize) -> usize {
        (index + 1) & (self.slots.len() - 1)
    }

    /// Prefetches for later lookups. `hashes` are those of the current one and of all that follow.
    #[inline(always)]
    pub fn prefetch_upcoming(&self, hashes: &[u32]) {
        if self.group_count > MAX_CACHED_GROUP_COUNT && hashes.len() > 2 * PREFETCH_DISTANCE {
            prefetch(&self.slots, self.get_slot_index(hashes[2 * PREFETCH_DISTANCE]));
            let hash = hashes[PREFETCH_DISTANCE];
            let index = self.get_slot_index(hash);
            let (first, second) = (self.slots[index], self.slots[self.get_next_slot_index(index)]);
            let slot = std::hint::select_unpredictable((first >> 32) as u32 == hash, first, second);
            prefetch(&self.entries, (slot as u32).wrapping_sub(1) as usize);
        }
    }

    /// Returns the group with `key`.
    #[inline(always)]
    pub fn find_group(&self, key: Key, hash: u32) -> Option<usize> {
        let mut slot_index = self.get_slot_index(hash);
        loop {
            let slot = self.slots[slot_index];
            let group = (slot as u32).checked_sub(1)? as usize;
            // No key is a prefix of another, so lengths need no comparison.
            if (slot >> 32) as u32 == hash
                && self.entries[group].key_prefix == key.prefix
                && (key.bytes.len() <= PREFIX_BYTES
                    || self.keys[self.entries[group].key_start as usize..].starts_with(key.bytes))
            {
                return Some(group);
            }
            slot_index = self.get_next_slot_index(slot_index);
        }
    }

    /// Adds a group that is not in the index, and returns it. It must fit in the capacity.
    #[inline(always)]
    pub fn insert_group(&mut self, key: Key, hash: u32, state: T) -> Result<usize> {
        let group = self.group_count;
        if 2 * group >= self.slots.len() {
            self.grow_slots()?;
        }
        let entry = Entry { key_prefix: key.prefix, key_start: self.keys_len as u32, state };
        match self.entries.get_mut(group) {
            Some(cleared) => *cleared = entry,
            None => self.entries.push(|| entry),
        }
        self.keys[self.keys_len..][..key.bytes.len()].copy_from_slice(key.bytes);
        self.keys_len += key.bytes.len();
        self.group_count += 1;
        self.insert_slot(u64::from(hash) << 32 | self.group_count as u64);
        Ok(group)
    }

    #[inline(always)]
    fn insert_slot(&mut self, slot: u64) {
        let mut index = self.get_slot_index((slot >> 32) as u32);
        while self.slots[index] != 0 {
            index = self.get_next_slot_index(index);
        }
        self.slots[index] = slot;
    }

    #[cold]
    fn grow_slots(&mut self) -> Result {
        let slots = MmapVec::resident(2 * self.slots.len())?;
        let old_slots = std::mem::replace(&mut self.slots, slots);
        old_slots.iter().filter(|&&slot| slot != 0).for_each(|&slot| self.insert_slot(slot));
        Ok(())
    }

    /// Removes all groups, and keeps the memory.
    pub fn clear(&mut self) {
        if self.group_count > 0 {
            self.slots.fill(0);
        }
        (self.group_count, self.keys_len) = (0, 0);
    }
}
