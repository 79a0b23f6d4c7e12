//! The reduce phase: converts each key and its values to output rows.

use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::group_reader::{GroupReader, SharedCursor};
use super::groups::MergedRecordSource;
use super::task::Task;
use crate::codec::{key, value};
use crate::error::Result;
use crate::output::table::Output;
use crate::simd::Buffer;

/// Turns each key and its values into any number of output rows.
///
/// Each task uses its own clone, so mutable state needs no lock.
pub trait Reducer: Clone + Send {
    /// The same type as the mappers' `Key`.
    type Key<'a>: Deserialize<'a>;
    /// The same type as the mappers' `Value`.
    type Value<'a>: Deserialize<'a>;

    /// Enables a secondary sort: each key's values arrive in ascending order, not in input order.
    /// They are compared like [keys](crate::codec::key), so declare the sort field first.
    const SORT_VALUES: bool = false;

    /// Called once per task, before its first key.
    fn start(&mut self, _task: &Task) -> Result {
        Ok(())
    }

    /// Called once for each key. Unread values are skipped.
    fn reduce(&mut self, key: Self::Key<'_>, values: Values<'_, Self>, out: &mut Output) -> Result;

    /// Called once per task, after its last key.
    fn finish(&mut self, _out: &mut Output) -> Result {
        Ok(())
    }
}

/// The values of one key. They are streamed, so a group may exceed memory.
///
/// For an owned value type this is an [`Iterator`]. Borrowed values are read one at a time: `while
/// let Some(value) = values.next() { ... }`. If decoding fails, iteration ends early and the task
/// fails, whatever the reducer returns.
///
/// [`rewindable`](Self::rewindable) allows a second pass, and [`split`](Self::split) separates the
/// sides of a cogroup.
pub struct Values<'g, R> {
    pub(super) reader: &'g mut GroupReader<dyn MergedRecordSource + 'g>,
    reducer: PhantomData<R>,
}

impl<'g, R: Reducer> Values<'g, R> {
    /// Creates an iterator over the values of the current group.
    #[doc(hidden)]
    #[inline]
    pub fn new(reader: &'g mut GroupReader<dyn MergedRecordSource + 'g>) -> Self {
        Self { reader, reducer: PhantomData }
    }

    /// Changes the reducer type to one with the same values and the same `SORT_VALUES`.
    #[doc(hidden)]
    #[inline]
    pub fn cast<Other>(self) -> Values<'g, Other> {
        Values { reader: self.reader, reducer: PhantomData }
    }

    /// Returns upcoming encoded keys for prefetching; `Some` only once per batch.
    #[doc(hidden)]
    #[inline]
    pub fn keys_ahead(&mut self) -> Option<impl Iterator<Item = &[u8]> + Clone> {
        self.reader.shared.get_mut().cursor.keys_ahead()
    }

    /// Returns the next value, which may borrow from `self`.
    #[inline(always)]
    #[expect(clippy::should_implement_trait, reason = "an Iterator's item cannot borrow from it")]
    pub fn next(&mut self) -> Option<R::Value<'_>> {
        self.decode_next()
    }

    #[inline(always)]
    fn decode_next<'a, V: Deserialize<'a>>(&'a mut self) -> Option<V> {
        let SharedCursor { cursor, source, .. } = self.reader.shared.get_mut();
        cursor.next_value(
            source,
            #[inline(always)]
            |padded, len, decode_buffer| decode_value::<R, V>(padded, len, decode_buffer),
        )
    }
}

/// Decodes `padded[..len]`, a value that was shuffled for `R`.
#[inline(always)]
pub(super) fn decode_value<'a, R: Reducer, V: Deserialize<'a>>(
    padded: &'a [u8],
    len: usize,
    decode_buffer: &'a mut Buffer,
) -> Result<V> {
    match R::SORT_VALUES {
        true => key::decode(&padded[..len], decode_buffer.room(len)),
        false => value::decode_first(padded, len),
    }
}

impl<R: Reducer<Value<'static>: DeserializeOwned>> Iterator for Values<'_, R> {
    type Item = R::Value<'static>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.decode_next()
    }
}
