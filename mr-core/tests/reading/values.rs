//! The text of typed values: parsing restores what formatting wrote, and never rounds.

use mr_core::{Buffer, Ticks, Type, ValueRef};
use proptest::prelude::*;

use crate::driver::create_seeded_config;

fn format_value(value: ValueRef) -> String {
    let mut text = Buffer::default();
    value.format(&mut text);
    String::from_utf8(text.to_vec()).unwrap()
}

#[track_caller]
fn assert_round_trip(value: ValueRef, data_type: Type) {
    let text = format_value(value);
    let parsed = ValueRef::parse(text.as_bytes(), data_type);
    assert_eq!(format!("{parsed:?}"), format!("{:?}", Some(value)), "{text}");
}

proptest! {
    #![proptest_config(create_seeded_config(500))]

    #[test]
    fn parsing_restores_a_formatted_value(bits: i64, shift in 0..64, unit in 0..4_u8, utc: bool) {
        let (count, digits) = (bits >> shift, 3 * unit);
        assert_round_trip(ValueRef::Int(count), Type::Int(64));
        assert_round_trip((count as u64).into(), Type::UInt(64));
        assert_round_trip(ValueRef::Float(f64::from_bits(bits as u64)), Type::Float(64));
        assert_round_trip(ValueRef::Float32(f32::from_bits(bits as u32)), Type::Float(32));
        let mantissa = i128::from(count) * i128::from(bits);
        let text = format!("{mantissa}e-{digits}");
        let decimal_type = Type::Decimal { precision: 38, scale: digits };
        assert_round_trip(ValueRef::parse(text.as_bytes(), decimal_type).unwrap(), decimal_type);
        assert_round_trip(ValueRef::Date((bits as i32) >> (shift / 2)), Type::Date);
        let ticks = Ticks { count, digits };
        assert_round_trip(ValueRef::Timestamp { ticks, utc }, Type::Timestamp { digits, utc });
        assert_round_trip(ValueRef::Duration(ticks), Type::Duration { digits });
        let ticks = Ticks { count: count.rem_euclid(86_400 * 10_i64.pow(digits.into())), digits };
        assert_round_trip(ValueRef::Time { ticks, utc }, Type::Time { digits, utc });
        let parts = [bits as u32, count as u32, (bits >> 32) as u32 >> (shift / 2)];
        assert_round_trip(ValueRef::CalendarInterval(parts), Type::CalendarInterval);
        let uuid = (i128::from(bits) << 64 | i128::from(count)).to_be_bytes();
        assert_round_trip(ValueRef::Uuid(uuid), Type::Uuid);
    }

    #[test]
    fn timestamps_agree_with_chrono(count in -62_135_596_800_000_000..253_402_300_800_000_000_i64) {
        let expected = chrono::DateTime::from_timestamp_micros(count).unwrap();
        let value = ValueRef::Timestamp { ticks: Ticks { count, digits: 6 }, utc: true };
        let expected = expected.to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
        assert_eq!(format_value(value), expected);
    }
}

#[test]
fn text_that_a_type_cannot_hold_exactly_does_not_parse() {
    for (text, data_type) in [
        ("128", Type::Int(8)),
        ("1.5", Type::Int(64)),
        ("-1", Type::UInt(64)),
        ("1e999", Type::Float(64)),
        ("1.234", Type::Decimal { precision: 9, scale: 2 }),
        ("100", Type::Decimal { precision: 4, scale: 2 }),
        ("2027-02-29", Type::Date),
        ("2027-01-02T00:00:01", Type::Date),
        ("2027-01-02T09:30:00.0001", Type::Timestamp { digits: 3, utc: true }),
        ("2027-01-02T09:30:00+01:00", Type::Timestamp { digits: 3, utc: false }),
        ("2300-01-01T00:00:00", Type::Timestamp { digits: 9, utc: false }),
        ("24:00:01", Type::Time { digits: 0, utc: false }),
    ] {
        assert!(ValueRef::parse(text.as_bytes(), data_type).is_none(), "{text} as {data_type}");
    }
}

#[test]
fn a_leap_second_is_not_rounded_to_the_second_before_it() {
    let (digits, utc) = (6, true);
    let parse = |text: String, data_type| ValueRef::parse(text.as_bytes(), data_type).is_some();
    for (second, is_valid) in [(59, true), (60, false)] {
        assert_eq!(parse(format!("23:59:{second}"), Type::Time { digits, utc }), is_valid);
        for time in
            [format!("T23:59:{second}Z"), format!(" 23:59:{second}.6"), format!("T2359{second}")]
        {
            assert_eq!(
                parse(format!("2016-12-31{time}"), Type::Timestamp { digits, utc }),
                is_valid
            );
        }
    }
}
