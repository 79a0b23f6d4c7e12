//! Reads record files. Cells refer to the block bodies in the batch, without a copy.

use memchr::memmem;

#[cfg(feature = "parquet")]
use super::binary::BinaryBlockDecoder;
use super::{MAGIC, MAX_BLOCK_BYTES, NAME, RecordSchema, Records, VERSION};
use crate::codec::block::{BlockHeader, SYNC_MARKER};
use crate::format::reader::{InputFormat, Query, Reader};
use crate::format::scan::projection::Projection;
use crate::format::source::Source;
use crate::format::split::{Cut, Split};
use crate::output::packed::Fields;
use crate::row::batch::Cell;
use crate::{Batch, Buffer, Column, Error, InputPosition, Result, Setting, message};

const SCHEMA_OFFSET: u64 = 8;
const MAX_SCHEMA_BYTES: usize = 16 << 20;

impl InputFormat for Records {
    fn name(&self) -> &str {
        NAME
    }

    fn has_extension(&self, extension: &str) -> bool {
        extension == crate::format::records::EXTENSION
    }

    fn magic(&self) -> Option<&[u8]> {
        Some(&MAGIC)
    }

    fn open(&self, source: &mut Source, query: &Query) -> Result<Box<dyn Reader>> {
        let mut bytes = source.bytes_at(0, SCHEMA_OFFSET as usize + BlockHeader::LEN)?;
        let (version, rest) = (bytes.strip_prefix(&MAGIC).and_then(<[u8]>::split_first_chunk))
            .ok_or_else(|| Error::new("not a record file: invalid magic bytes"))?;
        let version = u32::from_le_bytes(*version);
        if !(1..=VERSION).contains(&version) && version != self.version {
            return Err(Error::new(format_args!(
                "the record file has version {version}, and this program reads versions 1 to {VERSION}"
            )));
        }
        let block = LocatedBlock::parse(rest, SCHEMA_OFFSET)?;
        bytes.clear();
        let first = block.read(source, MAX_SCHEMA_BYTES, &mut bytes)?;
        Ok(Box::new(RecordFileReader {
            schema: serde_json::from_slice(&bytes)?,
            limit: query.record_limit.max(MAX_BLOCK_BYTES),
            first,
            next: None,
            end: 0,
            slots: Vec::new(),
            fields: Vec::new(),
            #[cfg(feature = "parquet")]
            is_intermediate: version == super::INTERMEDIATE_VERSION,
            #[cfg(feature = "parquet")]
            binary_decoder: None,
        }))
    }
}

/// A validated block header and its file offset.
#[derive(Clone, Copy)]
struct LocatedBlock {
    header: BlockHeader,
    offset: u64,
}

impl LocatedBlock {
    fn parse(bytes: &[u8], offset: u64) -> Result<Self> {
        Ok(Self {
            header: BlockHeader::decode(bytes, offset)
                .ok_or_else(|| create_corrupt_block_error(offset))?,
            offset,
        })
    }

    fn body_offset(&self) -> u64 {
        self.offset + BlockHeader::LEN as u64
    }

    /// Verifies the body, appends it to `out`, and returns the next block. `limit` is in bytes.
    fn read(&self, source: &mut Source, limit: usize, out: &mut Buffer) -> Result<Self> {
        let BlockHeader { first_item: first_row, item_count: row_count, body_len: len, .. } =
            self.header;
        if len > limit as u64 {
            let row = first_row.saturating_add(1);
            return Err(Error::new(message!(
                "row {row} has {len} bytes, over the record limit of {limit}: raise {}",
                Setting::Memory
            ))
            .with_position(InputPosition::from_row(row)));
        }
        let (start, end) = (out.len(), out.len() + len as usize);
        source.read_at(self.body_offset(), len as usize + BlockHeader::LEN, out)?;
        if !out.get(start..end).is_some_and(|body| self.header.matches_body(body)) {
            return Err(create_corrupt_block_error(self.offset));
        }
        let next = Self::parse(&out[end..], self.body_offset() + len)?;
        out.truncate(end);
        if first_row.checked_add(row_count) != Some(next.header.first_item) {
            return Err(create_corrupt_block_error(next.offset));
        }
        Ok(next)
    }
}

#[cold]
fn create_corrupt_block_error(offset: u64) -> Error {
    Error::new(format_args!("corrupt or truncated record file: invalid block at byte {offset}"))
        .with_position(InputPosition::from_offset(offset))
}

