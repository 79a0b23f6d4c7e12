//! [`Partitioned`]: pairs that are shuffled once, and merged by any number of later jobs.

use std::marker::PhantomData;

use mr_core::{Counters, Error, Mapper, Output, Reducer, Result, Values};
use serde::Deserialize;

use crate::driver::{Driver, Kept};
use crate::plan::input::Input;
use crate::plan::sorted_runs::SortedRuns;
use crate::task::job::Job;

/// The keys and values that `M` emitted, partitioned by hash and sorted on disk. It comes from
/// [`Run::partition`](crate::Run::partition) or [`Shuffle::keep`](crate::Shuffle::keep).
///
/// [`Job::merge`] passes them to a reducer without parsing, mapping or sorting them again. The files
/// are deleted after the handle is dropped.
pub struct Partitioned<M> {
    /// The counters of the job that emitted the pairs.
    pub counters: Counters,
    runs: SortedRuns,
    mapper: PhantomData<fn() -> M>,
}

impl<M> Partitioned<M> {
    /// Takes the shuffle of a job whose last reducer is a [`KeptShuffle`].
    pub(crate) fn new(Kept { rows, counters }: Kept) -> Result<Self> {
        if rows.has_files() {
            return Err(Error::new(
                "a job that keeps its shuffle has no output, but it wrote rows to `Emit::output`; \
                 emit them, or write them in another job",
            ));
        }
        let runs = rows.producer.and_then(|producer| producer.sorted_runs.clone());
        Ok(Self { counters, runs: runs.expect("the job kept its shuffle"), mapper: PhantomData })
    }
}

impl<'j, R: Reducer + 'j> Job<'j, R> {
    /// Adds pairs that are already shuffled. A key's values from merged inputs reach the reducer in
    /// the order of the calls, and before those from mapped inputs.
    ///
    /// The job cannot have [`Reducer::SORT_VALUES`], a total order or a custom partitioner.
    ///
    /// ```
    /// # use mr_runner::*;
    /// fn create_job<'j, M, R>(reducer: R, pairs: &Partitioned<M>) -> Job<'j, R>
    /// where
    ///     M: for<'a> Mapper<Key<'a> = u64, Value<'a> = u32>,
    ///     R: for<'a> Reducer<Key<'a> = u64, Value<'a> = u32> + 'j,
    /// {
    ///     Job::new(reducer).merge(pairs)
    /// }
    /// ```
    ///
    /// Pairs of other types do not compile:
    ///
    /// ```compile_fail,E0271
    /// # use mr_runner::*;
    /// fn create_job<'j, M, R>(reducer: R, pairs: &Partitioned<M>) -> Job<'j, R>
    /// where
    ///     M: for<'a> Mapper<Key<'a> = u64, Value<'a> = u32>,
    ///     R: for<'a> Reducer<Key<'a> = u64, Value<'a> = i32> + 'j,
    /// {
    ///     Job::new(reducer).merge(pairs)
    /// }
    /// ```
    pub fn merge<M>(mut self, input: &Partitioned<M>) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = R::Value<'a>>,
    {
        const { assert!(!R::SORT_VALUES, "a Partitioned input is sorted by its keys only") };
        self.definition.merged_inputs.push(input.runs.clone());
        self
    }
}

/// Implements [`Run::partition`](crate::Run::partition).
pub fn partition_input<M: for<'a> Mapper<Value<'a>: Deserialize<'a>>>(
    driver: &Driver,
    input: Input,
    mapper: M,
) -> Result<Partitioned<M>> {
    let mut job = Job::new(KeptShuffle::<M>::default()).map_untyped(input, mapper);
    job.definition.is_kept = true;
    driver.run_intermediate_job(job.name("partition")).and_then(Partitioned::new)
}

/// Takes the place of the reducer of a shuffle that is kept. It selects the values' encoding.
pub struct KeptShuffle<M>(PhantomData<fn() -> M>);

impl<M> Default for KeptShuffle<M> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<M> Clone for KeptShuffle<M> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<M: for<'a> Mapper<Value<'a>: Deserialize<'a>>> Reducer for KeptShuffle<M> {
    type Key<'a> = ();
    type Value<'a> = M::Value<'a>;

    fn reduce(&mut self, (): (), _: Values<Self>, _: &mut Output) -> Result {
        unreachable!("a kept shuffle has no reduce phase")
    }
}
