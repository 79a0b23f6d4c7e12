//! Decompresses the body of a page as a stream.
//!
//! Snappy and LZ4 pages have no framing, and their crates decompress such data only as a whole.

use std::fmt::{self, Display};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use parquet::basic::Compression;

use crate::format::parquet::read::create_corruption_error;
use crate::format::parquet::read::file::BoundedFileReader;
use crate::{Error, Setting, message};

/// The length of a read from the file, and of the output of one decoding step.
const BLOCK_LEN: usize = 64 << 10;
/// The output that is kept for copies. LZ4 cannot refer further back, and Snappy's reference
/// encoder does not.
const HISTORY_LEN: usize = 64 << 10;
/// The base-2 logarithm of the largest window of zstd's levels up to 19.
const MIN_WINDOW_LOG: u32 = 23;

pub type ByteStream = Box<dyn Read + Send>;

/// A range of a file. It fails with a [`StreamError`].
pub struct FileRange {
    file: Arc<BoundedFileReader>,
    range: Range<u64>,
}

impl FileRange {
    pub fn open(file: &Arc<BoundedFileReader>, range: Range<u64>) -> BufReader<Self> {
        BufReader::with_capacity(BLOCK_LEN, Self { file: Arc::clone(file), range })
    }
}

impl Read for FileRange {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let end = self.range.end.min(self.range.start + out.len().min(BLOCK_LEN) as u64);
        let bytes = self.file.read(self.range.start..end).map_err(StreamError)?;
        out[..bytes.len()].copy_from_slice(&bytes);
        self.range.start = end;
        Ok(bytes.len())
    }
}

/// Returns the approximate memory of a stream in bytes, or `None` if the codec has no stream.
pub fn estimate_stream_bytes(compression: Compression) -> Option<u64> {
    match compression {
        Compression::LZO | Compression::LZ4 => None,
        Compression::ZSTD(_) | Compression::BROTLI(_) => Some(4 << 20),
        _ => Some(8 * BLOCK_LEN as u64),
    }
}

/// `max_window_len` bounds the memory of zstd.
pub fn open_stream(
    mut input: BufReader<FileRange>,
    compression: Compression,
    max_window_len: u64,
) -> io::Result<ByteStream> {
    Ok(match compression {
        Compression::SNAPPY => {
            // The decompressed length, as a varint. The page header has it too.
            while read_integer(&mut input, 1)? >= 128 {}
            Box::new(Lz77Stream::new(input, Lz77Format::Snappy))
        }
        Compression::LZ4_RAW => Box::new(Lz77Stream::new(input, Lz77Format::Lz4 { token: None })),
        Compression::GZIP(_) => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Compression::BROTLI(_) => Box::new(brotli::Decompressor::new(input, BLOCK_LEN)),
        Compression::ZSTD(_) => {
            let mut decoder = zstd::Decoder::with_buffer(input)?;
            decoder.window_log_max(max_window_len.ilog2().clamp(MIN_WINDOW_LOG, 31))?;
            Box::new(BufReader::with_capacity(BLOCK_LEN, decoder))
        }
        _ => Box::new(input),
    })
}

/// Carries an [`Error`] through the `Read` implementation of a codec.
#[derive(Debug)]
pub struct StreamError(pub Error);

impl Display for StreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for StreamError {}

impl From<StreamError> for io::Error {
    fn from(error: StreamError) -> Self {
        Self::other(error)
    }
}

/// Unwraps a [`StreamError`]. Any other error means that the page at `offset` is corrupt.
#[cold]
pub fn convert_stream_error(error: io::Error, offset: u64) -> Error {
    match error.downcast() {
        Ok(StreamError(error)) => error,
        Err(error) if error.to_string().contains("too much memory") => create_window_error(),
        Err(error) => create_corruption_error("page", format_args!("at offset {offset}: {error}")),
    }
}

fn create_window_error() -> Error {
    Error::new(message!(
        "a Parquet page is too large for memory, and so is its compression window: raise {}",
        Setting::Memory
    ))
}

