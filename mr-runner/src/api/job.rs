//! The methods of [`Job`] that take a [`Run`]. The builder itself is in `task/job.rs`.

use std::path::Path;

use mr_core::{Counters, Result};

use super::output_path::open_destination;
use super::run::Run;
use crate::driver::Kept;
use crate::operators::bucketing::run_final_job;
use crate::task::job::Job;

impl<R> Job<'_, R> {
    /// Runs the job as the run's result, which is published once the whole run has succeeded.
    pub fn run(self, run: &Run) -> Result<Counters> {
        run_final_job(&run.driver, self, None)
    }

    /// Runs the job as another result of the run, which is published in the directory `output` once
    /// the whole run has succeeded. A run may have any number of these, with or without `run`.
    ///
    /// An extension of `output`, such as `.csv.gz`, sets the format and compression.
    /// `Options::overwrite` applies, and `Options::write` does not.
    pub fn run_to(self, run: &Run, output: impl AsRef<Path>) -> Result<Counters> {
        run_final_job(&run.driver, self, Some(open_destination(&run.driver, output.as_ref())?))
    }

    /// Runs the job as an intermediate step, and returns its rows for later jobs to read.
    #[doc(alias = "materialize")]
    pub fn keep(self, run: &Run) -> Result<Kept> {
        run.driver.run_intermediate_job(self)
    }
}
