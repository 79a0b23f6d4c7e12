//! Faults and concurrent runs while a table is updated: mr reads the old rows or the new ones.

use std::process::Output;

use libc::ENOSPC;

use super::sweep::{FRESH, Scenario};
use super::{Call, FaultAction, Kind, TestDirectory, assert_status, intercept};
use crate::support::assert_mentions;

const UPDATE: &str = "select b.csv --partition-by day --max-bad-records 1 --threads 1 -o out";
const OLD_ROWS: &str = "id,day\na,1\nb,2\n";
const APPENDED_ROWS: &str = "id,day\na,1\nb,2\nc,2\nd,3\n";
const OVERWRITTEN_ROWS: &str = "id,day\na,1\nc,2\nd,3\n";

fn create_table() -> TestDirectory {
    let inputs = [("a.csv", "day,id\n1,a\n2,b\n"), ("b.csv", "day,id\n2,c\n3,d\nbad\n")];
    let directory = TestDirectory::with(&inputs);
    directory.run("select a.csv --partition-by day -o out");
    directory
}

/// One new part is in the table's directory, and the other is not.
fn is_between_parts(call: &Call) -> bool {
    call.is(Kind::Rename, "out/day=3/part-")
}

/// Runs `mr`, and injects `action` at the call number `call_index` among those that modify the
/// filesystem. Returns the run's output and its description, or `None` if it has fewer calls.
fn inject_at(
    directory: &TestDirectory,
    arguments: &str,
    call_index: usize,
    action: FaultAction,
) -> Option<(Output, String)> {
    let (mut seen_count, mut injected) = (0, None);
    let output = intercept(directory.command(arguments), |call| {
        seen_count += usize::from(![Kind::Open, Kind::Read, Kind::Lock].contains(&call.kind));
        if seen_count == call_index + 1 && injected.is_none() {
            injected = Some(call.clone());
            return action;
        }
        FaultAction::Continue
    });
    let case = format!("{action:?} at {:?}: {output:?}", injected?);
    Some((output, case))
}

/// Injects `action` at each call that modifies the filesystem, and then resumes.
fn sweep_update(flag: &str, new_rows: &str, action: FaultAction) {
    let (arguments, baseline) = (format!("{UPDATE} {flag}"), create_table());
    baseline.run(&arguments);
    let mut committed_count = 0;
    for call_index in 0.. {
        let directory = create_table();
        let Some((output, case)) = inject_at(&directory, &arguments, call_index, action) else {
            assert!(0 < committed_count && committed_count < call_index && call_index >= 30);
            return;
        };
        let rows = directory.run("cat out");
        match output.status.code() {
            Some(0) => assert_eq!(rows, new_rows, "{case}"),
            Some(_) => assert_eq!(rows, OLD_ROWS, "{case}"),
            None => assert!(rows == OLD_ROWS || rows == new_rows, "{case}\n{rows}"),
        }
        committed_count += usize::from(rows == new_rows);
        directory.run(&format!("{arguments} --resume"));
        assert_eq!(directory.run("cat out"), new_rows, "{case}");
        assert_eq!(directory.read("out/_rejected.log").lines().count(), 1, "{case}");
        let paths = directory.list_tree("");
        assert_eq!(paths.len(), baseline.list_tree("").len(), "{case}\n{paths:?}");
    }
}

#[test]
fn a_kill_at_each_call_of_an_append() {
    sweep_update("--append", APPENDED_ROWS, FaultAction::Kill);
}

#[test]
fn a_failure_at_each_call_of_an_append() {
    sweep_update("--append", APPENDED_ROWS, FaultAction::Fail(ENOSPC));
}

#[test]
fn a_kill_at_each_call_of_a_partition_overwrite() {
    sweep_update("--overwrite-partitions", OVERWRITTEN_ROWS, FaultAction::Kill);
}

#[test]
fn a_failure_at_each_call_of_a_partition_overwrite() {
    sweep_update("--overwrite-partitions", OVERWRITTEN_ROWS, FaultAction::Fail(ENOSPC));
}

#[test]
fn a_fault_at_each_call_leaves_the_old_or_the_new_single_file() {
    let arguments = "select in.csv --split-size 4 --threads 1 --single-file -o out.csv --overwrite";
    let (old_text, new_text) = ("old\n", "n\n1\n2\n3\n");
    for action in [FaultAction::Kill, FaultAction::Fail(ENOSPC)] {
        for call_index in 0.. {
            let directory = TestDirectory::with(&[("in.csv", new_text), ("out.csv", old_text)]);
            let Some((output, case)) = inject_at(&directory, arguments, call_index, action) else {
                assert!(call_index >= 15, "only {call_index} calls were seen");
                break;
            };
            let text = directory.read("out.csv");
            assert!(text == new_text || text == old_text && !output.status.success(), "{case}");
            directory.run(&format!("{arguments} --resume"));
            assert_eq!(directory.read("out.csv"), new_text, "{case}");
            assert_eq!(directory.list(""), ["in.csv", "out.csv"], "{case}");
        }
    }
}

