//! Quote and escape characters, comments and skipped lines.

use mr_core::format::{Quote, ReadOptions};
use mr_core::output::{Encoder, Encoding};
use mr_core::{Buffer, ErrorKind, Shape};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::driver::{Input, assert_contains, create_seeded_config, format_field};

fn set_dump_syntax(options: &mut ReadOptions) {
    (options.quote, options.escape) = (Some(Quote::None), Some(b'\\'));
}

fn set_comment(options: &mut ReadOptions) {
    options.comment = Some("//".into());
}

/// Encodes the rows of a two-column input as `mr select` does, with a header.
fn encode_rows(input: &Input, delimiter: u8) -> String {
    let (encoder, batch) = (Encoder::new(Encoding::Delimited(delimiter), &[]), input.read_batch());
    let mut output = Buffer::default();
    output.append(&[b'k', delimiter, b'v', b'\n']);
    for row in batch.rows() {
        encoder.encode_row(row, 0..2, 0, &mut output).unwrap();
        *output.last_mut().unwrap() = b'\n';
    }
    String::from_utf8(output.to_vec()).unwrap()
}

#[test]
fn another_quote_character_makes_double_quotes_data() {
    let input = Input::csv("k,v\n'a,''b''\nc',\"d\n\"e\",it's\n");
    let input = input.with_options(|options| options.quote = Some(Quote::Byte(b'\'')));
    assert_eq!(input.rows(), ["a,'b'\nc|\"d", "\"e\"|it's"]);
    assert_eq!(encode_rows(&input, b','), "k,v\n\"a,'b'\nc\",\"\"\"d\"\n\"\"\"e\"\"\",it's\n");
}

