//! Runs the phases of a step, and skips the tasks that have committed.

use std::sync::Arc;

use mr_core::{Error, Result};

use super::Driver;
use super::phase_output::{PhaseOutput, ShuffleOutput};
use super::recovery::{PhaseFailure, Recovery, replan_aligned_splits};
use super::widening::revoke_mistyped_tasks;
use crate::checkpoint::phase::Phase;
use crate::checkpoint::step_outcome::StepOutcome;
use crate::executor::step::Step;
use crate::memory::pool::MemoryConsumer;
use crate::plan::alignment::find_misaligned_files;
use crate::plan::coalesce::{coalesce, coalesce_for_combiner, coalesce_for_files};
use crate::plan::sorted_runs::store_spills;
use crate::plan::{REGROUP_PARTITIONS, sample};
use crate::report::task_monitor::TaskMonitor;
use crate::shuffle::merge::fan_in::Merger;
use crate::shuffle::spill::Spill;
use crate::shuffle::spill::writer::Spiller;
use crate::sink::regroup::TaskLocalFile;
use crate::storage::metadata_file;
use crate::storage::path_prefix::{PathPrefix, generate_unique_name};
use crate::sys::machine::get_unix_seconds;
use crate::sys::threads::map_in_parallel;
use crate::task::context::ShuffleInput;

/// Below this many bytes of spills, deleting them takes less time than starting a thread.
const MIN_DELETED_BYTES_PER_THREAD: u64 = 4 << 20;

/// Runs the phases of one step: `[sample] -> map -> [reduce] -> [chained reduce]... -> [regroup]`.
pub struct StepDriver<'d, 's> {
    step: &'d mut Step<'s>,
    driver: &'d Driver,
}

impl<'d, 's> StepDriver<'d, 's> {
    pub fn new(step: &'d mut Step<'s>, driver: &'d Driver) -> Self {
        Self { step, driver }
    }

    /// Runs every uncommitted task, and then deletes the spills. Returns `None` if the map tasks
    /// may have read different versions of an input, so that the step must start again.
    pub fn complete_step(mut self) -> Result<Option<StepOutcome>> {
        let path = self.step.get_home_directory().join(StepOutcome::FILE_NAME);
        if let Some(mut outcome @ StepOutcome { .. }) =
            metadata_file::load(self.step.context.storage(), &path)?
            && outcome.has_all_files(self.step.context.storage())?
        {
            outcome.report.resumed = true;
            return Ok(Some(outcome));
        }
        let started = get_unix_seconds();
        let mut recovery = Recovery::default();
        let (mut outcome, spills) = loop {
            match self.run_phases() {
                Ok(Some(result)) => break result,
                Ok(None) => return Ok(None),
                Err(failure) => recovery.recover_step(self.step, failure)?,
            }
        };
        outcome.report.name = self.step.job.name.clone();
        (outcome.report.started, outcome.report.seconds) = (started, get_unix_seconds() - started);
        metadata_file::save(self.step.context.storage(), &path, &outcome)?;
        let bytes: u64 = spills.iter().map(|spill| spill.index).sum();
        let threads =
            self.step.budget.threads.min(bytes.div_ceil(MIN_DELETED_BYTES_PER_THREAD) as usize);
        let storage = self.step.context.storage();
        map_in_parallel(threads, &spills, |spill| storage.remove_if_exists(&spill.path))?;
        outcome.report.freeing_seconds = get_unix_seconds() - started - outcome.report.seconds;
        Ok(Some(outcome))
    }

