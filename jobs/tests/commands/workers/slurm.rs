//! `--executor slurm` against mocks of Slurm's commands, for behaviour that the real one in
//! `.ci/cluster/` cannot be made to show.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{LOCAL, assert_matches_local_run, create_directory};
use crate::support::{TestDirectory, assert_mentions, sort_lines};

/// Queues an array as the file `job-ID`, which holds its comment, and starts its elements. The
/// script `reply` may replace the reply.
const SBATCH: &str = r#"
    for option; do case $option in
        --test-only) exit ;;
        --array=*) last=${option#*-*-*-} ;;
        --comment=*) comment=${option#*=} ;;
        --wrap=*) wrap=${option#*=} ;;
    esac; done
    echo >>submissions; id=$(wc -l <submissions); echo "$comment" >"job-$id"
    . ./reply
    for index in $(seq 0 "$last"); do
        SLURM_ARRAY_TASK_ID=$index sh -c "$wrap" >/dev/null 2>&1 &
    done
    [ -z "$error" ] || { echo "sbatch: error: $error" >&2; exit 1; }
    echo "$id""#;
/// Shows two elements of each job, in the state that the file `state` holds.
const SQUEUE: &str = r#"
    for file in job-*; do [ -e "$file" ] && case $* in
        *--me*) echo "${file#job-} mr $(cat "$file")" ;;
        *) for index in 0 1; do echo "${file#job-}|$index|$(cat state)"; done ;;
    esac; done; true"#;
const SCANCEL: &str = r#"for id; do rm -f "job-${id%%_*}"; done"#;
const TIMEOUT_ERROR: &str = "Batch job submission failed: Socket timed out on send/recv operation";

/// Runs `mr` with `commands` first on its `PATH`, and returns its standard error.
#[track_caller]
fn run_with_mocks(
    directory: &TestDirectory,
    commands: &[(&str, &str)],
    variables: &[(&str, &str)],
    (status, arguments): (i32, &str),
) -> String {
    for (name, text) in commands {
        let name = format!("bin/{name}");
        directory.write(&name, format!("#!/bin/sh\n{text}"));
        fs::set_permissions(directory.path(&name), Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", directory.path("bin").display(), std::env::var("PATH").unwrap());
    let mut command = directory.command(&format!("{arguments} -o out --executor slurm"));
    command.env("PATH", path).env_remove("SLURM_JOB_ID").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{messages}");
    messages
}

/// Runs a word count on arrays whose elements are in `state`, with `reply` for [`SBATCH`].
#[track_caller]
fn run_on_arrays(status: i32, reply: &str, state: &str) -> (TestDirectory, String) {
    let directory = create_directory("");
    directory.write("reply", reply);
    directory.write("state", state);
    let commands = [("sbatch", SBATCH), ("squeue", SQUEUE), ("scancel", SCANCEL), ("scontrol", "")];
    let messages =
        run_with_mocks(&directory, &commands, &[], (status, &format!("{LOCAL} --workers 2")));
    (directory, messages)
}

#[test]
fn an_array_whose_reply_was_lost_is_adopted() {
    let reply = format!("[ $id = 1 ] && error='{TIMEOUT_ERROR}'");
    let (directory, messages) = run_on_arrays(0, &reply, "RUNNING|0|n1|None");
    assert_mentions(&messages, &["map: 8 of 8 tasks left, sent to Slurm job 1\n"]);
    assert_eq!(directory.read("submissions").len(), 2, "expected one array for each phase");
    assert_matches_local_run(&directory);
}

#[test]
fn an_array_that_appears_after_its_timeout_is_cancelled() {
    let reply = format!(
        "[ $id = 1 ] && {{ mv job-1 delayed; last=-1 error='{TIMEOUT_ERROR}'; }}
         [ $id = 2 ] && mv delayed job-1"
    );
    let (directory, messages) = run_on_arrays(0, &reply, "RUNNING|0|n1|None");
    assert_mentions(&messages, &["map: 8 of 8 tasks left, sent to Slurm job 2\n"]);
    assert!(!directory.path("job-1").exists() && !directory.path("delayed").exists());
    assert_matches_local_run(&directory);
}

#[test]
fn a_phase_waits_for_the_previous_array_to_leave_the_submit_limit() {
    let reply = "[ $id = 2 ] && { rm job-2; last=-1 error=QOSMaxSubmitJobPerUserLimit; }";
    assert_matches_local_run(&run_on_arrays(0, reply, "RUNNING|0|n1|None").0);
}

#[test]
fn a_missing_script_is_recognized_in_both_forms_of_the_exit_code() {
    for exit_code in ["32512", "127:0"] {
        let state = format!("FAILED|{exit_code}|n7|NonZeroExitCode");
        let (_, messages) = run_on_arrays(1, "last=-1", &state);
        assert_mentions(&messages, &["a node cannot see", "worker 0 ", "FAILED on n7"]);
    }
}

#[test]
fn the_workers_of_an_allocation_stay_for_all_phases_and_steps() {
    let left: String = (0..600).map(|n| format!("{},{n}\n", n % 50)).collect();
    let directory =
        TestDirectory::with(&[("l.csv", &format!("k,a\n{left}")), ("r.csv", "k,b\n7,x\n")]);
    let srun = r#"[ "$1" = --version ] && exit; echo >>steps
                  until [ "$1" = /bin/sh ]; do shift; done; exec "$@""#;
    let variables = [("SLURM_JOB_ID", "1"), ("SLURM_JOB_NUM_NODES", "2")];
    let job = "join l.csv r.csv --on k --how left --using skewed --split-size 1000";
    run_with_mocks(&directory, &[("srun", srun)], &variables, (0, job));
    assert_eq!(sort_lines(&directory.run("cat out")), sort_lines(&directory.run(job)));
    assert!(directory.report("out")["steps"].as_array().unwrap().len() > 1);
    assert_eq!(directory.read("steps").len(), 2);
}
