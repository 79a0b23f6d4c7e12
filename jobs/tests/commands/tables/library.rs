//! Programs that add serde rows to a table.

use mr_runner::{Emit, Job, Mapper, Options, Result, Row};
use serde::Serialize;

use crate::support::{TestDirectory, assert_mentions};

#[derive(Serialize)]
struct Amount<T> {
    amount: T,
}

/// Writes the given float, or else an integer.
#[derive(Clone)]
struct AmountMapper(Option<f64>);

impl Mapper for AmountMapper {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, _: Row, out: &mut impl Emit<Self>) -> Result {
        match self.0 {
            Some(amount) => out.output().write(&Amount { amount }),
            None => out.output().write(&Amount { amount: 10_i64 }),
        }
    }
}

#[test]
#[cfg(feature = "parquet")]
fn serde_rows_of_run_to_take_the_types_of_their_table() {
    let directory = TestDirectory::with(&[("in.csv", "id\n1\n")]);
    let write_days = |table: &str, days: &[(u8, Option<f64>)]| {
        let result = mr_runner::run(Options { quiet: true, ..Options::default() }, |run| {
            days.iter().try_for_each(|&(day, amount)| {
                let input = run.input([directory.path("in.csv")])?;
                let job = Job::map_only().map(input, AmountMapper(amount));
                let output = directory.path(&format!("{table}/day={day}"));
                job.output_format(mr_runner::output_format("parquet")?)
                    .run_to(run, output)
                    .map(drop)
            })
        });
        result.map(drop).map_err(|error| error.to_string())
    };
    write_days("doubles", &[(1, Some(1.49))]).unwrap();
    write_days("doubles", &[(2, None)]).unwrap();
    assert_eq!(super::read_schema(&directory, "doubles/day=2"), "amount DOUBLE");

    write_days("integers", &[(1, None)]).unwrap();
    assert_mentions(&write_days("integers", &[(2, Some(1.49))]).unwrap_err(), &["BIGINT", "1.49"]);
    let error = write_days("mixed", &[(1, None), (2, Some(1.49))]).unwrap_err();
    assert_mentions(&error, &["partitions of one table"]);
    for partition in ["integers/day=2", "mixed/day=1", "mixed/day=2"] {
        assert!(!directory.path(partition).exists(), "{partition}");
    }
}

#[test]
fn a_job_with_named_outputs_cannot_append() {
    let directory = TestDirectory::with(&[("in.csv", "id\n1\n")]);
    let output = Some(directory.path("t"));
    let options = Options { output, append: true, quiet: true, ..Options::default() };
    let result = mr_runner::run(options, |run| {
        let job = Job::map_only().map(run.input([directory.path("in.csv")])?, AmountMapper(None));
        job.named_output("errors").run(run).map(drop)
    });
    assert_mentions(&result.unwrap_err().to_string(), &["named outputs supports neither"]);
}
