//! The reduce side of the repartition join. Each cell of each key is one shuffle group.

use mr_core::key::Encoded;
use mr_core::{Error, Output, Reducer, Result, Task, Values};
use mr_distcache::{Probe, ShardedTable, ValueList as Rows};

use super::mapper::MARKER_FLAG;
use super::routes::{Grid, RoutingTable, split_cell_key};
use crate::operators::join::key_value_batch::BatchValues;
use crate::operators::join::semantics::{
    CachedTables, DeferredError, InputSet, JoinSemantics, MatchCounts, create_duplicate_key_error,
    create_join_error,
};
use crate::operators::join::{MAX_INPUTS, RawJoiner};
use crate::task::row_buffer::SpillableRowBuffer;

/// The maximum size of a row buffer. Larger blocks only add CPU cache misses.
const MAX_ROW_BUFFER_BYTES: usize = 8 << 20;
/// Enough for one row at the record limit of the smallest budget.
const MIN_SPARE_BYTES: usize = 1 << 20;

/// Joins the rows of one cell by a block nested loop: the job's last input is streamed, and the
/// others are buffered.
#[derive(Clone)]
pub struct JoinReducer<'t, J> {
    joiner: J,
    semantics: JoinSemantics,
    streamed: usize,
    tables: CachedTables<'t>,
    grids: &'t RoutingTable<Grid>,
    probes: Vec<Probe<'t>>,
    row_buffers: Vec<SpillableRowBuffer>,
    /// The fraction of [`Task::memory`] that is for `row_buffers`. The joiner has the rest.
    pub row_buffer_fraction: f64,
    /// The memory that remains for rows that are longer than their buffer's limit.
    spare_bytes: usize,
    match_counts: [MatchCounts; MAX_INPUTS],
    deferred_error: DeferredError,
}

/// The rows and markers of one cell. Those of the streamed input are last.
pub trait TaggedRows {
    /// Returns the next [value](super::mapper), as its last byte and the others.
    fn next_row(&mut self) -> Option<(u8, &[u8])>;
}

impl<J: RawJoiner> TaggedRows for Values<'_, JoinReducer<'_, J>> {
    #[inline(always)]
    fn next_row(&mut self) -> Option<(u8, &[u8])> {
        Values::next(self)?.split_last().map(|(&tag, row)| (tag, row))
    }
}

/// The inputs with rows in a cell (`local`), those with rows or markers (`present`), and their row
/// counts.
struct CellState<const N: usize> {
    local: InputSet,
    present: InputSet,
    rows: [u64; N],
}

impl<const N: usize> CellState<N> {
    /// Records a shuffled value. Returns its input index and row, or `None` for a marker.
    #[inline]
    fn record_value<'v>(&mut self, (tag, row): (u8, &'v [u8])) -> Option<(usize, &'v [u8])> {
        let input = usize::from(tag) % N;
        self.present |= 1 << input;
        if tag >= MARKER_FLAG {
            self.rows[input] += row.iter().rfold(0, |rows, &byte| rows << 8 | u64::from(byte));
            return None;
        }
        self.local |= 1 << input;
        self.rows[input] += 1;
        Some((input, row))
    }
}

impl<'t, J: RawJoiner> JoinReducer<'t, J> {
    pub fn new(
        joiner: &J,
        semantics: JoinSemantics,
        streamed: usize,
        tables: CachedTables<'t>,
        grids: &'t RoutingTable<Grid>,
    ) -> Self {
        let (joiner, (probes, row_buffers, match_counts, deferred_error)) =
            (joiner.clone(), Default::default());
        Self {
            joiner,
            semantics,
            streamed,
            tables,
            grids,
            probes,
            row_buffers,
            row_buffer_fraction: 1.0,
            spare_bytes: 0,
            match_counts,
            deferred_error,
        }
    }

    /// Starts the lookups of the keys to come, so that their cache misses overlap.
    #[inline]
    fn prefetch_lookups(&mut self, values: &mut Values<Self>) {
        let Some(keys) = values.keys_ahead() else { return };
        for table in self.tables.iter().flatten() {
            self.probes.clear();
            self.probes.extend(keys.clone().map(|key| table.probe(split_cell_key(key).0)));
            self.probes.iter_mut().for_each(Probe::aim);
        }
    }

