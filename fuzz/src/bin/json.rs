//! The JSON tokenizer agrees with `serde_json`, on lines, arrays and pretty-printed files.
#![no_main]

use mr_core::format::Request;
use mr_core::{Result, Shape};
use mr_fuzz::{read, scan, splits};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// Deserialization fails unless the key `a` occurs exactly once.
#[derive(Deserialize)]
struct Object {
    a: Value,
}

/// Column `a` of a record: `None` if the record is rejected, `Some(None)` if the field is NULL.
type ScannedField = Option<Option<Vec<u8>>>;

fn read_column(name: &str, bytes: &[u8], split_size: usize) -> Result<Vec<ScannedField>> {
    let mut request = Request::new(Shape::Any);
    request.columns = Some(vec!["a".into()]);
    let (mut scan, mut records) = (scan(name, bytes, &request)?, Vec::new());
    for split in splits(bytes.len(), split_size) {
        read(&mut scan, split, &mut records)?;
    }
    Ok(records.into_iter().map(|(_, fields)| fields.map(|mut fields| fields.remove(0))).collect())
}

fn assert_field_matches(field: &ScannedField, expected: &Value) {
    let text = field.as_ref().expect("a valid record was rejected").as_deref();
    match expected {
        Value::Null => assert_eq!(text, None),
        Value::String(expected) => assert_eq!(text, Some(expected.as_bytes())),
        _ => assert_eq!(&serde_json::from_slice::<Value>(text.unwrap()).unwrap(), expected),
    }
}

/// Reads `line` after two valid lines, which identify the file as JSON Lines.
fn check_line(line: &str, split_size: usize) {
    let file = format!("{{\"a\":0}}\n{{\"a\":0}}\n{line}\n");
    let fields = read_column("in.jsonl", file.as_bytes(), split_size).unwrap_or_default();
    let is_object = line.trim_start().starts_with('{');
    if is_object && let Ok(Object { a }) = serde_json::from_str(line) {
        // Parsing a `Value` also validates the strings that `Object` skips.
        if serde_json::from_str::<Value>(line).is_ok() {
            assert_field_matches(&fields[2], &a);
        }
    }
    // The tokenizer also accepts Python's `NaN` and `Infinity`.
    if is_object && matches!(fields.get(2), Some(Some(_))) && !line.contains(['N', 'I']) {
        serde_json::from_str::<IgnoredAny>(line).expect("a malformed line was accepted");
    }
}

/// Writes two records with `value` in each layout of a JSON file, and reads them back.
fn check_layouts(value: &Value) {
    let record = serde_json::json!({"a": value, "b": [value]});
    let array = serde_json::json!([record, record]);
    // The added nesting can exceed the depth limit.
    if serde_json::from_str::<Value>(&array.to_string()).is_err() {
        return;
    }
    let lines = format!("{record}\n{record}\n");
    for file in [lines, format!("{record:#}\n{record:#}"), array.to_string(), format!("{array:#}")]
    {
        let fields = read_column("in.json", file.as_bytes(), file.len()).unwrap();
        assert_eq!(fields.len(), 2, "{file}");
        fields.iter().for_each(|field| assert_field_matches(field, value));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [split_size, text @ ..] = bytes else { return };
    _ = read_column("in.json", text, text.len());
    if let Ok(line) = str::from_utf8(text)
        && !line.contains('\n')
    {
        check_line(line, usize::from(*split_size));
    }
    if let Ok(value) = serde_json::from_slice(text) {
        check_layouts(&value);
    }
});
