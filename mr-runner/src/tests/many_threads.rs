//! What tasks share on many threads: a combiner's table, and the open spills.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use mr_core::{Combiner, Emit, Error, Mapper, Output, Reducer, Result, Values};
use walkdir::WalkDir;

use super::TestEnvironment;
use crate::api::closure::{map_fn, reduce_fn};
use crate::report::model::Report;
use crate::storage::fault_injection::FaultyStorage;
use crate::task::job::Job;

const LINE_COUNT: u64 = 8000;
const KEYS_PER_LINE: u64 = 20;

/// Returns the keys of a line. They are frequent or rare, and inline or long.
fn list_keys(line_index: u64) -> impl Iterator<Item = String> {
    (line_index * KEYS_PER_LINE..(line_index + 1) * KEYS_PER_LINE).map(|index| match index % 4 {
        0 => format!("{}", index % 12),
        1 => format!("{:020}", index % 4001),
        _ => format!("k{}", index % 9001),
    })
}

/// Emits each line's index under each of its keys, and sums each key's indices.
#[derive(Clone, Default)]
struct SumIndices<'t> {
    mapped_count: Option<&'t AtomicUsize>,
    failing_line: Option<u64>,
    has_failing_reducer: bool,
}

impl Mapper for SumIndices<'_> {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = Vec<u64>;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        let index = line.trim().parse()?;
        if self.failing_line == Some(index) {
            return Err(Error::new("failing line"));
        }
        self.mapped_count.inspect(|count| _ = count.fetch_add(1, Ordering::Relaxed));
        out.output().count("lines", 1);
        list_keys(index).try_for_each(|key| out.emit(&key, vec![index]))
    }
}

impl Reducer for SumIndices<'_> {
    type Key<'a> = &'a str;
    type Value<'a> = Vec<u64>;

    fn reduce(&mut self, key: &str, lists: Values<Self>, out: &mut Output) -> Result {
        if self.has_failing_reducer {
            return Err(Error::new("failing reducer"));
        }
        out.write(&format!("{key} {}", lists.flatten().sum::<u64>()))
    }
}

/// A combiner whose totals grow.
struct Concatenate;

impl Combiner<Vec<u64>> for Concatenate {
    fn combine(&self, total: &mut Vec<u64>, mut value: Vec<u64>) {
        total.append(&mut value);
    }

    fn exceeds(&self, total: &Vec<u64>, _: usize) -> bool {
        total.len() > 1200
    }
}

#[allow(clippy::ptr_arg, reason = "a combiner takes the type of the values")]
fn add(total: &mut Vec<u64>, value: Vec<u64>) {
    total[0] += value[0];
}

/// Creates an input that is large enough for eight tasks to share a table.
fn create_environment() -> TestEnvironment {
    let mut environment = TestEnvironment::new();
    let lines = String::from_iter((0..LINE_COUNT).map(|index| format!("{index:1099}\n")));
    environment.write_file("in.txt", lines);
    (environment.options.threads, environment.options.memory) = (Some(8), Some(1 << 30));
    environment
}

fn run_job(
    environment: &TestEnvironment,
    job: SumIndices,
    combiner: impl Combiner<Vec<u64>> + Send,
) -> Result<Report> {
    environment.run(|run| {
        let input = run.input([environment.get_path("in.txt")])?;
        Job::new(job.clone()).map_combine_commutative(input, job, combiner).run(run).map(drop)
    })
}

/// Checks the rows and the counter, and returns the numbers of keys and of shuffled records.
fn check_result(environment: &TestEnvironment, report: &Report) -> (u64, u64) {
    let mut sums = BTreeMap::<String, u64>::new();
    for index in 0..LINE_COUNT {
        list_keys(index).for_each(|key| *sums.entry(key).or_default() += index);
    }
    let expected = Vec::from_iter(sums.iter().map(|(key, sum)| format!("{key} {sum}")));
    assert!(environment.read_sorted_lines() == expected);
    assert_eq!(report.counters.get("lines"), LINE_COUNT);
    let tasks = &report.steps[0].phase("map").unwrap().tasks;
    (sums.len() as u64, tasks.iter().map(|task| task.records_out).sum())
}

fn find_scratch_files(environment: &TestEnvironment, suffix: &str) -> Vec<PathBuf> {
    let entries = WalkDir::new(environment.get_path(".out.mr-work")).sort_by_file_name();
    let paths = entries.into_iter().map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.to_string_lossy().ends_with(suffix)).collect()
}

