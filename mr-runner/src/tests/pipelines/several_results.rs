//! A run publishes all of its results or none, and checks each destination as it does `-o`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::sync::atomic::{AtomicUsize, Ordering};

use mr_core::{Error, Output, Result};

use super::{TestEnvironment, assert_error_contains};
use crate::report::summary::format_summary;
use crate::storage::manifest::{Manifest, REJECTED_FILE};
use crate::{Job, Join, Joiner, Report, Run, map_fn, reduce_fn};

const ROW_COUNT: u64 = 600;

fn create_environment() -> TestEnvironment {
    let mut environment = TestEnvironment::new();
    let rows: String = (0..ROW_COUNT).map(|n| format!("{},{n}\n", n * n % 11)).collect();
    environment.write_file("in/rows.csv", format!("k,v\n{rows}"));
    environment.write_file("one.csv", "k,v\n1,7\n");
    (environment.options.split_size, environment.working_memory) = (Some(700), Some(4 << 10));
    environment.options.overwrite = false;
    environment
}

/// Publishes `value` as a table of one row, at `name` or else as the run's result.
fn write_value(environment: &TestEnvironment, run: &Run, name: Option<&str>, value: u8) -> Result {
    match name {
        Some(name) => run.write_result_to(environment.get_path(name), ["n"], &[value]),
        None => run.write_result(["n"], &[value]),
    }
}

/// Publishes `value` at `out`, `a` and `b`, and then calls `finish`.
fn write_all(environment: &TestEnvironment, value: u8, finish: impl FnOnce() -> Result) -> Result {
    let result = environment.run(|run| {
        for name in [Some("a"), None, Some("b")] {
            write_value(environment, run, name, value)?;
        }
        finish()
    });
    result.map(drop)
}

#[track_caller]
fn assert_values(environment: &TestEnvironment, names: &[&str], expected: u8) {
    for name in names {
        assert_eq!(environment.read_table(name), ["n".to_owned(), expected.to_string()], "{name}");
    }
}

