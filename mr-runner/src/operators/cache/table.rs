//! Cached tables. A job builds one: its shuffle groups the values, and each reducer writes a shard.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use bytesize::ByteSize;
use mr_core::key::{self, Encoded};
use mr_core::{
    Buffer, Counters, Error, Mapper, Output, Record, Reducer, Result, SideOutput, Task, Values,
    value,
};
use mr_distcache::{ChecksumCheck, Entry, Member, ShardWriter, ShardedTable, shard_of};
use serde::Deserialize;

use crate::checkpoint::commit_record::SideOutputs;
use crate::driver::Driver;
use crate::driver::intermediates::ResultHandle;
use crate::memory::pool::MemoryReservation;
use crate::plan::input::Input;
use crate::plan::record_type::RecordType;
use crate::sink::part::Part;
use crate::storage::MAX_REQUEST_THREADS;
use crate::sys::threads::map_in_parallel;
use crate::task::job::Job;

/// Below this many bytes, verifying checksums takes less time than starting a thread.
const MIN_CHECKSUM_BYTES_PER_THREAD: u64 = 4 << 20;
/// The side-output counter of the table's size in bytes.
const TABLE_BYTES: &str = "table_bytes";
/// The side-output counters of the table's keys and values.
const TABLE_KEYS: &str = "keys";
const TABLE_VALUES: &str = "values";
/// The side-output counter of the shards that were not completed, for lack of memory.
const OVERSIZED_SHARDS: &str = "oversized_shards";
/// At this size, a shard's index is built within the CPU cache, and its file is mostly huge pages.
const TARGET_SHARD_BYTES: u64 = 8 << 20;
const MAX_SHARDS: u64 = 4096;

/// A read-only hash table of the pairs that the mapper `M` emitted. All threads and processes of a
/// machine share one copy, which counts against the memory budget until it is dropped. It is built
/// once, however many jobs borrow it, and its files are deleted after it is dropped.
pub struct CachedTable<'r, M> {
    table: MappedTable<'r>,
    mapper: PhantomData<fn() -> M>,
}

impl<M: Mapper> CachedTable<'_, M> {
    /// The values of a key, in input order. Their text is borrowed from the table.
    #[inline]
    pub fn get<'t>(
        &'t self,
        key: M::Key<'_>,
    ) -> Result<impl Iterator<Item = Result<M::Value<'t>>> + use<'t, M>>
    where
        M::Value<'t>: Deserialize<'t>,
    {
        thread_local!(static ENCODED: RefCell<Buffer> = RefCell::default());
        self.table.handle.record_read()?;
        ENCODED.with_borrow_mut(|encoded| {
            encoded.clear();
            key::encode(&key, encoded)?;
            Ok(self.table.get(encoded).map(value::decode))
        })
    }

    /// The first value of a key.
    #[inline]
    pub fn first<'t>(&'t self, key: M::Key<'_>) -> Result<Option<M::Value<'t>>>
    where
        M::Value<'t>: Deserialize<'t>,
    {
        self.get(key)?.next().transpose()
    }

    /// The number of distinct keys.
    pub fn keys(&self) -> u64 {
        self.table.key_count
    }
}

/// Implements [`Run::cache_table`](crate::Run::cache_table).
pub fn cache_table<'r, M: for<'a> Mapper<Value<'a>: Deserialize<'a>>>(
    driver: &'r Driver,
    name: &str,
    input: Input,
    mapper: M,
) -> Result<CachedTable<'r, M>> {
    let encoder =
        value::Encoder::new::<M::Value<'_>>(|bytes| value::decode::<M::Value<'_>>(bytes).is_ok());
    match build_cached_table(driver, name, input, mapper, encoder)? {
        TableBuildResult { table: Some(table), .. } => {
            Ok(CachedTable { table, mapper: PhantomData })
        }
        TableBuildResult { bytes, .. } => {
            Err(create_cache_size_error(driver, &format!("the table {name}"), bytes))
        }
    }
}

pub fn create_cache_size_error(driver: &Driver, subject: &str, bytes: u64) -> Error {
    let (bytes, free) = (ByteSize(bytes), ByteSize(driver.context.pool.get_unreserved_bytes()));
    Error::new(mr_core::message!(
        "{subject} takes {bytes} in memory, too much to cache with {free} of the budget free: \
         raise {}",
        mr_core::Setting::Memory
    ))
}

/// A memory-mapped table of encoded keys and values, with its memory reservation.
pub struct MappedTable<'r> {
    /// Empty if a replay passes a table that is deleted.
    table: ShardedTable,
    pub key_count: u64,
    pub value_count: u64,
    pub handle: Arc<ResultHandle>,
    _memory: MemoryReservation<'r>,
}

impl Deref for MappedTable<'_> {
    type Target = ShardedTable;

    #[inline]
    fn deref(&self) -> &ShardedTable {
        &self.table
    }
}

pub struct TableBuildResult<'r> {
    /// `None` if it does not fit in the budget.
    pub table: Option<MappedTable<'r>>,
    pub bytes: u64,
    /// The counters of the tasks' side outputs.
    pub counters: Counters,
}

