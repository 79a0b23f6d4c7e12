//! `--resume` reuses committed work only if it is still valid.

use std::fs::{self, File};
use std::process::Command;

use libc::ENOSPC;
use mr_runner::{Job, Result, Run, map_fn, reduce_fn};

use super::sweep::{FRESH, Scenario};
use super::{
    Call, FaultAction, Kind, TOP_COMMAND, TOP_WORDS, TestDirectory, assert_status, count_attempts,
    create_word_directory, intercept, is_after_map_phase, is_before_publishing, pad_line,
};
use crate::support::program::{NoArguments, create_command, run_if_requested};
use crate::support::{assert_mentions, sort_lines};

/// Whether any of the three inputs is opened again after the listing has fingerprinted it.
fn reads_input(calls: &[Call]) -> bool {
    calls.iter().filter(|it| it.is(Kind::Open, ".txt") && it.path.starts_with("in/")).count() > 3
}

#[test]
fn after_the_map_phase_no_input_is_read_whatever_the_threads_memory_and_disks() {
    let baseline = create_word_directory();
    assert!(reads_input(&baseline.trace_calls(TOP_COMMAND)));
    let others =
        TOP_COMMAND.replace("--threads 1", "--threads=3 --memory 40MiB --work-dir new --quiet");
    for (first, second) in [
        (TOP_COMMAND, TOP_COMMAND),
        (TOP_COMMAND, &others),
        (&format!("{TOP_COMMAND} --work-dir old"), &others),
    ] {
        let directory = create_word_directory();
        directory.kill(first, is_after_map_phase);
        assert!(!reads_input(&directory.trace_calls(&format!("{second} --resume"))), "{second}");
        assert_eq!(directory.read_published_files(), baseline.read_published_files());
        assert!(directory.list_tree("old").is_empty() && directory.list_tree("new").is_empty());
    }
}

#[test]
fn a_cached_table_is_not_read_again_on_resume() {
    let jobs = ["sort --key k", "aggregate --by k --sum t", "sessionize --by k --time t --gap 1"];
    for job in jobs {
        let directory = TestDirectory::with(&[("in.csv", "k,t\na,1\nb,2\na,3\n")]);
        let arguments = format!("{job} in.csv --reducers 2 -o out");
        directory.kill(&arguments, is_after_map_phase);
        let calls = directory.trace_calls(&format!("{arguments} --resume"));
        // The listing reads it for its fingerprint.
        assert_eq!(calls.iter().filter(|call| call.is(Kind::Read, "in.csv")).count(), 1, "{job}");
    }
}

#[cfg(feature = "parquet")]
#[test]
fn a_run_that_is_killed_around_a_widening_resumes_with_the_final_types() {
    let arguments = "select in --threads 1 --split-size 1KiB -o out.parquet";
    for killed_attempt in 2..=4 {
        // Only the last task sees that `v` is text: its file is not sampled.
        let directory = TestDirectory::new();
        for index in 0..10 {
            let value = if index == 9 { "x" } else { "1.50" };
            directory.write(&format!("in/{index}.csv"), format!("v,pad\n{value},{:150}\n", "x"));
        }
        let mut attempts = std::collections::BTreeSet::new();
        directory.kill(arguments, |call| {
            if call.is(Kind::Write, "/map-") {
                attempts.insert(call.path.clone());
            }
            attempts.len() == killed_attempt || is_before_publishing(call)
        });
        directory.run(&format!("{arguments} --resume"));
        let expected = format!("v\n{}x\n", "1.50\n".repeat(9));
        assert_eq!(directory.run("select out.parquet --columns v --where `v like '%'`"), expected);
        assert_mentions(
            &directory.run("select out.parquet -o o.parquet --explain"),
            &["v VARCHAR\n"],
        );
    }
}

#[test]
fn only_tasks_and_steps_that_did_not_commit_run() {
    let baseline_attempts =
        count_attempts(&create_word_directory().trace_calls(TOP_COMMAND), "map");
    let directory = create_word_directory();
    directory.kill(TOP_COMMAND, |call| call.is(Kind::Write, "/map-2-"));
    assert_eq!(
        count_attempts(&directory.trace_calls(&format!("{TOP_COMMAND} --resume")), "map"),
        baseline_attempts - 2
    );

    let directory = create_word_directory();
    directory.kill(TOP_COMMAND, is_before_publishing);
    let calls = directory.trace_calls(&format!("{TOP_COMMAND} --resume"));
    assert_eq!((count_attempts(&calls, "map"), count_attempts(&calls, "reduce")), (0, 0));
    assert_eq!(directory.read_result(), TOP_WORDS);
}

