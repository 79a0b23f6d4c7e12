//! Converts packed rows, or the columns of a batch, to the arrays of an output's columns.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_row::RowConverter;
use arrow_schema::{DataType, Field as ArrowField};

use super::ValueMismatch;
use super::builder::{ArrayBuilder, BuilderValues};
use crate::codec::length_prefix::LONG_MARKER;
use crate::number::decimal::MAX_NARROW_PRECISION;
use crate::output::layout::create_field_count_error;
use crate::output::packed::{NULL_FIELD, PackedField, iterate_fields, split_field};
use crate::output::rows::Rows;
use crate::row::arrow::binary::{BLOCK_ROWS, BinaryType, INTEGER_TAG, create_row_converter};
use crate::row::arrow::types::map_arrow_leaves;
use crate::{ArrowColumn, Batch, Buffer, Column, Error, InputPosition, Kind, Result, Type};

/// Accumulates the rows of an output as arrays.
pub(crate) struct RowDecoder {
    columns: Vec<Column>,
    fields: Vec<ArrowField>,
    decoders: Vec<ColumnDecoder>,
    row_count: usize,
    /// The size of the accumulated rows as they were packed, in bytes.
    packed_bytes: usize,
}

/// Accumulates the fields of one column as an array.
pub(crate) struct ColumnDecoder {
    builder: ArrayBuilder,
    /// The fields of [`BinaryType::RowFormat`], which bypass `builder`.
    row_format: Option<RowFormatValues>,
}

struct RowFormatValues {
    converter: RowConverter,
    rows: arrow_row::Rows,
    /// The index of each of `rows` in the column.
    indices: Vec<usize>,
}

impl RowDecoder {
    /// Fails if Arrow has no type for one of `columns`.
    pub fn new(columns: &[Column]) -> Result<Self> {
        let (mut fields, mut decoders) = (Vec::new(), Vec::new());
        for column in columns {
            fields.push(column.to_arrow()?);
            let ColumnDecoder { builder, .. } = decoders.push_mut(ColumnDecoder::new(column)?);
            // Arrow's own validation of UTF-8 is several times slower than the builder's.
            if builder.arrow_type == DataType::Utf8 {
                builder.arrow_type = DataType::Binary;
            }
        }
        Ok(Self { columns: columns.to_vec(), fields, decoders, row_count: 0, packed_bytes: 0 })
    }

    /// The Arrow field of each column. An array may have another memory layout.
    pub fn get_fields(&self) -> &[ArrowField] {
        &self.fields
    }

    /// The number of accumulated rows.
    pub fn get_row_count(&self) -> usize {
        self.row_count
    }

    /// The size of the accumulated rows as they were packed, in bytes.
    pub fn get_packed_bytes(&self) -> usize {
        self.packed_bytes
    }

    /// Adds packed rows. After a failure, the decoder must not be used again.
    pub fn append_rows(&mut self, rows: Rows<'_>) -> Result {
        for start in (0..rows.len()).step_by(BLOCK_ROWS) {
            let block = rows.slice(start..rows.len().min(start + BLOCK_ROWS));
            self.append_block(block, rows.slice(start..rows.len()).bytes())?;
        }
        self.packed_bytes += rows.bytes().len();
        Ok(())
    }

    /// `bytes` starts with the rows of `block`.
    fn append_block(&mut self, block: Rows<'_>, bytes: &[u8]) -> Result {
        let (mut cursors, mut ends) = ([0; BLOCK_ROWS], [0; BLOCK_ROWS]);
        let mut len = 0;
        for ((cursor, end), row) in cursors.iter_mut().zip(&mut ends).zip(block.iter()) {
            (*cursor, len) = (len, len + row.len());
            *end = len;
        }
        let (cursors, ends) = (&mut cursors[..block.len()], &ends[..block.len()]);
        let mut decoders = self.decoders.iter_mut().enumerate();
        let result = decoders.try_for_each(|(column, decoder)| {
            let result = decoder.append_column(bytes, cursors, self.row_count);
            result.map_err(|text| ValueMismatch { column, text })
        });
        if result.is_err() || cursors != ends {
            let count_fields = |row| iterate_fields(row).count();
            if let Some(count) = block.iter().map(count_fields).find(|&it| it != self.columns.len())
            {
                return Err(create_field_count_error(count, &self.columns));
            }
        }
        self.row_count += block.len();
        result.map_err(|mismatch| mismatch.to_error(&self.columns))
    }

