//! Assigns keys to reducers.

use twox_hash::XxHash3_64;

use crate::Reducer;

/// Assigns keys to reducers, replacing the default hash. Any `Fn(Key, usize) -> usize` is a
/// partitioner.
pub trait Partitioner<R: Reducer>: Sync {
    /// Returns the partition of `key`, in `0..partitions`. Equal keys must get the same partition
    /// in every process, so do not use a randomly seeded hash.
    fn partition(&self, key: R::Key<'_>, partitions: usize) -> usize;
}

impl<R: Reducer, F: Fn(R::Key<'_>, usize) -> usize + Sync> Partitioner<R> for F {
    #[inline]
    fn partition(&self, key: R::Key<'_>, partitions: usize) -> usize {
        self(key, partitions)
    }
}

/// Returns the partition of an encoded key in a job without a partitioner or a total order.
#[inline]
pub fn hash_partition(key: &[u8], partitions: usize) -> usize {
    ((u128::from(XxHash3_64::oneshot(key)) * partitions as u128) >> 64) as usize
}
