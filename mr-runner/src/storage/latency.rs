//! The interfaces through which a storage with high latency batches listings and reads ahead.

#![cfg_attr(
    not(any(feature = "object-store", feature = "internals")),
    expect(dead_code, reason = "only objects use the fields")
)]

use std::path::{Path, PathBuf};

use mr_core::Result;

use super::listing::MemoryCheck;

/// An object up to this length is always fetched whole.
pub const MAX_SMALL_OBJECT_LEN: u64 = 256 << 10;

/// The metadata of URLs, which a storage fetches in bulk and then answers from memory.
pub trait ListingCache {
    /// Describes `paths` concurrently. A trailing slash asks only whether it is a directory.
    fn prefetch_metadata(&self, paths: &[PathBuf]);

    /// Lists `directories` concurrently.
    fn prefetch_directories(&self, directories: &[PathBuf], scope: &ListingScope) -> Result;

    /// Returns the paths in `directory`: at least those that `scope` selects.
    fn list_paths(&self, directory: &Path, scope: &ListingScope) -> Result<Vec<PathBuf>>;

    /// Empties the cache, and returns whether each manifest that it has seen is still current.
    fn revalidate(&self) -> Result<bool>;
}

/// The part of a directory that is listed.
pub struct ListingScope<'a> {
    /// The start of the names in the directory. It is empty for a recursive listing.
    pub name_prefix: &'a str,
    pub is_recursive: bool,
    /// Whether a recursive listing may omit a subdirectory.
    pub is_pruned: Option<&'a dyn Fn(&Path) -> bool>,
    pub check_memory: MemoryCheck<'a>,
}

/// The memory with which a process reads objects.
#[derive(Clone, Copy)]
pub struct ReadAheadBudget {
    /// The capacity of the block cache.
    pub cache_bytes: u64,
    /// The bytes that all open readers together may hold.
    pub read_ahead_bytes: u64,
    /// The bytes that one reader may request ahead of its reads.
    pub window_len: u64,
    /// Maximum number of concurrent requests.
    pub connection_count: usize,
    /// The bytes that are taken from the memory pool for all of this.
    pub reserved_bytes: u64,
}

/// Enough for metadata files, and small enough to need no reservation.
impl Default for ReadAheadBudget {
    fn default() -> Self {
        Self {
            cache_bytes: 1 << 20,
            read_ahead_bytes: 2 << 20,
            window_len: 1 << 20,
            connection_count: 16,
            reserved_bytes: 0,
        }
    }
}
