//! Describes malformed records, and detects quotes that merge several rows into one record.

use super::{BlockParser, RawRecord};
use crate::format::scan::blocks::LineEnds;
use crate::format::source::Source;
use crate::{Batch, Error, Message, Result, Setting, message};

/// Why a record is not a row.
#[derive(Clone, Copy)]
pub(super) enum Defect {
    /// It has this number of fields.
    FieldCount(usize),
    TextAfterQuote,
    UnclosedQuote,
    /// The file's last line end is escaped.
    TrailingEscape,
}

impl BlockParser {
    /// Returns the cause of a bad record whose text is `raw`, and the option that may resolve it.
    pub(super) fn describe_defect(&self, defect: Defect, raw: &[u8]) -> Message {
        let (delimiter, expected_count) = (self.syntax.delimiter, self.rules.field_count);
        let cause = match defect {
            Defect::FieldCount(count) => {
                let (plural, delimiter) =
                    (if count == 1 { "" } else { "s" }, char::from(delimiter));
                format!("{count} field{plural} instead of {expected_count}, split at {delimiter:?}")
            }
            Defect::TextAfterQuote => "text follows a closing quote".into(),
            Defect::UnclosedQuote => "a quote is opened and never closed".into(),
            Defect::TrailingEscape => {
                return message!("the file ends with an escape character ({})", Setting::Escape);
            }
        };
        let is_escapable = |byte| byte == delimiter || Some(byte) == self.syntax.quote;
        let has_backslash_escape = self.syntax.escape.is_none()
            && (raw.ends_with(b"\\")
                || raw
                    .array_windows()
                    .any(|&[first, second]| first == b'\\' && is_escapable(second)));
        let has_quote = self.syntax.quote.is_some_and(|quote| raw.contains(&quote));
        let (condition, remedy) = match defect {
            _ if has_backslash_escape => {
                ("if a backslash escapes the next character", Setting::Escape.set_to("\\"))
            }
            Defect::TextAfterQuote | Defect::UnclosedQuote => {
                ("if quotes are data in this file", Setting::Quote.set_to("none"))
            }
            _ if has_quote && split_lines(raw).nth(1).is_some() => {
                ("if quotes are data in this file", Setting::Quote.set_to("none"))
            }
            Defect::FieldCount(count) if count < expected_count => {
                ("to read the missing fields as NULL", Setting::PadRows.enable())
            }
            _ if self.syntax.quote.is_none() && raw.contains(&b'"') => {
                ("if fields are quoted", Setting::Quote.set_to("\""))
            }
            _ => return cause.into(),
        };
        message!("{cause}; {condition}, {}", remedy)
    }

    /// Whether a stray quote may have merged valid rows into the bad record `raw`. Rejecting such
    /// a record would drop those rows and count them as one.
    pub(super) fn may_contain_rows(&self, defect: Defect, raw: &[u8]) -> bool {
        let mut later_lines = split_lines(raw).skip(1);
        match defect {
            Defect::TextAfterQuote | Defect::UnclosedQuote => later_lines.next().is_some(),
            Defect::TrailingEscape => false,
            Defect::FieldCount(_) => {
                self.syntax.quote.is_some_and(|quote| raw.contains(&quote))
                    && later_lines.any(|line| {
                        self.rules.pad_rows || self.count_fields(line) >= self.rules.field_count
                    })
            }
        }
    }

    /// Returns the fatal error for a record that [may contain rows](Self::may_contain_rows).
    pub(super) fn report_multiline_defect(
        &self,
        source: &mut Source,
        offset: u64,
        defect: Defect,
        raw: &[u8],
    ) -> Error {
        let message = message!(
            "a quote merges {} lines into one bad record, which {} cannot skip: {}",
            split_lines(raw).count(),
            Setting::MaxBadRecords,
            self.describe_defect(defect, raw)
        );
        LineEnds::Any.locate_error(source, offset, message)
    }

    /// Fails if a row of TSV spans lines that would each be a row without quoting. In CSV such a
    /// row is ordinary, because multi-line text often contains commas.
    pub(super) fn check_merged_rows(&self, source: &mut Source, batch: &Batch) -> Result {
        let quoting = &self.tokens.quoting;
        let may_be_merged = quoting.has_quotes && quoting.has_quoted_line_end;
        if !may_be_merged || !self.is_quoting_uncertain() || self.rules.field_count == 1 {
            return Ok(());
        }
        let is_row = |line| self.count_fields(line) == self.rules.field_count;
        let is_merged = |raw| split_lines(raw).nth(1).is_some() && split_lines(raw).all(is_row);
        let Some(row) = batch.rows().find(|row| is_merged(row.raw())) else { return Ok(()) };
        let message = message!(
            "a quoted field spans {} lines that each have {} fields; {} if the lines \
             are rows, or {} if they are one row",
            split_lines(row.raw()).count(),
            self.rules.field_count,
            Setting::Quote.set_to("none"),
            Setting::Quote.set_to("\"")
        );
        Err(LineEnds::Any.locate_error(source, row.offset(), message))
    }

    /// Whether each field of `record` that starts with a quote is either quoted or literal text.
    pub(super) fn has_only_literal_trailers(&self, record: RawRecord) -> bool {
        record.iterate_fields().all(|range| {
            let field = &record.text[range.clone()];
            !self.syntax.strip_field(record.text, range).1
                || self.syntax.is_quoted(field)
                || self.syntax.has_literal_leading_quote(field)
        })
    }

    /// The number of fields that `line` has without quoting.
    fn count_fields(&self, line: &[u8]) -> usize {
        memchr::memchr_iter(self.syntax.delimiter, line).count() + 1
    }
}

/// Iterates over the lines of `text` that are not empty.
fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty())
}
