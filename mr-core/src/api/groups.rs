//! Groups merged records by key for a reducer. Records are passed in batches, so that the merge and
//! the reducer each run in a tight loop.

use crate::{Buffer, Error, Result};

/// Supplies a [`GroupCursor`] with batches of sorted records.
pub trait MergedRecordSource {
    /// Replaces `bytes` and `records` with the next batch, which is empty at the end.
    fn fill(&mut self, bytes: &mut Buffer, records: &mut Vec<MergedRecord>) -> Result;
}

impl<S: MergedRecordSource + ?Sized> MergedRecordSource for &mut S {
    #[inline]
    fn fill(&mut self, bytes: &mut Buffer, records: &mut Vec<MergedRecord>) -> Result {
        S::fill(self, bytes, records)
    }
}

/// The offsets of a record in its batch.
#[derive(Clone, Copy)]
pub struct MergedRecord {
    /// Start of the key.
    pub key: u32,
    /// Start of the value, which is the end of the key.
    pub value: u32,
    /// End of the value.
    pub end: u32,
    /// Whether the key differs from that of the previous record.
    pub starts_group: bool,
}

/// A cursor over keys and their values. An error ends iteration, and [`check`](Self::check) returns
/// it.
#[derive(Default)]
pub struct GroupCursor {
    bytes: Buffer,
    records: Vec<MergedRecord>,
    next: usize,
    /// True until [`keys_ahead`](Self::keys_ahead) has returned the keys of this batch.
    is_new_batch: bool,
    decode_buffer: Buffer,
    error: Option<Error>,
}

impl GroupCursor {
    /// Skips the rest of the current group, and copies the next group's key to `key`. Returns false
    /// at the end.
    #[inline(always)]
    pub fn next_key(&mut self, source: &mut dyn MergedRecordSource, key: &mut Buffer) -> bool {
        key.clear();
        while self.next < self.records.len() || self.refill(source) {
            let record = &mut self.records[self.next];
            if record.starts_group {
                // Clear the flag so that `next_value` stops only at the start of the next group.
                record.starts_group = false;
                let len = (record.value - record.key) as usize;
                key.append_prefix(&self.bytes.padded()[record.key as usize..], len);
                return true;
            }
            self.next += 1;
        }
        false
    }

    /// Decodes the group's next value. `decode` receives padded bytes that start at the value, the
    /// value's length, and a reusable buffer.
    #[inline(always)]
    pub fn next_value<'a, V>(
        &'a mut self,
        source: &mut dyn MergedRecordSource,
        decode: impl FnOnce(&'a [u8], usize, &'a mut Buffer) -> Result<V>,
    ) -> Option<V> {
        if self.next >= self.records.len() && !self.refill(source) {
            return None;
        }
        let record = self.records.get(self.next).filter(|record| !record.starts_group)?;
        self.next += 1;
        let bytes = &self.bytes.padded()[record.value as usize..];
        let len = (record.end - record.value) as usize;
        let store_error = |error| {
            self.records.clear();
            self.error = Some(error);
        };
        decode(bytes, len, &mut self.decode_buffer).map_err(store_error).ok()
    }

    /// Steps back to the value that [`next_value`](Self::next_value) has just returned.
    #[inline]
    pub(super) fn unread_value(&mut self) {
        self.next -= 1;
    }

    /// Ends iteration with `error`, unless an earlier error has.
    #[cold]
    pub(super) fn set_error(&mut self, error: Error) {
        self.records.clear();
        self.error.get_or_insert(error);
    }

    /// The keys of the batch's remaining groups, for prefetching; `Some` only once per batch.
    #[inline]
    pub fn keys_ahead(&mut self) -> Option<impl Iterator<Item = &[u8]> + Clone> {
        std::mem::take(&mut self.is_new_batch).then(|| {
            let first_records = self.records.iter().filter(|record| record.starts_group);
            first_records.map(|record| &self.bytes[record.key as usize..record.value as usize])
        })
    }

    /// Returns the error that ended iteration, if any.
    #[inline]
    pub fn check(&self) -> Result {
        self.error.as_ref().map_or(Ok(()), |error| Err(error.clone()))
    }

    #[inline(never)]
    fn refill(&mut self, source: &mut dyn MergedRecordSource) -> bool {
        (self.next, self.is_new_batch) = (0, true);
        if self.error.is_none() {
            self.error = source.fill(&mut self.bytes, &mut self.records).err();
        }
        if self.error.is_some() {
            self.records.clear();
        }
        !self.records.is_empty()
    }
}
