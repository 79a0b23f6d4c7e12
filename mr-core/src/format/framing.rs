//! Text records that are not lines: those that end at a delimiter, and those that start at a
//! matching line. The reader of lines supplies their blocks.

use std::ops::Range;

use super::record_delimiter::DelimiterScanner;
use super::record_start::FirstLineScanner;
use super::request::ReadOptions;
use super::scan::blocks::{BOM, Blocks};
use super::source::Source;
use super::split::Split;
use crate::row::batch::{Cell, Span};
use crate::{Batch, Error, Kind, Result, Setting, message};

/// Finds the record boundaries in a text file.
pub(super) enum Framing {
    Delimiter(Box<DelimiterScanner>),
    FirstLine(FirstLineScanner),
}

impl Framing {
    /// Returns the framing that `options` select, or `None` if each line is a record.
    pub fn from_options(options: &ReadOptions) -> Result<Option<Self>> {
        let (setting, framing) = match (&options.record_delimiter, &options.record_start) {
            (None, None) => return Ok(None),
            (Some(delimiter), _) => (
                Setting::RecordDelimiter,
                Self::Delimiter(Box::new(DelimiterScanner::new(delimiter)?)),
            ),
            (None, Some(start)) => {
                (Setting::RecordStart, Self::FirstLine(FirstLineScanner::new(start.clone())))
            }
        };
        let conflicts = [
            (
                Setting::RecordStart,
                setting != Setting::RecordStart && options.record_start.is_some(),
            ),
            (Setting::Comment, options.comment.is_some()),
            (Setting::Delimiter, options.delimiter.is_some()),
            (Setting::Header, options.header),
            (Setting::NoHeader, options.no_header),
        ];
        match conflicts.into_iter().find(|(_, is_set)| *is_set) {
            Some((other, _)) => {
                Err(Error::usage(message!("{} cannot be used with {}", setting, other)))
            }
            None => Ok(Some(framing)),
        }
    }

    /// Returns the option that selected this framing.
    pub fn get_setting(&self) -> Setting {
        match self {
            Self::Delimiter(_) => Setting::RecordDelimiter,
            Self::FirstLine(_) => Setting::RecordStart,
        }
    }

    /// Describes the record boundaries, for a plan.
    pub fn describe(&self) -> String {
        match self {
            Self::Delimiter(scanner) => format!("records end at {:?}", scanner.delimiter),
            Self::FirstLine(scanner) => {
                format!("records start at lines that match {}", scanner.record_start)
            }
        }
    }

    /// Moves `blocks` to the start of `split`.
    pub fn select(&mut self, blocks: &mut Blocks, source: &mut Source, split: Split) -> Result {
        match self {
            Self::Delimiter(scanner) => scanner.select(blocks, source, split),
            Self::FirstLine(scanner) => scanner.select(blocks, source, split),
        }
    }

    /// Adds the next records to `batch`, with one cell each. Returns `false` at the split's end.
    pub fn read(
        &mut self,
        blocks: &mut Blocks,
        source: &mut Source,
        batch: &mut Batch,
    ) -> Result<bool> {
        match self {
            Self::Delimiter(scanner) => scanner.read(blocks, source, batch),
            Self::FirstLine(scanner) => scanner.read(blocks, source, batch),
        }
    }
}

/// Adds the record at `range` of the batch's text, which starts at the file offset `block_offset`.
/// It drops a byte-order mark and, if `converts_crlf`, converts CRLF to LF in place.
pub(super) fn add_record(
    batch: &mut Batch,
    block_offset: u64,
    range: Range<usize>,
    converts_crlf: bool,
) {
    let text = &mut batch.text_mut()[range.clone()];
    let bom_len = text.len() - text.trim_prefix(BOM).len();
    let len = if converts_crlf { convert_crlf(text) } else { text.len() };
    let record = range.start + bom_len..range.start + len;
    batch.spans.push(Span::new(block_offset + range.start as u64, record.clone(), false));
    batch.cells.push(Cell::new(Kind::Text, record));
}

/// Removes each CR that precedes an LF by moving the rest of `text` down. Returns the new length.
fn convert_crlf(text: &mut [u8]) -> usize {
    // `text[..len]` is converted, and `text[unmoved..]` is not yet moved.
    let (mut len, mut unmoved, mut position) = (0, 0, 0);
    while let Some(distance) = memchr::memchr(b'\r', &text[position..]) {
        position += distance + 1;
        if text.get(position) == Some(&b'\n') {
            text.copy_within(unmoved..position - 1, len);
            (len, unmoved) = (len + position - 1 - unmoved, position);
        }
    }
    if unmoved > 0 {
        text.copy_within(unmoved.., len);
    }
    len += text.len() - unmoved;
    // A partial character after the record would fail the batch's single UTF-8 check.
    text[len..].fill(b'\n');
    len
}
