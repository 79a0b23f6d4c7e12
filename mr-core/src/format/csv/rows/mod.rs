//! Turns a block of CSV into rows, in passes: records, their cells, and then any decoding.

mod blank_lines;
pub(crate) mod cells;
pub(crate) mod decimal_comma;
pub(crate) mod errors;
pub(crate) mod repeated_header;

use std::ops::Range;

use self::blank_lines::BlankRange;
use self::errors::Defect;
use self::repeated_header::{HeaderMatch, RepeatedHeader};
use super::syntax::Syntax;
use super::tokens::{Tokens, take_before};
use crate::format::reader::count_skipped;
use crate::format::scan::blocks::{BOM, Block, LineEnds, skip_line_end};
use crate::format::source::Source;
use crate::row::batch::{Cell, Span};
use crate::schema::names;
use crate::{Batch, Buffer, Counters, Result, Setting, message};

/// Which records of a file are rows, and how their fields are read.
#[derive(Clone, Debug, Default)]
pub(super) struct RowRules {
    /// The number of fields in a record.
    pub field_count: usize,
    /// Fields that are missing at the end of a record are NULL.
    pub pad_rows: bool,
    /// Numbers have a comma as their decimal separator.
    pub decimal_comma: bool,
    /// The ascending indices of the fields to which `decimal_comma` does not apply.
    pub text_columns: Vec<usize>,
    /// A byte-order mark that starts a record is not data, as in concatenated files.
    pub strips_bom: bool,
    /// The decoded fields of the header, to detect its repeats. Empty if there is no header.
    pub header: Vec<String>,
    /// The record that is data although its fields equal the header. Empty if there is none.
    pub header_as_data: Vec<u8>,
    /// `header_as_data` has the bytes of the header, so it may as well be a repeat.
    pub is_header_as_data_ambiguous: bool,
    /// The user gave `ReadOptions::header`, so a record that only may be a header is data.
    pub is_header_explicit: bool,
    /// A record may have one extra field if that field is empty.
    pub allows_trailing_delimiter: bool,
    /// The user gave `ReadOptions::quote`, so a multi-line quoted field is never reported as merged
    /// rows.
    pub is_quote_explicit: bool,
    /// The texts of `ReadOptions::nulls`, which are matched before escape sequences are decoded.
    pub nulls: Vec<String>,
}

/// Parses the blocks of one file.
pub(super) struct BlockParser {
    syntax: Syntax,
    rules: RowRules,
    header: RepeatedHeader,
    /// For each cell of a row, the index of its field.
    pub slots: Vec<Option<usize>>,
    pub blank_rows: u64,
    comment_rows: u64,
    repeated_headers: u64,
    tokens: Tokens,
    /// The decoded values of a block, which are appended to its text.
    decoded: Buffer,
    blank_range: BlankRange,
    /// The last irregular row had a trailing delimiter, so the next rows probably have one.
    expects_trailing_delimiter: bool,
}

/// The next record of a block.
#[derive(Clone, Copy, Default)]
struct Cursor {
    /// Its position in the text.
    start: usize,
    /// The indices of its first separator and of its end.
    separator: usize,
    end: usize,
}

/// One tokenized record.
#[derive(Clone, Copy)]
struct RawRecord<'a> {
    /// The whole block.
    text: &'a [u8],
    start: usize,
    /// The end of each field. It is never empty.
    separators: &'a [u32],
}

impl RawRecord<'_> {
    fn get_range(self) -> Range<usize> {
        self.start..self.separators[self.separators.len() - 1] as usize
    }

    fn iterate_fields(self) -> impl Iterator<Item = Range<usize>> {
        self.separators.iter().scan(self.start, |start, &end| {
            Some(std::mem::replace(start, end as usize + 1)..end as usize)
        })
    }
}

impl BlockParser {
    pub fn new(syntax: Syntax, mut rules: RowRules) -> Self {
        rules.field_count = rules.field_count.max(1);
        Self {
            header: RepeatedHeader::new(&rules.header, &syntax),
            syntax,
            rules,
            slots: Vec::new(),
            blank_rows: 0,
            comment_rows: 0,
            repeated_headers: 0,
            tokens: Tokens::default(),
            decoded: Buffer::default(),
            blank_range: BlankRange::default(),
            expects_trailing_delimiter: false,
        }
    }

    /// Adds the counts of skipped lines to `counters`.
    pub fn report_skipped(&self, counters: &mut Counters) {
        count_skipped(counters, "input.blank_rows", self.blank_rows);
        count_skipped(counters, "input.comment_rows", self.comment_rows);
        count_skipped(counters, "input.repeated_headers", self.repeated_headers);
    }

