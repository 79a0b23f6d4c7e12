//! Binary fields: Arrow values in packed rows, for an output that stores the same types.
//!
//! They extend the tags of packed text fields, so pieces of rows still concatenate:
//!
//! ```text
//! | 0..=4 | length prefix | text |       a text field, or NULL
//! | 5 | length prefix | bytes |          a nested or rare type, as `arrow_row` encodes it
//! | 16 + n | n bytes, little-endian |    an integer, a decimal's mantissa, ticks, or a float's bits
//! ```
//!
//! Rows are encoded a column at a time, in blocks that stay in the L1 cache.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::Array;
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;

use super::batch::ArrowSlots;
use super::column::{ArrowColumn, ColumnValues};
use super::strings::StringPrefix;
use crate::codec::length_prefix::{self, LONG_LEN, LONG_MARKER};
use crate::{Buffer, Column, Field, Kind, Result, Row, Type, ValueRef};

pub(crate) const ROW_FORMAT_TAG: u8 = 5;
/// The tag of an integer of no bytes, which is 0.
pub(crate) const INTEGER_TAG: u8 = 16;
/// Maximum bytes of a field, excluding its text.
const FIELD_BYTES: usize = 17;
/// A string of up to this length is copied with one move of that size.
const SHORT_STRING_LEN: usize = 64;
/// A dictionary is encoded once for each block if it has at most this many entries.
const MAX_ENCODED_ENTRIES: usize = 32;
/// Maximum length of the field of such an entry.
const SHORT_FIELD_LEN: usize = 32;
/// Maximum rows of a block.
pub(crate) const BLOCK_ROWS: usize = 128;

/// The binary form of one output column.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BinaryType {
    /// All of the column's fields are text.
    None,
    Integer(Type),
    RowFormat(DataType),
}

/// The binary form of each column of an output. A reader of the fields must know the same types, so
/// a column whose type can change afterwards must have [`BinaryType::None`].
pub(crate) type BinaryTypes = Arc<[BinaryType]>;

impl BinaryType {
    pub fn from_column(column: &Column) -> Self {
        // Inference completes such a type from the text of the values.
        if column.data_type.is_incomplete() {
            return Self::None;
        }
        let Ok(field) = column.to_arrow() else { return Self::None };
        match field.data_type() {
            DataType::Float16 | DataType::Date64 => Self::None,
            DataType::Decimal256(..) => Self::for_row_format(field.data_type()),
            arrow_type if column.data_type.is_nested() => Self::for_row_format(arrow_type),
            _ => match column.data_type {
                Type::Any
                | Type::Null
                | Type::Text
                | Type::Bytes
                | Type::Json
                | Type::Uuid
                | Type::CalendarInterval => Self::None,
                data_type => Self::Integer(data_type),
            },
        }
    }

    fn for_row_format(arrow_type: &DataType) -> Self {
        match RowConverter::supports_fields(&[SortField::new(arrow_type.clone())]) {
            true => Self::RowFormat(arrow_type.clone()),
            false => Self::None,
        }
    }
}

/// Creates the converter of [`BinaryType::RowFormat`].
pub(crate) fn create_row_converter(arrow_type: &DataType) -> Result<RowConverter> {
    Ok(RowConverter::new(vec![SortField::new(arrow_type.clone())])?)
}

/// Some adjacent columns of a block of rows, encoded as some adjacent output columns.
pub(super) struct EncodedBlock {
    slots: Range<usize>,
    types: BinaryTypes,
    first_column: usize,
    rows: Range<usize>,
    /// The rows, with unused bytes between them.
    bytes: Vec<u8>,
    starts: [usize; BLOCK_ROWS],
    ends: [usize; BLOCK_ROWS],
}

