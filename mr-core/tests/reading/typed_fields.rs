//! Serde types are read from Parquet columns without loss.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow_array::builder::{Int64Builder, MapBuilder, StringBuilder};
use arrow_array::types::Int32Type;
use arrow_array::*;
use mr_core::{Batch, Decimal, Record};
use parquet::arrow::ArrowWriter;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::driver::{Input, assert_contains};

fn create_input(columns: Vec<(&str, ArrayRef)>) -> Input {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    Input::new("data.parquet", writer.into_inner().unwrap())
}

fn read_records<'a, T: Record<'a>>(batch: &'a Batch) -> Vec<T> {
    batch.rows().map(|row| T::from_row(row).unwrap()).collect()
}

#[derive(Deserialize)]
struct Single<T> {
    v: T,
}

/// Reads the first value of the column `v`.
fn read_first<T: DeserializeOwned>(input: Input) -> Result<T, String> {
    let batch = input.read_batch_for::<Single<T>>();
    Single::from_row(batch.row(0)).map(|it| it.v).map_err(|error| error.to_string())
}

fn read_as<T: DeserializeOwned>(array: impl Array + 'static) -> Result<T, String> {
    read_first(create_input(vec![("v", Arc::new(array))]))
}

fn create_decimals(mantissa: i128, precision: u8, scale: i8) -> Decimal128Array {
    Decimal128Array::from(vec![mantissa]).with_precision_and_scale(precision, scale).unwrap()
}

#[test]
fn a_struct_borrows_from_arrow_columns_and_converts_other_types() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Order<'a> {
        id: &'a str,
        count: u64,
        name: Option<&'a str>,
        body: &'a [u8],
        #[serde(default)]
        weight: f64,
    }
    let input = create_input(vec![
        ("weight", Arc::new(Float32Array::from(vec![Some(0.1), None]))),
        ("id", Arc::new(Int64Array::from(vec![-7, 8]))),
        ("count", Arc::new(StringArray::from(vec!["12", "18446744073709551615"]))),
        ("name", Arc::new(DictionaryArray::<Int32Type>::from_iter([Some("é"), None]))),
        ("body", Arc::new(BinaryArray::from_vec(vec![b"\xFF", b""]))),
    ]);
    let batch = input.read_batch_for::<Order>();
    assert!(batch.get_arrow_columns().is_some());
    let expected = [
        Order { id: "-7", count: 12, name: Some("é"), body: b"\xFF", weight: 0.1 },
        Order { id: "8", count: u64::MAX, name: None, body: b"", weight: 0.0 },
    ];
    assert_eq!(read_records::<Order>(&batch), expected);
}

#[test]
fn integers_are_range_checked() {
    assert_eq!(read_as(UInt64Array::from(vec![u64::MAX])), Ok(u64::MAX));
    assert_eq!(read_as(create_decimals(12_000, 9, 3)), Ok(12));
    assert_eq!(read_as(Float64Array::from(vec![1e16])), Ok(10_u64.pow(16)));
    for error in [
        read_as::<i64>(UInt64Array::from(vec![u64::MAX])).unwrap_err(),
        read_as::<u8>(Int32Array::from(vec![256])).unwrap_err(),
        read_as::<i64>(create_decimals(125, 9, 1)).unwrap_err(),
        read_as::<i64>(Date32Array::from(vec![1])).unwrap_err(),
    ] {
        assert_contains(error, "is not a whole number that fits");
    }
    assert_contains(read_as::<i64>(Int64Array::from(vec![None])).unwrap_err(), "is empty");
}

#[test]
fn decimals_are_exact() {
    const TEXT: &str = "12345678901234567.89";
    let create_array = || create_decimals(1_234_567_890_123_456_789, 20, 2);
    assert_eq!(read_as::<rust_decimal::Decimal>(create_array()).unwrap().to_string(), TEXT);
    assert_eq!(read_as::<Decimal>(create_array()).unwrap().to_string(), TEXT);
    assert_eq!(read_as(create_array()), Ok(json!(TEXT)));
    assert_eq!(read_as(create_array()), Ok(TEXT.parse::<f64>().unwrap()));
    assert_eq!(read_as(create_decimals(110, 9, 2)), Ok(json!(1.1)));
    assert_eq!(read_as(create_decimals(-30, 9, 2)), Ok(-0.3));

    let from_json = read_first(Input::jsonl(format!("{{\"v\":{TEXT}}}\n")));
    assert_eq!(from_json, Ok(TEXT.parse::<rust_decimal::Decimal>().unwrap()));
    let too_long = create_decimals(10_i128.pow(35) + 1, 38, 20);
    assert_contains(read_as::<rust_decimal::Decimal>(too_long).unwrap_err(), "28 digits");
}

