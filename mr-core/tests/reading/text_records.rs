//! Records that end at a delimiter or start at a matching line.

use mr_core::Shape;
use mr_core::format::{ReadOptions, RecordStart};
use proptest::prelude::*;

use crate::compression::encode_gzip;
use crate::driver::{Input, assert_contains, create_seeded_config};

fn create_delimited(bytes: impl AsRef<[u8]>, delimiter: &str) -> Input {
    Input::new("data", bytes).with_options(|it| it.record_delimiter = Some(delimiter.into()))
}

/// Records start at lines that begin with `>`.
fn create_fasta(bytes: impl AsRef<[u8]>) -> Input {
    let record_start = RecordStart::new("'^>'", |line| line.starts_with(b">"));
    Input::new("data", bytes).with_options(|it| it.record_start = Some(record_start))
}

fn split_at_delimiter(text: &str, delimiter: &str) -> Vec<String> {
    let is_exact = delimiter.contains('\r');
    let text = if is_exact { text.to_owned() } else { text.replace("\r\n", "\n") };
    let mut records: Vec<_> = text.split(delimiter).collect();
    let last = records.pop().map(|last| if is_exact { last } else { last.trim_suffix('\n') });
    records.extend(last.filter(|last| !last.is_empty()));
    records.into_iter().map(String::from).collect()
}

fn group_lines(text: &str) -> Vec<String> {
    let mut records = Vec::<String>::new();
    for line in text.lines() {
        match records.last_mut() {
            Some(record) if !line.starts_with('>') => *record += &format!("\n{line}"),
            _ => records.push(line.into()),
        }
    }
    records
}

fn encode_utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn skip_lines(text: &str, count: u64) -> String {
    text.split_inclusive('\n').skip(count as usize).collect()
}

proptest! {
    #![proptest_config(create_seeded_config(200))]

    #[test]
    fn delimited_records_match_the_oracle(
        text in "(a|a|b|\n|\n|\r\n|\r|é){0,30}",
        delimiter in "a{1,3}|\n{1,3}|aba|a\na|\na\n|a\n|\r\n|\r|\r\n\r\n|é|[ab\n]{1,4}",
        skipped_count in 0..3_u64,
    ) {
        // Without an LF, the CRs would be detected as line ends.
        let text = format!("\n{text}");
        let input = create_delimited(&text, &delimiter).with_options(|it| it.skip_lines = skipped_count);
        prop_assert_eq!(input.rows(), split_at_delimiter(&skip_lines(&text, skipped_count), &delimiter));
    }

    #[test]
    fn first_line_records_match_the_oracle(
        text in "(>|>a|a|é|\n|\n|\r\n|\rb){0,30}\n(>|a)?",
        skipped_count in 0..3_u64,
    ) {
        let input = create_fasta(&text).with_options(|it| it.skip_lines = skipped_count);
        prop_assert_eq!(input.rows(), group_lines(&skip_lines(&text, skipped_count)));
    }
}

#[test]
fn runs_and_records_longer_than_a_block_are_split_exactly() {
    let pieces =
        ["\n".repeat(70_001), "x\r\n".repeat(50_000), "\r\n".repeat(3000), ">y\n".repeat(20_000)];
    let text = pieces.concat().repeat(2);
    for (input, expected) in [
        (create_delimited(&text, "\n\n"), split_at_delimiter(&text, "\n\n")),
        (create_delimited(&text, "x\nx"), split_at_delimiter(&text, "x\nx")),
        (create_fasta(&text), group_lines(&text)),
    ] {
        for split_size in [1023, 40_000, 65_537, u64::MAX] {
            assert!(
                input.read_with_split_size(split_size).unwrap().rows == expected,
                "{split_size}"
            );
        }
    }
}

#[test]
fn encodings_and_line_ends_give_the_same_records() {
    let text = ">a\né\n\n>b\nc\n";
    for bytes in [
        text.into(),
        text.trim_end().into(),
        text.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{text}").into_bytes(),
        encode_utf16(&text.replace('\n', "\r\n")),
        encode_gzip(text.as_bytes()),
        encode_gzip(&encode_utf16(text)),
    ] {
        assert_eq!(create_delimited(&bytes, "\n\n").rows(), [">a\né", ">b\nc"]);
        assert_eq!(create_fasta(&bytes).shape(Shape::Line).rows(), [">a\né\n", ">b\nc"]);
    }
}

#[test]
fn nul_delimited_records_are_neither_utf16_nor_cr_lines() {
    assert_eq!(create_delimited("a\0b\0\r\0d\0", "\0").rows(), ["a", "b", "\r", "d"]);
}

#[test]
fn the_column_can_be_repeated_and_filtered_under_any_extension() {
    let mut input = create_fasta("a,b\n>1\nx\n>2\ny\n").columns(&["record", "record"]);
    input.file.name = "data.csv".into();
    assert_eq!(input.filter("record like '%y'").rows(), [">2\ny|>2\ny"]);
}

#[test]
fn a_long_record_names_its_line_and_the_likely_cause() {
    let text = format!(">a;\n>b{}", "\nc".repeat(100));
    let error = create_delimited(&text, ";\n").with_record_limit(64).error();
    assert_contains(&error, "data: line 2: a record is longer than the limit of 64 bytes");
    assert_contains(&error, "another record delimiter");
    assert_contains(
        create_fasta(&text).with_record_limit(64).error(),
        "line 2: a record is longer",
    );
}

#[test]
fn options_that_would_be_ignored_are_refused() {
    let get_error = |change: fn(&mut ReadOptions)| create_fasta("a\n").with_options(change).error();
    assert_contains(get_error(|it| it.format = Some("csv".into())), "not to the format csv");
    assert_contains(get_error(|it| it.format = Some("files".into())), "not to the format files");
    assert_contains(get_error(|it| it.comment = Some("#".into())), "with `ReadOptions::comment`");
    assert_contains(get_error(|it| it.record_delimiter = Some(";".into())), "cannot be used with");
    assert_contains(create_delimited("a", "").error(), "must not be empty");
}
