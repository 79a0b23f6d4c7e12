//! Reads a page that is too large for memory as a sequence of small PLAIN pages of version 1.
//!
//! Writers test a page's size only every so many values: pyarrow puts 1,024 strings of 100 KB in
//! one data page, or in one dictionary page.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, Read};

use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescPtr;

use super::decompression::{
    ByteStream, FileRange, StreamError, convert_stream_error, estimate_stream_bytes, open_stream,
    read_integer,
};
use crate::format::parquet::read::chunk::{
    ChunkLayout, PageCursor, PageHeader, ValueEncoding, get_value_width,
};
use crate::format::parquet::read::page_contents::{get_bit_width, visit_next_run};
use crate::{Error, Result, Setting, message};

/// A piece ends with the row that reaches this number of bytes or [`PIECE_LEVELS`].
pub const PIECE_LEN: usize = 512 << 10;
const PIECE_LEVELS: u32 = 1 << 16;
/// Maximum number of entries of a streamed dictionary, and of levels in the pages that use it.
const MAX_DICTIONARY_LEVELS: u64 = 1 << 18;
/// Maximum estimated size of the entries that a streamed dictionary retains.
const MAX_RETAINED_BYTES: u64 = 4 << 20;

/// Whether the levels and the codec of a page can be read as a stream.
fn supports_stream(chunk: &ChunkLayout, header: &PageHeader) -> bool {
    let descriptor = &chunk.descriptor;
    let mut levels = get_max_levels(descriptor).into_iter().zip(header.has_hybrid_levels);
    estimate_stream_bytes(chunk.compression).is_some()
        && get_value_width(descriptor) > 0
        && (header.is_dictionary || levels.all(|(max, is_hybrid)| max == 0 || is_hybrid))
}

/// Whether a page has PLAIN values, exceeds `max_len` bytes, and can be read as a stream.
pub fn is_oversized(chunk: &ChunkLayout, header: &PageHeader, max_len: u64) -> bool {
    header.decompressed_len > max_len
        && header.encoding == ValueEncoding::Plain
        && supports_stream(chunk, header)
}

/// Returns the maximum repetition level and the maximum definition level.
fn get_max_levels(descriptor: &ColumnDescPtr) -> [i16; 2] {
    [descriptor.max_rep_level(), descriptor.max_def_level()]
}

/// The decompressed body of a page.
struct PageBody {
    stream: ByteStream,
    /// The length that the header leaves for the rest.
    remaining_len: u64,
    /// The length of each value, unless they are byte arrays.
    value_width: Option<usize>,
}

impl PageBody {
    /// Verifies the checksum first, if the page has one.
    fn open(cursor: &PageCursor, header: &PageHeader, max_len: u64) -> io::Result<Self> {
        let (start, end) = (header.offset + header.header_len, header.offset + header.stored_len);
        let open_range = |range| FileRange::open(cursor.file(), range);
        if let Some(expected) = header.checksum {
            let (mut input, mut hasher) = (open_range(start..end), crc32fast::Hasher::new());
            while let bytes @ [_, ..] = input.fill_buf()? {
                hasher.update(bytes);
                let len = bytes.len();
                input.consume(len);
            }
            if hasher.finalize() != expected {
                return Err(io::Error::other("CRC checksum mismatch"));
            }
        }
        // Version 2 does not compress the levels.
        let split = end.min(start + header.level_lens.iter().flatten().sum::<u64>());
        let ChunkLayout { compression, descriptor, .. } = &cursor.chunk;
        let is_stored = header.is_uncompressed || split == end;
        let codec = if is_stored { Compression::UNCOMPRESSED } else { *compression };
        let values = open_stream(open_range(split..end), codec, max_len)?;
        let is_fixed = descriptor.physical_type() != PhysicalType::BYTE_ARRAY;
        Ok(Self {
            stream: Box::new(open_range(start..split).chain(values)),
            remaining_len: if cursor.chunk.is_compressed() {
                header.decompressed_len
            } else {
                end - start
            },
            value_width: is_fixed.then(|| get_value_width(descriptor) as usize),
        })
    }

