//! Jobs and `mr cat` read an earlier output according to its manifest.

use std::fs;

use mr_runner::{Emit, Job, Mapper, Options, Result};

use crate::support::{TestDirectory, sort_lines};

/// A directory with the output `all/out`, which has two parts in `day=1` and one in `day=2`.
fn create_partitioned_output() -> TestDirectory {
    let directory =
        TestDirectory::with(&[("a.csv", "day,id\n1,a\n1,b\n2,c\n"), ("new.csv", "id\nz\n")]);
    directory.run("select a.csv --partition-by day --max-file-rows 1 -o all/out");
    directory
}

#[track_caller]
fn assert_rows(directory: &TestDirectory, input: &str, expected: &str) {
    assert_eq!(directory.run(&format!("cat {input}")), expected);
    assert_eq!(directory.run(&format!("select {input}")), expected);
}

#[test]
fn a_missing_or_resized_part_is_an_error_however_the_output_is_reached() {
    let directory = create_partitioned_output();
    std::os::unix::fs::symlink("all/out/day=1", directory.path("link")).unwrap();
    let check_all_commands = |cause: &str| {
        let globs = ["all/*", "all/**/*.csv", "all/out/*/part-*", "*/out/day=1"];
        let directories = ["all", "all/out", "all/out/day=1", "link"];
        for input in directories.iter().chain(&globs) {
            directory.assert_fails(&format!("select {input}"), &["part-00001.csv", cause]);
        }
        for input in directories {
            directory.assert_fails(&format!("cat {input}"), &["part-00001.csv", cause]);
        }
        assert_rows(&directory, "all/out/day=2", "id,day\nc,2\n");
        assert_eq!(directory.run("select all/out/*/part-00000.csv"), "id,day\na,1\nc,2\n");
    };
    directory.write("all/out/day=1/part-00001.csv", "id\n");
    check_all_commands("3 bytes");
    fs::remove_file(directory.path("all/out/day=1/part-00001.csv")).unwrap();
    check_all_commands("missing");
    fs::remove_file(directory.path("all/out/day=2/part-00000.csv")).unwrap();
    directory.assert_fails("select all/out/*/part-00000.csv", &["day=2/part-00000.csv", "missing"]);
}

#[test]
fn partitions_can_be_deleted_replaced_and_added() {
    let directory = create_partitioned_output();
    fs::remove_dir_all(directory.path("all/out/day=1")).unwrap();
    assert_rows(&directory, "all/out", "id,day\nc,2\n");
    directory.run("select new.csv --compress zstd -o all/out/day=1");
    directory.write("all/out/day=3/x.csv", "note;id\r\nlate;y\r\n");
    assert_eq!(directory.run("cat all/out"), "id,day,note\nz,1,\nc,2,\ny,3,late\n");
    let ids = directory.run("select all/out --columns id");
    assert_eq!(ids, "id\nz\nc\ny\n");
}

#[test]
fn unlisted_files_are_converted_to_the_format_of_the_output() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\na,1\n"), ("a.txt", "a\n")]);
    for (input, output, added, expected) in [
        ("a.csv", "o.csv", "v,k\n2,b", "k,v\na,1\nb,2\n"),
        ("a.csv", "o.jsonl", "k,v\nb,2", "{\"k\":\"a\",\"v\":\"1\"}\n{\"k\":\"b\",\"v\":\"2\"}\n"),
        ("a.txt", "o", "\u{feff}b", "a\nb\n"),
    ] {
        directory.run(&format!("sort {input} -o {output}"));
        directory.write(&format!("{output}/x.csv"), added);
        assert_eq!(directory.run(&format!("cat {output}")), expected);
    }
}

