//! Formatting of integers and decimals. Integers are written directly into a buffer, eight digits
//! at a time and without a branch on the digit count; the `itoa` crate plus a copy takes twice as
//! long.

use std::fmt::{self, NumBuffer};

use super::decimal::POWERS_OF_TEN;
use crate::Buffer;

const TEN_POW_8: u64 = 100_000_000;
const ASCII_ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
/// Capacity for any integer, one more byte, and the excess of its word-sized stores.
const MAX_INTEGER_BYTES: usize = 32;

/// The digits of each number below 10,000: one per byte, most significant in the lowest byte.
static FOUR_DIGIT_TABLE: [u32; 10_000] = {
    let (mut table, mut number) = ([0; 10_000], 0);
    while number < 10_000 {
        table[number as usize] = (number / 1000)
            | (number / 100 % 10) << 8
            | (number / 10 % 10) << 16
            | (number % 10) << 24;
        number += 1;
    }
    table
};

/// Appends an integer to `out`.
#[inline]
pub fn push_integer(is_negative: bool, magnitude: u64, out: &mut Buffer) {
    let len = format_integer(is_negative, magnitude, out.room(MAX_INTEGER_BYTES));
    out.advance(len);
}

/// Writes an integer to `out_bytes`, which must hold [`MAX_INTEGER_BYTES`], and returns its length.
#[inline(always)]
pub fn format_integer(is_negative: bool, magnitude: u64, out_bytes: &mut [u8]) -> usize {
    out_bytes[0] = b'-';
    let mut len = usize::from(is_negative);
    if magnitude < TEN_POW_8 {
        len += write_leading_digits(magnitude, &mut out_bytes[len..]);
    } else if magnitude < TEN_POW_8 * TEN_POW_8 {
        len += write_leading_digits(magnitude / TEN_POW_8, &mut out_bytes[len..]);
        out_bytes[len..][..8]
            .copy_from_slice(&(to_eight_digits(magnitude % TEN_POW_8) | ASCII_ZEROS).to_le_bytes());
        len += 8;
    } else {
        len += write_long_integer(magnitude, &mut out_bytes[len..]).min(20);
    }
    len
}

/// Appends `number`, padded with zeros to at least `min_width` digits.
#[inline(always)]
pub fn push_padded_integer(number: u64, min_width: usize, out: &mut Buffer) {
    let digits = to_eight_digits(number % TEN_POW_8);
    let unused_bits = 64_usize.wrapping_sub(8 * min_width);
    if number >= TEN_POW_8 || unused_bits >= 64 || digits.trailing_zeros() < unused_bits as u32 {
        return push_long_padded_integer(number, min_width, out);
    }
    out.room(8).copy_from_slice(&((digits | ASCII_ZEROS) >> unused_bits).to_le_bytes());
    out.advance(min_width);
}

#[inline(never)]
fn push_long_padded_integer(number: u64, min_width: usize, out: &mut Buffer) {
    let digit_count = number.checked_ilog10().unwrap_or(0) as usize + 1;
    (digit_count..min_width).for_each(|_| out.push(b'0'));
    push_integer(false, number, out);
}

/// Writes up to eight digits without leading zeros, and returns their count.
#[inline(always)]
fn write_leading_digits(number: u64, out_bytes: &mut [u8]) -> usize {
    write_digits(to_eight_digits(number), out_bytes)
}

/// Like [`write_leading_digits`], for a result of [`to_eight_digits`].
#[inline(always)]
fn write_digits(digits: u64, out_bytes: &mut [u8]) -> usize {
    let zero_count = (digits | 1 << 56).trailing_zeros() / 8;
    out_bytes[..8].copy_from_slice(&((digits | ASCII_ZEROS) >> (8 * zero_count)).to_le_bytes());
    8 - zero_count as usize
}

#[cold]
fn write_long_integer(number: u64, out_bytes: &mut [u8]) -> usize {
    let mut buffer = NumBuffer::new();
    let digits = number.format_into(&mut buffer).as_bytes();
    out_bytes[..digits.len()].copy_from_slice(digits);
    digits.len()
}

/// The eight digits of `number`: one per byte, most significant in the lowest byte.
#[inline(always)]
fn to_eight_digits(number: u64) -> u64 {
    let (high, low) = (number as u32 / 10_000, number as u32 % 10_000);
    u64::from(FOUR_DIGIT_TABLE[high as usize]) | u64::from(FOUR_DIGIT_TABLE[low as usize]) << 32
}

