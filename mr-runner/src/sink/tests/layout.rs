//! The names, sizes and contents of an output's part files.

use std::io::Read;

use mr_core::output::Compression;

use super::*;
use crate::sink::stdout;

fn decompress(bytes: &[u8], compression: Option<Compression>) -> String {
    let mut text = String::new();
    match compression {
        None => { bytes }.read_to_string(&mut text),
        Some(Compression::Gzip) => {
            flate2::read::MultiGzDecoder::new(bytes).read_to_string(&mut text)
        }
        Some(Compression::Zstd) => zstd::Decoder::new(bytes).unwrap().read_to_string(&mut text),
    }
    .unwrap();
    text
}

const COMPRESSIONS: [Option<Compression>; 3] =
    [None, Some(Compression::Gzip), Some(Compression::Zstd)];

#[test]
fn parts_roll_by_rows_and_empty_tasks_leave_none() {
    let mut job = TestJob::new("csv");
    job.options.max_file_rows = Some(2);
    job.run_task(|out| (1..=4).try_for_each(|v| out.write(&create_pair("a", v)))).unwrap();
    job.run_task(|_| Ok(())).unwrap();
    job.run_task(|out| out.write(&create_pair("b", 5))).unwrap();
    job.assert_files(&[
        ("part-00000.csv", "k,v\na,1\na,2\n"),
        ("part-00001.csv", "k,v\na,3\na,4\n"),
        ("part-00002.csv", "k,v\nb,5\n"),
    ]);
}

#[test]
fn parts_roll_near_their_size_limit_and_never_past_it() {
    for compression in COMPRESSIONS {
        let mut job = TestJob::new("csv");
        (job.options.compress, job.options.max_file_size) = (compression, Some(20_000));
        let values = || (0..30_000_u64).map(|v| v * v % 1_000_003);
        job.run_task(|out| values().try_for_each(|v| out.write(&create_pair("key", v)))).unwrap();
        let (files, mut rows) = (job.publish_and_read(), String::new());
        assert!(files.len() > 3);
        for (index, (_, bytes)) in files.iter().enumerate() {
            assert!(bytes.len() <= 20_000 && (bytes.len() > 17_000 || index + 1 == files.len()));
            rows += decompress(bytes, compression).strip_prefix("k,v\n").unwrap();
        }
        assert_eq!(rows, values().map(|v| format!("key,{v}\n")).collect::<String>());
    }
}

#[test]
fn a_row_over_the_size_limit_gets_a_file_of_its_own() {
    let mut job = TestJob::new("lines");
    job.options.max_file_size = Some(2);
    job.run_task(|out| ["long", "er"].iter().try_for_each(|line| out.write(line))).unwrap();
    job.assert_files(&[("part-00000.txt", "long\n"), ("part-00001.txt", "er\n")]);
}

#[test]
fn a_table_without_rows_keeps_its_header() {
    let mut job = TestJob::new("tsv");
    job.layout.columns = Some(vec!["a".into(), "b".into()]);
    job.assert_files(&[("part-00000.tsv", "a\tb\n")]);
}

#[test]
fn part_names_are_padded_to_one_width() {
    assert_eq!(crate::sink::publish::format_part_name(99_999, 100_000, "csv"), "part-99999.csv");
    assert_eq!(crate::sink::publish::format_part_name(7, 100_001, "csv"), "part-000007.csv");
}

#[test]
fn tasks_must_agree_on_the_columns() {
    let mut job = TestJob::new("csv");
    job.run_task(|out| out.write(&create_pair("a", 1))).unwrap();
    job.run_task(|out| out.write(&(1, 2, 3))).unwrap();
    assert_error_contains(
        job.publish_to(&job.get_output_path(), false),
        "the columns k, v, and others 1, 2, 3",
    );
    assert!(!job.get_output_path().exists());
}

#[test]
fn printing_writes_one_header_and_ignores_a_closed_pipe() {
    for compression in COMPRESSIONS {
        let mut job = TestJob::new("csv");
        (job.target, job.options.compress) = (Target::Stdout, compression);
        (1..=2).for_each(|v| job.run_task(|out| out.write(&create_pair("a", v))).unwrap());
        let mut printed = Vec::new();
        stdout::concatenate_parts(
            LOCAL,
            &mut printed,
            "out".as_ref(),
            &job.parts,
            &job.layout,
            &job.options,
        )
        .unwrap();
        assert_eq!(decompress(&printed, compression), "k,v\na,1\na,2\n");

        let (_, mut closed) = std::io::pipe().unwrap();
        stdout::concatenate_parts(
            LOCAL,
            &mut closed,
            "out".as_ref(),
            &job.parts,
            &job.layout,
            &job.options,
        )
        .unwrap();
        let full = stdout::concatenate_parts(
            LOCAL,
            &mut &mut [0; 3][..],
            "out".as_ref(),
            &job.parts,
            &job.layout,
            &job.options,
        );
        assert_error_contains(full, "cannot write to out: failed to write whole buffer");
    }
}
