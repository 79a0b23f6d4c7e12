//! Spark: one application for the whole run, and one Spark job for each worker.
//!
//! The application is `spark_app.py`. It and the driver communicate through a directory:
//!
//! ```text
//! N.request   the path of the script for worker N, then NUL and that of the binary if Spark
//!             ships both; removed to cancel it
//! N.ended     the application's response: [the exit status or null, the exit reason,
//!             the end of the script's output]
//! ```

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use mr_core::{Error, IoContext, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tempfile::{NamedTempFile, TempDir};

use super::process::{BackgroundProcess, format_log_tail, read_log_tail, read_matching_log_tail};
use super::{Scheduler, WorkerExit};
use crate::executor::arguments::Secrets;
use crate::executor::script::WorkerScript;
use crate::runtime::context::Resources;
use crate::storage::local::{LOCAL, create_temporary_directory};
use crate::storage::{PutMode, metadata_file};

/// How long the application has to shut down cleanly.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
/// Spark's minimum memory overhead per executor.
const MIN_OVERHEAD_MIB: u64 = 384;

pub struct SparkScheduler {
    process: BackgroundProcess,
    log: PathBuf,
    queue: TempDir,
    has_submitted: bool,
    _source: NamedTempFile,
}

impl SparkScheduler {
    pub fn start(
        resources: Resources,
        user_arguments: &[String],
        secrets: &Secrets,
        directory: &Path,
    ) -> Result<Self> {
        // Spark parses the application's path as a URI, and Java decodes its arguments. The script
        // therefore has a plain name, and the queue's path is percent-encoded.
        let mut source = tempfile::Builder::new().prefix("mr-").suffix(".py").tempfile()?;
        source.write_all(include_bytes!("spark_app.py")).io_context("write", source.path())?;
        let queue = create_temporary_directory(directory, "spark-")?;
        let escaped = percent_encode(queue.path().as_os_str().as_bytes(), NON_ALPHANUMERIC);

        let mut submit = Command::new("spark-submit");
        submit.args(["--name", "mr"]);
        for (name, value) in [
            ("task.cpus", resources.threads.to_string()),
            ("executor.cores", resources.threads.to_string()),
            // YARN and Kubernetes read the first limit, and a standalone master the second.
            ("executor.instances", resources.workers.to_string()),
            ("cores.max", (resources.workers * resources.threads).to_string()),
            (
                "executor.memoryOverhead",
                format!("{}m", resources.get_request_mib() + MIN_OVERHEAD_MIB),
            ),
        ] {
            submit.arg("--conf").arg(format!("spark.{name}={value}"));
        }
        // The user's options come last, and override these.
        submit.args(user_arguments).arg(source.path()).arg(escaped.to_string());
        let log = directory.join("spark.log");
        let process = BackgroundProcess::start(&mut submit, secrets, &log)?;
        Ok(Self { process, log, queue, has_submitted: false, _source: source })
    }

    fn get_request_path(&self, worker: usize) -> PathBuf {
        self.queue.path().join(format!("{worker}.request"))
    }
}

impl Scheduler for SparkScheduler {
    fn submit(&mut self, script: &WorkerScript, workers: Range<usize>) -> Result<String> {
        for path in workers.map(|worker| self.get_request_path(worker)) {
            let paths = [&script.path].into_iter().chain(&script.shippable_binary);
            let text = Vec::from_iter(paths.map(|path| path.as_os_str().as_bytes())).join(&0);
            let result = LOCAL.put(&path, PutMode::Overwrite, &|out| out.write_all(&text));
            result.io_context("write", &path)?;
        }
        Ok(match std::mem::replace(&mut self.has_submitted, true) {
            false => format!("Spark, whose log is {}", self.log.display()),
            true => "Spark".to_owned(),
        })
    }

    fn poll(&mut self) -> Result<Vec<WorkerExit>> {
        if let Some(status) = self.process.try_wait()? {
            // The cause may precede a long stack trace or usage text.
            let causes = read_matching_log_tail(&self.log, &["Error:", " ERROR ", "Exception"]);
            let reason = if causes.is_empty() { read_log_tail(&self.log) } else { causes };
            return Err(Error::new(format!("spark-submit ended with {status}{reason}")));
        }
        let mut exits = Vec::new();
        for path in LOCAL.list_directory(self.queue.path())? {
            let index = path.file_name().and_then(|it| it.to_str()?.strip_suffix(".ended"));
            let Some(worker) = index.and_then(|it| it.parse().ok()) else { continue };
            let (status, mut reason, output): (_, String, String) =
                metadata_file::read(LOCAL, &path)?;
            reason += &format_log_tail(&output, &[""]);
            LOCAL.remove_if_exists(&path)?;
            self.cancel(&[worker]);
            exits.push(WorkerExit { worker, status, reason });
        }
        Ok(exits)
    }

    fn cancel(&mut self, workers: &[usize]) {
        workers.iter().for_each(|&worker| drop(fs::remove_file(self.get_request_path(worker))));
    }

    /// The requests remain until their responses arrive, so that Spark records a success.
    fn release(&mut self, _workers: &[usize]) {}
}

impl Drop for SparkScheduler {
    fn drop(&mut self) {
        // The application exits when its queue is deleted. One that ran no worker is just
        // terminated.
        if LOCAL.remove_if_exists(self.queue.path()).is_ok() && self.has_submitted {
            self.process.wait_until(Instant::now() + STOP_TIMEOUT);
        }
    }
}
