//! Runs one phase on a pool of workers: assigns shards, commits their results, and repeats the
//! tasks of lost workers and of stragglers.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::thread;
use std::time::Duration;

use mr_core::{Error, ErrorKind, Result};

use super::mailbox::{MessageBody, WorkerMessage};
use super::speculation::{AttemptStatistics, AttemptStatus};
use super::step::{Step, TaskFailure};
use super::task_group::{compute_shard_count, split_into_shards};
use super::worker_pool::{MAX_ATTEMPTS, MIN_POLL_INTERVAL, WORKER_EXIT_TIMEOUT, WorkerPool};
use crate::checkpoint::barrier::Barrier;
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::phase::Phase;
use crate::storage::MAX_REQUEST_THREADS;
use crate::sys::console::format_message;
use crate::sys::signals;
use crate::sys::threads::map_in_parallel;

/// The poll interval is a tenth of the time since the last assignment, up to this.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Tasks that one worker runs as one assignment.
struct Shard {
    tasks: Vec<usize>,
    /// See [`AttemptStatus::generation`].
    generation: usize,
    /// The line to print when the shard is assigned.
    notice: Option<String>,
}

/// An assignment whose remaining tasks have not been queued again.
struct Attempt {
    shard: Shard,
    worker: usize,
    assigned_at: Duration,
    /// The last time at which the shard had a pending task.
    needed_at: Duration,
    has_commit: bool,
    /// Whether speculative attempts at its tasks have been queued.
    is_speculated: bool,
    /// Why the attempt has ended, if it has.
    end_reason: Option<String>,
}

/// The state of a phase's tasks.
pub struct TaskTracker<'t> {
    step: &'t Step<'t>,
    phase: Phase,
    phase_id: usize,
    barrier: Barrier<'t>,
    task_bytes: Vec<u64>,
    /// The tasks that have neither committed nor failed.
    pending_tasks: HashSet<usize>,
    failures: Vec<TaskFailure>,
    /// The number of attempts at each task that ended without any commit.
    failure_counts: HashMap<usize, usize>,
    queue: VecDeque<Shard>,
    /// By assignment ID.
    attempts: BTreeMap<usize, Attempt>,
    statistics: AttemptStatistics,
    /// The time of the latest assignment.
    assigned_at: Duration,
}

impl<'t> TaskTracker<'t> {
    pub fn new(step: &'t Step, phase: Phase, phase_id: usize) -> Self {
        Self {
            step,
            phase,
            phase_id,
            barrier: step.get_barrier(phase),
            task_bytes: step.plan.get_task_sizes(phase),
            pending_tasks: HashSet::new(),
            failures: Vec::new(),
            failure_counts: HashMap::new(),
            queue: VecDeque::new(),
            attempts: BTreeMap::new(),
            statistics: AttemptStatistics::default(),
            assigned_at: Duration::ZERO,
        }
    }

