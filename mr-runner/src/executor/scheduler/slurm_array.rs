//! Slurm outside an allocation: a job array with one element for each worker.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use mr_core::{Error, Result};

use super::process::run_command;
use super::slurm::{build_options, has_option, list_variables};
use super::{Scheduler, WorkerExit};
use crate::executor::arguments::Secrets;
use crate::executor::script::{WorkerScript, quote_word};
use crate::runtime::context::Resources;
use crate::storage::path_prefix::generate_unique_name;
use crate::sys::watchdog::Watchdog;
use crate::sys::{cancellation, signals};

/// Slurm's default `MaxArraySize`, used if `scontrol` does not report it.
const DEFAULT_MAX_ARRAY_SIZE: usize = 1001;
/// The interval between requests to the controller doubles from the minimum to the maximum.
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// How long `sbatch` or `squeue` may keep failing before the run fails.
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the exiting workers of the previous phase may count against `MaxSubmitJobs`.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(60);
/// Parts of the messages after which the controller may have accepted the request.
const LOST_REPLY_ERRORS: [&str; 4] =
    ["timed out", "Zero Bytes were transmitted", "receive failure", "Connection reset"];
/// The prefixes of variables that would filter `squeue` and `scancel`, or make `sbatch` block.
const IGNORED_VARIABLES: [&str; 3] = ["SQUEUE_", "SCANCEL_", "SBATCH_WAIT"];
const SQUEUE_FORMAT: &str =
    "--Format=ArrayJobID:|,ArrayTaskID:|,State:|,exit_code:|,NodeList:|,Reason:";
/// Prints the IDs of this user's arrays that have `$1` in their name or comment.
const FIND_TAGGED_ARRAYS: &str = r#"jobs=$(squeue --noheader --all --me --format='%F %j %k') &&
    printf '%s\n' "$jobs" | grep -F -e "$1" | cut -d ' ' -f 1 | sort -u"#;
const FINAL_STATES: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

/// Starts workers with `sbatch`.
pub struct ArrayScheduler {
    options: Vec<String>,
    max_array_len: usize,
    secrets: Secrets,
    arrays: Vec<JobArray>,
    /// Cancel the arrays that the controller may have accepted without a reply.
    unconfirmed_arrays: Vec<Watchdog>,
    pending_reasons: HashMap<usize, String>,
    poll_interval: Duration,
    polled_at: Instant,
    last_response_at: Instant,
}

struct JobArray {
    id: String,
    /// The worker of element 0.
    first_worker: usize,
    /// The workers that have not exited.
    workers: BTreeSet<usize>,
    watchdog: Watchdog,
}

/// A line of `squeue`.
#[derive(Debug, PartialEq)]
struct ElementStatus<'s> {
    state: &'s str,
    exit_status: Option<i32>,
    node: &'s str,
    reason: &'s str,
}

impl ArrayScheduler {
    pub fn new(resources: Resources, user_arguments: &[String], secrets: &Secrets) -> Result<Self> {
        // No requeueing, which takes minutes: the driver replaces a failed node's worker.
        let fixed_options = ["--parsable", "--no-requeue", "--chdir=/", "--output=/dev/null"];
        let mut options =
            [fixed_options.map(String::from).to_vec(), build_options(resources, user_arguments)]
                .concat();
        // Workers exit only when the driver tells them to, so it must not wait for them.
        options.retain(|option| option != "--wait" && option != "-W");
        let mut sbatch = create_command("sbatch");
        match run_command(sbatch.args(&options).args(["--test-only", "--wrap=true"])) {
            Err(error) if !is_lost_reply(&error) => return Err(error),
            _ => {}
        }
        let config =
            run_command(Command::new("scontrol").args(["show", "config"])).unwrap_or_default();
        Ok(Self {
            options,
            max_array_len: parse_array_limit(&config),
            secrets: secrets.clone(),
            arrays: Vec::new(),
            unconfirmed_arrays: Vec::new(),
            pending_reasons: HashMap::new(),
            poll_interval: MIN_POLL_INTERVAL,
            polled_at: Instant::now(),
            last_response_at: Instant::now(),
        })
    }