    /// Returns the outcome, and the spills that are no longer needed, or `None` as
    /// [`complete_step`](Self::complete_step) does.
    fn run_phases(&mut self) -> Result<Option<(StepOutcome, Vec<Spill>)>, PhaseFailure> {
        let (mut outcome, mut obsolete_spills) = (StepOutcome::default(), Vec::new());
        if !self.step.plan.sample_tasks.is_empty() && self.step.plan.boundaries.is_none() {
            let PhaseOutput { mut commits, shuffled, .. } = self.run_map_phase(Phase::Sample)?;
            outcome.add(Phase::Sample, &mut commits);
            self.step.plan.boundaries = Some(self.compute_boundaries(&shuffled)?);
            self.step.save_plan()?;
            obsolete_spills = shuffled.spills;
        }

        let PhaseOutput { mut commits, shuffled, mut chained, mut regrouped } =
            self.run_map_phase(Phase::Map)?;
        let has_merged_sources = !self.step.plan.merge.sources.is_empty();
        if !has_merged_sources && !self.driver.input_guard.verify_step(&self.step.job.sources)? {
            return Ok(None);
        }
        outcome.add(Phase::Map, &mut commits);
        self.step
            .context
            .check_bad_record_limit(commits.iter().map(|commit| commit.rejected).sum())?;

        if self.step.job.reducer.is_some() {
            chained.resize_with(self.step.job.chained_stages.len(), Default::default);
            let Step { context, job, plan, .. } = &self.step;
            let (storage, mut input) = (&context.scratch.storage, shuffled);
            let mut merged =
                ShuffleOutput::from_sorted_runs(storage, &job.merged_inputs, plan.partition_count)?;
            for phase in self.step.job.list_writing_phases().skip(1) {
                if let Phase::Chained(stage_index) = phase {
                    input = std::mem::take(&mut chained[stage_index]);
                }
                if Some(phase) == self.step.job.get_kept_phase() {
                    let partition_count = self.step.plan.partition_count;
                    store_spills(&mut outcome.side_outputs, input.spills, partition_count);
                    break;
                }
                obsolete_spills.extend_from_slice(&input.spills);
                merged.append(input);
                input = std::mem::take(&mut merged);
                self.plan_reduce_phase(phase, &input);
                let output = self.run_merge_phase(phase, &input.spills, &mut outcome)?;
                if phase == Phase::Reduce
                    && has_merged_sources
                    && !self.driver.input_guard.verify_step(&self.step.job.sources)?
                {
                    return Ok(None);
                }
                chained.iter_mut().zip(output.chained).for_each(|(all, it)| all.append(it));
                regrouped.append(output.regrouped);
            }
        }
        if revoke_mistyped_tasks(self.step)? {
            return Err(PhaseFailure::WidenedTypes);
        }
        if self.step.plan.regroups_rows(&self.step.layout) {
            self.run_regroup_phase(&regrouped, &mut outcome)?;
        }
        obsolete_spills.extend(regrouped.spills);
        Ok(Some((outcome, obsolete_spills)))
    }

    /// Coalesces the partitions of `input` into the tasks of `phase`, unless it has been planned.
    fn plan_reduce_phase(&mut self, phase: Phase, input: &ShuffleOutput) {
        let Step { plan, job, context, .. } = self.step;
        let fixed_count = match phase {
            Phase::Chained(stage_index) => job.chained_stages[stage_index].reducer_count,
            _ => None,
        };
        let mut sizes = input.get_partition_sizes(fixed_count.unwrap_or(plan.partition_count));
        if phase == Phase::Reduce {
            plan.merge.add_sizes(&mut sizes);
        }
        let is_fixed = plan.has_fixed_reducer_count || fixed_count.is_some();
        // In an iteration, the reduce phase does the work of a map phase.
        let is_round = !job.merged_inputs.is_empty() && job.get_kept_phase().is_some();
        let coalesce = if is_round { coalesce_for_combiner } else { coalesce };
        let tasks = coalesce(&sizes, (!is_fixed).then(|| context.get_parallelism()));
        match phase {
            Phase::Chained(stage_index) if stage_index < plan.chained_tasks.len() => {}
            Phase::Chained(_) => plan.chained_tasks.push(tasks),
            _ => _ = plan.reduce_tasks.get_or_insert(tasks),
        }
    }

    /// Merges the rows that tasks shuffled by output directory.
    fn run_regroup_phase(
        &mut self,
        shuffled: &ShuffleOutput,
        outcome: &mut StepOutcome,
    ) -> Result<(), PhaseFailure> {
        let task_local_files = TaskLocalFile::from_parts(&outcome.parts);
        if task_local_files != self.step.plan.task_local_files {
            // A rerun task may have written other rows to task-local files than before.
            self.revoke_phase(Phase::Regroup)?;
            self.step.plan.task_local_files = task_local_files;
        }
        let (sizes, workers) =
            (shuffled.get_partition_sizes(REGROUP_PARTITIONS), self.step.context.get_parallelism());
        let Step { plan, layout, write, .. } = &mut *self.step;
        let max_file_size = write.max_file_size.filter(|_| plan.regroups_by_task(layout));
        plan.regroup_tasks.get_or_insert_with(|| match max_file_size {
            Some(max_file_size) => coalesce_for_files(&sizes, max_file_size),
            None => coalesce(&sizes, Some(workers)),
        });
        self.run_merge_phase(Phase::Regroup, &shuffled.spills, outcome)?;
        outcome.parts.sort_by_cached_key(|part| part.sequence_number);
        Ok(())
    }

