//! The traits of a file format that can be written.

use std::collections::HashSet;
use std::io::Write;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::encoder::Encoding;
use super::rows::Rows;
use crate::{Batch, Column, Error, Result};

/// A file format that jobs can write.
///
/// ```
/// use mr_core::Result;
/// use mr_core::output::{Fields, FileSpec, OutputFormat, Rows, Writer};
/// use std::io::Write;
///
/// /// Each field on a line of its own, and a blank line after each row.
/// struct Stanzas;
///
/// impl OutputFormat for Stanzas {
///     fn name(&self) -> &str {
///         "stanzas"
///     }
///
///     fn open(&self, _: &FileSpec, _: &mut dyn Write) -> Result<Box<dyn Writer>> {
///         Ok(Box::new(Stanzas))
///     }
/// }
///
/// impl Writer for Stanzas {
///     fn write(&mut self, rows: Rows, out: &mut dyn Write) -> Result<usize> {
///         for row in rows.iter() {
///             for field in Fields::new(row) {
///                 writeln!(out, "{}", field.bytes.escape_ascii())?;
///             }
///             writeln!(out)?;
///         }
///         Ok(rows.len())
///     }
/// }
/// ```
pub trait OutputFormat: Send + Sync {
    /// Returns the format's name.
    fn name(&self) -> &str;

    /// Returns the file extension, without a dot.
    fn extension(&self) -> &str {
        self.name()
    }

    /// Returns the encoding in which its writer receives rows.
    fn encoding(&self) -> Encoding {
        Encoding::Packed
    }

    /// Whether it compresses inside its files. If not, whole files are compressed for it.
    fn compresses(&self) -> bool {
        false
    }

    /// Whether the concatenation of its files is valid, so that it can go to standard output.
    fn is_concatenable(&self) -> bool {
        self.encoding() != Encoding::Packed
    }

    /// Whether its writer takes binary fields and whole batches.
    #[doc(hidden)]
    fn is_columnar(&self) -> bool {
        false
    }

    /// Whether its writer takes binary fields.
    #[doc(hidden)]
    fn takes_binary_fields(&self) -> bool {
        self.is_columnar()
    }

    /// Returns the maximum memory of one writer, in bytes.
    fn memory(&self) -> usize {
        0
    }

    /// Starts a file. `out` is buffered, and is passed again to each call of the writer.
    fn open(&self, spec: &FileSpec<'_>, out: &mut dyn Write) -> Result<Box<dyn Writer>>;
}

/// Writes one file.
pub trait Writer {
    /// Writes a prefix of `rows` and returns its row count. The remaining rows go to a new file,
    /// whose writer must accept at least one.
    fn write(&mut self, rows: Rows<'_>, out: &mut dyn Write) -> Result<usize>;

    /// Writes all rows of `batch` and returns true, or writes none and returns false.
    #[doc(hidden)]
    fn try_write_batch(&mut self, _batch: &Batch, _out: &mut dyn Write) -> Result<bool> {
        Ok(false)
    }

    /// Writes any buffered rows, so that the file's size can be measured.
    fn flush(&mut self, _out: &mut dyn Write) -> Result {
        Ok(())
    }

    /// Ends the file.
    fn finish(&mut self, _out: &mut dyn Write) -> Result {
        Ok(())
    }
}

/// The schema and options of one output file.
#[derive(Clone, Copy, Debug)]
pub struct FileSpec<'a> {
    /// The columns. Those without a name are numbered 1, 2, ...
    pub columns: &'a [Column],
    /// Whether a format whose header is optional should write it.
    pub header: bool,
    /// The encoding of the rows that the writer receives.
    pub encoding: Encoding,
    /// The requested compression; see [`OutputFormat::compresses`].
    pub compression: Option<Compression>,
}

impl FileSpec<'_> {
    /// Fails if two columns have the same name.
    pub(crate) fn require_distinct_names(&self) -> Result {
        let mut seen = HashSet::new();
        match self.columns.iter().find(|column| !seen.insert(&column.name)) {
            Some(Column { name, .. }) => Err(Error::new(format_args!(
                "two output columns are named {name:?}, but this format requires distinct names"
            ))),
            None => Ok(()),
        }
    }
}

/// A compression codec for output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    /// gzip, which most tools can read.
    Gzip,
    /// Zstandard, which is several times faster.
    Zstd,
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            "gzip" | "gz" => Ok(Self::Gzip),
            "zstd" | "zst" => Ok(Self::Zstd),
            _ => Err(Error::usage(format_args!("unknown compression {name:?}; use gzip or zstd"))),
        }
    }
}
