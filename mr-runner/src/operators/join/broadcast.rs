//! The broadcast hash join: mappers probe the cached tables of all other inputs with the rows of
//! one input. No row is shuffled.
//!
//! Each map task records the table slots that it matched in a bitmap. Reducers OR the bitmaps of
//! all tasks, count the matched cached rows, and write those that the join type preserves.

use mr_core::key::Encoded;
use mr_core::{
    Batch, Buffer, Emit, Error, Mapper, Output, Reducer, Result, Row, Task, Values, key, prefetch,
};
use mr_distcache::{Probe, ShardedTable};

use super::key_value_batch::KeyValueBatch;
use super::semantics::{
    CachedTables, DeferredError, InputSet, JoinSemantics, MatchCounts, RowLists, add_key_context,
};
use super::{RawJoiner, format_counter_name};

/// The number of bitmap bytes in one shuffle record.
const BITMAP_CHUNK_BYTES: usize = 32 << 10;

/// Joins the rows of the one input that is not cached.
#[derive(Clone)]
pub struct ProbeMapper<'t, J> {
    joiner: J,
    semantics: JoinSemantics,
    batch: KeyValueBatch,
    table_probes: Vec<TableProbe<'t>>,
    /// For each row of `batch`, the inputs that have its key.
    present: Vec<InputSet>,
    is_first_task: bool,
    match_counts: MatchCounts,
    deferred_error: DeferredError,
}

/// A task's probe state and match bitmap for one cached table.
#[derive(Clone)]
struct TableProbe<'t> {
    input: usize,
    table: &'t ShardedTable,
    probes: Vec<Probe<'t>>,
    bitmap: Vec<u8>,
    /// For each row of the batch, its slot and the rows in it. The list is empty if the key is
    /// absent.
    results: Vec<(usize, mr_distcache::ValueList<'t>)>,
}

impl TableProbe<'_> {
    #[inline(never)]
    fn probe_batch(&mut self, batch: &KeyValueBatch, present: &mut [InputSet]) {
        let Self { input, table, probes, bitmap, results } = self;
        probes.clear();
        let source = batch.padded_keys();
        for key in batch.keys() {
            probes.push(table.probe_from(key, source));
        }
        probes.iter_mut().for_each(Probe::aim);
        results.resize(batch.len(), Default::default());
        for ((key, probe), (results, present)) in
            batch.keys().zip(&*probes).zip(results.iter_mut().zip(present))
        {
            *results = probe.finish(key).inspect(|_| *present |= 1 << *input).unwrap_or_default();
            prefetch(bitmap, results.0 / 8);
        }
    }

    fn mark_matches(&mut self, semantics: JoinSemantics, present: &[InputSet]) {
        for (&(slot, _), &present) in self.results.iter().zip(present) {
            let is_hit = semantics.is_matched(present) && present >> self.input & 1 != 0;
            self.bitmap[slot / 8] |= u8::from(is_hit) << (slot % 8);
        }
    }
}

impl<'t, J: RawJoiner> ProbeMapper<'t, J> {
    pub fn new(
        joiner: &J,
        semantics: JoinSemantics,
        input: usize,
        tables: CachedTables<'t>,
    ) -> Self {
        let table_probes = tables.iter().enumerate().filter_map(|(input, table)| {
            let (probes, bitmap, results) = Default::default();
            Some(TableProbe { input, table: (*table)?, probes, bitmap, results })
        });
        let (present, is_first_task, match_counts, deferred_error) = Default::default();
        let (joiner, batch, table_probes) =
            (joiner.clone(), KeyValueBatch::new(semantics, input), table_probes.collect());
        Self {
            joiner,
            semantics,
            batch,
            table_probes,
            present,
            is_first_task,
            match_counts,
            deferred_error,
        }
    }

    /// Returns the size in bytes of one task's match bitmaps.
    pub fn compute_bitmap_bytes(tables: CachedTables) -> u64 {
        tables.iter().flatten().map(|table| table.slots() as u64 / 8).sum()
    }

    #[inline(always)]
    fn add_row(&mut self, row: Row, out: &mut Output) -> Result {
        if self.deferred_error.is_set() {
            return Ok(());
        }
        self.batch.add(&mut self.joiner, row, None, out)?;
        if self.batch.is_full() {
            self.join_batch(out);
        }
        Ok(())
    }

    #[inline(never)]
    fn join_batch(&mut self, out: &mut Output) {
        let Self { semantics, batch, table_probes, present, .. } = self;
        present.clear();
        present.resize(batch.len(), 1 << batch.input);
        table_probes.iter_mut().for_each(|it| it.probe_batch(batch, present));
        table_probes.iter_mut().for_each(|it| it.mark_matches(*semantics, present));
        let matched = present.iter().filter(|&&present| semantics.is_matched(present)).count();
        self.match_counts.add(true, matched as u64);
        self.match_counts.add(false, (present.len() - matched) as u64);
        // `UnmatchedRowReducer` writes the cached left rows of a semi join, once each.
        if semantics.needs_rows(batch.input)
            && let Err((row, error)) = self.write_batch(out)
        {
            self.deferred_error.set(error, &self.joiner, self.batch.key(row));
        }
        self.batch.clear();
    }