    /// Adds the block's whole records to the batch, and returns their length.
    pub fn parse(&mut self, source: &mut Source, batch: &mut Batch, block: Block) -> Result<usize> {
        self.tokens.scan(batch.text(), &self.syntax, false);
        let parsed_len = self.find_records(source, batch, block)?;
        self.check_merged_rows(source, batch)?;
        self.decode_cells(batch);
        Ok(parsed_len)
    }

    /// Whether the file is TSV whose quoting was detected. Many such files have no quoting, so a
    /// quote in them may be data.
    fn is_quoting_uncertain(&self) -> bool {
        self.syntax.delimiter == b'\t' && !self.rules.is_quote_explicit
    }

    fn find_records(
        &mut self,
        source: &mut Source,
        batch: &mut Batch,
        block: Block,
    ) -> Result<usize> {
        let (mut cursor, mut trailer_index) = (Cursor::default(), 0);
        loop {
            let trailers = &self.tokens.quoting.trailers[trailer_index..];
            let valid = trailers.iter().take_while(|&&at| {
                (at as usize) < cursor.start || !self.syntax.breaks_quotes(batch.text(), &[at])
            });
            let valid_count = valid.count();
            // The position of the next text that follows a closing quote.
            let invalid = trailers.get(valid_count).map_or(usize::MAX, |&at| at as usize);
            trailer_index += valid_count;
            cursor = if self.expects_trailing_delimiter || self.rules.field_count == 1 {
                self.parse_regular_records::<true>(batch, block, cursor, invalid)
            } else {
                self.parse_regular_records::<false>(batch, block, cursor, invalid)
            };
            let (start, text) = (cursor.start, &batch.text()[..]);
            if start >= block.owned || batch.room() == 0 {
                return Ok(start);
            }
            if self.syntax.is_line_end(text, start) {
                cursor.start = skip_line_end(text, start);
                self.parse_empty_line(source, batch, block, start)?;
                continue;
            }
            let (defect, range) = match self.tokens.ends().get(cursor.end) {
                Some(&end) => {
                    let separators = &mut &self.tokens.separators()[cursor.separator..];
                    let separators =
                        cursor.separator..cursor.separator + take_before(separators, end + 1).len();
                    let end = end as usize;
                    cursor = Cursor {
                        start: skip_line_end(text, end),
                        separator: separators.end,
                        end: cursor.end + 1,
                    };
                    match self.parse_irregular_record(
                        source,
                        batch,
                        block,
                        start,
                        separators,
                        invalid < end,
                    )? {
                        Some(defect) => (defect, start..end),
                        None => continue,
                    }
                }
                None if block.is_last => {
                    cursor.start = text.len();
                    let defect = if self.tokens.quoting.ends_inside {
                        Defect::UnclosedQuote
                    } else {
                        Defect::TrailingEscape
                    };
                    (defect, start..start + text[start..].trim_ascii_end().len())
                }
                None => return Ok(start),
            };
            let (offset, raw) = (block.offset + start as u64, &batch.text()[range]);
            if !self.may_contain_rows(defect, raw) {
                batch.reject(offset, self.describe_defect(defect, raw), raw.to_vec());
            } else if start > 0 {
                // The next block starts with this record, so earlier bad records are reported first.
                return Ok(start);
            } else {
                return Err(self.report_multiline_defect(source, offset, defect, raw));
            }
            if cursor.start == batch.text().len() {
                return Ok(cursor.start);
            }
        }
    }

    /// Adds consecutive records that need no special handling and end before `limit`. Only the
    /// `EXTENDED` variant handles trailing delimiters and files of one column.
    #[inline(never)]
    fn parse_regular_records<const EXTENDED: bool>(
        &self,
        batch: &mut Batch,
        block: Block,
        from: Cursor,
        limit: usize,
    ) -> Cursor {
        let has_trailing_delimiter = EXTENDED && self.expects_trailing_delimiter;
        let field_count = self.rules.field_count + usize::from(has_trailing_delimiter);
        let capacity = batch.room();
        let (text, _, spans) = batch.split_mut();
        let text: &[u8] = text;
        let records = self.tokens.separators()[from.separator..].chunks_exact(field_count);
        let ends = &self.tokens.ends()[from.end..];
        let ends = &ends[..ends.partition_point(|&end| (end as usize) < limit).min(capacity)];
        let (mut start, first_row) = (from.start, spans.len());
        for (separators, &end) in records.zip(ends) {
            let (has_field_count, end) = (separators[field_count - 1] == end, end as usize);
            // A record of only delimiters, or one after an empty line, is irregular.
            let is_regular = has_field_count && start < block.owned && end - start >= field_count;
            // One signed comparison excludes both line ends and a byte-order mark.
            if !is_regular
                || text[start].cast_signed() <= b'\r'.cast_signed()
                    && matches!(text[start..], [b'\r' | b'\n', ..] | [0xEF, 0xBB, 0xBF, ..])
            {
                break;
            }
            if self.header.starts_with(text, start..separators[0] as usize)
                || has_trailing_delimiter && separators[field_count - 2] as usize + 1 != end
                || EXTENDED && self.syntax.is_comment(&text[start..])
            {
                break;
            }
            spans.push(Span::new(block.offset + start as u64, start..end, true));
            start = skip_line_end(text, end);
        }
        let row_count = spans.len() - first_row;
        if row_count > 0 {
            self.add_cells(batch, from.separator, row_count, field_count);
        }
        let separator = from.separator + row_count * field_count;
        Cursor { start, separator, end: from.end + row_count }
    }

