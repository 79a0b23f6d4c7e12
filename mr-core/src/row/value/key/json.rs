//! The key of JSON text, which equals that of the list, struct or scalar that it represents.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{
    END, JSON_NULL, LIST, NULL, OBJECT, append_sorted_entries, encode_text, get_element_type,
    get_entry_types,
};
use crate::row::value::json::is_nested_json_null;
use crate::{Buffer, Type, ValueRef};

/// Each level parses its children again, so this bounds the time as well as the stack.
const MAX_DEPTH: usize = 32;

/// Appends the key of the JSON `text`. The members of an object are ordered as the fields of
/// `data_type`, or else by name. Invalid or too deeply nested JSON is compared as text.
pub(super) fn encode_json(text: &[u8], data_type: Type, out: &mut Buffer) {
    let (start, value) = (out.len(), serde_json::from_slice(text).ok());
    if value.and_then(|value| encode_value(value, text, data_type, 0, out)).is_none() {
        out.truncate(start);
        encode_text(text, out);
    }
}

/// `value` is a part of `document`.
fn encode_value(
    value: &RawValue,
    document: &[u8],
    data_type: Type,
    depth: usize,
    out: &mut Buffer,
) -> Option<()> {
    let text = (depth <= MAX_DEPTH).then(|| value.get())?;
    let is_json = data_type == Type::Json;
    // The strings inside a JSON value are not JSON again.
    let data_type = if is_json { Type::Any } else { data_type };
    match text.as_bytes().first()? {
        b'[' => {
            out.push(LIST);
            for element in serde_json::from_str::<Vec<&RawValue>>(text).ok()? {
                encode_value(element, document, get_element_type(data_type), depth + 1, out)?;
            }
            out.push(END);
        }
        b'{' => {
            encode_object(serde_json::from_str(text).ok()?, document, data_type, depth + 1, out)?
        }
        b'"' => {
            let string: String = serde_json::from_str(text).ok()?;
            ValueRef::Text(string.as_bytes()).encode_key(data_type, out);
        }
        b'n' if is_json && depth > 0 && is_nested_json_null(text, document) => out.push(JSON_NULL),
        b'n' => out.push(NULL),
        b't' | b'f' => ValueRef::Bool(text == "true").encode_key(data_type, out),
        _ => super::number::encode_text(text.as_bytes(), out),
    }
    Some(())
}

fn encode_object(
    mut members: BTreeMap<String, &RawValue>,
    document: &[u8],
    data_type: Type,
    depth: usize,
    out: &mut Buffer,
) -> Option<()> {
    let fields = if let Type::Struct(fields) = data_type { fields } else { &[] };
    out.push(OBJECT);
    for field in fields {
        encode_text(field.name.as_bytes(), out);
        let value = members.remove(&field.name).unwrap_or(RawValue::NULL);
        encode_value(value, document, field.data_type, depth, out)?;
    }
    let (name_type, value_type) = get_entry_types(data_type, fields.len());
    let encode_entry = |(name, value): (String, &RawValue)| {
        let mut entry = Buffer::default();
        ValueRef::Text(name.as_bytes()).encode_key(name_type, &mut entry);
        encode_value(value, document, value_type, depth, &mut entry).map(|()| entry)
    };
    append_sorted_entries(members.into_iter().map(encode_entry).collect::<Option<_>>()?, out);
    out.push(END);
    Some(())
}
