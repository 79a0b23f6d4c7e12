//! 30 rounds of PageRank in fixed point. It writes each page that has a link to it, with the sum of
//! the contributions that it received in the last round.

use std::process::ExitCode;

use mr_runner::{
    Chained, ChainedReducer, Emit, Inputs, Job, Result, Run, Values, map_fn, reduce_fn,
};
use serde::{Deserialize, Serialize};

const ROUND_COUNT: usize = 30;
/// The rank of a page without contributions: 0.15.
const BASE_RANK: u64 = 150_000_000;

#[derive(Deserialize)]
struct Link {
    source: u32,
    target: u32,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Targets(Box<[u32]>),
    Contribution(u64),
}

#[derive(Clone)]
struct CollectTargets;

impl ChainedReducer for CollectTargets {
    type Key<'a> = u32;
    type Value<'a> = u32;
    type NextKey<'a> = u32;
    type NextValue<'a> = Message;

    fn reduce(
        &mut self,
        page: u32,
        targets: Values<Chained<Self>>,
        out: &mut impl Emit<Chained<Self>>,
    ) -> Result {
        out.emit(page, Message::Targets(targets.collect()))
    }
}

#[derive(Clone)]
struct DistributeRank;

impl ChainedReducer for DistributeRank {
    type Key<'a> = u32;
    type Value<'a> = Message;
    type NextKey<'a> = u32;
    type NextValue<'a> = Message;

    fn reduce(
        &mut self,
        _: u32,
        mut messages: Values<Chained<Self>>,
        out: &mut impl Emit<Chained<Self>>,
    ) -> Result {
        let Some(Message::Targets(targets)) = messages.next() else { return Ok(()) };
        let share = (BASE_RANK + sum_contributions(messages)) * 85 / (100 * targets.len() as u64);
        targets.iter().try_for_each(|&target| out.emit(target, Message::Contribution(share)))
    }
}

fn sum_contributions(messages: impl Iterator<Item = Message>) -> u64 {
    messages.map(|it| if let Message::Contribution(amount) = it { amount } else { 0 }).sum()
}

fn main() -> ExitCode {
    mr_runner::main(|run: &Run, inputs: Inputs| {
        let by_source = map_fn(|link: &Link, out| out.emit(&link.source, link.target));
        let graph =
            Job::chain(CollectTargets).map(run.input(&inputs.paths)?, by_source).keep(run)?;
        let add = |total: &mut Message, message| {
            if let (Message::Contribution(total), Message::Contribution(amount)) = (total, message)
            {
                *total += amount;
            }
        };
        let start_round = || Job::chain(DistributeRank).merge(&graph);
        let mut contributions = start_round().combine(add).keep(run)?;
        for _ in 1..ROUND_COUNT {
            contributions = start_round().merge(&contributions).combine(add).keep(run)?;
        }
        let write_sum =
            reduce_fn(|page: &u32, messages, out| out.write(&(page, sum_contributions(messages))));
        Job::new(write_sum).merge(&contributions).columns(["page", "total"]).run(run)
    })
}
