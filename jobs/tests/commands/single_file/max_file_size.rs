//! `--max-file-size` in a map-only job, and the file count of `--explain`.

use mr_runner::Manifest;

use crate::support::{TestDirectory, assert_mentions};

const MAX_FILE_BYTES: u64 = 4096;

/// Creates 300 files in `in/`, which are several map tasks, and returns their rows as one CSV text.
fn create_small_files() -> (TestDirectory, String) {
    let (directory, mut all_rows) = (TestDirectory::new(), String::from("n,day\n"));
    for file in 0..300 {
        let rows = String::from_iter((0..8).map(|row| format!("{},{}\n", file * 8 + row, row % 2)));
        directory.write(&format!("in/{file:03}.csv"), format!("n,day\n{rows}"));
        all_rows += &rows;
    }
    (directory, all_rows)
}

/// Returns the row count and size of each part that `select` writes to `out`.
fn list_parts(directory: &TestDirectory, arguments: &str) -> Vec<(u64, u64)> {
    directory
        .run(&format!("select {arguments} --max-file-size {MAX_FILE_BYTES} -o out --overwrite"));
    let parts = Manifest::read(&directory.path("out")).unwrap().parts;
    parts.iter().map(|part| (part.rows, part.bytes)).collect()
}

#[test]
fn compaction_writes_the_same_full_files_on_any_thread_count() {
    let (directory, all_rows) = create_small_files();
    let mut formats = vec!["csv", "csv --compress gzip", "jsonl", "records"];
    formats.extend(cfg!(feature = "parquet").then_some("parquet"));
    for format in formats {
        let expected = list_parts(&directory, &format!("in --output-format {format} --threads 1"));
        for flags in ["--threads 5", "--executor command --executor-args env --workers 2"] {
            assert_eq!(
                list_parts(&directory, &format!("in --output-format {format} {flags}")),
                expected
            );
        }
        assert_eq!(directory.run("select out --output-format csv"), all_rows, "{format}");
        let full_parts = &expected[..expected.len() - 1];
        assert!(
            full_parts.iter().all(|part| part.1 > MAX_FILE_BYTES * 3 / 4),
            "{format} {expected:?}"
        );
    }
    assert_eq!(list_parts(&directory, "in --where `n < 5 or n > 2395` --threads 4").len(), 1);
    assert_eq!(list_parts(&directory, "in --partition-by day --threads 4").len(), 4);
}

#[test]
fn json_records_with_different_keys_share_a_file_in_their_order() {
    let records =
        String::from_iter((0..300).map(|index| format!("{{\"key{}\":{index}}}\n", index % 7)));
    let directory = TestDirectory::with(&[("in.jsonl", &records)]);
    assert_eq!(list_parts(&directory, "in.jsonl --split-size 16").len(), 1);
    assert_eq!(directory.run("cat out"), records);
}

#[test]
fn explain_states_the_file_count() {
    let (directory, _) = create_small_files();
    for (arguments, expected) in [
        ("select in --max-file-size 4KiB", "files: about 5, an estimate"),
        ("select in --single-file", "csv; files: 1\n"),
        ("select in --threads 2", "files: at most 2\n"),
        ("sort in --key n --reducers 3 --max-file-rows 9", "one more for each 9 rows"),
    ] {
        assert_mentions(&directory.run(&format!("{arguments} -o out --explain")), &[expected]);
    }
}
