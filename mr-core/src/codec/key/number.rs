//! The order-preserving encoding of numbers.
//!
//! ```text
//! 0 ..= 111      80 + n
//! 112 and up     EF + length, then that many bytes, big-endian
//! below 0        the encoding of !n with every bit inverted
//! ```

use std::hint::select_unpredictable;

use crate::Buffer;
use crate::simd::load::load_u64;

/// The tag of zero.
const ZERO_TAG: u8 = 0x80;
/// The largest tag that holds the value itself. Larger tags hold the number of following bytes.
const MAX_INLINE_TAG: u8 = 0xEF;

/// Appends `magnitude`, or `!magnitude` as a negative number if `sign` is all ones.
#[inline(always)]
pub(super) fn encode(magnitude: u64, sign: u64, out: &mut Buffer) {
    let is_small = magnitude <= u64::from(MAX_INLINE_TAG - ZERO_TAG);
    let leading_zero_bytes = (magnitude | 1).leading_zeros() / 8;
    let len = 8 - leading_zero_bytes as u8;
    let tag = select_unpredictable(
        is_small,
        ZERO_TAG.wrapping_add(magnitude as u8),
        MAX_INLINE_TAG + len,
    );
    let output = out.room(9);
    output[0] = tag ^ sign as u8;
    output[1..].copy_from_slice(&((magnitude ^ sign) << (8 * leading_zero_bytes)).to_be_bytes());
    out.advance(select_unpredictable(is_small, 1, 1 + usize::from(len)));
}

/// [`encode`] for 128 bits.
#[inline]
pub(super) fn encode_u128(magnitude: u128, sign: u128, out: &mut Buffer) {
    if let Ok(narrow) = u64::try_from(magnitude) {
        return encode(narrow, sign as u64, out);
    }
    let leading_zero_bytes = magnitude.leading_zeros() as usize / 8;
    out.push((MAX_INLINE_TAG + (16 - leading_zero_bytes as u8)) ^ sign as u8);
    out.append(&(magnitude ^ sign).to_be_bytes()[leading_zero_bytes..]);
}

/// Consumes an integer from `bytes`, which are XORed with `invert_mask`. Returns its magnitude, as
/// passed to [`encode`], and whether it is negative.
#[inline(always)]
pub(super) fn decode(bytes: &mut &[u8], invert_mask: u8) -> Option<(u128, bool)> {
    let first = *bytes.first()?;
    let inverted = u64::from(first < ZERO_TAG).wrapping_neg();
    let tag = first ^ inverted as u8;
    let len = usize::from(tag.saturating_sub(MAX_INLINE_TAG));
    let (number, rest) = bytes.split_at_checked(1 + len)?;
    let magnitude = if len <= 8 {
        let body = load_u64(&number[len.min(1)..]) ^ inverted;
        let body = body.swap_bytes().wrapping_shr(64 - 8 * len as u32);
        select_unpredictable(len == 0, u64::from(tag - ZERO_TAG), body).into()
    } else {
        number[1..].iter().fold(0, |sum, byte| sum << 8 | u128::from(byte ^ inverted as u8))
    };
    *bytes = rest;
    Some((magnitude, first ^ invert_mask < ZERO_TAG))
}

/// Maps a float to an integer with the same order.
#[inline]
pub(super) fn float_to_bits(float: f64) -> u64 {
    // Adding zero turns -0.0 into 0.0. The sign and payload of `f64::NAN` are unspecified.
    let bits = if float.is_nan() { 0x7FF8 << 48 } else { (float + 0.0).to_bits() };
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

/// The inverse of [`float_to_bits`].
#[inline]
pub(super) fn float_from_bits(bits: u64) -> f64 {
    f64::from_bits(bits ^ ((!bits as i64 >> 63) as u64 | 1 << 63))
}
