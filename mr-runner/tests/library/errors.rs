//! The errors of an embedded run carry their position, source and remedies as data.

use std::fs;
use std::num::ParseIntError;
use std::path::Path;

use mr_runner::{Emit, Error, ErrorKind, Job, Mapper, Options, Report, Result, Setting, run};

use crate::build_options;

#[derive(serde::Deserialize)]
struct Sale {
    code: String,
    amount: i64,
}

#[derive(Clone)]
struct ParseCode;

impl Mapper for ParseCode {
    type In<'a> = Sale;
    type Key<'a> = u8;
    type Value<'a> = i64;

    fn map(&mut self, sale: Sale, out: &mut impl Emit<Self>) -> Result {
        out.emit(sale.code.parse().map_err(Error::from_source)?, sale.amount)
    }
}

fn run_job(options: Options, input: &Path, text: &str) -> Result<Report> {
    fs::write(input, text)?;
    run(options, |run| Job::map_only().map(run.input(input)?, ParseCode).run(run).map(drop))
}

#[test]
fn a_bad_record_has_its_position_and_remedy_at_every_split_size() -> Result {
    for (name, text, line, offset) in [
        ("a.csv", "code,amount\n1,5\n2,NA\n", 3, 16),
        ("a.jsonl", "{\"code\":1,\"amount\":5}\n{\"code\":2,\"amount\":\"NA\"}\n", 2, 22),
    ] {
        for split_size in 1..=text.len() as u64 {
            let directory = tempfile::tempdir()?;
            let input = directory.path().join(name);
            let options =
                Options { split_size: Some(split_size), ..build_options(directory.path()) };
            let error = run_job(options, &input, text).unwrap_err();
            let position = error.position();
            assert_eq!(position.file, Some(input));
            assert_eq!((position.line, position.offset), (Some(line), Some(offset)));
            assert_eq!(position.column.as_deref(), Some("amount"));
            assert_eq!(error.kind(), &ErrorKind::Failed);
            assert!(error.remedies().eq([&Setting::Null.set_to("NA")]), "{error}");
            assert!(error.to_string().ends_with("set `ReadOptions::nulls` to `NA`"), "{error}");
        }
    }
    Ok(())
}

#[test]
fn a_mappers_error_can_be_downcast_after_the_run() -> Result {
    let directory = tempfile::tempdir()?;
    let (options, input) = (build_options(directory.path()), directory.path().join("a.csv"));
    let error = run_job(options, &input, "code,amount\n1,5\n300,6\n").unwrap_err();
    assert_eq!(error.downcast_ref::<ParseIntError>(), "300".parse::<u8>().err().as_ref());
    assert_eq!(error.position().line, Some(3));
    Ok(())
}

#[test]
fn the_log_of_rejected_records_names_fields() -> Result {
    let directory = tempfile::tempdir()?;
    let options = Options { max_bad_records: 1, ..build_options(directory.path()) };
    run_job(options, &directory.path().join("a.csv"), "code,amount\n1,5\n2,NA\n")?;
    let log = fs::read_to_string(directory.path().join("out/_rejected.log"))?;
    assert!(log.contains("set `ReadOptions::nulls` to `NA`"), "{log}");
    Ok(())
}
