//! Runs one job as a step: names it, plans it, and then explains or executes the plan.

use std::ffi::OsStr;
use std::sync::Arc;

use mr_core::format::InputFile;
use mr_core::{Error, IoContext, Result};

use super::Driver;
use super::intermediates::{ResultHandle, ResultState, release_dropped_results, track_result};
use super::merge_planning::{plan_merged_sources, should_shuffle_instead};
use super::replay_log::StoredStep;
use super::report_builder::sum_input_passes;
use super::role::Role;
use super::step_driver::StepDriver;
use super::value_search::add_value_position;
use crate::checkpoint::journal::EventId;
use crate::checkpoint::step_outcome::StepOutcome;
use crate::executor::step::Step;
use crate::memory::pool::MemoryConsumer;
use crate::plan::Plan;
use crate::plan::input::Input;
use crate::plan::input::JobInput;
use crate::plan::output_schema::sample_output_schemas;
use crate::report::model::InputReport;
use crate::runtime::context::RunContext;
use crate::sink::options::Target;
use crate::storage::metadata_file;
use crate::task::definition::{JobDefinition, PartitioningScheme};
use crate::task::split_reader::REJECTED_COUNTER;

/// Runs `job`, whose parts will be published. Returns its outcome, and its step except in a worker.
pub fn run_final_step<'s>(
    driver: &'s Driver,
    job: &'s JobDefinition,
    target: Target,
) -> Result<(StepOutcome, Option<Step<'s>>)> {
    let FinishedStep { outcome, step, .. } = run_step(driver, job, target)?;
    driver.context.pool.try_reserve(MemoryConsumer::Parts(outcome.parts.len()))?.leak();
    Ok((outcome, step))
}

/// Runs `job`, whose files are deleted after the returned handle is dropped.
pub fn run_intermediate_step(
    driver: &Driver,
    job: JobDefinition,
) -> Result<(StepOutcome, Arc<ResultHandle>)> {
    let FinishedStep { event, outcome, state, .. } = run_step(driver, &job, Target::Scratch)?;
    drop(job);
    release_dropped_results(driver)?;
    let handle = track_result(driver, event, &outcome, state)?;
    Ok((outcome, handle))
}

struct FinishedStep<'s> {
    event: EventId,
    outcome: StepOutcome,
    state: ResultState,
    /// `None` unless this process has planned the step.
    step: Option<Step<'s>>,
}

/// Executes `job`, or finds its stored outcome. A worker runs its tasks and exits if they belong to
/// this job.
fn run_step<'s>(
    driver: &'s Driver,
    job: &'s JobDefinition,
    target: Target,
) -> Result<FinishedStep<'s>> {
    let _span = tracing::info_span!("step", job = job.name).entered();
    let context = &driver.context;
    release_dropped_results(driver)?;
    let event = record_step(driver, job, target)?;
    let directory = event.to_string();
    if let Role::Worker(worker) = driver.role
        && worker.config().events.last() == Some(&directory)
    {
        worker.serve(context, job, directory, target);
    }
    let directory = context.scratch.root.join(directory);
    let (outcome, state, step) = match driver.replay_log.take_step(context, event)? {
        StoredStep::Released(released) => {
            for source in &job.sources {
                source.input.register_columns(&source.request(source.input.record_limit));
            }
            let outcome = released.to_outcome(&job.name, &directory);
            record_outcome(driver, job, &outcome, &released.input_totals)?;
            let is_deleted = released.is_deleted();
            (outcome, if is_deleted { ResultState::Deleted } else { ResultState::Retained }, None)
        }
        _ if driver.is_worker() => {
            let path = directory.join(StepOutcome::FILE_NAME);
            (metadata_file::read(context.storage(), &path)?, ResultState::Stored(Vec::new()), None)
        }
        stored => {
            let is_journaled = matches!(stored, StoredStep::Finished);
            if !is_journaled {
                driver.intermediates.check_held_results()?;
            }
            let execute = || execute_step(driver, job, event.to_string(), target);
            let (outcome, step) = driver.intermediates.run_skipped_section(execute)?;
            if !(is_journaled && outcome.report.resumed) {
                driver.replay_log.finish_step(context, event)?;
            }
            let input_totals = sum_input_passes(&step, &outcome);
            record_outcome(driver, job, &outcome, &input_totals)?;
            (outcome, ResultState::Stored(input_totals), Some(step))
        }
    };
    Ok(FinishedStep { event, outcome, state, step })
}

/// Plans `job`, and runs its uncommitted tasks.
fn execute_step<'s>(
    driver: &'s Driver,
    job: &'s JobDefinition,
    directory: String,
    target: Target,
) -> Result<(StepOutcome, Step<'s>)> {
    let context = &driver.context;
    driver.input_guard.prepare_step(&job.sources, false)?;
    let mut allows_merge = true;
    let mut step = plan_step(context, job, directory.clone(), target, allows_merge)?;
    if target != Target::Scratch {
        // It follows planning, because the first columns requested from a file identify its header.
        driver.declared_inputs.check_columns(&context.options().read.schema)?;
    }
    // Sampling jobs run under `Options::explain` too: they are cheap, and later plans depend on
    // them.
    let is_sample =
        job.merged_inputs.is_empty() && job.sources.iter().all(|it| it.input.sample.is_some());
    if context.options().explain && !is_sample {
        driver.explainer.print_plan(&step, &driver.report.get_counters());
        return Err(driver.explainer.stop_at_job(&job.name));
    }
    loop {
        match StepDriver::new(&mut step, driver).complete_step() {
            Ok(Some(outcome)) => return Ok((outcome, step)),
            Ok(None) => {
                tracing::info!("an input changed without a checksum, so the step runs again")
            }
            Err(error) if should_shuffle_instead(&step, &error) => {
                tracing::warn!("a merge failed, so the step runs again with a shuffle");
                context.progress.print_line(&format!("{error}; shuffling instead"));
                allows_merge = false;
            }
            Err(error) => return Err(add_value_position(error, job, context)),
        }
        drop(step);
        for parent in context.scratch.scratch_directories.iter().chain([&context.scratch.root]) {
            context.storage().remove_if_exists(&parent.join(&directory))?;
        }
        // With a checksum for each input, the step cannot be repeated a second time.
        driver.input_guard.prepare_step(&job.sources, true)?;
        step = plan_step(context, job, directory.clone(), target, allows_merge)?;
    }
}

