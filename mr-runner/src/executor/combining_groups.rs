//! Selects the map tasks that [share a combiner's table](crate::task::combiner::group), and runs them.

use std::sync::Arc;

use mr_core::Result;

use super::step::Step;
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::phase::Phase;
use crate::report::task_monitor::TaskMonitor;
use crate::task::combiner::group::TaskGroup;

/// With fewer concurrent tasks, separate tables take less time than a shared one.
const MIN_CONCURRENT_TASKS: usize = 4;
/// Threads are idle at the end of a group, and a run that is killed loses a whole group.
const MAX_TASKS_PER_THREAD: usize = 4;
/// Tasks that are smaller on average shuffle too little to repay the shared table's setup.
const MIN_TASK_BYTES: u64 = 512 << 10;
/// Under a smaller `--memory`, caches and batches leave too little for the shared table to save work.
const MIN_MEMORY_BYTES: u64 = 256 << 20;

/// Runs those of `tasks` that can share a table, and calls `commit` with each group's records.
/// Returns the other tasks.
///
/// These include every task of a group that failed. The error may be due to any of them, so they
/// run separately, with the usual retries and messages.
pub fn run_combining_groups(
    step: &Step,
    phase: Phase,
    tasks: &[usize],
    mut commit: impl FnMut(Vec<CommitRecord>) -> Result,
) -> Result<Vec<usize>> {
    let (specs, threads) = (&step.plan.map_tasks, step.budget.threads);
    let has_enough_memory = step.context.resources.memory >= MIN_MEMORY_BYTES;
    if phase != Phase::Map || threads < MIN_CONCURRENT_TASKS || !has_enough_memory {
        return Ok(tasks.to_vec());
    }
    let sequences = tasks.chunk_by(|&a, &b| a + 1 == b && specs[a].source == specs[b].source);
    let (mut remaining_tasks, mut has_failed) = (Vec::new(), false);
    for tasks in sequences.flat_map(|it| it.chunks(MAX_TASKS_PER_THREAD * threads)) {
        let bytes: u64 = tasks.iter().map(|&task| specs[task].count_bytes()).sum();
        let is_large =
            tasks.len() >= MIN_CONCURRENT_TASKS && bytes >= MIN_TASK_BYTES * tasks.len() as u64;
        let function = step.job.group_mappers.get(&specs[tasks[0]].source);
        let Some(run_group) = function.filter(|_| is_large && !has_failed) else {
            remaining_tasks.extend_from_slice(tasks);
            continue;
        };
        step.context.pool.trim_allocator();
        let cancelled = Arc::default();
        let monitor = TaskMonitor::new(&step.context.progress, &cancelled, threads);
        let context = &step.create_task_context(phase, &[], &monitor, &step.budget);
        let range = tasks[0]..tasks[0] + tasks.len();
        match run_group(&TaskGroup { context, tasks: range, cancelled: &cancelled }) {
            Ok(records) => {
                commit(records)?;
                tasks.iter().for_each(|_| step.context.progress.complete_task());
            }
            Err(_) => {
                tracing::info!(task_count = tasks.len(), "retrying tasks with separate tables");
                remaining_tasks.extend_from_slice(tasks);
                has_failed = true;
            }
        }
    }
    Ok(remaining_tasks)
}
