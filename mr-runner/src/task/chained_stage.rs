//! The reducers that follow the first one in a step.

use std::sync::Arc;

use mr_core::{Reducer, value};

use super::job::get_short_type_name;
use super::reduce::{ReducerFactory, create_reducer_factory, create_value_encoder, get_order};
use crate::plan::Plan;
use crate::shuffle::record::Order;

/// A shuffle by hash and its reducer. The first stage of a job receives pairs from the tasks of the
/// map and reduce phases, and each later one from the reducer of the preceding stage.
#[derive(Clone)]
pub struct ChainedStage<'j> {
    pub(crate) name: &'static str,
    pub(crate) reducer: Arc<dyn ReducerFactory + 'j>,
    pub(crate) order: Order,
    pub(crate) value_encoder: value::Encoder,
    /// The exact number of reduce tasks, if the job requires one.
    pub(crate) reducer_count: Option<usize>,
    /// Whether the tasks that feed this stage run its reducer themselves on the keys of which they
    /// have all values. Only the first stage can.
    pub(crate) is_colocated: bool,
    /// Whether the shuffle is the job's result, so that `reducer` does not run.
    pub(crate) is_kept: bool,
}

impl<'j> ChainedStage<'j> {
    pub(crate) fn new<R: Reducer + 'j>(reducer: R) -> Self {
        Self {
            name: get_short_type_name::<R>(),
            reducer: create_reducer_factory(reducer),
            order: get_order::<R>(),
            value_encoder: create_value_encoder::<R>(),
            reducer_count: None,
            is_colocated: false,
            is_kept: false,
        }
    }

    pub(crate) fn get_partition_count(&self, plan: &Plan) -> usize {
        self.reducer_count.unwrap_or(plan.partition_count)
    }

    /// Returns the maximum number of `stages` whose shuffles one task writes.
    pub(crate) fn count_concurrent_shuffles(stages: &[Self]) -> usize {
        match stages {
            [first, _, ..] if first.is_colocated => 2,
            _ => stages.len().min(1),
        }
    }
}
