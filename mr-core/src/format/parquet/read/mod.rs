//! Reads Parquet files: the projected columns of the row groups that the filter does not prune.
//!
//! Rows are mapped linearly to byte offsets, and a split owns the rows in its range. So all threads
//! read a file with one large row group, and a small split is an unbiased sample.

mod chunk;
mod column;
mod decoder;
mod file;
mod footer;
mod int96;
mod memory;
mod page_contents;
mod pages;
mod prefetch;
mod schema;
mod selection;
mod statistics;
mod thrift;

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::NullArray;

use self::chunk::ChunkLayout;
use self::column::ColumnPlan;
use self::decoder::{DecodedBatch, RowGroupDecoder};
use self::file::BoundedFileReader;
use self::footer::{Footer, RowGroup};
use self::memory::MemoryPlan;
use self::prefetch::ChunkPrefetcher;
use self::schema::{RootColumn, read_root_columns};
use self::selection::RowSelector;
use super::Parquet;
use crate::format::reader::{InputFormat, Query, Reader, count_skipped};
use crate::format::scan::projection::Projection;
use crate::format::source::Source;
use crate::format::split::{Cut, Split};
use crate::{ArrowColumn, Batch, Column, Counters, Error, InputPosition, PathStep, Result, Type};

impl InputFormat for Parquet {
    fn name(&self) -> &str {
        "parquet"
    }

    fn has_extension(&self, extension: &str) -> bool {
        matches!(extension, "parquet" | "parq" | "pq")
    }

    fn magic(&self) -> Option<&[u8]> {
        Some(b"PAR1")
    }

    fn open(&self, source: &mut Source, query: &Query) -> Result<Box<dyn Reader>> {
        let message = "Parquet cannot be read inside an archive; decompress the file first";
        let (reader, len) = source.get_range_reader().ok_or_else(|| Error::new(message))?;
        let file = Arc::new(BoundedFileReader::new(reader, len));
        catch_parquet_panic(|| {
            let mut footer = Footer::read(&file)?;
            let roots = read_root_columns(&mut footer)?.into_iter().map(Arc::new).collect();
            Ok(Box::new(ParquetReader::new(footer, roots, query.record_limit)) as _)
        })
    }
}

#[cold]
fn create_corruption_error(part: &str, detail: impl Display) -> Error {
    let detail = detail.to_string().replace("Parquet argument error: ", "");
    Error::new(format_args!("corrupt Parquet {part}: {}", detail.replace("Parquet error: ", "")))
}

/// Converts a panic of the `parquet` crate, which some corrupt files cause, to an error.
fn catch_parquet_panic<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(action))
        .unwrap_or_else(|_| Err(create_corruption_error("data", "it cannot be decoded")))
}

struct ParquetReader {
    footer: Footer,
    roots: Vec<Arc<RootColumn>>,
    record_limit: usize,
    /// The distinct columns and paths of the projection.
    plans: Vec<Arc<ColumnPlan>>,
    /// For each slot, an index into `plans`.
    slot_plans: Vec<Option<usize>>,
    memory: Arc<MemoryPlan>,
    selector: RowSelector,
    prefetcher: ChunkPrefetcher,
    /// The rows of the split that no decoder has taken yet.
    rows: Range<u64>,
    /// The latest row group, which the next split may start in.
    group: Option<Arc<RowGroup>>,
    /// A decoder, and the index in the file of its row group's first row.
    decoder: Option<(RowGroupDecoder, u64)>,
    counters: Counters,
}

impl ParquetReader {
    fn new(footer: Footer, roots: Vec<Arc<RootColumn>>, record_limit: usize) -> Self {
        Self {
            memory: Arc::new(MemoryPlan::new(&footer, Vec::new(), record_limit)),
            footer,
            roots,
            record_limit,
            plans: Vec::new(),
            slot_plans: Vec::new(),
            selector: RowSelector::default(),
            prefetcher: ChunkPrefetcher::default(),
            rows: 0..0,
            group: None,
            decoder: None,
            counters: Counters::default(),
        }
    }

    /// Iterates over the leaves that the plans read, with repeats.
    fn iterate_leaves(&self) -> impl Iterator<Item = usize> {
        self.plans.iter().flat_map(|plan| &plan.leaves).map(|leaf| leaf.index)
    }

    fn find_row_group(&mut self, row: u64) -> Result<Arc<RowGroup>> {
        let group = match self.group.take().filter(|group| group.rows.contains(&row)) {
            Some(group) => group,
            None => Arc::new(self.footer.read_row_group(self.footer.find_row_group(row))?),
        };
        Ok(Arc::clone(self.group.insert(group)))
    }

    fn count_row_group(&mut self, group: &RowGroup, is_read: bool) {
        let mut is_leaf_read = vec![false; group.metadata.num_columns()];
        self.iterate_leaves().for_each(|leaf| is_leaf_read[leaf] = is_read);
        let (mut read_len, mut skipped_len) = (0, 0);
        for (chunk, is_read) in group.metadata.columns().iter().zip(is_leaf_read) {
            let Range { start, end } = ChunkLayout::new(chunk).range;
            let total = if is_read { &mut read_len } else { &mut skipped_len };
            *total += (end - start).min(self.footer.file().len);
        }
        self.counters.add("input.row_groups_read", is_read.into());
        self.counters.add("input.row_groups_skipped", (!is_read).into());
        self.counters.add("input.bytes_read", read_len);
        self.counters.add("input.bytes_skipped", skipped_len);
    }

