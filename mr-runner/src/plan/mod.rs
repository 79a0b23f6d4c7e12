//! The plan: every decision that the driver made for one job. A task is a function of the plan and
//! its index.

pub(crate) mod alignment;
pub(crate) mod coalesce;
pub(crate) mod input;
pub(crate) mod input_guard;
pub(crate) mod merged_sources;
pub(crate) mod output_layout;
pub(crate) mod output_schema;
pub(crate) mod output_settings;
pub(crate) mod prefetch;
pub(crate) mod pruning;
pub(crate) mod record_type;
pub(crate) mod resolution;
pub(crate) mod sample;
pub(crate) mod sorted_runs;
pub(crate) mod splitter;
pub(crate) mod table_schema;

use std::ops::Range;

use mr_core::format::{Dialect, InputResolution, Split};
use mr_core::output::Layout;
use mr_core::{Error, Result};
use serde::{Deserialize, Serialize};

use self::input::JobInput;
use self::merged_sources::MergePlan;
use self::sorted_runs::{SortedRuns, select_partition_count};
use self::splitter::Splitter;
use crate::checkpoint::phase::Phase;
use crate::runtime::context::RunContext;
use crate::sink::inferring_sink::OutputSchemas;
use crate::sink::regroup::TaskLocalFile;

/// Partition count of the shuffle that regroups rows by output directory.
pub const REGROUP_PARTITIONS: usize = 128;

const MIB: u64 = 1 << 20;
/// Each partition has an entry in every spill, and an open page in every sort buffer.
const MAX_PARTITIONS: usize = 1 << 16;

/// The tasks of one step. It is stored as JSON, and extended after each barrier.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The dialect of the first input, which is the default for the output.
    pub dialect: Option<Dialect>,
    /// For each input, how its files are read.
    pub inputs: Vec<InputResolution>,
    /// The column types of a columnar output.
    pub output_schemas: OutputSchemas,
    /// Bytes of memory for a task's reader.
    pub reader_bytes: usize,
    pub partition_count: usize,
    /// Whether each partition has its own reduce task. Otherwise small adjacent partitions are
    /// coalesced.
    pub has_fixed_reducer_count: bool,
    /// The tasks that sample keys for a total order, and the range boundaries computed from those
    /// keys.
    pub sample_tasks: Vec<MapTaskSpec>,
    pub boundaries: Option<Vec<Vec<u8>>>,
    pub map_tasks: Vec<MapTaskSpec>,
    /// The sources that have no map tasks, because reduce tasks read them.
    pub merge: MergePlan,
    /// Planned after the barrier, from the measured partition sizes.
    pub reduce_tasks: Option<Vec<MergeTaskSpec>>,
    /// The tasks of those chained stages that have been planned.
    pub chained_tasks: Vec<Vec<MergeTaskSpec>>,
    /// Whether the job is map-only and has a maximum file size. The regroup phase then writes its
    /// rows, so that a task's end does not end a file.
    pub fills_files: bool,
    pub regroup_tasks: Option<Vec<MergeTaskSpec>>,
    /// Files written by map or reduce tasks. Regrouped files are numbered around them.
    pub task_local_files: Vec<TaskLocalFile>,
}

/// The input of one map task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapTaskSpec {
    /// Index of the job's input.
    pub source: usize,
    pub splits: Vec<FileSplit>,
}

/// A split of one file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSplit {
    pub file: usize,
    pub split: Split,
    /// Whether the split may start inside a quoted field, so that its first record boundary must be
    /// verified.
    pub is_speculative: bool,
    /// The fraction of the split's records that are mapped. It is below 1 only in a sample.
    pub sample_fraction: f64,
}

/// The input of one reduce or regroup task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergeTaskSpec {
    pub partitions: Range<usize>,
    pub bytes: u64,
}

impl Plan {
    /// Name of the stored plan in a step's directory.
    pub const FILE_NAME: &str = "plan.json";

