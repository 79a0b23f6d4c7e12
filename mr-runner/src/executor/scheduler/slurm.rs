//! Slurm inside an allocation: one job step for each worker, which stays for the whole run.

use std::env;
use std::ops::Range;
use std::process::Command;

use mr_core::Result;

use super::command::CommandScheduler;
use super::process::run_command;
use super::{Scheduler, WorkerExit};
use crate::executor::arguments::Secrets;
use crate::executor::script::WorkerScript;
use crate::runtime::context::Resources;

/// Higher IDs are those of the batch, extern and interactive steps, which hold no resources.
const MAX_REGULAR_STEP_ID: u32 = 0xffff_fff0;

pub fn is_in_allocation() -> bool {
    env::var_os("SLURM_JOB_ID").is_some()
}

pub fn get_allocated_node_count() -> Option<usize> {
    env::var("SLURM_JOB_NUM_NODES").ok()?.parse().ok().filter(|&nodes| nodes > 0)
}

/// Starts workers with `srun`.
pub struct StepScheduler {
    processes: CommandScheduler,
    options: Vec<String>,
    /// The number of nodes over which this scheduler spreads the workers, if Slurm does not.
    node_count: Option<usize>,
}

impl StepScheduler {
    pub fn new(resources: Resources, user_arguments: &[String], secrets: &Secrets) -> Result<Self> {
        run_command(Command::new("srun").arg("--version"))?;
        let node_count = get_allocated_node_count().unwrap_or(1);
        let mut options = ["--exact", "--chdir=/"].map(String::from).to_vec();
        // A step takes all generic resources of its node by default, which excludes other steps.
        if resources.workers > node_count
            && !has_option(user_arguments, &["--gres", "--gpus", "-G"])
        {
            options.push("--gres=none".into());
        }
        // The driver's own step may hold all resources of the allocation.
        let step_id = env::var("SLURM_STEP_ID").ok().and_then(|id| id.parse::<u32>().ok());
        let is_in_step = step_id.is_some_and(|id| id <= MAX_REGULAR_STEP_ID);
        if is_in_step {
            options.push("--overlap".into());
        }
        options.extend(build_options(resources, user_arguments));
        // Overlapping steps reserve nothing, so Slurm could put all on one node.
        let node_options = ["--nodelist", "-w", "--exclude", "-x", "--relative", "-r"];
        let spreads_workers = is_in_step && !has_option(user_arguments, &node_options);
        Ok(Self {
            processes: CommandScheduler::new(Vec::new(), secrets),
            options,
            node_count: spreads_workers.then_some(node_count),
        })
    }
}

impl Scheduler for StepScheduler {
    fn submit(&mut self, script: &WorkerScript, workers: Range<usize>) -> Result<String> {
        for worker in workers {
            let mut srun = Command::new("srun");
            // These describe the CPUs of the driver's own step.
            for name in list_variables(&["SLURM_CPU_BIND_"]) {
                srun.env_remove(name).env_remove("SLURM_CPU_BIND");
            }
            srun.args(self.node_count.map(|count| format!("--relative={}", worker % count)));
            // Through a shell, which exits with 127 if the script is missing.
            srun.args(&self.options).args(["/bin/sh", "-c", r#"exec "$0" "$1""#]).arg(&script.path);
            self.processes.start_worker(&mut srun, script, worker)?;
        }
        Ok("srun".into())
    }

    fn poll(&mut self) -> Result<Vec<WorkerExit>> {
        self.processes.poll()
    }

    fn cancel(&mut self, workers: &[usize]) {
        self.processes.cancel(workers);
    }

    fn release(&mut self, workers: &[usize]) {
        self.processes.release(workers);
    }

    fn keeps_workers(&self) -> bool {
        true
    }

    fn find_pending_reason(&self, script: &WorkerScript, worker: usize) -> Option<String> {
        self.processes.find_pending_reason(script, worker)
    }
}

/// Returns the resource options, followed by `user_arguments`, which override them.
pub fn build_options(resources: Resources, user_arguments: &[String]) -> Vec<String> {
    let mut options = ["--job-name=mr", "--nodes=1", "--ntasks=1"].map(String::from).to_vec();
    options.push(format!("--cpus-per-task={}", resources.threads));
    // Slurm rejects `--mem` together with `--mem-per-cpu` or `--mem-per-gpu`.
    if !has_option(user_arguments, &["--mem-per-"]) {
        options.push(format!("--mem={}M", resources.get_request_mib()));
    }
    [&options, user_arguments].concat()
}

/// Whether any of `arguments` starts with one of `prefixes`.
pub fn has_option(arguments: &[String], prefixes: &[&str]) -> bool {
    arguments.iter().any(|argument| prefixes.iter().any(|prefix| argument.starts_with(prefix)))
}

/// Returns the names of the environment variables that start with one of `prefixes`. They need no
/// quoting in a shell.
pub fn list_variables(prefixes: &[&str]) -> Vec<String> {
    let is_identifier =
        |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names
        .filter(|it| is_identifier(it) && prefixes.iter().any(|prefix| it.starts_with(prefix)))
        .collect()
}
