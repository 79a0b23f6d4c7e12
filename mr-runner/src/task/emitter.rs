//! The per-record loop, compiled for each mapper.

use mr_core::simd::PaddedSlice;
use mr_core::{Combiner, Emit, Mapper, Output, Position, Record, Result, key};
use serde::Serialize;

use super::batch_mapper::map_rows;
use super::combiner::CombiningBuffer;
use super::map::MapTask;
use super::split_reader::SplitReader;
use crate::shuffle::sort_buffer::SortBuffer;

/// The per-record loop, as a method of the mapper.
///
/// rustc puts a method in the codegen unit of its `Self` type. So the job's `map` and `Deserialize`
/// are inlined into the loop without `#[inline]`, and a record stays in registers.
pub trait MapLoop: Mapper {
    /// Maps each record of `task`, and passes the emitted pairs to `collector`.
    fn run_map_loop<C: Collect<Self>>(self, task: &mut MapTask, collector: C) -> Result<C>;
}

impl<M: Mapper> MapLoop for M {
    #[inline(never)]
    fn run_map_loop<C: Collect<M>>(self, task: &mut MapTask, collector: C) -> Result<C> {
        map_records(task, self, collector)
    }
}

#[inline(always)]
fn map_records<M: Mapper, C: Collect<M>>(
    task: &mut MapTask,
    mut mapper: M,
    mut collector: C,
) -> Result<C> {
    let MapTask { attempt, reader, output } = task;
    mapper.start(&attempt.task)?;
    let mut position = reader.get_file_start();
    while reader.next_batch()? {
        position = map_current_batch(&mut mapper, reader, &mut collector, output)?;
    }
    finish_mapper(&mut mapper, position, &mut collector, output).map(|()| collector)
}

/// Maps the reader's current batch, and returns the position of its last record.
#[inline(always)]
pub fn map_current_batch<'a, M: Mapper, C: Collect<M>>(
    mapper: &mut M,
    reader: &mut SplitReader<'a>,
    collector: &mut C,
    output: &mut Output,
) -> Result<Position<'a>> {
    let mut position = reader.get_file_start();
    let (batch, current) = (&reader.batch, &mut reader.current);
    let source = batch.text().as_padded_slice();
    let mut out = Emitter { collector, output, position, source };
    if let Some(first) = batch.rows().next()
        && current.select_batch()
    {
        out.position.offset = first.offset();
        let mut is_mapped = mapper.map_batch(batch, &mut out)?;
        // The condition is a constant alone, so that no other mapper is compiled twice.
        if const { M::In::FROM_ROWS.is_some() } {
            is_mapped = is_mapped
                || map_rows(mapper, batch, 0..batch.len(), current, &mut out).map(|_| true)?;
        }
        if is_mapped {
            position.offset = batch.row(batch.len() - 1).offset();
            return Ok(position);
        }
    }
    let (mut records, mut records_end) = (Vec::new().into_iter(), 0);
    for row in batch.rows() {
        if M::In::CAN_READ_AHEAD && row.index() == records_end {
            records = M::In::read_ahead(batch, records_end).into_iter();
            records_end += records.len();
        }
        let record = records.next();
        out.position.offset = row.offset();
        if current.select_record(out.position.offset) {
            let record = match record {
                Some(record) => Ok(record),
                None => M::In::from_row(row),
            };
            if let Err(error) = record.and_then(|record| mapper.map(record, &mut out))
                && !current.reject_record(row, error)?
            {
                break;
            }
        }
    }
    Ok(Position { offset: out.position.offset, ..position })
}

/// Calls [`Mapper::finish`] after the record at `position`.
pub fn finish_mapper<M: Mapper, C: Collect<M>>(
    mapper: &mut M,
    position: Position,
    collector: &mut C,
    output: &mut Output,
) -> Result {
    mapper.finish(&mut Emitter { collector, output, position, source: PaddedSlice::EMPTY })
}

struct Emitter<'t, C> {
    collector: &'t mut C,
    output: &'t mut Output,
    position: Position<'t>,
    /// The text of the current batch, which emitted keys usually borrow from.
    source: PaddedSlice<'t>,
}

impl<M: Mapper, C: Collect<M>> Emit<M> for Emitter<'_, C> {
    #[inline(always)]
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result {
        self.collector.collect(key, value, self.source, self.output)
    }

    #[inline]
    fn position(&self) -> Position<'_> {
        self.position
    }

    #[inline]
    fn output(&mut self) -> &mut Output {
        self.output
    }
}

/// The destination of the keys and values that a mapper emits.
pub trait Collect<M: Mapper> {
    fn collect(
        &mut self,
        key: M::Key<'_>,
        value: M::Value<'_>,
        source: PaddedSlice,
        output: &mut Output,
    ) -> Result;
}

/// Writes each key and value as one row.
pub struct RowCollector;

impl<M: Mapper> Collect<M> for RowCollector {
    #[inline(always)]
    fn collect(
        &mut self,
        key: M::Key<'_>,
        value: M::Value<'_>,
        _: PaddedSlice,
        output: &mut Output,
    ) -> Result {
        output.write_pair(key, value)
    }
}

impl<M: Mapper> Collect<M> for SortBuffer<'_> {
    #[inline(always)]
    fn collect(
        &mut self,
        key: M::Key<'_>,
        value: M::Value<'_>,
        source: PaddedSlice,
        _: &mut Output,
    ) -> Result {
        self.push(
            #[inline(always)]
            |staged| key::encode_from(&key, source, staged),
            &value,
        )
    }
}

impl<M, V, C> Collect<M> for CombiningBuffer<'_, V, &C>
where
    M: for<'a> Mapper<Value<'a> = V>,
    V: Serialize,
    C: Combiner<V>,
{
    #[inline(always)]
    fn collect(
        &mut self,
        key: M::Key<'_>,
        value: V,
        source: PaddedSlice,
        _: &mut Output,
    ) -> Result {
        self.push(&key, value, source)
    }
}
