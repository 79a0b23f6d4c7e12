//! Verifies speculative CSV splits, and aligns them to record boundaries.

use std::collections::BTreeSet;

use mr_core::Result;
use mr_core::format::{Split, exact_splits};

use super::input::JobInput;
use super::{FileSplit, MapTaskSpec};
use crate::checkpoint::commit_record::CommitRecord;
use crate::runtime::context::RunContext;
use crate::sys::threads::map_in_parallel;

/// The index of an input, and the index of a file in that input.
pub type FileId = (usize, usize);

/// Maximum bytes in one range of the parallel scan.
const SCAN_BYTES: u64 = 16 << 20;

/// Returns the files in which a split's first record does not follow the previous split's last
/// record.
pub fn find_misaligned_files(tasks: &[MapTaskSpec], commits: &[CommitRecord]) -> BTreeSet<FileId> {
    let mut misaligned_files = BTreeSet::new();
    let mut previous_split = None;
    for (task, commit) in tasks.iter().zip(commits) {
        for (file_split, &(first, mut next)) in task.splits.iter().zip(&commit.edges) {
            let file = (task.source, file_split.file);
            // The splits of a sample are not adjacent, and cannot be verified.
            if let Some((same_file, end, expected)) = previous_split
                && file_split.is_speculative
                && (same_file, end) == (file, file_split.split.start)
            {
                if first.min(expected) >= file_split.split.end {
                    // The split is inside one long record, whose end its reader does not find.
                    next = expected;
                } else if first != expected {
                    misaligned_files.insert(file);
                }
            }
            previous_split = Some((file, file_split.split.end, next));
        }
    }
    misaligned_files
}

/// Scans `file` from each tokenizer state, and moves the offsets of its splits to record
/// boundaries.
pub fn align_splits(
    tasks: &mut [MapTaskSpec],
    file: FileId,
    source: &JobInput,
    context: &RunContext,
) -> Result {
    // Tasks are in file order, so a binary search finds those that read `file`.
    let get_file_id = |task: &MapTaskSpec, split: Option<&FileSplit>| {
        (task.source, split.map_or(0, |split| split.file))
    };
    let start = tasks.partition_point(|task| get_file_id(task, task.splits.last()) < file);
    let end = tasks.partition_point(|task| get_file_id(task, task.splits.first()) <= file);
    let tasks = tasks[start..end].iter_mut();
    let splits =
        tasks.flat_map(|task| &mut task.splits).filter(|file_split| file_split.file == file.1);
    let splits: Vec<_> = splits.collect();

    let len = source.input.files[file.1].len;
    let edges = splits.iter().flat_map(|file_split| [file_split.split.start, file_split.split.end]);
    let scan_offsets = (0..len).step_by(SCAN_BYTES as usize).chain([len]);
    let offsets: Vec<u64> =
        edges.chain(scan_offsets).collect::<BTreeSet<_>>().into_iter().collect();
    let ranges =
        offsets.windows(2).map(|pair| Split { start: pair[0], end: pair[1], exact: false });
    let ranges: Vec<_> = ranges.collect();

    let crossings = context.pool.run_within_budget(|budget| {
        let request = source.request(budget.record_limit);
        map_in_parallel(budget.threads, &ranges, |&split| {
            crate::sys::signals::check()?;
            source.input.open(file.1, &request)?.crossing(split)
        })
    })?;
    let exact = exact_splits(&ranges, &crossings);
    let align_offset = |offset: u64| {
        let index = offsets.partition_point(|&earlier| earlier < offset);
        exact.get(index).map_or(len, |split| split.start)
    };
    for file_split in splits {
        let (start, end) =
            (align_offset(file_split.split.start), align_offset(file_split.split.end));
        (file_split.split, file_split.is_speculative) = (Split { start, end, exact: true }, false);
    }
    Ok(())
}
