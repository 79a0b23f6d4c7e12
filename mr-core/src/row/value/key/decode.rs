//! Restores a value from its key.

use super::number::{self, DecodedNumber};
use super::{
    CALENDAR_INTERVAL, DURATION, END, FALSE, INSTANT, JSON_NULL, LIST, NULL, OBJECT,
    SECONDS_PER_DAY, TEXT, TIME, TRUE, UUID, get_element_type, get_entry_types,
};
use crate::number::grammar::DecimalLiteral;
use crate::row::value::json::quote_json_name;
use crate::{Buffer, Error, Result, Ticks, Type, ValueRef, key};

/// Prevents a stack overflow on a corrupt key.
const MAX_DEPTH: usize = 256;

impl<'a> ValueRef<'a> {
    /// Consumes one key that [`encode_key`](Self::encode_key) wrote from the start of `key`.
    ///
    /// The value has `data_type` if that can hold it exactly, and otherwise its shortest form. A
    /// nested value is returned as [`Json`](Self::Json). The value may borrow from `scratch`.
    #[inline]
    pub fn decode_key<'k: 'a>(
        key: &mut &'k [u8],
        data_type: Type,
        scratch: &'a mut Buffer,
    ) -> Result<Self> {
        let value = match key.first() {
            Some(&(LIST | OBJECT)) => {
                scratch.clear();
                let decoded = decode_json(key, data_type, 0, &mut Buffer::default(), scratch);
                decoded.map(|()| Self::Json(scratch))
            }
            _ => decode_scalar(key, data_type, scratch),
        };
        value.ok_or_else(|| Error::new("a key is corrupt or was not encoded from a typed value"))
    }
}

#[inline]
fn decode_scalar<'a, 'k: 'a>(
    key: &mut &'k [u8],
    data_type: Type,
    scratch: &'a mut Buffer,
) -> Option<ValueRef<'a>> {
    if number::is_number_tag(*key.first()?) {
        return decode_number(key, data_type, scratch);
    }
    Some(match *key.split_off_first()? {
        NULL => ValueRef::Null,
        tag @ (FALSE | TRUE) => ValueRef::Bool(tag == TRUE),
        tag @ (INSTANT | TIME | DURATION) => decode_temporal(tag, key, data_type, scratch)?,
        TEXT => {
            let mut decoder = key::Decoder::new(key, scratch.room(key.len()));
            let text = decoder.read().ok()?;
            *key = &key[key.len() - decoder.rest().len()..];
            if data_type == Type::Bytes { ValueRef::Bytes(text) } else { ValueRef::Text(text) }
        }
        JSON_NULL => ValueRef::Json(b"null"),
        CALENDAR_INTERVAL => {
            let parts: [_; 3] = key.split_off(..12)?.as_chunks().0.try_into().ok()?;
            ValueRef::CalendarInterval(parts.map(u32::from_be_bytes))
        }
        UUID => ValueRef::Uuid(key.split_off(..16)?.try_into().ok()?),
        _ => return None,
    })
}

#[inline]
fn decode_number<'a>(
    key: &mut &[u8],
    data_type: Type,
    text: &'a mut Buffer,
) -> Option<ValueRef<'a>> {
    let encoded = *key;
    if let DecodedNumber::Integer(integer) = number::decode(key, text)? {
        if !matches!(data_type, Type::Float(_) | Type::Decimal { .. }) {
            return Some(ValueRef::Int(integer));
        }
        text.clear();
        ValueRef::Int(integer).format(text);
    }
    match data_type {
        Type::Decimal { precision, scale } if precision > 38 => pad_fraction(scale.into(), text),
        // The nearest float may have another value, if the column holds other types too.
        Type::Float(_)
            if !is_exact_float(data_type, &encoded[..encoded.len() - key.len()], text) =>
        {
            return ValueRef::parse_number(text);
        }
        _ => {}
    }
    let typed = data_type.is_numeric().then(|| ValueRef::parse(text, data_type)).flatten();
    typed.or_else(|| ValueRef::parse_number(text))
}

