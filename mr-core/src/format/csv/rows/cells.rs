//! Turns raw fields into values: quotes, padding and escape sequences. A value
//! that is not a substring of its field is appended to the batch's text.

use std::ops::Range;

use super::BlockParser;
use crate::format::csv::syntax::Syntax;
use crate::format::csv::tokens::take_before;
use crate::{Batch, Buffer};

impl BlockParser {
    /// Decodes the batch's cells, and clears `plain` for rows that cannot be copied to the output.
    pub(super) fn decode_cells(&mut self, batch: &mut Batch) {
        let quoting = &self.tokens.quoting;
        let needs_general_decoding = quoting.has_escapes
            || self.syntax.delimiter == b'\t' && !quoting.trailers.is_empty()
            || self.syntax.quote != Some(b'"') && memchr::memchr(b'"', batch.text()).is_some();
        if needs_general_decoding {
            self.decode_any_cells(batch);
        } else if quoting.has_quotes || self.syntax.is_padded {
            self.unquote_cells(batch);
        }
        if self.rules.decimal_comma {
            self.convert_decimal_commas(batch);
        }
    }

    /// The fast path, for blocks in which the tokenizer has located every special byte.
    #[inline(never)]
    fn unquote_cells(&mut self, batch: &mut Batch) {
        self.decoded.clear();
        let (text, cells, spans) = batch.split_mut();
        let text: &[u8] = text;
        let mut literals = self.tokens.quoting.literals.as_slice();
        for (row, span) in cells.chunks_exact_mut(self.slots.len().max(1)).zip(spans) {
            let has_literals = !take_before(&mut literals, span.start + span.len).is_empty();
            span.is_verbatim &= !has_literals && !self.syntax.is_padded;
            for cell in row.iter_mut().filter(|cell| cell.len > 0) {
                let (mut value, is_quoted) = self.syntax.strip_field(text, cell.range());
                span.is_verbatim &= !is_quoted;
                if has_literals && is_quoted {
                    value = append_decoded(&self.syntax, text, cell.range(), &mut self.decoded);
                }
                cell.set_text(value.start as u32..value.end as u32);
            }
        }
        batch.text_mut().append(&self.decoded);
    }

    #[inline(never)]
    fn decode_any_cells(&mut self, batch: &mut Batch) {
        self.decoded.clear();
        let is_uncertain = self.is_quoting_uncertain();
        let Self { syntax, rules, decoded, .. } = self;
        let is_unquoted_tsv = syntax.delimiter == b'\t' && syntax.quote.is_none();
        let rfc_syntax = Syntax { quote: Some(b'"'), escape: None, comment: None, ..*syntax };
        let (quote, escape) = (syntax.quote.unwrap_or(b'"'), syntax.escape.unwrap_or(b'"'));
        let (text, cells, spans) = batch.split_mut();
        let text: &[u8] = text;
        for (row, span) in cells.chunks_exact_mut(self.slots.len().max(1)).zip(spans) {
            span.is_verbatim &= !syntax.is_padded;
            for cell in row.iter_mut().filter(|cell| cell.len > 0) {
                let raw = &text[cell.range()];
                if !syntax.is_padded && memchr::memchr3(b'"', quote, escape, raw).is_none() {
                    continue;
                }
                let has_escape = syntax.escape.is_some_and(|escape| raw.contains(&escape));
                let mut field_syntax = &*syntax;
                if is_unquoted_tsv && !has_escape && !syntax.is_padded {
                    // The quotes are data, and are copied to TSV unless they would be read back
                    // as quoting.
                    span.is_verbatim &= raw[0] != b'"' || rfc_syntax.has_literal_leading_quote(raw);
                    if !is_uncertain || !is_encoder_quoted(&rfc_syntax, raw) {
                        continue;
                    }
                    field_syntax = &rfc_syntax;
                }
                span.is_verbatim = false;
                let (range, is_quoted) = field_syntax.strip_field(text, cell.range());
                if is_quoted && !field_syntax.is_quoted(raw) {
                    continue;
                }
                if has_escape && (syntax.is_null_marker(raw) || is_null(&rules.nulls, &text[range]))
                {
                    cell.set_text(0..0);
                    continue;
                }
                let value = append_decoded(field_syntax, text, cell.range(), decoded);
                cell.set_text(value.start as u32..value.end as u32);
                cell.is_null_checked = has_escape;
            }
        }
        batch.text_mut().append(decoded);
    }
}

/// Decodes `text[field]` into `decoded`, and returns its range once `decoded` follows `text`.
fn append_decoded(
    syntax: &Syntax,
    text: &[u8],
    field: Range<usize>,
    decoded: &mut Buffer,
) -> Range<usize> {
    let start = text.len() + decoded.len();
    syntax.decode_field(text, field, decoded);
    start..text.len() + decoded.len()
}

/// Whether `field` is quoted and contains doubled quotes or only spaces, as the TSV encoder writes
/// such values. A file with these fields may also have literal quotes, and be detected as unquoted.
fn is_encoder_quoted(rfc_syntax: &Syntax, field: &[u8]) -> bool {
    let [_, content @ .., b'"'] = field else { return false };
    rfc_syntax.is_quoted(field) && (content.contains(&b'"') || content.trim_ascii().is_empty())
}

pub(super) fn is_null(nulls: &[String], value: &[u8]) -> bool {
    nulls.iter().any(|null| null.as_bytes() == value)
}
