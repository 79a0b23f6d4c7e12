//! A low limit on open files, and partitioned outputs.

use std::os::unix::process::CommandExt;

use super::{TestDirectory, assert_status};
use crate::support::sort_lines;

fn run_with_64_descriptors(directory: &TestDirectory, arguments: &str) {
    let mut command = directory.command(arguments);
    let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
    // SAFETY: `setrlimit` is safe between fork and exec, and `limit` is what it takes.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_NOFILE, &limit) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        });
    }
    assert_status(0, &command.output().unwrap());
}

#[test]
fn eight_threads_merge_two_thousand_spills_with_64_files() {
    let text: String = (0..2000).map(|n| format!("{:04}\n", n * 7 % 2000)).collect();
    let directory = TestDirectory::with(&[("in", &text)]);
    run_with_64_descriptors(
        &directory,
        "sort in --split-size 5 --reducers 8 --threads 8 --memory 1GiB -o out",
    );
    assert_eq!(directory.read_result().lines().collect::<Vec<_>>(), sort_lines(&text));
    let report = directory.report("out");
    let mut phases = report["steps"][0]["phases"].as_array().unwrap().iter();
    let maps = phases.find(|phase| phase["name"] == "map").unwrap()["tasks"].as_array().unwrap();
    assert_eq!(maps.iter().filter_map(|task| task["spills"].as_u64()).sum::<u64>(), 2000);
}

#[test]
fn more_threads_than_file_descriptors_succeeds() {
    let text: String = (0..20_000).map(|n| format!("{:05}\n", n * 7 % 20_000)).collect();
    let directory = TestDirectory::with(&[("in", &text)]);
    let flags = "--split-size 1200 --reducers 100 --threads 100 --memory 8GiB -o out";
    run_with_64_descriptors(&directory, &format!("sort in {flags}"));
    assert_eq!(directory.read_result().lines().collect::<Vec<_>>(), sort_lines(&text));
    assert!(directory.report("out")["threads"].as_u64() < Some(32));
}

#[test]
fn a_partition_value_gets_one_file_however_many_tasks_see_it() {
    let directory = TestDirectory::new();
    (0..200)
        .for_each(|n| directory.write(&format!("in/{n}.csv"), format!("day,n\n{},{n}\n", n % 50)));
    for job in ["sort in --key n --reducers 8", "select in"] {
        let flags = "--partition-by day --split-size 16 --threads 8 -o out --overwrite";
        run_with_64_descriptors(&directory, &format!("{job} {flags}"));
        assert_eq!(
            (directory.read_published_files().len(), directory.read_result().lines().count()),
            (2 + 50, 50 + 200)
        );
    }
}

#[test]
fn each_partition_value_reads_back_as_itself() {
    let table = "k,n\n,1\n__HIVE_DEFAULT_PARTITION__,2\na/b,3\na%2Fb,4\n..,5\n";
    let directory = TestDirectory::with(&[("in.csv", table)]);
    directory.run("sort in.csv --partition-by k -o out");
    assert_eq!(directory.list(""), ["in.csv", "out"]);
    assert_eq!(directory.list("out").len(), 2 + 5);
    let back = directory.run("aggregate out --by k --sum n");
    assert_eq!(sort_lines(&back.replace("sum_", "")), sort_lines(table));
}