    /// Runs `tasks` until none is pending or a failure is fatal. Returns those that failed.
    pub fn run_tasks(mut self, pool: &mut WorkerPool, tasks: &[usize]) -> Result<Vec<TaskFailure>> {
        self.pending_tasks.extend(tasks);
        self.enqueue_tasks(tasks, compute_shard_count(self.step, self.phase), 0, None);
        self.assigned_at = pool.now;
        loop {
            signals::check()?;
            // One listing may show the end of an attempt and miss its last commit; the next has both.
            let ended = self.attempts.iter().filter(|(_, attempt)| attempt.end_reason.is_some());
            let ended_ids = Vec::from_iter(ended.map(|(&id, _)| id));
            for loss in pool.poll(|message| self.handle_message(message))? {
                if let Some(attempt) = self.attempts.get_mut(&loss.assignment_id) {
                    attempt.end_reason = Some(loss.reason);
                }
            }
            if self.pending_tasks.is_empty() || self.failures.iter().any(TaskFailure::is_fatal) {
                return Ok(self.failures);
            }
            ended_ids.into_iter().try_for_each(|id| self.finish_attempt(pool, id))?;
            self.cancel_obsolete_attempts(pool);
            if self.queue.is_empty() && !self.step.context.options().no_speculation {
                self.enqueue_stragglers(pool);
            }
            self.assign_shards(pool)?;
            self.resize_pool(pool)?;
            let interval = (pool.now - self.assigned_at) / 10;
            thread::sleep(interval.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
        }
    }

    fn handle_message(&mut self, message: WorkerMessage) -> Result {
        // Any other message is late: its tasks may belong to another phase or plan.
        let Some(attempt) = self.attempts.get_mut(&message.assignment_id) else { return Ok(()) };
        match message.body {
            // Of several attempts at a task, the first result wins.
            MessageBody::Finished(commits) => {
                if commits.iter().all(|it| self.pending_tasks.contains(&it.report.index)) {
                    attempt.has_commit = true;
                    let is_speculative = attempt.shard.generation > 0;
                    self.commit_tasks(commits, is_speculative)?;
                }
            }
            MessageBody::Ended(failures) => {
                let mut reason = format!("worker {} left tasks uncommitted", message.worker);
                for failure in failures {
                    if *failure.error.kind() == ErrorKind::Passing {
                        reason = format_message(&failure.error);
                    } else if self.pending_tasks.remove(&failure.task) {
                        self.failures.push(failure);
                    }
                }
                attempt.end_reason = Some(reason);
            }
            // The worker exits, and its log has the message.
            MessageBody::SetupFailed(error) if *error.kind() == ErrorKind::Passing => {}
            MessageBody::SetupFailed(error) => return Err(error),
        }
        Ok(())
    }

    fn commit_tasks(&mut self, mut commits: Vec<CommitRecord>, is_speculative: bool) -> Result {
        commits.iter_mut().for_each(|commit| commit.report.speculative = is_speculative);
        let barrier = &self.barrier;
        map_in_parallel(MAX_REQUEST_THREADS, &commits, |commit| barrier.commit(commit))?;
        for task in commits.iter().map(|commit| commit.report.index) {
            self.pending_tasks.remove(&task);
            self.step.context.progress.advance(self.task_bytes[task]);
            self.step.context.progress.complete_task();
        }
        Ok(())
    }

    /// Queues the tasks that an ended attempt left pending, unless speculative attempts have them.
    fn finish_attempt(&mut self, pool: &WorkerPool, id: usize) -> Result {
        let Some(attempt) = self.attempts.remove(&id) else { return Ok(()) };
        let Attempt { shard, has_commit, is_speculated, .. } = &attempt;
        let tasks = self.list_pending_tasks(shard);
        if tasks.is_empty() && *has_commit && !is_speculated {
            self.statistics.add_attempt(self.sum_bytes(shard), pool.now - attempt.assigned_at);
        }
        if tasks.is_empty() || *is_speculated {
            return Ok(());
        }
        let reason = attempt.end_reason.as_deref().unwrap_or_default();
        for &task in tasks.iter().filter(|_| !has_commit) {
            let count = self.failure_counts.entry(task).or_default();
            *count += 1;
            if *count == MAX_ATTEMPTS {
                let status = self.format_status();
                return Err(Error::new(format!(
                    "{status} after {MAX_ATTEMPTS} attempts: {reason}"
                )));
            }
        }
        tracing::warn!(task_count = tasks.len(), "resubmitting tasks");
        self.print_line(&format!("trying again, as {reason}"));
        self.enqueue_tasks(&tasks, pool.list_idle_workers().len(), shard.generation, None);
        Ok(())
    }

    /// Cancels the workers whose tasks were all committed by other attempts.
    fn cancel_obsolete_attempts(&mut self, pool: &mut WorkerPool) {
        self.attempts.retain(|_, attempt| {
            let is_pending = |task| self.pending_tasks.contains(task);
            if attempt.end_reason.is_some() || attempt.shard.tasks.iter().rev().any(is_pending) {
                attempt.needed_at = pool.now;
            }
            let is_obsolete = pool.now - attempt.needed_at > WORKER_EXIT_TIMEOUT;
            if is_obsolete {
                pool.cancel_workers(&[attempt.worker]);
            }
            !is_obsolete
        });
    }

    fn enqueue_stragglers(&mut self, pool: &WorkerPool) {
        for id in Vec::from_iter(self.attempts.keys().copied()) {
            let Attempt { ref shard, worker, assigned_at, is_speculated, ref end_reason, .. } =
                self.attempts[&id];
            let status = AttemptStatus {
                bytes: self.sum_bytes(shard),
                elapsed: pool.now - assigned_at,
                generation: shard.generation,
                inactivity: pool.get_inactivity(worker),
            };
            if !is_speculated
                && end_reason.is_none()
                && let Some(cause) = self.statistics.find_straggler_cause(status)
            {
                let notice =
                    format!("speculative attempt, as {} {cause}", pool.format_name(worker));
                let (tasks, shard_count) =
                    (self.list_pending_tasks(shard), pool.list_idle_workers().len());
                self.enqueue_tasks(&tasks, shard_count, status.generation + 1, Some(notice));
                self.attempts.entry(id).and_modify(|it| it.is_speculated = true);
            }
        }
    }

    fn assign_shards(&mut self, pool: &mut WorkerPool) -> Result {
        let mut idle_workers = pool.list_idle_workers();
        while let Some(mut shard) = self.queue.pop_front() {
            let tasks = self.list_pending_tasks(&shard);
            if tasks.len() < shard.tasks.len() {
                self.enqueue_tasks(&tasks, 1, shard.generation, shard.notice);
                continue;
            }
            let Some(worker) = idle_workers.pop() else {
                self.queue.push_front(shard);
                break;
            };
            if let Some(notice) = shard.notice.take() {
                tracing::warn!(task_count = tasks.len(), "starting a speculative attempt");
                self.print_line(&notice);
            }
            let attempt = Attempt {
                shard,
                worker,
                assigned_at: pool.now,
                needed_at: pool.now,
                has_commit: false,
                is_speculated: false,
                end_reason: None,
            };
            self.attempts.insert(pool.assign_tasks(worker, self.phase_id, &tasks)?, attempt);
            self.assigned_at = pool.now;
        }
        Ok(())
    }

    fn resize_pool(&self, pool: &mut WorkerPool) -> Result {
        if let Some(name) = pool.scale_up(self.queue.len())? {
            let line = format!("{}, sent to {name}", self.format_status());
            self.step.context.progress.print_line(&line);
        }
        if let Some(reason) = pool.take_pending_reason() {
            self.print_line(&format!("no worker has started yet: {reason}"));
        }
        // An attempt that has ended may still leave tasks for the idle workers.
        if self.attempts.values().all(|it| it.end_reason.is_none()) {
            pool.scale_down();
        }
        Ok(())
    }

    /// Queues `tasks` in about `shard_count` shards, of which the first has the `notice`.
    fn enqueue_tasks(
        &mut self,
        tasks: &[usize],
        shard_count: usize,
        generation: usize,
        mut notice: Option<String>,
    ) {
        if !tasks.is_empty() {
            for tasks in split_into_shards(self.step, self.phase, tasks, shard_count.max(1)) {
                self.queue.push_back(Shard { tasks, generation, notice: notice.take() });
            }
        }
    }

    fn list_pending_tasks(&self, shard: &Shard) -> Vec<usize> {
        shard.tasks.iter().copied().filter(|task| self.pending_tasks.contains(task)).collect()
    }

    fn sum_bytes(&self, shard: &Shard) -> u64 {
        shard.tasks.iter().map(|&task| self.task_bytes[task]).sum()
    }

    fn format_status(&self) -> String {
        let (label, total) = (self.step.format_label(self.phase), self.task_bytes.len());
        format!("{label}: {} of {total} tasks left", self.pending_tasks.len())
    }

    fn print_line(&self, text: &str) {
        let label = self.step.format_label(self.phase);
        self.step.context.progress.print_line(&format!("{label}: {text}"));
    }
}
