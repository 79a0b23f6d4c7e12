//! `mr aggregate` and `mr sessionize` on typed columns.

use std::collections::BTreeMap;

use mr_runner::Type;
use proptest::prelude::*;

use super::oracle::{ExactNumber, create_seeded_config};
use super::tables::{
    FLOAT, INT, PLANS, generate_number_files, get_timestamp_type, read_types, write_number_files,
    write_parquet,
};
use crate::support::{TestDirectory, sort_lines};

proptest! {
    #![proptest_config(create_seeded_config(3))]

    #[test]
    fn groups_match_exact_values(files in generate_number_files()) {
        let directory = TestDirectory::new();
        let keys = write_number_files(&directory, &files);
        for (input, keys) in [("t", &keys[..]), ("t/1", &files[1]), ("t/3", &files[3])] {
            let mut expected = BTreeMap::new();
            keys.iter().for_each(|key| *expected.entry(ExactNumber::parse(key)).or_insert(0) += 1);
            let run = |flags: &str| directory.run(&format!("aggregate {input} {flags} --output-format csv"));
            let results = PLANS.map(|plan| run(&format!("--by k --count {plan}")));
            prop_assert_eq!(sort_lines(&results[0]), sort_lines(&results[1]));
            let rows = results[0].lines().skip(1).map(|line| line.split_once(',').unwrap());
            let mut groups: Vec<_> = rows.map(|(key, count)| (ExactNumber::parse(key), count.parse().unwrap())).collect();
            groups.sort();
            prop_assert_eq!(run(&format!("--distinct k {}", PLANS[1])), format!("distinct_k\n{}\n", expected.len()));
            // JSON alone is compared as decimals, of up to 38 digits.
            if input != "t/3" {
                let extremes = run(&format!("--min k --max k {}", PLANS[1]));
                let extremes: Vec<_> = extremes.lines().nth(1).unwrap().split(',').map(ExactNumber::parse).collect();
                prop_assert_eq!(extremes, [groups[0].0.clone(), groups[groups.len() - 1].0.clone()]);
            }
            prop_assert_eq!(groups, expected.into_iter().collect::<Vec<(_, usize)>>());
        }
    }
}

#[test]
fn timestamps_are_one_key_across_units_and_text() {
    let directory = TestDirectory::with(&[("t/text.csv", "t\n2027-01-02 09:30\n")]);
    for digits in [3, 6, 9] {
        let types = [get_timestamp_type(digits)];
        write_parquet(&directory, &format!("t/{digits}"), &types, "t\n2027-01-02T09:30:00\n");
    }
    let result = directory.run("aggregate t --by t --count --distinct t --output-format csv");
    let rows: Vec<_> = result.lines().skip(1).collect();
    assert!(
        matches!(rows[..], [row] if row.starts_with("2027-01-02T09:30:00.000") && row.ends_with(",4,1")),
        "{rows:?}"
    );
}

#[test]
fn negative_zero_groups_with_zero_and_keys_keep_their_text_form() {
    let directory = TestDirectory::new();
    let types = [FLOAT, Type::Decimal { precision: 9, scale: 2 }, Type::Bool, Type::List(&FLOAT)];
    write_parquet(
        &directory,
        "t",
        &types,
        "f,d,b,l\n-0.0,7,true,[1]\n0.0,7,true,[1]\n1.5,,false,[]\n",
    );
    assert_eq!(
        sort_lines(
            &directory.run("aggregate t --by f --by d --by b --by l --count --output-format csv")
        ),
        ["0.0,7.00,true,[1.0],2", "1.5,,false,[],1", "f,d,b,l,count"]
    );
}

#[test]
fn extremes_of_dates_and_timestamps_keep_their_types() {
    let (directory, types) =
        (TestDirectory::new(), [get_timestamp_type(3), Type::Date, Type::Float(32)]);
    let csv = "t,d,f\n2027-01-02T09:30:00,infinity,0.1\n1969-12-31T23:59:59.5,+010000-01-01,NaN\n,2027-01-02,\n";
    write_parquet(&directory, "t", &types, csv);
    directory.run("aggregate t --min t --max t --min d --max d --min f --max f -o out");
    assert_eq!(read_types(&directory, "out"), types.map(|it| [it; 2]).concat());
    assert_eq!(
        directory.run("cat out").lines().nth(1),
        Some("1969-12-31T23:59:59.500,2027-01-02T09:30:00.000,2027-01-02,infinity,0.1,NaN")
    );
    directory.write("t2.csv", "d\nsoon\n");
    directory.assert_fails("aggregate t t2.csv --max d", &["t2.csv", "line 2", "soon", "d:text"]);
}

