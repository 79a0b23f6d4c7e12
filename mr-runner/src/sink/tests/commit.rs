//! An output is committed atomically, and a failed commit preserves the previous output.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::storage::committer::JobCommit;
use crate::storage::local::committer::publish_directories;

/// Creates a job with one part for each of `lines`.
fn create_job(lines: &[&str]) -> TestJob {
    let mut job = TestJob::new("lines");
    lines.iter().for_each(|line| job.run_task(|out| out.write(line)).unwrap());
    job
}

fn publish_lines(lines: &[&str]) -> (TestJob, PathBuf) {
    let mut job = create_job(lines);
    let output = job.get_output_path();
    job.publish_to(&output, false).unwrap();
    (job, output)
}

/// Concatenates the part files in `output`, without reading the manifest.
fn read_parts(output: &Path) -> String {
    let mut paths: Vec<_> = fs::read_dir(output).unwrap().map(|it| it.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some());
    paths.sort();
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

#[test]
fn an_output_is_replaced_only_with_overwrite_and_complete_parts() {
    let (_old, output) = publish_lines(&["a", "b", "c", "d"]);
    assert_error_contains(
        LOCAL.get_committer().check_destination(&output, create_policy(false)),
        "`Options::overwrite`",
    );
    assert_error_contains(create_job(&["x"]).publish_to(&output, false), "`Options::overwrite`");

    let mut broken = create_job(&["x", "y"]);
    fs::write(&broken.parts[1].path, "y").unwrap();
    assert_error_contains(broken.publish_to(&output, true), "1 bytes: expected 2");
    assert_eq!(read_parts(&output), "a\nb\nc\nd\n");

    create_job(&["z"]).publish_to(&output, true).unwrap();
    assert_eq!(read_parts(&output), "z\n");
}

#[test]
fn overwrite_rejects_files_that_are_not_in_the_manifest() {
    let (_job, output) = publish_lines(&["a"]);
    let notes = output.join("notes.txt");
    fs::write(&notes, "mine").unwrap();
    assert_error_contains(
        LOCAL.get_committer().check_destination(&notes, create_policy(true)),
        "is a file",
    );
    assert_error_contains(
        LOCAL.get_committer().check_destination(&output, create_policy(true)),
        "no job wrote",
    );
    fs::write(output.join("_SUCCESS"), "").unwrap();
    assert_error_contains(
        create_job(&["x"]).publish_to(&output, true),
        "neither empty nor a job's output",
    );
    assert_eq!(read_parts(&output), "minea\n");
}

#[test]
fn an_output_may_be_an_empty_directory_a_symlink_or_a_nested_path() {
    let root = TempDir::new().unwrap();
    let path = |name| root.path().join(name);
    fs::create_dir(path("empty")).unwrap();
    symlink("target", path("link")).unwrap();
    for name in ["empty", "link", "a/b/c/"] {
        LOCAL.get_committer().check_destination(&path(name), create_policy(false)).unwrap();
        create_job(&["a"]).publish_to(&path(name), false).unwrap();
        create_job(&["b"]).publish_to(&path(name), true).unwrap();
        assert_eq!(read_parts(&path(name)), "b\n");
    }
    assert!(path("link").is_symlink());

    fs::write(path("plain"), "").unwrap();
    let mode = |name| fs::metadata(path(name)).unwrap().permissions().mode();
    assert_eq!((mode("empty"), mode("empty/part-00000.txt")), (mode("a"), mode("plain")));
}

#[test]
fn exactly_one_of_two_concurrent_runs_commits() {
    for _ in 0..10 {
        let root = TempDir::new().unwrap();
        let output = root.path().join("out");
        let run = |line| create_job(&[line, line]).publish_to(&output, false).is_ok();
        let (a, b) = std::thread::scope(|scope| {
            let other = scope.spawn(|| run("a"));
            let b = run("b");
            (other.join().unwrap(), b)
        });
        assert_ne!(a, b);
        assert_eq!(read_parts(&output), if a { "a\na\n" } else { "b\nb\n" });
    }
}

#[test]
fn without_rename_exchange_the_backup_survives_a_crash() {
    let ((job, output), (_new, staging)) = (publish_lines(&["old"]), publish_lines(&["new"]));
    let backup = job.root.path().join(".out.mr-old");
    let publish_directory = |staging: &Path| {
        let (output, policy) = (&*output, create_policy(true));
        let job = JobCommit {
            output,
            policy,
            staging,
            parts: &[],
            metadata_files: &[],
            update: None,
            upload: None,
        };
        publish_directories(&[job], |_, _| Err(rustix::io::Errno::INVAL), &mut || Ok(()))
    };
    assert_error_contains(publish_directory(&staging.join("missing")), "cannot publish");
    assert_eq!(read_parts(&output), "old\n");

    // Killed between the renames.
    fs::rename(&output, &backup).unwrap();
    let live_run = fs::File::open(&backup).unwrap();
    live_run.lock().unwrap();
    assert_error_contains(
        LOCAL.get_committer().check_destination(&output, create_policy(true)),
        "another run",
    );
    drop(live_run);
    LOCAL.get_committer().check_destination(&output, create_policy(true)).unwrap();
    assert_eq!(read_parts(&output), "old\n");

    publish_directory(&staging).unwrap();
    assert_eq!((read_parts(&output), backup.exists()), ("new\n".into(), false));

    // Killed after both renames.
    fs::rename(&staging, &backup).unwrap();
    LOCAL.get_committer().check_destination(&output, create_policy(true)).unwrap();
    assert_eq!((read_parts(&output), backup.exists()), ("new\n".into(), false));
}
