//! What `-o` implies, and what replacing a directory preserves.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use crate::support::{TestDirectory, assert_mentions};

const TABLE: &str = "k,v\na,1\n";

fn set_mode(directory: &TestDirectory, name: &str, mode: u32) {
    fs::set_permissions(directory.path(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn the_extension_sets_options_that_no_flag_sets() {
    let directory = TestDirectory::with(&[("a.csv", TABLE)]);
    for (output, flags, extension) in [
        ("o.tsv", "", "tsv"),
        ("o.CSV.GZ/", "", "csv.gz"),
        ("o.jsonl.zst", "", "jsonl.zst"),
        ("o.mrr", "", "mrr"),
        ("o.gz", "", "csv.gz"),
        ("o.v2", "", "csv"),
        ("file=a.jsonl", "", "csv"),
        ("p.jsonl.gz", "--output-format tsv", "tsv.gz"),
        ("p.jsonl.xz", "--compress zstd", "jsonl.zst"),
    ] {
        directory.run(&format!("select a.csv -o {output} {flags}"));
        assert_eq!(directory.list(output)[2], format!("part-00000.{extension}"));
    }
    assert_mentions(&directory.stderr(2, "select a.csv -o o.csv.bz2"), &[".bz2", ".gz or .zst"]);
}

#[test]
fn a_hyphen_is_standard_output() {
    let directory = TestDirectory::with(&[("a.csv", TABLE)]);
    assert_eq!(directory.run("select a.csv -o -"), TABLE);
    for flag in ["--overwrite", "--resume", "--partition-by=k", "--max-file-rows=1"] {
        let message = directory.stderr(2, &format!("select a.csv -o - {flag}"));
        assert_mentions(&message, &[flag.split('=').next().unwrap(), "standard output"]);
    }
    assert_eq!(directory.list(""), ["a.csv"]);
}

#[test]
fn overwrite_deletes_only_files_that_a_job_wrote() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\na,1\nbad,2,3\n")]);
    let command = "select a.csv --max-bad-records 1 --partition-by k -o out --overwrite";
    directory.run(command);
    for name in ["out/_notes.txt", "out/.env", "out/k=a/_SUCCESS", "out/.git/_report.json"] {
        directory.write(name, "mine");
        directory.assert_fails(command, &[name, "no job wrote"]);
        fs::remove_file(directory.path(name)).unwrap();
    }
    directory.write("out/_rejected.jsonl", "{}\n");
    directory.run(command);
    assert_eq!(directory.list("out"), ["_SUCCESS", "_rejected.log", "_report.json", "k=a"]);
}

#[test]
fn an_empty_input_does_not_replace_an_output() {
    let directory =
        TestDirectory::with(&[("a.csv", TABLE), ("empty/_SUCCESS", ""), ("zero.csv", "")]);
    directory.run("select a.csv -o out");
    for job in
        ["wordcount -", "aggregate empty --count", "sort zero.csv", "join a.csv zero.csv --on k"]
    {
        directory.assert_fails(&format!("{job} -o out --overwrite"), &["0 bytes"]);
        assert_eq!(directory.run("cat out"), TABLE);
    }
    directory.run("wordcount - -o new --overwrite");
    directory.run("select a.csv zero.csv --where `v > 1` -o out --overwrite");
    assert_eq!(directory.run("cat out"), "k,v\n");
}

#[cfg(target_os = "linux")]
#[test]
fn the_new_output_has_the_permissions_of_the_old_directory() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};
    const ACLS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];

    let directory = TestDirectory::with(&[("a.csv", TABLE)]);
    let read_permissions = |name: &str| {
        let (path, mut buffer) = (directory.path(name), [0; 256]);
        let acls =
            ACLS.map(|acl| getxattr(&path, acl, &mut buffer).map(|len| buffer[..len].to_vec()));
        let metadata = path.metadata().unwrap();
        (metadata.mode(), metadata.gid(), acls)
    };
    // Version 2, then tag, permissions and id for: owner, `user`, group, mask and others.
    let set_acls = |name: &str, user: u32| {
        let entries = [(1, 7, !0), (2, 5, user), (4, 0, !0), (16, 5, !0), (32, 0, !0)];
        let words = entries.into_iter().flat_map(|(tag, bits, id)| [tag | bits << 16, id]);
        let value: Vec<u8> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
        for acl in ACLS {
            match setxattr(directory.path(name), acl, &value, XattrFlags::empty()) {
                Err(rustix::io::Errno::NOTSUP) => eprintln!("the filesystem has no ACLs"),
                other => other.unwrap(),
            }
        }
    };
    for (output, has_acls) in [("plain", false), ("shared", true)] {
        // The oracle is a sibling with equal permissions, whose contents are created directly.
        let oracle = format!("{output}-oracle");
        for name in [output, &oracle] {
            fs::create_dir(directory.path(name)).unwrap();
            // This needs privileges. Without them the test covers the default group.
            _ = chown(directory.path(name), None, Some(4321));
            set_mode(&directory, name, 0o2750);
        }
        if has_acls {
            set_acls(output, 1234);
            set_acls(&oracle, 1234);
        }
        let names = ["", "_SUCCESS", "k=a", "k=a/part-00000.csv"];
        directory.write(&format!("{oracle}/{}", names[1]), "");
        directory.write(&format!("{oracle}/{}", names[3]), "");
        for parent_has_acls in [false, true] {
            if parent_has_acls {
                // The scratch directory inherits these, and the output must not.
                set_acls("", 999);
            }
            directory.run(&format!("select a.csv --partition-by k -o {output} --overwrite"));
            for name in names {
                let expected = read_permissions(&format!("{oracle}/{name}"));
                assert_eq!(read_permissions(&format!("{output}/{name}")), expected, "{name}");
            }
        }
    }
}

#[test]
fn a_read_only_subdirectory_does_not_block_later_runs() {
    use std::os::unix::process::CommandExt;
    const UNPRIVILEGED_ID: u32 = 54321;

    let directory = TestDirectory::with(&[("a.csv", TABLE)]);
    set_mode(&directory, "", 0o777);
    // Another user may have no access to the build directory.
    let (original, binary) = (env!("CARGO_BIN_EXE_mr"), directory.path("mr"));
    assert!(
        std::process::Command::new("cp").arg(original).arg(&binary).status().unwrap().success()
    );
    let run_unprivileged = |column: &str| {
        let mut command = std::process::Command::new(&binary);
        command.args(["select", "a.csv", "-o", "out", "--overwrite", "--partition-by", column]);
        if binary.metadata().unwrap().uid() == 0 {
            command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID);
        }
        let output = command.current_dir(directory.path("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(directory.list(""), ["a.csv", "mr", "out"]);
    };
    run_unprivileged("k");
    set_mode(&directory, "out/k=a", 0o500);
    run_unprivileged("k");
    assert_eq!(directory.path("out/k=a").metadata().unwrap().mode() & 0o777, 0o500);
    run_unprivileged("v");
    assert_eq!(directory.run("cat out"), "k,v\na,1\n");
}
