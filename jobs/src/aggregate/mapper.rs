//! The mapper and the combiner of `mr aggregate`.

use std::marker::PhantomData;

use mr_runner::{Combiner, Emit, Mapper, Result, Row, Task};

use super::numeric_accumulators::NumericAccumulators;
use super::packed_plan::PackedAccumulatorPlan;
use super::plan::AggregatePlan;
use super::quantile::buffer::NumberBuffer;
use super::string_accumulators::{StringAccumulators, StringAggregate};
use super::string_list::StringList;
use crate::group::{GroupKey, GroupKeyEncoder};
use crate::group_index::TaskState;
use crate::key_type::KeyNormalizer;

/// The partial aggregate of some of a group's rows.
pub type GroupState<const N: usize, K> = (NumericAccumulators<N>, K);

/// Emits each row's [`GroupState`] under its group key, and combines states.
#[derive(Clone)]
pub struct AggregateMapper<'j, const N: usize, K> {
    pub plan: &'j AggregatePlan,
    packed_plan: PackedAccumulatorPlan<'j, N>,
    /// A copy of [`AggregatePlan::compares_only_text`], which selects the fast path.
    compares_only_text: bool,
    key_encoder: GroupKeyEncoder<'j>,
    normalizer: KeyNormalizer,
    /// Whether the numbers of quantiles are buffered. That would reorder the keys of bucketed input.
    buffers_numbers: bool,
    number_buffer: TaskState<NumberBuffer>,
    string_accumulators: PhantomData<K>,
}

impl<'j, const N: usize, K: StringAccumulators> AggregateMapper<'j, N, K> {
    pub fn new(plan: &'j AggregatePlan) -> Self {
        Self {
            plan,
            packed_plan: PackedAccumulatorPlan::new(&plan.operations),
            compares_only_text: plan.compares_only_text(),
            key_encoder: GroupKeyEncoder::new(&plan.key_types, &plan.by.units, 0),
            normalizer: KeyNormalizer::default(),
            buffers_numbers: false,
            number_buffer: TaskState(None),
            string_accumulators: PhantomData,
        }
    }

    /// Maps a row that has typed keys, or numbers that cannot be packed.
    #[inline(never)]
    fn map_general(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        let AggregatePlan { operations, number_columns, string_aggregates, .. } = self.plan;
        let mut numbers = match NumericAccumulators::from_packed_row(row, &self.packed_plan) {
            Some(numbers) => numbers,
            None => NumericAccumulators::from_row(row, operations, number_columns)?,
        };
        let mut strings = K::new(string_aggregates, |_| StringList::EMPTY);
        for (list, aggregate) in strings.as_mut().iter_mut().zip(string_aggregates) {
            if !self.buffers_numbers || !matches!(aggregate, StringAggregate::Numbers(..)) {
                *list = aggregate.evaluate_row(row, &mut self.normalizer)?;
            }
        }
        let (key, spelling) = self.key_encoder.encode(row)?;
        if self.plan.has_key_spelling {
            numbers.set_key_spelling(spelling);
        }
        out.emit(key, (numbers, strings))
    }

    /// Adds the numbers of `row` to the buffer, and maps its other measures.
    #[inline(never)]
    fn map_buffered(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        let buffer = self.number_buffer.0.as_mut().expect("the task has started");
        buffer.open_row(row, &mut self.key_encoder)?;
        if !self.plan.has_only_quantiles {
            self.map_general(row, out)?;
        }
        let buffer = self.number_buffer.0.as_mut().expect("the task has started");
        buffer.close_row(|key, lists| Self::emit_numbers(self.plan, key, lists, out))
    }

    /// Emits a state that has only `lists`, one for each [`StringAggregate::Numbers`].
    fn emit_numbers(
        plan: &AggregatePlan,
        key: &[u8],
        lists: &[Vec<u8>],
        out: &mut impl Emit<Self>,
    ) -> Result {
        let mut strings = K::new(&plan.string_aggregates, |_| StringList::EMPTY);
        let targets = strings.as_mut().iter_mut().zip(&plan.string_aggregates);
        let targets = targets.filter(|it| matches!(it.1, StringAggregate::Numbers(..)));
        targets.zip(lists).for_each(|((target, _), list)| *target = StringList::from_encoded(list));
        out.emit(GroupKey::Encoded(key), (NumericAccumulators::empty(), strings))
    }
}

