//! SIMD fast paths of the number grammar, for numbers of up to 16 bytes.

use wide::bytemuck::cast;
use wide::{i16x8, i32x8, u8x16, u16x8};

use crate::simd::load::{load_right_aligned, suffix_mask};
use crate::simd::padded_slice::PaddedSlice;

/// Parses an optional sign and decimal digits, as `str::parse` does: nothing else, and no padding.
#[inline]
pub fn parse_int(text: &[u8]) -> Option<i64> {
    parse_short_int(text, PaddedSlice::EMPTY).or_else(|| parse_long_or_signed_int(text))
}

/// As [`parse_int`], for up to 16 bytes without a plus sign. It is faster if `source` contains
/// `text`.
#[inline]
pub(crate) fn parse_short_int(text: &[u8], source: PaddedSlice) -> Option<i64> {
    if !(1..=16).contains(&text.len()) {
        return None;
    }
    convert_digits(source.load_right_aligned(text), text.len())
}

/// Parses up to 16 bytes, with an optional decimal point, as `(mantissa, scale)`.
#[inline(always)]
pub(crate) fn parse_short_decimal(text: &[u8]) -> Option<(i64, u8)> {
    let len = Some(text.len()).filter(|len| (1..=16).contains(len))?;
    let lanes = load_right_aligned(text);
    let points = (lanes.simd_eq(u8x16::splat(b'.')) & suffix_mask(len - 1)).to_bitmask() as u16;
    let Some(scale) = points.checked_ilog2().map(|lane| 15 - lane) else {
        return Some((convert_digits(lanes, len)?, 0));
    };
    // Shift the bytes before the decimal point up one lane, overwriting the point.
    let (shifted, fraction_mask) = (
        cast::<_, u8x16>((u128::from_le_bytes(lanes.to_array()) << 8).to_le_bytes()),
        suffix_mask(scale as usize),
    );
    Some((convert_digits(lanes & fraction_mask | shifted & !fraction_mask, len - 1)?, scale as u8))
}

/// For each length, a mask of the lane that may hold a sign: the first, if a digit can follow it.
const SIGN_LANES: [u8x16; 17] = {
    let (mut masks, mut len) = ([u8x16::ZERO; 17], 2);
    while len <= 16 {
        masks[len] = u8x16::from_array((0xff_u128 << (8 * (16 - len))).to_le_bytes());
        len += 1;
    }
    masks
};

/// Converts the last `len` lanes to an integer; `None` unless they are an optional `-` and digits.
#[inline(always)]
fn convert_digits(lanes: u8x16, len: usize) -> Option<i64> {
    let minus = lanes.simd_eq(u8x16::splat(b'-')) & SIGN_LANES[len];
    // The sign becomes a leading zero, like the lanes before it.
    let digits = (lanes ^ u8x16::splat(b'0')) & suffix_mask(len) & !minus;
    if digits.saturating_add(u8x16::splat(0x7F - 9)).to_bitmask() != 0 {
        std::hint::cold_path();
        return None;
    }
    let pairs: u16x8 = (cast::<_, u16x8>(digits) * u16x8::splat(10 << 8 | 1)) >> 8;
    let fours = cast::<_, i16x8>(pairs).dot(cast([[100_i16, 1]; 4]));
    let fours = i16x8::from_i32x8_saturate(cast::<_, i32x8>([fours; 2]));
    let [eights, _]: [u64; 2] = cast(fours.dot(cast([[10_000_i16, 1]; 4])));
    let magnitude = (u64::from(eights as u32) * 100_000_000 + (eights >> 32)) as i64;
    Some(if minus.to_bitmask() != 0 { -magnitude } else { magnitude })
}

/// Slow path for integers that exceed 16 bytes or start with `+`.
#[cold]
fn parse_long_or_signed_int(text: &[u8]) -> Option<i64> {
    if text.len() <= 16 && !text.starts_with(b"+") {
        return None;
    }
    str::from_utf8(text).ok()?.parse().ok()
}
