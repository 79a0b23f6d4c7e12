//! The reducer of `mr aggregate`.

use mr_runner::{Combiner, Output, Reducer, Result, Task, Values};

use super::distinct::DistinctCounter;
use super::mapper::{AggregateMapper, GroupState};
use super::plan::{AggregatePlan, ValueCollector};
use super::quantile::QuantileSelector;
use super::string_accumulators::{StringAccumulators, StringAggregate};
use super::string_list::StringList;
use crate::group::{GroupKey, GroupKeyDecoder};

#[derive(Clone)]
pub struct AggregateReducer<'j, const N: usize, K> {
    mapper: AggregateMapper<'j, N, K>,
    key_decoder: GroupKeyDecoder<'j>,
    /// One entry per [`StringAggregate`]; `None` for an extremum.
    collectors: Vec<Option<ValueCollector>>,
}

impl<'j, const N: usize, K: StringAccumulators> AggregateReducer<'j, N, K> {
    pub fn new(mapper: AggregateMapper<'j, N, K>, key_decoder: GroupKeyDecoder<'j>) -> Self {
        Self { mapper, key_decoder, collectors: Vec::new() }
    }

    /// Moves the values of distinct counts and quantiles to their collectors.
    #[inline]
    fn drain_values(&mut self, strings: &mut K) -> Result {
        for (strings, collector) in strings.as_mut().iter_mut().zip(&mut self.collectors) {
            let Some(collector) = collector else { continue };
            let list = std::mem::replace(strings, StringList::EMPTY);
            match collector {
                ValueCollector::Distinct(counter) => counter.add(&list)?,
                ValueCollector::Quantiles(selector) => selector.add(&list)?,
            }
        }
        Ok(())
    }
}

impl<const N: usize, K: StringAccumulators> Reducer for AggregateReducer<'_, N, K> {
    type Key<'a> = GroupKey<'a>;
    type Value<'a> = GroupState<N, K>;

    fn start(&mut self, task: &Task) -> Result {
        let AggregatePlan { string_aggregates, quantiles, .. } = self.mapper.plan;
        let count = string_aggregates.len();
        let create_collector = |(index, aggregate): (usize, &StringAggregate)| match aggregate {
            StringAggregate::Extremum(..) => None,
            StringAggregate::Distinct(..) => {
                Some(ValueCollector::Distinct(DistinctCounter::new(task, index, count)))
            }
            StringAggregate::Numbers(..) => {
                let fractions =
                    Vec::from_iter(quantiles.iter().filter(|it| it.0 == index).map(|it| it.1));
                Some(ValueCollector::Quantiles(QuantileSelector::new(
                    &fractions, task, index, count,
                )))
            }
        };
        self.collectors = string_aggregates.iter().enumerate().map(create_collector).collect();
        Ok(())
    }

    #[inline]
    fn reduce(&mut self, key: GroupKey, mut states: Values<Self>, out: &mut Output) -> Result {
        let Some(mut state) = states.next() else { return Ok(()) };
        self.drain_values(&mut state.1)?;
        for mut other in states {
            self.drain_values(&mut other.1)?;
            self.mapper.combine(&mut state, other);
        }
        let (Self { mapper, key_decoder, collectors }, (numbers, strings)) = (self, &state);
        mapper.plan.write_row(
            key_decoder,
            key.as_bytes(),
            numbers,
            strings.as_ref(),
            collectors,
            out,
        )
    }
}
