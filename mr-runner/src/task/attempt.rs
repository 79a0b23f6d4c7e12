//! One attempt at one task.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::{SideOutput, Task};

use super::chained_shuffle::ChainedShuffle;
use super::context::TaskContext;
use super::side_output::SideOutputWriter;
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::phase::Phase;
use crate::memory::budget::RunBudget;
use crate::plan::MapTaskSpec;
use crate::shuffle::spill::writer::Spiller;
use crate::sink::options::Target;
use crate::sink::part::Part;
use crate::sink::part_writer::PartWriter;
use crate::storage::committer::UnsyncedFile;
use crate::storage::path_prefix::{PathPrefix, generate_unique_name};
use crate::sys::machine::get_unix_seconds;

/// Maximum number of finished parts that a task keeps open, to sync them together.
const MAX_UNSYNCED_FILES: usize = 32;

/// A running attempt. It writes files under a unique prefix, and fills in its commit record.
pub struct TaskAttempt<'a> {
    pub context: &'a TaskContext<'a>,
    /// The task information that is passed to the mapper or reducer.
    pub task: Task,
    pub commit: CommitRecord,
    /// Finished parts that have not been synced.
    pub unsynced: Vec<UnsyncedFile>,
    pub side_output: Arc<SideOutputWriter>,
    spill_prefixes: Vec<PathPrefix>,
    /// The prefixes of the files that no other task reads.
    private_prefixes: Vec<PathPrefix>,
    chained_shuffles: Vec<Arc<ChainedShuffle>>,
}

impl<'a> TaskAttempt<'a> {
    pub fn new(context: &'a TaskContext, index: usize) -> Self {
        let TaskContext { phase, monitor, .. } = *context;
        let name = generate_unique_name(&format!("{}-{index}-", phase.name()));
        let prefix_in = |directory: &Path| PathPrefix(directory.join(&name));
        let spill_directories = context.spill_directories.iter().map(PathBuf::as_path);
        let mut spill_prefixes: Vec<_> = spill_directories.map(prefix_in).collect();
        spill_prefixes.rotate_left(index % context.spill_directories.len());
        let mut path_prefixes = spill_prefixes.clone();
        // Only parts that are published have to be on the output's filesystem.
        if context.target != Target::Scratch {
            path_prefixes.insert(0, prefix_in(&context.part_directory));
            path_prefixes.dedup();
        }
        let local_prefix = context.local_directory.map(prefix_in);
        path_prefixes.extend(local_prefix.clone());
        let private_prefixes = local_prefix.map_or_else(|| spill_prefixes.clone(), |it| vec![it]);
        if context.spills_locally {
            spill_prefixes.clone_from(&private_prefixes);
        }

        let (count, memory) = (context.plan.count_tasks(phase), context.budget.state);
        let file_splits = match phase {
            Phase::Sample | Phase::Map => &context.plan.get_map_tasks(phase)[index].splits[..],
            Phase::Reduce | Phase::Chained(_) | Phase::Regroup => &[],
        };
        let splits = file_splits.iter().map(|it| (it.file, it.split.start..it.split.end)).collect();
        let (scratch, stops) =
            (private_prefixes[0].with_suffix("own"), monitor.cancellation_flags());
        let side_output_path = path_prefixes[0].with_suffix("side");
        let writer = Arc::new(SideOutputWriter::new(context.storage.clone(), side_output_path));
        let side_output = SideOutput::new(writer.clone());
        let task = Task {
            index,
            count,
            memory,
            splits,
            scratch,
            stops,
            side_output,
            value_buffer_limits: context.budget.divide_for_value_buffers(),
            ..Task::default()
        };
        let mut commit = CommitRecord { path_prefixes, ..CommitRecord::default() };
        commit.report.index = index;
        commit.report.worker = crate::sys::threads::get_thread_name();
        commit.report.started = get_unix_seconds();
        let (unsynced, chained_shuffles) = Default::default();
        let mut attempt = Self {
            context,
            task,
            commit,
            unsynced,
            side_output: writer,
            spill_prefixes,
            private_prefixes,
            chained_shuffles,
        };
        for (stage_index, stage) in context.job.chained_stages.iter().enumerate() {
            let shuffle = Arc::new(ChainedShuffle::new(&attempt, stage_index, stage));
            attempt.task.chained_shuffles.push(shuffle.clone());
            attempt.chained_shuffles.push(shuffle);
        }
        attempt
    }

