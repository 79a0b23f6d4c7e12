//! A join that feeds a reducer, under faults and on workers.

use libc::ENOSPC;
use mr_runner::{How, Join, Joiner, Output, Reducer, Result, Run, Strategy, Values};
use serde::{Deserialize, Serialize};

use super::sweep::{FRESH, Scenario};
use super::{FaultAction, TestDirectory, assert_status};
use crate::support::program::{create_command, run_if_requested};

/// Each key's sum, over its joined rows, of the product of their values.
const EXPECTED_ROWS: [&str; 5] = [",107", "a,20", "b,8", "c,30", "hot,40"];

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    key: Option<&'a str>,
    value: u64,
}

#[derive(Clone)]
struct SumByKey;

impl Joiner for SumByKey {
    type Left<'a> = Entry<'a>;
    type Right<'a> = Entry<'a>;
    type Key<'a> = &'a str;

    fn left_key<'a>(&self, left: &'a Entry) -> Option<&'a str> {
        left.key
    }

    fn right_key<'a>(&self, right: &'a Entry) -> Option<&'a str> {
        right.key
    }
}

impl Reducer for SumByKey {
    type Key<'a> = Option<&'a str>;
    type Value<'a> = u64;

    fn reduce(&mut self, key: Option<&str>, values: Values<Self>, out: &mut Output) -> Result {
        out.write(&(key, values.sum::<u64>()))
    }
}

#[derive(clap::Args)]
struct JoinArguments {
    join_strategy: Strategy,
}

fn sum_products(run: &Run, arguments: &JoinArguments) -> Result {
    let join = Join::new(SumByKey, run.input(["left.csv"])?, run.input(["right.csv"])?);
    let join = join.how(How::Full).using(arguments.join_strategy).hot("hot")?;
    let products = join.map_values(|left, right| {
        Ok([left, right].iter().flatten().map(|entry| entry.value).product::<u64>())
    });
    let sums = products.combine(|total: &mut u64, value| *total += value).reduce(SumByKey);
    sums.run(run).map(drop)
}

fn create_directory() -> TestDirectory {
    TestDirectory::with(&[
        ("left.csv", "key,value\nhot,1\na,5\nhot,2\n,7\nhot,3\nb,8\nhot,4\na,5\n"),
        ("right.csv", "key,value\nhot,4\na,2\nc,30\n,100\n"),
    ])
}

#[track_caller]
fn assert_expected_rows(arguments: &str) {
    let directory = create_directory();
    assert_status(0, &create_command(&directory, arguments).output().unwrap());
    let result = directory.read_result();
    let mut rows = Vec::from_iter(result.lines());
    rows.sort_unstable();
    assert_eq!(rows, EXPECTED_ROWS, "{arguments}");
}

#[test]
fn every_strategy_runs_on_workers() {
    run_if_requested(sum_products);
    for strategy in ["repartition", "replicated", "skewed", "salted", "reducer-replicated"] {
        assert_expected_rows(&format!(
            "{strategy} --reducers 2 --executor command --workers 2 -o out"
        ));
    }
}

#[test]
fn explain_prints_the_second_shuffle() {
    run_if_requested(sum_products);
    let output = create_command(&create_directory(), "skewed --explain -o out").output().unwrap();
    assert_status(0, &output);
    let plan = String::from_utf8(output.stdout).unwrap();
    assert!(plan.contains("then shuffle of keys that span tasks to SumByKey"), "{plan}");
}

#[test]
fn a_failure_or_a_kill_at_each_call() {
    run_if_requested(sum_products);
    let arguments = "skewed --reducers 2 --threads 1 -o out";
    assert_expected_rows(arguments);
    Scenario { arguments, directory: create_directory, create_command, ..FRESH }
        .sweep(&[FaultAction::Fail(ENOSPC), FaultAction::Kill]);
}
