//! The worker-side merge: its reads, its order, its commits, and the figures in docs/cluster.md.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fs, io};

use crossbeam::queue::SegQueue;
use mr_core::format::{InputFile, InputOpener, RangeReader, ReadOptions};
use mr_core::{Emit, Mapper, Output, Reducer, Result, Values};

use super::TestEnvironment;
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::phase::Phase;
use crate::checkpoint::work_directory::WorkDirectory;
use crate::executor::step::Step;
use crate::executor::task_group::{compute_shard_count, run_shard, split_into_shards};
use crate::plan::Plan;
use crate::plan::coalesce::coalesce;
use crate::plan::input::Input;
use crate::runtime::context::{Resources, RunContext};
use crate::runtime::options::{Executor, Options};
use crate::shuffle::spill::{Spill, Spilled};
use crate::sink::options::Target;
use crate::storage::fault_injection::FaultyStorage;
use crate::task::definition::JobDefinition;
use crate::task::job::Job;

const LINE_BYTES: u64 = 200;
const KEY_COUNT: u64 = 997;

/// A file of any size without storage. Each line is its own index, padded with zeros.
struct NumberedLines(u64);

impl RangeReader for NumberedLines {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.0.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let lines = (offset / LINE_BYTES..).map(|index| format!("{index:0199}\n").into_bytes());
        let bytes = lines.flatten().skip((offset % LINE_BYTES) as usize);
        buffer[..len].iter_mut().zip(bytes).for_each(|(target, byte)| *target = byte);
        Ok(len)
    }
}

impl InputOpener for NumberedLines {
    fn open_input(&self, _: &InputFile) -> Result<Arc<dyn RangeReader>> {
        Ok(Arc::new(Self(self.0)))
    }
}

/// Groups line numbers by their remainder, and writes each group in its order of arrival.
#[derive(Clone)]
struct ListByRemainder;

impl Mapper for ListByRemainder {
    type In<'a> = &'a str;
    type Key<'a> = u64;
    type Value<'a> = &'a str;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        out.emit(line.parse::<u64>()? % KEY_COUNT, line)
    }
}

impl Reducer for ListByRemainder {
    type Key<'a> = u64;
    type Value<'a> = &'a str;

    fn reduce(&mut self, key: u64, mut lines: Values<Self>, out: &mut Output) -> Result {
        while let Some(line) = Values::next(&mut lines) {
            out.write(&(key, line.parse::<u64>()?))?;
        }
        Ok(())
    }
}

fn create_job(input_bytes: u64) -> JobDefinition<'static> {
    let file = InputFile::new("lines.txt".into(), input_bytes);
    let input =
        Input::new(Arc::new(NumberedLines(input_bytes)), vec![file], ReadOptions::default());
    Job::new(ListByRemainder).map(input, ListByRemainder).into_definition()
}

/// Returns a worker's context. Its node's disk is the directory `node`.
fn create_context(environment: &TestEnvironment, resources: Resources) -> Result<RunContext> {
    environment.write_file("shared/step/plan.json", "");
    let scratch =
        WorkDirectory::attach(environment.storage.clone(), &environment.get_path("shared"))?;
    let (executor, cache_dir) = (Executor::Command, Some(environment.get_path("node")));
    let options = Options { executor, cache_dir, ..environment.options.clone() };
    Ok(RunContext::new(options, resources, scratch))
}

fn plan_step<'s>(context: &'s RunContext, job: &'s JobDefinition) -> Result<Step<'s>> {
    let plan = Plan::new(&job.sources, None, false, false, context)?;
    Step::new(context, job, "step".into(), plan, Target::Directory)
}

fn list_shards(step: &Step, phase: Phase) -> Vec<Vec<usize>> {
    let tasks = Vec::from_iter(0..step.plan.count_tasks(phase));
    split_into_shards(step, phase, &tasks, compute_shard_count(step, phase))
}

