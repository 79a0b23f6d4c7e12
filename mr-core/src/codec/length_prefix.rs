//! The length prefix of a byte string, as stored in record files, spills and cached tables.
//!
//! ```text
//! | length: u8, 0..=254 |    or    | 255 | length: u64, little-endian |
//! ```
//!
//! ```
//! use mr_core::{Buffer, length_prefix};
//!
//! let mut buffer = Buffer::default();
//! length_prefix::push(3, &mut buffer);
//! buffer.append(b"abcd");
//! assert_eq!(length_prefix::split_bytes(&buffer), Some((&b"abc"[..], &b"d"[..])));
//! ```

use crate::Buffer;

/// The first byte of the long form. Any smaller byte is itself the length.
pub const LONG_MARKER: u8 = u8::MAX;
/// Size of the long form, in bytes.
pub const LONG_LEN: usize = 9;

/// Encodes `len` in the long form.
#[inline]
pub fn encode_long(len: u64) -> [u8; LONG_LEN] {
    let mut prefix = [LONG_MARKER; LONG_LEN];
    prefix[1..].copy_from_slice(&len.to_le_bytes());
    prefix
}

/// Decodes a prefix in the long form.
#[inline]
pub fn decode_long([_, len @ ..]: [u8; LONG_LEN]) -> u64 {
    u64::from_le_bytes(len)
}

/// Appends the prefix for `len` to `out`, in the shortest form.
#[inline]
pub fn push(len: usize, out: &mut Buffer) {
    if len < usize::from(LONG_MARKER) {
        out.push(len as u8);
    } else {
        out.append(&encode_long(len as u64));
    }
}

/// Returns the length at the start of `bytes` and the bytes after it; `None` if it is truncated.
#[inline(always)]
pub fn split(bytes: &[u8]) -> Option<(usize, &[u8])> {
    match bytes.split_first()? {
        (&LONG_MARKER, _) => {
            let (prefix, rest) = bytes.split_first_chunk()?;
            Some((decode_long(*prefix).try_into().ok()?, rest))
        }
        (&len, rest) => Some((len.into(), rest)),
    }
}

/// Returns the length-prefixed string at the start of `bytes` and the bytes after it; `None` if it
/// is truncated.
#[inline(always)]
pub fn split_bytes(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = split(bytes)?;
    rest.split_at_checked(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_round_trip_and_truncation_is_detected() {
        for (len, prefix_len) in [(0, 1), (254, 1), (255, 9), (256, 9), (usize::MAX, 9)] {
            let mut buffer = Buffer::default();
            push(len, &mut buffer);
            assert_eq!((buffer.len(), split(&buffer)), (prefix_len, Some((len, &[][..]))));
            assert_eq!(split(&buffer[..prefix_len - 1]), None);
            assert_eq!(split_bytes(&buffer).is_some(), len == 0);
        }
    }
}
