//! Outputs in version 1 of each stored format can still be read.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{TestDirectory, assert_mentions, get_testdata_path, sort_lines};

fn link_released_outputs() -> TestDirectory {
    let directory = TestDirectory::new();
    symlink(get_testdata_path("released"), directory.path("v1")).unwrap();
    directory
}

#[test]
fn jobs_cat_and_report_read_released_outputs() {
    let directory = link_released_outputs();
    let mut names = vec!["join", "partitioned", "records"];
    names.extend(cfg!(feature = "parquet").then_some("parquet"));
    for name in names {
        let expected =
            fs::read_to_string(get_testdata_path(&format!("released/{name}.expected"))).unwrap();
        assert_eq!(directory.run(&format!("cat v1/{name}")), expected);
        assert_eq!(directory.run(&format!("select v1/{name}")), expected);
        assert_mentions(&directory.run(&format!("report v1/{name}")), &["<html"]);
    }
}

#[test]
fn a_join_accepts_a_released_plan() {
    let directory = link_released_outputs();
    let rows = directory.run("join v1/source.jsonl v1/source.jsonl --on city --plan v1/sample");
    assert_eq!(sort_lines(&rows), sort_lines(&directory.read("v1/join.expected")));
    assert_eq!(directory.run("cat v1/sample"), directory.read("v1/sample/part-00000.csv"));
    assert_mentions(&directory.run("report v1/sample"), &["<html"]);
}
