//! `mr sample`, and the joins that are planned from a sample.

use serde_json::Value;

use crate::support::{TestDirectory, assert_mentions};

/// 100,000 rows in ten files: 20% have no key, and the last three files have only `hot`.
fn create_skewed_input() -> TestDirectory {
    let directory = TestDirectory::with(&[("small.csv", "k,b\nhot,1\n7,2\nlone,3\n")]);
    for file in 0..10 {
        let row = |n: usize| match (file, n % 7) {
            (7.., _) => format!("hot,{n:020}\n"),
            (_, 0 | 1) => format!(",{n:022}\n"),
            _ => format!("{},{n:018}\n", file * 10_000 + n),
        };
        let rows: String = (0..10_000).map(row).collect();
        directory.write(&format!("large/{file}.csv"), format!("k,a\n{rows}"));
    }
    directory
}

fn get_task_metrics(step: &Value, phase: usize, name: &str) -> Vec<u64> {
    let tasks = step["phases"][phase]["tasks"].as_array().unwrap();
    tasks.iter().map(|task| task[name].as_u64().unwrap()).collect()
}

/// The largest reducer's rows over the mean.
fn compute_imbalance(directory: &TestDirectory, join: &str) -> f64 {
    directory.run(&format!("join {join} --on k --reducers 32 -o out --overwrite"));
    let report = directory.report("out");
    let rows =
        get_task_metrics(report["steps"].as_array().unwrap().last().unwrap(), 1, "records_in");
    *rows.iter().max().unwrap() as f64 * 32.0 / rows.iter().sum::<u64>() as f64
}

#[test]
fn a_sample_finds_a_key_that_is_hot_in_the_last_files() {
    let directory = create_skewed_input();
    assert_mentions(
        &directory.run("sample large --on k --full"),
        &[
            "what,key,rows,share\nall,,100000,1.0\nnull,,20006,0.20006\n",
            "\nhot key,hot,30000,0.3\n",
        ],
    );
    directory.run("sample large --on k -o plan");
    let report = directory.report("plan");
    let (plan, read) =
        (&report["notes"]["sample"], get_task_metrics(&report["steps"][0], 0, "bytes_in"));
    assert!(read.iter().sum::<u64>() <= 512 << 10);
    assert_eq!(plan["keys"].as_array().unwrap().len(), 1);
    let fractions = [&plan["keys"][0]["share"], &plan["null_share"], &plan["fullest_share"]];
    let errors = fractions
        .iter()
        .zip([0.3, 0.2, 0.34])
        .map(|(it, expected)| it.as_f64().unwrap() - expected);
    assert!(errors.clone().all(|error| error.abs() < 0.04), "{fractions:?}");
}

#[test]
fn a_skewed_join_balances_its_reducers() {
    let directory = create_skewed_input();
    assert!(compute_imbalance(&directory, "large small.csv --using repartition") > 10.0);
    directory.run("sample large --on k -o plan");
    for join in [
        "large small.csv --using skewed",
        "small.csv large --using skewed --how full",
        "small.csv large --plan plan",
        "large small.csv --hot hot",
    ] {
        assert!(compute_imbalance(&directory, join) <= 1.25, "{join}");
        let sampled = directory.report("out")["steps"][0]["name"] == "sample";
        assert_eq!(sampled, join.contains("skewed"));
    }
}

#[test]
fn a_plan_of_another_kind_is_refused() {
    let directory = TestDirectory::with(&[("t.csv", "a,b\n1,2\n1,2\n1,2\n")]);
    assert_mentions(&directory.run("sample t.csv --on a --on b"), &["hot key,\"1,2\",3,1.0"]);
    directory.run("sample t.csv --on a --on b -o plan");
    let join = "join t.csv t.csv --on a --plan plan";
    assert_mentions(&directory.stderr(2, join), &["other key columns"]);
    let mut report = directory.report("plan");
    report["notes"]["sample"]["version"] = 2.into();
    directory.write("plan/_report.json", report.to_string());
    directory.assert_fails(join, &["version 2"]);
}

#[test]
fn explaining_reads_nothing() {
    let directory = TestDirectory::with(&[("a.csv", "k\n1\n")]);
    let plan = directory.run("sample a.csv --on k --full --explain");
    assert_eq!(plan, "job sample\n  input 1: 4 B; reads all of it\n");
}
