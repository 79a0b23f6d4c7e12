//! Fault injection: after any fault there is the expected output, or an error and the previous output.

mod fused;
mod inputs;
mod intercept;
mod memory;
mod overwrite;
mod resources;
mod resume;
mod retries;
mod scratch;
mod several_results;
mod signals;
mod sweep;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Output;

use intercept::{Call, FaultAction, Kind, intercept};
use serde_json::Value;

use crate::support::TestDirectory;

/// A pipeline of two steps, the first with three map tasks and two reducers.
const TOP_COMMAND: &str = "wordcount in --top 3 --reducers 2 --split-size 400 --threads 1 -o out";
const TOP_WORDS: &str = "a\t6\nb\t5\nc\t4\n";

fn create_word_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    for (name, text) in [("1", "a b c a d b"), ("2", "a c b e a c"), ("3", "b a c a b d")] {
        directory.write(&format!("in/{name}.txt"), pad_line(text));
    }
    directory
}

/// A line that fills a split of [`TOP_COMMAND`].
fn pad_line(text: &str) -> String {
    format!("{text:399}\n")
}

/// The first reducer is about to start.
fn is_after_map_phase(call: &Call) -> bool {
    call.is(Kind::Open, "/reduce.0.json")
}

/// All tasks are done, and nothing is published yet.
fn is_before_publishing(call: &Call) -> bool {
    call.is(Kind::Write, "_SUCCESS")
}

#[track_caller]
fn assert_status(status: i32, output: &Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    stderr
}

impl TestDirectory {
    /// Runs `mr`, and calls `get_action` at the first call that matches `predicate`. There must be one.
    #[track_caller]
    fn inject_once(
        &self,
        arguments: &str,
        mut predicate: impl FnMut(&Call) -> bool,
        get_action: impl FnOnce(&Call) -> FaultAction,
    ) -> Output {
        let mut get_action = Some(get_action);
        let output = intercept(self.command(arguments), |call| {
            get_action
                .take_if(|_| predicate(call))
                .map_or(FaultAction::Continue, |get_action| get_action(call))
        });
        assert!(get_action.is_none(), "no system call matched: {output:?}");
        output
    }

    /// Runs `mr`, which is paused at a system call while `action_while_paused` runs.
    #[track_caller]
    fn pause_at(
        &self,
        arguments: &str,
        at: fn(&Call) -> bool,
        action_while_paused: impl FnOnce(),
    ) -> Output {
        self.inject_once(arguments, at, |_| {
            action_while_paused();
            FaultAction::Continue
        })
    }

    #[track_caller]
    fn kill(&self, arguments: &str, at: impl FnMut(&Call) -> bool) {
        assert_eq!(
            self.inject_once(arguments, at, |_| FaultAction::Kill).status.signal(),
            Some(libc::SIGKILL)
        );
    }

    /// Runs `mr`, and also returns the calls that it made.
    fn trace(&self, arguments: &str) -> (Output, Vec<Call>) {
        let mut calls = Vec::new();
        let record = |call: &Call| {
            calls.push(call.clone());
            FaultAction::Continue
        };
        (intercept(self.command(arguments), record), calls)
    }

    /// The calls of a run that must succeed.
    #[track_caller]
    fn trace_calls(&self, arguments: &str) -> Vec<Call> {
        let (output, calls) = self.trace(arguments);
        assert_status(0, &output);
        calls
    }

    /// Lists the directory `name` recursively, in path order.
    fn list_tree(&self, name: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path(name)).min_depth(1).sort_by_file_name();
        entries.into_iter().flatten().map(walkdir::DirEntry::into_path).collect()
    }

    fn list_spills(&self) -> Vec<PathBuf> {
        self.list_tree("")
            .into_iter()
            .filter(|it| it.extension() == Some("spill".as_ref()))
            .collect()
    }

    /// The files of `out`, with only the counters for the report. Empty if there is no output.
    fn read_published_files(&self) -> BTreeMap<String, String> {
        let files = self.list_tree("out").into_iter().filter(|path| path.is_file());
        let read = |path: PathBuf| {
            let name = path.strip_prefix(self.path("out")).unwrap().display().to_string();
            let text = match &*name {
                "_report.json" => format_counters(&self.report("out")),
                _ => fs::read_to_string(path).unwrap(),
            };
            (name, text)
        };
        files.map(read).collect()
    }

    /// Concatenates the parts of `out`.
    fn read_result(&self) -> String {
        let parts =
            self.read_published_files().into_iter().filter(|(name, _)| name.contains("part-"));
        parts.map(|(_, text)| text).collect()
    }
}

/// The job's own counters, and the records that went through each phase.
fn format_counters(report: &Value) -> String {
    let list = |value: &Value, name: &str| value[name].as_array().unwrap().clone();
    let phases = list(report, "steps").into_iter().flat_map(|step| list(&step, "phases"));
    // A resumed run does not report a completed sample phase again.
    let totals = phases.filter(|phase| phase["name"] != "sample").map(|phase| {
        let total = |name| list(&phase, "tasks").iter().map(|it| it[name].as_u64().unwrap()).sum();
        ["records_in", "records_out", "rows"].map::<_, u64>(total)
    });
    format!("{} {:?}", report["counters"], totals.collect::<Vec<_>>())
}

/// Counts the task attempts of `phase` that write in `calls`.
fn count_attempts(calls: &[Call], phase: &str) -> usize {
    let of_phase = |call: &&Call| call.is(Kind::Write, &format!("/{phase}-"));
    let path_prefixes =
        calls.iter().filter(of_phase).map(|call| Path::new(&call.path).file_prefix());
    path_prefixes.collect::<BTreeSet<_>>().len()
}
