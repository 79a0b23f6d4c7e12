//! JSON arrays and pretty-printed JSON, and how they are distinguished from JSON Lines.

use mr_core::format::Cut;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::driver::{Input, assert_contains, create_seeded_config};

#[test]
fn every_layout_gives_the_same_rows() {
    for text in [
        r#"[{"a":1},{"a":2}]"#,
        "\u{feff} [\r\n  {\r\n    \"a\": 1\r\n  },\r\n  {\"a\": 2}\r\n]\r\n",
        "[\n{\"a\":1},\n{\"a\":2}\n]",
        "[{\"a\":1}\n,{\"a\":2}\n]",
        "[{\"a\":1}]\n[]\n\u{feff}[{\"a\":2}]\n",
        "{\n \"a\": 1\n}\n{\n \"a\": 2\n}\n",
        "{\"a\":1}\n{\n \"a\": 2\n}",
        "{\"a\":1}{\"a\":2}",
        "{\"a\":1}\r{\"a\":2}\r",
        "[\n {\"a\": 1, \"b\": NaN},\n {\"a\": 2}\n]",
        "{\n \"a\": 1,\n \"b\": NaN\n}\n{\n \"a\": 2\n}",
    ] {
        let input = Input::new("data.json", text).columns(&["a"]);
        assert_eq!(input.rows(), ["1", "2"], "{text}");
        assert_eq!(input.open().unwrap().cut(), Cut::Whole);
        assert_eq!(Input::new("standard input", text).columns(&["a"]).rows(), ["1", "2"], "{text}");
    }
    assert_eq!(Input::jsonl(" [ ]\n").rows(), [""; 0]);
}

#[test]
fn a_bad_first_line_leaves_json_lines_splittable() {
    for first_line in [
        "[INFO] starting",
        "[{\"a\":0}]",
        "[",
        "{",
        "{\"a\":",
        "{\"a\":0,",
        "{\"a\":[",
        "{\"a\":\"x",
        "{\"a\":0}{\"a\":0}",
        "0}",
    ] {
        for count in [1, 2, 5000] {
            let input = Input::jsonl(format!("{first_line}\n{}", "{\"a\":1}\n".repeat(count)));
            assert_eq!(input.open().unwrap().cut(), Cut::Anywhere, "{first_line}, {count}");
            let outcome = input.read_with_split_size(10_000).unwrap();
            assert_eq!((outcome.rows.len(), outcome.rejects.len()), (count, 1));
        }
    }
}

#[test]
fn a_first_line_longer_than_the_sniffed_head_stays_json_lines() {
    let input = Input::jsonl(format!("{{\"a\":\"{}\"}}\n{{\"a\":1}}\n", "x".repeat(40_000)));
    assert_eq!(input.open().unwrap().cut(), Cut::Anywhere);
}

#[test]
fn a_table_with_json_in_its_first_column_is_not_json() {
    let input = Input::new("part-0", "{\"a\":1}\tn\n{\"a\":2}\t5\n");
    assert_ne!(input.open().map(|scan| scan.dialect().format).unwrap_or_default(), "jsonl");
}

#[test]
fn a_structural_error_names_its_line() {
    for (ending, message) in [
        ("{\"a\":2}\n", "line 7: the file ends before the array's closing ]"),
        ("{\"a\":\n2", "line 6: the file ends within the value"),
        ("{\"a\":2}\n{\"a\":3}]", "line 7: invalid JSON: expected , or ]"),
        ("\n]", "line 7: invalid JSON: expected an object"),
        ("{\"a\":2}]\nend", "line 7: invalid JSON: expected { or ["),
        ("{\n\"a\":\"x\n}]", "line 7: the line ends within a JSON string"),
    ] {
        let input = Input::jsonl(format!("[\n {{\n  \"a\": 1\n }}\n ,\n{ending}"));
        assert_contains(input.error(), &format!("data.jsonl: {message}"));
    }
    let input =
        Input::jsonl(format!("[\n{{\"a\":\"{}\"}}]", "x".repeat(200))).with_record_limit(100);
    assert_contains(
        input.error(),
        "line 2: a JSON value is longer than the record limit of 100 bytes",
    );
}

