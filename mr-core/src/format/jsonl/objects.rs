//! Parses a block of JSON Lines into rows.

use std::ops::Range;

use super::keys::KeyPredictor;
use crate::format::scan::blocks::{BOM, Block};
use crate::format::scan::projection::Projection;
use crate::row::batch::{Cell, Span};
use crate::row::json::paths::{MatchRank, PathMatch, find_path};
use crate::row::json::syntax::ScanResult;
use crate::row::json::{strings, syntax};
use crate::schema::names;
use crate::{Batch, Buffer, Kind};

pub(super) struct ObjectParser {
    keys: KeyPredictor,
    pub blank_rows: u64,
    /// Unescaped strings, which are appended to the batch's text after the block.
    unescaped: Buffer,
    matches: SlotMatches,
}

/// How the keys of the current record matched the slots that they filled.
struct SlotMatches {
    slots: Vec<SlotMatch>,
    /// Whether two keys matched one slot equally well.
    has_duplicate: bool,
}

#[derive(Clone, Copy, Default)]
struct SlotMatch {
    rank: MatchRank,
    is_duplicate: bool,
}

impl SlotMatches {
    /// Stores `cell` in `slot` of `row`, unless a key has matched that slot at least as well.
    #[inline(always)]
    fn offer_cell(&mut self, row: &mut [Cell], slot: usize, cell: Cell, offered: SlotMatch) {
        let current = &mut self.slots[slot];
        // No value starts at index 0, so this distinguishes a missing field from a null.
        if row[slot].start == 0 || offered.rank > current.rank {
            (row[slot], *current) = (cell, offered);
        } else if offered.rank == current.rank {
            (current.is_duplicate, self.has_duplicate) = (true, true);
        }
    }
}

/// Receives the keys of each record.
pub(super) trait KeyVisitor {
    fn visit_key(&mut self, _key: &str) {}
    fn finish_record(&mut self, _is_valid: bool) {}
}

impl KeyVisitor for () {}

impl ObjectParser {
    pub fn new(projection: &Projection) -> Self {
        let slots = vec![SlotMatch::default(); projection.names.len()];
        Self {
            keys: KeyPredictor::new(projection),
            blank_rows: 0,
            unescaped: Buffer::default(),
            matches: SlotMatches { slots, has_duplicate: false },
        }
    }

    /// Adds the block's lines to the batch, and returns their length.
    pub fn parse(
        &mut self,
        batch: &mut Batch,
        block: Block,
        visitor: &mut impl KeyVisitor,
    ) -> usize {
        self.unescaped.clear();
        let (mut start, mut capacity) = (0, batch.room());
        while start < block.owned && capacity > 0 {
            let (offset, text) = (block.offset + start as u64, batch.text().padded());
            // Concatenated files have a byte-order mark at any line.
            if text[start] != b'{' && text[start..].starts_with(BOM) {
                start += BOM.len();
            }
            let first = syntax::skip_whitespace(text, start);
            if text[first] == b'\n' {
                (start, self.blank_rows) = (first + 1, self.blank_rows + 1);
                continue;
            }
            start = self.parse_record(batch, start, first, offset, describe_malformed, visitor);
            capacity -= 1;
        }
        batch.text_mut().append(&self.unescaped);
        start
    }

    /// Adds the lines of the batch's text to it: one record of a document for each file offset.
    pub fn parse_records(
        &mut self,
        batch: &mut Batch,
        offsets: &[u64],
        visitor: &mut impl KeyVisitor,
    ) {
        self.unescaped.clear();
        let describe = |record: &[u8], index: usize| match record[0] {
            b'{' => format!("invalid JSON at {}", names::quote(&record[index..])),
            _ => format!("the array element {} is not an object", names::quote(record)),
        };
        offsets.iter().fold(0, |start, &offset| {
            self.parse_record(batch, start, start, offset, describe, visitor)
        });
        batch.text_mut().append(&self.unescaped);
    }

    /// Adds the line at `start`, whose first token is at `first`, as a row or a bad record.
    /// Returns the start of the next line.
    #[inline]
    fn parse_record(
        &mut self,
        batch: &mut Batch,
        start: usize,
        first: usize,
        offset: u64,
        describe: impl Fn(&[u8], usize) -> String,
        visitor: &mut impl KeyVisitor,
    ) -> usize {
        let (buffer, cells, spans) = batch.split_mut();
        let (text, row) = (buffer.padded(), cells.len());
        cells.resize(row + self.matches.slots.len(), Cell::MISSING);
        let result = self.parse_object(buffer, first, &mut cells[row..], visitor);
        let has_duplicate = std::mem::take(&mut self.matches.has_duplicate);
        let duplicate = has_duplicate.then(|| self.describe_duplicate(&cells[row..])).flatten();
        visitor.finish_record(result.is_ok());
        let end = result
            .unwrap_or_else(|index| index + memchr::memchr(b'\n', &text[index..]).unwrap_or(0));
        let line = start..end - usize::from(text[end - 1] == b'\r');
        match result
            .map_or_else(|index| Some(describe(&text[first..end], index - first)), |_| duplicate)
        {
            None => spans.push(Span::new(offset, line, false)),
            Some(reason) => {
                cells.truncate(row);
                let line = text[line].to_vec();
                batch.reject(offset, reason, line);
            }
        }
        end + 1
    }

