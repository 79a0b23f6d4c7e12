//! An iteration deletes the results that it drops, and resumes from its latest step.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, fs};

use crate::api::closure::{map_fn, reduce_fn};
use mr_core::{Error, Output, Result};
use walkdir::WalkDir;

use super::TestEnvironment;
use crate::api::run::{Run, run};
use crate::operators::join::Join;
use crate::operators::join::options::Strategy;
use crate::operators::join::typed::Joiner;
use crate::report::model::Report;
use crate::runtime::options::{Executor, Options};
use crate::storage::fault_injection::{FAULT_MESSAGE, FaultyStorage};
use crate::storage::local::LocalStorage;
use crate::storage::manifest::REJECTED_FILE;
use crate::task::job::Job;

const KEY_COUNT: u64 = 5;
const MODULUS: u64 = 100;
const STEPS_PER_ROUND: usize = 4;
const WORK_DIRECTORY: &str = ".out.mr-work";

type Pair = (u64, u64);

/// Adds the values of equal keys.
#[derive(Clone)]
struct AddValues;

impl Joiner for AddValues {
    type Left<'a> = Pair;
    type Right<'a> = Pair;
    type Key<'a> = u64;

    fn left_key(&self, left: &Pair) -> Option<u64> {
        Some(left.0)
    }

    fn right_key(&self, right: &Pair) -> Option<u64> {
        Some(right.0)
    }

    fn join(&mut self, left: Option<Pair>, right: Option<Pair>, out: &mut Output) -> Result {
        let ((key, value), (_, addend)) = left.zip(right).unwrap();
        out.write(&(key, (value + addend) % MODULUS))
    }
}

/// Runs `round_count` rounds, each of which uses a cached table, counters, a listing and a join.
/// With `reads_results`, `main` also reads the table and a job's rows.
fn iterate(
    run: &Run,
    directory: &Path,
    (round_count, reads_results): (usize, bool),
    mut end_round: impl FnMut(usize) -> Result,
) -> Result {
    let identity = map_fn(|&(key, value): &Pair, out| out.emit(&key, value));
    let input = run.input([directory.join("start.csv")])?;
    let mut state = Job::map_only().map(input, identity.clone()).keep(run)?.rows;
    for round in 0..round_count {
        let table = run.cache_table("state", state.clone(), identity.clone())?;
        let add_neighbor = map_fn(|&(key, value): &Pair, out| {
            out.emit(&key, value + table.first((key + 1) % KEY_COUNT)?.unwrap())
        });
        let count_sum = reduce_fn(|key: &u64, values, out| {
            let sum: u64 = values.sum();
            out.count("sum", sum);
            out.write(&(key, sum))
        });
        let sums = Job::new(count_sum).map(state, add_neighbor).keep(run)?;
        let mut offset = sums.counters.get("sum");
        if reads_results {
            offset += sums.rows.read::<Pair>()?.iter().map(|it| it.1).max().unwrap();
            offset += table.first(0)?.unwrap();
        }
        assert!(sums.rows.has_files() && table.keys() == KEY_COUNT);
        let addends = run.input([directory.join(format!("addends-{}.csv", round.min(1)))])?;
        let shift = map_fn(|&(key, value): &Pair, out| out.emit(&key, value + offset));
        let shifted = Job::map_only().map(sums.rows, shift).keep(run)?.rows;
        let join = Join::new(AddValues, shifted, addends).using(Strategy::Repartition);
        state = join.keep(run)?.rows;
        drop(table);
        end_round(round)?;
    }
    Job::map_only().map(state, identity).columns(["k", "v"]).run(run).map(drop)
}

/// Returns the output lines of [`iterate`], where the rounds after the first add `later_addend`.
fn compute_expected((round_count, reads_results): (usize, bool), later_addend: u64) -> Vec<String> {
    let mut state = Vec::from_iter((0..KEY_COUNT).map(|key| key * key));
    for round in 0..round_count {
        let neighbors = state.iter().cycle().skip(1);
        let sums = Vec::from_iter(state.iter().zip(neighbors).map(|(own, next)| own + next));
        let mut offset = sums.iter().sum::<u64>() + if round == 0 { 1 } else { later_addend };
        if reads_results {
            offset += sums.iter().max().unwrap() + state[0];
        }
        state = sums.iter().map(|sum| (sum + offset) % MODULUS).collect();
    }
    state.iter().enumerate().map(|(key, value)| format!("{key},{value}")).collect()
}

fn write_pairs(
    environment: &TestEnvironment,
    name: &str,
    get_value: impl Fn(u64) -> u64,
    tail: &str,
) {
    let rows = String::from_iter((0..KEY_COUNT).map(|key| format!("{key},{}\n", get_value(key))));
    environment.write_file(name, format!("k,v\n{rows}{tail}"));
}

