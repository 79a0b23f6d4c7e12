//! Tests that Arrow arrays survive as packed rows, in binary fields and as text.

use std::sync::Arc;

use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use arrow_array::builder::{Int64Builder, MapBuilder, MapFieldNames, StringBuilder};
use arrow_array::types::{Float32Type, Int8Type, Int32Type};
use arrow_array::*;
use arrow_buffer::i256;
use arrow_schema::{DataType, Field as ArrowField};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use mr_core::{Column, Field, Kind, Shape, Type};

use super::*;

/// Five rows of each type: its extremes, ordinary values, and a NULL.
fn create_table() -> RecordBatch {
    macro_rules! array {
        ($array:ident: $($value:expr),*) => { $array::from(vec![$(Some($value),)* None]) };
    }
    let long_text = "é".repeat(300);
    let widest = i256::from_string(&"9".repeat(76)).unwrap();
    let lists = [Some(vec![Some(1.5), None]), Some(vec![]), None, Some(vec![Some(f32::MAX)]), None];
    let pairs = [[1, 2], [3, 4], [5, 6], [7, 8]].map(|pair| Some(pair.map(Some)));
    let [entry, key, value] = ["key_value", "key", "value"].map(String::from);
    let names = MapFieldNames { entry, key, value };
    let mut maps = MapBuilder::new(Some(names), StringBuilder::new(), Int64Builder::new());
    for index in 0..5 {
        for key in 0..index % 3 {
            maps.keys().append_value(format!("\"{key}\n"));
            maps.values().append_option((key > 0).then_some(i64::MIN));
        }
        maps.append(index != 3).unwrap();
    }
    let structs = StructArray::new(
        vec![
            ArrowField::new("bytes", DataType::Binary, true),
            ArrowField::new("day", DataType::Date32, false),
        ]
        .into(),
        vec![
            Arc::new(array!(BinaryArray: &b"\xff\0"[..], b"", b"[1]", b"a")),
            Arc::new(Date32Array::from(vec![0, -1, i32::MAX, 20_000, 7])),
        ],
        Some(vec![true, true, true, false, true].into()),
    );
    let (narrow, wide) = (10_i128.pow(18) - 1, 10_i128.pow(38) - 1);
    let columns: Vec<ArrayRef> = vec![
        Arc::new(array!(BooleanArray: true, false, true, true)),
        Arc::new(array!(Int8Array: i8::MIN, i8::MAX, 0, -1)),
        Arc::new(array!(Int64Array: i64::MIN, i64::MAX, 128, -129)),
        Arc::new(array!(UInt32Array: u32::MAX, 0, 1 << 31, 255)),
        Arc::new(array!(UInt64Array: u64::MAX, 0, 1 << 63, 255)),
        Arc::new(array!(Float32Array: f32::MIN, -0.0, 0.1, f32::INFINITY)),
        Arc::new(array!(Float64Array: f64::MIN_POSITIVE, -0.0, 0.1, f64::NEG_INFINITY)),
        Arc::new(
            array!(Decimal128Array: narrow, -narrow, 0, 5)
                .with_data_type(DataType::Decimal128(18, 2)),
        ),
        Arc::new(
            array!(Decimal128Array: wide, -wide, 0, -5)
                .with_data_type(DataType::Decimal128(38, 38)),
        ),
        Arc::new(
            array!(Decimal256Array: widest, -widest, i256::ZERO, i256::ONE)
                .with_data_type(DataType::Decimal256(76, 3)),
        ),
        Arc::new(array!(Date32Array: i32::MAX, 1 - i32::MAX, -719_529, 11_016)),
        Arc::new(
            array!(TimestampMillisecondArray: i64::MAX, i64::MAX - 1, -1, 0)
                .with_timezone("Europe/Oslo"),
        ),
        Arc::new(array!(TimestampNanosecondArray: -i64::MAX, 1 - i64::MAX, -1, 0)),
        Arc::new(array!(Time64MicrosecondArray: 0, 86_400_000_000, 1, 34_200_000_000)),
        Arc::new(array!(DurationMicrosecondArray: 0, -1, 1 << 60, 1_500_000)),
        Arc::new(array!(StringArray: "", "a", &long_text, "seventeen letters")),
        Arc::new(array!(LargeBinaryArray: &b"\xff"[..], b"", b"\0", long_text.as_bytes())),
        Arc::new(
            FixedSizeBinaryArray::try_from_sparse_iter_with_size(
                [Some(b"\xff\0"), None, Some(b"ab"), None, Some(b"\0\0")].into_iter(),
                2,
            )
            .unwrap(),
        ),
        Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(lists.clone())),
        Arc::new(LargeListArray::from_iter_primitive::<Float32Type, _, _>(lists)),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(
            pairs.into_iter().chain([None]),
            2,
        )),
        Arc::new(maps.finish()),
        Arc::new(structs),
        Arc::new(NullArray::new(5)),
    ];
    let named = columns.into_iter().enumerate().map(|(index, it)| (format!("c{index}"), it, true));
    let table = RecordBatch::try_from_iter_with_nullable(named).unwrap();
    // More rows than one block has, in an order that changes from block to block.
    let indices = UInt32Array::from_iter_values((0..300).map(|index| index * index / 7 % 5));
    take_record_batch(&table, &indices).unwrap()
}