    /// Fills `row` from the object at `index`, and returns the index of its line end.
    #[inline(always)]
    fn parse_object(
        &mut self,
        buffer: &Buffer,
        mut index: usize,
        row: &mut [Cell],
        visitor: &mut impl KeyVisitor,
    ) -> ScanResult {
        let text = buffer.padded();
        let content_start = syntax::skip_whitespace(text, syntax::expect_byte(text, index, b'{')?);
        if text[content_start] == b'}' {
            index = content_start;
        }
        let mut entry = KeyPredictor::START;
        while text[index] != b'}' {
            let start;
            (entry, start) = self.keys.next(text, index, entry)?;
            let (kind, end, needs_normalization) = match text[start] {
                b'"' => strings::skip_string(text, start + 1)
                    .map(|(end, escapes)| (Kind::Text, end, escapes))?,
                b'n' => (Kind::Null, syntax::expect_literal(text, start, b"null")?, false),
                b't' | b'f' => (Kind::Bool, syntax::skip_value(text, start, 1)?, false),
                // Only a value that becomes a field must be strict JSON.
                b'[' | b'{' if self.keys.get(entry).targets.fields.is_empty() => {
                    (Kind::Json, syntax::skip_lenient_value(text, start)?, false)
                }
                b'[' | b'{' => (Kind::Json, syntax::skip_value(text, start, 1)?, false),
                _ => match syntax::skip_number(text, start) {
                    Ok(end) => (Kind::Number, end, false),
                    Err(index) => {
                        (Kind::Number, syntax::parse_non_finite(text, start).ok_or(index)?.0, true)
                    }
                },
            };
            index = syntax::skip_whitespace(text, end);
            visitor.visit_key(&self.keys.get(entry).key);
            if !self.keys.get(entry).targets.others.is_empty() {
                self.fill_other_slots(buffer, entry, start..end, row)?;
            }
            let fields = &self.keys.get(entry).targets.fields;
            if fields.is_empty() {
                continue;
            }
            let cell = match kind {
                _ if needs_normalization => {
                    normalize_value(buffer, start..end, &mut self.unescaped)?
                }
                Kind::Text => Cell::new(kind, start + 1..end - 1),
                Kind::Null => Cell::new(kind, start..start),
                _ => Cell::new(kind, start..end),
            };
            for &(slot, rank) in fields {
                self.matches.offer_cell(row, slot, cell, SlotMatch { rank, is_duplicate: false });
            }
        }
        let end = syntax::skip_whitespace(text, index + 1);
        syntax::expect_byte(text, end, b'\n').map(|_| end)
    }

    /// Fills the [other slots](super::keys::Targets::others) of the key `entry` from its `value`.
    #[inline(never)]
    fn fill_other_slots(
        &mut self,
        buffer: &Buffer,
        entry: usize,
        value: Range<usize>,
        row: &mut [Cell],
    ) -> ScanResult<()> {
        let text = buffer.padded();
        for &(slot, rank) in &self.keys.get(entry).targets.others {
            let found = match self.keys.names[slot].get(rank.prefix_len + 1..) {
                Some(path) => find_path(text, value.start, path)?,
                None => Some(PathMatch { value: value.clone(), is_duplicate: false }),
            };
            let Some(PathMatch { value, is_duplicate }) = found else { continue };
            let cell = match text[value.start] {
                b'"' | b'{' | b'[' if self.keys.is_verbatim[slot] => Cell::new(Kind::Json, value),
                b'{' | b'[' => {
                    Cell::new(Kind::Json, value.start..syntax::skip_value(text, value.start, 1)?)
                }
                _ => normalize_value(buffer, value, &mut self.unescaped)?,
            };
            self.matches.has_duplicate |= is_duplicate;
            self.matches.offer_cell(row, slot, cell, SlotMatch { rank, is_duplicate });
        }
        Ok(())
    }

    /// Returns the reason for rejecting `row`, if two keys match one of its slots equally well.
    #[cold]
    fn describe_duplicate(&self, row: &[Cell]) -> Option<String> {
        let mut slots = self.matches.slots.iter().zip(row);
        let slot = slots
            .position(|(slot_match, cell)| slot_match.is_duplicate && *cell != Cell::MISSING)?;
        Some(format!("two keys are named {:?}", self.keys.names[slot]))
    }
}

/// Appends the field text of `value` to `unescaped`, which will follow `buffer` in the batch.
#[inline(never)]
fn normalize_value(
    buffer: &Buffer,
    value: Range<usize>,
    unescaped: &mut Buffer,
) -> ScanResult<Cell> {
    let (start, error_index) = (buffer.len() + unescaped.len(), value.start);
    let kind = syntax::append_field(buffer.padded(), value, unescaped).ok_or(error_index)?;
    Ok(Cell::new(kind, start..buffer.len() + unescaped.len()))
}

/// Returns the reason for rejecting `line`, which has a syntax error at `index`.
#[cold]
fn describe_malformed(line: &[u8], index: usize) -> String {
    const RULE: &str = "JSON Lines has one whole object on each line";
    match line[index..].trim_ascii() {
        _ if line[0] == b'[' => format!("an array, but {RULE}"),
        _ if line[0] != b'{' => format!("{} is not an object; {RULE}", names::quote(line)),
        [] => format!("the line ends within the object; {RULE}"),
        _ if line[..index].ends_with(b"}\r") => {
            format!("a line ends in a bare CR; {RULE}, ended by LF")
        }
        rest => format!("invalid JSON at {}", names::quote(rest)),
    }
}
