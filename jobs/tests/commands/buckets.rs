//! Bucketed and sorted tables. Each job that skips its shuffle is compared with one that does not.

use serde_json::{Value, json};

use crate::support::{TestDirectory, assert_mentions, sort_lines};

const JOIN_TYPES: [&str; 6] = ["inner", "left", "right", "full", "semi", "anti"];

/// Creates `l.csv` and `r.csv`, with repeated, unmatched and NULL keys in no order.
fn create_tables(row_count: usize) -> TestDirectory {
    let format_rows = |modulus: usize| -> String {
        let format_row = |id: usize| {
            let key = if id % 11 == 3 { String::new() } else { (id * 7919 % modulus).to_string() };
            format!("{key},{},{id},{}\n", id % 3, id * 104_729 % 5000)
        };
        (0..row_count).map(format_row).collect()
    };
    TestDirectory::with(&[
        ("l.csv", &format!("k,day,a,ts\n{}", format_rows(row_count / 2))),
        ("r.csv", &format!("k,day,b,ts\n{}", format_rows(row_count / 3 * 2))),
    ])
}

/// Runs a job into the directory `out`, and returns its sorted lines and its report.
#[track_caller]
fn run_job(directory: &TestDirectory, arguments: &str) -> (Vec<String>, Value) {
    directory.run(&format!("{arguments} --output-format csv -o out --overwrite"));
    let lines = sort_lines(&directory.run("cat out")).into_iter().map(String::from).collect();
    (lines, directory.report("out"))
}

fn count_spills(report: &Value) -> u64 {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let phases = list(&report["steps"]).into_iter().flat_map(|step| list(&step["phases"]));
    phases.flat_map(|it| list(&it["tasks"])).map(|task| task["spills"].as_u64().unwrap()).sum()
}

fn read_manifest(directory: &TestDirectory, table: &str) -> Value {
    serde_json::from_str(&directory.read(&format!("{table}/_SUCCESS"))).unwrap()
}

/// Checks that `join` has the rows of a repartition join, and returns its report.
#[track_caller]
fn assert_joins_as_shuffle(directory: &TestDirectory, join: &str, strategy: &str) -> Value {
    let (expected, _) = run_job(directory, &format!("join {join} --using repartition"));
    let (actual, report) = run_job(directory, &format!("join {join} --using {strategy}"));
    assert!(actual == expected && actual.len() > 1, "{join} --using {strategy}");
    report
}

#[test]
fn a_full_merge_join_keeps_null_keys_for_a_later_grouping() {
    let directory = TestDirectory::with(&[
        ("l.csv", "k,a\n1,x\n2,y\n,n\n2,z\n"),
        ("r.csv", "k,b\n2,p\n3,q\n,m\n"),
    ]);
    directory.assert_fails("join l.csv r.csv --on k --using merge", &["--bucket-by"]);
    directory.run("select l.csv --bucket-by k --buckets 4 -o l");
    directory.run("select r.csv --bucket-by k --buckets 4 -o r");
    directory.run("join l r --on k --how full --using merge -o j");
    let expected = "k,a,b\n1,x,\n2,y,p\n2,z,p\n,n,\n3,,q\n,,m";
    assert_eq!(sort_lines(&directory.run("cat j")), sort_lines(expected));
    let counts = directory.run("aggregate j --by k --count");
    assert_eq!(sort_lines(&counts), sort_lines("k,count\n1,1\n2,2\n3,1\n,2"));
}

#[test]
fn the_manifest_records_buckets_and_order() {
    let directory = create_tables(60);
    directory.run("aggregate l.csv --by k --count --bucket-by k --buckets 3 -o buckets");
    let manifest = read_manifest(&directory, "buckets");
    let expected = json!({"columns": ["k"], "key_types": ["VARCHAR"], "hash": "xxh3-64",
                          "key_encoding": 1, "bucket_count": 3});
    assert_eq!(
        (&manifest["version"], &manifest["key_layout"]["bucketing"]),
        (&json!(2), &expected)
    );
    let buckets = manifest["parts"].as_array().unwrap().iter().map(|part| &part["bucket"]);
    assert_eq!(Vec::from_iter(buckets), [0, 1, 2]);

    directory.run("sort l.csv --key a:num:desc -o sorted");
    let expected = json!([{"column": "a", "comparison": "number", "descending": true}]);
    assert_eq!(read_manifest(&directory, "sorted")["key_layout"]["order"], expected);
    assert_mentions(&directory.stderr(2, "select l.csv --bucket-by x -o t"), &["no column \"x\""]);
}

