//! Detects the compression of input files and decodes it.

pub(super) mod members;
pub(super) mod signature;
pub(super) mod unsupported;
pub(super) mod zip;

use std::io::{self, BufRead, BufReader, Cursor, Read};

use self::members::Members;
use super::coding::Compression;
use super::source::Decoder;
use crate::format::range_reader::ReadError;

const MIB: u64 = 1 << 20;
const INPUT_BUFFER_LEN: usize = 64 << 10;
/// The window that any zstd frame or xz block may have: the largest of either tool's presets.
/// A larger one must be declared at the start of the file, where the planner budgets for it.
const DEFAULT_WINDOW_LIMIT: u64 = 128 * MIB;

/// The compressed bytes of one layer.
type Input = Box<dyn BufRead + Send>;

/// The decoder of one compression layer, with what the layer's first header declares.
pub(super) struct Layer {
    pub decoder: Decoder,
    /// Bytes of history or block buffers. A decoder touches no more of them than it outputs.
    pub window_len: u64,
}

impl Layer {
    /// Starts to decode `input`. A zip archive needs random access: see [`ZipMember`].
    pub fn open(compression: Compression, mut input: Decoder) -> io::Result<Self> {
        // The longest header is that of xz: 12 bytes for the stream and 1024 for the block.
        let mut header = Vec::new();
        input.by_ref().take(12 + 1024).read_to_end(&mut header)?;
        let window_len = parse_window_len(compression, &header);
        let window_limit = window_len.max(DEFAULT_WINDOW_LIMIT);
        let input = buffer_input(Cursor::new(header).chain(input));
        let decoder: Decoder = match compression {
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(window_limit.next_power_of_two().ilog2().min(31))?;
                Box::new(decoder)
            }
            _ => Box::new(Members::new(compression, input, window_limit)),
        };
        Ok(Self { decoder: Box::new(Described { compression, decoder }), window_len })
    }
}

fn buffer_input(input: impl Read + Send + 'static) -> Input {
    Box::new(BufReader::with_capacity(INPUT_BUFFER_LEN, input))
}

/// The window or block memory that a layer starting with `header` declares, in bytes.
fn parse_window_len(compression: Compression, header: &[u8]) -> u64 {
    match (compression, header) {
        (Compression::Gzip | Compression::Zip, _) => 0,
        // Four bytes for each byte of the largest block.
        (Compression::Bzip2, _) => 4 * 900_000,
        (Compression::Zstd, _) => parse_zstd_window_len(header).unwrap_or(8 * MIB),
        (Compression::Xz, _) => parse_xz_dictionary_len(header).unwrap_or(8 * MIB),
        (Compression::Lzma, &[_, a, b, c, d, ..]) => u32::from_le_bytes([a, b, c, d]).into(),
        (Compression::Lzma, _) => 0,
        // One compressed block and two decoded ones.
        (Compression::Lz4, [0x04, _, _, _, _, descriptor, ..]) => {
            3 << (8 + 2 * (descriptor >> 4 & 7))
        }
        (Compression::Lz4, _) => 16 * MIB,
    }
}

/// RFC 8878, section 3.1.1.1.
fn parse_zstd_window_len(header: &[u8]) -> Option<u64> {
    let header = signature::skip_skippable_frames(header)?;
    let content_len = zstd::zstd_safe::get_frame_content_size(header).ok()?;
    let &[_, _, _, _, flags, descriptor, ..] = header else { return None };
    let is_single_segment = flags & 0x20 != 0;
    if is_single_segment {
        return content_len.map(|len| len.min(1 << 62));
    }
    Some((8 + u64::from(descriptor & 7)) << (7 + (descriptor >> 3)))
}

/// The .xz file format, sections 3.1 and 5.3.1. LZMA2 is the last filter of a block.
fn parse_xz_dictionary_len(header: &[u8]) -> Option<u64> {
    let block_header = header.get(12..12 + 4 * usize::from(*header.get(12)?))?;
    let [_, _, bits] = block_header.array_windows().rfind(|filter| filter[..2] == [0x21, 1])?;
    Some((2 | u64::from(bits & 1)) << ((*bits).min(40) / 2 + 11))
}

