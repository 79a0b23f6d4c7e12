//! What an mr job is written against. This crate opens no file and starts no thread; `mr-runner`
//! does, and re-exports all that a job's author needs from here.

mod api;
mod codec;
mod counters;
mod error;
pub mod format;
mod number;
pub mod output;
mod row;
mod schema;
mod serde_support;
#[doc(hidden)]
pub mod simd;

#[cfg(feature = "parquet")]
pub use api::arrow_batch::ArrowBatch;
pub use api::chained::{Chained, ChainedReducer};
pub use api::cogroup::{self, Cogrouped};
pub use api::combiner::Combiner;
pub use api::mapper::{Emit, Mapper, Position};
pub use api::partitioner::{Partitioner, hash_partition};
pub use api::reducer::{Reducer, Values};
pub use api::task::Task;
pub use api::value_streams::Rewindable;
pub use codec::key::Desc;
pub use codec::{key, length_prefix, value};
pub use counters::Counters;
pub use error::field_remedy::suggest_remedy;
pub use error::message::Message;
pub use error::position::InputPosition;
pub use error::setting::{Remedy, RemedyAction, Setting};
pub use error::{Error, ErrorKind, IoContext, Result};
#[doc(hidden)]
pub use format::csv::row_scanner::CsvRowScanner;
pub use number::decimal::Decimal;
pub use number::format::format_decimal;
pub use number::grammar::Number;
pub use number::integer::parse_int;
pub use output::table::Output;
pub use output::table::row_writer::RowWriter;
#[cfg(feature = "parquet")]
pub use row::arrow::{
    column::ArrowColumn,
    nested::{ListRef, MapRef, StructRef},
};
pub use row::batch::{Batch, Reject};
pub use row::field::{Field, Kind};
pub use row::record::{Record, Shape, WithRaw};
pub use row::value::{Ticks, TimeUnit, ValueRef};
pub use row::view::Row;
pub use schema::path::{ColumnPath, PathStep};
pub use schema::resolver::ColumnResolver;
pub use schema::{Column, Schema, Type};
#[doc(inline)]
pub use simd::{AsText, Buffer, Text, Words, load_short, prefetch, same_bytes, words};
#[doc(hidden)]
pub use {
    api::task::{SideOutput, SideOutputSink},
    api::{group_reader, groups},
    codec::block,
    error::message::MessageBuilder,
    row::record::with_record,
    schema::union::SchemaUnion,
    serde_support::any_path,
};
#[cfg(feature = "parquet")]
pub use {arrow_array, arrow_buffer, arrow_schema, arrow_select};
