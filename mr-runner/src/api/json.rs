//! Tells a job whether it can copy JSON records instead of reading their columns.

use mr_core::format::get_output_format;
use mr_core::output::Encoding;
use mr_core::{Result, Shape};

use super::run::Run;
use crate::plan::input::Input;

impl Run {
    /// Whether all files of `input` are JSON. Listing all its [columns](Self::columns) then reads
    /// all its records.
    pub fn is_json(&self, input: &Input) -> Result<bool> {
        if !input.may_be_json() {
            return Ok(false);
        }
        let request = input.request(Shape::Any, input.record_limit);
        input.register_columns(&request);
        self.remember(|| {
            let resolution = input.resolve_files(&request, input.thread_count)?;
            let mut files = input.files.iter().enumerate();
            Ok(files
                .all(|(index, file)| file.len == 0 || resolution.get(index).format() == "jsonl"))
        })
    }

    /// Whether a [`JsonCopier`](crate::JsonCopier) can copy the records of `input` to the run's
    /// result: the input is JSON, no reading option changes its values, and the result is JSON
    /// Lines. It assumes a job whose first input is `input`, and which sets no format.
    pub fn can_copy_json(&self, input: &Input) -> Result<bool> {
        let format = self.options().write.format.as_deref().unwrap_or("jsonl");
        Ok(get_output_format(format)?.encoding() == Encoding::Json
            && input.options.nulls.is_empty()
            && input.options.schema.columns().is_empty()
            && self.is_json(input)?)
    }
}