#[test]
fn rows_are_regrouped_again_if_a_task_runs_again_and_keeps_other_directories() {
    let rows: String = (0..3500).map(|n| format!("{},{n:10000}\n", n % 50)).collect();
    let directory = TestDirectory::with(&[("in.csv", &format!("k,n\n{rows}"))]);
    let job = "select in.csv --partition-by k --threads 1 -o out";
    // With so little memory, the task has files in only some of the directories.
    let mut has_regrouped = false;
    directory.kill(&format!("{job} --memory 36MiB"), |call| {
        has_regrouped |= call.is(Kind::Write, "/regroup-");
        has_regrouped && call.path.ends_with("outcome.json")
    });
    let is_own = |path: &String| path.contains("/map-0-") && path.ends_with(".csv");
    let mut paths = directory.list_tree("").into_iter().map(|path| path.display().to_string());
    fs::remove_file(paths.find(is_own).unwrap()).unwrap();

    directory.run(&format!("{job} --memory 1GiB --resume"));
    let result = directory.read_result();
    let mut numbers: Vec<usize> = result.lines().flat_map(|line| line.trim().parse()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..3500));
}

#[test]
fn a_changed_input_invalidates_commits() {
    fn rewrite_keeping_its_time(directory: &TestDirectory) {
        let time = directory.path("in/1.txt").metadata().unwrap().modified().unwrap();
        directory.write("in/1.txt", pad_line("e e e e e e"));
        File::open(directory.path("in/1.txt")).unwrap().set_modified(time).unwrap();
    }
    let changes: [fn(&TestDirectory); 5] = [
        |directory| directory.write("in/1.txt", pad_line("e e e e e e")),
        |directory| directory.write("in/1.txt", pad_line("a b c a d b") + "e e e e e e"),
        |directory| directory.write("in/4.txt", pad_line("e e e e e e")),
        |directory| fs::remove_file(directory.path("in/1.txt")).unwrap(),
        rewrite_keeping_its_time,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        for fault_point in [is_after_map_phase, is_before_publishing] {
            let (baseline, directory) = (create_word_directory(), create_word_directory());
            directory.kill(TOP_COMMAND, fault_point);
            [&baseline, &directory].into_iter().for_each(change);
            baseline.run(TOP_COMMAND);
            directory.run(&format!("{TOP_COMMAND} --resume"));
            assert_eq!(
                directory.read_published_files(),
                baseline.read_published_files(),
                "change {index}"
            );
        }
    }
}

#[test]
fn a_changed_argument_invalidates_commits() {
    let directory = create_word_directory();
    directory.kill(TOP_COMMAND, is_before_publishing);
    directory.run(&TOP_COMMAND.replace("--top 3", "--top 1 --resume"));
    assert_eq!(directory.read_result(), "a\t6\n");
}

#[test]
fn a_changed_binary_invalidates_commits() {
    let directory = create_word_directory();
    directory.kill(TOP_COMMAND, is_before_publishing);
    // Copied by another process, as a file that any child of ours has open cannot be run.
    let copy = directory.path("mr");
    assert!(
        Command::new("cp").arg(env!("CARGO_BIN_EXE_mr")).arg(&copy).status().unwrap().success()
    );
    let mut command = Command::new(copy);
    command.current_dir(directory.path("")).args(TOP_COMMAND.split(' ')).arg("--resume");
    let mut is_read = false;
    let output = intercept(command, |call| {
        is_read |= call.is(Kind::Read, "in/3.txt");
        FaultAction::Continue
    });
    assert_status(0, &output);
    assert!(is_read);
}

#[test]
fn a_mistyped_resume_loses_nothing() {
    let directory = create_word_directory();
    directory.kill(TOP_COMMAND, is_after_map_phase);
    directory.assert_fails(&TOP_COMMAND.replace(" in ", " im --resume "), &["im", "add --resume"]);
    assert!(!reads_input(&directory.trace_calls(&format!("{TOP_COMMAND} --resume"))));
}

#[test]
fn a_failed_run_resumes_with_a_higher_bad_record_limit_only() {
    let directory = TestDirectory::with(&[("in/1.csv", "v\n1\n"), ("in/2.csv", "v\nx\n2\n")]);
    let sum = "aggregate in --sum v --split-size 6 --threads 1 -o out --resume";
    assert_mentions(&directory.stderr(1, sum), &["2.csv", "add --resume", ".out.mr-work"]);
    directory.kill(&format!("{sum} --max-bad-records 1"), is_before_publishing);
    directory.assert_fails(sum, &["--max-bad-records"]);
    directory.run(&format!("{sum} --max-bad-records 1"));
    assert_eq!(directory.read_result(), "sum_v\n3\n");
    assert_eq!(directory.read("out/_rejected.log").lines().count(), 1);
}

