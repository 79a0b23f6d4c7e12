//! Lines, compression and encodings.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use mr_core::Shape;
use mr_core::format::{Cut, InputFile};

use crate::driver::{Input, assert_contains};

fn create_lines_input(name: &str, bytes: impl AsRef<[u8]>) -> Input {
    Input::new(name, bytes).shape(Shape::Line)
}

fn encode_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn encode_zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

type Compress = fn(&[u8]) -> Vec<u8>;
const ARCHIVES: [(&str, Compress); 4] =
    [("a.gz", encode_gzip), ("a.zst", encode_zstd), ("spool", encode_gzip), ("spool", encode_zstd)];

#[test]
fn a_split_between_cr_and_lf_repeats_nothing() {
    let outcome = create_lines_input("a.txt", "a\r\nb\r\n\r\nc").read();
    assert_eq!(outcome.rows, ["a", "b", "", "c"]);
    assert_eq!(outcome.offsets, [0, 3, 6, 8]);
}

#[test]
fn cr_ends_lines_in_a_file_that_starts_without_lf() {
    assert_eq!(create_lines_input("a", "a\r\rb\r").rows(), ["a", "", "b"]);
    let input = create_lines_input("a", "a\r".repeat(40_000) + "b\r\nc\nd");
    assert_eq!(input.read_with_split_size(1000).unwrap().rows[39_999..], ["a", "b", "c", "d"]);
}

#[test]
fn a_record_may_be_longer_than_a_split() {
    assert_eq!(create_lines_input("a", "x".repeat(100)).rows(), ["x".repeat(100)]);
}

#[test]
fn any_text_file_has_lines_and_raw_ones_are_unchanged() {
    let input = create_lines_input("a.csv", "\u{feff}k,v\r\n\"a\rb\n");
    assert_eq!(input.rows(), ["k,v", "\"a\rb"]);
    assert_eq!(input.read_batch().row(0).raw(), "\u{feff}k,v\r".as_bytes());
}

#[test]
fn the_format_is_the_named_one_or_the_extensions_or_csv() {
    let format = |input: Input| input.open().unwrap().dialect().format;
    let named =
        |name: &str| Input::csv("a\n").with_options(|options| options.format = Some(name.into()));
    assert_eq!(format(Input::new("a.NDJSON.gz", encode_gzip(b"{}"))), "jsonl");
    assert_eq!(format(Input::new("a.txt", "a\n")), "csv");
    assert_eq!(named("lines").names(), ["line"]);
    assert_contains(named("xml").error(), "the formats are lines, csv, tsv, jsonl");
}

#[test]
fn short_lines_do_not_exceed_the_batch_capacity() {
    let input = create_lines_input("a", "\n".repeat(100_000));
    assert!(input.read_batch().len() < 20_000);
    assert!(input.read_with_split_size(70_001).unwrap().offsets.into_iter().eq(0..100_000));
}

#[test]
fn all_members_of_an_archive_are_read() {
    for (name, compress) in ARCHIVES {
        let input = create_lines_input(name, [&b"a\nb"[..], b"", b"c\nd\n"].map(compress).concat());
        assert_eq!(input.open().unwrap().cut(), Cut::Whole);
        assert_eq!(input.rows(), ["a", "bc", "d"]);
    }
}

#[test]
fn a_truncated_archive_is_an_error() {
    for (name, compress) in ARCHIVES {
        let archive = compress(b"a\nb\n");
        for len in 4..archive.len() {
            assert_contains(
                create_lines_input(name, &archive[..len]).error(),
                &format!("{name}: corrupt or truncated"),
            );
        }
    }
}

#[test]
fn a_large_archive_reads_as_the_plain_file() {
    let row = |n| if n % 9000 == 0 { format!("{n}\n") } else { format!("{n},\"{n:030}\n\"\r\n") };
    let text = format!("k,v\n{}", (0..40_000).map(row).collect::<String>());
    let plain = Input::csv(&text).read_with_split_size(500_000).unwrap();
    assert_eq!((plain.rows.len(), plain.rejects.len()), (39_995, 5));
    assert_contains(&plain.rejects[1], "line 18001: ");
    let archive = Input::new("a.csv.zst", encode_zstd(text.as_bytes()));
    assert!(archive.read_with_split_size(u64::MAX).unwrap() == plain);
}

#[test]
fn other_encodings_become_utf8() {
    let units = || "\u{feff}år\tv\r\næ\t1\r\n".encode_utf16();
    let little_endian: Vec<_> = units().flat_map(u16::to_le_bytes).collect();
    let big_endian: Vec<_> = units().flat_map(u16::to_be_bytes).collect();
    for (bytes, encoding) in [
        (&little_endian[..], None),
        (&big_endian, None),
        (&encode_gzip(&little_endian), None),
        (&little_endian[2..], Some("utf-16le")),
        (b"\xE5r,v\n\xE6,1\n", Some("latin1")),
        ("\u{feff}år,v\næ,1\n".as_bytes(), Some("latin1")),
    ] {
        let input =
            Input::csv(bytes).with_options(|options| options.encoding = encoding.map(Into::into));
        assert_eq!(input.columns(&["år", "v"]).rows(), ["æ|1"]);
    }
    assert_contains(
        Input::csv("a").with_options(|options| options.encoding = Some("x".into())).error(),
        "no encoding",
    );
}

#[test]
fn a_non_utf8_path_round_trips_through_json() {
    let mut file = Input::csv("").file;
    file.name = OsStr::from_bytes(b"caf\xE9.csv").into();
    let json = serde_json::to_string(&file).unwrap();
    assert_eq!(serde_json::from_str::<InputFile>(&json).unwrap(), file);
}

#[test]
fn an_invalid_character_is_an_error_with_its_position() {
    for line_count in [1, 20_000] {
        let lines = "a\n".repeat(line_count);
        let utf16: Vec<_> =
            format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (valid, invalid, label, name) in [
            (&utf16[..], &b"\x00\xD8a\0\n\0"[..], None, "UTF-16LE"),
            (&utf16, b"a", None, "UTF-16LE"),
            (lines.as_bytes(), b"\x81\n", Some("shift_jis"), "Shift_JIS"),
        ] {
            let input = create_lines_input("a.txt", [valid, invalid].concat());
            let error = input.with_options(|it| it.encoding = label.map(Into::into)).error();
            let (line, offset) = (line_count + 1, valid.len());
            let cause = format!("invalid or truncated {name} character at byte {offset};");
            assert_contains(error, &format!("a.txt: line {line}: {cause}"));
        }
    }
}
