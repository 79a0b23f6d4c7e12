//! Drives a run: plans each step, runs its phases, recovers from failures and publishes the result.

pub(crate) mod admission;
pub(crate) mod columns;
mod declared_columns;
mod destinations;
mod environment;
mod explain;
pub(crate) mod inputs;
pub(crate) mod intermediates;
mod kept;
mod key_check;
pub(crate) mod lifecycle;
mod merge_planning;
mod phase_output;
mod publication;
mod recovery;
mod replay_log;
mod report_builder;
mod role;
mod rollback;
mod single_file;
mod step_driver;
mod steps;
mod table;
mod uploads;
mod value_search;
mod widening;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::format::{InputFile, ReadOptions};
use mr_core::{Counters, Error, Result};
use mr_distcache::Cache;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::declared_columns::DeclaredInputs;
use self::explain::Explainer;
use self::intermediates::{Intermediates, ResultHandle};
pub use self::kept::Kept;
use self::publication::Publisher;
use self::replay_log::ReplayLog;
use self::report_builder::ReportBuilder;
use self::role::Role;
use crate::checkpoint::commit_record::SideOutputs;
use crate::checkpoint::step_outcome::StepOutcome;
use crate::checkpoint::work_directory;
use crate::plan::input_guard::InputGuard;
use crate::plan::output_settings::OwnDestination;
use crate::plan::sorted_runs::{SortedRuns, load_spills};
use crate::report::model::PublishedResult;
use crate::runtime::context::RunContext;
use crate::runtime::options::{Executor, Invocation};
use crate::sink::options::Target;
use crate::sink::part::Part;
use crate::sink::publish::FinalOutput;
use crate::task::job::Job;

/// The engine behind a [`Run`](crate::Run). A worker process has one too: it takes every result
/// from the work directory, until it reaches the step whose tasks it was assigned.
pub struct Driver {
    pub context: RunContext,
    pub report: ReportBuilder,
    pub explainer: Explainer,
    role: Role,
    replay_log: ReplayLog,
    input_guard: Arc<InputGuard>,
    intermediates: Intermediates,
    publisher: Publisher,
    declared_inputs: DeclaredInputs,
    invocation: Invocation,
}

impl Driver {
    fn new(context: RunContext, role: Role, replay_log: ReplayLog, invocation: Invocation) -> Self {
        Self {
            report: ReportBuilder::new(&context, invocation),
            explainer: Explainer::new(context.options().explain),
            input_guard: Arc::default(),
            intermediates: Intermediates::default(),
            publisher: Publisher::default(),
            declared_inputs: DeclaredInputs::default(),
            context,
            role,
            replay_log,
            invocation,
        }
    }

    /// Checks that a result may be published at `path`, and keeps other runs from writing there.
    pub fn reserve_destination(&self, path: &Path) -> Result {
        if self.is_worker() {
            return Ok(());
        }
        self.publisher.reserve_destination(&self.context, path)
    }

    /// Runs `job` as the run's result, or as the result for a reserved `destination`. It is
    /// published when the run ends.
    pub fn run_final_job<R>(
        &self,
        job: Job<'_, R>,
        destination: Option<OwnDestination>,
    ) -> Result<Counters> {
        let mut job = job.into_definition();
        job.output.destination = destination;
        job.resolve_key_layout(self.context.options().reducers)?;
        let path = job.output.destination.as_ref().map(|it| &*it.path);
        if path.is_none() && self.publisher.has_main_output() {
            return Err(Error::new(
                "only one job can end with `run`: end the others with `keep` or `run_to`",
            ));
        }
        let target = job.output.get_result_target(self.context.options());
        let (StepOutcome { parts, report, .. }, step) = steps::run_final_step(self, &job, target)?;
        if let Some(mut step) = step {
            if let Some(verifier) = &job.key_verifier
                && target == Target::Directory
            {
                key_check::verify_key_columns(self, &step, verifier, &parts)?;
            }
            // An output without rows gets a part with these columns.
            step.plan.output_schemas.resolve_columns(&mut step.layout);
            let key_layout = job.output.key_layout.clone();
            let output = FinalOutput { parts, layout: step.layout, write: step.write, key_layout };
            self.publisher.set_output(path, output, step.directory);
            if let Some(results) = self.publisher.describe_results(self.context.options()) {
                self.report.add_note(PublishedResult::NOTE, &results)?;
            }
        }
        Ok(report.counters)
    }

