//! The types of a Parquet output are declared or inferred without loss, whatever the tasks.

use proptest::prelude::*;
use proptest::sample::select;
use walkdir::WalkDir;

use crate::support::{TestDirectory, assert_mentions, sort_lines};

/// Returns the columns of the parts in `output`, which must all have the same.
#[track_caller]
fn read_schema(directory: &TestDirectory, output: &str) -> String {
    let paths = WalkDir::new(directory.path(output)).into_iter().map(|it| it.unwrap().into_path());
    let parts = paths.filter(|path| path.is_file() && path.extension() == Some("parquet".as_ref()));
    let mut schemas = Vec::from_iter(parts.map(|path| {
        let plan =
            directory.run(&format!("select `{}` -o unused.parquet --explain", path.display()));
        let columns = plan.lines().skip_while(|line| !line.starts_with("  output:")).skip(1);
        Vec::from_iter(columns.map(str::trim)).join(", ")
    }));
    schemas.dedup();
    assert_eq!(schemas.len(), 1, "{schemas:?}");
    schemas.remove(0)
}

#[test]
fn csv_becomes_typed_parquet() {
    let table = "n,x,price,zip,ok,day,at\n1,1.5,2.50,0042,true,2027-01-02,2027-01-02 09:30:00\n";
    let directory = TestDirectory::with(&[("t.csv", table)]);
    let plan = directory.run("select t.csv -o o.parquet --schema `n int` --explain");
    assert_mentions(&plan, &["    n INTEGER\n", "    day DATE, inferred from a sample\n"]);
    let expected =
        "n BIGINT, x DOUBLE, price DECIMAL(18,2), zip VARCHAR, ok BOOLEAN, day DATE, at TIMESTAMP";
    for job in [
        "select t.csv",
        "sort t.csv --key n",
        "aggregate t.csv --by n --by x --by price --by zip --by ok --by day --by at",
    ] {
        directory.run(&format!("{job} -o o.parquet --overwrite"));
        assert_eq!(read_schema(&directory, "o.parquet"), expected, "{job}");
        let row = "1,1.5,2.50,0042,true,2027-01-02,2027-01-02T09:30:00.000000\n";
        assert!(directory.run("select o.parquet").ends_with(row));
    }
}

#[test]
fn json_strings_stay_text_and_nested_values_get_nested_types() {
    let events = "{\"id\":\"1\",\"user\":{\"age\":30},\"tags\":[\"a\"]}\n{\"id\":\"2\",\"user\":null,\"tags\":[]}\n";
    let directory = TestDirectory::with(&[("e.jsonl", events), ("t.csv", "id,n\n1,5\n")]);
    directory.run("select e.jsonl -o o.parquet");
    let expected = "id VARCHAR, user STRUCT(age BIGINT), tags VARCHAR[]";
    assert_eq!(read_schema(&directory, "o.parquet"), expected);
    assert_eq!(directory.run("select o.parquet --output-format jsonl"), events);
    directory.run("join e.jsonl t.csv --on id -o j.parquet");
    assert_eq!(read_schema(&directory, "j.parquet"), format!("{expected}, n BIGINT"));
}

#[test]
fn a_late_value_widens_its_column_and_no_value_changes() {
    let rows = "{\"k\":1,\"v\":1.10}\n".repeat(40_000) + "{\"k\":2,\"v\":\"beta\"}\n";
    let directory = TestDirectory::with(&[("t.jsonl", &rows)]);
    for job in [
        "select t.jsonl --threads 1",
        "select t.jsonl --split-size 300000 --partition-by k",
        "sort t.jsonl --key k --reducers 2",
        "select t.jsonl --split-size 300000 --executor command --workers 2",
    ] {
        directory.run(&format!("{job} -o o.parquet --overwrite"));
        assert_mentions(&read_schema(&directory, "o.parquet"), &["v VARCHAR"]);
        let counts = directory.run("aggregate o.parquet --by v --count");
        assert_eq!(sort_lines(&counts), ["1.10,40000", "beta,1", "v,count"], "{job}");
    }
}

#[test]
fn an_output_without_rows_has_the_declared_types() {
    let directory = TestDirectory::with(&[("t.csv", "n,x\n")]);
    directory.run("select t.csv --schema `x decimal(9,2)` -o o.parquet");
    assert_eq!(read_schema(&directory, "o.parquet"), "n VARCHAR, x DECIMAL(9,2)");
}

