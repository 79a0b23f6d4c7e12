//! Fails each storage operation of a shuffle job in turn, while the job replaces an earlier output.

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::write::GzEncoder;
use mr_core::{Emit, Error, Mapper, Output, Reducer, Result, Values};

use super::TestEnvironment;
use crate::storage::fault_injection::{FAULT_MESSAGE, FaultyStorage};
use crate::storage::local::LocalStorage;
use crate::storage::manifest::REJECTED_FILE;
use crate::task::job::Job;

/// Emits each line with the value 1, and rejects the line `bad`.
#[derive(Clone)]
struct LineMapper;

impl Mapper for LineMapper {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        if line == "bad" { Err(Error::bad_record("invalid line")) } else { out.emit(line, 1) }
    }
}

#[derive(Clone)]
struct SumReducer;

impl Reducer for SumReducer {
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn reduce(&mut self, key: &str, values: Values<'_, Self>, out: &mut Output) -> Result {
        out.write(&format!("{key}={}", values.sum::<u64>()))
    }
}

fn count_lines(environment: &TestEnvironment, input: &str) -> Result {
    let result = environment.run(|run| {
        let input = run.input([environment.get_path(input)])?;
        Job::new(SumReducer).map(input, LineMapper).run(run).map(drop)
    });
    result.map(drop)
}

/// Creates the inputs, and an output `out` from other data.
fn create_environment() -> TestEnvironment {
    let mut environment = TestEnvironment::new();
    (environment.options.threads, environment.options.max_bad_records) = (Some(1), 1);
    environment.write_file("old.txt", "old\n");
    count_lines(&environment, "old.txt").unwrap();
    environment.write_file("in/1.txt", "a\nb\nbad\na\n");
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"c\na\nb\n").unwrap();
    environment.write_file("in/sub/2.txt.gz", gzip.finish().unwrap());
    environment.options.split_size = Some(10);
    environment
}

fn read_directory(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Runs the job with a fault at each operation index, and returns how many runs succeeded despite
/// their fault. A failed run must report the fault, keep the old output, and be resumable.
fn sweep_faults(error_kind: ErrorKind, get_failing_range: fn(usize) -> Range<usize>) -> usize {
    let (mut index, mut success_count) = (0, 0);
    loop {
        let mut environment = create_environment();
        let output = environment.get_path("out");
        let old_output = read_directory(&output);
        let storage = FaultyStorage::new(get_failing_range(index), error_kind);
        environment.storage = Arc::new(storage.clone());
        let result = count_lines(&environment, "in");
        if let Err(error) = &result {
            assert!(error.to_string().contains(FAULT_MESSAGE), "operation {index}: {error}");
            assert_eq!(read_directory(&output), old_output, "operation {index}: {error}");
            (environment.storage, environment.options.resume) = (Arc::new(LocalStorage), true);
            count_lines(&environment, "in").unwrap();
        }
        assert_eq!(environment.read_sorted_lines(), ["a=3", "b=2", "c=1"], "operation {index}");
        let rejected = fs::read_to_string(output.join(REJECTED_FILE)).unwrap();
        assert_eq!(rejected.lines().count(), 1, "operation {index}");
        assert!(!environment.get_path(".out.mr-work").exists(), "operation {index}");
        if !storage.has_failed() {
            assert!(index > 50, "only {index} operations went through the storage");
            return success_count;
        }
        (index, success_count) = (index + 1, success_count + usize::from(result.is_ok()));
    }
}

#[test]
fn a_transient_error_is_retried_or_keeps_the_old_output() {
    let success_count = sweep_faults(ErrorKind::TimedOut, |index| index..index + 1);
    assert!(success_count > 20, "only {success_count} faults were retried");
}

#[test]
fn a_permanent_error_keeps_the_old_output() {
    sweep_faults(ErrorKind::StorageFull, |index| index..index + 1);
}

#[test]
fn an_outage_keeps_the_old_output() {
    sweep_faults(ErrorKind::NetworkDown, |index| index..usize::MAX);
}