fn list_names(environment: &TestEnvironment) -> Vec<String> {
    let entries = fs::read_dir(environment.get_path("")).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[derive(Clone)]
struct PairValues;

impl Joiner for PairValues {
    type Left<'a> = (u64, u64);
    type Right<'a> = (u64, u64);
    type Key<'a> = u64;

    fn left_key(&self, left: &(u64, u64)) -> Option<u64> {
        Some(left.0)
    }

    fn right_key(&self, right: &(u64, u64)) -> Option<u64> {
        Some(right.0)
    }

    fn join(
        &mut self,
        left: Option<(u64, u64)>,
        right: Option<(u64, u64)>,
        out: &mut Output,
    ) -> Result {
        out.write(&(left.map(|it| it.1), right.map(|it| it.1)))
    }
}

#[test]
fn jobs_joins_and_rows_are_published_as_separate_tables() -> Result {
    let mut environment = create_environment();
    // These describe only the run's own result.
    environment.options.write.format = Some("tsv".into());
    environment.options.write.partition_by = vec!["k".into()];
    let path = |name| environment.get_path(name);
    let report = environment.run(|run| {
        let rows = run.input(path("in"))?;
        let create_job = || {
            let sum = reduce_fn(|k: &u64, values, out| out.write(&(k, values.sum::<u64>())));
            let by_key = map_fn(|&(k, v): &(u64, u64), out| out.emit(&k, v));
            Job::new(sum).map(rows.clone(), by_key).columns(["k", "sum"])
        };
        create_job().run_to(run, path("new/sums.jsonl.gz"))?;
        create_job().run(run)?;
        let join = Join::new(PairValues, rows.clone(), run.input(path("one.csv"))?);
        join.columns(["v", "w"]).run_to(run, path("pairs"))?;
        run.write_result_to(path("none"), ["a", "b"], &[(0, 0); 0])
    })?;

    let mut sums = BTreeMap::<u64, u64>::new();
    (0..ROW_COUNT).for_each(|n| *sums.entry(n * n % 11).or_default() += n);
    let json = sums.iter().map(|(k, sum)| format!(r#"{{"k":{k},"sum":{sum}}}"#));
    environment.assert_rows("new/sums.jsonl.gz", None, json);
    assert!(path("new/sums.jsonl.gz/part-00000.jsonl.gz").exists());
    environment.assert_rows(
        "out",
        Some("sum\tk"),
        sums.iter().map(|(k, sum)| format!("{sum}\t{k}")),
    );
    let pairs =
        Vec::from_iter((0..ROW_COUNT).filter(|n| n * n % 11 == 1).map(|n| format!("{n},7")));
    environment.assert_rows("pairs", Some("v,w"), pairs.clone());
    environment.assert_rows("none", Some("a,b"), []);

    assert_eq!(list_names(&environment), ["in", "new", "none", "one.csv", "out", "pairs"]);
    assert_eq!(Report::read(&path("pairs"))?.steps.len(), report.steps.len());
    let summary = format_summary(&report, None);
    for (name, count) in [("out", sums.len()), ("pairs", pairs.len()), ("none", 0)] {
        assert!(
            summary.contains(&format!("{count} rows to {}", path(name).display())),
            "{summary}"
        );
    }
    Ok(())
}

#[test]
fn a_run_needs_no_result_of_its_own_unless_it_has_an_output() -> Result {
    let mut environment = create_environment();
    let write = |it: &TestEnvironment| it.run(|run| write_value(it, run, Some("a"), 1));
    assert_error_contains(write(&environment), &["no job ended with `run`"]);
    assert!(!environment.get_path("a").exists());
    environment.options.output = None;
    environment.options.work_dirs = vec![environment.get_path("work")];
    write(&environment)?;
    assert_values(&environment, &["a"], 1);
    Ok(())
}

#[test]
fn a_failed_run_publishes_nothing_and_resumes() -> Result {
    let mut environment = create_environment();
    let (mapped_count, path) = (AtomicUsize::new(0), environment.get_path(""));
    let run_jobs = |environment: &TestEnvironment, result: Result| {
        environment.run(|run| {
            let copy = map_fn(|row: &(u64, u64), out| {
                mapped_count.fetch_add(1, Ordering::Relaxed);
                out.emit(&row.0, row.1)
            });
            let job = Job::map_only().map(run.input(path.join("in"))?, copy);
            job.columns(["k", "v"]).run_to(run, path.join("a"))?;
            write_value(environment, run, None, 1)?;
            result
        })
    };
    assert_error_contains(
        run_jobs(&environment, Err(Error::new("late failure"))),
        &["late failure"],
    );
    assert_eq!(list_names(&environment), [".out.mr-work", "in", "one.csv"]);
    environment.options.resume = true;
    run_jobs(&environment, Ok(()))?;
    assert_eq!(mapped_count.load(Ordering::Relaxed) as u64, ROW_COUNT);
    let expected = (0..ROW_COUNT).map(|n| format!("{},{n}", n * n % 11));
    environment.assert_rows("a", Some("k,v"), expected);
    Ok(())
}

#[test]
fn a_resumed_run_reuses_computed_rows_only_if_they_are_equal() -> Result {
    for (value, expected) in [(Some(f64::NAN), true), (None, false), (Some(1.5), false)] {
        let mut environment = create_environment();
        let write = |environment: &TestEnvironment, value: Option<f64>, result: Result| {
            environment.run(|run| {
                run.write_result_to(environment.get_path("a"), ["k", "x"], &[(1, value)])?;
                result.and_then(|()| write_value(environment, run, None, 1))
            })
        };
        assert_error_contains(
            write(&environment, Some(f64::NAN), Err(Error::new("stop"))),
            &["stop"],
        );
        environment.options.resume = true;
        assert_eq!(write(&environment, value, Ok(()))?.steps[0].resumed, expected, "{value:?}");
        let row = format!("1,{}", value.map_or_default(|it| it.to_string()));
        environment.assert_rows("a", Some("k,x"), [row]);
    }
    Ok(())
}

#[test]
fn an_invalid_destination_fails_before_its_first_task() -> Result {
    let mut environment = create_environment();
    environment.options.output = Some(environment.get_path("old"));
    environment.run(|run| write_value(&environment, run, None, 1))?;
    environment.options.output = Some(environment.get_path("top/out"));
    environment.options.work_dirs = vec![environment.get_path("disk/work")];
    environment.write_file("notes/todo.txt", "");
    symlink("a", environment.get_path("link"))?;
    for (name, expected) in [
        ("old", "already holds an output"),
        ("notes", "neither empty nor a job's output"),
        ("one.csv", "is a file"),
        ("a", "is the run's other output"),
        ("link", "is the run's other output"),
        ("in/../a/", "is the run's other output"),
        ("a/inner", "is inside the run's other output"),
        ("top/out", "is the run's other output"),
        ("top/out/inner", "is inside the run's other output"),
        ("top", "holds the run's other output"),
        ("in", "is the input"),
        ("in/inner", "is inside the input"),
        ("disk", "holds the work directory"),
        ("top/.out.mr-work/inner", "is inside the work directory"),
        (".a.mr-work", "is the work directory"),
        ("b.csv.bz2", "cannot write .bz2 files"),
    ] {
        let result = environment.run(|run| {
            let input = run.input(environment.get_path("in"))?;
            write_value(&environment, run, Some("a"), 1)?;
            let fail = map_fn(|_: &str, out| out.emit("", ()).and(Err(Error::new("a task ran"))));
            Job::map_only().map(input, fail).run_to(run, environment.get_path(name)).map(drop)
        });
        assert_error_contains(result, &[expected]);
        assert!(!environment.get_path("a").exists(), "{name}");
    }
    let result = environment.run(|run| run.write_result_to("-", ["n"], &[1]));
    assert_error_contains(result, &["must be a directory"]);
    Ok(())
}

#[test]
fn an_input_that_is_listed_later_must_not_overlap_a_destination() {
    let environment = create_environment();
    let result = environment.run(|run| {
        write_value(&environment, run, Some("in/a"), 1)?;
        run.input(environment.get_path("in")).map(drop)
    });
    assert_error_contains(result, &["is inside the input"]);
}

#[test]
fn a_destination_that_changes_during_the_run_prevents_every_commit() -> Result {
    let mut environment = create_environment();
    environment.options.overwrite = true;
    write_all(&environment, 1, || Ok(()))?;
    for name in ["out/notes.txt", "a/notes.txt", "b/notes.txt"] {
        let result = write_all(&environment, 2, || Ok(fs::write(environment.get_path(name), "")?));
        assert_error_contains(result, &["no job wrote", name]);
        fs::remove_file(environment.get_path(name))?;
        assert_values(&environment, &["out", "a", "b"], 1);
    }
    write_all(&environment, 3, || Ok(()))?;
    assert_values(&environment, &["out", "a", "b"], 3);
    assert_eq!(list_names(&environment), ["a", "b", "in", "one.csv", "out"]);
    Ok(())
}

#[test]
fn a_concurrent_run_for_a_destination_is_refused() -> Result {
    let (environment, mut other) = (create_environment(), TestEnvironment::new());
    write_all(&environment, 1, || {
        let result = other.run(|run| write_value(&environment, run, Some("b"), 2));
        assert_error_contains(result, &["another run"]);
        other.options.output = Some(environment.get_path("a"));
        assert_error_contains(other.run(|run| write_value(&other, run, None, 2)), &["another run"]);
        Ok(())
    })?;
    assert_values(&environment, &["out", "a", "b"], 1);
    Ok(())
}

#[test]
fn an_empty_input_does_not_replace_any_result() -> Result {
    let mut environment = create_environment();
    environment.options.overwrite = true;
    environment.run(|run| {
        write_value(&environment, run, Some("a"), 1).and(write_value(&environment, run, None, 1))
    })?;
    fs::remove_dir_all(environment.get_path("out"))?;
    let result = environment.run(|run| {
        run.input(environment.write_file("empty.csv", ""))?;
        write_value(&environment, run, Some("a"), 2).and(write_value(&environment, run, None, 2))
    });
    assert_error_contains(result, &["an input has 0 bytes"]);
    assert_values(&environment, &["a"], 1);
    assert!(!environment.get_path("out").exists());
    Ok(())
}

#[test]
fn each_result_inherits_the_permissions_of_its_own_location() -> Result {
    let environment = create_environment();
    let path = |name| environment.get_path(name);
    for name in ["shared", "private"] {
        fs::create_dir(path(name))?;
    }
    // Only a privileged user can select any group.
    _ = chown(path("shared"), None, Some(4321));
    fs::set_permissions(path("shared"), fs::Permissions::from_mode(0o2770))?;
    fs::set_permissions(path("private"), fs::Permissions::from_mode(0o710))?;
    environment.run(|run| {
        let names = [Some("shared/a"), Some("private"), None];
        names.into_iter().try_for_each(|name| write_value(&environment, run, name, 1))
    })?;
    let get_group = |name| fs::metadata(path(name)).unwrap().gid();
    assert_eq!(["shared/a", "shared/a/part-00000.csv"].map(get_group), [get_group("shared"); 2]);
    assert_eq!(get_group("out/part-00000.csv"), get_group("in"));
    assert_eq!(fs::metadata(path("private"))?.mode() & 0o777, 0o710);
    Ok(())
}

#[test]
fn every_result_has_the_rejected_records_of_the_run() -> Result {
    let mut environment = create_environment();
    environment.options.max_bad_records = 1;
    environment.run(|run| {
        let input = run.input(environment.write_file("bad.csv", "k,v\n1,2\nx,3\n"))?;
        let copy = map_fn(|row: &(u64, u64), out| out.emit(&row.0, row.1));
        Job::map_only().map(input, copy).run_to(run, environment.get_path("a"))?;
        write_value(&environment, run, None, 1)
    })?;
    for directory in ["a", "out"].map(|name| environment.get_path(name)) {
        assert_eq!(fs::read_to_string(directory.join(REJECTED_FILE))?.lines().count(), 1);
        assert_eq!(Manifest::read(&directory)?.version, 2);
    }
    Ok(())
}
