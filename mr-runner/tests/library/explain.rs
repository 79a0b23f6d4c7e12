//! `Options::explain`, as `main` observes it.

use std::fs;

use mr_runner::{Emit, ErrorKind, Job, Mapper, Options, Result};

use crate::build_options;

#[derive(Clone)]
struct UnreachableMapper;

impl Mapper for UnreachableMapper {
    type In<'a> = &'a str;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, _: &str, _: &mut impl Emit<Self>) -> Result {
        panic!("a task ran under explain")
    }
}

#[test]
fn explain_stops_at_the_first_job_and_is_not_an_interruption() -> Result {
    let directory = tempfile::tempdir()?;
    let input_path = directory.path().join("in.txt");
    fs::write(&input_path, "line\n")?;
    let options = Options { explain: true, ..build_options(directory.path()) };
    let mut job_error = None;
    let report = mr_runner::run(options, |run| {
        let job = Job::map_only().map(run.input(&input_path)?, UnreachableMapper).name("first");
        let result = job.keep(run).map(drop);
        job_error = result.as_ref().err().map(|error| (error.kind().clone(), error.to_string()));
        result
    })?;

    let (kind, message) = job_error.expect("the job has no result");
    assert_ne!(kind, ErrorKind::Interrupted);
    assert!(message.starts_with("job first has no result"), "{message}");
    assert!(report.steps.is_empty());
    assert_eq!(fs::read_dir(directory.path())?.count(), 1, "only the input exists");
    Ok(())
}
