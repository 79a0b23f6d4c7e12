//! A sampled skewed join and a group-by, in one step. `testdata/orders/` has the two inputs.

use std::path::PathBuf;

use mr_runner::{Counters, How, Join, Result, Run, Strategy, signature};
use serde::{Deserialize, Serialize};

#[derive(clap::Args)]
struct Arguments {
    orders: PathBuf,
    contacts: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Order<'a> {
    customer_id: Option<&'a str>,
    cents: i64,
}

#[derive(Serialize, Deserialize)]
struct Contact<'a> {
    customer_id: Option<&'a str>,
}

fn sum_orders(run: &Run, Arguments { orders, contacts }: Arguments) -> Result<Counters> {
    let keys = signature!(Order, Contact => &str).join_fn(|it| it.customer_id, |it| it.customer_id);
    let join = Join::new(keys, run.input(orders)?, run.side_input(contacts)?).how(How::Full);
    let cents = join.using(Strategy::Skewed).map_values(|it, _| Ok(it.map_or(0, |it| it.cents)));
    let sum = signature!(Option<&str>, i64).reduce_fn(|customer, cents, out| {
        out.write(&(customer, cents.fold((0, 0), |(rows, sum), cents| (rows + 1, sum + cents))))
    });
    cents.reduce(sum).columns(["customer_id", "rows", "cents"]).run(run)
}

fn main() -> std::process::ExitCode {
    mr_runner::main(sum_orders)
}

#[cfg(test)]
#[path = "orders/tests.rs"]
mod tests;
