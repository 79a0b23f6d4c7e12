//! Formats column names and field text for error messages.

use super::path::ColumnPath;
use super::resolver::search_names;
use super::{Column, Type};

/// Formats the message for a missing column `name`, with the names that are `present`.
pub(crate) fn describe_missing<'a>(
    name: &str,
    present: impl IntoIterator<Item = &'a str>,
) -> String {
    match &*format_list(present) {
        "" => format!("no column {name:?}, nor any other"),
        listed => format!("no column {name:?}; the columns are {listed}"),
    }
}

/// Like [`describe_missing`], but lists the fields of the innermost struct that `name` leads into.
pub(crate) fn describe_missing_path(name: &str, columns: &[Column]) -> String {
    let describe_struct = |(dot_index, _)| {
        let prefix = &name[..dot_index];
        let data_type = match search_names(columns.iter().map(|it| &*it.name), prefix) {
            Some(index) => columns[index].data_type,
            None => ColumnPath::resolve(columns, prefix).ok()??.data_type(),
        };
        let Type::Struct(fields) = data_type else { return None };
        let listed = format_list(fields.iter().map(|field| &*field.name));
        Some(format!("no column {name:?}; the fields of {prefix:?} are {listed}"))
    };
    let message = name.rmatch_indices('.').find_map(describe_struct);
    message.unwrap_or_else(|| describe_missing(name, columns.iter().map(|it| &*it.name)))
}

/// Quotes the first 50 of `names` and joins them with commas.
pub(crate) fn format_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_NAMES: usize = 50;
    let mut names = names.into_iter();
    let listed: Vec<_> =
        names.by_ref().take(MAX_NAMES).map(|name| quote(name.as_bytes())).collect();
    match names.count() {
        0 => listed.join(", "),
        omitted_count => format!("{} and {omitted_count} more", listed.join(", ")),
    }
}

/// Quotes and escapes the first 60 bytes of `text`.
pub(crate) fn quote(text: &[u8]) -> String {
    const MAX_BYTES: usize = 60;
    let prefix = String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]);
    format!("{prefix:?}{}", if text.len() > MAX_BYTES { "..." } else { "" })
}
