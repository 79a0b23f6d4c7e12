//! Map-side hash aggregation: combines values with equal keys before they are sorted.

pub(crate) mod group;
mod shard;
pub(crate) mod table;

use std::ops::{Deref, RangeInclusive};

use mr_core::simd::{PaddedSlice, dispatch_x86_64_v3};
use mr_core::{Buffer, Combiner, Result, key};
use serde::Serialize;

use self::shard::ShardWriter;
use self::table::{CombineTable, Lookup, PackedKey, Probe};
use crate::shuffle::sort_buffer::SortBuffer;
use crate::shuffle::spill::Spilled;

/// Lookups per batch. Their cache misses overlap: a batch of 256 has three times the throughput of
/// a batch of 16.
const BATCH_LEN: usize = 256;
/// A batch is flushed early when its keys and values reach this many bytes.
const MAX_BATCH_BYTES: usize = 64 << 10;
/// An accumulator is moved to the sort buffer at this many bytes, or fewer under a small budget.
const MAX_ACCUMULATOR_BYTES: usize = 1 << 20;
/// If a full table removed under an eighth of its input records, this multiple of that input
/// bypasses the table.
const BYPASS_FACTOR: u64 = 8;
/// Range of the record count after which the duplicate rate is tested. The count doubles after each
/// failed test, in case keys repeat with a long period.
const SAMPLE_LEN_RANGE: RangeInclusive<u64> = 1 << 15..=1 << 20;
/// Combining is abandoned above this estimated key cardinality. With `k` uniformly distributed
/// keys, `n` records contain about `n * n / 2k` duplicates.
const MAX_KEY_CARDINALITY: u64 = 1 << 24;
/// In front of a shared table, a task's own table takes no new keys beyond this length or size.
const MAX_CACHE_LEN: usize = 60_000;
const MAX_CACHE_BYTES: usize = 2 << 20;
/// Such a table is drained after this many misses for each entry, in case other keys have become
/// frequent.
const MAX_MISSES_PER_ENTRY: usize = 16;

/// Keys and values that are combined together.
struct Batch<V> {
    keys: Buffer,
    /// Each key's end offset in `keys`, and its value.
    values: Vec<(usize, V)>,
    heap_bytes: usize,
}

impl<V> Batch<V> {
    fn with_capacity(len: usize) -> Self {
        Self { keys: Buffer::default(), values: Vec::with_capacity(len), heap_bytes: 0 }
    }
}

/// Combines values in a hash table, and drains the table into a [`SortBuffer`] when it is full. `C`
/// is a pointer to the combiner.
pub struct CombiningBuffer<'t, V, C> {
    combiner: C,
    pub buffer: SortBuffer<'t>,
    table: CombineTable<V>,
    memory: usize,
    batch: Batch<V>,
    lookups: [Lookup; BATCH_LEN],
    /// Upper bound on the heap bytes that the table's values own.
    table_heap_bytes: usize,
    /// Records inserted since the table was last drained.
    input_count: u64,
    sample_len: u64,
    /// Number of upcoming records that bypass the table.
    bypass_count: u64,
    /// If set, `table` is a cache of frequent keys. Its misses and drained entries go to the table
    /// that all tasks share, and `buffer` receives only oversized accumulators.
    shards: Option<ShardWriter<'t, V>>,
    /// Number of cache misses since `table` was last drained.
    miss_count: usize,
}

impl<'t, V: Serialize, C: Deref<Target: Combiner<V>>> CombiningBuffer<'t, V, C> {
    pub fn new(combiner: C, buffer: SortBuffer<'t>, memory: usize) -> Result<Self> {
        Ok(Self {
            combiner,
            table: CombineTable::new(memory, BATCH_LEN, MAX_BATCH_BYTES + buffer.record_limit)?,
            buffer,
            memory,
            batch: Batch::with_capacity(BATCH_LEN),
            lookups: [Lookup::default(); BATCH_LEN],
            table_heap_bytes: 0,
            input_count: 0,
            sample_len: *SAMPLE_LEN_RANGE.start(),
            bypass_count: 0,
            shards: None,
            miss_count: 0,
        })
    }

