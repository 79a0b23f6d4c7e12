//! Resolves names such as `ts:day`, in `--by` and `--partition-by`, against the columns of an input.

use std::sync::OnceLock;

use mr_runner::{Column, ColumnResolver, Input, Result, Run, TimeUnit};

use crate::time::require_epoch_seconds;

/// The number of JSON records that are searched for a key such as `ts:day`.
const SEARCHED_RECORD_COUNT: usize = 10_000;

/// Columns of an input, some of which are truncated to a unit of time.
#[derive(Clone, Default)]
pub struct DerivedColumns {
    /// The input column of each name.
    pub sources: Vec<String>,
    /// The unit of each name that truncates its source.
    pub units: Vec<Option<TimeUnit>>,
    is_bucketed: OnceLock<bool>,
}

impl DerivedColumns {
    /// `ts:day` is the column of that very name, or else `ts` truncated, or else the column `ts_day`.
    pub fn resolve(run: &Run, input: &Input, names: &[String]) -> Result<Self> {
        let mut columns =
            Self { sources: names.to_vec(), units: vec![None; names.len()], ..Self::default() };
        let suffixed = names.iter().enumerate();
        let suffixed =
            suffixed.filter_map(|(index, it)| Some((index, TimeUnit::split_suffix(it)?)));
        for (index, (source, unit)) in suffixed {
            let derived_name = unit.format_name(source);
            let candidates = [&names[index], source, &derived_name].map(str::to_owned);
            let known_names = find_known_names(run, &input.clone().columns([source]), &candidates)?;
            if known_names.contains(&names[index]) {
                continue;
            }
            if known_names.contains(&derived_name) && !known_names.contains(source) {
                columns.sources[index] = derived_name;
                continue;
            }
            (columns.sources[index], columns.units[index]) = (source.to_owned(), Some(unit));
            if known_names.contains(source) {
                let advise = |_: &str| format!("{} needs such times in ISO 8601", names[index]);
                let times = input.clone().columns([source]);
                run.remember(|| require_epoch_seconds(&times, 0, source, advise))?;
            }
        }
        Ok(columns)
    }

    /// Iterates over the source and the unit of each truncated column.
    pub fn iter_times(&self) -> impl Iterator<Item = (&String, TimeUnit)> {
        self.sources.iter().zip(&self.units).filter_map(|(source, unit)| Some((source, (*unit)?)))
    }

    /// Gives the leading `columns`, which describe the sources, their derived names and types.
    pub fn derive_columns(&self, columns: &mut [Column]) {
        for (column, unit) in columns.iter_mut().zip(&self.units) {
            if let Some(unit) = unit {
                *column = unit.derive_column(column);
            }
        }
    }

    /// Whether `input` is bucketed by these columns.
    pub fn are_buckets_of(&self, run: &Run, input: &Input) -> Result<bool> {
        let is_bucketed = !self.sources.is_empty()
            && self.iter_times().next().is_none()
            && input.is_bucketed_by(run, &self.sources)?;
        Ok(*self.is_bucketed.get_or_init(|| is_bucketed))
    }

    /// Whether [`are_buckets_of`](Self::are_buckets_of) has found the input to be bucketed.
    pub fn is_bucketed(&self) -> bool {
        self.is_bucketed.get() == Some(&true)
    }
}

/// Fails if `--partition-by` truncates a column of `input` whose numbers could be dates as well as
/// epoch seconds. `get_source` maps the name of an output column to that of its input column.
pub fn check_partition_times<'r>(
    run: &'r Run,
    input: &Input,
    get_source: impl Fn(&'r str) -> Option<&'r str>,
) -> Result {
    let rename = |name: &'r String| {
        let (column, _) = TimeUnit::split_suffix(name)?;
        Some(format!("{}{}", get_source(column)?, &name[column.len()..]))
    };
    let names = Vec::from_iter(run.options().write.partition_by.iter().filter_map(rename));
    DerivedColumns::resolve(run, input, &names).map(drop)
}

/// Returns names of the columns of `input`, which include those of `candidates` that it has. Its
/// selected columns identify the header, and need not exist.
pub fn find_known_names(run: &Run, input: &Input, candidates: &[String]) -> Result<ColumnResolver> {
    let probe = input.clone().configure(|options| {
        (options.filter, options.union_by_name) = (Default::default(), true);
    });
    Ok(ColumnResolver::new(match run.is_json(&probe)? {
        true => run.remember(|| find_json_keys(probe, candidates))?,
        false => run.all_columns(&probe)?.into_iter().map(|column| column.name).collect(),
    }))
}

/// Returns those of `names` that have a value in the first records of a JSON input.
fn find_json_keys(input: Input, names: &[String]) -> Result<Vec<String>> {
    let (mut is_present, mut record_count) = (vec![false; names.len()], 0);
    input.columns(names).verbatim_columns(names).visit_rows(|row| {
        for (is_present, field) in is_present.iter_mut().zip(row.fields()) {
            *is_present |= field.get().is_some();
        }
        record_count += 1;
        record_count < SEARCHED_RECORD_COUNT
    })?;
    Ok(names.iter().zip(is_present).filter(|(_, it)| *it).map(|(name, _)| name.clone()).collect())
}