impl<const N: usize, K: StringAccumulators> Mapper for AggregateMapper<'_, N, K> {
    type In<'a> = Row<'a>;
    type Key<'a> = GroupKey<'a>;
    type Value<'a> = GroupState<N, K>;

    fn start(&mut self, task: &Task) -> Result {
        self.buffers_numbers = !self.plan.quantiles.is_empty() && !self.plan.by.is_bucketed();
        if self.buffers_numbers {
            let buffer = NumberBuffer::new(&self.plan.string_aggregates, task.memory)?;
            self.number_buffer.0 = Some(Box::new(buffer));
        }
        Ok(())
    }

    #[inline]
    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        if self.compares_only_text
            && let Some(numbers) = NumericAccumulators::from_packed_row(row, &self.packed_plan)
        {
            let strings = K::new(
                &self.plan.string_aggregates,
                #[inline(always)]
                |aggregate| aggregate.evaluate_text(row),
            );
            return out.emit(GroupKey::Fields(row, self.plan.key_types.len()), (numbers, strings));
        }
        if self.buffers_numbers { self.map_buffered(row, out) } else { self.map_general(row, out) }
    }

    #[cfg(feature = "parquet")]
    #[inline(never)]
    fn map_batch(
        &mut self,
        batch: &mr_runner::format::Batch,
        out: &mut impl Emit<Self>,
    ) -> Result<bool> {
        if batch.get_arrow_columns().is_some_and(|columns| self.key_encoder.can_reject(columns)) {
            return Ok(false);
        }
        if let Some(buffer) = self.number_buffer.0.as_mut().filter(|_| self.plan.has_only_quantiles)
        {
            let (plan, key_count) = (self.plan, self.plan.key_types.len());
            let emit = |key: &[u8], lists: &[Vec<u8>]| Self::emit_numbers(plan, key, lists, out);
            return super::quantile::columnar::add_batch(
                buffer,
                batch,
                &mut self.key_encoder,
                key_count,
                emit,
            );
        }
        let Some(groups) = super::columnar::BatchGroups::new(batch, self.plan) else {
            return Ok(false);
        };
        let integer_keys =
            batch.get_arrow_columns().and_then(|it| self.key_encoder.get_integer_columns(it));
        for (row, packed) in groups.iter() {
            let strings = K::new(&[], |_| StringList::EMPTY);
            let key = match &integer_keys {
                Some(columns) => self.key_encoder.encode_integers(columns, row),
                None => self.key_encoder.encode(batch.row(row))?.0,
            };
            out.emit(key, (NumericAccumulators::from_packed(packed), strings))?;
        }
        Ok(true)
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        if let Some(mut buffer) = self.number_buffer.0.take() {
            buffer.finish(|key, lists| Self::emit_numbers(self.plan, key, lists, out))?;
        }
        // Without `--by` there is one group, even if it has no rows.
        if !self.plan.key_types.is_empty() {
            return Ok(());
        }
        let strings = K::new(&self.plan.string_aggregates, |_| StringList::EMPTY);
        out.emit(GroupKey::Encoded(&[]), (NumericAccumulators::empty(), strings))
    }
}

impl<const N: usize, K: StringAccumulators> Combiner<GroupState<N, K>>
    for AggregateMapper<'_, N, K>
{
    #[inline(always)]
    fn combine(&self, (numbers, strings): &mut GroupState<N, K>, mut other: GroupState<N, K>) {
        numbers.merge(other.0, &self.packed_plan);
        // Indexing `string_aggregates`, instead of zipping it, lets the compiler unroll the loop
        // over an array.
        for (index, (strings, other)) in
            strings.as_mut().iter_mut().zip(other.1.as_mut()).enumerate()
        {
            if let Some(aggregate) = self.plan.string_aggregates.get(index) {
                aggregate.combine(strings, std::mem::replace(other, StringList::EMPTY));
            }
        }
    }

    #[inline]
    fn heap_bytes(&self, (numbers, strings): &GroupState<N, K>) -> usize {
        let mut bytes = numbers.heap_bytes() + strings.container_bytes();
        for (index, strings) in strings.as_ref().iter().enumerate() {
            bytes += self
                .plan
                .string_aggregates
                .get(index)
                .map_or(0, |aggregate| aggregate.heap_bytes(strings));
        }
        bytes
    }

    #[inline]
    fn exceeds(&self, (_, strings): &GroupState<N, K>, bytes: usize) -> bool {
        strings.as_ref().iter().map(|strings| strings.len()).sum::<usize>() > bytes
    }
}