    /// `primary` has the inputs for which this cell is in shard 0. The join has at most `N` inputs.
    #[inline(always)]
    fn join<const N: usize>(
        &mut self,
        key: &[u8],
        primary: InputSet,
        values: &mut impl TaggedRows,
        out: &mut Output,
    ) -> Result {
        // A constant count unrolls the loops in the common case of two inputs.
        let inputs = if N == 2 { N } else { self.semantics.input_count };
        let (semantics, streamed) = (self.semantics, self.streamed % N);
        let (joiner, row_buffers) = (&mut self.joiner, &mut self.row_buffers[..inputs]);
        let mut state = CellState { local: 0, present: 0, rows: [0; N] };
        let mut lists = [Default::default(); N];
        for (input, (table, buffer)) in
            self.tables[..inputs].iter().zip(&mut *row_buffers).enumerate()
        {
            buffer.clear();
            let rows = table.map(|table| look_up_rows(table, key));
            if let Some(rows) = rows.filter(|rows| !rows.is_empty()) {
                (lists[input], state.rows[input]) = (rows, rows.count() as u64);
                state.local |= 1 << input;
            }
        }
        state.present = state.local;

        let mut row = loop {
            let Some(value) = values.next_row() else { break None };
            match state.record_value(value) {
                Some((input, row)) if input == streamed => break Some(row),
                Some((input, row)) => row_buffers[input].push(row, &mut self.spare_bytes)?,
                None => {}
            }
        };
        if semantics.should_write(state.local, primary & !state.present) {
            let mut has_spilled = false;
            for (input, buffer) in row_buffers.iter().enumerate() {
                if self.tables[input].is_none() {
                    lists[input] = buffer.in_memory();
                }
                has_spilled |= buffer.has_spilled();
            }
            'rows: loop {
                if has_spilled {
                    let write = &mut |lists: &[Rows]| {
                        semantics.write(joiner, (streamed, row), &lists[..inputs], out)
                    };
                    for_each_block_combination(row_buffers, lists, write)?;
                } else {
                    semantics.write(joiner, (streamed, row), &lists[..inputs], out)?;
                }
                row = loop {
                    let Some(value) = values.next_row() else { break 'rows };
                    if let Some((_, row)) = state.record_value(value) {
                        break Some(row);
                    }
                };
            }
        } else if row.is_some() {
            while let Some(value) = values.next_row() {
                state.record_value(value);
            }
        }

        self.count_matches(state.present, primary, &state.rows[..inputs])
    }

    /// Counts the rows of each input in one cell, and fails if an input that must be unique is not.
    #[inline(always)]
    fn count_matches(
        &mut self,
        present: InputSet,
        primary: InputSet,
        row_counts: &[u64],
    ) -> Result {
        let (semantics, matched) = (self.semantics, self.semantics.is_matched(present));
        for (input, &rows) in row_counts.iter().enumerate() {
            // A replicated row is counted once: in the cell that is primary on all other axes.
            self.match_counts[input]
                .add(matched, rows * u64::from(primary | 1 << input == InputSet::MAX));
            // A single comparison, as a branch on the row count would be unpredictable.
            if rows * u64::from(semantics.requires_unique(input)) > 1 {
                return Err(create_duplicate_key_error(input, rows));
            }
        }
        Ok(())
    }

    /// Joins the rows of one cell. `primary` has the inputs for which it is in shard 0.
    #[inline(always)]
    pub fn join_cell(
        &mut self,
        key: &[u8],
        primary: InputSet,
        values: &mut impl TaggedRows,
        out: &mut Output,
    ) -> Result {
        match self.semantics.input_count {
            2 if J::IS_GROUPED => self.join_group(key, primary, values, out),
            2 => self.join::<2>(key, primary, values, out),
            _ => self.join_many(key, primary, values, out),
        }
    }

    /// Joins all rows of one key of two uncached inputs, without buffering any.
    #[inline(always)]
    pub fn join_in_memory(
        &mut self,
        buffered_rows: BatchValues,
        mut streamed_rows: BatchValues,
        out: &mut Output,
    ) -> Result {
        let (semantics, streamed) = (self.semantics, self.streamed % 2);
        let counts = [buffered_rows.count_rows(), streamed_rows.count_rows()];
        let counts = if streamed == 1 { counts } else { [counts[1], counts[0]] };
        let present = InputSet::from(counts[0] > 0) | InputSet::from(counts[1] > 0) << 1;
        if semantics.should_write(present, !present) {
            let mut row = streamed_rows.next();
            loop {
                semantics.write_pairs(
                    &mut self.joiner,
                    (streamed, row),
                    buffered_rows.clone(),
                    out,
                )?;
                row = streamed_rows.next();
                if row.is_none() {
                    break;
                }
            }
        }
        self.count_matches(present, InputSet::MAX, &counts)
    }

