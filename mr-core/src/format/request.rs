//! The options and columns with which a job reads its input files.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::record_start::RecordStart;
use super::whole_files::{FILES, RAW_FILES};
use crate::{Schema, Shape};

/// Cells hold positions in 32 bits, and unescaping may double a record.
pub(super) const MAX_RECORD_LEN: usize = 1 << 30;

/// How to read input files. The defaults go by each file's extension and first rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadOptions {
    /// The format's name, whatever the extension.
    pub format: Option<String>,
    /// Text files are read as records that end at this text, in the one column `record`. CRLF
    /// counts as LF, unless the delimiter contains a CR.
    pub record_delimiter: Option<String>,
    /// Text files are read as records that start at each matching line, in the one column `record`.
    pub record_start: Option<RecordStart>,
    /// The byte between the fields of CSV.
    pub delimiter: Option<u8>,
    /// CSV has no header, and its columns are named 1, 2, ...
    pub no_header: bool,
    /// The first row of CSV is a header, even if it looks like data.
    pub header: bool,
    /// The quote character of CSV. `None` leaves it to detection.
    pub quote: Option<Quote>,
    /// The byte that escapes the next byte in CSV. By default a quote is escaped by doubling it.
    pub escape: Option<u8>,
    /// Lines that start with this prefix are not records.
    pub comment: Option<String>,
    /// The number of lines to skip at the start of each text file.
    pub skip_lines: u64,
    /// Fields that are missing at the end of a CSV row are NULL.
    pub pad_rows: bool,
    /// Numbers in CSV have a comma as their decimal separator.
    pub decimal_comma: bool,
    /// Whether to omit the last row of a CSV file if it looks like the totals of the rows above it.
    /// With `None`, such a row is an error.
    pub skip_totals_row: Option<bool>,
    /// A named column that only some files have is NULL in the others.
    pub union_by_name: bool,
    /// Directory listings include names that start with `.` or `_`.
    pub include_hidden: bool,
    /// Texts that stand for NULL, beside the empty field.
    pub nulls: Vec<String>,
    /// The encoding of text files without a byte-order mark, if it is not UTF-8.
    pub encoding: Option<String>,
    /// The declared types of some columns. A value that does not fit its type is a bad record.
    pub schema: Schema,
    /// Which rows to keep.
    pub filter: Filter,
}

impl ReadOptions {
    /// Whether `format` is `files` or `raw-files`, in which each file is one record.
    pub fn reads_whole_files(&self) -> bool {
        self.format.as_deref().is_some_and(|name| [FILES.0, RAW_FILES.0].contains(&name))
    }
}

/// How the fields of CSV are quoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quote {
    /// No byte is a quote character.
    None,
    /// This byte opens and closes a quoted field.
    Byte(u8),
}

/// The job's parameters for a [`Scan`](crate::format::scan::Scan).
#[derive(Clone, Debug)]
pub struct Request {
    /// The user's options.
    pub options: ReadOptions,
    /// The shape of the mapper's records.
    pub shape: Shape,
    /// For [`Shape::Any`] and [`Shape::Map`]: these columns, in this order, repeats allowed.
    /// `None` asks for the file's own.
    pub columns: Option<Vec<String>>,
    /// Where `columns` apply: further ones, for [`Row::number`](crate::Row::number).
    pub numbers: Vec<String>,
    /// Columns that must exist, though the job does not read them.
    pub required_columns: Vec<String>,
    /// Columns that the job only copies to JSON output. The strings that JSON files have in them
    /// may stay JSON text, with quotes and escapes, as fields of [`Kind::Json`](crate::Kind::Json).
    pub verbatim_columns: Vec<String>,
    /// The number of leading `columns` whose values the job does not use. They may read as NULL.
    pub unused_column_count: usize,
    /// The maximum length of a record in bytes, with its line end. It is capped at 1 GiB.
    pub record_limit: usize,
}

impl Request {
    /// A request with default options and a record limit of 16 MiB.
    pub fn new(shape: Shape) -> Self {
        let (options, columns, numbers, required_columns, verbatim_columns) = Default::default();
        Self {
            options,
            shape,
            columns,
            numbers,
            required_columns,
            verbatim_columns,
            unused_column_count: 0,
            record_limit: 16 << 20,
        }
    }

    /// Returns the names of the columns that the job or its filter refers to.
    pub fn list_required_columns(&self) -> Vec<String> {
        let mut names = self.names().unwrap_or_default();
        names.extend(self.options.filter.conditions().iter().flat_map(|it| it.columns()).cloned());
        names.extend_from_slice(&self.required_columns);
        names
    }

    /// For each of `names`, whether its strings stay JSON text. The filter and
    /// `ReadOptions::nulls` need them unescaped.
    pub(super) fn find_verbatim_slots(&self, names: &[String]) -> Vec<bool> {
        let mut verbatim: HashSet<_> = self.verbatim_columns.iter().map(String::as_str).collect();
        for name in self.options.filter.conditions().iter().flat_map(|it| it.columns()) {
            verbatim.remove(name.as_str());
        }
        verbatim.retain(|name| self.options.schema.find_type(name).is_none());
        names
            .iter()
            .map(|name| self.options.nulls.is_empty() && verbatim.contains(&**name))
            .collect()
    }

    /// `record_limit`, within the range that readers support.
    pub(super) fn max_record_len(&self) -> usize {
        self.record_limit.clamp(1, MAX_RECORD_LEN)
    }

    /// The names of the columns to read, unless that is all of them.
    pub(super) fn names(&self) -> Option<Vec<String>> {
        match self.shape {
            Shape::Line => None,
            Shape::Named(fields) => Some(fields.iter().map(|name| name.to_string()).collect()),
            Shape::Map | Shape::Any => Some([self.columns.as_deref()?, &self.numbers].concat()),
        }
    }

    /// How many of those names, at their end, are read as numbers.
    pub(super) fn number_count(&self) -> usize {
        let applies = matches!(self.shape, Shape::Map | Shape::Any) && self.columns.is_some();
        if applies { self.numbers.len() } else { 0 }
    }
}

/// The format of a file, which is also the default for a job's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    /// The format's name.
    pub format: String,
    /// The byte between fields, in a format that has one.
    pub delimiter: Option<u8>,
    /// Whether the file names its columns.
    pub header: bool,
}
