//! Worker-side merge: a worker sorts on its node's disk, and publishes one sorted run for each group
//! of consecutive tasks. A reduce task then reads one range for each group, not for each spill.
//!
//! ```text
//! node's disk       task 0: spill spill | task 1: spill | ...         all partitions in each
//! shared scratch    file 0: partitions 0..a | file 1: a..b | ...      each thread merges one file
//! ```
//!
//! The merge is stable and the tasks are consecutive, so a key's values stay in input order.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crossbeam::queue::SegQueue;
use mr_core::{Error, ErrorKind, IoContext, Result};

use super::local;
use super::step::{Step, TaskFailure};
use crate::checkpoint::cleanup::{create_leased_directory, remove_stale_directories};
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::lease::DirectoryLease;
use crate::checkpoint::phase::Phase;
use crate::checkpoint::work_directory::get_temporary_directory;
use crate::memory::budget::TaskBudget;
use crate::report::task_monitor::TaskMonitor;
use crate::shuffle::merge::fan_in::Merger;
use crate::shuffle::record::Order;
use crate::shuffle::spill::writer::Spiller;
use crate::shuffle::spill::{Spill, Spilled};
use crate::storage::local::LOCAL;
use crate::storage::path_prefix::{PathPrefix, generate_unique_name};
use crate::sys::filesystem::get_free_disk_bytes;
use crate::sys::threads::map_in_parallel;
use crate::task::context::ShuffleInput;

/// More shards balance the load better, but a worker's threads are idle at the end of each.
const MAX_SHARDS_PER_WORKER: usize = 8;
/// Limits on the shards of a phase that writes a shuffle, as every reduce task reads each of them.
/// With 128 shards, a partition of 1 GiB is read in ranges of 8 MiB.
const MAX_MERGED_SHARDS_PER_WORKER: usize = 4;
const TARGET_MERGED_SHARD_COUNT: usize = 128;
/// Starting and committing a task takes about as long as processing this many bytes.
const TASK_COST_BYTES: u64 = 1 << 20;
/// A further thread and file are used only for this many bytes of a merge.
const MIN_BYTES_PER_FILE: u64 = 1 << 20;
/// Keeps a file well within the 10,000 parts of a multipart upload.
const MAX_BYTES_PER_FILE: u64 = 32 << 30;

/// Returns the maximum number of shards for the first attempts at the tasks of `phase`.
pub fn compute_shard_count(step: &Step, phase: Phase) -> usize {
    let workers = step.context.resources.workers;
    let shards_per_worker = match writes_shuffle(step, phase) {
        true => (TARGET_MERGED_SHARD_COUNT / workers).clamp(1, MAX_MERGED_SHARDS_PER_WORKER),
        false => MAX_SHARDS_PER_WORKER,
    };
    workers * shards_per_worker
}

/// Divides `tasks` into at most `max_shard_count` shards of about equal duration.
pub fn split_into_shards(
    step: &Step,
    phase: Phase,
    tasks: &[usize],
    max_shard_count: usize,
) -> Vec<Vec<usize>> {
    let mut tasks = tasks.to_vec();
    if writes_shuffle(step, phase) {
        tasks.sort_unstable();
    }
    // A wave has a task for each thread, and lasts as long as its largest task.
    let (sizes, waves) = (step.plan.get_task_sizes(phase), tasks.chunks(step.budget.threads));
    let get_cost = |wave: &[usize]| wave.iter().fold(0, |max, &task| sizes[task].max(max));
    let costs = Vec::from_iter(waves.clone().map(|wave| TASK_COST_BYTES + get_cost(wave)));
    let waves = Vec::from_iter(waves);
    let ranges = split_by_weight(&costs, max_shard_count);
    ranges.into_iter().map(|range| waves[range].concat()).collect()
}

/// Divides the indices of `weights` into at most `max_count` ranges of about equal weight.
fn split_by_weight(weights: &[u64], max_count: usize) -> Vec<Range<usize>> {
    let total = u128::from(weights.iter().sum::<u64>()) + 1;
    let (mut ranges, mut offset, mut last_slot) = (Vec::<Range<usize>>::new(), 0, 0);
    for (index, &weight) in weights.iter().enumerate() {
        let slot = u128::from(offset + weight / 2) * max_count as u128 / total;
        match ranges.last_mut() {
            Some(last) if slot == last_slot && weights.len() > max_count => last.end += 1,
            _ => ranges.push(index..index + 1),
        }
        (offset, last_slot) = (offset + weight, slot);
    }
    ranges
}

