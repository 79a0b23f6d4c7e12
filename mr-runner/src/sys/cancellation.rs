//! [`CancellationToken`], and the check of the token of the current thread's run.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mr_core::{Error, ErrorKind, Result};

use super::run_scope;

/// Interval at which a blocked run checks its token.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Stops the runs that have a clone of it as [`Options::cancellation`](crate::Options::cancellation).
///
/// A cancelled run fails with [`ErrorKind::Interrupted`] and publishes nothing. With
/// `Options::resume_key`, it keeps its finished tasks.
#[derive(Clone, Debug, Default)]
pub struct CancellationToken(Arc<AtomicBool>);

impl CancellationToken {
    /// Creates a token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requests cancellation, and returns without waiting for it. It cannot be undone.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) was called on this token or on a clone.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Fails with [`ErrorKind::Interrupted`] if the current thread's run is cancelled.
pub(crate) fn check_token() -> Result {
    match run_scope::with_current(|it| it.cancellation.as_ref().is_some_and(|it| it.is_cancelled()))
    {
        true => Err(Error::of(ErrorKind::Interrupted, "the run was cancelled")),
        false => Ok(()),
    }
}

/// As [`check_token`], with an error that readers do not retry as they would
/// [`io::ErrorKind::Interrupted`]. The run restores the kind when it ends.
pub(crate) fn check_token_in_reader() -> io::Result<()> {
    check_token().map_err(|error| io::Error::other(error.to_string()))
}

/// Returns the flag that cancels the current thread's run, if it has a token.
pub(crate) fn get_flag() -> Option<Arc<AtomicBool>> {
    run_scope::with_current(|scope| scope.cancellation.as_ref().map(|token| token.0.clone()))
}
