//! `mr top`.
//!
//! A secondary sort, of which the reducer reads each group's first values. The mapper drops a row
//! as soon as enough rows of its group precede it, and emits only the candidates that remain.

mod candidate;
mod mapper;
mod table;

use mapper::TopMapper;
use mr_runner::key::Encoded;
use mr_runner::{Error, Input, Job, Output, Reducer, Result, Run, Values};

use crate::bucket::BucketPartitioner;
use crate::derived_columns::DerivedColumns;
use crate::group::{GroupKey, GroupKeyEncoder, check_column_count};
use crate::key_type::resolve_key_types;
use crate::row_copy::{RowCopyPlan, write_row};
use crate::sort_key::{ResolvedSortKey, SortKey, SortKeyEncoder};

/// Fraction of a task's memory that is reserved for the mapper's candidates.
const TABLE_MEMORY_FRACTION: f64 = 0.5;

/// Keeps the first rows of each group, in the order of sort keys. Rows with equal keys are taken in
/// input order. A group's rows are written together and in order.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Top {
    /// A column to group by, or COL:year, :month, :day or :hour of a time; may be repeated
    /// [default: all rows are one group]
    #[arg(long, value_name = "COL")]
    pub by: Vec<String>,
    /// A column that orders each group's rows, as in mr sort; may be repeated
    #[arg(long = "key", value_name = "COL[:num|:text][:desc]", required = true)]
    pub keys: Vec<SortKey>,
    /// The number of rows to keep of each group
    #[arg(long, value_name = "N")]
    pub limit: u64,
}

impl Top {
    /// Runs the job as the run's result.
    pub fn run(&self, run: &Run, input: Input) -> Result {
        if self.keys.is_empty() {
            return Err(Error::usage("nothing orders the rows: give --key"));
        }
        check_column_count(self.by.len())?;
        let input = input.configure(|options| options.union_by_name = true);
        let by = DerivedColumns::resolve(run, &input, &self.by)?;
        let keys = Vec::from_iter(self.keys.iter().map(ResolvedSortKey::from));
        let key_names = by.sources.iter().chain(keys.iter().map(|key| &key.column));
        let input = input.columns(key_names.clone());
        let mut group_columns = run.columns(&input)?;
        group_columns.truncate(self.by.len());
        by.derive_columns(&mut group_columns);
        let key_types = resolve_key_types(run, &[(&input, &group_columns)])?;

        let copy = RowCopyPlan::new(run, &input, true, Run::all_columns)?;
        let input = copy.select_columns(input, key_names);
        let (row_encoder, is_bucketed) = (copy.create_encoder(), by.are_buckets_of(run, &input)?);
        let mapper = TopMapper::new(
            GroupKeyEncoder::new(&key_types, &by.units, row_encoder.get_field_count()),
            SortKeyEncoder::new(run, &input, &copy.columns, &keys)?,
            row_encoder,
            self.limit,
            is_bucketed,
        );
        let job = Job::new(TopReducer { limit: self.limit, copies_json: copy.copies_json });
        let job = copy.declare_output(job, &input).reserve_memory(TABLE_MEMORY_FRACTION);
        let job = match is_bucketed {
            true => job.map_sorted(input, mapper).partitioner(BucketPartitioner(&key_types)),
            false => job.map(input, mapper),
        };
        job.name("top").run(run).map(drop)
    }
}

#[derive(Clone)]
struct TopReducer {
    limit: u64,
    /// Whether each row is a whole JSON record.
    copies_json: bool,
}

impl Reducer for TopReducer {
    type Key<'a> = GroupKey<'a>;
    type Value<'a> = Encoded<'a>;
    const SORT_VALUES: bool = true;

    #[inline]
    fn reduce(&mut self, _: GroupKey, mut candidates: Values<Self>, out: &mut Output) -> Result {
        for _ in 0..self.limit {
            let Some(Encoded(value)) = Values::next(&mut candidates) else { break };
            write_row(candidate::get_row(value), self.copies_json, out)?;
        }
        Ok(())
    }
}
