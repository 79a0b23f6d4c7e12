//! Runs a group of map tasks that share one combiner's table.
//!
//! With a table for each task, a key is sorted, spilled and merged once for each task that reads it,
//! so the work grows with the thread count. The shared table mixes the values of all tasks, so it
//! needs a commutative combiner, and the tasks commit [together](CommitRecord::group).

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use mr_core::{Combiner, Mapper, Reducer, Result};
use serde::Serialize;

use super::CombiningBuffer;
use super::shard::{LockedShard, Shard, ShardWriter, create_poison_error};
use crate::checkpoint::commit_record::CommitRecord;
use crate::plan::input::Input;
use crate::shuffle::spill::Spilled;
use crate::sys::threads::{lock_ignoring_poison, map_in_parallel};
use crate::task::attempt::TaskAttempt;
use crate::task::context::TaskContext;
use crate::task::emitter::MapLoop;
use crate::task::job::{Job, create_cloner};
use crate::task::map::{self, MapTask};
use crate::task::run_map_task;

/// Runs the tasks of a group, and returns their commit records in order. If it fails, no files remain.
pub type GroupFunction<'j> = dyn Fn(&TaskGroup) -> Result<Vec<CommitRecord>> + Sync + 'j;

/// Consecutive map tasks of one source.
pub struct TaskGroup<'g> {
    pub context: &'g TaskContext<'g>,
    pub tasks: Range<usize>,
    /// The flag of the context's monitor. The first task that fails sets it.
    pub cancelled: &'g AtomicBool,
}

impl<'j, R: Reducer + 'j> Job<'j, R> {
    /// As [`map_combine`](Self::map_combine), where the result does not depend on the order of a
    /// key's values, as with sums and maxima. The combiner and the reducer may get this input's
    /// values in any order.
    ///
    /// In a large local run, four or more threads then share one hash table, so that more threads
    /// do not shuffle more.
    pub fn map_combine_commutative<M, V>(
        mut self,
        input: Input,
        mapper: M,
        combiner: impl Combiner<V> + Send + 'j,
    ) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = V> + 'j,
        R: for<'a> Reducer<Value<'a> = V>,
        V: Serialize + Send,
    {
        let (create_mapper, combiner) = (create_cloner(mapper.clone()), Arc::new(combiner));
        let (source, group_combiner) = (self.definition.sources.len(), combiner.clone());
        self.definition.group_mappers.insert(
            source,
            Box::new(move |group| run_group(group, &create_mapper, &*group_combiner)),
        );
        self.add_source(input, mapper, move |task, mapper| {
            map::map_to_combiner(task, mapper, &*combiner)
        })
    }
}

fn run_group<M, V, C>(
    group: &TaskGroup,
    create_mapper: &(impl Fn() -> M + Sync),
    combiner: &C,
) -> Result<Vec<CommitRecord>>
where
    M: for<'a> Mapper<Value<'a> = V>,
    V: Serialize + Send,
    C: Combiner<V>,
{
    let budget = group.context.budget.divide_for_shared_combiner(group.tasks.len());
    let (mut shards, mut shard_records) = (Vec::<Arc<LockedShard<V, C>>>::new(), Vec::new());
    for task in group.tasks.clone().cycle().take(budget.shard_count) {
        // The attempt only names the shard's files.
        let attempt = TaskAttempt::new(group.context, task);
        let (table_bytes, buffer_bytes) = budget.shard_bytes;
        let buffer = map::create_sort_buffer(&attempt, buffer_bytes)?;
        let shard = CombiningBuffer::new(combiner, buffer, table_bytes)?;
        shards.push(Arc::new(Mutex::new(Some(shard))));
        shard_records.push(attempt.commit);
    }
    let run_mapper = |task: &mut MapTask| {
        let buffer = map::create_sort_buffer(task.attempt, budget.buffer_bytes)?;
        let mut cache = CombiningBuffer::new(combiner, buffer, budget.cache_bytes)?;
        let shards = shards.iter().map(|shard| shard.clone() as Arc<dyn Shard<V>>).collect();
        cache.shards = Some(ShardWriter::new(shards, budget.batch_count));
        task.attempt.commit.shuffled = create_mapper().run_map_loop(task, cache)?.finish()?;
        Ok(())
    };
    let finish_shard = |index: usize| {
        let is_poisoned = shards[index].is_poisoned();
        let shard = lock_ignoring_poison(&shards[index]).take().filter(|_| !is_poisoned);
        shard.ok_or_else(create_poison_error)?.finish()
    };
    group.run_tasks(&run_mapper, &finish_shard, &shard_records)
}

impl TaskGroup<'_> {
    /// The part of [`run_group`] that does not depend on the job's types. `shard_records` name each
    /// shard's files, and the task whose record lists them.
    fn run_tasks(
        &self,
        run_mapper: &(dyn Fn(&mut MapTask) -> Result + Sync),
        finish_shard: &(dyn Fn(usize) -> Result<Spilled> + Sync),
        shard_records: &[CommitRecord],
    ) -> Result<Vec<CommitRecord>> {
        let (context, finished) = (self.context, Mutex::new(Vec::new()));
        let TaskContext { monitor, budget, storage, .. } = context;
        let run_task = |&task: &usize| {
            monitor.advance(0)?;
            let record = run_map_task(context, task, run_mapper)?.sync_parts(context)?;
            lock_ignoring_poison(&finished).push(record);
            Ok(())
        };
        let spill_shard = |&index: &usize| {
            let start = Instant::now();
            monitor.advance(0)?;
            finish_shard(index).map(|spilled| (spilled, start.elapsed().as_secs_f64()))
        };
        let result = map_in_parallel(budget.threads, &Vec::from_iter(self.tasks.clone()), |task| {
            run_task(task).inspect_err(|_| self.cancelled.store(true, Ordering::Relaxed))
        })
        .and_then(|_| {
            map_in_parallel(budget.threads, &Vec::from_iter(0..shard_records.len()), spill_shard)
        });
        let mut records = std::mem::take(&mut *lock_ignoring_poison(&finished));
        let outputs = result.inspect_err(|_| {
            // Files that cannot be removed now are removed with the work directory.
            let prefixes = records.iter().chain(shard_records).flat_map(|it| &it.path_prefixes);
            prefixes.for_each(|prefix| _ = prefix.remove_files(&***storage));
        })?;

        records.sort_by_key(|record| record.report.index);
        records.iter_mut().for_each(|record| record.group = Some(self.tasks.clone()));
        for (shard, (mut spilled, seconds)) in shard_records.iter().zip(outputs) {
            let Spilled { spills, sizes, .. } = &mut spilled;
            let is_filled = |size: &u64| *size > 0;
            let bounds = sizes.iter().position(is_filled).zip(sizes.iter().rposition(is_filled));
            let segments = bounds.map(|(first, last)| first..last + 1);
            spills.iter_mut().for_each(|spill| spill.segments.clone_from(&segments));
            let record = &mut records[shard.report.index - self.tasks.start];
            record.path_prefixes.extend_from_slice(&shard.path_prefixes);
            record.report.seconds += seconds;
            record.report.records_out += spilled.records;
            record.report.bytes_out += spilled.sizes.iter().sum::<u64>();
            record.report.spills += spilled.spills.len() as u64;
            record.shuffled.append(spilled);
        }
        Ok(records)
    }
}
