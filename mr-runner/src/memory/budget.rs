//! The division of the pool's unreserved memory among concurrent tasks, and within one task.

use mr_core::group_reader::ValueBufferLimits;
use mr_core::{Error, Message, Result, Setting, message};

use crate::sys::limits;

pub(super) const MIB: usize = 1 << 20;
/// The record limit under any budget.
pub const MAX_RECORD_BYTES: usize = 128 * MIB;
/// The buffer of a file that is written with direct I/O, at its largest and smallest.
pub const MAX_DIRECT_IO_BYTES: usize = 8 * MIB;
pub const MIN_DIRECT_IO_BYTES: usize = MIB;
/// The buffers of all tasks together. More bytes in flight only add page faults.
const MAX_TOTAL_DIRECT_IO_BYTES: usize = 128 * MIB;
/// A task passes a batch to a shard of a shared combiner's table at this many bytes of keys and heap
/// memory, or of values.
pub const SHARD_BATCH_BYTES: usize = 8 << 10;
/// The buffers of a file in an object store: one part is uploaded while the next is filled.
pub const REMOTE_WRITER_BYTES: usize = 16 * MIB;
/// The minimum memory of a task that runs alone.
pub(super) const MIN_TASK_BYTES: usize = 5 * MIB;
/// Fewer tasks run at once if each would get less than this.
const MIN_CONCURRENT_TASK_BYTES: usize = 8 * MIB;
/// A task's input batch and its spill write buffer.
const IO_BUFFER_BYTES: usize = 2 * MIB;
/// A task's memory is this multiple of its record limit.
const RECORD_LIMIT_DIVISOR: usize = 16;
/// Copies of one record in a map task: decoded, unescaped, encoded and in a spill block.
const MAP_RECORD_COPIES: usize = 4;
/// Copies of a merged record: one in its batch, and its key in encoded and decoded form.
const MERGE_RECORD_COPIES: usize = 3;
/// Further copies of a record for each chained shuffle: staged, and in the sort buffer.
const CHAINED_RECORD_COPIES: usize = 2;
/// The most bytes of one key's values that a join task buffers for a colocated reducer.
const MAX_COLOCATED_GROUP_BYTES: usize = 4 * MIB;
/// A merge cursor, excluding its block.
const MERGE_CURSOR_BYTES: usize = 2 << 10;
/// A partition's open page, and its entries in a spill's index and in a commit record.
const PARTITION_BYTES: usize = 256;
/// A part's metadata and its manifest entry.
pub(super) const PART_BYTES: usize = 400;
/// File descriptors that the process holds, and the minimum that a task needs.
const PROCESS_FILE_COUNT: u64 = 24;
const MIN_TASK_FILE_COUNT: u64 = 5;

/// What each task of a step needs in addition to its working memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct TaskDemand {
    /// Bytes for the input's reader and the output's writers.
    pub format_bytes: usize,
    /// Number of partitions of all shuffles.
    pub partition_count: usize,
    /// Number of shuffles of chained stages that a task writes during its own sort or merge.
    pub chained_shuffle_count: usize,
    /// The fraction of the working memory that goes to the job's own state.
    pub state_fraction: f64,
    /// Whether large parts may be written with direct I/O.
    pub allows_direct_io: bool,
    /// Whether a partitioned writer runs at the same time as a sort or a merge.
    pub has_concurrent_writer: bool,
    #[cfg(test)]
    pub working_override: Option<usize>,
}

impl TaskDemand {
    /// Returns the bytes that a task needs regardless of its budget.
    pub(super) fn compute_fixed_bytes(&self) -> usize {
        self.format_bytes + self.partition_count * PARTITION_BYTES
    }
}

/// The number of concurrent tasks and the memory of each. Sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct TaskBudget {
    /// Number of tasks that run at once.
    pub threads: usize,
    /// Maximum length of a record, as read and as shuffled.
    pub record_limit: usize,
    /// Memory for combining, sorting and merging. Each chained shuffle has as much again.
    pub working: usize,
    /// Memory for the state of the job's mapper or reducer.
    pub state: usize,
    /// The direct I/O buffer of a part. `None` disables direct I/O.
    pub direct_io: Option<usize>,
    /// Maximum number of parts that a task writes.
    pub max_part_count: usize,
    /// The memory of all concurrent tasks together.
    total_bytes: usize,
    demand: TaskDemand,
}

