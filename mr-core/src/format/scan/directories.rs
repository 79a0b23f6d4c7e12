//! The columns that a file gets from the `name=value` directories above it.

use crate::format::file::InputFile;
use crate::format::request::ReadOptions;
use crate::schema::resolver::{eq_folded, search_names};
use crate::{Column, Field, Type};

/// A file's columns, then those that only its directories supply.
pub(super) fn append_directory_columns(mut columns: Vec<Column>, file: &InputFile) -> Vec<Column> {
    for (name, _) in &file.partitions {
        if !columns.iter().any(|column| eq_folded(&column.name, name)) {
            columns.push(Column::new_untyped(name));
        }
    }
    columns
}

/// The value that the innermost directory of this name gives, if there is one.
pub(super) fn find_directory_value<'a>(
    file: &'a InputFile,
    name: &str,
) -> Option<Option<&'a [u8]>> {
    let innermost_first = file.partitions.iter().rev();
    let found = search_names(innermost_first.clone().map(|(name, _)| name.as_str()), name)?;
    innermost_first.map(|(_, value)| value.as_deref()).nth(found)
}

/// Returns each name that the directories above `file` supply, with its value.
pub(super) fn list_directory_values(file: &InputFile) -> Vec<(String, Option<Vec<u8>>)> {
    let attach_value = |Column { name, .. }| {
        let value = find_directory_value(file, &name).flatten().map(<[u8]>::to_vec);
        (name, value)
    };
    append_directory_columns(Vec::new(), file).into_iter().map(attach_value).collect()
}

/// Like [`find_directory_value`], with `nulls` as NULL markers.
pub(super) fn find_directory_field<'a>(
    file: &'a InputFile,
    name: &str,
    nulls: &[String],
) -> Option<Field<'a>> {
    let value = find_directory_value(file, name)?
        .filter(|it| !nulls.iter().any(|null| null.as_bytes() == *it));
    Some(value.map_or(Field::NULL, Field::text))
}

/// Returns those of `names` that no directory above `file` supplies.
pub(super) fn exclude_directory_columns(names: &[String], file: &InputFile) -> Vec<String> {
    names.iter().filter(|name| find_directory_value(file, name).is_none()).cloned().collect()
}

/// Whether the filter excludes `file` by its partition values alone.
pub fn is_file_pruned(file: &InputFile, options: &ReadOptions) -> bool {
    let find_value = |name: &str| find_directory_field(file, name, &options.nulls);
    options.filter.conditions().iter().any(|condition| {
        let find_type = |index: usize| options.schema.find_type(&condition.columns()[index]);
        match (0..condition.columns().len()).find_map(find_type) {
            None => condition.excludes_partition(find_value),
            Some(_) => (condition.for_types(|index| find_type(index).unwrap_or(Type::Any)))
                .is_ok_and(|typed| typed.excludes_partition(find_value)),
        }
    })
}
