//! Writes a task's rows to part files, and publishes or prints the parts of a job.
//!
//! ```text
//! rows -+-----------------------------------------------------+-> PartWriter -+-> OUT/
//!       +-> PartitionedWriter -+------------------------------+               +-> stdout
//!                              +-> shuffle -> RegroupWriter --+
//! ```

pub(crate) mod bucket_cache;
pub(crate) mod column_check;
pub(crate) mod compressor;
pub(crate) mod inferring_sink;
pub(crate) mod options;
pub(crate) mod part;
pub(crate) mod part_file;
pub(crate) mod part_writer;
pub(crate) mod partitioned_writer;
pub(crate) mod publish;
pub(crate) mod regroup;
pub(crate) mod stdout;
pub(crate) mod table_update;
#[cfg(test)]
mod tests;
