//! Parquet, on `parquet::arrow`.

mod encode;
pub(super) mod read;
pub(super) mod write;

/// The Parquet format, for reading and for writing.
pub(crate) struct Parquet;
