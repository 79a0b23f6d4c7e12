//! Runs one task of one phase.

pub(crate) mod attempt;
pub(crate) mod batch_mapper;
pub(crate) mod chained_shuffle;
pub(crate) mod chained_stage;
pub(crate) mod cogroup;
pub(crate) mod combiner;
pub(crate) mod context;
pub(crate) mod definition;
pub(crate) mod emitter;
pub(crate) mod job;
pub(crate) mod key_columns;
pub(crate) mod map;
pub(crate) mod read_ahead;
pub(crate) mod reduce;
pub(crate) mod row_buffer;
pub(crate) mod scratch_file;
pub(crate) mod side_output;
pub(crate) mod sorted_source;
pub(crate) mod split_reader;
pub(crate) mod task_sink;
#[cfg(test)]
mod tests;
pub(crate) mod value_store;

use mr_core::{Error, ErrorKind, Output, Result};

use self::attempt::TaskAttempt;
use self::context::TaskContext;
use self::reduce::ReducerFactory;
use self::sorted_source::RunOpener;
use self::task_sink::TaskSink;
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::phase::Phase;
use crate::shuffle::record::Order;
use crate::storage::committer::{UnsyncedFile, sync_files};
use crate::sys::panics;

/// A finished attempt whose last parts have not been synced to disk.
pub struct UnsyncedAttempt {
    pub commit: CommitRecord,
    unsynced: Vec<UnsyncedFile>,
}

impl UnsyncedAttempt {
    /// The number of files that stay open until [`sync_parts`](Self::sync_parts).
    pub fn open_files(&self) -> usize {
        self.unsynced.len()
    }

    /// Syncs the parts, and returns the task's commit record.
    pub fn sync_parts(self, context: &TaskContext) -> Result<CommitRecord> {
        sync_files(&self.unsynced).map_err(|error| abort_attempt(context, &self.commit, error))?;
        Ok(self.commit)
    }
}

/// Runs the task `index` of the context's phase. Any process may run a task, any number of times.
pub fn run_task(context: &TaskContext, index: usize) -> Result<UnsyncedAttempt> {
    run_attempt(context, index, |attempt| match context.phase {
        Phase::Sample | Phase::Map => {
            let source = context.plan.get_map_tasks(context.phase)[index].source;
            run_with_output(attempt, |attempt, output, _| {
                context.job.mappers[source](attempt, output)
            })
        }
        Phase::Reduce if let Some(reduce) = context.find_direct_reducer(index) => {
            run_with_output(attempt, |attempt, output, sink| {
                let mut opener = RunOpener::new(attempt, sink.create_output(attempt));
                reduce(attempt, &mut opener, output)?;
                opener.finish(&mut attempt.commit)
            })
        }
        Phase::Reduce => context
            .job
            .reducer
            .iter()
            .try_for_each(|factory| run_reducer(attempt, &**factory, context.job.order)),
        Phase::Chained(stage_index) => {
            let stage = &context.job.chained_stages[stage_index];
            run_reducer(attempt, &*stage.reducer, stage.order)
        }
        Phase::Regroup => reduce::regroup_rows(attempt),
    })
}

/// Runs a map task with `run_mapper` in place of the job's map function.
fn run_map_task(
    context: &TaskContext,
    index: usize,
    run_mapper: &dyn Fn(&mut map::MapTask) -> Result,
) -> Result<UnsyncedAttempt> {
    run_attempt(context, index, |attempt| {
        run_with_output(attempt, |attempt, output, _| map::run_task(attempt, output, run_mapper))
    })
}

fn run_attempt(
    context: &TaskContext,
    index: usize,
    function: impl FnOnce(&mut TaskAttempt) -> Result,
) -> Result<UnsyncedAttempt> {
    let _span = tracing::debug_span!("task", index).entered();
    let mut attempt = TaskAttempt::new(context, index);
    let result = panics::catch(|| function(&mut attempt));
    result.map_err(|error| abort_attempt(context, &attempt.commit, error))?;
    Ok(UnsyncedAttempt {
        unsynced: std::mem::take(&mut attempt.unsynced),
        commit: attempt.finish(),
    })
}

/// Removes a failed attempt's files, and adds the task's name to `error`.
fn abort_attempt(context: &TaskContext, commit: &CommitRecord, error: Error) -> Error {
    // Files that cannot be removed now are removed with the work directory.
    _ = commit.path_prefixes.iter().try_for_each(|prefix| prefix.remove_files(&**context.storage));
    let index = commit.report.index;
    // The message is omitted, because only the driver redacts secrets from it.
    tracing::debug!(index, kind = ?error.kind(), "task attempt failed");
    match error.kind() {
        ErrorKind::Interrupted => error,
        _ => error.context(format!("{} task {index} of {}", context.phase, context.job.name)),
    }
}

fn run_reducer(attempt: &mut TaskAttempt, factory: &dyn ReducerFactory, order: Order) -> Result {
    run_with_output(attempt, |attempt, output, sink| {
        reduce::run_task(attempt, output, sink, factory, order)
    })
}

fn run_with_output(
    attempt: &mut TaskAttempt,
    function: impl FnOnce(&mut TaskAttempt, &mut Output, &TaskSink) -> Result,
) -> Result {
    let (mut output, sink) = TaskSink::open(attempt)?;
    function(attempt, &mut output, &sink)?;
    attempt.commit.side_output = attempt.side_output.finish()?;
    sink.close(output, attempt)
}
