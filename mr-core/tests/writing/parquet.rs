//! Parquet keeps types and values, and skipping never changes a result.

use std::sync::Arc;

use ::parquet::basic::Encoding;
use ::parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use ::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use mr_core::format::Filter;
use mr_core::{Column, Decimal, Field, Kind, Shape, Type};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

type TextValues = Vec<Option<String>>;

/// Writes a file of one column. Untyped values are numbers unless they start with a letter.
fn write_column(
    data_type: Type,
    values: &[Option<&str>],
    flush_interval: usize,
) -> Result<Vec<u8>> {
    let layout =
        Layout { columns: Some(vec![Column::new("v", data_type)]), ..create_layout("parquet") };
    write_file(&layout, flush_interval, |out| {
        values.iter().try_for_each(|value| {
            let is_text = value.is_some_and(|text| text.starts_with(char::is_alphabetic));
            let kind = if is_text { Kind::Text } else { Kind::Number };
            out.row()
                .field(value.map_or(Field::NULL, |it| Field { kind, bytes: it.as_bytes() }))
                .end()
        })
    })
}

/// Returns the first column's type and the values that pass `filter`.
fn read_filtered_column(
    bytes: &[u8],
    format: &str,
    filter: &str,
    split_size: usize,
) -> Result<(Type, TextValues, Counters)> {
    let mut request = Request::new(Shape::Any);
    if !filter.is_empty() {
        request.options.filter = filter.parse()?;
    }
    let (mut data_type, mut values) = (Type::Any, Vec::new());
    let counters = scan_rows(bytes, format, request, split_size, |row| {
        data_type = row.columns()[0].data_type;
        values.push(row.field(0).get().map(|text| String::from_utf8_lossy(text).into_owned()));
        Ok(())
    })?;
    Ok((data_type, values, counters))
}

const MICROS: Type = Type::Timestamp { digits: 6, utc: true };

/// Each type with values in its text form.
const TYPES: &[(Type, &[&str])] = &[
    (Type::Bool, &["true", "false"]),
    (Type::Int(8), &["-128", "127", "0"]),
    (Type::Int(64), &["-9223372036854775808", "9223372036854775807", "1", "2", "10"]),
    (Type::UInt(32), &["4294967295", "1", "2"]),
    (Type::UInt(64), &["18446744073709551615", "0", "2"]),
    (Type::Float(32), &["1.1", "NaN", "-inf", "2.0"]),
    (Type::Float(64), &["-0.0", "0.0", "NaN", "inf", "1e-300", "2.0"]),
    (Type::Decimal { precision: 5, scale: 2 }, &["-0.05", "999.99", "2.00"]),
    (
        Type::Decimal { precision: 38, scale: 1 },
        &["-9999999999999999999999999999999999999.9", "2.0", "12.8"],
    ),
    (Type::Text, &["", "é", "z", "10", "2"]),
    (Type::Json, &["{\"a\": [1]}", "[]"]),
    (Type::Uuid, &["ff345678-9abc-def0-1234-56789abcdef0", "00000000-0000-0000-0000-000000000001"]),
    (Type::Date, &["1969-12-31", "2024-02-29", "+5881580-07-10", "infinity", "-000001-01-01"]),
    (Type::Time { digits: 3, utc: false }, &["00:00:00.000", "23:59:59.999"]),
    (MICROS, &["1969-12-31T23:59:59.999999Z", "9999-12-31T00:00:00.000000Z"]),
    (Type::Timestamp { digits: 9, utc: false }, &["2024-01-01T00:00:00.000000001"]),
];

#[test]
fn types_and_values_are_kept() {
    for &(data_type, texts) in TYPES {
        let values: Vec<_> = texts.iter().flat_map(|&text| [Some(text), None]).collect();
        let bytes = write_column(data_type, &values, 3).unwrap();
        let (found, actual, _) = read_filtered_column(&bytes, "parquet", "", 100).unwrap();
        assert_eq!((found, actual.iter().map(Option::as_deref).collect()), (data_type, values));
    }
}

/// Reads one column as numbers and formats them, with `Some("?")` for what is not a number.
fn read_numbers(bytes: &[u8], name: &str, split_size: usize) -> TextValues {
    let (columns, numbers) = (Some(Vec::new()), vec![name.into()]);
    let (request, mut found) = (Request { columns, numbers, ..Request::new(Shape::Any) }, vec![]);
    let scanned = scan_rows(bytes, "parquet", request, split_size, |row| {
        let number = row.number(0).map_or(Some("?".into()), |it| it.map(|it| it.to_string()));
        assert!(row.integer(0).is_none_or(|integer| Some(integer.to_string()) == number));
        found.push(number);
        Ok(())
    });
    scanned.map(|_| found).unwrap()
}

