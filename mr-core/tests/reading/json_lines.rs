//! JSON Lines.

use mr_core::Kind;
use mr_core::format::{Formats, Scan, check_columns};

use crate::driver::{Input, assert_contains};

#[test]
fn keys_may_have_any_order_and_values_keep_their_text() {
    let input = Input::jsonl(
        "\u{feff}{\"a\":1.50,\"b\":\"x\\n\\ud83d\\ude00\"}\r\n\n \r\n { \"b\" : [1, {}] , \"a\":-1E3 }\n\
         {}\n{\"\\u0061\":true,\"b\":null,\"c\":\"\"}",
    );
    assert_eq!(input.names(), ["a", "b", "c"]);
    let outcome = input.read();
    assert_eq!(outcome.rows, ["1.50|x\n😀|∅", "-1E3|[1, {}]|∅", "∅|∅|∅", "true|∅|"]);
    assert_eq!(outcome.counters.get("input.blank_rows"), 2);
    let batch = input.read_batch();
    let kinds = [(0, 0), (0, 1), (1, 1), (3, 0)].map(|(row, at)| batch.row(row).field(at).kind);
    assert_eq!(kinds, [Kind::Number, Kind::Text, Kind::Json, Kind::Bool]);
}

#[test]
fn pythons_non_finite_numbers_are_numbers() {
    let input = Input::jsonl(r#"{"a": NaN, "b": Infinity, "c": -Infinity}"#);
    assert_eq!(input.rows(), ["NaN|inf|-inf"]);
    assert!(input.read_batch().row(0).fields().all(|field| field.kind == Kind::Number));
}

#[test]
fn an_exact_key_takes_precedence_and_an_ambiguous_key_is_rejected() {
    let text = r#"{"ID ":1}
{"ID":1,"Id":2,"id":3}
{"id":4,"ID":5}
{"ID":6,"Id":7}
{"id":8,"id":9}
{"id":0,"x":1,"x":2}"#;
    let outcome = Input::jsonl(text).columns(&["id"]).read();
    assert_eq!(outcome.rows, ["1", "3", "4", "0"]);
    assert_eq!(
        outcome.rejects,
        [4, 5].map(|line| format!("line {line}: two keys are named \"id\""))
    );
    assert_eq!(Input::jsonl("{\"a\":1}\n{\"A\":2}\n").rows(), ["1|∅", "∅|2"]);
}

#[test]
fn malformed_lines_are_rejected_and_add_no_columns() {
    let deep = format!("{{\"b\":{}", "[".repeat(100_000));
    for (line, reason) in [
        ("[{\"a\":1}]", "an array"),
        ("{", "the line ends within the object"),
        ("{\"b\":1,}", "invalid JSON at \"}\""),
        ("{\"b\":01}", "invalid JSON"),
        ("{\"b\":1}{\"b\":2}", "invalid JSON"),
        ("{}\r{}", "a bare CR"),
        ("// note", "is not an object"),
        (&deep, "invalid JSON"),
    ] {
        let outcome = Input::jsonl(format!("{{\"a\":1}}\n{line}\n{{\"a\":2}}\n"))
            .read_with_split_size(1000)
            .unwrap();
        assert_eq!(outcome.rows, ["1", "2"]);
        assert_contains(&outcome.rejects[0], "line 2: ");
        assert_contains(&outcome.rejects[0], reason);
    }
}

#[test]
fn variable_keys_do_not_affect_projected_columns() {
    let text: String =
        (0..20_000).map(|n| format!("{{\"k{n}\":0,\"a\":{n},\"m{n}\":0}}\n")).collect();
    let input = Input::jsonl(text);
    assert_contains(input.error(), "limit of 10000 different keys");
    let expected: Vec<_> = (0..20_000).map(|n| n.to_string()).collect();
    assert_eq!(input.columns(&["a"]).read_with_split_size(u64::MAX).unwrap().rows, expected);
}

#[test]
fn a_records_own_field_wins_over_its_directory() {
    let input = Input::jsonl("{\"day\":2}\n{\"day\":null}\n{}\n").with_partition("day", Some("1"));
    assert_eq!(input.columns(&["day"]).rows(), ["2", "∅", "1"]);
}

#[test]
fn a_key_that_no_file_has_is_an_error() {
    let inputs = ["", "{\"a\":1}\n", "{\"a\":1}\n{\"b\":null}\n"].map(Input::jsonl);
    let files = inputs.each_ref().map(|input| input.file.clone());
    let check = |names| {
        let request = Input::csv("").columns(names).request;
        check_columns(&files, &request, |file, request| {
            Scan::open(&inputs[file].contents, &Formats::default(), &files[file], request)
        })
    };
    check(&["a", "B"]).unwrap();
    assert_contains(
        check(&["a", "c"]).unwrap_err(),
        r#"data.jsonl: no column "c"; the columns are "a""#,
    );
}
