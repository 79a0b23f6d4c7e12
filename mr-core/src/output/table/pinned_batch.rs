//! Writes rows that start with the columns of an Arrow batch, without encoding those columns. A
//! hash join uses it for its probe side.

use std::sync::Arc;

use arrow_array::{ArrayRef, DictionaryArray, Int32Array, UInt32Array};
use arrow_select::take::take;

use super::Output;
use crate::output::arrow::row_decoder::{RowDecoder, has_interchangeable_layouts};
use crate::output::rows::RowBuffer;
use crate::row::batch::RowLayout;
use crate::{ArrowColumn, Batch, Result};

/// Pending rows are written when their suffixes reach this many bytes.
const MAX_SUFFIX_BYTES: usize = 256 << 10;
/// Maximum number of pending rows.
const MAX_ROWS: usize = 8192;

/// The leading columns of the rows that are being written, and the pending rows.
pub(super) struct PinnedBatch {
    layout: Arc<RowLayout>,
    /// Empty while no batch is pinned.
    columns: Vec<ArrowColumn>,
    /// For each pending row, its index in `columns`.
    row_indices: Vec<u32>,
    /// For each pending row, its index in `suffixes`. Consecutive rows share an equal suffix.
    suffix_indices: Vec<i32>,
    suffixes: RowBuffer,
    decoder: RowDecoder,
}

impl Output {
    /// Makes the first `column_count` columns of `batch` the start of the rows that
    /// [`write_pinned_row`](Self::write_pinned_row) writes, until [`unpin_batch`](Self::unpin_batch).
    /// Returns false unless the batch has Arrow columns, and the output is columnar and has declared
    /// the types of its other columns. `column_count` must be the same in each call.
    pub fn try_pin_batch(&mut self, batch: &Batch, column_count: usize) -> Result<bool> {
        let (Some(columns), Some(suffix_columns)) = (
            batch.get_arrow_columns().and_then(|columns| columns.get(..column_count)),
            self.columns.get(column_count..),
        ) else {
            return Ok(false);
        };
        if !self.encoder.is_columnar()
            || self.partitioning.is_some()
            || columns.is_empty()
            || suffix_columns.iter().any(|column| column.data_type.is_incomplete())
        {
            return Ok(false);
        }
        let pinned = match &mut self.pinned {
            Some(pinned) => pinned,
            unallocated => unallocated.insert(Box::new(PinnedBatch {
                layout: Arc::new(RowLayout::from_columns(self.columns.clone())),
                columns: Vec::new(),
                row_indices: Vec::new(),
                suffix_indices: Vec::new(),
                suffixes: RowBuffer::default(),
                decoder: RowDecoder::new(suffix_columns)?,
            })),
        };
        pinned.columns = columns.to_vec();
        Ok(true)
    }

    /// Writes the row at `index` of the pinned batch, followed by `suffix`: the remaining columns,
    /// as [`encoder`](Self::encoder) encodes them. Panics if no batch is pinned.
    #[inline]
    pub fn write_pinned_row(&mut self, index: usize, suffix: &[u8]) -> Result {
        let pinned = self.pinned.as_mut().expect("`try_pin_batch` has returned true");
        let suffixes = &mut pinned.suffixes;
        let last_suffix =
            suffixes.get_bounds().last_chunk().map(|&[start, end]| &suffixes.bytes[start..end]);
        if last_suffix != Some(suffix) {
            suffixes.push_row(suffix);
        }
        pinned.row_indices.push(index as u32);
        pinned.suffix_indices.push(suffixes.get_row_count() as i32 - 1);
        match suffixes.end() >= MAX_SUFFIX_BYTES || pinned.row_indices.len() >= MAX_ROWS {
            true => self.write_pending_rows(),
            false => Ok(()),
        }
    }

    /// Writes the pending rows of the pinned batch, and releases its columns.
    pub fn unpin_batch(&mut self) -> Result {
        let result = self.write_pending_rows();
        self.pinned.iter_mut().for_each(|pinned| pinned.columns.clear());
        result
    }

    #[inline(never)]
    fn write_pending_rows(&mut self) -> Result {
        match self.pinned.as_mut().filter(|pinned| !pinned.row_indices.is_empty()) {
            Some(pinned) => pinned.take_batch().and_then(|batch| self.write_batch(&batch)),
            None => Ok(()),
        }
    }
}

impl PinnedBatch {
    /// Removes the pending rows, and returns them as a batch of the output's columns.
    fn take_batch(&mut self) -> Result<Batch> {
        let row_indices = UInt32Array::from(std::mem::take(&mut self.row_indices));
        let suffix_indices = Int32Array::from(std::mem::take(&mut self.suffix_indices));
        let (first_row, row_count) = (row_indices.value(0), row_indices.len());
        let is_consecutive = row_indices.values().iter().copied().eq((first_row..).take(row_count));
        let select_rows = |array: &ArrayRef| match is_consecutive {
            true => Ok(array.slice(first_row as usize, row_count)),
            false => take(array, &row_indices, None),
        };
        let repeat_suffixes = |array: &ArrayRef| match array.len() == row_count {
            true => Ok(array.clone()),
            // The file's encoder then hashes each repeated value once.
            false if has_interchangeable_layouts(array.data_type()) => {
                Ok(Arc::new(DictionaryArray::try_new(suffix_indices.clone(), array.clone())?) as _)
            }
            false => take(array, &suffix_indices, None),
        };

        self.decoder.append_rows(self.suffixes.get_rows())?;
        self.suffixes.clear();
        let suffix_columns = self.decoder.finish()?;
        let prefix = self.columns.iter().map(|it| (select_rows(it.array()), it.data_type()));
        let suffix = suffix_columns.iter().map(|it| (repeat_suffixes(it.array()), it.data_type()));
        let columns =
            prefix.chain(suffix).map(|(array, data_type)| ArrowColumn::new(array?, data_type));
        Ok(Batch::from_arrow_columns(&self.layout, columns.collect::<Result<_>>()?, row_count))
    }
}
