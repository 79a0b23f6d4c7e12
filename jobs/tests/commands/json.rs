//! Paths into JSON records, and records that are copied byte for byte.

use crate::support::{TestDirectory, sort_lines};

const EVENTS: [&str; 4] = [
    r#"{"id":1,"user":{"geo":{"country":"NO"},"age":30},"tags":["a","b"]}"#,
    r#"{"tags":[],"id":2,"user":{"geo":{"country":"PE"},"age":4}}"#,
    r#"{"id":3}"#,
    r#"{"id": 4, "t": "caf\u00e9 \ud83d", "n": 1.50 }"#,
];

fn create_directory() -> TestDirectory {
    TestDirectory::with(&[("e.jsonl", &(EVENTS.join("\n") + "\n"))])
}

fn join_events(indices: &[usize]) -> String {
    indices.iter().map(|&index| format!("{}\n", EVENTS[index])).collect()
}

#[test]
fn select_and_sort_copy_records() {
    let directory = create_directory();
    for flags in ["", "--split-size 7 --threads 3"] {
        let run = |command| directory.run(&format!("{command} {flags}"));
        assert_eq!(run("select e.jsonl"), join_events(&[0, 1, 2, 3]));
        assert_eq!(run("select e.jsonl --where `user.age < 10`"), join_events(&[1]));
        assert_eq!(run("sort e.jsonl --key id:desc"), join_events(&[3, 2, 1, 0]));
        assert_eq!(run("sort e.jsonl --key user.age:num --unique"), join_events(&[1, 0, 2]));
    }
}

#[test]
fn paths_name_keys_measures_and_columns() {
    let directory = create_directory();
    let command =
        "aggregate e.jsonl --by user.geo.country --sum user.age --count --output-format csv";
    let expected = [",,2", "NO,30,1", "PE,4,1", "user.geo.country,sum_user.age,count"];
    assert_eq!(sort_lines(&directory.run(command)), expected);
    let selected = directory.run("select e.jsonl --columns `user.age AS age,t` --where `id >= 2`");
    let expected = r#"{"age":4,"t":null}
{"age":null,"t":null}
{"age":null,"t":"caf\u00e9 \ud83d"}
"#;
    assert_eq!(selected, expected);
    for flags in ["--columns user.aeg", "--where `user.aeg > 1`", "--partition-by user.aeg -o o"] {
        directory.assert_fails(&format!("select e.jsonl {flags}"), &["no column \"user.aeg\""]);
    }
}

#[test]
fn a_column_of_that_very_name_is_neither_a_path_nor_an_alias() {
    let directory = TestDirectory::with(&[
        ("t.jsonl", "{\"a.b\":1,\"a\":{\"b\":2},\"a as c\":3}\n"),
        ("t.csv", "known,known as x\n1,2\n"),
    ]);
    let selected = directory.run("select t.jsonl --columns `a.b,a as c,a as d`");
    assert_eq!(selected, "{\"a.b\":1,\"a as c\":3,\"d\":{\"b\":2}}\n");
    let selected = directory.run("select t.csv --columns `known as x,known as y`");
    assert_eq!(selected, "known as x,y\n2,1\n");
}

#[test]
fn partitioning_removes_only_top_level_keys() {
    let directory = create_directory();
    for (output, command) in [("a", "select e.jsonl"), ("b", "sort e.jsonl --key id")] {
        directory.run(&format!("{command} --partition-by user.geo.country -o {output}"));
        let read = |value| directory.run(&format!("select {output}/user.geo.country={value}"));
        assert_eq!(read("NO"), join_events(&[0]));
        assert_eq!(read("PE"), join_events(&[1]));
    }
    directory.run("select e.jsonl --partition-by id -o c");
    let part = format!("c/id=4/{}", directory.list("c/id=4")[0]);
    assert_eq!(directory.read(&part), "{\"t\": \"caf\\u00e9 \\ud83d\", \"n\": 1.50}\n");
    assert_eq!(directory.run("select c --where `id = 3`"), "{\"id\":\"3\"}\n");
    directory.run(
        "select e.jsonl --where `id < 3` --max-bad-records 1 --partition-by user.age -o d.csv",
    );
    assert_eq!(
        directory.list("d.csv"),
        ["_SUCCESS", "_rejected.log", "_report.json", "user.age=30", "user.age=4"]
    );
}

