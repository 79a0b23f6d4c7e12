//! The input totals in the report of a run with several steps.

use mr_runner::testing::Test;
use mr_runner::{Emit, Job, Mapper, Result, Row};

/// Writes this many short rows for each record.
#[derive(Clone)]
struct Repeat(u64);

impl Mapper for Repeat {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = u64;

    fn map(&mut self, _: Row, out: &mut impl Emit<Self>) -> Result {
        (0..self.0).try_for_each(|index| out.emit((), index))
    }
}

#[test]
fn each_input_counts_once_and_intermediate_results_do_not() -> Result {
    let line = "x".repeat(1023) + "\n";
    let test = Test::new().file("a.txt", line.repeat(100)).file("b.txt", line.repeat(20));
    let test = test.configure(|options| options.read.no_header = true);
    let outcome = test.run(|run, inputs| {
        let (first, second) = (run.input(&inputs.paths[..1])?, run.input(&inputs.paths[1..])?);
        Job::map_only().map(first.clone().sample(10_000), Repeat(1)).keep(run)?;
        Job::map_only().map(first.clone(), Repeat(1)).keep(run)?;
        let kept = Job::map_only().map(first, Repeat(5)).keep(run)?;
        Job::map_only().map(kept.rows, Repeat(1)).map(second, Repeat(1)).run(run).map(drop)
    })?;
    let page = outcome.report().to_html();
    assert!(page.contains("<b>120.0 KiB</b>read, in 120 records"), "{page}");
    Ok(())
}
