//! What all commands share: help, exit statuses, and the two output streams.

use std::process::Stdio;

use crate::support::{TestDirectory, assert_mentions};

#[test]
fn every_command_has_an_example_and_is_completed() {
    let directory = TestDirectory::new();
    let (help, script) = (directory.run("--help"), directory.run("completions bash"));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"stream"), "{help}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert_mentions(
            &directory.run(&format!("{command} --help")),
            &["Example", &format!("mr {command} ")],
        );
        assert_mentions(&script, &[command]);
    }
}

#[test]
fn help_shows_only_the_flags_that_apply() {
    for (command, shown, hidden) in [
        ("wordcount", "--where", "--pad-rows"),
        ("select", "--where", "--reducers"),
        ("stream", "--reducers", "--no-header"),
        ("cat", "DIR", "--threads"),
    ] {
        let help = TestDirectory::new().run(&format!("{command} --help"));
        assert!(help.contains(shown) && !help.contains(hidden), "{help}");
    }
}

#[test]
fn a_usage_error_has_status_2_and_names_the_cause() {
    let directory = TestDirectory::with(&[("a.csv", "k\n1\n")]);
    for (arguments, cause) in [
        ("wordcount", "INPUT"),
        ("wordcount a.csv --resume", "--output"),
        ("wordcount a.csv --memory lots", "--memory"),
        ("wordcount a.csv --memory 1MiB", "too small"),
        ("wordcount a.csv --split-size 0", "--split-size"),
        ("sort a.csv -o out --work-dir out/tmp", "--work-dir out/tmp is in the output"),
        ("sort a.csv -o out --cache-dir ./out", "--cache-dir ./out is in the output"),
        ("sort a.csv --format xml", "xml"),
        ("sort a.csv --output-format xml", "xml"),
        ("sort a.csv --output-format records", "-o DIR"),
        ("select a.csv --where `k >`", "--where"),
        ("aggregate a.csv", "--count"),
        ("sessionize a.csv --by k --time k --gap soon", "seconds"),
    ] {
        assert_mentions(&directory.stderr(2, arguments), &[cause]);
    }
}

#[test]
fn the_summary_goes_to_standard_error_unless_quiet() {
    let directory = TestDirectory::with(&[("a.txt", "a\n")]);
    assert_ne!(directory.stderr(0, "wordcount a.txt"), "");
    assert_eq!(directory.stderr(0, "wordcount a.txt --quiet"), "");
    assert_eq!(directory.run("wordcount a.txt -o out"), "");
}

#[test]
fn the_summary_counts_filtered_rows_as_read() {
    let directory = TestDirectory::with(&[("a.csv", "k\n1\n2\n")]);
    let summary = directory.stderr(0, "select a.csv --where `k > 5`");
    assert_mentions(&summary, &["read 2 records", "filtered rows 2", "wrote 0 rows"]);
}

#[test]
fn the_summary_omits_the_counters_of_samples_and_tables() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\n1,a\n,b\n")]);
    for using in ["replicated", "skewed"] {
        let summary = directory.stderr(0, &format!("join a.csv a.csv --on k --using {using}"));
        assert!(summary.contains("join:") && !summary.contains("counters:"), "{summary}");
    }
}

#[test]
fn help_lists_the_formats_that_are_built_in() {
    let help = TestDirectory::new().run("select --help");
    assert_mentions(&help, &["lines, csv, tsv, jsonl"]);
    assert_eq!(help.contains("parquet"), cfg!(feature = "parquet"));
}

#[test]
fn a_typed_table_is_not_read_as_lines() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\nx,y\n")]);
    for format in ["records"].into_iter().chain(cfg!(feature = "parquet").then_some("parquet")) {
        directory.run(&format!("select a.csv --output-format {format} -o both --overwrite"));
        for job in ["wordcount both --max-bad-records 9", "stream both --mapper cat"] {
            assert_mentions(
                &directory.stderr(2, job),
                &["reads lines", r#""k", "v""#, "--columns"],
            );
        }
        directory.run("select both --columns v -o one --overwrite");
        assert_eq!(directory.run("wordcount one"), "y\t1\n");
    }
}

#[test]
fn explain_runs_nothing() {
    let directory = TestDirectory::with(&[("a.txt", "a\n")]);
    assert_mentions(
        &directory.run("wordcount a.txt --explain -o out"),
        &["wordcount", "map", "file"],
    );
    assert_eq!(directory.list(""), ["a.txt"]);
}

#[test]
fn a_closed_pipe_is_success() {
    let directory = TestDirectory::with(&[("a.txt", "a\n")]);
    directory.run("sort a.txt -o out");
    for arguments in ["sort a.txt -q", "cat out", "report out", "completions zsh"] {
        let (_, writer) = std::io::pipe().unwrap();
        let output =
            directory.command(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_standard_output_is_a_failure() {
    let directory = TestDirectory::with(&[("a.txt", "a\n")]);
    directory.run("sort a.txt -o out");
    for arguments in ["sort a.txt", "cat out"] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let output = directory.command(arguments).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_mentions(&String::from_utf8_lossy(&output.stderr), &["standard output"]);
    }
}
