//! The memory budget: peak resident size, refusals, long records and address-space limits.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use crate::support::{TestDirectory, assert_mentions, sort_lines};

/// The resident code of a release build. A debug build maps twice as much.
const RELEASE_CODE_KIB: u64 = 10 << 10;
/// The anonymous memory that an idle debug build has beyond a release build: 2,464 against 808 KiB.
const DEBUG_DATA_KIB: u64 = if cfg!(debug_assertions) { 1536 } else { 0 };

/// Runs `job` into the directory `out`, asserts that its peak resident size is within `budget_mib`
/// and that it exits with `expected_status`, and returns its standard error.
#[track_caller]
fn run_within_budget(
    directory: &TestDirectory,
    job: &str,
    budget_mib: u64,
    expected_status: i32,
) -> String {
    let mut command =
        directory.command(&format!("{job} --memory {budget_mib}MiB -o out --overwrite"));
    let stderr = File::create(directory.path("stderr")).unwrap();
    let mut child = command.stdout(Stdio::null()).stderr(stderr).spawn().unwrap();
    let mut peak_kib = 0;
    // `getrusage` would include the peak of the test process, which the child inherits.
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let parse_kib = |key: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(key))?;
            value.trim_end_matches("kB").trim().parse::<u64>().ok()
        };
        if let (Some(peak), Some(code)) = (parse_kib("VmHWM:"), parse_kib("RssFile:")) {
            peak_kib = peak_kib.max(peak.saturating_sub(code + DEBUG_DATA_KIB) + RELEASE_CODE_KIB);
        }
        thread::sleep(Duration::from_millis(5));
    }
    let stderr = directory.read("stderr");
    assert_eq!(child.wait().unwrap().code(), Some(expected_status), "{job}: {stderr}");
    assert!(peak_kib <= budget_mib << 10, "{job}: peak of {peak_kib} KiB");
    stderr
}

/// Returns a CSV table in which each field of a row is the row's index.
fn create_table(column_count: usize, row_count: usize) -> String {
    let header = Vec::from_iter((0..column_count).map(|index| format!("c{index:x}"))).join(",");
    let rows = (0..row_count).map(|index| vec![index.to_string(); column_count].join(",") + "\n");
    header + "\n" + &rows.collect::<String>()
}

#[test]
fn the_record_limit_is_independent_of_the_thread_count() {
    // The limit is 0.5 MiB on 16 threads, and 8 MiB on one.
    let long_field = "x".repeat(5 << 20);
    let short_rows: String = (0..2000).map(|index| format!("{},{index}\n", index % 7)).collect();
    let table = format!("k,v\n{short_rows}3,{long_field}\n{short_rows}");
    let directory = TestDirectory::with(&[("in.csv", &table)]);
    for job in ["select in.csv", "sort in.csv --key v", "sort in.csv --key k --partition-by k"] {
        let job = format!("{job} --threads 16 --split-size 300KiB");
        run_within_budget(&directory, &job, 144, 0);
        let output = directory.run("select out --columns k,v");
        assert!(sort_lines(&output) == sort_lines(&table), "{job}");
    }
    let stderr = run_within_budget(&directory, "sort in.csv --key v --threads 16", 64, 1);
    assert_mentions(&stderr, &["line 2002", "--memory"]);
}

#[test]
fn a_join_of_many_long_rows_succeeds_or_is_refused_within_the_budget() {
    let (directory, field) = (TestDirectory::new(), "x".repeat(3_000_000));
    for index in 0..8 {
        directory.write(&format!("{index}.csv"), format!("k,v{index}\n1,{field}\n"));
    }
    let job = "join 0.csv 1.csv 2.csv 3.csv 4.csv 5.csv 6.csv 7.csv --on k --using repartition";
    assert_mentions(&run_within_budget(&directory, job, 64, 1), &["--memory"]);
    run_within_budget(&directory, job, 256, 0);
    let expected = format!("k,v0,v1,v2,v3,v4,v5,v6,v7\n1{}\n", format!(",{field}").repeat(8));
    assert!(directory.run("cat out") == expected);
}

