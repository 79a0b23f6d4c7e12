//! The spills of a shuffle that outlive their step, as the input of later merges.

use std::sync::Arc;

use mr_core::{Error, Result};

use crate::checkpoint::commit_record::SideOutputs;
use crate::shuffle::spill::Spill;
use crate::sink::part::Part;

/// The `directory` of the side-output files that are spills.
const SPILL_DIRECTORY: &str = "spills";
/// The side-output counter of their number of partitions.
const PARTITION_COUNT: &str = "partitions";

/// Hash-partitioned runs that are sorted by key.
#[derive(Clone)]
pub struct SortedRuns {
    /// In input order.
    pub spills: Vec<Spill>,
    pub partition_count: usize,
    /// The name of the step that wrote them.
    pub lineage: String,
    /// Keeps the files from being deleted.
    pub _handle: Arc<dyn Send + Sync>,
}

/// Adds `spills` to the side outputs of their step, so that they are kept and deleted with them.
pub fn store_spills(outputs: &mut SideOutputs, spills: Vec<Spill>, partition_count: usize) {
    let directory = SPILL_DIRECTORY.to_owned();
    outputs.counters.add(PARTITION_COUNT, partition_count as u64);
    outputs.files.extend(spills.into_iter().map(|Spill { path, index, .. }| Part {
        path,
        directory: directory.clone(),
        bytes: index,
        ..Part::default()
    }));
}

/// Returns the spills and the partition count that [`store_spills`] added, if it was called.
pub fn load_spills(outputs: &SideOutputs) -> Option<(Vec<Spill>, usize)> {
    let files = outputs.files.iter().filter(|file| file.directory == SPILL_DIRECTORY);
    let spills = files.map(|file| Spill::new(file.path.clone(), file.bytes)).collect();
    let partition_count = outputs.counters.get(PARTITION_COUNT) as usize;
    (partition_count > 0).then_some((spills, partition_count))
}

/// Returns the partition count of a job that merges `inputs`, unless there are none.
/// `required_count` is the job's own reducer count.
///
/// A partition is a range of hashes, so it is the union of adjacent partitions of any multiple of
/// the count.
pub fn select_partition_count(
    inputs: &[SortedRuns],
    required_count: Option<usize>,
) -> Result<Option<usize>> {
    let counts = || inputs.iter().map(|input| input.partition_count);
    let divides_all = |divisor: &usize| counts().all(|count| count.is_multiple_of(*divisor));
    match (required_count, counts().min()) {
        (_, None) => Ok(None),
        (Some(count), _) if divides_all(&count) => Ok(Some(count)),
        (Some(count), _) => Err(Error::usage(format!(
            "a job with {count} reducers cannot merge inputs with {:?} partitions: its reducer \
             count must divide each of those",
            Vec::from_iter(counts())
        ))),
        (None, Some(min_count)) => Ok((1..=min_count).rev().find(divides_all)),
    }
}
