//! Calls a mapper whose input type holds many records, and isolates the bad records among them.

use std::ops::Range;

use mr_core::{Batch, Emit, Error, ErrorKind, Mapper, Output, Position, Record, Result};

use super::split_reader::BatchState;

/// Maps `rows` in one call, or after a bad record in two halves. Returns whether the number of bad
/// records is within the limit.
pub fn map_rows<M: Mapper>(
    mapper: &mut M,
    batch: &Batch,
    rows: Range<usize>,
    state: &mut BatchState,
    out: &mut impl Emit<M>,
) -> Result<bool> {
    let (first, from_rows) = (batch.row(rows.start), M::In::FROM_ROWS.expect("a batch input"));
    let mut tracked = TrackingEmitter { inner: out, offset: first.offset(), is_used: false };
    let result = from_rows(batch, rows.clone()).and_then(|input| mapper.map(input, &mut tracked));
    match result {
        Ok(()) => Ok(true),
        Err(error) if *error.kind() != ErrorKind::BadRecord => Err(error),
        Err(error) if rows.len() == 1 => state.reject_record(first, error),
        Err(error) if tracked.is_used => Err(create_late_rejection_error(error)),
        Err(_) => {
            let middle = rows.start + rows.len() / 2;
            Ok(map_rows(mapper, batch, rows.start..middle, state, out)?
                && map_rows(mapper, batch, middle..rows.end, state, out)?)
        }
    }
}

#[cold]
fn create_late_rejection_error(cause: Error) -> Error {
    cause.with_kind(ErrorKind::Failed).context(
        "the mapper rejected a batch after it used its output; validate a batch before emitting",
    )
}

/// Records whether the mapper may have written anything, which a second call would duplicate.
struct TrackingEmitter<'e, E> {
    inner: &'e mut E,
    /// The offset of the first record.
    offset: u64,
    is_used: bool,
}

impl<M: Mapper, E: Emit<M>> Emit<M> for TrackingEmitter<'_, E> {
    #[inline(always)]
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result {
        self.is_used = true;
        self.inner.emit(key, value)
    }

    fn position(&self) -> Position<'_> {
        Position { offset: self.offset, ..self.inner.position() }
    }

    fn output(&mut self) -> &mut Output {
        self.is_used = true;
        self.inner.output()
    }
}
