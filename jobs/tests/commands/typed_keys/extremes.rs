//! Values at the limits of their types, through keys, record files and directories.

use mr_runner::Type;

use super::tables::{FLOAT, INT, get_timestamp_type, read_types, write_parquet};
use crate::support::{TestDirectory, sort_lines};

/// Asserts that `csv`, whose rows differ, survives a group key and a record file on its way from
/// Parquet to Parquet.
#[track_caller]
fn assert_survives(data_type: Type, csv: &str) {
    let directory = TestDirectory::new();
    write_parquet(&directory, "in", &[data_type], csv);
    let expected = directory.run("cat in");
    assert_eq!(sort_lines(&expected.replace('"', "")), sort_lines(&csv.replace('"', "")));
    directory.run("select in --output-format records -o records");
    let jobs = ["aggregate in --by v", "aggregate records --by v", "select records"];
    for (index, job) in jobs.into_iter().enumerate() {
        directory.run(&format!("{job} --output-format parquet -o out{index}"));
        assert_eq!(read_types(&directory, &format!("out{index}")), [data_type], "{job}");
        let actual = directory.run(&format!("cat out{index}"));
        assert_eq!(sort_lines(&actual), sort_lines(&expected), "{job}");
    }
}

#[test]
fn the_least_date_and_timestamp_differ_from_negative_infinity() {
    assert_survives(Type::Date, "v\n-5877641-06-23\n-infinity\n");
    assert_survives(get_timestamp_type(9), "v\n1677-09-21T00:12:43.145224192\n-infinity\n");
    assert_survives(get_timestamp_type(3), "v\n-292275055-05-16T16:47:04.192\n-infinity\n");
}

#[test]
fn a_nested_json_null_differs_from_null() {
    assert_survives(Type::List(&Type::Json), "v\n[null]\n[null  ]\n[1]\n[\"1\"]\n");
    let map_type = Type::map(Type::Text, Type::Json);
    assert_survives(map_type, "v\n{\"a\":null}\n{\"a\":null  }\n");
}

#[test]
fn a_calendar_interval_keeps_its_months_days_and_milliseconds() {
    assert_survives(Type::CalendarInterval, "v\nP1Y2M3DT4.005S\nP1M\nP30D\nPT720H\nPT0S\n");
}

#[test]
fn sums_and_means_of_floats_propagate_nan_and_infinity() {
    let csv = "k,f\n1,1.5\n1,inf\n2,NaN\n2,1e300\n3,inf\n3,-inf\n4,-inf\n4,\n5,0.1\n5,0.2\n";
    let directory = TestDirectory::with(&[("t.csv", csv)]);
    write_parquet(&directory, "t", &[INT, FLOAT], csv);
    let expected = "k,sum_f,mean_f\n1,inf,inf\n2,NaN,NaN\n3,NaN,NaN\n4,-inf,-inf\n5,0.3,0.15\n";
    for input in ["t", "t --split-size 100", "t.csv --schema `f double` --split-size 8"] {
        let actual = directory
            .run(&format!("aggregate {input} --by k --sum f --mean f --output-format csv"));
        assert_eq!(sort_lines(&actual), sort_lines(expected), "{input}");
    }
    write_parquet(&directory, "large", &[FLOAT, FLOAT], "a,b\n1e50,1e308\n1,1e308\n");
    let sums = directory.run("aggregate large --sum a --sum b --output-format csv");
    assert_eq!(sums, "sum_a,sum_b\n1e+50,inf\n");
    directory.assert_fails("aggregate t.csv --sum f", &["line 3", "not a number"]);
}

#[test]
fn a_partition_value_that_is_not_utf8_is_read_as_its_bytes() {
    let directory = TestDirectory::new();
    directory.write("in/k=%FF%2F/t.csv", "n\n1\n");
    directory.write("in/k=%25FF%2F/t.csv", "n\n2\n");
    for format in ["csv", "parquet", "records"] {
        directory.run(&format!("select in --partition-by k --output-format {format} -o {format}"));
        let rows = directory.run_bytes(&format!("sort {format} --key n --output-format csv"));
        assert_eq!(rows, b"n,k\n1,\xFF/\n2,%FF/\n", "{format}");
    }
}

#[test]
fn a_value_that_the_parquet_writer_rejects_is_found_in_the_input() {
    let directory =
        TestDirectory::with(&[("seconds.csv", "k,t\n1,2027-01-01\n2,+999999999-01-01\n")]);
    write_parquet(&directory, "t/a", &[INT, get_timestamp_type(9)], "k,t\n1,2027-01-01\n");
    let distant = "k,t\n2,2027-01-01\n3,9999-12-31\n";
    write_parquet(&directory, "t/b", &[INT, get_timestamp_type(3)], distant);
    for job in ["select t", "select t --columns `t as u`", "sort t --key k", "aggregate t --by t"] {
        let position = ["t/b/part-", "row 2, column \"t\"", "cannot hold \"9999-12-31"];
        directory.assert_fails(&format!("{job} -o out"), &position);
    }
    directory.assert_fails(
        "sort seconds.csv --key k --schema `t timestamp(0)` --output-format parquet -o out",
        &["seconds.csv, line 3, column \"t\"", "out of the range"],
    );
}