#[test]
fn numbers_equal_their_parsed_text() {
    for &(data_type, texts) in TYPES {
        let values: Vec<_> = texts.iter().flat_map(|&text| [Some(text), None]).collect();
        let parse = |text: &str| text.parse().map_or("?".into(), |it: Decimal| it.to_string());
        let expected: TextValues = values.iter().map(|value| value.map(parse)).collect();
        assert_eq!(read_numbers(&write_column(data_type, &values, 3).unwrap(), "v", 100), expected);
    }
}

#[test]
fn a_value_that_its_type_cannot_hold_is_rejected() {
    for (data_type, text) in [
        (Type::Int(8), "128"),
        (Type::Int(64), "1.5"),
        (Type::UInt(64), "-1"),
        (Type::UInt(128), "340282366920938463463374607431768211455"),
        (Type::Float(32), "1e39"),
        (Type::Decimal { precision: 5, scale: 2 }, "0.001"),
        (Type::Decimal { precision: 5, scale: 2 }, "1000"),
        (Type::Date, "2023-02-29"),
        (MICROS, "2024-01-01T00:00:00.0000001Z"),
        (Type::Timestamp { digits: 6, utc: false }, "2024-01-01T00:00:00+01:00"),
    ] {
        assert_error_contains(write_column(data_type, &[Some(text)], 1), "column \"v\" is");
    }
}

#[test]
fn undeclared_columns_get_a_lossless_type() {
    let decimal = Type::Decimal { precision: 18, scale: 1 };
    for (values, data_type, expected) in [
        (["1", "-2"], Type::Int(64), ["1", "-2"]),
        (["1", "2.5e-7"], Type::Float(64), ["1.0", "2.5e-7"]),
        (["9007199254740993", "0.5"], decimal, ["9007199254740993.0", "0.5"]),
        (["9007199254740993", "1e300"], Type::Text, ["9007199254740993", "1e300"]),
        (["1.50", "a"], Type::Text, ["1.50", "a"]),
    ] {
        let bytes = write_column(Type::Any, &values.map(Some), 2).unwrap();
        let (found, actual, _) = read_filtered_column(&bytes, "parquet", "", UNSPLIT).unwrap();
        assert_eq!((found, actual), (data_type, expected.map(|it| Some(it.to_owned())).to_vec()));
    }
    let bytes = [vec![b'a'], vec![0xff]];
    assert_eq!(
        read_rows::<Vec<u8>>(&serialize_rows(&bytes, "parquet", 2), "parquet", UNSPLIT).unwrap(),
        bytes
    );
}

