//! Injects a fault at each request of a run in turn.

use std::sync::mpsc;

use mr_core::Result;

use super::store::Fault;
use super::{Mode, TestBucket, copy_input, create_copy_job, format_rows};
use crate::storage::routing::create_storage;
use crate::tests::TestEnvironment;

/// A run that publishes one uploaded and one small part.
struct Scenario {
    bucket: TestBucket,
    writer: TestEnvironment,
    /// The table before the run, if there is one, and after it.
    old_rows: Option<String>,
    new_rows: String,
}

impl Scenario {
    /// The old table has the partitions `a` and `b`, and lists `c`, which has been deleted.
    fn new(mode: Mode) -> Self {
        let [a, old_b, new_b, c] = [("a", 0..2), ("b", 2..4), ("b", 4..200), ("c", 200..202)]
            .map(|(day, ids)| format_rows(day, ids));
        let bucket = TestBucket::new();
        let old_rows = (mode != Mode::Create).then(|| {
            bucket.publish(Mode::Create, &format!("{a}{old_b}c,expired\n")).unwrap();
            create_storage().remove(&bucket.url.join("out/day=c")).unwrap();
            format!("{a}{old_b}")
        });
        let new_rows = match mode {
            Mode::Create | Mode::Overwrite => format!("{new_b}{c}"),
            Mode::Append => format!("{a}{old_b}{new_b}{c}"),
            Mode::OverwritePartitions => format!("{a}{new_b}{c}"),
        };
        Self {
            writer: bucket.create_writer(mode, &format!("{new_b}{c}")),
            bucket,
            old_rows,
            new_rows,
        }
    }

    /// Returns whether the table has its new rows. Fails unless it has these or the old ones.
    #[track_caller]
    fn is_published(&self) -> bool {
        let rows = self.bucket.read_rows("out").ok().filter(|rows| !rows.is_empty());
        let is_published = rows.as_ref() == Some(&self.new_rows);
        assert!(is_published || rows == self.old_rows, "{:?}", self.bucket.read_rows("out"));
        is_published
    }
}

/// Calls `run` with `fault` at request `index`. Returns `None` if it sent fewer requests.
fn run_with_fault(
    bucket: &TestBucket,
    index: usize,
    fault: Fault,
    run: impl FnOnce() -> Result,
) -> Option<Result> {
    bucket.lock_state().fault = Some((index, fault));
    let result = run();
    let mut state = bucket.lock_state();
    state.is_killed = false;
    let has_occurred = state.fault.take().is_none();
    assert!(has_occurred || result.is_ok() && index > 10, "{index}: {result:?}");
    has_occurred.then_some(result)
}

#[test]
fn after_a_kill_readers_see_one_version_and_the_next_run_cleans_up() {
    let resumed = [Mode::Create, Mode::Append].map(|mode| (mode, true));
    let abandoned =
        [Mode::Create, Mode::Overwrite, Mode::OverwritePartitions].map(|mode| (mode, false));
    for (mode, resumes) in resumed.into_iter().chain(abandoned) {
        for index in 0.. {
            let mut scenario = Scenario::new(mode);
            let run = || copy_input(&scenario.writer);
            let Some(result) = run_with_fault(&scenario.bucket, index, Fault::Kill, run) else {
                break;
            };
            let is_published = scenario.is_published();
            assert_eq!(result.is_ok(), is_published, "{mode:?} {index}: {result:?}");
            if resumes {
                scenario.writer.options.resume = true;
                let result = copy_input(&scenario.writer);
                assert_eq!(
                    result.is_err(),
                    is_published && mode == Mode::Create,
                    "{mode:?} {index}: {result:?}"
                );
                assert!(scenario.is_published());
            } else {
                let rows = format_rows("z", 0..2);
                let expected = scenario.bucket.read_rows("out").unwrap_or_default() + &rows;
                scenario.bucket.publish(Mode::Append, &rows).unwrap();
                assert_eq!(scenario.bucket.read_rows("out").unwrap(), expected);
            }
            scenario.bucket.assert_clean(&["out"]);
        }
    }
}

