//! `ReadOptions::filter`.

#[cfg(feature = "parquet")]
mod oracle;
mod syntax;
#[cfg(feature = "parquet")]
mod typed;

use mr_core::format::{Bounds, Filter, is_file_pruned};
use mr_core::{Field, Kind};
use proptest::prelude::*;

use crate::driver::{Input, assert_contains, create_seeded_config};

const OPERATORS: [&str; 6] = ["=", "!=", "<", "<=", ">", ">="];

#[test]
fn a_conjunction_keeps_rows_that_satisfy_every_condition() {
    let text = "id,amount,home city\n1,10,Oslo\n2,10.5,Oslo\n3,9e1,O'Fallon\n4,,Oslo\n5,NaN,\n";
    for (filter, ids) in [
        ("amount > 10 and \"home city\" = 'Oslo'", "2"),
        ("Amount>=10.50 AND amount<>90", "25"),
        ("amount = 010.0", "1"),
        ("amount < inf", "123"),
        ("amount > '10'", "235"),
        ("`home city` = 'O''Fallon'", "3"),
        ("`home city` != 'Oslo'", "3"),
        ("amount is null", "4"),
        ("amount IS NOT NULL and id <= 2", "12"),
    ] {
        let outcome = Input::csv(text).columns(&["id"]).filter(filter).read();
        assert_eq!(outcome.rows.concat(), ids, "{filter}");
        assert_eq!(outcome.counters.get("input.filtered_rows"), 5 - ids.len() as u64);
    }
}

#[test]
fn numbers_are_not_rounded() {
    let input = || Input::jsonl("{\"n\":9007199254740993}\n{\"n\":0.10000000000000000001}\n");
    assert_eq!(input().filter("n > 9007199254740992.5").rows(), ["9007199254740993"]);
    assert_eq!(input().filter("n <= 0.1").rows(), [""; 0]);
}

