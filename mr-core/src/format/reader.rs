//! The two traits that make an input format.

use super::request::ReadOptions;
use super::scan::projection::Projection;
use super::source::Source;
use super::split::{Crossing, Cut, Split};
use crate::{Batch, Column, Counters, Error, InputPosition, Result};

/// A kind of input file, for `Input::add_format`. The engine does what all kinds share:
/// decompression, matching names, `ReadOptions::nulls`, `ReadOptions::filter`, directory columns,
/// and naming the file in errors.
///
/// ```
/// # use mr_core::format::*;
/// # use mr_core::{Batch, Column, Field, Result, Shape};
/// /// Records of three letters each, with nothing between them.
/// #[derive(Default)]
/// struct Codes {
///     slots: Vec<usize>,
///     next: u64,
/// }
///
/// impl InputFormat for Codes {
///     fn name(&self) -> &str {
///         "codes"
///     }
///     fn open(&self, _: &mut Source, _: &Query) -> Result<Box<dyn Reader>> {
///         Ok(Box::new(Codes::default()))
///     }
/// }
///
/// impl Reader for Codes {
///     fn columns(&mut self, _: &mut Source) -> Result<Vec<Column>> {
///         Ok(vec!["code".into()])
///     }
///     fn project(&mut self, projection: &Projection) -> Result {
///         self.slots = projection.slots().map(|(slot, _column)| slot).collect();
///         Ok(())
///     }
///     fn select(&mut self, _: &mut Source, _whole_file: Split) -> Result {
///         self.next = 0;
///         Ok(())
///     }
///     fn read(&mut self, source: &mut Source, batch: &mut Batch) -> Result<bool> {
///         for code in source.bytes_at(self.next, 3 * batch.room())?.chunks(3) {
///             let row = batch.add_row(self.next);
///             self.slots.iter().for_each(|&slot| batch.set(row, slot, Field::text(code)));
///             self.next += 3;
///         }
///         Ok(!batch.is_empty())
///     }
/// }
/// # let contents = MemoryFile::new("OSLLHR");
/// # let file = contents.describe("airports.codes");
/// # let mut formats = Formats::default();
/// # formats.add(Codes::default());
/// # let mut scan = Scan::open(&contents, &formats, &file, &Request::new(Shape::Any))?;
/// # let mut batch = Batch::default();
/// # scan.select(Split { start: 0, end: 6, exact: true })?;
/// # scan.read(&mut batch)?;
/// # assert_eq!(batch.row(1).get("code"), Some(Field::text(b"LHR")));
/// # Ok::<(), mr_core::Error>(())
/// ```
pub trait InputFormat: Send + Sync + 'static {
    /// The name that `ReadOptions::format` takes.
    fn name(&self) -> &str;

    /// Whether files with this extension, given in lower case and without its dot, are of this format.
    fn has_extension(&self, extension: &str) -> bool {
        extension == self.name()
    }

    /// The bytes that all such files start with, if any. They identify the format of a pipe.
    fn magic(&self) -> Option<&[u8]> {
        None
    }

    /// Whether the files are lines of text. Those are transcoded to UTF-8, and a job that takes
    /// lines reads them as such.
    fn is_text(&self) -> bool {
        false
    }

    /// Whether records have columns of their own, as opposed to being plain lines.
    fn is_table(&self) -> bool {
        true
    }

    /// Whether the format distinguishes numbers from text, as JSON and Parquet do and CSV does not.
    fn is_typed(&self) -> bool {
        self.is_table()
    }

    /// Reads the head of a file. Every task does so, so keep it cheap.
    fn open(&self, source: &mut Source, query: &Query) -> Result<Box<dyn Reader>>;

    /// The delimiter to try first, if this is the built-in CSV or TSV format.
    #[doc(hidden)]
    fn default_delimiter(&self) -> Option<u8> {
        None
    }
}

/// The parameters with which a format opens a file.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// The user's options.
    pub options: &'a ReadOptions,
    /// The columns that the job names and no directory supplies.
    pub needed: &'a [String],
    /// The maximum length of a record, in bytes.
    pub record_limit: usize,
}

/// One open file. It receives one projection, and then reads any number of splits.
pub trait Reader: Send {
    /// All of the file's columns. A file without columns has no rows.
    fn columns(&mut self, source: &mut Source) -> Result<Vec<Column>>;

    /// Selects the columns to put in each row.
    fn project(&mut self, projection: &Projection) -> Result;

    /// Seeks to the first record that starts in `split`. Under [`Cut::Whole`] that is `0..u64::MAX`.
    fn select(&mut self, source: &mut Source, split: Split) -> Result;

    /// Adds the next records to an empty batch. Returns `false`, adding none, at the split's end.
    fn read(&mut self, source: &mut Source, batch: &mut Batch) -> Result<bool>;

    /// Where the file may be cut, provided that it is not compressed.
    fn cut(&self) -> Cut {
        Cut::Whole
    }

    /// Formats a row's offset for error messages. Only the default [`locate`](Self::locate) calls it.
    #[doc(alias = "format_position")]
    fn place(&mut self, _source: &mut Source, offset: u64) -> Result<String> {
        Ok(format!("byte {offset}"))
    }

    /// Returns the position of the row at `offset`, with its line or row number if there is one.
    fn locate(&mut self, source: &mut Source, offset: u64) -> Result<InputPosition> {
        let description = Some(self.place(source, offset)?);
        Ok(InputPosition { description, ..InputPosition::from_offset(offset) })
    }

    /// Adds the counts of skipped records, under names that begin with `input.`.
    fn finish(&mut self, _counters: &mut Counters) {}

    /// Estimates the memory of the reader in bytes, excluding the batch.
    fn memory(&self) -> usize {
        0
    }

    /// The byte between fields, in a format that has one.
    fn delimiter(&self) -> Option<u8> {
        None
    }

    /// Whether the file names its columns.
    fn has_header(&self) -> bool {
        true
    }

    /// Whether each record is a JSON object with keys of its own. The reader then goes by
    /// [`Projection::names`], and is asked for its columns only if the job wants them all.
    #[doc(hidden)]
    fn is_keyed(&self) -> bool {
        false
    }

    /// The column that a job gets if it takes single values, where the file has several.
    #[doc(hidden)]
    fn get_scalar_column(&self) -> Option<usize> {
        None
    }

    /// See [`Scan::list_keys`](crate::format::scan::Scan::list_keys).
    #[doc(hidden)]
    fn list_keys(&mut self, source: &mut Source, _split: Split) -> Result<Vec<Column>> {
        self.columns(source)
    }

    /// See [`Scan::edges`](crate::format::scan::Scan::edges). `None` stands for the split's own.
    #[doc(hidden)]
    fn edges(&self) -> Option<(u64, u64)> {
        None
    }

    /// See [`Scan::crossing`](crate::format::scan::Scan::crossing).
    #[doc(hidden)]
    fn crossing(&mut self, _source: &mut Source, _split: Split) -> Result<Crossing> {
        Err(Error::new("this format has no quotes to scan for"))
    }
}

/// Adds to a counter that a report should show only if something was skipped.
pub(super) fn count_skipped(counters: &mut Counters, name: &str, amount: u64) {
    if amount > 0 {
        counters.add(name, amount);
    }
}
