//! Kept rows store typed values as binary fields, and read back as stored record files do.

use std::path::Path;

use chrono::NaiveDate;
use mr_runner::testing::Test;
use mr_runner::{Input, Job, Result, Row, Run, map_fn, signature};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

const ROW_COUNT: u32 = 3000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reading {
    id: u32,
    offset: i8,
    total: u64,
    ratio: f64,
    level: f32,
    is_valid: bool,
    name: Option<String>,
    /// NULL in the first row, so that its column has no type.
    previous: Option<u32>,
    day: NaiveDate,
    price: Decimal,
    samples: Vec<i32>,
}

fn create_reading(id: u32) -> Reading {
    let ratios = [1.0, -0.0, 1e21, 1e-7, f64::INFINITY, f64::MIN_POSITIVE, f64::from(id) / 7.0];
    Reading {
        id,
        offset: id as i8,
        total: if id == ROW_COUNT / 2 { u64::MAX } else { u64::from(id) << 40 },
        ratio: ratios[id as usize % ratios.len()],
        level: id as f32 / 10.0,
        is_valid: id.is_multiple_of(2),
        name: (id % 5 != 1).then(|| "é".repeat(id as usize % 4)),
        previous: id.checked_sub(1),
        day: NaiveDate::from_num_days_from_ce_opt(730_000 + id as i32).unwrap(),
        price: Decimal::new(i64::from(id) * 10 - 500, 2),
        samples: (0..id as i32 % 3).collect(),
    }
}

/// Returns a job that writes all readings for each line of `input`.
fn create_writing_job(input: Input) -> Job<'static, mr_runner::MapOnly> {
    let write =
        map_fn(|_: &str, out| (0..ROW_COUNT).try_for_each(|id| out.emit(&(), create_reading(id))));
    Job::map_only().map(input, write)
}

/// Returns the kind and text of each field of `columns`, and how many rows had Arrow arrays.
fn read_fields(run: &Run, input: &Input, columns: &[&str]) -> Result<(Vec<String>, u64)> {
    let (input, mut rows) = (input.clone().columns(columns.to_vec()), Vec::new());
    input.visit_rows(|row| {
        rows.push(format!("{:?}", Vec::from_iter(row.fields())));
        true
    })?;
    Ok((rows, Job::map_only().map(input, ArrowRowCounter).keep(run)?.counters.get("arrow")))
}

#[derive(Clone)]
struct ArrowRowCounter;

impl mr_runner::Mapper for ArrowRowCounter {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, _: Row, _: &mut impl mr_runner::Emit<Self>) -> Result {
        Ok(())
    }

    fn map_batch(
        &mut self,
        batch: &mr_runner::format::Batch,
        out: &mut impl mr_runner::Emit<Self>,
    ) -> Result<bool> {
        out.count("arrow", batch.get_arrow_columns().map_or(0, |_| batch.len() as u64));
        Ok(true)
    }
}

/// Checks the rows that `keep_rows` makes of the stored output at `path` against that output.
fn compare_with_stored(
    path: &Path,
    binary_columns: &[&str],
    keep_rows: impl FnOnce(&Run, Input) -> Result<Input>,
) -> Result {
    let outcome = Test::new().file("line.txt", "\n").run(|run, inputs| {
        let (stored, kept) = (run.input(path)?, keep_rows(run, run.input(inputs.paths)?)?);
        assert_eq!(kept.read::<Reading>()?, Vec::from_iter((0..ROW_COUNT).map(create_reading)));
        let all_columns = run.columns(&stored)?;
        let names = Vec::from_iter(all_columns.iter().map(|column| column.name.as_str()));
        for columns in names.chunks(1).chain([&names[..], binary_columns]) {
            let (actual, arrow_count) = read_fields(run, &kept, columns)?;
            assert!(actual == read_fields(run, &stored, columns)?.0, "{columns:?}");
            // The first row of a file is text, so its block is read as cells.
            assert!(columns != binary_columns || arrow_count > u64::from(ROW_COUNT / 2));
        }
        let filter = "ratio = 1 and id >= 2990".parse()?;
        let filtered = kept.columns(["id"]).configure(|options| options.filter = filter);
        run.write_result(["id"], &filtered.read::<(u32,)>()?)
    })?;
    assert_eq!(outcome.lines()?, ["2996"]);
    Ok(())
}

fn store_readings(format: &str) -> Result<mr_runner::testing::Outcome> {
    let test = Test::new().file("line.txt", "\n");
    let test = test.configure(|options| options.write.format = Some(format.into()));
    test.run(|run, inputs| create_writing_job(run.input(inputs.paths)?).run(run))
}

#[test]
fn numbers_of_a_struct_stay_binary() -> Result {
    let columns = ["id", "offset", "ratio", "level", "is_valid", "name"];
    compare_with_stored(store_readings("records")?.path(), &columns, |run, line| {
        Ok(create_writing_job(line).keep(run)?.rows)
    })
}

#[test]
fn copied_parquet_columns_stay_binary() -> Result {
    let stored = store_readings("parquet")?;
    compare_with_stored(stored.path(), &["total", "name", "day", "price", "samples"], |run, _| {
        let copy = signature!(Row => (), ())
            .map_fn(|row, out| out.output().row().copy(row, 0..row.len()).end());
        Ok(Job::map_only().map(run.input(stored.path())?, copy).keep(run)?.rows)
    })
}
