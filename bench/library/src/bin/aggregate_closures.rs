//! `aggregate.rs` with closures.

use std::process::ExitCode;

use mr_runner::{Inputs, Job, Run, signature};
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

fn main() -> ExitCode {
    mr_runner::main(|run: &Run, inputs: Inputs| {
        let by_user = signature!(Event => Option<&str>, Totals).map_fn(|event, out| {
            out.emit(event.user_id, Totals { count: 1, amount: event.amount, last: event.ts })
        });
        let sum = signature!(Option<&str>, Totals).reduce_fn(|user, parts, out| {
            let mut totals = Totals { count: 0, amount: 0, last: i64::MIN };
            parts.for_each(|part| add(&mut totals, part));
            out.write(&(user, totals.count, totals.amount, totals.last))
        });
        let job = Job::new(sum).map_combine(run.input(inputs.paths)?, by_user, add);
        job.columns(["user_id", "count", "amount", "last"]).run(run)
    })
}
