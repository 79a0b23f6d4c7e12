//! Skips what precedes a table: `ReadOptions::skip_lines`, a byte-order mark, Excel's `sep=` line
//! and comments.

use std::collections::VecDeque;
use std::ops::Range;

use super::sample::Sample;
use super::sniffer::SAMPLE_BYTES;
use super::syntax::Syntax;
use crate::format::reader::Query;
use crate::format::scan::blocks::{BOM, Blocks, skip_line_end};
use crate::format::source::Source;
use crate::{Buffer, Result};

/// Without `ReadOptions::comment`, a longer run of `#` lines is data.
const MAX_DETECTED_COMMENT_BYTES: u64 = 64 << 20;
/// If this many `#` lines above a table have its field count, all `#` lines are rows.
const MAX_RETAINED_LINES: usize = 20;

/// Returns the offset after a byte-order mark and a line such as `sep=;` at `start`, and the
/// delimiter that the line states.
pub(super) fn skip_signature(source: &mut Source, start: u64) -> Result<(u64, Option<u8>)> {
    let text = source.bytes_at(start, 16)?;
    let bom_len = if text.starts_with(BOM) { BOM.len() } else { 0 };
    let (line_len, delimiter) = match text[bom_len..] {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (5, delimiter),
        [b'"', b's', b'e', b'p', b'=', delimiter, b'"', b'\r' | b'\n', ..] => (7, delimiter),
        _ => return Ok((start + bom_len as u64, None)),
    };
    Ok((start + skip_line_end(&text, bom_len + line_len) as u64, Some(delimiter)))
}

/// Consecutive lines with a common prefix, and any empty lines between them.
pub(super) struct CommentBlock {
    /// The offset after the last line.
    pub end: u64,
    pub line_count: u64,
    /// The byte ranges of the last lines, with their line ends.
    last_lines: VecDeque<Range<u64>>,
}

impl CommentBlock {
    pub fn empty(start: u64) -> Self {
        Self { end: start, line_count: 0, last_lines: VecDeque::new() }
    }

    /// Finds the lines from `start` that begin with `prefix`. Returns an empty block if they
    /// extend beyond `max_bytes`.
    pub fn scan(
        source: &mut Source,
        blocks: &Blocks,
        query: &Query,
        (start, max_bytes): (u64, u64),
        prefix: &[u8],
    ) -> Result<Self> {
        let (mut block, mut text) = (Self::empty(start), Buffer::default());
        let (mut offset, mut read_size) = (start, SAMPLE_BYTES);
        while offset - start <= max_bytes {
            let (len, is_last) = blocks.load(source, offset, read_size, &mut text)?;
            let mut line_start = 0;
            while let Some(line_len) = memchr::memchr2(b'\n', b'\r', &text[line_start..]) {
                let line_end = skip_line_end(&text, line_start + line_len);
                if line_len > 0 {
                    if !text[line_start..].starts_with(prefix) {
                        return Ok(block);
                    }
                    block.push_line(offset + line_start as u64..offset + line_end.min(len) as u64);
                }
                line_start = line_end;
            }
            if is_last || text.is_empty() && read_size >= query.record_limit {
                return Ok(block);
            } else if text.is_empty() {
                read_size = (4 * read_size).min(query.record_limit);
            }
            offset += text.len() as u64;
        }
        Ok(Self::empty(start))
    }

    fn push_line(&mut self, line: Range<u64>) {
        (self.end, self.line_count) = (line.end, self.line_count + 1);
        if self.last_lines.len() == MAX_RETAINED_LINES {
            self.last_lines.pop_front();
        }
        self.last_lines.push_back(line);
    }

    /// Finds the `#` lines from `start` that are not rows of the table below them. A line that has
    /// the table's field count is retained, as `#CHROM` is in VCF; one that starts with `##` never
    /// is, and one that starts with `# ` only as a candidate for the header.
    pub fn detect(
        source: &mut Source,
        blocks: &Blocks,
        query: &Query,
        start: u64,
        syntaxes: &[Syntax],
    ) -> Result<Self> {
        let extent = (start, MAX_DETECTED_COMMENT_BYTES);
        let mut block = Self::scan(source, blocks, query, extent, b"#")?;
        let (mut body, mut read_size) = (Buffer::default(), SAMPLE_BYTES);
        while !blocks.load(source, block.end, read_size, &mut body)?.1
            && body.is_empty()
            && read_size < query.record_limit
        {
            read_size = (4 * read_size).min(query.record_limit);
        }
        let table = find_dominant_shape(&body, syntaxes);
        let mut retained_count = 0;
        while let Some(range) = block.last_lines.pop_back() {
            let mut line = source.bytes_at(range.start, (range.end - range.start) as usize)?;
            line.push(b'\n');
            let may_be_header = retained_count == 0 && !query.options.no_header;
            let is_prose = line.starts_with(b"# ");
            let fits_table = table.as_ref().is_none_or(|(body, field_count)| {
                let sample = Sample::parse(&line, body.syntax.clone());
                let count = sample.rows.first().map_or(0, |row| row.field_count());
                count == *field_count
                    || body.has_field_count(&body.rows[0], count)
                    || may_be_header && count > *field_count && !is_prose
            });
            if !fits_table || line.starts_with(b"##") || is_prose && !may_be_header {
                return Ok(block);
            }
            (block.end, block.line_count) = (range.start, block.line_count - 1);
            retained_count += 1;
        }
        Ok(Self::empty(start))
    }
}

/// Returns the sample under the syntax that splits most rows into the same number of fields, and
/// that number. Two or more fields are preferred to one.
fn find_dominant_shape<'a>(text: &'a Buffer, syntaxes: &[Syntax]) -> Option<(Sample<'a>, usize)> {
    let shapes = syntaxes.iter().rev().filter_map(|syntax| {
        let sample = Sample::parse(text, syntax.clone());
        let mut counts: Vec<_> = sample.rows.iter().map(|row| row.field_count()).collect();
        counts.sort_unstable();
        let mode = counts.chunk_by(usize::eq).max_by_key(|run| run.len())?;
        Some(((mode[0].min(2), mode.len()), sample, mode[0]))
    });
    shapes.max_by_key(|shape| shape.0).map(|(_, sample, field_count)| (sample, field_count))
}

/// Overwrites the comment lines of `text` with spaces, so that a sample omits them.
pub(super) fn erase_comments(text: &mut [u8], syntax: &Syntax) {
    let lines = text.split_mut(|byte| matches!(byte, b'\n' | b'\r'));
    lines.filter(|line| syntax.is_comment(line)).for_each(|line| line.fill(b' '));
}
