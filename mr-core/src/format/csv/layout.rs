//! The result of sniffing one delimited file, as the plan stores it.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::sample::Sample;
use super::syntax::Syntax;
use crate::Result;
use crate::format::source::Source;

/// The syntax of a delimited file and the offsets of its header and data. Column names are not
/// stored, so that the plan stays small for wide files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TableLayout {
    pub syntax: Syntax,
    /// Zero for a file that has only blank rows.
    pub column_count: usize,
    /// The byte range of the header row, without its line end.
    pub header: Option<Range<u64>>,
    /// Whether the header is one only by its position: no flag, column name or type confirms it.
    pub is_header_assumed: bool,
    pub data_start: u64,
    /// If `ReadOptions::skip_totals_row` omits a row, the offset from which no record is data.
    pub data_end: Option<u64>,
    /// Whether the sampled data rows end with a delimiter that the header lacks.
    pub has_trailing_delimiter: bool,
    /// The ascending indices of the columns that `ReadOptions::decimal_comma` leaves unaltered.
    pub text_columns: Vec<usize>,
    /// Lines above the header that `ReadOptions::skip_lines` covers.
    pub skipped_lines: u64,
    /// Comment lines above the header.
    pub comment_lines: u64,
    pub title_rows: u64,
    /// Blank rows above the header.
    pub blank_rows: u64,
    /// Whether the sampled rows have a field that is enclosed in double quotes.
    pub has_quoted_field: bool,
    /// Whether the sampled rows have a line end inside quotes.
    pub has_quoted_line_end: bool,
    /// Whether the manifest of an earlier output stated the dialect.
    pub is_from_manifest: bool,
}

impl TableLayout {
    /// Returns the header's fields, or the numbers from 1 for a file without a header.
    pub fn read_column_names(&self, source: &mut Source) -> Result<Vec<String>> {
        let Some(header) = &self.header else {
            return Ok((1..=self.column_count).map(|number| number.to_string()).collect());
        };
        let mut text = source.bytes_at(header.start, (header.end - header.start) as usize)?;
        text.push(b'\n');
        let sample = Sample::parse(&text, self.syntax.clone());
        Ok(sample.rows.first().map(|row| sample.decode_fields(row)).unwrap_or_default())
    }

    /// Whether the last row must be checked for totals. All rows of a job's output are data.
    pub fn may_have_totals_row(&self) -> bool {
        self.column_count > 1 && !self.is_from_manifest
    }

    /// Returns the number of lines above the header that are not blank.
    pub fn count_skipped_lines(&self) -> u64 {
        self.skipped_lines + self.comment_lines + self.title_rows
    }
}

/// For example `delimiter ',', quote '"', header, 3 columns`.
impl fmt::Display for TableLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Syntax { delimiter, is_padded, quote, escape, comment } = &self.syntax;
        let padding = if *is_padded { " and spaces" } else { "" };
        write!(f, "delimiter {:?}{padding}", char::from(*delimiter))?;
        match quote {
            Some(quote) => write!(f, ", quote {:?}", char::from(*quote))?,
            None => f.write_str(", quote none")?,
        }
        escape.iter().try_for_each(|&escape| write!(f, ", escape {:?}", char::from(escape)))?;
        comment.iter().try_for_each(|prefix| write!(f, ", comment {prefix:?}"))?;
        let header = if self.header.is_some() { "header" } else { "no header" };
        let plural = if self.column_count == 1 { "" } else { "s" };
        write!(f, ", {header}, {} column{plural}", self.column_count)?;
        f.write_str(if self.is_header_assumed { ", header assumed" } else { "" })?;
        f.write_str(if self.has_trailing_delimiter { ", trailing delimiter" } else { "" })?;
        f.write_str(if self.data_end.is_some() { ", totals row skipped" } else { "" })?;
        f.write_str(if self.is_from_manifest { " (from _SUCCESS)" } else { "" })
    }
}
