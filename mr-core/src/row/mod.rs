//! Rows: the representation in which every format passes records to a mapper.

#[cfg(feature = "parquet")]
pub(crate) mod arrow;
pub(crate) mod batch;
pub(crate) mod comparison;
pub(crate) mod de;
mod de_buffered;
mod de_directories;
pub(crate) mod de_field;
pub(crate) mod de_json;
pub(crate) mod de_text;
mod de_tuple;
pub(crate) mod field;
pub(crate) mod json;
pub(crate) mod record;
pub(crate) mod value;
pub(crate) mod view;
