//! A step: one planned job of a run, as an executor receives it.

use std::path::PathBuf;
use std::sync::Arc;

use mr_core::output::Layout;
use mr_core::{Error, ErrorKind, Output, Result};
use serde::{Deserialize, Serialize};

use crate::checkpoint::barrier::Barrier;
use crate::checkpoint::phase::Phase;
use crate::memory::budget::{REMOTE_WRITER_BYTES, TaskBudget, TaskDemand};
use crate::memory::pool::{MemoryConsumer, MemoryReservation};
use crate::plan::Plan;
use crate::plan::output_layout::OutputSpec;
use crate::plan::table_schema::adopt_table_schema;
use crate::report::task_monitor::TaskMonitor;
use crate::runtime::context::RunContext;
use crate::runtime::options::Executor;
use crate::sink::options::{Target, WriteOptions};
use crate::sink::part_writer::PartWriter;
use crate::storage::metadata_file;
use crate::storage::uploads::{PartUploader, find_upload_committer, load_tag};
use crate::task::chained_stage::ChainedStage;
use crate::task::context::{ShuffleInput, TaskContext};
use crate::task::definition::JobDefinition;

/// A task that did not commit.
#[derive(Serialize, Deserialize)]
pub struct TaskFailure {
    pub task: usize,
    pub error: Error,
}

impl TaskFailure {
    /// Whether the phase's other tasks should stop. After a lost spill they continue, to detect
    /// other lost spills.
    pub fn is_fatal(&self) -> bool {
        !matches!(self.error.kind(), ErrorKind::LostSpill(_))
    }
}

/// A job with its plan, output layout and task budget.
pub struct Step<'s> {
    pub context: &'s RunContext,
    pub job: &'s JobDefinition<'s>,
    /// The name of the step's directory, in the run's work directory and on each disk.
    pub directory: String,
    pub plan: Plan,
    pub target: Target,
    pub layout: Layout,
    pub write: WriteOptions,
    uploader: Option<Uploader<'s>>,
    pub budget: TaskBudget,
    /// As in [`TaskContext`].
    pub local_directory: Option<PathBuf>,
    pub spills_locally: bool,
    /// The memory of the plan and of the tasks' commit records.
    _reservation: MemoryReservation<'s>,
}

/// The uploader of a step's parts, and the memory of its requests.
type Uploader<'s> = (Arc<dyn PartUploader>, MemoryReservation<'s>);

/// Returns `None` unless the tasks of `job` upload their parts to an object store.
fn create_uploader<'s>(
    context: &'s RunContext,
    job: &JobDefinition,
    target: Target,
) -> Result<Option<Uploader<'s>>> {
    let output = job.output.destination.as_ref().map(|it| &it.path);
    let output = output.or(context.options().output.as_ref());
    let Some(output) = output.filter(|_| target == Target::Directory) else { return Ok(None) };
    let tag = load_tag(context.storage(), &context.scratch.root, output)?;
    Ok(tag.zip(find_upload_committer(context.storage(), output)).map(|(tag, committer)| {
        let buffer_bytes = context.pool.compute_upload_bytes();
        let uploader = committer.create_uploader(output, tag, buffer_bytes);
        (uploader, context.pool.reserve(buffer_bytes as u64))
    }))
}

