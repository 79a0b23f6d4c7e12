use mr_core::{Decimal, ErrorKind, key, parse_int, value};
use proptest::prelude::*;

use crate::{assert_fails, create_seeded_config, encode_key, encode_value};

fn parse_decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}

/// Numbers of up to 15 digits, which `f64` represents distinctly.
fn generate_short_number() -> impl Strategy<Value = String> {
    (any::<i64>(), 15..64, prop_oneof![-3..3, -45..45, -290..290])
        .prop_map(|(bits, shift, exponent)| format!("{}e{exponent}", bits >> shift))
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn order_and_rounding_agree_with_floats(left in generate_short_number(), right in generate_short_number()) {
        let floats = [&left, &right].map(|text| text.parse::<f64>().unwrap());
        let (left, right) = (parse_decimal(&left), parse_decimal(&right));
        prop_assert_eq!(left.to_f64(), floats[0]);
        prop_assert_eq!(left.cmp(&right), floats[0].total_cmp(&floats[1]));
        prop_assert_eq!(encode_key(&left).cmp(&encode_key(&right)), left.cmp(&right));
    }

    #[test]
    fn every_encoding_round_trips(bits: i128, shift in 1..128, exponent in prop_oneof![-40..40, -400..=400]) {
        let original = parse_decimal(&format!("{}e{exponent}", bits >> shift));
        let text = original.to_string();
        prop_assert_eq!(parse_decimal(&text).to_string(), &*text);
        prop_assert_eq!(value::decode::<Decimal>(&encode_value(&original)).unwrap().to_string(), text);
        prop_assert_eq!(key::decode::<Decimal>(&encode_key(&original), &mut []).unwrap(), original);
        let json = serde_json::to_string(&original).unwrap();
        prop_assert_eq!(serde_json::from_str::<Decimal>(&json).unwrap(), original);
    }

    #[test]
    fn a_float_converts_as_its_text_parses(bits: i64, shift in 0..64, scale in 0..7) {
        for float in [(bits >> shift) as f64 / 10_f64.powi(scale), f64::from_bits(bits as u64)] {
            let expected = Decimal::parse(serde_json::to_string(&float).unwrap().as_bytes()).ok();
            prop_assert_eq!(Decimal::from_f64(float).map(Decimal::parts), expected.map(Decimal::parts));
        }
    }

    #[test]
    fn sums_agree_with_integers(hundredths: i64, tenths: i64) {
        let sum = parse_decimal(&format!("{hundredths}e-2")).checked_add(parse_decimal(&format!("{tenths}e-1")));
        let expected = i128::from(hundredths) + 10 * i128::from(tenths);
        prop_assert_eq!(sum, Some(parse_decimal(&format!("{expected}e-2"))));
    }

    #[test]
    fn quotients_are_rounded_once(sum: i32, count in 1..u32::MAX, factor in 1..u32::MAX) {
        // The common factor forces long division, and leaves the quotient as it is.
        let sum_text = format!("{}.000000", i64::from(sum) * i64::from(factor));
        let mean = parse_decimal(&sum_text).divided_by(u64::from(count) * u64::from(factor));
        prop_assert_eq!(mean, f64::from(sum) / f64::from(count));
    }
}

#[test]
fn integers_parse_as_in_the_standard_library() {
    let assert_matches_std = |text: &[u8]| {
        let expected = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
        assert_eq!(parse_int(text), expected, "{text:?}");
    };
    assert_matches_std(b"");
    for full_text in ["-9223372036854775808", "+9223372036854775807", "92233720368547758080"] {
        for len in 1..=full_text.len() {
            for (index, byte) in (0..len).flat_map(|index| (0..=255).map(move |byte| (index, byte)))
            {
                let mut text = full_text.as_bytes()[..len].to_vec();
                text[index] = byte;
                assert_matches_std(&text);
            }
        }
    }
}

#[test]
fn decimal_point_is_accepted_at_any_position() {
    for digits in (1..20).map(|len| &"9081726354453627189"[..len]) {
        for (point, sign) in
            (0..=digits.len()).flat_map(|index| ["", "-", "+"].map(|it| (index, it)))
        {
            let text = format!("{sign}{}.{}", &digits[..point], &digits[point..]);
            let mantissa = format!("{sign}{digits}").parse().unwrap();
            assert_eq!(
                parse_decimal(&text).parts(),
                (mantissa, (digits.len() - point) as i32),
                "{text}"
            );
            for invalid in [format!("{text}."), format!("x{text}"), text.replace('.', ".-")] {
                assert!(invalid.parse::<Decimal>().is_err(), "{invalid}");
            }
        }
    }
}

#[test]
fn common_notations_are_accepted() {
    let padded_with_zeros = format!("{0}1.{0}", "0".repeat(50));
    assert_eq!(parse_decimal(&padded_with_zeros), Decimal::from(1));
    for (text, expected) in [
        (" +7\t", "7"),
        ("1.50", "1.50"),
        ("-.5", "-0.5"),
        ("5.", "5"),
        ("-0.05", "-0.05"),
        ("-0.0", "0.0"),
        ("1e3", "1000"),
        ("1.5E-3", "0.0015"),
        ("1e300", "1e300"),
        ("\u{a0}\u{2212}2e\u{2212}1", "-0.2"),
    ] {
        assert_eq!(parse_decimal(text).to_string(), expected);
    }
}

#[test]
fn ambiguous_numbers_are_rejected_with_the_cause() {
    for (text, cause) in [
        ("1,234", "comma"),
        ("1.234,5", "comma"),
        ("1.234.567", "separators"),
        ("1 234", "separators"),
        ("$5", "currency"),
        ("5 €", "currency"),
        (&"1".repeat(39), "38 significant digits"),
        ("1e401", "exponent"),
        ("1e-9223372036854775808", "exponent"),
    ] {
        assert_fails(text.parse::<Decimal>(), cause);
    }
    for text in ["", "-", ".", "e3", "1e", "--1", "1.-5", "1.+5", "NaN", "0x10"] {
        assert_eq!(*text.parse::<Decimal>().unwrap_err().kind(), ErrorKind::BadRecord);
    }
}

#[test]
fn keys_sort_numerically_to_the_last_digit() {
    let max_mantissa = "9".repeat(38);
    let ascending = [
        "1e-400",
        "0.09",
        "0.1",
        &format!("0.{max_mantissa}"),
        "1",
        "1.5",
        &max_mantissa,
        "1e38",
        "2e38",
    ];
    let negatives = ascending.iter().rev().map(|text| parse_decimal(&format!("-{text}")));
    let all: Vec<_> =
        negatives.chain([parse_decimal("0")]).chain(ascending.map(parse_decimal)).collect();
    assert!(all.is_sorted_by(|left, right| left < right && encode_key(left) < encode_key(right)));
    assert_eq!(encode_key(&parse_decimal("1.5")), encode_key(&parse_decimal("1.50")));
    assert_eq!(encode_key(&parse_decimal("2")), encode_key(&parse_decimal("2.0")));
}

#[test]
fn overflow_is_reported_and_means_are_exact() {
    assert_eq!(parse_decimal(&"9".repeat(38)).checked_add(1.into()), None);
    assert_eq!(parse_decimal("1e30").checked_add(parse_decimal("1e-30")), None);
    assert_eq!(parse_decimal("0.3").divided_by(3), 0.1);
    // Just above and exactly at the point halfway between 2^53 and the next float.
    assert_eq!(
        parse_decimal("27021597764222979.000000000000000000001").divided_by(3),
        9007199254740994.0
    );
    assert_eq!(parse_decimal("27021597764222979").divided_by(3), 9007199254740992.0);
}
