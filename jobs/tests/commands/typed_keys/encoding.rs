//! The order and the decoding of `ValueRef::encode_key`.

use mr_runner::{Buffer, Column, Decimal, Ticks, Type, ValueRef};
use proptest::collection::vec;
use proptest::prelude::*;

use super::oracle::{
    ExactNumber, create_seeded_config, generate_float, generate_integer, generate_literal,
};

fn encode_key(value: ValueRef, data_type: Type) -> Vec<u8> {
    let mut key = Buffer::default();
    value.encode_key(data_type, &mut key);
    key.to_vec()
}

fn format_value(value: ValueRef) -> String {
    let mut text = Buffer::default();
    value.format(&mut text);
    String::from_utf8(text.to_vec()).unwrap()
}

/// Decodes `key` from a longer buffer, and returns the value's text.
fn decode_key(key: &[u8], data_type: Type) -> String {
    let (padded, mut scratch) = ([key, b"rest"].concat(), Buffer::default());
    let mut rest = &padded[..];
    let text = format_value(ValueRef::decode_key(&mut rest, data_type, &mut scratch).unwrap());
    assert_eq!(rest, b"rest");
    text
}

/// Asserts that keys compare as their values do, and that none is a prefix of another.
fn assert_same_order<V: Ord + std::fmt::Debug>(pairs: &[(Vec<u8>, V)]) {
    for (left_key, left) in pairs {
        for (right_key, right) in pairs {
            assert_eq!(left_key.cmp(right_key), left.cmp(right), "{left:?}, {right:?}");
            assert_eq!(left_key.starts_with(right_key), left == right, "{left:?}, {right:?}");
        }
    }
}

/// A number's key, and its text by the standard library.
fn generate_number() -> impl Strategy<Value = (Vec<u8>, String)> {
    fn describe(value: ValueRef, data_type: Type, text: String) -> (Vec<u8>, String) {
        let key = encode_key(value, Type::Any);
        // Decoding restores the type's text form, except for the sign of zero.
        if data_type != Type::Any && text != "-0e0" {
            assert_eq!(decode_key(&key, data_type), format_value(value));
        }
        (key, text)
    }
    prop_oneof![
        generate_integer().prop_map(|it| describe(
            ValueRef::Int(it),
            Type::Int(64),
            it.to_string()
        )),
        any::<u64>().prop_map(|it| describe(it.into(), Type::UInt(64), it.to_string())),
        generate_float().prop_map(|it| describe(
            ValueRef::Float(it),
            Type::Float(64),
            format!("{it:e}")
        )),
        // Larger floats may be midway between two shortest decimals.
        (-9999..9999_i16, -12..12).prop_map(|(units, exponent)| {
            let text = format!("{units}e{exponent}");
            describe(ValueRef::Float32(text.parse().unwrap()), Type::Float(32), text)
        }),
        (generate_integer(), prop_oneof![0..4_u8, 0..=38_u8]).prop_map(|(units, scale)| {
            let value = ValueRef::Decimal(Decimal::from_units(units, scale));
            describe(value, Type::Decimal { precision: 38, scale }, format!("{units}e-{scale}"))
        }),
        generate_literal().prop_map(|text| {
            describe(ValueRef::parse_number(text.as_bytes()).unwrap(), Type::Any, text.clone())
        }),
    ]
}

/// The key of a date or a timestamp, and its nanoseconds since 1970.
fn generate_instant() -> impl Strategy<Value = (Vec<u8>, i128)> {
    let count = prop_oneof![
        generate_integer(),
        (-2..=2_i64, 0..4_u32).prop_map(|(days, unit)| days * 86_400 * 1000_i64.pow(unit)),
    ];
    (count, 0..5_u8, any::<bool>()).prop_map(|(mut count, unit, utc)| {
        let digits = 3 * unit;
        let (value, data_type, max_count, unit_nanos) = match unit {
            4 => {
                let days = count.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
                count = days.into();
                (ValueRef::Date(days), Type::Date, i32::MAX as u64, 86_400_000_000_000)
            }
            _ => (
                ValueRef::Timestamp { ticks: Ticks { count, digits }, utc },
                Type::Timestamp { digits, utc },
                i64::MAX as u64,
                1000_i128.pow(3 - u32::from(unit)),
            ),
        };
        let key = encode_key(value, Type::Any);
        assert_eq!(decode_key(&key, data_type), format_value(value));
        match count.unsigned_abs() == max_count {
            true => (key, i128::MAX * i128::from(count.signum())),
            false => (key, i128::from(count) * unit_nanos),
        }
    })
}