    /// Returns the accumulated rows as one array for each column.
    pub fn finish(&mut self) -> Result<Vec<ArrowColumn>> {
        let row_count = std::mem::take(&mut self.row_count);
        self.packed_bytes = 0;
        let finish_column = |(decoder, column): (&mut ColumnDecoder, &Column)| {
            let data_type = decoder.builder.data_type;
            let array = decoder.finish(row_count).and_then(|it| ArrowColumn::new(it, data_type));
            array.map_err(|error: Error| {
                let position = InputPosition::default().with_column(&column.name);
                error
                    .context(format_args!("output column {:?}", column.name))
                    .with_position(position)
            })
        };
        self.decoders.iter_mut().zip(&self.columns).map(finish_column).collect()
    }

    /// Converts the columns of `batch`, and shares those of its arrays that need no conversion.
    /// Returns `None` if a value does not fit. The decoder must have no accumulated rows.
    pub fn convert_batch(&mut self, batch: &Batch) -> Option<Vec<ArrowColumn>> {
        let convert_column =
            |(index, ColumnDecoder { builder, .. }): (usize, &mut ColumnDecoder)| {
                if let Some(source) = batch.get_arrow_columns().map(|columns| &columns[index])
                    && source.data_type() == builder.data_type
                    && (source.array().data_type() == self.fields[index].data_type()
                        || has_interchangeable_layouts(self.fields[index].data_type()))
                {
                    return Some(source.clone());
                }
                let result = builder.append_column(batch, index);
                let array = result.and_then(|()| builder.finish().ok());
                builder.clear();
                ArrowColumn::new(array?, builder.data_type).ok()
            };
        self.decoders.iter_mut().enumerate().map(convert_column).collect()
    }
}

impl ColumnDecoder {
    /// Fails if Arrow has no type for `column`.
    pub fn new(column: &Column) -> Result<Self> {
        let field = remove_dictionaries(&column.to_arrow()?);
        let row_format = match BinaryType::from_column(column) {
            BinaryType::RowFormat(_) => {
                let converter = create_row_converter(field.data_type())?;
                let rows = converter.empty_rows(0, 0);
                Some(RowFormatValues { converter, rows, indices: Vec::new() })
            }
            _ => None,
        };
        Ok(Self { builder: ArrayBuilder::new(&select_layout(&field)), row_format })
    }

    /// Appends the field at each cursor, and advances the cursor. `first_row` is the index of the
    /// first in the column. The error is the text of a field that does not fit.
    pub fn append_column(
        &mut self,
        bytes: &[u8],
        cursors: &mut [usize],
        first_row: usize,
    ) -> Result<(), Vec<u8>> {
        let ArrayBuilder { values, null_indices, arrow_type, data_type } = &mut self.builder;
        let done_count = match values {
            BuilderValues::Words(words) => append_words(bytes, cursors, words, null_indices),
            BuilderValues::Strings { ends, bytes: text }
                if *arrow_type == DataType::Binary && *data_type != Type::Json =>
            {
                append_strings(bytes, cursors, (ends, text), null_indices)
            }
            _ => 0,
        };
        for (cursor, row) in cursors.iter_mut().zip(first_row..).skip(done_count) {
            let (field, rest) = split_field(&bytes[*cursor..]).ok_or_else(Vec::new)?;
            *cursor = bytes.len() - rest.len();
            match field {
                PackedField::Text(field) => {
                    self.builder.append_field(field).ok_or_else(|| field.bytes.to_vec())?;
                }
                PackedField::Integer(integer) => {
                    self.builder.append_integer(integer).ok_or_else(Vec::new)?;
                }
                PackedField::RowFormat(encoded) => {
                    let values = self.row_format.as_mut().ok_or_else(Vec::new)?;
                    values.rows.push(values.converter.parser().parse(encoded));
                    values.indices.push(row);
                }
            }
        }
        Ok(())
    }

    /// Returns the array of the `row_count` fields that were appended.
    pub fn finish(&mut self, row_count: usize) -> Result<ArrayRef> {
        let parsed = self.builder.finish()?;
        let Some(values) = self.row_format.as_mut().filter(|it| !it.indices.is_empty()) else {
            return Ok(parsed);
        };
        let decoded = values.converter.convert_rows(&values.rows)?.remove(0);
        values.rows.clear();
        let indices = std::mem::take(&mut values.indices);
        if parsed.is_empty() {
            return Ok(decoded);
        }
        let mut counts = [0, 0];
        let locate_row = |row| {
            let source = usize::from(indices.get(counts[1]) == Some(&row));
            counts[source] += 1;
            (source, counts[source] - 1)
        };
        let locations: Vec<_> = (0..row_count).map(locate_row).collect();
        Ok(arrow_select::interleave::interleave(&[&*parsed, &*decoded], &locations)?)
    }
}

