//! SIMD searches for the bytes that need quoting or escaping.

use wide::u8x16;

use crate::simd::load::load_short;

/// Whether `bytes` contains any of `needles`.
#[inline]
pub fn contains_any<const N: usize>(bytes: &[u8], needles: [u8; N]) -> bool {
    match_any_byte(bytes, |lanes| {
        needles
            .iter()
            .fold(u8x16::splat(0), |matches, &byte| matches | lanes.simd_eq(u8x16::splat(byte)))
    })
}

/// Whether `bytes` contains a control character, a quote, a backslash or a non-ASCII byte.
#[inline]
pub fn needs_json_escaping(bytes: &[u8]) -> bool {
    match_any_byte(bytes, |lanes| {
        let printable = lanes.max(u8x16::splat(0x20)).min(u8x16::splat(0x7f));
        !lanes.simd_eq(printable)
            | lanes.simd_eq(u8x16::splat(b'"'))
            | lanes.simd_eq(u8x16::splat(b'\\'))
    })
}

/// Whether `predicate` sets a lane for any byte of `bytes`.
#[inline]
fn match_any_byte(bytes: &[u8], predicate: impl Fn(u8x16) -> u8x16) -> bool {
    let matches = |lanes: [u8; 16]| predicate(u8x16::from_array(lanes));
    match bytes.last_chunk::<16>() {
        Some(&last) => {
            let blocks = bytes.as_chunks::<16>().0.iter();
            blocks.fold(matches(last), |found, &block| found | matches(block)).to_bitmask() != 0
        }
        None if bytes.is_empty() => false,
        None => (matches(load_short(bytes)).to_bitmask().trailing_zeros() as usize) < bytes.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_every_byte_at_every_index() {
        for len in 0..50 {
            let mut bytes = vec![b'a'; len];
            assert!(!contains_any(&bytes, [0, b',']) && !needs_json_escaping(&bytes));
            for (index, byte) in (0..len).flat_map(|index| (0..=255).map(move |byte| (index, byte)))
            {
                bytes[index] = byte;
                assert_eq!(contains_any(&bytes, [0, b',']), matches!(byte, 0 | b','));
                assert_eq!(
                    needs_json_escaping(&bytes),
                    matches!(byte, ..0x20 | b'"' | b'\\' | 0x80..)
                );
                bytes[index] = b'a';
            }
        }
    }
}
