//! Progress events, and their delivery to the progress bar and to the caller's callback.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::progress_bar::TerminalProgressBar;
use crate::sys::threads::lock_ignoring_poison;

/// Minimum time between two events that report only more bytes.
const EVENT_INTERVAL: Duration = Duration::from_millis(100);

/// The state of the running phase. Counts include the tasks that an earlier run has finished.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProgressEvent {
    /// The cause of this event.
    pub kind: ProgressEventKind,
    /// The index of the step in [`Report::steps`](crate::Report::steps).
    pub step_index: usize,
    /// The name of the step's job.
    pub step_name: String,
    /// The name of the phase, as in [`PhaseReport::name`](crate::PhaseReport::name).
    pub phase: String,
    /// The bytes of input or spills that have been read. At most `total_bytes`.
    pub completed_bytes: u64,
    /// The bytes that the phase reads.
    pub total_bytes: u64,
    /// The number of tasks that have committed.
    pub completed_tasks: usize,
    /// The number of tasks in the phase.
    pub total_tasks: usize,
}

/// The cause of a [`ProgressEvent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProgressEventKind {
    /// The phase is about to run its tasks. It starts again if some must be repeated.
    PhaseStarted,
    /// A task has committed, or more bytes were read.
    Advanced,
    /// No task of the phase is running. After a failure, not all have committed.
    PhaseEnded,
}

/// The function that receives a run's [`ProgressEvent`]s, as
/// [`Options::on_progress`](crate::Options::on_progress).
#[derive(Clone)]
pub struct ProgressCallback(Arc<dyn Fn(&ProgressEvent) + Send + Sync>);

impl ProgressCallback {
    /// Wraps `callback`. A run calls it from any of its threads, for one event at a time. It
    /// should return quickly, because that thread's task waits.
    pub fn new(callback: impl Fn(&ProgressEvent) + Send + Sync + 'static) -> Self {
        Self(Arc::new(callback))
    }
}

impl fmt::Debug for ProgressCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgressCallback").finish_non_exhaustive()
    }
}

/// Counts the progress of the running phase, and sends it to the callbacks.
pub(crate) struct Progress {
    callbacks: Vec<ProgressCallback>,
    /// `None` in a quiet run.
    bar: Option<TerminalProgressBar>,
    /// The bytes read in this phase, including those of failed attempts.
    read_bytes: AtomicU64,
    /// The latest event of the running phase, and when it was sent.
    latest: Mutex<Option<(ProgressEvent, Instant)>>,
}

impl Progress {
    /// Shows a progress bar on a terminal, unless `quiet`.
    pub fn new(quiet: bool) -> Self {
        let bar = (!quiet).then(TerminalProgressBar::new);
        let visible_bar = bar.clone().filter(|_| TerminalProgressBar::is_supported());
        let callback = visible_bar.map(|bar| ProgressCallback::new(move |it| bar.draw_event(it)));
        let (read_bytes, latest) = Default::default();
        Self { callbacks: Vec::from_iter(callback), bar, read_bytes, latest }
    }

    pub fn with_callback(mut self, callback: Option<ProgressCallback>) -> Self {
        self.callbacks.extend(callback);
        self
    }

    /// Starts a phase whose tasks read `task_bytes`, of which `pending_tasks` have not committed.
    pub fn start_phase(
        &self,
        (step_index, step_name): (usize, &str),
        phase: &str,
        task_bytes: &[u64],
        pending_tasks: &[usize],
    ) {
        let total_bytes: u64 = task_bytes.iter().sum();
        let pending_bytes: u64 = pending_tasks.iter().map(|&task| task_bytes[task]).sum();
        let event = ProgressEvent {
            kind: ProgressEventKind::PhaseStarted,
            step_index,
            step_name: step_name.to_owned(),
            phase: phase.to_owned(),
            completed_bytes: total_bytes - pending_bytes,
            total_bytes,
            completed_tasks: task_bytes.len() - pending_tasks.len(),
            total_tasks: task_bytes.len(),
        };
        self.read_bytes.store(event.completed_bytes, Ordering::Relaxed);
        let mut latest = lock_ignoring_poison(&self.latest);
        self.send_event(latest.insert((event, Instant::now())), ProgressEventKind::PhaseStarted);
    }

    /// Adds `bytes` to the progress. Call it per block, not per record.
    pub fn advance(&self, bytes: u64) {
        if self.callbacks.is_empty() {
            return;
        }
        self.read_bytes.fetch_add(bytes, Ordering::Relaxed);
        // While another thread sends an event, these bytes are left for the next one.
        if let Ok(mut latest) = self.latest.try_lock()
            && let Some(latest) = latest.as_mut().filter(|it| it.1.elapsed() >= EVENT_INTERVAL)
        {
            self.send_event(latest, ProgressEventKind::Advanced);
        }
    }

    /// Counts a task that has committed.
    pub fn complete_task(&self) {
        if let Some(latest) = &mut *lock_ignoring_poison(&self.latest) {
            latest.0.completed_tasks += 1;
            self.send_event(latest, ProgressEventKind::Advanced);
        }
    }

    pub fn finish_phase(&self) {
        if let Some(mut latest) = lock_ignoring_poison(&self.latest).take() {
            self.send_event(&mut latest, ProgressEventKind::PhaseEnded);
        }
    }

    /// Prints a line on standard error, unless the run is quiet.
    pub fn print_line(&self, text: &str) {
        if let Some(bar) = &self.bar {
            bar.print_line(text);
        }
    }

    fn send_event(&self, (event, sent_at): &mut (ProgressEvent, Instant), kind: ProgressEventKind) {
        (event.kind, *sent_at) = (kind, Instant::now());
        // Readers skip some bytes, and retries read others twice.
        event.completed_bytes = match event.completed_tasks == event.total_tasks {
            true => event.total_bytes,
            false => self.read_bytes.load(Ordering::Relaxed).min(event.total_bytes),
        };
        self.callbacks.iter().for_each(|callback| callback.0(event));
    }
}
