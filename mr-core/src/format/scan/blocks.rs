//! Reads a split of a text file in blocks of whole lines.

use crate::format::reader::{Query, count_skipped};
use crate::format::source::Source;
use crate::format::split::Split;
use crate::{Batch, Buffer, Counters, Error, InputPosition, Message, Result, Setting, message};

/// The byte-order mark of UTF-8.
pub(in crate::format) const BOM: &[u8] = b"\xEF\xBB\xBF";

/// Bytes to read when searching for the next line end.
pub(in crate::format) const LOOKAHEAD_BYTES: usize = 1 << 10;
/// The default block size. A block and its cells leave most of the CPU cache to the mapper.
pub(in crate::format) const BLOCK_BYTES: usize = 64 << 10;

/// The byte sequences that terminate a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::format) enum LineEnds {
    Lf,
    /// LF, CR, or both together.
    Any,
}

impl LineEnds {
    /// Where the first whole line of `text` is followed by another. A CR as the last byte may be
    /// half of a line end, so it does not count.
    pub fn find_next_line(self, text: &[u8]) -> Option<usize> {
        let end = match self {
            Self::Lf => memchr::memchr(b'\n', text)?,
            Self::Any => memchr::memchr2(b'\n', b'\r', Self::trim_final_cr(text))?,
        };
        Some(skip_line_end(text, end))
    }

    /// The length of the whole lines of `text`.
    fn measure_whole_lines(self, text: &[u8]) -> usize {
        let end = match self {
            Self::Lf => memchr::memrchr(b'\n', text),
            Self::Any => memchr::memrchr2(b'\n', b'\r', Self::trim_final_cr(text)),
        };
        end.map_or(0, |end| end + 1)
    }

    fn trim_final_cr(text: &[u8]) -> &[u8] {
        text.trim_suffix(b"\r")
    }

    fn locate_line(self, source: &mut Source, offset: u64) -> Result<InputPosition> {
        Ok(InputPosition::from_offset(offset)
            .with_line(source.find_line_number(offset, self == Self::Any)?))
    }

    /// Returns an error with `message` and the number of the line at `offset`.
    pub fn locate_error(
        self,
        source: &mut Source,
        offset: u64,
        message: impl Into<Message>,
    ) -> Error {
        self.locate_line(source, offset)
            .map_or_else(|error| error, |line| Error::new(message).at(line))
    }
}

/// Where the next line starts, given that one ends at `end`.
#[inline(always)]
pub(in crate::format) fn skip_line_end(text: &[u8], end: usize) -> usize {
    if text.get(end..end + 2) == Some(b"\r\n") { end + 2 } else { end + 1 }
}

/// Describes a batch's text. Unless records end at a delimiter, it consists of whole lines, and
/// the last has a line end too.
#[derive(Clone, Copy)]
pub(in crate::format) struct Block {
    /// The file offset of the text.
    pub offset: u64,
    /// The split owns the records that start before this position in the text.
    pub owned: usize,
    /// The file ends with the text.
    pub is_last: bool,
}

/// A cursor over the blocks of a split.
#[derive(Clone)]
pub(in crate::format) struct Blocks {
    /// The file offset of the first record.
    pub data_start: u64,
    line_ends: LineEnds,
    /// The line ends at which a block or a split may end.
    pub block_ends: LineEnds,
    /// False with `ReadOptions::record_delimiter`, where a block may end at any byte.
    has_whole_lines: bool,
    /// The usual cause of a record that exceeds `limit`.
    overflow_hint: &'static str,
    /// The lines of `ReadOptions::skip_lines` that are not yet reflected in `data_start`.
    pending_skip_lines: u64,
    comment_prefix: Option<String>,
    comment_rows: u64,
    limit: usize,
    first_record_offset: u64,
    position: u64,
    end: u64,
    /// Bytes to read next. It shrinks where short records fill a batch before its text is used.
    size: usize,
}

impl Blocks {
    /// With [`LineEnds::Lf`] each line is a record, and `ReadOptions::skip_lines` and
    /// `ReadOptions::comment` are applied here. The CSV reader applies them itself, because they
    /// interact with its header and quotes.
    pub fn new(line_ends: LineEnds, query: &Query) -> Self {
        let (options, has_line_records) = (query.options, line_ends == LineEnds::Lf);
        Self {
            data_start: 0,
            line_ends,
            // With an escape character, the bytes after a CR decide whether it ends a line.
            block_ends: if options.escape.is_some() { LineEnds::Lf } else { line_ends },
            has_whole_lines: options.record_delimiter.is_none(),
            overflow_hint: match (line_ends, &options.record_delimiter, &options.record_start) {
                (LineEnds::Any, ..) => "is a quote left open?",
                (_, Some(_), _) => "does the file have another record delimiter?",
                (.., Some(_)) => "does no later line match the start of a record?",
                _ => "are the line ends missing?",
            },
            pending_skip_lines: if has_line_records { options.skip_lines } else { 0 },
            comment_prefix: options.comment.clone().filter(|_| has_line_records),
            comment_rows: 0,
            limit: query.record_limit,
            first_record_offset: 0,
            position: 0,
            end: 0,
            size: BLOCK_BYTES,
        }
    }

    /// Applies `ReadOptions::skip_lines` once, and returns `data_start`.
    pub fn find_data_start(&mut self, source: &mut Source) -> Result<u64> {
        let line_count = std::mem::take(&mut self.pending_skip_lines);
        self.data_start = self.data_start.max(self.skip_lines(source, line_count)?);
        Ok(self.data_start)
    }

