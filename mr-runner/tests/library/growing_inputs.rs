//! An input that grows or is rewritten between two reads of one run.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use mr_runner::{Input, Job, Result, Run, cat, map_fn, run, run_with_value};
use tempfile::TempDir;

use crate::build_options;

/// With lines of 1 KiB, the file is too large for a checksum at its listing.
const LINE_COUNT: u64 = 33 << 10;

struct Log {
    path: PathBuf,
    directory: TempDir,
}

impl Log {
    fn create() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let path = directory.path().join("log.txt");
        fs::write(&path, format!("{:1023}\n", "a").repeat(LINE_COUNT as usize))?;
        Ok(Self { path, directory })
    }

    /// Appends a line. With `rewrites`, also edits one that the fingerprint does not sample.
    fn append(&self, rewrites: bool) -> Result {
        // File timestamps may be as coarse as a scheduler tick.
        std::thread::sleep(Duration::from_millis(20));
        let file = File::options().write(true).open(&self.path)?;
        if rewrites {
            file.write_all_at(b"b", 20 << 10)?;
        }
        Ok(file.write_all_at(b"a\n", LINE_COUNT << 10)?)
    }
}

fn count_in_step(run: &Run, input: Input) -> Result<u64> {
    let count_line = map_fn(|_: &str, out| {
        out.count("lines", 1);
        out.emit(&(), 1)
    });
    Ok(Job::map_only().map(input, count_line).keep(run)?.counters.get("lines"))
}

fn count_in_driver(_: &Run, input: Input) -> Result<u64> {
    Ok(input.read::<String>()?.len() as u64)
}

type LineCounter = fn(&Run, Input) -> Result<u64>;

#[test]
fn an_append_between_two_reads_is_ignored_and_a_rewrite_is_an_error() -> Result {
    let cases: [(LineCounter, LineCounter, bool); 4] = [
        (count_in_step, count_in_step, false),
        (count_in_step, count_in_step, true),
        (count_in_step, count_in_driver, false),
        (count_in_driver, count_in_step, false),
    ];
    for (count_first, count_second, lists_twice) in cases {
        for rewrites in [false, true] {
            let log = Log::create()?;
            let result = run_with_value(build_options(log.directory.path()), |run| {
                let first = run.input(&log.path)?;
                let second = if lists_twice { run.input(&log.path)? } else { first.clone() };
                let first_count = count_first(run, first)?;
                log.append(rewrites)?;
                let counts = [first_count, count_second(run, second)?];
                run.write_result(["count"], &counts).map(|()| counts)
            });
            match result {
                Ok((counts, _)) => assert_eq!((counts, rewrites), ([LINE_COUNT; 2], false)),
                Err(error) => {
                    let expected = "log.txt: the file was rewritten during the run";
                    assert!(rewrites && error.to_string().ends_with(expected), "{error}");
                }
            }
        }
    }
    Ok(())
}

/// Calls its function at the first write.
struct ObservedWriter<F>(Option<F>);

impl<F: FnOnce()> io::Write for ObservedWriter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(observe) = self.0.take() {
            observe();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn cat_fails_if_a_part_is_rewritten_to_a_greater_length() -> Result {
    let directory = tempfile::tempdir()?;
    let rows = vec!["a".repeat(1023); 1024];
    run(build_options(directory.path()), |run| run.write_result(["text"], &rows))?;
    let output = directory.path().join("out");
    let part = File::options().write(true).open(output.join("part-00000.csv"))?;
    let rewrite = || {
        part.write_all_at(b"b", 20 << 10).unwrap();
        part.write_all_at(b"c\n", part.metadata().unwrap().len()).unwrap();
    };
    let error = cat(&output, &mut ObservedWriter(Some(rewrite))).unwrap_err();
    assert!(error.to_string().contains("part-00000.csv: the file grew"), "{error}");
    Ok(())
}