#[test]
fn a_merge_join_resumes_after_a_kill_at_each_call() {
    let create_tables = || {
        let inputs =
            [("l.csv", "k,v\na,1\nb,2\n,3\nc,4\nd,5\n"), ("r.csv", "k,w\na,x\ne,y\nd,z\n")];
        let directory = TestDirectory::with(&inputs);
        directory.run("select l.csv --bucket-by k --buckets 2 -o l");
        directory.run("select r.csv --bucket-by k --buckets 2 -o r");
        directory
    };
    let arguments = "join l r --on k --how full --using merge --reducers 2 --threads 1 -o out";
    use Kind::*;
    let kinds = &[Write, Sync, Rename, Link, MakeDirectory, Remove];
    Scenario { arguments, directory: create_tables, kinds, ..FRESH }.sweep(&[FaultAction::Kill]);
}

#[test]
fn any_later_run_undoes_a_killed_append() {
    for (flag, expected) in
        [("--append", "id,day\na,1\na,1\nb,2\nb,2\n"), ("--overwrite", OLD_ROWS)]
    {
        let directory = create_table();
        directory.kill(&format!("{UPDATE} --append"), is_between_parts);
        assert_eq!(directory.run("select out/*/*.csv"), OLD_ROWS);
        directory.run(&format!("select a.csv --partition-by day -o out {flag}"));
        assert_eq!(directory.run("cat out"), expected);
        assert_eq!(directory.list("out"), ["_SUCCESS", "_report.json", "day=1", "day=2"]);
    }
}

#[test]
fn resume_with_a_touched_input_does_not_repeat_a_committed_append() {
    let (directory, arguments) = (create_table(), format!("{UPDATE} --append --resume"));
    directory.kill(&arguments, |call| call.is(Kind::Rename, "out/_report.json"));
    directory.write("b.csv", directory.read("b.csv") + "4,e\n");
    directory.assert_fails(&arguments, &["already added its rows", "without --resume"]);
    assert_eq!(directory.run("cat out"), APPENDED_ROWS);
}

#[test]
fn a_second_writer_is_refused_during_a_commit() {
    let (directory, arguments) = (create_table(), format!("{UPDATE} --append"));
    let output = directory.pause_at(&arguments, is_between_parts, || {
        assert_mentions(&directory.stderr(1, &arguments), &["another run"]);
        assert_eq!(directory.run("cat out"), OLD_ROWS);
    });
    assert_status(0, &output);
    assert_eq!(directory.run("cat out"), APPENDED_ROWS);
}

#[test]
fn a_listing_that_overlaps_a_commit_is_repeated() {
    for reader in ["cat out", "select out", "select out/*/*.csv"] {
        let directory = create_table();
        let output = directory.pause_at(
            reader,
            |call| call.is(Kind::Open, "out/day=2"),
            || drop(directory.run(&format!("{UPDATE} --append"))),
        );
        assert_status(0, &output);
        assert_eq!(String::from_utf8(output.stdout).unwrap(), APPENDED_ROWS, "{reader}");
    }
}

#[test]
#[cfg(feature = "parquet")]
fn concurrent_first_partitions_cannot_get_different_types() {
    let directory = TestDirectory::with(&[("1.csv", "v\n10\n"), ("2.csv", "v\n1.49\n")]);
    let output = directory.pause_at(
        "select 2.csv --output-format parquet -o out/day=2",
        |call| call.is(Kind::Write, ".part-0"),
        || drop(directory.run("select 1.csv --output-format parquet -o out/day=1")),
    );
    assert_mentions(&assert_status(1, &output), &["BIGINT there and DOUBLE", "--schema"]);
}

/// The second run starts when the first has passed its last schema check.
#[test]
#[cfg(feature = "parquet")]
fn a_first_partition_waits_for_the_commit_of_another() {
    let directory = TestDirectory::with(&[("1.csv", "v\n10\n"), ("2.csv", "v\n1.49\n")]);
    let mut second_run = None;
    let first_output = directory.pause_at(
        "select 1.csv --output-format parquet -o out/day=1",
        super::is_before_publishing,
        || {
            let table = std::fs::File::open(directory.path("out")).unwrap();
            assert!(table.try_lock().is_err());
            let mut command =
                directory.command("select 2.csv --output-format parquet -o out/day=2");
            second_run = Some(command.stderr(std::process::Stdio::piped()).spawn().unwrap());
        },
    );
    assert_status(0, &first_output);
    let second_output = second_run.unwrap().wait_with_output().unwrap();
    assert_mentions(&assert_status(1, &second_output), &["BIGINT", "--schema"]);
}
