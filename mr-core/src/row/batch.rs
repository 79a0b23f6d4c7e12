//! A reusable batch of records.
//!
//! ```text
//! text   u1,17,"a ""b"""\nu2,,c\n a "b"    the file's bytes, then the unescaped fields
//! cells  (0,2) (23,5) | (16,2) (20,1)      start and length, for the projected columns only
//! spans  (0,15)       | (16,5)             each record's raw text
//! ```

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use crate::{Buffer, Column, Error, Field, Kind, Message, Result};

/// Up to about 256 KiB of records. A [`Reader`](crate::format::reader::Reader) fills it, and a
/// mapper receives its rows.
#[derive(Default)]
pub struct Batch {
    /// Private, so that every mutation invalidates `is_utf8`.
    text: Buffer,
    is_utf8: OnceCell<bool>,
    pub(crate) cells: Vec<Cell>,
    /// Replaces `cells` in a batch of a typed format.
    #[cfg(feature = "parquet")]
    pub(super) arrow: super::arrow::batch::ArrowSlots,
    pub(crate) spans: Vec<Span>,
    rejects: Vec<Reject>,
    pub(crate) layout: Arc<RowLayout>,
    /// Copies of the layout's stride, column count and number count, which save an indirection.
    pub(super) stride: usize,
    pub(super) width: usize,
    pub(super) numbers: usize,
    /// The address and length of the last struct field list that matched the column names.
    pub(super) matched_fields: std::cell::Cell<(usize, usize)>,
}

/// A bad record.
#[derive(Clone, Debug)]
pub struct Reject {
    /// The record's [offset](crate::Row::offset).
    pub offset: u64,
    /// The cause of the rejection.
    pub reason: Error,
    /// The record's raw text.
    pub text: Vec<u8>,
}

/// The range of a field in a batch's text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cell {
    pub start: u32,
    pub len: u32,
    pub kind: Kind,
    /// The reader compared the raw text with `ReadOptions::nulls`, so the decoded value must not be
    /// compared.
    pub is_null_checked: bool,
}

impl Cell {
    /// A field that its record does not have. It reads as NULL.
    pub const MISSING: Self = Self { start: 0, len: 0, kind: Kind::Null, is_null_checked: false };

    #[inline(always)]
    pub fn new(kind: Kind, text: Range<usize>) -> Self {
        Self {
            start: text.start as u32,
            len: (text.end - text.start) as u32,
            kind,
            is_null_checked: false,
        }
    }

    /// Appends missing cells up to `len`. For many, `Vec::resize` is slower: it stores field by
    /// field.
    pub fn pad_with_missing(cells: &mut Vec<Self>, len: usize) {
        static MISSING: [Cell; 128] = [Cell::MISSING; 128];
        while cells.len() < len {
            cells.extend_from_slice(&MISSING[..MISSING.len().min(len - cells.len())]);
        }
    }

    /// Sets the text range of a cell. An empty range is NULL.
    #[inline]
    pub fn set_text(&mut self, text: Range<u32>) {
        (self.start, self.len) = (text.start, text.end - text.start);
        self.kind = if self.len == 0 { Kind::Null } else { Kind::Text };
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }

    #[inline(always)]
    pub fn field(self, text: &[u8]) -> Field<'_> {
        Field { kind: self.kind, bytes: &text[self.range()] }
    }
}

/// The file offset of a record, and its range in a batch's text.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub offset: u64,
    pub start: u32,
    pub len: u32,
    /// The raw text of its cells is valid unquoted CSV.
    pub is_verbatim: bool,
}

impl Span {
    #[inline(always)]
    pub fn new(offset: u64, text: Range<usize>, is_verbatim: bool) -> Self {
        Self { offset, start: text.start as u32, len: (text.end - text.start) as u32, is_verbatim }
    }
}