    /// Adds a key and its value. It is faster if `key` borrows its strings from `source`.
    #[inline(always)]
    pub fn push(&mut self, key: &impl Serialize, value: V, source: PaddedSlice) -> Result {
        let start = self.batch.keys.len();
        key::encode_from(key, source, &mut self.batch.keys)
            .inspect_err(|_| self.batch.keys.truncate(start))?;
        self.batch.heap_bytes += self.combiner.heap_bytes(&value);
        self.batch.values.push((self.batch.keys.len(), value));
        if self.batch.values.len() >= BATCH_LEN
            || self.batch.keys.len() + self.batch.heap_bytes >= MAX_BATCH_BYTES
        {
            return self.flush();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Spilled> {
        self.flush()?;
        self.table.release_buckets()?;
        self.drain_table()?;
        drop(self.table);
        self.shards.map_or(Ok(()), ShardWriter::finish)?;
        self.buffer.finish()
    }

    /// Processes the batch. An error loses records, so it poisons the sort buffer: a mapper that
    /// ignores it cannot commit.
    #[inline(never)]
    fn flush(&mut self) -> Result {
        let result = if self.bypass_count > 0 {
            self.forward_batch()
        } else if self.shards.is_some() && self.is_cache_full() {
            dispatch_x86_64_v3(
                #[inline(always)]
                |_| self.combine_cached_keys(),
            )
        } else {
            dispatch_x86_64_v3(
                #[inline(always)]
                |_| self.combine_batch(),
            )
        };
        self.batch.keys.clear();
        self.batch.values.clear();
        self.batch.heap_bytes = 0;
        result.inspect_err(|error| {
            self.buffer.poison(error);
            (self.bypass_count, self.shards) = (u64::MAX, None);
        })
    }

    fn forward_batch(&mut self) -> Result {
        self.bypass_count = self.bypass_count.saturating_sub(self.batch.values.len() as u64);
        let mut start = 0;
        for (end, value) in self.batch.values.drain(..) {
            let key = &self.batch.keys.padded()[start..];
            match &mut self.shards {
                Some(shards) => shards.push(key, end - start, value, &*self.combiner)?,
                None => self.buffer.push_encoded(key, end - start, &value)?,
            }
            start = end;
        }
        Ok(())
    }

    #[inline(always)]
    fn combine_batch(&mut self) -> Result {
        if self.batch.keys.len() > MAX_BATCH_BYTES + self.buffer.record_limit {
            return Err(self.buffer.record_limit_error(self.batch.keys.len()));
        }
        self.table.reserve(BATCH_LEN, self.input_count);
        self.input_count += self.batch.values.len() as u64;
        let (mut table, keys) = (self.table.probe(), self.batch.keys.padded());

        let lookups = prefetch_batch(&table, &self.batch, &mut self.lookups);
        let max_accumulator_bytes = get_max_accumulator_bytes(&self.buffer);
        let (mut start, mut forward_result) = (0, Ok(()));
        let mut batch = self.batch.values.drain(..);
        for lookup in lookups {
            let end = batch.as_slice()[0].0;
            table.upsert(
                lookup,
                || &keys[start..end],
                || batch.next().expect("the batch has one value per lookup").1,
                #[inline(always)]
                |accumulator, value| {
                    if !self.combiner.exceeds(accumulator, max_accumulator_bytes) {
                        return self.combiner.combine(accumulator, value);
                    }
                    let oversized = std::mem::replace(accumulator, value);
                    if forward_result.is_ok() {
                        forward_result =
                            self.buffer.push_encoded(&keys[start..], end - start, &oversized);
                    }
                },
            );
            start = end;
        }
        drop(batch);
        forward_result?;

        // A collection's capacity may be twice its length.
        self.table_heap_bytes += 2 * self.batch.heap_bytes;
        if self.detect_high_cardinality() || self.is_full() { self.drain_table() } else { Ok(()) }
    }

    fn is_cache_full(&self) -> bool {
        self.table.len() >= MAX_CACHE_LEN
            || self.table.allocated_bytes() >= MAX_CACHE_BYTES.min(self.memory / 2)
    }

    /// Combines the values whose keys are in the table, and passes the others to the shared table.
    #[inline(always)]
    fn combine_cached_keys(&mut self) -> Result {
        let shards = self.shards.as_mut().expect("only a shared table has a cache");
        let max_accumulator_bytes = get_max_accumulator_bytes(&self.buffer);
        let (mut table, keys) = (self.table.probe(), self.batch.keys.padded());
        let lookups = prefetch_batch(&table, &self.batch, &mut self.lookups);
        let mut start = 0;
        for (lookup, (end, value)) in lookups.iter().zip(self.batch.values.drain(..)) {
            match table.get_candidate(lookup, || &keys[start..end]) {
                Some(accumulator) if self.combiner.exceeds(accumulator, max_accumulator_bytes) => {
                    let oversized = std::mem::replace(accumulator, value);
                    self.buffer.push_encoded(&keys[start..], end - start, &oversized)?;
                }
                Some(accumulator) => self.combiner.combine(accumulator, value),
                None => {
                    self.miss_count += 1;
                    shards.push(&keys[start..], end - start, value, &*self.combiner)?;
                }
            }
            start = end;
        }
        self.table_heap_bytes += 2 * self.batch.heap_bytes;
        let is_stale = self.miss_count > MAX_MISSES_PER_ENTRY * self.table.len();
        if is_stale || self.is_full() { self.drain_table() } else { Ok(()) }
    }

    fn detect_high_cardinality(&mut self) -> bool {
        let (input_count, duplicate_count) =
            (self.input_count, self.input_count - self.table.len() as u64);
        let is_high = input_count >= self.sample_len
            && duplicate_count < input_count / 128
            && duplicate_count < input_count * input_count / (2 * MAX_KEY_CARDINALITY);
        if is_high {
            self.sample_len = (2 * self.sample_len).min(*SAMPLE_LEN_RANGE.end());
        }
        is_high
    }

    fn is_full(&mut self) -> bool {
        let free_bytes = self.memory.saturating_sub(self.table.allocated_bytes());
        if self.table_heap_bytes > free_bytes {
            // Measuring scans the table, so keep the table only if a quarter of `memory` is free.
            let table_heap_bytes =
                self.table.values().map(|value| 2 * self.combiner.heap_bytes(value));
            self.table_heap_bytes = table_heap_bytes.sum();
            return self.table.is_full() || self.table_heap_bytes + self.memory / 4 > free_bytes;
        }
        self.table.is_full() || free_bytes == 0
    }

    #[cold]
    fn drain_table(&mut self) -> Result {
        let duplicate_count = self.input_count - self.table.len() as u64;
        if duplicate_count < self.input_count / 8 {
            self.bypass_count = BYPASS_FACTOR * self.input_count;
        }
        (self.input_count, self.table_heap_bytes, self.miss_count) = (0, 0, 0);
        match &mut self.shards {
            Some(shards) => {
                self.table.drain(|key, len, value| shards.push(key, len, value, &*self.combiner))
            }
            None => self.table.drain(|key, len, value| self.buffer.push_encoded(key, len, &value)),
        }
    }
}

fn get_max_accumulator_bytes(buffer: &SortBuffer) -> usize {
    MAX_ACCUMULATOR_BYTES.min(buffer.record_limit / 8)
}

/// Runs the prefetching stages of the lookups of `batch`, and returns one lookup for each value.
#[inline(always)]
fn prefetch_batch<'l, V>(
    table: &Probe<V>,
    batch: &Batch<V>,
    lookups: &'l mut [Lookup],
) -> &'l [Lookup] {
    let (lookups, keys) = (&mut lookups[..batch.values.len()], batch.keys.padded());
    let mut start = 0;
    for (lookup, (end, _)) in lookups.iter_mut().zip(&batch.values) {
        *lookup = table.prefetch_bucket(PackedKey::new(&keys[start..], end - start));
        start = *end;
    }
    lookups.iter_mut().for_each(|lookup| table.prefetch_entry(lookup));
    // Prefetching out-of-line keys is worth a pass only if the mean key is long.
    if start > 16 * lookups.len() {
        // Using the mean length makes the prefetch loop's trip count predictable.
        let len = start / lookups.len();
        lookups.iter().for_each(|lookup| table.prefetch_long_key(lookup, len));
    }
    lookups
}
