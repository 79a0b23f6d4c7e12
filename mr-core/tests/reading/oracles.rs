//! The fast readers, compared with the `csv` crate and `serde_json`.

use std::collections::BTreeMap;

use mr_core::Shape;
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::value::RawValue;

use crate::driver::{Input, create_seeded_config, format_field};

const FIELD: &str = "|[ab]{1,3}|a[ab\" ]{0,40}|\"([ab,\r\n]|\"\"){0,6}\"|\"([ab,\n ]|\"\"){0,70}\"";
const VALUE: &str = concat!(
    r#"null|true|false|-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,2})?([eE][-+]?[0-9])?"#,
    r#"|"([a-cå ,:{}]|\\[nt"\\/]|\\u00e5|\\ud83d\\ude00){0,20}""#,
    r#"|\[\]|\{ \}|\[1, ?\["\]"\],\{"a": ?null\}\]|\{"a":\{"b":\[\]\},"c":-0\.5\}"#
);
const KEYS: [&str; 4] = ["a", "ab", "a key longer than a register", "a key longer than a registry"];

/// The rows of three fields and perhaps a trailing delimiter, and how many others there are.
fn parse_with_csv_crate(text: &str) -> (Vec<String>, usize) {
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(text.as_bytes());
    let (rows, others): (Vec<_>, Vec<_>) = reader
        .byte_records()
        .map(Result::unwrap)
        .partition(|record| record.len() == 3 || record.len() == 4 && record[3].is_empty());
    let field = |field: &[u8]| format_field(Some(field).filter(|field| !field.is_empty()));
    let rows = rows.iter().map(|row| row.iter().take(3).map(field).collect::<Vec<_>>().join("|"));
    (rows.collect(), others.len())
}

fn parse_with_serde_json(line: &str) -> Option<String> {
    let object: BTreeMap<String, &RawValue> = serde_json::from_str(line).ok()?;
    let field = |key: &&str| match object.get(*key).map(|value| value.get()) {
        None | Some("null") => Some(format_field(None)),
        Some(text) if text.starts_with('"') => serde_json::from_str(text).ok(),
        Some(text) => Some(text.to_owned()),
    };
    Some(KEYS[1..].iter().map(field).collect::<Option<Vec<_>>>()?.join("|"))
}

/// An object with some of the keys, perhaps with one letter changed or dropped.
fn generate_json_line() -> impl Strategy<Value = String> {
    let keys = prop::sample::subsequence(&KEYS[..], 0..=4).prop_shuffle();
    let corruption = prop::option::of((any::<prop::sample::Index>(), r#"[\[\]{}",:\\0.e\t-]?"#));
    (keys, vec((VALUE, " ?"), 4), corruption).prop_map(|(keys, values, corruption)| {
        let member = |(key, (value, pad))| format!("{pad}\"{key}\":{pad}{value}{pad}");
        let members: Vec<_> = keys.into_iter().zip(values).map(member).collect();
        let mut letters: Vec<_> =
            format!("{{{}}}", members.join(",")).chars().map(String::from).collect();
        if let Some((index, letter)) = corruption {
            *index.get_mut(&mut letters) = letter;
        }
        letters.concat()
    })
}

proptest! {
    #![proptest_config(create_seeded_config(200))]

    #[test]
    fn csv_agrees_with_the_csv_crate(
        rows in vec((vec(FIELD, 2..5), "\n|\r\n|\r|\n\r\n"), 0..12),
        size in 1..150_u64,
    ) {
        // The two differ by design on rows with another field count that end in a delimiter or
        // span lines.
        let rows = rows.iter().filter(|(fields, _)| {
            fields.len() == 3 || !matches!(&*fields[fields.len() - 1], "" | "\"\"") && !fields.concat().contains(['\n', '\r'])
        });
        let body: String = rows.map(|(fields, end)| fields.join(",") + end).collect();
        let text = format!("x,y,z\n{body}1,2,3");
        for size in [size, u64::MAX] {
            let outcome = Input::csv(&text).columns(&["x", "y", "z"]).read_with_split_size(size).unwrap();
            prop_assert_eq!((outcome.rows, outcome.rejects.len()), parse_with_csv_crate(&text));
        }
    }

    /// The `csv` crate accepts records that the reader rejects, so the rows are a subsequence.
    #[test]
    fn random_text_is_independent_of_split_size(body in "([a,,\n\r ]{0,12}\"?){0,12}", size in 1..80_u64) {
        let text = format!("x,y,z\n{body}");
        let input = Input::csv(&text).columns(&["x", "y", "z"]);
        let read = |size| input.read_with_split_size(size).map_err(|error| error.to_string());
        prop_assert_eq!(read(size), read(u64::MAX));
        let whole = match read(u64::MAX) {
            Ok(whole) => whole,
            Err(message) => {
                prop_assert!(message.contains("a quote merges"), "{message}");
                return Ok(());
            }
        };
        let mut expected_rows = parse_with_csv_crate(&text).0.into_iter();
        // Spaces after a closing quote are padding to the reader, and text to the `csv` crate.
        let strip_padding = |row: &str| row.replace([' ', '∅'], "");
        prop_assert!(whole.rows.iter().all(|actual| expected_rows.any(|row| strip_padding(&row) == strip_padding(actual))));
    }

    #[test]
    fn dialect_detection_is_independent_of_split_size(text in "[ab,;\t\"\n\r ]{0,90}", size in 1..20_u64, no_header: bool) {
        let input = Input::csv(text).with_options(|options| options.no_header = no_header);
        let read = |size| input.read_with_split_size(size).map_err(|error| error.to_string());
        prop_assert_eq!(read(size), read(u64::MAX));
    }

    #[test]
    fn lines_agree_with_the_standard_library(text in "([a\r]{0,70}\n){0,9}a?", size in 1..80_u64) {
        let outcome = Input::new("a", &text).shape(Shape::Line).read_with_split_size(size).unwrap();
        prop_assert_eq!(outcome.rows, text.lines().collect::<Vec<_>>());
    }

    #[test]
    fn json_lines_agree_with_serde_json(lines in vec(generate_json_line(), 1..8), size in 1..400_u64) {
        let outcome = Input::jsonl(lines.join("\n")).columns(&KEYS[1..]).read_with_split_size(size).unwrap();
        let expected: Vec<_> = lines.iter().filter_map(|line| parse_with_serde_json(line)).collect();
        prop_assert_eq!(outcome.rejects.len(), lines.len() - expected.len());
        prop_assert_eq!(outcome.rows, expected);
    }
}