    /// Splits `sources` into tasks. `reducers` is the reducer count that the job requires, if any.
    pub fn new(
        sources: &[JobInput],
        reducers: Option<usize>,
        is_total_order: bool,
        fills_files: bool,
        context: &RunContext,
    ) -> Result<Self> {
        let mut plan = Self { fills_files, ..Self::default() };
        let mut decoded_bytes = 0;
        for (index, source) in sources.iter().enumerate() {
            let resolution = context.pool.run_within_budget(|budget| {
                source.input.resolve_files(&source.request(budget.record_limit), budget.threads)
            })?;
            plan.inputs.push((*resolution).clone());
            let mut splitter = Splitter::new(index, source, context)?;
            if fills_files {
                // The files must not depend on the number of threads.
                splitter.parallelism = REGROUP_PARTITIONS;
            }
            source.input.check_columns(&splitter.request)?;
            decoded_bytes += splitter.decoded_bytes;
            plan.reader_bytes = plan.reader_bytes.max(splitter.estimate_reader_memory()?);
            plan.dialect = plan.dialect.or(splitter.dialect.clone());
            plan.map_tasks.extend(match source.input.sample {
                Some(bytes) => splitter.plan_sample(bytes)?,
                None => splitter.plan_full_scan()?,
            });
        }

        let reducers = reducers.or(context.options().reducers);
        let memory_bound = context.pool.compute_driver_budget()?.compute_partition_count();
        plan.has_fixed_reducer_count = reducers.is_some();
        plan.partition_count = reducers.unwrap_or_else(|| {
            compute_default_partition_count(decoded_bytes, context.get_parallelism(), memory_bound)
        });
        check_reducer_count(plan.partition_count)?;
        if is_total_order && plan.partition_count > 1 {
            let total: u64 = sources.iter().map(|source| source.input.bytes()).sum();
            let sample_fraction =
                sample::compute_sample_size(plan.partition_count) as f64 / total.max(1) as f64;
            for (index, source) in sources.iter().enumerate() {
                let bytes = (source.input.bytes() as f64 * sample_fraction).ceil() as u64;
                plan.sample_tasks
                    .extend(Splitter::new(index, source, context)?.plan_sample(bytes)?);
            }
        }
        Ok(plan)
    }

    /// Adapts the partition count to the shuffles that the job merges, or else to one that it
    /// keeps. `reducers` is as for [`new`](Self::new).
    pub fn align_partitions(
        &mut self,
        merged_inputs: &[SortedRuns],
        keeps_shuffle: bool,
        reducers: Option<usize>,
        workers: usize,
    ) -> Result {
        if let Some(count) = select_partition_count(merged_inputs, reducers)? {
            self.partition_count = count;
        } else if keeps_shuffle && !self.has_fixed_reducer_count {
            // Powers of two divide each other, and a later job may add much larger inputs.
            let min_count = (4 * workers).next_power_of_two().min(MAX_PARTITIONS);
            self.partition_count = min_count.max(1 << self.partition_count.ilog2());
        }
        Ok(())
    }

    /// Whether the job, whose output has `layout`, ends with a regroup phase.
    pub fn regroups_rows(&self, layout: &Layout) -> bool {
        !layout.partition_by.is_empty() || self.fills_files && self.map_tasks.len() > 1
    }

    /// Whether each partition of the regroup phase has consecutive map tasks, and not directories.
    pub fn regroups_by_task(&self, layout: &Layout) -> bool {
        self.fills_files && layout.partition_by.is_empty() && layout.named.is_empty()
    }

    /// The tasks of the sample or the map phase.
    pub fn get_map_tasks(&self, phase: Phase) -> &[MapTaskSpec] {
        if phase == Phase::Sample { &self.sample_tasks } else { &self.map_tasks }
    }

    /// The tasks of a phase that reads spills.
    pub fn get_merge_tasks(&self, phase: Phase) -> &[MergeTaskSpec] {
        let tasks = match phase {
            Phase::Reduce => self.reduce_tasks.as_ref(),
            Phase::Chained(stage_index) => self.chained_tasks.get(stage_index),
            _ => self.regroup_tasks.as_ref(),
        };
        tasks.map_or(&[], Vec::as_slice)
    }

    pub fn count_tasks(&self, phase: Phase) -> usize {
        match phase {
            Phase::Sample | Phase::Map => self.get_map_tasks(phase).len(),
            Phase::Reduce | Phase::Chained(_) | Phase::Regroup => self.get_merge_tasks(phase).len(),
        }
    }

    /// Returns the input size in bytes of each task of `phase`.
    pub fn get_task_sizes(&self, phase: Phase) -> Vec<u64> {
        match phase {
            Phase::Sample | Phase::Map => {
                self.get_map_tasks(phase).iter().map(MapTaskSpec::count_bytes).collect()
            }
            Phase::Reduce | Phase::Chained(_) | Phase::Regroup => {
                self.get_merge_tasks(phase).iter().map(|task| task.bytes).collect()
            }
        }
    }
}

impl MapTaskSpec {
    pub fn count_bytes(&self) -> u64 {
        self.splits.iter().map(|file_split| file_split.split.end - file_split.split.start).sum()
    }
}

/// Fails unless a shuffle can have `count` partitions.
pub fn check_reducer_count(count: usize) -> Result {
    match count {
        1..=MAX_PARTITIONS => Ok(()),
        _ => Err(Error::usage(format!("a job can have 1 to {MAX_PARTITIONS} reducers"))),
    }
}

/// Small partitions sort within the CPU cache, and allow balanced reduce tasks.
fn compute_default_partition_count(bytes: u64, workers: usize, memory_bound: usize) -> usize {
    let max_count = (4 * workers).max(memory_bound).max((bytes / (1024 * MIB)) as usize);
    ((bytes / MIB) as usize).clamp(1, max_count).min(MAX_PARTITIONS)
}