/// The division of a partitioned writer's memory.
pub struct PartitionedWriterBudget {
    /// Number of files that the task writes itself, without a shuffle.
    pub file_count: usize,
    /// The size of the row buckets, and also that of the sort buffer.
    pub buffer_bytes: usize,
}

/// The division of the memory of map tasks that share a combiner's table.
pub struct SharedCombinerBudget {
    pub shard_count: usize,
    /// Bytes for the table and for the sort buffer of each shard.
    pub shard_bytes: (usize, usize),
    /// Number of batches for the shards that each task may hold.
    pub batch_count: usize,
    /// Bytes for each task's table of frequent keys, and for its own sort buffer.
    pub cache_bytes: usize,
    pub buffer_bytes: usize,
}

/// The memory of each sorted run that a reduce task reads from input files.
#[derive(Clone, Copy)]
pub struct RunBudget {
    /// Maximum number of runs that are open at once.
    pub max_open_count: usize,
    pub record_limit: usize,
    /// Maximum size of one key's records in a secondary sort.
    pub max_group_bytes: usize,
    /// Memory for the mapper's sort buffer of a chained stage.
    pub chained_bytes: usize,
}

impl TaskBudget {
    /// `total_bytes` must cover [`MIN_TASK_BYTES`] and the fixed bytes of one task.
    pub(super) fn new(total_bytes: usize, demand: TaskDemand, max_threads: usize) -> Self {
        let free_file_count = limits::get_open_file_limit().saturating_sub(PROCESS_FILE_COUNT);
        let threads = max_threads
            .min(total_bytes / (MIN_CONCURRENT_TASK_BYTES + demand.compute_fixed_bytes()))
            .min(usize::try_from(free_file_count / MIN_TASK_FILE_COUNT).unwrap_or(usize::MAX))
            .max(1);
        let task_bytes = total_bytes / threads - demand.compute_fixed_bytes();
        let record_limit = (task_bytes / RECORD_LIMIT_DIVISOR).min(MAX_RECORD_BYTES);
        let record_copies =
            MAP_RECORD_COPIES + CHAINED_RECORD_COPIES * demand.chained_shuffle_count;
        let mut working = task_bytes - record_copies * record_limit - IO_BUFFER_BYTES;
        #[cfg(test)]
        demand.working_override.inspect(|&bytes| working = bytes);

        let state = (working as f64 * demand.state_fraction) as usize;
        working -= state;
        let max_direct_io = (MAX_TOTAL_DIRECT_IO_BYTES / threads.next_power_of_two())
            .clamp(MIN_DIRECT_IO_BYTES, MAX_DIRECT_IO_BYTES);
        let direct_io = [MAX_DIRECT_IO_BYTES, MAX_DIRECT_IO_BYTES / 2]
            .into_iter()
            .find(|bytes| demand.allows_direct_io && working >= 8 * bytes)
            .map(|bytes| bytes.min(max_direct_io));
        working -= direct_io.unwrap_or(0);
        working /= 1 + usize::from(demand.has_concurrent_writer) + demand.chained_shuffle_count;
        let max_part_count = task_bytes / PART_BYTES;
        Self {
            threads,
            record_limit,
            working,
            state,
            direct_io,
            max_part_count,
            total_bytes,
            demand,
        }
    }

    /// Divides the same memory among a quarter as many tasks, or returns `None` if only one runs.
    ///
    /// This is how a long record borrows memory: its task fails on a limit, and is repeated under
    /// the larger budget after the other tasks have finished. No task waits while it holds memory,
    /// so there is no deadlock.
    pub fn reduce_concurrency(&self) -> Option<Self> {
        (self.threads > 1).then(|| Self::new(self.total_bytes, self.demand, self.threads / 4))
    }

    /// Returns the budget of a task that runs alone.
    pub fn to_exclusive(self) -> Self {
        Self::new(self.total_bytes, self.demand, 1)
    }

    /// Returns the bytes for a combiner's table and for the sort buffer behind it. A larger table
    /// saves more than longer sorted runs do.
    pub fn divide_for_combiner(&self) -> (usize, usize) {
        (self.working - self.working / 5, self.working / 5)
    }

