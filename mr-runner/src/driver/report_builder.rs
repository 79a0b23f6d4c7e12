//! Accumulates the [`Report`] of a run.

use std::collections::HashMap;
use std::sync::Mutex;

use mr_core::{Counters, Result};
use serde::Serialize;

use crate::checkpoint::phase::Phase;
use crate::checkpoint::step_outcome::StepOutcome;
use crate::executor::step::Step;
use crate::report::model::{InputReport, Report};
use crate::report::secrets::{self, Argument};
use crate::runtime::context::RunContext;
use crate::runtime::options::Invocation;
use crate::storage::metadata_file;
use crate::sys::machine::get_unix_seconds;
use crate::sys::run_scope;
use crate::sys::threads::lock_ignoring_poison;
use crate::task::definition::JobDefinition;

pub struct ReportBuilder {
    /// Start of the run, in seconds since the Unix epoch.
    start_time: f64,
    report: Mutex<Report>,
    input_totals: Mutex<InputTotals>,
}

impl ReportBuilder {
    pub fn new(context: &RunContext, invocation: Invocation) -> Self {
        let (threads, memory) = (context.get_parallelism(), context.resources.memory);
        let arguments = match invocation {
            Invocation::CommandLine => secrets::list_arguments(),
            Invocation::Embedded => Vec::new(),
        };
        let to_public_text = |Argument { value, redacted }| {
            redacted.unwrap_or_else(|| value.to_string_lossy().into_owned())
        };
        let command = arguments.into_iter().map(to_public_text).collect();
        let report =
            Report { version: Report::VERSION, command, threads, memory, ..Report::default() };
        Self {
            start_time: get_unix_seconds(),
            report: report.into(),
            input_totals: Mutex::default(),
        }
    }

    pub fn add_note(&self, name: &str, value: &impl Serialize) -> Result {
        let value = serde_json::to_value(value)?;
        lock_ignoring_poison(&self.report).notes.insert(name.to_owned(), value);
        Ok(())
    }

    pub fn add_counters(&self, counters: &Counters) {
        lock_ignoring_poison(&self.report).counters.merge(counters);
    }

    pub fn count_steps(&self) -> usize {
        lock_ignoring_poison(&self.report).steps.len()
    }

    pub fn get_counters(&self) -> Counters {
        lock_ignoring_poison(&self.report).counters.clone()
    }

    /// Adds a finished step, with its start times made relative to the start of the run. `passes`
    /// is the result of [`sum_input_passes`].
    pub fn add_step(
        &self,
        job: &JobDefinition,
        outcome: &StepOutcome,
        passes: &[InputReport],
    ) -> Result {
        let mut step_report = outcome.report.clone();
        let tasks = step_report.phases.iter_mut().flat_map(|phase| &mut phase.tasks);
        for started in tasks.map(|task| &mut task.started).chain([&mut step_report.started]) {
            *started = (*started - self.start_time).max(0.0);
        }
        let mut input_totals = lock_ignoring_poison(&self.input_totals);
        input_totals.add_step(job, passes)?;
        let mut report = lock_ignoring_poison(&self.report);
        report.counters.merge(&step_report.counters);
        report.steps.push(step_report);
        report.input = Some(input_totals.sum());
        Ok(())
    }

    /// Takes the report, and sets its duration.
    pub fn finish(&self) -> Report {
        self.add_counters(&run_scope::take_storage_counters());
        let report = std::mem::take(&mut *lock_ignoring_poison(&self.report));
        Report { seconds: get_unix_seconds() - self.start_time, ..report }
    }
}

/// Returns what a finished step read from each input, except from the results of earlier steps.
pub fn sum_input_passes(step: &Step, outcome: &StepOutcome) -> Vec<InputReport> {
    let mut passes = vec![InputReport::default(); step.job.sources.len()];
    for (task, &read) in step.plan.get_map_tasks(Phase::Map).iter().zip(&outcome.map_task_inputs) {
        passes[task.source] = passes[task.source].plus(read);
    }
    for &(source, read) in &outcome.merged_inputs {
        passes[source] = passes[source].plus(read);
    }
    let passes = step.job.sources.iter().zip(passes);
    passes.filter(|(source, _)| !source.input.is_intermediate).map(|(_, pass)| pass).collect()
}

/// The largest pass over each input, by a fingerprint of its paths. A sample or a repeated pass
/// therefore adds nothing to a full pass.
#[derive(Default)]
struct InputTotals(HashMap<u64, InputReport>);

impl InputTotals {
    fn add_step(&mut self, job: &JobDefinition, passes: &[InputReport]) -> Result {
        let inputs = job.sources.iter().map(|source| &source.input);
        for (input, pass) in inputs.filter(|input| !input.is_intermediate).zip(passes) {
            let paths = input.files.iter().map(|file| file.path.to_string_lossy());
            let fingerprint = metadata_file::compute_fingerprint(0, &Vec::from_iter(paths))?;
            let largest = self.0.entry(fingerprint).or_default();
            largest.records = largest.records.max(pass.records);
            largest.bytes = largest.bytes.max(pass.bytes);
        }
        Ok(())
    }

    fn sum(&self) -> InputReport {
        self.0.values().copied().fold(InputReport::default(), InputReport::plus)
    }
}
