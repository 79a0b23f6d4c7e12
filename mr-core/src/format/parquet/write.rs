//! Parquet as an output format: rows and batches become Arrow arrays, which are then encoded.

use std::io::Write;

use super::Parquet;
use super::encode::FileEncoder;
use crate::output::arrow::row_decoder::RowDecoder;
use crate::output::format::{FileSpec, OutputFormat, Writer};
use crate::output::rows::Rows;
use crate::{Batch, Result};

/// Packed rows are passed to the encoder when they reach this many bytes.
const MIN_ENCODED_BYTES: usize = 128 << 10;
/// Fewer rows do not amortize the allocation of an array for each column, so wide rows accumulate
/// up to [`MAX_BUFFERED_BYTES`].
const MIN_ENCODED_ROWS: usize = 32;
const MAX_BUFFERED_BYTES: usize = 1 << 20;

impl OutputFormat for Parquet {
    fn name(&self) -> &str {
        "parquet"
    }

    fn compresses(&self) -> bool {
        true
    }

    fn is_columnar(&self) -> bool {
        true
    }

    fn memory(&self) -> usize {
        FileEncoder::MEMORY
    }

    fn open(&self, spec: &FileSpec<'_>, _: &mut dyn Write) -> Result<Box<dyn Writer>> {
        spec.require_distinct_names()?;
        let decoder = RowDecoder::new(spec.columns)?;
        let encoder = FileEncoder::new(decoder.get_fields().to_vec(), spec.compression)?;
        Ok(Box::new(ParquetWriter { decoder, encoder }))
    }
}

struct ParquetWriter {
    decoder: RowDecoder,
    encoder: FileEncoder,
}

impl ParquetWriter {
    fn encode_buffered_rows(&mut self, out: &mut dyn Write) -> Result {
        match self.decoder.get_row_count() {
            0 => Ok(()),
            _ => self.encoder.write_columns(&self.decoder.finish()?, out),
        }
    }
}

impl Writer for ParquetWriter {
    fn write(&mut self, rows: Rows<'_>, out: &mut dyn Write) -> Result<usize> {
        if self.encoder.is_full() {
            return Ok(0);
        }
        self.decoder.append_rows(rows)?;
        let has_few_rows = self.decoder.get_row_count() < MIN_ENCODED_ROWS;
        let byte_limit = if has_few_rows { MAX_BUFFERED_BYTES } else { MIN_ENCODED_BYTES };
        if self.decoder.get_packed_bytes() >= byte_limit {
            self.encode_buffered_rows(out)?;
        }
        Ok(rows.len())
    }

    fn try_write_batch(&mut self, batch: &Batch, out: &mut dyn Write) -> Result<bool> {
        let is_short_text = batch.get_arrow_columns().is_none() && batch.len() < MIN_ENCODED_ROWS;
        if self.encoder.is_full() || is_short_text {
            return Ok(false);
        }
        self.encode_buffered_rows(out)?;
        let Some(columns) = self.decoder.convert_batch(batch) else { return Ok(false) };
        self.encoder.write_columns(&columns, out).map(|()| true)
    }

    fn flush(&mut self, out: &mut dyn Write) -> Result {
        self.encode_buffered_rows(out)?;
        self.encoder.flush(out)
    }

    fn finish(&mut self, out: &mut dyn Write) -> Result {
        self.encode_buffered_rows(out)?;
        self.encoder.finish(out)
    }
}
