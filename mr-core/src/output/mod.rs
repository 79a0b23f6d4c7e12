//! Encodes the rows that a job writes, and defines the traits of an output format.
//!
//! ```text
//! Output --Encoder--> chunks of encoded rows --Sink--> a format's Writer --> part files
//! ```

#[cfg(feature = "parquet")]
pub(crate) mod arrow;
pub(crate) mod buffered_row;
pub(crate) mod byte_search;
pub(crate) mod csv_quoting;
pub(crate) mod encoder;
pub(crate) mod field_sink;
#[cfg(feature = "parquet")]
pub(crate) mod field_types;
pub(crate) mod format;
pub(crate) mod layout;
pub(crate) mod nested_json;
pub(crate) mod packed;
pub(crate) mod partitioner;
pub(crate) mod rows;
pub(crate) mod serializer;
pub(crate) mod table;
pub(crate) mod table_columns;
pub(crate) mod type_inference;
pub(crate) mod unquoted_field;

pub use self::encoder::{Encoder, Encoding};
pub use self::format::{Compression, FileSpec, OutputFormat, Writer};
#[doc(hidden)]
pub use self::layout::create_undeclared_output_error;
pub use self::layout::{Layout, NamedLayout};
pub use self::packed::Fields;
#[doc(hidden)]
pub use self::partitioner::{PartitionKeys, RowScanner};
pub use self::rows::Rows;
#[doc(hidden)]
pub use self::rows::{Chunk, RowBuffer, Sink};
#[doc(hidden)]
pub use self::table_columns::TableColumns;
#[doc(hidden)]
pub use self::type_inference::SchemaInference;
pub use crate::row::json::copier::JsonCopier;
