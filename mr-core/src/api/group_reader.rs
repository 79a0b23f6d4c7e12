//! The state behind [`Values`](crate::Values): a cursor that up to two streams share, and a buffer
//! for the values that each of them has yet to read, or will read again.

use std::cell::RefCell;

use super::cogroup::{Left, Side, read_side_index};
use super::groups::{GroupCursor, MergedRecordSource};
use crate::{Buffer, Result};

/// The position of a value in one list of a [`ValueStore`]. The default is that of the first value.
#[derive(Clone, Copy, Debug, Default)]
pub struct StorePosition {
    /// Identifies the value's block.
    pub block: u64,
    /// The value's offset in its block.
    pub offset: usize,
}

/// The memory of a [`ValueStore`], in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct ValueBufferLimits {
    /// The size at which a list's values in memory are spilled as a block.
    pub block_bytes: usize,
    /// The sum by which the longest values of both lists may exceed `block_bytes`.
    pub spare_bytes: usize,
}

/// Two append-only lists of encoded values, which may exceed memory.
pub trait ValueStore: Send {
    /// Removes the values of `list`.
    fn clear(&mut self, list: usize);

    /// Appends `value` to `list`, and returns the position after it.
    fn push(&mut self, list: usize, value: &[u8]) -> Result<StorePosition>;

    /// Returns the value of `list` at `position`, and advances `position`.
    fn read(&mut self, list: usize, position: &mut StorePosition) -> Result<&[u8]>;

    /// Deletes the store's files.
    fn remove_files(&mut self) -> Result;
}

/// The allocations of a [`GroupReader`], which the next one reuses.
pub struct GroupBuffers {
    copies: [ValueCopy; 2],
    store: Box<dyn ValueStore>,
}

impl GroupBuffers {
    /// Creates buffers that keep values in `store`.
    pub fn new(store: Box<dyn ValueStore>) -> Self {
        Self { copies: Default::default(), store }
    }

    /// Deletes the store's files.
    pub fn remove_files(mut self) -> Result {
        self.store.remove_files()
    }
}

/// Reads the groups of `S`, a [`MergedRecordSource`].
pub struct GroupReader<S: ?Sized> {
    pub(super) copies: [ValueCopy; 2],
    pub(super) shared: RefCell<SharedCursor<S>>,
}

/// A stream's current value. It is a copy, so it stays valid while the other stream advances.
#[derive(Default)]
pub(super) struct ValueCopy {
    pub bytes: Buffer,
    pub decode_buffer: Buffer,
}

pub(super) struct SharedCursor<S: ?Sized> {
    pub cursor: GroupCursor,
    pub lists: [ListState; 2],
    store: Box<dyn ValueStore>,
    is_left_first: bool,
    pub source: S,
}

/// The state of one list of the store, for the current group.
#[derive(Clone, Copy, Default)]
pub(super) struct ListState {
    value_count: u64,
    /// Whether the list's stream was dropped, so that its values need no buffering.
    pub is_closed: bool,
}

/// A stream's position among the buffered values of its side.
#[derive(Clone, Copy, Default)]
pub(super) struct StreamPosition {
    value_index: u64,
    store: StorePosition,
}

impl<S: MergedRecordSource> GroupReader<S> {
    /// Creates a reader before the first group. `is_left_first` says that in a cogroup, no left
    /// value follows a right value of its key.
    pub fn new(
        source: S,
        GroupBuffers { copies, store }: GroupBuffers,
        is_left_first: bool,
    ) -> Self {
        let (cursor, lists) = Default::default();
        Self { copies, shared: SharedCursor { cursor, lists, store, is_left_first, source }.into() }
    }

    /// Skips the rest of the current group, and copies the next group's key to `key`. Returns false
    /// at the end.
    #[inline(always)]
    pub fn next_key(&mut self, key: &mut Buffer) -> bool {
        let SharedCursor { cursor, source, .. } = self.shared.get_mut();
        cursor.next_key(source, key)
    }

    /// Returns the error that ended iteration, if any.
    #[inline]
    pub fn check(&mut self) -> Result {
        self.shared.get_mut().cursor.check()
    }

    /// Returns the error that ended iteration, or else the buffers.
    pub fn finish(mut self) -> Result<GroupBuffers> {
        self.check()?;
        Ok(GroupBuffers { copies: self.copies, store: self.shared.into_inner().store })
    }
}

impl SharedCursor<dyn MergedRecordSource + '_> {
    /// Copies the next value of the side `S` to `copy`, and buffers it if `is_rewindable`. Returns
    /// false at the end of the side. The other side's values before it are buffered.
    #[inline(always)]
    pub fn read_value<S: Side>(
        &mut self,
        position: &mut StreamPosition,
        is_rewindable: bool,
        is_sorted: bool,
        copy: &mut Buffer,
    ) -> Result<bool> {
        let own_list = S::INDEX.unwrap_or(0);
        copy.clear();
        if position.value_index < self.lists[own_list].value_count {
            self.cursor.check()?;
            copy.append(self.store.read(own_list, &mut position.store)?);
            position.value_index += 1;
            return Ok(true);
        }
        while let Some((padded, len)) =
            self.cursor.next_value(&mut self.source, |padded, len, _| Ok((padded, len)))
        {
            let value = &padded[..len];
            let list = if S::INDEX.is_some() { read_side_index(value, is_sorted)? } else { 0 };
            let state = &mut self.lists[list];
            if list == own_list {
                copy.append_prefix(padded, len);
                if is_rewindable {
                    *position = state.push_value(&mut *self.store, list, value)?;
                }
                return Ok(true);
            } else if S::INDEX == Left::INDEX && (is_sorted || self.is_left_first) {
                self.cursor.unread_value();
                break;
            } else if !state.is_closed {
                state.push_value(&mut *self.store, list, value)?;
            }
        }
        Ok(false)
    }
}

impl ListState {
    /// Appends `value` to `list`, and returns the position after it.
    #[inline]
    fn push_value(
        &mut self,
        store: &mut dyn ValueStore,
        list: usize,
        value: &[u8],
    ) -> Result<StreamPosition> {
        if self.value_count == 0 {
            store.clear(list);
        }
        let store = store.push(list, value)?;
        self.value_count += 1;
        Ok(StreamPosition { value_index: self.value_count, store })
    }
}
