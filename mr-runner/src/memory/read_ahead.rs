//! The memory with which a process reads from object stores.

use mr_core::format::InputFile;

use super::budget::MIB;
use crate::storage::location::is_url;
use crate::storage::{MAX_SMALL_OBJECT_LEN, ReadAheadBudget};
use crate::sys::limits;

/// The blocks take this fraction of the run's budget, up to a maximum for each thread.
const CAPACITY_DIVISOR: u64 = 8;
const MAX_BYTES_PER_THREAD: u64 = 128 * MIB as u64;
/// The cache grows by at most this fraction of the budget to hold all small objects of an input.
const SMALL_OBJECT_DIVISOR: u64 = 4;
/// Enough for one thread to read 1 GB/s at a latency of 30 ms.
const MAX_WINDOW_LEN: u64 = 32 * MIB as u64;
/// The buffers of HTTP and TLS.
const CONNECTION_BYTES: u64 = 64 << 10;
const MAX_CONNECTION_COUNT: u64 = 256;
/// The client's resident code, threads and certificates.
const CLIENT_BYTES: u64 = 4 * MIB as u64;

/// Returns the budget for a process with `capacity` bytes, in which `thread_count` threads read.
pub fn compute_read_ahead_budget(capacity: u64, thread_count: usize) -> ReadAheadBudget {
    let thread_count = thread_count.max(1) as u64;
    let block_bytes = (capacity / CAPACITY_DIVISOR).min(thread_count * MAX_BYTES_PER_THREAD);
    let connection_count = (block_bytes / (4 * CONNECTION_BYTES))
        .min(limits::get_open_file_limit() / 4)
        .clamp(ReadAheadBudget::default().connection_count as u64, MAX_CONNECTION_COUNT);
    ReadAheadBudget {
        cache_bytes: block_bytes / 2,
        read_ahead_bytes: block_bytes / 2,
        // A reader also holds the block that it is reading, and may exceed its window by another.
        window_len: (block_bytes / 3 / thread_count).min(MAX_WINDOW_LEN),
        connection_count: connection_count as usize,
        reserved_bytes: block_bytes + connection_count * CONNECTION_BYTES + CLIENT_BYTES,
    }
}

/// Enlarges the cache of `budget` to hold the small objects among `files`, if they fit. The planner
/// and the tasks each read all of them in order, so a smaller cache would have no hits.
pub fn add_small_objects(
    budget: ReadAheadBudget,
    capacity: u64,
    files: &[InputFile],
) -> ReadAheadBudget {
    let objects = files.iter().filter(|it| it.len <= MAX_SMALL_OBJECT_LEN && is_url(&it.path));
    let total_bytes: u64 = objects.map(|file| file.len + (1 << 10)).sum();
    // Half of the original cache remains for the other files.
    let added_bytes = total_bytes.saturating_sub(budget.cache_bytes / 2);
    if added_bytes > capacity / SMALL_OBJECT_DIVISOR {
        return budget;
    }
    ReadAheadBudget {
        cache_bytes: budget.cache_bytes + added_bytes,
        reserved_bytes: budget.reserved_bytes + added_bytes,
        ..budget
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_grows_only_if_it_then_holds_all_small_objects() {
        let files = vec![InputFile::new("s3://bucket/key".into(), 100 << 10); 10_000];
        for (capacity, holds_all) in [(8 << 30, true), (256 << 20, false)] {
            let base = compute_read_ahead_budget(capacity, 2);
            let budget = add_small_objects(base, capacity, &files);
            assert_eq!(budget.cache_bytes > 10_000 * (101 << 10), holds_all);
            assert_eq!(budget.reserved_bytes > base.reserved_bytes, holds_all);
        }
    }
}