#[test]
fn each_key_is_shuffled_once_whatever_the_thread_count() {
    let mut environment = create_environment();
    for threads in [1, 5, 64] {
        environment.options.threads = Some(threads);
        let report = run_job(&environment, SumIndices::default(), add).unwrap();
        let (key_count, record_count) = check_result(&environment, &report);
        assert_eq!(record_count, key_count, "{threads} threads");
    }
}

#[test]
fn full_caches_and_shards_lose_no_values() {
    let mut environment = create_environment();
    (environment.working_memory, environment.options.reducers) = (Some(200 << 10), Some(3));
    let report = run_job(&environment, SumIndices::default(), add).unwrap();
    let (key_count, record_count) = check_result(&environment, &report);
    assert!(record_count > key_count, "no shard was drained before the end");
    (environment.working_memory, environment.options.reducers) = (Some(2 << 20), Some(16));
    let report = run_job(&environment, SumIndices::default(), Concatenate).unwrap();
    check_result(&environment, &report);
}

#[test]
fn a_failing_task_reports_its_own_position() {
    let environment = create_environment();
    let job = SumIndices { failing_line: Some(5000), ..SumIndices::default() };
    let message = run_job(&environment, job, add).unwrap_err().to_string();
    assert!(message.contains("in.txt, line 5001") && message.contains("failing line"), "{message}");
}

#[test]
fn a_panic_in_the_combiner_counts_no_value_twice() {
    let (environment, has_panicked) = (create_environment(), AtomicBool::new(false));
    let combiner = |total: &mut Vec<u64>, value: Vec<u64>| {
        add(total, value);
        // Only the shared table reaches this total.
        assert!(total[0] < 40_000_000 || has_panicked.swap(true, Ordering::Relaxed));
    };
    let report = run_job(&environment, SumIndices::default(), combiner).unwrap();
    assert!(has_panicked.into_inner());
    check_result(&environment, &report);
}

#[test]
fn a_resumed_run_keeps_a_whole_group_and_repeats_a_damaged_one() {
    for lost_suffix in [None, Some("map.3.json"), Some(".spill")] {
        let mut environment = create_environment();
        environment.options.resume = true;
        let failing_job = SumIndices { has_failing_reducer: true, ..SumIndices::default() };
        run_job(&environment, failing_job, add).unwrap_err();
        if let Some(suffix) = lost_suffix {
            fs::remove_file(&find_scratch_files(&environment, suffix)[0]).unwrap();
        }
        let mapped_count = AtomicUsize::new(0);
        let job = SumIndices { mapped_count: Some(&mapped_count), ..SumIndices::default() };
        check_result(&environment, &run_job(&environment, job, add).unwrap());
        assert_eq!(mapped_count.into_inner() as u64, lost_suffix.map_or(0, |_| LINE_COUNT));
    }
}

#[test]
fn tasks_share_the_descriptors_and_indexes_of_spills() {
    const PARTITION_COUNT: usize = 64;
    let mut environment = TestEnvironment::new();
    let path = environment.write_file("in.txt", "key\n".repeat(16));
    let storage = FaultyStorage::new(0..0, std::io::ErrorKind::Other);
    environment.storage = std::sync::Arc::new(storage.clone());
    (environment.options.threads, environment.options.split_size) = (Some(8), Some(4));
    let mut count_reads = |reducer_count| {
        environment.options.reducers = Some(reducer_count);
        storage.read_count.store(0, Ordering::Relaxed);
        let mapper = map_fn(|line: &str, out| out.emit(line, 1_u64));
        let reducer = reduce_fn(|_: &str, values, out| out.write(&values.sum::<u64>()));
        let result = environment
            .run(|run| Job::new(reducer).map(run.input([&path])?, mapper).run(run).map(drop));
        assert_eq!(result.unwrap().steps[0].phase("map").unwrap().tasks.len(), 16);
        assert_eq!(environment.read_lines(), ["16"]);
        storage.read_count.load(Ordering::Relaxed)
    };
    // A further task adds the reads of its commit record, and none for each of the 16 spills.
    let added_count = count_reads(PARTITION_COUNT) - count_reads(1);
    assert!(added_count < 8 * PARTITION_COUNT, "{added_count} reads");
}
