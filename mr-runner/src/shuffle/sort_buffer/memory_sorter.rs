//! The shuffle's arena and radix sort, for a task's own key-value pairs.

use mr_core::key::{self, Decoder};
use mr_core::{Buffer, Error, Result};

use super::arena::Arena;

/// Arena offsets have 31 bits.
const MAX_RECORD_BYTES: usize = 1 << 30;

/// A fixed-size buffer that sorts pairs of byte strings by key. The sort is stable.
///
/// It never spills: when it is full, the caller drains it. Take its memory from
/// [`Job::reserve_memory`](crate::Job::reserve_memory).
///
/// ```
/// let mut sorter = mr_runner::MemorySorter::new(1 << 20)?;
/// for (key, value) in [(b"b", b"1"), (b"a", b"2"), (b"b", b"0")] {
///     assert!(sorter.try_push(key, value)?);
/// }
/// let mut sorted = Vec::new();
/// sorter.drain(|key, value| Ok(sorted.extend([key, value].concat())))?;
/// assert_eq!(sorted, b"a2b1b0");
/// # Ok::<(), mr_runner::Error>(())
/// ```
pub struct MemorySorter {
    arena: Arena,
    memory: usize,
    /// Size of the largest record that `arena` accepts, in bytes.
    record_limit: usize,
    scratch: Buffer,
}

impl MemorySorter {
    /// Creates a sorter that uses `memory` bytes, two thirds of them for the pairs. It exceeds them
    /// only to hold a single larger pair.
    pub fn new(memory: usize) -> Result<Self> {
        let record_limit = MAX_RECORD_BYTES.min(memory / 2);
        let arena = Arena::new(memory, record_limit, 1)?;
        Ok(Self { arena, memory, record_limit, scratch: Buffer::default() })
    }

    /// Whether the sorter holds no pair.
    pub fn is_empty(&self) -> bool {
        self.arena.is_empty()
    }

    /// Adds a pair. Returns false, and adds nothing, if the sorter is full, which an empty one
    /// never is. Fails if the pair exceeds 1 GiB.
    #[inline]
    pub fn try_push(&mut self, key: &[u8], value: &[u8]) -> Result<bool> {
        self.scratch.clear();
        // The radix sort requires that no key is a prefix of another.
        key::encode(&key, &mut self.scratch)?;
        let key_len = self.scratch.len();
        self.scratch.append(value);
        let len = self.scratch.len();
        if len > self.record_limit {
            if !self.is_empty() {
                return Ok(false);
            }
            self.raise_record_limit(len)?;
        }
        Ok(self.arena.push(0, &self.scratch.padded()[0..], key_len, len))
    }

    /// Calls `visit` with each key and value in key order, and empties the sorter.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8], &[u8]) -> Result) -> Result {
        self.arena.drain_pairs(|key, value| {
            visit(Decoder::new(key, self.scratch.room(key.len())).read()?, value)
        })
    }

    #[cold]
    fn raise_record_limit(&mut self, len: usize) -> Result {
        if len > MAX_RECORD_BYTES {
            return Err(Error::new(format!(
                "cannot sort a key and value of {len} bytes: the limit is {MAX_RECORD_BYTES}"
            )));
        }
        (self.arena, self.record_limit) = (Arena::new(self.memory, len, 1)?, len);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::tests::create_seeded_config;

    fn generate_bytes() -> impl Strategy<Value = Vec<u8>> {
        let byte = || prop::sample::select(vec![0, 1, b'a', 255]);
        prop_oneof![30 => vec(byte(), 0..4), 1 => vec(byte(), 0..900)]
    }

    proptest! {
        #![proptest_config(create_seeded_config(32))]

        #[test]
        fn each_drain_matches_a_stable_sort(
            pairs in vec((generate_bytes(), generate_bytes()), 0..300),
            memory in prop::sample::select(vec![0, 1000, 1 << 20]),
        ) {
            let mut sorter = MemorySorter::new(memory).unwrap();
            let mut remaining = &pairs[..];
            while !remaining.is_empty() {
                let accepted = remaining.iter().take_while(|it| sorter.try_push(&it.0, &it.1).unwrap());
                let mut expected: Vec<_> = accepted.cloned().collect();
                prop_assert!(!expected.is_empty());
                remaining = &remaining[expected.len()..];
                expected.sort_by(|a, b| a.0.cmp(&b.0));
                let mut actual = Vec::new();
                let collect = |key: &[u8], value: &[u8]| {
                    actual.push((key.to_vec(), value.to_vec()));
                    Ok(())
                };
                sorter.drain(collect).unwrap();
                prop_assert_eq!(actual, expected);
                prop_assert!(sorter.is_empty());
            }
        }
    }
}
