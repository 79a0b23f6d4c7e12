//! A scheduler that starts each worker through a command, which blocks until the worker exits.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use mr_core::Result;

use super::process::{BackgroundProcess, read_log_tail};
use super::{Scheduler, WorkerExit};
use crate::executor::arguments::Secrets;
use crate::executor::script::WorkerScript;

/// How long a command has to exit, before its worker's files are removed.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct CommandScheduler {
    /// The arguments before `worker N`. If there are none, workers are local processes.
    prefix: Vec<String>,
    secrets: Secrets,
    /// The command of each worker, and the path of its log.
    processes: BTreeMap<usize, (BackgroundProcess, PathBuf)>,
}

impl CommandScheduler {
    pub fn new(prefix: Vec<String>, secrets: &Secrets) -> Self {
        Self { prefix, secrets: secrets.clone(), processes: BTreeMap::new() }
    }

    /// Starts `command`, whose last argument is `script`, with the index `worker` after that.
    pub fn start_worker(
        &mut self,
        command: &mut Command,
        script: &WorkerScript,
        worker: usize,
    ) -> Result {
        let log = script.get_launch_log_path(worker);
        let process =
            BackgroundProcess::start(command.arg(worker.to_string()), &self.secrets, &log)?;
        self.processes.insert(worker, (process, log));
        Ok(())
    }

    fn take_processes(&mut self, workers: &[usize]) -> Vec<BackgroundProcess> {
        workers.iter().filter_map(|worker| Some(self.processes.remove(worker)?.0)).collect()
    }
}

impl Scheduler for CommandScheduler {
    fn submit(&mut self, script: &WorkerScript, workers: Range<usize>) -> Result<String> {
        for worker in workers {
            let words = self.prefix.iter().map(OsStr::new).chain([script.path.as_os_str()]);
            let words = Vec::from_iter(words);
            let mut command = Command::new(words[0]);
            command.args(&words[1..]);
            self.start_worker(&mut command, script, worker)?;
        }
        Ok(self.prefix.first().map_or("local processes", String::as_str).to_owned())
    }

    fn poll(&mut self) -> Result<Vec<WorkerExit>> {
        let mut exits = Vec::new();
        for (&worker, (process, log)) in &mut self.processes {
            if let Some(status) = process.try_wait()? {
                let reason = format!("{status}{}", read_log_tail(log));
                exits.push(WorkerExit { worker, status: status.code(), reason });
            }
        }
        exits.iter().for_each(|exit| drop(self.processes.remove(&exit.worker)));
        Ok(exits)
    }

    fn cancel(&mut self, workers: &[usize]) {
        let mut processes = self.take_processes(workers);
        processes.iter_mut().for_each(BackgroundProcess::stop);
        wait_for_exits(processes);
    }

    fn release(&mut self, workers: &[usize]) {
        wait_for_exits(self.take_processes(workers));
    }

    fn find_pending_reason(&self, script: &WorkerScript, worker: usize) -> Option<String> {
        let tail = read_log_tail(&script.get_launch_log_path(worker));
        Some(tail.lines().last()?.trim().to_owned())
    }
}

/// Waits up to [`STOP_TIMEOUT`] for `processes`, and terminates those that remain.
fn wait_for_exits(processes: Vec<BackgroundProcess>) {
    let deadline = Instant::now() + STOP_TIMEOUT;
    processes.into_iter().for_each(|mut process| process.wait_until(deadline));
}
