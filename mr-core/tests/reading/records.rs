//! Deserialization of rows into the input types of mappers.

use std::collections::BTreeMap;

use mr_core::{Batch, Decimal, ErrorKind, Record, Shape};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::driver::{Input, assert_contains};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Open,
    Closed,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Order<'a> {
    city: &'a str,
    #[serde(rename = "qty")]
    quantity: u8,
    price: Option<Decimal>,
    state: State,
    #[serde(default)]
    tags: Vec<u32>,
    paid: bool,
}

fn deserialize_rows<'a, T: Record<'a>>(batch: &'a Batch) -> Vec<T> {
    batch.rows().map(|row| T::from_row(row).unwrap()).collect()
}

#[track_caller]
fn get_error_message<'a, T: Record<'a>>(batch: &'a Batch, row: usize) -> String {
    let error = T::from_row(batch.row(row)).err().expect("the row should be rejected");
    assert_eq!(*error.kind(), ErrorKind::BadRecord);
    error.to_string()
}

#[test]
fn struct_deserializes_equally_from_csv_and_json() {
    let csv = "paid,QTY,city,x,price,state,tags\nTRUE, 7 ,\"\"\"Å\"\"\",,1.50,open,\"[1,2]\"\n0,8.0,,,,closed,\n";
    let json = r#"{"city":"\"\u00c5\"","qty":7,"price":1.50,"state":"open","tags":[1,2],"paid":true}
                  {"qty":"8","price":null,"state":"closed","paid":false}"#;
    let price = Some("1.50".parse().unwrap());
    let expected = [
        Order {
            city: "\"Å\"",
            quantity: 7,
            price,
            state: State::Open,
            tags: vec![1, 2],
            paid: true,
        },
        Order {
            city: "",
            quantity: 8,
            price: None,
            state: State::Closed,
            tags: vec![],
            paid: false,
        },
    ];
    for input in [Input::csv(csv), Input::jsonl(json)] {
        assert_eq!(deserialize_rows::<Order>(&input.read_batch_for::<Order>()), expected);
    }
}

#[test]
fn ambiguous_number_is_rejected_with_its_column_and_value() {
    #[derive(Deserialize)]
    struct Numbers {
        #[serde(rename = "n")]
        _integer: u8,
        #[serde(rename = "x")]
        _real: f64,
    }
    let batch =
        Input::csv("n;x\n1.000;1\n256;1\n;1\n1;1,5\n1;1 000\nNA;1\n").read_batch_for::<Numbers>();
    let expected = [
        r#"column "n": "1.000" is not a whole number"#,
        r#"column "n": "256" is not a whole number that fits u8"#,
        r#"column "n": is empty"#,
        r#"column "x": "1,5" is not a number such as -1234.5; if the comma is a decimal separator, set `ReadOptions::decimal_comma`"#,
        r#"column "x": "1 000" is not a number"#,
        "if it marks a missing value, set `ReadOptions::nulls` to `NA`",
    ];
    for (row, message) in expected.into_iter().enumerate() {
        assert_contains(get_error_message::<Numbers>(&batch, row), message);
    }
}

#[test]
fn invalid_utf8_affects_only_its_own_field() {
    let batch = Input::new("a", b"\xC3\xA5\n\xFF\n").read_batch_for::<&str>();
    assert_eq!(<&str>::from_row(batch.row(0)).unwrap(), "å");
    assert_contains(get_error_message::<&str>(&batch, 1), "not UTF-8");
    assert_eq!(deserialize_rows::<&[u8]>(&batch), ["å".as_bytes(), b"\xFF"]);
    assert_eq!(deserialize_rows::<Vec<u8>>(&batch)[1], b"\xFF");
    // The line is valid UTF-8, but the delimiter splits a multi-byte character.
    let split_character = Input::csv(b"a\xC3\xA5b\n")
        .with_options(|o| (o.delimiter, o.no_header) = (Some(0xA5), true));
    assert_contains(
        get_error_message::<(&str, &str)>(&split_character.read_batch(), 0),
        "not UTF-8",
    );
}

#[test]
fn shape_describes_the_required_columns() {
    let lines =
        [<&str>::shape(), String::shape(), <&[u8]>::shape(), Vec::<u8>::shape(), u64::shape()];
    assert_eq!(lines, [Shape::Line; 5]);
    assert_eq!([<(u8, u8)>::shape(), Vec::<String>::shape()], [Shape::Any; 2]);
    assert_eq!(Order::shape(), Shape::Named(&["city", "qty", "price", "state", "tags", "paid"]));
}

