//! Scratch is private, reclaimed after a kill, and never taken from a live run.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::time::{Duration, SystemTime};

use super::{
    FaultAction, Kind, TOP_COMMAND, TOP_WORDS, TestDirectory, assert_status, create_word_directory,
    intercept, is_after_map_phase,
};
use crate::support::assert_mentions;

const OWNER: &str = ".out.mr-work/owner.json";

#[test]
fn a_killed_run_is_reclaimed_but_not_a_live_one_nor_another_outputs() {
    let directory = create_word_directory();
    let job = |output| format!("wordcount in --work-dir disk {output}");
    directory.kill(&job("-o other"), is_after_map_phase);
    let kept = (directory.list_tree("disk"), directory.list_tree(".other.mr-work"));
    let live = directory.pause_at(&job(""), is_after_map_phase, || {
        directory.kill(&job("-o out"), is_after_map_phase);
        directory.kill(&job(""), is_after_map_phase);
        directory.run("wordcount in --work-dir elsewhere -o out");
        directory.run(&job(""));
    });
    assert!(!assert_status(0, &live).contains("again") && live.stdout.starts_with(b"a\t6\n"));
    assert_eq!((directory.list_tree("disk"), directory.list_tree(".other.mr-work")), kept);
    assert_eq!(directory.list(""), [".other.mr-work", "disk", "elsewhere", "in", "out"]);

    fs::remove_dir_all(directory.path(".other.mr-work")).unwrap();
    directory.write("disk/_mr-work-notes/mine", "");
    directory.run(&job(""));
    assert_eq!(directory.list("disk"), ["_mr-work-notes"]);
}

#[test]
fn scratch_that_fills_the_disk_can_be_reclaimed() {
    let (directory, mut is_full) = (create_word_directory(), true);
    directory.kill(TOP_COMMAND, is_after_map_phase);
    let output = intercept(directory.command(TOP_COMMAND), |call| {
        is_full &= !call.is(Kind::Remove, ".spill");
        if is_full && call.kind == Kind::Write {
            FaultAction::Fail(libc::ENOSPC)
        } else {
            FaultAction::Continue
        }
    });
    assert_status(0, &output);
    assert_eq!(directory.read_result(), TOP_WORDS);
}

#[test]
fn repeated_kills_on_resume_do_not_accumulate_scratch_files() {
    let directory = create_word_directory();
    let sizes = [(); 3].map(|()| {
        directory.kill(&format!("{TOP_COMMAND} --resume"), |call| call.is(Kind::Write, "/map-1-"));
        let mut command = directory.command("wordcount - -o piped --resume");
        let (reader, mut writer) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut writer, b"a b\n").unwrap();
        drop(writer);
        command.stdin(reader);
        intercept(command, |call| {
            if is_after_map_phase(call) { FaultAction::Kill } else { FaultAction::Continue }
        });
        [".out.mr-work", ".piped.mr-work"]
            .map(|work_directory| directory.list_tree(work_directory).len())
    });
    assert!(sizes[0][1] > 0 && sizes == [sizes[0]; 3], "{sizes:?}");
}

#[test]
fn the_work_directory_is_private_and_owned_by_the_user() {
    let directory = create_word_directory();
    directory.kill(&format!("{TOP_COMMAND} --work-dir disk"), is_after_map_phase);
    for directory in [directory.path(".out.mr-work"), directory.list_tree("disk").remove(0)] {
        assert_eq!(directory.metadata().unwrap().mode() & 0o777, 0o700);
    }
    symlink("in", directory.path(".linked.mr-work")).unwrap();
    directory.assert_fails("wordcount in -o linked", &[".linked.mr-work", "is a link"]);
    assert_eq!(directory.list("in").len(), 3);
    // Only root can change a directory's owner.
    if chown(directory.path(".out.mr-work"), Some(54321), None).is_ok() {
        directory.assert_fails(TOP_COMMAND, &[".out.mr-work", "another user"]);
    }
}

/// Makes a killed run look like one on another host that was last alive at `time`.
fn move_lease_to_other_host(directory: &TestDirectory, time: SystemTime) {
    directory.write(OWNER, r#"{"host": "far", "kernel": "another", "process": 7}"#);
    File::open(directory.path(OWNER)).unwrap().set_modified(time).unwrap();
}

#[test]
fn a_lease_of_another_host_is_valid_until_its_heartbeat_expires() {
    let directory = create_word_directory();
    directory.kill(TOP_COMMAND, is_after_map_phase);
    let mut time = SystemTime::now();
    move_lease_to_other_host(&directory, time);
    let output = intercept(directory.command(TOP_COMMAND), |call| {
        if call.is(Kind::Open, "owner.json") {
            time += Duration::from_secs(1);
            move_lease_to_other_host(&directory, time);
        }
        FaultAction::Continue
    });
    assert_mentions(&assert_status(1, &output), &["another run (process 7 on far)"]);
    assert!(!directory.list_spills().is_empty());

    move_lease_to_other_host(&directory, SystemTime::now() - Duration::from_secs(59));
    directory.run(&format!("{TOP_COMMAND} --resume"));
    assert_eq!(directory.read_result(), TOP_WORDS);
}

#[test]
fn without_locks_the_heartbeat_protects_a_live_run() {
    let directory = create_word_directory();
    let first = directory.pause_at(TOP_COMMAND, is_after_map_phase, || {
        let no_locks = |kind| {
            if kind == Kind::Lock { FaultAction::Fail(libc::ENOLCK) } else { FaultAction::Continue }
        };
        let second = intercept(directory.command(TOP_COMMAND), |call| no_locks(call.kind));
        assert_mentions(&assert_status(1, &second), &["another run"]);
    });
    assert_status(0, &first);
}

#[test]
fn a_run_that_lost_its_lease_neither_publishes_nor_cleans_up() {
    let directory = create_word_directory();
    let output = directory.pause_at(TOP_COMMAND, is_after_map_phase, || {
        fs::remove_file(directory.path(OWNER)).unwrap();
        move_lease_to_other_host(&directory, SystemTime::now());
    });
    assert_mentions(&assert_status(1, &output), &["taken over"]);
    assert!(directory.path(OWNER).exists() && !directory.path("out").exists());
}
