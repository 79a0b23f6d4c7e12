//! The key of a number of any type and length.
//!
//! ```text
//! 10 + n   2 × integer part + (1 if there is a fraction), in n bytes   [fraction]     below 2^63
//! 19       the number of integer digits, as an integer key             digits         from 2^63
//! 1A       infinity
//! 1B       NaN
//!
//! fraction   digits                                          from 0.01
//!            00, the negated count of leading zeros, digits  below 0.01
//! digits     a byte for each pair: 2 × pair + 1, or 2 × pair for the last, which is not 0
//! ```
//!
//! The tag of a negative number is mirrored at 10, and its other bytes are inverted.

use std::io::Write;

use crate::number::decimal::POWERS_OF_TEN;
use crate::number::grammar::{DecimalLiteral, scan_number};
use crate::number::integer::parse_short_decimal;
use crate::{Buffer, Decimal, Number, key};

const ZERO_TAG: u8 = 0x10;
/// Distances of tags from `ZERO_TAG`.
const LARGE: u8 = 9;
const INFINITY: u8 = 10;
const NAN: u8 = 11;
/// Precedes a fraction below 0.01.
const SMALL_FRACTION: u8 = 0;

/// The largest scale whose power of ten, with one more digit, fits in a `u64`.
const MAX_FAST_SCALE: u8 = 18;
/// A decoded number with more zeros than this next to its digits is written with an exponent.
const MAX_PADDING_ZEROS: i64 = 38;

/// Appends the number `units / 10^scale`.
#[inline(always)]
pub(super) fn encode_scaled(units: i64, scale: u8, out: &mut Buffer) {
    if scale == 0 && units != i64::MIN {
        return encode_integer_part(units < 0, 2 * units.unsigned_abs(), out);
    }
    encode_with_fraction(units, scale, out);
}

/// Appends the inverted key of `integer`, which is not `i64::MIN`. The key of its negation has the
/// same bytes after the tag.
#[inline(always)]
pub(super) fn encode_inverted_integer(integer: i64, out: &mut Buffer) {
    let (start, doubled) = (out.len(), 2 * integer.unsigned_abs());
    encode_integer_part(integer >= 0, doubled, out);
    out[start] = !get_tag(integer < 0, (out.len() - start - 1) as u8);
}

fn encode_with_fraction(units: i64, scale: u8, out: &mut Buffer) {
    if units == i64::MIN || scale > MAX_FAST_SCALE {
        return encode_wide_decimal(Decimal::from_units(units, scale), out);
    }
    let (magnitude, unit) = (units.unsigned_abs(), POWERS_OF_TEN[usize::from(scale)] as u64);
    let (integer, fraction) = (magnitude / unit, magnitude % unit);
    encode_integer_part(units < 0, 2 * integer + u64::from(fraction != 0), out);
    let Some(log) = fraction.checked_ilog10() else { return };
    let (start, zero_count) = (out.len(), u32::from(scale) - 1 - log);
    let digit_count = if zero_count < 2 { scale.into() } else { log + 1 };
    encode_zero_count(zero_count.into(), out);
    // The pairs are produced last to first, by constant divisions.
    let mut rest = if digit_count % 2 == 1 { 10 * fraction } else { fraction };
    let mut pair_count = digit_count.div_ceil(2) as usize;
    while rest.is_multiple_of(100) {
        (rest, pair_count) = (rest / 100, pair_count - 1);
    }
    for (index, byte) in out.room(pair_count).iter_mut().rev().enumerate() {
        *byte = 2 * (rest % 100) as u8 + u8::from(index > 0);
        rest /= 100;
    }
    out.advance(pair_count);
    invert_if(units < 0, &mut out[start..]);
}

#[inline]
pub(super) fn encode_decimal(decimal: Decimal, out: &mut Buffer) {
    match decimal.to_units() {
        Some((units, scale)) => encode_scaled(units, scale, out),
        None => encode_wide_decimal(decimal, out),
    }
}

