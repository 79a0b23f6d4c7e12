//! `mr stream`.

mod secrets;

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::support::{TestDirectory, assert_mentions, get_testdata_path, sort_lines};

const WORDS: &str = r#"awk '{ for (i = 1; i <= NF; i++) print $i "\t1" }'"#;
/// Sums adjacent equal keys only, so it relies on sorted input.
const SUM: &str = r#"awk -F'\t' 'NR > 1 && $1 != k { print k "\t" n; n = 0 } { k = $1 ""; n += $2 } END { if (NR) print k "\t" n }'"#;

/// More lines than all pipes and buffers hold.
fn create_large_input() -> TestDirectory {
    TestDirectory::with(&[("a.txt", &format!("{}\n", "x".repeat(999)).repeat(3000))])
}

#[test]
fn a_word_count_is_correct_under_any_plan() {
    let expected = fs::read_to_string(get_testdata_path("books.counts.tsv")).unwrap();
    let job = format!(
        "stream `{}` --mapper `{WORDS}` --reducer `{SUM}`",
        get_testdata_path("books").display()
    );
    for plan in [String::new(), format!("--reducers 3 --split-size 100 --combiner `{SUM}`")] {
        assert_eq!(
            sort_lines(&TestDirectory::new().run(&format!("{job} {plan}"))),
            sort_lines(&expected)
        );
    }
}

#[test]
fn the_reducer_gets_keys_in_order_and_values_in_input_order() {
    let directory = TestDirectory::with(&[("a.csv", "b\t2\tx\r\na b\na\t9\n\nb\t1\na\t")]);
    let run = |flags| directory.run(&format!("stream a.csv --split-size 5 --mapper cat {flags}"));
    for flags in ["--reducer cat", "--reducer cat --combiner cat"] {
        assert_eq!(run(flags), "\t\na\t9\na\t\na b\t\nb\t2\tx\nb\t1\n");
    }
    assert_eq!(run(""), "\na\t9\na\t\na b\nb\t2\tx\nb\t1\n");
    assert_eq!(run("--reducer NONE"), "b\t2\tx\na b\na\t9\n\nb\t1\na\t\n");
}

#[test]
fn the_combiner_gets_sorted_lines_however_many_there_are() {
    let key = |n: usize| format!("{}{}", "k".repeat(n % 12), n % 7);
    let directory = TestDirectory::with(&[(
        "a.txt",
        &(0..84_000).map(|n| key(n) + "\t1\n").collect::<String>(),
    )]);
    let flags = format!("--mapper cat --combiner `{SUM}` --memory 20MiB --threads 1");
    let combined = directory.run(&format!("stream a.txt {flags}"));
    // Each flush of the full sort buffer emits every key again.
    assert!((2 * 84..100 * 84).contains(&combined.lines().count()), "{combined}");
    let expected: String = (0..84).map(|n| key(n) + "\t1000\n").collect();
    assert_eq!(
        sort_lines(&directory.run(&format!("stream a.txt {flags} --reducer `{SUM}`"))),
        sort_lines(&expected)
    );
}

#[test]
fn leading_fields_are_the_key_and_fewer_choose_the_reducer() {
    let lines: String = (0..60).rev().map(|n| format!("{}::{n:02}::v::w\n", n % 6)).collect();
    let directory = TestDirectory::with(&[("a.txt", &lines)]);
    let job = "stream a.txt --mapper cat --reducer cat --separator :: --key-fields 2";
    assert!(directory.run(job).starts_with("0::00\tv::w\n0::06\tv::w\n"));
    directory.run(&format!("{job} --partition-fields 1 --reducer-separator = --reducers 4 -o out"));
    let parts = directory.list("out").into_iter().filter(|name| name.starts_with("part-"));
    let parts: Vec<_> = parts.map(|name| directory.read(&format!("out/{name}"))).collect();
    assert!(parts.len() > 1);
    for part in parts {
        let firsts: BTreeSet<_> = part.lines().map(|line| &line[..1]).collect();
        assert_eq!(part.lines().filter(|line| line.ends_with("=v::w")).count(), 10 * firsts.len());
        assert!(part.lines().is_sorted());
    }
}

