//! `mr wordcount`.

use std::fs;

use crate::support::{TestDirectory, get_testdata_path, sort_lines};

#[test]
fn the_books_have_the_expected_counts() {
    let counts =
        TestDirectory::new().run(&format!("wordcount `{}`", get_testdata_path("books").display()));
    let expected = fs::read_to_string(get_testdata_path("books.counts.tsv")).unwrap();
    assert_eq!(sort_lines(&counts), sort_lines(&expected));
}

#[test]
fn a_failed_run_leaves_nothing() {
    let directory = TestDirectory::with(&[("a.txt", "a\n")]);
    directory.assert_fails("wordcount a.txt absent.txt -o out", &["absent.txt"]);
    assert_eq!(directory.list(""), ["a.txt"]);
}

#[test]
fn an_output_directory_holds_the_counts_and_a_report() {
    let directory = TestDirectory::with(&[("a.txt", "a a\n")]);
    directory.run("wordcount a.txt -o out");
    assert_eq!(directory.read("out/part-00000.txt"), "a\t2\n");
    assert_eq!(directory.report("out")["steps"][0]["name"], "wordcount");
}

#[test]
fn words_are_runs_of_bytes_between_ascii_white_space() {
    let directory = TestDirectory::new();
    directory.write("a.csv", b"a,\"b\" \t\xff\x0c\xff\r\n\nA a\xc2\xa0a\nA");
    for plan in ["", "--split-size 1 --reducers 7", "--split-size 4 --reducers 2"] {
        let counts = directory.run_bytes(&format!("wordcount a.csv {plan}"));
        let mut lines: Vec<_> = counts.split_inclusive(|&byte| byte == b'\n').collect();
        lines.sort();
        assert_eq!(lines.concat(), b"A\t2\na,\"b\"\t1\na\xc2\xa0a\t1\n\xff\t2\n", "{plan}");
    }
}

#[test]
fn top_gives_the_most_frequent_first_and_ties_in_byte_order() {
    let text = fs::read_to_string(get_testdata_path("books.counts.tsv")).unwrap();
    let mut expected: Vec<_> = text.lines().collect();
    expected.sort_by_key(|line| {
        let (word, count) = line.split_once('\t').unwrap();
        (-count.parse::<i64>().unwrap(), word)
    });
    for (top, plan) in [(0, ""), (3, ""), (9, "--split-size 50 --reducers 7"), (1000, "")] {
        let command =
            format!("wordcount `{}` --top {top} {plan}", get_testdata_path("books").display());
        let result = TestDirectory::new().run(&command);
        assert_eq!(result.lines().collect::<Vec<_>>(), expected[..top.min(expected.len())]);
    }
}

#[test]
fn an_empty_input_has_no_words() {
    let directory = TestDirectory::with(&[("a.txt", "")]);
    assert_eq!(directory.run("wordcount a.txt") + &directory.run("wordcount a.txt --top 3"), "");
}

#[test]
fn byte_order_marks_of_concatenated_files_are_dropped() {
    let directory = TestDirectory::with(&[("a.txt", "\u{feff}a a\n\u{feff}\u{feff}a\n")]);
    for split_size in 1..=16 {
        assert_eq!(directory.run(&format!("wordcount a.txt --split-size {split_size}")), "a\t3\n");
    }
}

#[test]
fn a_large_archive_is_read_ahead_to_the_same_result_or_error() {
    let directory = TestDirectory::new();
    let text: String =
        (0..150_000u64).map(|n| format!("{:x}\n", n.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    directory.write("a.txt", &text);
    directory.run("sort a.txt --compress gzip --reducers 1 -o packed");
    let counts = directory.run("wordcount packed --threads 2");
    assert_eq!(sort_lines(&counts), sort_lines(&text.replace('\n', "\t1\n")));

    let archive = fs::read(directory.path("packed/part-00000.txt.gz")).unwrap();
    directory.write("cut.gz", &archive[..archive.len() - 4]);
    directory.assert_fails("wordcount cut.gz --threads 2", &["cut.gz", "corrupt or truncated"]);
}