/// Writes the number `digits / 10^scale` with exactly `scale` decimal places and no exponent.
/// `digits` is a magnitude of any length, in ASCII digits without leading zeros.
///
/// ```
/// let mut text = String::new();
/// mr_core::format_decimal(true, "5", 2, &mut text)?;
/// assert_eq!(text, "-0.05");
/// # Ok::<(), std::fmt::Error>(())
/// ```
#[inline]
pub fn format_decimal(
    is_negative: bool,
    digits: &str,
    scale: usize,
    out: &mut impl fmt::Write,
) -> fmt::Result {
    let (integer, fraction) =
        digits.split_at_checked(digits.len().saturating_sub(scale)).ok_or(fmt::Error)?;
    if is_negative {
        out.write_str("-")?;
    }
    out.write_str(if integer.is_empty() { "0" } else { integer })?;
    if scale > 0 {
        out.write_str(".")?;
        (fraction.len()..scale).try_for_each(|_| out.write_str("0"))?;
        out.write_str(fraction)?;
    }
    Ok(())
}

/// [`format_decimal`] for the number `mantissa / 10^scale`.
#[inline]
pub(super) fn format_scaled(
    mantissa: i128,
    scale: usize,
    out: &mut impl fmt::Write,
) -> fmt::Result {
    let (mut narrow_buffer, mut wide_buffer) = (NumBuffer::new(), NumBuffer::new());
    // Formatting a `u64` avoids 128-bit division.
    let digits = match u64::try_from(mantissa.unsigned_abs()) {
        Ok(magnitude) => magnitude.format_into(&mut narrow_buffer),
        Err(_) => mantissa.unsigned_abs().format_into(&mut wide_buffer),
    };
    format_decimal(mantissa < 0, digits, scale, out)
}

/// Appends the number `mantissa / 10^scale` to `out`, with exactly `scale` decimal places.
#[inline(always)]
pub fn push_decimal(mantissa: i128, scale: u8, out: &mut Buffer) {
    let (Ok(magnitude), 1..=18) = (u64::try_from(mantissa.unsigned_abs()), scale) else {
        return push_any_decimal(mantissa, scale, out);
    };
    if magnitude < TEN_POW_8 && scale < 8 {
        // Shifting the digits takes the place of a division.
        let (digits, fraction_bits) = (to_eight_digits(magnitude), 8 * u32::from(scale));
        let bytes = out.room(MAX_INTEGER_BYTES);
        bytes[0] = b'-';
        let mut len = usize::from(mantissa < 0);
        len += write_digits(digits << fraction_bits, &mut bytes[len..]);
        let fraction = (digits | ASCII_ZEROS) >> (64 - fraction_bits);
        bytes[len..][..8].copy_from_slice(&(fraction << 8 | u64::from(b'.')).to_le_bytes());
        return out.advance(len + 1 + usize::from(scale));
    }
    let divisor = POWERS_OF_TEN[usize::from(scale)] as u64;
    push_integer(mantissa < 0, magnitude / divisor, out);
    out.push(b'.');
    push_padded_integer(magnitude % divisor, scale.into(), out);
}

fn push_any_decimal(mantissa: i128, scale: u8, out: &mut Buffer) {
    struct BufferFormatter<'a>(&'a mut Buffer);

    impl fmt::Write for BufferFormatter<'_> {
        #[inline(always)]
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.append(text.as_bytes());
            Ok(())
        }
    }

    // Appending to a `Buffer` cannot fail.
    _ = format_scaled(mantissa, scale.into(), &mut BufferFormatter(out));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padded_integers_and_decimals_match_the_general_formatters() {
        let numbers = (0..20).flat_map(|power| [10_u64.pow(power) - 1, 10_u64.pow(power)]);
        for (number, width) in numbers.flat_map(|number| (0..21).map(move |width| (number, width)))
        {
            let (mut actual, mut expected) = (Buffer::default(), format!("{number:0width$}"));
            push_padded_integer(number, width, &mut actual);
            for mantissa in [i128::from(number), -i128::from(number)] {
                push_decimal(mantissa, width as u8, &mut actual);
                format_scaled(mantissa, width, &mut expected).unwrap();
            }
            assert_eq!(*actual, *expected.as_bytes());
        }
    }

    #[test]
    fn integers_match_display() {
        let boundaries = (0..20).flat_map(|power| [10_u64.pow(power) - 1, 10_u64.pow(power)]);
        let every_lane =
            (0..10_000).flat_map(|lane| [lane, lane * 10_001, lane * 1_000_100_010_001]);
        for number in boundaries.chain(every_lane).chain([u64::MAX]) {
            let mut out = Buffer::default();
            push_integer(false, number, &mut out);
            push_integer(true, number, &mut out);
            assert_eq!(*out, *format!("{number}-{number}").as_bytes());
        }
    }
}