#[test]
fn the_environment_names_the_task_and_the_file() {
    let directory = TestDirectory::with(&[("in/a b.txt", "x\n"), ("in/c$(id).txt", "x\n")]);
    let mapper = r#"echo "$mapreduce_map_input_file,$mapreduce_task_ismap,$A""#;
    let reducer = r#"cut -f 1; echo "$mapreduce_task_partition of $mapreduce_job_reduces""#;
    let result = directory
        .run(&format!("stream in --mapper `{mapper}` --reducer `{reducer}` --cmdenv A=b=c"));
    assert_eq!(result, "in/a b.txt,true,b=c\nin/c$(id).txt,true,b=c\n0 of 1\n");
}

#[test]
fn shipped_files_are_found_by_their_names() {
    let directory = TestDirectory::with(&[
        ("a.txt", "the\ncat\n"),
        ("code/map.sh", "#!/bin/sh\ngrep -vxFf stop\n"),
        ("lists/english.txt", "the\n"),
    ]);
    let job = "stream a.txt --mapper map.sh --files code/map.sh";
    assert_eq!(directory.run(&format!("{job},lists/english.txt#stop")), "cat\n");
    directory.assert_fails(&format!("{job} --files absent"), &["absent"]);
    assert_mentions(&directory.stderr(2, &format!("{job} --files a.txt#map.sh")), &["map.sh"]);
    assert_eq!(directory.run("stream a.txt --mapper `grep -vxFf lists/english.txt`"), "cat\n");
}

#[test]
fn counters_are_summed_and_other_messages_are_forwarded() {
    let directory = TestDirectory::with(&[("a.txt", "x\ny\nz\n")]);
    let mapper = r"echo k; sed 's/.*/reporter:counter:Words,Seen,2/' >&2; printf 'reporter:status:busy\nhello' >&2";
    let reducer = "echo reporter:counter:Words,Seen,100 >&2";
    let job = format!("stream a.txt --split-size 2 --mapper `{mapper}` --reducer `{reducer}`");
    let messages = directory.stderr(0, &format!("{job} -o out"));
    assert_mentions(&messages, &["mapper 2: busy", "mapper 0: hello"]);
    assert_eq!(directory.report("out")["counters"]["Words.Seen"], 106);
    assert_eq!(directory.stderr(0, &format!("{job} --quiet")), "");
}

#[test]
fn a_failure_shows_the_end_of_standard_error_and_publishes_nothing() {
    let directory = create_large_input();
    let failing = "`seq 1 50000 >&2; echo reporter:status:halfway >&2; exit 3`";
    for (flags, role) in [("", "mapper"), ("--mapper cat", "combiner"), ("--mapper cat", "reducer")]
    {
        let error = directory.stderr(1, &format!("stream a.txt {flags} --{role} {failing} -o out"));
        assert_mentions(
            &error,
            &[&format!("the {role} `seq"), "status: 3", "halfway", "  49999\n"],
        );
        assert!(error.len() < 3000, "{error}");
        assert!(!directory.path("out").exists());
    }
    directory
        .assert_fails("stream a.txt --mapper no-such-program", &["no-such-program", "not found"]);
    directory.assert_fails("stream a.txt --mapper `kill -9 $$`", &["SIGKILL"]);
}

#[test]
fn a_program_may_stop_reading_or_write_much_before_it_reads() {
    let directory = create_large_input();
    let run = |flags| directory.run(&format!("stream a.txt --split-size 1GiB --threads 1 {flags}"));
    assert_eq!(run("--mapper `head -c 3`"), "xxx\n");
    assert_eq!(run("--mapper cat --reducer `head -c 3`"), "xxx\n");
    let flood = "--mapper `cat a.txt; cat a.txt >&2; cat` --reducer `wc -l`";
    assert_eq!(run(flood).trim(), "6000");
    assert_eq!(run("--mapper `exec >&- 2>&-; cat >/dev/null`"), "");
}

