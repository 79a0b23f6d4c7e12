//! The memory pool, and the only code that divides [`Options::memory`](crate::Options::memory).
//!
//! ```text
//! | process | reservations of the driver | task 1 | task 2 | ... |   `pool`
//!                                        /          \
//!          | formats | I/O | record copies | state | working |       `budget`
//! ```
//!
//! Concurrent runs can take their budgets from a `shared_pool`.

pub(crate) mod budget;
pub(crate) mod pool;
pub(crate) mod read_ahead;
pub(crate) mod shared_pool;