#[test]
fn salts_are_the_same_when_a_map_task_runs_again() {
    let left: String = (1..=100).map(|id| format!("h,{id}\n")).collect();
    let directory =
        TestDirectory::with(&[("l.csv", &format!("k,id\n{left}")), ("r.csv", "k,v\nh,x\n")]);
    let join =
        "join l.csv r.csv --on k --using salted --salt 4 --reducers 4 --split-size 200 -o out";
    let mut reducers = 0;
    directory.kill(&format!("{join} --threads 1"), |call| {
        reducers += usize::from(call.is(Kind::Rename, "/reduce."));
        reducers == 2
    });
    fs::remove_file(&directory.list_spills()[1]).unwrap();
    let calls = directory.trace_calls(&format!("{join} --threads 3 --resume"));
    assert_eq!((count_attempts(&calls, "map"), count_attempts(&calls, "reduce")), (1, 3));

    let result = directory.read_result();
    let rows: String = result.split_inclusive('\n').filter(|row| row.starts_with("h,")).collect();
    assert_eq!(sort_lines(&rows.replace(",x", "")), sort_lines(&left));
    let resumed = directory.read_published_files();
    directory.run(&format!("{join} --overwrite"));
    assert_eq!(resumed, directory.read_published_files());
}

/// Scratch files are not fsynced, so a power failure may leave any of them empty, zeroed or missing.
#[test]
fn any_one_scratch_file_may_be_lost() {
    let corruptions: [fn(&std::path::Path); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, vec![0; path.metadata().unwrap().len() as usize]).unwrap(),
    ];
    let arguments = "aggregate in.csv --by k --sum v --max-bad-records 1 -o out";
    let table = || TestDirectory::with(&[("in.csv", "k,v\na,1\nb,x\n")]);
    let in_second_step = |call: &Call| call.is(Kind::Read, ".mrr");
    type Scenario = (&'static str, fn() -> TestDirectory, fn(&Call) -> bool);
    let scenarios: [Scenario; 3] = [
        (TOP_COMMAND, create_word_directory, in_second_step),
        (arguments, table, is_after_map_phase),
        (arguments, table, |call| call.is(Kind::MakeDirectory, "staging")),
    ];
    for (arguments, new, fault_point) in scenarios {
        let baseline = new();
        baseline.run(arguments);
        for corrupt in corruptions {
            for index in 0.. {
                let directory = new();
                directory.kill(arguments, fault_point);
                // The parts of the result are fsynced.
                let may_be_lost = |it: &std::path::PathBuf| {
                    it.is_file()
                        && (arguments == TOP_COMMAND || !it.to_str().unwrap().contains("/reduce-"))
                };
                let files = directory.list_tree(".out.mr-work").into_iter();
                let Some(file) = files.filter(may_be_lost).nth(index) else { break };
                corrupt(&file);
                let output = directory.command(&format!("{arguments} --resume")).output().unwrap();
                assert!(output.status.success(), "{file:?}: {output:?}");
                assert_eq!(
                    directory.read_published_files(),
                    baseline.read_published_files(),
                    "{file:?}"
                );
            }
        }
    }
}

#[test]
fn the_short_and_long_quiet_flags_keep_commits() {
    for flag in ["--quiet", "-q"] {
        let directory = create_word_directory();
        directory.kill(TOP_COMMAND, is_after_map_phase);
        assert!(
            !reads_input(&directory.trace_calls(&format!("{TOP_COMMAND} --resume {flag}"))),
            "{flag}"
        );
    }
}

#[test]
fn a_streaming_job_is_redone_if_the_environment_has_changed() {
    for (variable, expected) in [("RATE", "new\nnew\n"), ("SSH_TTY", "old\nnew\n")] {
        let directory = TestDirectory::with(&[("in/a", "a\n"), ("in/b", "b\n")]);
        let job = format!(
            "stream in --mapper `printenv {variable}` --reducer NONE --split-size 2 --threads 1 \
             -o out --resume"
        );
        let mut first = directory.command(&job);
        first.env(variable, "old");
        // The sleep makes the first task too long for a group commit.
        let output = intercept(first, |call| match () {
            () if call.is(Kind::Write, "/map-1-") => FaultAction::Kill,
            () if call.is(Kind::Write, "/map-0-") => {
                std::thread::sleep(std::time::Duration::from_millis(20));
                FaultAction::Continue
            }
            () => FaultAction::Continue,
        });
        assert!(!output.status.success());
        assert_status(0, &directory.command(&job).env(variable, "new").output().unwrap());
        assert_eq!(directory.read_result(), expected);
    }
}

