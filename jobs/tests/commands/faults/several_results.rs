//! The fault sweep, and worker processes, for a program that publishes three directories.

use std::process::Command;

use libc::{EINVAL, ENOSPC, EXDEV};
use mr_runner::{Job, NamedOutput, Result, Run, map_fn, output_format, reduce_fn, words};

use super::sweep::FRESH;
use super::{Call, FaultAction, Kind, TestDirectory, assert_status, intercept};
use crate::support::program::{self, NoArguments, run_if_requested};
use crate::support::{assert_mentions, sort_lines};

const TABLES: [&str; 4] = ["out", "out/lengths", "sub/long.jsonl", "total"];
const OLD_TEXT: &str = "old older\n";
const NEW_TEXT: &str = "a long a\nb longer a\n";
const NEW_TABLES: [&str; 4] =
    ["a,3 b,1", r#"{"length":1} {"length":1}"#, r#"{"word":"long"} {"word":"longer"}"#, "4 n"];

fn split_words(run: &Run, _: &NoArguments) -> Result {
    let split = map_fn(|line: &str, out| {
        words(line).try_for_each(|word| match word.len() {
            4.. => out.output().named("long")?.write(word),
            _ => out.emit(word, ()),
        })
    });
    let kept = Job::map_only().map(run.input("in.txt")?, split).named_output("long").keep(run)?;
    let copy = map_fn(|word: &str, out| out.emit(word, ()));
    let long_words = Job::map_only().map(kept.named("long")?, copy).columns(["word"]);
    long_words.run_to(run, "sub/long.jsonl")?;

    let count = reduce_fn(|word: &str, ones, out| {
        let count: u64 = ones.sum();
        out.count("words", count);
        out.named("lengths")?.write(&word.len())?;
        out.write(&(word, count))
    });
    let lengths = NamedOutput::new("lengths").output_format(output_format("jsonl")?);
    let job = Job::new(count).map(kept.rows, map_fn(|word: &str, out| out.emit(word, 1_u64)));
    let counters = job.named_output(lengths.columns(["length"])).run(run)?;
    run.write_result_to("total", ["n"], &[counters.get("words")])
}

fn create_command(directory: &TestDirectory, flags: &str) -> Command {
    program::create_command(directory, &format!("-o out --threads 1 {flags}"))
}

#[track_caller]
fn run_program(directory: &TestDirectory, status: i32, flags: &str) -> String {
    assert_status(status, &create_command(directory, flags).output().unwrap())
}

fn create_directory(has_old_tables: bool) -> TestDirectory {
    let directory = TestDirectory::with(&[("in.txt", OLD_TEXT)]);
    if has_old_tables {
        run_program(&directory, 0, "");
    }
    directory.write("in.txt", NEW_TEXT);
    directory
}

/// Returns the sorted lines of each of [`TABLES`]. A table that does not exist has none.
fn read_tables(directory: &TestDirectory) -> [String; 4] {
    TABLES.map(|name| {
        let (path, mut text) = (directory.path(name), Vec::new());
        if path.exists() {
            mr_runner::cat(&path, &mut text).unwrap();
        }
        sort_lines(str::from_utf8(&text).unwrap()).join(" ")
    })
}

#[track_caller]
fn assert_complete(directory: &TestDirectory, case: &str) {
    assert_eq!(read_tables(directory), NEW_TABLES, "{case}");
    assert_eq!(directory.list(""), ["in.txt", "out", "sub", "total"], "{case}");
    assert_eq!(directory.list("sub"), ["long.jsonl"], "{case}");
}

/// Injects `action` at each call from the start of the publication, and then runs the program again.
fn sweep_publication(action: FaultAction, has_old_tables: bool, can_exchange: bool) {
    run_if_requested(split_words);
    let flags = if has_old_tables { "--overwrite" } else { "" };
    let mut mixed_count = 0;
    for call_index in 1.. {
        let directory = create_directory(has_old_tables);
        let old_tables = read_tables(&directory);
        let (mut seen_count, mut injected) = (0, None);
        let output = intercept(create_command(&directory, flags), |call| {
            if call.kind == Kind::Exchange && !can_exchange {
                return FaultAction::Fail(EINVAL);
            }
            let is_publishing = seen_count > 0 || call.path.contains("/staging");
            seen_count += usize::from(is_publishing && FRESH.kinds.contains(&call.kind));
            if seen_count != call_index || injected.is_some() {
                return FaultAction::Continue;
            }
            injected = Some(call.clone());
            action
        });
        let Some(call) = injected else {
            assert!(call_index > 25, "only {call_index} calls were seen");
            break;
        };
        let (case, actual) =
            (format!("{action:?} at {call:?}: {output:?}"), read_tables(&directory));
        match output.status.code() {
            Some(0) => assert_eq!(actual, NEW_TABLES, "{case}"),
            Some(_) => assert_eq!(actual, old_tables, "{case}"),
            None => {
                for ((actual, old), new) in actual.iter().zip(&old_tables).zip(NEW_TABLES) {
                    let is_between_renames = !can_exchange && actual.is_empty();
                    assert!(actual == old || actual == new || is_between_renames, "{case}");
                }
                mixed_count += usize::from(actual != old_tables && actual != NEW_TABLES);
            }
        }
        if output.status.success() {
            continue;
        }
        let resume = if call_index % 2 == 0 { "--resume" } else { "" };
        run_program(&directory, 0, &format!("{flags} {resume}"));
        assert_complete(&directory, &case);
    }
    assert_eq!(mixed_count >= 2, action == FaultAction::Kill, "{mixed_count} partial commits");
}

#[test]
fn a_failure_at_each_call_publishes_nothing() {
    sweep_publication(FaultAction::Fail(ENOSPC), false, true);
}

#[test]
fn a_failure_at_each_call_keeps_all_old_tables() {
    sweep_publication(FaultAction::Fail(ENOSPC), true, true);
    sweep_publication(FaultAction::Fail(ENOSPC), true, false);
}

#[test]
fn a_kill_at_each_call_is_finished_without_overwrite() {
    sweep_publication(FaultAction::Kill, false, true);
}

#[test]
fn a_kill_at_each_call_leaves_old_or_new_tables() {
    sweep_publication(FaultAction::Kill, true, true);
    sweep_publication(FaultAction::Kill, true, false);
}

#[test]
fn only_the_same_command_may_replace_the_table_of_a_killed_commit() {
    run_if_requested(split_words);
    let directory = create_directory(false);
    let kill_at = |is_target: fn(&Call) -> bool| {
        let decide =
            |call: &Call| if is_target(call) { FaultAction::Kill } else { FaultAction::Continue };
        assert_eq!(intercept(create_command(&directory, ""), decide).status.code(), None);
    };
    kill_at(|call| call.kind == Kind::Rename && call.path.ends_with("/total"));
    directory.assert_fails("wordcount in.txt -o out", &["already holds an output"]);
    // This rerun has marked its own tables, and committed none of them.
    kill_at(|call| call.kind == Kind::Exchange);
    run_program(&directory, 0, "");
    assert_complete(&directory, "after two kills");
    assert_mentions(&run_program(&directory, 1, ""), &["already holds an output"]);
}

#[test]
fn parts_are_copied_to_another_filesystem() {
    run_if_requested(split_words);
    let directory = create_directory(false);
    let decide =
        |call: &Call| match call.is(Kind::Link, "/staging/") && !call.path.contains("/.out.") {
            true => FaultAction::Fail(EXDEV),
            false => FaultAction::Continue,
        };
    assert_status(0, &intercept(create_command(&directory, ""), decide));
    assert_complete(&directory, "without hard links");
}

#[test]
fn workers_write_every_result_and_explain_writes_none() {
    run_if_requested(split_words);
    let directory = create_directory(false);
    let output = create_command(&directory, "--explain").output().unwrap();
    assert_status(0, &output);
    assert_mentions(str::from_utf8(&output.stdout).unwrap(), &["named output long: kept"]);
    assert_eq!(directory.list(""), ["in.txt"]);

    let summary = run_program(&directory, 0, "--executor command --workers 2 --reducers 2");
    assert_mentions(&summary, &["4 rows to out, 2 rows to sub/long.jsonl, 1 row to total"]);
    assert_complete(&directory, "on workers");
}
