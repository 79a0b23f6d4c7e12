//! The workers of a run: submits them, watches their heartbeats, and stops them.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use mr_core::{Error, Result, Setting, message};

use super::heartbeat::HEARTBEAT_INTERVAL;
use super::mailbox::{Assignment, Heartbeat, Mailbox, MessageBody, WorkerMessage};
use super::scheduler::process::read_log_tail;
use super::scheduler::{Scheduler, WorkerExit};
use super::script::{EXIT_UNREACHABLE, WorkerScript};
use super::speculation::{Inactivity, UNRESPONSIVE_TIMEOUT};
use crate::report::secrets::Redactor;
use crate::storage::MAX_REQUEST_THREADS;
use crate::sys::signals;
use crate::sys::threads::map_in_parallel;

/// Maximum number of failed attempts at one task, and of failed starts for each worker.
pub const MAX_ATTEMPTS: usize = 4;
pub const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long a worker has to end an assignment that has no pending task, or to exit.
pub const WORKER_EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// After this time without a heartbeat, the scheduler is asked whether the worker has exited.
const OVERDUE_HEARTBEAT_AGE: Duration = Duration::from_secs(3);
/// A shell's exit statuses for a command that cannot be executed, and one that does not exist.
const EXIT_COMMAND_ERRORS: [i32; 2] = [126, 127];

/// A worker that has been submitted, and has not exited or been stopped.
#[derive(Default)]
struct WorkerState {
    /// `None` while the worker is pending in the scheduler's queue.
    host: Option<String>,
    /// The time of the first heartbeat.
    started_at: Option<Duration>,
    /// The time of the latest heartbeat, or else of the submission.
    heartbeat_at: Duration,
    progress_at: Duration,
    assignment_id: Option<usize>,
    is_overdue: bool,
}

/// A worker that exited or timed out during an assignment.
pub struct WorkerLoss {
    pub assignment_id: usize,
    pub reason: String,
}

/// Dropping the pool stops all workers.
pub struct WorkerPool {
    scheduler: Box<dyn Scheduler>,
    pub mailbox: Mailbox,
    script: WorkerScript,
    redactor: Redactor,
    pub max_worker_count: usize,
    worker_timeout: Option<Duration>,
    workers: BTreeMap<usize, WorkerState>,
    /// Idle workers that were told to exit, and whose exit has not been seen.
    exiting_workers: Vec<usize>,
    /// The heartbeats in the latest listing of the inbox.
    heartbeats: HashSet<Heartbeat>,
    next_worker: usize,
    next_assignment_id: usize,
    /// The time spent polling. It does not advance while the driver is suspended or busy, when it
    /// could not see heartbeats.
    pub now: Duration,
    polled_at: Instant,
    /// The number of workers that were lost before they could take an assignment, since the last commit.
    failed_start_count: usize,
    last_start_failure: String,
    next_submission_at: Duration,
    /// The time and the result of the latest query of why workers are pending.
    pending_reason: (Duration, Option<String>),
}

impl WorkerPool {
    pub fn new(
        scheduler: Box<dyn Scheduler>,
        (mailbox, script): (Mailbox, WorkerScript),
        redactor: Redactor,
        max_worker_count: usize,
        worker_timeout: Option<Duration>,
    ) -> Self {
        Self {
            scheduler,
            mailbox,
            script,
            redactor,
            max_worker_count,
            worker_timeout,
            workers: BTreeMap::new(),
            exiting_workers: Vec::new(),
            heartbeats: HashSet::new(),
            next_worker: 0,
            next_assignment_id: 0,
            now: Duration::ZERO,
            polled_at: Instant::now(),
            failed_start_count: 0,
            last_start_failure: String::new(),
            next_submission_at: Duration::ZERO,
            pending_reason: (Duration::ZERO, None),
        }
    }

