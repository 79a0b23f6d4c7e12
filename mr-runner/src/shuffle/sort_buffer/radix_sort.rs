//! Sorts the records of one partition of the sort buffer.
//!
//! Most key bits carry no information: keys share prefixes, and digits or letters differ in only a
//! few bits per byte. Each recursion level of this MSD sort reads a 16-byte window of the keys,
//! packs the leading bits that differ into one word with the record's offset, and sorts the words
//! with an LSD radix sort. Ties recurse. Offsets ascend in insertion order, so the sort is stable.

use mr_core::prefetch;
use mr_core::simd::dispatch_x86_64_v3;

use super::bit_extraction::BitExtractor;
use crate::shuffle::record::{KeyPrefix, Order, RecordSpan};

/// A sort entry is `| extracted key bits: 33 | offset in the arena: 31 |`.
const OFFSET_BITS: u32 = 31;
const DIGIT_BITS: u32 = 11;
const DIGIT_COUNT: usize = 3;
const KEY_BITS: u32 = DIGIT_BITS * DIGIT_COUNT as u32;
const MAX_COMPARISON_SORT_LEN: usize = 12;
const MAX_RECURSION_LEVEL: u32 = 12;
const MIN_RADIX_SORT_LEN: usize = 768;
/// Number of entries between a record's prefetch and its use.
pub const PREFETCH_DISTANCE: usize = 48;

/// Returns the arena offset of the record that `entry` refers to.
#[inline]
pub fn get_offset(entry: u64) -> usize {
    (entry & ((1 << OFFSET_BITS) - 1)) as usize
}

/// Sorts entries by the keys of the records in `arena` that they refer to.
#[derive(Clone, Copy)]
pub struct RecordSorter<'a> {
    pub arena: &'a [u8],
    pub order: Order,
}

impl RecordSorter<'_> {
    /// Sorts `entries`, which must be ascending record offsets. `scratch` must be at least as long.
    pub fn sort(self, entries: &mut [u64], scratch: &mut [u64]) {
        self.sort_from(entries, scratch, 0, 0);
    }

    /// Returns the compared bytes of the record that `entry` refers to.
    pub fn get_sort_key(&self, entry: u64) -> &[u8] {
        RecordSpan::at(self.arena, get_offset(entry)).sort_key(self.arena, self.order)
    }

    /// Sorts entries whose keys are equal in their first `depth` bytes.
    fn sort_from(self, entries: &mut [u64], scratch: &mut [u64], mut depth: usize, level: u32) {
        // Without the level limit, recursion could be as deep as the keys are long.
        if entries.len() <= MAX_COMPARISON_SORT_LEN || level > MAX_RECURSION_LEVEL {
            return self.sort_by_comparison(entries, depth);
        }
        let (varying, has_longer_key) = loop {
            match self.find_varying_bits(entries, depth) {
                (0, false) => return,
                (0, true) => depth += 16,
                result => break result,
            }
        };

        dispatch_x86_64_v3(
            #[inline(always)]
            |cpu| {
                let extractor = BitExtractor::new(cpu, keep_highest_bits(varying, KEY_BITS));
                for entry in entries.iter_mut() {
                    let bits = extractor.extract(cpu, self.load_window(*entry, depth).0);
                    *entry = bits << OFFSET_BITS | get_offset(*entry) as u64;
                }
            },
        );
        if !entries.is_sorted() {
            radix_sort(entries, scratch, varying.count_ones().min(KEY_BITS));
        }

        let is_window_sorted = varying.count_ones() <= KEY_BITS;
        if is_window_sorted && !has_longer_key {
            return;
        }
        let depth = if is_window_sorted { depth + 16 } else { depth };
        for ties in entries.chunk_by_mut(|a, b| (a ^ b) >> OFFSET_BITS == 0) {
            if ties.len() > 1 {
                self.sort_from(ties, scratch, depth, level + 1);
            }
        }
    }

    /// Returns the mask of the window bits that differ between the entries, and whether any key
    /// extends past the window.
    fn find_varying_bits(self, entries: &[u64], depth: usize) -> (u128, bool) {
        let first = self.load_window(entries[0], depth).0;
        let (mut varying, mut has_longer_key) = (0, false);
        for (index, &entry) in entries.iter().enumerate() {
            if let Some(&upcoming) = entries.get(index + PREFETCH_DISTANCE) {
                prefetch(self.arena, get_offset(upcoming) + depth);
            }
            let (window, is_longer) = self.load_window(entry, depth);
            varying |= window ^ first;
            has_longer_key |= is_longer;
        }
        (varying, has_longer_key)
    }

    #[inline]
    fn load_window(self, entry: u64, depth: usize) -> (u128, bool) {
        let record = RecordSpan::at(self.arena, get_offset(entry));
        let (start, end) = (record.key + depth, record.sort_end(self.order));
        (KeyPrefix::of(self.arena, start..end).bits(), end > start + 16)
    }

    fn sort_by_comparison(self, entries: &mut [u64], depth: usize) {
        entries.sort_by(|&a, &b| {
            let ((first, has_longer_key), (second, _)) =
                (self.load_window(a, depth), self.load_window(b, depth));
            if first == second && has_longer_key {
                self.get_sort_key(a)[depth..].cmp(&self.get_sort_key(b)[depth..])
            } else {
                first.cmp(&second)
            }
        });
    }
}

