//! Injects an error, and then a kill, at each system call that modifies the filesystem.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use libc::{EINVAL, EIO, ENOSPC, SIGKILL};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{
    FaultAction, Kind, TOP_COMMAND, TOP_WORDS, TestDirectory, assert_status, create_word_directory,
    intercept,
};

type Files = BTreeMap<String, String>;

/// A command line, its input files, and the system calls at which faults are injected.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub create_command: fn(&TestDirectory, &str) -> Command,
    pub arguments: &'static str,
    pub directory: fn() -> TestDirectory,
    pub kinds: &'static [Kind],
    pub can_exchange: bool,
    /// False for an old output in a lower layer of overlayfs.
    pub can_rename_output: bool,
}

const MUTATING_CALLS: &[Kind] =
    &[Kind::Write, Kind::Sync, Kind::Rename, Kind::Exchange, Kind::Link];
pub const FRESH: Scenario = Scenario {
    create_command: TestDirectory::command,
    arguments: TOP_COMMAND,
    directory: create_word_directory,
    kinds: MUTATING_CALLS,
    can_exchange: true,
    can_rename_output: true,
};
const OVERWRITING: Scenario = Scenario {
    directory: || {
        let directory = create_word_directory();
        directory.run("wordcount in/1.txt --reducers 2 -o out");
        directory
    },
    ..FRESH
};

impl Scenario {
    pub fn sweep(self, actions: &[FaultAction]) {
        let baseline = (self.directory)();
        let arguments = format!("{} --overwrite", self.arguments);
        assert_status(0, &(self.create_command)(&baseline, &arguments).output().unwrap());
        assert!(self.arguments != TOP_COMMAND || baseline.read_result() == TOP_WORDS);
        for &action in actions {
            let injected = (0..)
                .take_while(|&call_index| self.run_case(call_index, action, &baseline))
                .count();
            println!("{action:?} at each of {injected} calls");
            assert!(injected >= 30, "only {injected} calls were seen");
        }
    }

    /// Injects `action` at call number `call_index`. Returns false if the run has fewer calls.
    fn run_case(self, call_index: usize, action: FaultAction, baseline: &TestDirectory) -> bool {
        let (directory, arguments) =
            ((self.directory)(), format!("{} --overwrite", self.arguments));
        let (old, expected) = (directory.read_published_files(), baseline.read_published_files());
        let (mut seen, mut injected) = (0, None);
        let mut is_in_lower_layer = !self.can_rename_output;
        let output = intercept((self.create_command)(&directory, &arguments), |call| {
            if call.is(Kind::Rename, ".mr-old") && std::mem::take(&mut is_in_lower_layer) {
                return FaultAction::Fail(libc::EXDEV);
            }
            if call.kind == Kind::Exchange && !self.can_exchange {
                return FaultAction::Fail(EINVAL);
            }
            seen += usize::from(self.kinds.contains(&call.kind));
            if seen == call_index + 1 && injected.is_none() {
                injected = Some(call.clone());
                return action;
            }
            FaultAction::Continue
        });
        let Some(call) = injected else { return false };
        let case = format!("{action:?} at {call:?}: {output:?}");

        if action == FaultAction::Kill && !self.can_exchange {
            // Even a rejected run restores the previous output from its backup.
            directory.stderr(1, "wordcount missing -o out");
        }
        let actual = directory.read_published_files();
        match output.status.code() {
            Some(0) => assert_eq!(actual, expected, "{case}"),
            Some(1) => {
                assert_eq!(actual, old, "{case}");
                assert!(String::from_utf8_lossy(&output.stderr).contains("(os error"), "{case}");
            }
            _ => {
                assert_eq!(
                    (action, output.status.signal()),
                    (FaultAction::Kill, Some(SIGKILL)),
                    "{case}"
                );
                assert!(actual == old || actual == expected, "{case}\n{actual:?}");
            }
        }
        let resume = (self.create_command)(&directory, &format!("{arguments} --resume"));
        assert_resume_matches_baseline(&directory, resume, baseline, &case);
        true
    }
}

/// Resuming gives the files of a run without faults, and leaves nothing else.
fn assert_resume_matches_baseline(
    directory: &TestDirectory,
    mut resume: Command,
    baseline: &TestDirectory,
    case: &str,
) {
    let output = resume.output().unwrap();
    assert!(output.status.success(), "{case}\nthen {output:?}");
    assert!(
        directory.read_published_files() == baseline.read_published_files(),
        "{case}\n{:?}",
        directory.read_published_files()
    );
    assert_eq!(
        directory.list_tree("").len(),
        baseline.list_tree("").len(),
        "{case}\n{:?}",
        directory.list_tree("")
    );
}

