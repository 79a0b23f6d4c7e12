//! Logical types, encodings, memory layouts and nested paths.

use ::parquet::arrow::encode_arrow_schema;
use ::parquet::basic::{Compression, Encoding};
use ::parquet::data_type::{
    ByteArrayType, DataType as ParquetType, FixedLenByteArrayType, Int32Type, Int64Type, Int96,
    Int96Type,
};
use ::parquet::file::metadata::KeyValue;
use ::parquet::file::properties::WriterVersion;
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use arrow_array::builder::{Int64Builder, ListBuilder, MapBuilder, StringBuilder};
use arrow_array::{Array, Decimal128Array, StructArray};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use mr_core::Type;

use super::*;
use crate::driver::assert_contains;

/// Encodes one leaf column, which `declaration` gives in Parquet's schema syntax. `levels` has the
/// definition and the repetition levels.
fn encode_leaf<T: ParquetType>(
    declaration: &str,
    values: &[T::T],
    levels: [&[i16]; 2],
    properties: WriterPropertiesBuilder,
) -> Input {
    let schema = parse_message_type(&format!("message m {{ {declaration} }}")).unwrap();
    let mut file =
        SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let [definitions, repetitions] = levels.map(|it| Some(it).filter(|it| !it.is_empty()));
    column.typed::<T>().write_batch(values, definitions, repetitions).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    create_input(file.into_inner().unwrap())
}

fn encode_required<T: ParquetType>(declaration: &str, values: &[T::T]) -> Input {
    let declaration = format!("required {declaration};");
    encode_leaf::<T>(&declaration, values, [&[], &[]], WriterProperties::builder())
}

#[track_caller]
fn assert_column(input: &Input, data_type: Type, rows: &[&str]) {
    assert_eq!(input.open().unwrap().columns().unwrap()[0].data_type, data_type);
    assert_eq!(read_in_splits(input, rows.len() as u64).rows, rows);
}

#[test]
fn every_encoding_and_page_version_gives_the_same_rows() {
    let mut lists = ListBuilder::new(StringBuilder::new());
    let mut expected = Vec::new();
    for row in 0..23 {
        let elements: Vec<_> = (0..row % 4).map(|index| format!("e{}", row + index)).collect();
        lists.append_option((row % 5 > 0).then(|| elements.iter().map(Some)));
        let list =
            if row % 5 > 0 { serde_json::to_string(&elements).unwrap() } else { "∅".into() };
        expected.push(format!("{}|text {}|{list}", row * row - 50, row % 3));
    }
    let columns = [
        ("n", create_integers((0..23).map(|row| row * row - 50))),
        ("s", create_strings((0..23).map(|row| format!("text {}", row % 3)))),
        ("l", Arc::new(lists.finish()) as _),
    ];
    let encode_with = |integers, strings| {
        create_properties(10, 3)
            .set_dictionary_enabled(false)
            .set_column_encoding("n".into(), integers)
            .set_column_encoding("s".into(), strings)
    };
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        for properties in [
            create_properties(10, 3).set_compression(Compression::SNAPPY),
            create_properties(23, 2).set_dictionary_page_size_limit(20),
            encode_with(Encoding::PLAIN, Encoding::PLAIN).set_compression(Compression::LZ4),
            encode_with(Encoding::DELTA_BINARY_PACKED, Encoding::DELTA_BYTE_ARRAY),
            encode_with(Encoding::BYTE_STREAM_SPLIT, Encoding::DELTA_LENGTH_BYTE_ARRAY),
        ] {
            let input =
                create_input(encode_table(&columns, properties.set_writer_version(version)));
            let result = read_in_splits(&input, 23);
            assert_eq!((&result.rows, result.offsets), (&expected, (0..23).collect()));
        }
    }
}

#[test]
fn arrays_have_the_cheapest_layout_and_columns_the_logical_type() {
    let create_decimals = |precision| {
        Arc::new(
            Decimal128Array::from(vec![-150, 7]).with_data_type(DataType::Decimal128(precision, 2)),
        )
    };
    let columns = [
        ("codes", create_strings(["a", "a"])),
        ("views", create_strings(["b", "c"])),
        ("narrow", create_decimals(9) as _),
        ("wide", create_decimals(18) as _),
    ];
    let properties = create_properties(9, 9).set_column_dictionary_enabled("views".into(), false);
    let input = create_input(encode_table(&columns, properties));
    let batch = input.read_batch();
    let arrays = batch.get_arrow_columns().unwrap().iter();
    assert_eq!(
        arrays.map(|column| column.array().data_type().to_string()).collect::<Vec<_>>(),
        ["Dictionary(Int32, Utf8)", "Utf8View", "Decimal32(9, 2)", "Decimal64(18, 2)"]
    );
    for (column, (_, array)) in batch.columns().iter().zip(&columns) {
        assert_eq!(column.to_arrow().unwrap().data_type(), array.data_type());
    }
    assert_eq!(read_in_splits(&input, 2).rows, ["a|b|-1.50|-1.50", "a|c|0.07|0.07"]);
}

