//! Plans the sources that skip the shuffle: reduce tasks merge their files as sorted runs.

use std::ops::Range;

use mr_core::Result;
use mr_core::format::Cut;
use serde::{Deserialize, Serialize};

use super::input::Input;
use super::splitter::create_file_split;
use super::{MIB, MapTaskSpec, Plan, check_reducer_count};
use crate::runtime::context::RunContext;
use crate::storage::key_layout::KeyLayout;
use crate::storage::listing::key_layouts::{FileLayout, read_file_layouts};

/// A shuffle on all workers is faster than a merge on fewer than this fraction of them.
const MAX_WORKERS_PER_PARTITION: usize = 4;
/// Inputs up to this size are merged in any number of partitions.
const MAX_SERIAL_BYTES: u64 = 64 * MIB;

/// An input that its manifests describe as bucketed or sorted.
pub struct SortedInput {
    pub layout: KeyLayout,
    pub runs: Vec<FileRun>,
    pub bytes: u64,
}

/// Consecutive files of one bucket, whose concatenation is sorted.
pub struct FileRun {
    pub files: Range<usize>,
    pub bucket: usize,
    pub bucket_count: usize,
}

/// The part of a plan that concerns merged sources.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MergePlan {
    /// The indices of the merged sources, in ascending order.
    pub sources: Vec<usize>,
    /// The runs of each partition, in input order. Empty if no source is merged.
    pub runs: Vec<Vec<MapTaskSpec>>,
    /// For each source that could not be merged, its index and the reason.
    pub refusals: Vec<(usize, String)>,
}

impl Input {
    /// Whether the manifest of an earlier run lists any of the files.
    pub(crate) fn has_published_files(&self) -> bool {
        !self.is_intermediate && self.files.iter().any(|file| file.dialect.is_some())
    }
}

impl SortedInput {
    /// Reads the manifests of `input`. The inner error is the reason why it cannot be merged.
    pub fn read(context: &RunContext, input: &Input) -> Result<Result<Self, String>> {
        let files = if input.has_published_files() { &input.files[..] } else { &[] };
        let layouts = read_file_layouts(context.storage(), files)?;
        let Some(FileLayout { layout, .. }) = layouts.iter().flatten().next() else {
            return Ok(Err("it is neither bucketed nor sorted".to_owned()));
        };
        let mut runs = Vec::<FileRun>::new();
        for (index, (file, found)) in input.files.iter().zip(&layouts).enumerate() {
            let Some(&FileLayout { bucket, bucket_count, .. }) =
                found.as_ref().filter(|it| it.layout.has_same_key(layout))
            else {
                return Ok(Err(format!("{} is not {layout}", file.name.display())));
            };
            let continues_run = |run: &FileRun| {
                let previous = &input.files[run.files.end - 1].name;
                layout.bucketing.is_none()
                    && previous.parent() == file.name.parent()
                    && *previous < file.name
            };
            match runs.last_mut() {
                Some(run) if continues_run(run) => run.files.end += 1,
                _ => runs.push(FileRun { files: index..index + 1, bucket, bucket_count }),
            }
        }
        Ok(Ok(Self { layout: (**layout).clone(), runs, bytes: input.bytes() }))
    }
}

/// Returns the number of partitions in which `inputs` can be merged, or the reason why a shuffle is
/// better. `reducer_count` is the count that the job requires.
///
/// `hash_partition` scales the hash, so a partition of a divisor of the bucket count is a range of
/// whole buckets.
pub fn select_partition_count(
    context: &RunContext,
    inputs: &[&SortedInput],
    reducer_count: Option<usize>,
    is_required: bool,
) -> Result<usize, String> {
    let bucket_counts = inputs.iter().flat_map(|input| &input.runs).map(|run| run.bucket_count);
    let common_count = bucket_counts.fold(0, compute_gcd);
    let (workers, bytes) =
        (context.get_parallelism(), inputs.iter().map(|it| it.bytes).sum::<u64>());
    let is_too_serial = common_count.saturating_mul(MAX_WORKERS_PER_PARTITION) < workers
        && bytes > MAX_SERIAL_BYTES;
    match reducer_count.or(context.options().reducers) {
        Some(count) if common_count.is_multiple_of(count) => Ok(count),
        Some(count) => {
            Err(format!("{count} reducers do not divide the bucket count, {common_count}"))
        }
        None if is_too_serial && !is_required => {
            Err(format!("a merge would use {common_count} of {workers} threads"))
        }
        None => check_reducer_count(common_count)
            .map(|()| common_count)
            .map_err(|_| format!("the bucket count, {common_count}, is too large")),
    }
}

fn compute_gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { compute_gcd(b, a % b) }
}

impl Plan {
    /// Replaces the map tasks of the `merged` sources by runs in `partition_count` partitions.
    pub fn merge_sources<'i>(
        &mut self,
        merged: impl IntoIterator<Item = (usize, &'i Input, &'i SortedInput)>,
        partition_count: usize,
    ) {
        self.partition_count = partition_count;
        self.sample_tasks.clear();
        self.merge.runs = vec![Vec::new(); partition_count];
        for (source, input, sorted) in merged {
            self.merge.sources.push(source);
            self.map_tasks.retain(|task| task.source != source);
            for FileRun { files, bucket, bucket_count } in &sorted.runs {
                let create_split =
                    |file: usize| create_file_split(file, 0, input.files[file].len, Cut::Whole);
                let splits = files.clone().map(create_split).collect();
                self.merge.runs[bucket / (bucket_count / partition_count)]
                    .push(MapTaskSpec { source, splits });
            }
        }
    }
}

impl MergePlan {
    /// Adds the size of each partition's runs to `sizes`.
    pub fn add_sizes(&self, sizes: &mut [u64]) {
        for (size, runs) in sizes.iter_mut().zip(&self.runs) {
            *size += runs.iter().map(MapTaskSpec::count_bytes).sum::<u64>();
        }
    }

    /// Returns how many of a partition's `runs` precede the shuffled sources, which are adjacent.
    pub fn count_leading_runs(&self, runs: &[MapTaskSpec]) -> usize {
        let leading_count = self.sources.iter().enumerate().take_while(|(i, it)| i == *it).count();
        runs.partition_point(|run| run.source < leading_count)
    }
}
