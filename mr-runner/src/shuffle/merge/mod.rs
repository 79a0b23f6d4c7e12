//! K-way merge of sorted segments with a loser tree.

pub(crate) mod cursor;
pub(crate) mod fan_in;

use mr_core::groups::{MergedRecord, MergedRecordSource};
use mr_core::simd::dispatch_x86_64_v3;
use mr_core::{Buffer, Result, same_bytes};

use self::cursor::{MergeCursor, MergeKey, MergeKeyLayout};
use super::record::{Order, RecordSpan, common_prefix_len};
use super::spill::reader::{Segment, SegmentReader};
use super::spill::writer::SpillWriter;
use crate::report::task_monitor::TaskMonitor;

/// Size limit of a batch, chosen so that it stays in the L1 cache.
const MAX_BATCH_BYTES: usize = 8 << 10;
const MAX_BATCH_RECORDS: usize = 256;

/// An input of a merge: a spill's segment, or the mapped rows of a bucket's file.
pub trait SortedRun {
    /// Replaces `block` with the next records, or leaves it empty at the end. Returns the number of
    /// bytes to add to the progress.
    fn read_block(&mut self, block: &mut Buffer) -> Result<u64>;

    /// Returns the length of a prefix that all sort keys have in common.
    fn get_common_prefix_len(&self) -> usize {
        0
    }
}

fn open_segments<'t>(
    segments: &[Segment],
    monitor: &TaskMonitor,
) -> Result<Vec<Box<dyn SortedRun + 't>>> {
    let open_segment = |(index, segment): (usize, &Segment)| -> Result<Box<dyn SortedRun + 't>> {
        Ok(Box::new(SegmentReader::new(segment.clone(), index < monitor.open_files)?))
    };
    segments.iter().enumerate().map(open_segment).collect()
}

/// A cursor over the records of several runs, in order.
pub struct Merge<'t> {
    cursors: Vec<MergeCursor<'t>>,
    /// The loser tree. Node `n` holds the greater of the winners of nodes `2n` and `2n + 1`. Cursor
    /// `i` is leaf `cursors.len() + i`.
    losers: Vec<MergeKey>,
    winner: MergeKey,
    pub key_layout: MergeKeyLayout,
    /// Number of records written to batches so far.
    pub record_count: u64,
    /// Merge key of the last record written to a batch.
    last: MergeKey,
    monitor: &'t TaskMonitor<'t>,
}

impl<'t> Merge<'t> {
    /// Creates a merge of `segments`, positioned on the first record.
    pub fn new(segments: &[Segment], order: Order, monitor: &'t TaskMonitor<'t>) -> Result<Self> {
        Self::from_runs(open_segments(segments, monitor)?, order, monitor)
    }

    /// Creates a merge of `runs`. Equal keys are in the order of their runs.
    pub fn from_runs(
        runs: Vec<Box<dyn SortedRun + 't>>,
        order: Order,
        monitor: &'t TaskMonitor<'t>,
    ) -> Result<Self> {
        let mut readers = Vec::with_capacity(runs.len());
        for mut run in runs {
            let mut block = Buffer::default();
            monitor.advance(run.read_block(&mut block)?)?;
            if !block.is_empty() {
                readers.push((run, block));
            }
        }
        let first_keys =
            || readers.iter().map(|(_, block)| RecordSpan::at(block, 0).sort_key(block, order));
        let common_lens =
            first_keys().zip(first_keys().skip(1)).map(|(a, b)| common_prefix_len(a, b));
        let shared =
            readers.iter().map(|(run, _)| run.get_common_prefix_len()).chain(common_lens).min();

        let mut merge = Self {
            losers: vec![MergeKey::EXHAUSTED; readers.len()],
            cursors: readers
                .into_iter()
                .enumerate()
                .map(|(index, (run, block))| MergeCursor::new(index, run, block))
                .collect(),
            winner: MergeKey::EXHAUSTED,
            key_layout: MergeKeyLayout { order, shared: shared.unwrap_or(0) },
            record_count: 0,
            last: MergeKey::EXHAUSTED,
            monitor,
        };
        if !merge.cursors.is_empty() {
            merge.winner = merge.build_loser_tree(1)?;
        }
        Ok(merge)
    }

    /// Returns the padded block that contains the current record, and the record's offsets; `None`
    /// at the end.
    pub fn current(&self) -> Option<(&[u8], RecordSpan)> {
        self.cursors.get(self.winner.cursor_index()).map(MergeCursor::record)
    }

    /// Advances to the next record.
    pub fn advance(&mut self) -> Result {
        let Self { cursors, losers, winner, key_layout, monitor, .. } = self;
        *winner = update_loser_tree(*winner, cursors, losers, *key_layout, monitor)?;
        Ok(())
    }

    /// Writes the remaining records as the next segment of `writer`.
    pub fn write_segment(&mut self, writer: &mut SpillWriter) -> Result {
        while let Some((block, record)) = self.current() {
            let start = record.start();
            writer.push(&block[start..], record.end - start)?;
            self.advance()?;
        }
        writer.end_segment(self.key_layout.shared)
    }

