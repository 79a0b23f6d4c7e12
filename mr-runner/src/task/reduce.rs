//! Reduce tasks: each partition's merged records, a group at a time.

use std::sync::{Arc, Mutex};

use mr_core::group_reader::{GroupBuffers, GroupReader};
use mr_core::groups::{GroupCursor, MergedRecordSource};
use mr_core::{Buffer, Error, ErrorKind, Output, Reducer, Result, Task, Values, key, value};

use super::attempt::TaskAttempt;
use super::context::TaskContext;
use super::sorted_source::RunOpener;
use super::task_sink::TaskSink;
use super::value_store::SpillableValueStore;
use crate::checkpoint::phase::Phase;
use crate::shuffle::merge::Merge;
use crate::shuffle::merge::fan_in::{InputRuns, Merger};
use crate::shuffle::record::Order;
use crate::sink::regroup::RegroupWriter;
use crate::sys::panics;
use crate::sys::threads::lock_ignoring_poison;

/// Creates a clone of a job's reducer for each task.
pub trait ReducerFactory: Send + Sync {
    /// Returns a clone whose [`start`](Reducer::start) has been called.
    fn start_reducer(&self, task: &Task) -> Result<Box<dyn GroupReducer + '_>>;
}

/// A started [`Reducer`] with its types erased.
pub trait GroupReducer: Send {
    /// Declares that in each group of a cogroup, no left value follows a right value.
    fn assume_left_first(&mut self);

    /// Reduces each group of `source`. After an error, `key` is the encoded key of the failed group.
    fn reduce_groups(
        &mut self,
        source: &mut dyn MergedRecordSource,
        key: &mut Buffer,
        output: &mut Output,
    ) -> Result;

    fn finish(&mut self, output: &mut Output) -> Result;
}

/// The mutex avoids requiring `R: Sync`.
struct CloningFactory<R>(Mutex<R>);

impl<R: Reducer> ReducerFactory for CloningFactory<R> {
    fn start_reducer(&self, task: &Task) -> Result<Box<dyn GroupReducer + '_>> {
        let mut reducer = lock_ignoring_poison(&self.0).clone();
        reducer.start(task)?;
        Ok(Box::new(StartedReducer {
            reducer,
            task: task.clone(),
            scratch: Buffer::default(),
            buffers: None,
            is_left_first: false,
        }))
    }
}

struct StartedReducer<R> {
    reducer: R,
    task: Task,
    /// The buffer into which keys are decoded.
    scratch: Buffer,
    /// Set after a successful call of `reduce_groups`.
    buffers: Option<GroupBuffers>,
    is_left_first: bool,
}

impl<R: Reducer> GroupReducer for StartedReducer<R> {
    fn assume_left_first(&mut self) {
        self.is_left_first = true;
    }

    fn reduce_groups(
        &mut self,
        source: &mut dyn MergedRecordSource,
        key: &mut Buffer,
        output: &mut Output,
    ) -> Result {
        let create_buffers = || GroupBuffers::new(Box::new(SpillableValueStore::new(&self.task)));
        let buffers = self.buffers.take().unwrap_or_else(create_buffers);
        let mut groups = GroupReader::new(source, buffers, self.is_left_first);
        while groups.next_key(key) {
            let key = key::decode(key, self.scratch.room(key.len()))?;
            let result = self.reducer.reduce(key, Values::new(&mut groups), output);
            // A read error takes precedence, because it may have caused the reducer's error.
            groups.check().and(result)?;
        }
        groups.finish().map(|buffers| self.buffers = Some(buffers))
    }

    fn finish(&mut self, output: &mut Output) -> Result {
        self.buffers.take().map_or(Ok(()), GroupBuffers::remove_files)?;
        self.reducer.finish(output)
    }
}

pub fn create_reducer_factory<'j>(reducer: impl Reducer + 'j) -> Arc<dyn ReducerFactory + 'j> {
    Arc::new(CloningFactory(Mutex::new(reducer)))
}

/// Returns the sort order of the shuffle before `R`.
pub fn get_order<R: Reducer>() -> Order {
    if R::SORT_VALUES { Order::KeysAndValues } else { Order::Keys }
}

