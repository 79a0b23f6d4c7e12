//! The open files and the indexes of a phase's spills, which all tasks of a process share.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use mr_core::Result;

use super::reader::SpillFile;
use super::{INDEX_ENTRY_BYTES, Spill};
use crate::memory::budget::TaskBudget;
use crate::report::task_monitor::TaskMonitor;
use crate::storage::Storage;
use crate::sys::threads::lock_ignoring_poison;

/// Opens each spill once, on its first use, and reads its index with one request.
pub struct SharedSpills<'s> {
    files: Vec<(&'s Spill, Mutex<Option<SpillFile>>)>,
    /// The partitions whose index entries are cached: all, or none if they exceed the memory.
    cached_partitions: Range<usize>,
    /// The budget of a task, less its part of the cached indexes.
    pub budget: TaskBudget,
}

impl<'s> SharedSpills<'s> {
    /// Returns `None` if `spills` outnumber the descriptors of all tasks together.
    pub fn new(
        spills: &'s [Spill],
        partition_count: usize,
        budget: &TaskBudget,
        monitor: &TaskMonitor,
    ) -> Option<Self> {
        if spills.len() > monitor.open_files * budget.threads {
            return None;
        }
        let entry_counts = spills.iter().map(|it| it.find_segments(0..partition_count).len());
        let remaining =
            budget.exclude_shared_bytes(entry_counts.sum::<usize>() * INDEX_ENTRY_BYTES);
        Some(Self {
            files: spills.iter().map(|spill| (spill, Mutex::new(None))).collect(),
            cached_partitions: 0..remaining.map_or(0, |_| partition_count),
            budget: remaining.unwrap_or(*budget),
        })
    }

    /// Returns the files that may have records of `partitions`, in input order.
    pub fn open_files(
        &self,
        storage: &Arc<dyn Storage>,
        partitions: &Range<usize>,
    ) -> Result<Vec<SpillFile>> {
        let mut files = Vec::new();
        for (spill, slot) in &self.files {
            if spill.find_segments(partitions.clone()).is_empty() {
                continue;
            }
            let mut slot = lock_ignoring_poison(slot);
            if slot.is_none() {
                let mut file = SpillFile::new(storage, spill);
                file.keep_open()?;
                file.cache_index(self.cached_partitions.clone())?;
                *slot = Some(file);
            }
            files.extend(slot.clone());
        }
        Ok(files)
    }
}
