//! Recognises the archives, codecs and binary formats that would otherwise be misread as text.

use std::path::Path;

use super::signature::is_text;
use crate::format::coding::Compression;
use crate::{Error, Result};

const EXTRACT: &str = "extract it and read the extracted files";
const HADOOP_TEXT: &str = "convert it to text with `hadoop fs -text`";
const CONVERT: &str = "convert it to Parquet, CSV or JSON Lines";
pub(super) const SAVE_AS_CSV: &str = "save the table as CSV";

/// An unsupported kind of file.
struct UnsupportedFormat {
    description: &'static str,
    remedy: &'static str,
    /// Alternatives for its first bytes.
    magics: &'static [&'static [u8]],
    /// They identify a file that matches no kind's magic bytes.
    extensions: &'static [&'static str],
}

const fn define_format(
    description: &'static str,
    remedy: &'static str,
    magics: &'static [&'static [u8]],
    extensions: &'static [&'static str],
) -> UnsupportedFormat {
    UnsupportedFormat { description, remedy, magics, extensions }
}

const TAR: UnsupportedFormat =
    define_format("a tar archive", EXTRACT, &[], &["tar", "tgz", "tbz2", "txz"]);
const HADOOP_BLOCKS: UnsupportedFormat =
    define_format("a file in Hadoop's block codec for Snappy, LZ4 or LZO", HADOOP_TEXT, &[], &[]);

#[rustfmt::skip]
const UNSUPPORTED_FORMATS: &[UnsupportedFormat] = &[
    TAR,
    define_format("a 7z archive", EXTRACT, &[b"7z\xBC\xAF\x27\x1C"], &["7z"]),
    define_format("a rar archive", EXTRACT, &[b"Rar!\x1A\x07"], &["rar"]),
    define_format("a compress (.Z) file", "decompress it with `gzip -d`", &[b"\x1F\x9D"], &["z"]),
    define_format("an lzip file", "decompress it with `lzip -d`", &[b"LZIP"], &["lz"]),
    define_format("an lzop file", "decompress it with `lzop -d`", &[b"\x89LZO"], &["lzo"]),
    define_format("a brotli file", "decompress it with `brotli -d`", &[], &["br", "brotli"]),
    define_format("a framed Snappy file", "decompress it with `snzip -d`",
        &[b"\xFF\x06\0\0sNaPpY", b"\x82SNAPPY\0"], &["sz"]),
    define_format("a file in Hadoop's snappy codec", HADOOP_TEXT, &[], &["snappy"]),
    define_format("a file in Hadoop's lz4 block codec", HADOOP_TEXT, &[], &["lz4"]),
    define_format("a file in Hadoop's lzo codec", HADOOP_TEXT, &[], &["lzo_deflate"]),
    define_format("a zlib stream, as Hadoop's deflate codec writes it", HADOOP_TEXT,
        &[b"\x78\x9C", b"\x78\xDA"], &["deflate", "zlib", "zz"]),
    define_format("a Hadoop SequenceFile", HADOOP_TEXT, &[b"SEQ\x04", b"SEQ\x05", b"SEQ\x06"], &[]),
    define_format("a Hive RCFile", CONVERT, &[b"RCF\x01"], &[]),
    define_format("an Avro file", CONVERT, &[b"Obj\x01"], &["avro"]),
    define_format("an ORC file", CONVERT, &[b"ORC"], &["orc"]),
    define_format("an Arrow IPC file", CONVERT, &[b"ARROW1", b"FEA1"], &["arrow", "arrows", "feather"]),
    define_format("an SQLite database", SAVE_AS_CSV, &[b"SQLite format 3\0"], &[]),
    define_format("an Excel .xls workbook or another OLE2 document", SAVE_AS_CSV,
        &[b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1"], &["xls"]),
    define_format("an encrypted Parquet file", "decrypt it first", &[b"PARE"], &[]),
    define_format("a Parquet file", "build with the `parquet` feature", &[b"PAR1"], &[]),
];

/// Fails if the file `name`, whose decompressed bytes start with `head`, is of an unsupported kind.
/// Text is accepted under any name.
pub fn reject_unsupported(name: &Path, head: &[u8]) -> Result {
    if let [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] = head {
        return Err(create_error("UTF-32 text", "convert it with `iconv -f UTF-32 -t UTF-8`"));
    }
    if is_text(head) {
        return Ok(());
    }
    let extension = name.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let find_by_extension =
        |name| UNSUPPORTED_FORMATS.iter().find(|kind| kind.extensions.contains(&name));
    let kind = (head.get(257..262) == Some(b"ustar"))
        .then_some(&TAR)
        .or_else(|| {
            UNSUPPORTED_FORMATS
                .iter()
                .find(|kind| kind.magics.iter().any(|it| head.starts_with(it)))
        })
        .or_else(|| find_by_extension(&extension))
        .or_else(|| is_arrow_stream(head).then(|| find_by_extension("arrows"))?)
        .or_else(|| is_hadoop_block(head).then_some(&HADOOP_BLOCKS));
    match (kind, Compression::from_extension(name)) {
        (Some(kind), _) => Err(create_error(kind.description, kind.remedy)),
        (None, Some(compression)) => Err(Error::new(format_args!(
            "the extension is .{extension}, but the content is neither {compression} data nor text"
        ))),
        (None, None) => Ok(()),
    }
}

pub(super) fn create_error(description: &str, remedy: &str) -> Error {
    Error::new(format_args!("cannot read {description}; {remedy}"))
}

/// A continuation marker, then the length of the schema message, a multiple of 8.
fn is_arrow_stream(head: &[u8]) -> bool {
    matches!(head, [0xFF, 0xFF, 0xFF, 0xFF, low, _, _, 0, ..] if low % 8 == 0)
}

/// A block starts with its decoded length and the length of its first compressed chunk, both
/// big-endian. Blocks are 256 KiB by default.
fn is_hadoop_block(head: &[u8]) -> bool {
    let &[0, a @ 0..=4, b, c, 0, d, e, f, 1..=0xFF, ..] = head else { return false };
    let (decoded_len, chunk_len) =
        (u32::from_be_bytes([0, a, b, c]), u32::from_be_bytes([0, d, e, f]));
    decoded_len > 0 && (1..decoded_len + decoded_len / 6 + 32).contains(&chunk_len)
}