    /// Returns the task information for the mapper of the sorted run `spec`. `run_index` is unique
    /// in the attempt.
    pub fn create_run_task(
        &self,
        run_index: usize,
        spec: &MapTaskSpec,
        budget: &RunBudget,
    ) -> Task {
        let mut task = Task {
            splits: spec.splits.iter().map(|it| (it.file, it.split.start..it.split.end)).collect(),
            scratch: self.private_prefixes[0].with_suffix(&format!("run{run_index}")),
            memory: self.task.memory.min(budget.chained_bytes),
            chained_shuffles: Vec::new(),
            ..self.task.clone()
        };
        for (stage_index, shuffle) in self.chained_shuffles.iter().enumerate() {
            let spiller = self.create_spiller(&format!("run{run_index}chained{stage_index}"));
            task.chained_shuffles
                .push(Arc::new(shuffle.create_for_run(budget.chained_bytes, spiller)));
        }
        task
    }

    /// Creates a spiller whose file names contain `kind`.
    pub fn create_spiller(&self, kind: &str) -> Spiller {
        Spiller::new(
            self.context.storage.clone(),
            self.spill_prefixes.clone(),
            kind,
            self.context.compress_spills,
        )
    }

    /// Creates the spiller of intermediate merge passes.
    pub fn create_pass_spiller(&self) -> Spiller {
        let TaskContext { storage, compress_spills, .. } = *self.context;
        Spiller::new(storage.clone(), self.private_prefixes.clone(), "pass", compress_spills)
    }

    /// Creates a writer for this attempt's part files.
    pub fn create_part_writer(&self) -> PartWriter {
        let TaskContext { layout, write, target, budget, .. } = self.context;
        let mut parts = PartWriter::new(
            self.context.storage.clone(),
            layout,
            write,
            *target,
            self.commit.path_prefixes[0].clone(),
        );
        if let TaskContext { uploader: Some(uploader), job, plan, phase, .. } = *self.context {
            // The names of objects are final, so they must order the parts of all tasks.
            let earlier_phases = job.list_writing_phases().take_while(|&it| it != phase);
            let earlier_task_count: usize = earlier_phases.map(|it| plan.count_tasks(it)).sum();
            parts.sequence_number = 2 * (earlier_task_count + self.task.index) + 1;
            // The driver reads the parts of a job with declared keys, and uploads them afterwards.
            parts.uploader = job.key_verifier.is_none().then(|| uploader.clone());
        }
        parts.direct_memory = budget.direct_io;
        parts.max_part_count = budget.max_part_count;
        // The unsynced files of earlier tasks may still be open too.
        parts.max_unsynced_files = (self.context.monitor.open_files / 8).min(MAX_UNSYNCED_FILES);
        parts
    }

    pub fn commit_parts(&mut self, mut parts: Vec<Part>) {
        let TaskContext { job, plan, phase, .. } = *self.context;
        let is_bucketed = job.output.key_layout.bucketing.is_some();
        for part in parts.iter_mut().filter(|part| is_bucketed && part.output().is_empty()) {
            part.bucket = match phase {
                Phase::Reduce => Some(self.task.index),
                // A sequence number is twice the index of the writer among all tasks.
                Phase::Regroup => (part.sequence_number / 2).checked_sub(plan.map_tasks.len()),
                _ => None,
            };
        }
        self.commit.report.rows = parts.iter().map(|part| part.rows).sum();
        self.commit.parts = parts;
    }

    /// Completes the commit record.
    pub fn finish(mut self) -> CommitRecord {
        let CommitRecord { shuffled, chained, regrouped, report, .. } = &mut self.commit;
        *chained = self.chained_shuffles.iter().map(|shuffle| shuffle.take_spills()).collect();
        report.seconds = get_unix_seconds() - report.started;
        report.records_out = chained.iter().chain([&*shuffled]).map(|it| it.records).sum();
        let shuffles = || chained.iter().chain([&*shuffled, &*regrouped]);
        report.bytes_out = shuffles().flat_map(|it| &it.sizes).sum();
        report.spills = shuffles().map(|it| it.spills.len() as u64).sum();
        self.commit
    }
}
