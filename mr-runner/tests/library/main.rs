//! Integration tests of the public API, as a host program calls it.

#[cfg(feature = "parquet")]
mod arrow;
#[cfg(feature = "parquet")]
mod binary_intermediates;
mod cancellation;
mod closures;
mod embedding;
mod errors;
mod events;
mod explain;
#[cfg(feature = "parquet")]
mod field_types;
mod growing_inputs;
mod layers;
mod memory_input;
mod pipelines;
mod progress;
mod quiet;
mod resume_key;
mod rows;
mod shared_pool;
mod values;
mod word_count;

use std::path::Path;

use mr_runner::{Options, Result};

/// Options of a quiet run that writes to `directory/out`.
fn build_options(directory: &Path) -> Options {
    Options { output: Some(directory.join("out")), quiet: true, ..Options::default() }
}

/// Returns the output in `directory/out` as text.
fn read_output(directory: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    mr_runner::cat(&directory.join("out"), &mut bytes)?;
    Ok(String::from_utf8(bytes)?)
}
