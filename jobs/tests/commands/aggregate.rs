//! `mr aggregate`.

use std::collections::{BTreeMap, BTreeSet};

use crate::sales::{Sale, format_city, format_optional, generate_sales, run_under_every_plan};
use crate::support::{TestDirectory, sort_lines};

/// Runs `mr aggregate` with `flags` on one file, and returns its output.
fn run_aggregate(name: &str, text: &str, flags: &str) -> String {
    TestDirectory::with(&[(name, text)]).run(&format!("aggregate {name} {flags}"))
}

fn group_sales<K: Ord>(key: impl Fn(&Sale) -> K) -> BTreeMap<K, Vec<Sale>> {
    let mut group_sales = BTreeMap::<_, Vec<_>>::new();
    generate_sales()
        .into_iter()
        .for_each(|sale| group_sales.entry(key(&sale)).or_default().push(sale));
    group_sales
}

#[test]
fn every_measure_matches_the_oracle() {
    let mut expected = String::from("city,max_amount,count,sum_amount,min_amount,mean_amount\n");
    for (city, sales) in group_sales(|sale| sale.city) {
        let amounts = || sales.iter().filter_map(|sale| sale.amount);
        let sum = amounts().reduce(|a, b| a + b);
        let mean =
            format_optional(sum.map(|sum| format!("{:?}", sum as f64 / amounts().count() as f64)));
        let [max, sum, min] = [amounts().max(), sum, amounts().min()].map(format_optional);
        expected += &format!("{},{max},{},{sum},{min},{mean}\n", format_city(city), sales.len());
    }
    let command =
        "aggregate --by city --max amount --count --sum amount --min amount --mean amount";
    run_under_every_plan(command, |result, plan| {
        assert_eq!(result.lines().next(), expected.lines().next(), "{plan}");
        assert_eq!(sort_lines(result), sort_lines(&expected), "{plan}");
    });
}

#[test]
fn distinct_counts_match_set_sizes() {
    let mut expected = String::from("user,distinct_amount,count,distinct_city,min_city,max_city\n");
    for (user, sales) in group_sales(|sale| sale.user) {
        let amounts: BTreeSet<_> = sales.iter().filter_map(|sale| sale.amount).collect();
        let cities: BTreeSet<_> = sales.iter().filter_map(|sale| sale.city).collect();
        let [min, max] = [cities.first(), cities.last()].map(|city| format_city(city.copied()));
        expected +=
            &format!("{user},{},{},{},{min},{max}\n", amounts.len(), sales.len(), cities.len());
    }
    let command = "aggregate --by user --distinct amount --count --distinct city --min city:text --max city:text";
    run_under_every_plan(command, |result, plan| {
        assert_eq!(sort_lines(result), sort_lines(&expected), "{plan}")
    });
}

#[test]
fn distinct_count_spills_when_values_exceed_memory() {
    let row = |n: u64| format!("{},{:020},{}\n", n % 50 / 49, n * n % 100_003, n % 7);
    let rows: String = (0..80_000).map(row).collect();
    let mut expected = String::from("k,distinct_v,distinct_w,max_w\n");
    for key in 0..2 {
        let values = (0..80_000_u64).filter(|n| n % 50 / 49 == key).map(|n| n * n % 100_003);
        expected += &format!("{key},{},7,6\n", values.collect::<BTreeSet<_>>().len());
    }
    let flags = "--by k --distinct v --distinct w --max w:text --memory 17MiB";
    assert_eq!(
        sort_lines(&run_aggregate("a.csv", &format!("k,v,w\n{rows}"), flags)),
        sort_lines(&expected)
    );
}

#[test]
fn strings_of_any_length_are_counted_and_compared() {
    let lengths = (0..50).chain(250..260).chain([300_000]);
    let strings: Vec<_> =
        lengths.flat_map(|len| ["a", "b"].map(|suffix| "x".repeat(len) + suffix)).collect();
    let row = |text: &String| format!("{{\"k\":{},\"v\":\"{text}\"}}\n", text.len());
    let rows = strings.iter().map(row).collect::<String>() + "{\"k\":0,\"v\":\"\"}\n{\"k\":0}\n";
    let run = |flags| {
        run_aggregate(
            "a.jsonl",
            &rows.repeat(3),
            &format!("{flags} --memory 20MiB --output-format csv"),
        )
    };
    assert_eq!(run("--distinct v"), format!("distinct_v\n{}\n", strings.len() + 1));
    let line = |pair: &[String]| format!("{},{},{}\n", pair[0].len(), pair[0], pair[1]);
    let expected = format!("k,min_v,max_v\n{}", strings.chunks(2).map(line).collect::<String>());
    assert_eq!(
        sort_lines(&run("--by k --min v:text --max v:text --where k>0")),
        sort_lines(&expected)
    );
}

