//! Reads the only file of a zip archive.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rawzip::{CompressionMethod, Crc32, ReaderAt, ZipLocator};

use super::unsupported::{SAVE_AS_CSV, create_error};
use super::{Described, Layer, buffer_input};
use crate::format::coding::Compression;
use crate::format::range_reader::{RangeReader, ReadError};
use crate::format::source::Decoder;
use crate::{Error, IoContext, Result};

/// The longest central directory entry: a header, then a name, extra fields and a comment.
const MAX_ENTRY_LEN: usize = 46 + 3 * u16::MAX as usize;

/// The central directory entry of an archive's only file.
#[derive(Clone)]
pub struct ZipMember {
    pub name: PathBuf,
    /// The position of its compressed bytes in the archive.
    pub range: Range<u64>,
    pub decoded_len: u64,
    method: CompressionMethod,
    crc: u32,
}

struct Archive<'a>(&'a dyn RangeReader);

impl ReaderAt for Archive<'_> {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(out, offset).map_err(ReadError::wrap)
    }
}

impl ZipMember {
    /// Finds the only file among the entries of the archive in the first `len` bytes of `file`.
    pub fn locate(file: &dyn RangeReader, len: u64) -> Result<Self> {
        let mut buffer = vec![0; MAX_ENTRY_LEN];
        let archive = ZipLocator::new()
            .locate_in_reader(Archive(file), &mut buffer, len)
            .map_err(|(_, error)| convert_error(error))?;
        let mut entries = archive.entries(&mut buffer);
        let (mut first, mut file_count, mut is_encrypted) = (None, 0_u64, false);
        while let Some(entry) = entries.next_entry().map_err(convert_error)? {
            let path = entry.file_path();
            let name = Path::new(OsStr::from_bytes(path.as_ref()));
            if let Some(description) = describe_document(name) {
                return Err(create_error(description, SAVE_AS_CSV));
            }
            if entry.is_dir() || is_metadata(name) {
                continue;
            }
            file_count += 1;
            is_encrypted |= entry.flags().is_encrypted();
            let member = || Self {
                name: name.to_owned(),
                range: 0..0,
                decoded_len: entry.uncompressed_size_hint(),
                method: entry.compression_method(),
                crc: entry.crc32(),
            };
            first.get_or_insert_with(|| (member(), entry.wayfinder()));
        }
        let reject = |description: &str| Err(create_error(description, "extract it with `unzip`"));
        let (member, wayfinder) = match first {
            None => return Err(Error::new("the zip archive contains no file")),
            _ if is_encrypted => return reject("an encrypted zip archive"),
            _ if file_count > 1 => return reject(&format!("a zip archive of {file_count} files")),
            Some(first) => first,
        };
        if member.method != CompressionMethod::STORE && !member.is_deflated() {
            member.get_stream_compression().ok_or_else(|| {
                let description =
                    format!("a zip archive with compression method {}", member.method);
                create_error(&description, "extract it first")
            })?;
        }
        let (start, end) =
            archive.get_entry(wayfinder).map_err(convert_error)?.compressed_data_range();
        if end > len {
            return Err(convert_error(rawzip::ErrorKind::Eof.into()));
        }
        // A second archive before this one, as `cat a.zip b.zip` makes, has its own directory.
        if find_earlier_directory(file, start, &mut buffer) {
            return reject("several concatenated zip archives");
        }
        Ok(Self { range: start..end, ..member })
    }

    fn is_deflated(&self) -> bool {
        matches!(self.method, CompressionMethod::DEFLATE | CompressionMethod::DEFLATE64)
    }

    /// The compression of a member that is a complete stream of another format.
    fn get_stream_compression(&self) -> Option<Compression> {
        match self.method.as_u16() {
            12 => Some(Compression::Bzip2),
            93 => Some(Compression::Zstd),
            95 => Some(Compression::Xz),
            _ => None,
        }
    }

    /// Starts to decode `input`, the bytes in [`range`](Self::range).
    pub fn open_layer(&self, input: Decoder) -> io::Result<Layer> {
        let create_layer = |decoder| Layer { decoder, window_len: 0 };
        let layer = match (self.method, self.get_stream_compression()) {
            (_, Some(compression)) => Layer::open(compression, input)?,
            (CompressionMethod::DEFLATE, _) => {
                create_layer(Box::new(flate2::bufread::DeflateDecoder::new(buffer_input(input))))
            }
            (CompressionMethod::DEFLATE64, _) => {
                let decoder = deflate64::Deflate64Decoder::with_buffer(buffer_input(input));
                create_layer(Box::new(decoder))
            }
            _ => create_layer(input),
        };
        let verifier =
            Verifier { decoder: layer.decoder, member: self.clone(), crc: Crc32::new(), len: 0 };
        let decoder = Described { compression: Compression::Zip, decoder: Box::new(verifier) };
        Ok(Layer { decoder: Box::new(decoder), ..layer })
    }
}

fn find_earlier_directory(file: &dyn RangeReader, end: u64, buffer: &mut [u8]) -> bool {
    ZipLocator::new().locate_in_reader(Archive(file), buffer, end).is_ok()
}

/// Files that macOS adds to an archive.
fn is_metadata(name: &Path) -> bool {
    let file_name = name.file_name().unwrap_or_default().as_bytes();
    name.starts_with("__MACOSX") || file_name == b".DS_Store" || file_name.starts_with(b"._")
}

/// The kind of office document whose container has an entry with this name.
fn describe_document(name: &Path) -> Option<&'static str> {
    match name.to_str()? {
        "xl/workbook.xml" | "xl/workbook.bin" => Some("an Excel workbook (xlsx)"),
        "word/document.xml" => Some("a Word document (docx)"),
        "META-INF/manifest.xml" => Some("an OpenDocument file (ods or odt)"),
        _ => None,
    }
}

fn convert_error(error: rawzip::Error) -> Error {
    let message = format!("corrupt or truncated zip data: {error}");
    match error.into_kind() {
        rawzip::ErrorKind::IO(error) if ReadError::is_cause_of(&error) => {
            Err::<(), _>(error).io_context("read", Path::new("the file")).unwrap_err()
        }
        _ => Error::new(message),
    }
}

/// Checks the length and CRC-32 of a member at its end.
struct Verifier {
    decoder: Decoder,
    member: ZipMember,
    crc: Crc32,
    len: u64,
}

impl Read for Verifier {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.decoder.read(out)?;
        self.crc.update(&out[..len]);
        self.len += len as u64;
        let (actual, expected) =
            ((self.len, self.crc.checksum()), (self.member.decoded_len, self.member.crc));
        if len == 0 && actual != expected {
            return Err(io::Error::other(format!(
                "decoded {} bytes with CRC {:08x}, expected {} bytes with CRC {:08x}",
                actual.0, actual.1, expected.0, expected.1
            )));
        }
        Ok(len)
    }
}
