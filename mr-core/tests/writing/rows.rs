//! The encoding of rows in the text formats.

use std::collections::{BTreeMap, HashMap};

use mr_core::{Buffer, Decimal, Field, Kind};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Serialize;

use super::*;

fn write_text(format: &str, write: impl FnOnce(&mut Output) -> Result) -> String {
    String::from_utf8(write_file(&create_layout(format), 1000, write).unwrap()).unwrap()
}

/// Returns the file of `row`, after checking that a second row, which takes the fast path, is equal.
fn write_twice(format: &str, row: &impl Serialize) -> String {
    let both = write_text(format, |out| out.write(row).and_then(|()| out.write(row)));
    let once = write_text(format, |out| out.write(row));
    assert!(once.ends_with(&both[once.len()..]) && both.len() > once.len(), "{both}");
    once
}

#[derive(Serialize)]
struct Point {
    x: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    y: Option<f64>,
}

#[test]
fn values_are_flattened_into_columns() {
    let point = Point { x: -1, y: Some(0.1) };
    assert_eq!(write_twice("lines", &(&b"a,b"[..], 3_u64)), "a,b\t3\n");
    assert_eq!(write_twice("lines", &b"owned".to_vec()), "owned\n");
    assert_eq!(
        write_twice("csv", &(("a", ()), ('b', (true, u128::MAX)))),
        format!("a,b,true,{}\n", u128::MAX)
    );
    assert_eq!(write_twice("csv", &("key", &point)), "1,x,y\nkey,-1,0.1\n");
    assert_eq!(write_twice("csv", &Point { x: 1, y: None }), "x,y\n1,\n");
    assert_eq!(write_twice("csv", &vec!["a", "b"]), "a,b\n");
    assert_eq!(write_twice("csv", &(1, vec![&point])), "1,\"[{\"\"x\"\":-1,\"\"y\"\":0.1}]\"\n");
    assert_eq!(write_twice("csv", &None::<u8>), "\"\"\n");
    assert_eq!(write_twice("csv", &(None::<u8>, "")), "\"\",\n");
    assert_eq!(write_twice("tsv", &("  ", " ")), "\"  \"\t \n");
    assert_eq!(write_twice("csv", &("", " a")), ", a\n");
    assert_eq!(write_twice("lines", &""), "\n");
}

#[test]
fn serde_and_field_writers_agree_at_every_buffer_boundary() {
    let texts = (0..9000).map(|row| ["é", "a,", "\"", " "][row % 4].repeat(row % 71));
    let rows: Vec<_> = texts.zip((-4500_i64..).map(|number| number.pow(5))).collect();
    for format in ["csv", "tsv", "lines"] {
        let by_field = write_text(format, |out| {
            rows.iter().try_for_each(|(text, number)| {
                out.row().text(text.as_bytes()).int(*number).null().int(*number).end()
            })
        });
        let whole = rows.iter().map(|(text, number)| (&**text, number, None::<i64>, Some(*number)));
        assert!(serialize_rows(&whole.collect::<Vec<_>>(), format, 1000) == by_field.as_bytes());
    }
}

#[test]
fn json_keeps_kinds() {
    let sum = Decimal::parse(b"0.30").unwrap();
    assert_eq!(
        write_twice(
            "jsonl",
            &("42", 42, sum, None::<u8>, false, vec![1], f64::NAN, -f32::INFINITY)
        ),
        r#"{"1":"42","2":42,"3":0.30,"4":null,"5":false,"6":[1],"7":"NaN","8":"-inf"}"#.to_owned()
            + "\n"
    );
    let pretty = Field { kind: Kind::Json, bytes: b"[\r\n1]" };
    assert_eq!(write_text("jsonl", |out| out.row().field(pretty).end()), "{\"1\":[1]}\n");
}

#[test]
fn named_fields_go_to_their_columns() {
    #[derive(Serialize)]
    struct Swapped {
        y: u8,
        x: u8,
    }
    let written = write_text("csv", |out| {
        out.write(&Point { x: 1, y: None })?;
        out.write(&Swapped { y: 3, x: 2 })?;
        out.write(&HashMap::from([("y", 5), ("x", 4)]))?;
        assert_error_contains(out.write(&BTreeMap::from([("x", 0), ("z", 0)])), "no field \"y\"");
        out.write(&(6, 7))
    });
    assert_eq!(written, "x,y\n1,\n2,3\n4,5\n6,7\n");
    let unordered: HashMap<char, u8> = ('a'..='h').zip(1..).collect();
    assert_eq!(write_twice("csv", &unordered), "a,b,c,d,e,f,g,h\n1,2,3,4,5,6,7,8\n");
}

