//! CSV dialects, title rows, blank rows and record limits.

use mr_core::Shape;
use mr_core::format::Cut;

use crate::driver::{Input, assert_contains};

#[test]
fn lines_inside_quotes_are_not_rows() {
    let input = Input::csv("id,t\n1,\"x\n2,y\n3,z\"\n4,w\n");
    assert_eq!(input.open().unwrap().cut(), Cut::Scan);
    assert_eq!(input.rows(), ["1|x\n2,y\n3,z", "4|w"]);
    assert_eq!(Input::csv("id,t\n1,x\n").open().unwrap().cut(), Cut::Guess);
}

#[test]
fn a_quote_within_an_unquoted_field_is_literal() {
    let input = Input::csv("id,t\n1,5\" pipe\n2,\"a\n\"\"b\"\"\"\n3,7\" pipe");
    assert_eq!(input.rows(), ["1|5\" pipe", "2|a\n\"b\"", "3|7\" pipe"]);
}

#[test]
fn every_dialect_gives_the_same_rows() {
    for text in [
        "k,v\na,1\nb,\n",
        "\u{feff}\"k\",\"v\"\r\n\"a\",\"1\"\r\n\"b\",\"\"\r\n",
        "k,v\ra,1\rb,\r",
        "k,v\r\na,1\nb,",
        "v,k\n1,a\n,b\n",
        "K ,V \na,1\nb,\n",
        "k;v\na;1\nb;\n",
        "k\tv\na\t1\nb\t\n",
        "k|v\na|1\nb|\n",
        "\u{feff}sep=:\r\nk:v\r\na:1\r\nb:\r\n",
        "k, x, v\na, \"p, q\", 1\nb, , \n",
        "k,v\n\"a\" ,1\nb,\n",
        "k,v,\na,1,\nb,,\n",
        "\n\nk,v\n\na,1\n   \r\n\r\nb,\n\n",
        "Sales, 2027\n\nk;v;x\na;1;2,5\nb;;\n",
        "Sales,,\n,,\nk,v,x\na,1,\nb,,\n,,\n,,\n",
    ] {
        assert_eq!(Input::csv(text).columns(&["k", "v"]).rows(), ["a|1", "b|∅"], "{text:?}");
    }
}

#[test]
fn a_title_row_is_skipped_without_named_columns() {
    for text in ["Sales,\n,\nk,v\na,1\nb,\n", "# Exported: 2027\n# Source: till\nk,v\na,1\nb,\n"] {
        assert_eq!(Input::csv(text).rows(), ["a|1", "b|∅"], "{text:?}");
    }
    assert_eq!(Input::csv("k;v\na,b;c\n1,5;2\n").rows(), ["a,b|c", "1,5|2"]);
    assert_eq!(Input::csv("k,\na,\n").rows(), ["a|∅"]);
    for text in ["Sales;\nk;v\na;1\n", "Sales,\nk,v\na,b\n", "Sales,\nk,2027\na,1\n"] {
        assert_contains(
            Input::csv(text).error(),
            r#"only "Sales", which may be a title or the header"#,
        );
        assert_eq!(Input::csv(text).columns(&["k"]).rows(), ["a"]);
    }
}

#[test]
fn skipped_rows_are_counted_once() {
    let input = Input::csv("Sales,\r\n\r\n,\r\nk,v\r\n\r\na,1\r\n,\r\nb,2\r\n \r\n,\r\n");
    let outcome = input.columns(&["v"]).read();
    assert_eq!(outcome.rows, ["1", "∅", "2"]);
    let counts: Vec<_> = outcome.counters.iter().collect();
    assert_eq!(counts, [("input.blank_rows", 5), ("input.title_rows", 1)]);
}

#[test]
fn a_quoted_row_of_nulls_is_never_padding() {
    assert_eq!(Input::csv("k,v\n\"\",\n").rows(), ["∅|∅"]);
    assert_eq!(Input::csv("k\n\"\"\n \n\n").rows(), ["∅", " "]);
}

#[test]
fn trailing_padding_is_distinguished_from_null_rows_across_blocks() {
    let empty = ",\n".repeat(200_000);
    let outcome =
        Input::csv(format!("k,v\n{empty}a,1\n{empty}")).read_with_split_size(300_000).unwrap();
    assert_eq!((outcome.rows.len(), outcome.counters.get("input.blank_rows")), (200_001, 200_000));
}

