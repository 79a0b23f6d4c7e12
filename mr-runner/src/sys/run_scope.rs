//! The thread-local settings of a run, which the threads that it starts inherit.
//!
//! Storage, leases and the panic hook have no reference to a run, and several runs may share a
//! process, so these settings can be neither arguments nor global.

use std::cell::RefCell;
use std::mem::DropGuard;
use std::sync::{Arc, Mutex};

use mr_core::Counters;
use tracing::{Dispatch, Span, dispatcher};

use super::cancellation::CancellationToken;
use super::threads::lock_ignoring_poison;

thread_local!(static CURRENT: RefCell<RunScope> = RefCell::default());

/// The settings of the run that a thread works for. Outside a run, they are the defaults.
#[derive(Clone, Default)]
pub(crate) struct RunScope {
    pub cancellation: Option<CancellationToken>,
    /// Whether nothing may be written to standard error.
    pub is_silent: bool,
    /// Whether this run or one that encloses it has memory from a shared pool.
    pub holds_shared_memory: bool,
    /// The requests to object stores and their bytes, since they were last taken.
    pub storage_counters: Arc<Mutex<Counters>>,
}

impl RunScope {
    /// Calls `action` with these settings as those of the current thread.
    pub fn enter<T>(self, action: impl FnOnce() -> T) -> T {
        let _previous = DropGuard::new(CURRENT.replace(self), |previous| CURRENT.set(previous));
        action()
    }
}

/// Calls `read` with the settings of the current thread.
pub(crate) fn with_current<T>(read: impl FnOnce(&RunScope) -> T) -> T {
    CURRENT.with_borrow(read)
}

/// Returns the [storage counters](RunScope::storage_counters) of this thread's run, and resets them.
pub(crate) fn take_storage_counters() -> Counters {
    with_current(|scope| std::mem::take(&mut *lock_ignoring_poison(&scope.storage_counters)))
}

/// Wraps the main function of a new thread, so that it has this thread's settings, `tracing`
/// subscriber and span.
pub(crate) fn inherit<T>(thread_main: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let (scope, span) = (with_current(RunScope::clone), Span::current());
    // Setting any subscriber would end the fallback of `tracing` to `log` for the whole process.
    let subscriber = dispatcher::has_been_set().then(|| dispatcher::get_default(Dispatch::clone));
    move || {
        let _subscriber = subscriber.as_ref().map(dispatcher::set_default);
        span.in_scope(|| scope.enter(thread_main))
    }
}
