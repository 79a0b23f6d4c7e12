//! Parquet tables with given column types.

use mr_runner::{Column, Options, Type};
use proptest::collection::vec;
use proptest::prelude::*;

use super::oracle::{generate_float, generate_integer, generate_literal};
use crate::support::TestDirectory;

pub const INT: Type = Type::Int(64);
pub const FLOAT: Type = Type::Float(64);

/// A small budget with and without tiny splits.
pub const PLANS: [&str; 2] =
    ["--memory 40MiB --threads 1", "--memory 64MiB --threads 2 --split-size 200 --reducers 3"];

pub fn get_timestamp_type(digits: u8) -> Type {
    Type::Timestamp { digits, utc: false }
}

/// Writes `csv`, which has a header and no quotes, as a Parquet file in the directory `name`.
pub fn write_parquet(directory: &TestDirectory, name: &str, types: &[Type], csv: &str) {
    let mut lines = csv.lines().map(|line| line.split(','));
    let columns = lines.next().unwrap().zip(types).map(|(name, &it)| Column::new(name, it));
    let rows: Vec<Vec<_>> =
        lines.map(|line| line.map(|text| (!text.is_empty()).then_some(text)).collect()).collect();
    let mut options =
        Options { output: Some(directory.path(name)), quiet: true, ..Options::default() };
    options.write.format = Some("parquet".into());
    mr_runner::run(options, |run| run.write_result(columns, &rows)).unwrap();
}

/// Returns the column types of a Parquet output.
pub fn read_types(directory: &TestDirectory, name: &str) -> Vec<Type> {
    let types = std::cell::RefCell::new(Vec::new());
    let read_columns = |run: &mr_runner::Run| {
        let columns = run.columns(&run.input([directory.path(name)])?)?;
        types.borrow_mut().extend(columns.iter().map(|column| column.data_type));
        Ok(())
    };
    mr_runner::run(Options { quiet: true, ..Options::default() }, read_columns).unwrap();
    types.into_inner()
}

/// The text of the numbers in four files: of integers, floats, decimals and JSON.
pub fn generate_number_files() -> impl Strategy<Value = [Vec<String>; 4]> {
    let decimal = (generate_integer(), 0..4).prop_map(|(units, scale)| format!("{units}e-{scale}"));
    let files = (
        vec(generate_integer().prop_map(|integer| integer.to_string()), 40),
        vec(generate_float().prop_map(|float| format!("{float:e}")), 40),
        vec(decimal, 40),
        vec(generate_literal(), 40),
    );
    files.prop_map(Into::into)
}

/// Writes `files` below `t/` with the columns `k` and `id`. Returns the keys, indexed by `id`.
pub fn write_number_files(directory: &TestDirectory, files: &[Vec<String>; 4]) -> Vec<String> {
    let types = [INT, FLOAT, Type::Decimal { precision: 30, scale: 3 }];
    let mut ids = 0..;
    for (index, data_type) in types.into_iter().enumerate() {
        let rows = files[index].iter().zip(&mut ids).map(|(key, id)| format!("{key},{id}\n"));
        let csv = format!("k,id\n{}", rows.collect::<String>());
        write_parquet(directory, &format!("t/{index}"), &[data_type, INT], &csv);
    }
    let rows = files[3].iter().zip(ids).map(|(key, id)| format!("{{\"k\":{key},\"id\":{id}}}\n"));
    directory.write("t/3/numbers.jsonl", rows.collect::<String>());
    files.concat()
}
