//! Records that start at the lines that `ReadOptions::record_start` matches.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::framing::add_record;
use super::scan::blocks::{BOM, Block, Blocks};
use super::source::Source;
use super::split::Split;
use crate::{Batch, Result};

type LinePredicate = dyn Fn(&[u8]) -> bool + Send + Sync;

/// A predicate for the first line of a record, for [`ReadOptions::record_start`](super::ReadOptions).
///
/// It is serialized as its description, and cannot be deserialized.
#[derive(Clone)]
pub struct RecordStart {
    description: String,
    predicate: Arc<LinePredicate>,
}

impl RecordStart {
    /// `predicate` gets a line without its line end or a byte-order mark. It may be called for a
    /// line more than once, so its result must depend on that line alone. `description` appears in
    /// the plan, and a resumed run repeats a step if it has changed.
    pub fn new(
        description: impl Into<String>,
        predicate: impl Fn(&[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { description: description.into(), predicate: Arc::new(predicate) }
    }

    /// Whether `line`, which has no line end, starts a record.
    pub fn is_match(&self, line: &[u8]) -> bool {
        (self.predicate)(line)
    }
}

impl fmt::Display for RecordStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl fmt::Debug for RecordStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RecordStart").field(&self.description).finish()
    }
}

/// Only clones are equal.
impl PartialEq for RecordStart {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.predicate, &other.predicate)
    }
}

impl Serialize for RecordStart {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.description)
    }
}

impl<'de> Deserialize<'de> for RecordStart {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(serde::de::Error::custom("the predicate of `record_start` cannot be deserialized"))
    }
}

/// Finds the records of one split at a time. The lines before a file's first match are a record.
pub(super) struct FirstLineScanner {
    pub record_start: RecordStart,
    /// False while the lines at the split's start continue a record of an earlier split.
    is_at_record: bool,
}

impl FirstLineScanner {
    pub fn new(record_start: RecordStart) -> Self {
        Self { record_start, is_at_record: false }
    }

    pub fn select(&mut self, blocks: &mut Blocks, source: &mut Source, split: Split) -> Result {
        blocks.select(source, split)?;
        self.is_at_record = split.start <= blocks.data_start;
        Ok(())
    }

    pub fn read(
        &mut self,
        blocks: &mut Blocks,
        source: &mut Source,
        batch: &mut Batch,
    ) -> Result<bool> {
        blocks.read(source, batch, |_, batch, block| Ok(self.add_records(batch, block)))
    }

    /// Adds the complete records that the split owns in `block`. Returns their length, or that of
    /// the lines before the split's first record.
    fn add_records(&mut self, batch: &mut Batch, block: Block) -> usize {
        if !self.is_at_record {
            let first = self.find_match(batch.text(), 0);
            self.is_at_record = first.is_some();
            if first != Some(0) {
                return first.unwrap_or(batch.text().len());
            }
        }
        let mut start = 0;
        while start < block.owned && batch.room() > 0 {
            let text: &[u8] = batch.text();
            let second_line = memchr::memchr(b'\n', &text[start..]).map(|len| start + len + 1);
            let next = second_line.and_then(|position| self.find_match(text, position));
            let Some(next) = next.or(block.is_last.then_some(text.len())) else { break };
            let range = start..start + text[start..next - 1].trim_suffix(b"\r").len();
            add_record(batch, block.offset, range, true);
            start = next;
        }
        start
    }

    /// Returns the start of the first matching line of `text`, from the line at `position` on.
    fn find_match(&self, text: &[u8], mut position: usize) -> Option<usize> {
        loop {
            let len = memchr::memchr(b'\n', &text[position..])?;
            let line = text[position..position + len].trim_prefix(BOM).trim_suffix(b"\r");
            if self.record_start.is_match(line) {
                return Some(position);
            }
            position += len + 1;
        }
    }
}