#[test]
fn a_wide_header_is_refused_before_its_columns_are_allocated() {
    let directory = TestDirectory::with(&[("in.csv", &create_table(500_000, 1))]);
    for job in ["select in.csv", "sort in.csv --key c1", "join in.csv in.csv --on c1"] {
        let stderr = run_within_budget(&directory, &format!("{job} --threads 1"), 72, 1);
        assert_mentions(&stderr, &["in.csv", "500000 columns", "--memory"]);
    }
}

#[test]
fn splits_inside_long_records_are_empty() {
    let rows = [3, 1, 4, 2].map(|key| format!("{key},{}\n", "x".repeat(300_000)));
    let directory = TestDirectory::with(&[("in.csv", &format!("k,v\n{}", rows.concat()))]);
    let expected = format!("k,v\n{}\n", sort_lines(&rows.concat()).join("\n"));
    for split_size in ["20KiB", "100KiB", "300003"] {
        let job = format!("sort in.csv --key k --reducers 3 --split-size {split_size}");
        assert!(directory.run(&job) == expected, "{job}");
    }
}

#[test]
#[ignore = "takes over 5 s in a debug build"]
fn the_metadata_of_many_parts_stays_within_the_budget() {
    for (column_count, row_count) in [(4, 50_000), (100, 5_000)] {
        let directory = TestDirectory::with(&[("in.csv", &create_table(column_count, row_count))]);
        run_within_budget(&directory, "select in.csv --partition-by c0", 32, 0);
        assert_eq!(directory.list("out").len(), 2 + row_count);
    }
}

#[test]
#[ignore = "takes over 5 s in a debug build"]
fn too_many_parts_are_refused_within_the_budget() {
    let directory = TestDirectory::with(&[("in.csv", &create_table(2, 20_000))]);
    let stderr = run_within_budget(&directory, "select in.csv --partition-by c0", 17, 1);
    assert_mentions(&stderr, &["part files", "--partition-by", "--memory"]);
}

#[test]
fn too_many_splits_are_refused_before_they_are_allocated() {
    let directory = TestDirectory::with(&[("in", &"word\n".repeat(1_000_000))]);
    let stderr = run_within_budget(&directory, "wordcount in --split-size 2", 32, 2);
    assert_mentions(&stderr, &["map tasks", "--split-size", "--memory"]);
}

#[test]
#[ignore = "takes over 5 s in a debug build"]
fn the_columns_of_many_wide_files_are_merged_within_the_budget() {
    let (directory, table) = (TestDirectory::new(), create_table(1000, 1));
    (0..600).for_each(|index| directory.write(&format!("in/{index}.csv"), &table));
    run_within_budget(&directory, "select in", 32, 0);
    assert_eq!(directory.run("aggregate out --count"), "count\n600\n");
}

#[test]
#[ignore = "takes over 5 s in a debug build"]
fn the_top_of_many_distinct_words_is_found_within_the_budget() {
    let lines = (0..2_000_000_u64).map(|index| format!("{:020}\n", index * 7919 % 2_000_003));
    let directory = TestDirectory::new();
    directory.write("in", lines.collect::<String>() + "top top top\n");
    run_within_budget(&directory, "wordcount in --top 1", 24, 0);
    assert_eq!(directory.run("cat out"), "top\t3\n");
}

#[test]
fn the_default_budget_fits_the_address_space_limit() {
    let directory = TestDirectory::with(&[("in.csv", "k\na\nb\na\n")]);
    for flag in ["-v", "-d"] {
        let job = "aggregate in.csv --by k --count --threads 16 --split-size 2";
        let mut command = Command::new("sh");
        command.args(["-c", &format!("ulimit {flag} 500000 && exec \"$0\" {job}")]);
        let output =
            command.arg(env!("CARGO_BIN_EXE_mr")).current_dir(directory.path("")).output().unwrap();
        let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), output.stderr);
        let expected = ["a,2", "b,1", "k,count"];
        assert_eq!(sort_lines(&stdout), expected, "{}", String::from_utf8_lossy(&stderr));
    }
}

#[test]
fn the_soft_limit_on_open_files_is_raised_to_the_hard_limit() {
    let directory = TestDirectory::with(&[("in.txt", "a\n")]);
    let job = "stream in.txt --mapper 'cat >/dev/null; ulimit -Sn' --reducer NONE";
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -Sn 64 && ulimit -Hn 200 && exec \"$0\" {job}")]);
    let output =
        command.arg(env!("CARGO_BIN_EXE_mr")).current_dir(directory.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), "200", "{output:?}");
}

