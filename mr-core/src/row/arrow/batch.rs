//! The Arrow columns of a [`Batch`], and their text, which is formatted on first use.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::binary::EncodedBlock;
use super::column::{ArrowColumn, ColumnValues};
use super::scalar_column::ScalarColumn;
use crate::row::batch::{Cell, RowLayout, Span};
use crate::row::value::ValueRef;
use crate::{Batch, Buffer, Column, Decimal, Field, Result, Row, Type};

/// One column for each slot of a batch. A batch of text cells has none.
#[derive(Default)]
pub(crate) struct ArrowSlots {
    columns: Vec<ArrowColumn>,
    formatted: Vec<OnceCell<FormattedColumn>>,
    /// One for each of the batch's columns, once a row has been deserialized.
    scalar_columns: OnceCell<Box<[ScalarColumn]>>,
    /// The latest block of each range of slots that has been encoded as binary fields.
    pub(super) encoded_blocks: RefCell<Vec<EncodedBlock>>,
    /// The schema of the batch's [`ArrowBatch`](crate::ArrowBatch)es, also for text cells.
    schema: OnceCell<SchemaRef>,
}

struct FormattedColumn {
    text: Buffer,
    cells: Vec<Cell>,
}

impl ArrowSlots {
    pub(super) fn get_column(&self, slot: usize) -> &ArrowColumn {
        &self.columns[slot]
    }

    pub(super) fn get_row_count(&self) -> usize {
        self.columns.first().map_or(0, |column| column.array().len())
    }

    /// Returns the text of a value. Strings are borrowed from their array.
    #[inline(never)]
    pub fn get_field(&self, row: usize, slot: usize) -> Field<'_> {
        self.get_field_inlined(row, slot)
    }

    /// As [`get_field`](Self::get_field), for a loop that reads only Arrow columns.
    #[inline(always)]
    fn get_field_inlined(&self, row: usize, slot: usize) -> Field<'_> {
        let (column, formatted) = (&self.columns[slot], &self.formatted[slot]);
        let FormattedColumn { text, cells } = match (formatted.get(), column.values()) {
            (Some(formatted), _) => formatted,
            _ if column.is_null(row) => return Field::NULL,
            (_, ColumnValues::Bytes(values)) if is_string(column) => {
                return Field::text(values.value(row));
            }
            (_, ColumnValues::ByteViews(values)) if is_string(column) => {
                return Field::text(values.value(row));
            }
            (_, ColumnValues::Dictionary { codes, entries })
                if is_string(column)
                    && let ColumnValues::Bytes(values) = entries.values() =>
            {
                return Field::text(values.value(codes[row] as usize));
            }
            _ => formatted.get_or_init(|| FormattedColumn::new(column)),
        };
        cells[row].field(text.padded())
    }
}

#[inline]
fn is_string(column: &ArrowColumn) -> bool {
    matches!(column.data_type(), Type::Text | Type::Bytes | Type::Any)
}

impl FormattedColumn {
    #[cold]
    fn new(column: &ArrowColumn) -> Self {
        let mut text = Buffer::default();
        Self { cells: format_column(column, &mut text), text }
    }
}

/// Appends the text of each value to `text`, and returns their cells.
fn format_column(column: &ArrowColumn, text: &mut Buffer) -> Vec<Cell> {
    let format_row = |row| {
        let start = text.len();
        let kind = column.get_value(row).format(text);
        Cell::new(kind, start..text.len())
    };
    (0..column.array().len()).map(format_row).collect()
}

impl<'a> Row<'a> {
    pub(crate) fn get_batch(self) -> &'a Batch {
        self.batch
    }

    /// Returns the text of `slot`. The row must have Arrow columns.
    #[inline(always)]
    pub(crate) fn get_arrow_field(self, slot: usize) -> Field<'a> {
        self.batch.arrow.get_field_inlined(self.index, slot)
    }

    /// Appends the text of `slot` and returns true, if it is an integer, a short decimal or an
    /// ordinary date. Those consist of digits, `-` and `.`. The row must have Arrow columns.
    #[inline(always)]
    pub(crate) fn try_format_digits(self, slot: usize, out: &mut Buffer) -> bool {
        /// The days from 1970 to the year 9999.
        const MAX_DAYS: i64 = 2_932_896;
        let column = &self.batch.arrow.columns[slot];
        let integer = match column.values() {
            ColumnValues::Int32(values) => values[self.index].into(),
            ColumnValues::Int64(values) => values[self.index],
            _ => return false,
        };
        match column.data_type() {
            _ if column.is_null(self.index) => return false,
            Type::Int(_) => ValueRef::Int(integer).format(out),
            Type::Decimal { scale, .. } => {
                ValueRef::Decimal(Decimal::from_units(integer, scale)).format(out)
            }
            Type::Date if (0..=MAX_DAYS).contains(&integer) => {
                ValueRef::Date(integer as i32).format(out)
            }
            _ => return false,
        };
        true
    }
}