/// Runs `shards`, and returns the groups of records in task order.
fn run_shards(
    step: &mut Step,
    phase: Phase,
    spills: &[Spill],
    shards: &[Vec<usize>],
) -> Result<Vec<Vec<CommitRecord>>> {
    let groups = SegQueue::new();
    for shard in shards {
        let commit = |group| {
            groups.push(group);
            Ok(())
        };
        if let Some(failure) = run_shard(step, phase, spills, shard, commit)?.pop() {
            return Err(failure.error);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|group| group[0].report.index);
    Ok(groups)
}

/// The formula of docs/cluster.md: for each group, a reduce task makes one read of index entries,
/// and one of records for each time that its input fills its buffer.
fn predict_read_count(step: &Step, group_count: usize) -> u64 {
    const BLOCK_BYTES: usize = 65 << 10;
    let buffer_bytes = step.budget.compute_prefetch_bytes(group_count, BLOCK_BYTES) as u64;
    let task_sizes = step.plan.get_task_sizes(Phase::Reduce).into_iter();
    task_sizes.map(|bytes| group_count as u64 * (1 + bytes.div_ceil(buffer_bytes))).sum()
}

/// Runs the reduce phase on the output of `groups`, and checks each key's values and their order.
fn reduce_and_verify(step: &mut Step, groups: &[Vec<CommitRecord>], line_count: u64) -> Result {
    let mut shuffle = Spilled::default();
    groups.iter().flatten().for_each(|record| shuffle.append(record.shuffled.clone()));
    let workers = (!step.plan.has_fixed_reducer_count).then_some(3);
    step.plan.reduce_tasks = Some(coalesce(&shuffle.sizes, workers));
    let (shards, mut actual) = (list_shards(step, Phase::Reduce), BTreeMap::<_, Vec<u64>>::new());
    let records = run_shards(step, Phase::Reduce, &shuffle.spills, &shards)?.concat();
    for part in records.iter().flat_map(|record| &record.parts) {
        for line in fs::read_to_string(&part.path)?.lines() {
            let (key, value) = line.split_once(['\t', ',']).unwrap();
            actual.entry(key.parse::<u64>()?).or_default().push(value.parse()?);
        }
    }
    let list_values = |key| Vec::from_iter((key..line_count).step_by(KEY_COUNT as usize));
    assert!(actual == (0..KEY_COUNT).map(|key| (key, list_values(key))).collect());
    Ok(())
}

#[test]
fn real_shuffle_reads_match_the_formula_and_values_keep_input_order() -> Result {
    const LINE_COUNT: u64 = 50_000;
    let (mut environment, storage) =
        (TestEnvironment::new(), FaultyStorage::new(0..0, io::ErrorKind::Other));
    environment.storage = Arc::new(storage.clone());
    (environment.options.split_size, environment.options.reducers) = (Some(420_000), Some(4));
    let resources = Resources { workers: 1, threads: 2, memory: 256 << 20 };
    let (context, job) =
        (create_context(&environment, resources)?, create_job(LINE_COUNT * LINE_BYTES));
    let mut step = plan_step(&context, &job)?;
    let shards = list_shards(&step, Phase::Map);
    step.budget.working = 300 << 10;
    let groups = run_shards(&mut step, Phase::Map, &[], &shards)?;
    assert_eq!(Vec::from_iter(groups.iter().map(Vec::len)), [6; 4]);
    assert!(groups.iter().flatten().all(|record| record.report.spills > 1));
    // The plan, and a file from each thread for each group. Nothing remains on the node.
    assert_eq!(fs::read_dir(step.get_home_directory())?.count(), 1 + 4 * 2);
    assert_eq!(fs::read_dir(environment.get_path("node"))?.count(), 0);

    for (working, expected_read_count) in [(8 << 20, 32), (2 << 20, 48), (1 << 20, 112)] {
        step.budget.working = working;
        storage.read_count.store(0, Ordering::Relaxed);
        reduce_and_verify(&mut step, &groups, LINE_COUNT)?;
        assert_eq!(predict_read_count(&step, groups.len()), expected_read_count);
        assert_eq!(storage.read_count.load(Ordering::Relaxed) as u64, expected_read_count);
    }
    // Tasks of several partitions, and a budget that needs intermediate passes.
    step.plan.has_fixed_reducer_count = false;
    [8 << 20, 300 << 10].into_iter().try_for_each(|working| {
        step.budget.working = working;
        reduce_and_verify(&mut step, &groups, LINE_COUNT)
    })
}

#[test]
fn a_sort_of_10_tb_on_100_nodes_makes_at_most_2_million_shuffle_reads() -> Result {
    const INPUT_BYTES: u64 = 10_000_000_000_000;
    /// Keys and record headers make the shuffle larger than the input.
    const SHUFFLE_BYTES: u64 = INPUT_BYTES / 10 * 12;
    let resources = Resources { workers: 100, threads: 16, memory: 32 << 30 };
    let (mut environment, job) = (TestEnvironment::new(), create_job(INPUT_BYTES));
    for (reducers, reduce_task_count, read_count) in
        [(None, 9_313, 1_862_600), (Some(1600), 1_600, 960_000)]
    {
        environment.options.reducers = reducers;
        let context = create_context(&environment, resources)?;
        let mut step = plan_step(&context, &job)?;
        let shards = list_shards(&step, Phase::Map);
        assert_eq!(Vec::from_iter(shards.iter().map(Vec::len)), [96; 100]);
        let sizes = vec![SHUFFLE_BYTES / reduce_task_count; step.plan.partition_count];
        step.plan.reduce_tasks = Some(coalesce(&sizes, reducers.is_none().then_some(1600)));
        assert_eq!(step.plan.count_tasks(Phase::Reduce) as u64, reduce_task_count);
        assert_eq!(predict_read_count(&step, shards.len()), read_count);
        // The tasks of a dead worker are spread over several others.
        assert_eq!(split_into_shards(&step, Phase::Map, &shards[7], 10).len(), 6);
    }
    Ok(())
}

#[test]
fn only_consecutive_tasks_are_merged_and_a_group_commits_as_a_whole() -> Result {
    const LINE_COUNT: u64 = 2100;
    let mut environment = TestEnvironment::new();
    environment.options.split_size = Some(60_000);
    let resources = Resources { workers: 1, threads: 2, memory: 256 << 20 };
    let (context, job) =
        (create_context(&environment, resources)?, create_job(LINE_COUNT * LINE_BYTES));
    let mut step = plan_step(&context, &job)?;
    let groups = run_shards(&mut step, Phase::Map, &[], &[vec![0, 1, 4, 5, 6], vec![2, 3]])?;
    assert_eq!(Vec::from_iter(groups.iter().map(Vec::len)), [2, 2, 3]);
    reduce_and_verify(&mut step, &groups, LINE_COUNT)?;

    // The driver dies before the last commit, and a task of another group is revoked.
    let barrier = step.get_barrier(Phase::Map);
    groups.concat()[..6].iter().try_for_each(|record| barrier.commit(record))?;
    assert_eq!(barrier.list_pending_tasks(7, 2)?, [4, 5, 6]);
    barrier.revoke_commit(1)?;
    assert_eq!(barrier.list_pending_tasks(7, 2)?, [0, 1, 4, 5, 6]);
    let exists = |group: &Vec<CommitRecord>| group[0].shuffled.spills[0].path.exists();
    assert_eq!(Vec::from_iter(groups.iter().map(exists)), [false, true, false]);
    Ok(())
}

#[test]
fn a_node_without_a_disk_spills_to_the_shared_scratch() -> Result {
    const LINE_COUNT: u64 = 1200;
    let mut environment = TestEnvironment::new();
    environment.options.split_size = Some(60_000);
    environment.write_file("node", "not a directory");
    let resources = Resources { workers: 1, threads: 2, memory: 256 << 20 };
    let (context, job) =
        (create_context(&environment, resources)?, create_job(LINE_COUNT * LINE_BYTES));
    let mut step = plan_step(&context, &job)?;
    let groups = run_shards(&mut step, Phase::Map, &[], &[vec![0, 1, 2, 3]])?;
    assert_eq!(groups.len(), 4);
    reduce_and_verify(&mut step, &groups, LINE_COUNT)
}
