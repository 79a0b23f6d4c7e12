//! Tells the header of a sample from title rows above it and from data.

use std::collections::HashSet;

use super::sample::{Sample, SampleRow};
use crate::format::request::ReadOptions;
use crate::number::grammar::scan_number;
use crate::schema::names;
use crate::schema::resolver::fold_name;
use crate::{Error, Result, Setting, message};

/// The header is among this many rows. Column types are inferred from as many.
pub(super) const HEADER_SEARCH_ROWS: usize = 20;
/// Text forms of a missing value, which say nothing about a column's type.
const NULL_MARKERS: [&str; 12] =
    ["", "-", "--", "?", ".", "\\n", "na", "n/a", "#n/a", "null", "none", "unknown"];
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Returns the index of the header row and how many of `expected_names` (folded) it has. It is the
/// first row with the most of them that has only narrower rows and `#` lines above it. If no row
/// has any, it is the first row below the titles.
pub(super) fn find_header(
    sample: &Sample,
    expected_names: &HashSet<String>,
    options: &ReadOptions,
) -> (usize, usize) {
    let (mut best_index, mut best_score, mut max_width) = (0, (0, false), 0);
    let search_rows = if expected_names.is_empty() { 0 } else { HEADER_SEARCH_ROWS };
    for (index, row) in sample.rows.iter().enumerate().take(search_rows) {
        let fields = sample.decode_fields(row);
        let width = measure_width(&fields);
        if width > max_width && !row.is_malformed {
            let present: HashSet<_> = fields.iter().map(|name| fold_name(name)).collect();
            let score = (present.intersection(expected_names).count(), width > 1);
            if score > best_score {
                (best_index, best_score) = (index, score);
            }
            if score == (expected_names.len(), true) {
                break;
            }
        }
        if !sample.get_text(row).starts_with(b"#") {
            max_width = max_width.max(width);
        }
    }
    match best_score {
        (0, _) => (count_title_rows(sample, options), 0),
        (match_count, _) => (best_index, match_count),
    }
}

/// Whether the flags state that the first row that is read is not a title.
pub(super) fn is_first_row_declared(options: &ReadOptions) -> bool {
    options.header || options.skip_lines > 0
}

/// Returns the number of leading one-cell rows, if the rows below them form a table with a header
/// and the one-cell rows cannot be part of it.
fn count_title_rows(sample: &Sample, options: &ReadOptions) -> usize {
    let rows = &sample.rows[..sample.rows.len().min(HEADER_SEARCH_ROWS)];
    let has_one_cell = |row: &&SampleRow| measure_width(&sample.decode_fields(row)) == 1;
    let title_count = rows.iter().take_while(has_one_cell).count();
    let (1.., [header, data @ ..]) = (title_count, &rows[title_count..]) else { return 0 };
    let is_separated = header.blank_rows_before > rows[0].blank_rows_before;
    // Spreadsheets pad a title with delimiters, which makes it a valid header too.
    let is_padded = rows[0].field_count() == header.field_count();
    if is_padded && (!is_separated || is_first_row_declared(options)) {
        return 0;
    }
    let has_typed_value = |row: &SampleRow| sample.decode_fields(row).iter().any(|it| is_typed(it));
    let is_table = data.iter().all(|row| sample.has_field_count(row, header.field_count()));
    let is_header = options.header
        || !has_typed_value(header) && (is_separated || data.iter().any(has_typed_value));
    if is_table && is_header { title_count } else { 0 }
}