#[test]
fn types_that_differ_between_files_are_widened() {
    let directory =
        TestDirectory::with(&[("t.csv", "n,t,s\n1,2027-01-02 09:30:00.5,\"{\"\"a\"\":1}\"\n")]);
    directory.run("select t.csv --schema `n int, t timestamp(3), s struct(a int)` -o a.parquet");
    directory.run("select t.csv --schema `n decimal(3,2), t timestamp, s struct(b date, a long)` -o b.parquet");
    directory.run("sort a.parquet b.parquet --key n -o o.parquet");
    let expected = "n DECIMAL(12,2), t TIMESTAMP, s STRUCT(a BIGINT, b DATE)";
    assert_eq!(read_schema(&directory, "o.parquet"), expected);
    let row = "{\"n\":1.00,\"t\":\"2027-01-02T09:30:00.500000\",\"s\":{\"a\":1,\"b\":null}}\n";
    assert_eq!(directory.run("select o.parquet --output-format jsonl"), row.repeat(2));
}

#[test]
fn a_declared_type_converts_a_parquet_column() {
    let directory = TestDirectory::with(&[("t.csv", "n,s\n10,007\n9,8\n300,9\n")]);
    directory.run("select t.csv -o t.parquet");
    directory.run("select t.parquet --schema `n varchar, s tinyint` --where `s < 9` -o o.parquet");
    assert_eq!(read_schema(&directory, "o.parquet"), "n VARCHAR, s TINYINT");
    assert_eq!(directory.run("select o.parquet"), "n,s\n10,7\n9,8\n");
    let phrases = ["part-00000.parquet", "row 3", "column \"n\"", "TINYINT"];
    directory.assert_fails("select t.parquet --schema `n tinyint`", &phrases);
}

/// Groups of values in the text form that their inferred type gives them again.
const VALUE_GROUPS: &[&[&str]] = &[
    &["0", "-7", "9007199254740993"],
    &["1.5", "-0.25", "1e-7"],
    &["1.10", "-20.00"],
    &["true", "false"],
    &["2027-01-02", "0001-12-31"],
    &["2027-01-02T09:30:00.000001Z"],
    &["0042", "+1", "é", "2027-02-30"],
];

/// Generates the values of one group and NULLs, with up to one value of another group.
fn generate_column() -> impl Strategy<Value = Vec<&'static str>> {
    let generate_values = |group: &'static [&'static str]| {
        prop::collection::vec(prop_oneof![1 => Just(""), 2 => select(group)], 12)
    };
    let outlier = prop::option::of((0..12_usize, select(VALUE_GROUPS).prop_flat_map(select)));
    (select(VALUE_GROUPS).prop_flat_map(generate_values), outlier).prop_map(
        |(mut values, outlier)| {
            outlier.into_iter().for_each(|(index, value)| values[index] = value);
            values
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(6)
    })]

    #[test]
    fn values_survive_and_the_schema_depends_on_neither_threads_nor_splits(
        columns in prop::collection::vec(generate_column(), 8),
    ) {
        // One row in each file, so that the sample lacks some rows.
        let directory = TestDirectory::new();
        for row in 0..12 {
            let fields = Vec::from_iter(columns.iter().map(|column| column[row])).join(",");
            directory.write(&format!("t/{row:02}.csv"), format!("id,a,b,c,d,e,f,g,h\n{row},{fields}\n"));
        }
        let mut results = Vec::new();
        for job in ["select t --threads 1", "select t --threads 3 --split-size 200", "sort t --key id:num --reducers 3"] {
            directory.run(&format!("{job} --header -o o.parquet --overwrite"));
            results.push((read_schema(&directory, "o.parquet"), directory.run("select o.parquet")));
        }
        results.dedup();
        prop_assert_eq!(results.len(), 1, "{:?}", results);
        let parse = |text: &str| text.parse::<mr_runner::Decimal>().ok();
        prop_assert_eq!(results[0].1.lines().count(), 13);
        for (row, line) in results[0].1.lines().skip(1).enumerate() {
            for (actual, column) in line.split(',').skip(1).zip(&columns) {
                let expected = column[row];
                let is_same_number = parse(actual).is_some()
                    && parse(actual) == parse(expected)
                    && !["0042", "+1"].contains(&expected);
                prop_assert!(actual == expected || is_same_number, "{expected} became {actual}");
            }
        }
    }
}
