//! The sort buffer, which collects a task's key-value pairs and spills them as sorted runs.

pub(crate) mod arena;
pub(crate) mod bit_extraction;
pub(crate) mod memory_sorter;
pub(crate) mod radix_sort;

use bytesize::ByteSize;
use mr_core::simd::dispatch_x86_64_v3;
use mr_core::{Buffer, Error, Result, Setting, key, message, value};
use serde::Serialize;

use self::arena::Arena;
use super::partitioner::{Partitioning, StagedRecord};
use super::record::Order;
use super::spill::Spilled;
use super::spill::writer::Spiller;
use crate::memory::budget::get_encoded_record_limit;

/// Records are staged up to this many bytes before they are partitioned. Reading a key right after
/// writing it would stall on store forwarding, and a batch overlaps the arena's cache misses.
const MAX_STAGED_BYTES: usize = 4 << 10;
const MAX_STAGED_RECORDS: usize = 128;

/// The partitioning and sort order of a shuffle.
pub struct ShuffleSpec<'t> {
    pub partition_count: usize,
    pub partitioning: Partitioning<'t>,
    pub order: Order,
}

pub struct SortBuffer<'t> {
    spec: ShuffleSpec<'t>,
    pub record_limit: usize,
    pub value_encoder: value::Encoder,
    spiller: Spiller,
    staged: Buffer,
    records: Vec<StagedRecord>,
    arena: Arena,
    spilled: Spilled,
    status: Result,
}

impl<'t> SortBuffer<'t> {
    pub fn new(
        spec: ShuffleSpec<'t>,
        memory: usize,
        record_limit: usize,
        spiller: Spiller,
    ) -> Result<Self> {
        let record_limit = get_encoded_record_limit(record_limit);
        Ok(Self {
            arena: Arena::new(memory, record_limit, spec.partition_count)?,
            spilled: Spilled { sizes: vec![0; spec.partition_count], ..Spilled::default() },
            spec,
            record_limit,
            value_encoder: value::Encoder::default(),
            spiller,
            staged: Buffer::default(),
            records: Vec::with_capacity(MAX_STAGED_RECORDS),
            status: Ok(()),
        })
    }

    /// Appends `value` with the key that `write_key` encodes.
    #[inline(always)]
    pub fn push(
        &mut self,
        write_key: impl FnOnce(&mut Buffer) -> Result,
        value: &impl Serialize,
    ) -> Result {
        let start = self.staged.len();
        let key_end = write_key(&mut self.staged).and_then(
            #[inline(always)]
            |()| {
                let key_end = self.staged.len();
                encode_value(self.spec.order, &mut self.value_encoder, value, &mut self.staged)?;
                Ok(key_end)
            },
        );
        // A mapper may ignore the error and continue, so remove the partial record.
        let key_end = key_end.inspect_err(|_| self.staged.truncate(start))?;
        self.records.push(StagedRecord { start, key_end, end: self.staged.len(), partition: 0 });
        if self.records.len() >= MAX_STAGED_RECORDS || self.staged.len() >= MAX_STAGED_BYTES {
            return self.flush_staged();
        }
        Ok(())
    }

    /// Appends `value` with the encoded key `source[..len]`.
    #[inline(always)]
    pub fn push_encoded(&mut self, source: &[u8], len: usize, value: &impl Serialize) -> Result {
        self.push(
            #[inline(always)]
            |staged| {
                staged.append_prefix(source, len);
                Ok(())
            },
            value,
        )
    }

    /// Makes every later flush return `error`.
    pub fn poison(&mut self, error: &Error) {
        self.status = Err(error.clone());
    }

    /// Spills the remaining records and returns all spills.
    pub fn finish(&mut self) -> Result<Spilled> {
        self.flush_staged()?;
        if !self.arena.is_empty() {
            self.spill()?;
        }
        Ok(std::mem::take(&mut self.spilled))
    }

    /// Moves the staged records to the arena. An error loses records, so it is stored and returned
    /// by every later flush: a mapper that ignores it cannot commit.
    fn flush_staged(&mut self) -> Result {
        if self.status.is_ok() {
            self.status = dispatch_x86_64_v3(
                #[inline(always)]
                |_| self.partition_staged(),
            );
        }
        self.staged.clear();
        self.records.clear();
        self.status.clone()
    }

    #[inline(always)]
    fn partition_staged(&mut self) -> Result {
        let ShuffleSpec { partition_count, partitioning, .. } = &mut self.spec;
        partitioning.assign(self.staged.padded(), &mut self.records, *partition_count)?;
        for index in 0..self.records.len() {
            let StagedRecord { start, key_end, end, partition } = self.records[index];
            let (key_len, len) = (key_end - start, end - start);
            if len > self.record_limit {
                return Err(self.record_limit_error(len));
            }
            while !self.arena.push(partition, &self.staged.padded()[start..], key_len, len) {
                self.spill()?;
            }
        }
        self.spilled.records += self.records.len() as u64;
        Ok(())
    }

    #[cold]
    fn spill(&mut self) -> Result {
        let mut writer = self.spiller.create()?;
        self.arena.drain(self.spec.order, &mut writer, &mut self.spilled.sizes)?;
        self.spilled.spills.push(writer.finish()?);
        Ok(())
    }

    #[cold]
    pub fn record_limit_error(&self, len: usize) -> Error {
        create_record_limit_error(len, self.record_limit)
    }
}

/// Appends `value` in the encoding that a shuffle with `order` needs.
#[inline(always)]
pub fn encode_value(
    order: Order,
    encoder: &mut value::Encoder,
    value: &impl Serialize,
    out: &mut Buffer,
) -> Result {
    match order {
        Order::Keys => encoder.encode(value, out),
        Order::KeysAndValues => key::encode(value, out),
    }
}

#[cold]
pub fn create_record_limit_error(len: usize, limit: usize) -> Error {
    let (len, limit) = (ByteSize(len as u64), ByteSize(limit as u64));
    Error::new(message!(
        "encoded key and value of {len} exceed the record limit of {limit}: raise {}",
        Setting::Memory
    ))
}
