//! Finds the input record of a value that the output could not hold.
//!
//! A writer converts whole columns, possibly after a shuffle, so it does not know where a value came
//! from. The inputs are searched only after such a failure.

use mr_core::format::Split;
use mr_core::{Batch, Buffer, ColumnResolver, Error, InputPosition, Result, Row, ValueRef};

use crate::plan::input::Input;
use crate::runtime::context::RunContext;
use crate::sys::signals;
use crate::sys::threads::map_in_parallel;
use crate::task::definition::JobDefinition;

/// Prefixes `error` with the first position of its [value](Error::get_output_value) in the inputs
/// of `job`. The error is unchanged if it has none, or if the job computed the value.
pub fn add_value_position(error: Error, job: &JobDefinition, context: &RunContext) -> Error {
    let (Some(text), Some(column)) = (error.get_output_value(), &error.position().column) else {
        return error;
    };
    let Ok(budget) = context.pool.compute_driver_budget() else { return error };
    let inputs = job.sources.iter().map(|source| &source.input);
    let files: Vec<_> =
        inputs.flat_map(|input| (0..input.files.len()).map(move |file| (input, file))).collect();
    // An error ends the search, so it carries the result. An unreadable file has no result.
    let result = map_in_parallel(budget.threads, &files, |&(input, file)| {
        match search_file(input, file, budget.record_limit, column, text) {
            Ok(Some(position)) => Err(error.clone().at(position)),
            _ => Ok(()),
        }
    });
    result.err().unwrap_or(error)
}

/// Searches the column `name`, or all columns if the file has none of that name.
fn search_file(
    input: &Input,
    file: usize,
    record_limit: usize,
    name: &str,
    text: &[u8],
) -> Result<Option<InputPosition>> {
    let (mut scan, mut batch) = (input.open_as_rows(file, record_limit)?, Batch::default());
    let file = &input.files[file];
    scan.select(Split { start: 0, end: file.len, exact: false })?;
    while scan.read(&mut batch)? {
        signals::check()?;
        let named = ColumnResolver::from_columns(batch.columns()).find(name);
        let indices = named.map_or(0..batch.columns().len(), |index| index..index + 1);
        for (index, column) in indices.clone().zip(&batch.columns()[indices]) {
            // A job may have converted the value to another unit or scale.
            let (mut expected, mut actual) = (Buffer::default(), Buffer::default());
            ValueRef::Text(text).encode_key(column.data_type, &mut expected);
            let has_value = |row: &Row| {
                actual.clear();
                row.value(index).encode_key(column.data_type, &mut actual);
                *actual == *expected || row.field(index).get() == Some(text)
            };
            if let Some(row) = batch.rows().find(has_value) {
                let position = scan.locate(row.offset());
                return Ok(Some(position.with_file(&file.name).with_column(&column.name)));
            }
        }
    }
    Ok(None)
}
