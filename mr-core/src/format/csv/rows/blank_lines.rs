//! Distinguishes blank lines that are rows of NULLs from the padding at the end of a file.

use std::ops::Range;

use super::BlockParser;
use crate::format::csv::syntax::Syntax;
use crate::format::scan::blocks::Block;
use crate::format::source::Source;
use crate::row::batch::{Cell, Span};
use crate::{Batch, Buffer, Result};

impl BlockParser {
    /// Skips the empty line at `start`. Between the rows of one column, it is a NULL.
    pub(super) fn parse_empty_line(
        &mut self,
        source: &mut Source,
        batch: &mut Batch,
        block: Block,
        start: usize,
    ) -> Result {
        let (offset, text) = (block.offset + start as u64, &batch.text()[..]);
        let mut is_null = self.rules.field_count == 1
            && self.blank_range.precedes_data(source, &self.syntax, offset, &text[start..])?;
        // A text-mode write on Windows turns the CRLF of each row into CR CR LF.
        if is_null && offset > 0 && text[start..].starts_with(b"\r\n") {
            is_null = match text[..start].last() {
                Some(&previous) => previous != b'\r',
                None => *source.bytes_at(offset - 1, 1)? != *b"\r",
            };
        }
        if is_null {
            let (_, cells, spans) = batch.split_mut();
            spans.push(Span::new(offset, start..start, false));
            Cell::pad_with_missing(cells, spans.len() * self.slots.len());
        } else {
            self.blank_rows += 1;
        }
        Ok(())
    }
}

/// A range of the file that is known to be blank. It ends at `u64::MAX` if nothing follows it.
#[derive(Default)]
pub(super) struct BlankRange(Range<u64>);

impl BlankRange {
    /// Whether the file has more than filler from `offset` on. `loaded` is the text at `offset`.
    pub fn precedes_data(
        &mut self,
        source: &mut Source,
        syntax: &Syntax,
        offset: u64,
        loaded: &[u8],
    ) -> Result<bool> {
        if !self.0.contains(&offset) {
            self.0 = offset..find_data(source, syntax, offset, loaded)?;
        }
        Ok(self.0.end != u64::MAX)
    }
}

/// Returns the offset of the first byte from `offset` on that is not filler, or `u64::MAX`.
/// `loaded` is the start of the text at `offset`.
fn find_data(source: &mut Source, syntax: &Syntax, mut offset: u64, loaded: &[u8]) -> Result<u64> {
    let (mut text, mut buffer) = (loaded, Buffer::default());
    loop {
        match text.iter().position(|&byte| !syntax.is_filler(byte)) {
            Some(index) => return Ok(offset + index as u64),
            None if text.is_empty() => return Ok(u64::MAX),
            None => offset += text.len() as u64,
        }
        buffer.clear();
        source.read_at(offset, 16 << 10, &mut buffer)?;
        text = &buffer;
    }
}
