//! `mr sort`.

use std::cmp::Reverse;

use crate::sales::{Sale, generate_sales, run_under_every_plan};
use crate::support::TestDirectory;

/// Compares `mr sort FLAGS` with the standard library's stable sort.
fn assert_matches_stable_sort<K: Ord>(flags: &str, key: impl Fn(&Sale) -> K) {
    let mut sales = generate_sales();
    sales.sort_by_key(&key);
    if flags.contains("--unique") {
        sales.dedup_by_key(|sale| key(sale));
    }
    let expected = Sale::HEADER.to_owned() + &sales.iter().map(Sale::to_csv).collect::<String>();
    run_under_every_plan(&format!("sort {flags}"), |result, plan| {
        assert_eq!(result, expected, "{plan}")
    });
}

#[test]
fn text_keys_sort_stably_with_nulls_last() {
    assert_matches_stable_sort("--key city", |sale| (sale.city.is_none(), sale.city));
}

#[test]
fn nulls_are_last_in_descending_order_too() {
    assert_matches_stable_sort("--key amount:num:desc --key city:desc", |sale| {
        (sale.amount.is_none(), Reverse(sale.amount), sale.city.is_none(), Reverse(sale.city))
    });
}

#[test]
fn unique_keeps_the_first_row_of_each_key() {
    assert_matches_stable_sort("--key amount:num --unique", |sale| {
        (sale.amount.is_none(), sale.amount)
    });
}

#[test]
fn the_text_suffix_sorts_numbers_by_their_bytes() {
    assert_matches_stable_sort("--key id:text", |sale| sale.id.to_string());
}

#[test]
fn a_table_without_keys_sorts_by_all_columns() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\n9,b\n10,c\n9,a\n")]);
    assert_eq!(directory.run("sort a.csv"), "k,v\n10,c\n9,a\n9,b\n");
}

#[test]
fn numbers_sort_by_value_and_keep_their_text() {
    let directory = TestDirectory::with(&[
        ("a.csv", "v\n1e1\nNaN\n9007199254740993\n10.0\n-inf\n9007199254740992\n-0.5\n007\n"),
        ("b.csv", "v\n1\nten\n"),
    ]);
    let expected = "v\n-inf\n-0.5\n007\n1e1\n10.0\n9007199254740992\n9007199254740993\nNaN\n";
    assert_eq!(directory.run("sort a.csv --key v:num"), expected);
    directory.assert_fails("sort b.csv --key v:num", &["b.csv", "line 3", r#"column "v""#, "ten"]);
}

#[test]
fn sorting_and_filtering_read_the_same_words_as_numbers() {
    let directory = TestDirectory::with(&[
        ("a.csv", "v\n-nan\n+inf\n1\n-INFINITY\n+NaN\nInfinity\n"),
        ("b.csv", "v\n1e999\n-1e999\n2e998\n"),
    ]);
    assert_eq!(
        directory.run("sort a.csv --key v:num"),
        "v\n-INFINITY\n1\n+inf\nInfinity\n-nan\n+NaN\n"
    );
    assert_eq!(directory.run("select a.csv --where v>1"), "v\n-nan\n+inf\n+NaN\nInfinity\n");
    assert_eq!(directory.run("sort b.csv --key v:num"), "v\n-1e999\n2e998\n1e999\n");
}

#[test]
fn lines_sort_by_their_bytes_and_stay_unchanged() {
    let text = b"z\nb\r\nb\n\n\xff\na\0b\na\nB\na\tb\n\"q\nb\na b";
    let directory = TestDirectory::new();
    directory.write("a.txt", text);
    let mut lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
    lines.sort();
    let joined = |lines: &[&[u8]]| [lines.join(&b'\n'), vec![b'\n']].concat();
    for plan in ["", "--split-size 1 --reducers 7", "--split-size 5 --reducers 2"] {
        assert_eq!(directory.run_bytes(&format!("sort a.txt {plan}")), joined(&lines), "{plan}");
    }
    lines.dedup();
    assert_eq!(directory.run_bytes("sort a.txt --unique --split-size 7"), joined(&lines));
}

#[test]
fn parts_in_name_order_are_the_total_order() {
    let numbers: Vec<_> = (0..3000).map(|n| format!("{:04}\n", n * 7 % 3000)).collect();
    let directory = TestDirectory::with(&[("a.txt", &numbers.concat())]);
    directory.run("sort a.txt --reducers 4 -o out");
    let parts = directory.list("out").into_iter().filter(|name| name.starts_with("part-"));
    let parts: Vec<_> = parts.map(|name| directory.read(&format!("out/{name}"))).collect();
    assert_eq!(parts.len(), 4);
    assert_eq!(parts.concat(), (0..3000).map(|n| format!("{n:04}\n")).collect::<String>());
}

#[test]
fn reducers_share_a_frequent_key_and_keep_its_order() {
    let rows: String = (0..100).map(|number| format!("a,{number}\n")).collect();
    let directory = TestDirectory::with(&[("a.csv", &format!("k,n\n{rows}"))]);
    directory.run("sort a.csv --key k --split-size 100 --reducers 2 -o out");
    let parts = ["0", "1"].map(|part| directory.read(&format!("out/part-0000{part}.csv")));
    assert_eq!(parts.concat().replace("k,n\n", ""), rows);
}

#[test]
fn files_may_order_their_columns_differently() {
    let directory =
        TestDirectory::with(&[("in/a.csv", "k;v\nb;1,5\n"), ("in/b.csv", "V,K\n2,a\n")]);
    assert_eq!(directory.run("sort in --key k"), "k;v\na;2\nb;1,5\n");
}

#[test]
fn the_key_finds_the_header_below_a_title() {
    let directory = TestDirectory::with(&[("a.csv", "Sales in May\n\nk,v\nb,1\na,2\n")]);
    assert_eq!(directory.run("sort a.csv --key k"), "k,v\na,2\nb,1\n");
}

#[test]
fn a_last_row_of_nulls_reads_back() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\n,\na,1\n")]);
    directory.run("sort a.csv -o out");
    assert_eq!(directory.run("aggregate out --count"), "count\n2\n");
}

#[test]
fn an_empty_input_sorts_to_nothing() {
    let directory =
        TestDirectory::with(&[("a.txt", ""), ("a.csv", "k,v\n"), ("b.csv", ""), ("a.jsonl", "")]);
    assert_eq!(directory.run("sort a.txt"), "");
    assert_eq!(directory.run("sort a.csv --key v"), "k,v\n");
    assert_eq!(directory.run("sort b.csv --key v"), "");
    assert_eq!(directory.run("sort a.jsonl --key v"), "");
}

#[test]
fn columns_may_share_a_name() {
    let directory = TestDirectory::with(&[("a.csv", ",,a\n2,1,x\n1,2,x\n")]);
    assert_eq!(directory.run("sort a.csv"), ",,a\n1,2,x\n2,1,x\n");
}

#[test]
fn a_byte_order_mark_is_no_part_of_a_line() {
    let directory = TestDirectory::with(&[("a.txt", "\u{feff}b\nc\n\u{feff}a\nb\n")]);
    assert_eq!(directory.run("sort a.txt --unique"), "a\nb\nc\n");
}
