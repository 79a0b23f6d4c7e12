//! Sorted runs from input files: a reduce task maps the files of its buckets while it merges them.
//!
//! The checks are on the keys that the mapper emits, with the job's own partitioner. They prove what
//! a shuffle would guarantee, whatever the manifest states and however the files are read.

mod buffer;
pub(crate) mod mapper;
pub(crate) mod reader;

use mr_core::{Buffer, Output, Result};

use self::buffer::{RunBuffer, sort_block};
use self::mapper::RunMapper;
pub use self::reader::RunOpener;
use self::reader::{RunDefect, RunInput, RunReader};
use super::attempt::TaskAttempt;
use super::context::TaskContext;
use crate::memory::budget::{RunBudget, get_encoded_record_limit};
use crate::plan::MapTaskSpec;
use crate::shuffle::merge::SortedRun;
use crate::shuffle::merge::fan_in::InputRuns;
use crate::shuffle::partitioner::StagedRecord;
use crate::shuffle::record::RecordSpan;

/// Name of the counter of input files that were merged without a shuffle.
pub const MERGED_FILES_COUNTER: &str = "input.merged_files";
/// A direct reducer finds the least key by a linear search, and not with a loser tree.
const MAX_DIRECT_RUNS: usize = 8;

/// The body of a reduce task that reads its runs itself, with all those of a partition open at once.
pub type DirectReducer<'j> =
    dyn Fn(&mut TaskAttempt, &mut RunOpener, &mut Output) -> Result + Sync + 'j;

impl<'a> TaskContext<'a> {
    /// Returns the runs of `partition`, and the budget of each.
    pub fn get_runs(&self, partition: usize) -> (&'a [MapTaskSpec], RunBudget) {
        let Self { plan, budget, monitor, .. } = *self;
        let specs = &plan.merge.runs[partition];
        (specs, budget.divide_for_runs(specs.len(), plan.reader_bytes, monitor.open_files))
    }

    /// Returns the job's direct reducer, if the reduce task `index` has only runs, and few of them.
    pub fn find_direct_reducer(&self, index: usize) -> Option<&'a DirectReducer<'a>> {
        let Self { job, plan, phase, .. } = *self;
        let has_few_runs = |partition| {
            let (specs, budget) = self.get_runs(partition);
            specs.len() <= budget.max_open_count.min(MAX_DIRECT_RUNS)
        };
        job.direct_reducer.as_deref().filter(|_| {
            plan.merge.sources.len() == job.sources.len()
                && plan.get_merge_tasks(phase)[index].partitions.clone().all(has_few_runs)
        })
    }
}

impl RunOpener {
    /// Returns the runs of `partition`. Each opens its files once it is read.
    pub fn list_runs<'a>(&mut self, attempt: &TaskAttempt<'a>, partition: usize) -> InputRuns<'a> {
        let context = attempt.context;
        let (specs, budget) = context.get_runs(partition);
        let create_run = |spec: &'a MapTaskSpec| -> Box<dyn SortedRun + 'a> {
            let (reader, (mapper, last_sort_key, groups)) =
                (self.create_reader(attempt, spec, &budget), Default::default());
            let state = Some(RunState { reader, mapper, last_sort_key, groups });
            Box::new(MappedRun { context, partition, budget, state })
        };
        InputRuns {
            runs: specs.iter().map(create_run).collect(),
            leading_count: context.plan.merge.count_leading_runs(specs),
            max_open_count: budget.max_open_count,
        }
    }
}

/// The pairs that a source's mapper emits for consecutive files.
struct MappedRun<'a> {
    context: &'a TaskContext<'a>,
    partition: usize,
    budget: RunBudget,
    /// `None` at the end, which frees the buffers for the runs that are still to be opened.
    state: Option<RunState<'a>>,
}

struct RunState<'a> {
    reader: RunReader<'a>,
    /// Started when the first block is read.
    mapper: Option<Box<dyn RunMapper + 'a>>,
    /// The sort key of the last record of the previous block.
    last_sort_key: Vec<u8>,
    groups: Vec<StagedRecord>,
}

impl<'a> MappedRun<'a> {
    /// Maps batches until there are records for `block`. Returns false at the end of the files.
    fn map_block(&self, state: &mut RunState<'a>, block: &mut Buffer) -> Result<bool> {
        let job = self.context.job;
        let mapper = match &mut state.mapper {
            Some(mapper) => mapper,
            None => {
                let record_limit = get_encoded_record_limit(self.budget.record_limit);
                let buffer = RunBuffer::new(job.order, job.value_encoder.clone(), record_limit);
                let mut mapper = job.run_mappers[&state.reader.spec.source].create_mapper(buffer);
                state.reader.run_mapper(|input| mapper.start(input.task))?;
                state.mapper.insert(mapper)
            }
        };
        let mut has_more = true;
        while has_more && !mapper.get_buffer().has_block() {
            if mapper.get_buffer().records.len() > self.budget.max_group_bytes {
                let defect = RunDefect::LargeGroup(self.budget.max_group_bytes);
                return Err(state.reader.create_defect_error(defect));
            }
            has_more = state.reader.run_mapper(
                |RunInput { reader, position, output, .. }| match reader.next_batch()? {
                    true => mapper.map_batch(reader, position, output).map(|()| true),
                    false => mapper.finish(*position, output).map(|()| false),
                },
            )?;
        }
        mapper.get_buffer().take_block(block, !has_more);
        Ok(has_more)
    }

    /// Fails unless the records of `block` follow the earlier ones, and belong to this partition.
    fn verify_block(&self, state: &mut RunState, block: &mut Buffer) -> Result {
        let TaskContext { job, plan, .. } = self.context;
        let last = sort_block(block, job.order, &mut state.groups);
        if RecordSpan::at(block, 0).sort_key(block, job.order) < &state.last_sort_key[..] {
            return Err(state.reader.create_defect_error(RunDefect::Unsorted));
        }
        last.sort_key(block, job.order).clone_into(&mut state.last_sort_key);
        if plan.partition_count > 1 {
            let mut partitioning = self.context.create_partitioning();
            partitioning.assign(block.padded(), &mut state.groups, plan.partition_count)?;
            if state.groups.iter().any(|group| group.partition != self.partition) {
                return Err(state.reader.create_defect_error(RunDefect::WrongBucket));
            }
        }
        Ok(())
    }
}

impl SortedRun for MappedRun<'_> {
    fn read_block(&mut self, block: &mut Buffer) -> Result<u64> {
        block.clear();
        let Some(mut state) = self.state.take() else { return Ok(0) };
        let has_more = self.map_block(&mut state, block)?;
        if !block.is_empty() {
            self.verify_block(&mut state, block)?;
        }
        match has_more {
            true => self.state = Some(state),
            false => state.reader.finish(),
        }
        // The reader has reported its progress.
        Ok(0)
    }
}