struct RecordFileReader {
    schema: RecordSchema,
    limit: usize,
    first: LocatedBlock,
    next: Option<LocatedBlock>,
    /// File offset at which the split ends.
    end: u64,
    slots: Vec<(usize, usize)>,
    /// Reusable storage for all fields of one row.
    fields: Vec<Cell>,
    #[cfg(feature = "parquet")]
    is_intermediate: bool,
    /// Set if the rows may have binary fields.
    #[cfg(feature = "parquet")]
    binary_decoder: Option<BinaryBlockDecoder>,
}

impl RecordFileReader {
    /// Adds the rows in the batch's text from offset `start`; `None` if they contradict `header`.
    fn add_rows(&mut self, header: BlockHeader, start: usize, batch: &mut Batch) -> Option<()> {
        // Every row has at least one field, and every field at least two bytes.
        if self.fields.is_empty()
            || header.item_count > header.body_len / 2 / self.fields.len() as u64
        {
            return None;
        }
        let first = batch.add_rows(header.first_item..header.first_item + header.item_count);
        let stride = batch.layout.stride;
        let (text, cells, spans) = batch.split_mut();
        let mut fields = Fields::new(&text[start..]);
        for row in first..spans.len() {
            for cell in &mut self.fields {
                let field = fields.next()?;
                let end = text.len() - fields.rest().len();
                *cell = Cell::new(field.kind, end - field.bytes.len()..end);
            }
            for &(slot, column) in &self.slots {
                cells[row * stride + slot] = self.fields[column];
            }
        }
        fields.rest().is_empty().then_some(())
    }
}

impl Reader for RecordFileReader {
    fn columns(&mut self, _: &mut Source) -> Result<Vec<Column>> {
        Ok(self.schema.columns.clone())
    }

    fn project(&mut self, projection: &Projection) -> Result {
        self.slots = projection.slots().collect();
        self.fields = vec![Cell::MISSING; self.schema.columns.len()];
        #[cfg(feature = "parquet")]
        if self.is_intermediate {
            self.binary_decoder = BinaryBlockDecoder::new(&self.schema.columns, projection);
        }
        Ok(())
    }

    fn select(&mut self, source: &mut Source, split: Split) -> Result {
        self.end = split.end;
        self.next = (split.start <= self.first.offset).then_some(self.first);
        let (mut offset, mut bytes) = (split.start, Buffer::default());
        while self.next.is_none() && offset < split.end {
            let search_len = (split.end - offset).min(MAX_BLOCK_BYTES as u64);
            bytes.clear();
            if source.read_at(offset, search_len as usize + BlockHeader::LEN, &mut bytes)? == 0 {
                break;
            }
            let block =
                |index: usize| LocatedBlock::parse(&bytes[index..], offset + index as u64).ok();
            self.next = memmem::find_iter(&bytes, &SYNC_MARKER).find_map(block);
            offset += search_len;
        }
        Ok(())
    }

    fn read(&mut self, source: &mut Source, batch: &mut Batch) -> Result<bool> {
        while let Some(block) = self.next.filter(|it| it.offset < self.end && !batch.is_full()) {
            if block.header.item_count == 0 {
                if !source.bytes_at(block.body_offset(), 1)?.is_empty() {
                    return Err(Error::new(
                        "the record file has data past its end block; it may be two concatenated files",
                    ).at(InputPosition::from_offset(block.body_offset())));
                }
                break;
            }
            let start = batch.text().len();
            self.next = Some(block.read(source, self.limit, batch.text_mut())?);
            #[cfg(feature = "parquet")]
            if let Some(decoder) = &mut self.binary_decoder {
                let result = decoder.add_rows(block.header, batch);
                return result
                    .map(|()| true)
                    .ok_or_else(|| create_corrupt_block_error(block.offset));
            }
            self.add_rows(block.header, start, batch)
                .ok_or_else(|| create_corrupt_block_error(block.offset))?;
        }
        Ok(!batch.is_empty())
    }

    fn cut(&self) -> Cut {
        Cut::Anywhere
    }

    fn locate(&mut self, _: &mut Source, offset: u64) -> Result<InputPosition> {
        Ok(InputPosition::from_row(offset + 1))
    }

    fn has_header(&self) -> bool {
        self.schema.named
    }
}
