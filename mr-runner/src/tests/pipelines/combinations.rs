//! One run combines the ways to connect steps, and resumes after an outage at any point.

use std::io::ErrorKind;
use std::sync::Arc;

use mr_core::{Error, Field, Result};

use super::TestEnvironment;
use crate::storage::fault_injection::{FAULT_MESSAGE, FaultyStorage};
use crate::storage::local::LocalStorage;
use crate::storage::manifest::REJECTED_FILE;
use crate::{How, Job, Join, Report, Run, Strategy, chain_fn, join_fn, map_fn, reduce_fn};

const KEY_COUNT: u64 = 7;
const ROW_COUNT: u64 = 100;
/// The orders of the key 0 exceed the buffer of a colocated reducer.
const ORDER_COUNT: u64 = 400;

type Pair = (u64, u64);

fn list_orders() -> impl Iterator<Item = Pair> {
    (0..ORDER_COUNT).map(|index| (if index < 5 { index } else { 0 }, index))
}

fn create_environment() -> TestEnvironment {
    let mut environment = TestEnvironment::new();
    let rows = String::from_iter(list_orders().map(|(key, value)| format!("{key},{value}\n")));
    environment.write_file("orders.csv", format!("k,v\n{rows}bad,record\n"));
    environment.working_memory = Some(4 << 10);
    let options = &mut environment.options;
    (options.resume, options.max_bad_records, options.threads) = (true, 1, Some(1));
    (options.reducers, options.write.format) = (Some(2), Some("parquet".into()));
    environment
}

/// Sums in-memory rows through named outputs and kept shuffles, and joins the sums with the orders.
fn run_steps(environment: &TestEnvironment, run: &Run, strategy: Strategy) -> Result {
    let identity = map_fn(|&(key, value): &Pair, out| out.emit(&key, value));
    let rows = run.input_from_rows((0..ROW_COUNT).map(|index| (index % KEY_COUNT, index)))?;
    let split = map_fn(|pair: &Pair, out| match pair.1 % 2 {
        0 => out.emit(&pair.0, pair.1),
        _ => out.output().named("odd")?.write(pair),
    });
    let kept = Job::map_only().map(rows, split).named_output("odd").keep(run)?;
    let odd = run.partition(kept.named("odd")?, identity.clone())?;
    let add = chain_fn(|key: &u64, values, out| out.emit(key, values.sum::<u64>()));
    let totals = Job::chain(add).merge(&odd).map(kept.rows, identity.clone()).keep(run)?;
    drop(odd);
    let write = reduce_fn(|key: &u64, values, out| out.write(&(key, values.sum::<u64>())));
    let sums = Job::new(write).merge(&totals).keep(run)?.rows;
    drop(totals);
    let copy = Job::map_only().map(sums.clone(), identity).columns(["k", "sum"]);
    copy.run_to(run, environment.get_path("sums"))?;

    // The total of the key 0 has a fraction, which widens the column that other tasks have written.
    let write_total = reduce_fn(|key: &Option<u64>, values, out| {
        let (key, total) = (key.unwrap(), values.sum::<u64>());
        let text = format!("{total}{}", if key == 0 { ".5" } else { "" });
        out.count("groups", 1);
        out.row().int(key as i64).field(Field::text(text.as_bytes())).int(key as i64 % 2).end()
    });
    let keys = join_fn(|sum: &Pair| Some(sum.0), |order: &Pair| Some(order.0));
    Join::new(keys, sums, run.input(environment.get_path("orders.csv"))?)
        .how(How::Left)
        .using(strategy)
        .map_values(|sum, order| Ok(sum.unwrap().1 + order.map_or(0, |it| it.1)))
        .reduce(write_total)
        .columns(["k", "total", "parity"])
        .partition_by("parity")
        .run(run)?;
    // This step follows the deletion of the inputs of both results.
    run.write_result_to(environment.get_path("count"), ["n"], &[ROW_COUNT])
}

#[track_caller]
fn assert_results(environment: &TestEnvironment, report: &Report) {
    let compute_sum = |key| (key..ROW_COUNT).step_by(KEY_COUNT as usize).sum::<u64>();
    let sums = (0..KEY_COUNT).map(|key| format!("{key},{}", compute_sum(key)));
    environment.assert_rows("sums", Some("k,sum"), sums);
    let format_total = |key| {
        let orders = list_orders().filter(|order| order.0 == key);
        let total = orders.map(|order| compute_sum(key) + order.1).reduce(|a, b| a + b);
        let fraction = if key == 0 { ".5" } else { "" };
        format!("{key},{}{fraction},{}", total.unwrap_or(compute_sum(key)), key % 2)
    };
    environment.assert_rows("out", Some("k,total,parity"), (0..KEY_COUNT).map(format_total));
    environment.assert_rows("count", Some("n"), [ROW_COUNT.to_string()]);
    assert_eq!(report.counters.get("groups"), KEY_COUNT);
    let rejected = std::fs::read_to_string(environment.get_path("out").join(REJECTED_FILE));
    assert_eq!(rejected.unwrap().lines().count(), 1);
}

#[test]
fn a_resumed_run_reuses_results_whose_inputs_are_deleted() -> Result {
    for strategy in [Strategy::Auto, Strategy::Repartition, Strategy::Salted] {
        let environment = create_environment();
        let stop = |run: &Run| run_steps(&environment, run, strategy).and(Err(Error::new("stop")));
        let error = environment.run(stop).unwrap_err();
        assert!(error.to_string().starts_with("stop"), "{strategy}: {error}");
        let report = environment.run(|run| run_steps(&environment, run, strategy))?;
        assert_results(&environment, &report);
        assert!(report.steps.iter().all(|step| step.resumed), "{strategy}");
    }
    Ok(())
}

#[test]
fn an_outage_changes_no_row_and_no_counter() -> Result {
    let run_all = |environment: &TestEnvironment| {
        environment.run(|run| run_steps(environment, run, Strategy::Repartition))
    };
    let expected_counters = run_all(&create_environment())?.counters;
    for index in (0..).step_by(17) {
        let mut environment = create_environment();
        let storage = FaultyStorage::new(index..usize::MAX, ErrorKind::NetworkDown);
        environment.storage = Arc::new(storage);
        let Err(error) = run_all(&environment) else { break };
        assert!(error.to_string().contains(FAULT_MESSAGE), "operation {index}: {error}");
        // With more memory, a rerun task reduces the groups that it had shuffled again.
        (environment.storage, environment.working_memory) = (Arc::new(LocalStorage), None);
        let report = run_all(&environment)?;
        assert_results(&environment, &report);
        assert_eq!(report.counters, expected_counters, "operation {index}");
    }
    Ok(())
}
