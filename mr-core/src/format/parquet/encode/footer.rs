//! Collects the metadata of a file, and writes its page indexes and footer.

use std::io::{self, Write};
use std::mem::take;

use arrow_schema::Schema;
use bytes::Bytes;
use parquet::arrow::add_encoded_arrow_schema_to_metadata;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use crate::{Error, Result};

const MAGIC: &[u8] = b"PAR1";
/// Approximate memory of a column chunk's metadata, and of a page's index entries, in bytes.
const CHUNK_METADATA_BYTES: usize = 1200;
const PAGE_METADATA_BYTES: usize = 128;

/// The metadata of a file.
///
/// The pages bypass `writer`, which would copy them to a buffer. It is given as many zeros instead,
/// from which it computes the offsets.
pub struct Footer {
    writer: SerializedFileWriter<FooterSink>,
    has_written_magic: bool,
    memory_size: usize,
}

impl Footer {
    pub fn new(schema: &Schema, descriptor: &SchemaDescriptor) -> Result<Self> {
        let mut properties = WriterProperties::default();
        add_encoded_arrow_schema_to_metadata(schema, &mut properties);
        let root = descriptor.root_schema_ptr();
        let writer = SerializedFileWriter::new(FooterSink(None), root, properties.into())?;
        Ok(Self { writer, has_written_magic: false, memory_size: 0 })
    }

    /// Writes the first bytes of the file, unless they have been written.
    pub fn write_magic_once(&mut self, out: &mut dyn Write) -> Result {
        if !self.has_written_magic {
            out.write_all(MAGIC)?;
            self.has_written_magic = true;
        }
        Ok(())
    }

    pub fn add_row_group(
        &mut self,
        chunks: impl Iterator<Item = Result<ColumnCloseResult>>,
    ) -> Result {
        let mut row_group = self.writer.next_row_group()?;
        for chunk in chunks {
            let chunk = chunk?;
            let page_count = chunk.offset_index.as_ref().map_or(0, |it| it.page_locations.len());
            self.memory_size += CHUNK_METADATA_BYTES + page_count * PAGE_METADATA_BYTES;
            row_group.append_column(&Zeros, chunk)?;
        }
        row_group.close()?;
        Ok(())
    }

    pub fn get_memory_size(&self) -> usize {
        self.memory_size
    }

    /// Ends the file.
    pub fn write(&mut self, out: &mut dyn Write) -> Result {
        self.write_magic_once(out)?;
        self.writer.flush()?;
        self.writer.inner_mut().0 = Some(Vec::new());
        self.writer.finish()?;
        let mut footer = take(&mut self.writer.inner_mut().0).unwrap_or_default();
        set_type_defined_orders(&mut footer, self.writer.schema_descr().num_columns())?;
        Ok(out.write_all(&footer)?)
    }
}

/// Replaces the column order IEEE_754_TOTAL_ORDER, which the crate always gives to floats, with
/// TYPE_ORDER. Polars 1.38 and DataFusion 47 cannot open a file that has the former.
///
/// The orders are the last field of the footer's Thrift struct. Each is a union of empty structs.
fn set_type_defined_orders(footer: &mut [u8], leaf_count: usize) -> Result {
    const TYPE_ORDER: [u8; 3] = [0x1c, 0, 0];
    const IEEE_754_TOTAL_ORDER: [u8; 3] = [0x2c, 0, 0];
    // The struct's stop byte, its length and the magic follow.
    let end = footer.len() - 1 - size_of::<u32>() - MAGIC.len();
    for order in footer[end - TYPE_ORDER.len() * leaf_count..end].as_chunks_mut().0 {
        if ![TYPE_ORDER, IEEE_754_TOTAL_ORDER].contains(order) {
            return Err(Error::new(format_args!("unexpected Parquet column order {order:x?}")));
        }
        *order = TYPE_ORDER;
    }
    Ok(())
}

/// Discards bytes while it has no buffer.
struct FooterSink(Option<Vec<u8>>);

impl Write for FooterSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().map_or(Ok(bytes.len()), |buffer| buffer.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// An unbounded source of zero bytes.
struct Zeros;

impl Length for Zeros {
    fn len(&self) -> u64 {
        u64::MAX
    }
}

impl ChunkReader for Zeros {
    type T = io::Repeat;

    fn get_read(&self, _: u64) -> parquet::errors::Result<Self::T> {
        Ok(io::repeat(0))
    }

    fn get_bytes(&self, _: u64, len: usize) -> parquet::errors::Result<Bytes> {
        Ok(vec![0; len].into())
    }
}
