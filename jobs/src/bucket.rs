//! Assigns group keys to the buckets that `--bucket-by` gives their rows.

use mr_runner::{Buffer, Partitioner, Reducer, Result, ValueRef, hash_partition, key};

use crate::group::{GroupKey, take_component};
use crate::key_type::KeyType;

/// The partitioner of a job whose input is bucketed by its [`GroupKey`], which has these types.
pub struct BucketPartitioner<'j>(pub &'j [KeyType]);

impl BucketPartitioner<'_> {
    /// Returns the bucket of an encoded group key. A bucket's hash omits the tags of text columns.
    pub fn compute_bucket(&self, key: &[u8], bucket_count: usize) -> usize {
        match self.0 {
            [KeyType::Typed(_)] => hash_partition(key, bucket_count),
            [_] => hash_partition(&key[1..], bucket_count),
            // The mapper's own keys always decode.
            _ => self.remove_tags(key).map_or(0, |key| hash_partition(&key, bucket_count)),
        }
    }

    fn remove_tags(&self, mut key: &[u8]) -> Result<Buffer> {
        let (mut untagged, mut scratch) = (Buffer::default(), Buffer::default());
        for key_type in self.0 {
            if let &KeyType::Typed(data_type) = key_type {
                let start = key;
                ValueRef::decode_key(&mut key, data_type, &mut scratch)?;
                untagged.append(&start[..start.len() - key.len()]);
            } else if let Some::<&[u8]>(text) = take_component(&mut key, &mut scratch)? {
                key::encode(&text, &mut untagged)?;
            }
        }
        Ok(untagged)
    }
}

impl<R: for<'a> Reducer<Key<'a> = GroupKey<'a>>> Partitioner<R> for BucketPartitioner<'_> {
    fn partition(&self, key: GroupKey, partitions: usize) -> usize {
        self.compute_bucket(key.as_bytes(), partitions)
    }
}
