//! Parses text as a value of a given type.

use std::str::FromStr;

use super::ValueRef;
use super::calendar_interval::parse_calendar_interval;
use super::temporal::{Ticks, parse_date, parse_duration, parse_time, parse_timestamp};
use crate::number::grammar::{DecimalLiteral, parse_float, scan_number};
use crate::{Decimal, Number, Type, parse_int};

impl<'a> ValueRef<'a> {
    /// Parses `text` as a value of `data_type`. Returns `None` if the type cannot hold it exactly,
    /// except that a float is the nearest one. The text of a nested type is returned as
    /// [`Json`](Self::Json), without validation.
    #[inline]
    pub fn parse(text: &'a [u8], data_type: Type) -> Option<Self> {
        Some(match data_type {
            Type::Any => Self::Text(text),
            Type::Text => Self::Text(simdutf8::basic::from_utf8(text).ok()?.as_bytes()),
            Type::Bytes => Self::Bytes(text),
            Type::Null => return None,
            Type::Bool => Self::Bool(parse_bool(text)?),
            Type::Int(bits) => {
                let integer = parse_integer(text)?;
                let sign_bits = integer >> (bits.clamp(1, 128) - 1);
                Self::from_integer(matches!(sign_bits, 0 | -1).then_some(integer)?, text)
            }
            Type::UInt(bits) => {
                let integer = parse_integer(text)?;
                Self::from_integer((integer >> bits.min(127) == 0).then_some(integer)?, text)
            }
            Type::Float(64) => Self::Float(parse_finite_float(text, f64::is_finite)?),
            Type::Float(_) => Self::Float32(parse_finite_float(text, f32::is_finite)?),
            Type::Decimal { precision, scale } => parse_decimal(text, precision, scale)?,
            Type::Date => Self::Date(parse_date(text)?),
            Type::Timestamp { digits, utc } => {
                let parsed = parse_timestamp(text)?;
                // A local date and time cannot store an offset. Text without one is in UTC.
                let nanos = (utc || !parsed.has_offset).then_some(parsed.nanos)?;
                Self::Timestamp { ticks: Ticks::from_nanos(nanos, digits)?, utc }
            }
            Type::Time { digits, utc } => {
                Self::Time { ticks: Ticks::from_nanos(parse_time(text)?, digits)?, utc }
            }
            Type::Duration { digits } => {
                Self::Duration(Ticks::from_nanos(parse_duration(text)?, digits)?)
            }
            Type::CalendarInterval => Self::CalendarInterval(parse_calendar_interval(text)?),
            Type::Uuid => Self::Uuid(parse_uuid(text)?),
            Type::Json | Type::List(_) | Type::Struct(_) | Type::Map { .. } => Self::Json(text),
        })
    }

    /// Parses a number of any length without rounding it. Infinity and NaN are floats.
    pub fn parse_number(text: &'a [u8]) -> Option<Self> {
        Some(match scan_number(text)? {
            Number::Finite(_) => Decimal::parse(text).map_or(Self::BigNumber(text), Self::Decimal),
            Number::NegativeInfinity => Self::Float(f64::NEG_INFINITY),
            Number::Infinity => Self::Float(f64::INFINITY),
            Number::NaN => Self::Float(f64::NAN),
        })
    }

    #[inline]
    fn from_integer(integer: i128, text: &'a [u8]) -> Self {
        match i64::try_from(integer) {
            Ok(narrow) => Self::Int(narrow),
            Err(_) => Decimal::new(integer, 0).map_or(Self::BigNumber(text), Self::Decimal),
        }
    }
}

/// Parses `true` or `false` in any letter case.
#[inline]
fn parse_bool(text: &[u8]) -> Option<bool> {
    let word = text.trim_ascii();
    let is_true = word.eq_ignore_ascii_case(b"true");
    (is_true || word.eq_ignore_ascii_case(b"false")).then_some(is_true)
}

#[inline]
fn parse_integer(text: &[u8]) -> Option<i128> {
    parse_int(text).map(i128::from).or_else(|| DecimalLiteral::scan(text)?.to_scaled_integer(0))
}

/// Returns `None` for digits that overflow to infinity.
#[inline]
fn parse_finite_float<F: FromStr + Copy>(text: &[u8], is_finite: fn(F) -> bool) -> Option<F> {
    let float = parse_float(str::from_utf8(text).ok()?)?;
    (is_finite(float) || !text.iter().any(u8::is_ascii_digit)).then_some(float)
}

#[inline]
fn parse_decimal(text: &[u8], precision: u8, scale: u8) -> Option<ValueRef<'_>> {
    let literal = DecimalLiteral::scan(text)?;
    let (integer_digits, fraction_digits) = literal.count_digits();
    if integer_digits > precision.saturating_sub(scale).into() || fraction_digits > scale.into() {
        return None;
    }
    let decimal = literal.to_scaled_integer(scale).and_then(|it| Decimal::new(it, scale.into()));
    Some(decimal.map_or(ValueRef::BigNumber(text), ValueRef::Decimal))
}

fn parse_uuid(text: &[u8]) -> Option<[u8; 16]> {
    let digits = text.iter().filter(|&&byte| byte != b'-').map(|&it| char::from(it).to_digit(16));
    let append = |sum: u128, digit: Option<u32>| Some(sum << 4 | u128::from(digit?));
    let number = (digits.clone().count() == 32).then(|| digits.into_iter().try_fold(0, append))?;
    number.map(u128::to_be_bytes)
}
