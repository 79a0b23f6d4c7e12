//! Workers that are stopped, hung, dead or cut off from the scratch.

use std::fs;
use std::process::Command;

use super::{
    LAUNCHED, STREAMED, assert_matches_local_run, assert_streamed_once, create_directory,
    create_faulty_directory, wait_until,
};
use crate::support::{TestDirectory, assert_mentions};

/// Runs [`STREAMED`], which must succeed, and returns its standard error.
#[track_caller]
fn run_streamed(directory: &TestDirectory, flags: &str) -> String {
    let executor = "--executor command --executor-args `sh launch`";
    let messages = directory.stderr(0, &format!("{STREAMED} {executor} {flags}"));
    assert_streamed_once(directory);
    messages
}

/// Returns the indices of the map tasks that a speculative attempt committed.
fn list_speculative_tasks(directory: &TestDirectory) -> Vec<u64> {
    let report = directory.report("out");
    let tasks = report["steps"][0]["phases"][0]["tasks"].as_array().unwrap().iter();
    tasks.filter(|it| it["speculative"] == true).map(|it| it["index"].as_u64().unwrap()).collect()
}

/// Returns the state letter of `process`, unless it has been reaped.
fn read_process_state(process: &str) -> Option<char> {
    let status = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    status.rsplit_once(") ")?.1.chars().next()
}

#[test]
fn a_run_finishes_while_a_worker_is_stopped_and_its_output_survives_the_wakeup() {
    // With one worker, the speculative attempt needs another beyond the limit.
    let directory = create_faulty_directory(
        "[ $task = 5 ] && mkdir once 2>/dev/null && echo $worker >stopped && kill -STOP $worker",
    );
    // In a session of its own, the worker gets no signal from the driver.
    directory.write("launch", r#"setsid "$@" & wait"#);
    let messages = run_streamed(&directory, "--workers 1");
    let process = directory.read("stopped").trim().to_owned();
    let state = read_process_state(&process);
    let read_output = || {
        Vec::from_iter(directory.list("out").iter().map(|it| directory.read(&format!("out/{it}"))))
    };
    let published = read_output();
    assert!(Command::new("sh").args(["-c", "kill -CONT $0", &process]).status().unwrap().success());

    assert_eq!(state, Some('T'));
    assert_mentions(&messages, &["speculative attempt, as worker 0 on", "sends no heartbeat"]);
    assert!(list_speculative_tasks(&directory).contains(&5));
    wait_until("the worker's exit", || matches!(read_process_state(&process), None | Some('Z')));
    assert_eq!(read_output(), published);
    assert_streamed_once(&directory);
}

#[test]
fn a_straggler_that_finishes_beside_its_speculative_attempt_counts_once() {
    // Both attempts at task 5 end together, and task 6 keeps the phase open until then.
    let directory = create_faulty_directory(
        r#"if [ $task = 5 ]; then
               mkdir first 2>/dev/null || touch second
               until [ -e second ]; do sleep 0.05; done
           elif [ $task = 6 ]; then
               until [ -e second ]; do sleep 0.05; done; sleep 1
           fi"#,
    );
    assert_mentions(&run_streamed(&directory, "--workers 4"), &["speculative attempt, as"]);
}

#[test]
fn a_slow_task_is_neither_cancelled_nor_repeated_without_speculation() {
    let directory = create_faulty_directory("[ $task = 5 ] && echo >>tries && sleep 13");
    run_streamed(&directory, "--workers 2 --no-speculation");
    assert_eq!(directory.read("tries").len(), 1);
}

#[test]
fn a_worker_without_progress_times_out_and_a_pending_one_does_not() {
    let directory = create_faulty_directory("[ $task = 5 ] && mkdir once 2>/dev/null && sleep 600");
    directory.write(
        "launch",
        r#"[ "$2" = 0 ] && echo waiting in line && sleep 7 && touch started; exec "$@""#,
    );
    let messages = run_streamed(&directory, "--workers 1 --worker-timeout 5 --no-speculation");
    assert_mentions(
        &messages,
        &["trying again, as worker", "no worker has started yet: waiting in line"],
    );
    assert_mentions(&messages, &[" for 5 s"]);
    assert!(directory.path("started").exists());
}

#[test]
fn a_dead_workers_task_runs_again_while_the_others_are_busy() {
    // Task 0 ends only after the second attempt at task 1 has started.
    let directory = create_faulty_directory(
        r#"[ $task = 0 ] && until [ -e repeated ]; do sleep 0.05; done
           [ $task = 1 ] && { mkdir once 2>/dev/null && kill -9 $worker || touch repeated; }"#,
    );
    let messages = run_streamed(&directory, "--workers 2 --no-speculation");
    assert_mentions(&messages, &["trying again, as worker", "SIGKILL"]);
}

#[test]
fn a_worker_that_never_starts_does_not_delay_the_run() {
    let directory = create_directory(r#"[ "$2" = 0 ] && kill -STOP $$; exec "$@""#);
    directory.run(LAUNCHED);
    assert_matches_local_run(&directory);
}

#[test]
fn a_worker_that_cannot_write_to_the_scratch_ends_the_run_with_its_name_and_the_cause() {
    let directory =
        create_directory(r#"[ "$2" = 0 ] && exec sleep 600; mkdir "${1%/*}/$2.log"; exec "$@""#);
    directory
        .assert_fails(LAUNCHED, &["cannot use", ".out.mr-work", "worker 1 ", "Is a directory"]);

    let directory = create_directory(
        r#"[ "$2" = 0 ] && exec sleep 600; rm -r "${1%/*}/$2"; touch "${1%/*}/$2"; exec "$@""#,
    );
    directory.assert_fails(LAUNCHED, &["cannot use", "worker 1 on ", "Not a directory"]);
}
