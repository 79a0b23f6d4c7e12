//! An embedded run reuses only the work that was done under its key.

use std::path::Path;

use mr_runner::{Emit, Error, Job, Mapper, Options, Report, Result, run};

use crate::{build_options, read_output};

#[derive(Clone)]
struct Multiply(u64);

impl Mapper for Multiply {
    type In<'a> = &'a str;
    type Key<'a> = ();
    type Value<'a> = u64;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        out.emit((), line.parse::<u64>()? * self.0)
    }
}

/// Runs a request's job, and then ends with `outcome`.
fn serve_request(directory: &Path, factor: u64, outcome: Result) -> Result<Report> {
    let resume_key = Some(format!("factor={factor}"));
    run(Options { resume: true, resume_key, ..build_options(directory) }, |run| {
        let input = run.input([directory.join("in.txt")])?;
        Job::map_only().map(input, Multiply(factor)).run(run)?;
        outcome
    })
}

#[test]
fn work_is_resumed_only_under_the_same_key() -> Result {
    for (factor, is_resumed, expected) in [(2, true, "14\n"), (3, false, "21\n")] {
        let directory = tempfile::tempdir()?;
        std::fs::write(directory.path().join("in.txt"), "7\n")?;
        serve_request(directory.path(), 2, Err(Error::new("cancelled"))).unwrap_err();
        let report = serve_request(directory.path(), factor, Ok(()))?;
        assert_eq!(report.steps[0].resumed, is_resumed);
        assert_eq!(read_output(directory.path())?, expected);
    }
    Ok(())
}

#[test]
fn resumed_run_writes_its_own_in_memory_rows() -> Result {
    let directory = tempfile::tempdir()?;
    let write_row = |value: u64, outcome: Result| {
        let resume_key = Some("key".to_owned());
        run(Options { resume: true, resume_key, ..build_options(directory.path()) }, |run| {
            run.write_result(["n"], &[value]).and(outcome)
        })
    };
    write_row(1, Err(Error::new("cancelled"))).unwrap_err();
    write_row(2, Ok(()))?;
    assert_eq!(read_output(directory.path())?, "n\n2\n");
    Ok(())
}
