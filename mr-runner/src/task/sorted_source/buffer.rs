//! Collects the pairs that a mapper emits for a sorted run, in the layout of a spill's block.

use std::cmp::Ordering;

use mr_core::{Buffer, Result, value};
use serde::Serialize;

use crate::shuffle::partitioner::StagedRecord;
use crate::shuffle::record::{KeyPrefix, MAX_HEADER_LEN, Order, RecordSpan, write_record_header};
use crate::shuffle::sort_buffer::{create_record_limit_error, encode_value};

const SHORT_HEADER_LEN: usize = 2;

/// The records of a run that have not been passed to the merge.
pub struct RunBuffer {
    pub records: Buffer,
    /// The offset of the last record.
    last_start: usize,
    order: Order,
    value_encoder: value::Encoder,
    /// The maximum length of an encoded key and value.
    pub record_limit: usize,
}

impl RunBuffer {
    pub fn new(order: Order, value_encoder: value::Encoder, record_limit: usize) -> Self {
        Self { records: Buffer::default(), last_start: 0, order, value_encoder, record_limit }
    }

    /// Appends `value` with the key that `write_key` encodes.
    #[inline(always)]
    pub fn push(
        &mut self,
        write_key: impl FnOnce(&mut Buffer) -> Result,
        value: &impl Serialize,
    ) -> Result {
        let start = self.records.len();
        self.records.room(SHORT_HEADER_LEN);
        self.records.advance(SHORT_HEADER_LEN);
        let result = write_key(&mut self.records).and_then(
            #[inline(always)]
            |()| {
                let key_end = self.records.len();
                encode_value(self.order, &mut self.value_encoder, value, &mut self.records)?;
                let (key_len, value_len) =
                    (key_end - start - SHORT_HEADER_LEN, self.records.len() - key_end);
                let mut header = [0; MAX_HEADER_LEN];
                if write_record_header(&mut header, key_len, value_len) > SHORT_HEADER_LEN {
                    return self.insert_long_header(start, header);
                }
                self.records[start..][..SHORT_HEADER_LEN]
                    .copy_from_slice(&header[..SHORT_HEADER_LEN]);
                Ok(())
            },
        );
        // A mapper may ignore the error and continue, so remove the partial record.
        result.inspect_err(|_| self.records.truncate(start)).map(|()| self.last_start = start)
    }

    /// Replaces the space for a short header at `start`.
    #[inline(never)]
    fn insert_long_header(&mut self, start: usize, header: [u8; MAX_HEADER_LEN]) -> Result {
        let body = start + SHORT_HEADER_LEN..self.records.len();
        if body.len() > self.record_limit {
            return Err(create_record_limit_error(body.len(), self.record_limit));
        }
        self.records.append(&header[SHORT_HEADER_LEN..]);
        self.records.copy_within(body, start + MAX_HEADER_LEN);
        self.records[start..][..MAX_HEADER_LEN].copy_from_slice(&header);
        Ok(())
    }

    /// Whether [`take_block`](Self::take_block) would return any record before the run's end.
    pub fn has_block(&self) -> bool {
        !self.records.is_empty()
            && (self.order == Order::Keys || self.get_key(0) != self.get_key(self.last_start))
    }

    /// Moves the records to `block`. In a secondary sort, those of the last key remain unless
    /// `is_last`, because further values of it may sort before them.
    pub fn take_block(&mut self, block: &mut Buffer, is_last: bool) {
        let mut end = self.records.len();
        if self.order == Order::KeysAndValues && !is_last {
            let last_key = self.get_key(self.last_start);
            let others = iter_records(&self.records)
                .filter(|it| self.records[it.key..it.value] != *last_key);
            end = others.last().map_or(0, |record| record.end);
        }
        std::mem::swap(&mut self.records, block);
        self.records.clear();
        self.records.append(&block[end..]);
        self.last_start = self.last_start.saturating_sub(end);
        block.truncate(end);
    }

    fn get_key(&self, start: usize) -> &[u8] {
        RecordSpan::at(&self.records, start).sort_key(&self.records, Order::Keys)
    }
}

#[inline]
fn iter_records(block: &[u8]) -> impl Iterator<Item = RecordSpan> {
    let find_record = |start: usize| (start < block.len()).then(|| RecordSpan::at(block, start));
    std::iter::successors(find_record(0), move |record| find_record(record.end))
}

/// Sorts `block` stably, unless it is in order, and replaces `groups` with the first record of each
/// key. Returns the last record. `block` must not be empty.
///
/// A mapper may reorder the records of one batch, as a grouping by dictionary codes does.
pub fn sort_block(block: &mut Buffer, order: Order, groups: &mut Vec<StagedRecord>) -> RecordSpan {
    loop {
        if let Some(last) = list_groups(block, order, groups) {
            return last;
        }
        let mut records = Vec::from_iter(iter_records(block));
        let get_key = |record: &RecordSpan| record.sort_key(block, Order::Keys);
        records.sort_by_key(get_key);
        if order == Order::KeysAndValues {
            for group in records.chunk_by_mut(|a, b| get_key(a) == get_key(b)) {
                group.sort_by_key(|record| &block[record.value..record.end]);
            }
        }
        let mut sorted = Buffer::default();
        sorted.room(block.len());
        records.iter().for_each(|record| sorted.append(&block[record.start()..record.end]));
        *block = sorted;
    }
}

/// Like [`sort_block`], but returns `None` at the first record that is out of order.
fn list_groups(block: &Buffer, order: Order, groups: &mut Vec<StagedRecord>) -> Option<RecordSpan> {
    const PREFIX_BYTES: usize = size_of::<u128>();
    let padded = block.padded();
    let load_prefix = |record: RecordSpan| KeyPrefix::of(padded, record.key..record.value).bits();
    let describe_group = |RecordSpan { key, value, end }| StagedRecord {
        start: key,
        key_end: value,
        end,
        partition: 0,
    };
    let mut previous = RecordSpan::at(padded, 0);
    let mut previous_prefix = load_prefix(previous);
    groups.clear();
    groups.push(describe_group(previous));
    while previous.end < block.len() {
        let record = RecordSpan::at(padded, previous.end);
        let prefix = load_prefix(record);
        let mut ordering = previous_prefix.cmp(&prefix);
        if record.value - record.key > PREFIX_BYTES && ordering.is_eq() {
            ordering = padded[previous.key..previous.value].cmp(&padded[record.key..record.value]);
        }
        if ordering == Ordering::Greater
            || order == Order::KeysAndValues
                && previous.sort_key(padded, order) > record.sort_key(padded, order)
        {
            return None;
        }
        // Whether a key repeats is unpredictable, so this does not branch on it.
        groups.push(describe_group(record));
        groups.truncate(groups.len() - usize::from(ordering.is_eq()));
        (previous, previous_prefix) = (record, prefix);
    }
    Some(previous)
}