/// Fails if the row at `header_index`, which neither a flag nor a column name confirms as the
/// header, may be a title, a comment or data.
pub(super) fn check_header(sample: &Sample, header_index: usize, options: &ReadOptions) -> Result {
    let rows = sample.rows[header_index..].iter().take(HEADER_SEARCH_ROWS);
    let rows: Vec<_> = rows.map(|row| sample.decode_fields(row)).collect();
    let (header, data) = (&rows[0], &rows[1..]);
    let header_text = sample.get_text(&sample.rows[header_index]);
    let quoted_header = names::quote(header_text);

    if is_data_row(header, data, options) {
        return Err(Error::new(message!(
            "the first row, {quoted_header}, looks like data: it has numbers or dates where the \
             rows below it do; {} if it is data, or {} if it is the header",
            Setting::NoHeader.enable(),
            Setting::Header.enable()
        )));
    }
    if !labels_typed_column(sample, header_index, options)
        && let Some(value) = find_recurring_value(header, sample, header_index)
    {
        return Err(Error::new(message!(
            "the first row, {quoted_header}, looks like data: {value:?} occurs again in its \
             column; {} if it is data, or {} if it is the header",
            Setting::NoHeader.enable(),
            Setting::Header.enable()
        )));
    }
    let has_wider_row = data.iter().any(|row| measure_width(row) > 1);
    if header.len() > 1 && measure_width(header) == 1 && has_wider_row && options.skip_lines == 0 {
        return Err(Error::new(message!(
            "the first row holds only {:?}, which may be a title or the header; \
             {} to skip N lines of titles, or {} if it is the header",
            header[0],
            Setting::SkipLines.set_to("N"),
            Setting::Header.enable()
        )));
    }
    let [second_row, rest @ ..] = data else { return Ok(()) };
    let label_count = iter_labels(second_row, rest, options).count();
    let is_prose = header_text.starts_with(b"# ") && !second_row.iter().any(|it| is_typed(it));
    if is_prose || header_text.starts_with(b"#") && label_count > 0 {
        return Err(Error::new(message!(
            "the first row, {quoted_header}, may be a comment or the header; \
             {} if it is a comment, or {} if it is the header",
            Setting::Comment.set_to("#"),
            Setting::Header.enable()
        )));
    }
    // A header has distinct names, whereas `ann,TBD,TBD` repeats a placeholder.
    let labels: HashSet<_> = iter_labels(second_row, rest, options).collect();
    let has_placeholders = labels.len() == 1
        && second_row.iter().all(|it| !it.is_empty())
        && label_count < second_row.len();
    if label_count >= 2
        && !has_placeholders
        && rest.len() >= 2
        && !second_row.iter().any(|it| is_typed(it))
    {
        return Err(Error::new(message!(
            "the second row, {}, has text in columns of numbers or dates, so it may be a header or \
             a row of units; {} to skip the N lines above the header, or {} \
             if the first row is the header and the second is data",
            names::quote(sample.get_text(&sample.rows[header_index + 1])),
            Setting::SkipLines.set_to("N"),
            Setting::Header.enable()
        )));
    }
    Ok(())
}

/// Whether the row at `header_index` has text above a column of typed values, as only a header does.
pub(super) fn labels_typed_column(
    sample: &Sample,
    header_index: usize,
    options: &ReadOptions,
) -> bool {
    let rows = sample.rows[header_index..].iter().take(HEADER_SEARCH_ROWS);
    let rows: Vec<_> = rows.map(|row| sample.decode_fields(row)).collect();
    iter_labels(&rows[0], &rows[1..], options).next().is_some()
}

/// Returns a value of `header` that a later row has in the same column. A repeat of a header of
/// several columns is not such a row.
fn find_recurring_value<'a>(
    header: &'a [String],
    sample: &Sample,
    header_index: usize,
) -> Option<&'a String> {
    sample.rows[header_index + 1..].iter().find_map(|row| {
        let fields = sample.decode_fields(row);
        // The first field of a repeat may start with a byte-order mark.
        let is_equal = |(name, field): &(&String, &String)| *name == field.trim_prefix('\u{feff}');
        let mut pairs = header.iter().zip(&fields);
        if header.len() > 1 && pairs.clone().all(|pair| is_equal(&pair)) {
            return None;
        }
        pairs.find(|pair| !pair.0.trim().is_empty() && is_equal(pair)).map(|(name, _)| name)
    })
}

