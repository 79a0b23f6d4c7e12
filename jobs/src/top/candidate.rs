//! The encoding of a row that may be among the first of its group.
//!
//! ```text
//! | sort key | position in the input | row | length of the row: u32 |
//! ```
//!
//! No sort key is a prefix of another, and positions are unique, so byte order is the result's order.

use mr_runner::{Buffer, Result, Task, key};

const LENGTH_BYTES: usize = size_of::<u32>();

/// Encodes the candidates of one task, which must be in input order.
#[derive(Clone, Default)]
pub struct CandidateEncoder {
    /// The encoded position of the task's first split.
    task_position: Buffer,
    candidate_count: u64,
    candidate: Buffer,
}

impl CandidateEncoder {
    pub fn new(task: &Task) -> Result<Self> {
        let mut encoder = Self::default();
        let position = task.splits.first().map(|(file, range)| (*file, range.start));
        key::encode(&position.unwrap_or_default(), &mut encoder.task_position)?;
        Ok(encoder)
    }

    #[inline(always)]
    pub fn encode(&mut self, sort_key: &[u8], row: &[u8]) -> Result<&[u8]> {
        self.candidate.clear();
        self.candidate.append(sort_key);
        self.candidate.append(&self.task_position);
        key::encode(&self.candidate_count, &mut self.candidate)?;
        self.candidate_count += 1;
        self.candidate.append(row);
        self.candidate.append(&u32::try_from(row.len())?.to_le_bytes());
        Ok(&self.candidate)
    }
}

/// Returns the row of an encoded candidate.
#[inline]
pub fn get_row(candidate: &[u8]) -> &[u8] {
    let (rest, len) = candidate.split_last_chunk::<LENGTH_BYTES>().expect("an encoded candidate");
    &rest[rest.len() - u32::from_le_bytes(*len) as usize..]
}