#[test]
fn a_data_row_is_not_taken_for_the_header() {
    let error = Input::csv("id,state\n1,status\n2,x\n").columns(&["status"]).error();
    assert_contains(error, r#"data.csv: no column "status"; the columns are "id", "state""#);
}

#[test]
fn an_unknown_column_error_lists_the_best_header_candidate() {
    let error = Input::csv("Sales\nid;city\n1;Oslo\n").columns(&["id", "town"]).error();
    assert_contains(error, r#"no column "town"; the columns are "id", "city""#);
    assert_contains(
        Input::csv("{\"a\":1,\"b\":2}\n").columns(&["a"]).error(),
        "set `ReadOptions::format` to `jsonl`",
    );
    assert_contains(
        Input::csv(b"\xE5r,b\n1,2\n").columns(&["år"]).error(),
        "`ReadOptions::encoding`",
    );
}

#[test]
fn two_equally_good_delimiters_are_refused() {
    let input = Input::csv("1;2,5\n3;4,5\n").with_options(|options| options.no_header = true);
    assert_contains(input.error(), "both ',' and ';'");
    assert_eq!(
        input.with_options(|options| options.delimiter = Some(b';')).rows(),
        ["1|2,5", "3|4,5"]
    );
    assert_eq!(Input::csv("a;b, net\n1;2\n").rows(), ["1|2"]);
    assert_eq!(Input::new("a.tsv", "a\tb,c\n1\t2,3\n").rows(), ["1|2,3"]);
}

#[test]
fn columns_without_a_header_are_numbered() {
    let input = Input::csv("\u{feff};\na;1\nb;2").with_options(|options| options.no_header = true);
    assert_eq!(input.names(), ["1", "2"]);
    assert!(!input.open().unwrap().dialect().header);
    assert_eq!(input.columns(&["2", "1", "2"]).rows(), ["∅|∅|∅", "1|a|1", "2|b|2"]);
}

#[test]
fn a_shared_name_is_refused_unless_all_its_columns_are_read() {
    let input = || Input::csv("a,a,b,B\n1,2,3,4\n");
    assert_contains(input().columns(&["a"]).error(), r#"columns 1 and 2 are both named "a""#);
    assert_contains(input().columns(&["b "]).error(), "columns 3 and 4");
    assert_eq!(input().columns(&["B", "b"]).rows(), ["4|3"]);
    assert_eq!(input().columns(&["b", "a", "a"]).rows(), ["3|1|2"]);
    assert_eq!(input().rows(), ["1|2|3|4"]);
}

#[test]
fn bad_records_are_rejected_with_their_line_numbers() {
    let outcome = Input::csv("k,v\r1,2\r3\r4,5,6\r\"a\"b,7\r8,9\r0,\"x\r").columns(&["v"]).read();
    assert_eq!(outcome.rows, ["2", "9"]);
    let expected = [
        "line 3: 1 field instead of 2",
        "line 4: 3 fields instead of 2",
        "line 5: text follows a closing quote",
        "line 7: a quote is opened and never closed",
    ];
    assert_eq!(outcome.rejects.len(), expected.len());
    outcome.rejects.iter().zip(expected).for_each(|(reject, part)| assert_contains(reject, part));
    assert_eq!(Input::csv("k,v\n1,2,3\r\n").read_batch().rejects()[0].text, b"1,2,3");
}

#[test]
fn an_unclosed_quote_or_unterminated_line_exceeds_the_record_limit() {
    let open =
        Input::csv(format!("k,v\n1,2\n3,\"x\n{}", "4,5\n".repeat(9000))).with_record_limit(1000);
    assert_contains(
        open.error(),
        "data.csv: line 3: a record is longer than the limit of 1000 bytes",
    );
    for shape in [Shape::Any, Shape::Line] {
        let endless = Input::csv("x".repeat(90_000)).shape(shape).with_record_limit(1000);
        assert_contains(endless.error(), "line 1: a record is longer than the limit of 1000 bytes");
    }
    assert_contains(Input::csv("\"k,v\n1,2\n").error(), "a quote in the first row");
}

#[test]
fn records_may_be_larger_than_a_batch() {
    let (name, value) = ("n".repeat(100_000), "a,\n".repeat(300_000));
    let input = Input::csv(format!("{name},v\n1,\"{value}\"\n2,b\n"));
    assert_eq!(
        input.read_with_split_size(200_000).unwrap().rows,
        [format!("1|{value}"), "2|b".into()]
    );
}

#[test]
fn files_without_rows_are_not_errors() {
    for text in ["", "\u{feff}", "\n \r\n,,\n"] {
        let input = Input::csv(text).columns(&["k"]);
        assert!(input.rows().is_empty() && input.names().is_empty());
    }
    let input = Input::csv("k,v");
    assert!(input.rows().is_empty());
    assert_eq!(input.names(), ["k", "v"]);
}

#[test]
fn directories_are_columns_unless_the_file_has_them() {
    let input =
        Input::csv("k,v\na,NA\n").with_partition("day", Some("1")).with_partition("K", Some("z"));
    let input = input
        .with_partition("gone", None)
        .with_options(|options| options.nulls = vec!["NA".into()]);
    assert_eq!(input.names(), ["k", "v", "day", "gone"]);
    assert_eq!(input.rows(), ["a|∅|1|∅"]);
    assert_eq!(input.columns(&["Day", "k"]).rows(), ["1|a"]);
}

#[test]
fn only_adjacent_unmodified_columns_are_verbatim() {
    let input =
        Input::csv("a,b,c\n1,,3\r\n\"1\",2,3\n1,2\",3\n1,NA,3\n").with_partition("d", Some("4"));
    let input = input.columns(&["a", "b", "c", "a", "d"]);
    let batch = input.with_options(|options| options.nulls = vec!["NA".into()]).read_batch();
    let row = batch.row(0);
    assert_eq!(row.raw(), b"1,,3");
    assert_eq!(row.verbatim(0..3, b','), Some(&b"1,,3"[..]));
    assert_eq!(row.verbatim(1..3, b','), Some(&b",3"[..]));
    assert_eq!(
        [row.verbatim(0..3, b';'), row.verbatim(2..4, b','), row.verbatim(4..5, b',')],
        [None; 3]
    );
    assert_eq!([1, 2, 3].map(|row| batch.row(row).verbatim(0..3, b',')), [None; 3]);
}

#[test]
fn utf16_without_a_byte_order_mark_needs_its_encoding() {
    let encoders: [fn(u16) -> [u8; 2]; 2] = [u16::to_le_bytes, u16::to_be_bytes];
    for (encode, label) in encoders.into_iter().zip(["utf-16le", "utf-16be"]) {
        let input = Input::csv(Vec::from_iter("k,v\nå,1\n".encode_utf16().flat_map(encode)));
        assert_contains(input.error(), label);
        let input = input.with_options(|options| options.encoding = Some(label.into()));
        assert_eq!(input.rows(), ["å|1"]);
    }
}
