//! `mr join` with `--where`, `--left-where` and `--right-where`.

use super::{STRATEGIES, assert_joins};
use crate::support::{TestDirectory, sort_lines};

/// A key and a value. In a result, the key and each input's value.
type Row = Vec<Option<i64>>;
type Predicate = fn(&Row) -> bool;

/// Rows whose keys repeat, are NULL or are in no other input, and whose values may be NULL.
fn generate_rows(input: i64) -> Vec<Row> {
    let generate_row = |index: i64| {
        let (key, value) = (index % 7 + 2 * input, (index * (3 + input) + input) % 5);
        vec![(index % 6 != 5).then_some(key), (value != 0).then_some(value)]
    };
    (0..13).map(generate_row).collect()
}

fn format_table(header: &str, rows: &[Row], null: &str) -> String {
    let format_row = |row: &Row| {
        let fields = row.iter().map(|field| field.map_or(null.to_owned(), |it| it.to_string()));
        // The writer quotes the first field of an all-NULL row, so that it is no blank row.
        let quotes = if null.is_empty() && row.iter().all(Option::is_none) { "\"\"" } else { "" };
        format!("{quotes}{}\n", fields.collect::<Vec<_>>().join(","))
    };
    format!("{header}\n") + &rows.iter().map(format_row).collect::<String>()
}

fn join_by_nested_loop(left: &[Row], right: &[Row], how: &str) -> Vec<Row> {
    let is_match = |a: &Row, b: &Row| a[0].is_some() && a[0] == b[0];
    let mut result = Vec::new();
    for row in left {
        let matches = right.iter().filter(|other| is_match(row, other));
        let values: Vec<_> = matches.map(|other| other[1]).collect();
        match (how, values.is_empty()) {
            ("semi", false) | ("anti", true) => result.push(row.clone()),
            ("semi" | "anti", _) => {}
            ("left" | "full", true) => result.push([&row[..], &[None]].concat()),
            _ => result.extend(values.iter().map(|&value| [&row[..], &[value]].concat())),
        }
    }
    if matches!(how, "right" | "full") {
        let unmatched = right.iter().filter(|row| !left.iter().any(|other| is_match(row, other)));
        result.extend(unmatched.map(|row| vec![row[0], None, row[1]]));
    }
    result
}

fn filter_rows(rows: &[Row], predicate: Predicate) -> Vec<Row> {
    rows.iter().filter(|row| predicate(row)).cloned().collect()
}

/// Writes `0.csv` to `2.csv`, with `NA` for NULL.
fn write_inputs() -> TestDirectory {
    let directory = TestDirectory::new();
    for input in 0..3 {
        directory.write(&format!("{input}.csv"), format_table("k,v", &generate_rows(input), "NA"));
    }
    directory
}

#[test]
fn where_filters_the_result_of_every_join_type() {
    let conditions: [(&str, Predicate); 18] = [
        ("k > 3", |row| row[0] > Some(3)),
        ("k is null", |row| row[0].is_none()),
        ("k != '4'", |row| row[0].is_some_and(|key| key != 4)),
        ("v > 2", |row| row[1] > Some(2)),
        ("v is null", |row| row[1].is_none()),
        ("v is not null", |row| row[1].is_some()),
        ("k > v or k is null", |row| {
            row[0].zip(row[1]).is_some_and(|(k, v)| k > v) || row[0].is_none()
        }),
        ("v_right > 2", |row| row[2] > Some(2)),
        ("v_right = '1'", |row| row[2] == Some(1)),
        ("v_right is null", |row| row[2].is_none()),
        ("v is null and v_right is null", |row| row[1].is_none() && row[2].is_none()),
        ("v < v_right", |row| row[1].zip(row[2]).is_some_and(|(left, right)| left < right)),
        ("v > 3 or v_right is null", |row| row[1] > Some(3) || row[2].is_none()),
        ("not (k < 7 and v_right != 1)", |row| row[0] >= Some(7) || row[2] == Some(1)),
        ("v_right is null or v_right in (1, 4)", |row| matches!(row[2], None | Some(1 | 4))),
        ("k = 8 or v = 3", |row| row[0] == Some(8) || row[1] == Some(3)),
        ("v_right is null and v > 1", |row| row[2].is_none() && row[1] > Some(1)),
        ("v is null and v_right > 1 and k > 2", |row| {
            row[1].is_none() && row[2] > Some(1) && row[0] > Some(2)
        }),
    ];
    let directory = write_inputs();
    for how in ["inner", "left", "right", "full", "semi", "anti"] {
        let joined = join_by_nested_loop(&generate_rows(0), &generate_rows(1), how);
        let (header, count) = if joined[0].len() == 2 { ("k,v", 7) } else { ("k,v,v_right", 18) };
        for (index, (condition, predicate)) in conditions[..count].iter().enumerate() {
            let expected = format_table(header, &filter_rows(&joined, *predicate), "");
            // Covers each join type with each strategy, and each condition with three strategies.
            for strategy in STRATEGIES.iter().skip(index % 2).step_by(2) {
                let command = format!(
                    "join 0.csv 1.csv --on k --how {how} --null NA --where `{condition}` \
                     --using {strategy} --split-size 40"
                );
                assert_eq!(
                    sort_lines(&directory.run(&command)),
                    sort_lines(&expected),
                    "{command}"
                );
            }
        }
    }
}

