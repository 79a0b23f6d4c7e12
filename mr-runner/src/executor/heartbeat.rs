//! A worker's connection to its driver: it sends heartbeats, and waits for assignments.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

use mr_core::{Error, ErrorKind, Result};

use super::mailbox::{Assignment, Heartbeat, Mailbox};
use super::script::EXIT_UNREACHABLE;
use crate::report::task_monitor::take_progress_flag;
use crate::sys::console::format_message;
use crate::sys::machine::get_hostname;
use crate::sys::signals;
use crate::sys::threads::lock_ignoring_poison;

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// An idle worker polls at a quarter of its idle time, from this up to [`HEARTBEAT_INTERVAL`].
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// An idle worker exits after this time, because its driver may be dead.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long an operation on the mailbox is retried after transient errors.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct DriverConnection {
    pub mailbox: Mailbox,
    pub worker: usize,
    state: Mutex<ConnectionState>,
}

struct ConnectionState {
    /// The heartbeat in the inbox. `None` after [`DriverConnection::disconnect`].
    heartbeat: Option<Heartbeat>,
    is_idle: bool,
}

impl DriverConnection {
    /// Announces `worker` to the driver, and starts the thread that sends its heartbeats.
    pub fn start(mailbox: Mailbox, worker: usize) -> Result<Arc<Self>> {
        // A scheduler may run one worker twice, so each process counts from a random number.
        let sequence = RandomState::new().hash_one(process::id()) >> 16;
        let heartbeat = Heartbeat { worker, sequence, progress: sequence, host: get_hostname() };
        let state = Mutex::new(ConnectionState { heartbeat: Some(heartbeat), is_idle: true });
        let connection = Arc::new(Self { mailbox, worker, state });
        if !connection.send_heartbeat() {
            process::exit(0);
        }
        let shared = connection.clone();
        thread::Builder::new().name("heartbeat".into()).spawn(move || {
            thread::sleep(HEARTBEAT_INTERVAL);
            while shared.send_heartbeat() {
                thread::sleep(HEARTBEAT_INTERVAL);
            }
            if !lock_ignoring_poison(&shared.state).is_idle {
                shared.disconnect();
                _ = signal_hook::low_level::raise(signal_hook::consts::SIGTERM);
            }
        })?;
        Ok(connection)
    }

    /// Waits for an assignment that follows `previous_id`. Returns `None` if the worker should exit.
    pub fn wait_for_assignment(&self, previous_id: Option<usize>) -> Option<Assignment> {
        let started_at = Instant::now();
        lock_ignoring_poison(&self.state).is_idle = true;
        while started_at.elapsed() < IDLE_TIMEOUT && signals::check().is_ok() {
            let ids = self.call_mailbox(|it| it.list_assignments(self.worker))?;
            if let Some(id) = ids.into_iter().max().filter(|&id| Some(id) > previous_id)
                && let Some(assignment) =
                    self.call_mailbox(|it| it.load_assignment(self.worker, id))
            {
                lock_ignoring_poison(&self.state).is_idle = false;
                return Some(assignment);
            }
            thread::sleep((started_at.elapsed() / 4).clamp(MIN_POLL_INTERVAL, HEARTBEAT_INTERVAL));
        }
        None
    }

    /// Ends the heartbeats, and removes the last, which tells the driver that this process exits.
    pub fn disconnect(&self) {
        let mut state = lock_ignoring_poison(&self.state);
        _ = state.heartbeat.take().map(|it| self.mailbox.remove_heartbeat(&it));
    }

    /// Calls `operation`, again after a transient error. Any other error ends the process, because
    /// only its exit status and its log can reach the driver.
    pub fn call_mailbox<T>(&self, operation: impl Fn(&Mailbox) -> Result<T>) -> T {
        let started_at = Instant::now();
        loop {
            match operation(&self.mailbox) {
                Ok(value) => return value,
                Err(error)
                    if *error.kind() == ErrorKind::Passing
                        && started_at.elapsed() < RETRY_TIMEOUT =>
                {
                    thread::sleep(HEARTBEAT_INTERVAL / 4);
                }
                Err(error) => {
                    let message = format_message(self.add_worker_name(error));
                    _ = writeln!(io::stderr(), "error: {message}");
                    process::exit(EXIT_UNREACHABLE)
                }
            }
        }
    }

    pub fn add_worker_name(&self, error: Error) -> Error {
        error.context(format!("worker {} on {}", self.worker, get_hostname()))
    }

    /// Replaces the heartbeat. Returns false if the driver has stopped this worker.
    fn send_heartbeat(&self) -> bool {
        if self.call_mailbox(|it| it.list_assignments(self.worker)).is_none() {
            return false;
        }
        if let Some(heartbeat) = &mut lock_ignoring_poison(&self.state).heartbeat {
            let previous = heartbeat.clone();
            heartbeat.sequence += 1;
            heartbeat.progress += u64::from(take_progress_flag());
            self.call_mailbox(|it| it.put_heartbeat(heartbeat));
            _ = self.mailbox.remove_heartbeat(&previous);
        }
        true
    }
}
