//! The parameters of a running task.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::Buffer;
use mr_core::output::Layout;

use super::definition::{JobDefinition, PartitioningScheme};
use crate::checkpoint::phase::Phase;
use crate::memory::budget::TaskBudget;
use crate::plan::Plan;
use crate::report::task_monitor::TaskMonitor;
use crate::shuffle::partitioner::{Partitioning, RangePartitioner};
use crate::shuffle::spill::Spill;
use crate::shuffle::spill::shared::SharedSpills;
use crate::sink::options::{Target, WriteOptions};
use crate::storage::Storage;
use crate::storage::uploads::PartUploader;

/// The spills that a phase reads, in input order.
pub type ShuffleInput = [Spill];

/// Everything that the tasks of one phase depend on. A task is a function of this context and its
/// index, and has no access to the run, the executor or other tasks.
pub struct TaskContext<'a> {
    pub job: &'a JobDefinition<'a>,
    pub plan: &'a Plan,
    pub phase: Phase,
    /// Empty in a phase that reads input files.
    pub shuffle_input: &'a ShuffleInput,
    /// The open files of `shuffle_input`, if the tasks share them.
    pub shared_spills: Option<SharedSpills<'a>>,
    pub monitor: &'a TaskMonitor<'a>,
    pub budget: &'a TaskBudget,
    pub target: Target,
    pub layout: &'a Layout,
    pub write: &'a WriteOptions,
    pub storage: &'a Arc<dyn Storage>,
    /// Set if the parts are uploaded to an output in an object store.
    pub uploader: Option<&'a Arc<dyn PartUploader>>,
    /// Directory for parts that will be published, on the output's filesystem.
    pub part_directory: PathBuf,
    /// Directories for spills and intermediate parts, one for each disk. Not empty.
    pub spill_directories: Vec<PathBuf>,
    /// A directory on this node's disk, for the files that no other task reads. Without one, they
    /// are in `spill_directories`.
    pub local_directory: Option<&'a Path>,
    /// Whether spills are in `local_directory` too, because the worker merges them afterwards.
    pub spills_locally: bool,
    /// Whether `shuffle_input` is read over a network, and so in few, large ranges.
    pub prefetches_spills: bool,
    pub compress_spills: bool,
    /// Maximum number of bad records that one task may skip.
    pub max_bad_records: u64,
}

impl<'a> TaskContext<'a> {
    /// Returns the assignment of the mappers' keys to partitions.
    pub fn create_partitioning(&self) -> Partitioning<'a> {
        match (&self.job.partitioning, &self.plan.boundaries) {
            (PartitioningScheme::Custom(custom), _) => {
                Partitioning::Custom(custom, Buffer::default())
            }
            (_, Some(boundaries)) => Partitioning::Range(RangePartitioner::new(boundaries)),
            _ => Partitioning::Hash,
        }
    }
}
