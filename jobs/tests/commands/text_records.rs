//! `--record-delimiter` and `--record-start`.

use crate::support::{TestDirectory, assert_mentions};

const LOG: &str = "2 error\r\n  at b\r\n  at a\r\n1 ok\r\n";

#[test]
fn sort_and_select_write_records_as_they_were_delimited() {
    let directory =
        TestDirectory::with(&[("a", "b\nc\0a\0b\nc\0"), ("p", "z\ny\n\nx\n"), ("log", LOG)]);
    for split_size in [1, 3, 100] {
        let run = |command: &str| directory.run(&format!("{command} --split-size {split_size}"));
        assert_eq!(run(r"sort a --record-delimiter \0"), "a\0b\nc\0b\nc\0");
        assert_eq!(run(r"sort a --record-delimiter \x00 --unique --key record:desc"), "b\nc\0a\0");
        assert_eq!(run(r"select p --record-delimiter \n\012"), "z\ny\n\nx\n\n");
        assert_eq!(run(r"sort log --record-start ^\d"), "1 ok\n2 error\n  at b\n  at a\n");
        let filter = "--where `record like '%at a'`";
        assert_eq!(
            run(&format!(r"select log --record-start ^\d {filter}")),
            "2 error\n  at b\n  at a\n"
        );
    }
    directory.run(r"sort p --record-delimiter \n\n -o out");
    assert_eq!(directory.run("cat out"), "x\n\nz\ny\n\n");
    let json = directory.run(r"select out --record-delimiter \n\n --output-format jsonl");
    assert_eq!(json, "{\"record\":\"x\"}\n{\"record\":\"z\\ny\"}\n");
}

#[test]
fn a_record_that_would_not_read_back_is_refused() {
    let directory = TestDirectory::with(&[("genes", "title\n>a\nAC\n"), ("a", "baaca")]);
    assert_eq!(directory.run("select genes --record-start ^>"), "title\n>a\nAC\n");
    let remedy = "add --output-format jsonl";
    directory.assert_fails("sort genes --record-start ^>", &["\"title\"", remedy]);
    directory.assert_fails("select genes genes --record-start ^>", &["\"title\"", remedy]);
    directory.assert_fails("sort a --record-delimiter aa", &["\"ca\"", remedy]);
    directory.assert_fails("sort genes --record-start ^> --output-format lines", &["a line break"]);
    let csv = directory.run("sort genes --record-start ^> --output-format csv");
    assert_eq!(csv, "record\n\">a\nAC\"\ntitle\n");
}

#[test]
fn a_streaming_mapper_gets_whole_records_with_their_terminators() {
    let directory = TestDirectory::with(&[("a", "x\ny\0z\r"), ("log", LOG)]);
    let stream = |arguments: &str| directory.run(&format!("stream {arguments} --reducer NONE"));
    assert_eq!(stream(r"a --record-delimiter \0 --mapper `tr '\n\r\0' NR0`"), "xNy0zR0\n");
    assert_eq!(stream(r"log --record-start ^\d --split-size 4 --mapper `grep -c .`"), "3\n1\n");
}

#[test]
fn explain_shows_the_record_boundaries() {
    let directory = TestDirectory::with(&[("log", LOG)]);
    let plan = directory.run(r"wordcount log --record-delimiter \n\n --explain");
    assert_mentions(&plan, &[r#"log: lines, uncompressed, records end at "\n\n""#]);
    let plan = directory.run(r"wordcount log --record-start ^\d --explain");
    assert_mentions(&plan, &[r"records start at lines that match '^\d'"]);
}

#[test]
fn invalid_values_are_usage_errors() {
    let directory = TestDirectory::with(&[("log", LOG)]);
    for (flags, cause) in [
        (r"--record-delimiter \q", "the escapes are"),
        (r"--record-delimiter é\", "the escapes are"),
        ("--record-start (", "unclosed group"),
        ("--record-start a --record-delimiter b", "cannot be used with"),
        ("--record-delimiter ; --format csv", "--record-delimiter applies to plain text"),
        ("--record-delimiter ; --columns record,record", "cannot write 2 columns"),
    ] {
        assert_mentions(&directory.stderr(2, &format!("select log {flags}")), &[cause]);
    }
}
