//! An embedded run does not change the global state of its host process.

use std::panic;
use std::sync::atomic::{AtomicBool, Ordering};

use mr_runner::{ErrorKind, Options, Result, Run, run, run_with_value};

use crate::build_options;

/// glibc stops mapping blocks of a size once it has freed one, unless `mallopt` set a threshold.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn the_allocator_stays_adaptive() -> Result {
    let options = Options { memory: Some(32 << 20), quiet: true, ..Options::default() };
    run(options, |_| Ok(()))?;
    let len = 4 << 20;
    drop(std::hint::black_box(vec![1_u8; len]));
    let mut block = vec![1_u8; len];
    // SAFETY: the block comes from `malloc`, and is live.
    let usable_len = unsafe { libc::malloc_usable_size(block.as_mut_ptr().cast()) };
    assert!(usable_len < len + 64, "the block was mapped, and rounded up to {usable_len} bytes");
    Ok(())
}

#[test]
fn the_hosts_panic_hook_sees_a_jobs_panic() {
    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| match info.payload_as_str() {
        Some("expected by a test") => WAS_CALLED.store(true, Ordering::Relaxed),
        _ => default_hook(info),
    }));
    let error = run(Options::default(), |_| panic!("expected by a test")).unwrap_err();
    assert_eq!(error.to_string(), "panicked: expected by a test");
    assert!(WAS_CALLED.load(Ordering::Relaxed));
}

#[test]
fn the_hosts_arguments_are_not_recorded() -> Result {
    let directory = tempfile::tempdir()?;
    let report = run(build_options(directory.path()), |run| run.write_result(["n"], &[1]))?;
    assert_eq!(report.command, [""; 0]);
    Ok(())
}

#[test]
fn the_closures_value_is_returned_unless_the_run_only_explains() -> Result {
    let directory = tempfile::tempdir()?;
    let jobs = |run: &Run| run.write_result(["n"], &[1]).map(|()| "value");
    let (value, report) = run_with_value(build_options(directory.path()), jobs)?;
    assert_eq!((value, report.steps.len()), ("value", 1));
    assert_eq!(crate::read_output(directory.path())?, "n\n1\n");
    let options = Options { explain: true, ..build_options(directory.path()) };
    assert_eq!(*run_with_value(options, jobs).unwrap_err().kind(), ErrorKind::Usage);
    Ok(())
}

#[test]
fn resuming_without_a_key_is_a_usage_error() -> Result {
    let directory = tempfile::tempdir()?;
    let options = Options { resume: true, ..build_options(directory.path()) };
    let error = run(options, |run| run.write_result(["n"], &[1])).unwrap_err();
    assert_eq!(*error.kind(), ErrorKind::Usage);
    assert!(error.to_string().contains("resume_key"), "{error}");
    Ok(())
}

#[test]
fn concurrent_runs_do_not_share_the_copy_of_a_pipe() -> Result {
    let directory = tempfile::tempdir()?;
    let pipe = directory.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status()?.success());
    let read_pipe = |run: &Run, text: &'static str| {
        let path = pipe.clone();
        std::thread::spawn(move || std::fs::write(path, text));
        run.input([&pipe])?.read::<String>()
    };
    run(Options::default(), |outer| {
        assert_eq!(read_pipe(outer, "first\n")?, ["first"]);
        run(Options::default(), |inner| {
            assert_eq!(read_pipe(inner, "second\n")?, ["second"]);
            Ok(())
        })?;
        assert_eq!(outer.input([&pipe])?.read::<String>()?, ["first"]);
        Ok(())
    })
    .map(drop)
}
