//! Recovery from misaligned speculative splits, lost spills and widened output types.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use mr_core::format::Split;
use mr_core::{Error, ErrorKind, Result};

use super::merge_planning::is_invalid_run;
use crate::checkpoint::barrier::Barrier;
use crate::checkpoint::phase::Phase;
use crate::executor::step::{Step, TaskFailure};
use crate::plan::FileSplit;
use crate::plan::alignment::align_splits;

/// Maximum number of times that a task runs again because one of its spills was lost, or because
/// the output types changed.
const MAX_RERUN_COUNT: u32 = 3;

/// The phase and index of the task that wrote a spill. `None` if no commit record lists the spill,
/// as for a merge pass of the reading task itself.
type SpillWriter = Option<(Phase, usize)>;

/// The reason why a pass over the phases ended early.
pub enum PhaseFailure {
    /// These tasks of the phase did not commit. There is at least one.
    Tasks(Phase, Vec<TaskFailure>),
    /// Some tasks wrote other types than the final ones, and their commits were revoked.
    WidenedTypes,
    Driver(Error),
}

impl From<Error> for PhaseFailure {
    fn from(error: Error) -> Self {
        Self::Driver(error)
    }
}

/// Prepares a step for another pass after a recoverable failure.
#[derive(Default)]
pub struct Recovery {
    /// How often each task has run again because of a lost spill.
    rerun_counts: HashMap<SpillWriter, u32>,
    widening_count: u32,
}

impl Recovery {
    /// Replans `step` or withdraws commits, or returns the error if `failure` is not recoverable.
    pub fn recover_step(&mut self, step: &mut Step, failure: PhaseFailure) -> Result {
        match failure {
            PhaseFailure::Tasks(phase, mut failures) if phase.reads_input() => {
                replan_speculative_splits(step, phase, failures.swap_remove(0))
            }
            PhaseFailure::Tasks(_, failures) => {
                self.withdraw_writers(step, failures.into_iter().map(|it| it.error))
            }
            PhaseFailure::WidenedTypes if self.widening_count < MAX_RERUN_COUNT => {
                self.widening_count += 1;
                Ok(())
            }
            PhaseFailure::WidenedTypes => Err(Error::new(format_args!(
                "the inferred output types of job {} changed in {MAX_RERUN_COUNT} reruns, because its \
                 tasks write other values each time: declare the types with `Job::columns`",
                step.job.name
            ))),
            PhaseFailure::Driver(error) => self.withdraw_writers(step, [error]),
        }
    }

    /// Withdraws the commits of the tasks that wrote lost spills. Any other error is returned.
    fn withdraw_writers(&mut self, step: &Step, errors: impl IntoIterator<Item = Error>) -> Result {
        let mut lost_spills = HashMap::<PathBuf, Error>::new();
        for error in errors {
            let ErrorKind::LostSpill(path) = error.kind() else { return Err(error) };
            lost_spills.insert(path.clone(), error);
        }
        let mut writers = HashMap::new();
        for (path, error) in lost_spills {
            if is_invalid_run(step, &error) {
                return Err(error);
            }
            if step.job.merged_inputs.iter().flat_map(|it| &it.spills).any(|it| it.path == path) {
                // Its job has ended. A resumed run verifies the file, and repeats that job.
                return Err(error);
            }
            writers.insert(find_spill_writer(step, &path)?, error);
        }
        for (writer, error) in writers {
            let count = self.rerun_counts.entry(writer).or_default();
            *count += 1;
            if *count > MAX_RERUN_COUNT {
                return Err(error);
            }
            if let Some((phase, task)) = writer {
                let message = format!("{error}; running {phase} task {task} again");
                tracing::warn!(phase = phase.name(), task, "rerunning the writer of a lost spill");
                step.context.progress.print_line(&message);
                step.get_barrier(phase).revoke_commit(task)?;
            }
        }
        Ok(())
    }
}

/// Replans the files in which the failed task had speculative splits, because a misaligned split
/// can cause any error. Returns the error if it had none.
fn replan_speculative_splits(
    step: &mut Step,
    phase: Phase,
    TaskFailure { task, error }: TaskFailure,
) -> Result {
    let task = &step.plan.get_map_tasks(phase)[task];
    let speculative_splits = task.splits.iter().filter(|file_split| file_split.is_speculative);
    let files: BTreeSet<_> =
        speculative_splits.map(|file_split| (task.source, file_split.file)).collect();
    if files.is_empty() || *error.kind() == ErrorKind::Interrupted {
        return Err(error);
    }
    replan_aligned_splits(step, phase, files)
}

/// Aligns the splits of `files` to record boundaries, and withdraws the commits of tasks that read
/// other ranges.
pub fn replan_aligned_splits(
    step: &mut Step,
    phase: Phase,
    files: BTreeSet<(usize, usize)>,
) -> Result {
    tracing::info!(phase = phase.name(), file_count = files.len(), "replanning misaligned splits");
    let barrier = Barrier::new(step.context.storage(), &step.get_home_directory(), phase);
    let tasks =
        if phase == Phase::Sample { &mut step.plan.sample_tasks } else { &mut step.plan.map_tasks };
    for &file in &files {
        align_splits(tasks, file, &step.job.sources[file.0], step.context)?;
    }
    for (index, task) in tasks.iter().enumerate() {
        let Some(commit) = barrier.read(index)? else { continue };
        let is_misaligned = |(file_split, &(first, next)): (&FileSplit, _)| {
            let Split { start, end, .. } = file_split.split;
            files.contains(&(task.source, file_split.file))
                && ((start > 0 && first != start) || next != end)
        };
        if task.splits.iter().zip(&commit.edges).any(is_misaligned) {
            barrier.revoke_commit(index)?;
        }
    }
    step.save_plan()
}

fn find_spill_writer(step: &Step, spill: &Path) -> Result<SpillWriter> {
    for phase in [Phase::Sample].into_iter().chain(step.job.list_writing_phases()) {
        let barrier = step.get_barrier(phase);
        for task in 0..step.plan.count_tasks(phase) {
            if barrier.read(task)?.is_some_and(|c| c.spills().any(|it| it.path == spill)) {
                return Ok(Some((phase, task)));
            }
        }
    }
    Ok(None)
}
