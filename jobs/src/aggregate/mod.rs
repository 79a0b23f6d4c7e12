//! `mr aggregate`.
//!
//! A hash aggregation. The mapper turns each row into a `GroupState`, which holds numeric and
//! string accumulators, and the combiner and the reducer merge the states of a group. For
//! `--distinct` the state is a list of strings, deduplicated partially as it grows and fully in the
//! reducer. For `--quantile` it is a list of numbers, from which the reducer selects.

mod accumulator;
mod big_decimal;
#[cfg(feature = "parquet")]
mod columnar;
mod distinct;
mod mapper;
mod measure;
mod numeric_accumulators;
mod packed_decimal;
mod packed_plan;
mod plan;
mod quantile;
mod reducer;
mod string_accumulators;
mod string_list;

use mapper::AggregateMapper;
pub use measure::{Function, Measure, Measures};
use mr_runner::{Column, Error, Input, Job, Result, Run};
use plan::AggregatePlan;
use reducer::AggregateReducer;
use string_accumulators::{StringAccumulators, StringAggregate};
use string_list::StringList;

use crate::bucket::BucketPartitioner;
use crate::derived_columns::{DerivedColumns, check_partition_times};
use crate::group::GroupKeyDecoder;
use crate::key_type::resolve_key_types;

/// Fraction of a task's memory that is reserved for distinct values and quantiles.
const VALUES_MEMORY_FRACTION: f64 = 0.25;

/// Groups rows and computes measures of each group. Writes the group's columns, then the measures.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Aggregate {
    /// A column to group by, or COL:year, :month, :day or :hour of a time; may be repeated
    /// [default: all rows are one group]
    #[arg(long, value_name = "COL")]
    pub by: Vec<String>,
    /// What to compute for each group.
    #[command(flatten)]
    pub measures: Measures,
}

impl Aggregate {
    /// Runs the job as the run's result.
    pub fn run(&self, run: &Run, input: Input) -> Result {
        let Self { by, measures: Measures(measures) } = self;
        if by.is_empty() && measures.is_empty() {
            return Err(Error::usage("nothing to compute: give --by, --count, --sum or the like"));
        }
        for measure in measures {
            if let Measure::Of(Function::Quantile(quantile), _) = measure {
                measure::check_quantile(*quantile).map_err(Error::usage)?;
            }
        }
        let group_columns = DerivedColumns::resolve(run, &input, by)?;
        check_partition_times(run, &input, |name| {
            by.iter().any(|it| Column::fold(it) == Column::fold(name)).then_some(name)
        })?;
        let names =
            group_columns.sources.iter().chain(measures.iter().filter_map(Measure::input_column));
        let mut columns = run.columns(&input.clone().columns(names))?;
        let inputs = columns.split_off(by.len());
        group_columns.derive_columns(&mut columns);
        let mut input_columns = inputs.iter().cloned();
        let mut compared_columns = columns.clone();
        for measure in measures {
            let input_column = measure.input_column().and_then(|_| input_columns.next());
            columns.push(measure.to_output_column(input_column.as_ref().unwrap_or(&"".into())));
            compared_columns.extend(input_column.filter(|_| measure.compares_values()));
        }
        if by.is_empty() && !input.has_files() {
            // Without input files there is no map task to emit the single group.
            let is_count =
                |it: &_| matches!(it, Measure::Count | Measure::Of(Function::Distinct, _));
            let row: Vec<_> = measures.iter().map(|it| is_count(it).then_some(0)).collect();
            return run.write_result(columns, &[row]);
        }

        let key_types = resolve_key_types(run, &[(&input, &compared_columns)])?;
        let compared: Vec<_> =
            compared_columns.iter().map(|it| it.data_type).zip(key_types).collect();
        let plan = AggregatePlan::new(group_columns, measures, &inputs, &compared);
        // Monomorphize on the accumulator counts, so that a `GroupState` needs no allocation.
        let run_job = match (plan.operations.len(), plan.string_aggregates.len()) {
            (..=1, 0) => run_job::<1, [StringList; 0]>,
            (..=3, 0) => run_job::<3, [StringList; 0]>,
            (..=5, 0) => run_job::<5, [StringList; 0]>,
            (_, 0) => run_job::<12, [StringList; 0]>,
            (..=3, 1) => run_job::<3, [StringList; 1]>,
            (..=5, ..=2) => run_job::<5, [StringList; 2]>,
            (..=5, ..=4) => run_job::<5, [StringList; 4]>,
            _ => run_job::<12, Vec<StringList>>,
        };
        run_job(
            run,
            input
                .columns(&plan.text_columns)
                .numbers(plan.number_columns.iter().map(|it| &it.name)),
            &plan,
            columns,
        )
    }
}

fn run_job<const N: usize, K: StringAccumulators>(
    run: &Run,
    input: Input,
    plan: &AggregatePlan,
    columns: Vec<Column>,
) -> Result {
    let mapper = AggregateMapper::<N, K>::new(plan);
    let keeps_values = plan
        .string_aggregates
        .iter()
        .any(|aggregate| !matches!(aggregate, StringAggregate::Extremum(..)));
    let job =
        Job::new(AggregateReducer::new(mapper.clone(), GroupKeyDecoder::new(&plan.key_types)?));
    let job = match plan.by.are_buckets_of(run, &input)? {
        true => job
            .map_combine_sorted(input, mapper.clone(), mapper)
            .partitioner(BucketPartitioner(&plan.key_types)),
        // The mapper has grouped the numbers, so a combiner would only copy them. The constant
        // selects the state of one column's quantiles, and saves compiling this loop for the rest.
        false if const { N == 3 } && plan.has_only_quantiles => job.map(input, mapper),
        false => job.map_combine_commutative(input, mapper.clone(), mapper),
    };
    let job = job.reserve_memory(if keeps_values { VALUES_MEMORY_FRACTION } else { 0.0 });
    job.columns(columns).name("aggregate").run(run).map(drop)
}