#[test]
fn an_invalid_element_is_one_bad_record() {
    let outcome = Input::jsonl("[{\"a\":1},\n null,\n {\"a\":1\n 2},\n [3],\n {\"a\":4}]").read();
    assert_eq!(outcome.rows, ["1", "4"]);
    let expected =
        ["line 2: the array element \"null\"", "line 3: invalid JSON", "line 5: the array"];
    assert_eq!(outcome.rejects.len(), expected.len());
    outcome.rejects.iter().zip(expected).for_each(|(reject, part)| assert_contains(reject, part));
}

#[test]
fn comments_and_skipped_lines_are_not_records() {
    for records in ["{\"a\":1}\n# note\n\u{feff}{\"a\":2}\n", "[{\"a\":1},\n# note\n{\"a\":2}]"] {
        let input = Input::jsonl(format!("title\n# note\n{records}"))
            .with_options(|options| (options.skip_lines, options.comment) = (1, Some("#".into())));
        assert_eq!(input.rows(), ["1", "2"]);
        assert_eq!(input.read().counters.get("input.comment_rows"), 2);
    }
}

#[test]
fn a_large_compressed_array_is_read_in_small_batches() {
    let records: Vec<_> = (0..30_000).map(|n| json!({"n": n})).collect();
    let text = serde_json::to_vec_pretty(&records).unwrap();
    let input = Input::new("a.json.zst", zstd::encode_all(&text[..], 1).unwrap());
    assert!(input.read_batch().text().len() <= 64 << 10);
    assert!(
        input
            .read_with_split_size(u64::MAX)
            .unwrap()
            .rows
            .into_iter()
            .eq((0..30_000).map(|n| n.to_string()))
    );
}

fn generate_values() -> impl Strategy<Value = Value> {
    let leaves = prop_oneof![
        any::<Option<i32>>().prop_map(|number| json!(number)),
        "[\\[\\]{}\",:\\\\ \né]{0,6}".prop_map(Value::from),
    ];
    leaves.prop_recursive(2, 6, 2, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            inner.prop_map(|value| json!({"k": value})),
        ]
    })
}

proptest! {
    #![proptest_config(create_seeded_config(100))]

    /// The record limit is also the block length, so blocks end within every kind of token.
    #[test]
    fn pretty_json_reads_as_its_compact_lines(
        values in prop::collection::vec(generate_values(), 1..30),
        limit in 300..400_usize,
    ) {
        let records: Vec<_> = values.iter().map(|value| json!({"v": value})).collect();
        let lines: String = records.iter().map(|record| format!("{record}\n")).collect();
        let expected = Input::jsonl(lines).read_with_split_size(u64::MAX).unwrap().rows;
        let objects: String = records.iter().map(|record| format!("{record:#}\n")).collect();
        for text in [objects, format!("{:#}", json!(records)), json!(records).to_string()] {
            let outcome = Input::jsonl(text).with_record_limit(limit).read_with_split_size(u64::MAX).unwrap();
            prop_assert_eq!(&outcome.rows, &expected);
        }
    }
}

#[test]
fn an_object_that_may_wrap_the_records_is_an_error_unless_it_is_confirmed() {
    let long = format!(r#"{{"n":1,"data":[{}{{"k":1}}]}}"#, r#"{"k":1e5},"#.repeat(9000));
    for (text, path) in [
        (r#"{"n":1,"data":[{"k":1},{"k":2}]}"#, r#"."data"[]"#),
        ("{\"n\": 1,\n \"hits\": {\"hits\": [\n {\"k\": 1}]}}\n", r#"."hits"."hits"[]"#),
        (&long, r#"."data"[]"#),
    ] {
        assert_contains(Input::new("a.json", text).error(), path);
        for input in [
            Input::new("a.json", text).columns(&["n"]),
            Input::new("a.json", text).with_options(|it| it.format = Some("jsonl".into())),
            Input::jsonl(text),
        ] {
            assert_eq!(input.read_with_split_size(u64::MAX).unwrap().rows.len(), 1);
        }
        let two_records = Input::new("a.json", format!("{text}\n{text}"));
        assert_eq!(two_records.read_with_split_size(u64::MAX).unwrap().rows.len(), 2);
    }
}
