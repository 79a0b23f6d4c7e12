//! The dialect and columns of an input that has several files.

use crate::support::{TestDirectory, assert_mentions};

#[test]
fn files_without_a_header_share_a_delimiter() {
    for [clear, ambiguous] in [["in/a", "in/b"], ["in/b", "in/a"]] {
        let directory =
            TestDirectory::with(&[(clear, "1|red|x\n2|red|y\n"), (ambiguous, "1|red|p, q\n")]);
        assert_eq!(directory.run("aggregate in --no-header --by 2 --count"), "2|count\nred|3\n");
    }
    let directory = TestDirectory::with(&[("in/a", "1,x\n"), ("in/b", "2;y\n")]);
    directory.assert_fails("select in --no-header", &["in/b", "lacks the delimiter ','"]);
}

#[test]
fn a_header_may_show_another_delimiter_or_follow_a_title() {
    let directory = TestDirectory::with(&[
        ("in/a.csv", "k,v\na,1\n"),
        ("in/b.csv", "v;k\n2;b\n"),
        ("in/c.csv", "Sales,\nk,v\nc,3\n"),
    ]);
    assert_eq!(directory.run("select in"), "k,v\na,1\nb,2\nc,3\n");
}

#[test]
fn a_later_file_without_the_header_is_an_error() {
    let directory = TestDirectory::with(&[("in/0.csv", "k,v\na,x\n"), ("in/1.csv", "b,y\nc,z\n")]);
    for command in ["aggregate in --count", "select in", "sort in --key k"] {
        directory.assert_fails(command, &["in/1.csv", "shares no column", "in/0.csv"]);
    }
}

#[test]
fn plain_quotes_in_one_file_apply_to_all() {
    let directory = TestDirectory::with(&[
        ("in/a.tsv", "k\tv\n1\t\"Heroes\"\n"),
        ("in/b.tsv", "k\tv\n2\t\"A\" b\n"),
    ]);
    directory.assert_fails("select in", &["in/a.tsv", "in/b.tsv", "--quote"]);
}

#[test]
fn a_column_of_some_files_is_null_in_the_others() {
    let directory = TestDirectory::with(&[
        ("in/1.csv", "k,v\nb,1\n"),
        ("in/2.csv", "k,v,w\na,2,3\n"),
        ("keys.csv", "k\nb\n"),
    ]);
    assert_eq!(directory.run("select in"), "k,v,w\nb,1,\na,2,3\n");
    assert_eq!(directory.run("sort in --key w"), "k,v,w\na,2,3\nb,1,\n");
    assert_eq!(directory.run("join keys.csv in --on k"), "k,v,w\nb,1,\n");
    directory.assert_fails("join keys.csv in --on k=w", &["in/1.csv", "--union-by-name"]);
    directory.assert_fails("aggregate in --sum w", &["in/1.csv", "--union-by-name"]);
    assert_eq!(directory.run("aggregate in --sum w --union-by-name"), "sum_w\n3\n");
    for command in
        ["aggregate in --sum x --union-by-name", "sort in --key x", "join in keys.csv --on x=k"]
    {
        directory.assert_fails(command, &[r#"no column "x""#]);
    }
}

#[test]
fn explain_groups_files_and_shows_skipped_lines() {
    let text = "Sales 2027\nk,v\na,1\n";
    let directory =
        TestDirectory::with(&[("in/a.csv", text), ("in/b.csv", text), ("in/c.csv", "k;v\n")]);
    assert_mentions(
        &directory.run("aggregate in --sum v --explain"),
        &[
            "in/a.csv and 1 more: csv, uncompressed, UTF-8, delimiter ',', quote '\"', header, 2 columns",
            "lines skipped above the table: 1\n        \"Sales 2027\"",
            "in/c.csv: csv, uncompressed, UTF-8, delimiter ';'",
        ],
    );
}
