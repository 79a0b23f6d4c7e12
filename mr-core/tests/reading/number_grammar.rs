//! Every consumer of numeric text accepts the same grammar, and reads the same value. The oracle is
//! the standard library's `f64` parser.

use mr_core::format::Filter;
use mr_core::output::{Encoder, Encoding, Rows, SchemaInference};
use mr_core::{Decimal, Field, Kind, Number, Record, Type, parse_int};
use proptest::prelude::*;

use crate::driver::{Input, create_seeded_config};

/// Valid and nearly valid numbers. They have at most 12 digits, so `f64` distinguishes them.
fn generate_text() -> impl Strategy<Value = String> {
    let body = prop_oneof![
        6 => "[0-9]{0,6}(\\.0{0,4}|\\.[0-9]{1,6})?([eE][-+−]?[0-9]{0,2})?",
        2 => "[-+.0-9e_, x]{1,3}",
        1 => "inf|INF|Infinity|infinit|nan|NaN|nano",
    ];
    ("[ \t\u{a0}]?[-+−]?", body, "[ \u{2003}]?").prop_map(|(start, body, end)| start + &body + &end)
}

fn parse_with_oracle(text: &str) -> Option<f64> {
    text.trim().replace('−', "-").parse().ok()
}

/// Evaluates `value <operator> literal`; `None` if either is rejected.
fn evaluate_filter(value: &str, operator: &str, literal: &str) -> Option<bool> {
    let filter: Filter = format!("value {operator} {literal}").parse().ok()?;
    // A word that is not a number names a second column.
    let condition = filter.conditions().first().filter(|it| it.columns().len() == 1)?;
    condition.evaluate(|_| Field::text(value.as_bytes())).ok()
}

/// Deserializes `text` as a field of a record.
fn deserialize_field<T: for<'a> Record<'a>>(text: &str) -> Option<T> {
    let batch = Input::jsonl(serde_json::json!({"x": text}).to_string()).read_batch();
    T::from_row(batch.row(0)).ok()
}

proptest! {
    #![proptest_config(create_seeded_config(1000))]

    #[test]
    fn parsers_match_the_oracle(text in generate_text()) {
        let expected = parse_with_oracle(&text);
        let finite = expected.filter(|value| value.is_finite());
        prop_assert_eq!(Decimal::parse(text.as_bytes()).ok().map(Decimal::to_f64), finite);

        let number = Number::parse(text.as_bytes()).ok().map(|number| match number {
            Number::NegativeInfinity => f64::NEG_INFINITY,
            Number::Finite(decimal) => decimal.to_f64(),
            Number::Infinity => f64::INFINITY,
            Number::NaN => f64::NAN,
        });
        // Adding 0.0 turns -0.0 into 0.0, and as text NaN equals NaN.
        let normalize = |value: Option<f64>| value.map(|value| (value + 0.0).to_string());
        prop_assert_eq!(normalize(number), normalize(expected));
        prop_assert_eq!(normalize(deserialize_field::<(f64,)>(&text).map(|row| row.0)), normalize(expected));

        // Integer consumers accept a subset: no exponent, and not the ambiguous `1.000`.
        let is_ambiguous = text.trim().ends_with(".000");
        let integer = finite.filter(|it| it.fract() == 0.0 && !text.contains(['e', 'E']) && !is_ambiguous);
        prop_assert_eq!(deserialize_field::<(i64,)>(&text).map(|row| row.0 as f64), integer);
        prop_assert!(parse_int(text.as_bytes()).is_none_or(|value| Some(value as f64) == integer));
    }

    #[test]
    fn filters_compare_as_the_oracle_does(value in generate_text(), literal in generate_text()) {
        let literal = if parse_with_oracle(&literal).is_some() { literal.trim() } else { "0" };
        let right = parse_with_oracle(literal).unwrap();
        let expected = parse_with_oracle(&value).map(|left| {
            left.partial_cmp(&right).unwrap_or(left.is_nan().cmp(&right.is_nan()))
        });
        prop_assert_eq!(evaluate_filter(&value, "<", literal), expected.map(|it| it.is_lt()));
        prop_assert_eq!(evaluate_filter(&value, "=", literal), expected.map(|it| it.is_eq()));
        prop_assert_eq!(evaluate_filter(&value, "=", value.trim()), expected.map(|_| true));
    }

    #[test]
    fn type_inference_counts_digits_as_the_oracle_does(text in generate_text()) {
        let Some(value) = parse_with_oracle(&text).filter(|it| it.is_finite()) else { return Ok(()) };
        let positional = value.abs().to_string();
        let (integer, fraction) = positional.split_once('.').unwrap_or((&positional, ""));
        // The second number fits neither `i64` nor `f64`, which leaves a decimal or text.
        let mut inference = SchemaInference::new(&["v".into()]);
        for text in [&text, "12345678901234567891"] {
            let (field, mut row) = (Field { kind: Kind::Number, bytes: text.as_bytes() }, Default::default());
            Encoder::new(Encoding::Packed, &[]).encode_whole([field], &mut row).unwrap();
            inference.observe_rows(Rows::new(&row, &[0, row.len()]));
        }
        // Trailing zeros count towards the scale.
        match inference.resolve_columns()[0].data_type {
            Type::Decimal { precision: 38, scale } => {
                prop_assert!((fraction.len()..=38 - integer.len().max(20)).contains(&scale.into()));
            }
            other => prop_assert!(other == Type::Text && integer.len().max(20) + fraction.len() > 38),
        }
    }
}

#[test]
fn integer_fields_cover_the_full_128_bit_range() {
    assert_eq!(deserialize_field(&u128::MAX.to_string()), Some((u128::MAX,)));
    assert_eq!(deserialize_field(&format!("{}.0", i128::MIN)), Some((i128::MIN,)));
    assert_eq!(deserialize_field::<(i128,)>(&u128::MAX.to_string()), None);
    assert_eq!(deserialize_field::<(u128,)>(&format!("{}0", u128::MAX)), None);
}
