//! Transient faults, which are retried, and permanent faults, which are not.

use std::fs;

use libc::{EIO, ENOSPC};

use super::{
    Call, FaultAction, Kind, TOP_COMMAND, TOP_WORDS, TestDirectory, assert_status, count_attempts,
    create_word_directory, intercept, is_after_map_phase,
};
use crate::support::assert_mentions;

/// Fails the first `times` calls of `kind` on spills. Returns standard error, and the attempts at map tasks.
fn run_with_spill_faults(
    directory: &TestDirectory,
    kind: Kind,
    errno: i32,
    mut times: u32,
    status: i32,
) -> (String, usize) {
    let mut calls = Vec::new();
    let output = intercept(directory.command(TOP_COMMAND), |call| {
        calls.push(call.clone());
        let fails = call.is(kind, ".spill") && times > 0;
        times -= u32::from(fails);
        if fails { FaultAction::Fail(errno) } else { FaultAction::Continue }
    });
    (assert_status(status, &output), count_attempts(&calls, "map"))
}

#[test]
fn a_transient_fault_is_retried_with_exact_counters() {
    let (baseline, directory) = (create_word_directory(), create_word_directory());
    let baseline_attempts = count_attempts(&baseline.trace_calls(TOP_COMMAND), "map");
    assert_eq!(run_with_spill_faults(&directory, Kind::Write, EIO, 2, 0).1, baseline_attempts + 2);
    assert_eq!(directory.read_published_files(), baseline.read_published_files());
}

#[test]
fn a_persistent_fault_gets_three_attempts_and_a_full_disk_one() {
    for (errno, cause, tries) in [(EIO, "Input/output error", 3), (ENOSPC, "No space left", 1)] {
        let directory = create_word_directory();
        let (stderr, attempt_count) =
            run_with_spill_faults(&directory, Kind::Write, errno, u32::MAX, 1);
        assert_mentions(&stderr, &["map task 0", ".spill", cause]);
        assert_eq!((attempt_count, directory.list("")), (tries, vec!["in".into()]));
    }
}

#[test]
fn a_spill_that_can_never_be_read_ends_the_run() {
    let (stderr, _) = run_with_spill_faults(&create_word_directory(), Kind::Read, EIO, u32::MAX, 1);
    assert_mentions(&stderr, &["cannot read the spill", "Input/output error"]);
}

#[test]
fn a_bad_record_is_not_retried() {
    let directory = TestDirectory::with(&[("in.csv", "k,v\na,x\n")]);
    let sum = "aggregate in.csv --by k --sum v -o out";
    let (output, calls) = directory.trace(sum);
    assert_mentions(&assert_status(1, &output), &["in.csv", "line 2"]);
    let opens = |calls: &[Call]| calls.iter().filter(|it| it.is(Kind::Open, "in.csv")).count();
    assert_eq!(opens(&calls), opens(&directory.trace_calls(&format!("{sum} --max-bad-records 1"))));
}

#[test]
fn a_late_csv_error_does_not_rerun_earlier_tasks() {
    let text = format!("k,v\n{}b,x\n", "a,1\n".repeat(50));
    let directory = TestDirectory::with(&[("in.csv", &text)]);
    let sum = "aggregate in.csv --by k --sum v --split-size 30 --threads 1 -o out";
    let (output, calls) = directory.trace(sum);
    assert_mentions(&assert_status(1, &output), &["line 52"]);
    assert_eq!(count_attempts(&calls, "map"), text.len().div_ceil(30) - 1);
}

