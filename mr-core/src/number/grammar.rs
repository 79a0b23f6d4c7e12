//! The number grammar. Every conversion from text to a number starts from [`scan_number`], or from
//! a fast path that accepts a subset of the same texts.
//!
//! ```text
//! number    = space* sign? (finite | "inf" | "infinity" | "nan") space*      in any letter case
//! finite    = (digit+ ("." digit*)? | "." digit+) ("e" sign? digit+)?
//! sign      = "+" | "-" | U+2212
//! space     = any Unicode white space
//! ```

use std::cmp::Ordering;
use std::str::FromStr;

use serde::Serialize;

use super::decimal::Decimal;

/// A finite number or a floating-point special value. NaN equals itself and is the greatest; a key
/// of this type sorts in the same order.
///
/// ```
/// use mr_core::Number;
///
/// assert!(Number::parse(b"-inf")? < Number::parse(b"-1e300")?);
/// assert_eq!(Number::parse(b" 1.50")?, Number::Finite("1.5".parse()?));
/// # Ok::<(), mr_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Number<T = Decimal> {
    /// `-inf` or `-infinity`.
    NegativeInfinity,
    /// A number that is written with digits.
    Finite(T),
    /// `inf` or `infinity`.
    Infinity,
    /// `nan`, with or without a sign.
    NaN,
}

/// The syntactic parts of a finite number, borrowed from its text. Literals of any length compare
/// by their exact value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DecimalLiteral<'a> {
    pub is_negative: bool,
    /// The ASCII digits before the decimal point.
    pub integer: &'a [u8],
    /// The ASCII digits after the decimal point.
    pub fraction: &'a [u8],
    /// The power of ten after `e`, saturated to the range of `i64`.
    pub exponent: Option<i64>,
}

/// Splits `text` into the parts of a number; `None` if it does not match the grammar.
pub(crate) fn scan_number(text: &[u8]) -> Option<Number<DecimalLiteral<'_>>> {
    let mut rest = trim_whitespace(text)?;
    let is_negative = take_sign(&mut rest);
    let unsigned = rest;
    let integer = take_digits(&mut rest);
    rest = rest.trim_prefix(b".");
    let fraction = take_digits(&mut rest);
    if integer.is_empty() && fraction.is_empty() {
        let is_word = |word: &str| unsigned.eq_ignore_ascii_case(word.as_bytes());
        return match is_word("inf") || is_word("infinity") {
            true if is_negative => Some(Number::NegativeInfinity),
            true => Some(Number::Infinity),
            false => is_word("nan").then_some(Number::NaN),
        };
    }
    let exponent = match rest {
        [] => None,
        [b'e' | b'E', exponent @ ..] => Some(parse_exponent(exponent)?),
        _ => return None,
    };
    Some(Number::Finite(DecimalLiteral { is_negative, integer, fraction, exponent }))
}

/// Parses `text` as the nearest `f32` or `f64`. A number beyond the type's range is infinite.
#[inline]
pub(crate) fn parse_float<F: FromStr>(text: &str) -> Option<F> {
    // The standard library's grammar is this one without white space and U+2212.
    text.parse().ok().or_else(|| parse_normalized_float(text))
}

#[cold]
fn parse_normalized_float<F: FromStr>(text: &str) -> Option<F> {
    scan_number(text.as_bytes())?;
    text.trim().replace(MINUS_SIGN, "-").parse().ok()
}

const MINUS_SIGN: &str = "\u{2212}";

impl<'a> DecimalLiteral<'a> {
    /// Like [`scan_number`], but `None` for infinity and NaN.
    pub fn scan(text: &'a [u8]) -> Option<Self> {
        if let Number::Finite(literal) = scan_number(text)? { Some(literal) } else { None }
    }

    /// The numbers of digits before and after the decimal point when the value is written without
    /// an exponent, leading zeros and trailing zeros.
    pub fn count_digits(&self) -> (u64, u64) {
        let Significand { digits, point } = self.to_significand();
        let len = digits.iter().map(|digits| digits.len() as i64).sum::<i64>();
        (point.max(0) as u64, len.saturating_sub(point).max(0) as u64)
    }

