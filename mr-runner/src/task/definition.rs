//! A job with its types erased.

use std::collections::BTreeMap;
use std::sync::Arc;

use mr_core::output::Layout;
use mr_core::{Output, Result, value};

use super::attempt::TaskAttempt;
use super::chained_stage::ChainedStage;
use super::combiner::group::GroupFunction;
use super::key_columns::KeyVerifier;
use super::reduce::ReducerFactory;
use super::sorted_source::DirectReducer;
use super::sorted_source::mapper::RunMapperFactory;
use crate::checkpoint::phase::Phase;
use crate::plan::input::JobInput;
use crate::plan::output_settings::OutputSettings;
use crate::plan::sorted_runs::SortedRuns;
use crate::shuffle::partitioner::PartitionFunction;
use crate::shuffle::record::Order;

/// The body of a map task, monomorphized for the job's types.
pub type TaskFunction<'j> = dyn Fn(&mut TaskAttempt, &mut Output) -> Result + Sync + 'j;

/// The type-erased form of a [`Job`](crate::Job), whose methods document the fields.
pub struct JobDefinition<'j> {
    pub name: String,
    pub sources: Vec<JobInput>,
    /// The map function of each of `sources`.
    pub mappers: Vec<Box<TaskFunction<'j>>>,
    /// By index, the map functions of those `sources` whose tasks may share a combiner's table.
    pub group_mappers: BTreeMap<usize, Box<GroupFunction<'j>>>,
    /// By index, the mappers of those `sources` that may be merged without a shuffle.
    pub run_mappers: BTreeMap<usize, Box<dyn RunMapperFactory + 'j>>,
    /// Replaces `run_mappers` and `reducer` in a task whose sources are all merged.
    pub direct_reducer: Option<Box<DirectReducer<'j>>>,
    /// Whether a merged file that is not a sorted run is an error, and no reason to shuffle.
    pub requires_merge: bool,
    pub key_verifier: Option<KeyVerifier>,
    /// The number of `sources` that were added to the left and to the right side of a cogroup.
    pub side_source_counts: [usize; 2],
    pub reducer: Option<Arc<dyn ReducerFactory + 'j>>,
    /// The shuffles and reducers that follow `reducer`.
    pub chained_stages: Vec<ChainedStage<'j>>,
    /// Shuffles of earlier steps, which the reduce phase reads before that of `sources`.
    pub merged_inputs: Vec<SortedRuns>,
    /// Whether the shuffle of `sources` is the job's result, so that `reducer` does not run.
    pub is_kept: bool,
    pub order: Order,
    /// Each map task encodes its values with a clone.
    pub value_encoder: value::Encoder,
    pub partitioning: PartitioningScheme<'j>,
    pub reducer_count: Option<usize>,
    pub output: OutputSettings,
    /// The output layout, if an operator has resolved it before this job is planned.
    pub layout: Option<Layout>,
    pub state_fraction: f64,
}

/// The assignment of keys to partitions.
pub enum PartitioningScheme<'j> {
    Hash,
    TotalOrder,
    Custom(Box<PartitionFunction<'j>>),
}

impl JobDefinition<'_> {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            sources: Vec::new(),
            mappers: Vec::new(),
            group_mappers: BTreeMap::new(),
            run_mappers: BTreeMap::new(),
            direct_reducer: None,
            requires_merge: false,
            key_verifier: None,
            side_source_counts: [0; 2],
            reducer: None,
            chained_stages: Vec::new(),
            merged_inputs: Vec::new(),
            is_kept: false,
            order: Order::Keys,
            value_encoder: value::Encoder::default(),
            partitioning: PartitioningScheme::Hash,
            reducer_count: None,
            output: OutputSettings::default(),
            layout: None,
            state_fraction: 0.0,
        }
    }

    /// Whether every source is on one side of a cogroup, so that left values precede right values.
    pub fn is_left_first(&self) -> bool {
        self.side_source_counts.iter().sum::<usize>() == self.sources.len()
            && self.merged_inputs.is_empty()
    }

    /// Returns the phase that does not run, because its input is the job's result.
    pub fn get_kept_phase(&self) -> Option<Phase> {
        let stage_index = self.chained_stages.iter().position(|stage| stage.is_kept);
        stage_index.map(Phase::Chained).or(self.is_kept.then_some(Phase::Reduce))
    }

    /// Returns the phases whose tasks may write rows, in order.
    pub fn list_writing_phases(&self) -> impl Iterator<Item = Phase> + use<> {
        let chained_phases = (0..self.chained_stages.len()).map(Phase::Chained);
        [Phase::Map, Phase::Reduce].into_iter().chain(chained_phases)
    }
}
