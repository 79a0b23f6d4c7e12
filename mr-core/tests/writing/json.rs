//! Rows that are JSON objects, and paths into the JSON values of typed formats.

use mr_core::format::Request;
use mr_core::output::Layout;
use mr_core::{Output, Result, Shape};
use serde::Serialize;
use serde_json::json;

use crate::{UNSPLIT, assert_error_contains, create_layout, scan_rows, serialize_rows, write_file};

fn write_text(layout: &Layout, write: impl FnOnce(&mut Output) -> Result) -> Result<String> {
    Ok(String::from_utf8(write_file(layout, 100, write)?)?)
}

#[test]
fn json_lines_takes_rows_with_differing_keys() {
    #[derive(Serialize)]
    struct Long {
        a: u8,
        b: u8,
    }
    #[derive(Serialize)]
    struct Short {
        a: u8,
    }
    let write_rows = |out: &mut Output| {
        out.write(&Long { a: 1, b: 2 })?;
        out.write(&Short { a: 3 })?;
        out.write(&json!({"c": "\"", "d": [1]}))?;
        out.write(&json!({}))?;
        out.write_json(br#" { "e": "\ud83d" }"#)?;
        out.write(&Long { a: 4, b: 5 })
    };
    let expected = r#"{"a":1,"b":2}
{"a":3}
{"c":"\"","d":[1]}
{}
{ "e": "\ud83d" }
{"a":4,"b":5}
"#;
    assert_eq!(write_text(&create_layout("jsonl"), write_rows).unwrap(), expected);
    let declared = Layout { columns: Some(vec!["a".into(), "b".into()]), ..create_layout("jsonl") };
    assert_error_contains(write_text(&declared, write_rows), "a row has 1 fields");
}

#[test]
fn copied_rows_keep_the_keys_of_their_own_file() {
    let files = ["{\"a\":1,\"b\":2}\n", "{\"a\":3}\n", "{\"b\":4,\"a\":5,\"c\":6}\n"];
    let written = write_text(&create_layout("jsonl"), |out| {
        files.iter().try_for_each(|file| {
            let copy_row = |row: mr_core::Row| out.row().copy(row, 0..row.len()).end();
            scan_rows(file.as_bytes(), "jsonl", Request::new(Shape::Any), UNSPLIT, copy_row)
                .map(drop)
        })
    });
    assert_eq!(written.unwrap(), files.concat());
}

#[test]
fn the_members_of_an_object_are_the_fields_of_a_csv_row() {
    let written = write_text(&create_layout("csv"), |out| {
        out.write_json(br#"{"b": "\u00e9,", "a": 12345678901234567890.50}"#)?;
        out.write_json(br#"{"a": null, "b": [1]}"#)
    });
    assert_eq!(written.unwrap(), "b,a\n\"é,\",12345678901234567890.50\n[1],\n");
    for (format, object) in [("jsonl", "[1]"), ("jsonl", "{\n}"), ("csv", "{\"a\":1}{}")] {
        let written = write_text(&create_layout(format), |out| out.write_json(object.as_bytes()));
        assert_error_contains(written, "not a JSON object on one line");
    }
}

#[test]
fn paths_lead_into_the_json_values_of_a_record_file() {
    let rows = [
        json!({"user": {"geo": {"country": "N\"O"}, "age": 30}}),
        json!({"user": {"age": null}}),
        json!({"user": "{\"age\":1}"}),
    ];
    let bytes = serialize_rows(&rows, "records", 100);
    let columns = Some(vec!["user.geo.country".into(), "USER.age".into()]);
    let request = Request { columns, ..Request::new(Shape::Any) };
    let written = write_text(&create_layout("jsonl"), |out| {
        scan_rows(&bytes, "records", request, UNSPLIT, |row| out.row().copy(row, 0..2).end())
            .map(drop)
    });
    let expected = r#"{"user.geo.country":"N\"O","USER.age":30}
{"user.geo.country":null,"USER.age":null}
{"user.geo.country":null,"USER.age":null}
"#;
    assert_eq!(written.unwrap(), expected);
}
