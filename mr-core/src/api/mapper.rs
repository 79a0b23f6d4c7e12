//! The map phase: converts records to key-value pairs.

use std::path::Path;

use serde::Serialize;

use crate::{Batch, Output, Record, Result, Task};

/// Turns each input record into any number of keys and values.
///
/// Each task uses its own clone, so mutable state needs no lock. A task may run more than once, so
/// its output should depend only on its records.
pub trait Mapper: Clone + Send {
    /// One input record: `&str` or `&[u8]` for a line, a struct that derives `Deserialize` for
    /// the columns that its fields name, or a [`Row`](crate::Row). An `ArrowBatch` holds many records.
    type In<'a>: Record<'a>;
    /// The type by which values are grouped and sorted. See [`key`](crate::codec::key) for the
    /// supported types.
    type Key<'a>: Serialize;
    /// The type of the values that the reducer receives.
    type Value<'a>: Serialize;

    /// Called once per task, before its first record.
    fn start(&mut self, _task: &Task) -> Result {
        Ok(())
    }

    /// Called for each record, in input order. Return
    /// [`Error::bad_record`](crate::Error::bad_record) to reject the record; any other error fails
    /// the task.
    fn map(&mut self, record: Self::In<'_>, out: &mut impl Emit<Self>) -> Result;

    /// Called with each batch of records before [`map`](Self::map), so that a mapper can process
    /// whole columns. Return true to have `map` skip the batch. Otherwise emit nothing and return
    /// false, which is also how to leave bad records to `map`. Sampling calls only `map`.
    #[inline]
    fn map_batch(&mut self, _batch: &Batch, _out: &mut impl Emit<Self>) -> Result<bool> {
        Ok(false)
    }

    /// Called once per task, after its last record.
    fn finish(&mut self, _out: &mut impl Emit<Self>) -> Result {
        Ok(())
    }
}

/// The output interface of a [`Mapper`].
pub trait Emit<M: Mapper> {
    /// Sends a value to the reducer of its key. In a map-only job, writes both as one row.
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result;

    /// Returns the position of the current record.
    fn position(&self) -> Position<'_>;

    /// Returns the job's output, for rows that bypass the reducer. Each map task writes its own
    /// part file.
    fn output(&mut self) -> &mut Output;

    /// Adds to a counter of the job.
    fn count(&mut self, name: &str, amount: u64) {
        self.output().count(name, amount);
    }
}

/// The position of a record in the input. It does not depend on how the input is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position<'a> {
    /// The record's file.
    pub path: &'a Path,
    /// The index of that file among the files of its input.
    pub file: usize,
    /// The record's byte offset after decompression; for Parquet, its row index.
    pub offset: u64,
}