    /// Passes each new message to `handle_message`, and then returns the workers that were lost.
    pub fn poll(
        &mut self,
        mut handle_message: impl FnMut(WorkerMessage) -> Result,
    ) -> Result<Vec<WorkerLoss>> {
        self.now += self.polled_at.elapsed().min(HEARTBEAT_INTERVAL);
        self.polled_at = Instant::now();
        // Poll first, so that the inbox has all messages of each worker that has exited.
        let exits = self.scheduler.poll();
        for paths in self.receive_heartbeats()?.chunks(MAX_REQUEST_THREADS) {
            let mailbox = &self.mailbox;
            let messages = map_in_parallel(paths.len(), paths, |it| mailbox.take_message(it))?;
            for message in messages.into_iter().flatten() {
                self.record_message(&message)?;
                handle_message(message)?;
            }
        }
        let mut losses = Vec::new();
        for exit in exits? {
            self.exiting_workers.retain(|&worker| worker != exit.worker);
            if self.workers.contains_key(&exit.worker) {
                let reason = self.describe_exit(&exit)?;
                losses.extend(self.record_loss(exit.worker, reason));
                self.remove_worker(exit.worker);
            }
            self.script.remove_logs(exit.worker);
        }
        for worker in self.list_workers(|_| true) {
            if let Some(cause) = self.get_inactivity(worker).find_timeout(self.worker_timeout) {
                let reason = format!("{} {cause}", self.format_name(worker));
                losses.extend(self.record_loss(worker, reason));
                self.cancel_workers(&[worker]);
            }
        }
        Ok(losses)
    }

    /// Returns the workers that can take an assignment.
    pub fn list_idle_workers(&self) -> Vec<usize> {
        self.list_workers(|it| it.host.is_some() && it.assignment_id.is_none() && !it.is_overdue)
    }

    /// Assigns `tasks` to the idle `worker`, and returns the assignment's ID.
    pub fn assign_tasks(
        &mut self,
        worker: usize,
        phase_id: usize,
        tasks: &[usize],
    ) -> Result<usize> {
        let id = self.next_assignment_id;
        self.next_assignment_id += 1;
        self.mailbox.put_assignment(worker, &Assignment { id, phase_id, tasks: tasks.to_vec() })?;
        if let Some(state) = self.workers.get_mut(&worker) {
            (state.assignment_id, state.progress_at) = (Some(id), self.now);
        }
        Ok(id)
    }

    /// Submits workers for `shard_count` unassigned shards, as far as the limit allows. Returns the
    /// submission's name, if there is one.
    pub fn scale_up(&mut self, shard_count: usize) -> Result<Option<String>> {
        let mut workers = self.list_workers(|_| true);
        workers.retain(|&worker| !self.get_inactivity(worker).is_unresponsive());
        let states = || workers.iter().map(|worker| &self.workers[worker]);
        // One more worker replaces one that hangs, before its first heartbeat or in a task.
        let has_late_worker = states()
            .any(|it| it.host.is_none() && self.now - it.heartbeat_at > UNRESPONSIVE_TIMEOUT);
        let has_stalled_worker = workers.iter().any(|&it| self.get_inactivity(it).is_stalled());
        let busy_count = states().filter(|it| it.assignment_id.is_some()).count();
        let target_count = (busy_count + shard_count + usize::from(has_late_worker))
            .min(self.max_worker_count + usize::from(has_stalled_worker));
        if shard_count == 0 || target_count <= workers.len() {
            return Ok(None);
        } else if self.failed_start_count >= MAX_ATTEMPTS * target_count {
            let message = format!("no worker could be started: {}", self.last_start_failure);
            return if workers.is_empty() { Err(Error::new(message)) } else { Ok(None) };
        } else if self.now < self.next_submission_at && !workers.is_empty() {
            return Ok(None);
        }
        let count = (target_count - workers.len()).min(self.scheduler.max_submission_len());
        let indices = self.next_worker..self.next_worker + count;
        self.next_worker = indices.end;
        for worker in indices.clone() {
            self.workers
                .insert(worker, WorkerState { heartbeat_at: self.now, ..Default::default() });
            self.mailbox.add_worker(worker)?;
        }
        match self.scheduler.submit(&self.script, indices.clone()) {
            Ok(name) => Ok(Some(self.redactor.redact(&name))),
            Err(error) if workers.is_empty() => Err(error),
            // The other workers can finish the phase.
            Err(_) => {
                tracing::warn!(count, "the scheduler refused more workers");
                self.cancel_workers(&Vec::from_iter(indices));
                self.next_submission_at = self.now + 6 * UNRESPONSIVE_TIMEOUT;
                Ok(None)
            }
        }
    }

