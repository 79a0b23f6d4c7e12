//! `mr join`. The engine's own tests compare every strategy with a nested loop.

mod fallback;
mod filters;

use crate::support::{TestDirectory, assert_mentions, sort_lines};

const STRATEGIES: [&str; 6] =
    ["auto", "repartition", "replicated", "skewed", "salted", "reducer-replicated"];

/// Checks the header, if there is one, and then the rows in any order.
#[track_caller]
fn assert_joins(directory: &TestDirectory, arguments: &str, expected: &str) {
    for strategy in STRATEGIES {
        let found = directory.run(&format!("join {arguments} --using {strategy}"));
        assert_eq!(sort_lines(&found), sort_lines(expected), "{strategy}");
        assert!(expected.starts_with('{') || found.lines().next() == expected.lines().next());
    }
}

#[test]
fn columns_are_the_left_s_and_then_the_right_s_without_its_keys() {
    let left = "v,a,b,v_right\n1,x,p,\"q,r\"\n2,x,,s\n";
    let directory =
        TestDirectory::with(&[("l.csv", left), ("r.csv", "B,V,id\np,3,\"x\"\np,4,y\n,5,x\n")]);
    let full = "v,a,b,v_right,V_right_right\n1,x,p,\"q,r\",3\n2,x,,s,\n,y,p,,4\n,x,,,5\n";
    assert_joins(&directory, "l.csv r.csv --on a=id --on b --how full --hot x,p", full);
    assert_joins(&directory, "l.csv r.csv --on a=id --on b --how full", full);
    assert_joins(&directory, "l.csv r.csv --on a=id --on b --how anti", "v,a,b,v_right\n2,x,,s\n");
    assert_joins(&directory, "r.csv l.csv --on id=a --how semi", "B,V,id\np,3,x\n,5,x\n");
}

#[test]
fn keys_compare_as_text_and_the_output_follows_the_left_input() {
    let json = "{\"k\":42,\"n\":1.50}\n{\"k\":7,\"n\":null}\n{\"n\":true}\n";
    let directory = TestDirectory::with(&[("l.csv", "k;t\n42;a,b\n0042;c\n"), ("r.jsonl", json)]);
    let semicolons = "k;t;n\n42;a,b;1.50\n0042;c;\n";
    assert_joins(&directory, "l.csv r.jsonl --on k --how left --delimiter ;", semicolons);
    let objects = "{\"k\":\"42\",\"t\":\"a,b\",\"n\":1.50}\n{\"k\":7,\"t\":null,\"n\":null}\n\
                   {\"k\":null,\"t\":null,\"n\":true}\n";
    let as_json = "l.csv r.jsonl --on k --how right --delimiter ; --output-format jsonl";
    assert_joins(&directory, as_json, objects);
}

#[test]
fn a_sheet_with_a_title_and_an_empty_file_join_as_clean_ones_do() {
    let sheet = "\u{feff}Customers, as of May\r\n\r\n Id ,name,city\r\n1,Ann,Oslo\r\n";
    let directory =
        TestDirectory::with(&[("l.csv", "id\n1\n2\n"), ("r.csv", sheet), ("none.csv", "")]);
    assert_joins(&directory, "l.csv r.csv --on id", "id,name,city\n1,Ann,Oslo\n");
    assert_joins(&directory, "l.csv none.csv --on id --how left", "id\n1\n2\n");
    assert_joins(&directory, "none.csv l.csv --on id --how full", "id\n1\n2\n");
    assert_joins(&directory, "none.csv none.csv --on id --how full", "id\n");
}

#[test]
fn a_left_condition_does_not_prune_right_partitions() {
    let directory = TestDirectory::with(&[
        ("l.csv", "k,city\n1,Oslo\n2,Oslo\n"),
        ("r/city=Oslo/a.csv", "k\n1\n"),
        ("r/city=Lima/a.csv", "k\n2\n"),
    ]);
    let (join, header) = ("l.csv r --on k --where", "k,city,city_right");
    let both = format!("{header}\n1,Oslo,Oslo\n2,Oslo,Lima\n");
    assert_joins(&directory, &format!("{join} `city = 'Oslo'`"), &both);
    // A pruned file is not read.
    directory.write("r/city=Oslo/a.csv", "k\n1\ntoo,wide\n");
    let one = format!("{header}\n2,Oslo,Lima\n");
    assert_joins(&directory, &format!("{join} `city_right = 'Lima'`"), &one);
}

