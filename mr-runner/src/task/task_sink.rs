//! The destination of the rows that a task writes.

use std::cell::RefCell;
use std::rc::Rc;

use mr_core::format::ConformingSink;
use mr_core::output::{Chunk, Encoding, Sink};
use mr_core::{Output, Result};

use super::attempt::TaskAttempt;
use super::context::TaskContext;
use crate::checkpoint::phase::Phase;
use crate::memory::budget::{MIN_DIRECT_IO_BYTES, PartitionedWriterBudget};
use crate::plan::REGROUP_PARTITIONS;
use crate::shuffle::partitioner::Partitioning;
use crate::shuffle::record::Order;
use crate::shuffle::sort_buffer::{ShuffleSpec, SortBuffer};
use crate::sink::column_check::ColumnCheckingSink;
use crate::sink::inferring_sink::InferringSink;
use crate::sink::options::Target;
use crate::sink::part_writer::PartWriter;
use crate::sink::partitioned_writer::{BlockShuffle, PartitionedWriter, WriterLimits};
use crate::sink::regroup::RowBlock;

/// In a phase of up to this many tasks, any directory may get a task-local file.
const SMALL_TASK_COUNT: usize = 16;
/// A task writes task-local files only if [`SMALL_TASK_COUNT`] tasks of its size, or all tasks of a
/// larger phase, read this many bytes. Less is cheap to shuffle.
const MIN_PHASE_BYTES: u64 = 512 << 20;
/// In a larger phase, a directory gets a file only if it has this fraction of the task's rows, and
/// the file is expected to reach this size. So the file count grows with the data, not the tasks.
const MIN_DIRECTORY_FRACTION: f64 = 1.0 / 128.0;
const MIN_FILE_BYTES: u64 = 128 << 10;
/// Maximum number of task-local files of one task.
const MAX_FILES: usize = 64;

/// The writer behind a task's [`Output`].
pub struct TaskSink {
    sink: Rc<RefCell<dyn Sink>>,
    writer: TaskWriter,
    /// Precedes `writer` in a columnar output.
    inferring: Option<Rc<RefCell<InferringSink>>>,
}

enum TaskWriter {
    /// Discards the rows of the sample phase, which the map phase writes again.
    Discard,
    PartWriter(Rc<RefCell<PartWriter>>),
    Partitioned(Rc<RefCell<PartitionedWriter<SortBuffer<'static>>>>),
}

struct DiscardSink;

impl Sink for DiscardSink {
    fn write(&mut self, _: Chunk<'_>) -> Result {
        Ok(())
    }
}

impl BlockShuffle for SortBuffer<'_> {
    fn send_block(&mut self, key: &[u8], block: &RowBlock) -> Result {
        self.push_encoded(key, key.len(), block)
    }
}

impl TaskSink {
    pub fn open(attempt: &TaskAttempt) -> Result<(Output, Self)> {
        let TaskContext { layout, phase, plan, .. } = *attempt.context;
        let (mut sink, writer): (Rc<RefCell<dyn Sink>>, _) = if phase == Phase::Sample {
            (Rc::new(RefCell::new(DiscardSink)), TaskWriter::Discard)
        } else if !plan.regroups_rows(layout) {
            let parts = Rc::new(RefCell::new(attempt.create_part_writer()));
            (parts.clone(), TaskWriter::PartWriter(parts))
        } else {
            let writer = Rc::new(RefCell::new(create_partitioned_writer(attempt)?));
            (writer.clone(), TaskWriter::Partitioned(writer))
        };
        let mut inferring = None;
        if layout.has_columnar_output() && phase != Phase::Sample {
            let wrapper = InferringSink::new(sink, layout, &plan.output_schemas);
            sink = inferring.insert(Rc::new(RefCell::new(wrapper))).clone();
        }
        if phase == Phase::Reduce && !plan.merge.sources.is_empty() {
            sink = Rc::new(RefCell::new(ColumnCheckingSink::new(sink, layout)));
        }
        let sink = Self { sink, writer, inferring };
        Ok((sink.create_output(attempt), sink))
    }

    /// Returns a second output to the same files. It must be finished before the sink is closed.
    pub fn create_output(&self, attempt: &TaskAttempt) -> Output {
        let layout = attempt.context.layout;
        Output::new(layout, ConformingSink::wrap(self.sink.clone(), layout))
    }

