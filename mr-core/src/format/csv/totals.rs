//! Detects a spreadsheet's totals row from the last bytes of a file.

use super::header::is_typed;
use super::layout::TableLayout;
use super::sample::Sample;
use crate::format::request::ReadOptions;
use crate::format::scan::blocks::LineEnds;
use crate::format::source::Source;
use crate::schema::names;
use crate::{Buffer, Result, Setting, message};

/// The number of bytes at the end of a file that are searched.
const TAIL_BYTES: u64 = 4 << 10;
/// The maximum number of notes below the totals row.
const MAX_NOTE_ROWS: usize = 4;
/// The maximum number of bytes above a candidate whose rows are summed.
const SUMMED_BYTES: u64 = 64 << 10;
/// The relative error of a labelled sum, whose terms a spreadsheet may have rounded.
const ROUNDING_TOLERANCE: f64 = 1e-3;
/// The least integer that is taken for a sum in a row without a label.
const MIN_UNLABELLED_SUM: f64 = 10.0;
/// What spreadsheets and people call the row, in lowercase and without non-letters.
#[rustfmt::skip]
const LABELS: [&str; 27] = [
    "total", "totals", "grandtotal", "sum", "sumtotal", "summe", "gesamt", "gesamtsumme",
    "gesamtergebnis", "insgesamt", "totalgénéral", "totalgeneral", "totalgeral", "totale",
    "totalecomplessivo", "totaal", "eindtotaal", "totalt", "summa", "suma", "razem", "итого",
    "всего", "合计", "总计", "合計", "総計",
];

/// A row that holds the totals of the rows above it, and has only notes below it.
pub(super) struct TotalsRow {
    /// An offset within or after the last data row. No record that starts at or after it is data.
    pub data_end: u64,
    offset: u64,
    quoted_text: String,
}

impl TotalsRow {
    /// Returns the totals row of a file of `file_len` decoded bytes, if it has one.
    pub fn detect(
        source: &mut Source,
        layout: &TableLayout,
        options: &ReadOptions,
        file_len: u64,
    ) -> Result<Option<Self>> {
        let syntax = &layout.syntax;
        let (tail_start, mut tail) = read_lines(source, layout, file_len, TAIL_BYTES)?;
        for note_count in 0..=MAX_NOTE_ROWS {
            let Some(last) = tail.iter().rposition(|&byte| !syntax.is_filler(byte)) else { break };
            let line_start = memchr::memrchr2(b'\n', b'\r', &tail[..last]).map_or(0, |end| end + 1);
            let mut line = Buffer::default();
            line.append(&tail[line_start..]);
            tail.truncate(line_start);
            let sample = Sample::parse(&line, syntax.clone());
            let Some(row) = sample.rows.first().filter(|_| !syntax.is_comment(&line)) else {
                continue;
            };
            let mut fields = sample.decode_fields(row);
            fields.resize(layout.column_count, String::new());
            let offset = tail_start + line_start as u64;
            let is_complete = offset - layout.data_start <= SUMMED_BYTES;
            let is_candidate = fields.iter().any(|field| contains_label(field))
                || note_count == 0 && fields[0].is_empty() && count_texts(&fields, options) == 0;
            if is_candidate {
                let (columns, data_end) = summarize_columns(source, layout, options, offset)?;
                // Above other rows, only a sum is sufficient evidence.
                if has_column_sums(&fields, &columns, is_complete, options)
                    || note_count == 0 && has_totals_shape(&fields, &columns, options)
                {
                    let quoted_text = names::quote(sample.get_text(row));
                    return Ok(Some(Self { data_end, offset, quoted_text }));
                }
            }
            // A note, such as `Source: ...` or `Average,,1.5`, does not fill the columns.
            if !fields.iter().any(String::is_empty) {
                break;
            }
        }
        Ok(None)
    }

