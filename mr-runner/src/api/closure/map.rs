//! Closures as mappers.

use serde::Serialize;

use super::emitter::{Emitter, ForwardingEmitter};
use super::family::{ByRef, Family, KeyReferent, Owned, Referent};
use super::signature::{KeyValue, Signature};
use mr_core::{Emit, Mapper, Record, Result};

/// Makes a [`Mapper`] of a closure. Annotate its record; the key and value types are inferred.
///
/// Records and keys are passed by reference: `&str`, `&[u8]`, or a reference to an owned type.
/// Values are owned. For any other type that borrows, use [`signature!`](crate::signature).
///
/// ```
/// use mr_runner::{map_fn, words};
///
/// #[derive(serde::Deserialize)]
/// struct Sale {
///     store: u32,
///     cents: i64,
/// }
///
/// let by_word = map_fn(|line: &str, out| words(line).try_for_each(|word| out.emit(word, 1)));
/// let by_store = map_fn(|sale: &Sale, out| out.emit(&sale.store, sale.cents));
/// ```
pub fn map_fn<In, K, V>(
    mut map: impl FnMut(&In, &mut Emitter<K, V>) -> Result + Clone + Send,
) -> impl for<'a> Mapper<In<'a> = In::Member<'a>, Key<'a> = K::Member<'a>, Value<'a> = V>
where
    In: for<'a> Referent<Member<'a>: Record<'a>> + ?Sized,
    K: for<'a> KeyReferent<Member<'a>: Serialize> + ?Sized,
    V: Serialize,
{
    Signature::<(ByRef<In>,), (ByRef<K>, Owned<V>)>::default().map_fn(
        #[inline(always)]
        move |record, out| map(In::from_member(&record), &mut Emitter(out)),
    )
}

impl<In: Family, K, V> Signature<(In,), (K, V)>
where
    K: for<'a> Family<Member<'a>: Serialize>,
    V: for<'a> Family<Member<'a>: Serialize>,
{
    /// Makes a [`Mapper`] of a closure with the parameters of [`Mapper::map`].
    pub fn map_fn<F>(self, map: F) -> MapFn<F, Self>
    where
        F: FnMut(In::Member<'_>, &mut dyn Emit<KeyValue<K, V>>) -> Result,
    {
        MapFn(map, self)
    }
}

/// The closure `F` with the signature `S`, as a [`Mapper`].
#[derive(Clone)]
pub struct MapFn<F, S>(F, S);

impl<F, In, K, V> Mapper for MapFn<F, Signature<(In,), (K, V)>>
where
    F: FnMut(In::Member<'_>, &mut dyn Emit<KeyValue<K, V>>) -> Result + Clone + Send,
    In: for<'a> Family<Member<'a>: Record<'a>>,
    K: for<'a> Family<Member<'a>: Serialize>,
    V: for<'a> Family<Member<'a>: Serialize>,
{
    type In<'a> = In::Member<'a>;
    type Key<'a> = K::Member<'a>;
    type Value<'a> = V::Member<'a>;

    #[inline(always)]
    fn map(&mut self, record: Self::In<'_>, out: &mut impl Emit<Self>) -> Result {
        self.0(record, &mut ForwardingEmitter::<Self, _>::new(out))
    }
}
