//! Coalesces shuffle partitions into tasks, by their measured sizes.

use super::{MIB, MergeTaskSpec};

/// Several tasks per worker balance the load.
const TASKS_PER_WORKER: u64 = 4;
const PREFERRED_MIN_TASK_BYTES: u64 = 16 * MIB;

/// Coalesces small adjacent partitions, so that a small job writes one file and a large job uses
/// all `workers`. If `workers` is `None`, each partition is one task.
pub fn coalesce(sizes: &[u64], workers: Option<usize>) -> Vec<MergeTaskSpec> {
    coalesce_into(sizes, workers, TASKS_PER_WORKER)
}

/// Like [`coalesce`], with one task for each worker. Larger tasks combine their output better.
pub fn coalesce_for_combiner(sizes: &[u64], workers: Option<usize>) -> Vec<MergeTaskSpec> {
    coalesce_into(sizes, workers, 1)
}

/// Divides the partitions among tasks that each fill several files of `max_file_size` bytes, because
/// a task's last file is not full. The result does not depend on the number of workers.
pub fn coalesce_for_files(sizes: &[u64], max_file_size: u64) -> Vec<MergeTaskSpec> {
    const MIN_FILES_PER_TASK: u64 = 8;
    const MIN_TASK_BYTES: u64 = 128 * MIB;
    let min_bytes = max_file_size.saturating_mul(MIN_FILES_PER_TASK).max(MIN_TASK_BYTES);
    group_partitions(sizes, |task_bytes, _, remaining_bytes| {
        task_bytes.min(remaining_bytes) < min_bytes
    })
}

fn coalesce_into(
    sizes: &[u64],
    workers: Option<usize>,
    tasks_per_worker: u64,
) -> Vec<MergeTaskSpec> {
    let total: u64 = sizes.iter().sum();
    let target = workers.map(|workers| {
        // Each task ends with an fsync, whose latency dominates a short task.
        let bytes_per_worker = total.div_ceil(workers as u64);
        (bytes_per_worker / tasks_per_worker)
            .max(bytes_per_worker.min(PREFERRED_MIN_TASK_BYTES))
            .clamp(MIB, 1024 * MIB)
    });
    group_partitions(sizes, |task_bytes, bytes, remaining_bytes| {
        // A small final task would start only when the others end, and extend the phase.
        target.is_some_and(|target| {
            bytes == 0
                || task_bytes + bytes / 2 < target
                || task_bytes + remaining_bytes < target + target / 3
        })
    })
}

/// Adds a partition to the last task if `fits` accepts the sizes of that task, of the partition, and
/// of all partitions from it on.
fn group_partitions(sizes: &[u64], fits: impl Fn(u64, u64, u64) -> bool) -> Vec<MergeTaskSpec> {
    let (mut tasks, mut remaining_bytes) = (Vec::<MergeTaskSpec>::new(), sizes.iter().sum());
    for (partition, &bytes) in sizes.iter().enumerate() {
        match tasks.last_mut() {
            Some(last) if fits(last.bytes, bytes, remaining_bytes) => {
                last.partitions.end += 1;
                last.bytes += bytes;
            }
            _ => tasks.push(MergeTaskSpec { partitions: partition..partition + 1, bytes }),
        }
        remaining_bytes -= bytes;
    }
    tasks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_fills_several_files() {
        let count_partitions = |max_file_size| {
            let tasks = coalesce_for_files(&[100 * MIB; 10], max_file_size);
            Vec::from_iter(tasks.iter().map(|task| task.partitions.len()))
        };
        assert_eq!(count_partitions(1), [2; 5]);
        assert_eq!(count_partitions(32 * MIB), [3, 3, 4]);
        assert_eq!(count_partitions(u64::MAX), [10]);
    }

    #[test]
    fn small_adjacent_partitions_are_coalesced_and_large_ones_are_not() {
        let ranges = |sizes: &[u64], workers| -> Vec<_> {
            coalesce(sizes, workers).into_iter().map(|task| task.partitions).collect()
        };
        assert_eq!(ranges(&[10, 0, 20], Some(8)).as_slice(), std::slice::from_ref(&(0..3)));
        assert_eq!(ranges(&[10, 10, 90 * MIB, 10, 10], Some(2)), [0..2, 2..3, 3..5]);
        assert_eq!(ranges(&[10, 0], None), [0..1, 1..2]);
        assert_eq!(ranges(&[4 * MIB, 3 * MIB, 2 * MIB, MIB], Some(2)), [0..1, 1..4]);
    }
}