proptest! {
    #![proptest_config(create_seeded_config(100))]

    #[test]
    fn numbers_of_all_types_compare_and_decode_by_value(numbers in vec(generate_number(), 30)) {
        let parse_text = |(key, text): (_, String)| (key, ExactNumber::parse(&text));
        let numbers: Vec<_> = numbers.into_iter().map(parse_text).collect();
        assert_same_order(&numbers);
        for (key, expected) in &numbers {
            for data_type in [Type::Any, Type::Int(8), Type::Float(32), Type::Decimal { precision: 76, scale: 4 }] {
                prop_assert_eq!(&ExactNumber::parse(&decode_key(key, data_type)), expected);
            }
        }
    }

    #[test]
    fn dates_and_timestamps_compare_by_instant(instants in vec(generate_instant(), 30)) {
        assert_same_order(&instants);
    }

    #[test]
    fn lists_compare_by_element_with_nulls_last(
        lists in vec(vec(proptest::option::of((-11..11_i8, "[ab\\x00\\x01]{0,2}")), 0..3), 20),
    ) {
        let describe_list = |list: Vec<Option<(i8, String)>>| {
            let json = serde_json::to_string(&list).unwrap();
            let key = encode_key(ValueRef::Json(json.as_bytes()), Type::Any);
            assert_eq!(decode_key(&key, Type::Any), json);
            (key, list.into_iter().map(|it| (it.is_none(), it)).collect::<Vec<_>>())
        };
        assert_same_order(&lists.into_iter().map(describe_list).collect::<Vec<_>>());
    }

    #[test]
    fn decoding_arbitrary_bytes_consumes_some_or_fails(bytes in vec(prop_oneof![0..0x42_u8, any::<u8>()], 0..20)) {
        let mut rest = &bytes[..];
        let is_error = ValueRef::decode_key(&mut rest, Type::Any, &mut Buffer::default()).is_err();
        prop_assert!(is_error || rest.len() < bytes.len());
    }
}

#[test]
fn text_is_parsed_as_its_type_and_types_are_ordered() {
    let fields = vec![Column::new("y", Type::Date), Column::new("x", Type::Float(64))];
    let ascending = [
        (Type::Bool, "False", "false"),
        (Type::Bool, "true", "true"),
        (Type::Int(8), " 42.0", "42"),
        (Type::Int(8), "42.5", "42.5"),
        (Type::Decimal { precision: 50, scale: 2 }, "1e40", &format!("1{}.00", "0".repeat(40))),
        (Type::Date, "2027-01-02", "2027-01-02"),
        (
            Type::Timestamp { digits: 3, utc: true },
            "2027-01-02 09:30+01:00",
            "2027-01-02T08:30:00.000Z",
        ),
        (Type::Time { digits: 3, utc: false }, "09:30", "09:30:00.000"),
        (Type::Duration { digits: 6 }, "-PT1.5S", "-PT1.5S"),
        (Type::Duration { digits: 0 }, "90s", "PT1M30S"),
        (Type::Int(64), "-07", "-07"),
        (Type::Int(64), "0042", "0042"),
        (Type::Any, "42", "42"),
        (Type::Date, "soon", "soon"),
        (Type::Uuid, &"AB".repeat(16), "abababab-abab-abab-abab-abababababab"),
        (Type::List(&Type::Float(64)), "[1, 2.50]", "[1.0,2.5]"),
        (Type::Json, r#"{"b": 1.0, "a": "\u00e9"}"#, r#"{"a":"é","b":1}"#),
        (Type::structure(fields), r#"{"x":1,"y":"2027-01-02"}"#, r#"{"y":"2027-01-02","x":1.0}"#),
    ];
    let mut keys = Vec::new();
    for (index, (data_type, text, expected)) in ascending.into_iter().enumerate() {
        let key = encode_key(ValueRef::Text(text.as_bytes()), data_type);
        assert_eq!(decode_key(&key, data_type), expected);
        keys.push((key, index));
    }
    keys.push((encode_key(ValueRef::Null, Type::Any), keys.len()));
    assert_same_order(&keys);
}

#[test]
fn common_keys_are_short() {
    let timestamp = Ticks { count: 1_800_000_000_123_456, digits: 6 };
    for (value, expected_len) in [
        (ValueRef::Int(6_000_000), 4),
        (ValueRef::Int(i64::MAX), 9),
        (ValueRef::Decimal(Decimal::from_units(1_234_567, 2)), 4),
        (ValueRef::Date(20_000), 6),
        (ValueRef::Timestamp { ticks: timestamp, utc: true }, 9),
        (ValueRef::Text(b"Oslo"), 6),
    ] {
        assert_eq!(encode_key(value, Type::Any).len(), expected_len, "{value:?}");
    }
}

#[test]
fn deeply_nested_json_is_compared_as_text() {
    let json = "[".repeat(100_000) + &"]".repeat(100_000);
    let key = encode_key(ValueRef::Json(json.as_bytes()), Type::Any);
    assert_eq!(key, encode_key(ValueRef::Text(json.as_bytes()), Type::Any));
}
