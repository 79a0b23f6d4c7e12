//! Filters and NULL markers on Parquet columns.

use std::sync::Arc;

use arrow_array::*;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::driver::{Input, assert_contains};

/// Writes row groups of three rows.
pub fn create_parquet_input(columns: Vec<(&str, ArrayRef)>) -> Input {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(3)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    Input::new("data.parquet", writer.into_inner().unwrap())
}

/// Asserts for each filter which indices of `array`, the column `v`, it keeps.
#[track_caller]
fn assert_selects(array: impl Array + 'static, cases: &[(&str, &[u64])]) {
    let array: ArrayRef = Arc::new(array);
    for (filter, expected) in cases {
        let input = create_parquet_input(vec![("v", array.clone())]).filter(filter);
        let result = input.read_with_split_size(u64::MAX).unwrap();
        assert_eq!((&result.offsets[..], result.rejects.len()), (*expected, 0), "{filter}");
    }
}

#[test]
fn literals_compare_exactly_at_the_limits_of_each_type() {
    assert_selects(
        Int64Array::from(vec![i64::MIN, 6, 10, i64::MAX]),
        &[
            ("v > '6'", &[2, 3]),
            ("v >= 9223372036854775807", &[3]),
            ("v < 1e999 and v > -9223372036854775808.5 and v != 6.5", &[0, 1, 2, 3]),
            ("v = nan or v > inf or v = ''", &[]),
            ("v like '%0'", &[2]),
        ],
    );
    assert_selects(
        UInt64Array::from(vec![0, u64::MAX]),
        &[("v > 1e19", &[1]), ("v > -1", &[0, 1])],
    );
    assert_selects(
        Float32Array::from(vec![0.1, -0.0, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY]),
        &[
            ("v = 0.1", &[0]),
            ("v < 0.100000001", &[0, 1, 4]),
            ("v in (0, nan)", &[1, 2]),
            ("v > 1e999", &[2, 3]),
            ("v < nan", &[0, 1, 3, 4]),
        ],
    );
    let decimals = Decimal128Array::from(vec![10_i128.pow(38) - 1, 150, -1]);
    assert_selects(
        decimals.with_precision_and_scale(38, 2).unwrap(),
        &[("v = 1.5", &[1]), ("v > 1e35", &[0]), ("v < -0.001", &[2])],
    );
}

#[test]
fn a_dictionary_may_have_more_entries_than_a_batch_has_rows() {
    let numbers = Int64Array::from_iter((0..40_000).map(|it| (it % 7 != 0).then_some(it / 2)));
    let batch = RecordBatch::try_from_iter([("v", Arc::new(numbers) as ArrayRef)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let input = Input::new("data.parquet", writer.into_inner().unwrap());
    let result = input.filter("v < 1 or v in (7, 19999)").read_with_split_size(u64::MAX);
    assert_eq!(result.unwrap().offsets, [1, 15, 39_999]);
}

#[test]
fn temporal_columns_compare_by_instant() {
    assert_selects(
        TimestampMillisecondArray::from(vec![-i64::MAX, 3_600_000, 3_600_001, i64::MAX]),
        &[
            ("v > '2027-01-01'", &[3]),
            ("v = '1970-01-01T03:00+02:00'", &[1]),
            ("v >= timestamp '1970-01-01 01:00:00.0001'", &[2, 3]),
            ("v = '-infinity'", &[0]),
        ],
    );
    assert_selects(
        Date32Array::from(vec![i32::MIN, -i32::MAX, -i32::MAX, i32::MIN, 0]),
        &[
            ("v = '-infinity'", &[1, 2]),
            ("v > '-infinity'", &[0, 3, 4]),
            ("v < '0001-01-01'", &[0, 1, 2, 3]),
        ],
    );
    assert_selects(
        Date32Array::from(vec![0, 58, 59]),
        &[("v < '1970-01-01 00:01'", &[0]), ("v <= '1970-02-31'", &[0, 1])],
    );
    assert_selects(Time64MicrosecondArray::from(vec![0, 40_000_000_000]), &[("v > '09'", &[1])]);
    assert_selects(DurationMillisecondArray::from(vec![5, 2000]), &[("v > '1s'", &[1])]);
    let dates = create_parquet_input(vec![("v", Arc::new(Date32Array::from(vec![0])))]);
    assert_contains(dates.filter("v > '01/02/2027'").error(), "holds dates or times");
}

#[test]
fn text_that_does_not_parse_is_rejected_with_its_row() {
    let texts = StringArray::from(vec![Some("7"), Some("x"), None, Some("1"), Some("y")]);
    let input = create_parquet_input(vec![("v", Arc::new(texts))]).filter("v > 5 or v = 'y'");
    let result = input.read_with_split_size(u64::MAX).unwrap();
    assert_eq!(result.rows, ["7", "y"]);
    assert_eq!(result.rejects.len(), 1);
    assert_contains(&result.rejects[0], r#"row 2: column "v": "x" is not a number"#);
}

#[test]
fn null_markers_apply_to_arrow_columns_before_the_filter() {
    let input = create_parquet_input(vec![
        ("n", Arc::new(Int32Array::from(vec![-999, 1, 2]))),
        ("s", Arc::new(StringArray::from(vec!["a", "NA", "b"]))),
    ]);
    let input = input.with_options(|options| options.nulls = vec!["NA".into(), "-999".into()]);
    let input = input.filter("n is null or s is null");
    assert_eq!(input.read_with_split_size(u64::MAX).unwrap().rows, ["∅|a", "1|∅"]);
    assert!(input.read_batch().get_arrow_columns().is_some());
}

#[test]
fn nested_columns_compare_element_by_element() {
    let lists = [vec![Some(10)], vec![Some(9), Some(1)], vec![None], vec![]].map(Some);
    assert_selects(
        ListArray::from_iter_primitive::<types::Int32Type, _, _>(lists),
        &[("v = '[9.0, 1]'", &[1]), ("v > '[9]'", &[0, 1, 2]), ("v in ('[ ]', '[1e1]')", &[0, 3])],
    );
    let fields: Vec<(_, ArrayRef)> = vec![
        ("z", Arc::new(Int32Array::from(vec![9, 10]))),
        ("day", Arc::new(Date32Array::from(vec![1, 0]))),
    ];
    assert_selects(
        StructArray::try_from(fields).unwrap(),
        &[(r#"v = '{"day": "1970-01-02", "z": 9}'"#, &[0]), (r#"v > '{"z": 9}'"#, &[1])],
    );
    let mut maps =
        builder::MapBuilder::new(None, builder::Int32Builder::new(), builder::Int32Builder::new());
    for keys in [[9, 10], [10, 9], [9, 11]] {
        maps.keys().append_slice(&keys);
        maps.values().append_slice(&keys);
        maps.append(true).unwrap();
    }
    assert_selects(maps.finish(), &[(r#"v = '{"10": 10, "9": 9}'"#, &[0, 1])]);
}