    fn revoke_phase(&self, phase: Phase) -> Result {
        let barrier = self.step.get_barrier(phase);
        (0..self.step.plan.count_tasks(phase)).try_for_each(|task| barrier.revoke_commit(task))
    }

    /// Runs a phase that reads input, and repeats the tasks whose speculative splits were
    /// misaligned.
    fn run_map_phase(&mut self, phase: Phase) -> Result<PhaseOutput, PhaseFailure> {
        loop {
            let output = self.run_phase(phase, &[])?;
            let misaligned_files =
                find_misaligned_files(self.step.plan.get_map_tasks(phase), &output.commits);
            if misaligned_files.is_empty() {
                return Ok(output);
            }
            replan_aligned_splits(self.step, phase, misaligned_files)?;
        }
    }

    /// Runs a phase that reads spills.
    fn run_merge_phase(
        &self,
        phase: Phase,
        shuffle_input: &ShuffleInput,
        outcome: &mut StepOutcome,
    ) -> Result<PhaseOutput, PhaseFailure> {
        self.step.save_plan()?;
        let mut output = self.run_phase(phase, shuffle_input)?;
        outcome.add(phase, &mut output.commits);
        Ok(output)
    }

    /// Runs the uncommitted tasks of `phase`, and collects the commit records of all its tasks.
    fn run_phase(
        &self,
        phase: Phase,
        shuffle_input: &ShuffleInput,
    ) -> Result<PhaseOutput, PhaseFailure> {
        let (barrier, bytes) = (self.step.get_barrier(phase), self.step.plan.get_task_sizes(phase));
        let mut pending_tasks =
            barrier.list_pending_tasks(bytes.len(), self.step.budget.threads)?;
        let is_colocated = self.step.job.chained_stages.first().is_some_and(|it| it.is_colocated);
        if phase == Phase::Reduce && is_colocated && !pending_tasks.is_empty() {
            // Which keys a task shuffles again depends on its memory, which a rerun may change.
            self.revoke_phase(Phase::Chained(0))?;
        }
        if !phase.reads_input() {
            // Longest-processing-time-first scheduling minimizes the tail of the phase.
            pending_tasks.sort_by_key(|&task| std::cmp::Reverse(bytes[task]));
        }

        let label = self.step.format_label(phase);
        let step = (self.driver.report.count_steps(), &*self.step.job.name);
        self.step.context.progress.start_phase(step, &phase.to_string(), &bytes, &pending_tasks);
        let failures = self.driver.role.run_tasks(
            &self.driver.replay_log,
            self.step,
            phase,
            shuffle_input,
            &pending_tasks,
        );
        self.step.context.progress.finish_phase();
        let failures = failures?;
        self.step.context.pool.trim_allocator();
        if !failures.is_empty() {
            return Err(PhaseFailure::Tasks(phase, failures));
        }
        let (mut output, mut part_count) = (PhaseOutput::default(), 0);
        for task in 0..bytes.len() {
            let missing_commit_error =
                || Error::new(format!("{label} task {task} has no commit record"));
            let commit = barrier.read(task)?.ok_or_else(missing_commit_error)?;
            part_count += commit.parts.len();
            // Fail before the next record is read. The finished step holds the actual reservation.
            drop(self.step.context.pool.try_reserve(MemoryConsumer::Parts(part_count))?);
            output.add_commit(commit);
        }
        Ok(output)
    }

    fn compute_boundaries(&self, sample: &ShuffleOutput) -> Result<Vec<Vec<u8>>> {
        let (cancelled, mut boundaries) = (Arc::default(), Vec::new());
        let monitor =
            TaskMonitor::new(&self.step.context.progress, &cancelled, 1).without_progress();
        let pass_prefix =
            PathPrefix(self.step.get_home_directory().join(generate_unique_name("sample-")));
        let spiller = Spiller::new(
            self.step.context.scratch.storage.clone(),
            vec![pass_prefix],
            "pass",
            false,
        );
        let budget = self.step.budget.to_exclusive();
        let (spills, order) = (&sample.spills, self.step.job.order);
        let mut merger = match self.step.prefetches_spills() {
            true => Merger::with_prefetch(spills, 0..1, order, &budget, spiller, &monitor)?,
            false => Merger::new(spills, order, &budget, spiller, &monitor)?,
        };
        merger.merge_partition(0, |keys| {
            boundaries = sample::compute_boundaries(
                keys,
                sample.get_partition_sizes(1)[0],
                self.step.plan.partition_count,
            )?;
            Ok(())
        })?;
        Ok(boundaries)
    }
}
