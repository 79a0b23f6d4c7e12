//! Tasks in other processes. `--executor command` needs no cluster, and a small script acts as the
//! scheduler: it gets a worker's script in `$1`, and its number in `$2`.

mod slurm;
mod stragglers;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::{TestDirectory, assert_mentions, sort_lines};

const LOCAL: &str = "wordcount in.txt --split-size 500";
const LAUNCHED: &str = "wordcount in.txt --split-size 500 -o out \
                        --executor command --workers 2 --executor-args `sh launch`";
/// A job whose map tasks first run the script `fault`, with their index in `$task` and their
/// worker's process ID in `$worker`.
const STREAMED: &str = "stream in.txt --split-size 500 --mapper `sh mapper` --reducer cat -o out";
const MAPPER: &str = r#"task=$mapreduce_task_partition worker=${MR_WORKER%% *}; . ./fault
                        while read -r word _; do echo "$word"; echo reporter:counter:test,lines,1 >&2; done"#;

/// A directory with text for 8 map tasks, and this scheduler.
fn create_directory(launch: &str) -> TestDirectory {
    let text: String = (0..400).map(|n| format!("w{:03} x{:03}\n", n % 97, n % 7)).collect();
    TestDirectory::with(&[("in.txt", &text), ("launch", launch)])
}

