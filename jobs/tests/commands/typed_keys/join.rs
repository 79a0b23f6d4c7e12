//! `mr join` and `mr sample` on typed columns.

use mr_runner::{Decimal, Join, Joiner, Options, Output, Result, Type};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use super::oracle::{ExactNumber, create_seeded_config};
use super::tables::{
    FLOAT, INT, PLANS, generate_number_files, get_timestamp_type, write_number_files, write_parquet,
};
use crate::support::{TestDirectory, assert_mentions, sort_lines};

fn run_join(directory: &TestDirectory, arguments: &str) -> String {
    sort_lines(&directory.run(&format!("join {arguments} --output-format csv"))).join(" ")
}

proptest! {
    #![proptest_config(create_seeded_config(1))]

    #[test]
    fn every_strategy_matches_exact_values(files in generate_number_files()) {
        let directory = TestDirectory::new();
        let keys: Vec<_> = write_number_files(&directory, &files).iter().map(|key| ExactNumber::parse(key)).collect();
        let pairs = (0..keys.len()).flat_map(|left| (0..keys.len()).map(move |right| [left, right]));
        let expected: Vec<_> = pairs.filter(|&[left, right]| keys[left] == keys[right]).collect();
        for flags in ["--using replicated", "--using reducer-replicated", "--using repartition", "--using skewed", "--salt 2", "--hot 1.0"] {
            let result = directory.run(&format!("join t t --on k {flags} {} --output-format csv", PLANS[1]));
            let parse_ids = |line: &str| [1, 2].map(|index| line.split(',').nth(index).unwrap().parse().unwrap());
            let mut pairs: Vec<[usize; 2]> = result.lines().skip(1).map(parse_ids).collect();
            pairs.sort_unstable();
            prop_assert_eq!(&pairs, &expected, "{}", flags);
        }
    }
}

#[test]
fn numbers_join_across_types_and_scales() {
    let directory = TestDirectory::new();
    write_parquet(&directory, "i", &[INT, Type::Text], "k,a\n1,x\n2,y\n");
    write_parquet(&directory, "f", &[FLOAT, Type::Text], "k,b\n1.0,p\n2.5,q\n,r\n");
    assert_eq!(run_join(&directory, "i f --on k"), "1,x,p k,a,b");
    assert_eq!(run_join(&directory, "i f --on k:text"), "k,a,b");
    write_parquet(&directory, "d0", &[Type::Decimal { precision: 20, scale: 0 }], "k\n7\n");
    write_parquet(&directory, "d18", &[Type::Decimal { precision: 38, scale: 18 }], "k\n7\n");
    assert_eq!(run_join(&directory, "d0 d18 --on k"), "7 k");
}

#[test]
fn text_is_parsed_as_the_type_that_it_meets() {
    let directory = TestDirectory::with(&[
        ("n.csv", "k,c\n42.0,a\n0042,b\nnone,c\n"),
        ("n.jsonl", "{\"k\":42,\"j\":1}\n"),
        ("t.csv", "t,c\n2027-01-02 09:30:00,z\nsoon,y\n"),
        ("hive/t=2027-01-02%2009%3A30/0.csv", "c\nh\n"),
    ]);
    write_parquet(&directory, "n", &[INT], "k\n42\n");
    write_parquet(&directory, "t", &[get_timestamp_type(6)], "t\n2027-01-02T09:30:00\n");
    assert_eq!(run_join(&directory, "n n.csv --on k"), "42,a k,c");
    assert_eq!(run_join(&directory, "n.csv n --on k --how anti"), "0042,b k,c none,c");
    assert_eq!(run_join(&directory, "n.jsonl n.csv --on k"), "42,1,a k,j,c");
    assert_eq!(run_join(&directory, "t t.csv --on t"), "2027-01-02T09:30:00.000000,z t,c");
    assert_eq!(run_join(&directory, "t hive --on t"), "2027-01-02T09:30:00.000000,h t,c");
}

#[test]
fn json_numbers_join_by_value_and_strings_by_bytes() {
    let directory = TestDirectory::with(&[
        ("a.jsonl", "{\"k\":1.0}\n{\"k\":\"1.10\"}\n{\"k\":\"7\"}\n"),
        ("b.jsonl", "{\"k\":1}\n{\"k\":\"1.1\"}\n{\"k\":7}\n"),
    ]);
    assert_eq!(run_join(&directory, "a.jsonl b.jsonl --on k:text"), "7 k");
    // The sample shows "1.10" and "1.1", so the default is refused.
    directory.assert_fails("join a.jsonl b.jsonl --on k", &["k:num"]);
    directory.write("b.jsonl", "{\"k\":1}\n{\"k\":\"x\"}\n{\"k\":7}\n");
    assert_eq!(run_join(&directory, "a.jsonl b.jsonl --on k"), "1.0 7 k");
}

