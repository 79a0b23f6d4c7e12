//! The key of a typed value: order-preserving, prefix-free, and the same for equal values.
//!
//! ```text
//! 01 | 02                  false | true
//! 06 ..= 1B ..             a number; see `number`
//! 20 number                a date or a timestamp, in seconds since 1970
//! 21 number                a time of day, in seconds
//! 22 number                a duration, in seconds
//! 23 bytes                 the months, days and milliseconds of a calendar interval
//! 30 bytes 00              text or bytes, escaped as in `crate::key`
//! 31 bytes                 a UUID
//! 40 element .. 00         a list
//! 41 name value .. 00      a struct, a map or a JSON object; a name is a key too
//! FE                       a JSON `null` in a nested value of a column
//! FF                       NULL
//! ```

mod decode;
mod json;
mod number;

use super::temporal::is_infinite_date;
use super::{Ticks, ValueRef};
use crate::codec::key::temporal::SECONDS_PER_DAY;
use crate::{Buffer, Type, key};

const END: u8 = 0x00;
const FALSE: u8 = 0x01;
const TRUE: u8 = 0x02;
const INSTANT: u8 = 0x20;
const TIME: u8 = 0x21;
const DURATION: u8 = 0x22;
const CALENDAR_INTERVAL: u8 = 0x23;
const TEXT: u8 = 0x30;
const UUID: u8 = 0x31;
const LIST: u8 = 0x40;
const OBJECT: u8 = 0x41;
const JSON_NULL: u8 = 0xFE;
const NULL: u8 = 0xFF;

impl ValueRef<'_> {
    /// Appends a key whose byte order is the order of the values, for [`key::Encoded`]. No key is
    /// a prefix of another, and none starts with a zero byte.
    ///
    /// Numbers of all types compare by exact value, where a float's value is its shortest decimal,
    /// and NaN is the greatest. Dates and timestamps compare by instant, and nested values element
    /// by element. Other values of different types are unequal, and in this order: booleans,
    /// numbers, instants, times, durations, text and bytes, UUIDs, lists, structs, NULL.
    ///
    /// Text is first parsed as `data_type`. It remains text if that fails, if it has a leading
    /// zero where a number is expected (`0042`), or if `data_type` is [`Type::Any`].
    ///
    /// ```
    /// use mr_core::{Buffer, Type, ValueRef};
    ///
    /// let encode = |value: ValueRef| {
    ///     let mut key = Buffer::default();
    ///     value.encode_key(Type::Int(64), &mut key);
    ///     key.to_vec()
    /// };
    /// assert_eq!(encode(ValueRef::Int(2)), encode(ValueRef::Float(2.0)));
    /// assert!(encode(ValueRef::Float(9.5)) < encode(ValueRef::Text(b"10")));
    /// ```
    #[inline(always)]
    pub fn encode_key(self, data_type: Type, out: &mut Buffer) {
        match self {
            Self::Int(integer) => number::encode_scaled(integer, 0, out),
            Self::Text(text) if matches!(data_type, Type::Any | Type::Text) => {
                encode_text(text, out);
            }
            _ => self.encode_general_key(data_type, out),
        }
    }

    /// Like [`encode_key`](Self::encode_key), in the reverse order, except that NULL remains last.
    #[inline(always)]
    pub fn encode_descending_key(self, data_type: Type, out: &mut Buffer) {
        if let Self::Int(integer @ -0x7FFF_FFFF_FFFF_FFFF..) = self {
            return number::encode_inverted_integer(integer, out);
        }
        let start = out.len();
        self.encode_key(data_type, out);
        number::invert_if(out[start] != NULL, &mut out[start..]);
    }

    /// Returns the key of a list, a struct or a map, or of JSON text that represents one.
    pub(crate) fn encode_nested_key(self, data_type: Type) -> Option<Buffer> {
        let mut key = Buffer::default();
        match self {
            Self::Text(text) => json::encode_json(text, data_type, &mut key),
            _ => self.encode_general_key(data_type, &mut key),
        }
        matches!(key[0], LIST | OBJECT).then_some(key)
    }

    /// Encodes an element of a list, or a value of a struct or a map.
    #[cfg(feature = "parquet")]
    fn encode_child_key(self, data_type: Type, out: &mut Buffer) {
        match self.is_json_null() {
            true => out.push(JSON_NULL),
            false => self.encode_general_key(data_type, out),
        }
    }

    fn encode_general_key(self, data_type: Type, out: &mut Buffer) {
        match self {
            Self::Null => out.push(NULL),
            Self::Bool(value) => out.push(if value { TRUE } else { FALSE }),
            Self::Int(integer) => number::encode_scaled(integer, 0, out),
            Self::Float32(float) => number::encode_f32(float, out),
            Self::Float(float) => number::encode_f64(float, out),
            Self::Decimal(decimal) => number::encode_decimal(decimal, out),
            Self::BigNumber(text) => number::encode_text(text, out),
            Self::Text(text) | Self::Bytes(text) => match parse_key_text(text, data_type) {
                None | Some(ValueRef::Text(_) | ValueRef::Bytes(_)) => encode_text(text, out),
                Some(value) => value.encode_general_key(data_type, out),
            },
            Self::Date(days) => {
                let count = match is_infinite_date(days) {
                    true => i64::MAX * i64::from(days.signum()),
                    false => i64::from(days) * SECONDS_PER_DAY,
                };
                encode_ticks(INSTANT, Ticks { count, digits: 0 }, out);
            }
            Self::Timestamp { ticks, .. } => encode_ticks(INSTANT, ticks, out),
            Self::Time { ticks, .. } => encode_ticks(TIME, ticks, out),
            Self::Duration(ticks) => encode_ticks(DURATION, ticks, out),
            Self::CalendarInterval(parts) => {
                out.push(CALENDAR_INTERVAL);
                out.append(parts.map(u32::to_be_bytes).as_flattened());
            }
            Self::Uuid(bytes) => {
                out.push(UUID);
                out.append(&bytes);
            }
            Self::Json(text) => json::encode_json(text, data_type, out),
            #[cfg(feature = "parquet")]
            Self::List(list) => {
                let element_type = get_element_type(data_type);
                out.push(LIST);
                list.iter().for_each(|element| element.encode_child_key(element_type, out));
                out.push(END);
            }
            #[cfg(feature = "parquet")]
            Self::Struct(fields) => match data_type {
                // A file's struct may have fewer fields than `data_type`, in another order.
                Type::Struct(all)
                    if !all.iter().map(|it| &*it.name).eq(fields.iter().map(|it| it.0))
                        && fields.iter().all(|(name, _)| all.iter().any(|it| it.name == name)) =>
                {
                    let get_entry =
                        |name: &'static str| (name, fields.get(name).unwrap_or(ValueRef::Null));
                    encode_fields(all.iter().map(|it| get_entry(&it.name)), data_type, out);
                }
                _ => encode_fields(fields.iter(), data_type, out),
            },
            #[cfg(feature = "parquet")]
            Self::Map(entries) => {
                let (name_type, value_type) = get_entry_types(data_type, usize::MAX);
                let encode_entry = |(name, value): (ValueRef, ValueRef)| {
                    let mut entry = Buffer::default();
                    name.encode_general_key(name_type, &mut entry);
                    value.encode_child_key(value_type, &mut entry);
                    entry
                };
                out.push(OBJECT);
                append_sorted_entries(entries.iter().map(encode_entry).collect(), out);
                out.push(END);
            }
        }
    }
}

