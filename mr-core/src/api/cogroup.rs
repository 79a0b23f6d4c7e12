//! A cogroup: one reducer for two inputs whose values have different types.
//!
//! The reducer's `Value` is a [`Cogrouped`]. `Job::map_left` and `Job::map_right` add the inputs,
//! and [`Values::split`](crate::Values::split) returns a stream for each side. A job rarely names
//! the other items of this module.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub use super::value_streams::SideValues;
use crate::Result;
use crate::codec::{key, value};

/// A value from the left or the right side of a cogroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[doc(alias = "Either")]
pub enum Cogrouped<L, R> {
    /// A value from the left side.
    Left(L),
    /// A value from the right side.
    Right(R),
}

impl<T> Cogrouped<T, T> {
    /// Returns the value, whichever side it is from.
    #[inline(always)]
    pub fn into_inner(self) -> T {
        let (Self::Left(value) | Self::Right(value)) = self;
        value
    }
}

/// Selects the left values of a group.
pub enum Left {}
/// Selects the right values of a group.
pub enum Right {}
/// Selects every value of a group.
pub enum All {}

/// The values that a stream selects: [`Left`], [`Right`] or [`All`].
pub trait Side {
    /// The index of the variant of [`Cogrouped`].
    #[doc(hidden)]
    const INDEX: Option<usize>;
}

impl Side for Left {
    const INDEX: Option<usize> = Some(0);
}

impl Side for Right {
    const INDEX: Option<usize> = Some(1);
}

impl Side for All {
    const INDEX: Option<usize> = None;
}

/// Maps a reducer's value type to the type of the values that `S` selects.
#[diagnostic::on_unimplemented(
    message = "the reducer's `Value` is `{Self}`, but a cogroup needs `Cogrouped<L, R>`"
)]
pub trait Select<S> {
    /// The type of the selected values.
    type Value;
}

impl<L, R> Select<Left> for Cogrouped<L, R> {
    type Value = L;
}

impl<L, R> Select<Right> for Cogrouped<L, R> {
    type Value = R;
}

impl<V> Select<All> for V {
    type Value = V;
}

/// The type of the values that `S` selects from those of the reducer `R`.
pub type Selected<'a, R, S> = <<R as crate::Reducer>::Value<'a> as Select<S>>::Value;

/// Returns the variant index of an encoded [`Cogrouped`], which has the key encoding if `is_sorted`.
#[inline(always)]
pub(super) fn read_side_index(bytes: &[u8], is_sorted: bool) -> Result<usize> {
    match bytes.first() {
        _ if is_sorted => Ok(usize::from(key::Decoder::new(bytes, &mut []).read::<u32>()? != 0)),
        Some(&index @ (0 | 1)) => Ok(index.into()),
        _ => read_self_describing_side_index(bytes),
    }
}

#[inline(never)]
fn read_self_describing_side_index(bytes: &[u8]) -> Result<usize> {
    let value: Cogrouped<IgnoredAny, IgnoredAny> = value::decode(bytes)?;
    Ok(matches!(value, Cogrouped::Right(_)).into())
}
