//! Tests typed jobs on bucketed tables: declared keys, and a group-by after each join strategy.

use std::collections::BTreeMap;

use clap::ValueEnum;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde::{Deserialize, Serialize};

use super::{TestEnvironment, create_seeded_config};
use crate::{
    Emit, How, Job, Join, Joiner, Manifest, Mapper, Output, Reducer, Result, Strategy, Values,
};

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    key: Option<String>,
    id: u64,
}

#[derive(Clone)]
struct ByKey;

impl Joiner for ByKey {
    type Left<'a> = Entry;
    type Right<'a> = Entry;
    type Key<'a> = String;

    fn left_key(&self, left: &Entry) -> Option<String> {
        left.key.clone()
    }

    fn right_key(&self, right: &Entry) -> Option<String> {
        right.key.clone()
    }
}

#[derive(Clone)]
struct SumReducer;

impl Reducer for SumReducer {
    type Key<'a> = Option<String>;
    type Value<'a> = u64;

    fn reduce(&mut self, key: Option<String>, values: Values<Self>, out: &mut Output) -> Result {
        out.write(&format!("{key:?} {}", values.sum::<u64>()))
    }
}

/// Returns the number of joined rows of each key, as [`SumReducer`] formats it.
fn count_joined_rows(tables: &[Vec<Option<u8>>; 2], how: How) -> Vec<String> {
    let mut counts = BTreeMap::<_, [u64; 2]>::new();
    for (side, keys) in tables.iter().enumerate() {
        keys.iter()
            .for_each(|key| counts.entry(key.map(|it| it.to_string())).or_default()[side] += 1);
    }
    let lines = counts.into_iter().filter_map(|(key, [left, right])| {
        let pairs = if key.is_some() { left * right } else { 0 };
        let count = match (how, pairs > 0) {
            (How::Semi, true) | (How::Left | How::Anti, false) => left,
            (How::Anti, true) => 0,
            (How::Right, false) => right,
            (How::Full, false) => left + right,
            _ => pairs,
        };
        (count > 0).then(|| format!("{key:?} {count}"))
    });
    lines.collect()
}

proptest! {
    #![proptest_config(create_seeded_config(4))]

    #[test]
    fn a_group_by_after_each_strategy_matches_the_oracle(
        tables in [(); 2].map(|()| vec(prop::option::weighted(0.8, prop_oneof![Just(0), 0..12u8]), 0..40)),
        right_bucket_count in select(&[None, Some(2), Some(3), Some(4)]),
        working_memory in select(&[None, Some(64), Some(2000)]),
    ) {
        let environment = TestEnvironment { working_memory, ..TestEnvironment::new() };
        for ((name, keys), bucket_count) in ["l.csv", "r.csv"].iter().zip(&tables).zip([Some(4), right_bucket_count]) {
            let rows = keys.iter().map(|key| format!("{},1\n", key.map_or_default(|it| it.to_string())));
            environment.write_file(name, format!("key,id\n{}", rows.collect::<String>()));
            bucket_count.inspect(|&count| environment.convert_to_buckets(name, &["key"], count));
        }
        for &how in How::value_variants() {
            for &strategy in Strategy::value_variants() {
                let report = environment.run(|run| {
                    let open = |name| run.input([environment.get_path(name)]);
                    let join = Join::new(ByKey, open("l.csv")?, open("r.csv")?).how(how).using(strategy);
                    let join = match strategy {
                        Strategy::Skewed => join.hot("0".to_owned())?,
                        Strategy::Salted => join.salt(3),
                        _ => join,
                    };
                    let job = join.map_values(|_: Option<Entry>, _: Option<Entry>| Ok(1)).reduce(SumReducer);
                    job.output_format(crate::output_format("lines")?).run(run).map(drop)
                }).unwrap();
                prop_assert_eq!(environment.read_sorted_lines(), count_joined_rows(&tables, how));
                prop_assert!(strategy != Strategy::Merge || report.counters.get("input.merged_files") > 0);
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Total {
    id: u64,
    total: u64,
}

#[derive(Clone)]
struct TotalMapper;

impl Mapper for TotalMapper {
    type In<'a> = Total;
    type Key<'a> = u64;
    type Value<'a> = u64;

    fn map(&mut self, row: Total, out: &mut impl Emit<Self>) -> Result {
        out.emit(row.id, row.total)
    }
}

#[derive(Clone)]
struct TotalReducer;

impl Reducer for TotalReducer {
    type Key<'a> = u64;
    type Value<'a> = u64;

    fn reduce(&mut self, id: u64, totals: Values<Self>, out: &mut Output) -> Result {
        out.write(&Total { id, total: totals.sum() })
    }
}

#[test]
fn declared_key_columns_are_verified_and_save_a_later_shuffle() {
    for is_total_order in [false, true] {
        let mut environment = TestEnvironment::new();
        let rows: String = (0..200).map(|row| format!("{},{}\n", row % 100, 900 - row)).collect();
        let input = environment.write_file("in.csv", format!("id,total\n{rows}"));
        let run_declared = |column| {
            environment.run(|run| {
                let job = Job::new(TotalReducer).map(run.input([&input])?, TotalMapper).reducers(3);
                let job = if is_total_order { job.total_order() } else { job };
                job.key_columns([column]).run(run).map(drop)
            })
        };
        let error = run_declared("total").unwrap_err().to_string();
        assert!(
            error.contains("is in the columns total") && error.contains("out of order"),
            "{error}"
        );
        assert!(!environment.get_path("out").exists());
        run_declared("id").unwrap();
        let layout = Manifest::read(&environment.get_path("out")).unwrap().key_layout;
        assert_eq!(layout.bucketing.map(|it| it.bucket_count), (!is_total_order).then_some(3));

        let mut expected = environment.read_sorted_lines();
        expected.dedup();
        let table = environment.get_path("table");
        std::fs::rename(environment.get_path("out"), &table).unwrap();
        environment.options.threads = Some(1);
        let report = environment.run(|run| {
            Job::new(TotalReducer).map_sorted(run.input([&table])?, TotalMapper).run(run).map(drop)
        });
        assert_eq!(report.unwrap().counters.get("input.merged_files"), 3);
        assert_eq!(environment.read_sorted_lines(), expected);
    }
}