#[test]
fn keys_are_listed_in_order_whatever_the_thread_count() {
    let padding = "x".repeat(1000);
    let format_line = |index: usize| format!("{{\"k{}\":\"{padding}\",\"K0\":0}}\n", index / 1000);
    let directory =
        TestDirectory::with(&[("t.jsonl", &(0..3500).map(format_line).collect::<String>())]);
    for threads in [1, 3] {
        let command =
            format!("select t.jsonl --output-format csv --where `K0 = 1` --threads {threads}");
        assert_eq!(directory.run(&command), "k0,K0,k1,k2,k3\n");
    }
}

#[test]
fn null_markers_and_other_formats_rewrite_records() {
    let directory = TestDirectory::with(&[("a.jsonl", "{\"a\": \"NA\"}\n"), ("b.csv", "b\n1\n")]);
    assert_eq!(directory.run("select a.jsonl --null NA"), "{\"a\":null}\n");
    let expected = "{\"a\":\"NA\",\"b\":null}\n{\"a\":null,\"b\":\"1\"}\n";
    assert_eq!(directory.run("select a.jsonl b.csv"), expected);
}

#[test]
fn a_join_copies_the_members_of_both_records() {
    let directory = create_directory();
    let right = r#"{"key":4, "t": "\udc00", "x": 1e0}
{"key":1}
{"key":9,"x":2}
"#;
    directory.write("r.jsonl", right);
    let first = EVENTS[0];
    let fourth = r#"{"id": 4, "t": "caf\u00e9 \ud83d", "n": 1.50 ,"t_right": "\udc00", "x": 1e0}"#;
    for strategy in ["replicated", "repartition"] {
        let join = |flags| {
            directory.run(&format!("join e.jsonl r.jsonl --on id=key --using {strategy} {flags}"))
        };
        assert_eq!(sort_lines(&join("")), [fourth, first]);
        assert_eq!(sort_lines(&join("--how semi")), [EVENTS[3], first]);
        assert_eq!(sort_lines(&join("--how anti")), [EVENTS[2], EVENTS[1]]);
        assert_eq!(sort_lines(&join("--how left --where `x > 0`")), [fourth]);
        let padded = r#"{"id":3,"t_right":null,"x":null}"#;
        assert_eq!(sort_lines(&join("--how left --where `id = 3`")), [padded]);
    }
    let unmatched = directory.run("join e.jsonl r.jsonl --on id=key --how right --where `x = 2`");
    let expected = r#"{"id":9,"user":null,"tags":null,"t":null,"n":null,"x":2}"#;
    assert_eq!(unmatched.trim_end(), expected);
}

#[test]
fn a_join_key_or_a_partition_may_be_a_path() {
    let directory = TestDirectory::with(&[
        ("l.jsonl", "{\"id\":1,\"user\":{\"land\":\"NO\"}}\n{}\n"),
        ("r.csv", "code,name\nNO,Norway\n"),
    ]);
    let command = "join l.jsonl r.csv --on user.land=code";
    let expected = "{\"id\":1,\"user\":{\"land\":\"NO\"},\"name\":\"Norway\"}\n";
    assert_eq!(directory.run(command), expected);
    assert_eq!(directory.run(&format!("{command} --how anti")), "{}\n");
    let csv = directory.run(&format!("{command} --output-format csv --where `user.land = 'NO'`"));
    assert_eq!(csv.lines().next(), Some("id,user,name"));
    directory.run(&format!("{command} --partition-by user.land -o o"));
    assert_eq!(directory.run("select o/user.land=NO"), expected);
    directory.assert_fails("join l.jsonl r.csv --on user.lnad=code", &["no column \"user.lnad\""]);
}