    pub fn select(&mut self, source: &mut Source, split: Split) -> Result {
        let data_start = self.find_data_start(source)?;
        self.first_record_offset = match split.start {
            start if start <= data_start => data_start,
            start if split.exact => start,
            _ => self.find_line_start(source, split)?,
        };
        (self.position, self.end) = (self.first_record_offset, split.end);
        Ok(())
    }

    /// Returns the offset after the file's first `line_count` lines (`ReadOptions::skip_lines`), or
    /// the file's length if it has fewer.
    pub fn skip_lines(&self, source: &mut Source, line_count: u64) -> Result<u64> {
        let (mut offset, mut remaining) = (0, line_count);
        while remaining > 0 {
            let text = source.bytes_at(offset, BLOCK_BYTES)?;
            let mut rest = &text[..];
            while let Some(line_len) = self.line_ends.find_next_line(rest).filter(|_| remaining > 0)
            {
                (rest, remaining) = (&rest[line_len..], remaining - 1);
            }
            if remaining > 0 && text.len() < BLOCK_BYTES {
                return Ok(offset + text.len() as u64);
            }
            // The last byte of an incomplete line is read again: it may be the CR of a CRLF.
            let unread_len = if remaining > 0 { rest.len().min(1) } else { rest.len() };
            offset += (text.len() - unread_len) as u64;
        }
        Ok(offset)
    }

    /// Returns the first line start at or after `split.start`, which is not 0, or the file's length.
    /// Inside a long line, the search stops at an offset beyond `split.end`: the split then has no
    /// records, and reading to the line's end from every split would take quadratic time.
    fn find_line_start(&self, source: &mut Source, split: Split) -> Result<u64> {
        let search_end = split.end.max(split.start.saturating_add(BLOCK_BYTES as u64));
        let (mut offset, mut read_len, mut text) =
            (split.start - 1, LOOKAHEAD_BYTES, Buffer::default());
        while offset < search_end {
            text.clear();
            let len = source.read_at(offset, read_len, &mut text)?;
            match self.block_ends.find_next_line(&text) {
                Some(start) => return Ok(offset + start as u64),
                None if len < read_len => return Ok(offset + len as u64),
                // The last byte is read again: it may be the CR of a CRLF.
                None => {
                    (offset, read_len) = (offset + len as u64 - 1, BLOCK_BYTES.min(4 * read_len))
                }
            }
        }
        Ok(offset)
    }

    /// Fills `text` with the whole lines among `read_len` bytes from `offset`, and gives the file's
    /// last line an end if it has none. Returns the bytes read, and whether the file ends there.
    pub fn load(
        &self,
        source: &mut Source,
        offset: u64,
        read_len: usize,
        text: &mut Buffer,
    ) -> Result<(usize, bool)> {
        text.clear();
        let len = source.read_at(offset, read_len, text)?;
        if !self.has_whole_lines {
            return Ok((len, len < read_len));
        }
        if len == read_len {
            text.truncate(self.block_ends.measure_whole_lines(text));
        } else if text.last().is_some_and(|&last| last != b'\n') {
            text.push(b'\n');
        }
        Ok((len, len < read_len))
    }

    /// Reads the next lines into the batch's text. `parse` returns how many bytes of records it
    /// took; if none, it is called again with more. Returns `false` at the split's end.
    pub fn read(
        &mut self,
        source: &mut Source,
        batch: &mut Batch,
        mut parse: impl FnMut(&mut Source, &mut Batch, Block) -> Result<usize>,
    ) -> Result<bool> {
        let remaining = self.end.saturating_sub(self.position).min(u32::MAX.into()) as usize;
        if remaining == 0 {
            return Ok(false);
        }
        let mut read_len = self.size.min(remaining + LOOKAHEAD_BYTES).min(self.limit);
        loop {
            let text = batch.text_mut();
            let (len, is_last) = self.load(source, self.position, read_len, text)?;
            if len == 0 {
                return Ok(false);
            }
            let block = Block { offset: self.position, owned: remaining.min(text.len()), is_last };
            let consumed_len = parse(source, batch, block)?.min(len);
            if consumed_len > 0 {
                self.position += consumed_len as u64;
                let size = if batch.room() == 0 { consumed_len } else { self.size + self.size / 8 };
                self.size = size.clamp(LOOKAHEAD_BYTES, BLOCK_BYTES);
                self.remove_comments(batch, block);
                return Ok(true);
            }
            if read_len == self.limit {
                return Err(self.too_long(source, self.position));
            }
            read_len = (2 * read_len).min(self.limit);
        }
    }

    /// Removes the rows and rejects that are comments.
    fn remove_comments(&mut self, batch: &mut Batch, block: Block) {
        let Some(prefix) = &self.comment_prefix else { return };
        self.comment_rows += batch.remove_records(|text, offset| {
            let line = &text[(offset - block.offset) as usize..];
            line.trim_prefix(BOM).starts_with(prefix.as_bytes())
        }) as u64;
    }

    #[cold]
    pub fn too_long(&self, source: &mut Source, offset: u64) -> Error {
        let cause = self.overflow_hint;
        let message = message!(
            "a record is longer than the limit of {} bytes, which a small {} lowers; {cause}",
            self.limit,
            Setting::Memory
        );
        self.line_ends.locate_error(source, offset, message)
    }

    pub fn edges(&self) -> (u64, u64) {
        (self.first_record_offset, self.position)
    }

    pub fn locate(&self, source: &mut Source, offset: u64) -> Result<InputPosition> {
        self.line_ends.locate_line(source, offset)
    }

    /// Adds the count of skipped comments to `counters`.
    pub fn report_skipped(&self, counters: &mut Counters) {
        count_skipped(counters, "input.comment_rows", self.comment_rows);
    }
}
