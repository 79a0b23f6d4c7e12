//! `mr sort` on typed columns.

use std::cmp::Reverse;

use mr_runner::Type;
use proptest::prelude::*;

use super::oracle::{ExactNumber, create_seeded_config};
use super::tables::{
    INT, PLANS, generate_number_files, get_timestamp_type, write_number_files, write_parquet,
};
use crate::support::TestDirectory;

/// Runs `mr sort`, and returns the last column of its rows.
fn sort_ids(directory: &TestDirectory, arguments: &str) -> Vec<usize> {
    let result = directory.run(&format!("sort {arguments} --output-format csv"));
    result.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse().unwrap()).collect()
}

proptest! {
    #![proptest_config(create_seeded_config(3))]

    #[test]
    fn numbers_of_all_types_sort_stably_by_value(files in generate_number_files()) {
        let directory = TestDirectory::new();
        let keys: Vec<_> = write_number_files(&directory, &files).iter().map(|key| ExactNumber::parse(key)).collect();
        let mut expected: Vec<_> = (0..keys.len()).collect();
        expected.sort_by_key(|&id| &keys[id]);
        prop_assert_eq!(&sort_ids(&directory, &format!("t --key k {}", PLANS[0])), &expected);
        expected.sort_by_key(|&id| Reverse(&keys[id]));
        prop_assert_eq!(&sort_ids(&directory, &format!("t --key k:desc {}", PLANS[1])), &expected);
        expected.dedup_by_key(|id| &keys[*id]);
        prop_assert_eq!(sort_ids(&directory, &format!("t --key k:num:desc --unique {}", PLANS[1])), expected);
    }
}

#[test]
fn parquet_integers_sort_by_value_unless_text_is_requested() {
    let directory = TestDirectory::with(&[("more.csv", "n,id\n3,5\nnone,6\n")]);
    write_parquet(&directory, "t", &[INT, INT], "n,id\n10,0\n2,1\n,2\n-1,3\n-5,4\n");
    for (arguments, expected) in [
        ("t", &[4, 3, 1, 0, 2][..]),
        ("t --key n", &[4, 3, 1, 0, 2]),
        ("t --key n:desc", &[0, 1, 3, 4, 2]),
        ("t --key n:text", &[3, 4, 0, 1, 2]),
        ("t --key n:desc:text", &[1, 0, 4, 3, 2]),
        ("t more.csv --key n", &[4, 3, 1, 5, 0, 6, 2]),
    ] {
        assert_eq!(sort_ids(&directory, arguments), expected, "{arguments}");
    }
}

#[test]
fn instants_and_lists_sort_by_value() {
    let (directory, list) = (TestDirectory::new(), Type::List(&INT));
    let first = "t,l,id\ninfinity,[10],0\n2027-01-02T00:00:00.001,[9],1\n-infinity,,2\n";
    write_parquet(&directory, "t/a", &[get_timestamp_type(3), list, INT], first);
    write_parquet(
        &directory,
        "t/b",
        &[Type::Date, list, INT],
        "t,l,id\n+010000-01-01,[],3\n2027-01-02,[null],4\n",
    );
    assert_eq!(sort_ids(&directory, "t --key t"), [2, 4, 1, 3, 0]);
    assert_eq!(sort_ids(&directory, "t --key l"), [3, 1, 0, 4, 2]);
}

#[test]
fn json_values_sort_by_kind_then_by_value() {
    let keys = ["false", "9", "1e1", r#""10""#, r#""9""#, "[9]", "[10]", r#"{"a":1}"#, "null"];
    let rows = keys.map(|key| format!("{{\"n\":{key}}}\n"));
    let directory =
        TestDirectory::with(&[("t.jsonl", &rows.iter().rev().cloned().collect::<String>())]);
    assert_eq!(directory.run("sort t.jsonl --key n"), rows.concat());
    let descending: String = rows[..8].iter().rev().chain(&rows[8..]).cloned().collect();
    assert_eq!(directory.run("sort t.jsonl --key n:desc"), descending);
}

#[test]
fn a_sort_key_has_the_fields_of_the_first_release() {
    for (text, column, numeric, descending) in [
        ("n", "n", false, false),
        ("n:num:desc", "n", true, true),
        ("n:desc:text", "n:text", false, true),
        ("n:text:num", "n:text", true, false),
    ] {
        let expected = mr_jobs::SortKey { column: column.into(), numeric, descending };
        assert_eq!(text.parse(), Ok(expected), "{text}");
    }
}

#[test]
fn a_column_name_may_end_with_a_comparison_suffix() {
    let directory = TestDirectory::with(&[("t.csv", "n:text,id\n9,0\n10,1\n")]);
    assert_eq!(sort_ids(&directory, "t.csv --header --key n:text:num"), [0, 1]);
    assert_eq!(sort_ids(&directory, "t.csv --header --key n:text:text"), [1, 0]);
    assert_eq!(sort_ids(&directory, "t.csv --header"), [1, 0]);
}