impl RowLayout {
    /// Creates the layout of rows that come from no file.
    pub(crate) fn from_columns(columns: Vec<Column>) -> Self {
        Self { stride: columns.len(), columns, ..Self::default() }
    }
}

impl Batch {
    /// Creates a batch that shares the arrays of a record batch.
    pub(crate) fn from_record_batch(arrays: &RecordBatch) -> Result<Self> {
        let columns: Vec<_> =
            arrays.schema_ref().fields().iter().map(|field| Column::from_arrow(field)).collect();
        let slots = arrays.columns().iter().zip(&columns);
        let slots = slots.map(|(array, column)| ArrowColumn::new(array.clone(), column.data_type));
        let slots = slots.collect::<Result<_>>()?;
        let layout = Arc::new(RowLayout::from_columns(columns));
        Ok(Self::from_arrow_columns(&layout, slots, arrays.num_rows()))
    }

    /// Creates a batch of `row_count` rows, with one of `columns` for each slot of `layout`.
    pub(crate) fn from_arrow_columns(
        layout: &Arc<RowLayout>,
        columns: Vec<ArrowColumn>,
        row_count: usize,
    ) -> Self {
        let mut batch = Self::default();
        batch.reset(layout);
        batch.add_arrow_rows(0..row_count as u64);
        batch.set_arrow_columns(columns);
        batch
    }

    /// Returns the schema that `create` makes of the columns. It is called once for each batch.
    pub(crate) fn get_or_create_arrow_schema(
        &self,
        create: fn(&[Column]) -> Result<SchemaRef>,
    ) -> Result<SchemaRef> {
        let schema = self.arrow.schema.get().cloned().map_or_else(|| create(self.columns()), Ok)?;
        Ok(self.arrow.schema.get_or_init(|| schema).clone())
    }

    /// Adds rows without cells. `offsets` has their indices in their file.
    pub(crate) fn add_arrow_rows(&mut self, offsets: Range<u64>) {
        self.spans.extend(offsets.map(|offset| Span::new(offset, 0..0, false)));
    }

    /// Sets the rows' values: one column for each slot of the
    /// [`Projection`](crate::format::Projection).
    pub(crate) fn set_arrow_columns(&mut self, columns: Vec<ArrowColumn>) {
        let formatted = columns.iter().map(|_| OnceCell::new()).collect();
        self.arrow = ArrowSlots { columns, formatted, ..ArrowSlots::default() };
    }

    /// Returns the Arrow columns of a batch that was read from Parquet: one for each of its
    /// [`columns`](Self::columns), then one for each of its [numbers](crate::Row::number).
    #[inline]
    pub fn get_arrow_columns(&self) -> Option<&[ArrowColumn]> {
        self.get_arrow_slots().map(|slots| &slots[..self.width + self.numbers])
    }

    /// Like [`get_arrow_columns`](Self::get_arrow_columns), with the slots of the filter too.
    #[inline]
    pub(crate) fn get_arrow_slots(&self) -> Option<&[ArrowColumn]> {
        (!self.arrow.columns.is_empty()).then_some(&self.arrow.columns)
    }

    #[inline(always)]
    pub(super) fn get_scalar_columns(&self) -> &[ScalarColumn] {
        let ArrowSlots { columns, scalar_columns, .. } = &self.arrow;
        scalar_columns.get_or_init(|| columns[..self.width].iter().map(ScalarColumn::new).collect())
    }

    /// Replaces the column of one slot.
    pub(crate) fn replace_arrow_column(&mut self, slot: usize, column: ArrowColumn) {
        (self.arrow.columns[slot], self.arrow.formatted[slot]) = (column, OnceCell::new());
        self.arrow.scalar_columns.take();
    }

    /// Replaces the Arrow columns, if there are any, with text cells.
    pub(crate) fn convert_to_cells(&mut self) {
        let ArrowSlots { columns, .. } = std::mem::take(&mut self.arrow);
        let mut cells = std::mem::take(&mut self.cells);
        Cell::pad_with_missing(&mut cells, self.len() * self.stride);
        for (slot, column) in columns.iter().enumerate() {
            let slot_cells = cells.iter_mut().skip(slot).step_by(columns.len());
            slot_cells
                .zip(format_column(column, self.text_mut()))
                .for_each(|(it, cell)| *it = cell);
        }
        self.cells = cells;
    }
}
