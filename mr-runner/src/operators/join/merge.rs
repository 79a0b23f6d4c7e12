//! Finds the inputs of a join that are bucketed or sorted by its key.
//!
//! A merge join is the repartition join in which those inputs skip the shuffle. A joiner's key has
//! no column names, so its encoding is compared with the first rows of some files.

use mr_core::format::Split;
use mr_core::{Batch, Buffer, Result, hash_partition};
use serde::{Deserialize, Serialize};

use super::{Join, RawJoiner, format_input_name};
use crate::driver::Driver;
use crate::plan::merged_sources::{FileRun, SortedInput, select_partition_count};

/// The number of runs of each input whose first batch is checked.
const MAX_PROBED_RUNS: usize = 8;

/// The inputs that a merge join would not shuffle.
#[derive(Default, Serialize, Deserialize)]
pub struct MergeChoice {
    pub merged_inputs: Vec<usize>,
    /// For each input, why it is merged or not.
    pub reasons: Vec<String>,
}

impl<J: RawJoiner> Join<J> {
    /// `is_required` selects a merge even if it has too few partitions for all workers.
    pub(super) fn choose_merged_inputs(
        &self,
        driver: &Driver,
        is_required: bool,
    ) -> Result<MergeChoice> {
        let choose = || {
            let mut inputs = Vec::new();
            for (index, input) in self.inputs.iter().enumerate() {
                inputs.push(match SortedInput::read(&driver.context, input)? {
                    Ok(sorted) => self.probe_input(index, &sorted)?.map(|()| sorted),
                    refusal => refusal,
                });
            }
            // Where the bucket counts disagree, the smaller inputs are shuffled.
            loop {
                let merged = Vec::from_iter(inputs.iter().flatten());
                let selection = select_partition_count(&driver.context, &merged, None, is_required);
                let candidates = inputs.iter_mut().filter(|input| input.is_ok());
                match (selection, candidates.min_by_key(|it| it.as_ref().map_or(0, |it| it.bytes)))
                {
                    (Err(reason), Some(smallest)) => *smallest = Err(reason),
                    _ => break,
                }
            }
            let describe = |(index, input): (usize, &Result<SortedInput, String>)| match input {
                Ok(sorted) => format!("the {} side is {}", format_input_name(index), sorted.layout),
                Err(reason) => {
                    format!("the {} side cannot be merged: {reason}", format_input_name(index))
                }
            };
            Ok(MergeChoice {
                merged_inputs: (0..inputs.len()).filter(|&index| inputs[index].is_ok()).collect(),
                reasons: inputs.iter().enumerate().map(describe).collect(),
            })
        };
        // Without a manifest there is nothing to read, and so nothing to remember.
        match self.inputs.iter().any(|input| input.has_published_files()) {
            true => driver.remember(choose),
            false => choose(),
        }
    }

    /// Checks the first keys of some runs. The inner error is the reason why they do not fit.
    fn probe_input(&self, input_index: usize, sorted: &SortedInput) -> Result<Result<(), String>> {
        let (input, mut joiner) = (&self.inputs[input_index], self.joiner.clone());
        let (mut batch, mut key) = (Batch::default(), Buffer::default());
        let runs = sorted.runs.iter().step_by(sorted.runs.len().div_ceil(MAX_PROBED_RUNS));
        for FileRun { files, bucket, bucket_count } in runs {
            let (file, mut previous_key) = (&input.files[files.start], Buffer::default());
            let mut scan = input.open_as_rows(files.start, input.record_limit)?;
            scan.select(Split { start: 0, end: file.len, exact: false })?;
            if !scan.read(&mut batch)? {
                continue;
            }
            for row in batch.rows() {
                key.clear();
                // The join reports a bad record.
                if !joiner.split(input_index, row, &mut key, None).unwrap_or(false) {
                    continue;
                }
                if key[..] < previous_key[..] || hash_partition(&key, *bucket_count) != *bucket {
                    let (layout, path) = (&sorted.layout, file.name.display());
                    return Ok(Err(format!(
                        "it is {layout}, but the join's keys in {path} are not arranged that way"
                    )));
                }
                std::mem::swap(&mut key, &mut previous_key);
            }
        }
        Ok(Ok(()))
    }
}
