//! A list of byte strings.
//!
//! ```text
//! | length prefix of (length + 1) | bytes |    for each string; the prefix 0 ends the list
//! ```

use mr_core::{Buffer, length_prefix};

pub const END_MARKER: u8 = 0;

/// The encoded values of one key, in input order. Iteration stops at corrupt data.
#[derive(Clone, Copy, Debug, Default)]
pub struct ValueList<'a>(&'a [u8]);

impl<'a> ValueList<'a> {
    /// The values that [`push`](Self::push) wrote to `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Appends a value to a list.
    #[inline(always)]
    pub fn push(value: &[u8], list: &mut Buffer) {
        length_prefix::push(value.len() + 1, list);
        list.append(value);
    }

    /// The encoding of the remaining values.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Whether the iterator is exhausted.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.first().is_none_or(|&first| first == END_MARKER)
    }
}

impl<'a> Iterator for ValueList<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (prefix, rest) = length_prefix::split(self.0)?;
        let (value, rest) = rest.split_at_checked(prefix.checked_sub(1)?)?;
        self.0 = rest;
        Some(value)
    }
}
