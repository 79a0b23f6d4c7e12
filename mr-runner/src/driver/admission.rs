//! Applies the options that a host program sets around a run: cancellation, silence and the pool.

use mr_core::{Error, ErrorKind, Result};

use crate::memory::shared_pool::MemoryPermit;
use crate::runtime::options::{Invocation, Options};
use crate::sys::run_scope::{self, RunScope};
use crate::sys::{cancellation, panics};

/// Waits for the run's memory, and calls `run` in its [`RunScope`]. Any failure of a cancelled run
/// has the kind [`ErrorKind::Interrupted`].
pub fn admit_run<T>(
    mut options: Options,
    invocation: Invocation,
    run: impl FnOnce(Options) -> Result<T>,
) -> Result<T> {
    let encloser_holds_memory = run_scope::with_current(|scope| scope.holds_shared_memory);
    if encloser_holds_memory && options.memory_pool.is_some() {
        return Err(Error::usage(
            "a run with Options::memory_pool cannot start inside another, as they could deadlock",
        ));
    }
    let scope = RunScope {
        cancellation: options.cancellation.clone(),
        is_silent: options.quiet && invocation == Invocation::Embedded,
        holds_shared_memory: encloser_holds_memory || options.memory_pool.is_some(),
        storage_counters: Default::default(),
    };
    if scope.is_silent {
        panics::silence_default_hook();
    }
    scope.enter(|| {
        cancellation::check_token()?;
        let _permit = acquire_memory(&mut options)?;
        run(options).map_err(|error| match cancellation::check_token() {
            Ok(()) => error,
            Err(_) => error.with_kind(ErrorKind::Interrupted),
        })
    })
}

/// Takes `options.memory` from the shared pool, if there is one, which also sets its default.
fn acquire_memory(options: &mut Options) -> Result<Option<MemoryPermit>> {
    let Some(pool) = &options.memory_pool else { return Ok(None) };
    pool.acquire(*options.memory.get_or_insert_with(|| pool.compute_default_budget())).map(Some)
}
