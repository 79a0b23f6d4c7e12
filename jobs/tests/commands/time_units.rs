//! `ts:day` and the other units, in `--by` and `--partition-by`.

use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{TestDirectory, assert_mentions, sort_lines};

const EVENTS: &str =
    "id,ts,v\n1,2027-01-01T10:00:00,a\n2,2027-01-01T23:00:00,b\n1,2027-01-02T09:00:00,c\n";
const DAY_DIRECTORIES: [&str; 2] = ["ts_day=2027-01-01", "ts_day=2027-01-02"];
/// Each unit with the `strftime` pattern of its start.
const UNITS: [(&str, &str); 4] = [
    ("year", "%Y-01-01"),
    ("month", "%Y-%m-01"),
    ("day", "%Y-%m-%d"),
    ("hour", "%Y-%m-%dT%H:00:00"),
];

fn list_partitions(directory: &TestDirectory, table: &str) -> Vec<String> {
    directory.list(table).into_iter().filter(|name| name.contains('=')).collect()
}

fn format_time(seconds: i64, spelling: u8) -> String {
    let time = DateTime::from_timestamp(seconds, 999_000_000).unwrap();
    let shift = |minutes: i32| time.with_timezone(&FixedOffset::east_opt(60 * minutes).unwrap());
    match spelling {
        0 => shift(330).to_rfc3339(),
        1 => shift(-660).format("%Y%m%dT%H%M%S%z").to_string(),
        2 => time.format("%F %T UTC").to_string(),
        3 => time.format("%FT%R").to_string(),
        4 if seconds >= 1_000_000_000 => format!("{seconds}.5"),
        5 if seconds >= 1_000_000_000 => format!("{seconds}999"),
        _ => time.format("%FT%T%.3fZ").to_string(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn truncation_matches_the_oracle(times in vec((-2_000_000_000..4_000_000_000_i64, 0..7_u8), 80)) {
        let format_table = |format: &dyn Fn(&(i64, u8)) -> String| {
            format!("ts,v\n,0\n{}", String::from_iter(times.iter().map(|it| format(it) + ",1\n")))
        };
        let directory = TestDirectory::with(&[
            ("text.csv", &format_table(&|it| format_time(it.0, it.1))),
            ("iso.csv", &format_table(&|it| format_time(it.0, 6).replace('Z', ""))),
        ]);
        let typed_output = if cfg!(feature = "parquet") { "parquet" } else { "records" };
        directory.run(&format!("select iso.csv --schema `ts timestamp` --output-format {typed_output} -o typed"));
        for (unit, pattern) in UNITS {
            let mut counts = BTreeMap::from([(String::new(), 1)]);
            for &(seconds, _) in &times {
                let start = DateTime::from_timestamp(seconds, 0).unwrap().format(pattern);
                *counts.entry(start.to_string()).or_default() += 1;
            }
            let rows = counts.iter().map(|(start, count)| format!("{start},{count}\n"));
            let expected = format!("ts_{unit},count\n{}", String::from_iter(rows));
            for input in ["text.csv --split-size 500", "typed"] {
                let actual = directory.run(&format!("aggregate {input} --by ts:{unit} --count"));
                prop_assert_eq!(sort_lines(&actual), sort_lines(&expected));
                directory.run(&format!("select {input} --partition-by ts:{unit} -o t --overwrite"));
                let actual = directory.run(&format!("aggregate t --by ts_{unit} --count")).replace(' ', "T");
                prop_assert_eq!(sort_lines(&actual), sort_lines(&expected));
            }
        }
    }
}

#[test]
fn every_job_partitions_by_day_and_keeps_the_time() {
    let directory = TestDirectory::with(&[("e.csv", EVENTS), ("ids.csv", "id\n1\n2\n")]);
    directory.run("select e.csv -o e.jsonl");
    let expected = "id,ts,v,ts_day\n1,2027-01-01T10:00:00,a,2027-01-01\n\
                    2,2027-01-01T23:00:00,b,2027-01-01\n1,2027-01-02T09:00:00,c,2027-01-02";
    let parquet_job =
        cfg!(feature = "parquet").then_some("sort e.csv --key v --output-format parquet");
    let jobs = [
        "select e.csv",
        "select e.jsonl",
        "sort e.jsonl --key v",
        "top e.csv --key v --limit 3",
        "join e.csv ids.csv --on id",
        "select e.csv --bucket-by id --buckets 2",
    ];
    for job in jobs.into_iter().chain(parquet_job) {
        directory.run(&format!("{job} --partition-by ts:day -o t --overwrite"));
        assert_eq!(list_partitions(&directory, "t"), DAY_DIRECTORIES, "{job}");
        let rows = directory.run("select t --output-format csv").replace(".000000", "");
        assert_eq!(sort_lines(&rows), sort_lines(expected), "{job}");
    }
    directory.run("aggregate e.csv --by ts:day --count --partition-by ts:day -o counts");
    assert_eq!(directory.run("cat counts"), "count,ts_day\n2,2027-01-01\n1,2027-01-02\n");
    directory.run(
        "select e.csv --partition-by ts:month --partition-by id --partition-by ts:hour -o nested",
    );
    assert_eq!(
        directory.list("nested/ts_month=2027-01-01/id=2"),
        ["ts_hour=2027-01-01 23%3A00%3A00"]
    );
}

#[test]
fn days_are_appended_and_overwritten() {
    let directory = TestDirectory::with(&[
        ("none.csv", "id,ts,v\n"),
        ("e.csv", EVENTS),
        ("fix.csv", "id,ts,v\n3,2027-01-01T23:30:00-01:00,d\n"),
    ]);
    for run in
        ["none.csv --append", "e.csv --append", "e.csv --append", "fix.csv --overwrite-partitions"]
    {
        directory.run(&format!("select {run} --partition-by ts:day -o t"));
    }
    let rows = directory.run("select t --columns v,ts_day");
    assert_eq!(rows.replace("2027-01-", ""), "v,ts_day\na,01\nb,01\na,01\nb,01\nd,02\n");
    directory.assert_fails(
        "select e.csv --partition-by ts:month -o t --append",
        &["partitioned by ts:day"],
    );
    assert_mentions(
        &directory.stderr(2, "select t --partition-by ts:day -o copy"),
        &["already has a column ts_day"],
    );
}

#[test]
fn an_invalid_time_is_a_bad_record() {
    let directory = TestDirectory::with(&[
        ("e.csv", "ts,v\nsoon,a\n2027-01-01,b\n2027-02-30,c\n2027-01-02T23:59:60Z,d\n"),
        ("compact.csv", "ts,v\n2027010209,a\n2027010210,b\n"),
    ]);
    directory
        .assert_fails("aggregate e.csv --by ts:day --count", &["e.csv", "\"soon\" is not a time"]);
    for job in [
        "aggregate compact.csv --by ts:day --count",
        "aggregate compact.csv --by ts --count --partition-by ts:day -o t",
        "join compact.csv compact.csv --on v --partition-by ts:day -o t",
        "select compact.csv --columns `v,ts as t` --partition-by t:day -o t",
    ] {
        directory.assert_fails(job, &["could be a date"]);
    }
    for job in [
        "select e.csv",
        "sort e.csv --key v",
        "top e.csv --key v --limit 9",
        "select e.csv --output-format jsonl",
    ] {
        directory.run(&format!("{job} --partition-by ts:day --max-bad-records 2 -o t --overwrite"));
        let rows = directory.run("select t --columns v,ts_day --output-format csv");
        assert_eq!(rows, "v,ts_day\nb,2027-01-01\nd,2027-01-02\n", "{job}");
    }
}

#[test]
fn a_column_with_the_very_name_takes_precedence() {
    let directory = TestDirectory::with(&[
        ("t.csv", "ts,ts:day\n2027-01-01,x\n"),
        ("t.jsonl", "{\"ts\":\"2027-01-01\",\"ts:day\":\"x\"}\n"),
    ]);
    for input in ["t.csv", "t.jsonl"] {
        let counts =
            directory.run(&format!("aggregate {input} --by ts:day --count --output-format csv"));
        assert_eq!(counts, "ts:day,count\nx,1\n");
        directory.run(&format!("select {input} --partition-by ts:day -o out --overwrite"));
        assert_eq!(list_partitions(&directory, "out"), ["ts%3Aday=x"]);
    }
}

#[test]
fn sessions_end_with_their_day() {
    let directory = TestDirectory::with(&[("e.csv", EVENTS)]);
    let sessions = directory.run("sessionize e.csv --by ts:day --time ts --gap 86400");
    let expected = "ts_day,start,end,count\n2027-01-01,2027-01-01T10:00:00,2027-01-01T23:00:00,2\n\
                    2027-01-02,2027-01-02T09:00:00,2027-01-02T09:00:00,1";
    assert_eq!(sort_lines(&sessions), sort_lines(expected));
}