#[test]
fn int96_keeps_distant_years_and_nanoseconds() {
    let create_value = |days: u32, nanos: u32| Int96::from(vec![nanos, 0, 2_440_588 + days]);
    let (ordinary, precise, distant) =
        (create_value(1, 1000), create_value(0, 7), create_value(2_932_896, 0));
    let encode = |values: &[Int96]| encode_required::<Int96Type>("int96 t", values);
    let local = |digits| Type::Timestamp { digits, utc: false };
    assert_column(&encode(&[ordinary]), local(9), &["1970-01-02T00:00:00.000001000"]);
    assert_column(&encode(&[precise]), local(9), &["1970-01-01T00:00:00.000000007"]);
    assert_column(&encode(&[distant]), local(6), &["9999-12-31T00:00:00.000000"]);
    assert_contains(encode(&[distant, precise]).error(), r#"row 1, column "t": the INT96"#);

    let version = KeyValue::new("org.apache.spark.version".into(), "4.0.0".to_owned());
    let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![version]));
    assert_column(
        &encode_leaf::<Int96Type>(
            "required int96 t;",
            &[ordinary, distant],
            [&[], &[]],
            properties,
        ),
        Type::Timestamp { digits: 6, utc: true },
        &["1970-01-02T00:00:00.000001Z", "9999-12-31T00:00:00.000000Z"],
    );
}

#[test]
fn annotations_without_an_arrow_equivalent_keep_their_values() {
    let encode_time = |annotation| encode_required::<Int32Type>(annotation, &[1500]);
    let get_time = |utc| Type::Time { digits: 3, utc };
    assert_column(&encode_time("int32 t (TIME_MILLIS)"), get_time(true), &["00:00:01.500Z"]);
    assert_column(&encode_time("int32 t (TIME(MILLIS,true))"), get_time(true), &["00:00:01.500Z"]);
    assert_column(&encode_time("int32 t (TIME(MILLIS,false))"), get_time(false), &["00:00:01.500"]);
    for (annotation, data_type) in
        [("ENUM", Type::Text), ("JSON", Type::Json), ("BSON", Type::Bytes)]
    {
        let declaration = format!("binary b ({annotation})");
        assert_column(
            &encode_required::<ByteArrayType>(&declaration, &["1".into()]),
            data_type,
            &["1"],
        );
    }
    let decimal = encode_required::<ByteArrayType>("binary d (DECIMAL(4,2))", &[vec![255].into()]);
    assert_column(&decimal, Type::Decimal { precision: 4, scale: 2 }, &["-0.01"]);
    let encode_fixed = |len: usize, annotation, bytes: &[u8]| {
        let declaration = format!("fixed_len_byte_array({len}) f ({annotation})");
        encode_required::<FixedLenByteArrayType>(&declaration, &[bytes.to_vec().into()])
    };
    let interval = encode_fixed(12, "INTERVAL", [14, 3, 4005].map(u32::to_le_bytes).as_flattened());
    assert_column(&interval, Type::CalendarInterval, &["P1Y2M3DT4.005S"]);
    assert_column(&encode_fixed(2, "FLOAT16", &[0, 0xbe]), Type::Float(16), &["-1.5"]);
    let decimal = encode_fixed(3, "DECIMAL(6,1)", &[255, 255, 254]);
    assert_column(&decimal, Type::Decimal { precision: 6, scale: 1 }, &["-0.2"]);
    let uuid = "01010101-0101-0101-0101-010101010101";
    assert_column(&encode_fixed(16, "UUID", &[1; 16]), Type::Uuid, &[uuid]);
}

#[test]
fn a_timestamp_that_was_stored_in_another_unit_keeps_its_time_zone() {
    let get_type = |unit| DataType::Timestamp(unit, Some("Europe/Oslo".into()));
    let schema = Schema::new(vec![Field::new("t", get_type(TimeUnit::Second), false)]);
    let entry = KeyValue::new("ARROW:schema".into(), encode_arrow_schema(&schema));
    let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![entry]));
    let declaration = "required int64 t (TIMESTAMP(MILLIS,true));";
    let batch = encode_leaf::<Int64Type>(declaration, &[0], [&[], &[]], properties).read_batch();
    let field = batch.columns()[0].to_arrow().unwrap();
    assert_eq!(field.data_type(), &get_type(TimeUnit::Millisecond));
}

