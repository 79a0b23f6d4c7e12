//! Closures as chained reducers.

use mr_core::{Chained, ChainedReducer, Emit, Result, Values};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::emitter::{Emitter, ForwardingEmitter};
use super::family::{ByRef, Family, KeyReferent, Owned, Referent};
use super::signature::{KeyValue, Signature};

/// Makes a [`ChainedReducer`] of a closure, which takes its key and values as in
/// [`reduce_fn`](super::reduce_fn), and emits as in [`map_fn`](super::map_fn).
///
/// ```
/// let by_count = mr_runner::chain_fn(|word: &str, counts, out| {
///     let count: u64 = counts.fold(0, |total, count: u64| total + count);
///     out.emit(&count, word.to_owned())
/// });
/// ```
pub fn chain_fn<K, V, NextK, NextV, F>(
    mut reduce: F,
) -> impl for<'a> ChainedReducer<
    Key<'a> = K::Member<'a>,
    Value<'a> = V,
    NextKey<'a> = NextK::Member<'a>,
    NextValue<'a> = NextV,
>
where
    F: FnMut(&K, Values<KeyValue<ByRef<K>, Owned<V>>>, &mut Emitter<NextK, NextV>) -> Result,
    F: Clone + Send,
    K: for<'a> Referent<Member<'a>: Deserialize<'a>> + ?Sized,
    V: DeserializeOwned,
    NextK: for<'a> KeyReferent<Member<'a>: Serialize> + ?Sized,
    NextV: Serialize,
{
    Signature::<(ByRef<K>, Owned<V>), (ByRef<NextK>, Owned<NextV>)>::default().chain_fn(
        #[inline(always)]
        move |key, values, out| reduce(K::from_member(&key), values, &mut Emitter(out)),
    )
}

impl<K, V, NextK, NextV, const SORT_VALUES: bool> Signature<(K, V), (NextK, NextV), SORT_VALUES>
where
    K: for<'a> Family<Member<'a>: Deserialize<'a>>,
    V: for<'a> Family<Member<'a>: Deserialize<'a>>,
    NextK: for<'a> Family<Member<'a>: Serialize>,
    NextV: for<'a> Family<Member<'a>: Serialize>,
{
    /// Makes a [`ChainedReducer`] of a closure with the parameters of [`ChainedReducer::reduce`].
    pub fn chain_fn<F>(self, reduce: F) -> ChainFn<F, Self>
    where
        F: FnMut(
            K::Member<'_>,
            Values<KeyValue<K, V, SORT_VALUES>>,
            &mut dyn Emit<KeyValue<NextK, NextV>>,
        ) -> Result,
    {
        ChainFn(reduce, self)
    }
}

/// The closure `F` with the signature `S`, as a [`ChainedReducer`].
#[derive(Clone)]
pub struct ChainFn<F, S>(F, S);

impl<F, K, V, NextK, NextV, const SORT_VALUES: bool> ChainedReducer
    for ChainFn<F, Signature<(K, V), (NextK, NextV), SORT_VALUES>>
where
    F: FnMut(
        K::Member<'_>,
        Values<KeyValue<K, V, SORT_VALUES>>,
        &mut dyn Emit<KeyValue<NextK, NextV>>,
    ) -> Result,
    F: Clone + Send,
    K: for<'a> Family<Member<'a>: Deserialize<'a>>,
    V: for<'a> Family<Member<'a>: Deserialize<'a>>,
    NextK: for<'a> Family<Member<'a>: Serialize>,
    NextV: for<'a> Family<Member<'a>: Serialize>,
{
    type Key<'a> = K::Member<'a>;
    type Value<'a> = V::Member<'a>;
    type NextKey<'a> = NextK::Member<'a>;
    type NextValue<'a> = NextV::Member<'a>;
    const SORT_VALUES: bool = SORT_VALUES;

    #[inline(always)]
    fn reduce(
        &mut self,
        key: Self::Key<'_>,
        values: Values<'_, Chained<Self>>,
        out: &mut impl Emit<Chained<Self>>,
    ) -> Result {
        self.0(key, values.cast(), &mut ForwardingEmitter::<Chained<Self>, _>::new(out))
    }
}
