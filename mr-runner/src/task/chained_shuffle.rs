//! A task's connection to the shuffle of a [`ChainedStage`].

use std::sync::{Arc, Mutex};

use mr_core::{Error, Result, Task, value};

use super::attempt::TaskAttempt;
use super::chained_stage::ChainedStage;
use crate::checkpoint::phase::Phase;
use crate::memory::budget::TaskBudget;
use crate::shuffle::partitioner::Partitioning;
use crate::shuffle::record::Order;
use crate::shuffle::sort_buffer::{ShuffleSpec, SortBuffer};
use crate::shuffle::spill::Spilled;
use crate::shuffle::spill::writer::Spiller;
use crate::sys::threads::lock_ignoring_poison;

/// Creates the sort buffer of one attempt for one stage, and holds its spills until the attempt
/// commits. Operators reach it through the [`Task`] that their mappers and reducers are given.
pub struct ChainedShuffle {
    pub(crate) budget: TaskBudget,
    /// Whether this task runs the stage's reducer on the keys of which it has all values.
    pub(crate) is_colocated: bool,
    partition_count: usize,
    order: Order,
    value_encoder: value::Encoder,
    spiller: Spiller,
    spilled: Arc<Mutex<Spilled>>,
}

impl ChainedShuffle {
    pub(crate) fn new(attempt: &TaskAttempt, stage_index: usize, stage: &ChainedStage) -> Self {
        Self {
            budget: *attempt.context.budget,
            is_colocated: stage.is_colocated && attempt.context.phase == Phase::Reduce,
            partition_count: stage.get_partition_count(attempt.context.plan),
            order: stage.order,
            value_encoder: stage.value_encoder.clone(),
            spiller: attempt.create_spiller(&format!("chained{stage_index}")),
            spilled: Arc::default(),
        }
    }

    /// Returns a connection to the same shuffle for the mapper of a sorted run, with `memory` bytes
    /// and its own `spiller`.
    pub(crate) fn create_for_run(&self, memory: usize, spiller: Spiller) -> Self {
        Self {
            budget: self.budget.with_working(memory),
            is_colocated: false,
            value_encoder: self.value_encoder.clone(),
            spiller,
            spilled: self.spilled.clone(),
            ..*self
        }
    }

    /// Returns the shuffle of the stage `stage_index` of the job that runs `task`.
    pub(crate) fn find(task: &Task, stage_index: usize) -> Result<Arc<Self>> {
        let shuffle = task.chained_shuffles.get(stage_index);
        shuffle
            .and_then(|shuffle| shuffle.clone().downcast().ok())
            .ok_or_else(|| Error::new(format!("the task has no chained shuffle {stage_index}")))
    }

    /// Creates a sort buffer of `memory` bytes. A connection has at most one.
    pub(crate) fn create_sort_buffer(&self, memory: usize) -> Result<SortBuffer<'static>> {
        let Self { partition_count, order, .. } = *self;
        let spec = ShuffleSpec { partition_count, partitioning: Partitioning::Hash, order };
        let mut buffer =
            SortBuffer::new(spec, memory, self.budget.record_limit, self.spiller.clone())?;
        buffer.value_encoder = self.value_encoder.clone();
        Ok(buffer)
    }

    /// Stores the spills of the finished sort buffer for the commit record.
    pub(crate) fn set_spills(&self, spilled: Spilled) {
        lock_ignoring_poison(&self.spilled).append(spilled);
    }

    pub(crate) fn take_spills(&self) -> Spilled {
        std::mem::take(&mut lock_ignoring_poison(&self.spilled))
    }
}