fn create_environment() -> TestEnvironment {
    let mut environment = TestEnvironment::new();
    (environment.options.resume, environment.options.max_bad_records) = (true, 1);
    write_pairs(&environment, "start.csv", |key| key * key, "bad,record\n");
    write_pairs(&environment, "addends-0.csv", |_| 1, "");
    write_pairs(&environment, "addends-1.csv", |_| 2, "");
    environment
}

/// Runs [`iterate`], which fails after the round `failing_round`.
fn run_iteration(
    environment: &TestEnvironment,
    shape: (usize, bool),
    failing_round: Option<usize>,
) -> Result<Report> {
    let end_round = |round| match Some(round) == failing_round {
        true => Err(Error::new("stopped")),
        false => Ok(()),
    };
    environment.run(|run| iterate(run, environment.directory.path(), shape, end_round))
}

#[track_caller]
fn assert_output(environment: &TestEnvironment, shape: (usize, bool), later_addend: u64) {
    let mut lines = environment.read_sorted_lines();
    lines.retain(|line| line != "k,v");
    assert_eq!(lines, compute_expected(shape, later_addend));
    let rejected = fs::read_to_string(environment.get_path("out").join(REJECTED_FILE)).unwrap();
    assert_eq!(rejected.lines().count(), 1);
    assert!(!environment.get_path(WORK_DIRECTORY).exists());
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(directory).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect()
}

#[test]
fn only_the_journal_grows_with_the_rounds() -> Result {
    let (environment, mut samples) = (create_environment(), Vec::new());
    let work_directory = environment.get_path(WORK_DIRECTORY);
    environment.run(|run| {
        iterate(run, environment.directory.path(), (30, false), |_| {
            let entry_count = WalkDir::new(&work_directory).into_iter().count();
            let journal_len = fs::metadata(work_directory.join("journal"))?.len();
            samples.push((entry_count, run.free_memory(), journal_len));
            Ok(())
        })
    })?;
    assert_output(&environment, (30, false), 2);
    let (early, late) = (samples[2], samples[29]);
    assert_eq!((late.0, late.1), (early.0, early.1));
    let bytes_per_step = (late.2 - early.2) as usize / (27 * STEPS_PER_ROUND);
    assert!(bytes_per_step < 250, "{bytes_per_step}");
    Ok(())
}

#[test]
fn a_later_outage_never_resumes_fewer_steps() -> Result {
    let shape = (2, true);
    let expected_counters = run_iteration(&create_environment(), shape, None)?.counters;
    let mut previous_resumed_count = 0;
    for index in (0..).step_by(13) {
        let mut environment = create_environment();
        environment.options.threads = Some(1);
        let storage = FaultyStorage::new(index..usize::MAX, ErrorKind::NetworkDown);
        environment.storage = Arc::new(storage.clone());
        let Err(error) = run_iteration(&environment, shape, None) else { break };
        assert!(error.to_string().contains(FAULT_MESSAGE), "operation {index}: {error}");
        environment.storage = Arc::new(LocalStorage);
        let report = run_iteration(&environment, shape, None)?;
        assert_output(&environment, shape, 2);
        assert_eq!(report.counters, expected_counters, "operation {index}");
        let resumed_count = report.steps.iter().filter(|step| step.resumed).count();
        assert!(resumed_count >= previous_resumed_count, "operation {index}");
        previous_resumed_count = resumed_count;
    }
    assert!(previous_resumed_count > 2 * STEPS_PER_ROUND);
    Ok(())
}

#[test]
fn a_lost_or_damaged_file_is_recomputed() -> Result {
    let shape = (3, true);
    let damages: [fn(&Path) -> std::io::Result<()>; 2] = [
        |path| fs::remove_file(path),
        |path| fs::write(path, &fs::read(path)?[..fs::metadata(path)?.len() as usize / 2]),
    ];
    for damage in damages {
        for index in 0.. {
            let environment = create_environment();
            run_iteration(&environment, shape, Some(1)).unwrap_err();
            let files = list_files(&environment.get_path(WORK_DIRECTORY));
            let Some(path) = files.get(index) else { break };
            damage(path)?;
            run_iteration(&environment, shape, None).map_err(|error| error.in_file(path))?;
            assert_output(&environment, shape, 2);
        }
    }
    Ok(())
}

#[test]
fn an_input_that_changed_after_its_round_is_read_again() -> Result {
    let (environment, shape) = (create_environment(), (4, false));
    run_iteration(&environment, shape, Some(2)).unwrap_err();
    write_pairs(&environment, "addends-1.csv", |_| 17, "");
    run_iteration(&environment, shape, None)?;
    assert_output(&environment, shape, 17);
    Ok(())
}

