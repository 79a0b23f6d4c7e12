//! Compressed inputs, and the archives and codecs that are refused.

use std::io::Write;

use mr_core::format::{Formats, InputFormat, Query, Reader, Scan, Source};
use mr_core::{Error, Result, Shape};
use rawzip::{CompressionMethod, ZipArchiveWriter};

use crate::driver::{Input, assert_contains};

fn create_lines(name: &str, bytes: impl AsRef<[u8]>) -> Input {
    Input::new(name, bytes).shape(Shape::Line)
}

/// Writes `$bytes` through `$encoder` and returns its output.
macro_rules! encode {
    ($encoder:expr, $bytes:expr) => {{
        let mut encoder = $encoder;
        encoder.write_all($bytes).unwrap();
        encoder.finish().unwrap()
    }};
}

pub fn encode_gzip(bytes: &[u8]) -> Vec<u8> {
    encode!(flate2::write::GzEncoder::new(vec![], Default::default()), bytes)
}

fn encode_bzip2(bytes: &[u8]) -> Vec<u8> {
    encode!(bzip2::write::BzEncoder::new(vec![], Default::default()), bytes)
}

fn encode_xz(bytes: &[u8]) -> Vec<u8> {
    let options = lzma_rust2::XzOptions::with_preset(0);
    encode!(lzma_rust2::XzWriter::new(vec![], options).unwrap(), bytes)
}

fn encode_lzma(bytes: &[u8]) -> Vec<u8> {
    let options = lzma_rust2::LzmaOptions::with_preset(0);
    encode!(lzma_rust2::LzmaWriter::new_use_header(vec![], &options, None).unwrap(), bytes)
}

fn encode_lz4(bytes: &[u8]) -> Vec<u8> {
    encode!(lz4_flex::frame::FrameEncoder::new(vec![]), bytes)
}

fn encode_zstd(bytes: &[u8], window_log: u32) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(vec![], 1).unwrap();
    encoder.window_log(window_log).unwrap();
    encode!(encoder, bytes)
}

fn encode_archive(method: CompressionMethod, files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut output = Vec::new();
    let mut archive = ZipArchiveWriter::new(&mut output);
    archive.new_dir("data/").create().unwrap();
    for &(name, bytes) in files {
        let (mut entry, config) =
            archive.new_file(name).compression_method(method).start().unwrap();
        let mut checksummed = config.wrap(Vec::new());
        checksummed.write_all(bytes).unwrap();
        let stored = match method {
            CompressionMethod::DEFLATE => {
                encode!(flate2::write::DeflateEncoder::new(vec![], Default::default()), bytes)
            }
            CompressionMethod::BZIP2 => encode_bzip2(bytes),
            _ => bytes.to_vec(),
        };
        entry.write_all(&stored).unwrap();
        entry.finish(checksummed.finish().unwrap().1).unwrap();
    }
    archive.finish().unwrap();
    output
}

fn encode_zip(bytes: &[u8]) -> Vec<u8> {
    encode_archive(CompressionMethod::DEFLATE, &[("-", bytes)])
}

type Encode = fn(&[u8]) -> Vec<u8>;
/// The first four allow concatenation.
const CODECS: [(&str, Encode); 6] = [
    ("gz", encode_gzip),
    ("bz2", encode_bzip2),
    ("xz", encode_xz),
    ("lz4", encode_lz4),
    ("lzma", encode_lzma),
    ("zip", encode_zip),
];

