//! Map tasks: records through the mapper, the combiner and the sort buffer, into spills.

use mr_core::{Combiner, Mapper, Output, Result};
use serde::Serialize;

use super::attempt::TaskAttempt;
use super::combiner::CombiningBuffer;
use super::emitter::{MapLoop, RowCollector};
use super::split_reader::SplitReader;
use crate::checkpoint::phase::Phase;
use crate::shuffle::sort_buffer::{ShuffleSpec, SortBuffer};
use crate::sys::panics;

/// The input and output of a running map task.
pub struct MapTask<'t, 'a> {
    pub(super) attempt: &'t mut TaskAttempt<'a>,
    pub(super) reader: SplitReader<'a>,
    pub(super) output: &'t mut Output,
}

/// The part of a map task that does not depend on the job's types.
pub fn run_task(
    attempt: &mut TaskAttempt,
    output: &mut Output,
    function: &dyn Fn(&mut MapTask) -> Result,
) -> Result {
    let context = attempt.context;
    let plan = &context.plan.get_map_tasks(attempt.context.phase)[attempt.task.index];
    let mut task = MapTask { reader: SplitReader::new(attempt, plan), attempt, output };
    let result = panics::catch(|| function(&mut task));
    let MapTask { mut reader, .. } = task;
    result.map_err(|error| reader.add_record_position(error))?;
    reader.finish(&mut attempt.commit)
}

/// Maps into the sort buffer.
pub fn map_to_shuffle<M: Mapper>(task: &mut MapTask, mapper: M) -> Result {
    let buffer = create_sort_buffer(task.attempt, task.attempt.context.budget.working)?;
    task.attempt.commit.shuffled = mapper.run_map_loop(task, buffer)?.finish()?;
    Ok(())
}

/// Maps through a combiner into the sort buffer.
pub fn map_to_combiner<M, V>(task: &mut MapTask, mapper: M, combiner: &impl Combiner<V>) -> Result
where
    M: for<'a> Mapper<Value<'a> = V>,
    V: Serialize,
{
    let (table_bytes, buffer_bytes) = task.attempt.context.budget.divide_for_combiner();
    let buffer = create_sort_buffer(task.attempt, buffer_bytes)?;
    let combining = CombiningBuffer::new(combiner, buffer, table_bytes)?;
    task.attempt.commit.shuffled = mapper.run_map_loop(task, combining)?.finish()?;
    Ok(())
}

/// Maps straight into the output.
pub fn map_to_output<M: Mapper>(task: &mut MapTask, mapper: M) -> Result {
    mapper.run_map_loop(task, RowCollector).map(drop)
}

pub(super) fn create_sort_buffer<'a>(
    attempt: &TaskAttempt<'a>,
    memory: usize,
) -> Result<SortBuffer<'a>> {
    let (job, plan) = (attempt.context.job, attempt.context.plan);
    let partitioning = attempt.context.create_partitioning();
    let partitions = if attempt.context.phase == Phase::Sample { 1 } else { plan.partition_count };
    let spec = ShuffleSpec { partition_count: partitions, partitioning, order: job.order };
    let record_limit = attempt.context.budget.record_limit;
    let mut buffer = SortBuffer::new(spec, memory, record_limit, attempt.create_spiller("map"))?;
    buffer.value_encoder = job.value_encoder.clone();
    Ok(buffer)
}
