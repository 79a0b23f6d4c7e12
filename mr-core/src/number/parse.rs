//! Conversion of text to [`Decimal`], with error messages that name the cause.

use std::str::FromStr;

use super::decimal::{Decimal, MANTISSA_LIMIT, MAX_DIGITS, MAX_SCALE};
use super::grammar::{DecimalLiteral, Number, scan_number};
use super::integer::{parse_int, parse_short_decimal};
use crate::{Error, Result, message, suggest_remedy};

/// Maximum number of characters of the text that an error message quotes.
const MAX_QUOTED_CHARS: usize = 60;

enum ParseError {
    InvalidSyntax,
    TooManyDigits,
    ExponentOutOfRange,
}

impl Decimal {
    /// Parses `12`, `-1.50`, `+.5` or `1e3`, also with surrounding white space or the minus sign
    /// U+2212. Any other text is a bad record, including `1,234`, whose value depends on the locale.
    #[inline]
    pub fn parse(text: &[u8]) -> Result<Self> {
        match parse_short_decimal(text) {
            Some((mantissa, scale)) => Ok(Self::from_units(mantissa, scale)),
            None => parse_general(text),
        }
    }

    /// The shortest decimal that reads back as `float`, with the decimal places of the float's
    /// text: `3.0` has one. `None` for infinity and NaN.
    #[inline]
    pub fn from_f64(float: f64) -> Option<Self> {
        // At most one decimal of up to 15 digits reads back as a given float, so a round trip proves
        // that it is the shortest. This finds amounts and measurements without formatting them.
        let (mut units, mut scale) = ((float * 1e4 + 0.5_f64.copysign(float)) as i64, 4);
        if !(float.abs() < 1e11 && units as f64 / 1e4 == float) {
            return Self::parse(zmij::Buffer::new().format(float).as_bytes()).ok();
        }
        while scale > 1 && units % 10 == 0 {
            (units, scale) = (units / 10, scale - 1);
        }
        Some(Self::from_units(units, scale))
    }
}

impl FromStr for Decimal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.as_bytes())
    }
}

impl Number {
    /// Like [`Decimal::parse`], but also accepts `inf`, `infinity` and `nan`, with an optional sign
    /// and in any letter case.
    #[inline]
    pub fn parse(text: &[u8]) -> Result<Self> {
        Decimal::parse(text).map(Self::Finite).or_else(|error| match scan_number(text) {
            Some(Number::NegativeInfinity) => Ok(Self::NegativeInfinity),
            Some(Number::Infinity) => Ok(Self::Infinity),
            Some(Number::NaN) => Ok(Self::NaN),
            Some(Number::Finite(_)) | None => Err(error),
        })
    }
}

fn parse_general(text: &[u8]) -> Result<Decimal> {
    // Common case: a nanosecond timestamp is too long for `parse_short_decimal`.
    if let Some(integer) = parse_int(text) {
        return Ok(integer.into());
    }
    let literal = DecimalLiteral::scan(text).ok_or(ParseError::InvalidSyntax);
    literal.and_then(convert_literal).map_err(|error| describe_error(text, error))
}

fn convert_literal(literal: DecimalLiteral) -> Result<Decimal, ParseError> {
    let DecimalLiteral { is_negative, integer, fraction, exponent } = literal;
    let mut scale = (fraction.len() as i64).saturating_sub(exponent.unwrap_or(0));
    let mut mantissa = 0;
    for &digit in integer.iter().chain(fraction) {
        match digit {
            _ if mantissa < MANTISSA_LIMIT / 10 => {
                mantissa = mantissa * 10 + i128::from(digit - b'0');
            }
            b'0' => scale = scale.saturating_sub(1),
            _ => return Err(ParseError::TooManyDigits),
        }
    }
    let mantissa = if is_negative { -mantissa } else { mantissa };
    let number = i32::try_from(scale).ok().and_then(|scale| Decimal::new(mantissa, scale));
    let number = number.ok_or(ParseError::ExponentOutOfRange)?;
    if scale >= 0 {
        return Ok(number);
    }
    // A negative scale becomes 0 where the mantissa allows it: 1e3 is the integer 1000.
    Ok(number.mantissa_at(0).and_then(|integer| Decimal::new(integer, 0)).unwrap_or(number))
}

#[cold]
fn describe_error(text: &[u8], error: ParseError) -> Error {
    let text = String::from_utf8_lossy(text);
    let text = text.trim();
    let is_number_with = |separators: &str| {
        let is_allowed = |c| "0123456789+-\u{2212}.".contains(c) || separators.contains(c);
        text.chars().all(is_allowed)
    };
    let cause = match error {
        ParseError::TooManyDigits => &format!("has more than {MAX_DIGITS} significant digits"),
        ParseError::ExponentOutOfRange => {
            &format!("is too large or too small: its exponent is beyond {MAX_SCALE}")
        }
        _ if !text.contains(|c: char| c.is_ascii_digit()) => "is not a number",
        _ if text.contains(',') && is_number_with(",") => {
            "is not a number: its comma may separate decimals or thousands"
        }
        _ if text.contains(['$', '¢', '£', '¥', '€', '₹', '%']) => {
            "has a currency or percent sign: write the bare number"
        }
        _ if is_number_with(" ,'’_\u{a0}\u{202f}") => {
            "is not a plain number: write 1234.5, without separators"
        }
        _ => "is not a number",
    };
    let excerpt: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    let ellipsis = if excerpt.len() < text.len() { "..." } else { "" };
    let suggestion = suggest_remedy(text.as_bytes());
    Error::bad_record(message!("{excerpt:?}{ellipsis} {cause}{}", suggestion))
}