#[inline(always)]
fn encode_text(text: &[u8], out: &mut Buffer) {
    out.push(TEXT);
    // Encoding bytes cannot fail.
    _ = key::encode(&text, out);
}

#[inline]
fn encode_ticks(tag: u8, ticks: Ticks, out: &mut Buffer) {
    out.push(tag);
    match tag == INSTANT && ticks.is_infinite() {
        true => number::encode_infinity(ticks.count < 0, out),
        false => number::encode_scaled(ticks.count, ticks.digits, out),
    }
}

#[cfg(feature = "parquet")]
fn encode_fields<'a>(
    fields: impl Iterator<Item = (&'static str, ValueRef<'a>)>,
    data_type: Type,
    out: &mut Buffer,
) {
    out.push(OBJECT);
    for (index, (name, value)) in fields.enumerate() {
        let (name_type, value_type) = get_entry_types(data_type, index);
        ValueRef::Text(name.as_bytes()).encode_key(name_type, out);
        value.encode_child_key(value_type, out);
    }
    out.push(END);
}

/// Appends the keys of a map's `entries`, whose stored order is no part of its value.
fn append_sorted_entries(mut entries: Vec<Buffer>, out: &mut Buffer) {
    entries.sort_unstable_by(|left, right| left[..].cmp(&right[..]));
    entries.iter().for_each(|entry| out.append(entry));
}

/// Parses `text` as `data_type`. A number that the type cannot hold keeps its exact value.
fn parse_key_text(text: &[u8], data_type: Type) -> Option<ValueRef<'_>> {
    if !data_type.is_numeric() {
        return ValueRef::parse(text, data_type);
    }
    let digits_start = text.iter().position(|byte| matches!(byte, b'0'..=b'9' | b'.'));
    if matches!(text[digits_start.unwrap_or(0)..], [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    ValueRef::parse(text, data_type).or_else(|| ValueRef::parse_number(text))
}

fn get_element_type(list_type: Type) -> Type {
    if let Type::List(element) = list_type { *element } else { Type::Any }
}

/// Returns the types of the name and the value of entry `index` of a struct or a map.
fn get_entry_types(data_type: Type, index: usize) -> (Type, Type) {
    match data_type {
        Type::Map { key, value } => (*key, *value),
        Type::Struct(fields) if let Some(field) = fields.get(index) => (Type::Any, field.data_type),
        _ => (Type::Any, Type::Any),
    }
}
