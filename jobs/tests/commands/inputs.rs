//! Finding and reading input, through the whole engine.

use std::io::Write;
use std::os::unix::fs::symlink;

use flate2::write::GzEncoder;

use crate::support::{TestDirectory, sort_lines};

fn encode_gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn encode_zstd(text: &str) -> Vec<u8> {
    zstd::encode_all(text.as_bytes(), 1).unwrap()
}

/// Runs `mr ARGUMENTS` at every split size up to the length of the longest file.
fn assert_at_every_split_size(files: &[(&str, &str)], arguments: &str, expected: &str) {
    let directory = TestDirectory::with(files);
    for size in 1..=files.iter().map(|(_, text)| text.len()).max().unwrap() {
        assert_eq!(
            directory.run(&format!("{arguments} --split-size {size}")),
            expected,
            "split size {size}"
        );
    }
}

#[test]
fn a_split_inside_quotes_makes_no_rows() {
    let text = "id,t\n1,\"x\n2,y\n3,z\"\n4,w\n";
    assert_at_every_split_size(&[("a.csv", text)], "select a.csv --columns id", "id\n1\n4\n");
}

#[test]
fn each_file_has_its_own_byte_order_mark() {
    let text = "\u{feff}\"k\",\"v\"\r\n1,2\r\n";
    let files = [("in/a.csv", text), ("in/b.csv", text)];
    assert_at_every_split_size(&files, "aggregate in --by k --count", "k,count\n1,2\n");
}

#[test]
fn each_file_has_its_own_header() {
    let files = [("in/a.csv", "k,v\na,1\n"), ("in/b.csv", "v,k\n2,a\n")];
    assert_at_every_split_size(&files, "aggregate in --by k --sum v", "k,sum_v\na,3\n");
}

#[test]
fn archives_are_read_whole_or_not_at_all() {
    for (name, pack) in [("a.gz", encode_gzip as fn(&str) -> Vec<u8>), ("a.zst", encode_zstd)] {
        let (directory, archive) =
            (TestDirectory::new(), ["a\nb", "", "c\nd\n"].map(pack).concat());
        directory.write(name, &archive);
        assert_eq!(directory.run(&format!("sort {name} --split-size 1")), "a\nbc\nd\n");
        directory.write(name, &archive[..archive.len() - 4]);
        directory.assert_fails(&format!("sort {name} --max-bad-records 9 -o out"), &[name]);
        assert_eq!(directory.list(""), [name]);
    }
}

#[test]
fn standard_input_and_pipes_are_read() {
    let directory = TestDirectory::new();
    for input in ["-", "/dev/stdin"] {
        let command = directory.command(&format!("aggregate {input} --sum v --split-size 3"));
        let mut command = assert_cmd::Command::from_std(command);
        command.write_stdin("v\n1\n2\n").assert().success().stdout("sum_v\n3\n");
    }
}

#[test]
fn directories_are_read_in_path_order_through_links_without_hidden_names() {
    let directory = TestDirectory::with(&[
        ("in/a/z.csv", "v\n1\n"),
        ("in/c.data", "v\n3\n"),
        ("in/_notes.csv", "v\nnote\n"),
        ("in/.git/a.csv", "v\ngit\n"),
        ("elsewhere/b.csv", "v\n2\n"),
    ]);
    symlink(directory.path("elsewhere"), directory.path("in/b")).unwrap();
    assert_eq!(directory.run("select in"), "v\n1\n2\n3\n");
    assert_eq!(directory.run("select in/_notes.csv in/*/*.csv"), "v\nnote\n1\n2\n");
    directory.assert_fails("select in/*.tsv", &["in/*.tsv"]);
}

#[test]
fn an_output_inside_an_input_is_refused() {
    let directory = TestDirectory::with(&[("in/a.txt", "a\n")]);
    let output = directory.command("sort in -o in/out").output().unwrap();
    assert!(!output.status.success());
    assert_eq!(directory.list("in"), ["a.txt"]);
}

