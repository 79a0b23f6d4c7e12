//! Requests and bytes for each plan, from access logs: a cached table, a combiner, a total order.
//!
//! ```text
//! cargo run --example traffic -- testdata/traffic/logs \
//!     --accounts testdata/traffic/accounts.csv --max-bad-records 1
//! ```

use std::path::PathBuf;
use std::process::ExitCode;

use mr_runner::{
    CachedTable, Desc, Emit, Error, Job, Mapper, Output, Reducer, Result, Run, Values, parse_int,
    words,
};
use serde::Deserialize;

/// Adds up requests and bytes for each plan
#[derive(clap::Args)]
struct Arguments {
    /// Access logs in the combined format
    #[arg(required = true)]
    logs: Vec<PathBuf>,
    /// A table with account_id and plan
    #[arg(long)]
    accounts: PathBuf,
}

#[derive(Deserialize)]
struct Account<'a> {
    account_id: &'a [u8],
    plan: &'a str,
}

#[derive(Clone)]
struct AccountMapper;

impl Mapper for AccountMapper {
    type In<'a> = Account<'a>;
    type Key<'a> = &'a [u8];
    type Value<'a> = &'a str;

    fn map(&mut self, account: Account, out: &mut impl Emit<Self>) -> Result {
        out.emit(account.account_id, account.plan)
    }
}

/// Returns the user and the response size in bytes. Logs need not be UTF-8.
fn parse_log_line(line: &[u8]) -> Option<(&[u8], u64)> {
    let mut segments = line.split(|&byte| byte == b'"');
    let (user, after_request) = (words(segments.next()?).nth(2)?, segments.nth(1)?);
    match words(after_request).nth(1)? {
        b"-" => Some((user, 0)),
        bytes => Some((user, parse_int(bytes)?.try_into().ok()?)),
    }
}

#[derive(Clone)]
struct RequestMapper<'t>(&'t CachedTable<'t, AccountMapper>);

impl Mapper for RequestMapper<'_> {
    type In<'a> = &'a [u8];
    type Key<'a> = &'a str;
    /// Requests and bytes.
    type Value<'a> = (u64, u64);

    fn map(&mut self, line: &[u8], out: &mut impl Emit<Self>) -> Result {
        let (user, bytes) =
            parse_log_line(line).ok_or_else(|| Error::bad_record("not a log line"))?;
        let (plan, counter) = match (user, self.0.first(user)?) {
            (b"-", _) => ("(none)", "requests.without_user"),
            (_, None) => ("(none)", "requests.unmatched"),
            (_, Some(plan)) => (plan, "requests.matched"),
        };
        out.count(counter, 1);
        out.emit(plan, (1, bytes))
    }
}

fn add_totals(total: &mut (u64, u64), increment: (u64, u64)) {
    *total = (total.0 + increment.0, total.1 + increment.1);
}

#[derive(Clone)]
struct SumReducer;

impl Reducer for SumReducer {
    type Key<'a> = &'a str;
    type Value<'a> = (u64, u64);

    fn reduce(&mut self, plan: &str, values: Values<Self>, out: &mut Output) -> Result {
        let mut total = (0, 0);
        values.for_each(|increment| add_totals(&mut total, increment));
        out.write(&(plan, total))
    }
}

#[derive(Clone)]
struct SortByBytes;

impl Mapper for SortByBytes {
    type In<'a> = (&'a str, u64, u64);
    type Key<'a> = (Desc<u64>, &'a str);
    type Value<'a> = u64;

    fn map(&mut self, (plan, requests, bytes): Self::In<'_>, out: &mut impl Emit<Self>) -> Result {
        out.emit((Desc(bytes), plan), requests)
    }
}

impl Reducer for SortByBytes {
    type Key<'a> = (Desc<u64>, &'a str);
    type Value<'a> = u64;

    fn reduce(&mut self, key: Self::Key<'_>, requests: Values<Self>, out: &mut Output) -> Result {
        out.write(&(key.1, requests.sum::<u64>(), key.0))
    }
}

fn sum_traffic(run: &Run, arguments: Arguments) -> Result {
    let plans =
        run.cache_table("accounts", run.side_input([&arguments.accounts])?, AccountMapper)?;
    let logs = run.input(&arguments.logs)?;
    let totals =
        Job::new(SumReducer).map_combine(logs, RequestMapper(&plans), add_totals).keep(run)?;
    let ranking = Job::new(SortByBytes).map(totals.rows, SortByBytes).total_order();
    let ranking = ranking.columns(["plan", "requests", "bytes"]);
    ranking.run(run).map(drop)
}

fn main() -> ExitCode {
    mr_runner::main(sum_traffic)
}

#[test]
fn the_sample_logs_give_three_plans() -> Result {
    use mr_runner::Options;

    let directory = tempfile::tempdir()?;
    let output = directory.path().join("out");
    let data = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/traffic"));
    let run = |max_bad_records, split_size| {
        let mut options = Options { max_bad_records, split_size, ..Options::default() };
        (options.output, options.overwrite, options.quiet) = (Some(output.clone()), true, true);
        let (logs, accounts) = (vec![data.join("logs")], data.join("accounts.csv"));
        mr_runner::run(options, |run| sum_traffic(run, Arguments { logs, accounts }))
    };
    let error = run(0, None).unwrap_err().to_string();
    assert!(error.contains("access.log, line 3") && !output.exists(), "{error}");

    for split_size in [None, Some(16)] {
        let counters = run(1, split_size)?.counters;
        let requests = ["matched", "without_user", "unmatched"];
        assert_eq!(requests.map(|name| counters.get(&format!("requests.{name}"))), [5, 1, 1]);
        assert_eq!(counters.get("input.rejected"), 1);
        let mut table = Vec::new();
        mr_runner::cat(&output, &mut table)?;
        assert_eq!(table, b"plan,requests,bytes\nfree,2,1020\npro,3,170\n(none),2,14\n");
    }
    Ok(())
}
