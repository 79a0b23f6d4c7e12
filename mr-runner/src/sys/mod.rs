//! Everything that is specific to the operating system: limits, signals, threads and mappings.

pub(crate) mod cancellation;
pub(crate) mod console;
pub(crate) mod filesystem;
pub(crate) mod limits;
pub(crate) mod machine;
pub(crate) mod mmap_vec;
pub(crate) mod panics;
pub(crate) mod run_scope;
pub(crate) mod signals;
pub(crate) mod threads;
pub(crate) mod watchdog;
