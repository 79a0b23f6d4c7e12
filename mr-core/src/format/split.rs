//! Splits: the byte ranges into which a file is divided for tasks.

use serde::{Deserialize, Serialize};

/// A part of a file. It owns the records that start in `start..end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    /// The offset of the first byte.
    pub start: u64,
    /// The offset after the last byte.
    pub end: u64,
    /// A record is known to start at `start`.
    pub exact: bool,
}

impl Split {
    /// Returns the bytes that a reader of text usually needs: those of the split, the line end
    /// before it, and the rest of its last record.
    #[doc(hidden)]
    pub fn get_text_range(&self) -> std::ops::Range<u64> {
        self.start.saturating_sub(1 << 10)..self.end.saturating_add(4 << 10)
    }
}

/// Where a file can be split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "Splittability")]
pub enum Cut {
    /// The file is not splittable, and is read from its start.
    Whole,
    /// At any byte.
    Anywhere,
    /// At any byte, but each split's first record offset is speculative, so their
    /// [edges](crate::format::scan::Scan::edges) must be compared.
    #[doc(hidden)]
    Guess,
    /// At the offsets from [`exact_splits`], because speculation would probably fail.
    #[doc(hidden)]
    Scan,
}

/// The state of the CSV tokenizer at the start of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum LineState {
    RecordStart,
    /// The line continues a quoted field.
    Quoted,
    /// The line continues an unquoted field, after an escaped line end.
    Unquoted,
}

impl LineState {
    pub const ALL: [Self; 3] = [Self::RecordStart, Self::Quoted, Self::Unquoted];
}

/// The result of scanning a CSV split under each possible initial tokenizer state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crossing {
    /// The offset of its first record.
    pub(super) first: [Option<u64>; 3],
    /// The state in which the first line after it starts.
    pub(super) final_states: [LineState; 3],
}

/// Moves each of one file's splits, given in order, to the start of its first record. A split
/// without one becomes empty.
pub fn exact_splits(splits: &[Split], crossings: &[Crossing]) -> Vec<Split> {
    let mut state = LineState::RecordStart;
    let mut first_offsets = Vec::with_capacity(crossings.len());
    for crossing in crossings {
        first_offsets.push(crossing.first[state as usize]);
        state = crossing.final_states[state as usize];
    }
    let mut exact = splits.to_vec();
    let mut end = splits.last().map_or(0, |last| last.end);
    for (index, (split, first)) in exact.iter_mut().zip(first_offsets).enumerate().rev() {
        // The first split keeps the header.
        let start = if index == 0 { split.start } else { first.unwrap_or(end) };
        *split = Split { start, end, exact: true };
        end = start;
    }
    exact
}
