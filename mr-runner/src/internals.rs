//! Private code for the fuzz targets in `fuzz/` and the microbenchmarks in `bench/micro/`. It is not
//! part of the API.

use std::path::Path;
use std::sync::Arc;

use mr_core::groups::MergedRecordSource;
use mr_core::{Buffer, Result, key};

use crate::report::progress::Progress;
use crate::report::task_monitor::TaskMonitor;
use crate::shuffle::merge::Merge;
use crate::shuffle::partitioner::Partitioning;
pub use crate::shuffle::record;
use crate::shuffle::record::Order;
use crate::shuffle::sort_buffer::{ShuffleSpec, SortBuffer};
pub use crate::shuffle::spill::reader::*;
pub use crate::shuffle::spill::writer::*;
pub use crate::shuffle::spill::{Spill, Spilled};
use crate::storage::Storage;
use crate::storage::local::LocalStorage;
#[cfg(feature = "object-store")]
pub use crate::storage::object_store::memory::create_memory_bucket;
use crate::storage::path_prefix::PathPrefix;
use crate::task::combiner::CombiningBuffer;

const MEMORY_BYTES: usize = 256 << 20;
const RECORD_LIMIT: usize = 1 << 20;

/// Sorts `keys`, each with the value 1, and writes them as a single partition to spill files whose
/// paths start with `path_prefix`.
pub fn sort_and_spill(keys: &[&[u8]], path_prefix: &Path) -> Result<Spilled> {
    let mut buffer = create_sort_buffer(path_prefix)?;
    for key in keys {
        buffer.push(|staged| key::encode(key, staged), &1_u64)?;
    }
    buffer.finish()
}

/// Like [`sort_and_spill`], with a combiner that sums the values. `keys` borrow from `source`.
pub fn combine_and_spill(keys: &[&[u8]], source: &Buffer, path_prefix: &Path) -> Result<Spilled> {
    let add = |sum: &mut u64, count| *sum += count;
    let mut buffer = CombiningBuffer::new(&add, create_sort_buffer(path_prefix)?, MEMORY_BYTES)?;
    for key in keys {
        buffer.push(key, 1, source.as_padded_slice())?;
    }
    buffer.finish()
}

/// Merges the first partition of `spills`, and returns the number of records.
pub fn merge_spills(spills: &[Spill]) -> Result<usize> {
    let mut segments = Vec::new();
    for spill in spills {
        let mut file = SpillFile::new(&create_local_storage(), spill);
        file.keep_open()?;
        segments.extend(file.segment(0)?);
    }
    let (progress, cancelled) = (Progress::new(true), Arc::default());
    let monitor = TaskMonitor::new(&progress, &cancelled, 1);
    let mut merge = Merge::new(&segments, Order::Keys, &monitor)?;
    let (mut bytes, mut records, mut record_count) = (Buffer::default(), Vec::new(), 0);
    loop {
        merge.fill(&mut bytes, &mut records)?;
        if records.is_empty() {
            return Ok(record_count);
        }
        record_count += records.len();
    }
}

/// Returns the storage on which these functions read and write spills.
pub fn create_local_storage() -> Arc<dyn Storage> {
    Arc::new(LocalStorage)
}

fn create_sort_buffer(path_prefix: &Path) -> Result<SortBuffer<'static>> {
    let spec =
        ShuffleSpec { partition_count: 1, partitioning: Partitioning::Hash, order: Order::Keys };
    let spiller =
        Spiller::new(create_local_storage(), vec![PathPrefix(path_prefix.into())], "map", false);
    SortBuffer::new(spec, MEMORY_BYTES, RECORD_LIMIT, spiller)
}
