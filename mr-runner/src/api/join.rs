//! The methods of [`Join`], [`Sample`] and [`Input`] that take a [`Run`].

use std::path::Path;

use mr_core::{Counters, Result, Type};

use super::output_path::open_destination;
use super::run::Run;
use crate::driver::Kept;
use crate::operators::bucketing::{is_bucketed_by, is_sorted_by};
use crate::operators::join::sample::Sample;
use crate::operators::join::{Join, Keys, RawJoiner};
use crate::operators::key_types::resolve_key_types;
use crate::plan::input::Input;
use crate::storage::key_layout::SortColumn;

impl<J: RawJoiner> Join<J> {
    /// Runs the join as the run's result, in the format of the first input.
    pub fn run(self, run: &Run) -> Result<Counters> {
        self.execute_join(&run.driver, true).map(|kept| kept.counters)
    }

    /// Runs the join as another result of the run, as [`Job::run_to`](crate::Job::run_to) does.
    pub fn run_to(self, run: &Run, output: impl AsRef<Path>) -> Result<Counters> {
        self.with_destination(open_destination(&run.driver, output.as_ref())?).run(run)
    }

    /// Runs the join as an intermediate step, and returns its rows for later jobs to read.
    #[doc(alias = "materialize")]
    pub fn keep(self, run: &Run) -> Result<Kept> {
        self.execute_join(&run.driver, false)
    }

    /// Runs the sampling job on the input at index `input`. See [`Sample::take`].
    pub fn sample(&self, run: &Run, input: usize, full: bool) -> Result<Sample> {
        self.sample_input(&run.driver, input, full)
    }
}

impl Sample {
    /// Runs the sampling job. It reads 0.5% of `input`, from 512 KiB to 64 MiB, or all of it if
    /// `full`. `number` is the input index that is passed to `keys`.
    pub fn take(
        run: &Run,
        input: &Input,
        keys: &impl Keys,
        number: usize,
        full: bool,
    ) -> Result<Self> {
        Self::collect(&run.driver, input, keys, number, full)
    }

    /// Stores the sample in the `_report.json` of the run's output, as the plan for later joins.
    pub fn publish(&self, run: &Run) -> Result {
        self.add_to_report(&run.driver)
    }

    /// Reads, through the distributed cache, the sample that a run published in `directory`.
    pub fn load(run: &Run, directory: &Path) -> Result<Self> {
        Self::read_from_report(&run.driver, directory)
    }
}

impl Input {
    /// Returns the type as which to compare each of the columns that all `inputs` select with
    /// [`columns`](Self::columns), for [`ValueRef::encode_key`](crate::ValueRef::encode_key).
    ///
    /// It is a type that some file declares, if there is one. Otherwise it is a number or a boolean
    /// if the first rows of one file have only those and another file has text, [`Type::Any`] if
    /// values have their own kinds, as in JSON, or else [`Type::Text`].
    pub fn resolve_key_types(run: &Run, inputs: &[Input]) -> Result<Vec<Type>> {
        resolve_key_types(&run.driver, inputs)
    }

    /// Whether the manifests say that all files are bucketed by the columns `names`, with the types
    /// that they have now. `Options::explain` prints why a published table is not.
    pub fn is_bucketed_by(&self, run: &Run, names: &[String]) -> Result<bool> {
        is_bucketed_by(&run.driver, self, names)
    }

    /// Whether the manifests say that all files are sorted by `order`, or by further columns too.
    pub fn is_sorted_by(&self, run: &Run, order: &[SortColumn]) -> Result<bool> {
        is_sorted_by(&run.driver, self, order)
    }
}