#[test]
fn legacy_lists_and_maps_without_values_are_lists() {
    for (declaration, definitions) in [
        ("repeated int32 a;", [1, 1, 0, 1]),
        ("required group a (LIST) { repeated int32 array; }", [1, 1, 0, 1]),
        (
            "optional group a (MAP) { repeated group key_value { required int32 key; } }",
            [2, 2, 1, 2],
        ),
    ] {
        let (levels, properties) = ([&definitions[..], &[0, 1, 0, 0]], create_properties(9, 1));
        let input = encode_leaf::<Int32Type>(declaration, &[1, 2, 3], levels, properties);
        assert_column(&input, Type::list(Type::Int(32)), &["[1,2]", "[]", "[3]"]);
    }
}

#[test]
fn text_that_is_not_utf8_is_read_unchanged() {
    let values = [b"ok".to_vec().into(), b"caf\xe9".to_vec().into()];
    let batch = encode_required::<ByteArrayType>("binary s (STRING)", &values).read_batch();
    assert_eq!(batch.row(1).field(0).bytes, b"caf\xe9");
}

#[test]
fn a_file_without_rows_has_its_columns() {
    let without_groups = encode_table(&[("n", create_integers([]))], create_properties(9, 9));
    assert_column(&create_input(without_groups), Type::Int(64), &[]);
    assert_column(&encode_required::<Int32Type>("int32 n", &[]), Type::Int(32), &[]);
}

fn create_struct(children: Vec<(&str, ArrayRef)>, is_valid: impl Fn(usize) -> bool) -> ArrayRef {
    let nulls = (0..children[0].1.len()).map(is_valid).collect();
    let describe = |(name, array): (&str, ArrayRef)| {
        (Field::new(name, array.data_type().clone(), array.null_count() > 0), array)
    };
    let (fields, arrays): (Vec<_>, Vec<_>) = children.into_iter().map(describe).unzip();
    Arc::new(StructArray::new(fields.into(), arrays, Some(nulls)))
}

#[test]
fn a_path_is_null_where_a_parent_is() {
    let mut labels = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
    for entries in [&[("a", 1), ("b", 2)][..], &[("b", 3)], &[("a", 4)], &[("a", 5), ("a", 6)]] {
        for &(key, value) in entries {
            labels.keys().append_value(key);
            labels.values().append_value(value);
        }
        labels.append(true).unwrap();
    }
    let geo = create_struct(vec![("country", create_strings(["NO", "PE", "", "IT"]))], |_| true);
    let children = vec![
        ("age", create_integers(0..4)),
        ("labels", Arc::new(labels.finish()) as _),
        ("geo", geo),
    ];
    let columns =
        [("id", create_integers(0..4)), ("user", create_struct(children, |row| row != 2))];
    let input = create_input(encode_table(&columns, create_properties(3, 1)));
    let input = input.columns(&["user.geo.country", "user.labels.a", "user.geo", "user.age"]);
    let expected = [
        r#"NO|1|{"country":"NO"}|0"#,
        r#"PE|∅|{"country":"PE"}|1"#,
        "∅|∅|∅|∅",
        r#"IT|6|{"country":"IT"}|3"#,
    ];
    assert_eq!(read_in_splits(&input, 4).rows, expected);
    let input = input.filter("user.age is null or user.labels.a > 5");
    assert_eq!(read_in_splits(&input, 4).rows, expected[2..]);
}

#[test]
fn a_path_reads_and_prefetches_only_its_leaf() {
    let text = create_strings((0..1000).map(|row| format!("{row:0200}")));
    let user = create_struct(vec![("text", text), ("age", create_integers(0..1000))], |_| true);
    let input = create_input(encode_table(&[("user", user)], create_properties(1000, 100)));
    let input = input.columns(&["user.age"]);
    let (row_count, read_len) = ObservedFile::measure_split(&input, 0..input.file.len);
    assert!(row_count == 1000 && read_len < 15_000, "{row_count} rows, {read_len} bytes");
    let file = ObservedFile { has_high_latency: true, ..ObservedFile::new(&input) };
    file.scan(&input, 0..input.file.len, |_| {}).unwrap();
    let mut prefetches = file.prefetches.lock().unwrap();
    prefetches.dedup();
    assert!(matches!(&prefetches[..], [it] if it.start > 200_000 && it.end - it.start > 8000));
}
