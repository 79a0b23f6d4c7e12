//! Iterates over the pages of a column chunk. It validates each header before anything is allocated
//! for its page, and skips a page without reading it.

use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{Compression, Type as PhysicalType};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::create_corruption_error;
use super::file::{BoundedFileReader, HEADER_READ_LEN, ReadWindow};
use super::thrift::{BOOL_FALSE, STRUCT, ThriftCursor, ThriftError, ThriftResult};
use crate::Result;

/// Maximum length of a page header, as in Arrow C++. A header may contain statistics.
const MAX_HEADER_LEN: usize = 16 << 20;
/// parquet-mr before 1.2.9 left the dictionary page's header out of a chunk's length.
const UNCOUNTED_HEADER_LEN: u64 = 100;
/// The length up to which a page is not compared with its chunk's, which some writers understate.
const MAX_UNCHECKED_PAGE_LEN: u64 = 4 << 20;

const DATA_PAGE: u64 = 0;
const INDEX_PAGE: u64 = 1;
const DICTIONARY_PAGE: u64 = 2;
const DATA_PAGE_V2: u64 = 3;

/// The parts of a column chunk's metadata that locate and bound its pages.
#[derive(Clone)]
pub(super) struct ChunkLayout {
    pub descriptor: ColumnDescPtr,
    pub range: Range<u64>,
    pub decompressed_len: u64,
    pub level_count: u64,
    pub compression: Compression,
}

impl ChunkLayout {
    pub fn new(chunk: &ColumnChunkMetaData) -> Self {
        let to_count = |value: i64| value.max(0) as u64;
        let data_start = to_count(chunk.data_page_offset());
        // Some writers give 0 for a dictionary that is absent or that starts at `data_start`.
        let dictionary_start = chunk.dictionary_page_offset().map(to_count);
        let start = dictionary_start.filter(|it| (1..data_start).contains(it));
        let start = start.unwrap_or(data_start);
        Self {
            descriptor: chunk.column_descr_ptr(),
            range: start..start + to_count(chunk.compressed_size()),
            decompressed_len: to_count(chunk.uncompressed_size()),
            level_count: to_count(chunk.num_values()),
            compression: chunk.compression(),
        }
    }

    pub fn is_compressed(&self) -> bool {
        self.compression != Compression::UNCOMPRESSED
    }
}

/// Returns the least number of bytes that a PLAIN value takes, rounded down.
pub(super) fn get_value_width(descriptor: &ColumnDescriptor) -> u64 {
    match descriptor.physical_type() {
        PhysicalType::BOOLEAN => 0,
        PhysicalType::INT32 | PhysicalType::FLOAT | PhysicalType::BYTE_ARRAY => 4,
        PhysicalType::INT64 | PhysicalType::DOUBLE => 8,
        PhysicalType::INT96 => 12,
        PhysicalType::FIXED_LEN_BYTE_ARRAY => descriptor.type_length().max(0) as u64,
    }
}

/// The encoding of a page's values.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum ValueEncoding {
    Plain,
    Dictionary,
    #[default]
    Other,
}

#[derive(Clone, Copy, Default)]
pub(super) struct PageHeader {
    pub offset: u64,
    pub header_len: u64,
    /// The bytes of the header and the body in the file.
    pub stored_len: u64,
    pub decompressed_len: u64,
    pub is_dictionary: bool,
    /// The number of levels, or of a dictionary's entries.
    pub value_count: u64,
    /// Set for a data page of version 2.
    pub row_count: Option<u64>,
    pub checksum: Option<u32>,
    pub encoding: ValueEncoding,
    /// Whether the repetition levels and the definition levels have the RLE and bit-packing hybrid.
    pub has_hybrid_levels: [bool; 2],
    /// Their lengths in a data page of version 2.
    pub level_lens: Option<[u64; 2]>,
    /// Whether a data page of version 2 overrides its chunk's codec.
    pub is_uncompressed: bool,
}