impl Row<'_> {
    /// Whether the values of its batch are in Arrow columns.
    #[inline]
    pub(crate) fn has_arrow_columns(self) -> bool {
        self.batch.get_arrow_slots().is_some()
    }

    /// Appends `slots` as packed fields of the output columns from `first_column` on. The row must
    /// have Arrow columns.
    #[inline]
    pub(crate) fn encode_binary(
        self,
        slots: Range<usize>,
        (types, first_column): (&BinaryTypes, usize),
        out: &mut Buffer,
    ) -> Result {
        let (source, row) = (&self.batch.arrow, self.index);
        let mut blocks = source.encoded_blocks.borrow_mut();
        let is_match = |block: &EncodedBlock| {
            (&block.slots, block.first_column) == (&slots, first_column)
                && Arc::ptr_eq(&block.types, types)
        };
        let index = blocks.iter().position(is_match).unwrap_or_else(|| {
            let (types, starts, ends) = (types.clone(), [0; BLOCK_ROWS], [0; BLOCK_ROWS]);
            let (rows, bytes) = Default::default();
            blocks.push(EncodedBlock { slots, types, first_column, rows, bytes, starts, ends });
            blocks.len() - 1
        });
        let block = &mut blocks[index];
        if !block.rows.contains(&row) {
            block.encode_rows(source, row)?;
        }
        let index = row - block.rows.start;
        out.append(&block.bytes[block.starts[index]..block.ends[index]]);
        Ok(())
    }
}

