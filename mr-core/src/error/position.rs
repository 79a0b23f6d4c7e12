//! The position of an error in the input.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The position of an [`Error`](crate::Error) in the input. It displays as `sales.csv, line 4`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InputPosition {
    /// The path of the input file.
    #[serde(with = "optional_path")]
    pub file: Option<PathBuf>,
    /// The byte offset of the record, after decompression and transcoding.
    pub offset: Option<u64>,
    /// The 1-based number of the record's first line, in a text format.
    pub line: Option<u64>,
    /// The 1-based row number, in a format without lines.
    pub row: Option<u64>,
    /// The name of the column.
    pub column: Option<String>,
    /// An added format's own text for the offset, such as `page 3`.
    pub(crate) description: Option<String>,
}

impl InputPosition {
    /// Creates the position of a byte offset.
    pub fn from_offset(offset: u64) -> Self {
        Self { offset: Some(offset), ..Self::default() }
    }

    /// Creates the position of a 1-based row number.
    pub fn from_row(row: u64) -> Self {
        Self { row: Some(row), ..Self::default() }
    }

    /// Sets the 1-based line number.
    pub fn with_line(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    /// Sets the column's name.
    pub fn with_column(self, name: impl Into<String>) -> Self {
        Self { column: Some(name.into()), ..self }
    }

    /// Sets the file.
    pub fn with_file(self, path: impl AsRef<Path>) -> Self {
        Self { file: Some(path.as_ref().to_owned()), ..self }
    }

    /// Fills the unknown fields from `outer`. If both name a file and the files differ, as when a
    /// mapper fails to read a side input, `outer` is ignored.
    pub(super) fn fill_from(&mut self, outer: Self) {
        if self.file.is_none() || self.file == outer.file {
            self.file = outer.file;
            self.offset = self.offset.or(outer.offset);
            self.line = self.line.or(outer.line);
            self.description = self.description.take().or(outer.description);
            self.row = self.row.or(outer.row);
            self.column = self.column.take().or(outer.column);
        }
    }
}

impl Display for InputPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = [("line", self.line), ("row", self.row), ("byte", self.offset)]
            .into_iter()
            .find_map(|(unit, number)| Some(format!("{unit} {}", number?)));
        let record = self.description.clone().or(number);
        let file = self.file.as_ref().map(|path| path.display().to_string());
        let column = self.column.as_ref().map(|name| format!("column {name:?}"));
        f.write_str(&[file, record, column].into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// Serializes an optional path that need not be UTF-8.
mod optional_path {
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct AnyPath(#[serde(with = "crate::serde_support::any_path")] PathBuf);

    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, output: S) -> Result<S::Ok, S::Error> {
        path.clone().map(AnyPath).serialize(output)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<AnyPath>::deserialize(input)?.map(|path| path.0))
    }
}