impl PageHeader {
    /// Parses `PageHeader` of `parquet.thrift`. An index page has no values.
    fn parse(cursor: &mut ThriftCursor) -> ThriftResult<Self> {
        let (mut header, mut page_type, mut described_type) = (Self::default(), None, INDEX_PAGE);
        cursor.read_struct(|cursor, field| {
            match (field.id, field.type_id) {
                (1, _) => page_type = Some(cursor.read_count(field)?),
                (2, _) => header.decompressed_len = cursor.read_count(field)?,
                (3, _) => header.stored_len = cursor.read_count(field)?,
                (4, _) => header.checksum = Some(cursor.read_zigzag()? as u32),
                (5 | 7 | 8, STRUCT) => {
                    described_type = match field.id {
                        5 => DATA_PAGE,
                        7 => DICTIONARY_PAGE,
                        _ => DATA_PAGE_V2,
                    };
                    header.parse_details(described_type, cursor)?;
                }
                _ => cursor.skip_value(field.type_id)?,
            }
            Ok(())
        })?;
        let counts = [header.decompressed_len, header.stored_len, header.value_count];
        let counts =
            counts.iter().chain(&header.row_count).chain(header.level_lens.iter().flatten());
        let is_in_range = counts.max().is_none_or(|&count| count <= i32::MAX as u64);
        if page_type != Some(described_type) || !is_in_range {
            return Err(ThriftError::Invalid);
        }
        header.header_len = cursor.position() as u64;
        header.stored_len += header.header_len;
        Ok(Self { is_dictionary: described_type == DICTIONARY_PAGE, ..header })
    }

    /// Parses `DataPageHeader`, `DictionaryPageHeader` or `DataPageHeaderV2`.
    fn parse_details(&mut self, page_type: u64, cursor: &mut ThriftCursor) -> ThriftResult {
        const PLAIN: u64 = 0;
        const PLAIN_DICTIONARY: u64 = 2;
        const RLE: u64 = 3;
        const RLE_DICTIONARY: u64 = 8;
        self.has_hybrid_levels = [page_type == DATA_PAGE_V2; 2];
        cursor.read_struct(|cursor, field| {
            match (page_type, field.id) {
                (_, 1) => self.value_count = cursor.read_count(field)?,
                (DATA_PAGE | DICTIONARY_PAGE, 2) | (DATA_PAGE_V2, 4) => {
                    self.encoding = match (page_type, cursor.read_count(field)?) {
                        (_, PLAIN) | (DICTIONARY_PAGE, PLAIN_DICTIONARY) => ValueEncoding::Plain,
                        (_, PLAIN_DICTIONARY | RLE_DICTIONARY) => ValueEncoding::Dictionary,
                        _ => ValueEncoding::Other,
                    };
                }
                (DATA_PAGE, id @ (3 | 4)) => {
                    self.has_hybrid_levels[usize::from(id == 3)] = cursor.read_count(field)? == RLE;
                }
                (DATA_PAGE_V2, 3) => self.row_count = Some(cursor.read_count(field)?),
                (DATA_PAGE_V2, id @ (5 | 6)) => {
                    let len = cursor.read_count(field)?;
                    self.level_lens.get_or_insert_default()[usize::from(id == 5)] = len;
                }
                (DATA_PAGE_V2, 7) if field.type_id == BOOL_FALSE => self.is_uncompressed = true,
                _ => cursor.skip_value(field.type_id)?,
            }
            Ok(())
        })
    }

    fn validate(&self, chunk: &ChunkLayout, end: u64) -> Result {
        let Self { offset, stored_len, decompressed_len, value_count, .. } = *self;
        let max_ratio = match chunk.compression {
            Compression::BROTLI(_) | Compression::ZSTD(_) => u64::from(u32::MAX),
            Compression::UNCOMPRESSED => 1,
            Compression::SNAPPY => 32,
            _ => 1032,
        };
        let max_count = match get_value_width(&chunk.descriptor) {
            _ if !self.is_dictionary => chunk.level_count,
            0 => decompressed_len * 8,
            width => decompressed_len / width,
        };
        let max_len = chunk.decompressed_len.max(MAX_UNCHECKED_PAGE_LEN);
        let detail = if offset + stored_len > end {
            format!("its {stored_len} bytes at offset {offset} exceed the column chunk")
        } else if decompressed_len > max_len.min(stored_len * max_ratio) {
            format!("impossible decompressed length {decompressed_len} at offset {offset}")
        } else if value_count > max_count {
            format!("value count {value_count} at offset {offset} exceeds {max_count}")
        } else {
            return Ok(());
        };
        Err(create_corruption_error("page", detail))
    }
}

/// A position among the pages of a column chunk.
pub(super) struct PageCursor {
    pub chunk: ChunkLayout,
    /// The offset of the next page.
    pub offset: u64,
    remaining_levels: u64,
    window: ReadWindow,
}

impl PageCursor {
    pub fn new(file: &Arc<BoundedFileReader>, chunk: ChunkLayout, read_ahead_len: usize) -> Self {
        let end = chunk.range.end.saturating_add(UNCOUNTED_HEADER_LEN);
        let window = ReadWindow::new(Arc::clone(file), end, read_ahead_len);
        Self { offset: chunk.range.start, remaining_levels: chunk.level_count, chunk, window }
    }

