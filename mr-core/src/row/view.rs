//! One row of a batch.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use super::batch::{Cell, RowLayout};
use crate::number::integer::parse_short_int;
use crate::schema::resolver::{ColumnResolver, search_names};
use crate::simd::padded_slice::PaddedSlice;
use crate::{Batch, Column, Decimal, Field, Result, ValueRef};

/// A record whose columns are known only when the job runs.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    // At most two words, so that a row is passed in registers.
    pub(super) batch: &'a Batch,
    pub(super) index: usize,
}

impl Batch {
    /// Returns the row at `index`. Panics unless `index < self.len()`.
    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        assert!(index < self.len(), "row index {index} is out of range");
        Row { batch: self, index }
    }

    /// Calls `visit` with each field of the column at `index`, until it returns `None`.
    #[inline(always)]
    pub(crate) fn visit_fields(
        &self,
        index: usize,
        mut visit: impl FnMut(Field<'_>) -> Option<()>,
    ) -> Option<()> {
        let text = self.text().padded();
        for row_cells in self.cells.chunks_exact(self.stride) {
            visit(row_cells[index].field(text))?;
        }
        // An Arrow batch has no cells.
        let arrow_row_count = if self.cells.is_empty() { self.len() } else { 0 };
        self.rows().take(arrow_row_count).try_for_each(|row| visit(row.field(index)))
    }

    /// Iterates over the rows.
    #[inline]
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.len()).map(|index| Row { batch: self, index })
    }
}

