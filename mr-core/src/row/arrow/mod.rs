//! Batches whose columns are Arrow arrays.

pub(crate) mod batch;
pub(crate) mod binary;
pub(crate) mod column;
pub(crate) mod de;
pub(super) mod de_direct;
pub(crate) mod de_source;
pub(crate) mod nested;
pub(crate) mod null_markers;
mod scalar_column;
mod stored_integers;
pub(crate) mod strings;
pub(crate) mod types;