#[test]
fn tables_that_are_arranged_alike_join_without_a_spill() {
    let layouts = [
        ("select", "--bucket-by k --buckets 4", "--bucket-by k --buckets 6 --max-file-rows 50"),
        ("select", "--bucket-by k --buckets 2 --partition-by day", "--bucket-by k --buckets 2"),
        ("select", "--bucket-by k --buckets 2 --output-format jsonl", "--bucket-by k --buckets 2"),
        ("sort", "--key k --reducers 3", "--key k --key b --compress gzip"),
        #[cfg(feature = "parquet")]
        (
            "select",
            "--bucket-by k --buckets 2 --output-format parquet",
            "--bucket-by k --buckets 2 --output-format parquet --schema `k int`",
        ),
    ];
    for (command, left_flags, right_flags) in layouts {
        let directory = create_tables(300);
        directory.run(&format!("{command} l.csv {left_flags} -o l"));
        directory.run(&format!("{command} r.csv {right_flags} -o r"));
        for how in JOIN_TYPES {
            let report =
                assert_joins_as_shuffle(&directory, &format!("l r --on k --how {how}"), "auto");
            assert_eq!(report["notes"]["join"]["strategy"], "merge", "{left_flags}");
            assert_eq!(count_spills(&report), 0);
            assert_eq!(report["input"]["records"], 600);
        }
    }
}

/// The keys differ after their 16th byte, and the rows of one of them span several batches.
#[test]
fn groups_may_span_batches_and_appended_files() {
    let format_key = |index: usize| format!("{}{index}", "k".repeat(index % 2 * 30));
    let format_rows = |keys: &mut dyn Iterator<Item = usize>| -> String {
        keys.enumerate().map(|(row, key)| format!("{},{row:0>200}\n", format_key(key))).collect()
    };
    let left_rows = format_rows(&mut (0..1500).map(|row| row % 1000).chain([501; 700]));
    let right_rows = format_rows(&mut (400..1400).chain([501, 502, 502]));
    let directory = TestDirectory::with(&[
        ("l.csv", &format!("k,a\n{left_rows}")),
        ("r.csv", &format!("k,b\n{right_rows}")),
        ("third.csv", &format!("k,c\n{}", format_rows(&mut (450..550)))),
    ]);
    directory.run("select r.csv --bucket-by k --buckets 2 -o r");
    directory.run("select third.csv --bucket-by k --buckets 2 -o third");
    for run_count in [1, 2] {
        directory.run("select l.csv --bucket-by k --buckets 2 -o l --append");
        let two_way_joins = JOIN_TYPES.map(|how| format!("l r --on k --how {how}"));
        let other_joins = ["r l --on k --how semi", "l r third --on k --how left"];
        for join in two_way_joins.iter().map(String::as_str).chain(other_joins) {
            let (expected, shuffled) =
                run_job(&directory, &format!("join {join} --using repartition"));
            let (actual, merged) = run_job(&directory, &format!("join {join} --using merge"));
            assert!(actual == expected && count_spills(&merged) == 0, "{join} in {run_count} runs");
            for name in ["left.matched", "left.unmatched", "right.matched", "right.unmatched"] {
                let [actual, expected] =
                    [&merged, &shuffled].map(|it| &it["counters"][format!("join.{name}")]);
                assert!(actual == expected && actual.is_u64(), "{name} of {join}");
            }
        }
    }
    directory.assert_fails("join third r --on k --using merge --validate 1:1", &["2 right rows"]);
}