    /// Runs `sbatch`, whose array has `tag`, and returns the array's ID. After a lost reply, it looks
    /// for the array before it submits again.
    fn run_sbatch(&mut self, sbatch: &mut Command, tag: &str, is_first: bool) -> Result<String> {
        let cancel = format!("for id in $({FIND_TAGGED_ARRAYS}); do scancel \"$id\"; done");
        let mut watchdog = Some(spawn_watchdog(&cancel, tag)?);
        let (started_at, mut delay) = (Instant::now(), MIN_POLL_INTERVAL);
        let mut response = run_command(sbatch);
        while let Err(error) = &response {
            if is_lost_reply(error) {
                self.unconfirmed_arrays.extend(watchdog.take());
            }
            let follows_phase = !is_first && self.arrays.is_empty();
            let timeout = match error.to_string() {
                text if text.contains("MaxSubmitJob") && follows_phase => COMPLETION_TIMEOUT,
                text if text.contains("Unable to contact") || is_lost_reply(error) => {
                    CONTROLLER_TIMEOUT
                }
                _ => break,
            };
            if started_at.elapsed() > timeout {
                break;
            }
            tracing::warn!("sbatch failed, and is tried again");
            sleep_unless_interrupted(delay)?;
            delay = MAX_POLL_INTERVAL.min(2 * delay);
            let mut find_array = create_command("/bin/sh");
            match run_command(find_array.args(["-c", FIND_TAGGED_ARRAYS, "sh", tag])) {
                Ok(ids) if ids.trim().is_empty() => response = run_command(sbatch),
                Ok(ids) => response = Ok(ids),
                Err(_) => {}
            }
        }
        let id = response.and_then(|response| {
            let id = response.lines().last().and_then(|line| line.split(';').next());
            id.filter(|id| id.parse::<u64>().is_ok()).map(str::to_owned).ok_or_else(|| {
                Error::new(format!("expected a job ID from sbatch, found {response:?}"))
            })
        })?;
        watchdog.iter_mut().for_each(Watchdog::disarm);
        Ok(id)
    }
}