#[test]
fn the_budget_holds_for_wide_records_one_huge_group_and_many_keys() {
    let directory = TestDirectory::with(&[("two.csv", "group,w\ng,1\ng,2\n")]);
    for (name, rows) in [("wide.csv", 100), ("long.csv", 100_000)] {
        let row = |n| format!("g,{n}{}\n", "x".repeat(50_000_000 / rows));
        directory.write(name, "group,key\n".to_owned() + &(0..rows).map(row).collect::<String>());
    }
    for job in [
        "sort wide.csv --key key",
        "aggregate long.csv --by group --distinct key",
        "join two.csv long.csv --on group --how full --using repartition",
    ] {
        run_within_budget(&directory, &format!("{job} --threads 2"), 40, 0);
    }
}

#[test]
fn the_budget_holds_when_long_keys_follow_a_table_full_of_short_ones() {
    let short = (0..150_000).map(|n| format!("{n},1,1\n").repeat(1 + usize::from(n % 4 == 0)));
    let long = (0..10_000).map(|n| format!("{n:02000},1,1\n"));
    let directory = TestDirectory::new();
    directory.write("in.csv", "k,v,w\n".to_owned() + &short.chain(long).collect::<String>());
    let measures = "--sum v --min v --max v --sum w --min w --max w";
    let job = format!("aggregate in.csv --by k {measures} --threads 1 --split-size 1GiB");
    run_within_budget(&directory, &job, 40, 0);
}

#[test]
fn a_refusal_states_a_sufficient_budget() {
    let directory = TestDirectory::with(&[("in.csv", "k\na\n")]);
    let find_minimum = |job: &str, budget: &str| {
        let stderr = directory.stderr(2, &format!("{job} --memory {budget}"));
        let (_, minimum) = stderr.split_once("too small: this job needs at least ").unwrap();
        minimum.trim().replace(' ', "")
    };
    let base_minimum = find_minimum("sort in.csv", "1MiB");
    assert_eq!(directory.run(&format!("sort in.csv --memory {base_minimum}")), "k\na\n");

    // The memory of formats and reducers is known only after the input has been opened.
    directory.write("wide.csv", (0..4000).map(|n| format!("c{n},")).collect::<String>() + "k\n");
    let mut archive = zstd::Encoder::new(Vec::new(), 1).unwrap();
    archive.window_log(25).unwrap();
    archive.write_all(b"k\na\n").and_then(|()| archive.flush()).unwrap();
    directory.write("far.csv.zst", archive.finish().unwrap());
    for job in
        ["in.csv --compress zstd", "in.csv --reducers 5000 --explain", "wide.csv", "far.csv.zst"]
    {
        let job = format!("sort {job}");
        directory.run_bytes(&format!("{job} --memory {}", find_minimum(&job, &base_minimum)));
    }
}

#[test]
fn too_many_input_files_are_refused_within_the_budget() {
    let directory = TestDirectory::new();
    // Long paths exceed the budget with few files.
    let parent = vec!["d".repeat(250); 12].join("/");
    for index in 0..5000 {
        directory.write(&format!("in/{parent}/{index}"), "");
    }
    for input in ["in", &format!("in/{parent}/*")] {
        let error = run_within_budget(&directory, &format!("wordcount {input}"), 24, 2);
        assert_mentions(&error, &["5000 input files"]);
    }
}

#[cfg(feature = "parquet")]
#[test]
fn the_columns_of_a_parquet_output_count_against_the_budget() {
    let format_row = |prefix: String| {
        Vec::from_iter((0..2000).map(|column| format!("{prefix}{column}"))).join(",") + "\n"
    };
    let rows = (1..40).map(|row| format_row(row.to_string()));
    let table = format_row("c".into()) + &rows.collect::<String>();
    let directory = TestDirectory::with(&[("wide.csv", &table)]);
    let job = "select wide.csv --output-format parquet";
    assert_mentions(&run_within_budget(&directory, job, 44, 2), &["needs at least"]);
    run_within_budget(&directory, job, 56, 0);
}
