//! The machine's clock, hostname and CPU count.

use std::time::{SystemTime, UNIX_EPOCH};

/// Returns the seconds since the Unix epoch, which are comparable between processes.
pub(crate) fn get_unix_seconds() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// Returns the node name from `uname`.
pub(crate) fn get_hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Returns the number of CPUs available under the affinity mask and the cgroup's quota.
pub(crate) fn get_cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
