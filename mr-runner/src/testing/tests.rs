//! The harness accepts correct jobs, and detects each kind of incorrect one.

use std::cmp::Reverse;
use std::marker::PhantomData;

use mr_core::{Desc, Emit, Error, Output, Values};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;

/// Parses each line as a number, and emits the pair that the function returns for it.
#[derive(Clone)]
struct NumberMapper<K, V>(fn(i64) -> (K, V));

impl<K: Serialize + Clone, V: Serialize + Clone> Mapper for NumberMapper<K, V> {
    type In<'a> = i64;
    type Key<'a> = K;
    type Value<'a> = V;

    fn map(&mut self, number: i64, out: &mut impl Emit<Self>) -> Result {
        let (key, value) = self.0(number);
        out.count("numbers", 1);
        out.emit(key, value)
    }
}

/// Writes each key with each of its values, in sorted order.
#[derive(Clone)]
struct PairReducer<K, V>(PhantomData<fn() -> (K, V)>);

impl<K, V> Reducer for PairReducer<K, V>
where
    K: Serialize + DeserializeOwned + Clone,
    V: Serialize + DeserializeOwned + Clone,
{
    type Key<'a> = K;
    type Value<'a> = V;
    const SORT_VALUES: bool = true;

    fn reduce(&mut self, key: K, mut values: Values<Self>, out: &mut Output) -> Result {
        values.try_for_each(|value| out.write(&(&key, value)))
    }
}

/// Reduces all values by a left fold.
#[derive(Clone)]
struct FoldReducer(fn(i64, i64) -> i64);

impl Reducer for FoldReducer {
    type Key<'a> = ();
    type Value<'a> = i64;

    fn reduce(&mut self, (): (), values: Values<Self>, out: &mut Output) -> Result {
        out.write(&values.reduce(self.0))
    }
}

fn create_number_test() -> Test {
    Test::new().file("numbers.txt", "8\n2\n4\n")
}

fn get_error_message(result: Result<Outcome>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn mapper_and_reducer_run_in_isolation() -> Result {
    let mapped = create_number_test().map(NumberMapper(|n| (n, n > 3)))?;
    assert_eq!(mapped.rows::<(i64, bool)>()?, [(8, true), (2, false), (4, true)]);
    assert_eq!(mapped.lines()?, ["2,false", "4,true", "8,true"]);
    assert_eq!(mapped.counter("numbers"), 3);

    let reduced = reduce(PairReducer::<u8, Option<u8>>(PhantomData), &[(2, Some(1)), (1, None)])?;
    assert_eq!(reduced.lines()?, ["1,", "2,1"]);
    assert!(reduce(FoldReducer(i64::min), &[])?.lines()?.is_empty());
    Ok(())
}

#[test]
fn reverse_is_refused_in_keys_and_sorted_values() {
    for result in [
        create_number_test().check(NumberMapper(|n| (Reverse(n), 0)), PairReducer(PhantomData)),
        create_number_test()
            .check(NumberMapper(|n| (0, (1, Reverse(n)))), PairReducer(PhantomData)),
    ] {
        let message = get_error_message(result);
        assert!(message.contains("cannot hold a std::cmp::Reverse"), "{message}");
    }
}

/// A number whose manual order is the opposite of the derived one.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Inverted(i64);

impl PartialOrd for Inverted {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        other.0.partial_cmp(&self.0)
    }
}

#[test]
fn a_manual_order_is_detected_in_keys_and_sorted_values() -> Result {
    let message = get_error_message(
        create_number_test().check(NumberMapper(|n| (Inverted(n), 0)), PairReducer(PhantomData)),
    );
    assert!(message.contains("the key Inverted(2) sorts before Inverted(4)"), "{message}");
    let message = get_error_message(
        create_number_test().check(NumberMapper(|n| (0, Inverted(n))), PairReducer(PhantomData)),
    );
    assert!(message.contains("the value Inverted(2) sorts before Inverted(4)"), "{message}");

    let outcome = create_number_test()
        .check(NumberMapper(|n| (Desc(n > 3), Desc(n))), PairReducer(PhantomData))?;
    assert_eq!(outcome.rows::<(bool, i64)>()?, [(true, 8), (true, 4), (false, 2)]);
    Ok(())
}

