//! The hash table that concurrent tasks share, and a task's writer to it.
//!
//! The table is divided into shards by the hash that also selects a key's partition, so a shard's
//! spills hold few partitions, and a reduce task merges few spills. Each shard is a
//! [`CombiningBuffer`] behind a lock, which a task takes once for a whole batch.

use std::sync::{Arc, Mutex, TryLockError};

use mr_core::{Combiner, Error, Result, hash_partition, prefetch};
use serde::Serialize;

use super::{BATCH_LEN, Batch, CombiningBuffer};
use crate::memory::budget::SHARD_BATCH_BYTES;

/// One shard. The trait hides the combiner's type.
pub trait Shard<V>: Send + Sync {
    /// Combines and empties `batches`. If another task holds the lock, waits if `is_blocking`, and
    /// otherwise returns false.
    fn combine_batches(&self, batches: &mut [Batch<V>], is_blocking: bool) -> Result<bool>;
}

/// A shard's buffer, until it is finished.
pub type LockedShard<'t, V, C> = Mutex<Option<CombiningBuffer<'t, V, &'t C>>>;

impl<V: Serialize + Send, C: Combiner<V>> Shard<V> for LockedShard<'_, V, C> {
    fn combine_batches(&self, batches: &mut [Batch<V>], is_blocking: bool) -> Result<bool> {
        let mut guard = match self.try_lock() {
            Err(TryLockError::WouldBlock) if !is_blocking => return Ok(false),
            Err(TryLockError::WouldBlock) => self.lock().ok(),
            guard => guard.ok(),
        };
        let shard = guard.as_deref_mut().and_then(Option::as_mut);
        let shard = shard.ok_or_else(create_poison_error)?;
        for batch in batches {
            std::mem::swap(&mut shard.batch, batch);
            let result = shard.flush();
            std::mem::swap(&mut shard.batch, batch);
            result?;
        }
        Ok(true)
    }
}

pub fn create_poison_error() -> Error {
    Error::new("the combiner panicked while it held the lock of a shared table")
}

/// Collects a task's keys and values in a batch for each shard.
///
/// A full batch is deferred while its shard is locked. The lock's holder may be spilling, or may
/// have been preempted, and waiting for it would stop all tasks.
pub struct ShardWriter<'t, V> {
    shards: Vec<Arc<dyn Shard<V> + 't>>,
    open_batches: Vec<Batch<V>>,
    deferred_batches: Vec<Vec<Batch<V>>>,
    free_batches: Vec<Batch<V>>,
    /// Number of batches that may still be deferred.
    deferrable_count: usize,
}

impl<'t, V: Serialize> ShardWriter<'t, V> {
    /// Maximum number of values in a batch.
    const MAX_LEN: usize = {
        let len = SHARD_BATCH_BYTES.div_ceil(size_of::<(usize, V)>());
        if len < BATCH_LEN { len } else { BATCH_LEN }
    };

    /// Creates a writer that holds at most `max_batch_count` batches.
    pub fn new(shards: Vec<Arc<dyn Shard<V> + 't>>, max_batch_count: usize) -> Self {
        Self {
            open_batches: shards.iter().map(|_| Batch::with_capacity(Self::MAX_LEN)).collect(),
            deferred_batches: shards.iter().map(|_| Vec::new()).collect(),
            free_batches: Vec::new(),
            deferrable_count: max_batch_count.saturating_sub(shards.len()),
            shards,
        }
    }

    /// Adds `value` with the encoded key `source[..len]`.
    #[inline(always)]
    pub fn push(
        &mut self,
        source: &[u8],
        len: usize,
        value: V,
        combiner: &(impl Combiner<V> + ?Sized),
    ) -> Result {
        let index = hash_partition(&source[..len], self.open_batches.len());
        let batch = &mut self.open_batches[index];
        // The batches do not fit the L1 cache, so write few cache lines, and fetch them early.
        match source.first_chunk::<16>().filter(|_| len <= 16) {
            Some(short_key) => {
                batch.keys.room(16).copy_from_slice(short_key);
                batch.keys.advance(len);
            }
            None => batch.keys.append_prefix(source, len),
        }
        prefetch(&batch.keys, batch.keys.len() + 96);
        prefetch(&batch.values, batch.values.len() + 4);
        batch.heap_bytes += combiner.heap_bytes(&value);
        batch.values.push((batch.keys.len(), value));
        let bytes = batch.keys.len() + batch.heap_bytes;
        if batch.values.len() < Self::MAX_LEN && bytes < SHARD_BATCH_BYTES {
            return Ok(());
        }
        self.flush_batch(index, bytes > SHARD_BATCH_BYTES + SHARD_BATCH_BYTES / 2)
    }

    /// Combines or defers the open batch of shard `index`. An oversized one is freed at once.
    #[inline(never)]
    fn flush_batch(&mut self, index: usize, is_oversized: bool) -> Result {
        let empty = self.free_batches.pop().unwrap_or_else(|| Batch::with_capacity(Self::MAX_LEN));
        let batches = &mut self.deferred_batches[index];
        batches.push(std::mem::replace(&mut self.open_batches[index], empty));
        let is_blocking = is_oversized || self.deferrable_count == 0;
        if self.shards[index].combine_batches(batches, is_blocking)? {
            self.deferrable_count += batches.len() - 1;
            batches.truncate(batches.len() - usize::from(is_oversized));
            self.free_batches.append(batches);
        } else {
            self.deferrable_count -= 1;
        }
        Ok(())
    }

    /// Combines all remaining batches. It waits for a lock only after it has tried every shard.
    pub fn finish(self) -> Result {
        let mut locked = Vec::new();
        let batches = self.deferred_batches.into_iter().zip(self.open_batches);
        for (shard, (mut batches, open)) in self.shards.iter().zip(batches) {
            batches.push(open);
            if !shard.combine_batches(&mut batches, false)? {
                locked.push((shard, batches));
            }
        }
        locked.iter_mut().try_for_each(|(shard, it)| shard.combine_batches(it, true).map(drop))
    }
}