#[test]
fn summed_column_can_also_be_a_key_a_filter_or_nullable() {
    let sum_matching = |predicate: fn(&i64) -> bool| -> i64 {
        generate_sales().iter().filter_map(|sale| sale.amount).filter(predicate).sum()
    };
    for (flags, sum) in [
        ("--where amount>5", sum_matching(|&it| it > 5)),
        ("--null 7", sum_matching(|&it| it != 7)),
    ] {
        run_under_every_plan(&format!("aggregate --sum amount {flags}"), |result, plan| {
            assert_eq!(result, format!("sum_amount\n{sum}\n"), "{plan}");
        });
    }
    let sums = group_sales(|sale| sale.user).into_iter();
    let sums = sums.map(|(user, sales)| format!("{user},{}\n", user * sales.len() as u64));
    let expected = format!("user,sum_user\n{}", sums.collect::<String>());
    run_under_every_plan("aggregate --by user --sum user", |result, plan| {
        assert_eq!(sort_lines(result), sort_lines(&expected), "{plan}");
    });
}

#[test]
fn groups_by_multiple_columns() {
    let mut expected = String::from("user,city,count\n");
    for ((user, city), sales) in group_sales(|sale| (sale.user, sale.city)) {
        expected += &format!("{user},{},{}\n", format_city(city), sales.len());
    }
    run_under_every_plan("aggregate --by user --by city --count", |result, plan| {
        assert_eq!(sort_lines(result), sort_lines(&expected), "{plan}");
    });
}

#[test]
fn without_by_there_is_one_row() {
    let sum: i64 = generate_sales().iter().filter_map(|sale| sale.amount).sum();
    run_under_every_plan("aggregate --sum amount --distinct user --count", |result, plan| {
        assert_eq!(result, format!("sum_amount,distinct_user,count\n{sum},12,300\n"), "{plan}");
    });
}

#[test]
fn count_needs_no_input_column() {
    run_under_every_plan("aggregate --count", |result, plan| {
        assert_eq!(result, "count\n300\n", "{plan}")
    });
}

#[test]
fn sums_are_exact() {
    for (values, sum) in [
        ("0.1\n0.2", "0.3"),
        ("9007199254740993\n1", "9007199254740994"),
        ("9223372036854775807\n9223372036854775807", "18446744073709551614"),
        ("1e20\n0.5\n-1e20", "0.5"),
        ("5.551115123125783e-17\n-2e6", "-1999999.99999999999999994448884876874217"),
        ("1e300\n0.05\n-1e300", "0.05"),
    ] {
        assert_eq!(
            run_aggregate("a.csv", &format!("v\n{values}\n"), "--sum v"),
            format!("sum_v\n{sum}\n")
        );
    }
    assert_eq!(run_aggregate("a.csv", "v\n0.1\n0.2\n0.3\n", "--mean v"), "mean_v\n0.2\n");
}

#[test]
fn a_sum_that_overflows_is_an_error() {
    let large_values = format!("{}\n", "9".repeat(38)).repeat(50);
    let directory = TestDirectory::with(&[("a.csv", &format!("v\n{large_values}"))]);
    for plan in ["", "--split-size 100", "--max-bad-records 100"] {
        directory.assert_fails(&format!("aggregate a.csv --sum v {plan} -o out"), &["sum"]);
        assert!(!directory.path("out").exists());
    }
}

#[test]
fn min_and_max_are_numeric_without_the_text_suffix() {
    let result = run_aggregate("a.csv", "v\n9\n10\n-2.5\n", "--max v --min v");
    assert_eq!(result, "max_v,min_v\n10,-2.5\n");
    assert_eq!(run_aggregate("a.csv", "v\n9\n10\n", "--max v:text"), "max_v\n9\n");
}

