//! Compresses and checksums pages, and buffers those of a row group.
//!
//! The `parquet` crate writes no checksums and does not export its page header, so headers are
//! serialized here, in Thrift's compact protocol.

use std::io::Write;
use std::ops::Range;

use flate2::write::GzEncoder;
use parquet::basic::{Compression as Codec, Encoding, PageType};
use parquet::column::writer::ColumnCloseResult;

use super::packing::write_signed_varint;
use super::{ROW_GROUP_BYTES, SLICE_BYTES};
use crate::output::format::Compression;
use crate::{Buffer, Error, Result};

/// Thrift type codes. A field starts with `id_delta << 4 | type_code`.
const THRIFT_I32: u8 = 5;
const THRIFT_STRUCT: u8 = 12;
const THRIFT_STOP: u8 = 0;
/// The start of an `i32` field whose id follows that of the previous field.
const NEXT_I32_FIELD: u8 = 1 << 4 | THRIFT_I32;
/// Maximum length of a header's first four fields: the type, two sizes and the checksum.
const MAX_COMMON_FIELDS_LEN: usize = 4 * 6;

/// A page in the [`PageBuffer`].
pub struct Page {
    /// The header and the compressed body.
    range: Range<usize>,
    /// Includes the header.
    uncompressed_len: usize,
}

/// The pages of a column chunk, in the order of the file.
#[derive(Default)]
pub struct ChunkPages {
    dictionary: Option<Page>,
    data: Vec<Page>,
}

/// A column chunk. [`PageBuffer::write_chunk`] sets the codec, sizes and offsets of `description`.
pub struct EncodedChunk {
    pub pages: ChunkPages,
    pub description: ColumnCloseResult,
}

/// The part of a page header that depends on the page type.
pub struct PageHeader {
    page_type: PageType,
    /// The serialized fields after the checksum.
    last_fields: Vec<u8>,
}

impl PageHeader {
    /// Returns the header of a version 1 data page.
    pub fn for_data(slot_count: usize, encoding: Encoding) -> Self {
        let level_encoding = Encoding::RLE as i64;
        let fields = [slot_count as i64, encoding as i64, level_encoding, level_encoding];
        Self::new(PageType::DATA_PAGE, 1, &fields)
    }

    pub fn for_dictionary(entry_count: usize) -> Self {
        Self::new(PageType::DICTIONARY_PAGE, 3, &[entry_count as i64, Encoding::PLAIN as i64])
    }

    /// `id_delta` is the id of the struct that holds `fields`, minus the id of the checksum.
    fn new(page_type: PageType, id_delta: u8, fields: &[i64]) -> Self {
        let mut out = Buffer::default();
        out.push(id_delta << 4 | THRIFT_STRUCT);
        write_i32_fields(fields, &mut out);
        out.append(&[THRIFT_STOP; 2]);
        Self { page_type, last_fields: out.to_vec() }
    }
}

fn write_i32_fields(values: &[i64], out: &mut Buffer) {
    for &value in values {
        out.push(NEXT_I32_FIELD);
        write_signed_varint(value, out);
    }
}

enum Compressor {
    Snappy(Box<snap::raw::Encoder>),
    Zstd(zstd::bulk::Compressor<'static>),
    Gzip,
}

impl Compressor {
    fn compress(&mut self, input: &[u8], out: &mut Buffer) -> Result {
        let len = match self {
            Self::Snappy(encoder) => {
                encoder.compress(input, out.room(snap::raw::max_compress_len(input.len())))?
            }
            Self::Zstd(compressor) => {
                let max_len = zstd::zstd_safe::compress_bound(input.len());
                compressor.compress_to_buffer(input, out.room(max_len))?
            }
            Self::Gzip => {
                let mut encoder = GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(input)?;
                return Ok(encoder.try_finish()?);
            }
        };
        out.advance(len);
        Ok(())
    }