    /// Returns idle workers to the scheduler, except for a tenth of the limit, which remain for
    /// speculative and repeated attempts.
    pub fn scale_down(&mut self) {
        if !self.scheduler.keeps_workers() {
            let spare_count = self.max_worker_count.div_ceil(10);
            self.list_idle_workers()
                .iter()
                .skip(spare_count)
                .for_each(|&it| self.dismiss_worker(it));
        }
    }

    /// Returns why no worker has started, if the scheduler gives a new reason.
    pub fn take_pending_reason(&mut self) -> Option<String> {
        let (&worker, state) = self.workers.first_key_value()?;
        let is_due =
            self.now - state.heartbeat_at.max(self.pending_reason.0) > OVERDUE_HEARTBEAT_AGE;
        if !is_due || self.workers.values().any(|it| it.host.is_some()) {
            return None;
        }
        let reason = self.scheduler.find_pending_reason(&self.script, worker);
        let previous = std::mem::replace(&mut self.pending_reason, (self.now, reason.clone())).1;
        reason.filter(|it| Some(it) != previous.as_ref()).map(|it| self.redactor.redact(&it))
    }

    /// Stops the workers that still have an assignment, and all others unless the scheduler keeps
    /// them. After a phase that `is_complete`, assignments first have time to end.
    pub fn finish_phase(&mut self, is_complete: bool) {
        let list_busy_workers = |pool: &Self| pool.list_workers(|it| it.assignment_id.is_some());
        self.wait_until(|pool| !is_complete || list_busy_workers(pool).is_empty());
        self.cancel_workers(&list_busy_workers(self));
        self.failed_start_count = 0;
        if !self.scheduler.keeps_workers() {
            self.stop_workers();
        }
    }

    pub fn cancel_workers(&mut self, workers: &[usize]) {
        workers.iter().for_each(|&worker| self.remove_worker(worker));
        self.scheduler.cancel(workers);
        workers.iter().for_each(|&worker| self.script.remove_logs(worker));
    }

    pub fn get_inactivity(&self, worker: usize) -> Inactivity {
        self.workers.get(&worker).filter(|it| it.host.is_some()).map_or_default(|it| Inactivity {
            since_heartbeat: self.now - it.heartbeat_at,
            since_progress: it.assignment_id.map_or_default(|_| self.now - it.progress_at),
        })
    }

    pub fn format_name(&self, worker: usize) -> String {
        let host = self.workers.get(&worker).and_then(|it| it.host.as_ref());
        format!("worker {worker}{}", host.map_or_default(|host| format!(" on {host}")))
    }

    fn list_workers(&self, predicate: impl Fn(&WorkerState) -> bool) -> Vec<usize> {
        self.workers.iter().filter(|(_, state)| predicate(state)).map(|(&it, _)| it).collect()
    }

    /// Lists the inbox, records its heartbeats, and returns the paths of its messages.
    fn receive_heartbeats(&mut self) -> Result<Vec<PathBuf>> {
        let (heartbeats, paths) = self.mailbox.list_inbox()?;
        let known_progress: HashSet<_> =
            self.heartbeats.iter().map(|it| (it.worker, it.progress)).collect();
        for heartbeat in heartbeats.iter().filter(|it| !self.heartbeats.contains(it)) {
            let Some(state) = self.workers.get_mut(&heartbeat.worker) else { continue };
            (state.host, state.heartbeat_at) = (Some(heartbeat.host.clone()), self.now);
            state.started_at.get_or_insert(self.now);
            if !known_progress.contains(&(heartbeat.worker, heartbeat.progress)) {
                state.progress_at = self.now;
            }
        }
        self.heartbeats = heartbeats.into_iter().collect();
        for state in self.workers.values_mut().filter(|it| it.host.is_some()) {
            let is_overdue = self.now - state.heartbeat_at > OVERDUE_HEARTBEAT_AGE;
            if !std::mem::replace(&mut state.is_overdue, is_overdue) && is_overdue {
                self.scheduler.expedite_poll();
            }
        }
        Ok(paths)
    }