#[test]
fn content_decides_the_compression() {
    let text: String = (0..20_000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    for (extension, encode) in CODECS {
        let bytes = encode(text.as_bytes());
        for name in [&format!("a.jsonl.{extension}"), "a.jsonl", "a.jsonl.zst", "standard input"] {
            let rows =
                Input::new(name, &bytes).columns(&["n"]).read_with_split_size(100).unwrap().rows;
            assert!(rows.into_iter().eq((0..20_000).map(|n| n.to_string())), "{extension}");
        }
        assert_eq!(create_lines("empty", encode(b"")).rows(), [""; 0]);
        assert_eq!(Input::new(&format!("a.csv.{extension}"), "k\n1\n").rows(), ["1"]);
    }
}

#[test]
fn text_that_starts_like_a_signature_is_text() {
    for line in ["BZh", "BZh9 x", "BZh91AY&SY x", "PK", "ORC", "PAR1", "LZIP", "Obj\x01x", "x^"] {
        for name in ["a", "example.com.br", "a.snappy"] {
            assert_eq!(create_lines(name, format!("{line}\n")).rows(), [line]);
        }
    }
}

#[test]
fn members_and_zero_padding_are_read_but_trailing_garbage_is_not() {
    for (_, encode) in &CODECS[..4] {
        let members = [encode(b"a\nb"), encode(b""), vec![0; 4], encode(b"c\nd\n")].concat();
        for padding_len in [0, 1, 70_000] {
            let input = create_lines("a", [&members[..], &vec![0; padding_len]].concat());
            assert_eq!(input.read_with_split_size(u64::MAX).unwrap().rows, ["a", "bc", "d"]);
        }
    }
    for (_, encode) in &CODECS[..5] {
        for garbage in [&b"x"[..], b"\0\0more text, appended later\n"] {
            let input = create_lines("a", [&encode(b"a\n"), garbage].concat());
            assert_contains(input.error(), "corrupt or truncated");
        }
    }
    let skippable = b"\x50\x2A\x4D\x18\x02\0\0\0xy";
    let frames = [skippable, &encode_lz4(b"a\n")[..], skippable].concat();
    assert_eq!(create_lines("a", frames).rows(), ["a"]);
}

#[test]
fn truncation_at_any_length_is_an_error() {
    for (extension, encode) in CODECS {
        let (name, bytes) = (format!("a.{extension}"), encode(b"a\nb\n"));
        for len in 0..bytes.len() {
            let result = create_lines(&name, &bytes[..len]).read_with_split_size(u64::MAX);
            let error = result.expect_err(&format!("{name} of {len} bytes"));
            assert_contains(error, &format!("{name}: corrupt or truncated"));
        }
    }
}

#[test]
fn a_flipped_bit_is_an_error_or_harmless() {
    // The encoder of LZ4 writes no checksum by default, and .lzma has none.
    for (extension, encode) in CODECS.into_iter().filter(|codec| !codec.0.starts_with("lz")) {
        let bytes = encode(b"a\nb\n");
        for index in 0..bytes.len() {
            let mut corrupt = bytes.clone();
            corrupt[index] ^= 4;
            if let Ok(outcome) =
                create_lines(&format!("a.{extension}"), corrupt).read_with_split_size(u64::MAX)
            {
                assert_eq!(outcome.rows, ["a", "b"], "{extension}, byte {index}");
            }
        }
    }
}

#[test]
fn the_member_of_a_zip_gives_the_format() {
    for method in [CompressionMethod::STORE, CompressionMethod::DEFLATE, CompressionMethod::BZIP2] {
        let member = encode_gzip(b"a,b\n");
        let files =
            [("__MACOSX/._t", &b"\0"[..]), ("data/t.tsv.gz", &member), ("data/.DS_Store", b"\0")];
        let input = Input::new("export.zip", encode_archive(method, &files));
        let source = Source::open(&input.contents, &input.file).unwrap();
        assert_eq!(source.coding().to_string(), "gzip in zip");
        let mut reopened =
            Source::open_with_coding(&input.contents, &input.file, source.coding()).unwrap();
        assert_eq!(&reopened.bytes_at(0, 100).unwrap()[..], b"a,b\n");
        let format = Formats::default()
            .name_by_content(&input.contents, &input.file)
            .unwrap()
            .map(String::from);
        assert_eq!(format.as_deref(), Some("tsv"));
    }
}

#[test]
fn nested_compression_is_decoded_or_refused() {
    assert_eq!(create_lines("a.gz.gz", encode_gzip(&encode_xz(b"a\n"))).rows(), ["a"]);
    assert_contains(
        create_lines("a", encode_gzip(&encode_zip(b"a\n"))).error(),
        "zip data nested in gzip",
    );
    let deep = (0..5).fold(b"a\n".to_vec(), |bytes, _| encode_gzip(&bytes));
    assert_contains(create_lines("a", deep).error(), "nested");
}

#[test]
fn unsupported_files_are_refused_by_name() {
    let encode_names = |names: &[&str]| {
        let files: Vec<_> = names.iter().map(|&name| (name, &b"a\n"[..])).collect();
        encode_archive(CompressionMethod::STORE, &files)
    };
    let mut encrypted = encode_names(&["a"]);
    let entry = memchr::memmem::rfind(&encrypted, b"PK\x01\x02").unwrap();
    encrypted[entry + 8] |= 1;
    let tar = [&b"a.txt"[..], &[0; 252], b"ustar", &[0; 250]].concat();
    let hadoop_block = b"\0\0\0\x04\0\0\0\x06\x04\x0ca b\n";
    for (name, bytes, description) in [
        ("a", &tar[..], "a tar archive; extract"),
        ("a.tgz", &encode_gzip(&tar), "a tar archive"),
        ("a", &encode_zip(&tar), "a tar archive"),
        ("a", &encode_names(&["a", "b"]), "a zip archive of 2 files"),
        ("a", &[encode_names(&["a"]), encode_names(&["bcd"])].concat(), "concatenated zip"),
        ("a", &encode_names(&[]), "contains no file"),
        ("a", &encrypted, "an encrypted zip"),
        ("a.csv", &encode_names(&["a", "xl/workbook.xml"]), "(xlsx); save the table as CSV"),
        ("a", &encode_names(&["META-INF/manifest.xml"]), "ods"),
        ("a", b"7z\xBC\xAF\x27\x1C\0", "7z"),
        ("a", b"Rar!\x1A\x07\0", "rar"),
        ("a", b"\x1F\x9D\x90a", "(.Z)"),
        ("a", b"LZIP\x01\x0C\0", "lzip"),
        ("a", b"\x89LZO\0\r\n", "lzop"),
        ("a.csv.br", b"\x8B\x01\x80a b\n\x03", "brotli"),
        ("a", b"\xFF\x06\0\0sNaPpY", "framed Snappy"),
        ("a.snappy", hadoop_block, "Hadoop's snappy codec"),
        ("a.lz4", hadoop_block, "Hadoop's lz4"),
        ("a.lzo_deflate", hadoop_block, "Hadoop's lzo"),
        ("a", hadoop_block, "Hadoop's block codec"),
        ("a", b"\x78\x9CK\xE4\x02\0", "deflate codec"),
        ("a", b"SEQ\x06\0", "SequenceFile"),
        ("a", b"Obj\x01\x02\0", "Avro"),
        ("a", b"ORC\x11\0\0", "ORC"),
        ("a", b"ARROW1\0\0", "Arrow"),
        ("a", b"\xFF\xFF\xFF\xFF\x78\0\0\0", "Arrow"),
        ("a.csv", b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1", ".xls"),
        ("a", b"\xFF\xFE\0\0a\0\0\0", "UTF-32"),
        ("a.gz", b"\x80\0\x81", "neither gzip data nor text"),
    ] {
        assert_contains(create_lines(name, bytes).error(), description);
        assert_contains(Input::new(name, bytes).error(), description);
    }
}

#[test]
fn the_declared_window_counts_as_memory() {
    let get_memory = |bytes: &[u8]| create_lines("a", bytes).open().unwrap().memory() >> 20;
    let large = vec![b'\n'; 5 << 20];
    let (long_window, short_file) = (encode_zstd(&large, 28), encode_zstd(b"a\n", 28));
    assert!(get_memory(&long_window) >= 256);
    assert!(get_memory(&short_file) < 8);
    assert_eq!(create_lines("a", &short_file).rows(), ["a"]);
    assert!(get_memory(&encode_bzip2(b"a\n")) >= 4);
    let mut lzma = encode_lzma(&large);
    lzma[1..5].copy_from_slice(&(64_u32 << 20).to_le_bytes());
    assert!(get_memory(&lzma) >= 64);
    let mut options = lzma_rust2::XzOptions::with_preset(0);
    options.lzma_options.dict_size = 3 << 20;
    let xz = encode!(lzma_rust2::XzWriter::new(vec![], options).unwrap(), b"a\n");
    assert_eq!(get_memory(&xz), get_memory(&encode_gzip(b"a\n")) + 3);

    let later_frame = [encode_zstd(b"a\n", 20), short_file].concat();
    assert_contains(create_lines("a", later_frame).error(), "needs more than 128 MiB of memory");
}

/// Reports the first bytes that it is given, as an error.
struct Probe(&'static str);

impl InputFormat for Probe {
    fn name(&self) -> &str {
        self.0
    }

    fn open(&self, source: &mut Source, _: &Query) -> Result<Box<dyn Reader>> {
        Err(Error::new(format!("read {}", source.bytes_at(0, 2)?.escape_ascii())))
    }
}

#[test]
fn a_custom_format_gets_the_bytes_that_it_claims() {
    for (format, name, is_forced, bytes, expected) in [
        ("xlsx", "a.xlsx", false, encode_zip(b"ok"), "PK"),
        ("zip", "a.csv.zip", false, encode_zip(b"ok"), "PK"),
        ("custom", "a.zip", true, encode_zip(b"ok"), "PK"),
        ("custom", "a", true, b"Obj\x01\0".to_vec(), "Ob"),
        ("avro", "a.avro.gz", false, encode_gzip(b"Obj\x01\0"), "Ob"),
        ("custom", "a.custom.xz", false, encode_xz(b"ok"), "ok"),
    ] {
        let mut formats = Formats::default();
        formats.add(Probe(format));
        let input = Input::new(name, bytes)
            .with_options(|options| options.format = is_forced.then(|| format.into()));
        let error =
            Scan::open(&input.contents, &formats, &input.file, &input.request).err().unwrap();
        assert_contains(error, &format!("read {expected}"));
    }
}