fn writes_shuffle(step: &Step, phase: Phase) -> bool {
    let has_later_reducer = match phase {
        Phase::Regroup => return false,
        Phase::Sample | Phase::Map => step.job.reducer.is_some(),
        Phase::Reduce => !step.job.chained_stages.is_empty(),
        Phase::Chained(stage_index) => stage_index + 1 < step.job.chained_stages.len(),
    };
    has_later_reducer || step.plan.regroups_rows(&step.layout)
}

/// Runs the `tasks` of one shard in a worker. Each call of `commit` gets records that must be
/// committed together. Tasks spill straight to the shared scratch if the node has too little disk.
pub fn run_shard(
    step: &mut Step,
    phase: Phase,
    shuffle_input: &ShuffleInput,
    tasks: &[usize],
    commit: impl Fn(Vec<CommitRecord>) -> Result + Sync,
) -> Result<Vec<TaskFailure>> {
    let merges_spills = writes_shuffle(step, phase);
    let directory = match step.context.scratch.is_remote() {
        true => Some(NodeDirectory::create(step)?),
        false => merges_spills.then(|| NodeDirectory::create(step).ok()).flatten(),
    };
    let (path, sizes) = (directory.as_ref().map(|it| it.0.path()), step.plan.get_task_sizes(phase));
    let required_bytes = 2 * tasks.iter().map(|&task| sizes[task]).sum::<u64>();
    if let Some(path) = path.filter(|it| merges_spills && get_free_disk_bytes(it) > required_bytes)
    {
        (step.local_directory, step.spills_locally) = (Some(path.to_owned()), true);
        match run_and_merge_tasks(step, phase, shuffle_input, tasks, path) {
            Err(error) if is_disk_full(&error) => tracing::warn!("the node's disk is full"),
            result => {
                let (groups, failures) = result?;
                return groups.into_iter().try_for_each(commit).map(|()| failures);
            }
        }
        directory.iter().try_for_each(|it| it.0.clear_directory())?;
    }
    step.local_directory = path.filter(|_| step.context.scratch.is_remote()).map(Path::to_owned);
    step.spills_locally = false;
    local::run_tasks(step, phase, shuffle_input, tasks, |record| commit(vec![record]))
}

/// A private directory on this node's disk. It is removed on drop, or else by a later worker.
struct NodeDirectory(DirectoryLease);

impl NodeDirectory {
    fn create(step: &Step) -> Result<Self> {
        let parent = step.context.options().cache_dir.clone();
        let parent = parent.unwrap_or_else(get_temporary_directory);
        LOCAL.create_directory(&parent).io_context("create", &parent)?;
        remove_stale_directories(LOCAL, &parent);
        create_leased_directory(LOCAL, &parent, None).map(Self)
    }
}

impl Drop for NodeDirectory {
    fn drop(&mut self) {
        _ = self.0.remove_directory();
    }
}

