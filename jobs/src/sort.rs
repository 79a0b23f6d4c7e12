//! `mr sort`.

use mr_runner::key::Encoded;
use mr_runner::{
    Buffer, Emit, Input, Job, Mapper, Output, Reducer, Result, Row, Run, SortColumn, Task, Values,
};

use crate::key_type::Comparison;
use crate::row_copy::{RowCopyPlan, RowEncoder, write_row};
use crate::sort_key::{ResolvedSortKey, SortKey, SortKeyEncoder};
use crate::strip_bom;
use crate::text_records::TextRecordFormat;

/// Sorts lines by their bytes, or a table's rows by columns. The parts, in name order, are sorted
/// as a whole.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Sort {
    /// A column to sort by: typed values by value and text by its bytes, unless :num or :text is
    /// added; may be repeated [default: all columns]
    #[arg(long = "key", value_name = "COL[:num|:text][:desc]")]
    pub keys: Vec<SortKey>,
    /// Keep only the first row of each key
    #[arg(long)]
    pub unique: bool,
}

impl Sort {
    /// Runs the job as the run's result.
    pub fn run(&self, run: &Run, input: Input) -> Result {
        let max_rows_per_key = if self.unique { 1 } else { usize::MAX };
        let record_format = TextRecordFormat::from_input(&input, false);
        if self.keys.is_empty() && !input.is_table() && record_format.is_none() {
            let lines = input.configure(|options| _ = options.format.get_or_insert("lines".into()));
            let column = ResolvedSortKey {
                column: "line".to_owned(),
                comparison: Comparison::Text,
                descending: false,
            };
            let (job, order) =
                (Job::new(LineReducer { max_rows_per_key }), [SortColumn::from(&column)]);
            let job = match lines.is_sorted_by(run, &order)? {
                true => job.map_sorted(lines, LineMapper),
                false => job.map(lines, LineMapper),
            };
            return job.sorted_by(order).name("sort").run(run).map(drop);
        }

        let input = input.configure(|options| options.union_by_name = true);
        let keys: Vec<_> = self.keys.iter().map(ResolvedSortKey::from).collect();
        let input = input.columns(keys.iter().map(|key| &key.column));
        let copy = RowCopyPlan::new(run, &input, true, Run::all_columns)?;
        // The key columns are selected again after the row, so that the reader resolves their
        // names. Without `--key`, the selected columns are the key.
        let key_columns = match self.keys.is_empty() && copy.copies_json {
            true => run.all_columns(&input)?.into_iter().map(|column| column.name).collect(),
            false => Vec::from_iter(keys.iter().map(|key| key.column.clone())),
        };
        let input = copy.select_columns(input, &key_columns);
        let all_columns = match copy.copies_json {
            true => &key_columns,
            false => input.selected_columns().unwrap_or_default(),
        };
        let all_column_keys = all_columns
            .iter()
            .map(|column| ResolvedSortKey { column: column.clone(), ..Default::default() });
        let keys = if keys.is_empty() { all_column_keys.collect() } else { keys };
        let input =
            input.payload_columns(if self.keys.is_empty() { 0 } else { copy.columns.len() });
        let rows = RowMapper {
            key_encoder: SortKeyEncoder::new(run, &input, &copy.columns, &keys)?,
            row_encoder: copy.create_encoder(),
            unique: self.unique,
            key_suffix: 0,
            key: Buffer::default(),
        };
        let job = Job::new(RowReducer { max_rows_per_key, copies_json: copy.copies_json });
        let job = copy.declare_output(job, &input);
        let order = Vec::from_iter(keys.iter().map(SortColumn::from));
        let job = match input.is_sorted_by(run, &order)? {
            true => job.map_sorted(input, rows),
            false => job.map(input, rows),
        };
        job.sorted_by(order).name("sort").run(run).map(drop)
    }
}

#[derive(Clone)]
struct LineMapper;

impl Mapper for LineMapper {
    type In<'a> = Row<'a>;
    type Key<'a> = &'a [u8];
    type Value<'a> = ();

    fn map(&mut self, line: Row, out: &mut impl Emit<Self>) -> Result {
        out.emit(strip_bom(line.raw()), ())
    }
}

#[derive(Clone)]
struct LineReducer {
    max_rows_per_key: usize,
}

impl Reducer for LineReducer {
    type Key<'a> = &'a [u8];
    type Value<'a> = ();

    fn reduce(&mut self, line: &[u8], values: Values<Self>, out: &mut Output) -> Result {
        values.take(self.max_rows_per_key).try_for_each(|()| out.write(&line))
    }
}

/// Emits each row under its sort key, already in the output's encoding.
#[derive(Clone)]
struct RowMapper {
    key_encoder: SortKeyEncoder,
    row_encoder: RowEncoder,
    unique: bool,
    /// The task's position in the input, scaled to a byte. As the last byte of each key, it keeps
    /// the sort stable and lets a frequent key span several reducers.
    key_suffix: u8,
    key: Buffer,
}

impl Mapper for RowMapper {
    type In<'a> = Row<'a>;
    type Key<'a> = Encoded<'a>;
    type Value<'a> = &'a [u8];

    fn start(&mut self, task: &Task) -> Result {
        self.key_suffix = if self.unique { 0 } else { (task.index * 256 / task.count) as u8 };
        Ok(())
    }

    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        // The row is encoded before the key: reading it back immediately would cause a
        // store-forwarding stall.
        self.row_encoder.check_row(row)?;
        let value = self.row_encoder.encode(row, out.output())?;
        self.key.clear();
        self.key_encoder.encode(row, &mut self.key)?;
        self.key.push(self.key_suffix);
        out.emit(Encoded(&self.key), value)
    }
}

#[derive(Clone)]
struct RowReducer {
    max_rows_per_key: usize,
    /// Whether each value is a whole JSON record.
    copies_json: bool,
}

impl Reducer for RowReducer {
    type Key<'a> = Encoded<'a>;
    type Value<'a> = &'a [u8];

    fn reduce(&mut self, _: Encoded, mut rows: Values<Self>, out: &mut Output) -> Result {
        for _ in 0..self.max_rows_per_key {
            let Some(row) = Values::next(&mut rows) else { break };
            write_row(row, self.copies_json, out)?;
        }
        Ok(())
    }
}
