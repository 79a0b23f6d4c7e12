//! A batch of extracted keys and values. Batching avoids store-forwarding stalls, and lets the
//! cache misses of consecutive rows overlap.

use std::ops::Range;

use mr_core::simd::PaddedSlice;
use mr_core::{Buffer, Output, Result, Row};

use super::semantics::JoinSemantics;
use super::{RawJoiner, format_counter_name};
use crate::shuffle::record::KeyPrefix;

const MAX_ROWS: usize = 256;
const MAX_BYTES: usize = 64 << 10;

/// The keys and values of some rows of one input. No key is NULL.
#[derive(Clone)]
pub struct KeyValueBatch {
    semantics: JoinSemantics,
    pub input: usize,
    needs_values: bool,
    keys: Buffer,
    values: Buffer,
    /// The end offsets of each row's key and value.
    ends: Vec<(usize, usize)>,
    null_count: u64,
}

impl KeyValueBatch {
    pub fn new(semantics: JoinSemantics, input: usize) -> Self {
        let (keys, values, ends) = Default::default();
        Self {
            semantics,
            input,
            needs_values: semantics.needs_rows(input),
            keys,
            values,
            ends,
            null_count: 0,
        }
    }

    /// Adds a row, with `tag` after its value. Returns false for a row with a NULL key, which is
    /// written immediately if its input is preserved.
    #[inline(always)]
    pub fn add(
        &mut self,
        joiner: &mut impl RawJoiner,
        row: Row,
        tag: Option<u8>,
        out: &mut Output,
    ) -> Result<bool> {
        let value = self.needs_values.then_some(&mut self.values);
        match joiner.split(self.input, row, &mut self.keys, value) {
            Ok(true) => {
                tag.inspect(|&tag| self.values.push(tag));
                self.ends.push((self.keys.len(), self.values.len()));
                Ok(true)
            }
            other => self.handle_keyless_row(joiner, other, out).map(|()| false),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= MAX_ROWS || self.keys.len() + self.values.len() >= MAX_BYTES
    }

    /// Returns the buffer that [`keys`](Self::keys) borrows from.
    #[inline]
    pub fn padded_keys(&self) -> PaddedSlice<'_> {
        self.keys.as_padded_slice()
    }

    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        split_at_ends(&self.keys, self.ends.iter().map(|end| end.0))
    }

    #[inline]
    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        split_at_ends(&self.values, self.ends.iter().map(|end| end.1))
    }

    #[inline]
    pub fn key(&self, row: usize) -> &[u8] {
        let start = row.checked_sub(1).map_or(0, |previous| self.ends[previous].0);
        &self.keys[start..self.ends[row].0]
    }

    /// Returns the prefix of the key at these offsets in [`padded_keys`](Self::padded_keys).
    #[inline]
    pub fn load_key_prefix(&self, key: Range<usize>) -> KeyPrefix {
        KeyPrefix::of(self.keys.padded(), key)
    }

    #[inline(always)]
    pub fn get_values(&self, rows: Range<usize>) -> BatchValues<'_> {
        let start = rows.start.checked_sub(1).map_or(0, |previous| self.ends[previous].1);
        BatchValues { values: &self.values, start, ends: &self.ends[rows] }
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.values.clear();
        self.ends.clear();
    }

    /// Counts the rows that had a NULL key.
    pub fn report_null_count(&self, out: &mut Output) {
        out.count(&format_counter_name(self.input, "null"), self.null_count);
    }

    /// Handles a row with a NULL key or an error, and removes its bytes from the batch.
    #[inline(never)]
    fn handle_keyless_row(
        &mut self,
        joiner: &mut impl RawJoiner,
        split: Result<bool>,
        out: &mut Output,
    ) -> Result {
        let (key, value) = self.ends.last().copied().unwrap_or_default();
        let result = split.and_then(|_| {
            self.null_count += 1;
            match self.semantics.is_preserved(self.input) {
                true => {
                    self.semantics.write_unmatched(joiner, self.input, &self.values[value..], out)
                }
                false => Ok(()),
            }
        });
        self.keys.truncate(key);
        self.values.truncate(value);
        result
    }
}

/// Iterates over the values of consecutive rows.
#[derive(Clone, Default)]
pub struct BatchValues<'b> {
    values: &'b [u8],
    start: usize,
    ends: &'b [(usize, usize)],
}

impl BatchValues<'_> {
    #[inline]
    pub fn count_rows(&self) -> u64 {
        self.ends.len() as u64
    }
}

impl<'b> Iterator for BatchValues<'b> {
    type Item = &'b [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'b [u8]> {
        let &(_, end) = self.ends.split_off_first()?;
        Some(&self.values[std::mem::replace(&mut self.start, end)..end])
    }
}

#[inline]
fn split_at_ends(bytes: &[u8], ends: impl Iterator<Item = usize>) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end)..end])
}
