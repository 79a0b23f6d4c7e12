//! The same result as `mr aggregate --by l_suppkey --count --sum l_extendedprice
//! --where "l_shipmode <> 'AIR'"`, over TPC-H's `lineitem` in Parquet.

use std::process::ExitCode;

use mr_runner::{Emit, Inputs, Job, Mapper, Output, Reducer, Result, Run, Values};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct LineItem<'a> {
    l_suppkey: i64,
    l_extendedprice: Decimal,
    l_shipmode: &'a str,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    count: i64,
    revenue: Decimal,
}

#[derive(Serialize)]
struct Supplier {
    l_suppkey: i64,
    count: i64,
    revenue: Decimal,
}

fn add_totals(totals: &mut Totals, more: Totals) {
    totals.count += more.count;
    totals.revenue += more.revenue;
}

#[derive(Clone)]
struct BySupplier;

impl Mapper for BySupplier {
    type In<'a> = LineItem<'a>;
    type Key<'a> = i64;
    type Value<'a> = Totals;

    fn map(&mut self, item: LineItem, out: &mut impl Emit<Self>) -> Result {
        if item.l_shipmode == "AIR" {
            return Ok(());
        }
        out.emit(item.l_suppkey, Totals { count: 1, revenue: item.l_extendedprice })
    }
}

#[derive(Clone)]
struct Sum;

impl Reducer for Sum {
    type Key<'a> = i64;
    type Value<'a> = Totals;

    fn reduce(&mut self, l_suppkey: i64, parts: Values<Self>, out: &mut Output) -> Result {
        let mut totals = Totals::default();
        for part in parts {
            add_totals(&mut totals, part);
        }
        out.write(&Supplier { l_suppkey, count: totals.count, revenue: totals.revenue })
    }
}

fn main() -> ExitCode {
    mr_runner::main(|run: &Run, inputs: Inputs| {
        let job = Job::new(Sum).map_combine(run.input(&inputs.paths)?, BySupplier, add_totals);
        job.run(run).map(drop)
    })
}
