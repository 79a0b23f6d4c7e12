//! Stratified block sampling, and the range boundaries of a total order.

use std::ops::Range;

use mr_core::Result;
use mr_core::format::Cut;
use twox_hash::XxHash3_64;

use super::splitter::{Splitter, create_file_split};
use super::{FileSplit, MapTaskSpec};
use crate::shuffle::merge::Merge;
use crate::shuffle::record::common_prefix_len;

/// Blocks are small and numerous, because all keys in a block of sorted input are similar.
const BLOCK_BYTES: u64 = 8 << 10;
/// A block of a binary format costs a whole page and a dictionary of each column, so there is at
/// most one for this many bytes of input, unless that gives fewer than [`MIN_BINARY_BLOCK_COUNT`].
const MIN_BINARY_STRATUM_BYTES: u64 = 4 << 20;
const MIN_BINARY_BLOCK_COUNT: u64 = 32;
/// Longer boundaries are truncated, which affects only the balance of the partitions.
const MAX_BOUNDARY_LEN: usize = 1 << 10;

/// Returns the sample size in bytes for a total order over `partition_count` partitions.
pub fn compute_sample_size(partition_count: usize) -> u64 {
    (partition_count as u64 * 4).max(64) * BLOCK_BYTES
}

impl Splitter<'_> {
    /// Returns tasks that read about `bytes`: one block from each of many equal strata of the
    /// input. Each block's offset is a hash, to avoid aliasing with periodic data.
    pub fn plan_sample(&self, bytes: u64) -> Result<Vec<MapTaskSpec>> {
        let total = self.source.input.bytes();
        if bytes >= total {
            return self.plan_full_scan();
        }
        let max_block_count = match self.has_binary_format()? {
            true => (total / MIN_BINARY_STRATUM_BYTES).max(MIN_BINARY_BLOCK_COUNT),
            false => u64::MAX,
        };
        let block_count = bytes.div_ceil(BLOCK_BYTES).min(max_block_count);
        let stratum_start =
            |index: u64| (u128::from(total) * u128::from(index) / u128::from(block_count)) as u64;
        let block = |index: u64| {
            let (len, start) = (bytes / block_count, stratum_start(index));
            let start = start
                + XxHash3_64::oneshot(&index.to_le_bytes())
                    % (stratum_start(index + 1) - start - len + 1);
            start..start + len
        };
        let blocks: Vec<Range<u64>> = (0..block_count).map(block).collect();

        let (mut sampled_files, mut start) = (Vec::new(), 0);
        for (index, file) in self.source.input.files.iter().enumerate() {
            let end = start + file.len;
            let ranges = blocks[blocks.partition_point(|block| block.end <= start)..].iter();
            let ranges = ranges.take_while(|block| block.start < end);
            let ranges: Vec<_> =
                ranges.map(|b| b.start.max(start) - start..b.end.min(end) - start).collect();
            start = end;
            if !ranges.is_empty() && file.len > 0 {
                sampled_files.push((index, file, ranges));
            }
        }
        let cuts = self.detect_cuts(&Vec::from_iter(sampled_files.iter().map(|it| it.0)))?;
        let (mut splits, mut unaligned_files) = (Vec::new(), Vec::new());
        for (index, file, ranges) in sampled_files {
            let cut = self.get_cut(&cuts, index)?;
            if cut == Cut::Whole {
                let sampled_bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
                let sample_fraction = sampled_bytes as f64 / file.len as f64;
                splits.push(FileSplit {
                    sample_fraction,
                    ..create_file_split(index, 0, file.len, cut)
                });
            } else {
                splits.extend(ranges.iter().map(|range| {
                    create_file_split(index, range.start, range.end - range.start, cut)
                }));
            }
            if cut == Cut::Scan {
                unaligned_files.push(index);
            }
        }
        let splits_per_task = splits.len().div_ceil(self.context.get_parallelism()).max(1);
        let tasks = splits
            .chunks(splits_per_task)
            .map(|splits| self.create_task(splits.to_vec()))
            .collect();
        self.align_tasks(tasks, &unaligned_files)
    }

    /// Whether the format of the first file is not text, as Parquet is not.
    fn has_binary_format(&self) -> Result<bool> {
        let input = &self.source.input;
        let Some(first) = input.find_first_file() else { return Ok(false) };
        let resolution = input.resolve_files(&self.request, 1)?;
        Ok(!input.formats.get_by_name(resolution.get(first).format())?.is_text())
    }
}

/// Returns boundaries that divide `sample`, of size `bytes`, into equal partitions. A key that
/// exceeds one partition gets exactly one, and the remaining keys are divided among the others.
pub fn compute_boundaries(
    sample: &mut Merge,
    mut bytes: u64,
    partition_count: usize,
) -> Result<Vec<Vec<u8>>> {
    let (mut boundaries, mut previous, mut partition_bytes) =
        (Vec::<Vec<u8>>::new(), Vec::new(), 0);
    while let Some((block, record)) = sample.current() {
        let key = &block[record.key..record.value];
        let key = &key[..key.len().min(MAX_BOUNDARY_LEN)];
        if key != previous {
            let remaining_partitions = (partition_count - boundaries.len()) as u64;
            if partition_bytes > 0
                && partition_bytes * remaining_partitions >= bytes
                && remaining_partitions > 1
            {
                boundaries.push(key[..=common_prefix_len(key, &previous)].to_vec());
                (bytes, partition_bytes) = (bytes - partition_bytes, 0);
            }
            key.clone_into(&mut previous);
        }
        partition_bytes += (record.end - record.start()) as u64;
        sample.advance()?;
    }
    Ok(boundaries)
}
