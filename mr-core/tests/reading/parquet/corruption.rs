//! Damaged files and failing reads.

use ::parquet::basic::Compression;
use ::parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use arrow_array::builder::{ListBuilder, StringBuilder};
use mr_core::ErrorKind;

use super::*;
use crate::driver::assert_contains;

fn encode_sample(properties: WriterPropertiesBuilder) -> Vec<u8> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    (0..12).for_each(|row| lists.append_value((0..row % 3).map(|it| Some(it.to_string()))));
    let columns = [
        ("n", create_integers(0..12)),
        ("s", create_strings((0..12).map(|row| format!("text {row:02}")))),
        ("l", Arc::new(lists.finish()) as _),
    ];
    encode_table(&columns, properties.set_column_dictionary_enabled("s".into(), false))
}

#[test]
fn an_invalid_value_names_the_file_the_row_of_its_page_and_the_column() {
    let mut bytes = encode_sample(create_properties(8, 2));
    let index = memchr::memmem::find(&bytes, b"\x07\0\0\0text 11").unwrap();
    bytes[index] = 99;
    let message = create_input(bytes).error();
    assert_contains(message, r#"data.parquet: row 11, column "s": corrupt Parquet page"#);
}

#[test]
fn a_damaged_byte_gives_rows_or_an_error_that_names_the_file() {
    let bytes = encode_sample(create_properties(12, 6).set_compression(Compression::SNAPPY));
    let mut error_count = 0;
    for (index, mask) in (0..bytes.len()).flat_map(|index| [(index, 0x01), (index, 0xf2)]) {
        let mut damaged = bytes.clone();
        damaged[index] ^= mask;
        let input = create_input(damaged).filter("n > 4");
        assert!(input.open().map_or(0, |scan| scan.memory()) < 16 << 20, "at {index}");
        if let Err(error) = input.read_with_split_size(input.file.len / 2) {
            assert_contains(&error, "data.parquet");
            error_count += 1;
        }
    }
    assert!(error_count > bytes.len() / 4, "{error_count}");
}

#[test]
fn a_truncated_or_encrypted_file_is_named_as_such() {
    let bytes = encode_sample(create_properties(12, 6));
    for len in [4, 11, bytes.len() / 2, bytes.len() - 1] {
        assert_contains(create_input(&bytes[..len]).error(), "truncated");
    }
    let encrypted = [&bytes[..bytes.len() - 1], b"E"].concat();
    assert_contains(create_input(encrypted).error(), "encrypted");
}

#[test]
fn a_deeply_nested_schema_does_not_overflow_the_stack() {
    // Version 1, then 100,000 schema elements named "a" with one child each.
    let footer =
        [b"\x15\x02\x19\xfc\xa0\x8d\x06", &*b"\x48\x01a\x15\x02\0".repeat(100_000)].concat();
    let bytes = [b"PAR1", &*footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    assert_contains(create_input(bytes).error(), "corrupt Parquet metadata");
}

#[test]
fn the_wrong_offsets_and_lengths_of_old_writers_are_tolerated() {
    let bytes = encode_sample(create_properties(12, 6));
    let metadata =
        ParquetMetaDataReader::new().parse_and_finish(&bytes::Bytes::from(bytes.clone()));
    let mut builder = metadata.unwrap().into_builder();
    let mut group = builder.take_row_groups().remove(0);
    for chunk in group.columns_mut() {
        let (start, len) = chunk.byte_range();
        *chunk = (chunk.clone().into_builder())
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(start as i64)
            .set_total_compressed_size(len as i64 - 12)
            .build()
            .unwrap();
    }
    let mut rewritten = bytes.clone();
    let metadata = builder.add_row_group(group).build();
    ParquetMetaDataWriter::new(&mut rewritten, &metadata).finish().unwrap();
    let [expected, rows] = [bytes, rewritten].map(|it| read_in_splits(&create_input(it), 12).rows);
    assert_eq!(rows, expected);
}

/// Assembles a file whose column `n` has the one value 7, if `checksum` is that of its page.
/// `extra_fields` follow field 9 of the column chunk's metadata.
fn assemble_file(checksum: u32, extra_fields: &[u8]) -> Input {
    let zigzag = checksum << 1 ^ (checksum as i32 >> 31) as u32;
    let varint =
        [0, 7, 14, 21, 28].map(|shift| (zigzag >> shift) as u8 | u8::from(shift < 28) << 7);
    let page: [&[u8]; 3] = [
        b"\x15\0\x15\x08\x15\x08\x15",
        &varint,
        b"\x1c\x15\x02\x15\0\x15\x06\x15\x06\0\0\x07\0\0\0",
    ];
    let footer: [&[u8]; 5] = [
        b"\x15\x02\x19\x2c\x48\x01m\x15\x02\0\x15\x02\x25\0\x18\x01n\0\x16\x02",
        b"\x19\x1c\x19\x1c\x26\x08\x1c",
        b"\x15\x02\x19\x15\0\x19\x18\x01n\x15\0\x16\x02\x16\x36\x16\x36\x26\x08",
        extra_fields,
        b"\0\0\x16\x36\x16\x02\0\0",
    ];
    let (page, footer) = (page.concat(), footer.concat());
    create_input([b"PAR1", &*page, &footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat())
}

#[test]
fn a_page_checksum_is_verified() {
    let checksum = crc32fast::hash(&7_i32.to_le_bytes());
    assert_eq!(assemble_file(checksum, b"").rows(), ["7"]);
    let message = assemble_file(checksum ^ 1, b"").error();
    assert_contains(&message, r#"data.parquet: row 1, column "n": corrupt Parquet page"#);
    assert_contains(&message, "checksum");
}

#[test]
fn the_list_that_dremio_writes_as_field_15_is_ignored() {
    let field =
        b"\x69\x1c\x1c\x15\0\x15\x08\x15\x08\x2c\x15\x4e\x15\0\x15\x06\x15\x08\0\0\x16\x2c\0";
    assert_eq!(assemble_file(crc32fast::hash(&7_i32.to_le_bytes()), field).rows(), ["7"]);
}

#[test]
fn an_io_error_is_transient() {
    let columns = [("n", create_integers(0..50_000))];
    let input = create_input(encode_table(&columns, create_properties(50_000, 1000)));
    let len = input.file.len;
    for failing_offsets in [1..len / 2, len / 2..len] {
        let file = ObservedFile { failing_offsets, ..ObservedFile::new(&input) };
        assert_eq!(file.scan(&input, 0..len, |_| {}).unwrap_err().kind(), &ErrorKind::Passing);
    }
}