/// Creates an encoder of values that `R` will decode.
pub fn create_value_encoder<R: Reducer>() -> value::Encoder {
    value::Encoder::new::<R::Value<'_>>(|bytes| value::decode::<R::Value<'_>>(bytes).is_ok())
}

/// Calls a reducer from `factory` with each group of the task's partitions.
pub fn run_task(
    attempt: &mut TaskAttempt,
    output: &mut Output,
    sink: &TaskSink,
    factory: &dyn ReducerFactory,
    order: Order,
) -> Result {
    let mut key = Buffer::default();
    let result = panics::catch(|| {
        let mut reducer = factory.start_reducer(&attempt.task)?;
        if attempt.context.phase == Phase::Reduce && attempt.context.job.is_left_first() {
            reducer.assume_left_first();
        }
        let TaskContext { phase, plan, .. } = attempt.context;
        let has_runs = *phase == Phase::Reduce && !plan.merge.sources.is_empty();
        let mut opener = has_runs.then(|| RunOpener::new(attempt, sink.create_output(attempt)));
        for_each_partition(attempt, order, opener.as_mut(), |merge| {
            reducer.reduce_groups(merge, &mut key, output)
        })?;
        opener.map_or(Ok(()), |opener| opener.finish(&mut attempt.commit))?;
        reducer.finish(output)
    });
    result.map_err(|error| add_key_context(error, &key))
}

/// Writes the rows that earlier tasks sorted by directory.
pub fn regroup_rows(attempt: &mut TaskAttempt) -> Result {
    let mut regroup =
        RegroupWriter::new(attempt.create_part_writer(), &attempt.context.plan.task_local_files);
    regroup.separates_tasks = attempt.context.job.output.key_layout.bucketing.is_some();
    let mut key = Buffer::default();
    for_each_partition(attempt, Order::Keys, None, |merge| {
        let mut groups = GroupCursor::default();
        while groups.next_key(merge, &mut key) {
            while let Some(block) = groups.next_value(merge, |bytes, len, _| Ok(&bytes[..len])) {
                regroup.write(&key, block)?;
            }
        }
        groups.check()
    })?;
    regroup.finish().map(|parts| attempt.commit_parts(parts))
}

fn for_each_partition(
    attempt: &mut TaskAttempt,
    order: Order,
    mut opener: Option<&mut RunOpener>,
    mut read: impl FnMut(&mut Merge) -> Result,
) -> Result {
    let TaskContext { plan, phase, shuffle_input, monitor, budget, .. } = *attempt.context;
    let plan = &plan.get_merge_tasks(phase)[attempt.task.index];
    let spiller = attempt.create_pass_spiller();
    let shared_spills = attempt.context.shared_spills.as_ref();
    let budget = shared_spills.map_or(budget, |it| &it.budget);
    let budget = if opener.is_some() { budget.exclude_runs() } else { *budget };
    let mut merger = if attempt.context.prefetches_spills {
        let partitions = plan.partitions.clone();
        Merger::with_prefetch(shuffle_input, partitions, order, &budget, spiller, monitor)?
    } else if let Some(shared_spills) = shared_spills {
        let files = shared_spills.open_files(attempt.context.storage, &plan.partitions)?;
        Merger::from_files(files, order, &budget, spiller, monitor)
    } else {
        Merger::new(shuffle_input, order, &budget, spiller, monitor)?
    };
    for partition in plan.partitions.clone() {
        let runs =
            opener.as_mut().map_or_else(InputRuns::default, |it| it.list_runs(attempt, partition));
        merger.merge_with_runs(partition, runs, |merge| {
            read(merge).map(|()| attempt.commit.report.records_in += merge.record_count)
        })?;
    }
    let report = &mut attempt.commit.report;
    (report.bytes_in, report.merge_passes) = (plan.bytes, merger.passes);
    Ok(())
}

/// Adds the first 80 bytes of the encoded `key` to `error`, because keys need not implement
/// `Debug`.
pub fn add_key_context(error: Error, key: &[u8]) -> Error {
    if key.is_empty() || matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::LostSpill(_)) {
        return error;
    }
    let key = key.trim_suffix(&[0]);
    error.context(format!("key \"{}\"", key[..key.len().min(80)].escape_ascii()))
}
