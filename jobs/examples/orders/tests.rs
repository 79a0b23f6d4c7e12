//! Runs the example, and its join with other settings, on `testdata/orders/`.

use clap::ValueEnum;
use mr_runner::testing::{Outcome, Test};
use mr_runner::{Joiner, Typed, Validate};

use super::*;

const DATA_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/orders");

fn run_on_test_data(job: impl FnOnce(&Run, Arguments) -> Result<Counters>) -> Result<Outcome> {
    let [orders, contacts] = ["orders", "contacts"].map(|it| [DATA_DIRECTORY, it].iter().collect());
    let test = Test::new().configure(|options| options.reducers = Some(4));
    test.run(|run, _| job(run, Arguments { orders, contacts }))
}

fn create_join(run: &Run, arguments: Arguments) -> Result<Join<Typed<impl KeyedByText + use<>>>> {
    let keys = signature!(Order, Contact => &str).join_fn(|it| it.customer_id, |it| it.customer_id);
    Ok(Join::new(keys, run.input(arguments.orders)?, run.input(arguments.contacts)?))
}

trait KeyedByText: for<'a> Joiner<Key<'a> = &'a str> {}
impl<J: for<'a> Joiner<Key<'a> = &'a str>> KeyedByText for J {}

#[test]
fn the_hot_key_and_null_make_one_group_each() -> Result {
    let outcome = run_on_test_data(sum_orders)?;
    assert_eq!(outcome.lines()?, [",3,100", "A,1,-30", "B,1,0", "H,10,1000", "X,2,140"]);
    Ok(())
}

#[test]
fn every_strategy_gives_the_same_row_count_and_validation_error() -> Result {
    // A merge needs bucketed input.
    for &using in Strategy::value_variants().iter().filter(|&&it| it != Strategy::Merge) {
        for (&how, row_count) in How::value_variants().iter().zip([11, 15, 13, 17, 6, 4]) {
            let outcome =
                run_on_test_data(|run, it| create_join(run, it)?.how(how).using(using).run(run))?;
            assert_eq!(outcome.lines()?.len(), row_count, "{how:?} {using}");
        }
        let result = run_on_test_data(|run, arguments| {
            create_join(run, arguments)?.using(using).validate(Validate::ManyToOne).run(run)
        });
        let error = result.unwrap_err().to_string();
        assert!(error.contains(r#"key "H""#), "{error}");
    }
    Ok(())
}

#[test]
fn a_hot_key_is_declared_or_taken_from_a_full_sample() -> Result {
    for is_declared in [true, false] {
        let outcome = run_on_test_data(|run, arguments| {
            let join = create_join(run, arguments)?;
            if is_declared {
                return join.hot("H")?.run(run);
            }
            let sample = join.sample(run, 0, true)?;
            join.plan(0, sample).run(run)
        })?;
        let hot = outcome.report().join().unwrap().hot_keys;
        assert_eq!((hot.len(), &*hot[0].key, hot[0].grid), (1, r#""H""#, (4, 1)));
    }
    Ok(())
}
