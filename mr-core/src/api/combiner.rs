//! Map-side partial aggregation.

use serde::Serialize;

use crate::codec::value;

/// Folds the values of one key inside a map task, to reduce the shuffled data.
///
/// The engine may call it any number of times, including zero, so it must be associative and the
/// reducer must accept both combined and uncombined values. It need not be commutative: `value`
/// always follows `total` in the input. Any `Fn(&mut V, V)` is a combiner.
pub trait Combiner<V>: Sync {
    /// Folds `value` into `total`.
    fn combine(&self, total: &mut V, value: V);

    /// Returns the heap bytes that `value` owns, which count against the memory budget. The default
    /// is an estimate from the value's serialized form.
    #[inline]
    fn heap_bytes(&self, value: &V) -> usize
    where
        V: Serialize,
    {
        value::heap_bytes(value)
    }

    /// Whether a total that grows with each value exceeds `bytes`. Such a total is flushed to the
    /// shuffle, and the key's next value starts a new one. The default is `false`.
    #[inline]
    fn exceeds(&self, _total: &V, _bytes: usize) -> bool {
        false
    }
}

impl<V, F: Fn(&mut V, V) + Sync> Combiner<V> for F {
    #[inline]
    fn combine(&self, total: &mut V, value: V) {
        self(total, value);
    }
}