#[test]
fn temporal_columns_are_read_as_chrono_jiff_and_std_types() {
    const MICROS: i64 = 1_700_000_000_000_001;
    let create_local = || TimestampMicrosecondArray::from(vec![MICROS]);
    let create_instants = || create_local().with_timezone("UTC");
    let expected = chrono::DateTime::from_timestamp_micros(MICROS).unwrap();
    assert_eq!(read_as(create_instants()), Ok(expected));
    assert_eq!(read_as(create_local()), Ok(expected.naive_utc()));
    assert_eq!(read_as(create_instants()), Ok(SystemTime::from(expected)));
    let expected = jiff::Timestamp::from_microsecond(MICROS).unwrap();
    assert_eq!(read_as(create_instants()), Ok(expected));
    assert_eq!(
        read_as(create_instants()),
        Ok(jiff::ZonedDateTime::new(expected, jiff::tz::TimeZone::UTC))
    );
    assert_eq!(read_as(Date32Array::from(vec![-1])), Ok(jiff::civil::date(1969, 12, 31)));
    let expected = chrono::NaiveTime::from_hms_milli_opt(0, 1, 1, 500).unwrap();
    assert_eq!(read_as(Time32MillisecondArray::from(vec![61_500])), Ok(expected));

    let create_durations = |millis| DurationMillisecondArray::from(vec![millis]);
    assert_eq!(read_as(create_durations(1500)), Ok(Duration::from_millis(1500)));
    assert_eq!(read_as(create_durations(1500)), Ok(1500));
    assert_eq!(read_as(create_durations(-1500)), Ok(chrono::TimeDelta::milliseconds(-1500)));
    assert_eq!(read_as(create_durations(-1500)), Ok(jiff::SignedDuration::from_millis(-1500)));
    assert!(read_as::<Duration>(create_durations(-1500)).is_err());
    assert_eq!(read_first(Input::csv("v,w\nPT1.5S,1\n")), Ok(Duration::from_millis(1500)));
}

/// Asserts that each value of `array` is read as `T` and as `Option<T>` with the result that a
/// newtype has, which goes through `T::deserialize`.
fn assert_equals_deserialized<T: DeserializeOwned + Debug>(array: impl Array + 'static) {
    #[derive(Deserialize)]
    struct Newtype<T>(T);

    fn compare_rows<T: DeserializeOwned + Debug>(batch: &Batch) {
        for row in batch.rows() {
            let actual = Single::<T>::from_row(row).map(|it| it.v).ok();
            let expected = Single::<Newtype<T>>::from_row(row).map(|it| it.v.0).ok();
            assert_eq!(format!("{actual:?}"), format!("{expected:?}"), "{row:?}");
        }
    }
    let batch = create_input(vec![("v", Arc::new(array))]).read_batch_for::<Single<T>>();
    compare_rows::<T>(&batch);
    compare_rows::<Option<T>>(&batch);
}

#[test]
fn directly_converted_fields_equal_deserialized_ones() {
    let integers = [0, -1, 1250, -86_400_001, 1 << 32, -(1 << 53) - 1, i64::MAX, i64::MIN];
    let integers = || integers.into_iter().map(Some).chain([None]);
    for (precision, scale) in [(20, 0), (20, 2), (38, 28), (38, 29)] {
        let decimals = Decimal128Array::from_iter(integers().map(|it| it.map(i128::from)));
        let decimals = decimals.with_precision_and_scale(precision, scale).unwrap();
        assert_equals_deserialized::<rust_decimal::Decimal>(decimals.clone());
        assert_equals_deserialized::<Decimal>(decimals);
    }
    assert_equals_deserialized::<rust_decimal::Decimal>(Int64Array::from_iter(integers()));
    assert_equals_deserialized::<u32>(Int64Array::from_iter(integers()));
    assert_equals_deserialized::<i64>(UInt64Array::from(vec![0, u64::MAX]));
    assert_equals_deserialized::<String>(StringArray::from(vec![Some("é"), Some(""), None]));

    let days = Date32Array::from(vec![Some(0), Some(-719_162), Some(i32::MAX), None]);
    assert_equals_deserialized::<chrono::NaiveDate>(days.clone());
    assert_equals_deserialized::<jiff::civil::Date>(days);
    let local = TimestampNanosecondArray::from_iter(integers());
    for timestamps in [local.clone(), local.with_timezone("UTC")] {
        assert_equals_deserialized::<chrono::NaiveDateTime>(timestamps.clone());
        assert_equals_deserialized::<chrono::DateTime<chrono::Utc>>(timestamps.clone());
        assert_equals_deserialized::<jiff::civil::DateTime>(timestamps.clone());
        assert_equals_deserialized::<jiff::Timestamp>(timestamps);
    }
}

