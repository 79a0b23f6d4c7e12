use std::sync::Arc;

use proptest::prelude::*;

use super::value::ValueState;
use crate::row::batch::RowLayout;
use crate::{Batch, Field, Kind, Type};

fn observe_all<'a>(kind: Kind, values: impl IntoIterator<Item = &'a str>) -> ValueState {
    let mut state = ValueState::default();
    for value in values {
        state.observe(Field { kind, bytes: value.as_bytes() }, true);
    }
    state
}

fn infer_type<'a>(kind: Kind, values: impl IntoIterator<Item = &'a str>) -> String {
    observe_all(kind, values).complete_type(Type::Any, 0).to_string()
}

#[test]
fn untyped_text_gets_a_type_that_loses_nothing() {
    for (values, expected) in [
        ("0|-7|9223372036854775807", "BIGINT"),
        ("9223372036854775808|1", "DECIMAL(38,0)"),
        ("1.5|2|0.125|1e-05|1.0E10|NaN|-inf|-0|0.30000000000000004", "DOUBLE"),
        ("10.50|3|-0.25", "DECIMAL(18,2)"),
        ("10.5|20.00", "DOUBLE"),
        ("9007199254740993|0.5", "DECIMAL(18,1)"),
        ("true|False|TRUE", "BOOLEAN"),
        ("2024-02-29|0001-01-01", "DATE"),
        ("2027-01-02|2027-01-02 09:30|9999-12-31T23:59:59.999999", "TIMESTAMP"),
        ("2027-01-02T09:30:00.123456789Z|2027-01-02 09:30:00+00", "TIMESTAMPTZ(9)"),
        ("09:30:00|23:59:59.5", "TIME"),
    ] {
        assert_eq!(infer_type(Kind::Text, values.split('|')), expected, "{values}");
    }
    let texts = "0042,-01,00.5,+1,1 , 1,1.,.5,-,--1,1e5,2310009E13,\u{2212}5,1_000,1.9|1.10,1|true,\
                 9007199254740993|1e+300,1e+999,tRuE,2023-02-29,0000-01-01,2027-1-2,09:30,24:00:00,\
                 2016-12-31T23:59:60Z,2027-01-02T09:30:00+02:00,2027-01-02T09:30Z|2027-01-02T09:30,\
                 9999-12-31|2027-01-02T09:30:00.123456789,[1]";
    for values in texts.split(',') {
        assert_eq!(infer_type(Kind::Text, values.split('|')), "VARCHAR", "{values}");
    }
}

#[test]
fn the_column_fast_path_equals_observing_each_value() {
    for (first, others, has_fast_path) in [
        ("1", "-7|123456789012345|10.50|1.10|0.5", true),
        ("2027-01-02", "2024-02-29|0001-01-01", true),
        ("1", "2|0042", false),
        ("1", "2|1234567890123456789", false),
        ("1", "2027-01-02", false),
        ("2027-01-02", "2023-02-29", false),
        ("a", "1", false),
    ] {
        let mut batch = Batch::default();
        batch.reset(&Arc::new(RowLayout { stride: 1, ..RowLayout::default() }));
        batch.add_row(0);
        for value in others.split('|') {
            let row = batch.add_row(0);
            batch.set(row, 0, Field::text(value.as_bytes()));
        }
        let mut state = observe_all(Kind::Text, [first]);
        let column_state = state.scalar.classify_similar_column(&batch, 0);
        assert_eq!(column_state.is_some(), has_fast_path, "{others}");
        if let Some(column_state) = column_state {
            state.scalar.merge(column_state);
            assert_eq!(state, observe_all(Kind::Text, others.split('|').chain([first])));
        }
    }
}

#[test]
fn json_becomes_lists_structs_and_maps() {
    let wide =
        format!("{{{}}}", Vec::from_iter((0..201).map(|it| format!("\"k{it}\":1"))).join(","));
    let deep = "[".repeat(500) + &"]".repeat(500);
    for (values, expected) in [
        (r#"{"b":"1"}|{"b":null,"a":[1,2.5]}"#, "STRUCT(b VARCHAR, a DOUBLE[])"),
        (r#"[]|[null]"#, "VARCHAR[]"),
        (r#"[[1]]|[2]|["a"]"#, "JSON[]"),
        (r#"[1]|{"a":1}"#, "JSON"),
        (r#"{}"#, "MAP(VARCHAR, VARCHAR)"),
        (r#"{"id":1}|{"ID":2}"#, "MAP(VARCHAR, BIGINT)"),
        (r#"{"a":1,"a":2}"#, "JSON"),
        (r#"{"a":"\ud83d","b":{"\ud83d":1}}"#, "STRUCT(a JSON, b JSON)"),
        (
            &format!(r#"{{"a":{wide},"b":{wide},"c":true}}"#),
            "STRUCT(a MAP(VARCHAR, BIGINT), b MAP(VARCHAR, BIGINT), c BOOLEAN)",
        ),
        (&deep, &format!("JSON{}", "[]".repeat(12))),
    ] {
        assert_eq!(infer_type(Kind::Json, values.split('|')), expected, "{values}");
    }
}

#[test]
fn only_the_incomplete_parts_of_a_declared_type_are_inferred() {
    let state = observe_all(Kind::Json, [r#"{"a":[1],"b":2}"#]);
    let completed = state.complete_type("struct(b tinyint, a any[], c any)".parse().unwrap(), 0);
    assert_eq!(completed.to_string(), "STRUCT(b TINYINT, a BIGINT[], c VARCHAR)");
    let state = observe_all(Kind::Number, ["1.5", "2.250"]);
    let completed = state.complete_type(Type::Decimal { precision: 0, scale: 0 }, 0);
    assert_eq!(completed.to_string(), "DECIMAL(18,3)");
}

fn generate_object() -> impl Strategy<Value = String> {
    let leaf =
        prop::sample::select(&["null", "1", "2", "3", "2.5", "\"x\""][..]).prop_map(String::from);
    let create_object = |values: BoxedStrategy<String>| {
        // Runs of up to 120 keys, so that some objects exceed the limits only together.
        (0..3_usize, prop::sample::select(&[0, 1, 2, 120][..]), values).prop_map(
            |(run, count, value)| {
                let count = if value.len() > 2000 { count.min(2) } else { count };
                let members = (0..count).map(|index| format!("\"k{}\":{value}", run * 60 + index));
                format!("{{{}}}", Vec::from_iter(members).join(","))
            },
        )
    };
    let value = leaf.prop_recursive(2, 8, 2, move |inner| {
        prop_oneof![4 => create_object(inner.clone()), 1 => inner.prop_map(|it| format!("[{it}]"))]
    });
    create_object(value.boxed())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::with_cases(48)
    })]

    #[test]
    fn the_type_depends_on_neither_the_order_nor_the_grouping_of_values(
        values in prop::collection::vec(generate_object(), 1..6),
    ) {
        let expected = infer_type(Kind::Json, values.iter().map(String::as_str));
        prop_assert_eq!(&infer_type(Kind::Json, values.iter().rev().map(String::as_str)), &expected);
        let mut merged = ValueState::default();
        values.iter().for_each(|value| merged.merge(&observe_all(Kind::Json, [&**value]), 0));
        prop_assert_eq!(merged.complete_type(Type::Any, 0).to_string(), expected);
    }
}