#[test]
fn only_the_side_without_buckets_is_shuffled() {
    let directory = create_tables(300);
    directory.run("select l.csv --bucket-by k --bucket-by day --buckets 3 -o l");
    for how in JOIN_TYPES {
        for inputs in ["l r.csv", "r.csv l"] {
            let join = format!("{inputs} --on k --on day --how {how}");
            let report = assert_joins_as_shuffle(&directory, &join, "merge");
            assert_eq!(report["counters"]["input.merged_files"], 3);
        }
    }
    let plan = directory.run("join l r.csv --on k --on day --using merge --explain");
    assert_mentions(&plan, &["left: merged", "right: shuffled", "neither bucketed nor sorted"]);
    let plan = directory.run("join l r.csv --on day --explain");
    assert_mentions(&plan, &["left side cannot be merged: it is bucketed by k, day, but"]);
}

#[test]
fn auto_merges_one_side_if_the_other_is_too_large_to_cache() {
    let format_row = |id: usize| format!("{id},{}\n", "x".repeat(1000));
    let text = format!("k,v\n{}", (0..12_000).map(format_row).collect::<String>());
    let directory = TestDirectory::with(&[("t.csv", &text)]);
    directory.run("select t.csv --bucket-by k --buckets 4 -o t");
    let plan = directory.run("join t t.csv --on k --memory 24MiB --threads 2 --explain");
    assert_mentions(&plan, &["join: merge", "left: merged", "right: shuffled"]);
}

#[test]
fn more_files_than_fit_in_memory_are_merged_in_passes() {
    let directory = create_tables(300);
    directory.run("select l.csv --bucket-by k --buckets 2 --max-file-rows 7 -o l");
    let report =
        assert_joins_as_shuffle(&directory, "l r.csv --on k --how full --memory 20MiB", "merge");
    let tasks = &report["steps"][0]["phases"][1]["tasks"];
    assert!(tasks[0]["merge_passes"].as_u64().unwrap() > 0);
}

#[test]
fn groupings_on_the_bucket_key_skip_the_shuffle() {
    let formats = [
        "csv",
        "jsonl",
        #[cfg(feature = "parquet")]
        "parquet",
    ];
    for (format, keys) in formats.into_iter().flat_map(|it| [(it, &["k"][..]), (it, &["day", "k"])])
    {
        let directory = create_tables(6000);
        let format_flags =
            |flag| keys.iter().map(|key| format!(" {flag} {key}")).collect::<String>();
        let select = format!("select l.csv --schema `k int, ts int` --output-format {format}");
        directory.run(&format!("{select} -o plain"));
        directory.run(&format!("{select} {} --buckets 3 -o t", format_flags("--bucket-by")));
        for job in [
            "aggregate --count --sum a",
            "aggregate --distinct ts --max ts",
            "sessionize --time ts --gap 900 --time-format epoch-s",
        ] {
            let job = format!("{job} {}", format_flags("--by"));
            let (actual, report) = run_job(&directory, &format!("{job} t"));
            assert!(actual == run_job(&directory, &format!("{job} plain")).0, "{job} {format}");
            assert_eq!(count_spills(&report), 0, "{job} {format}");
        }
        let plan = directory.run("aggregate t --by a --count --explain");
        assert_mentions(&plan, &["no merge: the input has another key", "shuffle: by hash"]);
    }
}

#[test]
fn a_group_that_cannot_be_sorted_in_memory_is_shuffled() {
    let rows: String = (0..200_000).rev().map(|time| format!("a,{time}\n")).collect();
    let directory = TestDirectory::with(&[("t.csv", &format!("k,ts\n{rows}"))]);
    directory.run("select t.csv --bucket-by k --buckets 2 -o t");
    let job = "sessionize t --by k --time ts --gap 1 --time-format epoch-s --memory 20MiB";
    let (lines, report) = run_job(&directory, job);
    assert_eq!(lines, ["a,0,199999,200000", "k,start,end,count"]);
    assert!(count_spills(&report) > 0);
}