#[inline(never)]
fn encode_wide_decimal(decimal: Decimal, out: &mut Buffer) {
    let ((mantissa, scale), mut buffer) = (decimal.parts(), std::fmt::NumBuffer::new());
    let integer = mantissa.unsigned_abs().format_into(&mut buffer).as_bytes();
    let exponent = Some(-i64::from(scale));
    encode_literal(
        DecimalLiteral { is_negative: mantissa < 0, integer, fraction: &[], exponent },
        out,
    );
}

/// Appends the shortest decimal that reads back as `float`.
#[inline]
pub(super) fn encode_f64(float: f64, out: &mut Buffer) {
    match Decimal::from_f64(float) {
        Some(decimal) => encode_decimal(decimal, out),
        None if float.is_nan() => out.push(ZERO_TAG + NAN),
        None => encode_infinity(float < 0.0, out),
    }
}

/// Like [`encode_f64`]. The shortest decimal of an `f32` may be shorter than that of the same `f64`.
pub(super) fn encode_f32(float: f32, out: &mut Buffer) {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(float).as_bytes();
    match parse_short_decimal(text) {
        Some((units, scale)) => encode_scaled(units, scale, out),
        None => encode_text(text, out),
    }
}

/// Appends the number that `text` represents. Any other text is NaN.
pub(super) fn encode_text(text: &[u8], out: &mut Buffer) {
    match scan_number(text) {
        Some(Number::Finite(literal)) => encode_literal(literal, out),
        Some(Number::NegativeInfinity) => encode_infinity(true, out),
        Some(Number::Infinity) => encode_infinity(false, out),
        Some(Number::NaN) | None => out.push(ZERO_TAG + NAN),
    }
}

pub(super) fn encode_infinity(is_negative: bool, out: &mut Buffer) {
    out.push(get_tag(is_negative, INFINITY));
}

fn encode_literal(literal: DecimalLiteral, out: &mut Buffer) {
    let significand = literal.to_significand();
    let mut digits = significand.iter_digits().map(|digit| digit - b'0').peekable();
    if digits.peek().is_none() {
        return out.push(ZERO_TAG);
    }
    let (is_negative, point) = (literal.is_negative, significand.point);
    let mut fraction = digits.clone();
    let append_digit =
        |sum: i64, _| sum.checked_mul(10)?.checked_add(fraction.next().unwrap_or(0).into());
    let start;
    if let Some(integer) = (0..point).try_fold(0, append_digit) {
        let has_fraction = fraction.peek().is_some();
        encode_integer_part(is_negative, 2 * integer as u64 + u64::from(has_fraction), out);
        start = out.len();
        if has_fraction {
            let mut zero_count = point.min(0).saturating_neg();
            while fraction.next_if_eq(&0).is_some() {
                zero_count += 1;
            }
            encode_zero_count(zero_count, out);
            encode_digits((zero_count == 1).then_some(0).into_iter().chain(fraction), out);
        }
    } else {
        out.push(get_tag(is_negative, LARGE));
        start = out.len();
        _ = key::encode(&point, out);
        encode_digits(digits, out);
    }
    invert_if(is_negative, &mut out[start..]);
}

/// `doubled` is twice the magnitude of the integer part, plus one if a fraction follows.
#[inline(always)]
fn encode_integer_part(is_negative: bool, doubled: u64, out: &mut Buffer) {
    let zero_byte_count = doubled.leading_zeros() / 8;
    let len = 8 - zero_byte_count as u8;
    let body = (doubled ^ u64::from(is_negative).wrapping_neg()).wrapping_shl(8 * zero_byte_count);
    let output = out.room(9);
    output[0] = get_tag(is_negative, len);
    output[1..].copy_from_slice(&body.to_be_bytes());
    out.advance(1 + usize::from(len));
}

#[inline]
fn encode_zero_count(zero_count: i64, out: &mut Buffer) {
    if zero_count >= 2 {
        // Encoding integers cannot fail.
        out.push(SMALL_FRACTION);
        _ = key::encode(&-zero_count, out);
    }
}

fn encode_digits(mut digits: impl Iterator<Item = u8>, out: &mut Buffer) {
    while let Some(tens) = digits.next() {
        out.push(2 * (10 * tens + digits.next().unwrap_or(0)) + 1);
    }
    if let Some(last) = out.last_mut() {
        *last -= 1;
    }
}

