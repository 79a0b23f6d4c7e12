//! Pages and dictionaries that are too large for memory, and are read in pieces.

use ::parquet::basic::{Compression, Encoding};
use ::parquet::file::properties::{EnabledStatistics, WriterVersion};
use arrow_array::builder::{Int64Builder, ListBuilder, StringBuilder};

use super::*;
use crate::driver::assert_contains;

const MIB: usize = 1 << 20;
const ROW_COUNT: usize = 120;

/// Returns 60 KB with literals, near and distant copies and overlapping ones, or NULL, or no text.
fn generate_text(row: usize) -> Option<String> {
    let numbers = (0..150).map(|index| format!("{:x}", (row * 150 + index) * 0x9e37_79b9));
    let text = (numbers.collect::<String>() + &"ab".repeat(1200)).repeat(15);
    (!row.is_multiple_of(11)).then(|| if row.is_multiple_of(13) { String::new() } else { text })
}

fn create_single_page_properties() -> WriterPropertiesBuilder {
    create_properties(ROW_COUNT, ROW_COUNT)
        .set_data_page_size_limit(64 * MIB)
        .set_dictionary_page_size_limit(64 * MIB)
        .set_statistics_enabled(EnabledStatistics::Chunk)
}

/// Asserts that a reader with little memory gets the same rows as one that decompresses whole pages.
#[track_caller]
fn assert_reads_in_pieces(array: &ArrayRef, properties: WriterPropertiesBuilder) {
    let columns = [("id", create_integers(0..ROW_COUNT as i64)), ("v", Arc::clone(array))];
    let bytes = encode_table(&columns, properties);
    let create_limited = || create_input(&bytes).with_record_limit(MIB);
    let estimates = [create_limited(), create_input(&bytes)].map(|it| it.open().unwrap().memory());
    assert_ne!(estimates[0], estimates[1], "the page is not read in pieces");

    let expected = create_input(&bytes).read_with_split_size(u64::MAX).unwrap().rows;
    let actual = create_limited().read_with_split_size(bytes.len() as u64 / 2 + 1).unwrap().rows;
    assert!(actual == expected && expected.len() == ROW_COUNT);
    let filtered = create_limited().filter("id in (3, 70, 119)").read_with_split_size(u64::MAX);
    assert!(filtered.unwrap().rows == [3, 70, 119].map(|row| &*expected[row]));
}

#[test]
fn a_large_page_or_dictionary_of_each_codec_is_read_in_pieces() {
    let strings: ArrayRef = Arc::new(StringArray::from_iter((0..ROW_COUNT).map(generate_text)));
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::LZ4_RAW,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
    ];
    for (index, codec) in codecs.into_iter().enumerate() {
        let properties = create_single_page_properties().set_compression(codec);
        assert_reads_in_pieces(&strings, properties.set_dictionary_enabled(index % 2 == 0));
    }
}

#[test]
fn a_large_page_of_lists_is_read_in_pieces() {
    let (mut strings, mut numbers) =
        (ListBuilder::new(StringBuilder::new()), ListBuilder::new(Int64Builder::new()));
    for row in 0..ROW_COUNT {
        let texts = (0..row % 3).map(|index| generate_text(row + 200 * index));
        strings.append_option((row % 17 != 0).then_some(texts));
        numbers.append_value((0..row as i64 * 80).map(|it| (it % 100 != 7).then_some(it)));
    }
    let (strings, numbers): (ArrayRef, ArrayRef) =
        (Arc::new(strings.finish()), Arc::new(numbers.finish()));
    for (array, version, has_dictionary) in [
        (&strings, WriterVersion::PARQUET_1_0, true),
        (&strings, WriterVersion::PARQUET_2_0, false),
        (&numbers, WriterVersion::PARQUET_1_0, false),
    ] {
        let properties = create_single_page_properties()
            .set_compression(Compression::SNAPPY)
            .set_writer_version(version)
            .set_encoding(Encoding::PLAIN);
        assert_reads_in_pieces(array, properties.set_dictionary_enabled(has_dictionary));
    }
}

#[test]
fn the_memory_of_a_large_page_is_that_of_a_piece() {
    let texts = (0..ROW_COUNT).map(|row| format!("{row:04}").repeat(50_000));
    let columns = [("v", create_strings(texts))];
    for has_dictionary in [false, true] {
        let properties = create_single_page_properties().set_dictionary_enabled(has_dictionary);
        let input = create_input(encode_table(&columns, properties)).with_record_limit(MIB);
        assert!(input.open().unwrap().memory() < 6 * MIB);
    }
}

#[test]
fn a_corrupt_large_page_is_an_error() {
    let strings: ArrayRef = Arc::new(StringArray::from_iter((0..ROW_COUNT).map(generate_text)));
    let properties = create_single_page_properties().set_dictionary_enabled(false);
    let mut bytes =
        encode_table(&[("v", strings)], properties.set_compression(Compression::SNAPPY));
    let middle = bytes.len() / 2;
    bytes[middle..][..4000].fill(0xff);
    let error = create_input(bytes).with_record_limit(MIB).error();
    assert_contains(&error, "corrupt Parquet page");
    assert_contains(&error, "column \"v\"");
}
