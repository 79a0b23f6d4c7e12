//! Operations that consist of several steps: joins and the distributed cache.

pub(crate) mod bucketing;
pub(crate) mod cache;
pub(crate) mod chain;
pub(crate) mod join;
pub(crate) mod key_types;
pub(crate) mod memory_input;
pub(crate) mod partitioned;
pub(crate) mod write_result;
