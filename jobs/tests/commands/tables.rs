//! `--append`, `--overwrite-partitions`, and outputs that are partitions of a table.

mod library;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use mr_runner::Manifest;

use crate::support::{TestDirectory, assert_mentions, get_testdata_path, sort_lines};

const FIRST_ROWS: &str = "id,day\na,1\nb,2\n";
const APPENDED_ROWS: &str = "id,day\na,1\nb,2\nc,2\nd,3\n";
const OVERWRITTEN_ROWS: &str = "id,day\na,1\nc,2\nd,3\n";

fn create_days() -> TestDirectory {
    TestDirectory::with(&[
        ("a.csv", "day,id\n1,a\n2,b\n"),
        ("b.csv", "day,id\n2,c\n3,d\n"),
        ("empty.csv", "day,id\n"),
    ])
}

fn create_table() -> TestDirectory {
    let directory = create_days();
    directory.run("select a.csv --partition-by day -o t");
    directory
}

fn read_schema(directory: &TestDirectory, table: &str) -> String {
    let schema = Manifest::read(&directory.path(table)).unwrap().schema;
    Vec::from_iter(schema.iter().map(|it| format!("{} {}", it.name, it.data_type))).join(", ")
}

fn list_formats() -> Vec<&'static str> {
    let mut formats = vec!["csv", "tsv --compress gzip", "records"];
    formats.extend(cfg!(feature = "parquet").then_some("parquet"));
    formats
}

#[test]
fn updates_add_rows_or_replace_partitions_in_each_format() {
    for format in list_formats().into_iter().chain(["jsonl"]) {
        for (flag, expected) in
            [("append", APPENDED_ROWS), ("overwrite-partitions", OVERWRITTEN_ROWS)]
        {
            let directory = create_days();
            for input in ["empty", "a", "empty", "b"] {
                directory.run(&format!(
                    "select {input}.csv --partition-by day --output-format {format} -o t --{flag}"
                ));
            }
            assert_eq!(directory.run("select t --output-format csv"), expected, "{format}");
            assert_eq!(
                directory.list("t"),
                ["_SUCCESS", "_report.json", "day=1", "day=2", "day=3"]
            );
            let manifest = Manifest::read(&directory.path("t")).unwrap();
            assert_eq!(manifest.parts.len(), expected.lines().count() - 1);
            assert_eq!((manifest.commits.len(), manifest.pending), (4, None));
            directory.run("select a.csv --partition-by day -o t --overwrite");
            assert_eq!(directory.run("cat t"), FIRST_ROWS);
        }
    }
}

#[test]
fn rows_are_read_in_commit_order() {
    let (directory, mut expected) = (TestDirectory::new(), String::from("n\n"));
    for number in 0..12 {
        directory.write("in.csv", format!("n\n{number}\n"));
        directory.run("select in.csv -o t --append");
        expected += &format!("{number}\n");
    }
    assert_eq!(directory.run("cat t"), expected);
}

#[test]
fn resume_skips_a_finished_append_and_a_plain_rerun_repeats_it() {
    let (directory, append) = (create_table(), "select b.csv --partition-by day -o t --append");
    directory.run(&format!("{append} --resume"));
    assert_mentions(&directory.stderr(0, &format!("{append} --resume")), &["already has the rows"]);
    assert_eq!(directory.run("cat t"), APPENDED_ROWS);
    directory.run(append);
    directory.write("b.csv", "day,id\n4,e\n");
    directory.run(&format!("{append} --resume"));
    assert_eq!(directory.run("cat t"), "id,day\na,1\nb,2\nc,2\nc,2\nd,3\nd,3\ne,4\n");
}

