//! Runs tasks on the threads of this process.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use crossbeam::queue::SegQueue;
use mr_core::{ErrorKind, Result};

use super::combining_groups::run_combining_groups;
use super::group_commit::GroupCommitter;
use super::step::{Step, TaskFailure};
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::phase::Phase;
use crate::memory::budget::TaskBudget;
use crate::report::task_monitor::TaskMonitor;
use crate::shuffle::spill::shared::SharedSpills;
use crate::sys::threads::map_in_parallel;
use crate::task;
use crate::task::UnsyncedAttempt;
use crate::task::context::ShuffleInput;

/// Maximum number of attempts of a task that fails with transient errors.
const MAX_ATTEMPTS: u32 = 3;

/// Runs tasks, and commits them at the step's barrier.
pub fn run_and_commit_tasks(
    step: &Step,
    phase: Phase,
    shuffle_input: &ShuffleInput,
    tasks: &[usize],
) -> Result<Vec<TaskFailure>> {
    let barrier = step.get_barrier(phase);
    let tasks = run_combining_groups(step, phase, tasks, |records| {
        map_in_parallel(step.budget.threads, &records, |record| {
            retry_transient_errors(barrier.commit(record), || barrier.commit(record))
        })
        .map(drop)
    })?;
    run_tasks(step, phase, shuffle_input, &tasks, |commit| barrier.commit(&commit))
}

/// Runs tasks, and hands each one's record to `commit`, until all are done or a failure is fatal.
/// Tasks that exceed a memory limit run again after the others, with fewer threads and more memory.
pub fn run_tasks(
    step: &Step,
    phase: Phase,
    shuffle_input: &ShuffleInput,
    tasks: &[usize],
    commit: impl Fn(CommitRecord) -> Result + Sync,
) -> Result<Vec<TaskFailure>> {
    let (mut budget, mut tasks, mut failures) = (step.budget, tasks.to_vec(), Vec::new());
    loop {
        step.context.pool.trim_allocator();
        let round = run_round(step, phase, shuffle_input, &budget, &tasks, &commit)?;
        failures.extend(round.failures);
        match budget.reduce_concurrency() {
            Some(larger)
                if !round.deferred.is_empty() && !failures.iter().any(TaskFailure::is_fatal) =>
            {
                tracing::info!(
                    task_count = round.deferred.len(),
                    threads = larger.threads,
                    "retrying tasks with more memory"
                );
                (budget, tasks) = (larger, round.deferred);
            }
            _ => return Ok(failures),
        }
    }
}

/// The tasks that did not commit in one round.
struct RoundOutcome {
    failures: Vec<TaskFailure>,
    /// The tasks that exceeded a memory limit which is higher with fewer threads.
    deferred: Vec<usize>,
}

/// Runs `tasks` on the threads of `budget`.
fn run_round(
    step: &Step,
    phase: Phase,
    shuffle_input: &ShuffleInput,
    budget: &TaskBudget,
    tasks: &[usize],
    commit: impl Fn(CommitRecord) -> Result + Sync,
) -> Result<RoundOutcome> {
    let (cancelled, failures, deferred) = (Arc::default(), SegQueue::new(), SegQueue::new());
    let threads = budget.threads;
    let monitor = TaskMonitor::new(&step.context.progress, &cancelled, threads);
    let mut context = step.create_task_context(phase, shuffle_input, &monitor, budget);
    if !phase.reads_input() && !context.prefetches_spills {
        let partition_count =
            step.plan.get_merge_tasks(phase).last().map_or(0, |it| it.partitions.end);
        context.shared_spills = SharedSpills::new(shuffle_input, partition_count, budget, &monitor);
    }
    let run_attempt = |task| monitor.advance(0).and_then(|()| task::run_task(&context, task));
    // A first attempt goes through group commit. A retry commits immediately.
    let handle_result = |task: usize, first_result: Result| {
        let retry = || commit(run_attempt(task)?.sync_parts(&context)?);
        let Err(error) = retry_transient_errors(first_result, retry) else {
            return step.context.progress.complete_task();
        };
        let failure = TaskFailure { task, error };
        if threads > 1 && failure.error.is_memory_limit() {
            deferred.push(task);
        } else if !failure.is_fatal() || !cancelled.swap(true, Ordering::Relaxed) {
            failures.push(failure);
        }
    };
    let sync_and_commit = |group: Vec<UnsyncedAttempt>| {
        // Sync all parts first: a commit record written between two fsyncs would slow the second.
        let sync_attempt =
            |attempt: UnsyncedAttempt| (attempt.commit.report.index, attempt.sync_parts(&context));
        let records = Vec::from_iter(group.into_iter().map(sync_attempt));
        records.into_iter().map(|(task, record)| (task, record.and_then(&commit))).collect()
    };

    let pending_tasks = SegQueue::new();
    tasks.iter().for_each(|&task| pending_tasks.push(task));
    map_in_parallel(threads, &tasks[..threads.min(tasks.len())], |_| {
        thread::scope(|scope| {
            let mut committer =
                GroupCommitter::new(scope, &sync_and_commit, &handle_result, monitor.open_files);
            while let Some(task) = pending_tasks.pop() {
                committer.flush_if_full()?;
                match run_attempt(task) {
                    Ok(attempt) => committer.add(attempt),
                    Err(error) => handle_result(task, Err(error)),
                }
            }
            committer.finish();
            Ok(())
        })
    })?;
    Ok(RoundOutcome { failures: Vec::from_iter(failures), deferred: Vec::from_iter(deferred) })
}

/// Calls `attempt` with linear backoff while the latest `result` is a transient error.
fn retry_transient_errors(mut result: Result, attempt: impl Fn() -> Result) -> Result {
    for attempt_count in 1..MAX_ATTEMPTS {
        if result.as_ref().is_err_and(|error| *error.kind() == ErrorKind::Passing) {
            tracing::warn!(attempt = attempt_count + 1, "retrying a task after a transient error");
            thread::sleep(Duration::from_millis(50) * attempt_count);
            result = attempt();
        }
    }
    result
}
