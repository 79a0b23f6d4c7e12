//! Exact distinct count in bounded memory, for one group at a time.
//!
//! Strings that exceed the limit are hash-partitioned into scratch files, and each partition is
//! counted recursively with another hash seed.

use mr_runner::{Result, ScratchFile, Task};
use twox_hash::XxHash3_64;

use super::string_list;

const PARTITION_COUNT: usize = 16;
/// Peak memory of deduplicating or partitioning a list, as a multiple of the list's size.
const MEMORY_OVERHEAD_FACTOR: usize = 9;

#[derive(Clone, Default)]
pub struct DistinctCounter {
    list: Vec<u8>,
    slots: Vec<u32>,
    max_list_bytes: usize,
    task: Task,
    /// Index among the task's counters; part of the scratch file names.
    index: usize,
    /// Recursion depth of the hash partitioning.
    depth: u64,
    /// One file per partition; empty until the first spill.
    files: Vec<ScratchFile>,
}

impl DistinctCounter {
    /// Creates counter `index` of `count`, which divide `task.memory` equally.
    pub fn new(task: &Task, index: usize, count: usize) -> Self {
        let max_list_bytes =
            (task.memory / count / MEMORY_OVERHEAD_FACTOR).clamp(4 << 10, 64 << 20);
        Self { max_list_bytes, task: task.clone(), index, ..Self::default() }
    }

    pub fn add(&mut self, list: &[u8]) -> Result {
        self.list.extend_from_slice(list);
        let is_full = !list.is_empty() && self.list.len() > self.max_list_bytes;
        // Partitioning cannot shrink a list of one long string.
        if is_full && self.deduplicate() > 1 && self.list.len() > self.max_list_bytes / 2 {
            self.spill_partitions()?;
        }
        Ok(())
    }

    /// Returns the number of distinct strings added since the last call, and resets the counter.
    pub fn finish(&mut self) -> Result<u64> {
        if !self.files.is_empty() {
            return self.count_spilled_partitions();
        }
        let count = self.deduplicate();
        self.list.clear();
        Ok(count)
    }

    fn deduplicate(&mut self) -> u64 {
        string_list::deduplicate(&mut self.list, &mut self.slots)
    }

    #[cold]
    fn spill_partitions(&mut self) -> Result {
        if self.files.is_empty() {
            let name = |file| format!("distinct-{}-{}-{file}", self.index, self.depth);
            self.files = (0..PARTITION_COUNT)
                .map(|it| ScratchFile::new(self.task.scratch(&name(it))))
                .collect();
        }
        let mut partitions: [Vec<u8>; PARTITION_COUNT] = Default::default();
        for item in string_list::iter_items(&self.list) {
            let hash = XxHash3_64::oneshot_with_seed(1 + self.depth, item);
            partitions[hash as usize % PARTITION_COUNT].extend_from_slice(item);
        }
        self.list.clear();
        self.files
            .iter_mut()
            .zip(partitions)
            .try_for_each(|(file, partition)| file.push(&partition))
    }

    #[cold]
    fn count_spilled_partitions(&mut self) -> Result<u64> {
        self.spill_partitions()?;
        let mut count = 0;
        self.depth += 1;
        for file in std::mem::take(&mut self.files) {
            file.read(|list| self.task.check().and_then(|()| self.add(list)))?;
            file.remove()?;
            count += self.finish()?;
        }
        self.depth -= 1;
        Ok(count)
    }
}
