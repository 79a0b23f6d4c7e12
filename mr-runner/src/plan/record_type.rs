//! Checks that the rows of an earlier step fit the type as which a later one reads them.

use mr_core::format::Split;
use mr_core::{Batch, Error, ErrorKind, Record, Result, Row, Shape};

use super::input::{BadRecordPolicy, Input};

/// The check reads the first batch of this many evenly spaced files.
const MAX_SAMPLED_FILES: usize = 4;

/// A [`Record`] type, erased.
#[derive(Clone, Copy)]
pub struct RecordType {
    name: &'static str,
    check_row: fn(Row) -> Result,
}

impl RecordType {
    /// `check_row` must call [`Record::check_row`] of `T`, which exists for only one lifetime here.
    pub(crate) fn new<'a, T: Record<'a>>(check_row: fn(Row) -> Result) -> Self {
        Self { name: std::any::type_name::<T>(), check_row }
    }
}

impl Input {
    /// Records the type of the input's reader, unless an operator has set the one that it reads.
    pub(crate) fn with_record_type(mut self, record_type: Option<RecordType>) -> Self {
        if self.shape.is_none() {
            self.record_type = record_type;
        }
        self
    }

    /// Fails if this is the result of an earlier step, and its first rows cannot be read as its
    /// record type. Up to `max_bad_records` of them may be unreadable, unless all are.
    pub(crate) fn check_record_type(&self, shape: Shape, max_bad_records: u64) -> Result {
        let Some(record_type) = self.record_type.filter(|_| self.producer.is_some()) else {
            return Ok(());
        };
        let max_bad_records = match self.bad_record_policy {
            BadRecordPolicy::Report => max_bad_records,
            BadRecordPolicy::Ignore => u64::MAX,
        };
        self.check_first_rows(record_type, shape, max_bad_records)
            .map_err(|error| self.add_producer_context(error))
    }

    fn check_first_rows(&self, record_type: RecordType, shape: Shape, max_bad: u64) -> Result {
        let (request, mut batch) = (self.request(shape, self.record_limit), Batch::default());
        self.check_columns(&request)?;
        let (mut row_count, mut bad_count, mut first_error) = (0, 0, None);
        let file_step = self.files.len().div_ceil(MAX_SAMPLED_FILES).max(1);
        for (index, file) in self.files.iter().enumerate().step_by(file_step) {
            let mut scan = self.open(index, &request)?;
            scan.select(Split { start: 0, end: file.len, exact: false })?;
            // The task that reads the file reports its errors, and may have a higher record limit.
            if !scan.read(&mut batch).unwrap_or(false) {
                continue;
            }
            row_count += batch.len() as u64;
            for error in batch.rows().filter_map(|row| (record_type.check_row)(row).err()) {
                if *error.kind() != ErrorKind::BadRecord {
                    return Err(error);
                }
                bad_count += 1;
                first_error.get_or_insert(error);
            }
        }
        match first_error.filter(|_| bad_count > max_bad || bad_count == row_count) {
            Some(error) => Err(error.with_kind(ErrorKind::Failed)),
            None => Ok(()),
        }
    }

    /// If this is the result of an earlier step, names that step and the record type in `error`.
    pub(crate) fn add_producer_context(&self, error: Error) -> Error {
        let Some((producer, record_type)) = self.producer.as_ref().zip(self.record_type) else {
            return error;
        };
        let output = match &*producer.output_name {
            "" => "rows".to_owned(),
            name => format!("output {name}"),
        };
        let row_type =
            producer.row_type.as_ref().map_or_default(|it| format!(", written as `{it}`,"));
        let (job, name) = (&producer.job_name, record_type.name);
        error.context(format!("cannot read the {output} of the job {job}{row_type} as `{name}`"))
    }
}