#[test]
fn a_reset_or_a_lost_response_does_not_change_the_outcome() {
    let faults: [fn() -> Fault; 2] = [|| Fault::Reset, || Fault::LostResponse];
    for (mode, create_fault) in
        [Mode::Create, Mode::Append].into_iter().flat_map(|mode| faults.map(|it| (mode, it)))
    {
        for index in 0.. {
            let scenario = Scenario::new(mode);
            let run = || copy_input(&scenario.writer);
            let Some(result) = run_with_fault(&scenario.bucket, index, create_fault(), run) else {
                break;
            };
            assert!(result.is_ok() && scenario.is_published(), "{mode:?} {index}: {result:?}");
            scenario.bucket.assert_clean(&["out"]);
        }
    }
}

#[test]
fn a_run_that_overtakes_another_keeps_its_rows_and_the_loser_adds_none() {
    for mode in [Mode::Create, Mode::Append] {
        let mut conflict_count = 0;
        for index in 0.. {
            let (mut scenario, other_rows) = (Scenario::new(mode), format_rows("z", 0..200));
            // Without resumable work, a refused run keeps no uploads.
            scenario.writer.options.resume_key.take_if(|_| mode == Mode::Create);
            let (sender, receiver) = mpsc::channel();
            let other = scenario.bucket.create_writer(Mode::Append, &other_rows);
            let fault = Fault::Pause(Box::new(move || sender.send(copy_input(&other)).unwrap()));
            let run = || copy_input(&scenario.writer);
            let Some(result) = run_with_fault(&scenario.bucket, index, fault, run) else { break };
            let other_result = receiver.recv().unwrap();
            let context = format!("{mode:?} {index}: {result:?} {other_result:?}");
            assert!(result.is_ok() || other_result.is_ok(), "{context}");
            for message in [&result, &other_result]
                .into_iter()
                .filter_map(|it| Some(it.as_ref().err()?.to_string()))
            {
                assert!(
                    message.contains("another run") || message.contains("already holds"),
                    "{context}"
                );
            }
            let other_rows = if other_result.is_ok() { other_rows } else { String::new() };
            scenario.old_rows = Some(scenario.old_rows.unwrap_or_default() + &other_rows);
            scenario.new_rows += &other_rows;
            assert_eq!(scenario.is_published(), result.is_ok(), "{context}");
            scenario.bucket.assert_clean(&["out"]);
            if result.is_err() && mode == Mode::Append {
                conflict_count += 1;
                scenario.writer.options.resume = true;
                copy_input(&scenario.writer).unwrap();
                assert!(scenario.is_published(), "{context}");
            }
        }
        assert!(mode != Mode::Append || conflict_count > 5);
    }
}

#[test]
fn a_rerun_replaces_the_results_that_a_killed_run_has_published() {
    let rows = format_rows("a", 0..200);
    for index in 0.. {
        let bucket = TestBucket::new();
        let writer = bucket.create_writer(Mode::Create, &rows);
        let run = || {
            let result = writer.run(|run| {
                let create_job = || create_copy_job(run, &writer.get_path("in.csv"));
                create_job()?.run_to(run, bucket.url.join("copy"))?;
                create_job()?.run_to(run, writer.get_path("local"))?;
                create_job()?.run(run).map(drop)
            });
            result.map(drop)
        };
        let Some(result) = run_with_fault(&bucket, index, Fault::Kill, run) else { break };
        assert_eq!(writer.get_path("local").exists(), result.is_ok());
        if result.is_err() {
            run().unwrap();
            bucket.assert_clean(&["out", "copy"]);
        }
        assert_eq!(bucket.read_rows("out").unwrap(), rows);
        assert_eq!(bucket.read_rows("copy").unwrap(), rows);
    }
}
