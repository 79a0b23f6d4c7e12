//! The same result as `mr aggregate --by user_id --count --sum amount --max ts`.

use std::process::ExitCode;

use mr_runner::{Emit, Inputs, Job, Mapper, Output, Reducer, Result, Run, Values};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Event<'a> {
    user_id: Option<&'a str>,
    ts: i64,
    amount: i64,
}

#[derive(Serialize, Deserialize)]
struct Totals {
    count: u64,
    amount: i64,
    last: i64,
}

fn add(totals: &mut Totals, more: Totals) {
    totals.count += more.count;
    totals.amount += more.amount;
    totals.last = totals.last.max(more.last);
}

#[derive(Clone)]
struct ByUser;

impl Mapper for ByUser {
    type In<'a> = Event<'a>;
    type Key<'a> = Option<&'a str>;
    type Value<'a> = Totals;

    fn map(&mut self, event: Event, out: &mut impl Emit<Self>) -> Result {
        out.emit(event.user_id, Totals { count: 1, amount: event.amount, last: event.ts })
    }
}

#[derive(Clone)]
struct Sum;

impl Reducer for Sum {
    type Key<'a> = Option<&'a str>;
    type Value<'a> = Totals;

    fn reduce(&mut self, user: Option<&str>, parts: Values<Self>, out: &mut Output) -> Result {
        let mut totals = Totals { count: 0, amount: 0, last: i64::MIN };
        for part in parts {
            add(&mut totals, part);
        }
        out.write(&(user, totals.count, totals.amount, totals.last))
    }
}

fn main() -> ExitCode {
    mr_runner::main(|run: &Run, inputs: Inputs| {
        let job = Job::new(Sum).map_combine(run.input(&inputs.paths)?, ByUser, add);
        job.columns(["user_id", "count", "amount", "last"]).run(run).map(drop)
    })
}
