//! Checks that the order of encoded keys and values agrees with their `PartialOrd`.

use std::cmp::Ordering;
use std::fmt::Debug;

use mr_core::key::{self, Encoded};
use mr_core::{Error, Mapper, Output, Reducer, Result, Values};
use serde::Deserialize;

use crate::api::run::Run;
use crate::cli::Inputs;
use crate::task::job::Job;

/// Takes two encodings in shuffle order, and fails unless their decoded values are in that order.
type OrderCheck = fn(&[u8], &[u8]) -> Result;

/// Creates a job with a single reducer, which compares each key with the previous one.
pub fn create_job<R>(
    mapper: impl Mapper,
    values: Option<OrderCheck>,
) -> impl FnOnce(&Run, Inputs) -> Result
where
    R: for<'a> Reducer<Key<'a>: PartialOrd + Debug>,
{
    let keys: OrderCheck = |first, second| {
        check_ascending::<R::Key<'_>>(
            "key",
            [first, second],
            &mut vec![0; first.len() + second.len()],
        )
    };
    move |run, inputs| {
        let input = run.input(inputs.paths)?;
        match values {
            Some(_) => run_check::<true>(run, input, mapper, keys, values),
            None => run_check::<false>(run, input, mapper, keys, values),
        }
    }
}

/// Returns the check for the values, if the reducer uses a secondary sort.
pub fn get_value_check<R: for<'a> Reducer<Value<'a>: PartialOrd + Debug>>() -> Option<OrderCheck> {
    R::SORT_VALUES.then_some(|first, second| {
        let scratch = &mut vec![0; first.len() + second.len()];
        check_ascending::<R::Value<'_>>("value", [first, second], scratch)
    })
}

fn run_check<const SORTED: bool>(
    run: &Run,
    input: crate::Input,
    mapper: impl Mapper,
    keys: OrderCheck,
    values: Option<OrderCheck>,
) -> Result {
    let job = Job::new(OrderCheckReducer::<SORTED> { keys, values, last: None });
    job.map_untyped(input, mapper).reducers(1).run(run).map(drop)
}

fn check_ascending<'a, T>(subject: &str, encoded: [&'a [u8]; 2], scratch: &'a mut [u8]) -> Result
where
    T: Deserialize<'a> + PartialOrd + Debug,
{
    let scratch = scratch.split_at_mut(encoded[0].len());
    let (first, second): (T, T) =
        (key::decode(encoded[0], scratch.0)?, key::decode(encoded[1], scratch.1)?);
    let relation = match first.partial_cmp(&second) {
        Some(Ordering::Greater) => "greater",
        // Equal keys with different encodings would be two groups.
        Some(Ordering::Equal) if subject == "key" => "equal",
        _ => return Ok(()),
    };
    Err(Error::new(format!(
        "the {subject} {first:?} sorts before {second:?}, but its `PartialOrd` says that it is \
         {relation}. The engine sorts as a derived one would: use `Desc` to reverse a field"
    )))
}

#[derive(Clone)]
struct OrderCheckReducer<const SORTED: bool> {
    keys: OrderCheck,
    values: Option<OrderCheck>,
    last: Option<Vec<u8>>,
}

impl<const SORTED: bool> Reducer for OrderCheckReducer<SORTED> {
    type Key<'a> = Encoded<'a>;
    type Value<'a> = Encoded<'a>;
    const SORT_VALUES: bool = SORTED;

    fn reduce(&mut self, key: Encoded, mut values: Values<Self>, _: &mut Output) -> Result {
        check_next(&mut self.last, key, self.keys)?;
        let Some(check) = self.values else { return Ok(()) };
        let mut last = None;
        while let Some(value) = values.next() {
            check_next(&mut last, value, check)?;
        }
        Ok(())
    }
}

fn check_next(last: &mut Option<Vec<u8>>, next: Encoded, check: OrderCheck) -> Result {
    last.replace(next.0.to_vec()).map_or(Ok(()), |last| check(&last, next.0))
}
