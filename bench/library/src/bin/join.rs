//! The same result as `mr join EVENTS USERS --on user_id --how left --using skewed`.

use std::path::PathBuf;
use std::process::ExitCode;

use mr_runner::{How, Join, Joiner, Output, Result, Run, Strategy};
use serde::{Deserialize, Serialize};

#[derive(clap::Args)]
struct Arguments {
    events: PathBuf,
    users: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Event<'a> {
    user_id: Option<&'a str>,
    ts: i64,
    product_id: u64,
    amount: i64,
    page: &'a str,
}

#[derive(Serialize, Deserialize)]
struct User<'a> {
    user_id: &'a str,
    name: &'a str,
    city: &'a str,
    joined: i64,
}

#[derive(Serialize)]
struct Visit<'a> {
    user_id: Option<&'a str>,
    ts: i64,
    product_id: u64,
    amount: i64,
    page: &'a str,
    name: Option<&'a str>,
    city: Option<&'a str>,
    joined: Option<i64>,
}

#[derive(Clone)]
struct Visits;

impl Joiner for Visits {
    type Left<'a> = Event<'a>;
    type Right<'a> = User<'a>;
    type Key<'a> = &'a str;

    fn left_key<'a>(&self, event: &'a Event) -> Option<&'a str> {
        event.user_id
    }

    fn right_key<'a>(&self, user: &'a User) -> Option<&'a str> {
        Some(user.user_id)
    }

    fn join(&mut self, event: Option<Event>, user: Option<User>, out: &mut Output) -> Result {
        let Some(Event { user_id, ts, product_id, amount, page }) = event else {
            return Ok(());
        };
        let name = user.as_ref().map(|user| user.name);
        let city = user.as_ref().map(|user| user.city);
        let joined = user.map(|user| user.joined);
        out.write(&Visit { user_id, ts, product_id, amount, page, name, city, joined })
    }
}

fn main() -> ExitCode {
    mr_runner::main(|run: &Run, arguments: Arguments| {
        let (events, users) = (run.input([arguments.events])?, run.input([arguments.users])?);
        let join = Join::new(Visits, events, users).how(How::Left).using(Strategy::Skewed);
        join.run(run).map(drop)
    })
}
