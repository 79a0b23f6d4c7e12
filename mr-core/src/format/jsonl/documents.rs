//! Streams the records of JSON documents: arrays of objects, and objects of several lines.
//!
//! Each record is copied into the batch as one line without insignificant whitespace, which the
//! parser of JSON Lines then validates. An error between records fails the file, because the next
//! record cannot be located.

use super::objects::{KeyVisitor, ObjectParser};
use crate::format::reader::Query;
use crate::format::scan::blocks::BOM;
use crate::format::source::Source;
use crate::schema::names;
use crate::{Batch, Buffer, Error, InputPosition, Result, Setting, message};

const BLOCK_LEN: usize = 64 << 10;

/// The kind of token that precedes the current offset.
#[derive(Clone, Copy, PartialEq)]
enum DocumentState {
    TopLevel,
    ArrayStart,
    Element,
    Comma,
}

/// Why the next token cannot be consumed.
enum ScanError {
    /// It extends beyond the loaded text.
    Incomplete,
    /// The position in the text, and the cause.
    Invalid(usize, String),
}

/// A position in a stream of JSON documents.
#[derive(Clone)]
pub(super) struct DocumentCursor {
    data_start: u64,
    record_limit: usize,
    comment_prefix: Option<String>,
    pub comment_rows: u64,
    offset: u64,
    state: DocumentState,
    /// The file offset of each record in the batch.
    record_offsets: Vec<u64>,
}

impl DocumentCursor {
    pub fn new(data_start: u64, query: &Query) -> Self {
        Self {
            data_start,
            record_limit: query.record_limit,
            comment_prefix: query.options.comment.clone(),
            comment_rows: 0,
            offset: data_start,
            state: DocumentState::TopLevel,
            record_offsets: Vec::new(),
        }
    }

    pub fn rewind(&mut self) {
        (self.offset, self.state) = (self.data_start, DocumentState::TopLevel);
    }

    /// Adds the next records to an empty batch. Returns `false` at the end of the file.
    pub fn read(
        &mut self,
        source: &mut Source,
        batch: &mut Batch,
        parser: &mut ObjectParser,
        visitor: &mut impl KeyVisitor,
    ) -> Result<bool> {
        self.record_offsets.clear();
        let mut read_len = BLOCK_LEN.min(self.record_limit);
        while self.record_offsets.is_empty() {
            let text = source.bytes_at(self.offset, read_len)?;
            if text.is_empty() && self.state == DocumentState::TopLevel {
                return Ok(false);
            }
            let is_last = text.len() < read_len;
            let cause = match self.copy_records(&text, is_last, batch) {
                Err(ScanError::Invalid(index, cause)) => {
                    self.offset += index as u64;
                    cause.into()
                }
                Ok(len @ 1..) => {
                    self.offset += len as u64;
                    continue;
                }
                _ if text.is_empty() => "the file ends before the array's closing ]".into(),
                _ if is_last => "the file ends within the value that starts here".into(),
                _ if read_len == self.record_limit => message!(
                    "a JSON value is longer than the record limit of {read_len} bytes, which a \
                     small {} lowers; if it wraps the records, extract them with \
                     jq -c '.KEY[]'",
                    Setting::Memory
                ),
                _ => {
                    read_len = (2 * read_len).min(self.record_limit);
                    continue;
                }
            };
            return Err(Error::new(cause).at(locate_offset(source, self.offset)?));
        }
        parser.parse_records(batch, &self.record_offsets, visitor);
        Ok(true)
    }