/// Fails if the row below the header is a row of units, such as `,,kg,$`: it has no typed value,
/// labels a typed column, and is empty in the columns of text, of which there is at least one.
pub(super) fn check_units_row(
    sample: &Sample,
    header_index: usize,
    options: &ReadOptions,
) -> Result {
    let [second_row, rest @ ..] = &sample.rows[header_index + 1..] else { return Ok(()) };
    let units = sample.decode_fields(second_row);
    if rest.len() < 3 || !units.iter().any(String::is_empty) || units.iter().any(|it| is_typed(it))
    {
        return Ok(());
    }
    let rows = rest.iter().take(HEADER_SEARCH_ROWS);
    let rows: Vec<_> = rows.map(|row| sample.decode_fields(row)).collect();
    let is_text = |&column: &usize| count_value_kinds(&rows, column, options).1 > 0;
    let text_columns: Vec<_> = (0..units.len()).filter(is_text).collect();
    if text_columns.is_empty()
        || text_columns.iter().any(|&column| !units[column].is_empty())
        || iter_labels(&units, &rows, options).next().is_none()
    {
        return Ok(());
    }
    Err(Error::new(message!(
        "the row below the header, {}, has text only in columns of numbers or dates, so it may be \
         a row of units; {} to read it as data, and {} to drop it",
        names::quote(sample.get_text(second_row)),
        Setting::Header.enable(),
        Setting::Filter
    )))
}

/// Whether `row` has a typed value in a column that is mostly typed in `rows_below`, and text in
/// none that is entirely typed. A file's only row is data if all its values are typed.
fn is_data_row(row: &[String], rows_below: &[Vec<String>], options: &ReadOptions) -> bool {
    if rows_below.is_empty() {
        return row.iter().all(|value| is_typed(value));
    }
    let continues_column = |(column, value): (usize, &String)| {
        let (typed_count, text_count) = count_value_kinds(rows_below, column, options);
        is_typed(value) && typed_count > text_count
    };
    iter_labels(row, rows_below, options).next().is_none()
        && row.iter().enumerate().any(continues_column)
}

/// Iterates over the texts of `row` in columns in which `rows_below` have only typed values.
fn iter_labels<'a>(
    row: &'a [String],
    rows_below: &[Vec<String>],
    options: &ReadOptions,
) -> impl Iterator<Item = &'a String> {
    let is_label = move |&(column, value): &(usize, &String)| {
        !is_typed(value)
            && !is_missing_value(value, options)
            && matches!(count_value_kinds(rows_below, column, options), (1.., 0))
    };
    row.iter().enumerate().filter(is_label).map(|(_, value)| value)
}

/// Returns the numbers of typed and of other values in a column, without NULLs.
fn count_value_kinds(rows: &[Vec<String>], column: usize, options: &ReadOptions) -> (usize, usize) {
    let values = rows.iter().filter_map(|row| row.get(column));
    let values = values.filter(|value| !is_missing_value(value, options));
    let typed_count = values.clone().filter(|value| is_typed(value)).count();
    (typed_count, values.count() - typed_count)
}

pub(super) fn is_missing_value(value: &str, options: &ReadOptions) -> bool {
    options.nulls.iter().any(|null| null == value)
        || NULL_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(value.trim()))
}

/// Whether `value` is unlikely to be a column name: a number, amount, date, time, IP address,
/// boolean, UUID, hash, URL or e-mail address.
pub(super) fn is_typed(value: &str) -> bool {
    let value = value.trim().to_ascii_lowercase();
    let is_date_word = |word: &str| {
        ["", "t", "z", "am", "pm", "utc", "gmt"].contains(&word)
            || MONTHS.iter().any(|month| word.starts_with(month) && word.len() <= 9)
    };
    let is_numeric = value.contains(|it: char| it.is_ascii_digit())
        && !value.starts_with(['t', 'z'])
        && !value.contains(['_', '|', ';', '\t', '\x01'])
        && value.split(|it: char| !it.is_alphabetic()).all(is_date_word);
    is_numeric
        || scan_number(value.as_bytes()).is_some()
        || ["true", "false"].contains(&&*value)
        || value.len() >= 32 && value.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-')
        || value.contains("://")
        || value.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
}

/// Returns the number of fields up to the last one that is not blank, and at least 1.
fn measure_width(fields: &[String]) -> usize {
    fields.iter().rposition(|field| !field.trim().is_empty()).map_or(1, |index| index + 1)
}
