//! [`SharedMemoryPool`]: admission control for the concurrent runs of a process.
//!
//! A run acquires its whole budget before it starts, and never waits again, so there is no
//! deadlock. Runs are admitted in order of arrival, so small ones cannot starve a large one.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use bytesize::ByteSize;
use mr_core::{Error, Result, Setting, message};

use crate::sys::threads::lock_ignoring_poison;
use crate::sys::{cancellation, signals};

/// By default, a run's budget is the capacity divided by this number.
const DEFAULT_RUN_COUNT: u64 = 4;
/// The default budget is at least this many bytes, if the capacity is.
const MIN_DEFAULT_BUDGET: u64 = 64 << 20;

/// Limits the total memory of the runs that have a clone of it as
/// [`Options::memory_pool`](crate::Options::memory_pool).
///
/// Each run holds its `Options::memory` from start to end. The default is a quarter of the
/// capacity, and at least 64 MiB if the capacity allows. A run whose budget is not available waits,
/// in order of arrival, and can be cancelled while it waits.
#[derive(Clone, Debug)]
pub struct SharedMemoryPool(Arc<SharedState>);

#[derive(Debug)]
struct SharedState {
    capacity: u64,
    queue: Mutex<AdmissionQueue>,
    queue_changed: Condvar,
}

#[derive(Debug, Default)]
struct AdmissionQueue {
    reserved_bytes: u64,
    /// The tickets of the waiting runs, oldest first.
    waiting: VecDeque<u64>,
    next_ticket: u64,
}

impl SharedMemoryPool {
    /// Creates a pool of `capacity` bytes.
    pub fn new(capacity: u64) -> Self {
        let (queue, queue_changed) = Default::default();
        Self(Arc::new(SharedState { capacity, queue, queue_changed }))
    }

    /// Returns the sum of the budgets of the admitted runs, in bytes.
    pub fn reserved_bytes(&self) -> u64 {
        lock_ignoring_poison(&self.0.queue).reserved_bytes
    }

    /// Returns the number of runs that wait for memory.
    pub fn waiting_run_count(&self) -> usize {
        lock_ignoring_poison(&self.0.queue).waiting.len()
    }

    /// Returns the budget in bytes of a run without `Options::memory`.
    pub(crate) fn compute_default_budget(&self) -> u64 {
        (self.0.capacity / DEFAULT_RUN_COUNT).max(MIN_DEFAULT_BUDGET).min(self.0.capacity)
    }

    /// Waits until all earlier requests are served and `bytes` are free, or the run is cancelled.
    pub(crate) fn acquire(&self, bytes: u64) -> Result<MemoryPermit> {
        let SharedState { capacity, queue, queue_changed } = &*self.0;
        if bytes > *capacity {
            let (bytes, capacity) = (ByteSize(bytes), ByteSize(*capacity));
            return Err(Error::usage(message!(
                "{} of {bytes} exceeds the capacity of Options::memory_pool, {capacity}",
                Setting::Memory
            )));
        }
        let mut queue = lock_ignoring_poison(queue);
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.waiting.push_back(ticket);
        let result = loop {
            if let Err(error) = signals::check() {
                break Err(error);
            }
            if queue.waiting[0] == ticket && bytes <= capacity - queue.reserved_bytes {
                queue.reserved_bytes += bytes;
                break Ok(MemoryPermit { pool: self.clone(), bytes });
            }
            let woken = queue_changed.wait_timeout(queue, cancellation::POLL_INTERVAL);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
        };
        queue.waiting.retain(|&other| other != ticket);
        queue_changed.notify_all();
        result
    }
}

/// The budget of one run, which returns to its [`SharedMemoryPool`] on drop.
pub struct MemoryPermit {
    pool: SharedMemoryPool,
    bytes: u64,
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        lock_ignoring_poison(&self.pool.0.queue).reserved_bytes -= self.bytes;
        self.pool.0.queue_changed.notify_all();
    }
}