impl Scheduler for ArrayScheduler {
    fn submit(&mut self, script: &WorkerScript, workers: Range<usize>) -> Result<String> {
        let mut wrap = [b"--wrap=exec ", &*quote_word(&script.path)?].concat();
        wrap.extend(format!(" $((SLURM_ARRAY_TASK_ID + {}))", workers.start).bytes());
        let tag = generate_unique_name("mr-");
        let mut sbatch = create_command("sbatch");
        self.secrets.export(&mut sbatch);
        // The tag goes in a field that the user has not set. `options` starts with a default name.
        let is_name_option =
            |option: &&String| option.starts_with("--job-name") || option.starts_with("-J");
        let has_user_name = self.options.iter().filter(is_name_option).count() > 1;
        sbatch.args(&self.options);
        if !has_option(&self.options, &["--comment"]) {
            sbatch.arg(format!("--comment={tag}"));
        } else if !has_user_name {
            sbatch.arg(format!("--job-name={tag}"));
        }
        sbatch.arg(format!("--array=0-{}", workers.len() - 1)).arg(OsStr::from_bytes(&wrap));
        let id = self.run_sbatch(&mut sbatch, &tag, workers.start == 0)?;
        let (name, watchdog) = (format!("Slurm job {id}"), spawn_watchdog(r#"scancel "$1""#, &id)?);
        if self.arrays.is_empty() {
            (self.polled_at, self.last_response_at) = (Instant::now(), Instant::now());
        }
        self.arrays.push(JobArray {
            id,
            first_worker: workers.start,
            workers: workers.collect(),
            watchdog,
        });
        self.expedite_poll();
        Ok(name)
    }

    fn poll(&mut self) -> Result<Vec<WorkerExit>> {
        if self.arrays.is_empty() || self.polled_at.elapsed() < self.poll_interval {
            return Ok(Vec::new());
        }
        let ids = Vec::from_iter(self.arrays.iter().map(|array| array.id.as_str())).join(",");
        let options =
            ["--noheader", "--array", "--all", "--states=all", "--jobs", &ids, SQUEUE_FORMAT];
        let response = run_command(create_command("squeue").args(options));
        self.polled_at = Instant::now();
        self.poll_interval = MAX_POLL_INTERVAL.min(2 * self.poll_interval);
        let listing = match response {
            Ok(listing) => listing,
            // Slurm purges a job's record some minutes after it ends.
            Err(error) if error.to_string().contains("Invalid job id") => String::new(),
            Err(_) if self.last_response_at.elapsed() < CONTROLLER_TIMEOUT => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };
        self.last_response_at = Instant::now();
        self.pending_reasons.clear();
        let (elements, mut exits) = (parse_listing(&listing), Vec::new());
        for JobArray { id, first_worker, workers, .. } in &self.arrays {
            for &worker in workers {
                match elements.get(&(id.as_str(), worker - first_worker)) {
                    None => {
                        exits.push(WorkerExit {
                            worker,
                            status: None,
                            reason: "no entry in squeue".into(),
                        });
                    }
                    Some(ElementStatus { state, exit_status, node, .. })
                        if FINAL_STATES.contains(state) =>
                    {
                        let reason = format!("the state {state} on {node}");
                        exits.push(WorkerExit { worker, status: *exit_status, reason });
                    }
                    Some(ElementStatus { state: "PENDING", reason, .. }) if *reason != "None" => {
                        self.pending_reasons
                            .insert(worker, format!("Slurm job {id} is pending ({reason})"));
                    }
                    Some(_) => {}
                }
            }
        }
        self.release(&Vec::from_iter(exits.iter().map(|exit| exit.worker)));
        Ok(exits)
    }

    fn cancel(&mut self, workers: &[usize]) {
        let mut elements = Vec::new();
        for array in &self.arrays {
            let own_workers = workers.iter().filter(|worker| array.workers.contains(worker));
            let indices =
                Vec::from_iter(own_workers.map(|it| (it - array.first_worker).to_string()));
            if !indices.is_empty() {
                elements.push(format!("{}_[{}]", array.id, indices.join(",")));
            }
        }
        // After a failure, the array's watchdog tries again at the end of the run.
        if !elements.is_empty() && run_command(create_command("scancel").args(elements)).is_ok() {
            self.release(workers);
        }
    }

    fn release(&mut self, workers: &[usize]) {
        self.arrays.retain_mut(|array| {
            workers.iter().for_each(|worker| _ = array.workers.remove(worker));
            if array.workers.is_empty() {
                array.watchdog.disarm();
            }
            !array.workers.is_empty()
        });
    }

    fn max_submission_len(&self) -> usize {
        self.max_array_len
    }

    fn expedite_poll(&mut self) {
        self.poll_interval = MIN_POLL_INTERVAL;
    }

    fn find_pending_reason(&self, _: &WorkerScript, worker: usize) -> Option<String> {
        self.pending_reasons.get(&worker).cloned()
    }
}

/// Returns a command without the [`IGNORED_VARIABLES`].
fn create_command(program: &str) -> Command {
    let mut command = Command::new(program);
    list_variables(&IGNORED_VARIABLES).iter().for_each(|name| _ = command.env_remove(name));
    command
}

/// Starts a watchdog whose `command` runs without the [`IGNORED_VARIABLES`].
fn spawn_watchdog(command: &str, argument: &str) -> Result<Watchdog> {
    let names = list_variables(&IGNORED_VARIABLES).join(" ");
    Ok(Watchdog::spawn(&format!("unset {names}; {command}"), &[argument])?)
}

fn is_lost_reply(error: &Error) -> bool {
    let text = error.to_string();
    LOST_REPLY_ERRORS.iter().any(|part| text.contains(part))
}

fn sleep_unless_interrupted(duration: Duration) -> Result {
    let deadline = Instant::now() + duration;
    while Instant::now() < deadline {
        thread::sleep(cancellation::POLL_INTERVAL);
        signals::check()?;
    }
    Ok(())
}

/// Parses the output of `squeue` in [`SQUEUE_FORMAT`]. The keys are an array's ID and an index.
fn parse_listing(listing: &str) -> HashMap<(&str, usize), ElementStatus<'_>> {
    let elements = listing.lines().filter_map(|line| {
        let fields: Vec<_> = line.splitn(6, '|').map(str::trim).collect();
        let [id, index, state, exit_code, node, reason] = fields[..] else { return None };
        // Slurm prints the status of wait(2), and since 23.02 `STATUS:SIGNAL`.
        let exit_status = match exit_code.split_once(':') {
            Some((status, _)) => status.parse().ok(),
            None => exit_code.parse::<i32>().ok().map(|status| status >> 8),
        };
        Some(((id, index.parse().ok()?), ElementStatus { state, exit_status, node, reason }))
    });
    elements.collect()
}

/// Returns the maximum array size from the output of `scontrol show config`.
fn parse_array_limit(config: &str) -> usize {
    let parse_setting = |name: &str| {
        let rest = config.split_once(name)?.1.trim_start_matches([' ', '=']);
        rest.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
    };
    let size = parse_setting("MaxArraySize").unwrap_or(DEFAULT_MAX_ARRAY_SIZE);
    size.min(parse_setting("max_array_tasks").unwrap_or(size)).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn array_limit_is_the_minimum_of_both_settings() {
        assert_eq!(parse_array_limit("MaxArraySize            = 40\nMaxJobCount = 9\n"), 40);
        assert_eq!(
            parse_array_limit("MaxArraySize = 40\nSchedulerParameters = a,max_array_tasks=7,b"),
            7
        );
        assert_eq!(parse_array_limit(""), 1001);
    }

    #[test]
    fn both_forms_of_an_exit_code_are_parsed() {
        for (exit_code, exit_status) in [("32512", 127), ("127:0", 127), ("0:9", 0), ("9", 0)] {
            let listing = format!("7|1|FAILED|{exit_code}|n2|NonZeroExitCode\nwarning\n");
            let (exit_status, reason) = (Some(exit_status), "NonZeroExitCode");
            let expected = ElementStatus { state: "FAILED", exit_status, node: "n2", reason };
            assert_eq!(parse_listing(&listing), HashMap::from([(("7", 1), expected)]));
        }
    }
}