    /// Fails with the row's line number and the flag that says how to read it.
    pub fn reject(self, source: &mut Source) -> Result {
        let message = message!(
            "the row {} looks like the totals of the rows above it; {} \
             to omit it and any notes below it, or {} if it is data",
            self.quoted_text,
            Setting::TotalsRow.set_to("true"),
            Setting::TotalsRow.set_to("false")
        );
        Err(LineEnds::Any.locate_error(source, self.offset, message))
    }
}

/// Returns a summary of each column over the rows before `end`, and the [`TotalsRow::data_end`].
fn summarize_columns(
    source: &mut Source,
    layout: &TableLayout,
    options: &ReadOptions,
    end: u64,
) -> Result<(Vec<ColumnSummary>, u64)> {
    let (start, text) = read_lines(source, layout, end, SUMMED_BYTES)?;
    let sample = Sample::parse_rows(&text, layout.syntax.clone(), usize::MAX);
    let mut columns = vec![ColumnSummary::default(); layout.column_count];
    for row in sample.rows.iter().filter(|row| sample.has_field_count(row, layout.column_count)) {
        for (column, value) in columns.iter_mut().zip(sample.decode_fields(row)) {
            column.add_value(&value, options);
        }
    }
    // This does not depend on the sample's rows, which may start inside a quoted field.
    let last = text.iter().rposition(|&byte| !layout.syntax.is_filler(byte));
    Ok((columns, start + last.map_or(0, |index| index as u64 + 1)))
}

/// Returns the offset and the text of the whole data lines among `max_len` bytes before `end`.
fn read_lines(
    source: &mut Source,
    layout: &TableLayout,
    end: u64,
    max_len: u64,
) -> Result<(u64, Buffer)> {
    let start = end.saturating_sub(max_len).max(layout.data_start);
    let bytes = source.bytes_at(start, end.saturating_sub(start) as usize)?;
    let partial_len = if start == layout.data_start {
        0
    } else {
        LineEnds::Any.find_next_line(&bytes).unwrap_or(bytes.len())
    };
    let mut text = Buffer::default();
    text.append(&bytes[partial_len..]);
    if !matches!(text.last(), Some(b'\n' | b'\r')) {
        text.push(b'\n');
    }
    Ok((start + partial_len as u64, text))
}

/// Returns the decoded length of a file. A compressed or transcoded file is decoded to its end.
pub(super) fn measure_file_len(source: &mut Source) -> Result<u64> {
    if source.coding().is_plain() {
        return Ok(source.decoded_len());
    }
    let mut len = 0;
    while let read_len @ 1.. = source.bytes_at(len, SUMMED_BYTES as usize)?.len() {
        len += read_len as u64;
    }
    Ok(len)
}

/// The values of one column in the rows above the last.
#[derive(Clone, Default)]
struct ColumnSummary {
    sum: f64,
    max_magnitude: f64,
    number_count: usize,
    text_count: usize,
    empty_count: usize,
    has_label: bool,
}

impl ColumnSummary {
    fn add_value(&mut self, value: &str, options: &ReadOptions) {
        if let Some(number) = parse_amount(value, options) {
            self.sum += number;
            self.max_magnitude = self.max_magnitude.max(number.abs());
            self.number_count += 1;
        } else if value.trim().is_empty() {
            self.empty_count += 1;
        } else {
            self.text_count += 1;
            self.has_label |= is_label(value);
        }
    }

    fn is_full(&self) -> bool {
        self.empty_count == 0 && self.number_count + self.text_count >= 2
    }
}