    fn get_codec(&self) -> Codec {
        match self {
            Self::Snappy(_) => Codec::SNAPPY,
            Self::Zstd(_) => Codec::ZSTD(Default::default()),
            Self::Gzip => Codec::GZIP(Default::default()),
        }
    }
}

/// The compressed pages of all columns of a row group.
pub struct PageBuffer {
    compressor: Compressor,
    bytes: Buffer,
    /// Reused for the uncompressed body of each page.
    body: Buffer,
}

impl PageBuffer {
    pub fn new(compression: Option<Compression>) -> Result<Self> {
        let compressor = match compression {
            None => Compressor::Snappy(snap::raw::Encoder::new().into()),
            Some(Compression::Zstd) => Compressor::Zstd(zstd::bulk::Compressor::new(3)?),
            Some(Compression::Gzip) => Compressor::Gzip,
        };
        Ok(Self { compressor, bytes: Buffer::default(), body: Buffer::default() })
    }

    /// Returns the number of buffered bytes.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a page to `chunk`, whose body `write_body` writes.
    pub fn encode_page(
        &mut self,
        chunk: &mut ChunkPages,
        write_body: impl FnOnce(&mut Buffer) -> PageHeader,
    ) -> Result {
        let mut body = std::mem::take(&mut self.body);
        body.clear();
        let header = write_body(&mut body);
        self.add_page(chunk, &header, &body)?;
        if body.len() <= 2 * SLICE_BYTES {
            self.body = body;
        }
        Ok(())
    }

    fn add_page(&mut self, chunk: &mut ChunkPages, header: &PageHeader, body: &[u8]) -> Result {
        // The header depends on the compressed body, so it is written last, into a gap.
        let gap_len = MAX_COMMON_FIELDS_LEN + header.last_fields.len();
        self.bytes.room(gap_len);
        self.bytes.advance(gap_len);
        let body_start = self.bytes.len();
        self.compressor.compress(body, &mut self.bytes)?;
        let compressed = &self.bytes[body_start..];
        if i32::try_from(gap_len + body.len().max(compressed.len())).is_err() {
            let len = body.len();
            return Err(Error::new(format_args!("a Parquet page of {len} bytes exceeds 2 GiB")));
        }
        let checksum = crc32fast::hash(compressed) as i32;
        let fields =
            [header.page_type as i64, body.len() as i64, compressed.len() as i64, checksum.into()];
        let mut serialized = Buffer::default();
        write_i32_fields(&fields, &mut serialized);
        serialized.append(&header.last_fields);
        let start = body_start - serialized.len();
        self.bytes[start..body_start].copy_from_slice(&serialized);
        let uncompressed_len = serialized.len() + body.len();
        let page = Page { range: start..self.bytes.len(), uncompressed_len };
        match header.page_type {
            PageType::DICTIONARY_PAGE => chunk.dictionary = Some(page),
            _ => chunk.data.push(page),
        }
        Ok(())
    }

    /// Writes the pages of `chunk` to `out`. Returns its description, with offsets from its start.
    pub fn write_chunk(
        &self,
        chunk: EncodedChunk,
        out: &mut dyn Write,
    ) -> Result<ColumnCloseResult> {
        let EncodedChunk { pages: ChunkPages { dictionary, data }, mut description } = chunk;
        let (mut compressed_len, mut uncompressed_len) = (0, 0);
        for page in dictionary.iter().chain(&data) {
            out.write_all(&self.bytes[page.range.clone()])?;
            compressed_len += page.range.len();
            uncompressed_len += page.uncompressed_len;
        }
        let data_offset = dictionary.as_ref().map_or(0, |page| page.range.len() as i64);
        let locations = description.offset_index.iter_mut().flat_map(|it| &mut it.page_locations);
        let mut offset = data_offset;
        for (location, page) in locations.zip(&data) {
            location.offset = offset;
            location.compressed_page_size = page.range.len() as i32;
            offset += page.range.len() as i64;
        }
        description.bytes_written = compressed_len as u64;
        description.metadata = (description.metadata.into_builder())
            .set_compression(self.compressor.get_codec())
            .set_total_compressed_size(compressed_len as i64)
            .set_total_uncompressed_size(uncompressed_len as i64)
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(data_offset)
            .build()?;
        Ok(description)
    }

    /// Removes the pages. The allocation is kept, unless large values have enlarged it.
    pub fn clear(&mut self) {
        if self.bytes.padded().len() > ROW_GROUP_BYTES + 3 * SLICE_BYTES {
            self.release_memory();
        }
        self.bytes.clear();
    }

    /// Removes the pages, and frees their allocation.
    pub fn release_memory(&mut self) {
        self.bytes = Buffer::default();
    }
}
