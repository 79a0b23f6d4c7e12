//! The distributed cache: small inputs, copied once per machine and mapped read-only.
//!
//! ```text
//! Entry --Cache::localize--> Files --into_table--> ShardedTable --get--> ValueList
//! ```
//!
//! Jobs use it through `Run::cache_file` and `Run::cache_table` of `mr-runner`.

mod cache;
mod entry;
mod locked_directory;
mod shard;
mod table;
mod value_list;

pub use cache::Cache;
pub use entry::{ChecksumCheck, Entry, Files, Member};
pub use locked_directory::{LockedDirectory, is_same_file, retry_while_occupied};
pub use shard::ShardWriter;
pub use table::{Group, Probe, ShardedTable, shard_of};
pub use value_list::ValueList;
