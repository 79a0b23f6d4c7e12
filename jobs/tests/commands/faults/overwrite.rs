//! An output is replaced atomically, by one run, and only if a job wrote it.

use std::os::unix::fs::symlink;

use super::{
    TOP_COMMAND, TOP_WORDS, TestDirectory, assert_status, create_word_directory,
    is_after_map_phase, is_before_publishing,
};
use crate::support::{assert_mentions, sort_lines};

#[test]
fn overwrite_removes_old_parts_only_on_success() {
    let lines: String = (0..100).map(|n| format!("{n}\n")).collect();
    let directory = TestDirectory::with(&[("in", &lines), ("bad.csv", "v\nx\n")]);
    directory.run("wordcount in --reducers 4 -o out");
    assert_eq!(directory.list("out").len(), 2 + 4);
    directory.assert_fails("wordcount in -o out", &["--overwrite"]);
    directory.run("wordcount in --reducers 1 -o out --overwrite");
    let published = directory.read_published_files();
    assert_eq!((published.len(), directory.read_result().lines().count()), (2 + 1, 100));
    directory.assert_fails("aggregate bad.csv --sum v -o out --overwrite", &["bad.csv"]);
    assert_eq!(directory.read_published_files(), published);
}

#[test]
fn overwrite_refuses_foreign_directories_and_inputs() {
    let directory = create_word_directory();
    directory.write("notes/todo.txt", "keep\n");
    directory.run(TOP_COMMAND);
    symlink("out", directory.path("link")).unwrap();
    let (before, part) = (directory.list_tree(""), directory.list("out").pop().unwrap());
    directory.assert_fails("wordcount in -o notes --overwrite", &["notes", "left alone"]);
    for input in ["out", "link", "`o*/part-*`", &format!("link/{part}"), "."] {
        let output = directory.command(&format!("wordcount {input} -o out --overwrite")).output();
        assert!(!output.unwrap().status.success(), "{input}");
    }
    assert_eq!((directory.list_tree(""), directory.read_result()), (before, TOP_WORDS.into()));
}

#[test]
fn a_mount_point_is_refused_before_any_work() {
    assert_mentions(
        &create_word_directory().stderr(2, "wordcount in -o /proc"),
        &["mount point", "-o /proc/out"],
    );
}

#[test]
fn nothing_that_a_killed_run_staged_is_published() {
    for flag in ["", "--resume"] {
        let directory = TestDirectory::with(&[("a", "a1 a2 a3 a4 a5\n"), ("b", "b\n")]);
        directory.kill("wordcount a --reducers 4 -o out", is_before_publishing);
        directory.run(&format!("wordcount b -o out {flag}"));
        assert_eq!(directory.read_result(), "b\t1\n");
        assert_eq!(directory.list(""), ["a", "b", "out"]);
    }
}

#[test]
fn the_second_of_two_concurrent_runs_is_refused() {
    for fault_point in [is_after_map_phase, is_before_publishing] {
        let directory = create_word_directory();
        symlink("out", directory.path("link")).unwrap();
        let first = directory.pause_at(TOP_COMMAND, fault_point, || {
            for rest in ["out", "./in/../out/ --overwrite", "link --resume"] {
                let stderr = directory.stderr(1, &format!("wordcount in/1.txt -o {rest}"));
                assert_mentions(&stderr, &["another run (process "]);
            }
        });
        assert_status(0, &first);
        assert_eq!(directory.read_result(), TOP_WORDS);
    }
}

#[test]
fn concurrent_runs_never_mix_their_outputs() {
    let directory = TestDirectory::new();
    let text = |run| (0..20).map(|n| format!("{run}-{n:02}\n")).collect::<String>();
    (0..4).for_each(|run| directory.write(&format!("in{run}"), text(run)));
    std::thread::scope(|scope| {
        for run in 0..4 {
            let mut command =
                directory.command(&format!("sort in{run} --reducers 3 -o out --overwrite"));
            scope.spawn(move || {
                for output in (0..15).map(|_| command.output().unwrap()) {
                    let stderr = String::from_utf8_lossy(&output.stderr);
                    assert!(output.status.success() || stderr.contains("another run"), "{stderr}");
                }
            });
        }
    });
    assert!((0..4).any(|run| sort_lines(&text(run)) == sort_lines(&directory.read_result())));
}
