//! The methods of [`Shuffle`] and [`ChainedJob`] that take a [`Run`]. The builder is in `operators/chain/`.

use std::path::Path;

use mr_core::{Counters, Mapper, Result};
use serde::Deserialize;

use super::output_path::open_destination;
use super::run::Run;
use crate::driver::Kept;
use crate::operators::chain::job::ChainedJob;
use crate::operators::chain::writer::ShuffleWriter;
use crate::operators::chain::{Shuffle, ShuffleSource};
use crate::operators::partitioned::{Partitioned, partition_input};
use crate::plan::input::Input;

impl Run {
    /// Maps, partitions and sorts `input` once, for any number of jobs to
    /// [`merge`](crate::Job::merge). Unlike a [cached table](Self::cache_table), it may exceed memory.
    #[doc(alias = "persist")]
    pub fn partition<M: for<'a> Mapper<Value<'a>: Deserialize<'a>>>(
        &self,
        input: Input,
        mapper: M,
    ) -> Result<Partitioned<M>> {
        partition_input(&self.driver, input, mapper)
    }
}

impl<'j, S: ShuffleSource<'j>, W: ShuffleWriter<S::Pairs> + 'j> Shuffle<S, W> {
    /// Runs the job up to this shuffle, and returns its sorted pairs for later jobs to
    /// [`merge`](crate::Job::merge). A round of an iteration then writes no rows and has no mapper.
    pub fn keep(self, run: &Run) -> Result<Partitioned<S::Pairs>>
    where
        S::Pairs: for<'a> Mapper<Value<'a>: Deserialize<'a>> + 'j,
    {
        self.keep_shuffle(&run.driver)
    }
}

impl ChainedJob<'_> {
    /// Runs the job as the run's result, which is published once the whole run has succeeded.
    pub fn run(self, run: &Run) -> Result<Counters> {
        self.execute_chain(&run.driver, true).map(|kept| kept.counters)
    }

    /// Runs the job as another result of the run, as [`Job::run_to`](crate::Job::run_to) does.
    pub fn run_to(self, run: &Run, output: impl AsRef<Path>) -> Result<Counters> {
        self.with_destination(open_destination(&run.driver, output.as_ref())?).run(run)
    }

    /// Runs the job as an intermediate step, and returns its rows for later jobs to read.
    #[doc(alias = "materialize")]
    pub fn keep(self, run: &Run) -> Result<Kept> {
        self.execute_chain(&run.driver, false)
    }
}