#[test]
fn a_streaming_job_is_redone_if_a_script_beside_its_own_has_changed() {
    for script_directory in ["./", "bin/"] {
        let directory = TestDirectory::with(&[("in", "a\n")]);
        let module = format!("{script_directory}module.sh");
        directory.write(&format!("{script_directory}main.sh"), format!(". {module}"));
        directory.write(&module, "echo old");
        let script = format!("{}main.sh", script_directory.trim_start_matches("./"));
        let job = format!("stream in --mapper `sh {script}` --reducer cat -o out --resume");
        directory.kill(&job, is_after_map_phase);
        directory.write(&module, "echo edited");
        directory.run(&job);
        assert_eq!(directory.read_result().trim_end(), "edited");
    }
}

const COGROUP_ARGUMENTS: &str = "--reducers 2 --threads 1 -o out";
/// Each key, with its concatenated names and the sum of its amounts.
const COGROUP_ROWS: [&str; 3] = ["a\t[Ada;Alan]\t12", "b\t[Bob]\t0", "c\t[]\t30"];

fn run_cogroup(run: &Run, _: &NoArguments) -> Result {
    let names = map_fn(|line: &str, out| out.emit(&line[..1], line[2..].to_owned()));
    let amounts = map_fn(|line: &str, out| out.emit(&line[..1], line[2..].parse::<u64>().unwrap()));
    let reducer = reduce_fn(|key: &str, values, out| {
        let (names, amounts) = values.split();
        let names: Vec<String> = names.collect();
        let total = amounts.sum::<u64>();
        out.write(&(key, format!("[{}]", names.join(";")), total))
    });
    // The right side is added first, so that `map_left` reorders the sources.
    let job = Job::new(reducer).map_right(run.input("amounts.txt")?, amounts);
    job.map_left(run.input("names.txt")?, names).run(run).map(drop)
}

fn create_cogroup_directory() -> TestDirectory {
    TestDirectory::with(&[
        ("names.txt", "a Ada\nb Bob\na Alan\n"),
        ("amounts.txt", "a 5\nc 30\na 7\n"),
    ])
}

fn kill_cogroup_after_map_phase(directory: &TestDirectory) {
    let decide = |call: &Call| match is_after_map_phase(call) {
        true => FaultAction::Kill,
        false => FaultAction::Continue,
    };
    assert_eq!(intercept(create_command(directory, COGROUP_ARGUMENTS), decide).status.code(), None);
}

#[test]
fn a_cogroup_runs_and_resumes_on_workers() {
    run_if_requested(run_cogroup);
    let arguments = format!("{COGROUP_ARGUMENTS} --resume --executor command --workers 2");
    for has_map_output in [false, true] {
        let directory = create_cogroup_directory();
        if has_map_output {
            kill_cogroup_after_map_phase(&directory);
        }
        assert_status(0, &create_command(&directory, &arguments).output().unwrap());
        assert_eq!(sort_lines(&directory.read_result()), COGROUP_ROWS, "{has_map_output}");
    }
}

#[test]
fn a_cogroup_reuses_the_map_output_of_both_sides() {
    run_if_requested(run_cogroup);
    let directory = create_cogroup_directory();
    kill_cogroup_after_map_phase(&directory);

    let mut read_count = 0;
    let output =
        intercept(create_command(&directory, &format!("{COGROUP_ARGUMENTS} --resume")), |call| {
            read_count += usize::from(call.is(Kind::Read, ".txt"));
            FaultAction::Continue
        });
    assert_status(0, &output);
    assert_eq!(sort_lines(&directory.read_result()), COGROUP_ROWS);
    // The listing reads each input once, for its fingerprint.
    assert_eq!(read_count, 2);
}

#[test]
fn a_cogroup_resumes_after_a_failure_or_a_kill_at_each_call() {
    run_if_requested(run_cogroup);
    Scenario {
        arguments: COGROUP_ARGUMENTS,
        directory: create_cogroup_directory,
        create_command,
        ..FRESH
    }
    .sweep(&[FaultAction::Fail(ENOSPC), FaultAction::Kill]);
}
