//! Progress reporting during a run, and the summary and report after it.

pub(crate) mod model;
pub(crate) mod page;
pub(crate) mod progress;
mod progress_bar;
pub(crate) mod secrets;
pub(crate) mod skew;
pub(crate) mod summary;
pub(crate) mod task_monitor;
#[cfg(test)]
mod tests;
pub(crate) mod units;
