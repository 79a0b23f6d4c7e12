//! Encodes Arrow arrays as a Parquet file.
//!
//! A column is split into leaves ([`levels`]), whose values are encoded as pages ([`leaf`]). The
//! compressed pages of a row group are buffered ([`pages`]). The `parquet` crate converts the schema
//! and serializes the metadata ([`footer`]).

mod byte_values;
mod dictionary;
mod footer;
mod leaf;
mod levels;
mod number_values;
mod packing;
mod pages;
mod schema;
mod statistics;
#[cfg(test)]
mod tests;
mod values;

use std::io::{BufWriter, Write};
use std::mem::take;
use std::ops::Range;

use arrow_schema::{Field, Schema};

use self::footer::Footer;
use self::leaf::LeafEncoder;
use self::levels::{Slot, get_children, shred_column};
use self::pages::PageBuffer;
use self::values::{create_null_error, estimate_size};
use crate::output::format::Compression;
use crate::schema::names;
use crate::{ArrowColumn, Error, InputPosition, Result};

/// Bytes of compressed pages, unfinished pages and dictionaries at which a row group ends.
const ROW_GROUP_BYTES: usize = 8 << 20;
const MAX_ROW_GROUP_ROWS: usize = 1 << 20;
/// Bytes of metadata in memory at which a file is full.
const FOOTER_BYTES: usize = 6 << 20;
/// Limits of the rows that are encoded between two checks of the page and row group sizes.
const SLICE_BYTES: usize = 1 << 20;
const MAX_SLICE_ROWS: usize = 4096;

/// Encodes one Parquet file.
pub(super) struct FileEncoder {
    fields: Vec<Field>,
    /// For each field, the encoder of each of its leaves.
    encoders: Vec<Vec<Box<dyn LeafEncoder>>>,
    pages: PageBuffer,
    footer: Footer,
    buffered_row_count: usize,
}

impl FileEncoder {
    /// Peak memory in bytes: a row group, the footer, and a slice with the compressor's state.
    pub const MEMORY: usize = ROW_GROUP_BYTES + FOOTER_BYTES + 4 * SLICE_BYTES;

    /// Compresses pages with Snappy if `compression` is `None`.
    pub fn new(fields: Vec<Field>, compression: Option<Compression>) -> Result<Self> {
        let stored_schema = Schema::new(fields.iter().map(schema::to_stored).collect::<Vec<_>>());
        let descriptor = schema::convert_to_parquet(&stored_schema)?;
        // The unfinished pages of all leaves together take a quarter of the row group's memory.
        let leaf_count = descriptor.num_columns().max(1);
        let page_bytes = (ROW_GROUP_BYTES / 4 / leaf_count).clamp(4 << 10, 256 << 10);
        let mut leaves = descriptor.columns().iter();
        let create_encoders = |field| {
            let leaves = list_leaf_fields(field).into_iter().zip(&mut leaves);
            leaves.map(|(field, leaf)| leaf::create_encoder(field, leaf, page_bytes)).collect()
        };
        Ok(Self {
            encoders: fields.iter().map(create_encoders).collect(),
            fields,
            pages: PageBuffer::new(compression)?,
            footer: Footer::new(&stored_schema, &descriptor)?,
            buffered_row_count: 0,
        })
    }

    /// Appends the rows of `columns`, and writes each row group that becomes full to `out`.
    ///
    /// Each column has the [`Type`](crate::Type) of its field, in any memory layout.
    pub fn write_columns(&mut self, columns: &[ArrowColumn], out: &mut dyn Write) -> Result {
        let row_count = self.validate_columns(columns)?;
        let (mut start, mut max_len) = (0, MAX_SLICE_ROWS);
        while start < row_count {
            let rows = limit_slice(columns, start..row_count.min(start + max_len));
            let mut memory_size = 0;
            for ((encoders, column), field) in
                self.encoders.iter_mut().zip(columns).zip(&self.fields)
            {
                let result = write_column(field, column, rows.clone(), encoders, &mut self.pages);
                result.map_err(|error| describe_failure(error, field, column, rows.clone()))?;
                memory_size += encoders.iter().map(|it| it.get_memory_size()).sum::<usize>();
            }
            // Large rows would otherwise be measured again for each slice.
            (start, max_len) = (rows.end, MAX_SLICE_ROWS.min(2 * rows.len()));
            self.buffered_row_count += rows.len();
            if memory_size + self.pages.len() >= ROW_GROUP_BYTES
                || self.buffered_row_count >= MAX_ROW_GROUP_ROWS
            {
                self.flush(out)?;
            }
        }
        Ok(())
    }

