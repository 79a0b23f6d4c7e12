//! Numeric order for `rust_decimal::Decimal`, whose serde form is text.
//!
//! ```text
//! 01 04   the integer part   the fraction times 10^28      both have the number's sign
//! ```

use serde::de::{Error as _, Visitor};
use serde::{Deserialize, Serialize};

use super::decoder::KeyDeserializer;
use super::encoder::KeySerializer;
use crate::error::SerdeError;

/// Not a valid escape sequence in text, which a field with `#[serde(with)]` is encoded as.
pub(super) const MARKER: [u8; 2] = [1, 4];
const MAX_SCALE: usize = 28;

pub(super) fn encode<T: Serialize + ?Sized>(
    value: &T,
    serializer: KeySerializer,
) -> Result<(), SerdeError> {
    let start = serializer.0.len();
    serde_json::to_writer(&mut *serializer.0, value).map_err(SerdeError::custom)?;
    let parts = parse_json_string(&serializer.0[start..]);
    serializer.0.truncate(start);
    // With its feature `serde-float`, the crate serializes a float, which already sorts by value.
    let Some(parts) = parts else { return value.serialize(serializer) };
    serializer.0.append(&MARKER);
    parts.serialize(serializer)
}

/// Returns the integer part and the scaled fraction of a quoted number.
fn parse_json_string(json: &[u8]) -> Option<(i128, i128)> {
    let text = str::from_utf8(json).ok()?.strip_prefix('"')?.strip_suffix('"')?;
    let (integer, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let unit = 10_i128.pow(MAX_SCALE.checked_sub(fraction.len())? as u32);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Some((integer.parse().ok()?, sign * unit * fraction.parse::<i128>().ok()?))
}

/// Decodes the number after the marker.
pub(super) fn decode<'a, V: Visitor<'a>>(
    deserializer: &mut KeyDeserializer<'a>,
    visitor: V,
) -> Result<V::Value, SerdeError> {
    let (integer, fraction) = <(i128, i128)>::deserialize(deserializer)?;
    let sign = if integer < 0 || fraction < 0 { "-" } else { "" };
    let text = format!("{sign}{}.{:0MAX_SCALE$}", integer.unsigned_abs(), fraction.unsigned_abs());
    visitor.visit_str(text.trim_end_matches('0').trim_suffix('.'))
}