impl<'s> Step<'s> {
    pub fn new(
        context: &'s RunContext,
        job: &'s JobDefinition,
        directory: String,
        plan: Plan,
        target: Target,
    ) -> Result<Self> {
        let write = job.output.get_write_options(context.options(), target);
        let output = OutputSpec {
            settings: &job.output,
            first_input: job.sources.first(),
            input_dialect: plan.dialect.as_ref(),
        };
        let layout = match &job.layout {
            Some(layout) => layout.clone(),
            None => adopt_table_schema(
                context,
                &job.output,
                target,
                output.resolve_layout(&write, target)?,
            )?,
        };
        let uploader = create_uploader(context, job, target)?;
        let stages = &job.chained_stages;
        let chained_partition_count: usize =
            stages.iter().map(|it| it.get_partition_count(&plan)).sum();
        let partition_count = plan.partition_count + chained_partition_count;
        let reducer_count = match plan.has_fixed_reducer_count {
            true => partition_count,
            false => stages.iter().filter_map(|stage| stage.reducer_count).sum(),
        };
        let run_count: usize = plan.merge.runs.iter().map(Vec::len).sum();
        // The mappers of sorted runs have a second output.
        let run_bytes = run_count.min(1) * layout.iter_outputs().count() * Output::MEMORY;
        let consumers = [
            MemoryConsumer::MapTasks(
                (plan.sample_tasks.len() + plan.map_tasks.len() + run_count) as u64,
            ),
            MemoryConsumer::ReduceTasks(reducer_count as u64),
        ];
        let is_remote = context.scratch.is_remote();
        let local_directory =
            is_remote.then(|| context.scratch.get_local_directory().join(&directory));
        let run_bytes = run_bytes + usize::from(is_remote) * REMOTE_WRITER_BYTES;
        let demand = TaskDemand {
            format_bytes: plan.reader_bytes + run_bytes + PartWriter::memory(&layout, &write),
            partition_count,
            chained_shuffle_count: ChainedStage::count_concurrent_shuffles(stages),
            state_fraction: job.state_fraction,
            allows_direct_io: target == Target::Directory && uploader.is_none(),
            has_concurrent_writer: !layout.partition_by.is_empty() && job.reducer.is_some(),
            #[cfg(test)]
            working_override: None,
        };
        let (reservation, budget) = context.pool.reserve_step(consumers, demand)?;
        for (source, resolution) in job.sources.iter().zip(&plan.inputs) {
            source.input.restore_resolution(&source.request(budget.record_limit), resolution);
        }
        Ok(Self {
            context,
            job,
            directory,
            plan,
            target,
            layout,
            write,
            uploader,
            budget,
            local_directory,
            spills_locally: false,
            _reservation: reservation,
        })
    }

    /// Returns the context in which the tasks of `phase` run.
    pub fn create_task_context<'t>(
        &'t self,
        phase: Phase,
        shuffle_input: &'t ShuffleInput,
        monitor: &'t TaskMonitor,
        budget: &'t TaskBudget,
    ) -> TaskContext<'t> {
        let disks = self.context.scratch.scratch_directories.iter();
        TaskContext {
            job: self.job,
            plan: &self.plan,
            phase,
            shuffle_input,
            monitor,
            budget,
            target: self.target,
            layout: &self.layout,
            write: &self.write,
            storage: &self.context.scratch.storage,
            uploader: self.uploader.as_ref().map(|(uploader, _)| uploader),
            part_directory: self.get_home_directory(),
            spill_directories: disks.map(|disk| disk.join(&self.directory)).collect(),
            local_directory: self.local_directory.as_deref(),
            spills_locally: self.spills_locally,
            prefetches_spills: self.prefetches_spills(),
            shared_spills: None,
            compress_spills: self.context.options().compress_spills,
            max_bad_records: self.context.options().max_bad_records,
        }
    }

    /// Whether spills are read over a network, and so in few, large ranges.
    pub fn prefetches_spills(&self) -> bool {
        self.context.options().executor != Executor::Local || self.context.scratch.is_remote()
    }

    /// Returns the name of `phase` in the progress bar and in messages.
    pub fn format_label(&self, phase: Phase) -> String {
        format!("{}: {phase}", self.job.name)
    }

    /// Stores the plan in the step's directory, for a resumed run.
    pub fn save_plan(&self) -> Result {
        metadata_file::save(
            self.context.storage(),
            &self.get_home_directory().join(Plan::FILE_NAME),
            &self.plan,
        )
    }

    /// Returns the commit records of the tasks of `phase`.
    pub fn get_barrier(&self, phase: Phase) -> Barrier<'_> {
        Barrier::new(self.context.storage(), &self.get_home_directory(), phase)
    }

    pub fn get_home_directory(&self) -> PathBuf {
        self.context.scratch.root.join(&self.directory)
    }
}