#[test]
fn a_replay_that_needs_a_deleted_result_fails_once() -> Result {
    let environment = create_environment();
    run_iteration(&environment, (3, false), Some(1)).unwrap_err();
    let error = run_iteration(&environment, (3, true), None).unwrap_err();
    assert!(error.to_string().contains("The next run computes it again"), "{error}");
    run_iteration(&environment, (3, true), None)?;
    assert_output(&environment, (3, true), 2);
    Ok(())
}

#[test]
fn the_input_of_a_failed_step_outlives_its_handle() -> Result {
    let environment = create_environment();
    let run_jobs = |outcome: Result| {
        environment.run(|run| {
            let identity = map_fn(|&(key, value): &Pair, out| out.emit(&key, value));
            let copy = || {
                let input = run.input([environment.get_path("addends-0.csv")])?;
                Job::map_only().map(input, identity.clone()).keep(run)
            };
            let reject = map_fn::<Pair, (), ()>(|_, _| Err(Error::new("rejected")));
            let error = Job::map_only().map(copy()?.rows, reject).keep(run).err().unwrap();
            assert!(error.to_string().contains("rejected"), "{error}");
            Job::map_only().map(copy()?.rows, identity).run(run).and(outcome)
        })
    };
    run_jobs(Err(Error::new("stopped"))).unwrap_err();
    assert!(run_jobs(Ok(()))?.steps.iter().all(|step| step.resumed));
    Ok(())
}

#[test]
fn a_step_remains_released_after_the_replay_diverges() -> Result {
    let environment = create_environment();
    let run_jobs = |value: u64, outcome: Result| {
        environment.run(|run| {
            let identity = map_fn(|&(key, value): &Pair, out| out.emit(&key, value));
            let input = run.input([environment.get_path("addends-0.csv")])?;
            let first = Job::map_only().map(input, identity.clone()).keep(run)?;
            let rows = run.input_from_rows([(0_u64, value)])?;
            // The release of `first` follows this entry, whose fingerprint depends on `value`.
            run.remember(|| Ok(()))?;
            drop(first);
            Job::map_only().map(rows, identity).columns(["k", "v"]).run(run).and(outcome)
        })
    };
    run_jobs(1, Err(Error::new("stopped"))).unwrap_err();
    run_jobs(2, Err(Error::new("stopped"))).unwrap_err();
    assert!(run_jobs(2, Ok(()))?.steps.iter().all(|step| step.resumed));
    assert_eq!(environment.read_lines(), ["k,v", "0,2"]);
    Ok(())
}

const KILLED_SHAPE: (usize, bool) = (3, true);

/// The program that [`a_kill_after_each_round_loses_no_step`] starts, as a driver and as workers.
#[test]
#[ignore = "runs as a child process of another test"]
fn run_killed_iteration() -> Result {
    let Some(directory) = env::var_os("TEST_DIRECTORY").map(PathBuf::from) else { return Ok(()) };
    let executor =
        if env::var("TEST_EXECUTOR")? == "local" { Executor::Local } else { Executor::Command };
    let options = Options {
        executor,
        output: Some(directory.join("out")),
        cache_dir: Some(directory.join("cache")),
        resume: true,
        resume_key: Some("test".into()),
        max_bad_records: 1,
        quiet: true,
        ..Options::default()
    };
    let killed_round: usize = env::var("TEST_KILLED_ROUND")?.parse()?;
    let report = run(options, |run| {
        iterate(run, &directory, KILLED_SHAPE, |round| {
            if round == killed_round && !run.is_worker() {
                signal_hook::low_level::raise(libc::SIGKILL)?;
            }
            Ok(())
        })
    })?;
    let (last, earlier) = report.steps.split_last().unwrap();
    assert!(earlier.iter().all(|step| step.resumed) && !last.resumed);
    Ok(())
}

#[test]
fn a_kill_after_each_round_loses_no_step() -> Result {
    for executor in ["local", "command"] {
        let environment = create_environment();
        for killed_round in 0..=KILLED_SHAPE.0 {
            let output = Command::new(env::current_exe()?)
                .args(["--ignored", "--exact", "tests::iteration::run_killed_iteration"])
                .env("TEST_DIRECTORY", environment.directory.path())
                .env("TEST_EXECUTOR", executor)
                .env("TEST_KILLED_ROUND", killed_round.to_string())
                .stdin(Stdio::null())
                .output()?;
            let is_killed = output.status.signal() == Some(libc::SIGKILL);
            let expects_kill = killed_round < KILLED_SHAPE.0;
            assert!(if expects_kill { is_killed } else { output.status.success() }, "{output:?}");
        }
        assert_output(&environment, KILLED_SHAPE, 2);
    }
    Ok(())
}
