//! Any text parses to an error or to a filter. Filters compose under `and`, preserve quoted names
//! and strings, and never prune a range that contains a matching value.
#![no_main]

use mr_core::format::{Bounds, Filter};
use mr_core::{Field, Kind, Number, Type};
use mr_fuzz as _;

fn check_filter(text: &str, value: &str) {
    let Ok(filter) = text.parse::<Filter>() else { return };
    // The parentheses may exceed the maximum depth.
    if let Ok(doubled) = format!("({text}) and ({text})").parse::<Filter>() {
        assert_eq!(doubled, filter.clone().and(filter.clone()));
    }

    // Bounds exclude NaN, and are numeric only for numbers.
    let is_number = Number::parse(value.as_bytes()).is_ok_and(|number| number != Number::NaN);
    let kind = if is_number { Kind::Number } else { Kind::Text };
    let field = Field { kind, bytes: value.as_bytes() };
    let bounds =
        Bounds { min: Some(field), max: Some(field), nulls: Some(0), rows: 1, may_have_nan: false };
    for condition in filter.conditions() {
        if condition.evaluate(|_| field).is_ok_and(|is_match| is_match) {
            assert!(condition.may_match(&bounds), "{condition:?} prunes {value:?}");
        }
        for data_type in [Type::Date, Type::Timestamp { digits: 6, utc: true }] {
            _ = condition.for_types(|_| data_type);
        }
    }
}

fn check_quoting(column: &str, value: &str) {
    let text = format!("\"{}\" = '{}'", column.replace('"', "\"\""), value.replace('\'', "''"));
    let filter: Filter = text.parse().unwrap();
    let [condition] = filter.conditions() else { panic!("{text} is not one condition") };
    assert_eq!(condition.column(), column);
    assert!(condition.evaluate(|_| Field::text(value.as_bytes())).unwrap());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = String::from_utf8_lossy(bytes);
    let (text, value) = input.split_once('\0').unwrap_or((&input, "0"));
    check_filter(text, value);
    check_quoting(text, value);
});
