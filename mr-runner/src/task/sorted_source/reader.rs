//! Reads the input files of a reduce task's sorted runs, and collects their totals.

use std::cell::RefCell;
use std::rc::Rc;

use mr_core::{Error, ErrorKind, Output, Position, Result, Task};

use super::MERGED_FILES_COUNTER;
use crate::checkpoint::commit_record::CommitRecord;
use crate::memory::budget::RunBudget;
use crate::plan::MapTaskSpec;
use crate::sys::panics;
use crate::task::attempt::TaskAttempt;
use crate::task::split_reader::{RejectedLog, SplitReader};

/// Opens the runs of one reduce task.
pub struct RunOpener {
    shared: Rc<RefCell<SharedState>>,
    rejected_log: Rc<RefCell<RejectedLog>>,
    run_count: usize,
}

/// What all runs of a task write to.
struct SharedState {
    /// The mappers' output. The reducer has its own, which it holds while it reads values.
    output: Output,
    /// The counters and input totals of the finished runs.
    totals: CommitRecord,
}

/// The files of one run.
pub struct RunReader<'a> {
    pub spec: &'a MapTaskSpec,
    /// The task information for the run's mapper.
    task: Task,
    reader: SplitReader<'a>,
    position: Position<'a>,
    shared: Rc<RefCell<SharedState>>,
}

/// What a run's mapper is called with.
pub struct RunInput<'r, 'a> {
    pub task: &'r Task,
    pub reader: &'r mut SplitReader<'a>,
    /// The position of the last mapped record.
    pub position: &'r mut Position<'a>,
    pub output: &'r mut Output,
}

/// Why a file is not the sorted run that its manifest describes.
pub enum RunDefect {
    Unsorted,
    WrongBucket,
    /// A secondary sort would have to hold more than this many bytes.
    LargeGroup(usize),
}

impl RunOpener {
    pub fn new(attempt: &TaskAttempt, output: Output) -> Self {
        let shared = Rc::new(RefCell::new(SharedState { output, totals: CommitRecord::default() }));
        Self { shared, rejected_log: RejectedLog::new(attempt), run_count: 0 }
    }

    /// Creates the reader of `spec`, which opens a file once it is read.
    pub fn create_reader<'a>(
        &mut self,
        attempt: &TaskAttempt<'a>,
        spec: &'a MapTaskSpec,
        budget: &RunBudget,
    ) -> RunReader<'a> {
        self.run_count += 1;
        let mut reader = SplitReader::new(attempt, spec);
        reader.share_task(self.rejected_log.clone(), budget.record_limit);
        let task = attempt.create_run_task(self.run_count, spec, budget);
        let (position, shared) = (reader.get_file_start(), self.shared.clone());
        RunReader { spec, task, reader, position, shared }
    }

    /// Adds the mappers' counters, input totals and bad records to `commit`. No run may be left.
    pub fn finish(self, commit: &mut CommitRecord) -> Result {
        let shared = Rc::into_inner(self.shared).expect("all runs have been dropped");
        let SharedState { output, totals } = shared.into_inner();
        commit.counters.merge(&output.finish()?);
        commit.counters.merge(&totals.counters);
        commit.merged_inputs = totals.merged_inputs;
        self.rejected_log.borrow_mut().finish(commit)
    }
}

impl<'a> RunReader<'a> {
    /// Calls `map`, and adds the position of the current record to its error or panic.
    pub fn run_mapper<T>(&mut self, map: impl FnOnce(RunInput<'_, 'a>) -> Result<T>) -> Result<T> {
        let Self { task, reader, position, shared, .. } = self;
        let output = &mut shared.borrow_mut().output;
        let result = panics::catch(|| map(RunInput { task, reader, position, output }));
        result.map_err(|error| self.reader.add_record_position(error))
    }

    /// Returns an error for which the driver shuffles instead, unless the job requires a merge.
    #[cold]
    pub fn create_defect_error(&self, defect: RunDefect) -> Error {
        let cause = match defect {
            RunDefect::Unsorted => "its rows are not in the order of the key".to_owned(),
            RunDefect::WrongBucket => "it has a key of another bucket".to_owned(),
            RunDefect::LargeGroup(limit) => {
                format!("one key has over {} of values to sort", bytesize::ByteSize(limit as u64))
            }
        };
        let path = self.position.path;
        let message = format!("cannot merge {}: {cause}", path.display());
        Error::of(ErrorKind::LostSpill(path.to_owned()), message)
    }

    /// Adds the totals of the run, which has been read to its end, to those of the task.
    pub fn finish(self) {
        let totals = &mut self.shared.borrow_mut().totals;
        totals.counters.add(MERGED_FILES_COUNTER, self.spec.splits.len() as u64);
        let total = self.reader.finish_run(&mut totals.counters);
        totals.merged_inputs.push((self.spec.source, total));
    }
}