/// Whether `fields` have the sum of one of `columns`, which cover all rows above if `is_complete`.
/// The weaker the label, the more terms and the less rounding the sum must have.
fn has_column_sums(
    fields: &[String],
    columns: &[ColumnSummary],
    is_complete: bool,
    options: &ReadOptions,
) -> bool {
    let cells = || fields.iter().zip(columns);
    let mut numbers = cells().filter_map(|(it, column)| Some((parse_amount(it, options)?, column)));
    let is_unlabelled = count_texts(fields, options) == 0
        && cells().any(|(field, column)| field.is_empty() && column.is_full());
    if !is_complete {
        let exceeds_sum = |(number, column): (f64, &ColumnSummary)| {
            column.number_count >= 2 && number.abs() > column.sum.abs().max(column.max_magnitude)
        };
        let has_label = cells().any(|(field, column)| contains_label(field) && !column.has_label);
        return if has_label {
            numbers.any(exceeds_sum)
        } else {
            is_unlabelled && numbers.clone().next().is_some() && numbers.all(exceeds_sum)
        };
    }
    let is_sum = |min_term_count: usize, tolerance: f64| {
        move |(number, column): (f64, &ColumnSummary)| {
            column.number_count >= min_term_count
                && number != 0.0
                && (number - column.sum).abs() <= tolerance * number.abs()
        }
    };
    let is_exact_sum = is_sum(3, 1e-9);
    if let Some(label) = fields.iter().find(|field| is_label(field)) {
        let min_term_count = if label.starts_with(char::is_lowercase) { 2 } else { 1 };
        return numbers.any(is_sum(min_term_count, ROUNDING_TOLERANCE));
    }
    if fields.iter().any(|field| contains_label(field)) {
        return numbers.any(is_exact_sum);
    }
    // A data row with a NULL key often equals one sum by chance, above all among small integers.
    is_unlabelled
        && numbers
            .clone()
            .any(|(number, _)| number.abs() >= MIN_UNLABELLED_SUM || number.fract() != 0.0)
        && numbers.all(is_exact_sum)
}

/// Whether a label is the only text of `fields`, and they omit values that all rows above have.
fn has_totals_shape(fields: &[String], columns: &[ColumnSummary], options: &ReadOptions) -> bool {
    let is_label_only = fields.iter().filter(|field| !field.trim().is_empty()).count() == 1;
    let is_omitted = |(field, column): (&String, &ColumnSummary)| {
        field.trim().is_empty() && column.is_full() && (is_label_only || column.text_count >= 2)
    };
    has_unique_label(fields, columns)
        && count_texts(fields, options) == 1
        && fields.iter().zip(columns).any(is_omitted)
}

/// A label that also occurs above is a category, as in `Male`, `Female`, `Total`.
fn has_unique_label(fields: &[String], columns: &[ColumnSummary]) -> bool {
    fields.iter().zip(columns).any(|(field, column)| is_label(field) && !column.has_label)
}

fn count_texts(fields: &[String], options: &ReadOptions) -> usize {
    fields.iter().filter(|it| !it.trim().is_empty() && parse_amount(it, options).is_none()).count()
}

fn is_label(value: &str) -> bool {
    /// Longer values are not compared, so that a wide text field costs no allocation.
    const MAX_LABEL_BYTES: usize = 32;
    let letters = value.chars().filter(|it| it.is_alphabetic()).flat_map(char::to_lowercase);
    value.len() <= MAX_LABEL_BYTES && LABELS.contains(&&*letters.collect::<String>())
}

/// Whether `value` is a label, or starts or ends with one, as `Total sales` does, or is the
/// `All` of a pivot table.
fn contains_label(value: &str) -> bool {
    let mut words = value.split_whitespace();
    value == "All"
        || is_label(value)
        || words.next().is_some_and(is_label)
        || words.last().is_some_and(is_label)
}

/// Parses a number as a spreadsheet displays it, ignoring currency signs and digit grouping.
fn parse_amount(value: &str, options: &ReadOptions) -> Option<f64> {
    let separator = if options.decimal_comma { ',' } else { '.' };
    let kept = value.chars().filter(|&it| it.is_ascii_digit() || it == '-' || it == separator);
    let number = kept.collect::<String>().replace(',', ".").parse().ok();
    // Accountants write a negative number in parentheses.
    let sign = if value.contains('(') { -1.0 } else { 1.0 };
    number.map(|it: f64| sign * it).filter(|_| is_typed(value) && !value.contains(['/', ':']))
}
