//! A step whose record type does not fit the rows of an earlier step fails before its first task.

use std::collections::HashMap;
use std::marker::PhantomData;

use mr_core::{Emit, Error, Mapper, Output, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{TestEnvironment, assert_error_contains};
use crate::{Input, Job, Join, Joiner, Run, map_fn};

#[derive(Serialize, Deserialize)]
struct Visit {
    page: String,
    seconds: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Misspelt {
    page: String,
    secs: u32,
}

#[derive(Deserialize)]
struct Mistyped {
    #[serde(rename = "page")]
    _page: u64,
}

#[derive(Deserialize)]
struct Flattened {
    #[serde(rename = "user")]
    _user: String,
    #[serde(flatten)]
    _rest: HashMap<String, serde_json::Value>,
}

/// Keeps `row_count` visits in one file. Only the last has no `seconds`.
fn keep_visits(environment: &TestEnvironment, run: &Run, row_count: u32) -> Result<Input> {
    let generate = map_fn(move |_: &str, out| {
        (1..=row_count).try_for_each(|n| {
            let visit = Visit { page: format!("/{n}"), seconds: (n < row_count).then_some(n) };
            out.emit(&(), visit)
        })
    });
    let job = Job::map_only().map(run.input(environment.write_file("in.txt", "x\n"))?, generate);
    Ok(job.name("visits").keep(run)?.rows)
}

/// Reads the visits as `T`, and returns the number of records that the mapper received.
fn read_as<T: DeserializeOwned>(row_count: u32, max_bad_records: u64) -> Result<u64> {
    let mut environment = TestEnvironment::new();
    environment.options.max_bad_records = max_bad_records;
    let report = environment.run(|run| {
        let mapper = CountRecords::<T>(PhantomData);
        let job = Job::map_only().map(keep_visits(&environment, run, row_count)?, mapper);
        job.name("reader").run(run).map(drop)
    })?;
    Ok(report.counters.get("records"))
}

struct CountRecords<T>(PhantomData<fn() -> T>);

impl<T> Clone for CountRecords<T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<T: DeserializeOwned> Mapper for CountRecords<T> {
    type In<'a> = T;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, _: T, out: &mut impl Emit<Self>) -> Result {
        out.count("records", 1);
        Ok(())
    }
}

#[track_caller]
fn assert_mismatch<T: DeserializeOwned>(cause: &str) {
    // A mismatch is no bad record, so it cannot silently empty the result.
    for max_bad_records in [0, 1000] {
        let error = read_as::<T>(5, max_bad_records).unwrap_err();
        assert!(!error.to_string().contains("task 0"), "{error}");
        let type_name = format!("as `{}`", std::any::type_name::<T>());
        let phrases = ["job reader", "job visits", "record_types::Visit`", &type_name, cause];
        assert_error_contains(Err::<(), Error>(error), &phrases);
    }
}

#[test]
fn a_mismatch_names_both_jobs_and_both_types() {
    assert_mismatch::<Misspelt>("secs");
    assert_mismatch::<Flattened>("missing field `user`");
    assert_mismatch::<Mistyped>("fits u64");
    assert_mismatch::<(String, u32, u32)>("2 fields, but the job takes 3");
    assert_mismatch::<String>("reads lines or single values");
}

#[test]
fn a_single_unreadable_value_is_a_bad_record() -> Result {
    assert_eq!(read_as::<Visit>(5, 0)?, 5);
    // The second row count exceeds the rows that are checked before the first task.
    for row_count in [5, 20_000] {
        assert_eq!(read_as::<(String, u32)>(row_count, 1)?, u64::from(row_count) - 1);
        let result = read_as::<(String, u32)>(row_count, 0);
        assert_error_contains(result, &["job visits", "u32)`", "seconds", "is empty"]);
    }
    Ok(())
}

#[derive(Clone)]
struct MisspeltJoiner;

impl Joiner for MisspeltJoiner {
    type Left<'a> = Visit;
    type Right<'a> = Misspelt;
    type Key<'a> = &'a str;

    fn left_key<'a>(&self, left: &'a Visit) -> Option<&'a str> {
        Some(&left.page)
    }

    fn right_key<'a>(&self, right: &'a Misspelt) -> Option<&'a str> {
        Some(&right.page)
    }

    fn join(&mut self, _: Option<Visit>, _: Option<Misspelt>, _: &mut Output) -> Result {
        Err(Error::new("a task ran"))
    }
}

#[test]
fn joins_cached_tables_and_reads_report_a_mismatch_too() {
    let readers: [fn(&Run, Input) -> Result; 3] = [
        |run, rows| Join::new(MisspeltJoiner, rows.clone(), rows).run(run).map(drop),
        |run, rows| run.cache_table("t", rows, CountRecords::<Misspelt>(PhantomData)).map(drop),
        |_, rows| rows.read::<Misspelt>().map(drop),
    ];
    for read in readers {
        let environment = TestEnvironment::new();
        let result = environment.run(|run| read(run, keep_visits(&environment, run, 5)?));
        assert_error_contains(result, &["job visits", "Visit`", "Misspelt`", "secs"]);
    }
}
