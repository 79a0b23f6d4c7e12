//! Writes record files.

use std::io::Write;

use super::{EXTENSION, INTERMEDIATE_VERSION, MAGIC, MAX_BLOCK_BYTES, NAME, RecordSchema, Records};
use crate::Result;
use crate::codec::block::BlockHeader;
use crate::output::format::{FileSpec, OutputFormat, Writer};
use crate::output::rows::Rows;

impl OutputFormat for Records {
    fn name(&self) -> &str {
        NAME
    }

    fn extension(&self) -> &str {
        EXTENSION
    }

    fn takes_binary_fields(&self) -> bool {
        self.version == INTERMEDIATE_VERSION
    }

    fn open(&self, spec: &FileSpec<'_>, out: &mut dyn Write) -> Result<Box<dyn Writer>> {
        spec.require_distinct_names()?;
        let file_header = [MAGIC, self.version.to_le_bytes()].concat();
        out.write_all(&file_header)?;
        let mut writer = RecordFileWriter { offset: file_header.len() as u64, row_count: 0 };
        let schema = RecordSchema { columns: spec.columns.to_vec(), named: spec.header };
        writer.write_block(0, &serde_json::to_vec(&schema)?, out)?;
        Ok(Box::new(writer))
    }
}

struct RecordFileWriter {
    /// File offset of the next block.
    offset: u64,
    row_count: u64,
}

impl RecordFileWriter {
    fn write_block(&mut self, row_count: u64, body: &[u8], out: &mut dyn Write) -> Result {
        let header = BlockHeader::new(self.row_count, row_count, body);
        out.write_all(&header.encode(self.offset))?;
        out.write_all(body)?;
        self.offset += (BlockHeader::LEN + body.len()) as u64;
        self.row_count += row_count;
        Ok(())
    }
}

impl Writer for RecordFileWriter {
    fn write(&mut self, rows: Rows<'_>, out: &mut dyn Write) -> Result<usize> {
        let mut rest = rows;
        while !rest.is_empty() {
            let count = rest.fitting(MAX_BLOCK_BYTES as u64).max(1);
            self.write_block(count as u64, rest.slice(0..count).bytes(), out)?;
            rest = rest.slice(count..rest.len());
        }
        Ok(rows.len())
    }

    fn finish(&mut self, out: &mut dyn Write) -> Result {
        self.write_block(0, &[], out)
    }
}
