//! From the map tasks' spills to one sorted stream per partition.

pub(crate) mod merge;
pub(crate) mod partitioner;
#[cfg_attr(feature = "internals", allow(missing_docs, reason = "exported only by `internals`"))]
pub mod record;
pub(crate) mod sort_buffer;
#[cfg_attr(feature = "internals", allow(missing_docs, reason = "exported only by `internals`"))]
pub mod spill;