#[test]
fn json_numbers_group_by_value_and_strings_by_bytes() {
    let keys = ["1.5", "1.50", "15e-1", r#""1.10""#, r#""1.1""#, "[1, 2]", "[1,2.0]", "-0", "0"];
    for first in 0..keys.len() {
        let rows = keys.iter().cycle().skip(first).take(keys.len());
        let rows: String = rows.map(|key| format!("{{\"k\":{key}}}\n")).collect();
        let directory = TestDirectory::with(&[("a.jsonl", &rows)]);
        let result = directory.run(&format!(
            "aggregate a.jsonl --by k --count {}",
            ["", "--split-size 1"][first % 2]
        ));
        let expected = [(r#""1.1""#, 1), (r#""1.10""#, 1), ("-0", 2), ("1.50", 3), ("[1, 2]", 2)];
        assert_eq!(
            sort_lines(&result),
            expected.map(|(key, count)| format!("{{\"k\":{key},\"count\":{count}}}"))
        );
    }
}

#[test]
fn structs_are_one_key_although_their_fields_differ_between_files() {
    let directory = TestDirectory::with(&[
        ("a.jsonl", r#"{"s":{"x":1,"y":2}}"#),
        ("b.jsonl", "{\"s\":{\"z\":null,\"y\":2,\"x\":1}}\n{\"s\":{\"z\":3}}"),
    ]);
    for name in ["a", "b"] {
        directory.run(&format!("select {name}.jsonl --output-format parquet -o t/{name}"));
    }
    assert_eq!(
        sort_lines(&directory.run("aggregate t --by s --count --output-format jsonl")),
        [
            r#"{"s":{"x":1,"y":2,"z":null},"count":2}"#,
            r#"{"s":{"x":null,"y":null,"z":3},"count":1}"#
        ]
    );
}

#[test]
fn declared_types_apply_to_text_keys() {
    let directory = TestDirectory::with(&[("a.csv", "k,d\n007,2027-01-02\n7,2026-12-31\n")]);
    let result =
        directory.run("aggregate a.csv --schema `k bigint, d date` --by k --min d --count");
    assert_eq!(result, "k,min_d,count\n7,2026-12-31,2\n");
}

#[test]
fn a_sum_has_one_text_form() {
    let tiny = format!("0.{}1", "0".repeat(39));
    for (values, expected) in
        [(["1e30", "-1e30", "1e-40"], &*tiny), (["1e300", "-1e300", "2e200"], "2e200")]
    {
        for order in [[0, 1, 2], [0, 2, 1]] {
            let csv = format!("v\n{}\n", order.map(|index| values[index]).join("\n"));
            let directory = TestDirectory::with(&[("a.csv", &csv)]);
            for plan in ["", "--split-size 1"] {
                let result = directory.run(&format!("aggregate a.csv --sum v {plan}"));
                assert_eq!(result, format!("sum_v\n{expected}\n"));
            }
        }
    }
}

#[test]
fn sessions_use_typed_users_and_times() {
    let (directory, time) = (TestDirectory::new(), get_timestamp_type(6));
    let first = "u,t,d\n1,1969-12-31T23:59:59.5,2027-01-01\n1,1970-01-01T00:00:10,2027-01-03\n";
    write_parquet(&directory, "t/a", &[FLOAT, time, Type::Date], first);
    write_parquet(
        &directory,
        "t/b",
        &[INT, time, Type::Date],
        "u,t,d\n1,1970-01-01T00:00:00,2027-01-02\n",
    );
    for plan in PLANS {
        let run = |flags| {
            directory.run(&format!("sessionize t --by u {flags} {plan} --output-format csv"))
        };
        assert_eq!(
            run("--time t --gap 1"),
            "u,start,end,count\n1.0,1969-12-31T23:59:59.500000,1970-01-01T00:00:00.000000,2\n\
             1.0,1970-01-01T00:00:10.000000,1970-01-01T00:00:10.000000,1\n"
        );
        assert_eq!(run("--time d --gap 86400"), "u,start,end,count\n1.0,2027-01-01,2027-01-03,3\n");
    }
    write_parquet(&directory, "endless", &[INT, time], "u,t\n1,infinity\n");
    directory.assert_fails("sessionize endless --by u --time t --gap 1", &["endless", "infinite"]);
}

#[test]
fn arrow_batches_aggregate_as_the_same_rows_in_csv_do() {
    let format_row = |row: i64| {
        let or_null =
            |interval, text: String| if row % interval == 0 { String::new() } else { text };
        let fields = [
            or_null(5, format!("city {}", row % 3)),
            or_null(7, (row % 4 - 2).to_string()),
            (row * row % 1009 * 1000).to_string(),
            or_null(3, format!("{}.25", row % 50 - 20)),
            or_null(11, (i64::MAX / 40 - row).to_string()),
        ];
        fields.join(",") + "\n"
    };
    let csv = format!("city,level,id,price,huge\n{}", (1..600).map(format_row).collect::<String>());
    let directory = TestDirectory::with(&[("t.csv", &csv)]);
    let types = [Type::Text, Type::Int(32), INT, Type::Decimal { precision: 9, scale: 2 }, INT];
    write_parquet(&directory, "t", &types, &csv);
    for keys in ["", "--by city", "--by level --by city", "--by id"] {
        for measures in ["--count --mean price --min price --max level", "--sum huge --max huge"] {
            let [actual, expected] = ["t", "t.csv"].map(|input| {
                directory.run(&format!("aggregate {input} {keys} {measures} --output-format csv"))
            });
            assert_eq!(sort_lines(&actual), sort_lines(&expected), "{keys} {measures}");
        }
    }
}
