//! Dotted paths into JSON records, and copies of records.

use mr_core::format::{Formats, Scan, check_columns};
use mr_core::output::JsonCopier;
use mr_core::{Kind, Record, WithRaw};
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::driver::{Input, assert_contains, create_seeded_config};

const EVENTS: &str = r#"{"id":1,"user":{"geo":{"country":"NO"},"age":30},"tags":["a","b"]}
{"tags":[],"id":2,"User": { "age" : 4, "GEO": {"c\u006funtry": "P\u0045"} } }
{"id":3}
{"id":4,"user":{"geo":null,"age":{"years":5}}}
{"id":5,"user":"anonymous"}
"#;

#[test]
fn paths_select_nested_values() {
    let input = Input::jsonl(EVENTS).columns(&["user.geo.country", "user.age", "tags.a"]);
    assert_eq!(input.rows(), ["NO|30|∅", "PE|4|∅", "∅|∅|∅", r#"∅|{"years":5}|∅"#, "∅|∅|∅"]);
    let input = Input::jsonl(EVENTS).columns(&["id"]).filter("user.geo.country = 'PE'");
    assert_eq!(input.rows(), ["2"]);
}

#[test]
fn a_nested_non_finite_number_is_rejected_only_inside_a_json_field() {
    let input = |name| Input::jsonl(r#"{"a":{"b":{"c":-Infinity}},"d":[NaN]}"#).columns(&[name]);
    assert_eq!(input("a.b.c").rows(), ["-inf"]);
    for name in ["a", "a.b", "d"] {
        assert_contains(&input(name).read().rejects[0], "invalid JSON");
    }
}

#[test]
fn the_longest_key_that_leads_to_a_value_wins() {
    let text = r#"{"a":{"b":{"c":1}},"a.b.c":2}
{"A.B.C":3,"a":{"b":{"c":4}}}
{"a":{"b":{"c":5},"b.c":6}}
{"a.b":{"x":7},"a":{"b":{"c":8}}}
{"a":{"b":{"C":9,"c":10}}}
{"a":{"b":{"c":11,"c":12}}}
{"a":{"b":{"c":13}},"a":{"b":{"c":14}}}"#;
    let outcome = Input::jsonl(text).columns(&["a.b.c"]).read();
    assert_eq!(outcome.rows, ["2", "3", "6", "8", "10"]);
    let expected = [6, 7].map(|line| format!("line {line}: two keys are named \"a.b.c\""));
    assert_eq!(outcome.rejects, expected);
}

#[test]
fn a_struct_field_may_be_renamed_to_a_path() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Event<'a> {
        #[serde(rename = "user.geo.country")]
        country: Option<&'a str>,
    }
    let batch = Input::jsonl(EVENTS).read_batch_for::<Event>();
    let countries: Vec<_> = batch.rows().map(|row| Event::from_row(row).unwrap().country).collect();
    assert_eq!(countries, [Some("NO"), Some("PE"), None, None, None]);
}

#[test]
fn raw_values_and_raw_records_are_the_text_of_the_file() {
    #[derive(Deserialize)]
    struct Event<'a> {
        #[serde(borrow, rename = "user.geo.country")]
        country: &'a RawValue,
        user: Box<RawValue>,
    }
    let batch = Input::jsonl(EVENTS).read_batch_for::<WithRaw<Event>>();
    let WithRaw { record, raw } = WithRaw::<Event>::from_row(batch.row(1)).unwrap();
    let line = EVENTS.lines().nth(1).unwrap();
    assert_eq!(raw, line.as_bytes());
    assert_eq!(record.country.get(), r#""P\u0045""#);
    assert_eq!(record.user.get(), &line[line.find("{ ").unwrap()..line.len() - 2]);
}

#[test]
fn a_path_that_no_record_has_is_a_missing_column() {
    let check = |input: Input, name| {
        let input = input.columns(&[name]);
        check_columns(std::slice::from_ref(&input.file), &input.request, |_, request| {
            Scan::open(&input.contents, &Formats::default(), &input.file, request)
        })
    };
    check(Input::jsonl(EVENTS), "user.age.years").unwrap();
    let error = check(Input::jsonl(EVENTS), "user.geo.contry").unwrap_err();
    assert_contains(error, r#"no column "user.geo.contry""#);
    assert_contains(check(Input::csv("user\nx\n"), "user.age").unwrap_err(), "no column");
}

#[test]
fn verbatim_columns_keep_their_escapes_unless_the_filter_reads_them() {
    let text = r#"{"a":"\u00e9\ud83d","b":{"c":"\n"},"d":"\u0041","e":1}"#;
    let mut input = Input::jsonl(text).columns(&["a", "b.c", "d", "e"]).filter("d = 'A'");
    input.request.verbatim_columns = input.request.columns.clone().unwrap();
    assert_eq!(input.rows(), [r#""\u00e9\ud83d"|"\n"|A|1"#]);
    let kinds: Vec<_> = input.read_batch().row(0).fields().map(|field| field.kind).collect();
    assert_eq!(kinds, [Kind::Json, Kind::Json, Kind::Text, Kind::Number]);
}

fn copy_records(input: Input, mut copier: JsonCopier) -> Vec<String> {
    let batch = input.columns(&[]).read_batch();
    let copy = |row| match copier.copy_record(row) {
        Ok(record) => str::from_utf8(record).unwrap().to_owned(),
        Err(error) => error.to_string(),
    };
    batch.rows().map(copy).collect()
}

#[test]
fn a_copier_keeps_the_bytes_and_adds_missing_directory_columns() {
    let lines = [r#"{ "t": "\ud83d", "n": NaN, "Day": 2 }"#, "{ }", r#"{"user":{"id":7}}"#];
    let input = || Input::jsonl(lines.join("\r\n"));
    assert_eq!(copy_records(input(), JsonCopier::default()), lines);
    let partitioned = input().with_partition("day", Some("\"")).with_partition("user.id", None);
    let expected = [
        r#"{ "t": "\ud83d", "n": NaN, "Day": 2 ,"user.id":null}"#,
        r#"{"day":"\"","user.id":null}"#,
        r#"{"user":{"id":7},"day":"\""}"#,
    ];
    assert_eq!(copy_records(partitioned, JsonCopier::default()), expected);
    let latin1 = Input::jsonl(b"{\"a\":\"\xe9\"}");
    assert_contains(&copy_records(latin1, JsonCopier::default())[0], "not UTF-8");
}

#[test]
fn a_copier_removes_and_renames_members() {
    let text = "{\"id\": 1, \"ID\": 2, \"n\\u0061me\": \"\\u00e9\"}\n{\"id\":NaN}\n";
    let names = [("id", None), ("ID", Some("ID")), ("Name", Some("a\"b"))];
    let copied = copy_records(Input::jsonl(text), JsonCopier::with_names(names));
    assert_eq!(copied, [r#"{"ID": 2, "a\"b": "\u00e9"}"#, "{}"]);
}

fn generate_object() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "[a\"\\\\\n{}é]{0,80}".prop_map(Value::from),
    ];
    let wrap =
        |value| prop::collection::btree_map("[ab\"]", value, 0..4).prop_map(Value::from_iter);
    wrap(leaf.prop_recursive(3, 16, 3, wrap).boxed())
}

proptest! {
    #![proptest_config(create_seeded_config(200))]

    #[test]
    fn paths_agree_with_json_pointers(object in generate_object()) {
        let paths = ["a", "a.a", "a.\"", "b.a", "a.b.a", "b.b.b.a"];
        let format_value = |path: &str| match object.pointer(&format!("/{}", path.replace('.', "/"))) {
            None | Some(Value::Null) => "∅".to_owned(),
            Some(Value::String(text)) => text.clone(),
            Some(value) => value.to_string(),
        };
        let input = Input::jsonl(object.to_string()).columns(&paths);
        let rows = input.read_with_split_size(u64::MAX).unwrap().rows;
        prop_assert_eq!(rows, [paths.map(format_value).join("|")]);
    }
}
