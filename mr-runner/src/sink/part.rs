//! The metadata of a part file, as a commit record stores it.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use mr_core::format::Dialect;
use mr_core::output::{Encoding, Layout};
use mr_core::{Column, Error, IoContext, Result};
use serde::{Deserialize, Serialize};

use crate::storage::Storage;
use crate::storage::commit_tag::CommitTag;
use crate::storage::uploads::is_upload_record;

/// One finished file of a task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    #[serde(with = "mr_core::any_path")]
    pub path: PathBuf,
    /// The directory of the part, relative to the output: "", "errors" or "day=2027-01-02".
    pub directory: String,
    /// Orders the parts within a partition directory; see [`regroup`](super::regroup).
    pub sequence_number: usize,
    /// The index of the part among those of its task.
    pub index: u32,
    /// The index of the part's bucket, in a bucketed output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<usize>,
    pub rows: u64,
    pub bytes: u64,
    /// The XXH3 checksum of the file. `None` if the file was fsynced.
    pub checksum: Option<u64>,
    /// Empty if the rows were pre-encoded and the job declared no columns. Parts share the list,
    /// and [`part_list`] serializes it.
    #[serde(skip)]
    pub columns: Arc<[Column]>,
    /// Whether the column names are written as a header.
    pub header: bool,
    /// The Rust type of the rows of an intermediate result, if it determined the columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row_type: Option<Box<str>>,
}

impl Part {
    /// Returns the name of the part's output, which is empty for the main output.
    pub fn output(&self) -> &str {
        if self.directory.contains('=') { "" } else { &self.directory }
    }

    /// Returns the dialect of the part, which was written in `layout`.
    pub fn get_dialect(&self, layout: &Layout) -> Dialect {
        let delimiter = get_delimiter(layout);
        let header = self.header && delimiter.is_some() && !self.columns.is_empty();
        Dialect { format: layout.format.name().to_owned(), delimiter, header }
    }

    /// Returns the part's path relative to an output in an object store. It is known before the
    /// part is written.
    pub fn format_object_path(&self, tag: CommitTag, extension: &str) -> String {
        let name = tag.format_part_name(self.sequence_number, self.index, extension);
        if self.directory.is_empty() { name } else { format!("{}/{name}", self.directory) }
    }

    /// Returns the valid sizes of the file at `path`, which is the part or the record of its upload.
    pub fn get_file_size_range(&self) -> RangeInclusive<u64> {
        if is_upload_record(&self.path) { 1..=u64::MAX } else { self.bytes..=self.bytes }
    }

    /// Fails if the part's file is missing or has another size.
    pub(crate) fn verify_size(&self, storage: &dyn Storage) -> Result {
        let path = &self.path;
        let (actual_size, expected_size) =
            (storage.read_metadata(path).io_context("read", path)?.len, self.bytes);
        if !self.get_file_size_range().contains(&actual_size) {
            let path = path.display();
            return Err(Error::new(format_args!(
                "{path} has {actual_size} bytes: expected {expected_size}"
            )));
        }
        Ok(())
    }
}

pub(super) fn get_delimiter(layout: &Layout) -> Option<u8> {
    match layout.encoding() {
        Encoding::Delimited(delimiter) => Some(delimiter),
        _ => None,
    }
}

/// Iterates over `parts` and frees their vector gradually, so that moving them to another list does
/// not hold two copies.
pub(crate) fn drain_parts(mut parts: Vec<Part>) -> impl Iterator<Item = Part> {
    parts.reverse();
    std::iter::from_fn(move || {
        if parts.len() < parts.capacity() / 8 * 7 {
            parts.shrink_to_fit();
        }
        parts.pop()
    })
}

/// Serializes a list of parts as pairs of columns and part. The columns are omitted if they equal
/// those of the previous part, and are then shared with it after deserialization.
pub(crate) mod part_list {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Arc, Column, Part};

    pub fn serialize<S: Serializer>(parts: &[Part], serializer: S) -> Result<S::Ok, S::Error> {
        let mut previous: &[Column] = &[];
        serializer.collect_seq(parts.iter().map(|part| {
            let columns = &*part.columns;
            ((std::mem::replace(&mut previous, columns) != columns).then_some(columns), part)
        }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Part>, D::Error> {
        let pairs = Vec::<(Option<Box<[Column]>>, Part)>::deserialize(deserializer)?;
        let mut current = Arc::<[Column]>::default();
        let attach_columns = |(columns, part): (Option<Box<[Column]>>, Part)| {
            if let Some(columns) = columns {
                current = columns.into();
            }
            Part { columns: Arc::clone(&current), ..part }
        };
        Ok(pairs.into_iter().map(attach_columns).collect())
    }
}

/// Fails if two parts of one output have different columns, as two rows of one task would.
/// The rows of JSON Lines may differ.
pub(crate) fn require_same_columns(parts: &[Part], layout: &Layout) -> Result {
    fn get_column_names(part: &Part) -> Vec<&str> {
        part.columns.iter().map(|column| &*column.name).collect()
    }
    let mut names_by_output = std::collections::HashMap::new();
    let is_json = |part: &Part| {
        let layout = layout.find_named(part.output()).map_or(layout, |named| &named.layout);
        layout.encoding() == Encoding::Json
    };
    for part in parts.iter().filter(|part| !is_json(part) && !part.columns.is_empty()) {
        let first = names_by_output.entry(part.output()).or_insert_with(|| get_column_names(part));
        if *first != get_column_names(part) {
            return Err(create_column_mismatch_error(
                &first.join(", "),
                &get_column_names(part).join(", "),
            ));
        }
    }
    Ok(())
}

pub(super) fn create_column_mismatch_error(names: &str, other_names: &str) -> Error {
    Error::new(format!(
        "some rows of the output have the columns {names}, and others {other_names}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serialized_list_keeps_the_columns_and_shares_equal_ones() {
        let create_part = |names: &[&str]| Part {
            columns: names.iter().map(|&name| name.into()).collect(),
            ..Part::default()
        };
        let parts = [&[][..], &["a", "b"], &["a", "b"], &[], &["c"]].map(create_part);
        let json = part_list::serialize(&parts, serde_json::value::Serializer).unwrap();
        let actual = part_list::deserialize(json).unwrap();
        assert_eq!(actual, parts);
        assert!(Arc::ptr_eq(&actual[1].columns, &actual[2].columns));
    }
}
