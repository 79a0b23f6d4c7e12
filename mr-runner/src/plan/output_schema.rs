//! Predicts the types of a columnar output's undeclared columns from the first rows of the input.

use mr_core::format::Split;
use mr_core::output::{Layout, SchemaInference};
use mr_core::{Batch, Column, Result, Shape};

use super::input::{Input, JobInput};
use crate::sink::inferring_sink::OutputSchemas;

/// The sample is the first batches of evenly spaced files. It does not depend on the thread count.
const MAX_SAMPLED_FILES: usize = 8;
const MAX_SAMPLED_BATCHES: usize = 8;

/// Returns the declared columns of each columnar output of `layout`, each with a sample of the
/// column of the same name in `sources`. A wrong prediction costs a rerun of tasks, and never
/// changes a value.
pub fn sample_output_schemas(layout: &Layout, sources: &[JobInput]) -> Result<OutputSchemas> {
    let mut schemas = OutputSchemas::default();
    for (name, layout) in layout.iter_outputs() {
        let columns = layout.columns.as_deref().unwrap_or_default();
        if !layout.format.is_columnar() || columns.is_empty() {
            continue;
        }
        let columns = layout.table_columns.sort_columns(&layout.get_data_columns(columns)?);
        let mut schema = SchemaInference::new(&columns);
        if columns.iter().any(|column| column.data_type.is_incomplete()) {
            // The files of an intermediate result depend on the thread count.
            let has_stable_rows =
                |it: &&JobInput| it.shape != Shape::Line && !it.input.is_intermediate;
            for JobInput { input, .. } in sources.iter().filter(has_stable_rows) {
                sample_input(input, &columns, &mut schema);
            }
        }
        schemas.by_output.insert(name.to_owned(), schema);
    }
    Ok(schemas)
}

fn sample_input(input: &Input, columns: &[Column], schema: &mut SchemaInference) {
    let input = input.clone().columns(columns.iter().map(|column| &column.name));
    let input = input.configure(|options| options.union_by_name = true);
    let file_count = input.files.len();
    let batch_count = MAX_SAMPLED_BATCHES / file_count.clamp(1, MAX_SAMPLED_FILES);
    let mut batch = Batch::default();
    let mut sample_file = |index: usize| -> Result {
        let mut scan = input.open_as_rows(index, input.record_limit)?;
        scan.select(Split { start: 0, end: input.files[index].len, exact: false })?;
        for _ in 0..batch_count {
            if scan.read(&mut batch)? {
                schema.observe_batch(&batch);
            }
        }
        Ok(())
    };
    for index in (0..file_count).step_by(file_count.div_ceil(MAX_SAMPLED_FILES).max(1)) {
        // The task that reads the file reports its errors.
        _ = sample_file(index);
    }
}
