//! Sessions from JSON events: a secondary sort, counters, and a directory for each day.
//!
//! ```text
//! cargo run --example sessions -- testdata/sessions/events --max-bad-records 1 -o sessions
//! ```

use std::process::ExitCode;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use mr_runner::{Emit, Error, Inputs, Job, Mapper, Output, Reducer, Result, Run, Values};
use serde::{Deserialize, Serialize};

/// A longer gap between events starts a new session.
const SESSION_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);

#[derive(Deserialize)]
struct Event<'a> {
    id: &'a str,
    user: Option<u64>,
    ts: &'a str,
}

#[derive(Serialize)]
struct Session {
    user: u64,
    start: String,
    end: String,
    /// The ids, in order.
    events: Vec<String>,
    /// The day of the start, in UTC.
    date: String,
}

#[derive(Clone)]
struct EventMapper;

impl Mapper for EventMapper {
    type In<'a> = Event<'a>;
    type Key<'a> = u64;
    /// Nanoseconds since 1970, and the id.
    type Value<'a> = (i128, String);

    fn map(&mut self, event: Event, out: &mut impl Emit<Self>) -> Result {
        let instant: Timestamp = event.ts.parse().map_err(Error::bad_record)?;
        let Some(user) = event.user else {
            out.count("events.without_user", 1);
            return Ok(());
        };
        out.emit(user, (instant.as_nanosecond(), event.id.to_owned()))
    }
}

#[derive(Clone)]
struct SessionReducer;

impl Reducer for SessionReducer {
    type Key<'a> = u64;
    type Value<'a> = (i128, String);
    const SORT_VALUES: bool = true;

    fn reduce(&mut self, user: u64, events: Values<Self>, out: &mut Output) -> Result {
        let mut session_events: Vec<(Timestamp, String)> = Vec::new();
        for (nanos, id) in events {
            let event = (Timestamp::from_nanosecond(nanos)?, id);
            // Sorting puts an event that was delivered twice next to itself.
            if session_events.last() == Some(&event) {
                out.count("events.repeated", 1);
                continue;
            }
            if session_events
                .last()
                .is_some_and(|(last, _)| event.0.duration_since(*last) > SESSION_TIMEOUT)
            {
                write_session(user, std::mem::take(&mut session_events), out)?;
            }
            session_events.push(event);
        }
        write_session(user, session_events, out)
    }
}

fn write_session(user: u64, events: Vec<(Timestamp, String)>, out: &mut Output) -> Result {
    let (Some(&(start, _)), Some(&(end, _))) = (events.first(), events.last()) else {
        return Ok(());
    };
    out.count("events.used", events.len() as u64);
    out.write(&Session {
        user,
        start: start.to_string(),
        end: end.to_string(),
        events: events.into_iter().map(|(_, id)| id).collect(),
        date: TimeZone::UTC.to_datetime(start).date().to_string(),
    })
}

fn build_sessions(run: &Run, inputs: Inputs) -> Result {
    let events = run.input(&inputs.paths)?;
    Job::new(SessionReducer).map(events, EventMapper).partition_by("date").run(run).map(drop)
}

fn main() -> ExitCode {
    mr_runner::main(build_sessions)
}

#[test]
fn the_sample_events_make_five_sessions() -> Result {
    use mr_runner::Options;

    let directory = tempfile::tempdir()?;
    let output = directory.path().join("out");
    let run = |max_bad_records, split_size| {
        let (output, overwrite, quiet) = (Some(output.clone()), true, true);
        let options =
            Options { output, overwrite, quiet, max_bad_records, split_size, ..Options::default() };
        let events = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/sessions/events");
        mr_runner::run(options, |run| build_sessions(run, Inputs { paths: vec![events.into()] }))
    };
    let error = run(0, None).unwrap_err().to_string();
    assert!(error.contains("part-0000.jsonl, line 6") && !output.exists(), "{error}");

    for split_size in [None, Some(40)] {
        let report = run(1, split_size)?;
        let counters = ["events.used", "events.repeated", "events.without_user", "input.rejected"];
        assert_eq!(counters.map(|name| report.counters.get(name)), [6, 1, 1, 1]);
        let read_sessions = |date: &str| -> Result<Vec<String>> {
            let text =
                std::fs::read_to_string(output.join(format!("date={date}/part-00000.jsonl")))?;
            let rows = serde_json::Deserializer::from_str(&text).into_iter::<serde_json::Value>();
            let summarize_row =
                |row: serde_json::Value| format!("{} {}", row["user"], row["events"]);
            let mut rows = rows.map(|row| row.map(summarize_row)).collect::<Result<Vec<_>, _>>()?;
            rows.sort();
            Ok(rows)
        };
        let expected = [
            r#"1 ["e1"]"#,
            r#"1 ["e2","e3"]"#,
            r#"9007199254740992 ["e6"]"#,
            r#"9007199254740993 ["e5"]"#,
        ];
        assert_eq!(read_sessions("2026-03-01")?, expected);
        assert_eq!(read_sessions("2026-03-02")?, [r#"1 ["e4"]"#]);
    }
    Ok(())
}
