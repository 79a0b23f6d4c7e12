//! `--schema` declares the types of input columns.

use crate::support::{TestDirectory, assert_mentions};

#[test]
fn json_output_has_the_declared_kinds() {
    let table = "n,x,ok,tags,zip\n007,2,T,\"[1, 2]\",0042\n+1,,False,,7\n";
    let directory = TestDirectory::with(&[
        ("t.csv", table),
        ("t.jsonl", "{\"n\":1,\"s\":\"02\",\"j\":\"a\"}\n"),
    ]);
    let schema = "N int, x decimal(9,2), ok boolean, tags array<int>";
    assert_eq!(
        directory.run(&format!("select t.csv --schema `{schema}` --output-format jsonl")),
        "{\"n\":7,\"x\":2.00,\"ok\":true,\"tags\":[1, 2],\"zip\":\"0042\"}\n\
         {\"n\":1,\"x\":null,\"ok\":false,\"tags\":null,\"zip\":\"7\"}\n"
    );
    for job in ["select t.jsonl", "select t.jsonl --columns n,s,j", "sort t.jsonl --key s"] {
        let actual = directory.run(&format!("{job} --schema `n varchar, s bigint, j json`"));
        assert_eq!(actual, "{\"n\":\"1\",\"s\":2,\"j\":\"a\"}\n", "{job}");
    }
}

#[test]
fn keys_and_filters_follow_the_declared_type() {
    let directory =
        TestDirectory::with(&[("t.csv", "n,v\n10,a\n09,b\n9,c\n"), ("u.csv", "n,w\n9.0,1\n")]);
    assert_eq!(directory.run("sort t.csv --key n --schema `n int`"), "n,v\n9,b\n9,c\n10,a\n");
    let counts =
        directory.run("aggregate t.csv --by n --count --where `n < '10'` --schema `n int`");
    assert_eq!(counts, "n,count\n9,2\n");
    let joined = directory.run("join t.csv u.csv --on n --schema `n int, w double`");
    assert_eq!(joined, "n,v,w\n9,b,1.0\n9,c,1.0\n");
}

#[test]
fn directory_columns_and_paths_have_declared_types() {
    let row = "id,u\n1,\"{\"\"a\"\":\"\"07\"\"}\"\n";
    let directory =
        TestDirectory::with(&[("t/m=9/0.csv", row), ("t/m=10/0.csv", row), ("t/m=11/0.csv", row)]);
    let command = "select t --schema `m int, u struct(a int)` --columns m,u.a --where `m <= '10'`";
    assert_eq!(directory.run(command), "m,u.a\n10,7\n9,7\n");
}

#[test]
fn a_value_that_does_not_fit_is_a_bad_record() {
    for (data_type, fitting, unfitting) in [
        ("tinyint", "127", "128"),
        ("bigint", "1", "1.5"),
        ("decimal(4,2)", "99.99", "0.001"),
        ("float", "0.1", "16777217"),
        ("double", "0.10000000000000001", "9007199254740993"),
        ("boolean", "true", "2"),
        ("date", "2024-02-29", "2023-02-29"),
        ("timestamp(0)", "2027-01-02 09:30:00", "2027-01-02 09:30:00.5"),
        ("json", "[]", "["),
        ("int[]", "[1]", "[true]"),
        ("struct(a int)", "{}", r#""{""a"":1,""a"":2}""#),
        ("map(text, int)", "{}", r#""{""a"":true,""a"":2}""#),
        ("struct(a int)", "{}", "\"{\"\"b\"\":1}\""),
    ] {
        let directory =
            TestDirectory::with(&[("t.csv", &format!("id,v\n1,{fitting}\n2,{unfitting}\n"))]);
        let command = format!("select t.csv --schema `v {data_type}`");
        directory.assert_fails(&command, &["t.csv", "line 3", "column \"v\"", "--schema"]);
        let output = directory.run(&format!("{command} --max-bad-records 1"));
        assert!(output.starts_with("id,v\n1,") && output.lines().count() == 2, "{output}");
    }
}

#[test]
fn an_unknown_column_or_type_is_an_error() {
    let directory = TestDirectory::with(&[("t.csv", "id\n1\n"), ("t.jsonl", "{\"id\":1}\n")]);
    for file in ["t.csv", "t.jsonl"] {
        directory
            .assert_fails(&format!("select {file} --schema `idd int`"), &["--schema", "\"idd\""]);
    }
    assert_mentions(
        &directory.stderr(2, "select t.csv --schema `id integr`"),
        &["`integr`", "BIGINT"],
    );
}