#[test]
fn non_numeric_value_excludes_the_row_as_a_bad_record() {
    let directory = TestDirectory::with(&[("a.csv", "k,a,b\nx,1,1\nx,10,\"1,5\"\nx,100,2\n")]);
    let command = "aggregate a.csv --by k --count --sum a --sum b";
    directory.assert_fails(command, &["a.csv", "line 3", r#"column "b""#, "1,5"]);
    let lenient = format!("{command} --max-bad-records 1");
    assert_eq!(directory.run(&lenient), "k,count,sum_a,sum_b\nx,2,101,3\n");
    assert_eq!(
        directory.run(&format!("{lenient} --distinct a")),
        "k,count,sum_a,sum_b,distinct_a\nx,2,101,3,2\n"
    );
}

#[test]
fn empty_input_gives_no_groups_or_one_empty_aggregate() {
    for (name, text) in [("a.csv", "k,v\n"), ("a.csv", ""), ("a.jsonl", "")] {
        let run = |flags| run_aggregate(name, text, &format!("{flags} --output-format csv"));
        assert_eq!(run("--by k --count"), "k,count\n");
        assert_eq!(run("--count --sum v"), "count,sum_v\n0,\n");
        assert_eq!(run("--distinct v --reducers 3"), "distinct_v\n0\n");
    }
}

#[test]
fn keys_compare_as_text_after_unquoting() {
    let directory = TestDirectory::with(&[
        ("a.csv", "k,v\n42,1\n\"42\",2\n0042,4\n\"\",8\nNA,16\n"),
        ("b.jsonl", "{\"k\":42,\"v\":32}\n{\"k\":null,\"v\":64}\n{\"v\":128}\n"),
    ]);
    let result = directory.run("aggregate a.csv b.jsonl --by k --sum v --null NA");
    assert_eq!(sort_lines(&result), [",216", "0042,4", "42,35", "k,sum_v"]);
}

#[test]
fn json_value_types_are_preserved() {
    let rows = "{\"k\":1,\"b\":true,\"s\":\"1\",\"v\":0.5}\n".repeat(2);
    let result =
        run_aggregate("a.jsonl", &rows, "--by k --by b --by s --count --max v --max s:text");
    assert_eq!(
        result,
        "{\"k\":1,\"b\":true,\"s\":\"1\",\"count\":2,\"max_v\":0.5,\"max_s\":\"1\"}\n"
    );
}

#[test]
fn a_mean_never_overflows() {
    let directory = TestDirectory::with(&[("a.csv", "v\n1.2345678901234567e-25\n3e40\n1.5\n")]);
    for plan in ["", "--split-size 1"] {
        assert_eq!(directory.run(&format!("aggregate a.csv --mean v {plan}")), "mean_v\n1e+40\n");
    }
}

#[test]
fn input_without_files_gives_one_empty_aggregate() {
    let directory = TestDirectory::new();
    std::fs::create_dir(directory.path("none")).unwrap();
    let result = directory.run("aggregate none --count --sum v --distinct v");
    assert_eq!(result, "count,sum_v,distinct_v\n0,,0\n");
}

#[test]
fn a_key_that_is_both_text_and_a_number_is_written_as_text_in_any_order() {
    for rows in ["{\"k\":42}\n{\"k\":\"42\"}\n", "{\"k\":\"42\"}\n{\"k\":42}\n"] {
        for plan in ["", "--split-size 1"] {
            let result = run_aggregate("a.jsonl", rows, &format!("--by k --count {plan}"));
            assert_eq!(result, "{\"k\":\"42\",\"count\":2}\n");
        }
    }
}

#[test]
fn mixed_scales_are_added_and_compared_exactly() {
    let values = ["1.5", "-0.25", "", "7", "7.000", "-0.250", "99999999999.5", "-0.00000000000001"];
    for first in 0..values.len() {
        let rows = values.iter().cycle().skip(first).take(values.len());
        let text = format!("k,v\n{}", rows.map(|value| format!("x,{value}\n")).collect::<String>());
        assert_eq!(
            run_aggregate("a.csv", &text, "--sum v --min v --max v"),
            "sum_v,min_v,max_v\n100000000014.49999999999999,-0.250,99999999999.5\n"
        );
    }
}

#[test]
fn an_invalid_number_suggests_the_flag_that_reads_it() {
    for (value, suggestion) in [
        ("NA", "add --null NA"),
        ("N/A", "add --null N/A"),
        ("#N/A", "add --null '#N/A'"),
        ("null", "add --null null"),
        ("None", "add --null None"),
        (r"\N", r"add --null '\N'"),
        ("-", "add --null -"),
        ("--", "add --null=--"),
        ("-1,5", "add --decimal-comma"),
        ("twelve", "--max-bad-records"),
    ] {
        let directory = TestDirectory::with(&[("a.csv", &format!("k;v\na;1\nb;{value}\n"))]);
        for command in [
            "aggregate --sum v",
            "sort --key v:num",
            "select --where `v > 0`",
            "sessionize --by k --time v --gap 1",
        ] {
            let error = directory.stderr(1, &format!("{command} a.csv"));
            let suggests_dropping = error.contains("--max-bad-records");
            assert!(error.contains("a.csv, line 3"), "{error}");
            if !(value == "twelve" && command.starts_with("sessionize")) {
                assert!(error.contains(suggestion), "{error}");
                assert_eq!(suggests_dropping, value == "twelve", "{error}");
            }
        }
    }
}
