//! Runs a stage's reducer in the task that produces all values of a key, without a shuffle.

use mr_core::groups::{MergedRecord, MergedRecordSource};
use mr_core::key::Encoded;
use mr_core::{Buffer, Output, Result, Task, key, value};
use serde::Serialize;

use crate::shuffle::record::Order;
use crate::shuffle::sort_buffer::SortBuffer;
use crate::sys::panics;
use crate::task::chained_stage::ChainedStage;
use crate::task::reduce::{GroupReducer, add_key_context};

/// Finished groups are reduced once they have this many bytes. A batch stays in the CPU cache.
const MIN_BATCH_BYTES: usize = 32 << 10;

/// Buffers groups of encoded values, and passes them to a reducer in batches. A group that exceeds
/// the buffer is sent to the stage's shuffle instead, so its size is unlimited.
pub struct ColocatedReducer<'s> {
    /// The size at which a combiner's accumulator is added to its group.
    pub(crate) max_accumulator_bytes: usize,
    max_group_bytes: usize,
    reducer: Box<dyn GroupReducer + 's>,
    order: Order,
    value_encoder: value::Encoder,
    batch: GroupBatch,
    /// The encoded key of the open group.
    key: Buffer,
    /// The index in `batch` of the open group's first record, and the batch's size before it.
    first_record: usize,
    preceding_bytes: usize,
    /// Whether the open group has been sent to the shuffle.
    is_shuffled: bool,
    /// The reducer's first error. It is deferred, because the caller would add the wrong key to it.
    status: Result,
}

/// Records in the layout of a merge's batch.
#[derive(Default)]
struct GroupBatch {
    bytes: Buffer,
    records: Vec<MergedRecord>,
}

impl GroupBatch {
    #[inline]
    fn count_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.records[..])
    }
}

impl MergedRecordSource for GroupBatch {
    fn fill(&mut self, bytes: &mut Buffer, records: &mut Vec<MergedRecord>) -> Result {
        bytes.clear();
        bytes.append(&self.bytes);
        self.bytes.clear();
        records.clear();
        records.append(&mut self.records);
        Ok(())
    }
}

impl<'s> ColocatedReducer<'s> {
    pub(crate) fn start(
        stage: &'s ChainedStage,
        task: &Task,
        max_group_bytes: usize,
        record_limit: usize,
    ) -> Result<Self> {
        Ok(Self {
            // The accumulator must fit a shuffle record, in case its group is sent there.
            max_accumulator_bytes: max_group_bytes.min(record_limit) / 8,
            max_group_bytes,
            reducer: stage.reducer.start_reducer(task)?,
            order: stage.order,
            value_encoder: stage.value_encoder.clone(),
            batch: GroupBatch::default(),
            key: Buffer::default(),
            first_record: 0,
            preceding_bytes: 0,
            is_shuffled: false,
            status: Ok(()),
        })
    }

    #[inline]
    pub(crate) fn open_group(&mut self, key: &impl Serialize) -> Result {
        self.first_record = self.batch.records.len();
        (self.preceding_bytes, self.is_shuffled) = (self.batch.count_bytes(), false);
        self.key.clear();
        key::encode(key, &mut self.key)
    }

    /// Adds `value` to the open group. `shuffle` receives the group if it is too large.
    #[inline(always)]
    pub(crate) fn add_value(&mut self, value: &impl Serialize, shuffle: &mut SortBuffer) -> Result {
        if self.is_shuffled {
            return shuffle.push_encoded(self.key.padded(), self.key.len(), value);
        }
        let GroupBatch { bytes, records } = &mut self.batch;
        let key = bytes.len() as u32;
        // Only the key of a group's first record is read, but sorting may make any record the first.
        if records.len() == self.first_record || self.order == Order::KeysAndValues {
            bytes.append_prefix(self.key.padded(), self.key.len());
        }
        let start = bytes.len() as u32;
        match self.order {
            Order::Keys => self.value_encoder.encode(value, bytes)?,
            Order::KeysAndValues => key::encode(value, bytes)?,
        }
        records.push(MergedRecord {
            key,
            value: start,
            end: bytes.len() as u32,
            starts_group: false,
        });
        if self.batch.count_bytes() - self.preceding_bytes > self.max_group_bytes {
            return self.shuffle_group(shuffle);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn close_group(&mut self, output: &mut Output) {
        let GroupBatch { bytes, records } = &mut self.batch;
        let group = &mut records[self.first_record..];
        if self.order == Order::KeysAndValues {
            group.sort_unstable_by_key(|record| &bytes[record.value as usize..record.end as usize]);
        }
        if let Some(first) = group.first_mut() {
            first.starts_group = true;
        }
        if self.batch.count_bytes() >= MIN_BATCH_BYTES {
            self.reduce_batch(output);
        }
    }

    /// Reduces the remaining groups, and returns the reducer's first error.
    pub(crate) fn finish(mut self, output: &mut Output) -> Result {
        self.reduce_batch(output);
        self.status.and_then(|()| self.reducer.finish(output))
    }

    #[cold]
    fn shuffle_group(&mut self, shuffle: &mut SortBuffer) -> Result {
        let (GroupBatch { bytes, records }, key) = (&mut self.batch, &self.key);
        let start = records[self.first_record].key as usize;
        self.is_shuffled = true;
        for record in records.drain(self.first_record..) {
            // Each order has a type whose encoding is its own bytes.
            let value = &bytes[record.value as usize..record.end as usize];
            match self.order {
                Order::Keys => shuffle.push_encoded(key.padded(), key.len(), &value)?,
                Order::KeysAndValues => {
                    shuffle.push_encoded(key.padded(), key.len(), &Encoded(value))?
                }
            }
        }
        bytes.truncate(start);
        Ok(())
    }

    #[inline(never)]
    fn reduce_batch(&mut self, output: &mut Output) {
        let Self { reducer, batch, key, status, .. } = self;
        if status.is_ok() {
            let result = panics::catch(|| reducer.reduce_groups(batch, key, output));
            *status = result.map_err(|error| add_key_context(error, key));
        }
        batch.bytes.clear();
        batch.records.clear();
    }
}