#[test]
fn an_incompatible_update_is_refused_with_its_cause() {
    let directory = create_table();
    directory.write("semicolons.csv", "day;id\n2;c\n");
    directory.write("wide.csv", "day,id,extra\n2,c,x\n");
    directory.write("other/data.csv", "day,id\n");
    for (arguments, status, phrase) in [
        ("b.csv --partition-by day -o t --output-format jsonl", 1, "add --output-format csv"),
        ("b.csv --partition-by day -o t --compress zstd", 1, "compression is none"),
        ("semicolons.csv --partition-by day -o t", 1, "delimiter is ','"),
        ("b.csv -o t", 1, "partitioned by day, and the result by no column"),
        ("b.csv --partition-by id -o t", 1, "partitioned by day, and the result by id"),
        ("wide.csv --partition-by day -o t", 1, "the columns id, and the result's have id, extra"),
        ("b.csv -o other", 1, "neither empty nor a job's output"),
        ("t --partition-by day -o t", 2, "is the input"),
        ("b.csv -o t --overwrite", 2, "--append conflicts with --overwrite"),
        ("b.csv -o -", 2, "--append needs an output path"),
    ] {
        assert_mentions(
            &directory.stderr(status, &format!("select {arguments} --append")),
            &[phrase],
        );
    }
    let stderr = directory.stderr(2, "select b.csv -o new --overwrite-partitions");
    assert_mentions(&stderr, &["needs --partition-by"]);
    assert_eq!(directory.run("cat t"), FIRST_ROWS);
}

#[test]
fn an_update_respects_what_users_did_to_partitions() {
    let (directory, update) = (create_table(), "select b.csv --partition-by day -o t");
    directory.write("t/day=2/mine.csv", "id\nm\n");
    directory
        .assert_fails(&format!("{update} --overwrite-partitions"), &["no job wrote", "mine.csv"]);
    fs::remove_dir_all(directory.path("t/day=2")).unwrap();
    directory.run("select a.csv --columns id -o t/day=3");
    directory.assert_fails(&format!("{update} --append"), &["t/day=3 is a separate output"]);
    fs::remove_dir_all(directory.path("t/day=3")).unwrap();
    directory.run(&format!("{update} --append"));
    assert_eq!(directory.run("cat t"), OVERWRITTEN_ROWS);
}

#[test]
fn new_partitions_inherit_permissions_and_bad_records_accumulate() {
    let directory = create_table();
    fs::set_permissions(directory.path("t"), fs::Permissions::from_mode(0o2750)).unwrap();
    for name in ["first", "second"] {
        directory.write("bad.csv", format!("day,id\n5,e\n6,f\n{name}\n"));
        directory.run("select bad.csv --partition-by day -o t --append --max-bad-records 1");
    }
    let get_mode = |name| fs::metadata(directory.path(name)).unwrap().permissions().mode();
    assert_eq!((get_mode("t") & 0o7777, get_mode("t/day=5") & 0o2000), (0o2750, 0o2000));
    let log = directory.read("t/_rejected.log");
    assert_mentions(&log, &["first", "second"]);
    assert_eq!(log.lines().count(), 2);
}

#[test]
fn new_files_have_the_column_order_of_the_table() {
    for format in list_formats() {
        for (first, second) in [("t", "t --append"), ("t/day=1", "t/day=2")] {
            let directory = TestDirectory::with(&[
                ("1.csv", "k,n,text\na,1,x\n"),
                ("2.csv", "text,k,n\n\"y,\"\"\nz\",# b,2\n,c,\n"),
            ]);
            directory.run(&format!("select 1.csv --output-format {format} -o {first}"));
            directory.run(&format!("select 2.csv --output-format {format} -o {second}"));
            let table = second.split(' ').next().unwrap();
            let part = Manifest::read(&directory.path(table)).unwrap().parts.pop().unwrap().file;
            let rows = directory.run(&format!("select {table}/{part} --output-format csv"));
            assert_eq!(rows, "k,n,text\n\"# b\",2,\"y,\"\"\nz\"\nc,,\n", "{format} {second}");
        }
    }
}

#[test]
fn the_manifest_has_no_schema_for_json_documents() {
    let directory = TestDirectory::with(&[("1.jsonl", "{\"a\":1}\n"), ("2.jsonl", "{\"b\":2}\n")]);
    directory.run("select 1.jsonl -o t --append");
    directory.run("select 2.jsonl -o t --append");
    assert_eq!(directory.run("cat t"), "{\"a\":1}\n{\"b\":2}\n");
    assert_eq!(read_schema(&directory, "t"), "");
}

