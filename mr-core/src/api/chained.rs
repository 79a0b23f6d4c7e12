//! Reducers whose output is the input of another shuffle.

use std::convert::Infallible;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use crate::{Emit, Mapper, Output, Reducer, Result, Task, Values};

/// A [`Reducer`] that emits keys and values to the next reducer, instead of writing rows.
///
/// Each task uses its own clone, so mutable state needs no lock. [`Emit::position`] has an empty
/// path, because a group has no position in the input.
pub trait ChainedReducer: Clone + Send {
    /// The key that it receives.
    type Key<'a>: Deserialize<'a>;
    /// The values that it receives.
    type Value<'a>: Deserialize<'a>;
    /// The key that it emits: the next reducer's `Key`.
    type NextKey<'a>: Serialize;
    /// The values that it emits: the next reducer's `Value`.
    type NextValue<'a>: Serialize;

    /// Enables a secondary sort of the received values, as [`Reducer::SORT_VALUES`] does.
    const SORT_VALUES: bool = false;

    /// Called once per task, before its first key.
    fn start(&mut self, _task: &Task) -> Result {
        Ok(())
    }

    /// Called once for each key. Unread values are skipped.
    fn reduce(
        &mut self,
        key: Self::Key<'_>,
        values: Values<'_, Chained<Self>>,
        out: &mut impl Emit<Chained<Self>>,
    ) -> Result;

    /// Called once per task, after its last key.
    fn finish(&mut self, _out: &mut impl Emit<Chained<Self>>) -> Result {
        Ok(())
    }
}

/// Gives [`Values`] and [`Emit`] the types of the [`ChainedReducer`] `C`. It has no values.
#[derive(Clone)]
pub struct Chained<C>(Infallible, PhantomData<C>);

impl<C: ChainedReducer> Reducer for Chained<C> {
    type Key<'a> = C::Key<'a>;
    type Value<'a> = C::Value<'a>;

    const SORT_VALUES: bool = C::SORT_VALUES;

    fn reduce(&mut self, _: Self::Key<'_>, _: Values<'_, Self>, _: &mut Output) -> Result {
        match self.0 {}
    }
}

impl<C: ChainedReducer> Mapper for Chained<C> {
    type In<'a> = ();
    type Key<'a> = C::NextKey<'a>;
    type Value<'a> = C::NextValue<'a>;

    fn map(&mut self, (): (), _: &mut impl Emit<Self>) -> Result {
        match self.0 {}
    }
}