/// The metadata that all rows of a file share.
#[derive(Default)]
pub(crate) struct RowLayout {
    /// The file's name.
    pub path: std::path::PathBuf,
    pub columns: Vec<Column>,
    /// The index of `columns`, built by the first lookup by name in a wide row.
    pub resolver: std::sync::OnceLock<crate::ColumnResolver>,
    /// The number of cells, after those of the columns, that are read as numbers.
    pub numbers: usize,
    /// Cells per row: one for each column and each number, then those that only the filter reads.
    pub stride: usize,
    pub delimiter: Option<u8>,
    /// For each column, the exclusive end of the run of columns that are also adjacent in the file.
    pub run_ends: Vec<usize>,
    /// The records are JSON objects that are deserialized from their raw text. `columns` are then
    /// the directory columns.
    pub is_whole_json: bool,
    /// The raw text of each record is a validated JSON object.
    pub is_json: bool,
    /// For JSON records, the names and values that the file's directories supply.
    pub directories: Vec<(String, Option<Vec<u8>>)>,
}

impl Batch {
    /// The target size of a batch's text, in bytes.
    pub const SIZE: usize = 256 << 10;
    const MAX_ROWS: usize = 16 << 10;
    const MAX_CELLS: usize = 96 << 10;

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether there are no rows. There may still be rejects.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The columns of the rows.
    pub fn columns(&self) -> &[Column] {
        &self.layout.columns
    }

    /// The bad records, sorted by offset.
    #[doc(hidden)]
    #[inline]
    pub fn rejects(&self) -> &[Reject] {
        &self.rejects
    }

    /// The remaining capacity, in rows and rejected records.
    #[doc(alias = "remaining_capacity")]
    #[inline]
    pub fn room(&self) -> usize {
        let capacity = (Self::MAX_CELLS / self.layout.stride.max(1)).clamp(1, Self::MAX_ROWS);
        capacity.saturating_sub(self.len() + self.rejects.len())
    }