    /// Initializes the subtree at `node`, and returns its minimum.
    fn build_loser_tree(&mut self, node: usize) -> Result<MergeKey> {
        if let Some(leaf) = node.checked_sub(self.cursors.len()) {
            return self.cursors[leaf].advance(self.key_layout, self.monitor);
        }
        let (left, right) =
            (self.build_loser_tree(2 * node)?, self.build_loser_tree(2 * node + 1)?);
        let winner;
        (winner, self.losers[node]) =
            order_merge_keys(left, right, &self.cursors, self.key_layout.order);
        Ok(winner)
    }

    #[inline(always)]
    fn fill_batch(&mut self, bytes: &mut Buffer, records: &mut Vec<MergedRecord>) -> Result {
        // Keep the previous batch's last key, to detect a group boundary at the first record.
        let last_key = records.last().map(|last| last.key as usize..last.value as usize);
        let (mut previous, is_first_batch) = (0..0, last_key.is_none());
        if let Some(key) = last_key {
            previous = 0..key.len();
            bytes.copy_within(key, 0);
        }
        bytes.truncate(previous.end);
        records.clear();

        let (cursors, losers, key_layout) =
            (&mut *self.cursors, &mut *self.losers, self.key_layout);
        let (batch_end, mut winner, mut last) =
            (bytes.len() + MAX_BATCH_BYTES, self.winner, self.last);
        while records.len() < MAX_BATCH_RECORDS
            && bytes.len() < batch_end
            && let Some((block, record)) =
                cursors.get(winner.cursor_index()).map(MergeCursor::record)
        {
            let key = bytes.len()..bytes.len() + (record.value - record.key);
            // The key is unchanged if the merge keys differ only after its end. Keys longer than
            // the prefix need a full comparison.
            let suffix_len = (record.value - record.key).saturating_sub(key_layout.shared);
            let mut starts_group =
                winner.0.common_prefix_len(last.0) < suffix_len.min(MergeKey::PREFIX_BYTES);
            if suffix_len > MergeKey::PREFIX_BYTES && !starts_group {
                starts_group = !same_bytes(&bytes[previous], &block[record.key..record.value]);
            }
            bytes.append_prefix(&block[record.key..], record.end - record.key);
            let (start, value, end) = (key.start as u32, key.end as u32, bytes.len() as u32);
            records.push(MergedRecord { key: start, value, end, starts_group });
            (previous, last) = (key, winner);
            winner = update_loser_tree(winner, cursors, losers, key_layout, self.monitor)?;
        }
        if let Some(first) = records.first_mut() {
            first.starts_group |= is_first_batch;
        }
        (self.winner, self.last) = (winner, last);
        self.record_count += records.len() as u64;
        Ok(())
    }
}

impl MergedRecordSource for Merge<'_> {
    fn fill(&mut self, bytes: &mut Buffer, records: &mut Vec<MergedRecord>) -> Result {
        dispatch_x86_64_v3(
            #[inline(always)]
            |_| self.fill_batch(bytes, records),
        )
    }
}

/// Advances the winner's cursor, updates the path from its leaf to the root, and returns the new
/// winner.
#[inline(always)]
fn update_loser_tree(
    winner: MergeKey,
    cursors: &mut [MergeCursor],
    losers: &mut [MergeKey],
    key_layout: MergeKeyLayout,
    monitor: &TaskMonitor,
) -> Result<MergeKey> {
    let mut merge_key = cursors[winner.cursor_index()].advance(key_layout, monitor)?;
    if merge_key.is_duplicate_of(winner) {
        return Ok(merge_key);
    }
    let mut node = (cursors.len() + winner.cursor_index()) / 2;
    while node > 0 {
        (merge_key, losers[node]) =
            order_merge_keys(merge_key, losers[node], cursors, key_layout.order);
        node /= 2;
    }
    Ok(merge_key)
}

/// Returns `a` and `b` in the order of their records.
#[inline]
fn order_merge_keys(
    a: MergeKey,
    b: MergeKey,
    cursors: &[MergeCursor],
    order: Order,
) -> (MergeKey, MergeKey) {
    if a.needs_full_comparison(b) {
        return if precedes_by_full_key(a.cursor_index(), b.cursor_index(), cursors, order) {
            (a, b)
        } else {
            (b, a)
        };
    }
    let (earlier, later) = a.0.ordered(b.0);
    (MergeKey(earlier), MergeKey(later))
}

#[cold]
#[inline(never)]
fn precedes_by_full_key(a: usize, b: usize, cursors: &[MergeCursor], order: Order) -> bool {
    let key = |cursor_index: usize| {
        cursors
            .get(cursor_index)
            .map(MergeCursor::record)
            .map(|(block, record)| record.sort_key(block, order))
    };
    key(a).zip(key(b)).map_or(a < b, |(first, second)| first.cmp(second).then(a.cmp(&b)).is_lt())
}