#[inline(always)]
fn get_tag(is_negative: bool, distance: u8) -> u8 {
    if is_negative { ZERO_TAG - distance } else { ZERO_TAG + distance }
}

#[inline]
pub(super) fn invert_if(is_negative: bool, bytes: &mut [u8]) {
    if is_negative {
        bytes.iter_mut().for_each(|byte| *byte = !*byte);
    }
}

/// Whether `tag` is the first byte of a number.
#[inline]
pub(super) fn is_number_tag(tag: u8) -> bool {
    (ZERO_TAG - INFINITY..=ZERO_TAG + NAN).contains(&tag)
}

/// A number that [`decode`] has read.
pub(super) enum DecodedNumber {
    Integer(i64),
    /// The number's shortest text is in the buffer.
    Text,
}

/// Consumes a number from `key`. Returns `None` if the key is corrupt.
#[inline]
pub(super) fn decode(key: &mut &[u8], text: &mut Buffer) -> Option<DecodedNumber> {
    let tag = *key.split_off_first()?;
    let (is_negative, distance) = (tag < ZERO_TAG, tag.abs_diff(ZERO_TAG));
    let mask = u8::from(is_negative).wrapping_neg();
    let mut doubled = 0;
    if distance < LARGE {
        let body = key.split_off(..distance.into())?;
        doubled = body.iter().fold(0, |sum, byte| sum << 8 | u64::from(byte ^ mask));
        if doubled.is_multiple_of(2) {
            let magnitude = (doubled / 2) as i64;
            return Some(DecodedNumber::Integer(if is_negative { -magnitude } else { magnitude }));
        }
    }
    text.clear();
    text.append(if is_negative { b"-" } else { b"" });
    match distance {
        ..LARGE => format_with_fraction(doubled / 2, key, mask, text)?,
        LARGE => format_large(key, mask, text)?,
        INFINITY => text.append(b"inf"),
        NAN => text.append(b"NaN"),
        _ => return None,
    }
    Some(DecodedNumber::Text)
}

fn format_with_fraction(integer: u64, key: &mut &[u8], mask: u8, text: &mut Buffer) -> Option<()> {
    let mut zero_count = 0;
    if key.first()? ^ mask == SMALL_FRACTION {
        key.split_off_first();
        zero_count = decode_count(key, mask)?.checked_neg()?;
    }
    let has_exponent = integer == 0 && zero_count > MAX_PADDING_ZEROS;
    write!(text, "{integer}.").ok()?;
    if !has_exponent {
        (0..zero_count).for_each(|_| text.push(b'0'));
    }
    decode_digits(key, mask, text)?;
    if has_exponent { write!(text, "e-{zero_count}").ok() } else { Some(()) }
}

fn format_large(key: &mut &[u8], mask: u8, text: &mut Buffer) -> Option<()> {
    let (point, start) = (decode_count(key, mask)?, text.len());
    decode_digits(key, mask, text)?;
    match point.checked_sub((text.len() - start) as i64)? {
        ..0 => {
            let point = start + usize::try_from(point).ok()?;
            text.push(b'.');
            text[point..].rotate_right(1);
        }
        zero_count @ 0..=MAX_PADDING_ZEROS => (0..zero_count).for_each(|_| text.push(b'0')),
        exponent => write!(text, "e{exponent}").ok()?,
    }
    Some(())
}

fn decode_count(key: &mut &[u8], mask: u8) -> Option<i64> {
    let mut decoder = key::Decoder::new(key, &mut []);
    let count = match mask {
        0 => decoder.read().ok()?,
        _ => decoder.read::<key::Desc<i64>>().ok()?.0,
    };
    *key = decoder.rest();
    Some(count)
}

fn decode_digits(key: &mut &[u8], mask: u8, text: &mut Buffer) -> Option<()> {
    loop {
        let byte = key.split_off_first()? ^ mask;
        let (pair, is_last) = (byte / 2, byte.is_multiple_of(2));
        text.push(b'0' + pair / 10);
        if !is_last || !pair.is_multiple_of(10) {
            text.push(b'0' + pair % 10);
        }
        if is_last {
            return Some(());
        }
    }
}