#[test]
fn where_filters_the_result_of_a_multi_way_join() {
    let directory = write_inputs();
    for how in ["inner", "left"] {
        let joined = join_by_nested_loop(&generate_rows(0), &generate_rows(1), how);
        let joined = join_by_nested_loop(&joined, &generate_rows(2), how);
        let rows = filter_rows(&joined, |row| row[2] > Some(0) && row[3].is_none());
        assert!(how == "inner" || !rows.is_empty());
        let arguments = format!(
            "0.csv 1.csv 2.csv --on k=k=k --how {how} --null NA \
             --where `v_right > 0 and v_right_right is null`"
        );
        assert_joins(&directory, &arguments, &format_table("k,v,v_right,v_right_right", &rows, ""));
    }
}

#[test]
fn left_where_and_right_where_filter_the_inputs() {
    let directory = write_inputs();
    let left = filter_rows(&generate_rows(0), |row| row[1] > Some(1));
    let right = filter_rows(&generate_rows(1), |row| row[1].is_none());
    let filters = "--null NA --left-where `v > 1` --right-where `v is null`";
    for (how, header) in [("full", "k,v,v_right"), ("anti", "k,v")] {
        let expected = format_table(header, &join_by_nested_loop(&left, &right, how), "");
        assert_joins(&directory, &format!("0.csv 1.csv --on k --how {how} {filters}"), &expected);
    }
    for (flags, phrase) in [
        ("--where `c = 1`", "no input"),
        ("--right-where `c = 1`", "1.csv"),
        ("--how semi --where `v_right = 1`", "--right-where"),
    ] {
        directory.assert_fails(&format!("join 0.csv 1.csv --on k {flags}"), &[phrase]);
    }
}

#[test]
fn an_invalid_number_is_an_error_only_in_the_result() {
    let directory = TestDirectory::with(&[
        ("l.csv", "k,a\n1,5\n2,oops\n3,0\n"),
        ("r.csv", "k,b\n1,7\n3,NA\n4,oops\n"),
    ]);
    assert_joins(&directory, "l.csv r.csv --on k --where `a > 1 and b > 1`", "k,a,b\n1,5,7\n");
    for strategy in STRATEGIES {
        for condition in ["b > 1", "a > 1 or b > 1", "a < b"] {
            let command =
                format!("join l.csv r.csv --on k --where `{condition}` --using {strategy}");
            directory.assert_fails(&command, &["r.csv, line 3", "\"NA\"", "--null NA"]);
        }
    }
    let tolerant = "l.csv r.csv --on k --how left --where `b > 1` --max-bad-records 2";
    assert_joins(&directory, tolerant, "k,a,b\n1,5,7\n");
}

#[test]
fn where_tests_paths_and_may_be_repeated() {
    let directory = TestDirectory::with(&[
        (
            "l.jsonl",
            "{\"k\":1,\"u\":{\"n\":1}}\n{\"k\":2,\"u\":{\"n\":5}}\n{\"k\":3,\"u\":{\"n\":1}}\n",
        ),
        (
            "r.jsonl",
            "{\"k\":1,\"u\":{\"n\":2}}\n{\"k\":2,\"u\":{\"n\":2}}\n{\"k\":3,\"u\":{\"n\":2}}\n",
        ),
    ]);
    let command = "join l.jsonl r.jsonl --on k --where `u.n < u_right.n` --where `k < 3`";
    assert_eq!(directory.run(command), "{\"k\":1,\"u\":{\"n\":1},\"u_right\":{\"n\":2}}\n");
}

