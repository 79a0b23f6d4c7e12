//! What an embedded run writes and leaves behind in its process. Each test runs in a child process.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use mr_runner::{
    CancellationToken, Error, ErrorKind, Executor, Job, Options, ProgressCallback, Result, map_fn,
    run,
};

use crate::word_count::{WordCountFixture, wait_until};

/// Set in a child process, to the path of a temporary directory.
const CHILD_VARIABLE: &str = "MR_TEST_CHILD";
/// Separates the output of a test's body from that of the test harness.
const MARKER: &str = "<output>";

/// Runs the current test again in a child process, which calls `body` and exits. Returns the
/// standard output and the standard error of `body`.
fn run_in_child(body: impl FnOnce() -> Result) -> Result<[String; 2]> {
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        println!("{MARKER}");
        body().unwrap();
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let directory = tempfile::tempdir()?;
    let output = command.env(CHILD_VARIABLE, directory.path()).output()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    assert!(output.status.success(), "{stderr}");
    Ok([stdout.split_once(&format!("{MARKER}\n")).unwrap().1.to_owned(), stderr])
}

/// Prints the lines "1" and "3" as the result, and rejects the line between them.
fn reject_one_line(quiet: bool) -> Result {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("in.txt");
    fs::write(&path, "1\ntwo\n3\n")?;
    let report = run(Options { quiet, max_bad_records: 1, ..Options::default() }, |run| {
        let parse = map_fn(|line: &str, out| {
            out.emit(&(), line.parse::<u8>().map_err(|_| Error::bad_record("not a number"))?)
        });
        Job::map_only().map(run.input(&path)?, parse).run(run).map(drop)
    })?;
    assert!(report.rejected_records.contains("not a number"), "{report:?}");
    assert_eq!(report.rejected_records.lines().count(), 1);
    Ok(())
}

fn panic_in_tasks(quiet: bool) -> Result {
    let fixture = WordCountFixture::create()?;
    let result = run(Options { quiet, ..fixture.build_options() }, |run| {
        let mapper = map_fn(|line: &str, out| {
            assert!(line.is_empty(), "in a task");
            out.emit(line, 1)
        });
        Job::map_only().map(run.input(&fixture.input_path)?, mapper).run(run).map(drop)
    });
    assert!(result.unwrap_err().to_string().contains("in a task"));
    Ok(())
}

#[test]
fn a_quiet_run_prints_only_its_result() -> Result {
    let output = run_in_child(|| {
        reject_one_line(true)?;
        panic_in_tasks(true)?;
        let result = run(Options { quiet: true, ..Options::default() }, |_| panic!("in main"));
        assert!(result.unwrap_err().to_string().contains(concat!("panicked at ", file!())));
        let fixture = WordCountFixture::create()?;
        fixture.run(fixture.build_options()).map(drop)
    })?;
    assert_eq!(output, ["1\n3\n", ""]);
    Ok(())
}

#[test]
fn a_quiet_run_does_not_silence_other_runs_or_the_host() -> Result {
    let [_, stderr] = run_in_child(|| {
        reject_one_line(true)?;
        reject_one_line(false)?;
        panic_in_tasks(false)?;
        assert!(std::panic::catch_unwind(|| panic!("in the host")).is_err());
        Ok(())
    })?;
    assert_eq!(stderr.matches("not a number").count(), 1, "{stderr}");
    assert!(stderr.contains("in a task") && stderr.contains("in the host"), "{stderr}");
    Ok(())
}

#[test]
fn a_quiet_run_keeps_the_hosts_panic_hook() -> Result {
    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    let output = run_in_child(|| {
        std::panic::set_hook(Box::new(|_| WAS_CALLED.store(true, Ordering::Relaxed)));
        panic_in_tasks(true)?;
        assert!(WAS_CALLED.load(Ordering::Relaxed));
        Ok(())
    })?;
    assert_eq!(output, ["", ""]);
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_cancelled_run_leaves_no_thread_and_no_file_descriptor() -> Result {
    let count_resources =
        || ["/proc/self/task", "/proc/self/fd"].map(|it| fs::read_dir(it).unwrap().count());
    let output = run_in_child(|| {
        let (fixture, initial_counts) = (WordCountFixture::create()?, count_resources());
        let (mut options, token) = (fixture.build_options(), CancellationToken::new());
        options.cancellation = Some(token.clone());
        options.on_progress = Some(ProgressCallback::new(move |event| {
            if event.phase == "reduce" && event.completed_tasks == 1 {
                token.cancel();
            }
        }));
        assert!(fixture.run(options).is_err());
        wait_until(|| count_resources() == initial_counts);
        Ok(())
    })?;
    assert_eq!(output, ["", ""]);
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_cancelled_run_stops_its_workers() -> Result {
    let output = run_in_child(|| {
        // A worker runs this test again, with the same variable.
        let directory = PathBuf::from(std::env::var_os(CHILD_VARIABLE).unwrap());
        let (token, pid_path) = (CancellationToken::new(), directory.join("pid"));
        let (executor, cancellation) = (Executor::Command, Some(token.clone()));
        let options = Options { executor, cancellation, ..crate::build_options(&directory) };
        let read_pid = || fs::read_to_string(&pid_path).unwrap_or_default();
        let result = std::thread::scope(|scope| {
            run(options, |run| {
                if !run.is_worker() {
                    fs::write(directory.join("in.txt"), "line\n")?;
                    scope.spawn(|| {
                        wait_until(|| !read_pid().is_empty());
                        token.cancel();
                    });
                }
                let mapper = map_fn(|line: &str, out| {
                    fs::write(&pid_path, std::process::id().to_string())?;
                    std::thread::sleep(std::time::Duration::from_secs(120));
                    out.emit(line, 1)
                });
                Job::map_only().map(run.input(directory.join("in.txt"))?, mapper).run(run).map(drop)
            })
        });
        assert_eq!(*result.unwrap_err().kind(), ErrorKind::Interrupted);
        // A process that has exited has no executable, even before it is reaped.
        wait_until(|| fs::read_link(format!("/proc/{}/exe", read_pid())).is_err());
        assert_eq!(fs::read_dir(&directory)?.count(), 2, "expected only the input and the PID");
        Ok(())
    })?;
    assert_eq!(output, ["", ""]);
    Ok(())
}
