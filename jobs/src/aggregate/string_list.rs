//! A list of byte strings in one buffer, stored inline while it is short.
//!
//! ```text
//! | length prefix | string |    for each item
//! ```
//!
//! A list of [words](StringList::from_word) has no length prefixes.

use std::cmp::Ordering;
use std::ops::Deref;

use mr_runner::{length_prefix, load_short, prefetch, same_bytes};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use twox_hash::XxHash3_64;

/// Inline capacity in 64-bit words: enough for a timestamp or a UUID.
const INLINE_WORDS: usize = 5;
const INLINE_BYTES: usize = 8 * INLINE_WORDS;
/// Lists below this size are not deduplicated when they grow.
const MIN_DEDUPLICATION_BYTES: usize = 256;

/// Number of hash lookups that are prefetched together, so that their cache misses overlap.
const LOOKUP_BATCH_LEN: usize = 32;
const SLOTS_PER_ITEM: usize = 3;

/// Length-prefixed strings ("items") in insertion order, possibly with duplicates.
#[derive(Clone)]
pub enum StringList {
    /// `| items | padding | total length of the items: u8 |`
    Inline([u64; INLINE_WORDS]),
    Heap(Vec<u8>),
}

impl StringList {
    pub const EMPTY: Self = Self::Inline([0; INLINE_WORDS]);

    /// Creates a list of one string. The words are assembled in registers: loading them after
    /// bytewise stores would cause a store-forwarding stall.
    #[inline]
    pub fn from_string(text: &[u8]) -> Self {
        let size = 1 + text.len();
        if size >= INLINE_BYTES {
            return Self::Heap(encode_item(text).into());
        }
        let [a, b, c] = load_padded(text);
        Self::from_inline_words(
            [a << 8 | text.len() as u128, b << 8 | a >> 120, c << 8 | b >> 120],
            size,
        )
    }

    /// Creates a list of one little-endian word.
    #[inline]
    pub fn from_word(word: u64) -> Self {
        Self::from_inline_words([word.into(), 0, 0], size_of::<u64>())
    }

    /// Creates a list from encoded items.
    #[inline]
    pub fn from_encoded(list: &[u8]) -> Self {
        if list.len() < INLINE_BYTES {
            Self::from_inline_words(load_padded(list), list.len())
        } else {
            Self::Heap(list.into())
        }
    }

    #[inline]
    fn from_inline_words([a, b, c]: [u128; 3], len: usize) -> Self {
        let last = c as u64 | (len as u64) << 56;
        Self::Inline([a as u64, (a >> 64) as u64, b as u64, (b >> 64) as u64, last])
    }

    /// Appends the items of `other`. If `is_set`, a full list is deduplicated before it is
    /// reallocated.
    #[inline(always)]
    pub fn append(&mut self, other: Self, is_set: bool) {
        let added_len = other.len();
        match (&mut *self, other) {
            (Self::Heap(list), Self::Inline(words))
                if list.capacity() - list.len() >= INLINE_BYTES =>
            {
                let len = list.len() + added_len;
                list.extend_from_slice(bytemuck::bytes_of(&words));
                list.truncate(len);
            }
            (_, other) => self.append_encoded(&other.copy_to_stack(), is_set),
        }
    }

    #[inline(never)]
    fn append_encoded(&mut self, other: &[u8], is_set: bool) {
        let len = self.len() + other.len();
        match self {
            Self::Inline(words) if len < INLINE_BYTES => {
                let bytes = bytemuck::bytes_of_mut(words);
                bytes[len - other.len()..len].copy_from_slice(other);
                bytes[INLINE_BYTES - 1] = len as u8;
            }
            Self::Inline(_) => {
                let mut list = Vec::with_capacity(get_grown_capacity(len));
                list.extend_from_slice(self);
                list.extend_from_slice(other);
                *self = Self::Heap(list);
            }
            Self::Heap(list) => {
                if list.capacity() - list.len() < other.len().max(INLINE_BYTES) {
                    if is_set && list.len() >= MIN_DEDUPLICATION_BYTES {
                        deduplicate(list, &mut Vec::new());
                    }
                    list.reserve_exact(get_grown_capacity(list.len() + other.len()) - list.len());
                }
                list.extend_from_slice(other);
            }
        }
    }

    /// Replaces `self` with `other` if comparing `other`'s first string to `self`'s gives
    /// `ordering`.
    #[inline]
    pub fn update_extremum(&mut self, other: Self, ordering: Ordering) {
        let other = other.copy_to_stack();
        if get_first_string(&other)
            .is_some_and(|b| get_first_string(self).is_none_or(|a| b.0.cmp(a.0) == ordering))
        {
            *self = other;
        }
    }

