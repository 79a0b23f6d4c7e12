//! The options and shared resources of a run, for the planner, the executors and the driver.

pub(crate) mod context;
pub(crate) mod options;