#[test]
fn reading_ahead_stops_at_the_first_row_that_needs_the_general_deserializer() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Item<'a> {
        #[serde(default)]
        id: u32,
        name: Option<&'a str>,
    }
    /// Ignores the errors of its content.
    struct Lenient;

    impl<'de> Deserialize<'de> for Lenient {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            _ = Item::deserialize(deserializer);
            Ok(Self)
        }
    }
    let input = create_input(vec![
        ("id", Arc::new(Int64Array::from(vec![Some(1), Some(2), None, Some(4)]))),
        ("name", Arc::new(StringArray::from(vec![Some("a"), None, Some("c"), Some("d")]))),
    ]);
    let batch = input.read_batch_for::<Item>();
    let expected = read_records::<Item>(&batch);
    assert_eq!(Item::read_ahead(&batch, 0), expected[..2]);
    assert_eq!(Item::read_ahead(&batch, 2), []);
    assert_eq!(Item::read_ahead(&batch, 3), expected[3..]);
    assert_eq!(Lenient::read_ahead(&batch, 0).len(), 2);
}

#[test]
fn lists_and_maps_are_read_as_collections() {
    let create_lists =
        || ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]);
    assert_eq!(read_as(create_lists()), Ok(vec![Some(1), None]));
    assert_eq!(read_as(create_lists()), Ok((1.0, None::<u8>)));
    assert_eq!(read_as(create_lists()), Ok(json!([1, null])));
    assert_eq!(read_as::<Box<RawValue>>(create_lists()).unwrap().get(), "[1,null]");
    assert_contains(read_as::<Vec<u8>>(create_lists()).unwrap_err(), "is empty");
    assert_contains(read_as::<(u8,)>(create_lists()).unwrap_err(), "invalid length 2");

    let mut builder = MapBuilder::new(None, Int64Builder::new(), StringBuilder::new());
    builder.keys().append_value(-5);
    builder.values().append_value("a");
    builder.append(true).unwrap();
    let maps = builder.finish();
    assert_eq!(read_as(maps.clone()), Ok(HashMap::from([(-5, 'a')])));
    assert_eq!(read_as(maps.clone()), Ok(vec![(-5, 'a')]));
    assert_eq!(read_as(maps), Ok(json!({"-5": "a"})));
    assert_eq!(read_as(StringArray::from(vec![r#"{"a":1}"#])), Ok(BTreeMap::from([('a', 1)])));
}

#[test]
fn structs_are_read_as_structs_and_enums() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Address<'a> {
        #[serde(default)]
        zip: u32,
        city: &'a str,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct WithMissingField {
        #[serde(default)]
        zip: u32,
        street: Option<String>,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Location {
        City(String),
        Zip(u32),
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "city")]
    enum Tagged {
        Oslo { zip: Option<u32> },
    }
    let structs = StructArray::try_from(vec![
        ("city", Arc::new(StringArray::from(vec!["Oslo"])) as ArrayRef),
        ("zip", Arc::new(Int32Array::from(vec![None]))),
    ]);
    let structs = structs.unwrap();
    let batch = create_input(vec![("v", Arc::new(structs.clone()))]).read_batch_for::<(Address,)>();
    assert_eq!(read_records::<(Address,)>(&batch), [(Address { zip: 0, city: "Oslo" },)]);
    assert_eq!(read_as(structs.clone()), Ok(WithMissingField { zip: 0, street: None }));
    assert_eq!(read_as(structs.clone()), Ok(Location::City("Oslo".into())));
    assert_eq!(read_as(structs.clone()), Ok(Tagged::Oslo { zip: None }));
    assert_eq!(read_as::<Value>(structs), Ok(json!({"city": "Oslo", "zip": null})));
}

#[test]
fn a_field_is_read_as_raw_json() {
    for json in [r#"{"b": 1.50, "a": []}"#, r#""a\"b""#, "1.50", "null"] {
        let raw = read_first::<Box<RawValue>>(Input::jsonl(format!("{{\"v\":{json}}}\n")));
        assert_eq!(raw.unwrap().get(), json);
    }
}

#[test]
fn decimals_in_nested_json_are_exact() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    enum Price {
        Each(Option<rust_decimal::Decimal>),
        Total { sum: Decimal, note: Box<RawValue> },
    }
    let line =
        r#"{"v":[{"Each":12345678901234567.89},{"Each":null},{"Total":{"sum":1.50,"note":1}}]}"#;
    let prices = read_first::<Vec<Price>>(Input::jsonl(format!("{line}\n"))).unwrap();
    let expected =
        "[Each(Some(12345678901234567.89)), Each(None), Total { sum: 1.50, note: RawValue(1) }]";
    assert_eq!(format!("{prices:?}"), expected);
}

