//! Reads the blocks of an intermediate result, whose rows may have binary fields.
//!
//! A block becomes Arrow arrays if every field that the job reads has its column's type. Otherwise it
//! becomes cells, and only its binary fields are formatted.

use crate::codec::block::BlockHeader;
use crate::format::scan::projection::Projection;
use crate::output::arrow::row_decoder::ColumnDecoder;
use crate::output::packed::{NULL_FIELD, PackedField, split_field};
use crate::row::arrow::binary::{BLOCK_ROWS, BinaryType};
use crate::row::batch::Cell;
use crate::{ArrowColumn, Batch, Column, Kind, Type};

/// Decodes the projected columns of one file.
pub(super) struct BinaryBlockDecoder {
    /// One for each column of the file, `None` unless it is projected.
    columns: Vec<Option<ProjectedColumn>>,
    /// Whether each slot is a whole column of the file.
    has_plain_slots: bool,
}

/// The fields of one column in the current block.
struct ProjectedColumn {
    column: Column,
    slots: Vec<usize>,
    /// The start of each field in the batch's text.
    starts: Vec<usize>,
    has_binary_fields: bool,
    /// Whether some text field would not read back from an array as it was written.
    has_other_text: bool,
}

impl BinaryBlockDecoder {
    /// Returns `None` if none of `columns` can have binary fields.
    pub fn new(columns: &[Column], projection: &Projection) -> Option<Self> {
        columns.iter().find(|column| BinaryType::from_column(column) != BinaryType::None)?;
        let mut projected = Vec::from_iter(columns.iter().map(|_| None));
        for (slot, index) in projection.slots() {
            let create_column = || ProjectedColumn {
                column: columns[index].clone(),
                slots: Vec::new(),
                starts: Vec::new(),
                has_binary_fields: false,
                has_other_text: false,
            };
            projected[index].get_or_insert_with(create_column).slots.push(slot);
        }
        let has_plain_slots = projection.columns.iter().all(Option::is_some)
            && projection.paths.iter().all(Option::is_none);
        Some(Self { columns: projected, has_plain_slots })
    }

    /// Adds the rows of the block that is the text of `batch`, which has no rows yet. Returns `None`
    /// if they contradict `header` or the schema.
    pub fn add_rows(&mut self, header: BlockHeader, batch: &mut Batch) -> Option<()> {
        self.locate_fields(header.item_count, batch.text())?;
        let offsets = header.first_item..header.first_item + header.item_count;
        if let Some(arrays) = self.decode_arrays(batch) {
            batch.add_arrow_rows(offsets);
            batch.set_arrow_columns(arrays);
            return Some(());
        }
        batch.add_rows(offsets);
        self.columns.iter().flatten().try_for_each(|column| column.set_cells(batch))
    }

    fn locate_fields(&mut self, row_count: u64, body: &[u8]) -> Option<()> {
        for column in self.columns.iter_mut().flatten() {
            column.starts.clear();
            (column.has_binary_fields, column.has_other_text) = (false, false);
        }
        let mut rest = body;
        for _ in 0..row_count {
            for column in &mut self.columns {
                let (field, next) = split_field(rest)?;
                if let Some(column) = column {
                    column.add_field(field, body.len() - rest.len());
                }
                rest = next;
            }
        }
        rest.is_empty().then_some(())
    }

    /// Returns an array for each slot, or `None` if the block is better read as cells or must be.
    fn decode_arrays(&self, batch: &Batch) -> Option<Vec<ArrowColumn>> {
        let columns = || self.columns.iter().flatten();
        if !self.has_plain_slots
            || columns().any(|column| column.has_other_text)
            || !columns().any(|column| column.has_binary_fields)
        {
            return None;
        }
        let mut arrays = vec![None; batch.layout.stride];
        for column in columns() {
            let array = column.decode_array(batch.text(), column.starts.clone())?;
            column.slots.iter().for_each(|&slot| arrays[slot] = Some(array.clone()));
        }
        arrays.into_iter().collect()
    }
}

impl ProjectedColumn {
    #[inline(always)]
    fn add_field(&mut self, field: PackedField, start: usize) {
        self.starts.push(start);
        let PackedField::Text(field) = field else {
            self.has_binary_fields = true;
            return;
        };
        self.has_other_text |= !matches!(
            (field.kind, self.column.data_type),
            (Kind::Null, _) | (Kind::Text, Type::Text) | (Kind::Bool, Type::Bool)
        );
    }

    /// Decodes the fields of `text` at `starts`. Returns `None` for invalid UTF-8, too.
    fn decode_array(&self, text: &[u8], mut starts: Vec<usize>) -> Option<ArrowColumn> {
        let mut decoder = ColumnDecoder::new(&self.column).ok()?;
        for (index, block) in starts.chunks_mut(BLOCK_ROWS).enumerate() {
            decoder.append_column(text, block, index * BLOCK_ROWS).ok()?;
        }
        ArrowColumn::new(decoder.finish(starts.len()).ok()?, self.column.data_type).ok()
    }

    fn set_cells(&self, batch: &mut Batch) -> Option<()> {
        let binary_values = match self.has_binary_fields {
            true => Some(self.decode_binary_fields(batch)?),
            false => None,
        };
        for (row, &start) in self.starts.iter().enumerate() {
            let len = batch.text().len();
            let cell = match split_field(&batch.text()[start..])? {
                (PackedField::Text(field), rest) => {
                    let end = len - rest.len();
                    Cell::new(field.kind, end - field.bytes.len()..end)
                }
                _ => {
                    let kind = binary_values.as_ref()?.get_value(row).format(batch.text_mut());
                    Cell::new(kind, len..batch.text().len())
                }
            };
            let stride = batch.layout.stride;
            self.slots.iter().for_each(|slot| batch.cells[row * stride + slot] = cell);
        }
        Some(())
    }

    /// Returns an array that has NULL for each text field.
    fn decode_binary_fields(&self, batch: &mut Batch) -> Option<ArrowColumn> {
        let null_start = batch.text().len();
        batch.text_mut().append(&NULL_FIELD);
        let text = batch.text();
        let replace_text = |&start: &usize| match split_field(&text[start..]) {
            Some((PackedField::Text(_), _)) => null_start,
            _ => start,
        };
        self.decode_array(text, self.starts.iter().map(replace_text).collect())
    }
}