    /// Appends `len` bytes to `out`. Fails if `out` would exceed `max_len`.
    fn append_bytes(&mut self, len: usize, out: &mut Vec<u8>, max_len: u64) -> io::Result<()> {
        let remaining_len = self.remaining_len.checked_sub(len as u64);
        self.remaining_len = remaining_len.ok_or(io::ErrorKind::UnexpectedEof)?;
        let start = out.len();
        check_len(start + len, max_len)?;
        out.resize(start + len, 0);
        self.stream.read_exact(&mut out[start..])
    }

    /// Appends the next PLAIN value to `out`.
    fn append_value(&mut self, out: &mut Vec<u8>, max_len: u64) -> io::Result<()> {
        let start = out.len();
        self.append_bytes(self.value_width.unwrap_or(4), out, max_len)?;
        match self.value_width {
            Some(_) => Ok(()),
            None => self.append_bytes(read_integer(&mut &out[start..], 4)?, out, max_len),
        }
    }
}

fn check_len(len: usize, max_len: u64) -> io::Result<()> {
    if len as u64 <= max_len {
        return Ok(());
    }
    Err(io::Error::from(StreamError(Error::new(message!(
        "a row of a Parquet page takes {len} bytes, over the limit of {max_len}: raise {}",
        Setting::Memory
    )))))
}

/// Decodes the RLE and bit-packing hybrid, one run at a time.
#[derive(Default)]
struct HybridDecoder {
    bytes: Vec<u8>,
    position: usize,
    bit_width: u32,
    /// The number of values that are not yet in `runs`, or more.
    remaining_count: u64,
    runs: VecDeque<(u32, u64)>,
}

impl HybridDecoder {
    fn peek_value(&mut self) -> io::Result<u32> {
        if self.runs.is_empty() && self.bit_width > 0 {
            let mut rest = &self.bytes[self.position..];
            let add_run = &mut |value, run_len| self.runs.push_back((value, run_len));
            // The last run of codes may end early, because NULLs have none.
            let count = visit_next_run(&mut rest, self.bit_width, self.remaining_count, add_run);
            self.remaining_count -= count.unwrap_or(self.remaining_count);
            self.position = self.bytes.len() - rest.len();
            self.runs.retain(|run| run.1 > 0);
        }
        let value = self.runs.front().map(|run| run.0).or((self.bit_width == 0).then_some(0));
        value.ok_or_else(|| io::Error::other("too few levels or dictionary indices"))
    }

    fn read_value(&mut self) -> io::Result<u32> {
        let value = self.peek_value()?;
        self.runs.pop_front_if(|run| {
            run.1 -= 1;
            run.1 == 0
        });
        Ok(value)
    }
}

/// Appends the levels of a page of version 1, from each level with its number of repeats.
fn encode_levels(runs: &[(u32, u32)], bit_width: u32, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    for &(level, run_len) in runs {
        let mut header = run_len << 1;
        while header >= 128 {
            out.push(header as u8 | 128);
            header >>= 7;
        }
        out.push(header as u8);
        out.extend(&level.to_le_bytes()[..bit_width.div_ceil(8) as usize]);
    }
    let len = (out.len() - start - 4) as u32;
    out[start..][..4].copy_from_slice(&len.to_le_bytes());
}

/// The rest of a data page that is read in pieces.
pub struct PageStream {
    offset: u64,
    body: PageBody,
    /// The repetition levels and the definition levels.
    levels: [HybridDecoder; 2],
    max_definition_level: u32,
    remaining_levels: u64,
    /// The indices into the dictionary, if the page has those instead of values.
    codes: Option<HybridDecoder>,
}

impl PageStream {
    /// Reads the levels, which may take up to `max_len` bytes.
    pub fn open(cursor: &PageCursor, header: &PageHeader, max_len: u64) -> Result<Self> {
        Self::try_open(cursor, header, max_len)
            .map_err(|error| convert_stream_error(error, header.offset))
    }

