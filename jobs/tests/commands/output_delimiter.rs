//! `--output-delimiter`.

use crate::support::{TestDirectory, assert_mentions, sort_lines};

const TABLE: &str = "k,a;b,n\n1,x;y,-1.5\n2,\"p,q\",2\n";

#[test]
fn copied_rows_are_quoted_for_the_new_delimiter() {
    let directory = TestDirectory::with(&[("t.csv", TABLE), ("keys.csv", "k\n1\n2\n")]);
    for job in [
        "select t.csv",
        "sort t.csv --key k",
        "top t.csv --key k --limit 2",
        "join t.csv keys.csv --on k --using replicated",
        "join t.csv keys.csv --on k --using repartition",
        "aggregate t.csv --by k --by a;b --by n",
    ] {
        let output = directory.run(&format!("{job} --output-delimiter ;"));
        assert_eq!(sort_lines(&output), ["1;\"x;y\";-1.5", "2;p,q;2", "k;\"a;b\";n"], "{job}");
    }
}

#[test]
fn the_manifest_records_any_delimiter() {
    let directory = TestDirectory::with(&[("t.csv", TABLE)]);
    for (spelling, byte) in [("tab", 9), (r"\001", 1), (r"\x7c", b'|'), (".", b'.'), ("2", b'2')] {
        directory.run(&format!("select t.csv --output-delimiter {spelling} -o out --overwrite"));
        assert_mentions(&directory.read("out/_SUCCESS"), &[&format!("\"delimiter\": {byte}")]);
        assert_eq!(directory.run("select out --output-delimiter ,"), TABLE);
    }
    directory.assert_fails("select t.csv -o out --append", &["--output-delimiter"]);
}

#[test]
fn a_format_without_a_delimiter_is_refused() {
    let directory = TestDirectory::with(&[("t.csv", TABLE)]);
    for job in ["select t.csv -o out.jsonl", "wordcount t.csv"] {
        let message = directory.stderr(2, &format!("{job} --output-delimiter ;"));
        assert_mentions(
            &message,
            &["--output-delimiter applies to csv and tsv", "--output-format csv"],
        );
    }
}