#[test]
fn a_corrupt_spill_reruns_its_map_task() {
    let text = "the same line, which compresses well\n".repeat(20) + "another\n";
    type Corruption = fn(Vec<u8>) -> Option<Vec<u8>>;
    let corruptions: [Corruption; 4] = [
        |_| None,
        |bytes| Some(bytes[..bytes.len() - 1].to_vec()),
        |bytes| Some([&bytes[..20], &[!bytes[20]], &bytes[21..]].concat()),
        |bytes| Some(vec![0; bytes.len()]),
    ];
    for flag in ["", "--compress-spills"] {
        let arguments = format!("sort in --reducers 2 --split-size 400 --threads 1 -o out {flag}");
        let baseline = TestDirectory::with(&[("in", &text)]);
        baseline.run(&arguments);
        for corrupt in corruptions {
            let directory = TestDirectory::with(&[("in", &text)]);
            let output = directory.pause_at(&arguments, is_after_map_phase, || {
                for spill in directory.list_spills() {
                    match corrupt(fs::read(&spill).unwrap()) {
                        Some(bytes) => fs::write(spill, bytes).unwrap(),
                        None => fs::remove_file(spill).unwrap(),
                    }
                }
            });
            assert_status(0, &output);
            assert_eq!(directory.read_published_files(), baseline.read_published_files());
        }
    }
}

#[test]
fn spills_go_to_every_disk_and_a_run_can_resume_without_one() {
    let directory = create_word_directory();
    let output = directory.pause_at(
        &format!("{TOP_COMMAND} --work-dir a --work-dir b"),
        is_after_map_phase,
        || {
            let (a, b): (Vec<_>, Vec<_>) = directory
                .list_spills()
                .into_iter()
                .partition(|it| it.starts_with(directory.path("a")));
            assert!(!a.is_empty() && !b.is_empty());
            assert!(b.iter().all(|it| it.starts_with(directory.path("b"))));
            fs::remove_dir_all(directory.path("b")).unwrap();
        },
    );
    assert_mentions(&assert_status(1, &output), &["/b/_mr-work-", "add --resume"]);
    directory.run(&format!("{TOP_COMMAND} --work-dir a --resume"));
    assert_eq!(directory.read_result(), TOP_WORDS);
    assert!(directory.list_tree("a").is_empty() && directory.list_tree("b").is_empty());
}

#[test]
fn compressed_spills_are_smaller() {
    let directory =
        TestDirectory::with(&[("in", &"the same line, again and again\n".repeat(1000))]);
    let [plain, compressed] = ["", "--compress-spills"].map(|flag| {
        directory.kill(&format!("sort in -o out {flag}"), is_after_map_phase);
        directory.list_spills().iter().map(|spill| spill.metadata().unwrap().len()).sum::<u64>()
    });
    assert!(compressed * 10 < plain, "{compressed} and {plain}");
}

#[test]
fn values_that_are_lost_while_being_counted_give_no_wrong_count() {
    let values: String = (0..40_000).map(|number| format!("{number:020}\n")).collect();
    let directory = TestDirectory::with(&[("in.csv", &format!("v\n{values}"))]);
    let (count, mut writes) = ("aggregate in.csv --distinct v --memory 17MiB -o out", 0);
    let adds_to_a_file = |call: &Call| {
        writes += usize::from(call.kind == Kind::Write && call.path.ends_with("distinct-0-0-3"));
        writes == 3
    };
    let output = directory.inject_once(count, adds_to_a_file, |call| {
        fs::write(&call.path, "").unwrap();
        FaultAction::Continue
    });
    assert_mentions(&assert_status(1, &output), &["corrupt block", "distinct-0-0-3"]);
    directory.run(&format!("{count} --resume"));
    assert_eq!(directory.read_result(), "distinct_v\n40000\n");
}

#[test]
fn a_part_that_cannot_be_synced_behind_other_tasks_is_not_committed() {
    let (baseline, count) =
        (create_word_directory(), "wordcount in --reducers 5 --threads 2 -o out");
    baseline.run(count);
    for (mut failures, status) in [(2, 0), (u32::MAX, 1)] {
        let directory = create_word_directory();
        let output = intercept(directory.command(count), |call| {
            let fails = call.is(Kind::Sync, ".part-") && failures > 0;
            failures -= u32::from(fails);
            if fails { FaultAction::Fail(EIO) } else { FaultAction::Continue }
        });
        let stderr = assert_status(status, &output);
        if status == 1 {
            assert_mentions(&stderr, &["reduce task", "Input/output error"]);
            directory.run(&format!("{count} --resume"));
        }
        assert_eq!(directory.read_published_files(), baseline.read_published_files());
    }
}
