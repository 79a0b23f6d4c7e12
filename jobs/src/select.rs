//! `mr select`.

use mr_runner::format::Batch;
use mr_runner::{
    Column, ColumnResolver, Emit, Input, Job, JsonCopier, Mapper, Result, Row, Run, TimeUnit,
};

use crate::derived_columns::{check_partition_times, find_known_names};
use crate::row_copy::RowCopyPlan;
use crate::text_records::{TextRecordFormat, set_default_format};

/// Copies a table's rows in their order, without a shuffle. The run's options filter them and
/// choose the format.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Select {
    /// The columns to keep, in this order; 'COL as NAME' renames one; may be repeated [default:
    /// all columns]
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    pub columns: Vec<String>,
}

impl Select {
    /// Runs the job as the run's result.
    pub fn run(&self, run: &Run, input: Input) -> Result {
        if !self.columns.is_empty() {
            return self.select_columns(run, input);
        }
        let input = input.configure(|options| options.union_by_name = true);
        let copy = RowCopyPlan::new(run, &input, input.selected_columns().is_none(), Run::columns)?;
        // Selecting every column by name aligns files that order their columns differently.
        let input = copy.require_columns(input.columns(&copy.sources));
        if copy.copies_json {
            let job = Job::map_only().map(input, JsonMapper::default());
            return job.name("select").run(run).map(drop);
        }
        copy_columns(run, input, copy.columns)
    }

    fn select_columns(&self, run: &Run, input: Input) -> Result {
        let pairs = self.resolve_aliases(run, &input)?;
        check_partition_times(run, &input, |name| {
            let is_named = |alias| Column::fold(alias) == Column::fold(name);
            pairs.iter().find(|(_, alias)| is_named(alias)).map(|(source, _)| *source)
        })?;
        let mut input = input.columns(pairs.iter().map(|(source, _)| *source));
        let mut columns = run.columns(&input)?;
        for (column, (_, name)) in columns.iter_mut().zip(&pairs) {
            column.name = (*name).to_owned();
        }
        if run.can_copy_json(&input)? {
            // The name of a partition directory is unescaped text.
            let names = run.options().write.partition_by.iter().map(String::as_str);
            let times = names.clone().filter_map(TimeUnit::split_suffix).map(|(source, _)| source);
            let partition_by = ColumnResolver::new(names.chain(times));
            let keys = pairs.iter().filter(|(_, name)| partition_by.contains(name));
            let keys = ColumnResolver::new(keys.map(|(source, _)| source));
            let sources = pairs.iter().map(|(source, _)| *source);
            input = input.verbatim_columns(sources.filter(|source| !keys.contains(source)));
        }
        copy_columns(run, input, columns)
    }

    /// Returns the input column and the output name for each of `self.columns`. `COL as NAME` is
    /// not split if the input has a column of that very name.
    fn resolve_aliases(&self, run: &Run, input: &Input) -> Result<Vec<(&str, &str)>> {
        let mut pairs: Vec<_> =
            self.columns.iter().map(|text| split_alias(text).unwrap_or((text, text))).collect();
        if self.columns.iter().all(|text| split_alias(text).is_none()) {
            return Ok(pairs);
        }
        let probe = input.clone().columns(pairs.iter().map(|(source, _)| *source));
        let known_names = find_known_names(run, &probe, &self.columns)?;
        for (pair, text) in pairs.iter_mut().zip(&self.columns) {
            if known_names.contains(text) {
                *pair = (text, text);
            }
        }
        Ok(pairs)
    }
}

/// Splits `text` at its last ` as `, in any letter case.
fn split_alias(text: &str) -> Option<(&str, &str)> {
    let index = text.to_ascii_lowercase().rfind(" as ")?;
    let (source, name) = (text[..index].trim(), text[index + " as ".len()..].trim());
    (!source.is_empty() && !name.is_empty()).then_some((source, name))
}

fn copy_columns(run: &Run, input: Input, columns: Vec<Column>) -> Result {
    let format = TextRecordFormat::from_input(&input, true);
    let job = Job::map_only().map(input, IdentityMapper).columns(columns);
    set_default_format(job, format).name("select").run(run).map(drop)
}

#[derive(Clone)]
struct IdentityMapper;

impl Mapper for IdentityMapper {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    #[inline(always)]
    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        out.output().row().copy(row, 0..row.len()).end()
    }

    fn map_batch(&mut self, batch: &Batch, out: &mut impl Emit<Self>) -> Result<bool> {
        out.output().try_write_batch(batch)
    }
}

/// Copies JSON records byte for byte.
#[derive(Clone, Default)]
struct JsonMapper(JsonCopier);

impl Mapper for JsonMapper {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    #[inline]
    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        out.output().write_json(self.0.copy_record(row)?)
    }
}