/// Whether `text`, parsed as `float_type`, has the key `encoded`. `text` is left unchanged.
fn is_exact_float(float_type: Type, encoded: &[u8], text: &mut Buffer) -> bool {
    let float = match ValueRef::parse(text, float_type) {
        Some(ValueRef::Float(float)) => ValueRef::Float(float),
        Some(ValueRef::Float32(float)) => ValueRef::Float32(float),
        _ => return false,
    };
    let text_len = text.len();
    float.encode_key(float_type, text);
    let is_exact = text[text_len..] == *encoded;
    text.truncate(text_len);
    is_exact
}

/// Rewrites a number with `scale` decimal places. A decimal beyond 38 digits is represented by its text.
fn pad_fraction(scale: usize, text: &mut Buffer) {
    let Some(literal) = DecimalLiteral::scan(text) else { return };
    let (integer_digits, fraction_digits) = literal.count_digits();
    if !(1..=u8::MAX.into()).contains(&integer_digits) || fraction_digits > scale as u64 {
        return;
    }
    let digits: String = literal.to_significand().iter_digits().map(char::from).collect();
    let (width, mut padded) = (integer_digits as usize + scale, String::new());
    _ = crate::format_decimal(
        literal.is_negative,
        &format!("{digits:0<width$}"),
        scale,
        &mut padded,
    );
    text.clear();
    text.append(padded.as_bytes());
}

fn decode_temporal(
    tag: u8,
    key: &mut &[u8],
    data_type: Type,
    text: &mut Buffer,
) -> Option<ValueRef<'static>> {
    let nanos = match number::decode(key, text)? {
        DecodedNumber::Integer(seconds) => {
            if (tag, data_type) == (INSTANT, Type::Date)
                && seconds % SECONDS_PER_DAY == 0
                && let Ok(days) = i32::try_from(seconds / SECONDS_PER_DAY)
            {
                return Some(ValueRef::Date(days));
            }
            i128::from(seconds) * 1_000_000_000
        }
        DecodedNumber::Text => match DecimalLiteral::scan(text) {
            Some(seconds) => seconds.to_scaled_integer(9)?,
            None => {
                let sign = if text.starts_with(b"-") { -1 } else { 1 };
                if data_type == Type::Date {
                    return Some(ValueRef::Date(sign * i32::MAX));
                }
                i128::from(sign) * i128::MAX
            }
        },
    };
    let (digits, utc) = match data_type {
        Type::Timestamp { digits, utc } | Type::Time { digits, utc } => (digits, utc),
        Type::Duration { digits } => (digits, false),
        _ => (0, false),
    };
    let ticks = [digits, 0, 3, 6, 9].into_iter().find_map(|it| Ticks::from_nanos(nanos, it))?;
    Some(match tag {
        INSTANT => ValueRef::Timestamp { ticks, utc },
        TIME => ValueRef::Time { ticks, utc },
        _ => ValueRef::Duration(ticks),
    })
}

/// Consumes one key, and appends its value to `out` as [`ValueRef::format`] writes it inside a
/// nested value.
fn decode_json(
    key: &mut &[u8],
    data_type: Type,
    depth: usize,
    scratch: &mut Buffer,
    out: &mut Buffer,
) -> Option<()> {
    let tag = *key.first().filter(|_| depth < MAX_DEPTH)?;
    if !matches!(tag, LIST | OBJECT) {
        decode_scalar(key, data_type, scratch)?.format_child_json(out);
        return Some(());
    }
    key.split_off_first();
    out.push(if tag == LIST { b'[' } else { b'{' });
    let mut index = 0;
    while *key.first()? != END {
        out.append(if index > 0 { b"," } else { b"" });
        let mut value_type = get_element_type(data_type);
        if tag == OBJECT {
            let (name_type, name_start);
            ((name_type, value_type), name_start) = (get_entry_types(data_type, index), out.len());
            decode_json(key, name_type, depth + 1, scratch, out)?;
            quote_json_name(name_start, out);
            out.push(b':');
        }
        decode_json(key, value_type, depth + 1, scratch, out)?;
        index += 1;
    }
    key.split_off_first();
    out.push(if tag == LIST { b']' } else { b'}' });
    Some(())
}
