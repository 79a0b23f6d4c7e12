//! `--format files`.

use crate::support::{TestDirectory, sort_lines};

#[test]
fn commands_read_each_file_as_a_record() {
    let directory =
        TestDirectory::with(&[("d/a.csv", "x y\r\nx"), ("d/b.md", "x y\r\nx"), ("d/empty", "")]);
    let run = |command: &str| directory.run(&format!("{command} d --format files"));
    let expected = "path,contents\nd/a.csv,\"x y\r\nx\"\nd/b.md,\"x y\r\nx\"\nd/empty,\n";
    assert_eq!(run("select"), expected);
    assert_eq!(run("aggregate --count --distinct contents"), "count,distinct_contents\n3,2\n");
    assert_eq!(sort_lines(&run("wordcount --where `path like '%.md'`")), ["x\t2", "y\t1"]);
    let sizes = run("stream --mapper `echo $map_input_file $(wc -c)`");
    assert_eq!(sizes, "d/a.csv 6\nd/b.md 6\nd/empty 0\n");
}

#[test]
fn wordcount_reads_utf16_files_as_text() {
    let directory = TestDirectory::new();
    directory.write("a.txt", b"\xFF\xFEh\0i\0");
    assert_eq!(directory.run("wordcount a.txt --format files"), "hi\t1\n");
}

#[test]
fn binary_contents_survive_typed_outputs() {
    let (directory, bytes) = (TestDirectory::new(), b"PK\x03\x04\xFF\0\r");
    directory.write("a.zip", bytes);
    for format in ["records"].into_iter().chain(cfg!(feature = "parquet").then_some("parquet")) {
        directory.run(&format!("select a.zip --format files --output-format {format} -o {format}"));
        let line =
            directory.run_bytes(&format!("select {format} --columns contents --output-format csv"));
        assert_eq!(line, [b"contents\n\"", &bytes[..], b"\"\n"].concat(), "{format}");
    }
}

#[test]
fn small_files_are_packed_into_tasks() {
    let directory = TestDirectory::new();
    (0..300).for_each(|index| directory.write(&format!("d/{index}"), "x"));
    let plan = directory.run("select d --format files --threads 2 --explain");
    assert!(
        plan.contains("files: 300; map tasks: 2") && plan.contains("299 more: files"),
        "{plan}"
    );
}

#[test]
fn a_file_over_the_record_limit_is_named_with_its_remedies() {
    let directory = TestDirectory::with(&[("d/big", &"x".repeat(8 << 20)), ("d/small", "y")]);
    let command = "wordcount d --format files --memory 32MiB";
    directory.assert_fails(command, &["d/big", "record limit", "--memory", "--where"]);
    assert_eq!(directory.run(&format!("{command} --where `path != 'd/big'`")), "y\t1\n");
}

#[test]
fn only_dot_names_and_metadata_are_skipped() {
    let names = ["d/.git/config", "d/__init__.py", "d/_drafts/a", "d/_report.json"];
    let directory = TestDirectory::with(&names.map(|name| (name, "")));
    let command = "select d --format files --columns path";
    assert_eq!(directory.run(command), "path\nd/__init__.py\nd/_drafts/a\n");
    let expected = "path\nd/.git/config\nd/__init__.py\nd/_drafts/a\n";
    assert_eq!(directory.run(&format!("{command} --include-hidden")), expected);
}
