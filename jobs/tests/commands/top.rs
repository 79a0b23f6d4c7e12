//! `mr top`, against a stable sort of each group.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{TestDirectory, sort_lines};

const SMALL_BUDGET: &str = "--memory 24MiB --threads 1";
/// Longer than the prefix that the mapper compares first.
const LONG_PREFIX: &str = "https://example.org/pages/";

/// A row's group, number and text. `None` is NULL.
type TestRow = (Option<u32>, Option<i32>, u8);

fn format_rows(rows: &[TestRow]) -> Vec<String> {
    let format_row = |(id, (group, number, text)): (usize, &TestRow)| {
        let group = group.map(|it| format!("{}{it}", if it % 2 == 0 { LONG_PREFIX } else { "" }));
        let (group, number) = (group.unwrap_or_default(), number.map(|it| it.to_string()));
        // Ids descend as text, so comparing whole rows would break ties in the wrong order.
        format!("{},{group},{},{LONG_PREFIX}{text}", 9_999_999 - id, number.unwrap_or_default())
    };
    rows.iter().enumerate().map(format_row).collect()
}

fn create_table(rows: &[TestRow]) -> TestDirectory {
    TestDirectory::with(&[("t.csv", &format!("id,g,n,s\n{}\n", format_rows(rows).join("\n")))])
}

/// Checks that `output` has the first `limit` rows of each group by `get_key`, in that order.
#[track_caller]
fn assert_has_first_rows<K: Ord>(
    output: &str,
    rows: &[TestRow],
    limit: usize,
    get_key: impl Fn(&TestRow) -> K,
) {
    let lines = format_rows(rows);
    let mut indices = Vec::from_iter(0..rows.len());
    indices.sort_by_key(|&index| get_key(&rows[index]));
    let expected = group_lines(indices.iter().map(|&index| &*lines[index]), limit);
    let actual = group_lines(output.lines().skip(1), usize::MAX);
    assert!(actual == expected, "--limit {limit}: {} of {} groups", actual.len(), expected.len());
}

fn group_lines<'a>(
    lines: impl Iterator<Item = &'a str>,
    limit: usize,
) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        let group = groups.entry(line.split(',').nth(1).unwrap()).or_default();
        group.extend((group.len() < limit).then_some(line));
    }
    groups
}

/// The key of `n:num:desc`, with NULL last.
fn get_descending_key(row: &TestRow) -> (bool, Option<i32>) {
    (row.1.is_none(), row.1.map(|number| -number))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn the_first_rows_match_the_oracle(
        rows in vec((prop::option::of(0..6_u32), prop::option::of(-12..12), 0..4_u8), 1..300),
        limit in prop::sample::select(vec![1, 2, 3, 7, 1000]),
        plan in prop::sample::select(vec![SMALL_BUDGET, "--split-size 700 --reducers 3"]),
    ) {
        let directory = create_table(&rows);
        let run = |keys| directory.run(&format!("top t.csv --by g {keys} --limit {limit} {plan}"));
        assert_has_first_rows(&run("--key n:num:desc"), &rows, limit, get_descending_key);
        assert_has_first_rows(&run("--key s --key n:num"), &rows, limit, |it| (it.2, it.1.is_none(), it.1));
    }
}

#[test]
fn groups_and_limits_may_exceed_memory_with_or_without_buckets() {
    // A third of the rows are in one group.
    let create_row = |id: u32| {
        (Some(if id.is_multiple_of(3) { 0 } else { id * 7919 % 20_000 }), Some(id as i32 / 4), 0)
    };
    let rows = Vec::from_iter((0..60_000).map(create_row));
    let directory = create_table(&rows);
    directory.run("select t.csv --bucket-by g --buckets 2 -o buckets");
    for (input, limit) in
        [("t.csv", 1), ("t.csv", 2), ("t.csv", 15_000), ("buckets", 2), ("buckets", 15_000)]
    {
        let job = format!("top {input} --by g --key n:num:desc --limit {limit} {SMALL_BUDGET}");
        directory.run(&format!("{job} -o out --overwrite"));
        assert_has_first_rows(&directory.run("cat out"), &rows, limit, get_descending_key);
        if (input, limit) == ("buckets", 2) {
            assert_eq!(directory.report("out")["counters"]["input.merged_files"], 2);
        }
    }
}

#[test]
fn the_latest_row_of_each_key_is_kept() {
    let events =
        "id,ts,v\n1,2027-01-01T10:00:00,a\n2,2027-01-01T23:00:00,b\n1,2027-01-02T09:00:00,c\n";
    let directory = TestDirectory::with(&[("e.csv", events)]);
    let expected = ["1,2027-01-02T09:00:00,c", "2,2027-01-01T23:00:00,b", "id,ts,v"];
    assert_eq!(sort_lines(&directory.run("top e.csv --by id --key ts:desc --limit 1")), expected);
    assert_eq!(
        sort_lines(&directory.run("top e.csv --by ts:day --key ts:desc --limit 1")),
        expected
    );
    assert_eq!(directory.run("top e.csv --key ts --limit 0"), "id,ts,v\n");
}

#[test]
fn a_bad_record_is_skipped_and_no_other_row_is_repeated() {
    let directory = TestDirectory::with(&[("t.csv", "n\n3\n1\nx\n2\ny\n10\n")]);
    directory.assert_fails("top t.csv --key n:num --limit 9", &["t.csv", "\"x\""]);
    let output = directory.run("top t.csv --key n:num --limit 9 --max-bad-records 2");
    assert_eq!(output, "n\n1\n2\n3\n10\n");
}

#[test]
fn json_records_are_copied_and_their_keys_compared_by_value() {
    let records =
        ["{\"g\":1, \"m\":{\"n\":10}}", "{\"g\":1.0,\"m\":{\"n\":9},  \"x\":[]}", "{\"g\":2}"];
    let directory = TestDirectory::with(&[("t.jsonl", &records.join("\n"))]);
    assert_eq!(sort_lines(&directory.run("top t.jsonl --by g --key m.n --limit 1")), records[1..]);
}

#[cfg(feature = "parquet")]
#[test]
fn typed_keys_are_compared_by_value() {
    let directory = TestDirectory::with(&[("t.csv", "g,n\n1,10\n1,9\n1,\n2,-1\n2,-20\n")]);
    directory.run("select t.csv -o t.parquet");
    directory.run("top t.parquet --by g --key n --limit 1 -o out");
    assert_eq!(sort_lines(&directory.run("cat out")), ["1,9", "2,-20", "g,n"]);
}