#[test]
fn text_keys_that_match_only_as_numbers_need_a_suffix() {
    let create_csv = |keys: std::ops::Range<u32>, suffix: &str| {
        keys.fold("k\n".to_owned(), |csv, key| format!("{csv}{key}{suffix}\n"))
    };
    let directory = TestDirectory::with(&[
        ("i.csv", "k,a\n1,x\n2.5,y\n003,z\n"),
        ("f.csv", "n,b\n1.0,p\n2.5,q\n3,r\n"),
        ("low.csv", &create_csv(0..200, "")),
        ("high.csv", &create_csv(200..400, ".0")),
        ("versions.csv", "k\n1.1\n1.10\n"),
        ("words.csv", "k\nten\n"),
    ]);
    directory.assert_fails("join low.csv f.csv --on k=n", &["\"1\"", "\"1.0\"", "--on k=n:num"]);
    directory.assert_fails("join low.csv high.csv --on k", &["--on k:num", "--on k:text"]);
    assert_eq!(run_join(&directory, "i.csv f.csv --on k=n:num"), "003,z,r 1,x,p 2.5,y,q k,a,b");
    assert_eq!(run_join(&directory, "i.csv f.csv --on k=n:text"), "2.5,y,q k,a,b");
    assert_eq!(run_join(&directory, "versions.csv versions.csv --on k"), "1.1 1.10 k");
    directory.assert_fails("join i.csv words.csv --on k:num", &["words.csv", "line 2", "ten"]);
}

#[test]
fn a_plan_and_a_hot_key_apply_to_a_join_of_other_types() {
    let csv = format!("k\n{}2.0\n", "1.0\n".repeat(50));
    let directory = TestDirectory::with(&[("large.csv", &csv)]);
    write_parquet(&directory, "large", &[FLOAT], &csv);
    write_parquet(&directory, "small", &[INT], "k\n1\n");
    for (input, flags) in
        [("large", "--plan plan"), ("large.csv", "--plan plan"), ("large", "--hot 1")]
    {
        directory.run(&format!("sample {input} --on k -o plan --overwrite"));
        assert_mentions(&directory.run("cat plan"), &["hot key,1.0,50,"]);
        directory
            .run(&format!("join {input} small --on k {flags} --reducers 4 -o out --overwrite"));
        let report = directory.report("out");
        let tasks = &report["steps"].as_array().unwrap().last().unwrap()["phases"][1]["tasks"];
        let row_counts =
            tasks.as_array().unwrap().iter().map(|task| task["records_in"].as_u64().unwrap());
        assert!(row_counts.max().unwrap() < 40, "{input} {flags}");
        assert_eq!(directory.run("aggregate out --count --output-format csv"), "count\n50\n");
    }
}

#[derive(Serialize, Deserialize)]
struct KeyedRow {
    exact: Decimal,
    float: f64,
    time: chrono::NaiveDateTime,
    id: i64,
}

#[derive(Clone)]
struct IdJoiner;

impl Joiner for IdJoiner {
    type Left<'a> = KeyedRow;
    type Right<'a> = KeyedRow;
    type Key<'a> = (Decimal, f64, chrono::NaiveDateTime);

    fn left_key<'a>(&self, row: &'a KeyedRow) -> Option<Self::Key<'a>> {
        Some((row.exact, row.float, row.time))
    }

    fn right_key<'a>(&self, row: &'a KeyedRow) -> Option<Self::Key<'a>> {
        self.left_key(row)
    }

    fn join(
        &mut self,
        left: Option<KeyedRow>,
        right: Option<KeyedRow>,
        out: &mut Output,
    ) -> Result {
        out.write(&(left.map(|row| row.id), right.map(|row| row.id)))
    }
}

