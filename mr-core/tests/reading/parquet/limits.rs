//! The sizes of batches, and the estimate of a reader's memory.

use std::collections::HashSet;

use ::parquet::basic::Compression;
use ::parquet::file::properties::WriterVersion;
use arrow_array::builder::{Int64Builder, ListBuilder, StringBuilder};

use super::*;

const MIB: usize = 1 << 20;

/// Returns the number of batches, the bytes of text in the largest, and the bytes in all of them.
fn measure_batches(input: &Input) -> (usize, usize, usize) {
    let (mut batch_count, mut max_len, mut total_len) = (0, 0, 0);
    let visit = |batch: &Batch| {
        let len: usize = batch.rows().flat_map(|row| row.fields()).map(|it| it.bytes.len()).sum();
        (batch_count, max_len, total_len) = (batch_count + 1, max_len.max(len), total_len + len);
    };
    ObservedFile::new(input).scan(input, 0..input.file.len, visit).unwrap();
    (batch_count, max_len, total_len)
}

#[test]
fn batches_shrink_for_long_values_and_grow_after_them() {
    let long_text = "x".repeat(50_000);
    let get_text = |row: usize| if (30_000..30_200).contains(&row) { &*long_text } else { "a" };
    let mut lists = ListBuilder::new(StringBuilder::new());
    (0..90_000).for_each(|row| lists.append_value([Some(get_text(row))]));
    let strings = create_strings((0..90_000).map(get_text));
    for (array, syntax_len) in [(strings, 0), (Arc::new(lists.finish()) as _, 4)] {
        for has_dictionary in [true, false] {
            let properties = create_properties(90_000, 1000).set_dictionary_enabled(has_dictionary);
            let input = create_input(encode_table(&[("s", Arc::clone(&array))], properties));
            let (batch_count, max_len, total_len) = measure_batches(&input);
            assert_eq!(total_len, 200 * 49_999 + 90_000 * (1 + syntax_len));
            assert!(max_len < 4 * MIB && batch_count < 1000, "{batch_count} of {max_len} bytes");
        }
    }
}

#[test]
fn batches_shrink_for_long_run_length_encoded_lists() {
    let mut lists = ListBuilder::new(Int64Builder::new());
    for row in 0..40_000 {
        let len = if (5000..5050).contains(&row) { 10_000 } else { 0 };
        lists.append_value(std::iter::repeat_n(Some(7), len));
    }
    let columns = [("l", Arc::new(lists.finish()) as _)];
    let input = create_input(encode_table(&columns, create_properties(40_000, 20_000)));
    let (_, max_len, total_len) = measure_batches(&input);
    assert!(max_len < total_len / 2, "{max_len} of {total_len} bytes");
}

#[test]
fn the_estimate_covers_the_largest_page_of_the_projected_columns() {
    let get_text = |row: usize| "x".repeat(if row == 2500 { 9 * MIB } else { 2000 });
    let columns = [("n", create_integers(0..9000)), ("s", create_strings((0..9000).map(get_text)))];
    let properties = create_properties(3000, 100)
        .set_dictionary_enabled(false)
        .set_compression(Compression::ZSTD(Default::default()));
    let bytes = encode_table(&columns, properties);
    let estimate = |input: Input| input.open().unwrap().memory() / MIB;
    assert!((9..13).contains(&estimate(create_input(&bytes))));
    assert!(estimate(create_input(&bytes).columns(&["n"])) < 2);
    let input = create_input(&bytes).with_record_limit(MIB);
    assert_eq!(measure_batches(&input).2, 9 * MIB + 8999 * 2000 + 34_890);
}

#[test]
fn many_row_groups_take_little_memory_and_few_reads() {
    let columns = ["a", "b", "c"].map(|name| (name, create_integers(0..2000)));
    let input = create_input(encode_table(&columns, create_properties(1, 1)));
    assert!(input.open().unwrap().memory() < 2 * MIB);
    assert_eq!(read_in_splits(&input, 2000).rows[1999], "1999|1999|1999");

    let input = create_input(encode_table(&columns, create_properties(2000, 1)));
    let file = ObservedFile::new(&input);
    file.scan(&input, 0..input.file.len, |_| {}).unwrap();
    assert!(file.reads.lock().unwrap().len() < 50, "there are 6,000 pages");
}

#[test]
fn incompressible_pages_do_not_retain_the_shared_read_buffer() {
    let values = create_integers((0..1200).map(|row: i64| row.wrapping_mul(0x5851_f42d_4c95_7f2d)));
    let names: Vec<_> = (0..520).map(|index| format!("c{index}")).collect();
    let columns: Vec<_> = names.iter().map(|name| (name.as_str(), Arc::clone(&values))).collect();
    let properties = create_properties(1200, 1200)
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_compression(Compression::SNAPPY);
    let input = create_input(encode_table(&columns, properties));
    let file = ObservedFile::new(&input);
    file.scan(&input, 0..input.file.len, |_| {}).unwrap();
    let buffers = file.buffers.lock().unwrap();
    let dictionary_reads = buffers.iter().filter(|(_, len)| *len >= 1200 * size_of::<i64>());
    let addresses: HashSet<_> = dictionary_reads.map(|(address, _)| address).collect();
    assert!((1..20).contains(&addresses.len()), "{} buffers", addresses.len());
}
