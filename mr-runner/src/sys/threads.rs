//! A parallel map over a slice, on scoped threads.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use crossbeam::queue::SegQueue;
use mr_core::{Error, Result};

use super::{panics, run_scope};

thread_local!(static WORKER_NUMBER: Cell<usize> = const { Cell::new(1) });

/// Locks `mutex`, even if a thread panicked while holding it. For state that is always consistent.
pub fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the current thread's name in task reports.
pub fn get_thread_name() -> String {
    format!("thread {}", WORKER_NUMBER.get())
}

/// Calls `work` for each item on up to `thread_count` threads. Returns the results in item order,
/// or the error of the failed item with the lowest index.
pub fn map_in_parallel<I: Sync, T: Send>(
    thread_count: usize,
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (pending, results) = (SegQueue::new(), SegQueue::new());
    items.iter().enumerate().for_each(|item| pending.push(item));
    let worker = || {
        while let Some((index, item)) = pending.pop() {
            let result = panics::catch(|| work(item));
            while result.is_err() && pending.pop().is_some() {}
            results.push((index, result));
        }
    };
    // The calling thread is worker 1.
    thread::scope(|scope| {
        (2..=thread_count.min(items.len())).try_for_each(|number| {
            let thread_main = move || {
                WORKER_NUMBER.set(number);
                worker();
            };
            thread::Builder::new().spawn_scoped(scope, run_scope::inherit(thread_main)).map(drop)
        })?;
        worker();
        io::Result::Ok(())
    })
    .map_err(convert_spawn_error)?;
    let mut results: Vec<_> = results.into_iter().collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Converts a failure to spawn a thread into an [`Error`].
pub fn convert_spawn_error(error: io::Error) -> Error {
    Error::new(format!("cannot start a thread: {error}"))
}