    /// Writes the batch's result rows. An error includes the index of its row in the batch.
    #[inline(never)]
    fn write_batch(&mut self, out: &mut Output) -> Result<(), (usize, Error)> {
        let (semantics, input, mut lists) = (self.semantics, self.batch.input, RowLists::default());
        for (row, (value, &present)) in self.batch.values().zip(&self.present).enumerate() {
            let value = (input, Some(value));
            let written = match &self.table_probes[..] {
                _ if !semantics.should_write(present, !present) => continue,
                [only] => semantics.write_pairs(&mut self.joiner, value, only.results[row].1, out),
                several => {
                    several.iter().for_each(|it| lists[it.input] = it.results[row].1);
                    semantics.write(&mut self.joiner, value, &lists[..semantics.input_count], out)
                }
            };
            written.map_err(|error| (row, error))?;
        }
        Ok(())
    }
}

impl<J: RawJoiner> Mapper for ProbeMapper<'_, J> {
    type In<'a> = Row<'a>;
    type Key<'a> = Encoded<'a>;
    type Value<'a> = &'a [u8];

    fn start(&mut self, task: &Task) -> Result {
        self.is_first_task = task.index == 0;
        for table_probe in &mut self.table_probes {
            table_probe.bitmap = vec![0; table_probe.table.slots() / 8 + 1];
        }
        self.joiner.start(task)
    }

    #[inline(always)]
    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        self.add_row(row, out.output())
    }

    #[inline(never)]
    fn map_batch(&mut self, batch: &Batch, out: &mut impl Emit<Self>) -> Result<bool> {
        let out = out.output();
        self.join_batch(out);
        if self.deferred_error.is_set() || !self.joiner.start_batch(self.batch.input, batch, out)? {
            return Ok(false);
        }
        batch.rows().try_for_each(|row| self.add_row(row, out))?;
        self.join_batch(out);
        self.joiner.finish_batch(out).map(|()| true)
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        self.join_batch(out.output());
        self.deferred_error.take_result()?;
        self.joiner.finish(out.output())?;
        self.match_counts.report(self.batch.input, out.output());
        self.batch.report_null_count(out.output());
        for table_probe in &self.table_probes {
            let bitmap = &table_probe.bitmap[..table_probe.table.slots().div_ceil(8)];
            for (chunk_index, bitmap) in bitmap.chunks(BITMAP_CHUNK_BYTES).enumerate() {
                // The first task emits every chunk, so that a reducer visits all slots.
                let trimmed =
                    bitmap.iter().rposition(|&byte| byte != 0).map(|last| &bitmap[..=last]);
                if trimmed.is_some() || self.is_first_task {
                    let mut key = Buffer::default();
                    key::encode(&(table_probe.input, chunk_index), &mut key)?;
                    out.emit(Encoded(&key), trimmed.unwrap_or_default())?;
                }
            }
        }
        Ok(())
    }
}

/// Merges all tasks' bitmaps for one chunk of a table, and scans the rows of that chunk.
#[derive(Clone)]
pub struct UnmatchedRowReducer<'t, J> {
    pub joiner: J,
    pub semantics: JoinSemantics,
    pub tables: CachedTables<'t>,
}

impl<J: RawJoiner> Reducer for UnmatchedRowReducer<'_, J> {
    type Key<'a> = Encoded<'a>;
    type Value<'a> = &'a [u8];

    fn start(&mut self, task: &Task) -> Result {
        self.joiner.start(task)
    }

    fn reduce(&mut self, key: Encoded, mut task_bitmaps: Values<Self>, out: &mut Output) -> Result {
        let (input, chunk_index): (usize, usize) = key::decode(key.0, &mut [0; 32])?;
        let Some(table) = self.tables[input] else { return Ok(()) };
        let mut bitmap = vec![0u8; BITMAP_CHUNK_BYTES];
        while let Some(other) = Values::next(&mut task_bitmaps) {
            bitmap.iter_mut().zip(other).for_each(|(byte, other)| *byte |= other);
        }
        let (semantics, first_slot) = (self.semantics, chunk_index * BITMAP_CHUNK_BYTES * 8);
        let should_write = [semantics.is_preserved(input), semantics.should_write(1 << input, 0)];
        let mut matched = 0;
        if should_write == [false; 2] && table.keys() == table.values() {
            matched = bitmap.iter().map(|byte| u64::from(byte.count_ones())).sum();
        } else {
            for group in table.groups(first_slot..first_slot + BITMAP_CHUNK_BYTES * 8) {
                let bit = bitmap[(group.slot - first_slot) / 8] >> (group.slot % 8) & 1;
                if bit == 1 {
                    matched += group.read().1.count() as u64;
                }
                if should_write[usize::from(bit)] {
                    let (key, mut rows) = group.read();
                    rows.try_for_each(|row| {
                        semantics.write_unmatched(&mut self.joiner, input, row, out)
                    })
                    .map_err(|error| add_key_context(error, &self.joiner, key))?;
                }
            }
        }
        out.count(&format_counter_name(input, "matched"), matched);
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        self.joiner.finish(out)
    }
}
