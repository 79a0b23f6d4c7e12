//! The interface of the buffers that hold a leaf column's values, and the size of Arrow's.

use std::ops::Range;

use arrow_array::Array;
use parquet::basic::Encoding;

use super::dictionary::CodeTable;
use super::statistics::ValueSummary;
use crate::row::arrow::column::ColumnValues;
use crate::{ArrowColumn, Buffer, Error, Result};

/// Non-null values of an array.
#[derive(Clone)]
pub enum Selection<'a> {
    Range(Range<usize>),
    Indices(&'a [i32]),
}

impl Selection<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Indices(indices) => indices.len(),
        }
    }

    #[inline(always)]
    pub fn for_each(self, visit: impl FnMut(usize)) {
        match self {
            Self::Range(range) => range.for_each(visit),
            Self::Indices(indices) => indices.iter().map(|&index| index as usize).for_each(visit),
        }
    }

    /// Appends the converted values of `source` that are selected to `out`.
    #[inline(always)]
    pub fn gather<S: Copy, T>(
        self,
        source: &[S],
        out: &mut Vec<T>,
        mut convert: impl FnMut(S) -> T,
    ) {
        match self {
            Self::Range(range) => out.extend(source[range].iter().map(|&value| convert(value))),
            Self::Indices(indices) => {
                out.extend(indices.iter().map(|&index| convert(source[index as usize])));
            }
        }
    }
}

/// A sequence of non-null values of one Parquet type: those of a page, or of a dictionary.
pub trait Values: 'static {
    /// Returns an empty sequence of the same type.
    fn create_empty(&self) -> Self;

    fn len(&self) -> usize;

    /// Returns the number of bytes that the values occupy.
    fn get_size(&self) -> usize;

    /// Returns the number of bytes that the values at `codes` occupy.
    fn get_gathered_size(&self, codes: &[u16]) -> usize;

    /// Returns the number of allocated bytes.
    fn get_memory_size(&self) -> usize;

    fn clear(&mut self);

    /// Appends values of `source`, which is no dictionary. Fails if the type cannot hold one.
    fn extend(&mut self, source: &ArrowColumn, selection: Selection<'_>) -> Result;

    /// Appends the values of `entries` at `codes`.
    fn extend_from_entries(&mut self, entries: &Self, codes: &[u16]);

    /// Appends the index in `self` of each of `values` to `codes`. Adds those that are missing to
    /// `self` and `table`.
    fn intern(&mut self, table: &mut CodeTable, values: &Self, codes: &mut Vec<u16>);

    /// Whether these distinct values are integers with such small gaps that their deltas take
    /// about as many bits as dictionary codes.
    fn is_dense(&self) -> bool {
        false
    }

    fn summarize(&self) -> ValueSummary;

    fn write_plain(&self, out: &mut Buffer);

    /// Writes the values in the encoding that suits them, and returns it.
    fn write_page(&self, _summary: &ValueSummary, out: &mut Buffer) -> Encoding {
        self.write_plain(out);
        Encoding::PLAIN
    }
}

#[cold]
pub fn create_layout_error(source: &ArrowColumn) -> Error {
    let arrow_type = source.array().data_type();
    Error::new(format_args!("the output column cannot hold values of Arrow type {arrow_type}"))
}

#[cold]
pub fn create_null_error() -> Error {
    Error::new("cannot write NULL to a non-nullable output column")
}

#[cold]
pub fn create_range_error() -> Error {
    Error::new("a value is out of the range of the output column's Parquet type")
}

/// Returns approximately how many bytes `rows` of `column` occupy while they are encoded.
pub fn estimate_size(column: &ArrowColumn, rows: Range<usize>) -> usize {
    /// Dictionaries up to this size in bytes are not measured row by row.
    const SMALL_DICTIONARY_BYTES: usize = 160;
    let row_count = rows.len();
    let variable_size = match column.values() {
        ColumnValues::Bytes(array) => {
            (array.offsets()[rows.end] - array.offsets()[rows.start]) as usize
        }
        ColumnValues::LargeBytes(array) => {
            (array.offsets()[rows.end] - array.offsets()[rows.start]) as usize
        }
        ColumnValues::ByteViews(array) => {
            array.views()[rows].iter().map(|&view| view as u32 as usize).sum()
        }
        ColumnValues::FixedBytes(array) => row_count * array.value_length() as usize,
        ColumnValues::Dictionary { codes, entries } => {
            let entry_count = entries.array().len();
            let get_len = |code: usize| match entries.values() {
                // The code of a NULL is arbitrary.
                _ if code >= entry_count => 0,
                ColumnValues::Bytes(array) => array.value_length(code) as usize,
                _ => estimate_size(entries, code..code + 1),
            };
            match entries.values() {
                ColumnValues::Int32(_) | ColumnValues::Int64(_) | ColumnValues::Int128(_) => 0,
                ColumnValues::Float32(_) | ColumnValues::Float64(_) => 0,
                _ if entry_count < SMALL_DICTIONARY_BYTES
                    && estimate_size(entries, 0..entry_count) <= SMALL_DICTIONARY_BYTES =>
                {
                    0
                }
                _ => codes[rows].iter().map(|&code| get_len(code as usize)).sum(),
            }
        }
        ColumnValues::List(layout) => {
            let runs = layout.ranges[rows].chunk_by(|list, next| list.end == next.start);
            runs.map(|run| estimate_size(&layout.elements, run[0].start..run[run.len() - 1].end))
                .sum()
        }
        ColumnValues::Struct(fields) => {
            fields.iter().map(|field| estimate_size(field, rows.clone())).sum()
        }
        _ => 0,
    };
    8 * row_count + variable_size
}
