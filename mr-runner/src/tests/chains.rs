//! Tests chains of reducers against the same aggregation in memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Once;

use walkdir::WalkDir;

use super::TestEnvironment;
use crate::{
    Chained, ChainedJob, ChainedReducer, Emit, Job, Output, Reducer, Result, Run, Task, Values,
    map_fn,
};

/// Sums the values of a key, and emits the sum under the key without its last character.
#[derive(Clone, Default)]
struct RollUp {
    group_count: u64,
}

impl ChainedReducer for RollUp {
    type Key<'a> = &'a str;
    type Value<'a> = u64;
    type NextKey<'a> = &'a str;
    type NextValue<'a> = u64;

    fn reduce(
        &mut self,
        key: &str,
        values: Values<Chained<Self>>,
        out: &mut impl Emit<Chained<Self>>,
    ) -> Result {
        self.group_count += 1;
        // Adding 1 makes the result wrong if a key is reduced twice.
        out.emit(&key[..key.len() - 1], values.sum::<u64>() + 1)
    }

    fn finish(&mut self, out: &mut impl Emit<Chained<Self>>) -> Result {
        out.count("groups", self.group_count);
        Ok(())
    }
}

/// Writes each sum. `on_start` is called at the start of each task.
#[derive(Clone)]
struct Sum<'t>(&'t (dyn Fn() + Sync));

impl Reducer for Sum<'_> {
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn start(&mut self, _: &Task) -> Result {
        self.0();
        Ok(())
    }

    fn reduce(&mut self, key: &str, values: Values<Self>, out: &mut Output) -> Result {
        out.write(&(key, values.sum::<u64>()))
    }
}

fn list_keys() -> impl Iterator<Item = String> {
    (0..2000_u64).map(|index| format!("{:03}", index * index % 701))
}

fn create_environment() -> TestEnvironment {
    let mut environment = TestEnvironment::new();
    environment.write_file("in.txt", String::from_iter(list_keys().map(|key| key + "\n")));
    (environment.options.reducers, environment.options.split_size) = (Some(3), Some(3000));
    environment
}

fn create_job<'t>(
    environment: &TestEnvironment,
    run: &Run,
    on_start: &'t (dyn Fn() + Sync),
) -> Result<ChainedJob<'t>> {
    let add = |total: &mut u64, value: u64| *total += value;
    let (input, mapper) =
        (run.input([environment.get_path("in.txt")])?, map_fn(|key: &str, out| out.emit(key, 1)));
    let tens = Job::chain(RollUp::default()).map_combine(input, mapper, add);
    let hundreds = tens.chain(RollUp::default()).combine(add);
    Ok(hundreds.reduce(Sum(on_start)).columns(["prefix", "sum"]))
}

/// Returns the sum of each prefix, and the number of groups that both `RollUp` reducers receive.
fn compute_expected_sums() -> (BTreeMap<String, u64>, u64) {
    let (mut sums, mut group_count) = (BTreeMap::<String, u64>::new(), 0);
    list_keys().for_each(|key| *sums.entry(key).or_default() += 1);
    for prefix_len in [2, 1] {
        for (key, sum) in std::mem::take(&mut sums) {
            *sums.entry(key[..prefix_len].to_owned()).or_default() += sum + 1;
            group_count += 1;
        }
    }
    (sums, group_count)
}

#[track_caller]
fn assert_expected_rows(environment: &TestEnvironment) {
    let mut lines = environment.read_sorted_lines();
    lines.retain(|line| line != "prefix,sum");
    let sums = compute_expected_sums().0.into_iter();
    assert_eq!(lines, Vec::from_iter(sums.map(|(prefix, sum)| format!("{prefix},{sum}"))));
}

#[test]
fn three_reducers_run_in_one_step_under_any_budget() {
    for working_memory in [None, Some(64), Some(3000)] {
        let environment = TestEnvironment { working_memory, ..create_environment() };
        let report = environment.run(|run| {
            let job = create_job(&environment, run, &|| ())?;
            job.output_format(crate::output_format("csv")?).run(run).map(drop)
        });
        assert_expected_rows(&environment);
        let report = report.unwrap();
        assert_eq!(report.counters.get("groups"), compute_expected_sums().1);
        let [step] = &report.steps[..] else { panic!("{:?}", report.steps) };
        let rows =
            step.phases.iter().map(|phase| phase.tasks.iter().map(|task| task.rows).sum::<u64>());
        assert_eq!(Vec::from_iter(rows), [0, 0, 0, 8]);
    }
}

#[test]
fn a_chain_keeps_or_partitions_its_rows() {
    let (environment, expected) = (create_environment(), compute_expected_sums().0);
    let result = environment.run(|run| {
        let kept = create_job(&environment, run, &|| ())?.keep(run)?;
        assert_eq!(BTreeMap::from_iter(kept.rows.read::<(String, u64)>()?), expected);
        let job = create_job(&environment, run, &|| ())?.partition_by("prefix");
        job.output_format(crate::output_format("csv")?).run(run).map(drop)
    });
    result.unwrap();
    let expected_parts = expected.values().map(|sum| format!("sum\n{sum}\n"));
    assert_eq!(environment.read_parts(), Vec::from_iter(expected_parts));
}

#[test]
fn lost_spills_of_all_shuffles_are_written_again() {
    let (mut environment, once) = (create_environment(), Once::new());
    environment.options.threads = Some(1);
    let remove_spills = || {
        let is_spill = |path: &Path| path.extension() == Some("spill".as_ref());
        let entries = WalkDir::new(environment.get_path(".out.mr-work")).into_iter().flatten();
        let spills = entries.filter(|entry| is_spill(entry.path()));
        assert_eq!(spills.map(|entry| fs::remove_file(entry.path()).unwrap()).count(), 9);
    };
    let on_start = || once.call_once(remove_spills);
    let result = environment.run(|run| {
        let job = create_job(&environment, run, &on_start)?;
        job.output_format(crate::output_format("csv")?).run(run).map(drop)
    });
    assert_eq!(result.unwrap().counters.get("groups"), compute_expected_sums().1);
    assert_expected_rows(&environment);
}
