//! A task's writer of the next shuffle in its chain.

use std::path::Path;
use std::sync::Arc;

use mr_core::simd::PaddedSlice;
use mr_core::{Combiner, Emit, Mapper, Output, Position, Result, key};
use serde::Serialize;

use super::colocated::ColocatedReducer;
use crate::memory::budget::TaskBudget;
use crate::shuffle::sort_buffer::SortBuffer;
use crate::task::chained_shuffle::ChainedShuffle;
use crate::task::combiner::CombiningBuffer;

/// Receives the keys and values of `M`. Each task opens its own clone.
pub trait ShuffleWriter<M: Mapper>: Clone + Send {
    fn open(&mut self, budget: &TaskBudget, shuffle: &Arc<ChainedShuffle>) -> Result;

    /// Sends a pair to the shuffle. `key` has the encoding of `M::Key`.
    fn write_pair(&mut self, key: &impl Serialize, value: M::Value<'_>) -> Result;

    /// Adds a value to the open group of `reducer`.
    fn write_colocated(&mut self, value: M::Value<'_>, reducer: &mut ColocatedReducer) -> Result;

    /// Passes any pending value to the open group of `reducer`.
    fn flush_colocated(&mut self, _reducer: &mut ColocatedReducer) -> Result {
        Ok(())
    }

    /// Spills the remaining pairs, and adds all spills to the task's commit record.
    fn close(&mut self) -> Result;
}

/// State that a task creates in its clone of a mapper or reducer. A clone is empty.
pub struct TaskLocal<T>(pub Option<T>);

impl<T> Default for TaskLocal<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Clone for TaskLocal<T> {
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl<T> TaskLocal<T> {
    #[inline(always)]
    pub fn get_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("the task has created its state")
    }
}

/// Writes each pair to a sort buffer.
#[derive(Clone, Default)]
pub struct PlainWriter(TaskLocal<(SortBuffer<'static>, Arc<ChainedShuffle>)>);

impl<M: Mapper> ShuffleWriter<M> for PlainWriter {
    fn open(&mut self, budget: &TaskBudget, shuffle: &Arc<ChainedShuffle>) -> Result {
        self.0.0 = Some((shuffle.create_sort_buffer(budget.working)?, shuffle.clone()));
        Ok(())
    }

    #[inline(always)]
    fn write_pair(&mut self, key: &impl Serialize, value: M::Value<'_>) -> Result {
        self.0.get_mut().0.push(
            #[inline(always)]
            |staged| key::encode(key, staged),
            &value,
        )
    }

    #[inline(always)]
    fn write_colocated(&mut self, value: M::Value<'_>, reducer: &mut ColocatedReducer) -> Result {
        reducer.add_value(&value, &mut self.0.get_mut().0)
    }

    fn close(&mut self) -> Result {
        let Some((mut buffer, shuffle)) = self.0.0.take() else { return Ok(()) };
        buffer.finish().map(|spilled| shuffle.set_spills(spilled))
    }
}

/// Combines values of type `V` with `C` before it writes them to a sort buffer.
pub struct CombiningWriter<V, C> {
    combiner: Arc<C>,
    state: TaskLocal<CombiningState<V, C>>,
}

struct CombiningState<V, C> {
    table: CombiningBuffer<'static, V, Arc<C>>,
    shuffle: Arc<ChainedShuffle>,
    /// The combined values of the open colocated group.
    accumulator: Option<V>,
    /// An upper bound on the heap bytes of the values in `accumulator`.
    accumulator_bytes: usize,
}

impl<V, C> CombiningWriter<V, C> {
    pub fn new(combiner: C) -> Self {
        Self { combiner: Arc::new(combiner), state: TaskLocal::default() }
    }
}

impl<V, C> Clone for CombiningWriter<V, C> {
    fn clone(&self) -> Self {
        Self { combiner: self.combiner.clone(), state: TaskLocal::default() }
    }
}

impl<V: Serialize, C: Combiner<V>> CombiningState<V, C> {
    #[inline(always)]
    fn flush_accumulator(&mut self, reducer: &mut ColocatedReducer) -> Result {
        self.accumulator_bytes = 0;
        match self.accumulator.take() {
            Some(total) => reducer.add_value(&total, &mut self.table.buffer),
            None => Ok(()),
        }
    }

    /// Flushes the accumulator if it is large. Otherwise replaces the bound on its size with a
    /// measurement, which is under half the limit, so that the next one is not due at once.
    #[cold]
    fn limit_accumulator(&mut self, combiner: &C, reducer: &mut ColocatedReducer) -> Result {
        self.accumulator_bytes = self.accumulator.as_ref().map_or(0, |it| combiner.heap_bytes(it));
        if self.accumulator_bytes > reducer.max_accumulator_bytes / 2 {
            return self.flush_accumulator(reducer);
        }
        Ok(())
    }
}

impl<M, V, C> ShuffleWriter<M> for CombiningWriter<V, C>
where
    M: for<'a> Mapper<Value<'a> = V>,
    V: Serialize + Send,
    C: Combiner<V> + Send,
{
    fn open(&mut self, budget: &TaskBudget, shuffle: &Arc<ChainedShuffle>) -> Result {
        let (table_bytes, buffer_bytes) = budget.divide_for_combiner();
        let buffer = shuffle.create_sort_buffer(buffer_bytes)?;
        let table = CombiningBuffer::new(self.combiner.clone(), buffer, table_bytes)?;
        let shuffle = shuffle.clone();
        self.state.0 =
            Some(CombiningState { table, shuffle, accumulator: None, accumulator_bytes: 0 });
        Ok(())
    }

    #[inline(always)]
    fn write_pair(&mut self, key: &impl Serialize, value: V) -> Result {
        self.state.get_mut().table.push(key, value, PaddedSlice::EMPTY)
    }

    #[inline(always)]
    fn write_colocated(&mut self, value: V, reducer: &mut ColocatedReducer) -> Result {
        let (state, combiner) = (self.state.get_mut(), &*self.combiner);
        let max_bytes = reducer.max_accumulator_bytes;
        if state.accumulator.as_ref().is_some_and(|total| combiner.exceeds(total, max_bytes)) {
            state.flush_accumulator(reducer)?;
        }
        state.accumulator_bytes += combiner.heap_bytes(&value);
        match &mut state.accumulator {
            Some(total) => combiner.combine(total, value),
            None => state.accumulator = Some(value),
        }
        if state.accumulator_bytes > max_bytes {
            return state.limit_accumulator(combiner, reducer);
        }
        Ok(())
    }

    #[inline(always)]
    fn flush_colocated(&mut self, reducer: &mut ColocatedReducer) -> Result {
        self.state.get_mut().flush_accumulator(reducer)
    }

    fn close(&mut self) -> Result {
        let Some(CombiningState { table, shuffle, .. }) = self.state.0.take() else {
            return Ok(());
        };
        table.finish().map(|spilled| shuffle.set_spills(spilled))
    }
}

/// The [`Emit`] of a chained reducer, or of the mapper of a join's rows.
pub struct ChainEmitter<'e, W> {
    pub writer: &'e mut W,
    pub output: &'e mut Output,
}

impl<M: Mapper, W: ShuffleWriter<M>> Emit<M> for ChainEmitter<'_, W> {
    #[inline(always)]
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result {
        self.writer.write_pair(&key, value)
    }

    fn position(&self) -> Position<'_> {
        Position { path: Path::new(""), file: 0, offset: 0 }
    }

    #[inline]
    fn output(&mut self) -> &mut Output {
        self.output
    }
}