#[test]
fn escapes_and_doubled_quotes_are_decoded_inside_quotes() {
    let text = r#"k,v
"say \"hi\", now","a""b"
"C:\temp\\",x\,y
"#;
    let input = Input::csv(text).with_options(|options| options.escape = Some(b'\\'));
    assert_eq!(input.rows(), [r#"say "hi", now|a"b"#, r"C:\temp\|x,y"]);
    let input =
        Input::csv("k,v\n\"a\"\"b\",\\\n").with_options(|options| options.escape = Some(b'"'));
    assert_eq!(input.rows(), [r#"a"b|\"#]);
}

#[test]
fn database_dumps_are_decoded() {
    let text = "k\tv\n1\t\\b\\f\\n\\r\\t\\v\\Z\\\\\n2\t\\012\\101\\x41\\xg\"\n3\ta\\\nb\\\tc\r\\\nd\n\r\\\n\t\\N\n5\t\\\\N\n\\.\n";
    let expected =
        ["1|\x08\x0C\n\r\t\x0B\x1A\\", "2|\x0012AAxg\"", "3|a\nb\tc\r\nd", "\r\n|∅", "5|\\N"];
    let input = Input::new("a.tsv", text).with_options(set_dump_syntax).columns(&["k", "v"]);
    assert_eq!(input.rows(), expected);
    assert_eq!(input.with_options(|options| options.nulls = vec!["\\N".into()]).rows(), expected);
    let outcome = Input::csv("k,v\n1,2\n3,4\\").with_options(set_dump_syntax).read();
    assert_eq!(
        outcome.rejects,
        ["line 3: the file ends with an escape character (`ReadOptions::escape`)"]
    );
}

#[test]
fn one_byte_cannot_have_two_roles() {
    for (quote, escape, comment) in
        [(b',', b'\\', "#"), (b'"', b',', "#"), (b'\n', b'\\', "#"), (b'"', b'\\', "\"")]
    {
        let input = Input::csv("k,v\n").with_options(|options| {
            (options.delimiter, options.comment) = (Some(b','), Some(comment.into()));
            (options.quote, options.escape) = (Some(Quote::Byte(quote)), Some(escape));
        });
        assert_eq!(*input.read_with_split_size(u64::MAX).unwrap_err().kind(), ErrorKind::Usage);
    }
}

#[test]
fn quotes_in_tsv_are_copied_unless_they_would_read_back_as_quoting() {
    let copied = "k\tv\n1\t\"Night\" Shift\n2\t5\" pipe\n";
    let input = Input::new("a.tsv", format!("{copied}3\t\"Best of\n4\t\"Heroes\"\n"));
    let input = input.with_options(|options| options.quote = Some(Quote::None));
    let output = encode_rows(&input, b'\t');
    assert_eq!(output, format!("{copied}3\t\"\"\"Best of\"\n4\t\"\"\"Heroes\"\"\"\n"));
    assert_eq!(Input::csv(encode_rows(&input, b',')).rows(), input.rows());
}

#[test]
fn comments_start_only_at_a_record_start() {
    let input = Input::csv("k,v\n// \"a,\n/x,\"b\n// c\"\r\n//\r\n1,// d\n// e\\\n2,3\n//");
    let outcome = input.with_options(set_comment).read();
    assert_eq!(outcome.rows, ["/x|b\n// c", "1|// d", "2|3"]);
    assert_eq!(outcome.counters.get("input.comment_rows"), 4);
    assert_eq!(Input::csv("k\na\n// b\nc\n").with_options(set_comment).rows(), ["a", "c"]);
}

#[test]
fn lines_and_json_lines_skip_comments_and_first_lines() {
    let text = "\u{feff}// a\r\ntitle\n{\"k\":1}\n// b\n{\"k\":\"//\"}\n//";
    let outcome = Input::new("a", text).shape(Shape::Line).with_options(set_comment).read();
    assert_eq!(outcome.rows, ["title", "{\"k\":1}", "{\"k\":\"//\"}"]);
    assert_eq!(outcome.counters.get("input.comment_rows"), 3);
    let input =
        Input::jsonl(text).with_options(set_comment).with_options(|options| options.skip_lines = 2);
    assert_eq!(input.rows(), ["1", "//"]);

    let text = "a long enough line\n".repeat(9000) + "last";
    for (skip_lines, row_count) in [(1, 9000), (8999, 2), (9000, 1), (9001, 0), (u64::MAX, 0)] {
        let input = Input::new("a", &text)
            .shape(Shape::Line)
            .with_options(|options| options.skip_lines = skip_lines);
        assert_eq!(input.read_with_split_size(50_000).unwrap().rows.len(), row_count);
    }
}

#[test]
fn bad_records_name_the_flag_that_reads_them() {
    for (row, flag) in [
        ("\"a \\\"b\\\"\",1", "`ReadOptions::escape`"),
        ("a\\,b,1", "`ReadOptions::escape`"),
        ("a", "`ReadOptions::pad_rows`"),
        ("\"a\" b,1", "set `ReadOptions::quote` to `none`"),
    ] {
        let input = Input::csv(format!("k,v\n{}{row}\n", "1,2\n".repeat(50_000)));
        assert_contains(&input.read_with_split_size(u64::MAX).unwrap().rejects[0], flag);
    }
}

/// Writes one field. Without `quote`, every special character is escaped.
fn write_field(value: &str, quote: Option<char>) -> String {
    let special = quote.map_or("\\,\n\r\"".into(), |quote| format!("\\{quote}"));
    let escape = |letter: char| {
        if special.contains(letter) { format!("\\{letter}") } else { letter.to_string() }
    };
    let escaped: String = value.chars().map(escape).collect();
    quote.map_or(escaped.clone(), |quote| format!("{quote}{escaped}{quote}"))
}

proptest! {
    #![proptest_config(create_seeded_config(300))]

    #[test]
    fn written_values_are_read_back_in_any_syntax(
        rows in vec(("a[a,\"\n\r\\\\/]{0,40}", "[a,\"\n\\\\/]{0,5}", any::<bool>(), "(//[a,\"\\\\]{0,70}\r?\n){0,2}"), 0..10),
        is_dump: bool,
        split_size in 1..100_u64,
    ) {
        let (mut text, mut expected, mut comment_count) = (String::from("k,v\n"), Vec::new(), 0);
        for (key, value, is_quoted, comments) in &rows {
            let quote = (*is_quoted && !is_dump).then_some('"');
            text += &format!("{comments}{},{}\n", write_field(key, quote), write_field(value, quote));
            expected.push(format!("{key}|{}", format_field((!value.is_empty()).then_some(value.as_bytes()))));
            comment_count += comments.lines().count() as u64;
        }
        let input = Input::csv(text).columns(&["k", "v"]).with_options(set_comment).with_options(|options| {
            (options.delimiter, options.escape) = (Some(b','), Some(b'\\'));
            options.quote = Some(if is_dump { Quote::None } else { Quote::Byte(b'"') });
        });
        for split_size in [split_size, u64::MAX] {
            let outcome = input.read_with_split_size(split_size).unwrap();
            prop_assert_eq!(&outcome.rows, &expected);
            prop_assert_eq!(outcome.counters.get("input.comment_rows"), comment_count);
        }
    }

    #[test]
    fn unquoted_tsv_is_written_so_that_it_reads_back(values in vec("[a\"\" ]{1,7}", 1..6)) {
        let body: String = values.iter().map(|value| format!("1\t{value}\n")).collect();
        let input = Input::new("a.tsv", format!("k\tv\n{body}")).columns(&["k", "v"]);
        let output = encode_rows(&input.with_options(|options| options.quote = Some(Quote::None)), b'\t');
        let expected: Vec<_> = values.iter().map(|value| format!("1|{value}")).collect();
        for quote in [None, Some(Quote::Byte(b'"'))] {
            let input = Input::new("a.tsv", &output).columns(&["k", "v"]);
            let outcome = input.with_options(|options| options.quote = quote).read_with_split_size(u64::MAX).unwrap();
            prop_assert_eq!(&outcome.rows, &expected);
        }
    }

    #[test]
    fn random_text_is_independent_of_split_size_in_any_syntax(
        body in "[k,,\t\"'\n\n\r\\\\/. ]{0,150}",
        quote in prop::sample::select(vec![None, Some(Quote::None), Some(Quote::Byte(b'\''))]),
        header in "k,v|k\tv|k, v|k",
        [has_escape, has_comment, pad_rows]: [bool; 3],
        split_size in 1..70_u64,
    ) {
        let input = Input::csv(format!("{header}\n{body}")).columns(&["k"]).with_options(|options| {
            (options.quote, options.pad_rows) = (quote, pad_rows);
            options.escape = has_escape.then_some(b'\\');
            options.comment = has_comment.then(|| "/".into());
        });
        prop_assert_eq!(input.read_with_split_size(split_size).ok(), input.read_with_split_size(u64::MAX).ok());
    }
}