    /// Ends the row group, if it has rows, and writes it to `out`.
    pub fn flush(&mut self, out: &mut dyn Write) -> Result {
        if take(&mut self.buffered_row_count) == 0 {
            return Ok(());
        }
        let mut out = BufWriter::new(out);
        let mut chunks = Vec::new();
        for encoder in self.encoders.iter_mut().flatten() {
            chunks.push(encoder.finish_chunk(&mut self.pages)?);
        }
        self.footer.write_magic_once(&mut out)?;
        let chunks = chunks.into_iter().map(|chunk| self.pages.write_chunk(chunk, &mut out));
        self.footer.add_row_group(chunks)?;
        self.pages.clear();
        out.into_inner().map_err(|error| error.into_error())?;
        Ok(())
    }

    /// Writes the last row group and the footer to `out`.
    pub fn finish(&mut self, out: &mut dyn Write) -> Result {
        self.flush(out)?;
        self.pages.release_memory();
        self.footer.write(out)
    }

    /// Whether the footer, which stays in memory, has reached its limit.
    pub fn is_full(&self) -> bool {
        self.footer.get_memory_size() >= FOOTER_BYTES
    }

    /// Returns the row count. Fails if `columns` do not match the fields.
    fn validate_columns(&self, columns: &[ArrowColumn]) -> Result<usize> {
        let row_count = columns.first().map_or(0, |column| column.array().len());
        if columns.len() != self.fields.len()
            || columns.iter().any(|column| column.array().len() != row_count)
        {
            let field_count = self.fields.len();
            return Err(Error::new(format_args!("expected {field_count} columns of equal length")));
        }
        let has_invalid_null = |(field, column): &(&Field, &ArrowColumn)| {
            !field.is_nullable() && column.nulls().is_some()
        };
        match self.fields.iter().zip(columns).find(has_invalid_null) {
            Some((field, _)) => Err(create_null_error().in_column(field.name())),
            None => Ok(row_count),
        }
    }
}

fn list_leaf_fields(field: &Field) -> Vec<&Field> {
    match get_children(field) {
        [] => vec![field],
        children => children.iter().flat_map(|child| list_leaf_fields(child)).collect(),
    }
}

/// Passes `rows` of `column` to the `encoders` of the leaves of `field`.
fn write_column(
    field: &Field,
    column: &ArrowColumn,
    rows: Range<usize>,
    encoders: &mut [Box<dyn LeafEncoder>],
    pages: &mut PageBuffer,
) -> Result {
    if get_children(field).is_empty() {
        return encoders[0].write_rows(column, rows, pages);
    }
    let mut leaf_index = 0;
    shred_column(field, column, rows.map(Slot::for_row).collect(), 0, &mut |leaf, slots| {
        leaf_index += 1;
        encoders[leaf_index - 1].write_slots(leaf, slots, pages)
    })
}

/// Adds the column to `error`, and the first of `rows` that cannot be encoded alone.
#[cold]
fn describe_failure(
    error: Error,
    field: &Field,
    column: &ArrowColumn,
    mut rows: Range<usize>,
) -> Error {
    let failed_row = FileEncoder::new(vec![field.clone()], None).ok().and_then(|mut file| {
        let (encoders, pages) = (&mut file.encoders[0], &mut file.pages);
        rows.find(|&row| write_column(field, column, row..row + 1, encoders, pages).is_err())
    });
    let position = InputPosition::default().with_column(field.name());
    let error = match failed_row.map(|row| column.get_value(row).to_text()) {
        Some(text) => error.context(names::quote(&text)).with_output_value(&text),
        None => error,
    };
    error.context(format_args!("output column {:?}", field.name())).with_position(position)
}

/// Returns a prefix of `rows` that is one row, or holds at most [`SLICE_BYTES`].
fn limit_slice(columns: &[ArrowColumn], mut rows: Range<usize>) -> Range<usize> {
    loop {
        let size: usize = columns.iter().map(|column| estimate_size(column, rows.clone())).sum();
        if size <= SLICE_BYTES || rows.len() == 1 {
            return rows;
        }
        rows.end = rows.start + (rows.len() / size.div_ceil(SLICE_BYTES)).max(1);
    }
}
