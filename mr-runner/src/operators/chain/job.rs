//! A chain of reducers that is ready to run.

use mr_core::{Mapper, Result};
use serde::Deserialize;

use super::writer::ShuffleWriter;
use super::{Shuffle, ShuffleSource};
use crate::driver::{Driver, Kept};
use crate::operators::bucketing::run_final_job;
use crate::operators::partitioned::{KeptShuffle, Partitioned};
use crate::plan::check_reducer_count;
use crate::plan::input::Input;
use crate::plan::output_settings::{OutputSettings, OwnDestination, define_output_setters};
use crate::task::chained_stage::ChainedStage;
use crate::task::job::Job;

/// The settings that a chain adds to the job or join with which it starts.
#[derive(Default)]
pub struct ChainSettings<'j> {
    pub name: Option<String>,
    pub stages: Vec<ChainedStage<'j>>,
    pub output: OutputSettings,
    pub state_fraction: f64,
}

/// Runs the first job or join of a chain. The last parameter is true for the run's result.
type LaunchFunction<'j> = dyn FnOnce(&Driver, ChainSettings<'j>, bool) -> Result<Kept> + 'j;

/// A job with several shuffles, from [`Shuffle::reduce`](crate::Shuffle::reduce). End it with
/// [`run`](Self::run) or [`keep`](Self::keep).
#[must_use = "a job does nothing until `run` or `keep` is called"]
pub struct ChainedJob<'j> {
    launch: Box<LaunchFunction<'j>>,
    settings: ChainSettings<'j>,
}

impl<'j> ChainedJob<'j> {
    /// Names the job in progress, errors and the report. The default is its first reducer's name,
    /// or the join's.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = Some(name.into());
        self
    }

    define_output_setters!(settings.output);

    /// Runs the last reducer in exactly `count` tasks, regardless of `Options::reducers`. After
    /// [`Join::map_values`](crate::Join::map_values), this shuffles every key again.
    #[doc(alias = "reducer_count")]
    pub fn reducers(mut self, count: usize) -> Self {
        self.settings.stages.last_mut().into_iter().for_each(|it| it.reducer_count = Some(count));
        self
    }

    /// Leaves this fraction of each task's memory to the state of the mappers and reducers, as
    /// [`Job::reserve_memory`](crate::Job::reserve_memory) does.
    pub fn reserve_memory(mut self, fraction: f64) -> Self {
        self.settings.state_fraction = fraction;
        self
    }

    pub(crate) fn new(
        settings: ChainSettings<'j>,
        launch: impl FnOnce(&Driver, ChainSettings<'j>, bool) -> Result<Kept> + 'j,
    ) -> Self {
        Self { launch: Box::new(launch), settings }
    }

    pub(crate) fn with_destination(mut self, destination: OwnDestination) -> Self {
        self.settings.output.destination = Some(destination);
        self
    }

    pub(crate) fn count_stages(&self) -> usize {
        self.settings.stages.len()
    }

    pub(crate) fn add_stage(mut self, stage: ChainedStage<'j>) -> Self {
        self.settings.stages.push(stage);
        self
    }

    pub(crate) fn execute_chain(self, driver: &Driver, is_last: bool) -> Result<Kept> {
        let mut reducer_counts = self.settings.stages.iter().filter_map(|it| it.reducer_count);
        reducer_counts.try_for_each(check_reducer_count)?;
        (self.launch)(driver, self.settings, is_last)
    }
}

impl<'j, S: ShuffleSource<'j>, W: ShuffleWriter<S::Pairs> + 'j> Shuffle<S, W> {
    /// Implements [`keep`](Self::keep).
    pub(crate) fn keep_shuffle(self, driver: &Driver) -> Result<Partitioned<S::Pairs>>
    where
        S::Pairs: for<'a> Mapper<Value<'a>: Deserialize<'a>> + 'j,
    {
        let stage = ChainedStage::new(KeptShuffle::<S::Pairs>::default());
        let stage = ChainedStage { name: "later jobs", is_kept: true, ..stage };
        let job = self.source.connect_writer(self.writer).add_stage(stage);
        job.execute_chain(driver, false).and_then(Partitioned::new)
    }
}

/// Runs `job` as a result if `is_last`, which gives no rows, or else as an intermediate step.
pub fn run_job<R>(
    driver: &Driver,
    job: Job<R>,
    destination: Option<OwnDestination>,
    is_last: bool,
) -> Result<Kept> {
    if !is_last {
        return driver.run_intermediate_job(job);
    }
    let rows = Input::new(driver.context.scratch.storage.clone(), Vec::new(), Default::default());
    Ok(Kept { counters: run_final_job(driver, job, destination)?, rows })
}