    /// Whether a reader should stop adding records.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.text.len() >= Self::SIZE || self.room() == 0
    }

    /// Adds a row of NULLs, and returns its index. `offset` is its byte offset in the file or, in a
    /// format without byte offsets, its row index.
    #[inline]
    pub fn add_row(&mut self, offset: u64) -> usize {
        self.add_rows(offset..offset + 1)
    }

    /// Adds a row of NULLs for each offset, and returns the index of the first.
    #[inline]
    pub fn add_rows(&mut self, offsets: Range<u64>) -> usize {
        let first = self.len();
        self.spans.extend(offsets.map(|offset| Span::new(offset, 0..0, false)));
        Cell::pad_with_missing(&mut self.cells, self.spans.len() * self.layout.stride);
        first
    }

    /// Copies a field into a row. `slot` is an index into the
    /// [`Projection`](crate::format::scan::projection::Projection)'s columns.
    #[inline]
    pub fn set(&mut self, row: usize, slot: usize, field: Field<'_>) {
        let start = self.text.len();
        self.text_mut().append(field.bytes);
        self.set_range(row, slot, field.kind, start..self.text.len());
    }

    /// Like [`set`](Self::set), for a field that is in the [text](Self::text_mut) already.
    #[inline]
    pub fn set_range(&mut self, row: usize, slot: usize, kind: Kind, text: Range<usize>) {
        self.cells[row * self.layout.stride + slot] = Cell::new(kind, text);
    }

    /// Sets the range of a row's [raw](crate::Row::raw) text. The default is empty.
    #[inline]
    pub fn set_raw(&mut self, row: usize, text: Range<usize>) {
        self.spans[row] = Span::new(self.spans[row].offset, text, false);
    }

    /// Adds a bad record.
    #[cold]
    pub fn reject(&mut self, offset: u64, reason: impl Into<Message>, text: impl Into<Vec<u8>>) {
        let (reason, text) = (Error::bad_record(reason), text.into());
        self.rejects.push(Reject { offset, reason, text });
    }

    /// The text that fields point into.
    #[inline(always)]
    pub fn text(&self) -> &Buffer {
        &self.text
    }

    /// The text, for a reader to read or format into.
    #[inline]
    pub fn text_mut(&mut self) -> &mut Buffer {
        self.is_utf8.take();
        &mut self.text
    }

    /// Borrows the text, and mutably the cells and spans.
    #[inline]
    pub(crate) fn split_mut(&mut self) -> (&Buffer, &mut Vec<Cell>, &mut Vec<Span>) {
        (&self.text, &mut self.cells, &mut self.spans)
    }

    /// Clears the batch and sets its layout.
    pub(crate) fn reset(&mut self, layout: &Arc<RowLayout>) {
        self.text_mut().clear();
        self.cells.clear();
        #[cfg(feature = "parquet")]
        drop(std::mem::take(&mut self.arrow));
        self.spans.clear();
        self.rejects.clear();
        self.layout = Arc::clone(layout);
        (self.stride, self.width) = (layout.stride, layout.columns.len());
        self.numbers = layout.numbers;
        self.matched_fields.take();
    }

    /// Validates the whole text as UTF-8, and caches the result.
    pub(super) fn check_utf8(&self) {
        self.is_utf8.get_or_init(|| simdutf8::basic::from_utf8(&self.text).is_ok());
    }

    /// Returns a cell's text if [`check_utf8`](Self::check_utf8) has validated it and it does not
    /// end the buffer.
    #[inline]
    pub(super) fn checked_str(&self, cell: &Cell) -> Option<&str> {
        let text = (self.is_utf8.get() == Some(&true)).then_some(&self.text)?;
        // The following byte shows whether the cell ends at a character boundary.
        let bytes = text.get(cell.range().start..cell.range().end + 1)?;
        let starts_character = |byte: &u8| !(0x80..0xc0).contains(byte);
        let (next, field_bytes) = bytes.split_last()?;
        // SAFETY: the text was validated, and `text_mut`, the only way to change it, resets
        // `is_utf8`. The range starts and ends at character boundaries.
        (starts_character(&bytes[0]) && starts_character(next))
            .then(|| unsafe { str::from_utf8_unchecked(field_bytes) })
    }

    /// Returns the raw text of a row.
    #[inline]
    pub(super) fn raw(&self, row: usize) -> &[u8] {
        let span = &self.spans[row];
        &self.text.padded()[span.start as usize..][..span.len as usize]
    }

    /// Removes the rows and rejects for which `predicate(text, offset)` holds. Returns their count.
    pub(crate) fn remove_records(&mut self, predicate: impl Fn(&[u8], u64) -> bool) -> usize {
        let (stride, record_count) = (self.layout.stride, self.len() + self.rejects.len());
        self.rejects.retain(|reject| !predicate(&self.text, reject.offset));
        let (mut row, mut kept_count) = (0, 0);
        self.spans.retain(|span| {
            let is_kept = !predicate(&self.text, span.offset);
            self.cells.copy_within(row * stride..(row + 1) * stride, kept_count * stride);
            (row, kept_count) = (row + 1, kept_count + usize::from(is_kept));
            is_kept
        });
        self.cells.truncate(kept_count * stride);
        record_count - kept_count - self.rejects.len()
    }

    /// Keeps the rows for which `predicate` is true, and rejects those for which it fails.
    pub(crate) fn retain(&mut self, predicate: impl Fn(&[u8], &[Cell]) -> Result<bool>) {
        let stride = self.layout.stride;
        let mut kept_count = 0;
        for row in 0..self.len() {
            let cells = row * stride..(row + 1) * stride;
            match predicate(&self.text, &self.cells[cells.clone()]) {
                Ok(false) => {}
                Ok(true) => {
                    self.cells.copy_within(cells, kept_count * stride);
                    self.spans[kept_count] = self.spans[row];
                    kept_count += 1;
                }
                Err(reason) => {
                    let (offset, text) = (self.spans[row].offset, self.raw(row).to_vec());
                    self.rejects.push(Reject { offset, reason, text });
                }
            }
        }
        self.rejects.sort_by_key(|reject| reject.offset);
        self.cells.truncate(kept_count * stride);
        self.spans.truncate(kept_count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checked_str_requires_character_boundaries() {
        let (mut batch, text) = (Batch::default(), "aé€,😀b");
        batch.text_mut().append(text.as_bytes());
        batch.check_utf8();
        for range in (0..text.len()).flat_map(|end| (0..=end).map(move |start| start..end)) {
            assert_eq!(batch.checked_str(&Cell::new(Kind::Text, range.clone())), text.get(range));
        }
    }
}