#[test]
fn a_typed_joiner_matches_the_same_rows_as_the_command() {
    let directory = TestDirectory::new();
    let create_csv = |zero| {
        format!(
            "exact,float,time,id\n0.1,0.1,2027-01-02T09:30:00,1\n2,{zero},2027-01-02T09:30:00.5,2\n3,NaN,2027-01-02,3\n"
        )
    };
    let decimal = Type::Decimal { precision: 9, scale: 2 };
    write_parquet(
        &directory,
        "left",
        &[FLOAT, Type::Float(32), get_timestamp_type(3), INT],
        &create_csv("-0.0"),
    );
    write_parquet(
        &directory,
        "right",
        &[decimal, FLOAT, get_timestamp_type(9), INT],
        &create_csv("0.0"),
    );
    directory.run("join left right --on exact --on float --on time -o command");
    let options =
        Options { output: Some(directory.path("library")), quiet: true, ..Options::default() };
    let run_joiner = |run: &mr_runner::Run| {
        let (left, right) =
            (run.input(directory.path("left"))?, run.input(directory.path("right"))?);
        Join::new(IdJoiner, left, right).columns(["id", "id_right"]).run(run).map(drop)
    };
    mr_runner::run(options, run_joiner).unwrap();
    for output in ["command", "library"] {
        let ids =
            directory.run(&format!("select {output} --columns id,id_right --output-format csv"));
        assert_eq!(sort_lines(&ids), ["1,1", "2,2", "3,3", "id,id_right"], "{output}");
    }
}

#[test]
fn a_join_key_has_the_fields_of_the_first_release() {
    assert_eq!("a=b:num".parse(), Ok(mr_jobs::On { names: vec!["a".into(), "b:num".into()] }));
}

#[test]
fn a_key_that_is_a_path_adds_no_column() {
    let directory = TestDirectory::with(&[
        ("n.jsonl", "{\"u\":{\"id\":1},\"x\":\"a\"}\n{\"u\":{\"id\":2},\"x\":\"b\"}\n"),
        ("c.csv", "id,name\n1,one\n3,three\n"),
        ("c.jsonl", "{\"id\":1,\"name\":\"one\"}\n{\"id\":3,\"name\":\"three\"}\n"),
    ]);
    let (first, second) = (r#""{""id"":1}",a"#, r#""{""id"":2}",b"#);
    for (flags, expected) in [
        ("--how inner", format!("{first},one u,x,name")),
        ("--how left", format!("{first},one {second}, u,x,name")),
        ("--how right", format!("{first},1,one ,,3,three u,x,id,name")),
        ("--how full", format!("{first},1,one {second},, ,,3,three u,x,id,name")),
        ("--how full --where u.id!=2", format!("{first},1,one u,x,id,name")),
        ("--how full --where id=3", ",,3,three u,x,id,name".into()),
    ] {
        assert_eq!(
            run_join(&directory, &format!("n.jsonl c.csv --on u.id=id {flags}")),
            expected,
            "{flags}"
        );
    }
    let matched = r#"{"u":{"id":1},"x":"a","name":"one"}"#;
    assert_eq!(sort_lines(&directory.run("join n.jsonl c.csv --on u.id=id")), [matched]);
    assert_eq!(
        sort_lines(&directory.run("join n.jsonl c.jsonl --on u.id=id --how right")),
        [
            r#"{"u":null,"x":null,"id":3,"name":"three"}"#,
            r#"{"u":{"id":1},"x":"a","id":1,"name":"one"}"#
        ]
    );
}

#[test]
fn a_broadcast_join_of_arrow_batches_equals_a_repartition_join_of_rows() {
    let or_null = |is_null: bool, text: String| if is_null { String::new() } else { text };
    let format_left = |row: usize| {
        let key = or_null(row.is_multiple_of(17), (row / 3 % 40).to_string());
        format!("{key},{row},{}\n", or_null(row.is_multiple_of(5), format!("[{row}]")))
    };
    let format_right = |row: usize| {
        let name = or_null(row.is_multiple_of(4), format!("name {row}"));
        format!("{},{name},{row}.50,[{row}]\n", row % 30)
    };
    let (directory, list) = (TestDirectory::new(), Type::List(&INT));
    let left: String = (0..300).map(format_left).collect();
    write_parquet(&directory, "l", &[INT, INT, list], &format!("k,id,a\n{left}"));
    let right: String = (0..35).map(format_right).collect();
    let types = [INT, Type::Text, Type::Decimal { precision: 9, scale: 2 }, list];
    write_parquet(&directory, "r", &types, &format!("k,name,price,b\n{right}"));
    for flags in ["inner", "left", "full", "semi", "anti", "left --max-file-rows 50"] {
        let join = format!("join l r --on k --how {flags} --using");
        directory.run(&format!("{join} replicated -o o --overwrite"));
        let actual = directory.run("select o --output-format csv");
        let expected = directory.run(&format!(
            "{} repartition --output-format csv",
            join.replace(" --max-file-rows 50", "")
        ));
        assert_eq!(sort_lines(&actual), sort_lines(&expected), "{flags}");
    }
}
