//! The progress events of an embedded run.

use std::sync::mpsc;

use mr_runner::ProgressEventKind::{PhaseEnded, PhaseStarted};
use mr_runner::{Options, ProgressCallback, ProgressEvent, Result, run};

use crate::word_count::{WordCountFixture, count_words};

#[test]
fn a_quiet_run_reports_each_phase_from_zero_to_its_totals() -> Result {
    let fixture = WordCountFixture::create()?;
    let (sender, receiver) = mpsc::channel();
    let on_progress = Some(ProgressCallback::new(move |event| _ = sender.send(event.clone())));
    let report = run(Options { on_progress, ..fixture.build_options() }, |run| {
        let input = run.input(&fixture.input_path)?;
        count_words(input.clone()).name("first").keep(run)?;
        count_words(input).name("second").run(run).map(drop)
    })?;

    let events: Vec<ProgressEvent> = receiver.iter().collect();
    let mut phases = events.split_inclusive(|event| event.kind == PhaseEnded);
    for (step_index, step) in report.steps.iter().enumerate() {
        for phase in &step.phases {
            let events = phases.next().unwrap();
            for event in events {
                assert_eq!((event.step_index, &event.step_name), (step_index, &step.name));
                assert_eq!((&event.phase, event.total_tasks), (&phase.name, phase.tasks.len()));
            }
            let (first, last) = (&events[0], events.last().unwrap());
            assert_eq!(first.kind, PhaseStarted);
            assert_eq!((first.completed_bytes, first.completed_tasks), (0, 0));
            assert_eq!(last.completed_bytes, last.total_bytes);
            assert!(events.is_sorted_by_key(|event| event.completed_bytes));
            let mut task_counts = Vec::from_iter(events.iter().map(|it| it.completed_tasks));
            task_counts.dedup();
            assert_eq!(task_counts, Vec::from_iter(0..=phase.tasks.len()));
        }
    }
    assert_eq!((report.steps.len(), phases.next()), (2, None));
    assert_eq!(events[0].total_bytes, fixture.input_path.metadata()?.len());
    Ok(())
}

#[test]
fn a_panic_in_the_callback_fails_the_run() -> Result {
    let fixture = WordCountFixture::create()?;
    let callback = ProgressCallback::new(|it| assert!(it.completed_tasks < 2, "in the callback"));
    let error = fixture.run(Options { on_progress: Some(callback), ..fixture.build_options() });
    assert!(error.unwrap_err().to_string().contains("in the callback"));
    assert_eq!(fixture.list_files()?, ["in.txt"]);
    Ok(())
}