impl<'a> Row<'a> {
    #[inline]
    pub(super) fn cells(self) -> &'a [Cell] {
        &self.batch.cells[self.index * self.batch.stride..][..self.batch.width]
    }

    /// The number of fields.
    #[inline]
    pub fn len(self) -> usize {
        self.batch.width
    }

    /// Whether there are no fields.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Returns the text of the field at `index`. Panics unless `index < self.len()`.
    #[inline(always)]
    pub fn field(self, index: usize) -> Field<'a> {
        assert!(index < self.len(), "field index is out of range");
        self.get_slot_field(index)
    }

    #[inline(always)]
    fn get_slot_field(self, slot: usize) -> Field<'a> {
        let cell_index = self.index * self.batch.stride + slot;
        // An Arrow batch has no cells, so the bounds check selects it.
        #[cfg(feature = "parquet")]
        if cell_index >= self.batch.cells.len() {
            std::hint::cold_path();
            return self.batch.arrow.get_field(self.index, slot);
        }
        self.batch.cells[cell_index].field(self.batch.text().padded())
    }

    /// Returns the typed value at `index`. Panics unless `index < self.len()`.
    #[inline]
    pub fn value(self, index: usize) -> ValueRef<'a> {
        let data_type = self.columns()[index].data_type;
        #[cfg(feature = "parquet")]
        if let Some(columns) = self.batch.get_arrow_slots() {
            return columns[index].get_value(self.index);
        }
        ValueRef::from_field(self.get_slot_field(index), data_type)
    }

    /// Parses the column at `index` of `Input::numbers` with [`Decimal::parse`]. Returns `None` for
    /// NULL. Panics if `index` is out of range.
    #[inline]
    pub fn number(self, index: usize) -> Result<Option<Decimal>> {
        let slot = self.get_number_slot(index);
        #[cfg(feature = "parquet")]
        if self.batch.cells.is_empty()
            && let Some(number) = self.get_exact_number(slot).or_else(|| self.convert_float(slot))
        {
            return Ok(Some(number));
        }
        self.get_slot_field(slot).get().map(Decimal::parse).transpose()
    }

    /// Returns the column at `index` of `Input::numbers` if it is NaN or an infinity, which
    /// [`number`](Self::number) rejects. Panics if `index` is out of range.
    pub fn get_non_finite_number(self, index: usize) -> Option<f64> {
        match ValueRef::parse_number(self.get_slot_field(self.get_number_slot(index)).get()?)? {
            ValueRef::Float(float) => Some(float),
            _ => None,
        }
    }

    /// The fast path of [`number`](Self::number), for a short integer. If it returns `None`, call
    /// `number`.
    #[inline(always)]
    pub fn integer(self, index: usize) -> Option<i64> {
        let (slot, text) = (self.get_number_slot(index), self.batch.text());
        match self.batch.cells.get(self.index * self.batch.stride + slot) {
            Some(cell) => parse_short_int(cell.field(text.padded()).bytes, text.as_padded_slice()),
            None => self.get_exact_number(slot)?.to_units().filter(|it| it.1 == 0).map(|it| it.0),
        }
    }

    /// Returns the value in `slot` if an Arrow column stores it as an integer or a decimal.
    #[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
    fn get_exact_number(self, slot: usize) -> Option<Decimal> {
        #[cfg(feature = "parquet")]
        match self.batch.get_arrow_slots()?[slot].get_value(self.index) {
            ValueRef::Int(integer) => return Some(integer.into()),
            ValueRef::Decimal(decimal) => return Some(decimal),
            _ => {}
        }
        None
    }

    /// Returns the value in `slot` if it is a finite `f64` of an Arrow column.
    #[cfg(feature = "parquet")]
    fn convert_float(self, slot: usize) -> Option<Decimal> {
        match self.batch.get_arrow_slots()?[slot].get_value(self.index) {
            ValueRef::Float(float) => Decimal::from_f64(float),
            _ => None,
        }
    }

    #[inline]
    fn get_number_slot(self, index: usize) -> usize {
        assert!(index < self.batch.numbers, "number index is out of range");
        self.batch.width + index
    }

    /// Iterates over the fields.
    #[inline]
    pub fn fields(self) -> impl ExactSizeIterator<Item = Field<'a>> + Clone {
        (0..self.len()).map(move |slot| self.get_slot_field(slot))
    }

    /// The fields' names and types. A column that the job requested by name has the job's letter
    /// case.
    #[inline]
    pub fn columns(self) -> &'a [Column] {
        &self.batch.layout.columns
    }

    /// Returns the field named `name`, ignoring letter case. Access by [index](Self::field) is
    /// faster.
    pub fn get(self, name: &str) -> Option<Field<'a>> {
        /// Up to this width, a linear search is faster than hashing `name`.
        const MAX_SEARCHED_COLUMNS: usize = 32;
        let (columns, resolver) = (self.columns(), &self.batch.layout.resolver);
        let index = if columns.len() <= MAX_SEARCHED_COLUMNS {
            search_names(columns.iter().map(|column| column.name.as_str()), name)
        } else {
            resolver.get_or_init(|| ColumnResolver::from_columns(columns)).find(name)
        };
        index.map(|index| self.field(index))
    }

    /// The record's raw text in a text file, without its line end. A line keeps its CR and BOM.
    #[inline]
    pub fn raw(self) -> &'a [u8] {
        self.batch.raw(self.index)
    }

    /// Returns the batch's padded text, and the index of the record's raw text in it.
    #[inline]
    pub(crate) fn locate_raw(self) -> (&'a [u8], usize) {
        (self.batch.text().padded(), self.batch.spans[self.index].start as usize)
    }

    /// Returns the batch's text, which the fields of a text format borrow from.
    #[doc(hidden)]
    #[inline(always)]
    pub fn get_padded_text(self) -> PaddedSlice<'a> {
        self.batch.text().as_padded_slice()
    }

    #[inline]
    pub(crate) fn get_layout(self) -> &'a RowLayout {
        &self.batch.layout
    }

    /// The row's index in its batch.
    #[inline]
    pub fn index(self) -> usize {
        self.index
    }

    /// The name of the record's file.
    pub fn path(self) -> &'a Path {
        &self.batch.layout.path
    }

    /// The record's byte offset after decompression; for Parquet, its row index.
    #[inline]
    pub fn offset(self) -> u64 {
        self.batch.spans[self.index].offset
    }

    /// Returns the raw text of `columns` if it is valid CSV with `delimiter`: the fields are
    /// adjacent in the file, unquoted and unmodified.
    #[doc(hidden)]
    #[inline(always)]
    pub fn verbatim(self, columns: Range<usize>, delimiter: u8) -> Option<&'a [u8]> {
        self.locate_verbatim(columns, delimiter).map(|(source, len)| &source[..len])
    }

    /// Like [`verbatim`](Self::verbatim). Returns the batch's padded text from the first field on,
    /// and the length of the fields.
    #[inline(always)]
    pub(crate) fn locate_verbatim(
        self,
        columns: Range<usize>,
        delimiter: u8,
    ) -> Option<(&'a [u8], usize)> {
        let layout = &*self.batch.layout;
        if columns.is_empty() || columns.end > self.len() {
            return None;
        }
        let get_cell = |slot| self.batch.cells.get(self.index * self.batch.stride + slot);
        let text = get_cell(columns.start)?.range().start..get_cell(columns.end - 1)?.range().end;
        let is_verbatim = self.batch.spans[self.index].is_verbatim
            && layout.delimiter == Some(delimiter)
            && columns.end <= layout.run_ends[columns.start];
        is_verbatim.then(|| (&self.batch.text().padded()[text.start..], text.end - text.start))
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = self.fields().map(|field| field.get().map(String::from_utf8_lossy));
        f.debug_map().entries(self.columns().iter().map(|c| &c.name).zip(values)).finish()
    }
}
