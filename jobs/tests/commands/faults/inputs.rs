//! Inputs that are rewritten during a run, and input reads that fail once.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::{
    Call, FaultAction, Kind, TOP_COMMAND, TOP_WORDS, TestDirectory, assert_status,
    create_word_directory, intercept, pad_line,
};
use crate::support::{assert_mentions, sort_lines};

#[test]
fn a_longer_rewrite_stops_the_run_and_an_append_does_not() {
    let before_task: fn(&Call) -> bool = |call| call.is(Kind::Write, "/map-0-");
    for (content, is_append) in [(pad_line("a c b e a c") + "z z", true), ("z ".repeat(500), false)]
    {
        let directory = create_word_directory();
        let output =
            directory.pause_at(TOP_COMMAND, before_task, || directory.write("in/2.txt", &content));
        if is_append {
            assert_status(0, &output);
            assert_eq!(directory.read_result(), TOP_WORDS);
        } else {
            assert_mentions(&assert_status(1, &output), &["2.txt", "was rewritten"]);
            directory.run(&format!("{TOP_COMMAND} --resume"));
            assert!(directory.read_result().starts_with("z\t500\n"));
        }
    }
}

#[test]
fn each_failed_input_read_of_a_task_is_retried() {
    for flags in ["--output-format parquet", "--output-format records", "--compress zstd"] {
        let directory = TestDirectory::with(&[("t.csv", "n\n1\n2\n")]);
        directory.run(&format!("select t.csv -o table {flags}"));
        let part = directory.list("table").into_iter().find(|name| name.starts_with("part-"));
        let part = part.unwrap();
        fs::rename(directory.path(&format!("table/{part}")), directory.path(&format!("in-{part}")))
            .unwrap();
        let job = format!("aggregate in-{part} --sum n --output-format csv -o out --overwrite");
        for failing_index in 0.. {
            let (mut is_planned, mut read_count) = (false, 0);
            let output = intercept(directory.command(&job), |call| {
                is_planned |= call.path.ends_with("plan.json") && call.kind == Kind::Rename;
                let is_task_read = is_planned && call.is(Kind::Read, "in-part-");
                read_count += usize::from(is_task_read);
                let fails = is_task_read && read_count == failing_index + 1;
                if fails { FaultAction::Fail(libc::EIO) } else { FaultAction::Continue }
            });
            assert_status(0, &output);
            assert_eq!(directory.read_result(), "sum_n\n3\n");
            if read_count <= failing_index {
                assert!(read_count > 0, "{flags}");
                break;
            }
        }
    }
}

/// Counts the words of `line_count` lines of 1 KiB in two tasks, and calls `change` between them.
fn count_words_during_change(
    line_count: usize,
    change: impl FnOnce(&File, u64),
) -> Result<String, String> {
    let text = format!("{:1023}\n", "a").repeat(line_count);
    let directory = TestDirectory::with(&[("log.txt", &text)]);
    let file = File::options().write(true).open(directory.path("log.txt")).unwrap();
    let job = format!("wordcount log.txt --split-size {} --threads 1 -o out", text.len() / 2);
    let after_first_read: fn(&Call) -> bool = |call| call.is(Kind::Write, "/map-0-");
    let output = directory.pause_at(&job, after_first_read, || change(&file, text.len() as u64));
    match output.status.success() {
        true => Ok(directory.read_result()),
        false => Err(assert_status(1, &output)),
    }
}

/// Changes one word in each half of the file, outside the blocks that a fingerprint samples.
fn edit_unsampled_words(file: &File, len: u64) {
    for offset in [20 << 10, len - (20 << 10)] {
        file.write_all_at(b"b", offset).unwrap();
    }
}

#[test]
fn an_edit_between_the_sampled_blocks_stops_the_run_if_the_file_has_a_checksum() {
    for grows in [true, false] {
        let error = count_words_during_change(1024, |file, len| {
            let mtime = file.metadata().unwrap().modified().unwrap();
            edit_unsampled_words(file, len);
            match grows {
                true => file.write_all_at(b"c\n", len).unwrap(),
                false => file.set_modified(mtime).unwrap(),
            }
        });
        assert_mentions(&error.unwrap_err(), &["log.txt", "was rewritten"]);
    }
}

#[test]
fn tasks_read_one_version_of_a_file_that_is_too_large_for_a_checksum_in_advance() {
    let append_line = |file: &File, len| file.write_all_at(b"c\n", len).unwrap();
    for line_count in [1024, 33 * 1024] {
        let counts = count_words_during_change(line_count, append_line).unwrap();
        assert_eq!(counts, format!("a\t{line_count}\n"));
    }
    let counts = count_words_during_change(33 * 1024, |file, len| {
        edit_unsampled_words(file, len);
        append_line(file, len);
    });
    assert_eq!(sort_lines(&counts.unwrap()), ["a\t33790", "b\t2"]);
}
