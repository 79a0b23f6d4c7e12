//! Runs a job with several split sizes and reducer counts, and compares the results.

use std::fmt::Debug;

use mr_core::{Combiner, Error, Mapper, Message, Reducer, Result, Setting, message};
use serde::Serialize;

use super::outcome::Outcome;
use super::test_doubles::{CombinerRef, RightFoldMapper};
use super::{Test, TestFiles, order};
use crate::api::job_function::JobValue;
use crate::api::run::Run;
use crate::cli::Inputs;
use crate::runtime::options::Options;
use crate::task::job::Job;

/// The approximate number of map tasks and the number of reducers of each variant.
const TASK_COUNTS: [(u64, usize); 5] = [(1, 7), (2, 1), (3, 2), (5, 3), (24, 1)];

impl Test {
    /// Runs a mapper and a reducer with several split sizes and reducer counts, and fails unless
    /// all give the same rows. It also fails if keys, or the values of a secondary sort, reach the
    /// reducer in another order than their `PartialOrd` says.
    pub fn check<M, R>(&self, mapper: M, reducer: R) -> Result<Outcome>
    where
        M: for<'a> Mapper<Key<'a>: PartialOrd + Debug, Value<'a>: PartialOrd + Debug>,
        R: for<'a> Reducer<Key<'a> = M::Key<'a>, Value<'a> = M::Value<'a>>,
    {
        let files = self.write_files()?;
        files.run(
            self.options.clone(),
            order::create_job::<R>(mapper.clone(), order::get_value_check::<R>()),
        )?;
        let baseline = self.run_baseline(&files, create_uncombined_job(&mapper, &reducer))?;
        self.check_variants(&files, &baseline, create_uncombined_job(&mapper, &reducer))?;
        Ok(baseline)
    }

    /// As [`check`](Self::check), with a combiner, but only keys are compared for their order. The
    /// rows must be the same without the combiner, and however it groups the values.
    ///
    /// A sum of floats can fail this, because its rounding depends on the grouping.
    pub fn check_combined<M, R, V>(
        &self,
        mapper: M,
        combiner: impl Combiner<V>,
        reducer: R,
    ) -> Result<Outcome>
    where
        M: for<'a> Mapper<Key<'a>: PartialOrd + Debug, Value<'a> = V>,
        R: for<'a> Reducer<Key<'a> = M::Key<'a>, Value<'a> = V>,
        V: Serialize + Send,
    {
        let files = self.write_files()?;
        files.run(self.options.clone(), order::create_job::<R>(mapper.clone(), None))?;
        let baseline = self.run_baseline(&files, create_uncombined_job(&mapper, &reducer))?;

        let combined = |run: &Run, inputs: Inputs| {
            let (job, input) = (Job::new(reducer.clone()), run.input(inputs.paths)?);
            job.map_combine(input, mapper.clone(), CombinerRef(&combiner)).run(run).map(drop)
        };
        let variant = "with the combiner, so it does not do what the reducer does";
        compare_outcomes(&baseline, self.run_baseline(&files, combined), variant.into())?;

        let right_folded = self.run_baseline(&files, |run, inputs| {
            let (job, input) = (Job::new(reducer.clone()), run.input(inputs.paths)?);
            job.map_untyped(input, RightFoldMapper::new(mapper.clone(), &combiner))
                .run(run)
                .map(drop)
        });
        let variant = "when values are combined as a + (b + c), so the combiner is not associative";
        compare_outcomes(&baseline, right_folded, variant.into())?;

        self.check_variants(&files, &baseline, combined)?;
        Ok(baseline)
    }

    /// As [`run`](Self::run), with several split sizes and reducer counts, and fails unless all
    /// give the same rows. This takes any pipeline or join, but cannot see the types of its keys.
    pub fn check_job<T: JobValue>(
        &self,
        job: impl Fn(&Run, Inputs) -> Result<T>,
    ) -> Result<Outcome> {
        let job = |run: &Run, inputs| job(run, inputs).map(drop);
        let files = self.write_files()?;
        let baseline = self.run_baseline(&files, job)?;
        self.check_variants(&files, &baseline, job)?;
        Ok(baseline)
    }

    fn run_baseline(
        &self,
        files: &TestFiles,
        job: impl Fn(&Run, Inputs) -> Result,
    ) -> Result<Outcome> {
        files.run(Options { reducers: Some(1), split_size: None, ..self.options.clone() }, job)
    }

    fn check_variants(
        &self,
        files: &TestFiles,
        baseline: &Outcome,
        job: impl Fn(&Run, Inputs) -> Result,
    ) -> Result {
        let bytes: usize = self.files.iter().flat_map(|(_, content)| content).map(Vec::len).sum();
        for (tasks, reducers) in TASK_COUNTS {
            let split_size = (bytes as u64).div_ceil(tasks).max(1);
            let variant = message!(
                "with {} {split_size} {} {reducers}",
                Setting::SplitSize,
                Setting::Reducers
            );
            let (split_size, reducers) = (Some(split_size), Some(reducers));
            let options = Options { split_size, reducers, ..self.options.clone() };
            compare_outcomes(baseline, files.run(options, &job), variant)?;
        }
        Ok(())
    }
}

/// Creates the job without a combiner.
fn create_uncombined_job(
    mapper: &impl Mapper,
    reducer: &impl Reducer,
) -> impl Fn(&Run, Inputs) -> Result {
    move |run, inputs| {
        let input = run.input(inputs.paths)?;
        Job::new(reducer.clone()).map_untyped(input, mapper.clone()).run(run).map(drop)
    }
}

fn compare_outcomes(baseline: &Outcome, other: Result<Outcome>, variant: Message) -> Result {
    let other = other.map_err(|error| error.context(message!("the job fails {}", variant)))?;
    let (expected, actual) = (baseline.read_all_rows()?, other.read_all_rows()?);
    let Some(index) = (0..expected.len().max(actual.len()))
        .find(|&index| expected.get(index) != actual.get(index))
    else {
        return Ok(());
    };
    let [expected, actual] =
        [&expected, &actual].map(|rows| rows.get(index).map_or("no more rows", String::as_str));
    Err(Error::new(message!("the rows change {}: expected {expected}, found {actual}", variant)))
}