    pub fn close(self, output: Output, attempt: &mut TaskAttempt) -> Result {
        let is_intermediate = attempt.context.target == Target::Scratch;
        let row_types = if is_intermediate { output.list_row_types() } else { Vec::new() };
        attempt.commit.counters.merge(&output.finish()?);
        if let Some(inferring) = self.inferring {
            attempt.commit.schemas = inferring.borrow_mut().finish();
        }
        match self.writer {
            TaskWriter::Discard => {}
            TaskWriter::PartWriter(parts) => {
                let (mut parts, unsynced) = parts.borrow_mut().finish_unsynced()?;
                for (name, row_type) in row_types {
                    if let Some(part) = parts.iter_mut().find(|part| part.output() == name) {
                        part.row_type = Some(row_type.into());
                    }
                }
                attempt.commit_parts(parts);
                attempt.unsynced = unsynced;
            }
            TaskWriter::Partitioned(writer) => {
                let mut writer = writer.borrow_mut();
                attempt.commit_parts(writer.finish()?);
                attempt.commit.regrouped = writer.shuffle.finish()?;
            }
        }
        Ok(())
    }
}

/// Returns the maximum number of task-local files of one of `task_count` tasks, and
/// [`WriterLimits::min_fraction`]. The driver has memory for `max_part_count` parts.
fn compute_file_limits(task_bytes: u64, task_count: usize, max_part_count: usize) -> (usize, f64) {
    if task_bytes.saturating_mul(task_count.max(SMALL_TASK_COUNT) as u64) < MIN_PHASE_BYTES {
        return (0, 0.0);
    } else if task_count <= SMALL_TASK_COUNT {
        return (MAX_FILES, 0.0);
    }
    // Each file may add a regrouped one, and most of the memory stays free for other parts.
    let file_count = MAX_FILES.min(max_part_count / 8 / task_count);
    (file_count, MIN_DIRECTORY_FRACTION.max(MIN_FILE_BYTES as f64 / task_bytes as f64))
}

fn create_partitioned_writer(
    attempt: &TaskAttempt,
) -> Result<PartitionedWriter<SortBuffer<'static>>> {
    let TaskContext { job, phase, layout, write, budget, plan, .. } = attempt.context;
    let mut parts = attempt.create_part_writer();
    parts.direct_memory = parts.direct_memory.and(Some(MIN_DIRECT_IO_BYTES));
    let per_file = PartWriter::estimate_memory_per_file(layout, write)
        + parts.direct_memory.unwrap_or(0)
        + WriterLimits::MEMORY_PER_FILE;
    let task_bytes = match phase.reads_input() {
        true => plan.get_map_tasks(*phase)[attempt.task.index].count_bytes(),
        false => plan.get_merge_tasks(*phase)[attempt.task.index].bytes,
    };
    let max_part_count = budget.max_part_count.saturating_mul(budget.threads);
    let (max_file_count, min_fraction) =
        compute_file_limits(task_bytes, attempt.task.count, max_part_count);
    let max_file_count = max_file_count.min(attempt.context.monitor.open_files / 2);
    let max_file_count = if plan.fills_files { 0 } else { max_file_count };
    let PartitionedWriterBudget { file_count: files, buffer_bytes: memory } =
        budget.divide_for_partitioned_writer(per_file, max_file_count);
    let earlier_phases = job.list_writing_phases().take_while(|it| it != phase);
    let earlier_task_count: usize = earlier_phases.map(|it| plan.count_tasks(it)).sum();
    let limits =
        WriterLimits { task: earlier_task_count + attempt.task.index, files, min_fraction, memory };

    let partitioning = match plan.regroups_by_task(layout) {
        true => Partitioning::Fixed(attempt.task.index * REGROUP_PARTITIONS / attempt.task.count),
        false => Partitioning::Hash,
    };
    let spec =
        ShuffleSpec { partition_count: REGROUP_PARTITIONS, partitioning, order: Order::Keys };
    let spiller = attempt.create_spiller("rows");
    let shuffle = SortBuffer::new(spec, memory, budget.record_limit, spiller)?;
    let mut writer = PartitionedWriter::new(limits, parts, shuffle);
    writer.allows_mixed_columns = layout.iter_outputs().all(|it| it.1.encoding() == Encoding::Json);
    writer.has_partition_columns = !layout.partition_by.is_empty();
    Ok(writer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_phases_write_task_local_files_at_any_task_count() {
        for task_count in [1, 2, 16, 17, 64, 256] {
            let compute_limits = |phase_bytes: u64| {
                compute_file_limits(phase_bytes / task_count as u64, task_count, 1 << 20)
            };
            let (file_count, min_fraction) = compute_limits(1 << 30);
            assert_eq!(file_count, MAX_FILES, "{task_count} tasks");
            assert!(min_fraction <= 1.0 / 32.0, "{task_count} tasks: {min_fraction}");
            assert_eq!(compute_limits(20 << 20).0, 0, "{task_count} tasks");
        }
    }

    #[test]
    fn task_local_files_fit_in_the_memory_of_the_driver() {
        assert_eq!(compute_file_limits(1 << 30, 1000, 20_000).0, 2);
    }
}