/// Validates `job`, adds it to the replay log, and returns its event.
fn record_step(driver: &Driver, job: &JobDefinition, target: Target) -> Result<EventId> {
    if !job.merged_inputs.is_empty() && !matches!(job.partitioning, PartitioningScheme::Hash) {
        return Err(Error::usage(format!(
            "the job {} calls `merge`, so it cannot have `total_order` or `partitioner`",
            job.name
        )));
    }
    if job.sources.is_empty() && job.merged_inputs.is_empty() {
        return Err(Error::new(format!("the job {} has no input: call `map`", job.name)));
    }
    if target == Target::Scratch && !job.output.partition_by.is_empty() {
        return Err(Error::new(format!(
            "the job {} has `partition_by`, so it must end with `run` or `run_to`, not `keep`",
            job.name
        )));
    }
    // The parts of a stored step are reused only for the same outputs.
    let named_outputs = Vec::from_iter(job.output.named_outputs.iter().map(|it| {
        (&it.name, &it.columns, it.format.as_ref().map(|format| format.name()), it.compression)
    }));
    let write = job.output.get_write_options(driver.context.options(), target);
    let outputs = (&job.output.columns, named_outputs, target, write);
    let inputs = job.sources.iter().map(|source| &source.input);
    let inputs: Vec<_> = inputs
        .map(|i| (describe_source(i), &i.options, &i.columns, i.sample, i.bad_record_policy))
        .collect();
    let merged_inputs = Vec::from_iter(job.merged_inputs.iter().map(|input| &input.lineage));
    driver.replay_log.record_event(
        &driver.context,
        &(&job.name, (inputs, merged_inputs), job.reducer_count, outputs),
    )
}

/// Returns what identifies the files of `input`: their versions, or for an intermediate result its
/// lineage. That is the directory of its step and the name of its output.
fn describe_source(input: &Input) -> (&[InputFile], Option<(Option<&OsStr>, &str)>) {
    let Some(producer) = &input.producer else { return (&input.files, None) };
    let step_name = input.files.first().and_then(|file| file.path.parent()?.file_name());
    (&[], Some((step_name, &producer.output_name)))
}

/// Loads the stored plan, or creates and stores one. No task runs.
fn plan_step<'s>(
    context: &'s RunContext,
    job: &'s JobDefinition,
    directory: String,
    target: Target,
    allows_merge: bool,
) -> Result<Step<'s>> {
    let step_directory = context.scratch.root.join(&directory);
    let plan = match metadata_file::load(context.storage(), &step_directory.join(Plan::FILE_NAME))?
    {
        Some(plan) => plan,
        None => {
            // Commit records are valid only with the plan that produced them.
            context.storage().remove_if_exists(&step_directory)?;
            // An operator that sets the shape has checked the input before its first step.
            for JobInput { input, shape } in
                job.sources.iter().filter(|it| it.input.shape.is_none())
            {
                let result = input.check_record_type(*shape, context.options().max_bad_records);
                result.map_err(|error| error.context(format!("job {}", job.name)))?;
            }
            let is_total_order = matches!(job.partitioning, PartitioningScheme::TotalOrder);
            let write = job.output.get_write_options(context.options(), target);
            let fills_files = job.reducer.is_none()
                && target == Target::Directory
                && write.max_file_size.is_some();
            let mut plan =
                Plan::new(&job.sources, job.reducer_count, is_total_order, fills_files, context)?;
            let (keeps_shuffle, workers) =
                (job.get_kept_phase().is_some(), context.get_parallelism());
            plan.align_partitions(&job.merged_inputs, keeps_shuffle, job.reducer_count, workers)?;
            if allows_merge {
                plan_merged_sources(context, job, &mut plan)?;
            }
            plan
        }
    };
    for path in context
        .scratch
        .scratch_directories
        .iter()
        .map(|disk| disk.join(&directory))
        .chain([step_directory, context.scratch.get_local_directory().join(&directory)])
    {
        context.storage().create_directory(&path).io_context("create", &path)?;
    }
    let mut step = Step::new(context, job, directory, plan, target)?;
    if !step.plan.output_schemas.is_final {
        // The sources of a join's last job depend on its strategy, and so on the memory of a task.
        let sources = if job.layout.is_some() { &[][..] } else { &job.sources };
        step.plan.output_schemas = sample_output_schemas(&step.layout, sources)?;
    }
    step.save_plan()?;
    Ok(step)
}

fn record_outcome(
    driver: &Driver,
    job: &JobDefinition,
    outcome: &StepOutcome,
    input_totals: &[InputReport],
) -> Result {
    driver.input_guard.finish_step(&job.sources);
    tracing::info!(is_resumed = outcome.report.resumed, "step finished");
    driver.context.add_bad_records(outcome.report.counters.get(REJECTED_COUNTER))?;
    driver.report.add_step(job, outcome, input_totals)?;
    driver.publisher.add_rejected_files(outcome.rejected.iter().map(|path| path.to_path_buf()));
    Ok(())
}