/// How one column of a block is encoded.
enum ColumnEncoding<'a> {
    Integers(&'a ArrowColumn),
    Strings(&'a ArrowColumn),
    /// The code of each row, and the field and its length for each of a few short entries.
    Dictionary(&'a ArrowColumn, &'a [i32], Vec<([u8; SHORT_FIELD_LEN], u8)>),
    /// The text of this slot.
    Text(usize),
    RowFormat(arrow_row::Rows),
}

impl EncodedBlock {
    /// Encodes the block that contains `row`.
    #[inline(never)]
    fn encode_rows(&mut self, source: &ArrowSlots, row: usize) -> Result {
        let first = row - row % BLOCK_ROWS;
        let rows = first..source.get_row_count().min(first + BLOCK_ROWS);
        let mut encodings = Vec::with_capacity(self.slots.len());
        for (slot, index) in self.slots.clone().zip(self.first_column..) {
            let binary_type = self.types.get(index).unwrap_or(&BinaryType::None);
            encodings.push(ColumnEncoding::new(source, slot, binary_type, &rows)?);
        }

        let capacities = &mut self.ends[..rows.len()];
        capacities.fill(FIELD_BYTES * encodings.len() + SHORT_STRING_LEN);
        for encoding in &encodings {
            encoding.add_lengths(source, &rows, capacities);
        }
        let mut len = 0;
        for (start, capacity) in self.starts.iter_mut().zip(&*capacities) {
            (*start, len) = (len, len + capacity);
        }
        self.bytes.resize(len.max(self.bytes.len()), 0);
        self.ends = self.starts;
        let mut writer =
            BlockWriter { bytes: &mut self.bytes, cursors: &mut self.ends[..rows.len()] };
        for encoding in &encodings {
            encoding.write_fields(source, &rows, &mut writer);
        }
        self.rows = rows;
        Ok(())
    }
}

/// Evaluates `$body` with `$get` bound to a function from a row index to its [`StringPrefix`].
macro_rules! with_strings {
    ($column:expr, |$get:ident| $body:expr) => {
        match $column.values() {
            ColumnValues::Bytes(values) => {
                let $get = |row| StringPrefix::from_offsets(values, row);
                $body
            }
            ColumnValues::ByteViews(values) => {
                let $get = |row| StringPrefix::from_view(values, row);
                $body
            }
            ColumnValues::Dictionary { codes, entries }
                if let (ColumnValues::Bytes(values), None) =
                    (entries.values(), $column.nulls()) =>
            {
                let $get = |row: usize| StringPrefix::from_offsets(values, codes[row] as usize);
                $body
            }
            _ => {
                let $get = |row| match $column.get_value(row) {
                    ValueRef::Text(bytes) | ValueRef::Bytes(bytes) => {
                        StringPrefix::from_slice(bytes)
                    }
                    _ => StringPrefix::from_slice(&[]),
                };
                $body
            }
        }
    };
}

impl<'a> ColumnEncoding<'a> {
    fn new(
        source: &'a ArrowSlots,
        slot: usize,
        binary_type: &BinaryType,
        rows: &Range<usize>,
    ) -> Result<Self> {
        let column = source.get_column(slot);
        let is_flat = matches!(
            column.values(),
            ColumnValues::Bool(_)
                | ColumnValues::Int32(_)
                | ColumnValues::Int64(_)
                | ColumnValues::Int128(_)
                | ColumnValues::Float32(_)
                | ColumnValues::Float64(_)
        );
        Ok(match binary_type {
            BinaryType::Integer(data_type) if is_flat && *data_type == column.data_type() => {
                Self::Integers(column)
            }
            BinaryType::RowFormat(arrow_type) if column.array().data_type() == arrow_type => {
                let array = column.array().slice(rows.start, rows.len());
                Self::RowFormat(create_row_converter(array.data_type())?.convert_columns(&[array])?)
            }
            _ if matches!(column.data_type(), Type::Text | Type::Bytes) => {
                Self::for_small_dictionary(column).unwrap_or(Self::Strings(column))
            }
            _ => Self::Text(slot),
        })
    }

    fn for_small_dictionary(column: &'a ArrowColumn) -> Option<Self> {
        let ColumnValues::Dictionary { codes, entries } = column.values() else { return None };
        let ColumnValues::Bytes(entries) = entries.values() else { return None };
        let encode_entry = |index| {
            let text =
                Some(entries.value(index)).filter(|text| 2 + text.len() <= SHORT_FIELD_LEN)?;
            let mut field = [0; SHORT_FIELD_LEN];
            let len = write_bytes(Kind::Text as u8, text, &mut field);
            Some((field, len as u8))
        };
        let indices = Some(0..entries.len()).filter(|it| it.len() <= MAX_ENCODED_ENTRIES)?;
        Some(Self::Dictionary(column, codes, indices.map(encode_entry).collect::<Option<_>>()?))
    }

    /// Adds the length of each row's variable part to `lengths`.
    fn add_lengths(&self, source: &ArrowSlots, rows: &Range<usize>, lengths: &mut [usize]) {
        let pairs = lengths.iter_mut().zip(rows.clone());
        match self {
            Self::Integers(_) => {}
            Self::Dictionary(..) => pairs.for_each(|(len, _)| *len += SHORT_FIELD_LEN),
            Self::Strings(column) => {
                with_strings!(column, |get| pairs.for_each(|(len, row)| *len += get(row).len))
            }
            Self::Text(slot) => {
                pairs.for_each(|(len, row)| *len += source.get_field(row, *slot).bytes.len());
            }
            Self::RowFormat(encoded) => {
                pairs.for_each(|(len, row)| *len += encoded.row_len(row - rows.start));
            }
        }
    }

    fn write_fields(&self, source: &ArrowSlots, rows: &Range<usize>, writer: &mut BlockWriter) {
        match self {
            Self::Integers(column) => match column.values() {
                ColumnValues::Bool(values) => {
                    writer.write_column(column, rows, |row, out| {
                        write_i64(values.value(row).into(), out)
                    });
                }
                ColumnValues::Int32(values) => {
                    writer
                        .write_column(column, rows, |row, out| write_i64(values[row].into(), out));
                }
                ColumnValues::Int64(values) => {
                    writer.write_column(column, rows, |row, out| write_i64(values[row], out));
                }
                ColumnValues::Int128(values) => {
                    writer.write_column(column, rows, |row, out| write_i128(values[row], out));
                }
                ColumnValues::Float32(values) => writer.write_column(column, rows, |row, out| {
                    write_i64(values[row].to_bits().cast_signed().into(), out)
                }),
                ColumnValues::Float64(values) => writer.write_column(column, rows, |row, out| {
                    write_i64(values[row].to_bits().cast_signed(), out)
                }),
                _ => unreachable!("`ColumnEncoding::new` selects only flat columns"),
            },
            Self::Strings(column) => with_strings!(column, |get| {
                writer.write_column(column, rows, |row, out| write_string(get(row), out));
            }),
            Self::Dictionary(column, codes, fields) => {
                writer.write_column(column, rows, |row, out| {
                    let (field, len) = &fields[codes[row] as usize];
                    out[..SHORT_FIELD_LEN].copy_from_slice(field);
                    usize::from(*len)
                })
            }
            Self::Text(slot) => writer.write_each(rows, |row, out| {
                let Field { kind, bytes } = source.get_field(row, *slot);
                write_bytes(kind as u8, bytes, out)
            }),
            Self::RowFormat(encoded) => writer.write_each(rows, |row, out| {
                write_bytes(ROW_FORMAT_TAG, encoded.row(row - rows.start).data(), out)
            }),
        }
    }
}

struct BlockWriter<'a> {
    bytes: &'a mut [u8],
    /// The end of each row's fields so far.
    cursors: &'a mut [usize],
}