#[test]
fn a_failed_row_is_not_written() {
    let written = write_text("jsonl", |out| {
        assert_error_contains(out.write(&()), "without fields");
        assert_error_contains(out.write(&&b"\xff"[..]), "not UTF-8");
        out.write(&(1, 2))?;
        assert_error_contains(out.write(&(1, 2, 3)), "a row has 3 fields, but the output has 2");
        assert_error_contains(out.row().int(1).end(), "a row has 1 fields");
        assert_error_contains(
            out.write(&(1, &b"\xff"[..])),
            "column \"2\" contains bytes that are not UTF-8",
        );
        assert_error_contains(out.write(&(1, vec![Some(f64::NAN)])), "cannot hold NaN");
        assert_error_contains(out.write(&(1, Some(None::<u8>))), "Some(None)");
        assert_error_contains(out.write(&(1, vec![Some(())])), "Some(None)");
        out.row().text(b"abandoned");
        out.row().int(3).uint(4).end()?;
        out.row().null();
        Ok(())
    });
    assert_eq!(written, "{\"1\":1,\"2\":2}\n{\"1\":3,\"2\":4}\n");
    assert_error_contains(
        write_file(&create_layout("lines"), 1, |out| out.write("a\nb")),
        "line break",
    );
    assert_error_contains(
        write_file(&create_layout("lines"), 1, |out| out.write(&("a\r", "b\r"))),
        "column \"2\" contains a final CR",
    );
    let duplicate_names = (Point { x: 1, y: None }, Point { x: 2, y: None });
    assert_error_contains(
        write_file(&create_layout("jsonl"), 1, |out| out.write(&duplicate_names)),
        "two output columns",
    );
    assert_error_contains(
        write_file(&create_layout("csv"), 1, |out| out.named("x").map(drop)),
        "no output named \"x\"",
    );
}

#[test]
fn a_delimiter_inside_a_number_is_quoted() {
    let layout = Layout { delimiter: Some(b'-'), ..create_layout("csv") };
    assert_eq!(
        write_file(&layout, 1, |out| out.row().int(-1).int(2).end()).unwrap(),
        b"\"-1\"-\"2\"\n"
    );
}

/// Writes each row through serde, field by field, and as two pieces.
fn write_three_ways(format: &str, rows: &[[String; 3]], split_index: usize) -> Vec<u8> {
    let columns = Some(vec!["a".into(), "b \"2\"".into(), "c,".into()]);
    let written = write_file(&Layout { columns, ..create_layout(format) }, 1000, |out| {
        for row in rows {
            let fields = || row.iter().map(|text| Field::text(text.as_bytes()));
            out.write(row)?;
            out.row().fields(fields()).end()?;
            let (mut left, mut expected_count) = (Buffer::default(), Buffer::default());
            out.encoder().encode(fields().take(split_index), 0, &mut left)?;
            out.encoder().encode(fields().skip(split_index), split_index, &mut expected_count)?;
            out.write_encoded(&[&left, &expected_count])?;
        }
        Ok(())
    });
    written.unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn text_encoding_matches_the_csv_and_json_crates(
        rows in vec(prop::array::uniform3("[a-z]{0,20}[,\"\n\r\t\\\\é\0 ]{0,2}[a-z]{0,20}"), 1..4),
        split_index in 0..=3_usize,
    ) {
        let names = ["a", "b \"2\"", "c,"];
        let (mut csv, mut json) = (csv::Writer::from_writer(Vec::new()), String::new());
        csv.write_record(names).unwrap();
        for row in rows.iter().flat_map(|row| [row; 3]) {
            csv.write_record(row).unwrap();
            json += &serde_json::to_string(&names.iter().zip(row).collect::<BTreeMap<_, _>>()).unwrap();
            json += "\n";
        }
        prop_assert_eq!(write_three_ways("csv", &rows, split_index), csv.into_inner().unwrap());
        prop_assert_eq!(write_three_ways("jsonl", &rows, split_index), json.into_bytes());
    }
}

#[test]
fn copied_and_encoded_pieces_are_equal() {
    let input = b"a,b,c\n1,x;y,\n\"2\",\"p,q\",5\" pipe\r\n3,4,5\r\n";
    let mut compared = 0;
    let visit_row = |row: Row| {
        for format in ["csv", "tsv", "jsonl"] {
            let encoder = create_layout(format).encoder();
            for columns in (0..=3).flat_map(|start| (start..=3).map(move |end| start..end)) {
                let (mut copied, mut encoded) = (Buffer::default(), Buffer::default());
                encoder.encode_row(row, columns.clone(), 1, &mut copied)?;
                encoder.encode(columns.map(|index| row.field(index)), 1, &mut encoded)?;
                assert_eq!(*copied, *encoded);
            }
        }
        compared += 1;
        Ok(())
    };
    scan_rows(input, "csv", Request::new(mr_core::Shape::Any), UNSPLIT, visit_row).unwrap();
    assert_eq!(compared, 3);
}

#[test]
fn wide_maps_are_reordered_to_the_declared_columns() {
    let names: Vec<_> = (0..200).rev().map(|index| format!("c{index}")).collect();
    let row: HashMap<_, _> = names.iter().map(|name| (name, name.to_uppercase())).collect();
    let mut layout = create_layout("csv");
    layout.columns = Some(names.iter().map(|name| name.as_str().into()).collect());
    let file = write_file(&layout, 1000, |out| out.write(&row)).unwrap();
    let header = names.join(",");
    assert_eq!(String::from_utf8(file).unwrap(), format!("{header}\n{}\n", header.to_uppercase()));
}
