//! Explicit types for a closure.

use std::convert::Infallible;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::family::Family;
use mr_core::{Emit, Mapper, Output, Reducer, Result, Values};

/// Names the types of a closure, which may then borrow. It returns a
/// [`Signature`](crate::closure::Signature), whose methods take the closure. Omit all lifetimes.
///
/// | Form | Method |
/// |---|---|
/// | `signature!(In => Key, Value)` | `map_fn` |
/// | `signature!(Key, Value)` | `reduce_fn` |
/// | `signature!(Key, Value => NextKey, NextValue)` | `chain_fn` |
/// | `signature!(Left, Right => Key)` | `join_fn` |
///
/// ```
/// use mr_runner::{Desc, signature};
///
/// #[derive(serde::Deserialize)]
/// struct Game<'a> {
///     player: &'a str,
///     level: &'a str,
///     score: u32,
/// }
///
/// let by_player = signature!(Game => &str, (Desc<u32>, &str))
///     .map_fn(|game, out| out.emit(game.player, (Desc(game.score), game.level)));
/// let best_game = signature!(&str, (Desc<u32>, &str))
///     .sort_values()
///     .reduce_fn(|player, mut games, out| out.write(&(player, games.next())));
/// ```
#[macro_export]
macro_rules! signature {
    ($($input:ty),+ $(=> $($output:ty),+)?) => {
        $crate::closure::Signature::<
            ($($crate::closure::Borrowed<fn(&()) -> $input>,)+),
            ($($($crate::closure::Borrowed<fn(&()) -> $output>,)+)?),
        >::default()
    };
}

/// The types that a closure takes and emits, as tuples of [`Family`] markers. See
/// [`signature!`](crate::signature).
pub struct Signature<In, Out, const SORT_VALUES: bool = false>(PhantomData<fn(In) -> Out>);

impl<In, Out> Default for Signature<In, Out> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<In, Out, const SORT_VALUES: bool> Clone for Signature<In, Out, SORT_VALUES> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<In, Out, const SORT_VALUES: bool> Copy for Signature<In, Out, SORT_VALUES> {}

impl<K, V, Out> Signature<(K, V), Out> {
    /// Sets [`Reducer::SORT_VALUES`].
    pub fn sort_values(self) -> Signature<(K, V), Out, true> {
        Signature(PhantomData)
    }
}

/// The key and value types of a closure's [`Emit`] or [`Values`], which cannot name the closure's own
/// type. It has no values.
pub struct KeyValue<K, V, const SORT_VALUES: bool = false>(Infallible, PhantomData<fn(K) -> V>);

impl<K, V, const SORT_VALUES: bool> Clone for KeyValue<K, V, SORT_VALUES> {
    fn clone(&self) -> Self {
        match self.0 {}
    }
}

impl<K, V> Mapper for KeyValue<K, V>
where
    K: for<'a> Family<Member<'a>: Serialize>,
    V: for<'a> Family<Member<'a>: Serialize>,
{
    type In<'a> = ();
    type Key<'a> = K::Member<'a>;
    type Value<'a> = V::Member<'a>;

    fn map(&mut self, (): (), _: &mut impl Emit<Self>) -> Result {
        match self.0 {}
    }
}

impl<K, V, const SORT_VALUES: bool> Reducer for KeyValue<K, V, SORT_VALUES>
where
    K: for<'a> Family<Member<'a>: Deserialize<'a>>,
    V: for<'a> Family<Member<'a>: Deserialize<'a>>,
{
    type Key<'a> = K::Member<'a>;
    type Value<'a> = V::Member<'a>;
    const SORT_VALUES: bool = SORT_VALUES;

    fn reduce(&mut self, _: Self::Key<'_>, _: Values<'_, Self>, _: &mut Output) -> Result {
        match self.0 {}
    }
}
