//! What an output directory holds.

use crate::support::TestDirectory;

#[test]
fn a_small_job_leaves_one_part_a_manifest_and_a_report() {
    let directory = TestDirectory::with(&[("a.tsv", "k\tv\na\t1\nb\t2\n")]);
    directory.run("aggregate a.tsv --by k --sum v --split-size 4 -o out");
    assert_eq!(directory.list(""), ["a.tsv", "out"]);
    assert_eq!(directory.list("out"), ["_SUCCESS", "_report.json", "part-00000.tsv"]);
    let manifest = mr_runner::Manifest::read(&directory.path("out")).unwrap();
    assert_eq!((manifest.version, manifest.parts[0].rows, manifest.parts[0].bytes), (2, 2, 16));
}

#[test]
fn reducers_are_exact_and_those_without_rows_leave_no_file() {
    let directory = TestDirectory::with(&[("a.txt", "a a\n")]);
    directory.run("wordcount a.txt --reducers 5 -o out");
    let report = mr_runner::Report::read(&directory.path("out")).unwrap();
    assert_eq!(report.steps[0].phase("reduce").unwrap().tasks.len(), 5);
    assert_eq!(directory.list("out"), ["_SUCCESS", "_report.json", "part-00000.txt"]);
}

#[test]
fn duplicate_column_names_are_refused_before_any_row_is_read() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\na,not a number\n")]);
    let formats = ["jsonl", "records", "parquet"];
    for format in &formats[..2 + usize::from(cfg!(feature = "parquet"))] {
        let job = format!("aggregate a.csv --sum v --sum v --output-format {format} -o out");
        directory.assert_fails(&job, &["two output columns are named \"sum_v\""]);
    }
}

#[test]
fn a_large_task_writes_its_frequent_partition_values_itself() {
    let key = |n: usize| if n.is_multiple_of(1000) { "rare" } else { ["even", "odd"][n % 2] };
    let rest = |n: usize| format!("{n},{}\n", "x".repeat(10_000));
    let rows: String = (0..7000).map(|n| format!("{},{}", key(n), rest(n))).collect();
    let directory = TestDirectory::with(&[("a.csv", &format!("k,n,x\n{rows}"))]);
    directory.run("select a.csv --partition-by k --threads 2 -o out");
    for (value, files) in [("even", 2), ("odd", 2), ("rare", 1)] {
        let names = directory.list(&format!("out/k={value}"));
        assert_eq!(names.len(), files);
        let read = |name| directory.read(&format!("out/k={value}/{name}")).replace("n,x\n", "");
        let expected: String = (0..7000).filter(|&n| key(n) == value).map(rest).collect();
        assert!(names.iter().map(read).collect::<String>() == expected);
    }
}

#[test]
fn an_output_is_replaced_only_with_overwrite() {
    let directory = TestDirectory::with(&[("a.txt", "a\n"), ("b.txt", "b\n")]);
    directory.run("sort a.txt -o out");
    assert!(!directory.command("sort b.txt -o out").output().unwrap().status.success());
    assert_eq!(directory.run("cat out"), "a\n");
    directory.run("sort b.txt -o out --overwrite");
    assert_eq!(directory.run("cat out"), "b\n");
}