fn read_table(bytes: Vec<u8>) -> RecordBatch {
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes)).unwrap();
    let schema = builder.schema().clone();
    let batches: Vec<_> = builder.build().unwrap().map(Result::unwrap).collect();
    concat_batches(&schema, &batches).unwrap()
}

/// Gives the elements of a list the name that Parquet specifies, in place of Arrow's `item`.
fn rename_list_elements(array: &ArrayRef) -> ArrayRef {
    let mut data_type = array.data_type().clone();
    if let DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _) =
        &mut data_type
    {
        Arc::make_mut(field).set_name("element");
    }
    make_array(array.to_data().into_builder().data_type(data_type).build().unwrap())
}

#[track_caller]
fn assert_same_columns(actual: &RecordBatch, expected: &RecordBatch) {
    assert_eq!(actual.num_columns(), expected.num_columns());
    for (actual, expected) in
        actual.columns().iter().zip(expected.columns().iter().map(rename_list_elements))
    {
        assert_eq!(actual.data_type(), expected.data_type());
        assert_eq!(actual, &expected);
    }
}

fn declare_columns(columns: impl IntoIterator<Item = Column>) -> Layout {
    Layout { columns: Some(columns.into_iter().collect()), ..create_layout("parquet") }
}

#[test]
fn binary_fields_keep_every_value_and_type() {
    let table = create_table();
    for flush_interval in [7, UNSPLIT] {
        let write = |out: &mut Output| out.write_record_batch(&table);
        let file = write_file(&create_layout("parquet"), flush_interval, write).unwrap();
        assert_same_columns(&read_table(file), &table);
    }
}

#[test]
fn text_fields_keep_every_value_alone_and_between_binary_fields() {
    let table = create_table();
    let write = |out: &mut Output| out.write_record_batch(&table);
    let source = write_file(&create_layout("parquet"), UNSPLIT, write).unwrap();
    let layout = declare_columns(table.schema().fields().iter().map(|it| Column::from_arrow(it)));
    for text_interval in [1, 3] {
        let file = write_file(&layout, UNSPLIT, |out| {
            scan_rows(&source, "parquet", Request::new(Shape::Any), UNSPLIT, |row| {
                match row.offset() % text_interval {
                    0 => out.row().fields(row.fields()).end(),
                    _ => out.row().copy(row, 0..4).copy(row, 4..row.len()).end(),
                }
            })
            .map(drop)
        });
        assert_same_columns(&read_table(file.unwrap()), &table);
    }
}

#[test]
fn a_record_batch_is_matched_by_name_and_converted_to_the_declared_types() {
    let words: DictionaryArray<Int8Type> = [Some("7"), None, Some("7")].into_iter().collect();
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![1, -2, 3]));
    let table = RecordBatch::try_from_iter([("a", numbers), ("b", Arc::new(words))]).unwrap();
    let layout =
        declare_columns([Column::new("b", Type::Int(64)), Column::new("a", Type::Float(64))]);
    let file = write_file(&layout, UNSPLIT, |out| out.write_record_batch(&table)).unwrap();
    let rows: Vec<(Option<i64>, f64)> = read_rows(&file, "parquet", UNSPLIT).unwrap();
    assert_eq!(rows, [(Some(7), 1.0), (None, -2.0), (Some(7), 3.0)]);

    let result =
        write_file(&declare_columns(["a".into()]), 1, |out| out.write_record_batch(&table));
    assert_error_contains(result, "has the columns a, b, but the output has a");
}

#[test]
fn json_that_does_not_fit_a_nested_type_is_an_error() {
    let point = Type::structure(vec![Column::new("x", Type::Int(8))]);
    for (data_type, text) in [
        (Type::List(&Type::Int(64)), "[1.5]"),
        (Type::List(&Type::Int(64)), "[1] 2"),
        (Type::List(&Type::Int(64)), "{}"),
        (point, r#"{"y":1}"#),
        (point, r#"{"x":1,"x":2}"#),
        (point, r#"{"x":128}"#),
        (point, "[1]"),
        (Type::map(Type::Date, Type::Text), r#"{"today":"a"}"#),
    ] {
        let field = Field { kind: Kind::Json, bytes: text.as_bytes() };
        let layout = declare_columns([Column::new("value", data_type)]);
        let result = write_file(&layout, 1, |out| out.row().field(field).end());
        assert_error_contains(result, "column \"value\"");
    }
}

#[test]
fn an_encoded_row_with_another_field_count_is_an_error() {
    let layout = declare_columns(["a", "b"].map(|name| Column::new(name, Type::Int(64))));
    for field_count in [1, 3] {
        let result = write_file(&layout, UNSPLIT, |out| {
            let mut piece = mr_core::Buffer::default();
            out.encoder().encode(vec![Field::text(b"1"); field_count], 0, &mut piece)?;
            (0..2).try_for_each(|_| out.write_encoded(&[&piece]))
        });
        assert_error_contains(result, &format!("a row has {field_count} fields"));
    }
}
