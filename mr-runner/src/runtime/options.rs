//! [`Options`]: the settings of a run, which the command line provides for every job.

use std::path::PathBuf;
use std::time::Duration;

use mr_core::format::ReadOptions;

use crate::memory::shared_pool::SharedMemoryPool;
use crate::report::progress::ProgressCallback;
use crate::sink::options::WriteOptions;
use crate::sys::cancellation::CancellationToken;

/// The settings of a run. By default, resources follow from the machine and the result is printed.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The executor of the tasks. On a cluster, `threads` and `memory` apply to each worker, and
    /// default to one thread with 1 GiB.
    pub executor: Executor,
    /// The number of concurrent workers on a cluster. By default 8, or the node count of a Slurm
    /// allocation.
    pub workers: Option<usize>,
    /// More options for `sbatch`, `srun` or `spark-submit`, or the command of [`Executor::Command`].
    pub executor_args: Vec<String>,
    /// Whether a straggler's tasks get no second attempt beside the first, as for tasks with side
    /// effects.
    pub no_speculation: bool,
    /// The time after which a worker whose tasks read nothing is cancelled, and its tasks run again.
    /// By default, a worker is cancelled only after 10 minutes without a heartbeat.
    pub worker_timeout: Option<Duration>,
    /// The number of concurrent tasks. By default, one for each core.
    pub threads: Option<usize>,
    /// The budget in bytes for all that the framework allocates. By default, half of the
    /// machine's memory, or of the cgroup's limit, or the default of `memory_pool`.
    pub memory: Option<u64>,
    /// The pool from which the run takes `memory`, and for which it waits if too little is free.
    pub memory_pool: Option<SharedMemoryPool>,
    /// The directories for scratch files, one for each disk, or one URL in an object store. By
    /// default, the output's parent.
    pub work_dirs: Vec<PathBuf>,
    /// The directory of the distributed cache on each machine, and of a worker's sorted runs.
    pub cache_dir: Option<PathBuf>,
    /// The exact number of reducers. By default it follows from the input's size.
    pub reducers: Option<usize>,
    /// The maximum input size of one map task, in bytes.
    pub split_size: Option<u64>,
    /// Whether spill files are compressed with LZ4.
    pub compress_spills: bool,
    /// Whether to reuse the finished tasks of an earlier run with the same output and the same
    /// `resume_key`. Without a key, this is a usage error.
    pub resume: bool,
    /// Identifies what the run computes. It must cover every parameter that the job's code uses,
    /// as the framework sees only the binary, the input files and these options. Without a key, a
    /// failed run keeps no work. [`main`](crate::cli::main) derives it from the command line.
    pub resume_key: Option<String>,
    /// Whether to print the plan instead of running it.
    pub explain: bool,
    /// Whether to suppress progress and the summary. [`run`](crate::run()) then writes nothing to
    /// standard error: bad records are in the report, and a panic's message is in the error.
    pub quiet: bool,
    /// The callback that receives progress events, also in a quiet run.
    pub on_progress: Option<ProgressCallback>,
    /// The token with which another thread can stop the run.
    pub cancellation: Option<CancellationToken>,

    /// How inputs are parsed and filtered.
    pub read: ReadOptions,
    /// The maximum number of bad records to skip before the run fails.
    pub max_bad_records: u64,

    /// The directory to create. An extension such as `.csv.gz` sets the format and compression
    /// that `write` leaves open. With `None` or `-`, the result goes to standard output.
    pub output: Option<PathBuf>,
    /// Whether an earlier job's output may be replaced.
    pub overwrite: bool,
    /// Whether the result is added to the table at `output`, which is created if it is missing.
    pub append: bool,
    /// Like `append`, but the result replaces each partition in which it has rows.
    pub overwrite_partitions: bool,
    /// The format and layout of the output.
    pub write: WriteOptions,
}

impl Options {
    /// Whether the result is added to the table at `output`.
    pub(crate) fn updates_table(&self) -> bool {
        self.append || self.overwrite_partitions
    }
}

/// How a run was started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Invocation {
    /// By `cli::execute`. The process and its arguments belong to the run.
    CommandLine,
    /// By `run`. The run must not change process-wide state or record the process's arguments.
    Embedded,
}

/// The executor of a run's tasks. All except `Local` need a filesystem or an object store that
/// the nodes share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Executor {
    /// Threads of this process
    #[default]
    Local,
    /// Slurm job arrays, or job steps inside an allocation
    Slurm,
    /// One Spark application
    Spark,
    /// Processes, each started through the command in --executor-args
    Command,
}
