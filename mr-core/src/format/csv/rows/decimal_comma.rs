//! `ReadOptions::decimal_comma`: finds the columns of numbers, and rewrites their values with a
//! decimal point.

use super::BlockParser;
use super::cells::is_null;
use crate::format::csv::header::is_missing_value;
use crate::format::request::ReadOptions;
use crate::row::batch::Cell;
use crate::{Batch, Error, Setting, message};

impl BlockParser {
    /// Rewrites numbers such as `1,5` with a decimal point, and rejects rows with an ambiguous one.
    #[inline(never)]
    pub(super) fn convert_decimal_commas(&mut self, batch: &mut Batch) {
        let nulls = &self.rules.nulls;
        let is_numeric = |column: usize| self.rules.text_columns.binary_search(&column).is_err();
        let is_converted: Vec<_> = self.slots.iter().map(|it| it.is_some_and(is_numeric)).collect();
        batch.retain(|text, cells| {
            let cells = cells.iter().zip(&is_converted).filter(|(_, is_converted)| **is_converted);
            let mut values = cells.map(|(cell, _)| &text[cell.range()]);
            match values.find(|value| is_ambiguous_number(value) && !is_null(nulls, value)) {
                None => Ok(true),
                Some(value) => Err(Error::new(message!(
                    "{:?} is ambiguous with {}: its point may separate thousands or decimals",
                    String::from_utf8_lossy(value),
                    Setting::DecimalComma
                ))),
            }
        });
        self.decoded.clear();
        let (text, cells, spans) = batch.split_mut();
        for (row, span) in cells.chunks_exact_mut(self.slots.len().max(1)).zip(spans) {
            for (cell, &is_converted) in row.iter_mut().zip(&is_converted) {
                let value = &text[cell.range()];
                if is_converted && is_comma_number(value) && !is_null(nulls, value) {
                    let start = text.len() + self.decoded.len();
                    for &byte in value.iter().filter(|&&byte| byte != b'.') {
                        self.decoded.push(if byte == b',' { b'.' } else { byte });
                    }
                    *cell = Cell::new(cell.kind, start..text.len() + self.decoded.len());
                    span.is_verbatim = false;
                }
            }
        }
        batch.text_mut().append(&self.decoded);
    }
}

/// Returns the indices of the columns in which most values of `rows` are not numbers in the
/// notation of `ReadOptions::decimal_comma`.
pub(in crate::format::csv) fn find_text_columns(
    rows: impl Iterator<Item = Vec<String>>,
    options: &ReadOptions,
) -> Vec<usize> {
    let rows: Vec<_> = rows.collect();
    let is_text_column = |&column: &usize| {
        let (mut number_count, mut grouped_count, mut text_count) = (0, 0, 0);
        let mut has_dotted_text = false;
        let values = rows.iter().filter_map(|row| row.get(column));
        for value in values.filter(|value| !is_missing_value(value, options)) {
            let digits = strip_sign(value.trim().as_bytes());
            if is_digits(digits) || is_comma_number(digits) {
                number_count += 1;
            } else if is_grouped_integer(digits) {
                grouped_count += 1;
            } else {
                text_count += 1;
                has_dotted_text |= digits.split(|&byte| byte == b'.').all(is_digits);
            }
        }
        // Beside `1.2` or `10.0.0.1`, a value such as `1.234` is no evidence of a number.
        text_count > number_count + if has_dotted_text { 0 } else { grouped_count }
    };
    (0..rows.iter().map(Vec::len).max().unwrap_or(0)).filter(is_text_column).collect()
}

/// Whether `value` is a number with a decimal comma, such as `-1,5e3` or `1.234,5`.
fn is_comma_number(value: &[u8]) -> bool {
    let Some((integer, rest)) = split_at_byte(strip_sign(value.trim_ascii()), b",") else {
        return false;
    };
    let (fraction, exponent) = split_at_byte(rest, b"eE").unwrap_or((rest, b"0"));
    (integer.is_empty() || is_digits(integer) || is_grouped_integer(integer))
        && is_digits(fraction)
        && is_digits(strip_sign(exponent))
}

/// Whether `value` is both a grouped integer and a number with a decimal point, such as `1.234`.
fn is_ambiguous_number(value: &[u8]) -> bool {
    let digits = strip_sign(value.trim_ascii());
    (5..=7).contains(&digits.len()) && is_grouped_integer(digits)
}

/// Whether `text` has groups of three digits that are separated by points.
fn is_grouped_integer(text: &[u8]) -> bool {
    split_at_byte(text, b".").is_some_and(|(first, rest)| {
        is_digits(first)
            && first.len() <= 3
            && first[0] != b'0'
            && rest.split(|&byte| byte == b'.').all(|group| group.len() == 3 && is_digits(group))
    })
}

fn is_digits(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

fn strip_sign(text: &[u8]) -> &[u8] {
    if let [b'+' | b'-', rest @ ..] = text { rest } else { text }
}

/// Splits `text` around the first of `separators`.
fn split_at_byte<'a>(text: &'a [u8], separators: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let index = text.iter().position(|byte| separators.contains(byte))?;
    Some((&text[..index], &text[index + 1..]))
}