    /// Takes the split's next rows, and opens a decoder for those that may pass the filter. Returns
    /// whether it has examined rows without finding any.
    fn open_next_rows(&mut self) -> Result<bool> {
        let group = self.find_row_group(self.rows.start)?;
        let is_read = self.selector.may_match_row_group(&self.footer, &group);
        let first_row = group.rows.start;
        if self.rows.start == first_row {
            self.count_row_group(&group, is_read);
        }
        let end_row = self.rows.end.min(group.rows.end);
        if !is_read {
            self.rows.start = end_row;
            return Ok(false);
        }
        let has_high_latency = self.footer.file().has_high_latency();
        if has_high_latency {
            let (leaves, rows) = (Vec::from_iter(self.iterate_leaves()), self.rows.clone());
            self.prefetcher.announce_rows(&mut self.footer, &self.selector, &leaves, rows);
        }
        let [start, end] = [self.rows.start, end_row].map(|row| (row - first_row) as usize);
        let (rows, end) =
            self.selector.select_rows(&self.footer, &group, &self.memory, start..end)?;
        self.rows.start = first_row + end as u64;
        let selected_count: usize = rows.iter().map(Range::len).sum();
        if has_high_latency {
            self.prefetcher.record_selection(&self.footer, selected_count == 0);
        }
        count_skipped(
            &mut self.counters,
            "input.filtered_rows",
            (end - start - selected_count) as u64,
        );
        let plans = self.plans.clone();
        let decoder = RowGroupDecoder::new(&self.footer, &group, &self.memory, plans, rows);
        self.decoder = Some((decoder, first_row));
        Ok(selected_count == 0)
    }

    /// Returns the index of the row after those that were read or skipped, or `None` at the end.
    fn fill_batch(&mut self, batch: &mut Batch) -> Result<Option<u64>> {
        loop {
            if let Some((decoder, first_row)) = &mut self.decoder
                && let Some(DecodedBatch { rows, columns }) = decoder.read()?
            {
                let row_count = rows.iter().map(Range::len).sum();
                let get_column = |plan: &Option<usize>| match *plan {
                    Some(index) => Ok(columns[index].clone()),
                    None => ArrowColumn::new(Arc::new(NullArray::new(row_count)), Type::Any),
                };
                let columns = self.slot_plans.iter().map(get_column).collect::<Result<_>>()?;
                let end = rows.last().map(|rows| *first_row + rows.end as u64);
                for Range { start, end } in rows {
                    batch.add_arrow_rows(*first_row + start as u64..*first_row + end as u64);
                }
                batch.set_arrow_columns(columns);
                return Ok(end);
            }
            self.decoder = None;
            if self.rows.is_empty() {
                return Ok(None);
            }
            // The empty batch lets the task report its progress.
            if self.open_next_rows()? {
                return Ok(Some(self.rows.start));
            }
        }
    }
}

impl Reader for ParquetReader {
    fn columns(&mut self, _: &mut Source) -> Result<Vec<Column>> {
        Ok(self.roots.iter().map(|root| Column::from_arrow(&root.field)).collect())
    }

    fn project(&mut self, projection: &Projection) -> Result {
        let (mut plans, mut plan_indices) = (Vec::new(), HashMap::new());
        let slots = projection.columns.iter().zip(&projection.paths).map(|(column, path)| {
            let (root, steps) = ((*column)?, path.as_ref().map_or(&[][..], |path| &path.steps));
            let key = (root, steps.iter().map(PathStep::name).collect::<Vec<_>>());
            Some(*plan_indices.entry(key).or_insert_with(|| {
                plans.push(Arc::new(ColumnPlan::new(&self.roots[root], steps)));
                plans.len() - 1
            }))
        });
        self.slot_plans = slots.collect();
        self.plans = plans;
        let leaves = self.iterate_leaves().collect();
        self.memory = Arc::new(MemoryPlan::new(&self.footer, leaves, self.record_limit));
        self.selector = RowSelector::new(&projection.filter, &self.plans, &self.slot_plans);
        Ok(())
    }

    fn select(&mut self, _: &mut Source, split: Split) -> Result {
        let len = self.footer.file().len;
        let row_count = if self.roots.is_empty() { 0 } else { self.footer.row_count().into() };
        let get_row =
            |byte: u64| (u128::from(byte.min(len)) * row_count).div_ceil(len.into()) as u64;
        (self.rows, self.decoder) = (get_row(split.start)..get_row(split.end), None);
        self.prefetcher = ChunkPrefetcher::default();
        Ok(())
    }

    fn read(&mut self, source: &mut Source, batch: &mut Batch) -> Result<bool> {
        let Some(end_row) = catch_parquet_panic(|| self.fill_batch(batch))? else {
            return Ok(false);
        };
        // An empty read reports the progress to the source.
        let scaled_end = u128::from(end_row) * u128::from(self.footer.file().len);
        let offset = (scaled_end / u128::from(self.footer.row_count())) as u64;
        source.read_at(offset, 0, batch.text_mut()).map(|_| true)
    }

    fn cut(&self) -> Cut {
        Cut::Anywhere
    }

    fn locate(&mut self, _: &mut Source, offset: u64) -> Result<InputPosition> {
        Ok(InputPosition::from_row(offset + 1))
    }

    fn finish(&mut self, counters: &mut Counters) {
        counters.merge(&self.counters);
    }

    fn memory(&self) -> usize {
        self.memory.estimate_total_bytes()
    }
}
