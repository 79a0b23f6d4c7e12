//! A small job with several tasks in each phase, for the tests of embedding.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use mr_runner::{
    Emit, Input, Job, Mapper, Options, Output, Reducer, Report, Result, Values, run, words,
};
use tempfile::TempDir;

pub const MAP_TASK_COUNT: usize = 8;
const LINE: &str = "a b a c\n";

pub struct WordCountFixture {
    pub directory: TempDir,
    pub input_path: PathBuf,
}

impl WordCountFixture {
    pub fn create() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let input_path = directory.path().join("in.txt");
        fs::write(&input_path, LINE.repeat(MAP_TASK_COUNT))?;
        Ok(Self { directory, input_path })
    }

    pub fn build_options(&self) -> Options {
        let (threads, reducers, split_size) = (Some(2), Some(3), Some(LINE.len() as u64));
        Options { threads, reducers, split_size, ..crate::build_options(self.directory.path()) }
    }

    pub fn run(&self, options: Options) -> Result<Report> {
        run(options, |run| count_words(run.input(&self.input_path)?).run(run).map(drop))
    }

    #[track_caller]
    pub fn assert_output_is_complete(&self) {
        let output = crate::read_output(self.directory.path()).unwrap();
        let mut lines = Vec::from_iter(output.lines());
        lines.sort_unstable();
        assert_eq!(lines, ["a\t16", "b\t8", "c\t8"]);
    }

    /// Returns the sorted names in the directory, including those of work directories.
    pub fn list_files(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.sort();
        Ok(names)
    }
}

pub fn count_words(input: Input) -> Job<'static, WordCount> {
    Job::new(WordCount).map(input, WordCount)
}

#[derive(Clone)]
pub struct WordCount;

impl Mapper for WordCount {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        words(line).try_for_each(|word| out.emit(word, 1))
    }
}

impl Reducer for WordCount {
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn reduce(&mut self, word: &str, counts: Values<Self>, out: &mut Output) -> Result {
        out.write(&(word, counts.sum::<u64>()))
    }
}

/// Polls `condition`, and panics if it does not hold within a minute.
#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timeout");
        std::thread::sleep(Duration::from_millis(2));
    }
}