/// Reads a little-endian integer of `len` bytes.
#[inline]
pub fn read_integer(input: &mut impl Read, len: usize) -> io::Result<usize> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes[..len])?;
    Ok(u32::from_le_bytes(bytes) as usize)
}

enum Lz77Format {
    Snappy,
    /// `token` is set between the literals of a sequence and its match.
    Lz4 {
        token: Option<usize>,
    },
}

impl Lz77Format {
    /// Returns the length of the next element, and its distance if it is a copy.
    #[inline]
    fn read_element(&mut self, input: &mut impl Read) -> io::Result<(usize, Option<usize>)> {
        let Self::Lz4 { token } = self else {
            let tag = read_integer(input, 1)?;
            return Ok(match (tag & 3, tag >> 2) {
                (0, len @ ..60) => (len + 1, None),
                (0, code) => (read_integer(input, code - 59)? + 1, None),
                (1, code) => (4 + (code & 7), Some(code >> 3 << 8 | read_integer(input, 1)?)),
                (2, len) => (len + 1, Some(read_integer(input, 2)?)),
                (_, len) => (len + 1, Some(read_integer(input, 4)?)),
            });
        };
        let (code, min_len, distance) = match token.take() {
            Some(token) => (token & 15, 4, Some(read_integer(input, 2)?)),
            None => (*token.insert(read_integer(input, 1)?) >> 4, 0, None),
        };
        let (mut len, mut is_continued) = (min_len + code, code == 15);
        while is_continued {
            let byte = read_integer(input, 1)?;
            (len, is_continued) = (len + byte, byte == 255);
        }
        Ok((len, distance))
    }
}

struct Lz77Stream {
    input: BufReader<FileRange>,
    format: Lz77Format,
    /// The history, and from `position` on the bytes that were not yet read.
    output: Vec<u8>,
    position: usize,
    /// The number of bytes that were removed from `output`.
    discarded_len: usize,
    /// The rest of the current element, as [`Lz77Format::read_element`] returns it.
    element: (usize, Option<usize>),
}

impl Lz77Stream {
    fn new(input: BufReader<FileRange>, format: Lz77Format) -> Self {
        let (output, position, discarded_len, element) = Default::default();
        Self { input, format, output, position, discarded_len, element }
    }

    /// Decodes up to [`BLOCK_LEN`] bytes. All earlier ones must have been read.
    fn decode_block(&mut self) -> io::Result<()> {
        self.discarded_len += self.output.drain(..self.position.saturating_sub(HISTORY_LEN)).len();
        let Self { input, output, element, .. } = self;
        self.position = output.len();
        let end = output.len() + BLOCK_LEN;
        while output.len() < end {
            if element.0 == 0 {
                if input.fill_buf()?.is_empty() {
                    break;
                }
                *element = self.format.read_element(input)?;
            }
            let (start, len) = (output.len(), element.0.min(end - output.len()));
            match element.1 {
                None => {
                    output.resize(start + len, 0);
                    input.read_exact(&mut output[start..])?;
                }
                Some(distance) if (1..=start).contains(&distance) => {
                    // A copy may overlap its own output, which then repeats.
                    while let missing_len @ 1.. = start + len - output.len() {
                        let source = start - distance;
                        let source_len = missing_len.min(output.len() - source);
                        output.extend_from_within(source..source + source_len);
                    }
                }
                Some(distance) if (1..=start + self.discarded_len).contains(&distance) => {
                    return Err(StreamError(create_window_error()).into());
                }
                Some(distance) => {
                    return Err(io::Error::other(format!("invalid copy distance {distance}")));
                }
            }
            element.0 -= len;
        }
        Ok(())
    }
}

impl Read for Lz77Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.position == self.output.len() {
            self.decode_block()?;
        }
        let len = (&self.output[self.position..]).read(out)?;
        self.position += len;
        Ok(len)
    }
}