    /// Divides the working memory of all threads, for `task_count` tasks that share a table. With a
    /// shard for each thread, locks are seldom contended, and all threads spill at the end.
    pub fn divide_for_shared_combiner(&self, task_count: usize) -> SharedCombinerBudget {
        const BATCH_BYTES: usize = 3 * SHARD_BATCH_BYTES;
        const MAX_BATCHES_PER_SHARD: usize = 6;
        /// A shard's sort buffer and table may each exceed their memory by a record.
        const SHARD_RECORD_COPIES: usize = 2;
        let max_batch_count = self.working / 4 / BATCH_BYTES;
        let shard_count = self.threads.min(task_count).min(max_batch_count / 2).max(1);
        let batch_count = max_batch_count.min(MAX_BATCHES_PER_SHARD * shard_count);
        let (cache_bytes, buffer_bytes) = (self.working / 8, self.working / 16);
        let free_bytes = self.working - cache_bytes - buffer_bytes - batch_count * BATCH_BYTES;
        let shard_bytes = free_bytes * self.threads / shard_count;
        let record_bytes = (SHARD_RECORD_COPIES * self.record_limit).min(shard_bytes / 2);
        let shard_bytes = self.with_working(shard_bytes - record_bytes).divide_for_combiner();
        SharedCombinerBudget { shard_count, shard_bytes, batch_count, cache_bytes, buffer_bytes }
    }

    /// Returns the budget that remains beside `bytes` that all tasks share, or `None` if those would
    /// take over an eighth of the working memory.
    pub fn exclude_shared_bytes(&self, bytes: usize) -> Option<Self> {
        let task_bytes = bytes.div_ceil(self.threads);
        (task_bytes <= self.working / 8).then(|| self.with_working(self.working - task_bytes))
    }

    /// Returns the most bytes of one key's values to buffer for a colocated reducer, and the budget
    /// that remains for the shuffle of the other keys.
    pub fn divide_for_colocated_reducer(&self) -> (usize, Self) {
        /// A growing buffer's capacity is up to twice its length, and the reducer reads a copy.
        const GROUP_COPIES: usize = 4;
        let group_bytes = (self.working / (2 * GROUP_COPIES)).min(MAX_COLOCATED_GROUP_BYTES);
        (group_bytes, Self { working: self.working - GROUP_COPIES * group_bytes, ..*self })
    }

    /// Returns the limits of a reducer's two value buffers. Each holds one block that it writes and
    /// one that it reads, and a long value a third time. They use the memory that a map task needs
    /// for its input batch and its record copies.
    pub fn divide_for_value_buffers(&self) -> ValueBufferLimits {
        const BLOCK_COUNT: usize = 4;
        let block_bytes = (IO_BUFFER_BYTES / 2 + self.record_limit / 4) / BLOCK_COUNT;
        ValueBufferLimits {
            block_bytes: block_bytes.min(self.working / BLOCK_COUNT),
            spare_bytes: get_encoded_record_limit(self.record_limit),
        }
    }

    /// Gives up to half of the working memory to at most `max_file_count` files of `file_bytes`
    /// each. The buckets and the sort buffer share the rest equally.
    pub fn divide_for_partitioned_writer(
        &self,
        file_bytes: usize,
        max_file_count: usize,
    ) -> PartitionedWriterBudget {
        let file_count = (self.working / 2 / file_bytes).min(max_file_count);
        let buffer_bytes = (self.working - file_count * file_bytes) / 2;
        PartitionedWriterBudget { file_count, buffer_bytes }
    }

    /// Returns how many segments with blocks of `block_bytes` can be merged at once: at least 2.
    /// Fails if a block holds a long record that needs [lower concurrency](Self::reduce_concurrency).
    pub fn compute_fan_in(&self, block_bytes: usize) -> Result<usize> {
        let cursor_bytes = compute_cursor_bytes(block_bytes);
        let fan_in = (self.working / cursor_bytes).saturating_sub(MERGE_RECORD_COPIES);
        if fan_in < 2 && block_bytes > self.record_limit && self.threads > 1 {
            let working = self.working;
            return Err(Error::new(message!(
                "cannot merge blocks of {block_bytes} bytes in {working} bytes: raise {}",
                Setting::Memory
            )));
        }
        Ok(fan_in.max(2))
    }

    /// Returns the bytes that a merge of `cursor_count` segments with blocks of `block_bytes` leaves
    /// for read buffers.
    pub fn compute_prefetch_bytes(&self, cursor_count: usize, block_bytes: usize) -> usize {
        let merge_bytes = (cursor_count + MERGE_RECORD_COPIES) * compute_cursor_bytes(block_bytes);
        self.working.saturating_sub(merge_bytes)
    }