/// The decoded length that a file's header or trailer declares. It covers one member only, and
/// gzip stores it modulo 4 GiB.
pub(super) fn parse_decoded_len(compression: Compression, head: &[u8], tail: &[u8]) -> Option<u64> {
    match compression {
        Compression::Gzip => Some(u32::from_le_bytes(*tail.last_chunk()?).into()),
        Compression::Zstd => zstd::zstd_safe::get_frame_content_size(head).ok()?,
        _ => None,
    }
}

/// Names the compression in a decoder's errors. Errors of the operating system pass unchanged,
/// so that the task can be retried.
struct Described {
    compression: Compression,
    decoder: Decoder,
}

impl Read for Described {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if out.is_empty() {
            return Ok(0);
        }
        self.decoder.read(out).map_err(|error| describe_error(self.compression, error))
    }
}

/// The message of an error that [`describe_error`] made, which outer decoders pass on.
#[derive(Debug)]
struct DecodeError(String);

impl std::fmt::Display for DecodeError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for DecodeError {}

#[cold]
fn describe_error(compression: Compression, error: io::Error) -> io::Error {
    let is_described = error.get_ref().is_some_and(|inner| inner.is::<DecodeError>());
    if is_described || ReadError::is_cause_of(&error) {
        return error;
    }
    // The zstd crate reports the library's errors as text only.
    let exceeds_window =
        error.kind() == io::ErrorKind::OutOfMemory || error.to_string().contains("too much memory");
    io::Error::other(DecodeError(if exceeds_window {
        format!(
            "the {compression} data needs more than {} MiB of memory for a window that the file's \
             first header does not declare; decompress the file first",
            DEFAULT_WINDOW_LIMIT / MIB
        )
    } else {
        format!("corrupt or truncated {compression} data: {error}")
    }))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    struct FailingDisk;

    impl Read for FailingDisk {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::from_raw_os_error(5))
        }
    }

    #[test]
    fn an_io_error_passes_through_every_decoder() -> io::Result<()> {
        let text: String = (0..2000_u64).map(|n| format!("{}\n", n.pow(5) % 99_991)).collect();
        let text = text.as_bytes();
        let read_all = |mut reader: Box<dyn Read>| {
            let mut bytes = Vec::new();
            reader.read_to_end(&mut bytes).map(|_| bytes)
        };
        let mut xz = lzma_rust2::XzWriter::new(vec![], lzma_rust2::XzOptions::with_preset(0))?;
        let options = lzma_rust2::LzmaOptions::with_preset(0);
        let mut lzma = lzma_rust2::LzmaWriter::new_use_header(vec![], &options, None)?;
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(vec![]);
        for writer in [&mut xz as &mut dyn Write, &mut lzma, &mut lz4] {
            writer.write_all(text)?;
        }
        let gzip = flate2::read::GzEncoder::new(text, Default::default());
        let bzip2 = bzip2::read::BzEncoder::new(text, Default::default());
        for (compression, bytes) in [
            (Compression::Gzip, read_all(Box::new(gzip))?),
            (Compression::Bzip2, read_all(Box::new(bzip2))?),
            (Compression::Zstd, zstd::encode_all(text, 1)?),
            (Compression::Xz, xz.finish()?),
            (Compression::Lzma, lzma.finish()?),
            (Compression::Lz4, lz4.finish()?),
        ] {
            for len in [5, 2000].into_iter().chain(bytes.len() - 30..=bytes.len()) {
                let input = Box::new(Cursor::new(bytes[..len].to_vec()).chain(FailingDisk));
                let result = Layer::open(compression, input).and_then(|it| read_all(it.decoder));
                assert_eq!(result.unwrap_err().raw_os_error(), Some(5), "{compression}, {len}");
            }
        }
        Ok(())
    }
}