    fn record_message(&mut self, message: &WorkerMessage) -> Result {
        let WorkerMessage { worker, assignment_id, ref body } = *message;
        match (body, self.workers.get_mut(&worker)) {
            (MessageBody::Finished(_), _) => self.failed_start_count = 0,
            (MessageBody::Ended(_), Some(state)) if state.assignment_id == Some(assignment_id) => {
                state.assignment_id = None;
                self.mailbox.remove_assignment(worker, assignment_id)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the cause of an unexpected exit. Fails if the worker could not reach the scratch.
    fn describe_exit(&self, exit: &WorkerExit) -> Result<String> {
        let (name, log) = (self.format_name(exit.worker), self.script.find_log(exit.worker));
        let tail = log.as_deref().map_or_default(read_log_tail);
        let reason = self.redactor.redact(&format!("{name} ended with {}{tail}", exit.reason));
        let verb = match exit.status {
            Some(EXIT_UNREACHABLE) => "use",
            Some(status) if EXIT_COMMAND_ERRORS.contains(&status) && log.is_none() => "see",
            _ => return Ok(reason),
        };
        if self.script.shippable_binary.is_some() {
            let (path, advice) = match exit.status == Some(EXIT_UNREACHABLE) {
                true => (&self.mailbox.directory, "Each worker needs the endpoint and credentials"),
                false => (&self.script.path, "Set TMPDIR to a shared directory, or copy the files"),
            };
            let path = path.parent().unwrap_or(path).display();
            return Err(Error::new(format!("a node cannot {verb} {path}. {advice}\n{reason}")));
        }
        Err(Error::new(message!(
            "a node cannot {verb} {}. The output, or without one {}, must be on a \
             filesystem that all nodes share\n{reason}",
            self.mailbox.directory.parent().unwrap_or(&self.mailbox.directory).display(),
            Setting::WorkDir
        )))
    }

    fn record_loss(&mut self, worker: usize, reason: String) -> Option<WorkerLoss> {
        let state = self.workers.get(&worker)?;
        // The loss of an idle worker, as by its idle timeout, is no failure.
        if state.started_at.is_none_or(|time| time == self.now) {
            self.failed_start_count += 1;
            self.last_start_failure.clone_from(&reason);
        }
        Some(WorkerLoss { assignment_id: state.assignment_id?, reason })
    }

    fn remove_worker(&mut self, worker: usize) {
        self.workers.remove(&worker);
        // If this fails, the scheduler cancels the worker, or its idle timeout ends it.
        _ = self.mailbox.remove_worker(worker);
    }

    /// Lets an idle worker exit by itself, so that the scheduler records a success.
    fn dismiss_worker(&mut self, worker: usize) {
        self.remove_worker(worker);
        self.exiting_workers.push(worker);
    }

    fn stop_workers(&mut self) {
        self.list_idle_workers().into_iter().for_each(|worker| self.dismiss_worker(worker));
        self.cancel_workers(&self.list_workers(|_| true));
        let is_running =
            |pool: &Self, worker: usize| pool.heartbeats.iter().any(|it| it.worker == worker);
        self.wait_until(|pool| !pool.exiting_workers.iter().any(|&it| is_running(pool, it)));
        let (running, exited): (Vec<_>, Vec<_>) = std::mem::take(&mut self.exiting_workers)
            .into_iter()
            .partition(|&it| is_running(self, it));
        self.scheduler.release(&exited);
        exited.iter().for_each(|&worker| self.script.remove_logs(worker));
        self.cancel_workers(&running);
    }

    /// Polls until `condition` holds, for [`WORKER_EXIT_TIMEOUT`] at most. Messages are discarded.
    fn wait_until(&mut self, condition: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + WORKER_EXIT_TIMEOUT;
        while !condition(self)
            && Instant::now() < deadline
            && signals::check().is_ok()
            && self.poll(|_| Ok(())).is_ok()
        {
            thread::sleep(MIN_POLL_INTERVAL);
        }
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.stop_workers();
    }
}
