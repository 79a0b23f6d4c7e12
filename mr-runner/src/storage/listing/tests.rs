use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::overlap::refuse_overlap;
use super::*;
use crate::storage::local::LOCAL;

struct TestDirectory(TempDir);

impl TestDirectory {
    /// Each entry is a file, a `directory/` or a `link -> target`.
    fn create(entries: &[&str]) -> Self {
        let directory = Self(tempfile::tempdir().unwrap());
        for entry in entries {
            let (name, target) = entry.split_once(" -> ").unwrap_or((entry, ""));
            let path = directory.path(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match target {
                "" if name.ends_with('/') => fs::create_dir(path).unwrap(),
                "" => fs::write(path, name).unwrap(),
                _ => symlink(target, path).unwrap(),
            }
        }
        directory
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn list_files(&self, input: &str) -> Result<Vec<InputFile>> {
        Ok(list_files(
            LOCAL,
            &[self.path(input)],
            &ReadOptions::default(),
            &Spool::new(self.path("")),
            4,
            &|_| Ok(()),
            &|_, _| Ok(()),
        )?
        .0)
    }

    /// The files' names, or the error, without the directory's own path.
    fn list_names(&self, input: &str) -> String {
        let name = |file: &InputFile| file.name.display().to_string();
        let names = self
            .list_files(input)
            .map(|files| files.iter().map(name).collect::<Vec<_>>().join(" "));
        self.strip_root(names.unwrap_or_else(|error| error.to_string()))
    }

    fn strip_root(&self, text: String) -> String {
        text.replace(self.path("").to_str().unwrap(), "")
    }

    fn create_fifo(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        path
    }
}

#[test]
fn directories_are_read_in_path_order_without_hidden_names() {
    let directory = TestDirectory::create(&[
        "in/b",
        "in/a/z",
        "in/a.txt",
        "in/_SUCCESS",
        "in/.git/x",
        "in/_k=1/y",
        "in/_k=file",
        "in/link -> ../other",
        "in/.#lock -> nowhere",
        "in/.loop -> .",
        "other/c",
        "empty/",
    ]);
    assert_eq!(directory.list_names("in"), "in/_k=1/y in/a/z in/a.txt in/b in/link/c");
    assert_eq!(directory.list_names("in/_SUCCESS"), "in/_SUCCESS");
    assert_eq!(directory.list_names("in/.git"), "in/.git/x");
    assert_eq!(directory.list_names("empty"), "");
}

#[test]
fn globs_match_each_file_once() {
    let directory = TestDirectory::create(&[
        "a.csv",
        "b.txt",
        "_c.csv",
        "d/e.csv",
        "d/f/g.csv",
        "[a].csv",
        "[d]/h",
    ]);
    assert_eq!(directory.list_names("*.csv"), "[a].csv a.csv");
    assert_eq!(directory.list_names("_*"), "_c.csv");
    assert_eq!(directory.list_names("{a,b}.???"), "a.csv b.txt");
    assert_eq!(directory.list_names("*/e.csv"), "d/e.csv");
    assert_eq!(directory.list_names("d/*/"), "d/f/g.csv");
    for glob in ["d/**", "d/**/*", "d/**/*.csv", "d/**/**/*"] {
        assert_eq!(directory.list_names(glob), "d/e.csv d/f/g.csv");
    }
    assert_eq!(directory.list_names("[a].csv"), "[a].csv");
    assert_eq!(directory.list_names("[d]/*"), "[d]/h");
}

#[test]
fn errors_name_the_path_and_the_cause() {
    let directory = TestDirectory::create(&["broken/l -> gone", "loop/d/up -> ..", "pipes/"]);
    directory.create_fifo("pipes/p");
    assert!(directory.list_names("gone").starts_with("cannot read gone: No such file"));
    assert_eq!(directory.list_names("*.csv"), "no file matches *.csv");
    assert!(directory.list_names("[a").starts_with("[a: error parsing glob"));
    for input in ["broken", "broken/l", "broken/*"] {
        assert_eq!(
            directory.list_names(input),
            "cannot read broken/l: it is a broken link to gone"
        );
    }
    assert_eq!(directory.list_names("loop"), "cannot read loop/d/up: it loops back to loop");
    assert!(directory.list_names("pipes").starts_with("pipes/p is not a regular file"));
}

#[test]
fn directories_at_or_below_the_named_path_give_columns() {
    let directory = TestDirectory::create(&[
        "up=0/t=1/a%3Db=x%2Fy%25+%C3%A9%/n=__HIVE_DEFAULT_PARTITION__/f=2",
        "text/n=%5F_HIVE_DEFAULT_PARTITION__/f",
    ]);
    let columns = |input| directory.list_files(input).unwrap().remove(0).partitions;
    let column = |name: &str, value: Option<&str>| (name.to_owned(), value.map(Vec::from));
    let all = [column("t", Some("1")), column("a=b", Some("x/y%+é%")), column("n", None)];
    assert_eq!(columns("up=0/t=1/"), all);
    assert_eq!(columns("up=0/t=1/*/*/f*"), all);
    assert_eq!(columns("text"), [column("n", Some("__HIVE_DEFAULT_PARTITION__"))]);
    assert_eq!(columns("text/n=%5F_HIVE_DEFAULT_PARTITION__/f"), []);
}

#[test]
fn a_pipe_is_copied_once() {
    let directory = TestDirectory::create(&[]);
    let pipe = directory.create_fifo("p.csv");
    let writer = std::thread::spawn(move || fs::write(pipe, "a\nb\n").unwrap());
    let spool = Spool::new(directory.path(""));
    let list_pipe = || {
        list_files(
            LOCAL,
            &[directory.path("p.csv")],
            &ReadOptions::default(),
            &spool,
            1,
            &|_| Ok(()),
            &|_, _| Ok(()),
        )
        .unwrap()
        .0
    };
    let files = list_pipe();
    writer.join().unwrap();
    assert_eq!((&files[0].name, files[0].len), (&directory.path("p.csv"), 4));
    assert_eq!(fs::read(&files[0].path).unwrap(), b"a\nb\n");
    assert_eq!(list_pipe(), files);
}

#[test]
fn overlap_is_found_through_links() {
    let directory = TestDirectory::create(&[
        "in/a",
        "out/part",
        "to-in -> in",
        "links/p -> ../out/part",
        "out/away -> ../in",
        "dirs/d -> ../in",
    ]);
    let overlap = |input, output| {
        let result = refuse_overlap(
            LOCAL,
            &[directory.path(input)],
            &directory.path(output),
            false,
            &|_, _| Ok(()),
        );
        result.err().map(|error| directory.strip_root(error.to_string()))
    };
    for (input, output, relation) in [
        ("in", "to-in", "is the input in"),
        ("in", "to-in/new/deep", "is inside the input in"),
        ("in", "new/../in/new", "is inside the input in"),
        ("dirs", "in/new", "is inside the input dirs/d"),
        ("o*/part", "out", "holds the input out/part"),
        ("links", "out", "holds the input links/p"),
        ("out/away/a", "out", "holds the input out/away/a"),
    ] {
        let message = overlap(input, output).expect(input);
        assert!(message.starts_with(&format!("the output {output} {relation};")), "{message}");
    }
    for (input, output) in [("in", "in2"), ("in/*", "in/new"), ("out/../in", "out")] {
        assert_eq!(overlap(input, output), None);
    }
}

#[test]
fn many_files_are_listed_in_path_order_on_several_threads() {
    let names: Vec<_> = (0..2100).map(|index| format!("d/{index:04}")).collect();
    let directory = TestDirectory::create(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let paths = directory.list_files("d").unwrap().into_iter().map(|file| file.path);
    assert!(paths.eq(names.iter().map(|name| directory.path(name))));
}