#[test]
fn tuples_are_matched_by_position() {
    let batch = Input::csv("a,b\nx,1\n").read_batch();
    assert_eq!(deserialize_rows::<(&str, u8)>(&batch), [("x", 1)]);
    assert_contains(get_error_message::<(&str,)>(&batch, 0), "2 fields, but the job takes 1");
}

#[derive(Debug, PartialEq, Deserialize)]
struct Point {
    x: u8,
    #[serde(default)]
    y: u8,
}

#[test]
fn tuple_elements_span_the_columns_of_nested_tuples_and_structs() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Edge(u8, Point);
    let batch = Input::csv("id,x,y\n1,2,3\n").read_batch();
    let point = || Point { x: 2, y: 3 };
    assert_eq!(deserialize_rows::<((u8, &str), u8)>(&batch), [((1, "2"), 3)]);
    assert_eq!(deserialize_rows::<((), (u8, ([u8; 2],)))>(&batch), [((), (1, ([2, 3],)))]);
    assert_eq!(deserialize_rows::<(u8, Point)>(&batch), [(1, point())]);
    assert_eq!(deserialize_rows::<(Edge,)>(&batch), [(Edge(1, point()),)]);
    // Reordered columns, columns without the struct's names, and a nested value.
    for csv in ["id,Y,x\n1,3,2\n", "a,b,c\n1,2,3\n", "id,p\n1,\"{\"\"x\"\":2,\"\"y\"\":3}\"\n"] {
        assert_eq!(deserialize_rows::<(u8, Point)>(&Input::csv(csv).read_batch()), [(1, point())]);
    }
    let batch = Input::csv("id,x,y\n1,2,\n").read_batch();
    assert_eq!(deserialize_rows::<(u8, Point)>(&batch), [(1, Point { x: 2, y: 0 })]);
}

#[test]
fn flattened_element_with_one_field_is_not_read_as_json() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Note<'a> {
        text: Option<&'a str>,
    }
    let batch = Input::csv("id,text\n1,{}\n").read_batch();
    assert_eq!(deserialize_rows::<((u8,), Note)>(&batch), [((1,), Note { text: Some("{}") })]);
}

#[test]
fn flattened_tuple_must_take_every_column() {
    let batch = Input::csv("id,x,y,z\n1,2,3,4\n").read_batch();
    for (message, expected) in [
        (get_error_message::<(u8, Point)>(&batch, 0), "4 fields, but the job takes 3"),
        (get_error_message::<(u8, [u8; 4])>(&batch, 0), "4 fields, but the job takes 5"),
        (get_error_message::<(Point, [u8; 2])>(&batch, 0), "missing field `x`"),
        (get_error_message::<(u8, (u8, u8, bool))>(&batch, 0), r#"column "z""#),
    ] {
        assert_contains(message, expected);
    }
}

#[test]
fn fields_are_matched_by_name_or_alias_in_any_order() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Aliased {
        #[serde(alias = "town")]
        city: String,
        zip: u32,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Pair {
        a: u8,
        b: u8,
    }
    for input in [Input::csv("zip,Town\n150,Oslo\n"), Input::jsonl(r#"{"zip":150,"town":"Oslo"}"#)]
    {
        let batch = input.read_batch_for::<Aliased>();
        assert_eq!(
            deserialize_rows::<Aliased>(&batch),
            [Aliased { city: "Oslo".into(), zip: 150 }]
        );
    }
    assert_eq!(
        deserialize_rows::<Pair>(&Input::csv("b,a\n2,1\n").read_batch()),
        [Pair { a: 1, b: 2 }]
    );
}

#[test]
fn maps_receive_every_field() {
    #[derive(Deserialize)]
    struct Flattened {
        id: u32,
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
    let batch = Input::csv("id,zip,note\n1,0042,\n").read_batch_for::<Flattened>();
    let record = deserialize_rows::<Flattened>(&batch).remove(0);
    assert_eq!((record.id, json!(record.rest)), (1, json!({"zip": "0042", "note": null})));
    let batch = Input::jsonl("{\"a\":[1]}\n{\"b\":2.5}\n").read_batch_for::<Value>();
    assert_eq!(deserialize_rows::<Value>(&batch), [json!({"a": [1]}), json!({"b": 2.5})]);
    let batch = Input::jsonl(r#"{"a":[1],"b":-2,"c":true}"#).read_batch();
    assert_eq!(deserialize_rows::<Value>(&batch), [json!({"a": [1], "b": -2, "c": true})]);
}
