//! A temporary directory in which to run `mr`.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod program;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// The working directory of one test. It is removed when dropped.
pub struct TestDirectory(TempDir);

impl TestDirectory {
    pub fn new() -> TestDirectory {
        TestDirectory(TempDir::new().unwrap())
    }

    /// A directory that holds these files.
    pub fn with(files: &[(&str, &str)]) -> TestDirectory {
        let directory = TestDirectory::new();
        files.iter().for_each(|(name, text)| directory.write(name, text));
        directory
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and creates its parent directories.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names in a directory, in order.
    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The `_report.json` of an output directory.
    pub fn report(&self, output: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(&format!("{output}/_report.json"))).unwrap()
    }

    /// Builds the command `mr` with these arguments. They are split at spaces, except between
    /// backticks: ``select a.csv --where `city = 'Oslo'` ``.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mr"));
        command.current_dir(self.0.path());
        for (index, segment) in arguments.split('`').enumerate() {
            match index % 2 {
                0 => command.args(segment.split_whitespace()),
                _ => command.arg(segment),
            };
        }
        command
    }

    /// Runs `mr`, which must succeed, and returns its standard output.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        String::from_utf8(self.run_bytes(arguments)).unwrap()
    }

    /// As [`TestDirectory::run`], for output that need not be text.
    #[track_caller]
    pub fn run_bytes(&self, arguments: &str) -> Vec<u8> {
        self.run_with_status(0, arguments).stdout
    }

    /// Runs `mr`, which must end with `status`, and returns its standard error.
    #[track_caller]
    pub fn stderr(&self, status: i32, arguments: &str) -> String {
        String::from_utf8_lossy(&self.run_with_status(status, arguments).stderr).into_owned()
    }

    /// Runs `mr`, which must fail with a message that contains each of `phrases`.
    #[track_caller]
    pub fn assert_fails(&self, arguments: &str, phrases: &[&str]) {
        assert_mentions(&self.stderr(1, arguments), phrases);
    }

    #[track_caller]
    fn run_with_status(&self, status: i32, arguments: &str) -> std::process::Output {
        let output = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "mr {arguments}\n{stderr}");
        output
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// The lines of `text` in order, for results whose order is unspecified.
pub fn sort_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// A path under the project's `testdata/`.
pub fn get_testdata_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata").join(name)
}
