//! Records that end at `ReadOptions::record_delimiter`.
//!
//! The delimiters of a file are the leftmost matches that do not overlap. Inside a run of
//! overlapping matches, only a scan from the run's start shows which they are. A match that no
//! earlier one overlaps is always a delimiter, so splits start and end only after such an anchor:
//!
//! ```text
//! text, with the delimiter "aa"   x a a a a a y a a z
//! delimiters                        --- ---     ---
//! anchors                           ---         ---
//! ```

use std::ops::Range;

use memchr::memmem::Finder;

use super::framing::add_record;
use super::scan::blocks::{BLOCK_BYTES, BOM, Block, Blocks, LOOKAHEAD_BYTES};
use super::source::Source;
use super::split::Split;
use crate::{Batch, Buffer, Error, Result, Setting, message};

/// Finds the records of one split at a time.
pub(super) struct DelimiterScanner {
    pub delimiter: String,
    /// Searches for the start of the delimiter, up to an LF that may follow a CR in the text.
    prefix_finder: Finder<'static>,
    /// Whether CRLF in the text counts as LF. A delimiter with a CR is matched exactly.
    converts_crlf: bool,
    /// The end of the split, until the first anchor that ends at or after it has been found.
    pending_end: Option<u64>,
}

impl DelimiterScanner {
    pub fn new(delimiter: &str) -> Result<Self> {
        if delimiter.is_empty() {
            return Err(Error::usage(message!("{} must not be empty", Setting::RecordDelimiter)));
        }
        let converts_crlf = !delimiter.contains('\r');
        let first_lf = delimiter.find('\n').filter(|_| converts_crlf);
        let prefix = &delimiter[..first_lf.map_or(delimiter.len(), |index| index.max(1))];
        Ok(Self {
            delimiter: delimiter.to_owned(),
            prefix_finder: Finder::new(prefix).into_owned(),
            converts_crlf,
            pending_end: None,
        })
    }

    pub fn select(&mut self, blocks: &mut Blocks, source: &mut Source, split: Split) -> Result {
        let data_start = blocks.find_data_start(source)?;
        let start = match split.start <= data_start {
            true => data_start,
            false => self.find_anchor_end(source, data_start, split.start..split.end)?,
        };
        self.pending_end = (start < split.end).then_some(split.end);
        blocks.select(source, Split { start, end: split.end, exact: true })
    }

    pub fn read(
        &mut self,
        blocks: &mut Blocks,
        source: &mut Source,
        batch: &mut Batch,
    ) -> Result<bool> {
        let (_, position) = blocks.edges();
        if let Some(split_end) = self.pending_end.take_if(|end| position >= *end) {
            let end = self.find_anchor_end(source, blocks.data_start, split_end..u64::MAX)?;
            blocks.select(source, Split { start: position, end, exact: true })?;
        }
        blocks.read(source, batch, |_, batch, block| Ok(self.add_records(batch, block)))
    }

    /// Adds the complete records that the split owns in `block`, and returns their length.
    fn add_records(&self, batch: &mut Batch, block: Block) -> usize {
        let may_follow_cr = self.converts_crlf && self.delimiter.starts_with('\n');
        let mut start = 0;
        while start < block.owned && batch.room() > 0 {
            let text: &[u8] = batch.text();
            let (record, next) = match self.find_match(text, start) {
                Some(found) if may_follow_cr => {
                    (text[start..found.start].trim_suffix(b"\r"), found.end)
                }
                Some(found) => (&text[start..found.start], found.end),
                None if !block.is_last => break,
                None => match self.trim_final_line_end(&text[start..]) {
                    [] | BOM => return text.len(),
                    record => (record, text.len()),
                },
            };
            let range = start..start + record.len();
            add_record(batch, block.offset, range, self.converts_crlf);
            start = next;
        }
        start
    }

    /// Removes the line end that an editor or `echo` appends to a file.
    fn trim_final_line_end<'t>(&self, text: &'t [u8]) -> &'t [u8] {
        let line = text.strip_suffix(b"\n").filter(|_| self.converts_crlf);
        line.map_or(text, |line| line.trim_suffix(b"\r"))
    }

    /// Returns the first match at or after `position`, without a CR before its leading LF.
    fn find_match(&self, text: &[u8], mut position: usize) -> Option<Range<usize>> {
        loop {
            let start = position + self.prefix_finder.find(&text[position..])?;
            let rest = self.delimiter.bytes().try_fold(&text[start..], |rest, byte| {
                let skips_cr = byte == b'\n' && self.converts_crlf;
                if skips_cr { rest.trim_prefix(b"\r") } else { rest }.strip_prefix(&[byte])
            });
            match rest {
                Some(rest) => return Some(start..text.len() - rest.len()),
                None => position = start + 1,
            }
        }
    }

    /// Returns the end of the first anchor that ends at or after `range.start`, or else the file's
    /// length. The search may instead stop at an offset at or after `range.end`.
    fn find_anchor_end(
        &self,
        source: &mut Source,
        data_start: u64,
        range: Range<u64>,
    ) -> Result<u64> {
        // Covers a match and an earlier one that overlaps it, each with a CR before every byte.
        let lookbehind_len = 4 * self.delimiter.len() as u64;
        let (mut min_end, mut search_len, mut text) =
            (range.start, LOOKAHEAD_BYTES, Buffer::default());
        while min_end < range.end {
            let offset = min_end.saturating_sub(lookbehind_len).max(data_start);
            let min_index = (min_end - offset) as usize;
            text.clear();
            let len = source.read_at(offset, min_index + search_len, &mut text)?;
            let (mut position, mut previous_end) = (0, 0);
            while let Some(found) = self.find_match(&text, position) {
                if found.start >= previous_end && found.end >= min_index {
                    return Ok(offset + found.end as u64);
                }
                (position, previous_end) = (found.start + 1, found.end);
            }
            if len < min_index + search_len {
                return Ok(offset + len as u64);
            }
            (min_end, search_len) = (offset + len as u64 + 1, BLOCK_BYTES.min(4 * search_len));
        }
        Ok(min_end)
    }
}
