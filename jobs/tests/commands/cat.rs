//! `mr cat` and `mr report`.

use std::fs;

use crate::support::{TestDirectory, assert_mentions};

const TABLE: &str = "k,\"a\n\"\"b\"\n1,\"x\ny\"\n\"\",\n3,\"5\"\" pipe\"\n";

#[test]
fn parts_become_one_table_with_one_header() {
    let directory = TestDirectory::with(&[("a.csv", TABLE)]);
    let mut formats = vec!["csv", "records"];
    formats.extend(cfg!(feature = "parquet").then_some("parquet"));
    for format in formats {
        for compress in ["", "--compress gzip", "--compress zstd"] {
            let flags = format!("--output-format {format} {compress} --max-file-rows 1");
            directory.run(&format!("select a.csv {flags} -o out --overwrite"));
            assert_eq!(directory.list("out").len(), 5, "{flags}");
            assert_eq!(directory.run("cat out"), TABLE, "{flags}");
        }
    }
}

#[test]
fn lines_are_unchanged() {
    let (directory, text) = (TestDirectory::new(), b"\n\"a\r\nb\n\xff\xfex\n");
    directory.write("a.txt", text);
    directory.run("sort a.txt --max-file-rows 1 --compress gzip -o out");
    assert_eq!(directory.run_bytes("cat out"), text);
}

#[test]
fn directories_become_the_last_columns() {
    let directory = TestDirectory::with(&[("a.csv", "d;e;v\na/b;\"1;2\";\"x\ny\"\n;z;\n")]);
    let json =
        "{\"v\":null,\"d\":null,\"e\":\"z\"}\n{\"v\":\"x\\ny\",\"d\":\"a/b\",\"e\":\"1;2\"}\n";
    for (flags, expected) in [
        ("--compress zstd", "v;d;e\n;;z\n\"x\ny\";a/b;\"1;2\"\n"),
        ("--output-format jsonl", json),
        ("--output-format records", "v,d,e\n,,z\n\"x\ny\",a/b,1;2\n"),
    ] {
        directory.run(&format!(
            "select a.csv --partition-by d --partition-by e {flags} -o out --overwrite"
        ));
        assert_eq!(directory.run("cat out"), expected);
    }
}

#[test]
fn a_table_without_rows_is_its_header() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\n")]);
    for flags in ["", "--partition-by k", "--output-format records"] {
        directory.run(&format!("select a.csv {flags} -o out --overwrite"));
        assert_eq!(directory.run("cat out"), "k,v\n", "{flags}");
    }
}

#[test]
fn a_table_without_a_header_gains_none() {
    let directory = TestDirectory::with(&[("a.csv", "a,b\n")]);
    for format in ["csv", "records"] {
        directory.run(&format!("select a.csv --no-header --output-format {format} -o {format}"));
        assert_eq!(directory.run(&format!("cat {format}")), "a,b\n", "{format}");
    }
}

#[test]
fn a_directory_that_is_not_a_whole_output_is_refused() {
    let directory = TestDirectory::with(&[("in/a.txt", "a\n")]);
    directory.assert_fails("cat in", &["_SUCCESS"]);
    directory.assert_fails("report in", &["_report.json"]);
    directory.run("sort in -o out");
    directory.write("out/part-00000.txt", "");
    directory.assert_fails("cat out", &["part-00000.txt", "0 bytes"]);
    fs::remove_file(directory.path("out/part-00000.txt")).unwrap();
    directory.assert_fails("cat out", &["part-00000.txt"]);
}

#[test]
fn a_report_is_one_page() {
    let directory = TestDirectory::with(&[("<b>.txt", "a\n")]);
    directory.run("wordcount <b>.txt -o out");
    assert_mentions(&directory.run("report out"), &["<html", "wordcount", "&lt;b&gt;.txt"]);
}
