//! Multi-pass merge: intermediate passes reduce the fan-in until the final merge fits in memory.

use std::ops::Range;

use mr_core::{IoContext, Result};

use super::{Merge, SortedRun, open_segments};
use crate::memory::budget::TaskBudget;
use crate::report::task_monitor::TaskMonitor;
use crate::shuffle::record::Order;
use crate::shuffle::spill::Spill;
use crate::shuffle::spill::reader::{PartitionExtent, Segment, SpillFile};
use crate::shuffle::spill::writer::Spiller;
use crate::storage::MAX_REQUEST_THREADS;
use crate::sys::threads::map_in_parallel;

const MAX_FAN_IN: usize = 2048;

/// The runs of one partition that are read from input files.
#[derive(Default)]
pub struct InputRuns<'r> {
    pub runs: Vec<Box<dyn SortedRun + 'r>>,
    /// How many of `runs` precede the spills in input order.
    pub leading_count: usize,
    /// With more runs than this, they are first merged into spills.
    pub max_open_count: usize,
}

/// Opens the partitions of a shuffle, one after another.
pub struct Merger<'t> {
    spills: Vec<SpillFile>,
    order: Order,
    budget: &'t TaskBudget,
    spiller: Spiller,
    monitor: &'t TaskMonitor<'t>,
    /// Number of intermediate merges so far.
    pub passes: u64,
}

impl<'t> Merger<'t> {
    /// Creates a merger of `spills` within `budget`. Intermediate merges write to `spiller`.
    pub fn new(
        spills: &[Spill],
        order: Order,
        budget: &'t TaskBudget,
        spiller: Spiller,
        monitor: &'t TaskMonitor,
    ) -> Result<Self> {
        let mut spills =
            Vec::from_iter(spills.iter().map(|spill| SpillFile::new(&spiller.storage, spill)));
        // With more spills than descriptors, each merge opens only the files of its own segments.
        if spills.len() <= monitor.open_files {
            spills.iter_mut().try_for_each(SpillFile::keep_open)?;
        }
        Ok(Self::from_files(spills, order, budget, spiller, monitor))
    }

    /// Like [`new`](Self::new), for spills that the caller has opened.
    pub fn from_files(
        spills: Vec<SpillFile>,
        order: Order,
        budget: &'t TaskBudget,
        spiller: Spiller,
        monitor: &'t TaskMonitor,
    ) -> Self {
        Self { spills, order, budget, spiller, monitor, passes: 0 }
    }

    /// Like [`new`](Self::new), for a merger that opens only `partitions`, in order. It reads each
    /// spill with one request for the index entries, and as few for the records as `budget` allows.
    pub fn with_prefetch(
        spills: &[Spill],
        partitions: Range<usize>,
        order: Order,
        budget: &'t TaskBudget,
        spiller: Spiller,
        monitor: &'t TaskMonitor,
    ) -> Result<Self> {
        let spills = spills.iter().filter(|it| !it.find_segments(partitions.clone()).is_empty());
        let cursor_count = spills.clone().map(|spill| spill.segments_per_partition).sum();
        let files = Vec::from_iter(spills.map(|spill| SpillFile::new(&spiller.storage, spill)));
        let thread_count = MAX_REQUEST_THREADS.min(monitor.open_files);
        let extents = map_in_parallel(thread_count, &files, |file| {
            monitor.advance(0).and_then(|()| file.locate_partitions(partitions.clone()))
        })?;
        let total_bytes: u64 = extents.iter().map(PartitionExtent::count_bytes).sum();
        let block_bytes = extents.iter().map(|it| it.max_block_memory).max().unwrap_or(0);
        let available_bytes = budget.compute_prefetch_bytes(cursor_count, block_bytes);
        let buffered_fraction = (available_bytes as f64 / total_bytes as f64).min(1.0);
        let (mut spills, mut first_reads) = (Vec::new(), Vec::new());
        for (mut file, extent) in files.into_iter().zip(extents) {
            let (start, len) = (extent.range.start, extent.count_bytes());
            if len > 0 {
                file.buffer_extent(extent, (len as f64 * buffered_fraction) as usize);
                first_reads.push((spills.len(), start));
                spills.push(file);
            }
        }
        map_in_parallel(thread_count, &first_reads, |&(index, offset)| {
            monitor.advance(0).and_then(|()| spills[index].prefetch_from(offset))
        })?;
        Ok(Self { spills, order, budget, spiller, monitor, passes: 0 })
    }

