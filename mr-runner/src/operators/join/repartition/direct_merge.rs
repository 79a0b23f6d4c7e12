//! The reduce task of a join in which no input is shuffled. It joins the rows in the batches to which
//! they were split, so they are neither encoded as shuffle records nor copied by a merge.

use mr_core::{Buffer, Error, Output, Result, same_bytes};

use super::mapper::MARKER_FLAG;
use super::reducer::{JoinReducer, TaggedRows};
use super::run_cursor::RunCursor;
use crate::operators::join::RawJoiner;
use crate::operators::join::key_value_batch::{BatchValues, KeyValueBatch};
use crate::operators::join::semantics::{InputSet, JoinSemantics};
use crate::task::attempt::TaskAttempt;
use crate::task::sorted_source::RunOpener;

/// Joins the runs of a task. No input may be cached, and each key must have one cell.
#[derive(Clone)]
pub struct DirectMerge<'t, J> {
    pub reducer: JoinReducer<'t, J>,
    /// The joiner that is cloned for each run.
    pub joiner: J,
    pub semantics: JoinSemantics,
    /// The input of each of the job's sources. The streamed one is last.
    pub inputs: Vec<usize>,
}

impl<J: RawJoiner> DirectMerge<'_, J> {
    pub fn run_task(
        mut self,
        attempt: &mut TaskAttempt,
        opener: &mut RunOpener,
        out: &mut Output,
    ) -> Result {
        let context = attempt.context;
        let task = &context.plan.get_merge_tasks(context.phase)[attempt.task.index];
        mr_core::Reducer::start(&mut self.reducer, &attempt.task)?;
        for partition in task.partitions.clone() {
            let (specs, budget) = context.get_runs(partition);
            let mut cursors = Vec::new();
            for spec in specs {
                cursors.push(RunCursor::new(
                    opener.create_reader(attempt, spec, &budget),
                    self.joiner.clone(),
                    KeyValueBatch::new(self.semantics, self.inputs[spec.source]),
                    (partition, context.plan.partition_count),
                )?);
            }
            self.join_runs(cursors, out)?;
        }
        attempt.commit.report.records_in = self.reducer.count_rows();
        attempt.commit.report.bytes_in = task.bytes;
        mr_core::Reducer::finish(&mut self.reducer, out)
    }

    fn join_runs(&mut self, mut cursors: Vec<RunCursor<J>>, out: &mut Output) -> Result {
        let mut key = Buffer::default();
        loop {
            for index in (0..cursors.len()).rev() {
                if !cursors[index].ensure_row()? {
                    cursors.remove(index);
                }
            }
            if let [buffered, streamed] = &mut cursors[..]
                && buffered.get_input() != streamed.get_input()
                && self.semantics.input_count == 2
                && !J::IS_GROUPED
            {
                self.join_batches(buffered, streamed, out)?;
            }
            let Some(least) = cursors.iter().min_by(|a, b| a.compare_keys(b)) else {
                return Ok(());
            };
            key.clear();
            key.append(least.get_key());
            let (semantics, cursors) = (self.semantics, &mut cursors[..]);
            let mut rows = KeyRows { cursors, key: &key, semantics, error: None };
            let result = self.reducer.join_cell(&key, InputSet::MAX, &mut rows, out);
            // A read error takes precedence, because it may have caused the joiner's error.
            rows.error.map_or(Ok(()), Err)?;
            result.map_err(|error| self.reducer.add_key_context(error, &key))?;
        }
    }

    /// Joins keys until one of the two batches is at its last key, which may continue in the next.
    #[inline(never)]
    fn join_batches(
        &mut self,
        buffered: &mut RunCursor<J>,
        streamed: &mut RunCursor<J>,
        out: &mut Output,
    ) -> Result {
        while buffered.has_complete_group() && streamed.has_complete_group() {
            let ordering = buffered.compare_keys(streamed);
            let buffered_rows =
                if ordering.is_le() { buffered.take_group() } else { BatchValues::default() };
            let streamed_rows =
                if ordering.is_ge() { streamed.take_group() } else { BatchValues::default() };
            if let Err(error) = self.reducer.join_in_memory(buffered_rows, streamed_rows, out) {
                let key = if ordering.is_le() {
                    buffered.get_previous_key()
                } else {
                    streamed.get_previous_key()
                };
                return Err(self.reducer.add_key_context(error, key));
            }
        }
        Ok(())
    }
}

/// The rows of one key in all runs, which may span any number of batches.
struct KeyRows<'c, 'a, J> {
    /// The runs that may have further rows.
    cursors: &'c mut [RunCursor<'a, J>],
    key: &'c [u8],
    semantics: JoinSemantics,
    error: Option<Error>,
}

impl<J: RawJoiner> TaggedRows for KeyRows<'_, '_, J> {
    #[inline]
    fn next_row(&mut self) -> Option<(u8, &[u8])> {
        loop {
            let cursor = self.cursors.first_mut()?;
            match cursor.ensure_row() {
                Ok(true) if same_bytes(cursor.get_key(), self.key) => break,
                Ok(_) => _ = self.cursors.split_off_first_mut(),
                Err(error) => (self.cursors, self.error) = (&mut [], Some(error)),
            }
        }
        let cursor = &mut self.cursors[0];
        let (input, row) = (cursor.get_input(), cursor.take_row());
        Some(match self.semantics.needs_rows(input) {
            true => (input as u8, row),
            false => (input as u8 | MARKER_FLAG, &[1]),
        })
    }
}