#[test]
#[cfg(feature = "parquet")]
fn a_sum_keeps_the_type_of_the_table_or_fails() {
    for (first, second) in [("t", "t --append"), ("t/day=1", "t/day=2")] {
        let inputs = [("whole.csv", "k,v\na,10\n"), ("fraction.csv", "k,v\na,1.49\n")];
        let get_command = |input: &str, output: &str| {
            format!("aggregate {input}.csv --by k --sum v --output-format parquet -o {output}")
        };
        let directory = TestDirectory::with(&inputs);
        directory.run(&get_command("whole", first));
        directory.assert_fails(&get_command("fraction", second), &["BIGINT", "1.49", "--schema"]);
        assert_eq!(directory.run("select t --columns sum_v"), "sum_v\n10\n");

        let directory = TestDirectory::with(&inputs);
        directory.run(&get_command("fraction", first));
        directory.run(&get_command("whole", second));
        let table = second.split(' ').next().unwrap();
        assert_eq!(read_schema(&directory, table), "k VARCHAR, sum_v DOUBLE");
        assert_eq!(directory.run("aggregate t --sum sum_v"), "sum_sum_v\n11.49\n");
    }
}

#[test]
fn a_partition_in_another_notation_is_not_duplicated() {
    for (old, new) in
        [("01", "1"), ("1.50", "1.5"), ("2024-01-02 01:00:00", "2024-01-02T01:00:00.000Z")]
    {
        let [old_text, new_text] = [old, new].map(|key| format!("k,v\n{key},1\n"));
        let directory = TestDirectory::with(&[("old.csv", &*old_text), ("new.csv", &*new_text)]);
        let overwrite = "select new.csv --header --partition-by k -o t --overwrite-partitions";
        directory.run("select old.csv --header --partition-by k -o t");
        directory.assert_fails(overwrite, &["another notation"]);
        assert_eq!(directory.run("select t --columns k,v"), old_text);

        directory.run("select new.csv --header --partition-by k -o t --append");
        directory.run(overwrite);
        assert_eq!(directory.run("aggregate t --count"), "count\n2\n");
    }
}

#[test]
#[cfg(feature = "parquet")]
fn values_are_converted_to_the_types_of_the_table_without_loss() {
    const SCHEMA: &str = "k INTEGER, amount DECIMAL(9,2), ratio DOUBLE, code VARCHAR";
    let directory = TestDirectory::with(&[
        ("first.csv", "k,amount,ratio,code\n1,1.50,0.5,x\n"),
        ("next.csv", "code,ratio,amount,k\n7,3,4,2\n"),
        ("keys.csv", "k\n2\n"),
    ]);
    directory.run(&format!("select first.csv --schema `{SCHEMA}` -o t.parquet"));
    directory.run("select next.csv -o next.parquet");
    let commands = [
        "select next.csv",
        "select next.parquet",
        "select next.parquet --columns k,amount,ratio,code",
        "sort next.parquet --key k",
        "join next.parquet keys.csv --on k --using replicated",
        "join next.parquet keys.csv --on k --using repartition",
        "select next.parquet --executor command --executor-args env --workers 1",
    ];
    for command in commands {
        directory.run(&format!("{command} -o t.parquet --append"));
    }
    let expected =
        format!("{}{}", directory.read("first.csv"), "2,4.00,3.0,7\n".repeat(commands.len()));
    assert_eq!(directory.run("cat t.parquet"), expected);
    assert_eq!(read_schema(&directory, "t.parquet"), SCHEMA);

    // Long inputs take the writer's path for whole batches.
    for row in ["0042,1,1,x", "3000000000,1,1,x", "1,1.005,1,x", "1,1,9007199254740993,x"] {
        for row_count in [1, 100] {
            let rows = format!("{row}\n").repeat(row_count);
            directory.write("bad.csv", format!("k,amount,ratio,code\n{rows}"));
            directory
                .assert_fails("select bad.csv -o t.parquet --append", &["cannot hold", "--schema"]);
        }
    }
    assert_eq!(directory.run("cat t.parquet"), expected);
}

