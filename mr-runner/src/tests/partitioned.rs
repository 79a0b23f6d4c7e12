//! Shuffles that later jobs merge.

use std::collections::BTreeMap;
use std::fs;

use crate::api::closure::{map_fn, reduce_fn};
use mr_core::{Chained, ChainedReducer, Emit, Error, Result, Values};
use walkdir::WalkDir;

use super::TestEnvironment;
use crate::api::run::Run;
use crate::report::model::Report;
use crate::task::job::Job;

const KEY_COUNT: u64 = 300;

/// Sends the sum of a key's values to two other keys.
#[derive(Clone)]
struct SpreadSum;

fn list_targets(key: u64) -> [u64; 2] {
    [(key + 1) % KEY_COUNT, key * key % KEY_COUNT]
}

impl ChainedReducer for SpreadSum {
    type Key<'a> = u64;
    type Value<'a> = u64;
    type NextKey<'a> = u64;
    type NextValue<'a> = u64;

    fn reduce(
        &mut self,
        key: u64,
        values: Values<Chained<Self>>,
        out: &mut impl Emit<Chained<Self>>,
    ) -> Result {
        let sum = values.sum::<u64>() % 1000;
        list_targets(key).into_iter().try_for_each(|target| out.emit(target, sum))
    }
}

/// Writes an input with the pairs `(key, offset + key)`.
fn write_pairs(environment: &TestEnvironment, name: &str, offset: u64) {
    let rows = String::from_iter((0..KEY_COUNT).map(|key| format!("{key},{}\n", offset + key)));
    environment.write_file(name, format!("k,v\n{rows}"));
}

fn spread_sums(
    environment: &TestEnvironment,
    round_count: usize,
    failing_round: usize,
) -> Result<Report> {
    environment.run(|run: &Run| {
        let identity = map_fn(|&(key, value): &(u64, u64), out| out.emit(&key, value));
        let constants = run.partition(run.input([environment.get_path("a.csv")])?, identity)?;
        let mut sums = Job::chain(SpreadSum).merge(&constants).keep(run)?;
        for round in 1..round_count {
            let job = Job::chain(SpreadSum).merge(&constants).merge(&sums);
            sums = job.combine(|total: &mut u64, value| *total += value).keep(run)?;
            if round == failing_round {
                return Err(Error::new("stopped"));
            }
        }
        let write_sum = reduce_fn(|key: &u64, values, out| out.write(&(key, values.sum::<u64>())));
        Job::new(write_sum).merge(&sums).run(run).map(drop)
    })
}

fn compute_expected_sums(round_count: usize) -> Vec<String> {
    let mut sums = BTreeMap::new();
    for _ in 0..round_count {
        let previous = std::mem::take(&mut sums);
        for key in 0..KEY_COUNT {
            let sum = (key + previous.get(&key).unwrap_or(&0)) % 1000;
            list_targets(key)
                .into_iter()
                .for_each(|target| *sums.entry(target).or_default() += sum);
        }
    }
    let mut lines = Vec::from_iter(sums.iter().map(|(key, sum)| format!("{key},{sum}")));
    lines.sort();
    lines
}

#[test]
fn rounds_merge_kept_shuffles_without_map_tasks() -> Result {
    for (working_memory, reducers) in [(None, None), (Some(2000), None), (Some(2000), Some(3))] {
        let mut environment = TestEnvironment::new();
        (environment.working_memory, environment.options.reducers) = (working_memory, reducers);
        environment.options.compress_spills = reducers.is_some();
        write_pairs(&environment, "a.csv", 0);
        let report = spread_sums(&environment, 5, 0)?;
        assert_eq!(environment.read_sorted_lines(), compute_expected_sums(5));
        assert!(report.steps[1..].iter().all(|step| step.phase("map").unwrap().tasks.is_empty()));
    }
    Ok(())
}

#[test]
fn a_resumed_run_reuses_intact_shuffles_and_recomputes_corrupt_ones() -> Result {
    for corrupt_index in 0..3 {
        let mut environment = TestEnvironment::new();
        write_pairs(&environment, "a.csv", 0);
        spread_sums(&environment, 6, 4).unwrap_err();
        let entries = WalkDir::new(environment.get_path(".out.mr-work")).sort_by_file_name();
        let mut spills = Vec::from_iter(entries.into_iter().map(|it| it.unwrap().into_path()));
        spills.retain(|path| path.extension() == Some("spill".as_ref()));
        // Those of the constants, and of the last two rounds.
        assert_eq!(spills.len(), 3);
        if let Some(path) = [&spills[0], &spills[2]].get(corrupt_index) {
            let mut bytes = fs::read(path)?;
            bytes[60] ^= 1;
            fs::write(path, bytes)?;
        }
        (environment.options.resume, environment.options.threads) = (true, Some(5));
        let report = spread_sums(&environment, 6, 0)?;
        assert_eq!(environment.read_sorted_lines(), compute_expected_sums(6));
        if corrupt_index == 2 {
            assert_eq!(report.steps.iter().filter(|step| step.resumed).count(), 6);
        }
    }
    Ok(())
}

#[test]
fn values_arrive_in_input_order_with_any_dividing_reducer_count() {
    let environment = TestEnvironment::new();
    for (name, offset) in [("a.csv", 0), ("b.csv", 1000), ("c.csv", 2000)] {
        write_pairs(&environment, name, offset);
    }
    let run_job = |reducer_count, is_total_order| {
        environment.run(|run| {
            let identity = map_fn(|&(key, value): &(u64, u64), out| out.emit(&key, value));
            let list = |name| run.input([environment.get_path(name)]);
            let first = run.partition(list("a.csv")?, identity.clone())?;
            let second = run.partition(list("b.csv")?, identity.clone())?;
            let write_all = reduce_fn(|key: &u64, values, out| {
                out.write(
                    &Vec::from_iter(values.map(|value: u64| value - key)).eq(&[0, 1000, 2000]),
                )
            });
            let job =
                Job::new(write_all).map(list("c.csv")?, identity).merge(&first).merge(&second);
            let job = if is_total_order { job.total_order() } else { job };
            job.reducers(reducer_count).run(run).map(drop)
        })
    };
    for reducer_count in [1, 2, 8] {
        run_job(reducer_count, false).unwrap();
        assert_eq!(environment.read_lines(), ["true"; KEY_COUNT as usize]);
    }
    for (reducer_count, is_total_order, expected) in
        [(3, false, "divide"), (2, true, "total_order")]
    {
        let error = run_job(reducer_count, is_total_order).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
