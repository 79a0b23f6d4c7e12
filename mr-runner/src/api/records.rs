//! Inputs whose records are not lines: whole files, text of several lines, and rows in memory.

use mr_core::Result;
use mr_core::format::{ReadOptions, RecordStart};
use serde::Serialize;

use super::paths::IntoPaths;
use super::run::Run;
use crate::operators::memory_input::create_memory_input;
use crate::plan::input::Input;

impl Run {
    /// As [`input`](Self::input), but each file is one record with the columns `path` and
    /// `contents`. A mapper that takes `&str` or `&[u8]` gets the contents.
    ///
    /// The format is `files`, which decompresses a file such as `a.txt.gz`, unless the run's
    /// `ReadOptions::format` is `raw-files`, which does not.
    ///
    /// ```
    /// # use mr_runner::{Inputs, Run, testing::Test};
    /// #[derive(serde::Deserialize)]
    /// struct Document {
    ///     path: std::path::PathBuf,
    ///     contents: Vec<u8>,
    /// }
    ///
    /// Test::new().file("a.txt", "one\ntwo\n").run(|run: &Run, inputs: Inputs| {
    ///     let documents = run.input_files(inputs.paths)?.read::<Document>()?;
    ///     assert!(documents[0].path.ends_with("a.txt") && documents[0].contents == b"one\ntwo\n");
    /// #   run.write_result(["n"], &[0])
    /// })?;
    /// # Ok::<(), mr_runner::Error>(())
    /// ```
    #[doc(alias = "whole_files")]
    pub fn input_files<Kind>(&self, paths: impl IntoPaths<Kind>) -> Result<Input> {
        let mut read = self.options().read.clone();
        if !read.reads_whole_files() {
            read.format = Some("files".into());
        }
        self.input_with(paths, read)
    }

    /// Creates an input of `rows`, with the columns that [`Output::write`](crate::Output::write)
    /// gives them. The reading flags do not apply.
    ///
    /// The rows are streamed to the work directory, and only the driver iterates over them. If they
    /// or their order have changed, a resumed run repeats the later jobs.
    ///
    /// ```
    /// # use mr_runner::{Inputs, Run, testing::Test};
    /// Test::new().run(|run: &Run, _: Inputs| {
    ///     let squares = run.input_from_rows((1..4).map(|n| (n, n * n)))?;
    ///     assert_eq!(squares.read::<(u32, u32)>()?, [(1, 1), (2, 4), (3, 9)]);
    /// #   run.write_result(["n"], &[0])
    /// })?;
    /// # Ok::<(), mr_runner::Error>(())
    /// ```
    #[doc(alias = "parallelize")]
    pub fn input_from_rows(&self, rows: impl IntoIterator<Item: Serialize>) -> Result<Input> {
        create_memory_input(&self.driver, rows)
    }
}

impl Input {
    /// Reads text as records that end at `delimiter`, such as `"\n\n"`, instead of as lines. It
    /// sets [`ReadOptions::record_delimiter`].
    pub fn record_delimiter(self, delimiter: impl Into<String>) -> Self {
        self.configure(|options| {
            (options.record_delimiter, options.record_start) = (Some(delimiter.into()), None);
        })
    }

    /// Reads text as records of several lines. One starts at the first line of each file, and at
    /// each line for which `is_first_line` is true. See [`RecordStart::new`].
    ///
    /// ```
    /// # use mr_runner::{Inputs, Run, testing::Test};
    /// Test::new().file("genes.fasta", ">a\nAC\nGT\n>b\nTT\n").run(|run: &Run, inputs: Inputs| {
    ///     let genes = run.input(inputs.paths)?.record_start(|line| line.starts_with(b">"));
    ///     assert_eq!(genes.read::<String>()?, [">a\nAC\nGT", ">b\nTT"]);
    /// #   run.write_result(["n"], &[0])
    /// })?;
    /// # Ok::<(), mr_runner::Error>(())
    /// ```
    pub fn record_start(
        self,
        is_first_line: impl Fn(&[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        let record_start = RecordStart::new("the job's predicate", is_first_line);
        self.configure(|options| {
            (options.record_delimiter, options.record_start) = (None, Some(record_start));
        })
    }

    /// Returns the reading options.
    pub fn read_options(&self) -> &ReadOptions {
        &self.options
    }

    /// Returns the number of files.
    pub fn file_count(&self) -> usize {
        self.files.len()
    }
}