#[test]
fn a_file_that_lacks_a_needed_column_is_an_error() {
    let directory = TestDirectory::with(&[("in/a.csv", "k,v\na,1\n"), ("in/b.csv", "k,w\na,1\n")]);
    directory.assert_fails("aggregate in --by k --sum v --max-bad-records 9", &["b.csv", "v"]);
    assert_eq!(directory.run("aggregate in --by k --count"), "k,count\na,2\n");
    let directory = TestDirectory::with(&[("a.csv", "id,state\n1,status\n2,x\n")]);
    directory.assert_fails("aggregate a.csv --by status --count", &["id", "state"]);
}

#[test]
fn a_row_with_the_wrong_field_count_is_rejected_if_allowed() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\na,1\nb,2,3\nc\nd,4\n")]);
    directory.assert_fails("sort a.csv --key k", &["a.csv", "line 3"]);
    directory.assert_fails("sort a.csv --key k --max-bad-records 1 --split-size 4", &["bad"]);
    directory.run("sort a.csv --key k --max-bad-records 2 -o out");
    assert_eq!(directory.run("cat out"), "k,v\na,1\nd,4\n");
    let rejected = directory.run(
        "select out/_rejected.log --format jsonl --columns file,position,text --output-format csv",
    );
    assert_eq!(rejected, "file,position,text\na.csv,line 3,\"b,2,3\"\na.csv,line 4,c\n");
}

#[test]
fn flags_override_detection() {
    let directory = TestDirectory::with(&[("a.txt", "x:1\nx:2\n"), ("b.log", "{\"k\":1}\n")]);
    directory.write("c.csv", b"k\n\xe5\n");
    assert_eq!(directory.run("select a.txt --no-header --delimiter : --columns 2,1"), "1:x\n2:x\n");
    assert_eq!(directory.run("select b.log --format jsonl --output-format tsv"), "k\n1\n");
    assert_eq!(sort_lines(&directory.run("select c.csv --encoding latin1")), ["k", "å"]);
}

#[test]
fn scratch_and_cache_inside_an_input_are_not_read() {
    let directory = TestDirectory::with(&[("in/a.txt", "a\n"), ("side", "b\n")]);
    assert_eq!(directory.run("wordcount in --work-dir in/tmp"), "a\t1\n");
    // The second job lists the input while the first has a file in the cache.
    let inner =
        format!("{} wordcount {}", env!("CARGO_BIN_EXE_mr"), directory.path("in").display());
    let outer = format!("stream side --files side --cache-dir in --mapper `{inner}`");
    assert_eq!(directory.run(&outer), "a\t1\n");
}

#[test]
fn a_partition_that_failed_adds_nothing_to_its_table() {
    let directory = TestDirectory::with(&[("in/1.csv", "v\n1\n"), ("in/2.csv", "v\n2,3\n")]);
    directory.run("select in/1.csv -o table/day=1");
    directory
        .assert_fails("select in --split-size 4 --threads 1 -o table/day=2", &[".day=2.mr-work"]);
    assert_eq!(directory.run("select table"), "v,day\n1,1\n");
}

#[test]
fn a_partition_column_that_looks_hidden_is_read_back() {
    let directory = TestDirectory::with(&[("a.csv", "v,.dot,_line\n1,2,3\n")]);
    directory.run("select a.csv --partition-by .dot --partition-by _line -o table");
    assert_eq!(directory.run("select table"), "v,.dot,_line\n1,2,3\n");
}

#[test]
fn parquet_is_read_under_the_extension_of_a_compression() {
    let directory = TestDirectory::with(&[("t.csv", "id\n1\n2\n")]);
    directory.run("select t.csv -o out.parquet");
    let part = std::fs::read(directory.path("out.parquet/part-00000.parquet")).unwrap();
    directory.write("t.parquet.gzip", part);
    assert_eq!(directory.run("aggregate t.parquet.gzip --count"), "count\n2\n");
}