/// Returns the highest `count` set bits of `mask`.
fn keep_highest_bits(mut mask: u128, count: u32) -> u128 {
    for _ in count..mask.count_ones() {
        mask &= mask - 1;
    }
    mask
}

/// Sorts `entries` by their lowest `bits` key bits with a stable LSD radix sort.
fn radix_sort(entries: &mut [u64], scratch: &mut [u64], bits: u32) {
    if entries.len() < MIN_RADIX_SORT_LEN {
        return entries.sort_unstable();
    }
    let get_digit = |entry: u64, digit_index: usize| {
        (entry >> (OFFSET_BITS + DIGIT_BITS * digit_index as u32)) as usize % (1 << DIGIT_BITS)
    };
    let mut counts = [[0u32; 1 << DIGIT_BITS]; DIGIT_COUNT];
    for &entry in entries.iter() {
        for (digit_index, counts) in counts.iter_mut().enumerate() {
            counts[get_digit(entry, digit_index)] += 1;
        }
    }

    let passes = bits.div_ceil(DIGIT_BITS) as usize;
    let (mut to, mut from) = (&mut scratch[..entries.len()], entries);
    for (digit_index, next) in counts.iter_mut().enumerate().take(passes) {
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &entry in from.iter() {
            let slot = &mut next[get_digit(entry, digit_index)];
            to[*slot as usize] = entry;
            *slot += 1;
        }
        (from, to) = (to, from);
    }
    if passes % 2 == 1 {
        to.copy_from_slice(from);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shuffle::record::{MAX_HEADER_LEN, write_record_header};
    use crate::tests::create_seeded_config;

    proptest! {
        #![proptest_config(create_seeded_config(48))]

        #[test]
        fn order_matches_a_stable_comparison_sort(
            fragments in prop::collection::vec(prop::collection::vec(1..=255u8, 0..40), 1..6),
            fragment_indices in prop::collection::vec(prop::collection::vec(0..6usize, 0..9), 0..2500),
        ) {
            let (mut arena, mut expected) = (Vec::new(), Vec::new());
            for fragment_indices in fragment_indices {
                let selected = fragment_indices.iter().flat_map(|index| &fragments[index % fragments.len()]);
                let key: Vec<u8> = selected.copied().chain([0]).collect();
                let mut header = [0; MAX_HEADER_LEN];
                let header_len = write_record_header(&mut header, key.len(), 0);
                let start = arena.len();
                arena.extend(header[..header_len].iter().chain(&key));
                expected.push((key, start));
            }
            arena.extend([0xff; 16]);
            let mut entries: Vec<u64> = expected.iter().map(|(_, start)| *start as u64).collect();
            let mut scratch = entries.clone();
            RecordSorter { arena: &arena, order: Order::Keys }.sort(&mut entries, &mut scratch);
            expected.sort();
            prop_assert!(entries.into_iter().map(get_offset).eq(expected.iter().map(|(_, offset)| *offset)));
        }
    }
}
