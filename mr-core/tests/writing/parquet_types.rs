//! The parts of a Parquet column's type that `Type` does not express.

use std::sync::Arc;

use ::parquet::arrow::ArrowWriter;
use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use ::parquet::basic::ConvertedType;
use ::parquet::file::properties::WriterProperties;
use arrow_array::builder::{
    BinaryBuilder, ListBuilder, MapBuilder, MapFieldNames, StringDictionaryBuilder,
};
use arrow_array::types::{Int8Type, Int32Type, IntervalDayTimeType};
use arrow_array::{ArrayRef, DictionaryArray, IntervalDayTimeArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use mr_core::{Column, SchemaUnion, Shape};

use super::*;

/// Encodes `array` with the `parquet` crate, in row groups of `group_rows`.
fn encode_column(array: &ArrayRef, group_rows: usize) -> Vec<u8> {
    let field = Field::new("v", array.data_type().clone(), true).with_dict_is_ordered(true);
    let schema = Arc::new(Schema::new(vec![field]));
    let table = RecordBatch::try_new(Arc::clone(&schema), vec![Arc::clone(array)]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows));
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties.build())).unwrap();
    writer.write(&table).unwrap();
    writer.into_inner().unwrap()
}

fn read_columns(file: &[u8]) -> Vec<Column> {
    let mut columns = Vec::new();
    let visit_row = |row: Row| {
        columns = row.columns().to_vec();
        Ok(())
    };
    scan_rows(file, "parquet", Request::new(Shape::Any), usize::MAX, visit_row).unwrap();
    columns
}

/// Copies `file` through binary fields and through text, and opens each copy with the crate.
fn copy_file(file: &[u8]) -> [ParquetRecordBatchReaderBuilder<Bytes>; 2] {
    let layout = Layout { columns: Some(read_columns(file)), ..create_layout("parquet") };
    [true, false].map(|is_binary| {
        let copy = write_file(&layout, usize::MAX, |out| {
            let copy_row = |row: Row| match is_binary {
                true => out.row().copy(row, 0..1).end(),
                false => out.row().fields(row.fields()).end(),
            };
            scan_rows(file, "parquet", Request::new(Shape::Any), usize::MAX, copy_row).map(drop)
        });
        ParquetRecordBatchReaderBuilder::try_new(Bytes::from(copy.unwrap())).unwrap()
    })
}

#[track_caller]
fn assert_copies_equal(array: ArrayRef) {
    for copy in copy_file(&encode_column(&array, 100)) {
        let table = copy.build().unwrap().next().unwrap().unwrap();
        assert_eq!(table.column(0), &array);
    }
}

#[test]
fn a_dictionary_inside_a_list_is_kept() {
    let element = Field::new_dictionary("element", DataType::Int32, DataType::Utf8, true);
    let mut lists =
        ListBuilder::new(StringDictionaryBuilder::<Int32Type>::new()).with_field(element);
    lists.append_value([Some("a"), None, Some("b"), Some("a")]);
    lists.append_null();
    assert_copies_equal(Arc::new(lists.finish()));
}

#[test]
fn binary_map_keys_are_kept() {
    let [entry, key, value] = ["key_value", "key", "value"].map(String::from);
    let names = MapFieldNames { entry, key, value };
    let mut maps = MapBuilder::new(Some(names), BinaryBuilder::new(), BinaryBuilder::new());
    for bytes in [&b"\xff\0"[..], b"[97]", b"a", b""] {
        maps.keys().append_value(bytes);
        maps.values().append_value(bytes);
    }
    maps.append(true).unwrap();
    assert_copies_equal(Arc::new(maps.finish()));
}

#[test]
fn an_interval_keeps_its_annotation_and_has_no_bounds() {
    let intervals = vec![Some(IntervalDayTimeType::make_value(3, 500)), None];
    let array: ArrayRef = Arc::new(IntervalDayTimeArray::from(intervals));
    for copy in copy_file(&encode_column(&array, 100)) {
        let chunk = copy.metadata().row_group(0).column(0);
        assert_eq!(chunk.column_descr().converted_type(), ConvertedType::INTERVAL);
        assert_eq!(chunk.statistics().and_then(|it| it.min_bytes_opt()), None);
    }
    assert_copies_equal(array);
}

#[test]
fn narrow_dictionary_indices_are_widened_for_several_row_groups_or_files() {
    let array: ArrayRef = Arc::new(DictionaryArray::<Int8Type>::from_iter(["b", "a"]));
    let wide_type = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    for (group_rows, expected) in [(2, array.data_type()), (1, &wide_type)] {
        for copy in copy_file(&encode_column(&array, group_rows)) {
            let field = copy.schema().field(0);
            assert_eq!((field.data_type(), field.dict_is_ordered()), (expected, Some(false)));
        }
    }
    let (mut union, columns) = (SchemaUnion::default(), read_columns(&encode_column(&array, 2)));
    for expected in [array.data_type(), &wide_type, &wide_type] {
        union.add_columns(&columns);
        assert_eq!(union.columns()[0].to_arrow().unwrap().data_type(), expected);
    }
}

#[test]
fn the_indices_of_a_polars_enum_are_not_widened() {
    let field = Field::new_dictionary("v", DataType::UInt8, DataType::Utf8, true)
        .with_metadata([("_PL_ENUM_VALUES2".to_owned(), "1;a".to_owned())]);
    let mut column = Column::from_arrow(&field);
    column.widen(&Column::from_arrow(&field));
    assert_eq!(column.to_arrow().unwrap(), field);
}
