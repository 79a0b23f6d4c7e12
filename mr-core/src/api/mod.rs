//! The traits that a job implements, and the types that the engine passes to them.

#[cfg(feature = "parquet")]
pub(crate) mod arrow_batch;
pub(crate) mod chained;
pub mod cogroup;
pub(crate) mod combiner;
pub mod group_reader;
pub mod groups;
pub(crate) mod mapper;
pub(crate) mod partitioner;
pub(crate) mod reducer;
pub(crate) mod task;
pub(crate) mod value_streams;