#[test]
#[cfg(feature = "parquet")]
fn an_empty_table_keeps_only_its_declared_types_and_an_empty_partition_takes_all() {
    let directory = TestDirectory::with(&[("empty.csv", "a,b\n"), ("rows.csv", "b,a\n1,2\n")]);
    directory.run("select empty.csv --schema `a smallint` -o t.parquet");
    directory.run("select rows.csv -o t.parquet --append");
    assert_eq!(read_schema(&directory, "t.parquet"), "a SMALLINT, b BIGINT");
    directory.run("select rows.csv --output-format parquet -o t/y=1/m=12");
    directory.run("select empty.csv --output-format parquet -o t/y=2/m=1");
    assert_eq!(read_schema(&directory, "t/y=2/m=1"), "b BIGINT, a BIGINT");
}

#[test]
fn version_1_tables_can_be_updated() {
    let mut tables = vec![("records", "--output-format records --append")];
    tables.push(("partitioned", "--partition-by city --compress gzip --append"));
    tables.push(("partitioned", "--partition-by city --compress gzip --overwrite-partitions"));
    tables.extend(
        cfg!(feature = "parquet").then_some(("parquet", "--output-format parquet --append")),
    );
    for (name, flags) in tables {
        let (directory, source) =
            (TestDirectory::new(), get_testdata_path(&format!("released/{name}")));
        let entries = walkdir::WalkDir::new(&source).into_iter().map(Result::unwrap);
        for path in entries.map(walkdir::DirEntry::into_path).filter(|path| path.is_file()) {
            let relative_path = path.strip_prefix(&source).unwrap().display();
            directory.write(&format!("t/{relative_path}"), fs::read(&path).unwrap());
        }
        let select = "select t --output-format jsonl";
        let old_rows = directory.run(select);
        directory.run(&format!("select `{}` -o t {flags}", source.display()));
        let expected = old_rows.repeat(if flags.ends_with("--append") { 2 } else { 1 });
        assert_eq!(sort_lines(&directory.run(select)), sort_lines(&expected), "{name} {flags}");
        assert_eq!(Manifest::read(&directory.path("t")).unwrap().version, 2);
    }
}

#[test]
fn an_append_keeps_the_bucketing_only_if_it_has_the_same() {
    let directory = create_days();
    let is_bucketed =
        || Manifest::read(&directory.path("t")).unwrap().key_layout.bucketing.is_some();
    directory.run("select a.csv --bucket-by day --buckets 2 -o t");
    directory.run("select b.csv --bucket-by day --buckets 2 -o t --append");
    assert!(is_bucketed());
    let counts = directory.run("aggregate t --by day --count");
    assert_eq!(sort_lines(&counts), ["1,1", "2,2", "3,1", "day,count"]);
    directory.run("select b.csv -o t --append");
    assert!(!is_bucketed());
}

#[test]
fn a_bucketed_append_takes_the_column_order_and_types_of_the_table() {
    for format in list_formats() {
        let directory = TestDirectory::with(&[
            ("first.csv", "k,ratio,day\nx,0.5,1\n"),
            ("next.csv", "day,ratio,k\n2,3,7\n"),
            ("keys.csv", "k\n7\n"),
        ]);
        let flags =
            format!("--bucket-by k --buckets 2 --partition-by day --output-format {format}");
        for command in ["select first.csv", "select next.csv", "join next.csv keys.csv --on k"] {
            directory.run(&format!("{command} {flags} -o t --append"));
        }
        let rows = directory.run("select t --output-format csv").replace("3.0", "3");
        assert_eq!(rows, "k,ratio,day\nx,0.5,1\n7,3,2\n7,3,2\n", "{format}");
        assert!(Manifest::read(&directory.path("t")).unwrap().key_layout.bucketing.is_some());
    }
}
