//! `--single-file`, and other ways to control the number of files.

mod max_file_size;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{TestDirectory, assert_mentions};

#[test]
fn one_file_has_all_rows_in_order_in_each_format() {
    let mut extensions = vec!["csv", "csv.gz", "tsv.zst", "jsonl", "jsonl.gz", "mrr", "mrr.zst"];
    extensions.extend(cfg!(feature = "parquet").then_some("parquet"));
    for row_count in [0, 1, 2000] {
        let rows = String::from_iter((0..row_count).map(|index| format!("{index},t{index}\n")));
        let directory = TestDirectory::with(&[("in.csv", &format!("n,text\n{rows}"))]);
        for extension in &extensions {
            let name = format!("out.{extension}");
            directory.run(&format!("select in.csv --split-size 4KiB --single-file -o {name}"));
            assert!(directory.path(&name).is_file());
            let actual = directory.run(&format!("select {name} --output-format csv"));
            assert_eq!(actual.strip_prefix("n,text\n").unwrap_or(&actual), rows, "{name}");
        }
        assert_eq!(directory.read("out.csv"), directory.read("in.csv"));
        assert_eq!(directory.list("").len(), extensions.len() + 1);
    }
}

#[test]
fn an_existing_file_is_replaced_only_by_a_complete_overwrite() {
    let files =
        [("in.csv", "n\n1\n"), ("bad.csv", "n\n1,2\n"), ("zero.csv", ""), ("out.csv", "old")];
    let directory = TestDirectory::with(&files);
    fs::set_permissions(directory.path("out.csv"), fs::Permissions::from_mode(0o640)).unwrap();
    directory
        .assert_fails("select in.csv --single-file -o out.csv", &["already exists", "--overwrite"]);
    directory.assert_fails("select bad.csv --single-file -o out.csv --overwrite", &["bad.csv"]);
    directory.assert_fails("select zero.csv --single-file -o out.csv --overwrite", &["0 bytes"]);
    assert_eq!(directory.read("out.csv"), "old");
    directory.run("select in.csv --single-file -o out.csv --overwrite");
    assert_eq!(directory.read("out.csv"), "n\n1\n");
    let mode = fs::metadata(directory.path("out.csv")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o640);
}

#[test]
fn options_that_need_a_directory_are_refused() {
    let directory = TestDirectory::with(&[("in.csv", "k,v\na,1\n"), ("old/file", "")]);
    for flag in ["--partition-by k", "--bucket-by k", "--max-file-rows 1", "--append"] {
        let stderr = directory.stderr(2, &format!("select in.csv --single-file -o out {flag}"));
        assert_mentions(&stderr, &["--single-file", "conflicts", flag.split(' ').next().unwrap()]);
    }
    directory
        .assert_fails("select in.csv --single-file -o old --overwrite", &["not a regular file"]);
}
