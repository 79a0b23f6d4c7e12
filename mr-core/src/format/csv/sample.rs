//! The first rows of a file, tokenized under one candidate syntax.

use std::ops::Range;

use super::syntax::Syntax;
use super::tokens::{Tokens, take_before};
use crate::Buffer;
use crate::format::scan::blocks::skip_line_end;

/// Maximum number of rows that the sniffer samples.
const MAX_ROWS: usize = 200;
/// A quote that stays open for this many lines at the end of a sample counts as unclosed.
const MAX_QUOTED_LINES: usize = 20;

/// Whole lines of text and their rows that are not blank.
pub(super) struct Sample<'a> {
    pub syntax: Syntax,
    pub rows: Vec<SampleRow>,
    /// [`decode_fields`](Self::decode_fields) returns at most this many fields of a row.
    pub max_decoded_fields: usize,
    text: &'a Buffer,
    tokens: Tokens,
}

/// One row of a [`Sample`].
pub(super) struct SampleRow {
    /// The row's bytes in the sampled text, without the line end.
    pub range: Range<usize>,
    /// Number of blank rows between the start of the sample and this row.
    pub blank_rows_before: u64,
    /// Text follows a closing quote.
    pub is_malformed: bool,
    /// An unquoted field contains a quote.
    pub has_stray_quote: bool,
    /// Indices of the row's field separators in the tokens.
    separators: Range<usize>,
}

impl SampleRow {
    pub fn field_count(&self) -> usize {
        self.separators.len()
    }
}

impl<'a> Sample<'a> {
    /// Tokenizes `text`, which ends with a line end and has no comment lines.
    pub fn parse(text: &'a Buffer, syntax: Syntax) -> Self {
        Self::parse_rows(text, syntax, MAX_ROWS)
    }

    /// Like [`parse`](Self::parse), for up to `max_rows` rows.
    pub fn parse_rows(text: &'a Buffer, syntax: Syntax, max_rows: usize) -> Self {
        let mut tokens = Tokens::default();
        tokens.scan(text, &Syntax { comment: None, ..syntax.clone() }, false);
        let mut separators = tokens.separators();
        let (mut literals, mut trailers) =
            (tokens.quoting.literals.as_slice(), tokens.quoting.trailers.as_slice());
        let is_stray_quote = |&index: &u32| {
            let previous = text[..index as usize].last().copied();
            Some(text[index as usize]) == syntax.quote
                && ![syntax.quote, syntax.escape].contains(&previous)
        };
        let (mut rows, mut start, mut first_separator, mut blank_rows_before) = (vec![], 0, 0, 0);
        for &end in tokens.ends() {
            while matches!(text[start], b'\r' | b'\n') {
                (start, blank_rows_before) = (skip_line_end(text, start), blank_rows_before + 1);
            }
            let field_count = take_before(&mut separators, end + 1).len();
            let row = SampleRow {
                range: start..end as usize,
                blank_rows_before,
                is_malformed: syntax.breaks_quotes(text, take_before(&mut trailers, end)),
                has_stray_quote: take_before(&mut literals, end).iter().any(is_stray_quote),
                separators: first_separator..first_separator + field_count,
            };
            if text[row.range.clone()].iter().all(|&byte| syntax.is_filler(byte)) {
                blank_rows_before += 1;
            } else {
                rows.push(row);
            }
            if rows.len() == max_rows {
                break;
            }
            start = skip_line_end(text, end as usize);
            first_separator += field_count;
        }
        Self { syntax, rows, max_decoded_fields: usize::MAX, text, tokens }
    }

    /// Returns the row's bytes as the file has them.
    pub fn get_text(&self, row: &SampleRow) -> &'a [u8] {
        &self.text[row.range.clone()]
    }

    /// Returns the offset of the line after `row`.
    pub fn find_next_line(&self, row: &SampleRow) -> usize {
        skip_line_end(self.text, row.range.end)
    }

    fn iter_field_ranges(&self, row: &SampleRow) -> impl Iterator<Item = Range<usize>> {
        let mut next = row.range.start;
        let ends = self.tokens.separators()[row.separators.clone()].iter();
        ends.map(move |&end| std::mem::replace(&mut next, end as usize + 1)..end as usize)
    }

    /// Returns the values of the row's fields. Invalid UTF-8 becomes U+FFFD.
    pub fn decode_fields(&self, row: &SampleRow) -> Vec<String> {
        let mut value = Buffer::default();
        let decode = |range| {
            value.clear();
            self.syntax.decode_field(self.text, range, &mut value);
            String::from_utf8_lossy(&value).into_owned()
        };
        self.iter_field_ranges(row).take(self.max_decoded_fields).map(decode).collect()
    }

    /// Whether `row` has `field_count` fields, not counting an empty one after a trailing delimiter.
    pub fn has_field_count(&self, row: &SampleRow, field_count: usize) -> bool {
        row.field_count() == field_count
            || row.field_count() == field_count + 1
                && self.get_text(row).ends_with(&[self.syntax.delimiter])
    }

    /// Whether a space follows each delimiter of `row`, except a trailing one.
    pub fn is_padded(&self, row: &SampleRow) -> bool {
        let mut fields = self.iter_field_ranges(row).skip(1);
        let starts_with_space = |field: &Range<usize>| self.text[field.start] == b' ';
        fields.next().is_some_and(|field| starts_with_space(&field))
            && fields.all(|field| field.start == row.range.end || starts_with_space(&field))
    }

    /// Whether some field is enclosed in double quotes as RFC 4180 requires.
    pub fn has_quoted_field(&self) -> bool {
        self.iter_quoted_contents().next().is_some()
    }

    /// Whether such a field has a doubled quote, which only a writer that quotes produces.
    pub fn has_doubled_quote(&self) -> bool {
        self.iter_quoted_contents().any(|content| content.contains(&b'"'))
    }

    fn iter_quoted_contents(&self) -> impl Iterator<Item = &[u8]> {
        let rows = if memchr::memchr(b'"', self.text).is_some() { &self.rows[..] } else { &[] };
        let fields = rows.iter().flat_map(|row| self.iter_field_ranges(row));
        fields.filter_map(|field| self.text[field].strip_circumfix(b"\"", b"\"")).filter(
            |content| content.chunk_by(u8::eq).all(|run| run[0] != b'"' || run.len() % 2 == 0),
        )
    }

    pub fn has_quoted_line_end(&self) -> bool {
        self.tokens.quoting.has_quoted_line_end
    }

    /// Whether a quote is open at the end of the file, or has been for many lines.
    pub fn has_unclosed_quote(&self, is_end_of_file: bool) -> bool {
        let rest = &self.text[self.tokens.ends().last().map_or(0, |&end| end as usize)..];
        self.tokens.quoting.ends_inside
            && (is_end_of_file || memchr::memchr_iter(b'\n', rest).count() > MAX_QUOTED_LINES)
    }
}