    /// Runs `job`, and returns its rows as an input for later jobs.
    pub fn run_intermediate_job<R>(&self, job: Job<'_, R>) -> Result<Kept> {
        let job = job.into_definition();
        // Its dialect need not be detected.
        let layout = job.layout.clone();
        let (job_name, named_outputs) = (job.name.clone(), job.output.named_outputs.clone());
        let (StepOutcome { parts, side_outputs, report, .. }, handle) =
            steps::run_intermediate_step(self, job)?;
        let sorted_runs = load_spills(&side_outputs).map(|(spills, partition_count)| SortedRuns {
            spills,
            partition_count,
            lineage: handle.name.clone(),
            _handle: handle.clone(),
        });
        let create_input = |parts: &[&Part]| {
            let files = parts.iter().map(|part| {
                let layout = layout.as_ref().filter(|_| part.output().is_empty());
                InputFile {
                    dialect: layout.map(|it| part.get_dialect(it)),
                    ..InputFile::new(part.path.clone(), part.bytes)
                }
            });
            let mut input = inputs::create_input(self, files.collect(), ReadOptions::default())?;
            input.opener = handle.clone();
            Ok(input)
        };
        Kept::new(&job_name, &named_outputs, &parts, report.counters, sorted_runs, create_input)
    }

    /// Runs `job`, which writes no rows, and returns the side outputs of its tasks and their handle.
    pub fn run_side_output_job<R>(
        &self,
        job: Job<'_, R>,
    ) -> Result<(SideOutputs, Arc<ResultHandle>)> {
        let (outcome, handle) = steps::run_intermediate_step(self, job.into_definition())?;
        Ok((outcome.side_outputs, handle))
    }

    /// Implements [`Run::remember`](crate::Run::remember).
    pub fn remember<T>(&self, compute: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        self.replay_log.memoize(&self.context, || self.intermediates.run_skipped_section(compute))
    }

    /// Implements [`Run::depend_on_environment`](crate::Run::depend_on_environment).
    pub fn depend_on_environment(&self) -> Result {
        let fingerprint = || environment::fingerprint_variables(std::env::vars_os());
        self.replay_log.record_value(&self.context, self.role.has_workers(), fingerprint).map(drop)
    }

    /// Calls `list` in the driver process, on resume too, and returns the same files in workers.
    pub fn list_files(
        &self,
        list: impl FnOnce() -> Result<Vec<InputFile>>,
    ) -> Result<Vec<InputFile>> {
        self.replay_log.record_value(&self.context, self.role.has_workers(), list)
    }

    /// As [`list_files`](Self::list_files), and also returns a path in the work directory whose
    /// name depends on the listed files.
    pub fn list_files_with_directory(
        &self,
        list: impl FnOnce() -> Result<Vec<InputFile>>,
    ) -> Result<(Vec<InputFile>, PathBuf)> {
        let files = self.list_files(list)?;
        let event = self.replay_log.record_event(&self.context, &())?;
        Ok((files, self.context.scratch.root.join(event.to_string())))
    }

    /// Opens this machine's part of the distributed cache. A local run keeps it in the work
    /// directory by default, where entries are hard links. A cluster keeps it on node-local disks.
    pub fn open_cache(&self) -> Cache {
        let RunContext { scratch, .. } = &self.context;
        let parent = match (&self.context.options().cache_dir, self.context.options().executor) {
            (Some(parent), _) => parent.clone(),
            (None, Executor::Local) => scratch.get_local_directory().to_owned(),
            (None, _) => work_directory::get_temporary_directory(),
        };
        let (cache, storage) = (Cache::new(&parent, &scratch.root), scratch.storage.clone());
        match scratch.is_remote() {
            true => cache.with_downloader(move |source, file| storage.copy_to(source, file)),
            false => cache,
        }
    }

    /// Whether this process is a worker of a cluster.
    pub fn is_worker(&self) -> bool {
        matches!(self.role, Role::Worker(_))
    }
}
