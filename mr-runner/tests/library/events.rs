//! The spans and events that the engine reports through `tracing`.

use std::fs;
use std::sync::Barrier;

use mr_runner::{Emit, Error, Job, Mapper, Options, Result, map_fn};
use tracing::Level;

use crate::build_options;
use crate::word_count::{MAP_TASK_COUNT, WordCountFixture};

#[derive(Clone)]
struct FailingMapper;

impl Mapper for FailingMapper {
    type In<'a> = &'a str;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, line: &str, _: &mut impl Emit<Self>) -> Result {
        if line == "last" { Err(Error::new("secret-text")) } else { Ok(()) }
    }
}

#[test]
fn a_task_event_has_the_spans_of_its_run_step_and_phase() -> Result {
    let directory = tempfile::tempdir()?;
    let (input_path, log_path) = (directory.path().join("in.txt"), directory.path().join("log"));
    fs::write(&input_path, "line\n".repeat(9) + "last\n")?;
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::DEBUG).without_time();
    subscriber.with_writer(fs::File::create(&log_path)?).init();

    let options =
        Options { threads: Some(4), split_size: Some(5), ..build_options(directory.path()) };
    let result = mr_runner::run(options, |run| {
        let job = Job::map_only().map(run.input(&input_path)?, FailingMapper);
        job.name("traced").run(run).map(drop)
    });
    assert!(result.is_err());

    let log = fs::read_to_string(log_path)?;
    let expected_spans = concat!(
        r#"run{is_worker=false}:step{job="traced"}:"#,
        r#"phase{name="map" task_count=10}:task{index=9}:"#
    );
    let is_expected =
        |line: &str| line.contains(expected_spans) && line.contains("task attempt failed");
    assert!(log.lines().any(is_expected), "{log}");
    assert!(!log.contains("secret-text"), "{log}");
    Ok(())
}

#[test]
fn task_threads_use_the_callers_scoped_subscriber_and_span() -> Result {
    let fixture = WordCountFixture::create()?;
    let log_path = fixture.directory.path().join("log");
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::DEBUG).without_time();
    let _subscriber = tracing::subscriber::set_default(
        subscriber.with_writer(fs::File::create(&log_path)?).finish(),
    );
    let _span = tracing::info_span!("request").entered();
    // Each task waits for one on the other thread.
    let barrier = Barrier::new(2);
    mr_runner::run(fixture.build_options(), |run| {
        let mapper = map_fn(|line: &str, out| {
            barrier.wait();
            tracing::info!("from the mapper");
            out.emit(line, 1)
        });
        Job::map_only().map(run.input(&fixture.input_path)?, mapper).run(run).map(drop)
    })?;

    let log = fs::read_to_string(log_path)?;
    let spans = ["request:run{", ":step{", ":phase{", ":task{", "from the mapper"];
    let lines = log.lines().filter(|line| spans.iter().all(|it| line.contains(it)));
    assert_eq!(lines.count(), MAP_TASK_COUNT, "{log}");
    Ok(())
}
