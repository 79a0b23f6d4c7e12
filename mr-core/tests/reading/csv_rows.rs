//! Rows of CSV that are short, repeated, merged by a quote, or have decimal commas.

use mr_core::format::Quote;

use crate::driver::{Input, assert_contains};

#[test]
fn short_rows_are_padded_on_request() {
    let input = Input::csv("a,b,c\n1,x\n2,y,z\n3\n4,5,6,7\n").columns(&["a", "b", "c"]);
    let input = input.with_options(|options| options.pad_rows = true);
    let outcome = input.read();
    assert_eq!(outcome.rows, ["1|x|∅", "2|y|z", "3|∅|∅"]);
    assert_eq!(outcome.rejects, ["line 5: 4 fields instead of 3, split at ','"]);
    assert_eq!(input.read_batch().row(0).verbatim(0..3, b','), None);
}

#[test]
fn a_trailing_delimiter_adds_no_field() {
    let input = Input::csv("k,v\n1,2,\r\n3,,\n,,\nk,v,\n\"5\",\"6\",\n").columns(&["k", "v"]);
    assert_eq!(input.rows(), ["1|2", "3|∅", "∅|∅", "5|6"]);
    let text = format!("k,v\n{}3,4,5\n6,7\n", "1,2,\n".repeat(50_000));
    let outcome = Input::csv(text).read_with_split_size(100_000).unwrap();
    assert_eq!((outcome.rows.len(), outcome.rejects.len()), (50_001, 1));
}

#[test]
fn repeated_headers_are_skipped_and_counted() {
    for header in ["city,n", "\u{feff}city,n", "\"city\",\"n\"", "\u{feff}\"city\",n"] {
        let text = format!("city,n\nOslo,1\r\n{header}\r\ncity,2\nmy city,n\n{header}");
        let outcome = Input::csv(text).columns(&["city"]).read();
        assert_eq!(outcome.rows, ["Oslo", "city", "my city"]);
        assert_eq!(outcome.counters.get("input.repeated_headers"), 2);
    }
    assert_eq!(Input::csv(",v\n0,a\n,v\n,b\n").columns(&["v"]).rows(), ["a", "b"]);
}

#[test]
fn a_row_that_plausibly_equals_the_header_is_data() {
    assert_eq!(Input::csv("word\nthe\nword\n").columns(&["word"]).rows(), ["the", "word"]);
    let input = Input::csv("0,1\n2,3\n0,1\n").with_options(|options| options.header = true);
    assert_eq!(input.rows(), ["2|3", "0|1"]);
}

#[test]
fn decimal_commas_are_converted_only_in_numbers() {
    let numbers =
        [("1,5", "1.5"), ("-1,5e3", "-1.5e3"), ("\"2,25\"", "2.25"), ("1.234.567,5", "1234567.5")];
    let unchanged =
        ["Doe, Jan", "1,2,3", "1,", "1,234.5", "10.0.0.1", "192.168.100.200", "0.125", "7"];
    for (field, expected) in numbers.into_iter().chain(unchanged.map(|text| (text, text))) {
        let input = Input::csv(format!("k;v\na;{field}\nb;1\n")).columns(&["v"]);
        assert_eq!(
            input.with_options(|options| options.decimal_comma = true).rows(),
            [expected, "1"]
        );
    }
    let input =
        Input::csv("k;v\na;1.234\nb;-9,9\nc;1,5\nd;1,25\n").columns(&["k"]).filter("v > 1.3");
    let outcome = input
        .with_options(|options| {
            (options.decimal_comma, options.nulls) = (true, vec!["-9,9".into()])
        })
        .read();
    assert_eq!((outcome.rows, outcome.rejects.len()), (vec!["c".to_owned()], 1));
    assert_contains(
        &outcome.rejects[0],
        "line 2: \"1.234\" is ambiguous with `ReadOptions::decimal_comma`",
    );
}

#[test]
fn rows_are_never_rejected_as_part_of_another_record() {
    for rest in ["1,\"oops\n2,x\n4,\"z\"\n5,w\n", "1,\"oops\n2,x\n", "\"oops,1\n2,x\n3,5\"\n"] {
        let input = Input::csv(format!("k,v\n0,a\n{rest}")).columns(&["k", "v"]);
        let input = input.with_options(|options| options.quote = Some(Quote::Byte(b'"')));
        for split_size in 1..=input.file.len {
            assert_contains(
                input.read_with_split_size(split_size).unwrap_err(),
                "line 3: a quote merges",
            );
        }
    }
    let outcome = Input::csv("k,v\n0,a\n1,2,\"b\nc\"\n3,\"d\n\n").columns(&["k", "v"]).read();
    assert_eq!((outcome.rows.len(), outcome.rejects.len()), (1, 2));
}

#[test]
fn quotes_that_merge_rows_late_in_tsv_are_an_error() {
    let prefix = "0\ta\t0\n".repeat(50_000);
    let text = format!("k\tv\tn\n{prefix}1\t\"Best of\t10\n2\tSingle 12\"\t30\n");
    let count_rows = |quote| {
        let input = Input::new("a.tsv", &text).with_options(|options| options.quote = quote);
        input.read_with_split_size(100_000).map(|outcome| outcome.rows.len())
    };
    assert_contains(count_rows(None).unwrap_err(), "line 50002: a quoted field spans 2 lines");
    assert_eq!(count_rows(Some(Quote::None)).unwrap(), 50_002);
    assert_eq!(count_rows(Some(Quote::Byte(b'"'))).unwrap(), 50_001);
    assert_eq!(Input::new("a.tsv", "k\tv\tn\n1\t\"a\nb\"\t2\n").rows(), ["1|a\nb|2"]);
}

