//! Announces the column chunks of the next row groups to a reader with high latency.

use std::collections::VecDeque;
use std::ops::Range;

use super::chunk::ChunkLayout;
use super::footer::{Footer, RowGroup};
use super::selection::RowSelector;

/// Limits of the announced row groups. The reader fetches as many as its memory allows.
const MAX_CHUNK_COUNT: usize = 256;
const MAX_TOTAL_LEN: u64 = 64 << 20;
/// Chunks are requested together if the gap between them and their total length are within these.
const MAX_GAP_LEN: u64 = 4 << 10;
const MAX_COALESCED_LEN: u64 = 1 << 20;
/// A page cursor reads a little beyond its chunk.
const PADDING_LEN: u64 = 128;
/// After this many row groups without a selected row, only the filter's columns are announced.
const MAX_EMPTY_GROUP_COUNT: usize = 4;

#[derive(Default)]
pub(super) struct ChunkPrefetcher {
    /// The row groups that are not pruned, from the current one on.
    groups: VecDeque<GroupRanges>,
    /// The index of the first row group that has not been examined.
    next_index: usize,
    /// The number of row groups to announce. It grows, because some callers read only one batch.
    group_count: usize,
    /// The number of consecutive row groups in which no row passed the filter.
    empty_group_count: usize,
}

struct GroupRanges {
    rows: Range<u64>,
    all_chunks: Vec<Range<u64>>,
    filter_chunks: Vec<Range<u64>>,
}

impl ChunkPrefetcher {
    /// Announces the chunks of `leaves` for `rows`, which start in a row group that is read.
    pub fn announce_rows(
        &mut self,
        footer: &mut Footer,
        selector: &RowSelector,
        leaves: &[usize],
        rows: Range<u64>,
    ) {
        while self.groups.pop_front_if(|group| group.rows.end <= rows.start).is_some() {}
        if self.groups.is_empty() {
            self.next_index = footer.find_row_group(rows.start);
        }
        self.group_count = (4 * self.group_count).clamp(2, MAX_CHUNK_COUNT);
        let last_index = footer.find_row_group(rows.end - 1);
        while self.next_index <= last_index && self.has_capacity() {
            // The error recurs when the row group is read.
            let Ok(group) = footer.read_row_group(self.next_index) else { break };
            self.next_index += 1;
            if selector.may_match_row_group(footer, &group) {
                let all_chunks = coalesce_chunks(&group, leaves.iter().copied());
                let filter_chunks = coalesce_chunks(&group, selector.iterate_leaves());
                self.groups.push_back(GroupRanges { rows: group.rows, all_chunks, filter_chunks });
            }
        }
        self.announce_groups(footer);
    }

    /// Records whether the filter has selected any of the rows that it examined last.
    pub fn record_selection(&mut self, footer: &Footer, is_empty: bool) {
        let omitted_chunks = self.omits_chunks();
        self.empty_group_count = if is_empty { self.empty_group_count + 1 } else { 0 };
        if omitted_chunks && !is_empty {
            self.group_count = 0;
            let current = self.groups.front().map_or(&[][..], |group| &group.all_chunks);
            let later = self.groups.iter().skip(1).flat_map(|group| &group.filter_chunks);
            footer.file().prefetch_ranges(&Vec::from_iter(current.iter().chain(later).cloned()));
            // One match does not predict another.
            self.empty_group_count = MAX_EMPTY_GROUP_COUNT - 1;
        }
    }

    fn omits_chunks(&self) -> bool {
        self.empty_group_count >= MAX_EMPTY_GROUP_COUNT
    }

    fn has_capacity(&self) -> bool {
        let chunks = || self.groups.iter().flat_map(|group| &group.all_chunks);
        let total_len = chunks().map(|it| it.end - it.start).fold(0, u64::saturating_add);
        self.groups.len() < 2
            || self.groups.len() < self.group_count
                && chunks().count() < MAX_CHUNK_COUNT
                && total_len < MAX_TOTAL_LEN
    }

    fn announce_groups(&self, footer: &Footer) {
        let chunks = self.groups.iter().flat_map(|group| match self.omits_chunks() {
            true => &group.filter_chunks,
            false => &group.all_chunks,
        });
        footer.file().prefetch_ranges(&Vec::from_iter(chunks.cloned()));
    }
}

/// Returns the byte ranges of the chunks of `leaves`, in which small neighbors are merged.
fn coalesce_chunks(group: &RowGroup, leaves: impl Iterator<Item = usize>) -> Vec<Range<u64>> {
    let chunks = leaves.map(|leaf| ChunkLayout::new(group.metadata.column(leaf)).range);
    let mut ranges = Vec::from_iter(chunks.map(|it| it.start..it.end.saturating_add(PADDING_LEN)));
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, merged| {
        let is_merged = next == merged
            || next.start.saturating_sub(merged.end) <= MAX_GAP_LEN
                && next.end - merged.start <= MAX_COALESCED_LEN;
        if is_merged {
            merged.end = merged.end.max(next.end);
        }
        is_merged
    });
    ranges
}
