//! Copies whole rows to the run's result, for `mr select`, `mr sort` and `mr top`.

use mr_runner::{
    Buffer, Column, ColumnResolver, Input, Job, JsonCopier, Output, Result, Row, Run, TimeUnit,
};

use crate::derived_columns::{DerivedColumns, check_partition_times};
use crate::text_records::{TextRecordFormat, set_default_format};

/// The columns that a job reads and writes to copy the rows of an input.
pub struct RowCopyPlan {
    /// Whether records are copied as JSON text. There are then no `columns`.
    pub copies_json: bool,
    /// The output's columns.
    pub columns: Vec<Column>,
    /// The input column of each of `columns`.
    pub sources: Vec<String>,
    partition_columns: DerivedColumns,
}

impl RowCopyPlan {
    /// Plans a copy of the columns that `list_columns` returns, or of JSON text if `allows_json`.
    pub fn new(
        run: &Run,
        input: &Input,
        allows_json: bool,
        list_columns: fn(&Run, &Input) -> Result<Vec<Column>>,
    ) -> Result<Self> {
        let can_copy_json = allows_json && run.can_copy_json(input)?;
        let partition_columns =
            DerivedColumns::resolve(run, input, &run.options().write.partition_by)?;
        // Only declared columns tell every task that `ts:day` is the name of a member.
        let has_suffix = |name: &String| TimeUnit::split_suffix(name).is_some();
        let copies_json = can_copy_json && !partition_columns.sources.iter().any(has_suffix);
        let columns = if copies_json { Vec::new() } else { list_columns(run, input)? };
        let sources = columns.iter().map(|column| column.name.clone()).collect();
        let mut plan = Self { copies_json, columns, sources, partition_columns };
        plan.append_partition_paths(run, input)?;
        Ok(plan)
    }

    /// Appends the paths into the columns that `--partition-by` names.
    fn append_partition_paths(&mut self, run: &Run, input: &Input) -> Result {
        let resolver = ColumnResolver::from_columns(&self.columns);
        let DerivedColumns { sources, units, .. } = &self.partition_columns;
        for (name, unit) in sources.iter().zip(units) {
            if is_path(name, &resolver) {
                let mut columns = run.columns(&input.clone().columns([name]))?;
                // Under its derived name, the output truncates the column and does not store it.
                if let (Some(unit), [column]) = (unit, &mut columns[..]) {
                    column.name = unit.format_name(name);
                }
                self.columns.extend(columns);
                self.sources.push(name.clone());
            }
        }
        Ok(())
    }

    /// Requires the partition columns, which a copy of JSON text does not select.
    pub fn require_columns(&self, input: Input) -> Input {
        match self.copies_json {
            true => input.require_columns(&self.partition_columns.sources),
            false => input,
        }
    }

    /// Selects the columns that a [`RowEncoder`] reads, and then `key_columns`.
    pub fn select_columns<'a>(
        &'a self,
        input: Input,
        key_columns: impl IntoIterator<Item = &'a String>,
    ) -> Input {
        let times = self.partition_columns.iter_times().map(|(source, _)| source);
        self.require_columns(input.columns(self.sources.iter().chain(times).chain(key_columns)))
    }

    /// Creates the encoder of rows that have the [selected](Self::select_columns) columns.
    pub fn create_encoder(&self) -> RowEncoder {
        RowEncoder {
            column_count: self.columns.len(),
            time_units: self.partition_columns.iter_times().map(|(_, unit)| unit).collect(),
            copier: self.copies_json.then(JsonCopier::default),
            row: Buffer::default(),
        }
    }

    /// Declares the output of `job`, which reorders the rows of `input`.
    pub fn declare_output<'j, R>(&self, job: Job<'j, R>, input: &Input) -> Job<'j, R> {
        let job = if self.copies_json { job } else { job.columns(self.columns.clone()) };
        set_default_format(job, TextRecordFormat::from_input(input, false))
    }
}

/// Whether `name` is a path into one of the columns of `resolver`.
fn is_path(name: &str, resolver: &ColumnResolver) -> bool {
    !resolver.contains(name)
        && name.match_indices('.').any(|(len, _)| resolver.contains(&name[..len]))
}

/// Appends to all `columns` of a join's `input` the paths into them that `--partition-by` reads.
pub fn append_partition_paths(
    run: &Run,
    input: &Input,
    mut columns: Vec<Column>,
) -> Result<Vec<Column>> {
    let mut resolver = ColumnResolver::from_columns(&columns);
    check_partition_times(run, input, |name| {
        (resolver.contains(name) || is_path(name, &resolver)).then_some(name)
    })?;
    for name in &run.options().write.partition_by {
        let path = TimeUnit::split_suffix(name).map_or(&**name, |(source, _)| source);
        if is_path(path, &resolver) {
            columns.extend(run.columns(&input.clone().columns([path]))?);
            resolver.push(path);
        }
    }
    Ok(columns)
}

/// Encodes rows in a mapper, so that the reducer only copies them with [`write_row`].
#[derive(Clone)]
pub struct RowEncoder {
    /// The number of leading fields that are written.
    column_count: usize,
    /// The units of the partition times, which are the next fields.
    time_units: Vec<TimeUnit>,
    /// Set if the row is a whole JSON record instead.
    copier: Option<JsonCopier>,
    row: Buffer,
}

impl RowEncoder {
    /// Returns the index of the field after those that it reads.
    pub fn get_field_count(&self) -> usize {
        self.column_count + self.time_units.len()
    }

    /// Rejects a row whose partition time is invalid, which a reducer could not do.
    #[inline(always)]
    pub fn check_row(&self, row: Row) -> Result {
        for (index, unit) in (self.column_count..).zip(&self.time_units) {
            unit.truncate(row.value(index))
                .map_err(|it| it.in_column(&row.columns()[index].name))?;
        }
        Ok(())
    }

    /// Returns `row` in the encoding of `output`.
    #[inline(always)]
    pub fn encode<'a>(&'a mut self, row: Row<'a>, output: &Output) -> Result<&'a [u8]> {
        if let Some(copier) = &mut self.copier {
            return copier.copy_record(row);
        }
        self.row.clear();
        output.encoder().encode_row(row, 0..self.column_count, 0, &mut self.row)?;
        Ok(&self.row)
    }
}

/// Writes a row that a [`RowEncoder`] has encoded.
#[inline(always)]
pub fn write_row(row: &[u8], is_json: bool, out: &mut Output) -> Result {
    if is_json { out.write_json(row) } else { out.write_encoded(&[row]) }
}
