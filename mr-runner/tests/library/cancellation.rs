//! A cancellation token stops its run in each phase, and no other run.

use std::fs::{self, File};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use mr_runner::{
    CancellationToken, Emit, ErrorKind, Job, Mapper, Options, ProgressCallback, Report, Result,
    Task, run,
};

use crate::word_count::{MAP_TASK_COUNT, WordCountFixture, count_words, wait_until};

fn add_token(options: Options) -> (Options, CancellationToken) {
    let token = CancellationToken::new();
    (Options { cancellation: Some(token.clone()), ..options }, token)
}

/// Returns options that cancel the run at its progress event with this index.
fn cancel_at_event(options: Options, event_index: usize) -> (Options, CancellationToken) {
    let (mut options, token) = add_token(options);
    let (event_count, callback_token) = (Arc::new(AtomicUsize::new(0)), token.clone());
    options.on_progress = Some(ProgressCallback::new(move |_| {
        if event_count.fetch_add(1, Ordering::Relaxed) == event_index {
            callback_token.cancel();
        }
    }));
    (options, token)
}

#[track_caller]
fn assert_interrupted(result: Result<Report>) {
    let error = result.unwrap_err();
    assert_eq!(*error.kind(), ErrorKind::Interrupted, "{error}");
}

#[test]
fn a_run_that_is_cancelled_at_any_event_leaves_no_file() -> Result {
    let fixture = WordCountFixture::create()?;
    for event_index in 0.. {
        let (options, token) = cancel_at_event(fixture.build_options(), event_index);
        let result = run(options, |run| {
            count_words(run.input(&fixture.input_path)?).total_order().run(run).map(drop)
        });
        if !token.is_cancelled() {
            assert!(result.is_ok() && event_index > MAP_TASK_COUNT);
            break;
        }
        assert_interrupted(result);
        assert_eq!(fixture.list_files()?, ["in.txt"]);
    }
    fixture.assert_output_is_complete();
    Ok(())
}

#[test]
fn a_cancelled_run_resumes_from_its_committed_tasks() -> Result {
    let fixture = WordCountFixture::create()?;
    let options =
        Options { resume_key: Some("key".into()), threads: Some(1), ..fixture.build_options() };
    assert_interrupted(fixture.run(cancel_at_event(options.clone(), 3).0));

    let (sender, receiver) = mpsc::channel();
    let on_progress = Some(ProgressCallback::new(move |it| _ = sender.send(it.completed_tasks)));
    fixture.run(Options { resume: true, on_progress, ..options })?;
    assert!((1..MAP_TASK_COUNT).contains(&receiver.recv().unwrap()));
    fixture.assert_output_is_complete();
    Ok(())
}

#[test]
fn a_cancelled_run_neither_starts_nor_replaces_an_output() -> Result {
    let fixture = WordCountFixture::create()?;
    fixture.run(fixture.build_options())?;
    let (options, token) = add_token(Options { overwrite: true, ..fixture.build_options() });
    assert_interrupted(run(options.clone(), |run| {
        run.write_result(["n"], &[1]).inspect(|()| token.cancel())
    }));
    assert_interrupted(run(options, |_| unreachable!("the run started")));
    fixture.assert_output_is_complete();
    Ok(())
}

#[test]
fn listing_and_a_scan_for_columns_are_cancelled() -> Result {
    let fixture = WordCountFixture::create()?;
    let path = fixture.directory.path().join("large.jsonl");
    fs::write(&path, format!("{{\"a\":\"{:4000}\"}}\n", "").repeat(5000))?;
    let (options, token) = add_token(Options { threads: Some(1), ..fixture.build_options() });
    assert_interrupted(run(options, |run| {
        let input = run.input(&path)?;
        // This resolves the format, so that only the scan remains.
        input.visit_rows(|_| false)?;
        token.cancel();
        assert!(run.input(fixture.directory.path()).is_err());
        run.all_columns(&input).map(|columns| panic!("the scan found {columns:?}"))
    }));
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_run_that_waits_for_a_pipe_is_cancelled() -> Result {
    for has_writer in [false, true] {
        let fixture = WordCountFixture::create()?;
        let pipe = fixture.directory.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status()?.success());
        let _writer = has_writer.then(|| File::options().read(true).write(true).open(&pipe));
        let (options, token) = add_token(fixture.build_options());
        let work_directory = fixture.directory.path().join(".out.mr-work");
        let thread = thread::spawn(move || run(options, |run| run.input(&pipe).map(drop)));
        wait_until(|| {
            let mut entries = fs::read_dir(&work_directory).into_iter().flatten().flatten();
            entries.any(|entry| entry.file_name().to_string_lossy().starts_with("pipe-"))
        });
        token.cancel();
        assert_interrupted(thread.join().unwrap());
        assert_eq!(fixture.list_files()?, ["in.txt", "pipe"]);
    }
    Ok(())
}

#[test]
fn a_run_with_a_token_reads_a_whole_pipe() -> Result {
    let fixture = WordCountFixture::create()?;
    let text = fs::read(&fixture.input_path)?;
    fs::remove_file(&fixture.input_path)?;
    assert!(std::process::Command::new("mkfifo").arg(&fixture.input_path).status()?.success());
    thread::scope(|scope| {
        scope.spawn(|| fs::write(&fixture.input_path, text));
        fixture.run(add_token(fixture.build_options()).0)
    })?;
    fixture.assert_output_is_complete();
    Ok(())
}

/// Blocks each task until [`Task::check`] fails.
#[derive(Clone)]
struct BlockingMapper<'f>(&'f AtomicBool);

impl Mapper for BlockingMapper<'_> {
    type In<'a> = &'a str;
    type Key<'a> = ();
    type Value<'a> = ();

    fn start(&mut self, task: &Task) -> Result {
        self.0.store(true, Ordering::Relaxed);
        wait_until(|| task.check().is_err());
        task.check()
    }

    fn map(&mut self, _: &str, _: &mut impl Emit<Self>) -> Result {
        Ok(())
    }
}

#[test]
fn cancelling_one_run_does_not_affect_another() -> Result {
    let (cancelled, other) = (WordCountFixture::create()?, WordCountFixture::create()?);
    let ((options, token), has_started) = (add_token(cancelled.build_options()), false.into());
    thread::scope(|scope| {
        let thread = scope.spawn(|| {
            let result = run(options, |run| {
                let input = run.input(&cancelled.input_path)?;
                Job::map_only().map(input, BlockingMapper(&has_started)).run(run).map(drop)
            });
            assert_interrupted(result);
            // The thread does not keep the token for its next run.
            cancelled.run(cancelled.build_options())
        });
        run(add_token(other.build_options()).0, |run| {
            wait_until(|| has_started.load(Ordering::Relaxed));
            token.cancel();
            count_words(run.input(&other.input_path)?).run(run).map(drop)
        })?;
        thread.join().unwrap()
    })?;
    cancelled.assert_output_is_complete();
    other.assert_output_is_complete();
    Ok(())
}
