//! A two-phase, disk-to-disk MapReduce framework.
//!
//! # The model
//!
//! ```text
//! files → splits → Mapper → Combiner → sort → disk ‖ merge → Reducer → part files
//! ```
//!
//! 1. The input is divided into splits. Each map task passes its records to a clone of your [`Mapper`],
//!    which emits keys and values. A [`Combiner`] may fold values with the same key.
//! 2. They are sorted by [`key`] and written to disk, so the data need not fit in memory.
//! 3. Once all map tasks have finished, each reduce task merges its partitions. It calls your
//!    [`Reducer`] once per key, in key order, with that key's [`Values`] in input order.
//! 4. The rows written to [`Output`] are published atomically.
//!
//! A task may be retried, or run on another machine, so what it writes should depend on its input
//! alone. Threads, memory and split size then never change the rows.
//!
//! ```no_run
//! use mr_runner::{Inputs, Job, Run, map_fn, reduce_fn, words};
//!
//! fn main() -> std::process::ExitCode {
//!     mr_runner::main(|run: &Run, inputs: Inputs| {
//!         let split = map_fn(|line: &str, out| words(line).try_for_each(|word| out.emit(word, 1)));
//!         let add = |total: &mut u64, count| *total += count;
//!         let sum = reduce_fn(|word: &str, counts, out| out.write(&(word, counts.sum::<u64>())));
//!         Job::new(sum).map_combine(run.input(inputs.paths)?, split, add).run(run)
//!     })
//! }
//! ```
//!
//! That is a whole program. [`main`] gives it a command line, with flags for threads, memory,
//! formats, filters, resuming and clusters; [`run()`] takes the same as [`Options`].
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | Write a closure whose types borrow | [`signature!`] |
//! | Read CSV, JSON Lines or Parquet (the feature `parquet`) | A struct as [`Mapper::In`] |
//! | Process whole columns (the feature `parquet`) | `ArrowBatch` as [`Mapper::In`], `Output::write_record_batch` |
//! | Read whole files, multi-line records or rows in memory | [`Run::input_files`], [`Input::record_delimiter`], [`Input::record_start`], [`Run::input_from_rows`] |
//! | Update counters, or skip a bad record | [`Emit::count`], [`Output::count`], [`Error::bad_record`] |
//! | Sort each key's values, or the whole output | [`Reducer::SORT_VALUES`], [`Job::total_order`], [`Desc`] |
//! | Omit the reducer | [`Job::map_only`] |
//! | Look up keys in a small input | [`Run::side_input`], [`Run::cache_table`], [`Run::cache_file`] |
//! | Join two inputs, skewed or not | [`Joiner`], [`Join`] |
//! | Reduce two inputs of different types together | [`Job::map_left`], [`Job::map_right`], [`Values::split`] |
//! | Read a key's values twice | [`Values::rewindable`] |
//! | Chain or repeat jobs | [`Job::keep`] |
//! | Join the same input in every round | [`Run::partition`], [`Shuffle::keep`], [`Job::merge`], [`Run::cache_table`] |
//! | Feed a reducer from a join or another reducer | [`Join::map`], [`Join::map_values`], [`Job::chain`] |
//! | Write several tables, or a directory per value | [`Job::run_to`], [`Job::named_output`], [`Job::partition_by`] |
//! | Run jobs in a service | [`run_with_value`], [`CancellationToken`], [`ProgressCallback`], [`SharedMemoryPool`] |
//! | Join or group a table again without a shuffle | [`Job::bucket_by`], [`Job::key_columns`], [`Job::map_sorted`], [`Strategy::Merge`] |
//! | Test a job | [`testing`] |
//! | Add a file format | [`mod@format`] |

// docs/architecture.md gives the order in which these modules may import each other.
pub mod cli;
pub mod testing;

mod api;
mod checkpoint;
mod driver;
mod executor;
mod memory;
mod operators;
mod plan;
mod report;
mod runtime;
mod shuffle;
mod sink;
mod storage;
mod sys;
mod task;

pub use api::cat::cat;
pub use api::closure::{self, Emitter, chain_fn, join_fn, map_fn, reduce_fn};
pub use api::job_function::JobFunction;
pub use api::paths::IntoPaths;
pub use api::run::{Run, run, run_with_value};
pub use clap;
pub use cli::{Inputs, main};
pub use driver::Kept;
pub use memory::shared_pool::SharedMemoryPool;
pub use mr_core::format::get_output_format as output_format;
pub use mr_core::output::JsonCopier;
#[cfg(feature = "parquet")]
pub use mr_core::{
    ArrowBatch, ArrowColumn, ListRef, MapRef, StructRef, arrow_array, arrow_buffer, arrow_schema,
    arrow_select,
};
pub use mr_core::{
    Buffer, Chained, ChainedReducer, Cogrouped, Column, ColumnPath, ColumnResolver, Combiner,
    Counters, Decimal, Desc, Emit, Error, ErrorKind, Field, InputPosition, Kind, Mapper, Message,
    Number, Output, Partitioner, Position, Record, Reducer, Remedy, RemedyAction, Result,
    Rewindable, Row, RowWriter, Schema, Setting, Shape, Task, Ticks, TimeUnit, Type, ValueRef,
    Values, WithRaw, cogroup, format_decimal, hash_partition, key, length_prefix, load_short,
    message, parse_int, prefetch, same_bytes, suggest_remedy, value, words,
};
pub use mr_distcache::Files;
pub use operators::cache::files::CachedFiles;
pub use operators::cache::table::CachedTable;
pub use operators::chain::Shuffle;
pub use operators::chain::job::ChainedJob;
pub use operators::join::options::{How, Strategy, Validate};
pub use operators::join::sample::{Sample, SampledKey};
pub use operators::join::typed::{Joiner, Typed};
pub use operators::join::{Join, Keys, RawJoiner};
pub use operators::partitioned::Partitioned;
pub use plan::input::Input;
pub use plan::output_settings::NamedOutput;
pub use report::model::{
    HotKey, InputReport, JoinReport, PhaseReport, Report, StepReport, TaskReport,
};
pub use report::progress::{ProgressCallback, ProgressEvent, ProgressEventKind};
pub use runtime::options::{Executor, Options};
pub use shuffle::sort_buffer::memory_sorter::MemorySorter;
pub use sink::options::WriteOptions;
pub use storage::key_layout::{Bucketing, KeyLayout, SortColumn};
pub use storage::manifest::{Manifest, PartEntry, PartFormat, PendingCommit, SchemaColumn};
pub use sys::cancellation::CancellationToken;
pub use sys::mmap_vec::MmapVec;
pub use sys::watchdog::Watchdog;
pub use task::job::{Job, MapOnly};
pub use task::scratch_file::ScratchFile;

/// File formats: their options, and the traits that add one.
pub mod format {
    pub use mr_core::Batch;
    pub use mr_core::format::{
        Bounds, Condition, Cut, Filter, InputFormat, Projection, Query, Quote, RangeReader,
        ReadOptions, Reader, RecordStart, Source, Split,
    };
    pub use mr_core::output::{
        Compression, Encoder, Encoding, Fields, FileSpec, OutputFormat, Rows, Writer,
    };
}

#[cfg(test)]
mod tests;

/// The tutorial's programs, as tests. The file is a link, which `cargo package` follows.
#[cfg(doctest)]
#[doc = include_str!("../tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../pipelines.md")]
struct Pipelines;

#[cfg(doctest)]
#[doc = include_str!("../embedding.md")]
struct Embedding;

#[cfg(all(doctest, feature = "parquet"))]
#[doc = include_str!("../types.md")]
struct RustTypes;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