    fn try_open(cursor: &PageCursor, header: &PageHeader, max_len: u64) -> io::Result<Self> {
        let mut body = PageBody::open(cursor, header, max_len)?;
        let mut read_bytes = |len: Option<usize>| {
            let (mut bytes, len) = (Vec::new(), len.unwrap_or(body.remaining_len as usize));
            body.append_bytes(len, &mut bytes, max_len).map(|()| bytes)
        };
        let create_decoder = |bytes, bit_width| HybridDecoder {
            bytes,
            bit_width,
            remaining_count: header.value_count,
            ..HybridDecoder::default()
        };
        let max_levels = get_max_levels(&cursor.chunk.descriptor);
        let mut read_levels = |index: usize| {
            let len = match header.level_lens {
                Some(lens) => lens[index] as usize,
                None if max_levels[index] == 0 => 0,
                None => read_integer(&mut &read_bytes(Some(4))?[..], 4)?,
            };
            read_bytes(Some(len)).map(|it| create_decoder(it, get_bit_width(max_levels[index])))
        };
        let levels = [read_levels(0)?, read_levels(1)?];
        let mut codes = None;
        if header.encoding == ValueEncoding::Dictionary {
            let bytes = read_bytes(None)?;
            let (&bit_width, bytes) = bytes.split_first().unwrap_or((&0, &[]));
            codes = Some(create_decoder(bytes.to_vec(), bit_width.into()));
        }
        let PageHeader { offset, value_count: remaining_levels, .. } = *header;
        let max_definition_level = max_levels[1] as u32;
        Ok(Self { offset, body, levels, max_definition_level, remaining_levels, codes })
    }

    pub fn is_finished(&self) -> bool {
        self.remaining_levels == 0
    }

    /// Returns the next rows as a page, whose values may take up to `max_len` bytes.
    pub fn read_piece(
        &mut self,
        dictionary: Option<&mut DictionaryStream>,
        max_len: u64,
    ) -> Result<Page> {
        self.try_read_piece(dictionary, max_len)
            .map_err(|error| convert_stream_error(error, self.offset))
    }

