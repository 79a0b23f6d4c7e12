//! SIGINT and SIGTERM cancel the run. If it does not stop, the process exits within a second.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use mr_core::{Error, ErrorKind, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::cancellation;

/// The exit status of an interrupted run.
pub(crate) const INTERRUPTED_EXIT_STATUS: u8 = 130;
/// Interval at which the watchdog thread polls the interrupt flag.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Time that the run has to stop before the exit is forced.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(650);
/// Time that the exit hook may take in a forced exit.
const EXIT_HOOK_TIMEOUT: Duration = Duration::from_millis(200);

static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static EXIT_HOOK: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);

/// Installs process-wide handlers for SIGINT and SIGTERM. It is idempotent.
pub(crate) fn install_handlers() -> Result {
    static INSTALLED: OnceLock<Result> = OnceLock::new();
    INSTALLED
        .get_or_init(|| spawn_watchdog().map_err(|error| error.context("cannot handle signals")))
        .clone()
}

/// Fails with [`ErrorKind::Interrupted`] if a signal was received, or the current thread's run is
/// cancelled.
pub(crate) fn check() -> Result {
    if IS_INTERRUPTED.load(Ordering::Relaxed) {
        return Err(Error::of(ErrorKind::Interrupted, "interrupted"));
    }
    cancellation::check_token()
}

/// Returns the flag that the signal handlers set.
pub(crate) fn get_interrupt_flag() -> Arc<AtomicBool> {
    IS_INTERRUPTED.clone()
}

/// Sets the callback that runs on another thread before a forced exit, for at most
/// [`EXIT_HOOK_TIMEOUT`]. It replaces any earlier one.
pub(crate) fn set_exit_hook(hook: impl FnOnce() + Send + 'static) {
    *EXIT_HOOK.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(hook));
}

fn spawn_watchdog() -> Result {
    // Set in the handler, so that a child killed by the same Ctrl-C does not look like a failure.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&IS_INTERRUPTED))?;
    }
    thread::Builder::new().name("signals".into()).spawn(|| {
        while check().is_ok() {
            thread::sleep(SIGNAL_POLL_INTERVAL);
        }
        thread::sleep(SHUTDOWN_TIMEOUT);
        force_exit();
    })?;
    Ok(())
}

fn force_exit() -> ! {
    let exit = || signal_hook::low_level::exit(INTERRUPTED_EXIT_STATUS.into());
    // Use another thread, because a blocked thread may hold the lock on standard error.
    let hook_thread = thread::Builder::new().spawn(move || {
        let _ = writeln!(io::stderr(), "\nerror: interrupted");
        if let Some(hook) = EXIT_HOOK.lock().ok().and_then(|mut hook| hook.take()) {
            hook();
        }
        exit();
    });
    if hook_thread.is_ok() {
        thread::sleep(EXIT_HOOK_TIMEOUT);
    }
    exit()
}