    /// Copies the list before it is borrowed, so that on other code paths the original can stay in
    /// registers.
    #[inline]
    fn copy_to_stack(self) -> Self {
        match self {
            Self::Inline([a, b, c, d, e]) => Self::Inline([a, b, c, d, e]),
            Self::Heap(list) => Self::Heap(list),
        }
    }

    /// Encoded size of the items, in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Inline([.., last]) => (last >> 56) as usize,
            Self::Heap(list) => list.len(),
        }
    }

    /// Heap memory that the list owns, in bytes.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        if let Self::Heap(list) = self { list.capacity() } else { 0 }
    }
}

impl Deref for StringList {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(words) => &bytemuck::bytes_of(words)[..self.len()],
            Self::Heap(list) => list,
        }
    }
}

impl Serialize for StringList {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for StringList {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Self::from_encoded)
    }
}

/// Capacity, in bytes, to allocate for a list that has grown to `len` bytes.
#[inline]
pub fn get_grown_capacity(len: usize) -> usize {
    3 * len + INLINE_BYTES
}

/// Loads up to 48 bytes, padded with zeros.
#[inline]
fn load_padded(bytes: &[u8]) -> [u128; 3] {
    let load_at = |offset: usize| match bytes.get(offset..) {
        Some(rest @ [_, ..]) => u128::from_le_bytes(load_short(rest)),
        _ => 0,
    };
    [load_at(0), load_at(16), load_at(32)]
}

#[inline(never)]
fn encode_item(text: &[u8]) -> Box<[u8]> {
    match u8::try_from(text.len()) {
        Ok(len) if len < length_prefix::LONG_MARKER => [&[len], text].concat().into(),
        _ => [&length_prefix::encode_long(text.len() as u64), text].concat().into(),
    }
}

/// Returns the first string of `list` and its encoded size.
#[inline]
pub fn get_first_string(list: &[u8]) -> Option<(&[u8], usize)> {
    let (string, rest) = length_prefix::split_bytes(list)?;
    Some((string, list.len() - rest.len()))
}

/// Iterates over the encoded items of `list`, including their length prefixes.
#[inline]
pub fn iter_items(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || list.split_off(..get_first_string(list)?.1))
}

/// Removes duplicate items in place with a linear-probing hash table, and returns the number that
/// remain. `slots` is reusable memory for the table: 12 bytes per item.
pub fn deduplicate(owned: &mut Vec<u8>, slots: &mut Vec<u32>) -> u64 {
    let list = &mut owned[..];
    // A slot is `| hash tag | item offset + 1 |`, or 0 if it is empty.
    let offset_mask = u32::MAX >> (list.len() as u32 | 1).leading_zeros();
    slots.clear();
    slots.resize(SLOTS_PER_ITEM * iter_items(list).count(), 0);
    let slots = &mut slots[..];
    let (mut count, mut output_len, mut start) = (0, 0, 0);
    let mut batch = [(0, 0, 0); LOOKUP_BATCH_LEN];
    loop {
        let mut batch_len = 0;
        for (lookup, item) in batch.iter_mut().zip(iter_items(&list[start..])) {
            let hash = XxHash3_64::oneshot(item);
            let slot_index = (((hash >> 32) * slots.len() as u64) >> 32) as usize;
            prefetch(slots, slot_index);
            *lookup = (item.len() as u32, hash as u32 & !offset_mask, slot_index);
            batch_len += 1;
        }
        for &(len, tag, mut slot_index) in &batch[..batch_len] {
            let item = start..start + len as usize;
            start = item.end;
            let is_item = |slot: u32| {
                let stored_item = || &list[(slot & offset_mask) as usize - 1..][..item.len()];
                slot & !offset_mask == tag && same_bytes(stored_item(), &list[item.clone()])
            };
            while slots[slot_index] != 0 && !is_item(slots[slot_index]) {
                slot_index = if slot_index + 1 == slots.len() { 0 } else { slot_index + 1 };
            }
            if slots[slot_index] == 0 {
                slots[slot_index] = tag | (output_len as u32 + 1);
                list.copy_within(item, output_len);
                (count, output_len) = (count + 1, output_len + len as usize);
            }
        }
        if batch_len < LOOKUP_BATCH_LEN {
            owned.truncate(output_len);
            return count;
        }
    }
}
