//! Test doubles for a job's mapper, combiner and emitter.

use std::collections::BTreeMap;

use mr_core::key::{self, Encoded};
use mr_core::{Buffer, Combiner, Emit, Mapper, Output, Position, Result, Task};
use serde::Serialize;

/// Ignores its input, and emits the given key-value pairs.
pub struct PairMapper<'p, K, V>(pub &'p [(K, V)]);

impl<K, V> Clone for PairMapper<'_, K, V> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<'p, K: Serialize + Sync, V: Serialize + Sync> Mapper for PairMapper<'p, K, V> {
    type In<'a> = &'a [u8];
    type Key<'a> = &'p K;
    type Value<'a> = &'p V;

    fn map(&mut self, _: &[u8], _: &mut impl Emit<Self>) -> Result {
        Ok(())
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        self.0.iter().try_for_each(|(key, value)| out.emit(key, value))
    }
}

/// A borrowed combiner, which several jobs can share.
pub struct CombinerRef<'c, C>(pub &'c C);

impl<V, C: Combiner<V>> Combiner<V> for CombinerRef<'_, C> {
    fn combine(&self, total: &mut V, value: V) {
        self.0.combine(total, value);
    }
}

/// Runs a mapper, and combines each key's values by a right fold: a + (b + (c + d)). The engine
/// uses a left fold, so the results differ if the combiner is not associative.
pub struct RightFoldMapper<'c, M, C, V> {
    mapper: M,
    combiner: &'c C,
    groups: ValuesByKey<V>,
}

type ValuesByKey<V> = BTreeMap<Vec<u8>, Vec<V>>;

impl<'c, M, C, V> RightFoldMapper<'c, M, C, V> {
    pub fn new(mapper: M, combiner: &'c C) -> Self {
        Self { mapper, combiner, groups: ValuesByKey::new() }
    }
}

impl<M: Clone, C, V> Clone for RightFoldMapper<'_, M, C, V> {
    fn clone(&self) -> Self {
        Self::new(self.mapper.clone(), self.combiner)
    }
}

impl<M, C, V> Mapper for RightFoldMapper<'_, M, C, V>
where
    M: for<'a> Mapper<Value<'a> = V>,
    C: Combiner<V>,
    V: Serialize + Send,
{
    type In<'a> = M::In<'a>;
    type Key<'a> = Encoded<'a>;
    type Value<'a> = V;

    fn start(&mut self, task: &Task) -> Result {
        self.mapper.start(task)
    }

    fn map(&mut self, record: Self::In<'_>, out: &mut impl Emit<Self>) -> Result {
        self.mapper.map(record, &mut BufferingEmitter::<Self, V> { groups: &mut self.groups, out })
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        self.mapper.finish(&mut BufferingEmitter::<Self, V> { groups: &mut self.groups, out })?;
        for (key, values) in std::mem::take(&mut self.groups) {
            let total = values.into_iter().rev().reduce(|later, mut earlier| {
                self.combiner.combine(&mut earlier, later);
                earlier
            });
            total.map_or(Ok(()), |total| out.emit(Encoded(&key), total))?;
        }
        Ok(())
    }
}

/// Buffers emitted pairs by key, and delegates the other calls to the emitter of the mapper `O`.
struct BufferingEmitter<'g, O, V> {
    groups: &'g mut ValuesByKey<V>,
    out: &'g mut dyn Emit<O>,
}

impl<M: for<'a> Mapper<Value<'a> = V>, O: Mapper, V> Emit<M> for BufferingEmitter<'_, O, V> {
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result {
        let mut encoded = Buffer::default();
        key::encode(&key, &mut encoded)?;
        self.groups.entry(encoded.to_vec()).or_default().push(value);
        Ok(())
    }

    fn position(&self) -> Position<'_> {
        self.out.position()
    }

    fn output(&mut self) -> &mut Output {
        self.out.output()
    }
}