/// A directory for [`STREAMED`], with this `fault` and a scheduler that runs its workers.
fn create_faulty_directory(fault: &str) -> TestDirectory {
    let directory = create_directory(r#"exec "$@""#);
    directory.write("mapper", MAPPER);
    directory.write("fault", fault);
    directory
}

/// Asserts that [`STREAMED`] has written and counted each line once.
#[track_caller]
fn assert_streamed_once(directory: &TestDirectory) {
    let expected: String = (0..400).map(|n| format!("w{:03}\n", n % 97)).collect();
    assert_eq!(sort_lines(&directory.run("cat out").replace('\t', "")), sort_lines(&expected));
    assert_eq!(directory.report("out")["counters"]["test.lines"], 400);
    assert!(!directory.path(".out.mr-work").exists());
}

#[track_caller]
fn assert_matches_local_run(directory: &TestDirectory) {
    assert_eq!(sort_lines(&directory.run("cat out")), sort_lines(&directory.run(LOCAL)));
    let report = directory.report("out");
    let maps = report["steps"][0]["phases"][0]["tasks"].as_array().unwrap();
    assert_eq!(maps.iter().map(|task| task["records_in"].as_u64().unwrap()).sum::<u64>(), 400);
    assert!(maps.iter().all(|task| task["worker"].as_str().unwrap().contains("worker")));
    assert!(!directory.path(".out.mr-work").exists());
}

#[track_caller]
fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn send_signal(signal: &str, process: &Child) {
    let kill = format!("kill -s {signal} {}", process.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

#[test]
fn pipelines_and_every_phase_give_the_rows_of_a_local_run() {
    let directory = create_directory("");
    let table: String = (0..300).map(|n| format!("{},\"a\n{n},b\"\n", n % 3)).collect();
    // The quoted line breaks start late, so that speculative splits are misaligned and replanned.
    directory.write("t.csv", format!("k,v\n{}{table}", "1,plain\n".repeat(40_000)));
    let workers = "--executor command --workers 3 --threads 2 --work-dir a --work-dir b";
    for job in [
        "wordcount in.txt --top 5 --split-size 500",
        "sort in.txt --reducers 3 --split-size 500",
        "sort t.csv --key v --key k --split-size 65000",
    ] {
        assert_eq!(directory.run(&format!("{job} {workers}")), directory.run(job), "{job}");
    }
    directory.run(&format!("aggregate t.csv --by k --count --partition-by k -o out {workers}"));
    assert_eq!(directory.list("out"), ["_SUCCESS", "_report.json", "k=0", "k=1", "k=2"]);
    assert_eq!(
        directory.read(&format!("out/k=1/{}", directory.list("out/k=1")[0])),
        "count\n40100\n"
    );
    assert!(directory.list("a").is_empty() && directory.list("b").is_empty());
}

#[test]
fn every_join_strategy_gives_the_rows_of_a_local_run() {
    let left: String =
        (0..600).map(|n| format!("{},{n}\n", if n % 2 == 0 { 7 } else { n })).collect();
    let right: String = (0..40).map(|n| format!("{n},r{n}\n")).collect();
    let directory = TestDirectory::with(&[
        ("l.csv", &format!("k,a\n{left}")),
        ("r.csv", &format!("k,b\n{right}")),
    ]);
    let join = "join l.csv r.csv --on k --how full --split-size 1000";
    let expected = directory.run(join);
    for using in ["auto", "repartition", "replicated", "skewed", "salted", "reducer-replicated"] {
        let rows =
            directory.run(&format!("{join} --using {using} --executor command --cache-dir c"));
        assert_eq!(sort_lines(&rows), sort_lines(&expected), "{using}");
    }
}

#[test]
fn a_program_that_a_task_starts_is_no_worker() {
    let directory = TestDirectory::with(&[("in.txt", "b a b\n")]);
    let inner = format!("'{}' wordcount - -q", env!("CARGO_BIN_EXE_mr"));
    let rows = directory.run(&format!("stream in.txt --mapper `{inner}` --executor command"));
    assert_eq!(sort_lines(&rows), ["a\t1", "b\t2"]);
}

#[test]
fn special_characters_in_paths_and_arguments_reach_workers() {
    let directory = TestDirectory::new();
    let odd = OsStr::from_bytes(b"it's \"$HOME\" `x` \\ %a\n\xff");
    let inside = directory.path("").join(odd);
    fs::create_dir(&inside).unwrap();
    fs::write(inside.join(odd), "k\n$(a) 'b'\nc\n").unwrap();
    let mut command =
        directory.command("aggregate -q --by k --count --executor command --format csv");
    command
        .current_dir(&inside)
        .arg(odd)
        .args(["-", "--null", "$(a) 'b'", "--null", "", "-o", "o"]);
    let mut driver = command.stdin(Stdio::piped()).spawn().unwrap();
    std::io::Write::write_all(&mut driver.stdin.take().unwrap(), b"k\nc\n").unwrap();
    assert!(driver.wait().unwrap().success());
    let rows = fs::read_to_string(inside.join("o/part-00000.csv")).unwrap();
    assert_eq!(sort_lines(&rows), [",1", "c,2", "k,count"]);
}

#[test]
fn no_exit_status_is_trusted_and_a_second_attempt_is_harmless() {
    for launch in [
        // Exits with status 0, but skips the first two workers.
        r#"[ "$2" -lt 2 ] || exec "$@""#,
        r#""$@"; exit 1"#,
        r#""$@" & "$@"; wait"#,
    ] {
        let directory = create_directory(launch);
        directory.run(LAUNCHED);
        assert_matches_local_run(&directory);
    }
}

#[test]
fn attempts_and_failed_starts_are_bounded() {
    let directory = create_faulty_directory(
        r#"[ $task = 5 ] && { echo >>tries; echo out of luck >/proc/$worker/fd/2; kill -9 $worker; }"#,
    );
    let phrases = ["of 8 tasks left after 4 attempts", "SIGKILL", "out of luck"];
    directory.assert_fails(&format!("{STREAMED} --executor command --workers 2"), &phrases);
    assert_eq!(directory.read("tries").len(), 4);

    let directory = create_directory("echo >>tries; kill -9 $$");
    directory.assert_fails(LAUNCHED, &["no worker could be started", "SIGKILL"]);
    assert!((8..=9).contains(&directory.read("tries").len()));
}

#[test]
fn task_errors_and_bad_records_reach_the_driver() {
    let directory = TestDirectory::with(&[("t.csv", "k,v\na,1\na,x\nb,2\n")]);
    let job = "aggregate t.csv --by k --sum v --executor command -o out";
    directory.assert_fails(job, &["map task 0", "t.csv, line 3"]);
    assert_mentions(&directory.stderr(0, &format!("{job} --max-bad-records 1")), &["rejected 1"]);
    assert_mentions(&directory.read("out/_rejected.log"), &["a,x"]);
}

#[test]
fn an_unshared_path_is_named_in_the_error() {
    for (launch, unseen) in [
        (r#"exec "/elsewhere$1" "$2""#, ".out.mr-work"),
        (r#"mv in.txt gone.txt; exec "$@""#, "in.txt"),
        (r#"rm -r disk/*/*-*/; exec "$@""#, "disk/_mr-work"),
    ] {
        let message = create_directory(launch).stderr(1, &format!("{LAUNCHED} --work-dir disk"));
        assert_mentions(&message, &[unseen, "a filesystem that all nodes share"]);
        assert!(!message.contains("again"), "{message}");
    }
}

#[test]
fn a_scheduler_that_is_missing_or_refuses_is_named() {
    let directory = create_directory("echo no such queue >&2; exit 3");
    directory.assert_fails(LAUNCHED, &["no worker could be started", "no such queue"]);
    for (executor, program) in [("slurm", "sbatch"), ("spark", "spark-submit")] {
        let mut command = directory.command(&format!("{LOCAL} -o out --executor {executor}"));
        let output = command.env_clear().env("PATH", directory.path("")).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_mentions(&String::from_utf8_lossy(&output.stderr), &[program, "not installed"]);
    }
    assert_mentions(&directory.stderr(2, "wordcount in.txt --workers 2"), &["add --executor"]);
    assert_eq!(directory.list(""), ["in.txt", "launch"]);
}

#[test]
fn a_worker_that_its_scheduler_does_not_cancel_stops_by_itself() {
    let directory = create_directory(r#"setsid sh -c '"$0" "$1"; echo $? >status' "$@" & wait"#);
    let job = "stream in.txt --mapper `touch busy; sleep 600` -o out -q \
               --executor command --executor-args `sh launch`";
    let mut driver = directory.command(job).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the mapper", || directory.path("busy").exists());
    send_signal("INT", &driver);
    assert_eq!(driver.wait().unwrap().code(), Some(130));
    wait_until("the worker's end", || {
        fs::read(directory.path("status")).is_ok_and(|it| it == b"130\n")
    });
    assert!(!directory.path(".out.mr-work").exists());
}

#[test]
fn workers_end_with_the_driver_and_the_run_resumes() {
    for (signal, status) in [("INT", Some(130)), ("KILL", None)] {
        let directory = create_faulty_directory("[ $task -lt 3 ] || [ -e healed ] || sleep 600");
        directory.write("launch", r#"trap 'touch cancelled; exit' TERM; "$@" & wait"#);
        let job = format!("{STREAMED} --executor command --executor-args `sh launch` --workers");
        let mut driver =
            directory.command(&format!("{job} 2")).stderr(Stdio::null()).spawn().unwrap();
        wait_until("three commits", || {
            let steps =
                fs::read_dir(directory.path(".out.mr-work")).into_iter().flatten().flatten();
            let files = steps.flat_map(|step| fs::read_dir(step.path())).flatten().flatten();
            files.filter(|file| file.path().file_prefix().unwrap() == "map").count() == 3
        });
        send_signal(signal, &driver);
        assert_eq!(driver.wait().unwrap().code(), status);
        wait_until("the cancellation", || directory.path("cancelled").exists());

        directory.write("healed", "");
        assert_mentions(&directory.stderr(0, &format!("{job} 5 --resume")), &["5 of 8 tasks left"]);
        assert_streamed_once(&directory);
    }
}

#[test]
fn a_workers_errors_and_rejected_records_name_flags() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\na,1\nb,2\nc,NA\n")]);
    let command = "aggregate a.csv --sum v -o out --executor command";
    directory.assert_fails(command, &["a.csv, line 4", "add --null NA"]);
    directory.run(&format!("{command} --max-bad-records 1"));
    let log = fs::read_to_string(directory.path("out/_rejected.log")).unwrap();
    assert_mentions(&log, &["line 4", "add --null NA"]);
}
