//! The private tokio runtime that drives all connections. It starts on first use.

use std::io;
use std::num::NonZero;
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use mr_core::Counters;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, coop};

use crate::sys::threads::lock_ignoring_poison;
use crate::sys::{cancellation, run_scope, signals};

/// One thread receives and decrypts about as fast as this many threads parse.
const CORES_PER_THREAD: usize = 4;

tokio::task_local! {
    /// The storage counters of the run that has spawned the task.
    static COUNTERS: Arc<Mutex<Counters>>;
}

fn get_counters() -> Arc<Mutex<Counters>> {
    let get_thread_counters = |_| run_scope::with_current(|scope| scope.storage_counters.clone());
    COUNTERS.try_with(Arc::clone).unwrap_or_else(get_thread_counters)
}

/// Adds `amount` to a counter in the report of the current task's or thread's run.
pub fn add_to_counter(name: &str, amount: u64) {
    lock_ignoring_poison(&get_counters()).add(name, amount);
}

fn get_runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        let core_count = thread::available_parallelism().map_or(1, NonZero::get);
        Builder::new_multi_thread()
            .worker_threads(core_count.div_ceil(CORES_PER_THREAD).clamp(2, 16))
            .thread_name("object-store")
            .enable_all()
            .build()
    });
    RUNTIME.as_ref().map_err(|error| io::Error::other(format!("cannot start a thread: {error}")))
}

/// Runs `future` in the background. Dropping the handle does not cancel it.
pub fn spawn<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    Ok(get_runtime()?.spawn(COUNTERS.scope(get_counters(), future)))
}

/// Runs `future` to completion on this thread, which may belong to the caller's own runtime. It
/// ignores cancellation, so it also suits a commit and the cleanup after an interrupt.
pub fn block_on<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    poll_until_ready(future, || Ok(()))
}

/// Like [`block_on`], but drops `future` and fails once the run is cancelled.
pub fn block_on_cancellable<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    // Readers would retry `io::ErrorKind::Interrupted`. The run restores the kind when it ends.
    poll_until_ready(future, || signals::check().map_err(|it| io::Error::other(it.to_string())))
}

/// `Runtime::block_on` would panic on a thread of another runtime.
fn poll_until_ready<T>(
    future: impl Future<Output = io::Result<T>>,
    check_cancellation: impl Fn() -> io::Result<()>,
) -> io::Result<T> {
    let _guard = get_runtime()?.enter();
    // The cooperative budget of an enclosing task is not renewed while this call blocks.
    let mut future = pin!(coop::unconstrained(future));
    let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return result;
        }
        check_cancellation()?;
        thread::park_timeout(cancellation::POLL_INTERVAL);
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