    fn try_read_piece(
        &mut self,
        mut dictionary: Option<&mut DictionaryStream>,
        max_len: u64,
    ) -> io::Result<Page> {
        let (mut runs, mut values, mut level_count) = ([Vec::new(), Vec::new()], Vec::new(), 0);
        while !self.is_finished() {
            let is_full = values.len() >= PIECE_LEN || level_count >= PIECE_LEVELS;
            if is_full && self.levels[0].peek_value()? == 0 {
                break;
            }
            let mut level = 0;
            for (decoder, runs) in self.levels.iter_mut().zip(&mut runs) {
                level = decoder.read_value()?;
                match runs.last_mut() {
                    Some((last, run_len)) if *last == level => *run_len += 1,
                    _ => runs.push((level, 1)),
                }
            }
            (self.remaining_levels, level_count) = (self.remaining_levels - 1, level_count + 1);
            check_len(size_of_val(&runs[1][..]) + size_of_val(&runs[0][..]), max_len)?;
            match (&mut self.codes, &mut dictionary) {
                _ if level != self.max_definition_level => {}
                (Some(codes), Some(it)) => {
                    it.append_entry(codes.read_value()?, &mut values, max_len)?
                }
                _ => self.body.append_value(&mut values, max_len)?,
            }
        }
        let mut levels = Vec::new();
        for (decoder, runs) in self.levels.iter().zip(runs).filter(|it| it.0.bit_width > 0) {
            encode_levels(&runs, decoder.bit_width, &mut levels);
        }
        values.reserve_exact(levels.len());
        values.splice(..0, levels);
        values.shrink_to_fit();
        Ok(Page::DataPage {
            buf: values.into(),
            num_values: level_count,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }

    /// Calls `visit` with each index into the dictionary.
    fn visit_codes(mut self, mut visit: impl FnMut(u32)) -> io::Result<()> {
        for _ in 0..self.remaining_levels {
            if self.levels[1].read_value()? == self.max_definition_level
                && let Some(codes) = &mut self.codes
            {
                visit(codes.read_value()?);
            }
        }
        Ok(())
    }
}

/// A dictionary that is read once, in order. It retains only the entries that are used again.
pub struct DictionaryStream {
    cursor: PageCursor,
    header: PageHeader,
    /// Opened on first use.
    body: Option<PageBody>,
    next_code: u32,
    /// The entries that are used again or out of order. One is empty until the stream passes it.
    retained: HashMap<u32, Vec<u8>>,
    retained_len: usize,
}

impl DictionaryStream {
    /// Reads the indices in the chunk whose first page `cursor` is at. Returns `None` unless that is
    /// an [oversized](is_oversized) dictionary, with few entries to retain.
    pub fn plan(cursor: &PageCursor, max_len: u64) -> Result<Option<Self>> {
        if cursor.chunk.decompressed_len <= max_len {
            return Ok(None);
        }
        let mut cursor = PageCursor::new(cursor.file(), cursor.chunk.clone(), 0);
        let header = cursor.peek_header()?.filter(|it| {
            it.is_dictionary
                && it.value_count <= MAX_DICTIONARY_LEVELS
                && is_oversized(&cursor.chunk, it, max_len)
        });
        let Some(header) = header else { return Ok(None) };
        let (mut retained, mut next_code, mut level_count) = (HashMap::new(), 0, 0);
        cursor.advance(&header);
        while let Some(page) = cursor.peek_header()? {
            if page.encoding == ValueEncoding::Dictionary {
                level_count += page.value_count;
                if level_count > MAX_DICTIONARY_LEVELS || !supports_stream(&cursor.chunk, &page) {
                    return Ok(None);
                }
                let add_code = |code: u32| match code < next_code {
                    true => _ = retained.insert(code, Vec::new()),
                    false => next_code = code.saturating_add(1),
                };
                let result = PageStream::open(&cursor, &page, max_len)?.visit_codes(add_code);
                result.map_err(|error| convert_stream_error(error, page.offset))?;
            }
            cursor.advance(&page);
        }
        let stream = Self { cursor, header, body: None, next_code: 0, retained, retained_len: 0 };
        Ok(Some(stream).filter(|it| it.estimate_retained_bytes() <= MAX_RETAINED_BYTES))
    }

    pub fn header(&self) -> &PageHeader {
        &self.header
    }

    pub fn estimate_retained_bytes(&self) -> u64 {
        let entry_len = self.header.decompressed_len / self.header.value_count.max(1);
        self.retained.len() as u64 * (entry_len + size_of::<(u32, Vec<u8>)>() as u64)
    }

    fn append_entry(&mut self, code: u32, out: &mut Vec<u8>, max_len: u64) -> io::Result<()> {
        if u64::from(code) >= self.header.value_count {
            return Err(io::Error::other(format!("dictionary index {code} is out of range")));
        }
        if code < self.next_code {
            let entry = self.retained.get(&code).ok_or(io::ErrorKind::InvalidData)?;
            check_len(out.len() + entry.len(), max_len)?;
            out.extend_from_slice(entry);
            return Ok(());
        }
        let body = match &mut self.body {
            Some(body) => body,
            None => self.body.insert(PageBody::open(&self.cursor, &self.header, max_len)?),
        };
        let start = out.len();
        for next_code in self.next_code..=code {
            out.truncate(start);
            body.append_value(out, max_len)?;
            if let Some(entry) = self.retained.get_mut(&next_code) {
                self.retained_len += out.len() - start;
                check_len(self.retained_len, max_len)?;
                entry.extend_from_slice(&out[start..]);
            }
        }
        self.next_code = code + 1;
        Ok(())
    }
}