    /// The magnitude times `10^scale`; `None` unless that is an integer that fits.
    pub fn to_scaled_magnitude(self, scale: u8) -> Option<u128> {
        let significand = self.to_significand();
        let (mut magnitude, mut len) = (0_u128, 0);
        for digit in significand.iter_digits() {
            magnitude = magnitude.checked_mul(10)?.checked_add((digit - b'0').into())?;
            len += 1;
        }
        let zero_count = significand.point.checked_add(i64::from(scale) - len)?;
        match magnitude {
            0 => Some(0),
            _ => magnitude.checked_mul(10_u128.checked_pow(zero_count.try_into().ok()?)?),
        }
    }

    /// The value times `10^scale`; `None` unless that is an integer that fits in `I`.
    pub fn to_scaled_integer<I: TryFrom<u128> + TryFrom<i128>>(self, scale: u8) -> Option<I> {
        let magnitude = self.to_scaled_magnitude(scale)?;
        match self.is_negative {
            true => I::try_from(0_i128.checked_sub_unsigned(magnitude)?).ok(),
            false => I::try_from(magnitude).ok(),
        }
    }

    /// The significant digits, and the position of the decimal point.
    pub fn to_significand(self) -> Significand<'a> {
        let (integer, fraction) = (trim_leading_zeros(self.integer), self.fraction);
        let significant = if integer.is_empty() { trim_leading_zeros(fraction) } else { fraction };
        let point = integer.len() as i64 - (fraction.len() - significant.len()) as i64;
        let digits = match trim_trailing_zeros(significant) {
            [] if integer.is_empty() => return Significand { digits: [&[]; 2], point: 0 },
            [] => [trim_trailing_zeros(integer), &[]],
            fraction => [integer, fraction],
        };
        Significand { digits, point: point.saturating_add(self.exponent.unwrap_or(0)) }
    }
}

/// The magnitude `0.digits × 10^point`, without leading or trailing zeros. Zero has no digits.
pub(crate) struct Significand<'a> {
    /// The digits on either side of the literal's decimal point.
    digits: [&'a [u8]; 2],
    pub point: i64,
}

impl Significand<'_> {
    /// Iterates over the ASCII digits.
    pub fn iter_digits(&self) -> impl Iterator<Item = u8> + Clone {
        self.digits[0].iter().chain(self.digits[1]).copied()
    }

    fn signum(&self, is_negative: bool) -> i8 {
        let is_zero = self.digits.iter().all(|digits| digits.is_empty());
        i8::from(!is_zero) * if is_negative { -1 } else { 1 }
    }
}

impl Ord for DecimalLiteral<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let (left, right) = (self.to_significand(), other.to_significand());
        left.signum(self.is_negative).cmp(&right.signum(other.is_negative)).then_with(|| {
            let by_digits = || left.iter_digits().cmp(right.iter_digits());
            let by_magnitude = left.point.cmp(&right.point).then_with(by_digits);
            if self.is_negative { by_magnitude.reverse() } else { by_magnitude }
        })
    }
}

impl PartialOrd for DecimalLiteral<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for DecimalLiteral<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for DecimalLiteral<'_> {}

/// Removes surrounding Unicode white space. `None` if that requires decoding invalid UTF-8.
fn trim_whitespace(text: &[u8]) -> Option<&[u8]> {
    match text {
        [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] => Some(text),
        _ => Some(str::from_utf8(text).ok()?.trim().as_bytes()),
    }
}

/// Consumes an optional sign, and returns true if it is a minus.
fn take_sign(text: &mut &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").or_else(|| text.strip_prefix(MINUS_SIGN.as_bytes()));
    *text = unsigned.unwrap_or_else(|| text.trim_prefix(b"+"));
    unsigned.is_some()
}

fn take_digits<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    let digits;
    (digits, *text) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    digits
}

fn parse_exponent(mut text: &[u8]) -> Option<i64> {
    let is_negative = take_sign(&mut text);
    let digits = take_digits(&mut text);
    let append =
        |sum: i64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    let magnitude = digits.iter().fold(0, append);
    let exponent = if is_negative { -magnitude } else { magnitude };
    (!digits.is_empty() && text.is_empty()).then_some(exponent)
}

fn trim_leading_zeros(digits: &[u8]) -> &[u8] {
    &digits[digits.iter().take_while(|&&digit| digit == b'0').count()..]
}

fn trim_trailing_zeros(digits: &[u8]) -> &[u8] {
    &digits[..digits.iter().rposition(|&digit| digit != b'0').map_or(0, |index| index + 1)]
}