    pub fn file(&self) -> &Arc<BoundedFileReader> {
        &self.window.file
    }

    /// Returns the header of the next dictionary page or non-empty data page.
    pub fn peek_header(&mut self) -> Result<Option<PageHeader>> {
        while self.offset < self.chunk.range.end && self.remaining_levels > 0 {
            let lens = HEADER_READ_LEN..MAX_HEADER_LEN;
            let (header, _) = self.window.parse_thrift(self.offset, lens, PageHeader::parse)?;
            let mut header = PageHeader { offset: self.offset, ..header };
            if !self.chunk.is_compressed() {
                header.decompressed_len = header.stored_len;
            }
            header.validate(&self.chunk, self.window.end)?;
            if header.is_dictionary || header.value_count > 0 {
                return Ok(Some(header));
            }
            self.advance(&header);
        }
        Ok(None)
    }

    /// Moves past the page that [`peek_header`](Self::peek_header) returned.
    pub fn advance(&mut self, header: &PageHeader) {
        self.offset = header.offset + header.stored_len;
        let level_count = if header.is_dictionary { 0 } else { header.value_count };
        self.remaining_levels = self.remaining_levels.saturating_sub(level_count);
    }

    /// Reads a page, verifies its checksum if it has one, and decompresses it.
    pub fn read_page(&mut self, header: &PageHeader) -> Result<Page> {
        let (offset, len) = (header.offset, header.stored_len);
        let bytes = self.window.read(offset, len as usize, self.chunk.is_compressed())?;
        let stored_addresses = bytes.as_ptr_range();
        let page = ColumnChunkMetaData::builder(Arc::clone(&self.chunk.descriptor))
            .set_compression(self.chunk.compression)
            .set_total_compressed_size(len as i64)
            .build()
            .and_then(|chunk| SerializedPageReader::new(Arc::new(bytes), &chunk, 0, None))
            .and_then(|mut pages| pages.get_next_page());
        let create_error = |detail: String| create_corruption_error("page", detail);
        let mut page = page
            .map_err(|error| create_error(format!("at offset {offset}: {error}")))?
            .ok_or_else(|| create_error(format!("no data at offset {offset}")))?;
        // A page that was stored without compression would keep the whole shared buffer alive.
        let buf = get_page_buffer(&mut page);
        if self.chunk.is_compressed() && stored_addresses.contains(&buf.as_ptr()) {
            *buf = bytes::Bytes::copy_from_slice(buf);
        }
        Ok(page)
    }
}

pub(super) fn get_page_buffer(page: &mut Page) -> &mut bytes::Bytes {
    let (Page::DataPage { buf, .. }
    | Page::DataPageV2 { buf, .. }
    | Page::DictionaryPage { buf, .. }) = page;
    buf
}

/// Reads a chunk's offset index. Returns `None` if there is none or it is invalid: it is optional.
pub(super) fn read_page_locations(
    file: &BoundedFileReader,
    chunk: &ColumnChunkMetaData,
    row_count: usize,
) -> Result<Option<Vec<PageLocation>>> {
    let Some(bytes) = read_index(file, chunk.offset_index_range())? else { return Ok(None) };
    let Ok(index) = decode_offset_index(&bytes) else { return Ok(None) };
    let pages = index.page_locations;
    let is_valid = pages.first().is_some_and(|page| page.first_row_index == 0 && page.offset > 0)
        && pages.last().is_some_and(|page| page.first_row_index < row_count as i64)
        && pages.array_windows().all(|[page, next]| {
            page.first_row_index < next.first_row_index && page.offset < next.offset
        });
    Ok(is_valid.then_some(pages))
}

/// Reads an offset index or a column index, if `range` holds one well-formed Thrift struct.
pub(super) fn read_index(
    file: &BoundedFileReader,
    range: Option<Range<u64>>,
) -> Result<Option<bytes::Bytes>> {
    /// A longer index is ignored, so that it needs no part of the memory budget.
    const MAX_LEN: u64 = 1 << 20;
    let is_readable = |it: &Range<u64>| it.end <= file.len && it.end - it.start <= MAX_LEN;
    let bytes = range.filter(is_readable).map(|range| file.read(range)).transpose()?;
    Ok(bytes.filter(|bytes| ThriftCursor::new(bytes).skip_value(STRUCT).is_ok()))
}