#[test]
fn a_sort_of_sorted_input_skips_the_shuffle() {
    let directory = create_tables(300);
    directory.run("sort l.csv --key k:num:desc --key a --reducers 3 -o t");
    for (flags, is_merged) in
        [("--key k:num:desc", true), ("--key k:num:desc --unique", true), ("--key k", false)]
    {
        directory.run(&format!("sort t {flags} -o out --overwrite"));
        directory.write("copy.csv", directory.run("cat t"));
        assert_eq!(directory.run("cat out"), directory.run(&format!("sort copy.csv {flags}")));
        assert_eq!(count_spills(&directory.report("out")) == 0, is_merged, "{flags}");
    }
}

/// Replaces a part by text of the same size, after rows that the planner's probe reads.
#[test]
fn a_changed_bucket_gives_a_shuffle_or_an_error_that_names_it() {
    let text: String = (100_000..160_000).map(|key| format!("{key},1\n")).collect();
    let directory = TestDirectory::with(&[("t.csv", &format!("k,v\n{text}"))]);
    directory.run("select t.csv --bucket-by k --buckets 2 -o l");
    directory.run("select t.csv --bucket-by k --buckets 2 -o r");
    let [part, other] = ["l/part-00000.csv", "l/part-00001.csv"].map(|it| directory.read(it));
    let foreign_key = (160_000..).map(|key| format!("{key}\0"));
    let foreign_key = { foreign_key }.find(|key| mr_runner::hash_partition(key.as_bytes(), 2) == 1);
    let early_row = part.lines().nth(1).unwrap().to_owned();
    let foreign_row = foreign_key.unwrap().replace('\0', ",1");
    assert!(!other.contains(&foreign_row));
    for (row, cause) in [(early_row, "not in the order"), (foreign_row, "another bucket")] {
        directory
            .write("l/part-00000.csv", format!("{}{row}\n", &part[..part.len() - row.len() - 1]));
        directory.assert_fails("join l r --on k --using merge", &["l/part-00000.csv", cause]);
        let report = assert_joins_as_shuffle(&directory, "l r --on k --how full", "auto");
        assert_eq!(report["notes"]["join"]["strategy"], "repartition");
        directory.write("copy.csv", directory.run("cat l"));
        let (actual, _) = run_job(&directory, "aggregate l --by k --count");
        assert!(actual == run_job(&directory, "aggregate copy.csv --by k --count").0);
    }
}

#[test]
fn added_files_and_other_reading_options_give_the_right_rows() {
    let directory = create_tables(300);
    directory.run("select l.csv --bucket-by k --buckets 4 -o l");
    directory.run("select r.csv --bucket-by k --buckets 4 -o r");
    for flags in ["--on k:num", "--on k --schema `k int`", "--on k --null 7", "--on a=b"] {
        assert_joins_as_shuffle(&directory, &format!("l r --how full {flags}"), "auto");
    }
    directory.assert_fails("join l r --on k:num --using merge", &["l/part-0", "--bucket-by"]);
    for flags in ["--null 7 --null 21", "--schema `k int`"] {
        let aggregate =
            |input| run_job(&directory, &format!("aggregate {input} --by k --count {flags}")).0;
        assert_eq!(aggregate("l"), aggregate("l.csv"));
    }

    directory.write("l/added.csv", "k,day,a,ts\n7,0,0,0\n1,0,0,0\n");
    assert_joins_as_shuffle(&directory, "l r --on k --how full", "merge");
    let plan = directory.run("join l r --on k --explain");
    assert_mentions(&plan, &["l/added.csv is not bucketed by k"]);
}

#[test]
fn bad_records_of_merged_files_are_logged() {
    let directory = TestDirectory::with(&[("t.csv", "k,v\na,1\nb,x\nc,y\nd,2\n")]);
    directory.run("select t.csv --bucket-by k --buckets 4 -o t");
    directory.assert_fails("aggregate t --by k --sum v", &["t/part-0", "--max-bad-records"]);
    directory
        .assert_fails("aggregate t --by k --sum v --max-bad-records 1", &["2 records are bad"]);
    let (lines, _) = run_job(&directory, "aggregate t --by k --sum v --max-bad-records 2");
    assert_eq!(lines, ["a,1", "d,2", "k,sum_v"]);
    assert_eq!(directory.read("out/_rejected.log").lines().count(), 2);
}
