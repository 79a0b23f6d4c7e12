//! The names that a listing skips or refuses.

use crate::support::{TestDirectory, assert_mentions};

#[test]
fn skipped_names_are_counted_and_hidden_ones_are_read_on_request() {
    let directory = TestDirectory::new();
    let data = ["a", "__init__.py", ".config/b"];
    let metadata = ["_SUCCESS", "_report.json", "_rejected.log", "_rejected.jsonl", ".a.crc"];
    let scratch = [".o.mr-work/p", ".o.mr-old/p", "_mr-work-0/p", "_mr-cache-0/p"];
    let incomplete = ["c._COPYING_", "c.crdownload", "c.filepart", "_temporary/0/p", "d_$folder$"];
    for name in [&data[..], &metadata, &scratch, &incomplete].concat() {
        directory.write(&format!("in/{name}"), if name == "_SUCCESS" { "" } else { "x\n" });
    }
    for input in ["in", "in/*", "in/**", "in/**/*"] {
        assert_eq!(directory.run(&format!("wordcount {input}")), "x\t1\n");
        assert_eq!(directory.run(&format!("wordcount {input} --include-hidden")), "x\t3\n");
        let summary = directory.stderr(0, &format!("wordcount {input}"));
        assert_mentions(&summary, &["hidden names 2", "partial uploads 4", "directory markers 1"]);
    }
    assert_eq!(directory.run("wordcount in/*.filepart in/c._COPYING_"), "x\t2\n");
}

#[test]
fn transactional_tables_are_refused_by_name() {
    for (marker, format) in [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ] {
        let directory = TestDirectory::with(&[("lake/t/data/day=1/a.csv", "k\na\n")]);
        directory.write(&format!("lake/t/{marker}"), "{}\n");
        for input in ["lake", "lake/t", "lake/t/data/day=1", "lake/t/*", "lake/**/*.csv"] {
            directory.assert_fails(&format!("select {input}"), &["lake/t ", format]);
        }
        assert_eq!(directory.run("select lake/t/data/day=1/a.csv"), "k\na\n");
    }
}

#[test]
fn a_url_is_refused_by_its_scheme() {
    let directory = TestDirectory::with(&[("a.csv", "k\na\n")]);
    for command in [
        "select URL",
        "select URL/*.csv -o out",
        "select a.csv -o URL",
        "select a.csv --work-dir URL",
        "sort a.csv --cache-dir URL",
        "join a.csv a.csv --on k --plan URL",
        "cat URL",
        "report URL",
    ] {
        for url in ["hdfs://cluster/x", "hdfs:/x"] {
            let output = directory.command(&command.replace("URL", url)).output().unwrap();
            assert!(!output.status.success(), "{command}");
            assert_mentions(&String::from_utf8_lossy(&output.stderr), &["URL scheme \"hdfs\""]);
        }
    }
    assert_eq!(directory.list(""), ["a.csv"]);
}
