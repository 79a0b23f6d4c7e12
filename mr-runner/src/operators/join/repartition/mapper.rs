//! The map side of the repartition join: emits each row to the cells of its shard.
//!
//! ```text
//! a row       | value | input |
//! a marker    | rows: 0 to 8 bytes, LE | input + 128 |
//! ```
//!
//! Only an input's primary shard (index 0) may pad that input, and only if it received neither a
//! row nor a marker. So a row goes to another shard only if the task's marker cache shows that a
//! row with its key went to the primary shard; a key that is too long for the cache emits a marker.
//! An input of which only keys are needed emits only markers, which carry row counts.

use mr_core::key::Encoded;
use mr_core::{Emit, Mapper, Position, Result, Row, Task, same_bytes};
use serde::ser::{Serialize, SerializeTuple, Serializer};
use twox_hash::XxHash3_64;

use super::routes::{Axis, Grid, RoutingTable};
use crate::operators::join::RawJoiner;
use crate::operators::join::key_value_batch::KeyValueBatch;
use crate::operators::join::semantics::JoinSemantics;

pub const MARKER_FLAG: u8 = 128;
/// The size of a task's direct-mapped marker cache, which merges the markers of a frequent key.
const MARKER_CACHE_SLOTS: usize = 1024;
const MAX_CACHED_KEY_LEN: usize = 256;

/// What an input emits to the shuffle. In every mode, the mapper itself writes the rows with a NULL
/// key of a preserved input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ShuffleMode {
    Rows,
    Keys,
    /// As `Keys`, without the marker cache, which would reorder the keys of a sorted run.
    SortedKeys,
    /// The input is cached and preserved: reducers need the keys that no other input has.
    CachedKeys,
    /// The input is cached, and is read again only for its rows with a NULL key.
    NullKeysOnly,
}

/// Sends the rows of one input to their cells.
#[derive(Clone)]
pub struct RepartitionMapper<J> {
    joiner: J,
    mode: ShuffleMode,
    batch: KeyValueBatch,
    /// For each row of `batch`, a hash of its position, so that a retried task routes it equally.
    salts: Vec<u32>,
    assignments: Vec<(Axis, u32)>,
    /// The index and key hash of each batch row whose key the primary shard must receive.
    rows_to_mark: Vec<(usize, u64)>,
    axes: RoutingTable<Axis>,
    emitter: CellEmitter,
    /// The marker cache, indexed by key hash. A slot without a key is vacant.
    markers: Vec<Marker>,
}

#[derive(Clone, Default)]
struct Marker {
    key: Option<Vec<u8>>,
    axis: Axis,
    rows: u64,
}

/// Emits records under the keys of their cells.
#[derive(Clone)]
struct CellEmitter {
    input: u8,
    /// The precomputed key suffix of each cell, which avoids a store-forwarding stall.
    cell_suffixes: Vec<[u8; 2]>,
}

/// The join key and a cell's suffix. serde's implementation for tuples would not be inlined.
pub struct CellKey<'a>(&'a [u8], &'a [u8; 2]);

impl Serialize for CellKey<'_> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut parts = serializer.serialize_tuple(2)?;
        parts.serialize_element(&Encoded(self.0))?;
        parts.serialize_element(&Encoded(self.1))?;
        parts.end()
    }
}

impl<J: RawJoiner> RepartitionMapper<J> {
    pub fn new(
        joiner: &J,
        semantics: JoinSemantics,
        input: usize,
        mode: ShuffleMode,
        grids: &RoutingTable<Grid>,
    ) -> Self {
        let cells = grids.values().map(Grid::cell_count).max().unwrap_or(1);
        let cell_suffixes = (0..=u16::MAX).take(cells).map(u16::to_be_bytes).collect();
        Self {
            joiner: joiner.clone(),
            mode,
            batch: KeyValueBatch::new(semantics, input),
            salts: Vec::new(),
            assignments: Vec::new(),
            rows_to_mark: Vec::new(),
            axes: grids.map(|grid| grid.axis(input)),
            emitter: CellEmitter { input: input as u8, cell_suffixes },
            markers: vec![Marker::default(); MARKER_CACHE_SLOTS],
        }
    }

    #[inline(never)]
    fn send_batch(&mut self, out: &mut impl Emit<Self>) -> Result {
        let result = match self.mode {
            ShuffleMode::Rows => self.send_rows(out),
            ShuffleMode::Keys | ShuffleMode::CachedKeys => {
                self.rows_to_mark.clear();
                self.rows_to_mark.extend(self.batch.keys().map(XxHash3_64::oneshot).enumerate());
                self.mark_keys(out)
            }
            ShuffleMode::SortedKeys => self.batch.keys().try_for_each(|key| {
                self.emitter.send_marker(key, *self.axes.get_by_key(key), 1, out)
            }),
            ShuffleMode::NullKeysOnly => Ok(()),
        };
        self.batch.clear();
        self.salts.clear();
        result
    }