    /// Copies the complete records of `text` into the batch, and returns the length consumed.
    fn copy_records(
        &mut self,
        text: &[u8],
        is_last: bool,
        batch: &mut Batch,
    ) -> Result<usize, ScanError> {
        let (mut index, capacity) = (0, batch.room());
        while index < text.len() && self.record_offsets.len() < capacity {
            let rest = &text[index..];
            let (token_len, state) = match (self.state, rest[0]) {
                (_, b' ' | b'\t' | b'\r' | b'\n') => (1, self.state),
                (DocumentState::TopLevel, 0xEF) if rest.starts_with(BOM) => (BOM.len(), self.state),
                (DocumentState::TopLevel, b'[') => (1, DocumentState::ArrayStart),
                (DocumentState::ArrayStart | DocumentState::Element, b']') => {
                    (1, DocumentState::TopLevel)
                }
                (DocumentState::Element, b',') => (1, DocumentState::Comma),
                // A byte-order mark or a comment may be incomplete.
                (_, byte) if byte != b'{' && index > 0 && !is_last && !rest.contains(&b'\n') => {
                    break;
                }
                _ if is_comment(rest, self.comment_prefix.as_deref()) => {
                    match memchr::memchr(b'\n', rest) {
                        None if !is_last => break,
                        len => {
                            self.comment_rows += 1;
                            (len.unwrap_or(rest.len()), self.state)
                        }
                    }
                }
                (DocumentState::TopLevel, byte) if byte != b'{' => {
                    return Err(create_unexpected_error(text, index, "{ or ["));
                }
                (DocumentState::Element, _) => {
                    return Err(create_unexpected_error(text, index, ", or ]"));
                }
                (_, b',' | b']' | b'}') => {
                    return Err(create_unexpected_error(text, index, "an object"));
                }
                (state, _) => {
                    let line_start = batch.text().len();
                    match copy_value(text, index, batch.text_mut()) {
                        Ok(end) => {
                            self.record_offsets.push(self.offset + index as u64);
                            let is_top_level = state == DocumentState::TopLevel;
                            (end - index, if is_top_level { state } else { DocumentState::Element })
                        }
                        Err(ScanError::Incomplete) => {
                            batch.text_mut().truncate(line_start);
                            break;
                        }
                        Err(error) => return Err(error),
                    }
                }
            };
            (index, self.state) = (index + token_len, state);
        }
        Ok(index)
    }
}

pub(super) fn is_comment(line: &[u8], prefix: Option<&str>) -> bool {
    prefix.is_some_and(|prefix| line.starts_with(prefix.as_bytes()))
}

pub(super) fn locate_offset(source: &mut Source, offset: u64) -> Result<InputPosition> {
    Ok(InputPosition::from_offset(offset).with_line(source.find_line_number(offset, true)?))
}

fn create_unexpected_error(text: &[u8], index: usize, expected: &str) -> ScanError {
    let line = text[index..].split(|&byte| byte == b'\n').next().unwrap_or_default();
    let found = names::quote(line.trim_ascii_end());
    ScanError::Invalid(index, format!("invalid JSON: expected {expected}, found {found}"))
}

/// Appends the value at `index` to `out` as one line, and returns the index after the value.
/// It matches quotes and counts brackets, and validates nothing else.
fn copy_value(text: &[u8], mut index: usize, out: &mut Buffer) -> Result<usize, ScanError> {
    let mut depth = 0_usize;
    loop {
        let start = index;
        index += 1;
        match *text.get(start).ok_or(ScanError::Incomplete)? {
            b' ' | b'\t' | b'\r' | b'\n' => continue,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' | b':' => {}
            b'"' => index = skip_string(text, index)?,
            _ => {
                let is_delimiter = |byte: &u8| b" \t\r\n,:\"{}[]".contains(byte);
                index +=
                    text[index..].iter().position(is_delimiter).ok_or(ScanError::Incomplete)?;
                // `1 2` must not become `12`.
                if out.last().is_some_and(|last| !is_delimiter(last)) {
                    out.push(b' ');
                }
            }
        }
        out.append(&text[start..index]);
        if depth == 0 {
            out.push(b'\n');
            return Ok(index);
        }
    }
}

/// The index after the string whose content starts at `index`.
fn skip_string(text: &[u8], mut index: usize) -> Result<usize, ScanError> {
    loop {
        index +=
            memchr::memchr3(b'"', b'\\', b'\n', &text[index..]).ok_or(ScanError::Incomplete)?;
        match text[index..] {
            [b'"', ..] => return Ok(index + 1),
            [b'\n', ..] | [_, b'\n', ..] => {
                return Err(ScanError::Invalid(index, "the line ends within a JSON string".into()));
            }
            [_, _, ..] => index += 2,
            _ => return Err(ScanError::Incomplete),
        }
    }
}
