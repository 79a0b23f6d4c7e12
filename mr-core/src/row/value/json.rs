//! The JSON text of a typed value.

use super::ValueRef;
use crate::{Buffer, Kind};

/// The text of a JSON value `null` inside a list, a struct or a map. Its white space distinguishes
/// it from a NULL, so that both survive a conversion to text.
const NESTED_JSON_NULL: &[u8] = b"null  ";

/// Whether `value`, which is a part of `document`, is a `null` that stands for a JSON value.
pub(crate) fn is_nested_json_null(value: &str, document: &[u8]) -> bool {
    let start = value.as_ptr().addr().wrapping_sub(document.as_ptr().addr());
    document.get(start..).is_some_and(|rest| rest.starts_with(NESTED_JSON_NULL))
}

impl ValueRef<'_> {
    pub(super) fn is_json_null(self) -> bool {
        matches!(self, Self::Json(text) if text.trim_ascii() == b"null")
    }

    /// Like [`format_json`](Self::format_json), for a value inside a list, a struct or a map.
    pub(super) fn format_child_json(self, out: &mut Buffer) {
        if self.is_json_null() { out.append(NESTED_JSON_NULL) } else { self.format_json(out) }
    }

    /// Appends the value as JSON. NaN, the infinities and temporal values are strings. Bytes are a
    /// string if they are UTF-8, and otherwise an array of numbers.
    pub(crate) fn format_json(self, out: &mut Buffer) {
        match self {
            Self::Null => out.append(b"null"),
            #[cfg(feature = "parquet")]
            Self::List(list) => push_sequence(*b"[]", list.iter(), out, Self::format_child_json),
            #[cfg(feature = "parquet")]
            Self::Struct(fields) => {
                let entries = fields.iter().map(|(name, it)| (ValueRef::Text(name.as_bytes()), it));
                push_sequence(*b"{}", entries, out, push_entry);
            }
            #[cfg(feature = "parquet")]
            Self::Map(entries) => push_sequence(*b"{}", entries.iter(), out, push_entry),
            Self::Text(bytes) | Self::Bytes(bytes) => {
                // Appending to a `Buffer` cannot fail.
                _ = match str::from_utf8(bytes) {
                    Ok(text) => serde_json::to_writer(out, text),
                    Err(_) => serde_json::to_writer(out, bytes),
                };
            }
            Self::Float(float) if !float.is_finite() => push_quoted(self, out),
            Self::Float32(float) if !float.is_finite() => push_quoted(self, out),
            _ if self.kind() == Kind::Text => push_quoted(self, out),
            _ => _ = self.format(out),
        }
    }
}

/// Appends a value whose text needs no escaping, as a JSON string.
fn push_quoted(value: ValueRef, out: &mut Buffer) {
    out.push(b'"');
    value.format(out);
    out.push(b'"');
}

#[cfg(feature = "parquet")]
fn push_entry((key, value): (ValueRef, ValueRef), out: &mut Buffer) {
    let start = out.len();
    key.format_json(out);
    quote_json_name(start, out);
    out.push(b':');
    value.format_child_json(out);
}

#[cfg(feature = "parquet")]
fn push_sequence<T>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Buffer,
    push_item: impl Fn(T, &mut Buffer),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        push_item(item, out);
    }
    out.push(close);
}

/// Turns the JSON value that starts at `start` and ends `out` into a string, unless it is one.
pub(super) fn quote_json_name(start: usize, out: &mut Buffer) {
    if out[start] != b'"' {
        let text = out[start..].to_vec();
        out.truncate(start);
        ValueRef::Text(&text).format_json(out);
    }
}