#[derive(Debug, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    inner: T,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type")]
enum Tagged<T> {
    Sale { v: T },
}

/// Reads the JSON `value` under `flatten`, and under `tag` as a record and as a field.
fn read_buffered<T: DeserializeOwned>(value: &str) -> [Result<T, String>; 3] {
    fn read_record<T: DeserializeOwned>(line: &str) -> Result<T, String> {
        let batch = Input::jsonl(format!("{line}\n")).read_batch_for::<T>();
        T::from_row(batch.row(0)).map_err(|error| error.to_string())
    }
    let record = format!(r#"{{"v":{value},"type":"Sale"}}"#);
    let get_value = |Tagged::Sale { v }| v;
    [
        read_record::<Flattened<Single<T>>>(&record).map(|it| it.inner.v),
        read_record(&record).map(get_value),
        read_first(Input::jsonl(format!("{{\"v\":{record}}}\n"))).map(get_value),
    ]
}

#[test]
fn a_decimal_under_flatten_or_tag_is_exact_or_an_error() {
    use rust_decimal::Decimal as Exact;
    for text in ["12345678901234567.89", "0.10000000000000001", "18446744073709551617", "1.5"] {
        let (decimal, float) = (text.parse::<Exact>().unwrap(), text.parse::<f64>().unwrap());
        assert_eq!(read_buffered(text), [(); 3].map(|()| Ok(decimal)));
        assert_eq!(read_buffered(text), [(); 3].map(|()| Ok(float)));
        assert_eq!(read_buffered::<Value>(text), [(); 3].map(|()| Ok(json!(float))));
        let nested = format!("[[{text}],0.25]");
        assert_eq!(read_buffered(&nested), [(); 3].map(|()| Ok((vec![Some(decimal)], 0.25))));
    }
    let long = "0.123456789012345678901234567891";
    let quoted = format!("\"{long}\"");
    assert_eq!(read_buffered::<String>(&quoted), [(); 3].map(|()| Ok(long.to_owned())));
    for result in [long, &quoted, "1e-30"].into_iter().flat_map(read_buffered::<Exact>) {
        assert_contains(result.unwrap_err(), "28 digits");
    }
    for result in read_buffered::<(Exact, f64)>("[0.10000000000000001,0.10000000000000001]") {
        assert_contains(result.unwrap_err(), "without rounding");
    }
    let deep = format!("{}1e-30{}", "[".repeat(200), "]".repeat(200));
    let csv = format!("v,n\n\"[{{\"\"type\"\":\"\"Sale\"\",\"\"v\"\":{deep}}}]\",1\n");
    assert_contains(
        read_first::<Vec<Tagged<Value>>>(Input::csv(csv)).unwrap_err(),
        "recursion limit",
    );

    let decimals = create_decimals(10_i128.pow(30) + 1, 38, 30);
    for input in [Input::csv(format!("v\n{long}\n")), create_input(vec![("v", Arc::new(decimals))])]
    {
        let batch = input.read_batch_for::<Flattened<Single<Exact>>>();
        assert!(Flattened::<Single<Exact>>::from_row(batch.row(0)).is_err());
    }
}