#[test]
fn an_extra_empty_field_is_a_bad_record_unless_the_sampled_rows_have_one() {
    let outcome = Input::csv("id,name,note\n1,Ann,x\n2,Doe, Jan,\n3,Roe, Kim,\n").read();
    assert_eq!(outcome.rows, ["1|Ann|x"]);
    assert_contains(&outcome.rejects[0], "line 3: 4 fields instead of 3");
}

#[test]
fn decimal_commas_leave_columns_of_text_unaltered() {
    let text = "version;note;n\n1.2;see;1,5\n1.234;1,5;k.A.\n2.100;none of it;2,5\n";
    let input = Input::csv(text).columns(&["n", "note", "version"]);
    let rows = input.with_options(|options| options.decimal_comma = true).rows();
    assert_eq!(rows, ["1.5|see|1.2", "k.A.|1,5|1.234", "2.5|none of it|2.100"]);
}

#[test]
fn byte_order_marks_of_concatenated_files_are_dropped() {
    let input = Input::csv("\u{feff}a,1\n\u{feff}b,2\n\u{feff}\"c\",3\n\u{ff21},4\n\u{feff}");
    let rows = input.with_options(|options| options.no_header = true).rows();
    assert_eq!(rows, ["a|1", "b|2", "c|3", "\u{ff21}|4"]);
}

#[test]
fn cr_ends_lines_with_an_escape_character() {
    let input =
        Input::csv(format!("k,v\r{}", "\"a\\\"b\",1\r".repeat(20_000))).with_record_limit(64 << 10);
    let outcome = input
        .with_options(|options| options.escape = Some(b'\\'))
        .read_with_split_size(50_000)
        .unwrap();
    assert_eq!(outcome.rows, vec!["a\"b|1"; 20_000]);
}

#[test]
fn a_row_that_may_be_another_header_is_an_error_unless_the_header_is_explicit() {
    for (header, row) in [
        ("city,n", "n,city"),
        ("city,n", "City,N"),
        ("city,n", "\"N\",\"CITY\""),
        ("id,first name,x", "\u{feff}First Name,x,ID"),
        ("\"a,b\",\"c,d\"", "\"a,b\",\"c,d\""),
    ] {
        let data = if header.starts_with("id") { "p,q,1" } else { "p,1" };
        let input = Input::csv(format!("{header}\n{data}\n{data}\n{row}\n"));
        let input = input
            .columns(&[header.split(['"']).nth(1).unwrap_or(header.split(',').next().unwrap())]);
        for split_size in 1..=input.file.len {
            let error = input.read_with_split_size(split_size).unwrap_err();
            assert_contains(&error, "line 4: the row");
            assert_contains(&error, "`ReadOptions::header`");
        }
        assert_eq!(input.with_options(|options| options.header = true).rows().len(), 3);
    }
    assert_eq!(Input::csv("a,b\nb,a\n").columns(&["a"]).rows(), ["b"]);
    assert_eq!(Input::csv("city,n\nn,n\n").columns(&["city"]).rows(), ["n"]);
}

#[test]
fn an_empty_line_between_the_rows_of_one_column_is_null() {
    for line_end in ["\n", "\r\n", "\r"] {
        let outcome = Input::csv("\nv\n\n1\n\n\n2\n\n".replace('\n', line_end)).read();
        assert_eq!(outcome.rows, ["∅", "1", "∅", "∅", "2"], "{line_end:?}");
        assert_eq!(outcome.counters.get("input.blank_rows"), 2);
    }
    assert_eq!(Input::csv("v\r\r\n1\r\r\n2\r\r\n").rows(), ["1", "2"]);
}

#[test]
fn a_first_row_whose_value_recurs_in_its_column_may_be_data() {
    for text in ["ann,red\nbob,blue\ncy,red\n", "red\nblue\nred\n"] {
        assert_contains(Input::csv(text).error(), "\"red\" occurs again");
        assert_eq!(Input::csv(text).with_options(|it| it.no_header = true).rows().len(), 3);
        assert_eq!(Input::csv(text).with_options(|it| it.header = true).rows().len(), 2);
    }
    let count_assumed = |input: Input| input.read().counters.get("input.assumed_headers");
    assert_eq!(count_assumed(Input::csv("name,color\nann,red\n")), 1);
    assert_eq!(count_assumed(Input::csv("name,color\nann,red\n").columns(&["name"])), 0);
    assert_eq!(count_assumed(Input::csv("name,n\nname,1\n")), 0);
}

#[test]
fn a_column_name_that_is_not_utf8_is_an_error_if_the_job_reads_it() {
    let text = b"\xE5r,v\n1,2\n";
    assert_contains(Input::csv(text).error(), "`ReadOptions::encoding`");
    assert_eq!(Input::csv(text).columns(&["v"]).rows(), ["2"]);
}