    /// Skips or adds the record at `start` whose separators have the indices `separators`, or
    /// returns its defect. `has_trailer` says that text follows one of its closing quotes.
    fn parse_irregular_record(
        &mut self,
        source: &mut Source,
        batch: &mut Batch,
        block: Block,
        start: usize,
        separators: Range<usize>,
        has_trailer: bool,
    ) -> Result<Option<Defect>> {
        let (text, expected_count) = (&batch.text()[..], self.rules.field_count);
        let has_bom = self.rules.strips_bom && text[start..].starts_with(BOM);
        let (offset, start) =
            (block.offset + start as u64, start + if has_bom { BOM.len() } else { 0 });
        let mut record =
            RawRecord { text, start, separators: &self.tokens.separators()[separators.clone()] };
        let range = record.get_range();
        if self.syntax.is_comment(&text[start..]) {
            self.comment_rows += 1;
            return Ok(None);
        }
        let is_empty = |field: Range<usize>| {
            text[field].iter().all(|&byte| self.syntax.is_padded && byte == b' ')
        };
        let has_trailing_delimiter = self.rules.allows_trailing_delimiter
            && separators.len() == expected_count + 1
            && record.iterate_fields().last().is_some_and(is_empty);
        if has_trailing_delimiter {
            record.separators = &record.separators[..expected_count];
        }
        let field_count = record.separators.len();
        // A row of only delimiters is a row of NULLs if it has the expected field count and data
        // follows it. At the file's end, it is a spreadsheet's padding.
        if text[range.clone()].iter().all(|&byte| self.syntax.is_filler(byte)) {
            let offset = block.offset + start as u64;
            if field_count != expected_count
                || !self.blank_range.precedes_data(source, &self.syntax, offset, &text[start..])?
            {
                self.blank_rows += 1;
                return Ok(None);
            }
        }
        let raw = &text[range.clone()];
        let ambiguity = match self.header.compare_record(record, &self.syntax, &mut self.decoded) {
            Some(HeaderMatch::Exact) if *raw != self.rules.header_as_data => {
                self.repeated_headers += 1;
                return Ok(None);
            }
            Some(HeaderMatch::Exact) if self.rules.is_header_as_data_ambiguous => Some(""),
            Some(HeaderMatch::Rearranged) => Some(" in another order or letter case"),
            _ => None,
        };
        if let Some(difference) = ambiguity.filter(|_| !self.rules.is_header_explicit) {
            let message = message!(
                "the row {} has the header's names{difference}; if files were concatenated, pass \
                 them separately, or {} if the row is data",
                names::quote(raw),
                Setting::Header.enable()
            );
            return Err(LineEnds::Any.locate_error(source, offset, message));
        }
        if has_trailer && !self.has_only_literal_trailers(record) {
            return Ok(Some(Defect::TextAfterQuote));
        }
        if field_count > expected_count || field_count < expected_count && !self.rules.pad_rows {
            return Ok(Some(Defect::FieldCount(field_count)));
        }
        self.expects_trailing_delimiter = has_trailing_delimiter;
        let is_plain = field_count == expected_count;
        batch.spans.push(Span::new(offset, range, is_plain));
        self.add_cells(batch, separators.start, 1, field_count);
        Ok(None)
    }

    /// Adds the cells of the batch's last `row_count` records. Each has `field_count` separators,
    /// starting at the index `first_separator`.
    #[inline(never)]
    fn add_cells(
        &self,
        batch: &mut Batch,
        first_separator: usize,
        row_count: usize,
        field_count: usize,
    ) {
        let (_, cells, spans) = batch.split_mut();
        let (stride, first_row) = (self.slots.len(), spans.len() - row_count);
        Cell::pad_with_missing(cells, spans.len() * stride);
        let records = self.tokens.separators()[first_separator..].chunks_exact(field_count);
        for (slot, column) in self.slots.iter().enumerate() {
            let Some(column) = column.filter(|&column| column < field_count) else { continue };
            let rows = cells[first_row * stride..].chunks_exact_mut(stride).zip(records.clone());
            if column == 0 {
                for ((row, ends), span) in rows.zip(&spans[first_row..]) {
                    row[slot].set_text(span.start..ends[0]);
                }
            } else {
                for (row, ends) in rows {
                    row[slot].set_text(ends[column - 1] + 1..ends[column]);
                }
            }
        }
    }
}
