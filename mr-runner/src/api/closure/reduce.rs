//! Closures as reducers.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::family::{ByRef, Family, Owned, Referent};
use super::signature::{KeyValue, Signature};
use mr_core::{Output, Reducer, Result, Values};

/// Makes a [`Reducer`] of a closure. Annotate its key; the value type is inferred.
///
/// The key is `&str`, `&[u8]`, or a reference to an owned type. Values are owned. For any other type
/// that borrows, or to sort the values, use [`signature!`](crate::signature).
///
/// ```
/// use mr_runner::reduce_fn;
///
/// let longest = reduce_fn(|user: &u64, durations, out| {
///     let longest: Option<u32> = durations.max();
///     out.write(&(user, longest))
/// });
/// ```
pub fn reduce_fn<K, V, F>(
    mut reduce: F,
) -> impl for<'a> Reducer<Key<'a> = K::Member<'a>, Value<'a> = V>
where
    F: FnMut(&K, Values<KeyValue<ByRef<K>, Owned<V>>>, &mut Output) -> Result + Clone + Send,
    K: for<'a> Referent<Member<'a>: Deserialize<'a>> + ?Sized,
    V: DeserializeOwned,
{
    Signature::<(ByRef<K>, Owned<V>), ()>::default().reduce_fn(
        #[inline(always)]
        move |key, values, out| reduce(K::from_member(&key), values, out),
    )
}

impl<K: Family, V: Family, const SORT_VALUES: bool> Signature<(K, V), (), SORT_VALUES> {
    /// Makes a [`Reducer`] of a closure with the parameters of [`Reducer::reduce`].
    pub fn reduce_fn<F>(self, reduce: F) -> ReduceFn<F, Self>
    where
        F: FnMut(K::Member<'_>, Values<KeyValue<K, V, SORT_VALUES>>, &mut Output) -> Result,
    {
        ReduceFn(reduce, self)
    }
}

/// The closure `F` with the signature `S`, as a [`Reducer`].
#[derive(Clone)]
pub struct ReduceFn<F, S>(F, S);

impl<F, K, V, const SORT_VALUES: bool> Reducer for ReduceFn<F, Signature<(K, V), (), SORT_VALUES>>
where
    F: FnMut(K::Member<'_>, Values<KeyValue<K, V, SORT_VALUES>>, &mut Output) -> Result,
    F: Clone + Send,
    K: for<'a> Family<Member<'a>: Deserialize<'a>>,
    V: for<'a> Family<Member<'a>: Deserialize<'a>>,
{
    type Key<'a> = K::Member<'a>;
    type Value<'a> = V::Member<'a>;
    const SORT_VALUES: bool = SORT_VALUES;

    #[inline(always)]
    fn reduce(&mut self, key: Self::Key<'_>, values: Values<'_, Self>, out: &mut Output) -> Result {
        self.0(key, values.cast(), out)
    }
}
