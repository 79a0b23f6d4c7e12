//! The layout of a shuffled record, in the sort buffer and in spills.
//!
//! ```text
//! short | key len: u8 | value len: u8 | key | value |          both below 255
//! long  | 255 | key len: u32 | value len: u32 | key | value |
//! ```
//!
//! The header starts with a [`length_prefix`]. Its long form holds both lengths, so that decoding
//! takes one branch.

use std::hint::select_unpredictable;
use std::ops::Range;

use mr_core::length_prefix::{self, LONG_LEN, LONG_MARKER};

/// Maximum size of a record's header, in bytes.
pub const MAX_HEADER_LEN: usize = LONG_LEN;

/// The bytes of a record that determine its sort order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The key only. The sort is stable.
    Keys,
    /// The key and then the value: a secondary sort.
    KeysAndValues,
}

/// The offsets of a record's key, value and end in its buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordSpan {
    pub key: usize,
    pub value: usize,
    pub end: usize,
}

impl RecordSpan {
    /// Reads the header of the record that starts at `start`.
    #[inline]
    pub fn at(bytes: &[u8], start: usize) -> Self {
        let header = &bytes[start..start + 2];
        let (key, key_len, value_len) = match header[0] {
            LONG_MARKER => {
                let prefix = bytemuck::pod_read_unaligned(&bytes[start..][..LONG_LEN]);
                let lens = length_prefix::decode_long(prefix);
                (start + LONG_LEN, lens as u32 as usize, (lens >> 32) as usize)
            }
            _ => (start + 2, header[0] as usize, header[1] as usize),
        };
        Self { key, value: key + key_len, end: key + key_len + value_len }
    }

    /// Offset of the record's header.
    pub fn start(self) -> usize {
        self.key
            - if is_short(self.value - self.key, self.end - self.value) {
                2
            } else {
                MAX_HEADER_LEN
            }
    }

    /// End offset of the sort key, which starts at `key`.
    #[inline]
    pub fn sort_end(self, order: Order) -> usize {
        match order {
            Order::Keys => self.value,
            Order::KeysAndValues => self.end,
        }
    }

    /// The bytes that are compared under `order`.
    #[inline]
    pub fn sort_key(self, bytes: &[u8], order: Order) -> &[u8] {
        &bytes[self.key..self.sort_end(order)]
    }
}

#[inline]
fn is_short(key_len: usize, value_len: usize) -> bool {
    key_len.max(value_len) < LONG_MARKER as usize
}

/// Writes a record's header to the front of `out` and returns its length.
#[inline(always)]
pub fn write_record_header(out: &mut [u8], key_len: usize, value_len: usize) -> usize {
    if is_short(key_len, value_len) {
        out[..2].copy_from_slice(&[key_len as u8, value_len as u8]);
        return 2;
    }
    let lens = key_len as u64 | (value_len as u64) << 32;
    out[..LONG_LEN].copy_from_slice(&length_prefix::encode_long(lens));
    LONG_LEN
}

/// The first 16 bytes of a key, zero-padded, as a big-endian integer. No encoded key is a prefix of
/// another, so padding never makes different keys equal.
///
/// It is stored as two halves because the compiler selects between two `u128`s with a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyPrefix {
    pub high: u64,
    pub low: u64,
}

impl KeyPrefix {
    /// Loads the prefix of `bytes[key]`. `bytes` must extend at least 16 bytes past `key`.
    #[inline]
    pub fn of(bytes: &[u8], key: Range<usize>) -> Self {
        const MASKS: [[u64; 2]; 17] = {
            let (mut masks, mut len) = ([[0; 2]; 17], 1);
            while len <= 16 {
                let mask = u128::MAX << (128 - 8 * len);
                masks[len] = [(mask >> 64) as u64, mask as u64];
                len += 1;
            }
            masks
        };
        let start = key.start.min(key.end);
        let (halves, mask) = (bytes[start..][..16].as_chunks().0, MASKS[(key.end - start).min(16)]);
        let half = |index: usize| u64::from_be_bytes(halves[index]) & mask[index];
        Self { high: half(0), low: half(1) }
    }

    /// `self < other`, without a branch.
    #[inline]
    pub fn precedes(self, other: Self) -> bool {
        (self.high < other.high) | (self.high == other.high) & (self.low < other.low)
    }

    /// Returns the minimum and the maximum, without a branch.
    #[inline]
    pub fn ordered(self, other: Self) -> (Self, Self) {
        let select = |a: Self, b: Self| Self {
            high: select_unpredictable(self.precedes(other), a.high, b.high),
            low: select_unpredictable(self.precedes(other), a.low, b.low),
        };
        (select(self, other), select(other, self))
    }

    /// Length of the common prefix of `self` and `other`, in bytes.
    #[inline(always)]
    pub fn common_prefix_len(self, other: Self) -> usize {
        (self.bits() ^ other.bits()).leading_zeros() as usize / 8
    }

    /// The prefix as one integer.
    #[inline]
    pub fn bits(self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.low)
    }
}

/// Length of the common prefix of `a` and `b`, in bytes.
pub fn common_prefix_len(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
