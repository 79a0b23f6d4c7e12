//! Runs a mapper one batch at a time, and adds such sources to a [`Job`].

use std::marker::PhantomData;
use std::sync::Arc;

use mr_core::simd::PaddedSlice;
use mr_core::{Buffer, Combiner, Mapper, Output, Position, Reducer, Result, Task, key};
use serde::Serialize;

use super::buffer::RunBuffer;
use crate::plan::input::Input;
use crate::task::emitter::{Collect, finish_mapper, map_current_batch};
use crate::task::job::{Job, create_cloner};
use crate::task::split_reader::SplitReader;

/// Creates the mapper of one run, which emits to the given buffer.
pub trait RunMapperFactory: Sync {
    fn create_mapper(&self, buffer: RunBuffer) -> Box<dyn RunMapper + '_>;
}

/// A function that returns a `T`. The marker lets a `T` live as long as a borrow of the factory.
struct FunctionFactory<F, T>(F, PhantomData<fn() -> T>);

impl<F: Fn(RunBuffer) -> T + Sync, T: RunMapper> RunMapperFactory for FunctionFactory<F, T> {
    fn create_mapper(&self, buffer: RunBuffer) -> Box<dyn RunMapper + '_> {
        Box::new(self.0(buffer))
    }
}

/// A mapper with its types erased, and the buffer to which it emits.
pub trait RunMapper {
    fn start(&mut self, task: &Task) -> Result;

    /// Maps the reader's current batch, and sets `position` to its last record.
    fn map_batch<'a>(
        &mut self,
        reader: &mut SplitReader<'a>,
        position: &mut Position<'a>,
        output: &mut Output,
    ) -> Result;

    fn finish(&mut self, position: Position, output: &mut Output) -> Result;

    fn get_buffer(&mut self) -> &mut RunBuffer;
}

/// A collector that ends in a [`RunBuffer`].
trait RunCollector<M: Mapper>: Collect<M> {
    /// Moves any pair that it holds to the buffer.
    fn flush(&mut self) -> Result {
        Ok(())
    }

    fn get_buffer(&mut self) -> &mut RunBuffer;
}

impl<M: Mapper, C: RunCollector<M>> RunMapper for (M, C) {
    fn start(&mut self, task: &Task) -> Result {
        self.0.start(task)
    }

    fn map_batch<'a>(
        &mut self,
        reader: &mut SplitReader<'a>,
        position: &mut Position<'a>,
        output: &mut Output,
    ) -> Result {
        *position = map_current_batch(&mut self.0, reader, &mut self.1, output)?;
        self.1.flush()
    }

    fn finish(&mut self, position: Position, output: &mut Output) -> Result {
        finish_mapper(&mut self.0, position, &mut self.1, output)?;
        self.1.flush()
    }

    fn get_buffer(&mut self) -> &mut RunBuffer {
        self.1.get_buffer()
    }
}

impl<M: Mapper> Collect<M> for RunBuffer {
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
            |records| key::encode_from(&key, source, records),
            &value,
        )
    }
}

impl<M: Mapper> RunCollector<M> for RunBuffer {
    fn get_buffer(&mut self) -> &mut RunBuffer {
        self
    }
}

/// Combines the values of consecutive equal keys.
struct AdjacentCombiner<V, C> {
    combiner: Arc<C>,
    buffer: RunBuffer,
    key: Buffer,
    accumulator: Option<V>,
    next_key: Buffer,
}

impl<V: Serialize, C> AdjacentCombiner<V, C> {
    fn flush_accumulator(&mut self) -> Result {
        let Some(accumulator) = self.accumulator.take() else { return Ok(()) };
        let write_key = |records: &mut Buffer| {
            records.append(&self.key);
            Ok(())
        };
        self.buffer.push(write_key, &accumulator)
    }
}

impl<M, V, C> Collect<M> for AdjacentCombiner<V, C>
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
        self.next_key.clear();
        key::encode_from(&key, source, &mut self.next_key)?;
        if let Some(accumulator) = &mut self.accumulator
            && mr_core::same_bytes(&self.key, &self.next_key)
            && !self.combiner.exceeds(accumulator, self.buffer.record_limit / 4)
        {
            self.combiner.combine(accumulator, value);
            return Ok(());
        }
        self.flush_accumulator()?;
        std::mem::swap(&mut self.key, &mut self.next_key);
        self.accumulator = Some(value);
        Ok(())
    }
}

impl<M, V, C> RunCollector<M> for AdjacentCombiner<V, C>
where
    M: for<'a> Mapper<Value<'a> = V>,
    V: Serialize,
    C: Combiner<V>,
{
    fn flush(&mut self) -> Result {
        self.flush_accumulator()
    }

    fn get_buffer(&mut self) -> &mut RunBuffer {
        &mut self.buffer
    }
}

impl<'j, R: Reducer + 'j> Job<'j, R> {
    /// Like [`map`](Self::map), for a published table that is bucketed or sorted by this job's key.
    /// It skips the shuffle: reduce tasks run a clone of `mapper` on each file, and merge the pairs.
    ///
    /// The mapper must emit its keys in the order of its records. Every key's order and partition
    /// are verified. If that fails, or the table has no such layout, the input is shuffled.
    pub fn map_sorted<M>(self, input: Input, mapper: M) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = R::Value<'a>> + 'j,
    {
        self.map(input, mapper.clone()).allow_merge(mapper)
    }

    /// Like [`map_sorted`](Self::map_sorted), with a combiner.
    pub fn map_combine_sorted<M, V, C>(self, input: Input, mapper: M, combiner: C) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = V> + 'j,
        R: for<'a> Reducer<Value<'a> = V>,
        V: Serialize + 'j,
        C: Combiner<V> + Clone + Send + 'j,
    {
        let job = self.map_combine(input, mapper.clone(), combiner.clone());
        let (create_mapper, combiner) = (create_cloner(mapper), Arc::new(combiner));
        job.set_run_mapper(move |buffer| {
            let (combiner, (key, accumulator, next_key)) = (combiner.clone(), Default::default());
            let collector = AdjacentCombiner { combiner, buffer, key, accumulator, next_key };
            (create_mapper(), collector)
        })
    }
}

impl<'j, R> Job<'j, R> {
    /// Lets the planner merge the last source, with `mapper` in place of its own.
    pub(crate) fn allow_merge(self, mapper: impl Mapper + 'j) -> Self {
        let create_mapper = create_cloner(mapper);
        self.set_run_mapper(move |buffer| (create_mapper(), buffer))
    }

    fn set_run_mapper<T: RunMapper + 'j>(
        mut self,
        create: impl Fn(RunBuffer) -> T + Sync + 'j,
    ) -> Self {
        let factory = Box::new(FunctionFactory(create, PhantomData));
        self.definition.run_mappers.insert(self.definition.sources.len() - 1, factory);
        self
    }
}