fn is_disk_full(error: &Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

/// Returns the records of each group of consecutive tasks that finished, and the failures.
fn run_and_merge_tasks(
    step: &Step,
    phase: Phase,
    shuffle_input: &ShuffleInput,
    tasks: &[usize],
    local_directory: &Path,
) -> Result<(Vec<Vec<CommitRecord>>, Vec<TaskFailure>)> {
    let finished = SegQueue::new();
    let failures = local::run_tasks(step, phase, shuffle_input, tasks, |record| {
        finished.push(record);
        Ok(())
    })?;
    if let Some(failure) = failures.iter().find(|failure| is_disk_full(&failure.error)) {
        return Err(failure.error.clone());
    } else if failures.iter().any(TaskFailure::is_fatal) {
        return Ok((Vec::new(), failures));
    }
    let mut records = Vec::from_iter(finished);
    records.sort_by_key(|record| record.report.index);
    let mut groups = Vec::<Vec<CommitRecord>>::new();
    for record in records {
        match groups.last_mut() {
            Some(group) if group[0].report.index + group.len() == record.report.index => {
                group.push(record)
            }
            _ => groups.push(vec![record]),
        }
    }
    for group in &mut groups {
        // A corrupt local spill has no commit to revoke, so its group is submitted again.
        merge_group(step, phase, group, local_directory).map_err(|error| match error.kind() {
            ErrorKind::LostSpill(_) => Error::of(ErrorKind::Passing, error.to_string()),
            _ => error,
        })?;
    }
    Ok((groups, failures))
}

/// Merges each shuffle output of `records`, and lists the result in the first of them.
fn merge_group(
    step: &Step,
    phase: Phase,
    records: &mut [CommitRecord],
    local_directory: &Path,
) -> Result {
    let first_task = records[0].report.index;
    let name = generate_unique_name(&format!("{}-{first_task}-", phase.name()));
    let disks = step.context.scratch.scratch_directories.iter();
    let mut path_prefixes =
        Vec::from_iter(disks.clone().map(|it| PathPrefix(it.join(&step.directory).join(&name))));
    path_prefixes.rotate_left(first_task % disks.len());
    let pass_prefix = PathPrefix(local_directory.join(&name));
    let merger = GroupMerger { step, path_prefixes, pass_prefix };
    merger.merge_shuffle(records, "map", step.job.order, |it| &mut it.shuffled)?;
    for (index, stage) in step.job.chained_stages.iter().enumerate() {
        let kind = format!("chained{index}");
        merger.merge_shuffle(records, &kind, stage.order, |it| &mut it.chained[index])?;
    }
    merger.merge_shuffle(records, "rows", Order::Keys, |it| &mut it.regrouped)?;
    if records[0].spills().next().is_some() {
        let group = first_task..first_task + records.len();
        records.iter_mut().for_each(|record| record.group = Some(group.clone()));
        records[0].path_prefixes.extend(merger.path_prefixes);
    }
    Ok(())
}

struct GroupMerger<'g> {
    step: &'g Step<'g>,
    /// The prefix of the merged files on each shared disk.
    path_prefixes: Vec<PathPrefix>,
    /// The prefix of intermediate merge passes, on the node's disk.
    pass_prefix: PathPrefix,
}

impl GroupMerger<'_> {
    /// Merges the shuffle output that `select` returns for each record. File names contain `kind`.
    fn merge_shuffle(
        &self,
        records: &mut [CommitRecord],
        kind: &str,
        order: Order,
        select: impl Fn(&mut CommitRecord) -> &mut Spilled,
    ) -> Result {
        let mut all = Spilled::default();
        records.iter_mut().for_each(|record| all.append(std::mem::take(select(record))));
        if all.spills.is_empty() {
            return Ok(());
        }
        let mut budget = self.step.budget;
        all.spills = loop {
            // As in a task, long records need a larger share of the memory.
            let kind = format!("{kind}-{}", budget.threads);
            match (self.write_files(&all, &kind, order, &budget), budget.reduce_concurrency()) {
                (Err(error), Some(larger)) if error.is_memory_limit() => budget = larger,
                (result, _) => break result?,
            }
        };
        *select(&mut records[0]) = all;
        Ok(())
    }

    /// Writes a file for each thread of `budget`, with a range of the partitions of `input`.
    fn write_files(
        &self,
        input: &Spilled,
        kind: &str,
        order: Order,
        budget: &TaskBudget,
    ) -> Result<Vec<Spill>> {
        let (context, cancelled) = (self.step.context, Arc::default());
        let monitor = TaskMonitor::new(&context.progress, &cancelled, budget.threads);
        let bytes: u64 = input.sizes.iter().sum();
        let file_count = (bytes / MIN_BYTES_PER_FILE).min(budget.threads as u64);
        let ranges =
            split_by_weight(&input.sizes, file_count.max(1 + bytes / MAX_BYTES_PER_FILE) as usize);
        let create_spiller = |prefix: &PathPrefix, kind: String| {
            let (storage, options) = (context.scratch.storage.clone(), context.options());
            Spiller::new(storage, vec![prefix.clone()], &kind, options.compress_spills)
        };
        let files = Vec::from_iter(ranges.into_iter().enumerate());
        map_in_parallel(budget.threads, &files, |(index, partitions)| {
            let prefix = &self.path_prefixes[index % self.path_prefixes.len()];
            let mut writer = create_spiller(prefix, format!("{kind}-{index}")).create()?;
            let spiller = create_spiller(&self.pass_prefix, format!("{kind}-{index}-pass"));
            let mut merger = Merger::new(&input.spills, order, budget, spiller, &monitor)?;
            for partition in 0..input.sizes.len() {
                match partitions.contains(&partition) {
                    true => merger.merge_partition(partition, |it| it.write_segment(&mut writer)),
                    false => writer.end_segment(0),
                }?;
            }
            Ok(Spill { segments: Some(partitions.clone()), ..writer.finish()? })
        })
    }
}
