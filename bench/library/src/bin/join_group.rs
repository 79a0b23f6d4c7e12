//! Each city's number of events and their total amount: a sampled skewed join, then a group-by.

use std::path::PathBuf;
use std::process::ExitCode;

use mr_runner::{Emit, Join, Joiner, Mapper, Output, Reducer, Result, Run, Strategy, Values};
use serde::{Deserialize, Serialize};

#[derive(clap::Args)]
struct Arguments {
    events: PathBuf,
    users: PathBuf,
    #[arg(long, value_enum, default_value_t = Strategy::Skewed)]
    using: Strategy,
}

#[derive(Serialize, Deserialize)]
struct Event<'a> {
    user_id: Option<&'a str>,
    amount: i64,
}

#[derive(Serialize, Deserialize)]
struct User<'a> {
    user_id: &'a str,
    city: &'a str,
}

#[derive(Clone)]
struct ByCity;

impl Joiner for ByCity {
    type Left<'a> = Event<'a>;
    type Right<'a> = User<'a>;
    type Key<'a> = &'a str;

    fn left_key<'a>(&self, event: &'a Event) -> Option<&'a str> {
        event.user_id
    }

    fn right_key<'a>(&self, user: &'a User) -> Option<&'a str> {
        Some(user.user_id)
    }
}

impl Mapper for ByCity {
    type In<'a> = (Option<Event<'a>>, Option<User<'a>>);
    type Key<'a> = &'a str;
    type Value<'a> = (u64, i64);

    fn map(&mut self, row: Self::In<'_>, out: &mut impl Emit<Self>) -> Result {
        let (Some(event), Some(user)) = row else { return Ok(()) };
        out.emit(user.city, (1, event.amount))
    }
}

fn add_totals(total: &mut (u64, i64), (count, amount): (u64, i64)) {
    *total = (total.0 + count, total.1 + amount);
}

impl Reducer for ByCity {
    type Key<'a> = &'a str;
    type Value<'a> = (u64, i64);

    fn reduce(&mut self, city: &str, totals: Values<Self>, out: &mut Output) -> Result {
        let mut total = (0, 0);
        totals.for_each(|other| add_totals(&mut total, other));
        out.write(&(city, total))
    }
}

fn main() -> ExitCode {
    mr_runner::main(|run: &Run, arguments: Arguments| {
        let (events, users) = (run.input([arguments.events])?, run.input([arguments.users])?);
        let join = Join::new(ByCity, events, users).using(arguments.using);
        let totals = join.map(ByCity).combine(add_totals).reduce(ByCity);
        totals.columns(["city", "count", "amount"]).run(run)
    })
}
