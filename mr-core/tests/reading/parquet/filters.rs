//! Pruning of row groups and pages, and late materialization.

use ::parquet::file::properties::EnabledStatistics;
use arrow_array::builder::{Int64Builder, ListBuilder};
use arrow_array::{Float64Array, UInt64Array};

use super::*;

const ROW_COUNT: i64 = 12_000;

fn scramble(row: i64) -> i64 {
    row * 7919 % 1009
}

fn encode_rows(properties: WriterPropertiesBuilder) -> Vec<u8> {
    let mut lists = ListBuilder::new(Int64Builder::new());
    (0..ROW_COUNT).for_each(|row| lists.append_value((0..row % 3).map(|_| Some(row))));
    let columns = [
        ("id", create_integers(0..ROW_COUNT)),
        ("hash", create_integers((0..ROW_COUNT).map(scramble))),
        ("list", Arc::new(lists.finish()) as _),
        ("text", create_strings((0..ROW_COUNT).map(|row| format!("{row:0100}")))),
    ];
    encode_table(&columns, properties.set_dictionary_enabled(false))
}

#[test]
fn selected_rows_keep_their_values_offsets_and_counts() {
    type Case = (&'static str, fn(i64) -> bool);
    let cases: [Case; 5] = [
        ("id between 4990 and 5020", |row| (4990..=5020).contains(&row)),
        ("hash = 5", |row| scramble(row) == 5),
        ("hash < 100", |row| scramble(row) < 100),
        ("hash = 5 or id > 9000", |row| scramble(row) == 5 || row > 9000),
        ("id < 3 or id > 11990 or id = 700", |row| !(3..=11_990).contains(&row) || row == 700),
    ];
    let without_indexes = create_properties(ROW_COUNT as usize, 250)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    for bytes in [create_properties(6000, 250), without_indexes].map(encode_rows) {
        for (filter, passes) in cases {
            let result = read_in_splits(&create_input(&bytes).filter(filter), ROW_COUNT as u64);
            let rows = (0..ROW_COUNT).filter(|&row| passes(row));
            let format_row = |row: i64| {
                let list = serde_json::to_string(&vec![row; row as usize % 3]).unwrap();
                format!("{row}|{}|{list}|{row:0100}", scramble(row))
            };
            assert!(result.rows.iter().cloned().eq(rows.clone().map(format_row)), "{filter}");
            assert!(result.offsets.iter().copied().eq(rows.map(|row| row as u64)), "{filter}");
            let pruned_count = 6000 * result.counters.get("input.row_groups_skipped");
            let dropped_count = result.counters.get("input.filtered_rows") + pruned_count;
            assert_eq!(dropped_count + result.rows.len() as u64, ROW_COUNT as u64, "{filter}");
        }
    }
}

#[test]
fn pages_without_a_match_are_not_read() {
    let measure = |input: Input| {
        let (row_count, read_len) = ObservedFile::measure_split(&input, 0..input.file.len);
        assert_eq!(row_count, 1);
        read_len as f64 / input.file.len as f64
    };
    let properties =
        create_properties(ROW_COUNT as usize, 250).set_column_index_truncate_length(None);
    let filter = format!("text = '{:0100}'", 7000);
    assert!(measure(create_input(encode_rows(properties.clone())).filter(&filter)) < 0.2);
    // Without statistics, only late materialization avoids the pages of `text`.
    let properties = properties.set_statistics_enabled(EnabledStatistics::None);
    assert!(measure(create_input(encode_rows(properties)).filter("id = 7000")) < 0.3);
}

#[test]
fn a_small_split_reads_few_pages() {
    for has_index in [true, false] {
        let properties = create_properties(ROW_COUNT as usize, 250)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(!has_index);
        let input = create_input(encode_rows(properties)).columns(&["text"]);
        let len = input.file.len;
        let (row_count, read_len) =
            ObservedFile::measure_split(&input, len / 2..len / 2 + len / 100);
        assert!(row_count.abs_diff(120) <= 1 && read_len < len / 8, "{row_count}, {read_len}");
    }
}

#[test]
fn statistics_prune_by_value_and_never_lose_a_match() {
    let floats = [1.0, f64::NAN, -0.0, 2.0, f64::NAN, f64::NAN].map(Some).into_iter();
    let columns = [
        ("id", create_integers(0..8)),
        ("float", Arc::new(Float64Array::from_iter(floats.chain([None, None]))) as _),
        ("unsigned", Arc::new(UInt64Array::from(vec![1, u64::MAX, 2, 3, 4, 5, 6, 7])) as _),
        ("text", create_strings(["a", "ééé", "b", "c", "d", "e", "f", "g"])),
    ];
    let properties = create_properties(2, 1).set_statistics_truncate_length(Some(3));
    let bytes = encode_table(&columns, properties);
    for (filter, expected, min_skipped_count) in [
        ("float > 100", &["1", "4", "5"][..], 1),
        ("float = 0", &["2"], 1),
        ("float is null", &["6", "7"], 3),
        ("unsigned > 100", &["1"], 3),
        ("text > 'z'", &["1"], 3),
        ("text = 'ééé' or id = 7", &["1", "7"], 2),
    ] {
        let result = read_in_splits(&create_input(&bytes).columns(&["id"]).filter(filter), 8);
        assert_eq!(result.rows, expected, "{filter}");
        assert!(result.counters.get("input.row_groups_skipped") >= min_skipped_count, "{filter}");
    }
}
