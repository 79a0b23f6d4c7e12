//! Record files round-trip exactly, and corruption is an error.

use std::collections::BTreeMap;
use std::fmt::Debug;

use mr_core::Decimal;
use serde::{Deserialize, Serialize};

use super::*;

/// Compares by `Debug` output, in which NaN equals NaN and -0 differs from 0.
#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned + Debug>(rows: &[T]) {
    let decoded: Vec<T> =
        read_rows(&serialize_rows(rows, "records", 2), "records", UNSPLIT).unwrap();
    assert_eq!(format!("{decoded:?}"), format!("{rows:?}"));
}

#[derive(Debug, Serialize, Deserialize)]
enum Shape {
    Empty,
    Circle(f64),
    Line(u8, u8),
    Named { name: Option<String> },
}

#[derive(Debug, Serialize, Deserialize)]
struct AllTypes {
    text: Option<String>,
    bytes: Vec<u8>,
    floats: (f32, f64),
    float: f64,
    wide: u128,
    letter: char,
    sum: Decimal,
    shape: Shape,
    nested: BTreeMap<u8, Vec<Option<i128>>>,
    unit: (),
}

#[test]
fn rows_round_trip_exactly() {
    let row = |text: Option<&str>, float, shape| AllTypes {
        text: text.map(String::from),
        bytes: (0..=255).collect(),
        floats: (0.1, 2.638_344_616_030_823e-256),
        float,
        wide: u128::MAX,
        letter: '\0',
        sum: "-0.10".parse().unwrap(),
        shape,
        nested: [(1, vec![None, Some(i128::MIN)])].into(),
        unit: (),
    };
    assert_round_trip(&[
        row(None, f64::NAN, Shape::Empty),
        row(Some(""), -0.0, Shape::Circle(5e-324)),
        row(Some("null"), f64::NEG_INFINITY, Shape::Line(1, 2)),
        row(Some(" a\r\n"), f64::MAX, Shape::Named { name: None }),
    ]);
    assert_round_trip(&[None, Some(String::new())]);
    assert_round_trip(&[String::new(), "a\nb\r".into(), "\u{feff}".repeat(100_000)]);
    assert_round_trip(&[i64::MIN, 0]);
    assert_round_trip(&[(None,), (Some(String::new()),)]);
    assert_round_trip(&[vec![0xff_u8], vec![]]);
    assert_round_trip(&[Shape::Line(1, 2), Shape::Empty]);
    assert_round_trip(&[("a".to_owned(), vec![1.5], true)]);
    assert_round_trip(&[BTreeMap::from([("a".to_owned(), 1)])]);
    assert_round_trip(&[serde_json::json!({"a": "1", "b": [null], "c": null, "d": 1.0})]);
}

#[test]
fn fields_are_found_by_name_and_checked() {
    #[derive(Serialize)]
    struct Written {
        id: u64,
        name: &'static str,
        rank: f64,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Reordered {
        rank: f64,
        id: u64,
    }
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Missing {
        score: f64,
    }
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Mistyped {
        rank: u64,
    }
    let bytes = serialize_rows(&[Written { id: 1, name: "a", rank: 0.5 }], "records", 1);
    assert_eq!(
        read_rows::<Reordered>(&bytes, "records", UNSPLIT).unwrap(),
        [Reordered { rank: 0.5, id: 1 }]
    );
    assert_error_contains(read_rows::<Missing>(&bytes, "records", UNSPLIT), "score");
    assert_error_contains(read_rows::<Mistyped>(&bytes, "records", UNSPLIT), "rank");
}

#[test]
fn every_split_size_gives_every_row_once_even_if_rows_are_record_files() {
    let inner = serialize_rows(&[(9, vec![9_u8])], "records", 1);
    let rows = [(1, vec![]), (2, inner), (3, vec![1]), (4, vec![2]), (5, vec![3])];
    let bytes = serialize_rows(&rows, "records", 2);
    for split_size in 1..=bytes.len() {
        assert_eq!(read_rows::<(u8, Vec<u8>)>(&bytes, "records", split_size).unwrap(), rows);
    }
    let numbers: Vec<u32> = (0..100_000).collect();
    assert_eq!(
        read_rows::<u32>(&serialize_rows(&numbers, "records", 50_000), "records", 150_001).unwrap(),
        numbers
    );
}

#[test]
fn any_corruption_is_an_error() {
    let bytes = serialize_rows(&[1, 2, 3], "records", 1);
    for (index, split_size) in (0..bytes.len()).flat_map(|index| [(index, UNSPLIT), (index, 40)]) {
        let mut flipped = bytes.clone();
        flipped[index] ^= 0x40;
        assert_error_contains(read_rows::<u8>(&flipped, "records", split_size), "record file");
        assert_error_contains(
            read_rows::<u8>(&bytes[..index], "records", split_size),
            "record file",
        );
    }
    assert_error_contains(read_rows::<u8>(&bytes.repeat(2), "records", 40), "past its end");
    let request = Request { record_limit: 100_000, ..Request::new(mr_core::Shape::Any) };
    let long = serialize_rows(&["a".repeat(100_000)], "records", 1);
    assert_error_contains(
        scan_rows(&long, "records", request, UNSPLIT, |_| Ok(())),
        "record limit",
    );
}