#[test]
fn a_foreign_success_file_is_ignored_and_a_corrupt_manifest_is_an_error() {
    let directory = TestDirectory::with(&[("spark/part-0.csv", "k\na\n")]);
    for marker in ["", "done", r#"{"name":"org.apache.hadoop.fs.s3a.commit.files.SuccessData/1"}"#]
    {
        directory.write("spark/_SUCCESS", marker);
        assert_eq!(directory.run("select spark"), "k\na\n");
    }
    directory.run("select spark -o out");
    let manifest = directory.read("out/_SUCCESS");
    directory.write("out/_SUCCESS", manifest.replace("\"version\": 2", "\"version\": 99"));
    directory.assert_fails("select out", &["_SUCCESS", "version 99"]);
    for len in [1, 20, manifest.len() - 3] {
        directory.write("out/_SUCCESS", &manifest[..len]);
        directory.assert_fails("select out", &["_SUCCESS", "manifest"]);
    }
}

#[test]
fn the_manifest_supplies_the_delimiter_and_header() {
    let directory = TestDirectory::with(&[("a.txt", "a b a c\n"), ("b.txt", "x,y:p\nz,w:q\n")]);
    directory.run("wordcount a.txt -o words");
    assert_eq!(directory.run("aggregate words --count"), "count\n3\n");
    // The first line is "a\t2", which must not become a header with the column "2".
    assert_eq!(directory.run("aggregate words --sum 2"), "sum_2\n4\n");
    assert_eq!(directory.run("select words"), "a\t2\nb\t1\nc\t1\n");
    directory.run("select b.txt --no-header --delimiter : -o table");
    assert_eq!(directory.run("select table --columns 2"), "p\nq\n");
}

#[test]
fn partition_values_survive_a_round_trip() {
    let values = ["\"\"", "null", "\"null\"", "\"Zürich 東京\"", "\"a+b %41/:\\n\""];
    let rows: String = values.iter().map(|value| format!("{{\"n\":1,\"k\":{value}}}\n")).collect();
    let directory = TestDirectory::with(&[("a.jsonl", &rows)]);
    directory.run("select a.jsonl --partition-by k -o out");
    assert_eq!(
        directory.list("out")[2..],
        ["k=", "k=%6Eull", "k=Zürich 東京", "k=__HIVE_DEFAULT_PARTITION__", "k=a+b %2541%2F%3A%0A"]
    );
    for command in ["cat out", "select out"] {
        assert_eq!(sort_lines(&directory.run(command)), sort_lines(&rows));
    }
    assert_eq!(directory.run("select out --where `k is null`"), "{\"n\":1,\"k\":null}\n");
}

#[derive(Clone)]
struct WriteLengths;

impl Mapper for WriteLengths {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = ();

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        out.output().named("lengths")?.write(&line.len())?;
        out.emit(line, ())
    }
}

#[test]
fn a_named_output_is_read_only_without_the_main_output() {
    let directory = TestDirectory::with(&[("a.txt", "a\nbb\n")]);
    let output = Some(directory.path("all/out"));
    mr_runner::run(Options { output, quiet: true, ..Options::default() }, |run| {
        // One path is one input, although `&PathBuf` can be iterated.
        let path = directory.path("a.txt");
        let job = Job::map_only().map(run.input(&path)?, WriteLengths);
        job.named_output("lengths").run(run).map(drop)
    })
    .unwrap();
    for input in ["all", "all/out", "all/out/*", "all/**", "all/**/*.txt"] {
        assert_eq!(directory.run(&format!("sort {input}")), "a\nbb\n", "{input}");
    }
    for input in ["all/out/lengths", "all/*/lengths", "all/out/lengths/*"] {
        assert_eq!(directory.run(&format!("sort {input}")), "1\n2\n", "{input}");
    }
    assert_eq!(directory.run("cat all/out/lengths"), "1\n2\n");
    fs::remove_file(directory.path("all/out/lengths/part-00000.txt")).unwrap();
    directory.assert_fails("sort all/out/lengths", &["part-00000.txt", "missing"]);
    assert_eq!(directory.run("cat all/out"), "a\nbb\n");
}