#[test]
fn a_combiner_must_be_associative_and_match_the_reducer() -> Result {
    let check = |combine: fn(i64, i64) -> i64, reduce| {
        let combiner = |total: &mut i64, value| *total = combine(*total, value);
        create_number_test().check_combined(
            NumberMapper(|n| ((), n)),
            combiner,
            FoldReducer(reduce),
        )
    };
    let mean = |a, b| (a + b) / 2;
    let message = get_error_message(check(mean, mean));
    assert!(message.ends_with(r#"not associative: expected ["4"], found ["5"]"#), "{message}");
    let message = get_error_message(check(i64::max, i64::min));
    assert!(message.contains("does not do what the reducer does"), "{message}");

    // Taking the last value is associative, though not commutative.
    assert_eq!(check(|_, last| last, |_, last| last)?.lines()?, ["4"]);
    Ok(())
}

/// Numbers the records or keys of its task, so its output depends on the task boundaries.
#[derive(Clone)]
struct TaskRowNumber(i64);

impl Mapper for TaskRowNumber {
    type In<'a> = i64;
    type Key<'a> = ();
    type Value<'a> = i64;

    fn map(&mut self, _: i64, out: &mut impl Emit<Self>) -> Result {
        self.0 += 1;
        out.emit((), self.0)
    }
}

impl Reducer for TaskRowNumber {
    type Key<'a> = i64;
    type Value<'a> = ();

    fn reduce(&mut self, key: i64, _: Values<Self>, out: &mut Output) -> Result {
        self.0 += 1;
        out.named("ranks")?.write(&(key, self.0))
    }
}

#[test]
fn task_dependent_state_is_detected() {
    let message =
        get_error_message(create_number_test().check(TaskRowNumber(0), FoldReducer(i64::max)));
    assert!(
        message.starts_with("the rows change with `Options::split_size` 3 `Options::reducers` 1"),
        "{message}"
    );
    let message = get_error_message(create_number_test().check_job(|run, inputs| {
        let job =
            Job::new(TaskRowNumber(0)).map(run.input(inputs.paths)?, NumberMapper(|n| (n, ())));
        job.named_output("ranks").run(run).map(drop)
    }));
    assert!(message.contains("`Options::reducers` 7: expected ranks["), "{message}");
}

#[test]
fn records_options_partitions_and_named_outputs_work() -> Result {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Sale {
        city: String,
        cents: i64,
    }

    #[derive(Clone)]
    struct RefundMapper;

    impl Mapper for RefundMapper {
        type In<'a> = Sale;
        type Key<'a> = ();
        type Value<'a> = Sale;

        fn map(&mut self, sale: Sale, out: &mut impl Emit<Self>) -> Result {
            match sale.cents {
                0 => Err(Error::bad_record("no amount")),
                ..0 => out.output().named("refunds")?.write(&sale),
                _ => out.emit((), sale),
            }
        }
    }

    let job = |run: &Run, inputs: Inputs| {
        let job = Job::map_only().map(run.input(inputs.paths)?, RefundMapper);
        job.named_output("refunds").partition_by("city").run(run).map(drop)
    };
    let sales = [5, -2, 0].map(|cents| Sale { city: "Oslo".into(), cents });
    let test = Test::new().records("sales", &sales);
    assert!(get_error_message(test.run(job)).contains("sales.jsonl, line 3: no amount"));
    let outcome = test.configure(|options| options.max_bad_records = 1).check_job(job)?;
    assert_eq!(outcome.rows::<Sale>()?, sales[..1]);
    assert_eq!(outcome.named("refunds").lines()?, ["Oslo,-2"]);
    assert_eq!(outcome.counter("input.rejected"), 1);
    Ok(())
}

#[test]
fn file_name_outside_the_test_directory_is_rejected() {
    let message = get_error_message(Test::new().file("../a.txt", "1").map(TaskRowNumber(0)));
    assert_eq!(message, "invalid test file name ../a.txt: expected a relative path without `..`");
}