pub fn build_cached_table<'r, M: Mapper>(
    driver: &'r Driver,
    name: &str,
    input: Input,
    mapper: M,
    encoder: value::Encoder,
) -> Result<TableBuildResult<'r>> {
    let shape = input.shape.unwrap_or_else(M::In::shape);
    #[expect(clippy::redundant_closure, reason = "it must be generic over the lifetime")]
    let record_type = RecordType::new::<M::In<'_>>(|row| M::In::check_row(row));
    let input = input.with_record_type(Some(record_type)).with_shape(shape);
    let (decoded, shard_count, available_bytes) = driver.remember(|| {
        input.check_record_type(shape, driver.context.options().max_bad_records)?;
        let (bytes, available_bytes) =
            (input.estimate_decoded_bytes()?, driver.context.pool.get_unreserved_bytes());
        let threads = driver.context.pool.compute_driver_budget()?.threads as u64;
        // The index of a shard with short rows is many times larger than the rows.
        let min_shard_count =
            bytes.div_ceil((available_bytes / (32 * threads)).clamp(1, TARGET_SHARD_BYTES));
        Ok((
            bytes,
            min_shard_count.max(bytes.div_ceil(1 << 20).min(threads)).clamp(1, MAX_SHARDS),
            available_bytes,
        ))
    })?;
    let writer = Some(Box::new(ShardWriter::new(decoded)));
    let writer = ShardReducer {
        writer,
        keys: 0,
        value_count: 0,
        bytes: 0,
        max_key_count: 0,
        available_bytes,
        side_output: SideOutput::default(),
    };
    let job = Job::new(writer).map_untyped(input, mapper).name(format!("cache {name}"));
    let job = job
        .set_value_encoder(encoder)
        .partitioner(|key: Encoded, shard_count| shard_of(key.0, shard_count));
    let (outputs, handle) =
        driver.run_side_output_job(job.reducers(shard_count as usize).reserve_memory(0.5))?;

    let bytes = outputs.counters.get(TABLE_BYTES);
    let fits = driver.remember(|| {
        Ok(outputs.counters.get(OVERSIZED_SHARDS) == 0 && driver.context.pool.can_reserve(bytes))
    })?;
    let table = fits.then(|| map_table(driver, &outputs, handle)).transpose()?;
    Ok(TableBuildResult { table, bytes, counters: outputs.counters })
}

/// Copies the shards in `outputs` to this machine's cache, and maps them.
fn map_table<'r>(
    driver: &'r Driver,
    outputs: &SideOutputs,
    handle: Arc<ResultHandle>,
) -> Result<MappedTable<'r>> {
    let (storage, files) =
        (driver.context.storage(), Vec::from_iter(outputs.files.iter().enumerate()));
    let thread_count = if driver.context.scratch.is_remote() { MAX_REQUEST_THREADS } else { 1 };
    let members = map_in_parallel(thread_count, &files, |(index, Part { path, bytes, .. })| {
        let read = |buffer: &mut [u8], offset| storage.read_range(path, buffer, offset);
        Member::shard(index.to_string().as_ref(), path, *bytes, read)
    })?;
    let entry = Entry { name: handle.name.clone(), members };
    let table = if handle.is_deleted {
        // A worker's machine may have a copy from an earlier step.
        driver.open_cache().remove_entries(&entry.name)?;
        ShardedTable::default()
    } else {
        let max_threads = 1 + (entry.bytes() / MIN_CHECKSUM_BYTES_PER_THREAD) as usize;
        let threads = max_threads.min(driver.context.pool.compute_driver_budget()?.threads);
        let run_checks = |checks: &[ChecksumCheck]| {
            map_in_parallel(threads, checks, ChecksumCheck::run).map(drop)
        };
        driver.open_cache().localize_with(&entry, run_checks)?.into_table()?
    };
    Ok(MappedTable {
        table,
        key_count: outputs.counters.get(TABLE_KEYS),
        value_count: outputs.counters.get(TABLE_VALUES),
        handle,
        _memory: driver.context.pool.reserve(entry.bytes()),
    })
}

#[derive(Clone)]
struct ShardReducer {
    /// `None` once the shard exceeds a limit, after which only its size is computed.
    writer: Option<Box<ShardWriter>>,
    keys: usize,
    value_count: u64,
    bytes: u64,
    max_key_count: usize,
    available_bytes: u64,
    side_output: SideOutput,
}

impl Reducer for ShardReducer {
    type Key<'a> = Encoded<'a>;
    type Value<'a> = &'a [u8];

    fn start(&mut self, task: &Task) -> Result {
        self.side_output = task.side_output.clone();
        self.max_key_count = task.memory.max(ShardWriter::MEMORY) / ShardWriter::MEMORY_PER_KEY;
        Ok(())
    }

    #[inline]
    fn reduce(&mut self, key: Encoded, mut values: Values<Self>, _: &mut Output) -> Result {
        self.keys += 1;
        self.bytes += (key.0.len() + ShardWriter::BYTES_PER_KEY) as u64;
        if self.keys > self.max_key_count || self.bytes > self.available_bytes {
            self.writer = None;
        }
        if let Some(writer) = &mut self.writer {
            writer.key(key.0);
        }
        while let Some(value) = Values::next(&mut values) {
            self.value_count += 1;
            self.bytes += value.len() as u64 + 1;
            if let Some(writer) = &mut self.writer {
                writer.value(value, |bytes| self.side_output.get_sink()?.append(bytes))?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Output) -> Result {
        let sink = self.side_output.get_sink()?;
        sink.add_count(TABLE_BYTES, self.bytes);
        sink.add_count(TABLE_KEYS, self.keys as u64);
        sink.add_count(TABLE_VALUES, self.value_count);
        match self.writer.take() {
            Some(writer) => writer.finish(|bytes| sink.append(bytes))?,
            None => sink.add_count(OVERSIZED_SHARDS, 1),
        }
        Ok(())
    }
}