#[test]
fn of_three_inputs_the_small_one_is_cached_and_the_others_share_a_shuffle() {
    let large = |name| (0..300).map(move |n| format!("{n},{}\n", str::repeat(name, 40_000)));
    let directory = TestDirectory::with(&[("c.csv", "id,v\n1,c\n2,d\n")]);
    directory.write("a.csv", "k,v\n".to_owned() + &large("a").collect::<String>());
    directory.write("b.csv", "k,v\n".to_owned() + &large("b").collect::<String>());
    directory.run("join a.csv b.csv c.csv --on k=k=id --memory 28MiB -o out");
    let (a, b) = ("a".repeat(40_000), "b".repeat(40_000));
    let expected = format!("k,v,v_right,v_right_right\n1,{a},{b},c\n2,{a},{b},d\n");
    assert!(sort_lines(&directory.run("cat out")) == sort_lines(&expected));
    let steps = directory.report("out")["steps"].as_array().unwrap().clone();
    let names: Vec<_> = steps.iter().map(|step| step["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["sample", "cache input3", "sample", "join"]);
}

#[test]
fn a_bad_record_is_rejected_once_under_every_strategy() {
    let directory = TestDirectory::with(&[
        ("l.csv", "k,a\n1,2\n3,4\n5\n6,7\n"),
        ("r.csv", "k,b\n1,x\n,y\n9\n"),
    ]);
    for strategy in STRATEGIES {
        let join = format!("join l.csv r.csv --on k --how full --validate 1:1 --using {strategy}");
        directory.assert_fails(&join, &[".csv, line 4"]);
        directory.run(&format!("{join} --max-bad-records 2 -o out --overwrite"));
        assert_eq!(directory.read("out/_rejected.log").lines().count(), 2);
        assert_eq!(
            sort_lines(&directory.run("cat out")),
            [",,y", "1,2,x", "3,4,", "6,7,", "k,a,b"]
        );
    }
}

#[test]
fn usage_errors_name_their_cause() {
    let directory = TestDirectory::with(&[("l.csv", "k,a\nH,1\nH,2\n"), ("r.csv", "id,b\nH,x\n")]);
    directory.assert_fails("join l.csv r.csv --on k", &["r.csv", "no column \"k\"", "\"id\""]);
    directory.assert_fails("join l.csv r.csv --on k=id --validate 1:n", &["key H", "2 left rows"]);
    directory.assert_fails("join l.csv r.csv --on k=id --plan .", &["no plan"]);
    for (flags, phrase) in [
        ("r.csv --how full", "inner or left"),
        ("--on a=b=c", "one name for each input"),
        ("--on a=b --hot H", "CSV row"),
        ("--salt 0", "1 to 65536"),
        ("--salt 2 --using replicated", "does not go with"),
    ] {
        assert_mentions(
            &directory.stderr(2, &format!("join l.csv r.csv --on k=id {flags}")),
            &[phrase],
        );
    }
}

#[test]
fn explain_gives_the_choice_and_writes_nothing() {
    let directory = TestDirectory::with(&[("l.csv", "k\nH\nH\nH\nA\n"), ("r.csv", "k\nH\n")]);
    let explain =
        |flags| directory.run(&format!("join l.csv r.csv --on k --explain -o out {flags}"));
    assert_mentions(&explain(""), &["join: replicated", "fits in", "right: cached; 4 B"]);
    assert_mentions(&explain("--using skewed --reducers 5"), &["hot key H: 75.0%", "cut 5 x 1"]);
    assert_mentions(&explain("--using salted --reducers 5"), &["left rows are cut into 5"]);
    assert_eq!(directory.list("."), ["l.csv", "r.csv"]);
}

#[test]
fn workers_join_as_threads_do() {
    let left: String = (0..200).map(|n| format!("{},{n}\n", n % 7 * (n % 2))).collect();
    let directory = TestDirectory::with(&[
        ("l.csv", &format!("k,a\n{left}")),
        ("r.csv", "k,b\n0,x\n8,y\n,z\n"),
    ]);
    let join = "join l.csv r.csv --on k --how full --split-size 400";
    directory.run("sample l.csv --on k -o plan");
    for flags in ["--using replicated", "--using skewed", "--using reducer-replicated --plan plan"]
    {
        let cluster = "--executor command --workers 2 --cache-dir cache -o out --overwrite";
        directory.run(&format!("{join} {flags} {cluster}"));
        assert_eq!(sort_lines(&directory.run("cat out")), sort_lines(&directory.run(join)));
        assert!(directory.list("cache").is_empty());
    }
}

/// Runs `mr` until it exits, and returns its peak observed resident size.
#[cfg(target_os = "linux")]
fn measure_peak_memory(directory: &TestDirectory, arguments: &str) -> u64 {
    let (mut child, mut peak) = (directory.command(arguments).spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        peak = peak.max(line.map_or(0, |it| it.trim_end_matches("kB").trim().parse().unwrap()));
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success());
    peak << 10
}

const BUDGET: u64 = 20 << 20;
/// Input size as a multiple of `BUDGET`. A debug build would take minutes at 10.
const BUDGETS: u64 = if cfg!(debug_assertions) { 2 } else { 10 };
const WIDE_ROWS: u64 = (BUDGETS * BUDGET) >> 16;

/// `many.csv.zst` has many times the budget on one key, in a few bytes that state no size.
/// `padded.csv` has two rows, and looks larger.
fn create_oversized_input() -> TestDirectory {
    let frame = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    let rows = frame(&format!("h,{}\n", "x".repeat(1 << 16)).repeat(16));
    let many = [frame("k,wide\n"), rows.repeat(WIDE_ROWS as usize / 16)].concat();
    let padded = format!("k,n\nh,1\nh,2\n{}", "\n".repeat(8 * many.len()));
    let directory = TestDirectory::with(&[("padded.csv", &padded), ("few.csv", "k,n\nh,1\nh,2\n")]);
    directory.write("many.csv.zst", many);
    directory
}

#[test]
#[cfg(target_os = "linux")]
fn a_key_that_exceeds_the_budget_joins_within_it() {
    let directory = create_oversized_input();
    // A reducer streams the side that looks larger, and has to hold the other.
    for inputs in ["many.csv.zst padded.csv", "few.csv many.csv.zst"] {
        let flags = format!("--using repartition --memory {BUDGET} -q -o out --overwrite");
        assert!(
            measure_peak_memory(&directory, &format!("join {inputs} --on k --how full {flags}"))
                <= BUDGET
        );
        let manifest = mr_runner::Manifest::read(&directory.path("out")).unwrap();
        assert_eq!(manifest.parts.iter().map(|part| part.rows).sum::<u64>(), 2 * WIDE_ROWS);
    }
}

#[test]
fn a_side_is_small_by_its_decoded_size() {
    let directory = create_oversized_input();
    let join = format!("join padded.csv many.csv.zst --on n=k --memory {BUDGET} -o out");
    let sizes = ["KiB stored", &format!("takes {}.0 MiB", 20 * BUDGETS), "20.0 MiB of the budget"];
    directory.assert_fails(&format!("{join} --using replicated"), &sizes);
    directory.run(&join);
    assert_eq!(directory.report("out")["notes"]["join"]["strategy"], "skewed");
    assert_eq!(directory.report("out")["counters"]["join.right.unmatched"], WIDE_ROWS);
}

#[test]
fn a_filter_names_the_columns_of_the_result() {
    let (left, right) = ("id,user,city\n7,1,a\n8,2,b\n", "id,city\n1,b\n2,a\n0,c\n");
    let directory = TestDirectory::with(&[("l.csv", left), ("r.csv", right)]);
    for (flags, rows) in [
        ("--where `id > 7`", "8,2,b,a\n"),
        ("--where `city = 'a'`", "7,1,a,b\n"),
        ("--where `city_right = 'a'`", "8,2,b,a\n"),
        ("--where `user > 1` --how full", "8,2,b,a\n"),
    ] {
        let join = format!("l.csv r.csv --on user=id {flags}");
        assert_joins(&directory, &join, &format!("id,user,city,city_right\n{rows}"));
    }
    let semi = "l.csv r.csv --on user=id --how semi --right-where `city = 'a'`";
    assert_joins(&directory, semi, "id,user,city\n8,2,b\n");
}

#[test]
fn inputs_with_the_same_columns_need_a_key_name_each() {
    let directory = TestDirectory::with(&[
        ("o/1.csv", "id,amount\n1,5\n"),
        ("o/2.csv", "Amount,id\n6,1\n"),
        ("u.csv", "id,name\n1,ann\n"),
    ]);
    for inputs in ["o/1.csv o/2.csv u.csv", "u.csv o/1.csv o/2.csv"] {
        let error = directory.stderr(2, &format!("join {inputs} --on id"));
        assert_mentions(&error, &["same columns", "quote the glob", "--on id=id=id"]);
    }
    let joined = directory.run("join o/1.csv o/2.csv u.csv --on id=id=id");
    assert_eq!(joined, "id,amount,Amount_right,name\n1,5,6,ann\n");
    assert_eq!(directory.run("join u.csv u.csv --on id"), "id,name,name_right\n1,ann,ann\n");
}

#[test]
fn clashing_columns_of_wide_tables_are_renamed() {
    let format_row = |prefix: &str, suffix: &str| {
        String::from_iter((0..10_000).map(|index| format!(",{prefix}{index}{suffix}")))
    };
    let (names, values) = (format_row("c", ""), format_row("", ""));
    let directory = TestDirectory::with(&[("t.csv", &format!("k{names}\nx{values}\n"))]);
    let expected = format!("k{names}{}\nx{values}{values}\n", format_row("c", "_right"));
    assert!(directory.run("join t.csv t.csv --on K") == expected);
}

#[test]
fn many_clashing_names_stay_short_and_distinct() {
    let table = format!("k{}\na{}\n", ",v".repeat(100), ",1".repeat(100));
    let result = TestDirectory::with(&[("t.csv", &table)]).run("join t.csv t.csv --on k");
    let right_names: Vec<_> = result.lines().next().unwrap().split(',').skip(101).collect();
    assert_eq!(right_names[..2], ["v_right", "v_right_right"]);
    assert_eq!(std::collections::BTreeSet::from_iter(&right_names).len(), 100);
    assert!(right_names.iter().all(|name| name.len() < 60), "{right_names:?}");
}