/// The fast path for NULLs and binary fields of up to 8 bytes. Stops at any other field, and
/// returns how many it appended.
#[inline(never)]
fn append_words(
    bytes: &[u8],
    cursors: &mut [usize],
    words: &mut Vec<i64>,
    null_indices: &mut Vec<usize>,
) -> usize {
    let (mut block, mut count) = ([0; BLOCK_ROWS], 0);
    for (cursor, word) in cursors.iter_mut().zip(&mut block) {
        let Some(&[tag, ref payload @ ..]) = bytes[*cursor..].first_chunk::<9>() else { break };
        if let len @ 1..=8 = tag.wrapping_sub(INTEGER_TAG) {
            let unused_bits = 64 - 8 * u32::from(len);
            *word = i64::from_le_bytes(*payload) << unused_bits >> unused_bits;
            *cursor += 1 + usize::from(len);
        } else if [tag, payload[0]] == NULL_FIELD {
            null_indices.push(words.len() + count);
            *cursor += NULL_FIELD.len();
        } else {
            break;
        }
        count += 1;
    }
    words.extend_from_slice(&block[..count]);
    count
}

/// Like [`append_words`], for NULLs and for text of less than [`LONG_MARKER`] bytes.
#[inline(never)]
fn append_strings(
    bytes: &[u8],
    cursors: &mut [usize],
    (ends, text): (&mut Vec<usize>, &mut Buffer),
    null_indices: &mut Vec<usize>,
) -> usize {
    /// Strings are copied in moves of this size.
    const WINDOW_LEN: usize = 64;
    const MAX_TEXT_LEN: usize = 4 * WINDOW_LEN;

    let (start, mut len) = (text.len(), 0);
    let (mut block, mut count) = ([0; BLOCK_ROWS], 0);
    let out = text.room(cursors.len() * MAX_TEXT_LEN);
    for (cursor, end) in cursors.iter_mut().zip(&mut block) {
        let field = bytes[*cursor..].first_chunk::<{ 2 + MAX_TEXT_LEN }>();
        let Some(&[tag, field_len, ref payload @ ..]) = field else { break };
        if [tag, field_len] == NULL_FIELD {
            null_indices.push(ends.len() + count);
        } else if tag != Kind::Text as u8 || field_len == LONG_MARKER {
            break;
        }
        let (windows, field_len) = (payload.as_chunks::<WINDOW_LEN>().0, usize::from(field_len));
        let destination = out[len..][..MAX_TEXT_LEN].as_chunks_mut().0;
        destination[0] = windows[0];
        if field_len > WINDOW_LEN {
            destination[1..].copy_from_slice(&windows[1..]);
        }
        (*cursor, len) = (*cursor + 2 + field_len, len + field_len);
        (*end, count) = (start + len, count + 1);
    }
    text.advance(len);
    ends.extend_from_slice(&block[..count]);
    count
}

/// Whether a file's encoder accepts every memory layout of a top-level column of `arrow_type`.
pub(crate) fn has_interchangeable_layouts(arrow_type: &DataType) -> bool {
    !arrow_type.is_nested()
        && !matches!(
            arrow_type,
            DataType::FixedSizeBinary(_)
                | DataType::Float16
                | DataType::Date64
                | DataType::Decimal256(..)
        )
}

/// Returns `field` in the memory layout that is cheapest to build.
fn select_layout(field: &ArrowField) -> ArrowField {
    let arrow_type = match Type::from_arrow(field) {
        _ if !has_interchangeable_layouts(field.data_type()) => return field.clone(),
        Type::Text | Type::Json => DataType::Utf8,
        Type::Bytes => DataType::Binary,
        Type::Decimal { precision: precision @ ..=MAX_NARROW_PRECISION, scale } => {
            DataType::Decimal64(precision, scale as i8)
        }
        _ => return field.clone(),
    };
    field.clone().with_data_type(arrow_type)
}

/// Replaces each dictionary in `field` with the type of its values, as `arrow_row` does.
pub(crate) fn remove_dictionaries(field: &ArrowField) -> ArrowField {
    Arc::unwrap_or_clone(map_arrow_leaves(field, &mut |leaf| match leaf.data_type().clone() {
        DataType::Dictionary(_, values) => leaf.with_data_type(*values),
        _ => leaf,
    }))
}