#[test]
fn a_text_condition_on_a_numeric_key_tests_its_text_in_the_result() {
    let directory = TestDirectory::with(&[
        ("l.csv", "k,a\n1,x\n2.0,y\n3,z\n"),
        ("r.csv", "k,b\n1.0,p\n2,q\n4,r\n"),
        ("l.jsonl", "{\"k\":1,\"a\":1}\n{\"k\":2.0,\"a\":2}\n"),
        ("r.jsonl", "{\"k\":1.0,\"b\":1}\n{\"k\":2,\"b\":2}\n"),
    ]);
    let condition = "--where `k not like '%.0'`";
    for (how, expected) in [
        ("inner", "k,a,b\n1,x,p\n"),
        ("left", "k,a,b\n1,x,p\n3,z,\n"),
        ("right", "k,a,b\n1,x,p\n4,,r\n"),
        ("full", "k,a,b\n1,x,p\n3,z,\n4,,r\n"),
        ("semi", "k,a\n1,x\n"),
        ("anti", "k,a\n3,z\n"),
    ] {
        let arguments = format!("l.csv r.csv --on k:num --how {how} {condition}");
        assert_joins(&directory, &arguments, expected);
    }
    for how in ["inner", "left", "full"] {
        let arguments = format!("l.jsonl r.jsonl --on k --how {how} {condition}");
        assert_joins(&directory, &arguments, "{\"k\":1,\"a\":1,\"b\":1}\n");
    }
}

#[test]
fn right_where_on_a_path_skips_the_inputs_without_its_root() {
    let directory = TestDirectory::with(&[
        ("l.jsonl", "{\"k\":1}\n{\"k\":2}\n"),
        ("r.jsonl", "{\"k\":1,\"u\":{\"n\":1}}\n{\"k\":2,\"u\":{\"n\":5}}\n"),
        ("s.jsonl", "{\"k\":1,\"c\":3}\n{\"k\":2,\"c\":4}\n"),
    ]);
    let arguments = "l.jsonl r.jsonl s.jsonl --on k --right-where `u.n > 2`";
    assert_joins(&directory, arguments, "{\"k\":2,\"u\":{\"n\":5},\"c\":4}\n");
}

#[test]
fn where_neither_prunes_matches_nor_hides_repeated_keys() {
    let directory = TestDirectory::with(&[
        ("l/day=1/a.csv", "k\n1\n"),
        ("l/day=2/a.csv", "k\n2\n"),
        ("r.csv", "id,b\n1,x\n2,y\n3,z\n3,w\n"),
    ]);
    let unmatched = "l r.csv --on k=id --how right --where `day is null`";
    assert_joins(&directory, unmatched, "k,day,b\n3,,z\n3,,w\n");
    assert_joins(
        &directory,
        "r.csv l --on id=k --how left --where `k is null`",
        "id,b,day\n3,z,\n3,w,\n",
    );
    directory.assert_fails("join l r.csv --on k=id --validate 1:1 --where `b = 'x'`", &["key 3"]);
}

#[test]
fn column_of_pruned_partitions_is_null() {
    let directory = TestDirectory::with(&[
        ("t/day=1/a.csv", "k,x\n1,a\n"),
        ("t/day=2/a.csv", "k\n1\n"),
        ("j/day=1/a.jsonl", "{\"k\":1,\"x\":2}\n"),
        ("j/day=2/a.jsonl", "{\"k\":1}\n"),
        ("s.csv", "k,b\n1,z\n"),
    ]);
    for (arguments, expected) in [
        ("s.csv t --right-where `day = 2`", "k,b,x,day\n1,z,,2\n"),
        ("s.csv j --where `day = 2` --executor command", "k,b,x,day\n1,z,,2\n"),
        ("t s.csv --left-where `day = 2`", "k,x,day,b\n1,,2,z\n"),
        ("t s.csv --where `day = 2` --left-where `x is null`", "k,day,b\n1,2,z\n"),
        ("t s.csv --where `day = 2 and x is null`", "k,day,x,b\n1,2,,z\n"),
    ] {
        assert_joins(&directory, &format!("{arguments} --on k"), expected);
    }
    for input in ["t --union-by-name", "j"] {
        let select = format!("select {input} --where `day = 2` --output-format csv --columns");
        assert_eq!(directory.run(&format!("{select} k,x")), "k,x\n1,\n");
        directory.assert_fails(&format!("{select} k,y"), &["no column \"y\""]);
    }
    directory.assert_fails("join t s.csv --on k --where `day = 2 and y is null`", &["tests \"y\""]);
}
