//! The record format, `.mrr`: typed rows between jobs.
//!
//! ```text
//! | "\x89MRR" | version: u32 | schema block | row block | ... | end block |
//! ```
//!
//! Blocks have the [common checksummed layout](crate::codec::block), and their items are rows. The schema
//! is JSON, rows are [packed](crate::output::encoder::Encoding::Packed), and the end block is empty.
//!
//! A split owns the blocks that start in it, and finds the first by its sync marker. A header is
//! valid only at its own offset, so a record file stored inside a field is not mistaken for blocks.
//! Reading a block also validates the next header, so a corrupt block is never silently skipped.
//!
//! An intermediate result may also have the binary fields of `row/arrow/binary.rs`. It has its own
//! version number, which only a run's later steps accept.

#[cfg(feature = "parquet")]
mod binary;
pub(super) mod read;
pub(super) mod write;

use serde::{Deserialize, Serialize};

use crate::Column;

const NAME: &str = "records";
const EXTENSION: &str = "mrr";
const MAGIC: [u8; 4] = *b"\x89MRR";
/// Version 2 added nested types, durations and the NULL type to the schema. Version 1 is a subset.
const VERSION: u32 = 2;
/// The version of an intermediate result. It never outlives the program that wrote it.
const INTERMEDIATE_VERSION: u32 = u32::MAX;
/// Maximum body size of a block that has more than one row.
const MAX_BLOCK_BYTES: usize = 64 << 10;

/// The record format, for reading and for writing.
pub struct Records {
    version: u32,
}

impl Records {
    /// The files that users store.
    pub const STORED: Self = Self { version: VERSION };
    /// The rows that one step keeps for later steps.
    pub const INTERMEDIATE: Self = Self { version: INTERMEDIATE_VERSION };
}

#[derive(Serialize, Deserialize)]
struct RecordSchema {
    columns: Vec<Column>,
    /// False if the columns have only positional names.
    named: bool,
}
