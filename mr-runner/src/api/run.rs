//! [`Run`], the handle through which `main` lists inputs and starts jobs.

use std::path::{Path, PathBuf};

use mr_core::format::ReadOptions;
use mr_core::{Column, Error, Mapper, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::output_path;
use super::paths::IntoPaths;
use crate::driver::admission::admit_run;
use crate::driver::{Driver, columns, inputs, lifecycle};
use crate::operators::cache::files::{CachedFiles, cache_file};
use crate::operators::cache::table::{CachedTable, cache_table};
use crate::operators::write_result::write_result;
use crate::plan::input::Input;
use crate::report::model::Report;
use crate::runtime::options::{Invocation, Options};
use crate::storage::routing::create_storage;

/// Runs the jobs that `jobs` starts, and publishes their result if all succeed.
/// [`main`](crate::cli::main) adds a command line to this function.
///
/// `jobs` is run again from its start on `Options::resume` and in every worker process, with
/// finished steps skipped. It must therefore start the same jobs each time: see [`Run::remember`].
///
/// It leaves the allocator, the signal handlers and a custom panic hook as they are, and does not
/// record the process's arguments. Several runs may share a process, and an
/// [`Options::memory_pool`]. To stop one, set [`Options::cancellation`], and to resume it,
/// [`Options::resume_key`].
pub fn run(options: Options, jobs: impl FnOnce(&Run) -> Result) -> Result<Report> {
    run_as(Invocation::Embedded, options, jobs)
}

/// As [`run()`], and also returns the value of `jobs`. Under `Options::explain`, `jobs` does not get
/// past its first job, which is then a usage error.
pub fn run_with_value<T>(
    options: Options,
    jobs: impl FnOnce(&Run) -> Result<T>,
) -> Result<(T, Report)> {
    let mut value = None;
    let report = run(options, |run| jobs(run).map(|it| value = Some(it)))?;
    let explain_error = || Error::usage("under Options::explain, a run has no value: call `run`");
    Ok((value.ok_or_else(explain_error)?, report))
}

pub(crate) fn run_as(
    invocation: Invocation,
    options: Options,
    jobs: impl FnOnce(&Run) -> Result,
) -> Result<Report> {
    admit_run(output_path::resolve_paths(options)?, invocation, |options| {
        Run::execute_jobs(lifecycle::start_run(options, invocation, create_storage())?, jobs)
    })
}

/// The state that the jobs of one `main` share: options, memory budget, work directory and result.
pub struct Run {
    pub(super) driver: Driver,
}

impl Run {
    pub(crate) fn execute_jobs(
        driver: Driver,
        jobs: impl FnOnce(&Run) -> Result,
    ) -> Result<Report> {
        let _span = tracing::info_span!("run", is_worker = driver.is_worker()).entered();
        let run = Self { driver };
        lifecycle::execute_run(&run.driver, || jobs(&run))
    }

    /// Lists files, directories, globs, pipes and `-` as one input, to be read as
    /// `ReadOptions::filter`, `ReadOptions::format` and the other reading flags say. `paths` is one
    /// path, or [several](IntoPaths).
    pub fn input<Kind>(&self, paths: impl IntoPaths<Kind>) -> Result<Input> {
        self.input_with(paths, self.options().read.clone())
    }

    /// As [`input`](Self::input), but the reading flags do not apply: for a side table or a join's
    /// other side, whose columns and format are not those of the main input.
    ///
    /// ```
    /// use mr_runner::{Inputs, Run, testing::Test};
    ///
    /// let test = Test::new().file("year=2026/a.csv", "n\n1\n").file("year=2027/a.csv", "n\n2\n");
    /// let filter = "year = 2027".parse()?;
    /// let test = test.configure(|options| options.read.filter = filter);
    /// let outcome = test.run(|run: &Run, inputs: Inputs| {
    ///     #[derive(serde::Deserialize)]
    ///     struct Row {
    ///         n: u64,
    ///     }
    ///     let top = inputs.paths[0].ancestors().nth(2);
    ///     let some = run.input(top)?.read::<Row>()?;
    ///     let all = run.side_input(top)?.read::<Row>()?;
    ///     let sums = [some, all].map(|rows| rows.iter().map(|row| row.n).sum::<u64>());
    ///     run.write_result(["sum"], &sums)
    /// })?;
    /// assert_eq!(outcome.lines()?, ["2", "3"]);
    /// # Ok::<(), mr_runner::Error>(())
    /// ```
    pub fn side_input<Kind>(&self, paths: impl IntoPaths<Kind>) -> Result<Input> {
        self.input_with(paths, ReadOptions::default())
    }

    /// As [`input`](Self::input), with the options `read` instead of the reading flags.
    pub fn input_with<Kind>(
        &self,
        paths: impl IntoPaths<Kind>,
        read: ReadOptions,
    ) -> Result<Input> {
        inputs::list_input(&self.driver, &paths.into_paths(), read)
    }

    /// Makes all later jobs depend on files that they read without an [`Input`], such as a script.
    /// If one of them has changed, a resumed run repeats those jobs. Only the driver calls
    /// `list_paths`. Paths that are not regular files are ignored.
    pub fn depend_on_files(&self, list_paths: impl FnOnce() -> Vec<PathBuf>) -> Result {
        inputs::add_file_dependencies(&self.driver, list_paths)
    }

    /// Makes all later jobs depend on the environment variables, except those that identify a
    /// terminal, a login or a scheduler's allocation. If one has changed, a resumed run repeats
    /// those jobs. [`main`](crate::main) calls this before the job.
    pub fn depend_on_environment(&self) -> Result {
        self.driver.depend_on_environment()
    }

    /// The columns of an input's rows: those that [`Input::columns`] named, or else those of all
    /// its files, in order of first appearance. The latter takes a full scan of JSON Lines.
    pub fn columns(&self, input: &Input) -> Result<Vec<Column>> {
        columns::get_selected_columns(&self.driver, input)
    }

    /// The columns of all of an input's files, regardless of [`Input::columns`]. The names given
    /// there only serve to distinguish each file's header from the title lines above it.
    pub fn all_columns(&self, input: &Input) -> Result<Vec<Column>> {
        columns::get_all_columns(&self.driver, input)
    }

    /// Copies a small file or directory to every machine, under `name`, and maps it read-only.
    /// Mappers and reducers borrow the result. Later changes to the original do not affect it.
    #[doc(alias = "broadcast")]
    pub fn cache_file(&self, name: &str, path: impl AsRef<Path>) -> Result<CachedFiles<'_>> {
        cache_file(&self.driver, name, path.as_ref())
    }

    /// Builds a hash table of the keys and values that `mapper` emits for `input`, and copies it to
    /// every machine. Mappers and reducers borrow the result. A key may have many values.
    #[doc(alias = "broadcast")]
    pub fn cache_table<M: for<'a> Mapper<Value<'a>: Deserialize<'a>>>(
        &self,
        name: &str,
        input: Input,
        mapper: M,
    ) -> Result<CachedTable<'_, M>> {
        cache_table(&self.driver, name, input, mapper)
    }

    /// Makes `rows` the run's result, as CSV unless `WriteOptions::format` names another format.
    pub fn write_result<T: Serialize + Sync>(
        &self,
        columns: impl IntoIterator<Item = impl Into<Column>>,
        rows: &[T],
    ) -> Result {
        write_result(&self.driver, None, columns, rows)
    }

    /// Makes `rows` another result of the run, as [`Job::run_to`](crate::Job::run_to) does. It is
    /// CSV unless the extension of `output` names another format.
    pub fn write_result_to<T: Serialize + Sync>(
        &self,
        output: impl AsRef<Path>,
        columns: impl IntoIterator<Item = impl Into<Column>>,
        rows: &[T],
    ) -> Result {
        let destination = output_path::open_destination(&self.driver, output.as_ref())?;
        write_result(&self.driver, Some(destination), columns, rows)
    }

    /// Calls `decide` once per run, and returns the stored value when `main` is replayed. Use it
    /// for every nondeterministic value that affects a job: the clock, the environment, a file that
    /// `main` reads itself. `decide` must not start jobs.
    #[doc(alias = "memoize")]
    pub fn remember<T>(&self, decide: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        self.driver.remember(decide)
    }

    /// Whether this process is a worker, which replays `main` to run some tasks of one job. Only
    /// the driver should perform the side effects of `main`, such as printing.
    pub fn is_worker(&self) -> bool {
        self.driver.is_worker()
    }

    /// The options that the run was started with.
    pub fn options(&self) -> &Options {
        self.driver.context.options()
    }

    /// The number of tasks that can run concurrently, on all machines together.
    #[doc(alias = "parallelism")]
    pub fn workers(&self) -> usize {
        self.driver.context.get_parallelism()
    }

    /// The bytes of the memory budget that are not [held](Self::hold_memory).
    pub fn free_memory(&self) -> u64 {
        self.driver.context.pool.get_unreserved_bytes()
    }

    /// Counts `bytes` that `main` has allocated, such as for a lookup table, against the budget of
    /// all later jobs.
    #[doc(alias = "reserve_memory")]
    pub fn hold_memory(&self, bytes: u64) {
        self.driver.context.pool.reserve(bytes).leak();
    }

    /// Adds `value` to the `notes` of `_report.json`, under `name`.
    pub fn note(&self, name: &str, value: &impl Serialize) -> Result {
        self.driver.report.add_note(name, value)
    }

    /// Prints `text` as a line of the plan if `Options::explain` is set.
    pub fn explain(&self, text: &str) {
        self.driver.explainer.print_line(text);
    }
}
