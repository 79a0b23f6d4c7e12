//! The commit records of a phase, gathered at the barrier.

use std::sync::Arc;

use mr_core::Result;

use crate::checkpoint::commit_record::CommitRecord;
use crate::plan::sorted_runs::SortedRuns;
use crate::shuffle::spill::reader::SpillFile;
use crate::shuffle::spill::{Spill, Spilled};
use crate::storage::Storage;

/// The commit records of a phase, in task order. Only the total size of each partition is stored,
/// because the per-task sizes would take O(tasks * partitions) memory.
#[derive(Default)]
pub struct PhaseOutput {
    pub commits: Vec<CommitRecord>,
    pub shuffled: ShuffleOutput,
    /// The input of each chained stage.
    pub chained: Vec<ShuffleOutput>,
    pub regrouped: ShuffleOutput,
}

/// The spills and partition sizes of one shuffle.
#[derive(Default)]
pub struct ShuffleOutput {
    /// Spills in input order.
    pub spills: Vec<Spill>,
    sizes: Vec<u64>,
}

impl PhaseOutput {
    pub fn add_commit(&mut self, mut commit: CommitRecord) {
        self.shuffled.take_spills(&mut commit.shuffled);
        self.chained.resize_with(commit.chained.len().max(self.chained.len()), Default::default);
        self.chained.iter_mut().zip(&mut commit.chained).for_each(|(all, it)| all.take_spills(it));
        self.regrouped.take_spills(&mut commit.regrouped);
        self.commits.push(CommitRecord { schemas: Vec::new(), ..commit });
    }
}

impl ShuffleOutput {
    /// Reads the sizes of `inputs`, for a merge with `partition_count` partitions.
    pub fn from_sorted_runs(
        storage: &Arc<dyn Storage>,
        inputs: &[SortedRuns],
        partition_count: usize,
    ) -> Result<Self> {
        let mut output = Self::default();
        for input in inputs {
            let segments_per_partition = input.partition_count / partition_count;
            for spill in &input.spills {
                let spill = Spill { segments_per_partition, ..spill.clone() };
                let sizes =
                    SpillFile::new(storage, &spill).read_partition_sizes(partition_count)?;
                output.append(Self { spills: vec![spill], sizes });
            }
        }
        Ok(output)
    }

    /// Returns the size of each partition in bytes.
    pub fn get_partition_sizes(&self, partition_count: usize) -> Vec<u64> {
        self.sizes.iter().copied().chain(std::iter::repeat(0)).take(partition_count).collect()
    }

    /// Appends the shuffle output of a later phase.
    pub fn append(&mut self, Self { mut spills, sizes }: Self) {
        self.spills.append(&mut spills);
        self.sizes.resize(self.sizes.len().max(sizes.len()), 0);
        self.sizes.iter_mut().zip(sizes).for_each(|(total, size)| *total += size);
    }

    fn take_spills(&mut self, Spilled { spills, sizes, .. }: &mut Spilled) {
        self.append(Self { spills: std::mem::take(spills), sizes: std::mem::take(sizes) });
    }
}
