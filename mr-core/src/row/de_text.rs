//! Converts the text of a field to the type that a `Deserialize` implementation requests. Text cells
//! use it for every field, and Arrow columns for a value that has another type.

use std::iter::once;
use std::str::FromStr;

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Error as _, Visitor};
use serde_json::de::SliceRead;

use super::de_json::ExactDecimals;
use super::field::{Field, Kind};
use super::value::temporal::{NANOS_PER_SECOND, parse_duration};
use crate::error::SerdeError;
use crate::error::field_remedy::suggest_remedy;
use crate::number::grammar::{DecimalLiteral, parse_float};
use crate::schema::names;
use crate::serde_support::type_names::RAW_JSON;
use crate::{Error, Message, Setting, message};

pub(super) type SerdeResult<T> = Result<T, SerdeError>;
pub(super) type Name = &'static str;

/// Calls `read` on JSON `text`, and fails on trailing characters.
pub(super) fn deserialize_json<'a, T>(
    text: &'a [u8],
    read: impl FnOnce(
        ExactDecimals<&mut serde_json::Deserializer<SliceRead<'a>>>,
    ) -> serde_json::Result<T>,
) -> SerdeResult<T> {
    let mut json = serde_json::Deserializer::from_slice(text);
    read(ExactDecimals(&mut json)).and_then(|value| json.end().map(|()| value)).map_err(|error| {
        // serde_json's line and column are relative to this text, not to the file.
        let message = error.to_string();
        SerdeError::custom(message.rsplit_once(" at line ").map_or(&*message, |parts| parts.0))
    })
}

#[cold]
pub(super) fn create_type_error(field: Field, expected: impl Into<Message>) -> SerdeError {
    let (value, expected) = (field.bytes, expected.into());
    SerdeError(Error::new(match field.kind {
        Kind::Null => message!("is empty, but must be {}", expected),
        _ => message!("{} is not {}{}", names::quote(value), expected, suggest_remedy(value)),
    }))
}

pub(super) fn read_str(field: Field<'_>) -> SerdeResult<&str> {
    str::from_utf8(field.bytes).map_err(|_| {
        create_type_error(field, message!("UTF-8; name its encoding with {}", Setting::Encoding))
    })
}

#[inline]
pub(super) fn read_bool(field: Field) -> SerdeResult<bool> {
    match field.bytes.trim_ascii() {
        text if text == b"1" || text.eq_ignore_ascii_case(b"true") => Ok(true),
        text if text == b"0" || text.eq_ignore_ascii_case(b"false") => Ok(false),
        _ => Err(create_type_error(field, "true or false")),
    }
}

/// `text` is the field as UTF-8, if it is valid.
#[inline]
pub(super) fn read_float<F: FromStr>(field: Field, text: Option<&str>) -> SerdeResult<F> {
    text.and_then(parse_float).ok_or_else(|| create_type_error(field, "a number such as -1234.5"))
}

/// Also accepts an integer that is padded, exceeds 64 bits, or is written like `12.0`.
pub(super) fn read_integer<I: TryFrom<u128> + TryFrom<i128>>(
    field: Field,
    type_name: &str,
) -> SerdeResult<I> {
    // As text, `12.000` is ambiguous: the point may be a thousands separator.
    let is_unambiguous = |it: &DecimalLiteral| {
        field.kind == Kind::Number || (it.exponent.is_none() && it.fraction.len() != 3)
    };
    let literal = DecimalLiteral::scan(field.bytes).filter(is_unambiguous);
    literal
        .and_then(|literal| literal.to_scaled_integer(0))
        .ok_or_else(|| create_type_error(field, format!("a whole number that fits {type_name}")))
}

/// Returns the text of a nested value, which CSV also stores as JSON.
pub(super) fn get_json_text(field: Field<'_>) -> SerdeResult<&[u8]> {
    match field.bytes.trim_ascii_start() {
        text @ [b'[' | b'{', ..] => Ok(text),
        _ => Err(create_type_error(field, "a JSON array or object")),
    }
}

/// `rust_decimal::Decimal` holds any number of this many digits, and no more decimal places.
pub(super) const RUST_DECIMAL_DIGITS: usize = 28;

/// Whether `rust_decimal::Decimal` holds `literal` without rounding it.
pub(super) fn is_exact_rust_decimal(literal: DecimalLiteral) -> bool {
    const MANTISSA_BITS: u32 = 96;
    let scale = u8::try_from(literal.count_digits().1).ok();
    let scale = scale.filter(|&scale| usize::from(scale) <= RUST_DECIMAL_DIGITS);
    let magnitude = scale.and_then(|scale| literal.to_scaled_magnitude(scale));
    magnitude.is_some_and(|magnitude| magnitude >> MANTISSA_BITS == 0)
}

/// Returns the text for a `rust_decimal::Decimal`. Fails if that type would round it.
pub(super) fn check_rust_decimal(field: Field<'_>) -> SerdeResult<&str> {
    let is_short = field.bytes.len() <= RUST_DECIMAL_DIGITS;
    match field.kind {
        Kind::Null => Err(create_type_error(field, "a number")),
        _ if is_short || DecimalLiteral::scan(field.bytes).is_none_or(is_exact_rust_decimal) => {
            read_str(field)
        }
        _ => Err(create_type_error(
            field,
            "within the 28 digits of rust_decimal::Decimal; mr's Decimal has 38",
        )),
    }
}

/// Returns the nanoseconds of `field`, if it is a duration and `name` is that of `std`'s.
#[inline]
pub(super) fn read_duration(field: Field, name: Name, fields: &[Name]) -> Option<i128> {
    (name == "Duration" && fields == ["secs", "nanos"]).then(|| parse_duration(field.bytes))?
}

/// Visits whole seconds and nanoseconds: the serde form of `Duration`, `SystemTime` and chrono's
/// `TimeDelta`.
pub(super) fn visit_seconds_and_nanos<'a, V: Visitor<'a>>(
    nanos: i128,
    visitor: V,
) -> SerdeResult<V::Value> {
    let seconds = i64::try_from(nanos.div_euclid(NANOS_PER_SECOND))
        .map_err(|_| SerdeError::custom("the number of seconds exceeds the range of i64"))?;
    let parts = [seconds, nanos.rem_euclid(NANOS_PER_SECOND) as i64];
    visitor.visit_seq(SeqDeserializer::new(parts.into_iter()))
}

/// Visits a field as a `serde_json::value::RawValue`. Text is quoted, so it cannot be borrowed.
pub(super) fn visit_raw_json<'a, V: Visitor<'a>>(
    field: Field<'a>,
    visitor: V,
) -> SerdeResult<V::Value> {
    let text = read_str(field)?;
    let is_finite = || text.ends_with(|it: char| it.is_ascii_digit());
    let json = match field.kind {
        Kind::Null => "null",
        Kind::Bool | Kind::Json => text,
        Kind::Number if is_finite() => text,
        _ => return visit_owned_raw_json(serde_json::Value::from(text).to_string(), visitor),
    };
    visitor.visit_map(MapDeserializer::new(once((RAW_JSON, BorrowedStrDeserializer::new(json)))))
}

pub(super) fn visit_owned_raw_json<'a, V: Visitor<'a>>(
    json: String,
    visitor: V,
) -> SerdeResult<V::Value> {
    visitor.visit_map(MapDeserializer::new(once((RAW_JSON, json))))
}
