//! A cursor over one input of a merge. It precomputes the merge keys of a few records at a time.

use mr_core::{Buffer, Result, prefetch};

use super::SortedRun;
use crate::report::task_monitor::TaskMonitor;
use crate::shuffle::record::{KeyPrefix, Order, RecordSpan};

/// Number of records whose merge keys are computed at once. A separate loop keeps header parsing
/// out of the merge's dependency chain.
const LOOKAHEAD_LEN: usize = 32;

/// `| key prefix: 14 bytes | truncated flag: 1 bit | cursor index: 15 bits |`. Comparing two orders
/// their records, unless both keys are truncated and have the same prefix. Equal keys are ordered
/// by cursor index, which makes the merge stable.
#[derive(Clone, Copy)]
pub struct MergeKey(pub KeyPrefix);

impl MergeKey {
    pub const PREFIX_BYTES: usize = 14;
    /// Sentinel that is greater than every record's merge key, and has no valid cursor index.
    pub const EXHAUSTED: Self = Self(KeyPrefix { high: u64::MAX, low: u64::MAX });
    const TRUNCATED_FLAG: u64 = 1 << 15;
    const CURSOR_INDEX_MASK: u64 = Self::TRUNCATED_FLAG - 1;

    #[inline]
    pub fn cursor_index(self) -> usize {
        (self.0.low & Self::CURSOR_INDEX_MASK) as usize
    }

    /// Whether both have the same untruncated key and the same cursor index.
    #[inline]
    pub fn is_duplicate_of(self, Self(other): Self) -> bool {
        let KeyPrefix { high, low } = self.0;
        (high ^ other.high) | (low ^ other.low) | low & Self::TRUNCATED_FLAG == 0
    }

    /// Whether both keys are truncated and their prefixes are equal.
    #[inline]
    pub fn needs_full_comparison(self, Self(other): Self) -> bool {
        let KeyPrefix { high, low } = self.0;
        (high ^ other.high)
            | (low ^ other.low) & !Self::CURSOR_INDEX_MASK
            | !low & Self::TRUNCATED_FLAG
            == 0
    }
}

/// Selects the bytes of a record that form its [`MergeKey`].
#[derive(Clone, Copy)]
pub struct MergeKeyLayout {
    pub order: Order,
    /// Length of the prefix common to all keys. A [`MergeKey`] starts after it.
    pub shared: usize,
}

/// The read position in one sorted run.
pub struct MergeCursor<'t> {
    index: usize,
    run: Box<dyn SortedRun + 't>,
    block: Buffer,
    /// The current record is `lookahead[position]`; the first `len` entries are valid.
    lookahead: [(MergeKey, RecordSpan); LOOKAHEAD_LEN],
    position: usize,
    len: usize,
    /// Offset in the block of the first record that is not yet in `lookahead`.
    next_record_offset: usize,
}

impl<'t> MergeCursor<'t> {
    /// Creates a cursor positioned before the first record of `block`, which is from `run`.
    pub fn new(index: usize, run: Box<dyn SortedRun + 't>, block: Buffer) -> Self {
        let lookahead = [(MergeKey::EXHAUSTED, RecordSpan::default()); LOOKAHEAD_LEN];
        Self { index, run, block, lookahead, position: 0, len: 1, next_record_offset: 0 }
    }

    /// Returns the padded block that contains the current record, and the record's offsets.
    #[inline]
    pub fn record(&self) -> (&[u8], RecordSpan) {
        (self.block.padded(), self.lookahead[self.position % LOOKAHEAD_LEN].1)
    }

    /// Advances to the next record, and returns its merge key.
    #[inline]
    pub fn advance(
        &mut self,
        key_layout: MergeKeyLayout,
        monitor: &TaskMonitor,
    ) -> Result<MergeKey> {
        self.position += 1;
        if self.position == self.len {
            self.refill_lookahead(key_layout, monitor)?;
        }
        Ok(self.lookahead[self.position % LOOKAHEAD_LEN].0)
    }

    #[inline(never)]
    fn refill_lookahead(
        &mut self,
        MergeKeyLayout { order, shared }: MergeKeyLayout,
        monitor: &TaskMonitor,
    ) -> Result {
        if self.next_record_offset >= self.block.len() {
            self.next_record_offset = 0;
            monitor.advance(self.run.read_block(&mut self.block)?)?;
        }
        self.lookahead[0].0 = MergeKey::EXHAUSTED;
        let (block, end) = (self.block.padded(), self.block.len());
        let (mut start, mut len) = (self.next_record_offset, 0);
        while start < end && len < LOOKAHEAD_LEN {
            // A merge reads more streams than the hardware prefetcher can track.
            prefetch(block, start + 512);
            prefetch(block, start + 576);
            let record = RecordSpan::at(block, start);
            let key = record.key + shared..record.sort_end(order);
            let truncated_flag =
                u64::from(key.end > key.start + MergeKey::PREFIX_BYTES) * MergeKey::TRUNCATED_FLAG;
            let KeyPrefix { high, low } = KeyPrefix::of(block, key);
            let low = low & !(MergeKey::TRUNCATED_FLAG | MergeKey::CURSOR_INDEX_MASK)
                | truncated_flag
                | self.index as u64;
            self.lookahead[len] = (MergeKey(KeyPrefix { high, low }), record);
            (start, len) = (record.end, len + 1);
        }
        (self.position, self.len, self.next_record_offset) = (0, len, start);
        Ok(())
    }
}