    /// Returns the number of rows that this task has joined or found unmatched.
    pub fn count_rows(&self) -> u64 {
        self.match_counts.iter().map(|counts| counts.count_rows()).sum()
    }

    #[cold]
    pub fn add_key_context(&self, error: Error, key: &[u8]) -> Error {
        create_join_error(error, &self.joiner, key)
    }

    /// Joins two inputs, and tells the joiner if this cell has all rows of `key`.
    #[inline(always)]
    fn join_group(
        &mut self,
        key: &[u8],
        primary: InputSet,
        values: &mut impl TaggedRows,
        out: &mut Output,
    ) -> Result {
        let is_whole_group = *self.grids.get_by_key(key) == Grid::SINGLE;
        if is_whole_group {
            self.joiner.start_group(key)?;
        }
        self.join::<2>(key, primary, values, out)?;
        if is_whole_group { self.joiner.finish_group(out) } else { Ok(()) }
    }

    #[inline(never)]
    fn join_many(
        &mut self,
        key: &[u8],
        primary: InputSet,
        values: &mut impl TaggedRows,
        out: &mut Output,
    ) -> Result {
        self.join::<MAX_INPUTS>(key, primary, values, out)
    }
}

/// Not inlined: the compiler would hoist the hashing, which would then run for uncached inputs too.
#[inline(never)]
fn look_up_rows<'t>(table: &'t ShardedTable, key: &[u8]) -> Rows<'t> {
    table.get(key)
}

/// Calls `visit` with every combination of one block from each input's buffer.
fn for_each_block_combination<const N: usize>(
    row_buffers: &[SpillableRowBuffer],
    lists: [Rows; N],
    visit: &mut dyn FnMut(&[Rows]) -> Result,
) -> Result {
    let Some((last, rest)) = row_buffers.split_last() else { return visit(&lists) };
    last.read_spilled_blocks(|block| {
        let mut lists: [Rows; N] = lists;
        lists[rest.len()] = block;
        for_each_block_combination(rest, lists, visit)
    })?;
    for_each_block_combination(rest, lists, visit)
}

impl<J: RawJoiner> Reducer for JoinReducer<'_, J> {
    type Key<'a> = Encoded<'a>;
    type Value<'a> = &'a [u8];

    fn start(&mut self, task: &Task) -> Result {
        let memory = (task.memory as f64 * self.row_buffer_fraction) as usize;
        let limit = (memory / (2 * (self.semantics.input_count - 1))).min(MAX_ROW_BUFFER_BYTES);
        // Long rows and their copy in the joined row use the task's memory for record copies.
        self.spare_bytes = memory.max(MIN_SPARE_BYTES);
        let create_buffer =
            |input| SpillableRowBuffer::new(limit, task.scratch(&format!("rows-{input}")));
        self.row_buffers = (0..self.semantics.input_count).map(create_buffer).collect();
        self.joiner.start(&Task { memory: task.memory - memory, ..task.clone() })
    }

    #[inline]
    fn reduce(&mut self, key: Encoded, mut values: Values<Self>, out: &mut Output) -> Result {
        self.prefetch_lookups(&mut values);
        let (key, cell) = split_cell_key(key.0);
        let primary = if cell == 0 {
            InputSet::MAX
        } else {
            self.grids.get_by_key(key).get_primary_inputs(cell.into())
        };
        if !self.deferred_error.is_set()
            && let Err(error) = self.join_cell(key, primary, &mut values, out)
        {
            self.deferred_error.set(error, &self.joiner, key);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        self.deferred_error.take_result()?;
        self.joiner.finish(out)?;
        for (input, (table, match_counts)) in self.tables.iter().zip(self.match_counts).enumerate()
        {
            // Reducers may never see an unmatched cached row, so the driver counts those.
            if table.is_some() { match_counts.only_matched() } else { match_counts }
                .report(input, out);
        }
        self.row_buffers.drain(..).try_for_each(SpillableRowBuffer::remove)
    }
}
