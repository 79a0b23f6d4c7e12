//! Assigns encoded keys to partitions: by hash, by range or with the job's partitioner.

use std::hint::select_unpredictable;
use std::ops::Range;

use mr_core::{Buffer, Error, Result, hash_partition};

use super::record::{KeyPrefix, common_prefix_len};

/// A type-erased [`Partitioner`](mr_core::Partitioner). Its parameters are an encoded key, a
/// buffer for decoding that key, and the partition count.
pub type PartitionFunction<'j> = dyn Fn(&[u8], &mut [u8], usize) -> Result<usize> + Sync + 'j;

/// The offsets of a record in the staging buffer, and its partition once assigned.
#[derive(Clone, Copy)]
pub struct StagedRecord {
    pub start: usize,
    pub key_end: usize,
    pub end: usize,
    pub partition: usize,
}

impl StagedRecord {
    #[inline]
    fn key_range(&self) -> Range<usize> {
        self.start..self.key_end
    }
}

pub enum Partitioning<'t> {
    Hash,
    /// All records go to this partition.
    Fixed(usize),
    Range(RangePartitioner<'t>),
    Custom(&'t PartitionFunction<'t>, Buffer),
}

impl Partitioning<'_> {
    /// Sets the `partition` of each record. `padded` must extend 16 bytes past the last record.
    #[inline(always)]
    pub fn assign(
        &mut self,
        padded: &[u8],
        records: &mut [StagedRecord],
        partition_count: usize,
    ) -> Result {
        match self {
            Self::Hash => {
                for record in records {
                    record.partition = hash_partition(&padded[record.key_range()], partition_count);
                }
            }
            Self::Fixed(partition) => records.iter_mut().for_each(|it| it.partition = *partition),
            Self::Range(partitioner) => partitioner.assign(padded, records),
            Self::Custom(custom, scratch) => {
                for record in records {
                    let key = &padded[record.key_range()];
                    record.partition = custom(key, scratch.room(key.len()), partition_count)?;
                    if record.partition >= partition_count {
                        return Err(Error::new(format!(
                            "the partitioner returned partition {}: expected 0..{partition_count}",
                            record.partition
                        )));
                    }
                }
            }
        }
        Ok(())
    }
}

/// Range partitioning: a key's partition is the number of boundaries that are less than or equal to
/// it. The boundaries are in ascending order.
pub struct RangePartitioner<'t> {
    boundaries: &'t [Vec<u8>],
    /// The common prefix of all boundaries. `heads` holds the next 16 bytes of each boundary.
    common_prefix: &'t [u8],
    common_prefix_head: KeyPrefix,
    heads: Vec<KeyPrefix>,
    /// For each head, the end index of the run of equal heads.
    tie_ends: Vec<usize>,
    /// Binary search state per record: its head, and the number of boundaries known to be less.
    searches: Vec<(KeyPrefix, usize)>,
}

impl<'t> RangePartitioner<'t> {
    pub fn new(boundaries: &'t [Vec<u8>]) -> Self {
        let common_prefix = match boundaries {
            [first, .., last] => &first[..common_prefix_len(first, last)],
            _ => &[],
        };
        let head = |key: &[u8]| KeyPrefix::of(&[key, &[0; 16]].concat(), 0..key.len());
        let heads: Vec<_> =
            boundaries.iter().map(|boundary| head(&boundary[common_prefix.len()..])).collect();
        let tie_end = |head: &KeyPrefix| heads.partition_point(|other| other <= head);
        let tie_ends = heads.iter().map(tie_end).collect();
        Self {
            boundaries,
            common_prefix,
            common_prefix_head: head(common_prefix),
            heads,
            tie_ends,
            searches: Vec::new(),
        }
    }

    #[inline(always)]
    fn assign(&mut self, padded: &[u8], records: &mut [StagedRecord]) {
        let prefix_len = self.common_prefix.len();
        let head = |record: &StagedRecord| {
            KeyPrefix::of(padded, record.start + prefix_len..record.key_end)
        };
        self.searches.clear();
        self.searches.extend(records.iter().map(|record| (head(record), 0)));
        // Interleave the binary searches of all records, so that their loads overlap.
        let (heads, mut remaining) = (&*self.heads, self.heads.len() + 1);
        while remaining > 1 {
            let half = remaining / 2;
            for (head, lower_bound) in &mut self.searches {
                let is_greater = heads[*lower_bound + half - 1].precedes(*head);
                *lower_bound = select_unpredictable(is_greater, *lower_bound + half, *lower_bound);
            }
            remaining -= half;
        }
        for (record, &(head, lower_bound)) in records.iter_mut().zip(&self.searches) {
            let key = &padded[record.key_range()];
            let has_common_prefix = key.len() >= prefix_len
                && match prefix_len {
                    ..=16 => {
                        KeyPrefix::of(padded, record.start..record.start + prefix_len)
                            == self.common_prefix_head
                    }
                    _ => key.starts_with(self.common_prefix),
                };
            record.partition = if !has_common_prefix {
                if key < self.common_prefix { 0 } else { heads.len() }
            } else if heads.get(lower_bound) == Some(&head) {
                let tied = &self.boundaries[lower_bound..self.tie_ends[lower_bound]];
                lower_bound + tied.partition_point(|boundary| boundary.as_slice() <= key)
            } else {
                lower_bound
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::create_seeded_config(128))]

        #[test]
        fn range_partition_counts_boundaries_less_than_or_equal_to_the_key(
            prefix_len in 0..20usize,
            tails in prop::collection::vec((0..20usize, 1..4u8, 1..4u8), 0..40),
        ) {
            let key = |prefix_len: usize, &(len, first, last): &(usize, u8, u8)| {
                [vec![2; prefix_len], vec![first; len], vec![last, 0]].concat()
            };
            let mut boundaries: Vec<_> = tails.iter().step_by(2).map(|tail| key(prefix_len, tail)).collect();
            boundaries.sort();
            boundaries.dedup();
            for key in tails.iter().flat_map(|tail| [key(prefix_len, tail), key(0, tail)]) {
                let (len, padded) = (key.len(), [key.as_slice(), &[9; 16]].concat());
                let mut records = [StagedRecord { start: 0, key_end: len, end: len, partition: 0 }];
                RangePartitioner::new(&boundaries).assign(&padded, &mut records);
                let expected = boundaries.iter().filter(|boundary| **boundary <= key).count();
                prop_assert_eq!(records[0].partition, expected);
            }
        }
    }
}
