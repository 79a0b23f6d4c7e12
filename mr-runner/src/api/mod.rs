//! The types that a job's `main` calls: thin facades over the driver and the operators.

pub(crate) mod cat;
mod chain;
pub mod closure;
pub(crate) mod job;
pub(crate) mod job_function;
pub(crate) mod join;
mod json;
pub(crate) mod output_path;
pub(crate) mod paths;
mod records;
pub(crate) mod run;