#[test]
fn a_failure_at_each_call() {
    FRESH.sweep(&[FaultAction::Fail(ENOSPC), FaultAction::Fail(EIO)]);
}

#[test]
fn a_kill_at_each_call() {
    FRESH.sweep(&[FaultAction::Kill]);
}

#[test]
fn while_overwriting() {
    OVERWRITING.sweep(&[FaultAction::Fail(ENOSPC), FaultAction::Kill]);
}

#[test]
fn while_overwriting_where_names_cannot_be_exchanged() {
    Scenario { can_exchange: false, ..OVERWRITING }
        .sweep(&[FaultAction::Fail(ENOSPC), FaultAction::Kill]);
}

#[test]
fn while_overwriting_an_output_that_cannot_be_renamed() {
    let kinds = &[Kind::Sync, Kind::Rename, Kind::Link, Kind::Remove];
    Scenario { can_exchange: false, can_rename_output: false, kinds, ..OVERWRITING }
        .sweep(&[FaultAction::Kill]);
}

/// Has a sample, a regrouping, a bad record, misaligned splits, and two disks.
const ALL_PHASES: Scenario = Scenario {
    arguments: "sort in.csv --key v --partition-by k --reducers 2 --split-size 24 --threads 1 \
                --max-bad-records 1 --work-dir one --work-dir two --compress-spills -o out",
    directory: || {
        TestDirectory::with(&[("in.csv", "k,v\na,5\nb,4\nbad\na,\"3\nb,9\nb,8\"\nb,2\na,1\n")])
    },
    ..FRESH
};

/// Builds a cached table, and records which of its rows matched.
const JOINING: Scenario = Scenario {
    arguments: "join l.csv r.csv --on k --how full --using replicated --threads 1 -o out",
    directory: || {
        TestDirectory::with(&[("l.csv", "k,v\na,1\nb,2\na,3\n"), ("r.csv", "k,w\na,x\nc,y\n")])
    },
    ..FRESH
};

fn sweep_all_kinds(scenario: Scenario) {
    use Kind::*;
    let kinds = &[Open, Read, Lock, Write, Sync, Rename, Exchange, Link, MakeDirectory, Remove];
    Scenario { kinds: &kinds[3..], ..scenario }.sweep(&[FaultAction::Kill]);
    Scenario { kinds, ..scenario }.sweep(&[FaultAction::Fail(ENOSPC)]);
}

#[test]
#[ignore = "takes minutes"]
fn calls_of_all_kinds_in_a_partitioned_sort() {
    sweep_all_kinds(ALL_PHASES);
}

#[test]
#[ignore = "takes minutes"]
fn calls_of_all_kinds_in_a_replicated_join() {
    sweep_all_kinds(JOINING);
}

/// Kills at random times, up to three times before the run may finish.
#[test]
#[ignore = "takes minutes"]
fn five_hundred_random_kills() {
    let arguments = "wordcount in --top 500 --split-size 2KiB --threads 3 -o out --overwrite";
    let text: String = (0..3000_u64).map(|n| format!("w{} w{}\n", n * n % 977, n % 31)).collect();
    let (baseline, start) = (TestDirectory::with(&[("in", &text)]), Instant::now());
    baseline.run(arguments);
    let (duration, expected) = (start.elapsed(), baseline.read_published_files());
    let (mut random, mut kills) = (TestRng::deterministic_rng(RngAlgorithm::ChaCha), 0);
    while kills < 500 {
        let directory = TestDirectory::with(&[("in", &text)]);
        for _ in 0..=random.next_u32() % 3 {
            let mut command = directory.command(&format!("{arguments} --resume"));
            let mut child = command.stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(duration * (random.next_u32() % 1000) / 1000);
            child.kill().unwrap();
            let status = child.wait().unwrap();
            assert!(status.success() || status.signal() == Some(SIGKILL), "{status}");
            kills += usize::from(!status.success());
            assert!([&Files::new(), &expected].contains(&&directory.read_published_files()));
        }
        assert_resume_matches_baseline(
            &directory,
            directory.command(&format!("{arguments} --resume")),
            &baseline,
            &format!("after kill {kills}"),
        );
    }
    println!("{kills} kills");
}
