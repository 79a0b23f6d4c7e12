//! `mr aggregate --quantile`, against interpolation in a sorted list.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{TestDirectory, assert_mentions, sort_lines};

const QUANTILES: [f64; 6] = [0.5, 0.0, 1.0, 0.25, 0.999, 0.501];
const SMALL_BUDGET: &str = "--memory 24MiB --threads 1";

fn create_table(rows: &[(u8, Option<f64>)]) -> TestDirectory {
    let format_row = |(group, value): &(u8, Option<f64>)| {
        format!("{group},{}\n", value.map(|it| it.to_string()).unwrap_or_default())
    };
    TestDirectory::with(&[(
        "t.csv",
        &format!("g,v\n{}", String::from_iter(rows.iter().map(format_row))),
    )])
}

/// Runs `mr aggregate` with `arguments` and each of [`QUANTILES`], and compares it with the oracle.
#[track_caller]
fn assert_quantiles(directory: &TestDirectory, arguments: &str, rows: &[(u8, Option<f64>)]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.iter()
        .for_each(|(group, value)| groups.entry(group.to_string()).or_default().extend(*value));
    let flags = QUANTILES.map(|quantile| format!("--quantile v:{quantile}")).join(" ");
    let output = directory.run(&format!("aggregate --by g {flags} {arguments}"));
    for line in output.lines().skip(1) {
        let (group, fields) = line.split_once(',').unwrap();
        let mut values = groups.remove(group).unwrap();
        values.sort_by(f64::total_cmp);
        for (quantile, actual) in QUANTILES.iter().zip(fields.split(',')) {
            let Some(last_index) = values.len().checked_sub(1) else {
                assert_eq!(actual, "");
                continue;
            };
            let position = last_index as f64 * quantile;
            let (low, high) = (values[position as usize], values[position.ceil() as usize]);
            let error = low + (high - low) * position.fract() - actual.parse::<f64>().unwrap();
            assert!(error.abs() <= 1e-10 * (low.abs() + high.abs()), "{quantile} of {line}");
        }
    }
    assert!(groups.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn quantiles_match_the_oracle(
        rows in vec((0..20_u8, prop::option::of(prop_oneof![(-9..9).prop_map(f64::from), -1e6..1e6])), 1..300),
        plan in prop::sample::select(vec![SMALL_BUDGET, "--split-size 300 --reducers 3"]),
    ) {
        let directory = create_table(&rows);
        assert_quantiles(&directory, &format!("t.csv {plan}"), &rows);
        directory.run("select t.csv --bucket-by g --buckets 2 -o buckets");
        assert_quantiles(&directory, "buckets --count", &rows);
        if cfg!(feature = "parquet") {
            directory.run("select t.csv --schema `v double` -o t.parquet");
            assert_quantiles(&directory, "t.parquet", &rows);
            // Another measure after the quantiles selects the row-wise path.
            assert_quantiles(&directory, "t.parquet --count", &rows);
        }
    }
}

#[test]
fn a_group_may_exceed_memory() {
    // Group 0 has a dense cluster between outliers, and group 1 has two values.
    let create_row = |id: i64| match id {
        0 | 1 => (0, Some((id as f64 - 0.5) * 1e30)),
        _ if id % 2 == 0 => (0, Some((1_000_000 + id * 7919 % 100_003) as f64)),
        _ => (1, Some((id % 4) as f64)),
    };
    let rows = Vec::from_iter((0..400_000).map(create_row));
    assert_quantiles(&create_table(&rows), &format!("t.csv {SMALL_BUDGET}"), &rows);
}

#[cfg(feature = "parquet")]
#[test]
fn decimal_columns_are_read_in_batches_of_few_or_many_groups() {
    for group_count in [3, 250] {
        let create_row = |id: u32| {
            (
                (id % group_count) as u8,
                (!id.is_multiple_of(7)).then(|| f64::from(id * 7919 % 9001) / 4.0 - 99.0),
            )
        };
        let rows = Vec::from_iter((0..9000).map(create_row));
        let directory = create_table(&rows);
        directory.run("select t.csv --schema `v decimal(9,2)` -o t.parquet");
        assert_quantiles(&directory, "t.parquet --quantile g:0.5", &rows);
    }
}

#[test]
fn quantiles_mix_with_other_measures_in_the_order_of_the_flags() {
    let directory = TestDirectory::with(&[
        ("t.csv", "k,v,w\na,1,5\na,10,5\na,2,\na,3,7\nb,,\n"),
        ("empty.csv", "v\n"),
    ]);
    let output = directory.run("aggregate t.csv --by k --quantile v:0.5");
    assert_eq!(sort_lines(&output), ["a,2.5", "b,", "k,p50_v"]);
    let flags = "--quantile v:0.90 --distinct w --quantile w:1 --count --quantile v:0.025 --sum v";
    let expected = "p90_v,distinct_w,p100_w,count,p2.5_v,sum_v\n7.9,2,7.0,5,1.075,16\n";
    assert_eq!(directory.run(&format!("aggregate t.csv {flags}")), expected);
    assert_eq!(directory.run("aggregate empty.csv --count --quantile v:0"), "count,p0_v\n0,\n");
}

#[test]
fn invalid_quantiles_and_numbers_are_refused() {
    let directory = TestDirectory::with(&[("t.csv", "v\n1\ninf\n3\n")]);
    assert_mentions(&directory.stderr(2, "aggregate t.csv --quantile v:50"), &["from 0 to 1"]);
    assert_mentions(&directory.stderr(2, "aggregate t.csv --quantile v"), &["amount:0.5"]);
    directory.assert_fails("aggregate t.csv --quantile v:0.5", &["t.csv", "\"inf\""]);
    assert_eq!(
        directory.run("aggregate t.csv --quantile v:0.5 --max-bad-records 1"),
        "p50_v\n2.0\n"
    );
    let floats =
        directory.run("aggregate t.csv --schema `v double` --quantile v:0.5 --quantile v:0.75");
    assert_eq!(floats, "p50_v,p75_v\n3.0,inf\n");
}
