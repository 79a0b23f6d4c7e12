//! Converts a panic in a job's code into an error, so that it is reported once.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::Once;

use mr_core::{Error, Result};

use super::run_scope;

type PanicHook = Box<dyn Fn(&PanicHookInfo) + Send + Sync>;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static PANIC_MESSAGE: Cell<Option<String>> = const { Cell::new(None) };
}

/// Installs the process-wide hook with which [`catch`] prints nothing and reports the location.
pub(crate) fn install_hook() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| panic::set_hook(wrap_hook(panic::take_hook(), || true)));
}

/// Makes the default hook print nothing for a panic that [`catch`] reports to a silent run. A hook
/// that the host program has set is left as it is, and sees every panic.
pub(crate) fn silence_default_hook() {
    static HOOK: Once = Once::new();
    // A thread that is unwinding cannot change the hook.
    if std::thread::panicking() {
        return;
    }
    HOOK.call_once(|| {
        // Taking the hook restores the default one. That has no size, so its vtable identifies it.
        let (current, default) = (panic::take_hook(), panic::take_hook());
        panic::set_hook(match std::ptr::eq(&*current, &*default) {
            true => wrap_hook(default, || run_scope::with_current(|scope| scope.is_silent)),
            false => current,
        });
    });
}

/// Returns a hook that passes a panic to [`catch`] if `is_enabled`, and else to `previous`.
fn wrap_hook(previous: PanicHook, is_enabled: fn() -> bool) -> PanicHook {
    // Under `panic = "abort"` nothing can be caught, so the hook must print the message.
    Box::new(move |info| match cfg!(panic = "unwind") && IS_CATCHING.get() && is_enabled() {
        true => PANIC_MESSAGE.set(Some(format_panic(info))),
        false => previous(info),
    })
}

/// Runs `action`, and returns a panic as an error with the panic's message.
pub(crate) fn catch<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(action));
    IS_CATCHING.set(was_catching);
    let hook_message = PANIC_MESSAGE.take();
    result.unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or(payload.downcast_ref().copied()).unwrap_or("no message");
        Err(Error::new(hook_message.unwrap_or_else(|| format!("panicked: {message}"))))
    })
}

fn format_panic(info: &PanicHookInfo) -> String {
    let location = info.location().map_or_default(|location| format!(" at {location}"));
    let text = format!("panicked{location}: {}", info.payload_as_str().unwrap_or("no message"));
    let trace = Backtrace::capture();
    if trace.status() == BacktraceStatus::Captured { format!("{text}\n{trace}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_location() {
        install_hook();
        let (line, result) = (line!(), catch::<()>(|| catch(|| Ok(7)).map(|n| panic!("no {n}"))));
        let message = result.unwrap_err().to_string();
        assert!(message.starts_with(&format!("panicked at {}:{line}:", file!())), "{message}");
        assert!(message.contains(": no 7"), "{message}");
        assert!(!IS_CATCHING.get());
    }
}
