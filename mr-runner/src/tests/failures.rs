//! A failure reports its task, position and cause, and publishes no output.

use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use mr_core::{Emit, Error, Mapper, Output, Reducer, Result, Task, Values};

use super::TestEnvironment;
use super::oracle::{ConcatReducer, KeyValueMapper};
use crate::task::job::Job;

/// Calls a function on each line, and emits the line.
#[derive(Clone)]
struct CallbackMapper<F>(F);

impl<F: Fn(&str) -> Result + Clone + Send> Mapper for CallbackMapper<F> {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = String;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        (self.0)(line)?;
        out.emit(line, String::new())
    }
}

fn run_with_callback(
    environment: &TestEnvironment,
    callback: impl Fn(&str) -> Result + Clone + Send,
) -> Result<crate::Report> {
    environment.run(|run| {
        let input = run.input([environment.get_path("in.txt")])?;
        Job::new(ConcatReducer::<false>).map(input, CallbackMapper(callback)).run(run).map(drop)
    })
}

#[test]
fn an_error_a_panic_and_bad_utf8_name_the_task_the_file_and_the_line() {
    let environment = TestEnvironment::new();
    environment.write_file("in.txt", "1\n2\nx\n");
    let parse = run_with_callback(&environment, |line| Ok(line.parse::<u8>().map(drop)?));
    let panic =
        run_with_callback(&environment, |line| if line == "x" { panic!("no x") } else { Ok(()) });
    environment.write_file("in.txt", b"1\n2\ncaf\xe9\n");
    let utf8 = run_with_callback(&environment, |_| Ok(()));
    for (result, cause) in [(parse, "invalid digit"), (panic, "no x"), (utf8, "UTF-8")] {
        let message = result.unwrap_err().to_string();
        for part in ["map task 0", "in.txt, line 3", cause] {
            assert!(message.contains(part), "{message}");
        }
    }
    assert_eq!(fs::read_dir(environment.get_path("")).unwrap().count(), 1);
}

#[test]
fn a_failing_reducer_names_its_key() {
    #[derive(Clone)]
    struct FailingReducer;
    impl Reducer for FailingReducer {
        type Key<'a> = &'a str;
        type Value<'a> = String;
        fn reduce(&mut self, key: &str, _: Values<Self>, out: &mut Output) -> Result {
            assert_ne!(key, "pear");
            out.write(key)
        }
    }
    let environment = TestEnvironment::new();
    let path = environment.write_file("in.txt", "apple\npear\n");
    let failed = environment.run(|run| {
        Job::new(FailingReducer).map(run.input([&path])?, KeyValueMapper).run(run).map(drop)
    });
    let message = failed.unwrap_err().to_string();
    assert!(
        message.starts_with("reduce task 0 of FailingReducer: key \"pear\": panicked"),
        "{message}"
    );
    assert!(!environment.get_path("out").exists());
}

#[test]
fn bad_records_are_skipped_up_to_the_limit_across_tasks() {
    let mut environment = TestEnvironment::new();
    environment.write_file("in.txt", "a\n!1\nb\n!2\n");
    let validate_line = |line: &str| {
        if line.starts_with('!') { Err(Error::bad_record("starts with !")) } else { Ok(()) }
    };
    for split_size in [None, Some(1)] {
        (environment.options.split_size, environment.options.max_bad_records) = (split_size, 1);
        assert!(
            run_with_callback(&environment, validate_line).unwrap_err().to_string().contains("bad")
        );
        environment.options.max_bad_records = 2;
        assert_eq!(
            run_with_callback(&environment, validate_line).unwrap().counters.get("input.rejected"),
            2
        );
        assert_eq!(environment.read_lines(), ["a\t", "b\t"]);
        let rejected = fs::read_to_string(environment.get_path("out/_rejected.log")).unwrap();
        let rejected = rejected.lines().map(|line| serde_json::from_str(line).unwrap());
        let actual: Vec<_> = rejected
            .map(|r: serde_json::Value| format!("{} {}", r["position"], r["text"]))
            .collect();
        assert_eq!(actual, [r#""line 2" "!1""#, r#""line 4" "!2""#]);
    }
}

#[test]
fn only_the_planned_length_of_a_growing_file_is_read() {
    let mut environment = TestEnvironment::new();
    let path = environment.write_file("in.txt", "a\nb\n");
    for split_size in 1..=4 {
        environment.write_file("in.txt", "a\nb\n");
        environment.options.split_size = Some(split_size);
        let append =
            |_: &str| Ok(fs::File::options().append(true).open(&path)?.write_all(b"c\n")?);
        run_with_callback(&environment, append).unwrap();
        assert_eq!(environment.read_lines(), ["a\t", "b\t"]);
    }
}

#[test]
fn corrupt_spill_is_regenerated() {
    /// Corrupts every spill file when the first reducer starts.
    #[derive(Clone)]
    struct SpillCorruptor<'v>(&'v TestEnvironment, fn(&mut Vec<u8>), &'v AtomicBool);
    impl Reducer for SpillCorruptor<'_> {
        type Key<'a> = &'a str;
        type Value<'a> = String;
        fn start(&mut self, _: &Task) -> Result {
            let files = walkdir::WalkDir::new(self.0.get_path("")).into_iter().flatten();
            let spills = files.filter(|file| file.path().extension() == Some("spill".as_ref()));
            for spill in spills.take(if self.2.swap(true, Ordering::Relaxed) { 0 } else { 9 }) {
                let mut bytes = fs::read(spill.path())?;
                (self.1)(&mut bytes);
                fs::write(spill.path(), bytes)?;
            }
            Ok(())
        }
        fn reduce(&mut self, key: &str, values: Values<Self>, out: &mut Output) -> Result {
            out.write(&(key, values.collect::<String>()))
        }
    }
    let corruptions: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes[0] ^= 1,
        |bytes| bytes[19] ^= 1,
        |bytes| *bytes.iter_mut().nth_back(24).unwrap() ^= 1,
        |bytes| bytes.truncate(20),
        Vec::clear,
    ];
    let mut environment = TestEnvironment::new();
    environment.options.split_size = Some(4);
    let path = environment.write_file("in.txt", "a 1\nb 2\na 3\n");
    for corrupt in corruptions {
        let (has_corrupted, map_call_count) =
            (AtomicBool::new(false), std::sync::atomic::AtomicU32::new(0));
        let count = |_: &str| Ok(_ = map_call_count.fetch_add(1, Ordering::Relaxed));
        let job = |run: &crate::Run| {
            Job::new(SpillCorruptor(&environment, corrupt, &has_corrupted))
                .map(run.input([&path])?, CallbackMapper(count))
                .run(run)
        };
        environment.run(|run| job(run).map(drop)).unwrap();
        assert_eq!(environment.read_lines(), ["a 1\t", "a 3\t", "b 2\t"]);
        assert_eq!(map_call_count.into_inner(), 6);
    }
}
