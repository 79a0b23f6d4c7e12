//! Selects the rows of a row group that may pass the filter: by the statistics of the row group,
//! by those of its pages, and then by decoding only the filter's columns (late materialization).

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::chunk::ChunkLayout;
use super::column::ColumnPlan;
use super::decoder::{DecodedBatch, RowGroupDecoder, RowRanges};
use super::footer::{Footer, RowGroup};
use super::memory::MemoryPlan;
use super::statistics::ZoneMap;
use crate::Result;
use crate::format::filter::bound::BoundFilter;

/// With fewer rows than this for each selected range, skipping costs more than decoding all rows.
const MIN_ROWS_PER_RANGE: usize = 128;
/// Maximum ranges of one selection, summed over the decoders, each of which copies them.
const MAX_TOTAL_RANGES: usize = 32 << 10;
/// Maximum rows that one call decodes, so that a task reports progress and can be cancelled.
const MAX_SCANNED_ROWS: usize = 4 << 20;
/// Maximum number of row groups that are decoded whole before late materialization is tried again.
const MAX_BACKOFF: usize = 32;

#[derive(Default)]
pub(super) struct RowSelector {
    filter: BoundFilter,
    /// The distinct plans of the filter's slots.
    plans: Vec<Arc<ColumnPlan>>,
    /// For each slot of the filter, an index into `plans`.
    slot_plans: HashMap<usize, usize>,
    /// The plans that the filter does not read.
    other_plans: Vec<Arc<ColumnPlan>>,
    /// The number of row groups to decode whole after too many rows passed, and how many remain.
    backoff: usize,
    remaining_backoff: usize,
}

impl RowSelector {
    /// `slot_plans` has an index into `plans` for each slot that the file fills.
    pub fn new(
        filter: &BoundFilter,
        plans: &[Arc<ColumnPlan>],
        slot_plans: &[Option<usize>],
    ) -> Self {
        let mut selector = Self { filter: filter.clone(), ..Self::default() };
        let mut indices = vec![None; plans.len()];
        for slot in filter.list_slots() {
            let Some(plan) = slot_plans[slot] else { return Self::default() };
            let index = *indices[plan].get_or_insert_with(|| {
                selector.plans.push(Arc::clone(&plans[plan]));
                selector.plans.len() - 1
            });
            selector.slot_plans.insert(slot, index);
        }
        let others = plans.iter().zip(indices).filter(|(_, index)| index.is_none());
        Self { other_plans: others.map(|(plan, _)| Arc::clone(plan)).collect(), ..selector }
    }

    /// Iterates over the leaves that the filter reads.
    pub fn iterate_leaves(&self) -> impl Iterator<Item = usize> {
        self.plans.iter().flat_map(|plan| &plan.leaves).map(|leaf| leaf.index)
    }

    pub fn may_match_row_group(&self, footer: &Footer, group: &RowGroup) -> bool {
        let maps = self.plans.iter().map(|plan| ZoneMap::from_chunk(footer, group, plan));
        self.may_match_row(&maps.collect::<Vec<_>>(), 0)
    }

    /// Whether the filter may pass in the zones that contain `row`. There is a map for each plan.
    fn may_match_row(&self, maps: &[Option<ZoneMap>], row: usize) -> bool {
        self.filter.may_match(|slot| Some(maps[self.slot_plans[&slot]].as_ref()?.find_zone(row).1))
    }

    /// Examines a non-empty prefix of `rows`. Returns its rows that may pass, and its end.
    pub fn select_rows(
        &mut self,
        footer: &Footer,
        group: &Arc<RowGroup>,
        memory: &Arc<MemoryPlan>,
        rows: Range<usize>,
    ) -> Result<(RowRanges, usize)> {
        let candidates = self.prune_pages(footer, group, rows.clone())?;
        // The filter's columns are decoded twice, so the others must be worth it.
        let [filter_len, other_len] = [&self.plans, &self.other_plans].map(|plans| {
            let leaves = plans.iter().flat_map(|plan| &plan.leaves);
            let chunks = leaves.map(|leaf| ChunkLayout::new(group.metadata.column(leaf.index)));
            chunks.map(|chunk| chunk.decompressed_len).fold(0, u64::saturating_add)
        });
        let is_backing_off = self.remaining_backoff > 0;
        self.remaining_backoff -= usize::from(is_backing_off);
        if self.plans.is_empty() || other_len <= filter_len || is_backing_off {
            return Ok((candidates, rows.end));
        }
        let plans = self.plans.clone();
        let decoder = RowGroupDecoder::new(footer, group, memory, plans, candidates);
        self.evaluate_filter(decoder, rows.end)
    }

    fn prune_pages(
        &self,
        footer: &Footer,
        group: &RowGroup,
        rows: Range<usize>,
    ) -> Result<RowRanges> {
        let read_map = |plan: &Arc<ColumnPlan>| {
            let pages = ZoneMap::read_pages(footer, group, plan)?;
            Ok(pages.or_else(|| ZoneMap::from_chunk(footer, group, plan)))
        };
        let maps = self.plans.iter().map(read_map).collect::<Result<Vec<_>>>()?;
        let (mut selected, mut start) = (RowRanges::new(), rows.start);
        while start < rows.end {
            let ends = maps.iter().flatten().map(|map| map.find_zone(start).0);
            let end = ends.fold(rows.end, usize::min);
            if self.may_match_row(&maps, start) {
                append_rows(&mut selected, start..end);
            }
            start = end;
        }
        Ok(selected)
    }

    /// Evaluates the filter on the decoder's rows, which end at or before `end`, while few pass.
    fn evaluate_filter(
        &mut self,
        mut decoder: RowGroupDecoder,
        end: usize,
    ) -> Result<(RowRanges, usize)> {
        let max_range_count = (MAX_TOTAL_RANGES / (self.other_plans.len() + 8)).max(64);
        let (mut selected, mut selected_count, mut scanned_count) = (RowRanges::new(), 0, 0);
        while let Some(DecodedBatch { rows, columns }) = decoder.read()? {
            let row_count = rows.iter().map(Range::len).sum();
            let get_column = |slot| &columns[self.slot_plans[&slot]];
            let mask = self.filter.select_candidate_rows(row_count, get_column);
            scanned_count += row_count;
            selected_count += mask.count_set_bits();
            let range_count = selected.len() + mask.set_slices().count();
            if 2 * selected_count > scanned_count
                || range_count.saturating_sub(1) * MIN_ROWS_PER_RANGE > scanned_count
            {
                self.backoff = (4 * self.backoff).clamp(1, MAX_BACKOFF);
                self.remaining_backoff = self.backoff;
                let unexamined = rows.into_iter().chain(decoder.into_remaining_rows());
                unexamined.for_each(|rows| append_rows(&mut selected, rows));
                return Ok((selected, end));
            }
            let (mut mask_offset, mut scanned_end) = (0, 0);
            for rows in rows {
                for (start, end) in mask.slice(mask_offset, rows.len()).set_slices() {
                    append_rows(&mut selected, rows.start + start..rows.start + end);
                }
                (mask_offset, scanned_end) = (mask_offset + rows.len(), rows.end);
            }
            if selected.len() >= max_range_count || scanned_count >= MAX_SCANNED_ROWS {
                return Ok((selected, scanned_end));
            }
        }
        self.backoff = 0;
        Ok((selected, end))
    }
}

fn append_rows(ranges: &mut RowRanges, rows: Range<usize>) {
    match ranges.back_mut() {
        Some(last) if last.end == rows.start => last.end = rows.end,
        _ => ranges.push_back(rows),
    }
}