    /// Runs `read` on all the records of a partition.
    pub fn merge_partition(
        &mut self,
        partition: usize,
        read: impl FnOnce(&mut Merge) -> Result,
    ) -> Result {
        self.merge_with_runs(partition, InputRuns::default(), read)
    }

    /// Runs `read` on all the records of a partition, and those of `input_runs`.
    pub fn merge_with_runs(
        &mut self,
        partition: usize,
        InputRuns { mut runs, mut leading_count, max_open_count }: InputRuns,
        read: impl FnOnce(&mut Merge) -> Result,
    ) -> Result {
        let lookups = self.spills.iter().flat_map(|spill| spill.list_segments(partition));
        let mut segments: Vec<Segment> = lookups.collect::<Result<_>>()?;
        if runs.len() > max_open_count {
            let trailing_runs = runs.split_off(std::mem::take(&mut leading_count));
            segments.splice(..0, self.spill_runs(std::mem::take(&mut runs), max_open_count)?);
            segments.extend(self.spill_runs(trailing_runs, max_open_count)?);
        }
        let max_block_memory =
            segments.iter().map(|segment| segment.entry.max_block_memory).max().unwrap_or(0);
        let fan_in = self.budget.compute_fan_in(max_block_memory)?.min(MAX_FAN_IN);

        // Merge only adjacent segments, which keeps equal keys in input order, and only as many as
        // needed to reduce their number to `fan_in`.
        let mut next = 0;
        while segments.len() > fan_in {
            let count = fan_in.min(segments.len() - fan_in + 1);
            if next + count > segments.len() {
                next = 0;
            }
            let merged = self.merge_to_disk(&segments[next..next + count])?;
            segments.splice(next..next + count, merged);
            next += 1;
        }
        runs.splice(leading_count..leading_count, open_segments(&segments, self.monitor)?);
        read(&mut Merge::from_runs(runs, self.order, self.monitor)?)?;
        self.remove_intermediate_spills(&segments)
    }

    /// Merges each `fan_in` adjacent runs into a segment.
    fn spill_runs(
        &mut self,
        runs: Vec<Box<dyn SortedRun + '_>>,
        fan_in: usize,
    ) -> Result<Vec<Segment>> {
        let (mut runs, mut segments) = (runs.into_iter(), Vec::new());
        while runs.len() > 0 {
            let merge =
                Merge::from_runs(runs.by_ref().take(fan_in).collect(), self.order, self.monitor)?;
            segments.extend(self.write_segment(merge)?);
        }
        Ok(segments)
    }

    fn merge_to_disk(&mut self, segments: &[Segment]) -> Result<Option<Segment>> {
        let unreported = self.monitor.without_progress();
        let merged = self.write_segment(Merge::new(segments, self.order, &unreported)?)?;
        self.remove_intermediate_spills(segments).map(|()| merged)
    }

    fn write_segment(&mut self, mut merge: Merge) -> Result<Option<Segment>> {
        if merge.current().is_none() {
            return Ok(None);
        }
        let mut writer = self.spiller.create()?;
        merge.write_segment(&mut writer)?;
        self.passes += 1;
        SpillFile::new(&self.spiller.storage, &writer.finish()?).segment(0)
    }

    /// Deletes the files of those `segments` that an intermediate merge wrote.
    fn remove_intermediate_spills(&self, segments: &[Segment]) -> Result {
        let mut intermediate_paths =
            segments.iter().map(Segment::path).filter(|path| self.spiller.holds(path));
        intermediate_paths
            .try_for_each(|path| self.spiller.storage.remove(path).io_context("remove", path))
    }
}
