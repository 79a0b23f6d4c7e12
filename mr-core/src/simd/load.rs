//! Loads and compares short slices with overlapping loads that stay inside the slice.

use std::hint::select_unpredictable;

use wide::bytemuck::cast;
use wide::u8x16;

/// Returns the first 16 bytes of `bytes`, padded with zeros. It makes no call, and distinguishes
/// only lengths below 8 from the others.
#[inline]
pub fn load_short(bytes: &[u8]) -> [u8; 16] {
    let (low, high) = if bytes.len() < 8 {
        (load_u64(bytes), 0)
    } else {
        let len = bytes.len().min(16);
        let load = |offset| u64::from_le_bytes(*get_array(bytes, offset));
        (load(0), load(len - 8).unbounded_shr(128 - 8 * len as u32))
    };
    cast([low.to_le(), high.to_le()])
}

/// Returns the first 8 bytes of `bytes`, padded with zeros, as a little-endian integer. It does not
/// branch on a nonzero length.
#[inline(always)]
pub(crate) fn load_u64(bytes: &[u8]) -> u64 {
    let bytes = &bytes[..bytes.len().min(8)];
    let Some(&first_byte) = bytes.first() else { return 0 };
    let bit_len = 8 * bytes.len() as u32;
    let first_u32 = u32::from_le_bytes(load_or_zero(bytes, false));
    let last_u32 = u32::from_le_bytes(load_or_zero(bytes, true));
    let last_u16 = u16::from_le_bytes(load_or_zero(bytes, true));
    u64::from(first_byte)
        | u64::from(first_u32)
        | u64::from(last_u32).wrapping_shl(bit_len.wrapping_sub(32))
        | u64::from(last_u16).wrapping_shl(bit_len.wrapping_sub(16))
}

/// Returns the first `N` bytes, or the last if `from_end`, or zeros if `bytes` has fewer than `N`.
#[inline]
fn load_or_zero<const N: usize>(bytes: &[u8], from_end: bool) -> [u8; N] {
    let zeros = const { &[0; N] };
    let start = if from_end { bytes.as_ptr_range().end.wrapping_sub(N) } else { bytes.as_ptr() };
    // SAFETY: `start` is selected only if `N` bytes of `bytes` begin there.
    unsafe { *select_unpredictable(bytes.len() >= N, start, zeros.as_ptr()).cast() }
}

/// Loads 1 to 16 bytes into the last lanes. The other lanes are unspecified.
#[inline]
pub(crate) fn load_right_aligned(bytes: &[u8]) -> u8x16 {
    let shift = (8 * bytes.len() as u32).wrapping_neg();
    let (low, high) = if bytes.len() < 8 {
        (0, load_u64(bytes).wrapping_shl(shift))
    } else {
        let load = |offset| u64::from_le_bytes(*get_array(bytes, offset));
        (load(0).wrapping_shl(shift), load(bytes.len() - 8))
    };
    cast([low.to_le(), high.to_le()])
}

/// Returns `bytes[offset..offset + N]`.
#[inline]
pub(super) fn get_array<const N: usize>(bytes: &[u8], offset: usize) -> &[u8; N] {
    &bytes[offset..offset + N].as_chunks().0[0]
}

/// Returns the offsets of four overlapping `WIDTH`-byte windows that cover `len` bytes exactly.
/// `len` must be at most `4 * WIDTH`. If it is below `WIDTH`, all offsets are 0.
#[inline]
pub(super) fn window_offsets<const WIDTH: usize>(len: usize) -> [usize; 4] {
    let last = len.saturating_sub(WIDTH);
    [0, last.min(WIDTH), last.min(2 * WIDTH), last]
}

/// Returns a mask that selects the first `lane_count` of 16 lanes.
#[inline]
pub(super) fn prefix_mask(lane_count: usize) -> u8x16 {
    load_mask(32 - lane_count)
}

/// Returns a mask that selects the last `lane_count` of 16 lanes.
#[inline]
pub(crate) fn suffix_mask(lane_count: usize) -> u8x16 {
    load_mask(lane_count)
}

#[inline]
fn load_mask(offset: usize) -> u8x16 {
    const MASKS: [[u8; 16]; 3] = [[0; 16], [0xff; 16], [0; 16]];
    u8x16::from_array(*get_array(MASKS.as_flattened(), offset))
}

/// Returns `a == b`, without a call to `memcmp` for slices of up to 64 bytes.
#[inline]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    let xor_u64 = |offset| {
        u64::from_ne_bytes(*get_array(a, offset)) ^ u64::from_ne_bytes(*get_array(b, offset))
    };
    let xor_vector = |offset| {
        u8x16::from_array(*get_array(a, offset)) ^ u8x16::from_array(*get_array(b, offset))
    };
    match a.len() {
        len if len != b.len() => false,
        len @ 8..16 => xor_u64(0) | xor_u64(len - 8) == 0,
        ..8 => {
            a.first() == b.first()
                && load_or_zero::<2>(a, true) == load_or_zero(b, true)
                && load_or_zero::<4>(a, true) == load_or_zero(b, true)
                && load_or_zero::<4>(a, false) == load_or_zero(b, false)
        }
        len @ 16..=32 => xor_vector(0) | xor_vector(len - 16) == u8x16::ZERO,
        len @ 33..=64 => {
            xor_vector(0) | xor_vector(16) | xor_vector(len - 32) | xor_vector(len - 16)
                == u8x16::ZERO
        }
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn same_bytes_detects_a_difference_at_every_index() {
        for len in 0..70 {
            assert!(same_bytes(&vec![7; len], &vec![7; len]));
            assert!(!same_bytes(&vec![0; len], &vec![0; len + 1]));
            for index in 0..len {
                let mut modified = vec![7; len];
                modified[index] = 8;
                assert!(!same_bytes(&vec![7; len], &modified), "index {index}, length {len}");
            }
        }
    }

    #[test]
    fn loads_match_a_zero_padded_copy_at_every_length() {
        let source: Vec<u8> = (200..240).collect();
        for len in 0..source.len() {
            let (bytes, loaded_len) = (&source[..len], len.min(16));
            let mut expected = [0; 16];
            expected[..loaded_len].copy_from_slice(&bytes[..loaded_len]);
            assert_eq!(load_short(bytes), expected);
            assert_eq!(load_u64(bytes).to_le_bytes(), expected[..8]);
            if (1..=16).contains(&len) {
                assert_eq!(load_right_aligned(bytes).as_array()[16 - len..], *bytes);
            }
        }
    }
}
