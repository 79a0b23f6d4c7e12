//! Ctrl-C and SIGTERM.

use std::process::Stdio;

use libc::{SIGINT, SIGTERM};

use super::{
    FaultAction, Kind, TOP_COMMAND, TOP_WORDS, assert_status, create_word_directory, intercept,
    is_after_map_phase,
};
use crate::support::assert_mentions;

#[test]
fn a_signal_ends_even_a_hung_run_and_suggests_resume() {
    for (signal, action) in [
        (SIGINT, FaultAction::Continue),
        (SIGTERM, FaultAction::Continue),
        (SIGINT, FaultAction::Hang),
    ] {
        let (directory, mut sent) = (create_word_directory(), false);
        let output = intercept(directory.command(TOP_COMMAND), |call| {
            if !is_after_map_phase(call) {
                return FaultAction::Continue;
            }
            if !std::mem::replace(&mut sent, true) {
                call.send_signal(signal);
            }
            action
        });
        let stderr = assert_status(130, &output);
        // The exit hook of a hung run has a short timeout, which can expire on a busy machine.
        if action == FaultAction::Continue {
            assert_mentions(&stderr, &["interrupted", ".out.mr-work", "iB)", "--resume", "delete"]);
        }
        assert_eq!(directory.list(""), [".out.mr-work", "in"]);
        directory.run(&format!("{TOP_COMMAND} --resume"));
        assert_eq!(directory.read_result(), TOP_WORDS);
    }
}

#[test]
fn a_run_without_commits_retains_no_work_directory() {
    let directory = create_word_directory();
    let output = directory.inject_once(
        TOP_COMMAND,
        |call| call.is(Kind::Write, ".tmp"),
        |call| {
            call.send_signal(SIGINT);
            FaultAction::Continue
        },
    );
    assert!(!assert_status(130, &output).contains("--resume"));
    assert_eq!(directory.list(""), ["in"]);
}

#[test]
fn waiting_for_a_pipe_can_be_interrupted() {
    let (directory, (silent, _open)) = (create_word_directory(), std::io::pipe().unwrap());
    let mut command = directory.command("wordcount - -o out");
    command.stdin(Stdio::from(silent));
    let output = intercept(command, |call| {
        if call.is(Kind::Open, "/pipe-") {
            call.send_signal(SIGTERM);
        }
        FaultAction::Continue
    });
    assert_status(130, &output);
    assert!(!directory.path("out").exists());
}
