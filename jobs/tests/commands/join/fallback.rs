//! `--using auto` accepts every record that some strategy accepts.

use crate::support::{TestDirectory, sort_lines};

/// Just under the record limit of a task that runs alone in 32 MiB, which a cached table lowers.
const LONG_LEN: usize = 1_300_000;

#[test]
fn auto_joins_long_rows_and_keys_that_repartition_joins() {
    let (long, padding) = ("x".repeat(LONG_LEN), "p".repeat(1000));
    let build_rows = |count| String::from_iter((0..count).map(|key| format!("{key},{padding}\n")));
    let directory = TestDirectory::with(&[
        ("row.csv", &format!("k,a\n1,{long}\n{}", build_rows(4000))),
        ("key.csv", &format!("k,b\n{long},1\n{}", build_rows(4000))),
        ("small.csv", &format!("k,c\n{}1,2,bad\n", build_rows(2500))),
        ("long.csv", &format!("k,d\n1,{long}\n{}", build_rows(2500))),
    ]);
    let mut fallback_count = 0;
    for (inputs, executor) in [
        ("row.csv small.csv", "local"),
        ("small.csv key.csv", "local"),
        ("row.csv small.csv long.csv", "local"),
        ("row.csv small.csv", "command"),
    ] {
        let join = format!(
            "join {inputs} --on k --memory 32MiB --threads 2 --max-bad-records 1 -o out --overwrite"
        );
        directory.run(&format!("{join} --using repartition"));
        let expected = directory.run("cat out");
        directory.run(&format!("{join} --executor {executor}"));
        assert!(sort_lines(&directory.run("cat out")) == sort_lines(&expected), "{inputs}");
        let report = directory.report("out");
        assert_eq!(report["counters"]["input.rejected"], 1, "{inputs}");
        fallback_count += usize::from(report["notes"]["join"]["strategy"] == "repartition");
    }
    assert_eq!(fallback_count, 4);
}
