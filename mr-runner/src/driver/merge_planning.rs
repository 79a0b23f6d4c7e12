//! Decides which sources of a job skip the shuffle, and when a step falls back to one.

use mr_core::{Error, ErrorKind, Result};

use crate::executor::step::Step;
use crate::plan::Plan;
use crate::plan::merged_sources::{SortedInput, select_partition_count};
use crate::runtime::context::RunContext;
use crate::task::definition::{JobDefinition, PartitioningScheme};

/// Changes `plan` to merge those sources of `job` that allow it and are bucketed or sorted.
pub fn plan_merged_sources(context: &RunContext, job: &JobDefinition, plan: &mut Plan) -> Result {
    let mut merged = Vec::new();
    for &source in job.run_mappers.keys() {
        match SortedInput::read(context, &job.sources[source].input)? {
            Ok(sorted) => merged.push((source, sorted)),
            Err(reason) => plan.merge.refusals.push((source, reason)),
        }
    }
    // Spills mix the shuffled sources, so a run between two of them could not keep the input order.
    let is_shuffled = |source: &usize| merged.iter().all(|(other, _)| other != source);
    let shuffled = Vec::from_iter((0..job.sources.len()).filter(is_shuffled));
    if let [first, .., last] = shuffled[..] {
        let enclosed = merged.extract_if(.., |(source, _)| (first..last).contains(source));
        let reason = "it is between two shuffled inputs";
        plan.merge.refusals.extend(enclosed.map(|(source, _)| (source, reason.to_owned())));
    }
    if merged.is_empty() {
        return Ok(());
    }

    let inputs = Vec::from_iter(merged.iter().map(|(_, sorted)| sorted));
    let selection = select_partition_count(context, &inputs, job.reducer_count, job.requires_merge);
    let is_total_order = matches!(job.partitioning, PartitioningScheme::TotalOrder);
    let reason = match selection {
        Ok(2..) if is_total_order => "a total order cannot use buckets".to_owned(),
        Ok(count)
            if !job.merged_inputs.is_empty()
                || !count.is_power_of_two() && job.get_kept_phase().is_some() =>
        {
            "a kept shuffle determines the partitions".to_owned()
        }
        Ok(count) => {
            let inputs = merged.iter().map(|(it, sorted)| (*it, &job.sources[*it].input, sorted));
            plan.merge_sources(inputs, count);
            return Ok(());
        }
        Err(reason) => reason,
    };
    plan.merge.refusals.extend(merged.iter().map(|(source, _)| (*source, reason.clone())));
    Ok(())
}

/// Whether `error` reports that a merged file of `step` is not the sorted run that it should be.
pub fn is_invalid_run(step: &Step, error: &Error) -> bool {
    let ErrorKind::LostSpill(path) = error.kind() else { return false };
    let mut inputs = step.plan.merge.sources.iter().map(|&source| &step.job.sources[source].input);
    inputs.any(|input| input.files.iter().any(|file| file.name == *path))
}

/// Whether `step` should run again without merged sources, after it failed with `error`. Runs that
/// are open together have a lower record limit than a map task.
pub fn should_shuffle_instead(step: &Step, error: &Error) -> bool {
    let may_fall_back = !step.job.requires_merge && !step.plan.merge.sources.is_empty();
    may_fall_back && (error.is_memory_limit() || is_invalid_run(step, error))
}
