//! Values that need a self-describing encoding pass through every operation that encodes values.

use mr_runner::testing::Test;
use mr_runner::{Emit, Job, Join, Joiner, Mapper, Output, Reducer, Result, Values};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Serialize, Deserialize)]
struct Event {
    id: u64,
    payload: Value,
}

#[derive(Clone)]
struct PayloadById;

impl Mapper for PayloadById {
    type In<'a> = Event;
    type Key<'a> = u64;
    type Value<'a> = Vec<Value>;

    fn map(&mut self, event: Event, out: &mut impl Emit<Self>) -> Result {
        out.emit(event.id, Vec::from_iter(Some(event.payload).filter(|it| !it.is_null())))
    }
}

impl Reducer for PayloadById {
    type Key<'a> = u64;
    type Value<'a> = Vec<Value>;

    fn reduce(&mut self, id: u64, values: Values<Self>, out: &mut Output) -> Result {
        let payload = Value::from_iter(values.flatten());
        if payload == json!([]) { Ok(()) } else { out.write(&Event { id, payload }) }
    }
}

impl Joiner for PayloadById {
    type Left<'a> = Event;
    type Right<'a> = Event;
    type Key<'a> = u64;

    fn left_key(&self, event: &Event) -> Option<u64> {
        (event.payload == json!({"a": [1]})).then_some(event.id)
    }

    fn right_key(&self, event: &Event) -> Option<u64> {
        (event.payload == json!("b")).then_some(event.id)
    }

    fn join(&mut self, left: Option<Event>, right: Option<Event>, out: &mut Output) -> Result {
        let payload = Value::from_iter([left, right].into_iter().flatten().map(|it| it.payload));
        out.write(&Event { id: 100, payload })
    }
}

/// Only the last two records have a payload.
fn create_test() -> Test {
    let payloads = (0..100).map(|id| (id, Value::Null));
    let payloads = payloads.chain([(100, json!({"a": [1]})), (100, json!("b"))]);
    let lines =
        payloads.map(|(id, payload)| format!("{}\n", json!({"id": id, "payload": payload})));
    Test::new().file("events.jsonl", String::from_iter(lines))
}

const EXPECTED: [&str; 1] = [r#"100,[{"a":[1]},"b"]"#];

#[test]
fn json_values_are_shuffled_combined_and_joined() -> Result {
    let shuffled = create_test().check_job(|run, inputs| {
        Job::new(PayloadById).map(run.input(inputs.paths)?, PayloadById).run(run).map(drop)
    })?;
    let combined = create_test().check_job(|run, inputs| {
        let append = |sum: &mut Vec<Value>, other: Vec<Value>| sum.extend(other);
        let input = run.input(inputs.paths)?;
        Job::new(PayloadById).map_combine(input, PayloadById, append).run(run).map(drop)
    })?;
    let joined = create_test().check_job(|run, inputs| {
        let input = run.input(inputs.paths)?;
        Join::new(PayloadById, input.clone(), input).run(run).map(drop)
    })?;
    for outcome in [shuffled, combined, joined] {
        assert_eq!(outcome.lines()?, EXPECTED);
    }
    Ok(())
}

#[test]
fn json_values_are_cached_and_remembered() -> Result {
    let outcome = create_test().run(|run, inputs| {
        let table = run.cache_table("payloads", run.input(inputs.paths)?, PayloadById)?;
        let payloads = table.get(100)?.collect::<Result<Vec<_>>>()?.concat();
        assert_eq!(payloads, [json!({"a": [1]}), json!("b")]);
        assert_eq!(run.remember(|| Ok(payloads.clone()))?, payloads);
        run.write_result(["count"], &[payloads.len()]).map(drop)
    })?;
    assert_eq!(outcome.lines()?, ["2"]);
    Ok(())
}
