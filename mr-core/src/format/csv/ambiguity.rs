//! Selects one of the sniffer's candidates. Where two fit and give different rows, it fails and
//! names the flag that selects one.

use std::collections::HashSet;

use super::header::{
    HEADER_SEARCH_ROWS, check_header, check_units_row, is_first_row_declared, is_typed,
};
use super::sample::SampleRow;
use super::sniffer::{DialectCandidate, HIVE_DELIMITER, ReferenceFile, Sniffer};
use super::syntax::Syntax;
use crate::schema::names;
use crate::schema::resolver::ColumnResolver;
use crate::{Error, Result, Setting, message};

impl Sniffer<'_> {
    /// Returns the candidate to read the file with, or fails if the file is ambiguous.
    pub fn select_candidate<'c, 't>(
        &self,
        candidates: &'c [DialectCandidate<'t>],
        text: &[u8],
    ) -> Result<&'c DialectCandidate<'t>> {
        if self.hints.manifest.is_some() {
            return Ok(&candidates[0]);
        }
        let is_unmatched = candidates[0].match_count == 0;
        let is_json = |row: &SampleRow| {
            let row = candidates[0].sample.get_text(row);
            row.starts_with(b"{\"") && row.ends_with(b"}")
        };
        if is_unmatched
            && !self.options.no_header
            && (is_json(&candidates[0].sample.rows[0])
                || text.starts_with(b"{") && !self.expected_names.is_empty())
        {
            return Err(Error::new(message!(
                "this is not CSV; for JSON Lines, {}",
                Setting::Format.set_to("jsonl")
            )));
        }
        let selected = self.select_delimiter(candidates)?;
        self.check_quoting(selected)?;
        if selected.match_count < self.expected_names.len() && self.hints.reference.is_none() {
            check_encoding(selected, &self.expected_names)?;
        }
        if let Some(reference) = self.hints.reference {
            self.check_against_reference(selected, reference)?;
        } else if is_unmatched && !self.options.header {
            self.check_first_row_width(selected)?;
            if !self.options.no_header {
                check_header(&selected.sample, selected.header_index, self.options)?;
            }
        }
        if !self.options.header && !self.options.no_header {
            check_units_row(&selected.sample, selected.header_index, self.options)?;
        }
        Ok(selected)
    }

    fn select_delimiter<'c, 't>(
        &self,
        candidates: &'c [DialectCandidate<'t>],
    ) -> Result<&'c DialectCandidate<'t>> {
        let mut best = &candidates[0];
        let is_one_column = |it: &&DialectCandidate| it.names.len() == 1 && it.mismatch_count == 0;
        if best.header_index > 0
            && best.match_count == 0
            && let Some(one_column) = candidates.iter().find(is_one_column)
        {
            if is_first_row_declared(self.options) {
                return Ok(one_column);
            }
            return Err(Error::new(message!(
                "the file may be one column named {:?}, or a table with the delimiter {:?} below \
                 {} title rows; choose with {}, or skip the titles with {}",
                one_column.names[0],
                char::from(best.delimiter()),
                best.header_index,
                Setting::Delimiter,
                Setting::SkipLines
            )));
        }
        for other in &candidates[1..] {
            if best.names.len() == 1 || other.compute_score() != best.compute_score() {
                break;
            } else if self.wins_tie(best, other) {
                continue;
            } else if !self.wins_tie(other, best) {
                return Err(Error::new(message!(
                    "the first rows fit both {:?} and {:?} as the delimiter; choose with {}",
                    char::from(best.delimiter()),
                    char::from(other.delimiter()),
                    Setting::Delimiter
                )));
            }
            best = other;
        }
        Ok(best)
    }

    /// Whether `candidate` is clearly more likely than `other`, which has the same score.
    fn wins_tie(&self, candidate: &DialectCandidate, other: &DialectCandidate) -> bool {
        match (candidate.delimiter(), other.delimiter()) {
            (delimiter, _) if self.hints.reference.is_some_and(|it| it.delimiter == delimiter) => {
                true
            }
            (_, HIVE_DELIMITER) => false,
            (HIVE_DELIMITER, _) | (b'\t', b'|') => true,
            (b'\t', _) if self.hints.default_delimiter == b'\t' => true,
            (_, b',') => self.options.decimal_comma,
            // A bar often joins a list within a field, and a comma or semicolon occurs in prose.
            (_, b'|') => match (candidate.count_typed_values(), other.count_typed_values()) {
                (0, 0) => {
                    let is_prose = |row| candidate.sample.is_padded(row);
                    candidate.names.len() >= other.names.len()
                        && !candidate.sample.rows.iter().any(is_prose)
                }
                (typed_count, other_typed_count) => typed_count > other_typed_count,
            },
            _ => false,
        }
    }

    /// Fails if the detected quoting changes the values of rows that are valid in RFC 4180.
    fn check_quoting(&self, candidate: &DialectCandidate) -> Result {
        let Syntax { quote, escape, .. } = candidate.sample.syntax;
        if escape.is_some() && self.options.escape.is_none() {
            Err(Error::new(message!(
                "quotes in the first rows are escaped with a backslash; {}, \
                 or {} to treat those rows as bad records",
                Setting::Escape.set_to("\\"),
                Setting::Quote.set_to("\"")
            )))
        } else if quote.is_none()
            && self.options.quote.is_none()
            && candidate.sample.has_quoted_field()
        {
            Err(Error::new(message!(
                "the first rows have both quoted fields and quotes that are plain text; \
                 {} to keep all quotes, or {} to remove those around fields",
                Setting::Quote.set_to("none"),
                Setting::Quote.set_to("\"")
            )))
        } else if candidate.header_row().is_malformed && !self.options.no_header {
            Err(create_malformed_header_error())
        } else {
            Ok(())
        }
    }

    /// Fails if all rows below the first have more fields than it does.
    fn check_first_row_width(&self, candidate: &DialectCandidate) -> Result {
        let column_count = candidate.names.len();
        let data = &candidate.sample.rows[candidate.header_index + 1..];
        let is_wider = |row: &SampleRow| {
            row.field_count() > column_count && !self.is_valid_row(candidate, row)
        };
        if data.len() < 2 || !data.iter().all(is_wider) {
            return Ok(());
        }
        Err(Error::new(message!(
            "the first row, {}, has fewer fields ({column_count}) than the rows below it ({}); \
             if it is a title, {} to skip N lines",
            names::quote(candidate.sample.get_text(candidate.header_row())),
            data[0].field_count(),
            Setting::SkipLines.set_to("N")
        )))
    }

    /// Fails if the file cannot belong to the same table as `reference`.
    fn check_against_reference(
        &self,
        candidate: &DialectCandidate,
        reference: &ReferenceFile,
    ) -> Result {
        let first_row = || names::quote(candidate.sample.get_text(candidate.header_row()));
        let reference_name = reference.name.display();
        if self.options.no_header {
            let counts = (candidate.names.len(), reference.column_names.len());
            if matches!(counts, (1, 2..)) && self.options.delimiter.is_none() {
                return Err(Error::new(message!(
                    "the first row, {}, lacks the delimiter {:?} of {reference_name}; \
                     if all files use it, {}",
                    first_row(),
                    char::from(reference.delimiter),
                    Setting::Delimiter.enable()
                )));
            }
        } else if candidate.match_count == 0
            && !self.options.header
            && !self.has_reference_header(candidate)
        {
            return Err(Error::new(message!(
                "the first row, {}, shares no column with the header of {reference_name} ({}); \
                 each file needs a header: {} if this row is one, or {} if no \
                 file has one",
                first_row(),
                names::format_list(reference.column_names.iter().map(String::as_str)),
                Setting::Header.enable(),
                Setting::NoHeader.enable()
            )));
        }
        Ok(())
    }
}

impl DialectCandidate<'_> {
    fn count_typed_values(&self) -> usize {
        let rows = self.sample.rows.iter().take(HEADER_SEARCH_ROWS);
        rows.flat_map(|row| self.sample.decode_fields(row)).filter(|it| is_typed(it)).count()
    }
}

pub(super) fn create_malformed_header_error() -> Error {
    Error::new(message!(
        "a quote in the first row is not closed where its field ends; \
         if quotes are plain text, {}",
        Setting::Quote.set_to("none")
    ))
}

/// Fails if a header that lacks an expected column is not UTF-8.
fn check_encoding(candidate: &DialectCandidate, expected_names: &HashSet<String>) -> Result {
    let present = || candidate.names.iter().map(String::as_str);
    if !present().any(|name| name.contains(['\0', char::REPLACEMENT_CHARACTER])) {
        return Ok(());
    }
    let resolver = ColumnResolver::new(present());
    let missing = expected_names.iter().filter(|name| !resolver.contains(name));
    let unknown = names::describe_missing(missing.min().map_or("", String::as_str), present());
    Err(Error::new(message!(
        "{unknown}; the header is not UTF-8, so name its {}",
        Setting::Encoding
    )))
}