impl BlockWriter<'_> {
    /// Appends a field to each row. `write_field` returns the length of what it wrote.
    #[inline(always)]
    fn write_each(&mut self, rows: &Range<usize>, write_field: impl Fn(usize, &mut [u8]) -> usize) {
        for (cursor, row) in self.cursors.iter_mut().zip(rows.clone()) {
            *cursor += write_field(row, &mut self.bytes[*cursor..]);
        }
    }

    /// Like `write_each`, but writes the NULLs of `column` itself.
    #[inline(always)]
    fn write_column(
        &mut self,
        column: &ArrowColumn,
        rows: &Range<usize>,
        write_field: impl Fn(usize, &mut [u8]) -> usize,
    ) {
        let Some(nulls) = column.nulls() else { return self.write_each(rows, write_field) };
        self.write_each(rows, |row, out| match nulls.is_valid(row) {
            true => write_field(row, out),
            false => write_bytes(Kind::Null as u8, &[], out),
        });
    }
}

/// Writes an integer in the fewest bytes that keep its sign bit, and returns the field's length.
#[inline(always)]
fn write_i64(integer: i64, out: &mut [u8]) -> usize {
    let len = (72 - (integer ^ integer >> 63).leading_zeros() as usize) / 8;
    let out = &mut out[..9];
    out[0] = INTEGER_TAG + len as u8;
    out[1..].copy_from_slice(&integer.to_le_bytes());
    1 + len
}

/// Appends a binary field of an integer, or of a float's bits.
#[inline]
pub(crate) fn push_word(word: i64, out: &mut Buffer) {
    let len = write_i64(word, out.room(1 + size_of::<i64>()));
    out.advance(len);
}

#[inline(always)]
fn write_i128(integer: i128, out: &mut [u8]) -> usize {
    if let Ok(narrow) = i64::try_from(integer) {
        return write_i64(narrow, out);
    }
    out[0] = INTEGER_TAG + 16;
    out[1..17].copy_from_slice(&integer.to_le_bytes());
    17
}

#[inline(always)]
fn write_string(StringPrefix { source, len }: StringPrefix, out: &mut [u8]) -> usize {
    let Some(window) = source.first_chunk::<SHORT_STRING_LEN>().filter(|_| len <= SHORT_STRING_LEN)
    else {
        return write_bytes(Kind::Text as u8, &source[..len], out);
    };
    out[..2].copy_from_slice(&[Kind::Text as u8, len as u8]);
    out[2..][..SHORT_STRING_LEN].copy_from_slice(window);
    2 + len
}

#[inline]
fn write_bytes(tag: u8, bytes: &[u8], out: &mut [u8]) -> usize {
    let len = bytes.len();
    out[..2].copy_from_slice(&[tag, len as u8]);
    if len < usize::from(LONG_MARKER) {
        out[2..][..len].copy_from_slice(bytes);
        return 2 + len;
    }
    out[1..][..LONG_LEN].copy_from_slice(&length_prefix::encode_long(len as u64));
    out[1 + LONG_LEN..][..len].copy_from_slice(bytes);
    1 + LONG_LEN + len
}
