//! Where to look a cached table up depends on what follows the join. `bench/joins.py` times this.
//!
//! With `--city`, a filter follows: it writes the purchases of that city's users. Otherwise a
//! group-by follows that no combiner can shrink: each product's buyer of median seniority.
//!
//! ```text
//! cargo run --release --example buyers -- events/ users/ --using reducer-replicated
//! ```

use std::path::PathBuf;
use std::process::ExitCode;

use mr_runner::{
    CachedTable, Counters, Emit, Job, Join, Joiner, Mapper, Output, Reducer, Result, Run, Strategy,
    Values,
};
use serde::{Deserialize, Serialize};

/// Joins purchases to users, and then filters or groups them
#[derive(clap::Args)]
struct Arguments {
    /// A table with user_id and product_id
    purchases: PathBuf,
    /// A table with user_id, joined, name and city
    users: PathBuf,
    /// Write this city's purchases, instead of each product's median buyer
    #[arg(long)]
    city: Option<String>,
    /// How to run the join
    #[arg(long, value_enum, default_value_t)]
    using: Strategy,
}

#[derive(Serialize, Deserialize)]
struct Purchase<'a> {
    user_id: Option<&'a str>,
    product_id: u64,
}

#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct User<T> {
    joined: u64,
    user_id: T,
    name: T,
    city: T,
}

/// The join, with or without the filter.
#[derive(Clone)]
struct BuyerJoiner<'j>(Option<&'j str>);

impl Joiner for BuyerJoiner<'_> {
    type Left<'a> = Purchase<'a>;
    type Right<'a> = User<&'a str>;
    type Key<'a> = &'a str;

    fn left_key<'a>(&self, purchase: &'a Purchase) -> Option<&'a str> {
        purchase.user_id
    }

    fn right_key<'a>(&self, user: &'a User<&str>) -> Option<&'a str> {
        Some(user.user_id)
    }

    fn join(
        &mut self,
        purchase: Option<Purchase>,
        user: Option<User<&str>>,
        out: &mut Output,
    ) -> Result {
        match purchase.zip(user).filter(|(_, user)| self.0.is_none_or(|city| user.city == city)) {
            Some((purchase, user)) => out.write(&(purchase.product_id, user)),
            None => Ok(()),
        }
    }
}

/// Groups the join's rows by product. The group-by's shuffle then carries all of a user's fields.
impl Mapper for BuyerJoiner<'_> {
    type In<'a> = (Option<Purchase<'a>>, Option<User<&'a str>>);
    type Key<'a> = u64;
    type Value<'a> = User<&'a str>;

    fn map(&mut self, row: Self::In<'_>, out: &mut impl Emit<Self>) -> Result {
        let (Some(purchase), Some(user)) = row else { return Ok(()) };
        out.emit(purchase.product_id, user)
    }
}

/// Fills the cached table.
#[derive(Clone)]
struct UserMapper;

impl Mapper for UserMapper {
    type In<'a> = User<&'a str>;
    type Key<'a> = &'a str;
    type Value<'a> = User<&'a str>;

    fn map(&mut self, user: User<&str>, out: &mut impl Emit<Self>) -> Result {
        out.emit(user.user_id, user)
    }
}

#[derive(Clone)]
struct MedianReducer;

impl Reducer for MedianReducer {
    type Key<'a> = u64;
    type Value<'a> = User<&'a str>;

    fn reduce(&mut self, product: u64, mut buyers: Values<Self>, out: &mut Output) -> Result {
        let mut users = Vec::new();
        while let Some(User { joined, user_id, name, city }) = buyers.next() {
            let [user_id, name, city] = [user_id, name, city].map(String::from);
            users.push(User { joined, user_id, name, city });
        }
        write_median(product, users, out)
    }
}

/// Shuffles only the users' ids, and looks them up afterwards.
#[derive(Clone)]
struct ReduceSideLookup<'t>(&'t CachedTable<'t, UserMapper>);

impl Mapper for ReduceSideLookup<'_> {
    type In<'a> = Purchase<'a>;
    type Key<'a> = u64;
    type Value<'a> = &'a str;

    fn map(&mut self, purchase: Purchase, out: &mut impl Emit<Self>) -> Result {
        purchase.user_id.map_or(Ok(()), |user_id| out.emit(purchase.product_id, user_id))
    }
}

impl Reducer for ReduceSideLookup<'_> {
    type Key<'a> = u64;
    type Value<'a> = &'a str;

    fn reduce(&mut self, product: u64, mut ids: Values<Self>, out: &mut Output) -> Result {
        let mut users = Vec::new();
        while let Some(user_id) = ids.next() {
            self.0.get(user_id)?.try_for_each(|user| user.map(|user| users.push(user)))?;
        }
        write_median(product, users, out)
    }
}

fn write_median(product: u64, mut users: Vec<impl Ord + Serialize>, out: &mut Output) -> Result {
    match users.len() {
        0 => Ok(()),
        count => out.write(&(product, users.select_nth_unstable(count / 2).1)),
    }
}

const COLUMNS: [&str; 5] = ["product_id", "joined", "user_id", "name", "city"];

fn find_buyers(run: &Run, arguments: Arguments) -> Result<Counters> {
    let (purchases, users) = (run.input([arguments.purchases])?, run.input([arguments.users])?);
    let city = arguments.city.as_deref();
    if city.is_none() && arguments.using == Strategy::ReducerReplicated {
        let table = run.cache_table("users", users, UserMapper)?;
        let job = Job::new(ReduceSideLookup(&table)).map(purchases, ReduceSideLookup(&table));
        return job.columns(COLUMNS).run(run);
    }
    let join = Join::new(BuyerJoiner(city), purchases, users).using(arguments.using);
    match city {
        Some(_) => join.columns(COLUMNS).run(run),
        None => join.map(BuyerJoiner(None)).reduce(MedianReducer).columns(COLUMNS).run(run),
    }
}

fn main() -> ExitCode {
    mr_runner::main(find_buyers)
}

#[test]
fn every_strategy_finds_the_same_buyers() -> Result {
    let directory = tempfile::tempdir()?;
    let [purchases, users, output] =
        ["p.csv", "u.csv", "out"].map(|name| directory.path().join(name));
    std::fs::write(&purchases, "user_id,product_id\na,1\nc,1\nb,1\n,1\nz,2\n")?;
    std::fs::write(&users, "user_id,name,city,joined\na,Al,Oslo,3\nb,Bo,Rome,9\nc,Cy,Rome,5\n")?;
    // A merge needs bucketed input.
    for &using in
        <Strategy as clap::ValueEnum>::value_variants().iter().filter(|&&it| it != Strategy::Merge)
    {
        for (city, row) in [(None, "1,5,c,Cy,Rome"), (Some("Oslo".to_owned()), "1,3,a,Al,Oslo")] {
            let (mut options, mut table) = (mr_runner::Options::default(), Vec::new());
            (options.output, options.overwrite, options.quiet) = (Some(output.clone()), true, true);
            let (purchases, users) = (purchases.clone(), users.clone());
            mr_runner::run(options, |run| {
                find_buyers(run, Arguments { purchases, users, city, using }).map(drop)
            })?;
            mr_runner::cat(&output, &mut table)?;
            assert_eq!(String::from_utf8(table)?, format!("{}\n{row}\n", COLUMNS.join(",")));
        }
    }
    Ok(())
}