/// Numbers and their names with NULLs, in small pages, as the crate writes them; and a list.
fn write_with_parquet_crate(properties: WriterProperties, numbers: &[Option<i64>]) -> Vec<u8> {
    let schema = "message m { optional int64 n; repeated int64 list; required binary s (UTF8); }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let properties =
        properties.into_builder().set_write_batch_size(7).set_data_page_row_count_limit(21);
    let mut file =
        SerializedFileWriter::new(Vec::new(), schema, properties.build().into()).unwrap();
    for numbers in numbers.chunks(100) {
        let mut group = file.next_row_group().unwrap();
        let levels: Vec<i16> = numbers.iter().map(|it| it.is_some().into()).collect();
        let values: Vec<i64> = numbers.iter().flatten().copied().collect();
        for repeats in [None, Some(&vec![0; numbers.len()][..])] {
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<Int64Type>().write_batch(&values, Some(&levels), repeats).unwrap();
            column.close().unwrap();
        }
        let names: Vec<ByteArray> =
            numbers.iter().map(|it| format!("{it:?}").as_str().into()).collect();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&names, None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

#[derive(Debug, PartialEq, serde::Deserialize)]
struct NumberRow {
    s: String,
    n: Option<i64>,
}

fn generate_numbers() -> Vec<Option<i64>> {
    (0..250).map(|n| (n % 7 != 0 && !(120..170).contains(&n)).then_some(n / 3 - 9)).collect()
}

#[test]
fn every_encoding_reads_at_any_split_size() {
    let with = WriterProperties::builder;
    let plain = || with().set_dictionary_enabled(false);
    let expected: Vec<_> =
        generate_numbers().into_iter().map(|n| NumberRow { s: format!("{n:?}"), n }).collect();
    for properties in [
        with(),
        with().set_writer_version(WriterVersion::PARQUET_2_0),
        with().set_dictionary_page_size_limit(100),
        plain(),
        plain().set_writer_version(WriterVersion::PARQUET_2_0),
        plain().set_column_encoding("n".into(), Encoding::BYTE_STREAM_SPLIT),
        plain().set_column_encoding("s".into(), Encoding::DELTA_LENGTH_BYTE_ARRAY),
    ] {
        let bytes = write_with_parquet_crate(properties.build(), &generate_numbers());
        for split_size in [13, 700, UNSPLIT] {
            assert_eq!(read_rows::<NumberRow>(&bytes, "parquet", split_size).unwrap(), expected);
            let formatted = generate_numbers().into_iter().map(|n| n.map(|n| n.to_string()));
            assert_eq!(read_numbers(&bytes, "n", split_size), formatted.collect::<TextValues>());
        }
        let lists: Vec<(Option<i64>, Vec<i64>, String)> =
            read_rows(&bytes, "parquet", 700).unwrap();
        let to_tuple = |row: &NumberRow| (row.n, Vec::from_iter(row.n), row.s.clone());
        assert_eq!(lists, expected.iter().map(to_tuple).collect::<Vec<_>>());
    }
}

#[test]
fn missing_statistics_skip_nothing() {
    for (statistics, skipped) in [(EnabledStatistics::None, 0), (EnabledStatistics::Chunk, 2)] {
        let properties = WriterProperties::builder().set_statistics_enabled(statistics);
        let mut request =
            Request { columns: Some(vec!["s".into(); 2]), ..Request::new(Shape::Any) };
        request.options.filter = "n = 1".parse().unwrap();
        let mut rows: Vec<(String, String)> = Vec::new();
        let bytes = write_with_parquet_crate(properties.build(), &generate_numbers());
        let counters = scan_rows(&bytes, "parquet", request, 500, |row| {
            Record::from_row(row).map(|it| rows.push(it))
        });
        assert_eq!(counters.unwrap().get("input.row_groups_skipped"), skipped);
        assert_eq!(rows, vec![("Some(1)".to_owned(), "Some(1)".to_owned()); 3]);
    }
}

#[test]
fn a_narrow_filter_reads_little_of_a_sorted_file() {
    let bytes = serialize_rows(&(0..20_000).collect::<Vec<u32>>(), "parquet", 200);
    let (_, values, counters) =
        read_filtered_column(&bytes, "parquet", "\"1\" >= 9100 and \"1\" < 9300", 9000).unwrap();
    assert_eq!(values.len(), 200);
    assert_eq!(
        (counters.get("input.row_groups_read"), counters.get("input.row_groups_skipped")),
        (2, 98)
    );
    assert!((1..bytes.len() as u64 / 20).contains(&counters.get("input.bytes_read")));
}

#[test]
fn corruption_never_panics_and_truncation_is_an_error() {
    let bytes = write_with_parquet_crate(WriterProperties::new(), &generate_numbers()[..30]);
    for index in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[index] ^= [0x01, 0x7f, 0x80][index % 3];
        // Pages have no checksums here, so some flips are other values.
        assert!(
            read_rows::<NumberRow>(&flipped, "parquet", UNSPLIT)
                .map_or(true, |rows| rows.len() <= 30)
        );
        assert!(read_rows::<NumberRow>(&bytes[..index], "parquet", UNSPLIT).is_err());
    }
}

fn generate_typed_values() -> impl Strategy<Value = (Type, Vec<Option<&'static str>>, &'static str)>
{
    select(TYPES).prop_flat_map(|(data_type, texts)| {
        (Just(data_type), vec(prop::option::of(select(texts)), 1..9), select(texts))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(1000) })]

    /// The oracle evaluates the filter on the text of every value, without statistics.
    #[test]
    fn skipping_row_groups_never_changes_a_result(
        (data_type, values, literal) in generate_typed_values(),
        test in select(&["=", "!=", "<", "<=", ">", ">=", "is null", "is not null"][..]),
        as_number in any::<bool>(),
        group_rows in 1..4_usize,
    ) {
        let filter = match literal.parse::<f64>() {
            _ if test.ends_with("null") => format!("v {test}"),
            Ok(number) if as_number && number.is_finite() && data_type != Type::Text => format!("v {test} {literal}"),
            _ => format!("v {test} '{literal}'"),
        };
        let condition = filter.parse::<Filter>().unwrap().conditions()[0].for_types(|_| data_type).unwrap();
        let is_kept = |value: &&Option<&str>| {
            condition.evaluate(|_| value.map_or(Field::NULL, |it| Field::text(it.as_bytes()))).unwrap()
        };
        let expected: TextValues = values.iter().filter(is_kept).map(|it| it.map(String::from)).collect();
        let bytes = write_column(data_type, &values, group_rows).unwrap();
        prop_assert_eq!(read_filtered_column(&bytes, "parquet", &filter, UNSPLIT).unwrap().1, expected);
    }
}

#[test]
fn a_filter_compares_timestamps_as_instants() {
    let times =
        ["2027-01-01T00:00:00.000Z", "2027-01-01T09:30:00.000Z", "2027-01-02T00:00:00.000Z"];
    let bytes =
        write_column(Type::Timestamp { digits: 3, utc: true }, &times.map(Some), 1).unwrap();
    let count = |test| {
        read_filtered_column(&bytes, "parquet", &format!("v {test}"), 9000).map(|it| it.1.len())
    };
    for (test, expected_count) in [
        ("> '2027-01-01 09:30'", 1),
        ("= '2027-01-01'", 1),
        ("<= '2027-01-01T09:30:00Z'", 2),
        (">= '2027-01-01 09:30:00.0001'", 1),
    ] {
        assert_eq!(count(test).unwrap(), expected_count, "{test}");
    }
    assert_error_contains(count("> '01/02/2027'"), "holds dates or times");
}