#[test]
fn an_idle_program_times_out_and_an_overlong_line_is_refused() {
    let directory = create_large_input();
    directory.assert_fails("stream a.txt --mapper `sleep 1000` --timeout 1", &["--timeout"]);
    directory
        .assert_fails("stream a.txt --mapper `cat /dev/zero` --memory 32MiB", &["a line of over"]);
}

#[test]
fn an_orphaned_process_does_not_hang_the_job() {
    let directory = TestDirectory::with(&[("a.txt", "x\n")]);
    assert_eq!(directory.run("stream a.txt --mapper `sleep 1000 >/dev/null & cat`"), "x\n");
    directory.assert_fails("stream a.txt --mapper `sleep 1000 & cat`", &["left a process"]);
}

#[test]
fn one_failure_stops_the_other_programs() {
    let directory = TestDirectory::with(&[("in/a", "x\n"), ("in/b", "y\n")]);
    let mapper = "if grep -q x; then touch started; sleep 1000; fi; until [ -e started ]; do sleep 0.05; done; exit 7";
    directory.assert_fails(
        &format!("stream in --split-size 2 --threads 2 --mapper `{mapper}`"),
        &["status: 7"],
    );
}

#[test]
fn programs_are_killed_with_the_job() {
    for (signal, status) in [("INT", Some(130)), ("KILL", None)] {
        let directory = TestDirectory::with(&[("a.txt", "x\n")]);
        assert!(Command::new("mkfifo").arg(directory.path("alive")).status().unwrap().success());
        let mut job = directory.command("stream a.txt --mapper `sleep 1000 >alive | cat` -o out");
        let mut job = job.stderr(Stdio::null()).spawn().unwrap();
        // Opening returns once `sleep` has the other end, and reading once it has exited.
        let mut alive = File::open(directory.path("alive")).unwrap();
        let kill = format!("kill -s {signal} {}", job.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert_eq!(job.wait().unwrap().code(), status);
        assert_eq!(alive.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn the_default_plan_does_not_depend_on_the_thread_count() {
    let lines = format!("{}\n", "x".repeat(9999)).repeat(1700);
    let directory = TestDirectory::with(&[("a.txt", &lines)]);
    let job = "--threads 4 --mapper `echo $mapreduce_map_input_length` --reducer `cut -f 1`";
    assert_eq!(directory.run(&format!("stream a.txt {job}")), "17000000\n");
    let two_splits = directory.run(&format!("stream a.txt {job} --split-size 10MB"));
    assert_eq!(two_splits, "10000000\n7000000\n");
    let count = directory.run("stream a.txt --threads 4 --mapper `cut -c 1` --reducer `wc -l`");
    assert_eq!(count.trim(), "1700");
}

#[test]
fn only_a_file_that_is_no_table_is_split_at_128_mib() {
    let directory = TestDirectory::new();
    for (name, expected) in
        [("a.txt", "map tasks: 2"), ("a.csv", "map tasks: 1"), ("a.tsv", "map tasks: 1")]
    {
        directory.write(name, "x\n".repeat(100_000));
        let file = File::options().write(true).open(directory.path(name)).unwrap();
        file.set_len(129 << 20).unwrap();
        let plan = directory.run(&format!("stream {name} --mapper cat --threads 8 --explain"));
        assert_mentions(&plan, &[expected]);
    }
}

#[test]
fn a_reducer_without_input_is_not_started() {
    let directory = TestDirectory::with(&[("a.txt", "a\n"), ("empty.txt", "")]);
    let job = "--mapper cat --reducer `wc -l` --reducers 4";
    assert_eq!(directory.run(&format!("stream a.txt {job}")).trim(), "1");
    assert_eq!(directory.run(&format!("stream empty.txt {job}")), "");
}

#[test]
fn lines_end_at_lf_crlf_or_cr_and_lose_a_byte_order_mark() {
    let directory = TestDirectory::with(&[("a.txt", "\u{feff}a\rb\r\n\u{feff}c\r\r\nd\r")]);
    for split_size in 1..=20 {
        let job = format!("--mapper `sed 's/^/>/'` --reducer NONE --split-size {split_size}");
        assert_eq!(directory.run(&format!("stream a.txt {job}")), ">a\n>b\n>c\n>\n>d\n");
    }
    let mapper = r"printf 'a\t1\r'; sleep 0.05; printf '\nb\t2\rc\t3\r\n\n'";
    let reducer = r"sed 's/$/;\r/'";
    let output = directory.run(&format!("stream a.txt --mapper `{mapper}` --reducer `{reducer}`"));
    assert_eq!(output, "\t;\na\t1;\nb\t2;\nc\t3;\n");
}

#[test]
fn the_environment_names_the_input_paths_and_a_task_directory() {
    let directory = TestDirectory::with(&[("in/a.txt", "x\n"), ("b.txt", "")]);
    let mapper =
        r#"test -d "$mapreduce_task_output_dir" && echo $mapreduce_input_fileinputformat_inputdir"#;
    assert_eq!(directory.run(&format!("stream in b.txt --mapper `{mapper}`")), "in,b.txt\n");
    let writer = r#"`cat >"$mapreduce_task_output_dir/side"`"#;
    for flags in ["--mapper", "--mapper cat --reducer"] {
        directory
            .assert_fails(&format!("stream in {flags} {writer}"), &["\"side\"", "not published"]);
    }
}

#[test]
fn a_shipped_program_precedes_an_installed_one() {
    let directory = TestDirectory::with(&[("a.txt", "a\n"), ("sort", "#!/bin/sh\necho shipped\n")]);
    for flags in ["", "--cmdenv PATH=/usr/bin:/bin"] {
        let job = format!("stream a.txt --files sort --mapper `cd / && sort` {flags}");
        assert_eq!(directory.run(&job), "shipped\n");
    }
}

#[test]
fn a_failure_inside_a_pipeline_fails_the_job() {
    let directory = create_large_input();
    for flags in ["--mapper", "--mapper cat --combiner", "--mapper cat --reducer"] {
        let job = format!("stream a.txt {flags} `cat absent | sort` -o out");
        directory.assert_fails(&job, &["`cat absent | sort` failed", "absent: No such file"]);
        assert!(!directory.path("out").exists());
    }
    assert_eq!(directory.run("stream a.txt --mapper `cat | cat | head -c 3`"), "xxx\n");
}

#[test]
fn a_resumed_run_repeats_tasks_only_if_a_program_was_edited() {
    for (mapper, flags) in [
        ("sh bin/map.sh", ""),
        ("cat | sh -c 'sh bin/map.sh'", ""),
        ("sh <\"${DIRECTORY}\"/map.sh", "--cmdenv DIRECTORY=bin"),
        ("map.sh", "--cmdenv PATH=bin:/usr/bin:/bin"),
        ("map.sh", "--files bin/map.sh"),
    ] {
        let directory = TestDirectory::with(&[("in/a", "a\n"), ("in/b", "b\n")]);
        let log = directory.path("log");
        let write_script = |text: &str| {
            directory.write("bin/map.sh", format!("#!/bin/sh\necho >>{log:?}\n{text}\n"));
            fs::set_permissions(directory.path("bin/map.sh"), Permissions::from_mode(0o755))
                .unwrap();
        };
        let job =
            format!("stream in --mapper `{mapper}` {flags} --split-size 2 --threads 1 -o out");
        write_script("echo old; [ $mapreduce_task_partition = 0 ]");
        directory.assert_fails(&job, &["status: 1"]);
        directory.assert_fails(&format!("{job} --resume"), &["status: 1"]);
        assert_eq!(directory.read("log").len(), 3, "{mapper}: the first task runs once");
        write_script("echo new");
        directory.run(&format!("{job} --resume"));
        assert_eq!(directory.run("cat out"), "new\nnew\n", "{mapper}");
    }
}