    /// Assigns each row to a shard. The loop does not branch on whether a key is hot, which is
    /// unpredictable, and is separate from emitting so that its iterations overlap.
    #[inline(never)]
    fn assign_shards(&mut self) {
        let Self { batch, salts, assignments, rows_to_mark, axes, .. } = self;
        assignments.resize(batch.len(), Default::default());
        rows_to_mark.resize(batch.len(), (0, 0));
        let mut marked = 0;
        for (row, ((key, &salt), assignment)) in
            batch.keys().zip(&*salts).zip(assignments).enumerate()
        {
            let hash = XxHash3_64::oneshot(key);
            let axis = axes.get(hash);
            let shard = axis.choose_shard(salt);
            *assignment = (*axis, shard);
            rows_to_mark[marked] = (row, hash);
            marked += usize::from(shard != 0);
        }
        rows_to_mark.truncate(marked);
    }

    #[inline(always)]
    fn send_rows(&mut self, out: &mut impl Emit<Self>) -> Result {
        self.assign_shards();
        self.mark_keys(out)?;
        for ((key, value), (axis, shard)) in
            self.batch.keys().zip(self.batch.values()).zip(&self.assignments)
        {
            self.emitter.send(key, value, axis, *shard, out)?;
        }
        Ok(())
    }

    /// Ensures that the primary shard receives a row or a marker for each of `rows_to_mark`.
    #[inline(always)]
    fn mark_keys(&mut self, out: &mut impl Emit<Self>) -> Result {
        let rows = u64::from(self.mode == ShuffleMode::Keys);
        for &(row, hash) in &self.rows_to_mark {
            let (key, marker) =
                (self.batch.key(row), &mut self.markers[hash as usize % MARKER_CACHE_SLOTS]);
            if marker.key.as_ref().is_some_and(|cached_key| same_bytes(cached_key, key)) {
                marker.rows += rows;
                continue;
            }
            let axis = *self.axes.get(hash);
            if key.len() > MAX_CACHED_KEY_LEN {
                self.emitter.send_marker(key, axis, rows, out)?;
                continue;
            }
            if self.mode == ShuffleMode::Rows {
                self.assignments[row].1 = 0;
            } else if let Some(cached_key) = &marker.key {
                self.emitter.send_marker(cached_key, marker.axis, marker.rows, out)?;
            }
            key.clone_into(marker.key.get_or_insert_default());
            (marker.axis, marker.rows) = (axis, rows);
        }
        Ok(())
    }
}

impl CellEmitter {
    /// Emits a record to all cells of `shard`.
    #[inline(always)]
    fn send<J: RawJoiner>(
        &self,
        key: &[u8],
        value: &[u8],
        axis: &Axis,
        shard: u32,
        out: &mut impl Emit<RepartitionMapper<J>>,
    ) -> Result {
        out.emit(CellKey(key, &self.cell_suffixes[axis.first_cell(shard)]), value)?;
        if axis.has_copies() { self.send_copies(key, value, axis, shard, out) } else { Ok(()) }
    }

    /// Emits to the cells after the first. Not inlined: the loop setup would slow single-cell rows.
    #[inline(never)]
    fn send_copies<J: RawJoiner>(
        &self,
        key: &[u8],
        value: &[u8],
        axis: &Axis,
        shard: u32,
        out: &mut impl Emit<RepartitionMapper<J>>,
    ) -> Result {
        for cell in axis.cells(shard).skip(1) {
            out.emit(CellKey(key, &self.cell_suffixes[cell]), value)?;
        }
        Ok(())
    }

    fn send_marker<J: RawJoiner>(
        &self,
        key: &[u8],
        axis: Axis,
        rows: u64,
        out: &mut impl Emit<RepartitionMapper<J>>,
    ) -> Result {
        let len = 8 - rows.leading_zeros() as usize / 8;
        let value = u128::from(rows) | u128::from(self.input | MARKER_FLAG) << (8 * len);
        self.send(key, &value.to_le_bytes()[..=len], &axis, 0, out)
    }
}

impl<J: RawJoiner> Mapper for RepartitionMapper<J> {
    type In<'a> = Row<'a>;
    type Key<'a> = CellKey<'a>;
    type Value<'a> = &'a [u8];

    fn start(&mut self, task: &Task) -> Result {
        self.joiner.start(task)
    }

    #[inline(always)]
    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        if self.batch.add(&mut self.joiner, row, Some(self.emitter.input), out.output())? {
            let Position { file, offset, .. } = out.position();
            self.salts.push(
                (XxHash3_64::oneshot_with_seed(file as u64, &offset.to_le_bytes()) >> 32) as u32,
            );
        }
        if self.batch.is_full() { self.send_batch(out) } else { Ok(()) }
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        self.send_batch(out)?;
        for Marker { key, axis, rows } in
            self.markers.iter().filter(|_| self.mode != ShuffleMode::Rows)
        {
            key.iter().try_for_each(|key| self.emitter.send_marker(key, *axis, *rows, out))?;
        }
        if matches!(self.mode, ShuffleMode::Rows | ShuffleMode::Keys | ShuffleMode::SortedKeys) {
            self.batch.report_null_count(out.output());
        }
        self.joiner.finish(out.output())
    }
}