#[test]
fn a_non_number_is_rejected_unless_another_condition_drops_its_row() {
    let outcome =
        Input::csv("k,n\nb,x\n?\na,1\na,y\nb,1\n?\na,2\n").filter("n > 0 and k = 'a'").read();
    assert_eq!(outcome.rows, ["a|1", "a|2"]);
    assert_eq!(outcome.rejects.len(), 3);
    assert_contains(&outcome.rejects[1], r#"line 5: column "n": "y" is not a number"#);
    assert_contains(Input::csv("k\n").filter("n = 1").error(), r#"no column "n""#);
    assert_contains(Input::csv("k\n").filter("k = Oslo").error(), "'single quotes'");
}

#[test]
fn text_is_parsed_as_the_type_of_the_literal() {
    let booleans = "True\nFalse\nt\n0";
    let timestamps = "2027-01-01T10:00:00Z\n2027-01-02T00:30:00+02:00\n2027/01/02";
    for (values, filter, expected) in [
        (booleans, "v = true", "True t"),
        (booleans, "not v", "False 0"),
        (booleans, "v is not false", "True t"),
        (booleans, "v = 'True'", "True"),
        (
            timestamps,
            "v <= '2027-01-01 23:59:59'",
            "2027-01-01T10:00:00Z 2027-01-02T00:30:00+02:00",
        ),
        (timestamps, "v = date '2 Jan 2027'", "2027/01/02"),
        (timestamps, "v < text '2027-01-02'", "2027-01-01T10:00:00Z"),
        ("2027-01-02\nnever", "v in ('2027-01-02', 'never')", "2027-01-02 never"),
        ("9:15\n10:00:00", "v > '09:30'", "10:00:00"),
        ("\u{2212}5\n5", "v < 0", "\u{2212}5"),
    ] {
        let input = Input::csv(format!("v\n{values}\n")).filter(filter);
        assert_eq!(input.rows().join(" "), expected, "{filter}");
    }
    let result = Input::csv("day\n01/02/2027\nsoon\n").filter("day >= '2027-01-01'").read();
    assert_contains(
        &result.rejects[0],
        r#"line 2: column "day": "01/02/2027" is an ambiguous date"#,
    );
    assert_contains(&result.rejects[1], r#""soon" is not a date"#);
}

#[test]
fn json_numbers_compare_with_strings_by_value() {
    let input = || Input::jsonl("{\"n\":10}\n{\"n\":\"10\"}\n{\"n\":6.0}\n");
    assert_eq!(input().filter("n > '6'").read().offsets, [0]);
    assert_eq!(input().filter("n in ('6', 'x')").rows(), ["6.0"]);
}

#[test]
fn untyped_columns_compare_as_numbers_dates_or_text() {
    let text = "a,b\n9,10\n1.0,1\n0042,42\n2027-01-02T01:00+02:00,2027-01-02\nx,y\nNA,5\n";
    let input = || Input::csv(text).columns(&["a"]);
    assert_eq!(input().filter("a = b").rows(), ["1.0"]);
    let result = input().filter("a < b").read();
    assert_eq!(result.rows, ["9", "0042", "2027-01-02T01:00+02:00", "x"]);
    assert_contains(&result.rejects[0], r#"cannot compare "NA" with "5" in column "b""#);
}

#[test]
fn directories_prune_just_the_files_without_matches() {
    for (value, filter, is_pruned) in [
        (Some("7"), "day > 10", true),
        (Some("7"), "day > '10'", false),
        (Some("7"), "day = 7 and k = 'a'", false),
        (Some("7"), "day = 8 or k = 'a'", false),
        (Some("7"), "day = 8 and k = 'a' or not day in (6, 7)", true),
        (Some("2027-01-02 10:00:00.000000"), "day >= '2027-01-02T11:00'", true),
        (Some("2027-01-02 11:00:00.000000"), "day >= '2027-01-02T11:00'", false),
        (None, "day != 7", true),
        (None, "day is null", false),
        (Some("NA"), "day is null", false),
    ] {
        let input = Input::csv("k\na\n").with_partition("day", value).filter(filter);
        let input = input.with_options(|options| options.nulls = vec!["NA".into()]);
        assert_eq!(is_file_pruned(&input.file, &input.request.options), is_pruned, "{filter}");
        assert_eq!(input.rows().is_empty(), is_pruned, "{filter}");
    }
}

fn create_number_field(text: &str) -> Option<Field<'_>> {
    Some(Field { kind: Kind::Number, bytes: text.as_bytes() })
}

#[test]
fn bounds_exclude_values_outside_their_range() {
    let (min, max) = (create_number_field("5"), create_number_field("10"));
    let bounds = Bounds { min, max, nulls: Some(0), rows: 9, may_have_nan: false };
    let matches =
        |filter: &str| filter.parse::<Filter>().unwrap().conditions()[0].may_match(&bounds);
    assert_eq!(["n < 5", "n > 10", "n = 11", "n is null"].map(matches), [false; 4]);
    assert_eq!(["n <= 5", "n >= 10", "n != 5", "n > '6'"].map(matches), [true; 4]);
}

proptest! {
    #![proptest_config(create_seeded_config(300))]

    /// The numbers have so few digits that floats distinguish them.
    #[test]
    fn comparisons_agree_with_floats_and_bounds_never_hide_a_match(
        values in prop::collection::vec(prop::option::of("-?[019]{1,2}(\\.[015]{0,2})?(e-?[012])?|NaN"), 1..5),
        literal in "-?[019]{0,2}\\.?[015]{1,2}",
        operator in 0..6_usize,
        known: [bool; 3],
    ) {
        let float = |text: &str| if text == "NaN" { f64::MAX } else { text.parse().unwrap() };
        let passes = |a: f64, b: f64| [a == b, a != b, a < b, a <= b, a > b, a >= b][operator];
        let present = || values.iter().flatten();
        let expected: Vec<_> = present().filter(|v| passes(float(v), float(&literal))).cloned().collect();
        let text: String = values.iter().map(|v| format!("{},x\n", v.as_deref().unwrap_or(""))).collect();
        let input = Input::csv(format!("n,x\n{text}")).columns(&["n"]);
        let input = input.filter(&format!("n {} {literal}", OPERATORS[operator]));
        prop_assert_eq!(&input.read_with_split_size(u64::MAX).unwrap().rows, &expected);

        let mut sorted: Vec<_> = present().filter(|value| *value != "NaN").collect();
        sorted.sort_by(|a, b| float(a).total_cmp(&float(b)));
        let bounds = Bounds {
            min: sorted.first().filter(|_| known[0]).and_then(|text| create_number_field(text)),
            max: sorted.last().filter(|_| known[1]).and_then(|text| create_number_field(text)),
            nulls: known[2].then(|| (values.len() - present().count()) as u64),
            rows: values.len() as u64,
            may_have_nan: sorted.len() < present().count(),
        };
        let may_match = input.request.options.filter.conditions()[0].may_match(&bounds);
        prop_assert!(may_match || expected.is_empty());
    }
}

#[test]
fn nested_json_values_compare_element_by_element() {
    let text = r#"{"id":1,"v":[1.0, 2],"w":[1,2]}
        {"id":2,"v":[10],"w":[9]}
        {"id":3,"v":{"b":1,"a":null},"w":{"a":null,"b":1e0}}
        {"id":4,"v":"[1, 2]","w":"[1,2]"}
        {"id":5,"v":5}"#;
    for (filter, ids) in [
        ("v = '[1,2]'", "1"),
        ("v = '[1, 2]'", "14"),
        ("v > '[9]'", "23"),
        ("v = text '[1,2]'", ""),
        (r#"v in ('{"a": null, "b": 1}', text '[10]', '5')"#, "235"),
        ("v not in ('[1,2]', 'x')", "2345"),
        ("v = w", "13"),
        ("id < 4 and v > w", "2"),
    ] {
        let input = Input::jsonl(text).columns(&["id"]).filter(filter);
        assert_eq!(input.rows().concat(), ids, "{filter}");
    }
}
