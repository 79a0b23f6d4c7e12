//! Streams over a group's values that buffer when they must: one side of a cogroup, and a stream
//! that can be read again.

use std::cell::RefCell;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::cogroup::{All, Cogrouped, Left, Right, Select, Selected, Side};
use super::group_reader::{GroupReader, SharedCursor, StreamPosition, ValueCopy};
use super::groups::MergedRecordSource;
use super::reducer::{Reducer, Values, decode_value};

impl<'g, R: Reducer> Values<'g, R> {
    /// Returns the left and the right values of a [cogroup](crate::cogroup), as two streams.
    ///
    /// They may be read in any order. To buffer nothing, finish or drop the left one first.
    /// Otherwise its unread values are buffered, as by [`rewindable`](Self::rewindable).
    #[inline]
    pub fn split<A, B>(self) -> (SideValues<'g, R, Left>, SideValues<'g, R, Right>)
    where
        // An equality, so that a closure's value type is inferred.
        R: Reducer<Value<'g> = Cogrouped<A, B>>,
    {
        let ([left, right], shared) = self.share_cursor();
        (SideValues::new(shared, left), SideValues::new(shared, right))
    }

    /// Returns a stream of the unread values that can be read any number of times.
    ///
    /// The values are buffered in memory, and beyond a limit in a scratch file, so a group may
    /// still exceed memory.
    #[inline]
    #[doc(alias = "mark", alias = "reset", alias = "replay")]
    pub fn rewindable(self) -> Rewindable<'g, R> {
        let ([copy, _], shared) = self.share_cursor();
        SideValues::new(shared, copy).rewindable()
    }

    #[inline]
    fn share_cursor(self) -> (&'g mut [ValueCopy; 2], &'g DynCursor<'g>) {
        let GroupReader { copies, shared } = self.reader;
        shared.get_mut().lists = Default::default();
        (copies, shared)
    }
}

type DynCursor<'g> = RefCell<SharedCursor<dyn MergedRecordSource + 'g>>;

/// The values of one key on the side `S` of a cogroup. They are read like [`Values`].
pub struct SideValues<'g, R, S: Side> {
    shared: &'g DynCursor<'g>,
    copy: &'g mut ValueCopy,
    position: StreamPosition,
    types: PhantomData<(R, S)>,
}

impl<'g, R: Reducer, S: Side> SideValues<'g, R, S> {
    #[inline]
    fn new(shared: &'g DynCursor<'g>, copy: &'g mut ValueCopy) -> Self {
        Self { shared, copy, position: StreamPosition::default(), types: PhantomData }
    }

    /// Returns a stream of the unread values that can be read any number of times, like
    /// [`Values::rewindable`].
    #[inline]
    pub fn rewindable(self) -> Rewindable<'g, R, S> {
        Rewindable { start: self.position, values: self }
    }

    /// Returns the next value, which may borrow from `self`.
    #[inline]
    pub fn next<'a>(&'a mut self) -> Option<Selected<'a, R, S>>
    where
        R::Value<'a>: Select<S, Value: Deserialize<'a>>,
    {
        self.decode_next(false)
    }

    #[inline(always)]
    fn decode_next<'a, V: Deserialize<'a>>(&'a mut self, is_rewindable: bool) -> Option<V> {
        let ValueCopy { bytes, decode_buffer } = &mut *self.copy;
        let (shared, position) = (self.shared, &mut self.position);
        let store_error = |error| shared.borrow_mut().cursor.set_error(error);
        let result =
            shared.borrow_mut().read_value::<S>(position, is_rewindable, R::SORT_VALUES, bytes);
        if !result.map_err(store_error).ok()? {
            return None;
        }
        let (padded, len) = (bytes.padded(), bytes.len());
        let value = if const { S::INDEX.is_some() } {
            // Only this side's variant occurs, so the other side's type is not needed.
            decode_value::<R, _>(padded, len, decode_buffer).map(Cogrouped::<V, V>::into_inner)
        } else {
            decode_value::<R, V>(padded, len, decode_buffer)
        };
        value.map_err(store_error).ok()
    }
}

impl<R, S: Side> Drop for SideValues<'_, R, S> {
    #[inline]
    fn drop(&mut self) {
        self.shared.borrow_mut().lists[S::INDEX.unwrap_or(0)].is_closed = true;
    }
}

impl<R, S: Side> Iterator for SideValues<'_, R, S>
where
    R: Reducer<Value<'static>: Select<S, Value: DeserializeOwned>>,
{
    type Item = Selected<'static, R, S>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.decode_next(false)
    }
}

/// The values of one key, or of one side of a cogroup, for several passes. They are read like
/// [`Values`]. An I/O error ends iteration early and fails the task, whatever the reducer returns.
pub struct Rewindable<'g, R, S: Side = All> {
    values: SideValues<'g, R, S>,
    start: StreamPosition,
}

impl<R: Reducer, S: Side> Rewindable<'_, R, S> {
    /// Restarts at the first value, also in the middle of a pass. Returns `self`, so that a pass
    /// can be written as `for value in values.rewind()`.
    #[inline]
    pub fn rewind(&mut self) -> &mut Self {
        self.values.position = self.start;
        self
    }

    /// Returns the next value, which may borrow from `self`.
    #[inline]
    pub fn next<'a>(&'a mut self) -> Option<Selected<'a, R, S>>
    where
        R::Value<'a>: Select<S, Value: Deserialize<'a>>,
    {
        self.values.decode_next(true)
    }
}

impl<R, S: Side> Iterator for Rewindable<'_, R, S>
where
    R: Reducer<Value<'static>: Select<S, Value: DeserializeOwned>>,
{
    type Item = Selected<'static, R, S>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.values.decode_next(true)
    }
}
