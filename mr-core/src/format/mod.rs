//! Turns files into rows. The engine reads through a [`Scan`]; to read a format of your own,
//! implement [`InputFormat`].

pub(crate) mod coding;
pub(crate) mod compression;
mod conforming;
pub(crate) mod csv;
pub(crate) mod file;
pub(crate) mod filter;
mod framing;
pub(crate) mod jsonl;
pub(crate) mod lines;
#[cfg(feature = "parquet")]
mod parquet;
pub(crate) mod range_reader;
pub(crate) mod reader;
mod record_delimiter;
mod record_start;
pub(crate) mod records;
pub(crate) mod registry;
pub(crate) mod request;
pub(crate) mod scan;
pub(crate) mod source;
pub(crate) mod split;
mod transcoder;
mod whole_files;
pub(crate) mod writers;

pub use self::coding::{Coding, Compression};
pub use self::conforming::ConformingSink;
pub use self::file::{FileVersion, InputFile};
pub use self::filter::{Bounds, Condition, Filter};
pub use self::range_reader::{InputOpener, MemoryFile, RangeCursor, RangeReader};
pub use self::reader::{InputFormat, Query, Reader};
pub use self::record_start::RecordStart;
pub use self::records::Records;
pub use self::registry::Formats;
pub use self::request::{Dialect, Quote, ReadOptions, Request};
pub use self::scan::directories::is_file_pruned;
pub use self::scan::projection::Projection;
pub use self::scan::resolution::{InputResolution, Resolution, Resolver};
pub use self::scan::{Scan, check_columns};
pub use self::source::{Decoder, Source};
pub use self::split::{Crossing, Cut, Split, exact_splits};
pub use self::writers::get_output_format;