    /// Divides half of the working memory among `run_count` runs, whose readers each need
    /// `reader_bytes`. The other half is for the spills that are merged with them.
    pub fn divide_for_runs(
        &self,
        run_count: usize,
        reader_bytes: usize,
        max_file_count: usize,
    ) -> RunBudget {
        /// A batch with its cells, and its block of records.
        const RUN_BYTES: usize = MIB;
        const MAX_OPEN_RUNS: usize = 1024;
        let max_open_count = (self.working / 2 / (reader_bytes + RUN_BYTES))
            .min(max_file_count / 2)
            .clamp(2, MAX_OPEN_RUNS);
        let open_count = run_count.clamp(1, max_open_count);
        let run_bytes = self.working / 2 / open_count;
        RunBudget {
            max_open_count,
            // The runs share the record copies of a map task, too.
            record_limit: (self.record_limit / open_count + run_bytes / (2 * MAP_RECORD_COPIES))
                .min(self.record_limit),
            max_group_bytes: run_bytes / 16,
            chained_bytes: run_bytes / 4,
        }
    }

    /// Returns the budget for the spills that are merged with [runs](Self::divide_for_runs).
    pub fn exclude_runs(&self) -> Self {
        self.with_working(self.working / 2)
    }

    pub fn with_working(&self, working: usize) -> Self {
        Self { working, ..*self }
    }

    /// Returns the default number of partitions that is efficient to sort in the working memory.
    /// With more, the segments of a spill would be too short to read efficiently.
    pub fn compute_partition_count(&self) -> usize {
        (self.working / (2 * MIB)).clamp(16, 256)
    }

    /// Returns the number of files whose lists of `column_count` columns fit in memory together.
    pub fn compute_schema_count(&self, column_count: usize) -> usize {
        /// A column and its name.
        const COLUMN_BYTES: usize = 256;
        self.threads * (self.working / (column_count.max(1) * COLUMN_BYTES)).max(1)
    }
}

fn compute_cursor_bytes(block_bytes: usize) -> usize {
    block_bytes + block_bytes / 4 + MERGE_CURSOR_BYTES
}

/// Returns the maximum length of a shuffled record. Escapes and length prefixes make it longer than
/// the input record.
pub fn get_encoded_record_limit(record_limit: usize) -> usize {
    record_limit + record_limit / 4
}

/// Divides the `bytes` of a sort buffer into those for records and those for sort entries.
pub fn divide_sort_buffer(bytes: usize, max_arena_bytes: usize) -> (usize, usize) {
    let arena_bytes = (bytes / 3 * 2).min(max_arena_bytes);
    (arena_bytes, bytes - arena_bytes)
}

/// Returns the advice for an output with too many parts.
pub(super) fn describe_part_remedy() -> Message {
    let (partition_by, rows, size) =
        (Setting::PartitionBy, Setting::MaxFileRows, Setting::MaxFileSize);
    message!("use {} with fewer values, or a larger {} or {}", partition_by, rows, size)
}

/// Returns the error of a task that exceeds [`TaskBudget::max_part_count`].
pub fn create_part_limit_error(max_part_count: usize) -> Error {
    Error::new(message!(
        "the metadata of over {max_part_count} part files exceeds the memory budget; {}, or raise {}",
        describe_part_remedy(),
        Setting::Memory
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_thread_count_reaches_the_record_limit_of_one_thread_within_the_total() {
        let demand =
            TaskDemand { format_bytes: MIB, state_fraction: 0.25, ..TaskDemand::default() };
        for (total_mib, max_threads) in [(6, 8), (64, 2), (64, 64), (1000, 16), (1000, 100)] {
            let first = TaskBudget::new(total_mib * MIB, demand, max_threads);
            let budgets: Vec<_> =
                std::iter::successors(Some(first), TaskBudget::reduce_concurrency).collect();
            for TaskBudget { threads, record_limit, working, state, .. } in &budgets {
                let task_bytes = working + state + 4 * record_limit + 3 * MIB;
                assert!(threads * task_bytes <= total_mib * MIB, "{budgets:?}");
            }
            assert_eq!(budgets.last().unwrap().record_limit, (total_mib - 1) * MIB / 16);
        }
    }
}
