//! [`JobFunction`]: the signature of the function that starts a program's jobs.

use mr_core::{Counters, Result};

use super::run::Run;

/// What [`main`](crate::main) takes: a function or closure `FnOnce(&Run, A)` that returns
/// `Result<()>`, or the `Result<Counters>` of its last [`Job::run`](crate::Job::run).
// As a trait, it keeps `A` the only type parameter of `main`, which callers name: `main::<Inputs>`.
pub trait JobFunction<A>: FnOnce(&Run, A) -> Result<Self::Value> {
    /// The value that the function returns on success. It is discarded.
    type Value;
}

impl<A, T: JobValue, F: FnOnce(&Run, A) -> Result<T>> JobFunction<A> for F {
    type Value = T;
}

/// The values that may be discarded. Any other type could hide an error or a job that never ran.
#[diagnostic::on_unimplemented(
    message = "a job function returns `Result<()>` or `Result<Counters>`, not `Result<{Self}>`",
    note = "end it with `job.run(run)` or `Ok(())`"
)]
pub trait JobValue {}

impl JobValue for () {}
impl JobValue for Counters {}
