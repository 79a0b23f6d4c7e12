//! Runs tasks from a [`TaskContext`] alone: without a run, a driver, a step or an executor.

use std::fs;
use std::sync::Arc;

use mr_core::format::{ReadOptions, Split, get_output_format};
use mr_core::output::Layout;
use mr_core::{Emit, Mapper, Output, Reducer, Result, Values, words};

use super::context::TaskContext;
use super::job::Job;
use super::run_task;
use crate::checkpoint::phase::Phase;
use crate::memory::pool::MemoryPool;
use crate::plan::input::Input;
use crate::plan::{FileSplit, MapTaskSpec, MergeTaskSpec, Plan};
use crate::report::progress::Progress;
use crate::report::task_monitor::TaskMonitor;
use crate::sink::options::{Target, WriteOptions};
use crate::storage::local::{LOCAL, LocalStorage};

#[derive(Clone)]
struct WordCount;

impl Mapper for WordCount {
    type In<'a> = &'a str;
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn map(&mut self, line: &str, out: &mut impl Emit<Self>) -> Result {
        words(line).try_for_each(|word| out.emit(word, 1))
    }
}

impl Reducer for WordCount {
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn reduce(&mut self, word: &str, counts: Values<Self>, out: &mut Output) -> Result {
        out.write(&(word, counts.sum::<u64>()))
    }
}

#[test]
fn map_and_reduce_tasks_run_from_a_context() -> Result {
    let directory = tempfile::tempdir()?;
    let (input_path, text) = (directory.path().join("in.txt"), "b a\nc a b\na\n");
    fs::write(&input_path, text)?;
    let input = Input::new(
        Arc::new(LocalStorage),
        vec![LOCAL.describe_input(&input_path)?],
        ReadOptions::default(),
    );
    let job = Job::new(WordCount).map(input, WordCount).into_definition();

    let budget = MemoryPool::new(32 << 20, 1).compute_driver_budget()?;
    let source = &job.sources[0];
    let resolution = source.input.resolve_files(&source.request(budget.record_limit), 1)?;
    let split = Split { start: 0, end: text.len() as u64, exact: true };
    let file_split = FileSplit { file: 0, split, is_speculative: false, sample_fraction: 1.0 };
    let plan = Plan {
        inputs: vec![(*resolution).clone()],
        partition_count: 1,
        map_tasks: vec![MapTaskSpec { source: 0, splits: vec![file_split] }],
        reduce_tasks: Some(vec![MergeTaskSpec { partitions: 0..1, bytes: 0 }]),
        ..Plan::default()
    };
    let (progress, cancelled) = (Progress::new(true), Arc::default());
    let map_context = TaskContext {
        job: &job,
        plan: &plan,
        phase: Phase::Map,
        shuffle_input: &[],
        monitor: &TaskMonitor::new(&progress, &cancelled, 1),
        budget: &budget,
        target: Target::Directory,
        layout: &Layout::new(get_output_format("csv")?),
        write: &WriteOptions::default(),
        storage: &(Arc::new(LocalStorage) as _),
        uploader: None,
        part_directory: directory.path().to_owned(),
        spill_directories: vec![directory.path().to_owned()],
        local_directory: None,
        spills_locally: false,
        prefetches_spills: false,
        shared_spills: None,
        compress_spills: false,
        max_bad_records: 0,
    };
    let map_commit = run_task(&map_context, 0)?.sync_parts(&map_context)?;
    assert_eq!((map_commit.report.records_in, map_commit.report.records_out), (3, 6));

    let shuffle_input = &map_commit.shuffled.spills;
    let reduce_context = TaskContext { phase: Phase::Reduce, shuffle_input, ..map_context };
    let reduce_commit = run_task(&reduce_context, 0)?.sync_parts(&reduce_context)?;
    assert_eq!(fs::read_to_string(&*reduce_commit.parts[0].path)?, "a,3\nb,2\nc,1\n");
    Ok(())
}
