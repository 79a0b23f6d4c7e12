//! The formats in which a file is one record.

use mr_core::Shape;

use crate::compression::encode_gzip;
use crate::driver::{Input, assert_contains};

fn create_input(format: &str, name: &str, bytes: impl AsRef<[u8]>) -> Input {
    Input::new(name, bytes).with_options(|it| it.format = Some(format.into()))
}

fn read_contents(input: Input) -> Vec<u8> {
    let batch = input.shape(Shape::Line).read_batch();
    assert_eq!((batch.len(), batch.row(0).len()), (1, 1));
    batch.row(0).field(0).get().unwrap().to_vec()
}

#[test]
fn a_file_is_one_row_with_its_directory_columns() {
    let input = create_input("files", "d/a.csv", "x,y\r\n1,2\n").with_partition("day", Some("3"));
    assert_eq!(input.names(), ["path", "contents", "day"]);
    assert_eq!(input.rows(), ["d/a.csv|x,y\r\n1,2\n|3"]);
    assert_eq!(create_input("files", "empty.gz", "").rows(), ["empty.gz|"]);
}

#[test]
fn binary_files_and_archives_are_read_as_stored() {
    let gzip = encode_gzip(b"text");
    for (name, bytes) in [
        ("a.png", &b"\x89PNG\r\n\x1a\n\0"[..]),
        ("a.zip", b"PK\x03\x04rest"),
        ("a.docx", b"PK\x03\x04rest"),
        ("a.parquet", b"PAR1\0\0"),
        ("a.7z", b"7z\xBC\xAF\x27\x1C"),
        ("a.mp1", b"\xFF\xFE\0\xD8"),
        ("a.txt", b"\xEF\xBB\xBFa\rb"),
        ("plain.gz", b"text"),
        ("a.svgz", &gzip),
        ("a.tar.gz", &gzip),
    ] {
        assert_eq!(read_contents(create_input("files", name, bytes)), bytes, "{name}");
    }
    assert_eq!(read_contents(create_input("raw-files", "a.txt.gz", &gzip)), gzip);
}

#[test]
fn a_declared_compression_or_encoding_is_decoded() {
    let input = create_input("files", "a.txt.gz", encode_gzip(b"caf\xE9"));
    let input = input.with_options(|it| it.encoding = Some("latin1".into()));
    assert_eq!(read_contents(input), "café".as_bytes());
}

#[test]
fn a_file_over_the_limit_fails_only_if_its_contents_are_needed() {
    for (name, bytes) in [("big", vec![b'x'; 65]), ("big.gz", encode_gzip(&[b'x'; 65]))] {
        let create = |limit| create_input("files", name, &bytes).with_record_limit(limit);
        assert_eq!(read_contents(create(65)), [b'x'; 65]);
        let message = format!("{name}: the file is longer than the record limit of 64 bytes");
        assert_contains(create(64).error(), &message);
        assert_eq!(create(64).columns(&["path"]).rows(), [name]);
        let filtered = create(64).shape(Shape::Line).filter("path not like 'big%'").read();
        assert_eq!((filtered.rows.len(), filtered.counters.get("input.filtered_rows")), (0, 1));
    }
}
