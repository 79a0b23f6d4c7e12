//! The output of a closure that emits keys and values.

use std::marker::PhantomData;

use mr_core::{Emit, Mapper, Output, Position, Result};
use serde::Serialize;

use super::family::{ByRef, KeyReferent, Owned};
use super::signature::KeyValue;

/// The output of a [`map_fn`](super::map_fn) or [`chain_fn`](super::chain_fn) closure: [`Emit`]
/// with keys by reference.
pub struct Emitter<'e, K: ?Sized, V>(pub(super) &'e mut dyn Emit<KeyValue<ByRef<K>, Owned<V>>>);

impl<K, V> Emitter<'_, K, V>
where
    K: for<'a> KeyReferent<Member<'a>: Serialize> + ?Sized,
    V: Serialize,
{
    /// See [`Emit::emit`].
    #[inline(always)]
    pub fn emit(&mut self, key: &K, value: V) -> Result {
        self.0.emit(key.to_member(), value)
    }

    /// See [`Emit::position`].
    #[inline]
    pub fn position(&self) -> Position<'_> {
        self.0.position()
    }

    /// See [`Emit::output`].
    #[inline]
    pub fn output(&mut self) -> &mut Output {
        self.0.output()
    }

    /// See [`Emit::count`].
    #[inline]
    pub fn count(&mut self, name: &str, amount: u64) {
        self.0.count(name, amount);
    }
}

/// Presents the output of `M` as that of any mapper with the same keys and values. Once a closure
/// is inlined, its dynamic calls of this type become direct.
pub struct ForwardingEmitter<'e, M, E>(&'e mut E, PhantomData<M>);

impl<'e, M, E> ForwardingEmitter<'e, M, E> {
    #[inline(always)]
    pub fn new(out: &'e mut E) -> Self {
        Self(out, PhantomData)
    }
}

impl<M: Mapper, N, E: Emit<M>> Emit<N> for ForwardingEmitter<'_, M, E>
where
    N: for<'a> Mapper<Key<'a> = M::Key<'a>, Value<'a> = M::Value<'a>>,
{
    #[inline(always)]
    fn emit(&mut self, key: N::Key<'_>, value: N::Value<'_>) -> Result {
        self.0.emit(key, value)
    }

    #[inline]
    fn position(&self) -> Position<'_> {
        self.0.position()
    }

    #[inline]
    fn output(&mut self) -> &mut Output {
        self.0.output()
    }
}
