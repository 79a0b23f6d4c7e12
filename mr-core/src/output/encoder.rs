//! Encodes fields and rows in an output's [`Encoding`].
//!
//! Each field is followed by its separator, so the pieces of a row are joined by concatenation.
//! Closing the row overwrites the last separator:
//!
//! ```text
//!              fields                    the closed row
//! Delimited    a,  "b,c",                a,"b,c"\n
//! Lines        a\t  b,c\t                a\tb,c\n
//! Json         "x":"a",  "y":"b,c",      {"x":"a","y":"b,c"}\n
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::byte_search::{contains_any, needs_json_escaping};
use super::csv_quoting::{
    HeaderLines, append_quoted, get_special_bytes, is_distinctive_header, terminate_row,
};
use super::format::OutputFormat;
use super::packed::{pack, pack_integer};
use super::unquoted_field::UnquotedFieldWriter;
use crate::number::format::push_integer;
#[cfg(feature = "parquet")]
use crate::row::arrow::binary::{BinaryType, BinaryTypes};
use crate::row::json::copier::close_object;
use crate::{Buffer, Column, Error, Field, Kind, Result, Row};

pub(super) const NOT_UTF8: &str = "bytes that are not UTF-8, which JSON cannot represent";

/// How the fields of a row are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// CSV with this delimiter, quoted where necessary.
    Delimited(u8),
    /// Joined by tabs and never quoted. A line break in a field is an error.
    Lines,
    /// A JSON object on each line.
    Json,
    /// Each field is prefixed with its kind and length; [`Fields`](super::Fields) decodes them.
    Packed,
}

/// Encodes pieces of rows for [`Output::write_encoded`](crate::Output::write_encoded). A join or
/// a sort shuffles such pieces, so that its reducers only copy.
#[derive(Clone, Debug)]
pub struct Encoder {
    encoding: Encoding,
    pub(super) unquoted: Option<UnquotedFieldWriter>,
    /// `"name":` for each column.
    json_keys: Arc<[String]>,
    /// Set for CSV, if a reader would skip a row that equals the header.
    header_lines: Option<Arc<HeaderLines>>,
    /// Set for a table that is written as lines. A reader would drop a CR that ends this column.
    last_line_column: Option<usize>,
    is_columnar: bool,
    /// Set for an output that takes binary fields.
    #[cfg(feature = "parquet")]
    binary_types: Option<BinaryTypes>,
}

impl Encoder {
    /// Creates an encoder for a table. Further columns are named by their number, from 1.
    pub fn new(encoding: Encoding, columns: &[Column]) -> Self {
        let names: Vec<&str> = columns.iter().map(|column| &*column.name).collect();
        let json_keys = names.iter().map(|&name| format!("{}:", serde_json::Value::from(name)));
        let header_lines = match encoding {
            Encoding::Delimited(delimiter) if is_distinctive_header(&names) => {
                Some(Arc::new(HeaderLines::new(&names, delimiter)))
            }
            _ => None,
        };
        let header_len = header_lines.as_ref().map_or(0, |lines| lines.plain_row.len());
        // A job that copies lines keeps their CRLF.
        let is_table = !matches!(names[..], [] | ["1" | "line"]);
        let last_line_column = (encoding == Encoding::Lines && is_table).then(|| names.len() - 1);
        let unquoted = UnquotedFieldWriter::new(encoding, header_len, last_line_column.is_some());
        Self {
            encoding,
            unquoted,
            json_keys: json_keys.collect(),
            header_lines,
            last_line_column,
            is_columnar: false,
            #[cfg(feature = "parquet")]
            binary_types: None,
        }
    }

    /// Lets the encoder write binary fields, if `format` takes those, once it has columns.
    pub(super) fn with_format(self, format: &dyn OutputFormat) -> Self {
        Self {
            is_columnar: cfg!(feature = "parquet") && format.is_columnar(),
            #[cfg(feature = "parquet")]
            binary_types: format.takes_binary_fields().then(BinaryTypes::default),
            ..self
        }
    }

    /// Returns an encoder of other `columns` for the same format.
    pub(super) fn with_columns(&self, columns: &[Column]) -> Self {
        Self {
            is_columnar: self.is_columnar,
            #[cfg(feature = "parquet")]
            binary_types: (self.binary_types.is_some())
                .then(|| columns.iter().map(BinaryType::from_column).collect()),
            ..Self::new(self.encoding, columns)
        }
    }

    /// Whether `column` takes values of `data_type` as binary integers.
    #[cfg(feature = "parquet")]
    #[inline]
    pub(super) fn has_binary_words(&self, column: usize, data_type: crate::Type) -> bool {
        let binary_type = self.binary_types.as_ref().and_then(|types| types.get(column));
        matches!(binary_type, Some(BinaryType::Integer(it)) if *it == data_type)
    }

    /// Whether the output types its columns, and takes whole batches.
    pub(super) fn is_columnar(&self) -> bool {
        self.is_columnar
    }

    /// Returns the CSV header line for `columns`, which must not be empty.
    #[doc(hidden)]
    pub fn encode_header(columns: &[Column], delimiter: u8) -> Buffer {
        let names: Vec<&str> = columns.iter().map(|column| &*column.name).collect();
        HeaderLines::new(&names, delimiter).header
    }

    /// Returns the encoding that it writes.
    #[inline]
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// Appends a piece: `fields` as the output's columns from `first_column` on. A failure
    /// appends nothing.
    #[inline]
    pub fn encode<'a>(
        &self,
        fields: impl IntoIterator<Item = Field<'a>>,
        first_column: usize,
        out: &mut Buffer,
    ) -> Result {
        let start = out.len();
        for (column, field) in (first_column..).zip(fields) {
            self.append_field(field, column, out).inspect_err(|_| out.truncate(start))?;
        }
        Ok(())
    }

    /// Like [`encode`](Self::encode) for some `columns` of `row`. If the input encodes them as the
    /// output does, they are copied verbatim.
    #[inline(always)]
    pub fn encode_row(
        &self,
        row: Row<'_>,
        columns: Range<usize>,
        first_column: usize,
        out: &mut Buffer,
    ) -> Result {
        if let Encoding::Delimited(delimiter) = self.encoding
            && let Some((source, len)) = row.locate_verbatim(columns.clone(), delimiter)
        {
            out.append_prefix(source, len);
            out.push(delimiter);
            return Ok(());
        }
        #[cfg(feature = "parquet")]
        if row.has_arrow_columns() {
            return self.encode_arrow_row(row, columns, first_column, out);
        }
        // Borrowing the row would move it out of registers, on the fast path too.
        self.encode(columns.map(move |column| row.field(column)), first_column, out)
    }

    #[cfg(feature = "parquet")]
    #[inline(never)]
    fn encode_arrow_row(
        &self,
        row: Row<'_>,
        columns: Range<usize>,
        first_column: usize,
        out: &mut Buffer,
    ) -> Result {
        if let Some(types) = &self.binary_types {
            return row.encode_binary(columns, (types, first_column), out);
        }
        let start = out.len();
        for (column, slot) in (first_column..).zip(columns) {
            match &self.unquoted {
                Some(unquoted) if row.try_format_digits(slot, out) => out.push(unquoted.separator),
                _ => self
                    .append_field(row.get_arrow_field(slot), column, out)
                    .inspect_err(|_| out.truncate(start))?,
            }
        }
        Ok(())
    }

    /// Appends a whole row.
    #[inline]
    pub fn encode_whole<'a>(
        &self,
        fields: impl IntoIterator<Item = Field<'a>>,
        out: &mut Buffer,
    ) -> Result {
        let start = out.len();
        self.open_row(out);
        self.encode(fields, 0, out)?;
        self.close_row(start, out)
    }

    #[inline(always)]
    pub(super) fn open_row(&self, out: &mut Buffer) {
        if self.encoding == Encoding::Json {
            out.push(b'{');
        }
    }

    #[inline(always)]
    pub(super) fn append_field(&self, field: Field<'_>, column: usize, out: &mut Buffer) -> Result {
        if let Some(unquoted) = &self.unquoted
            && unquoted.try_append_text(field.bytes, out)
        {
            return Ok(());
        }
        self.append_general_field(field.kind, field.bytes, column, out)
    }

    /// The out-of-line path of `append_field`. A `Field` argument would be passed through memory.
    #[inline(never)]
    pub(super) fn append_general_field(
        &self,
        kind: Kind,
        bytes: &[u8],
        column: usize,
        out: &mut Buffer,
    ) -> Result {
        let field = Field { kind, bytes };
        let separator = match self.encoding {
            Encoding::Delimited(delimiter) => {
                if contains_any(field.bytes, get_special_bytes(delimiter)) {
                    append_quoted(field.bytes, delimiter, out);
                    return Ok(());
                }
                delimiter
            }
            Encoding::Lines if contains_any(field.bytes, *b"\n") => {
                let cause = "a line break, which would read back as two lines; write csv or jsonl";
                return Err(self.create_unencodable_field_error(column, cause));
            }
            Encoding::Lines if self.last_line_column == Some(column) && bytes.ends_with(b"\r") => {
                let cause = "a final CR, which would read back as a line end; write csv or jsonl";
                return Err(self.create_unencodable_field_error(column, cause));
            }
            Encoding::Lines => b'\t',
            Encoding::Json => return self.append_json_field(field, column, out),
            Encoding::Packed => {
                pack(field, out);
                return Ok(());
            }
        };
        out.append(field.bytes);
        out.push(separator);
        Ok(())
    }

    /// Appends an integer, whose digits need no search for special bytes.
    #[inline]
    pub(super) fn append_integer(
        &self,
        negative: bool,
        magnitude: u64,
        column: usize,
        out: &mut Buffer,
    ) {
        if let Some(unquoted) = &self.unquoted {
            return unquoted.append_integer(negative, magnitude, out);
        }
        match self.encoding {
            Encoding::Packed => pack_integer(negative, magnitude, out),
            Encoding::Delimited(delimiter) => {
                out.push(b'"');
                push_integer(negative, magnitude, out);
                out.append(&[b'"', delimiter]);
            }
            Encoding::Json | Encoding::Lines => {
                self.append_json_key(column, out);
                push_integer(negative, magnitude, out);
                out.push(b',');
            }
        }
    }

    /// Ends the row that was opened at `start`.
    #[inline(always)]
    pub(super) fn close_row(&self, start: usize, out: &mut Buffer) -> Result {
        if let Some(unquoted) = &self.unquoted
            && unquoted.try_close_row(start, out)
        {
            return Ok(());
        }
        self.close_general_row(start, out)
    }

    #[inline(never)]
    fn close_general_row(&self, start: usize, out: &mut Buffer) -> Result {
        let len = out.len() - start;
        // A piece from a `JsonCopier` may have none of the columns.
        if len <= usize::from(self.encoding == Encoding::Json && self.json_keys.is_empty()) {
            return Err(Error::new("cannot write a row without fields"));
        }
        let last = out.len() - 1;
        match self.encoding {
            Encoding::Delimited(delimiter) => {
                terminate_row(start, delimiter, out);
                if let Some(lines) = &self.header_lines
                    && out[start..] == *lines.plain_row
                {
                    out.truncate(start);
                    out.append(&lines.data_row);
                }
            }
            Encoding::Lines => out[last] = b'\n',
            Encoding::Json => {
                close_object(start, out);
                out.push(b'\n');
            }
            Encoding::Packed => {}
        }
        Ok(())
    }

    #[inline]
    fn append_json_key(&self, column: usize, out: &mut Buffer) {
        match self.json_keys.get(column) {
            Some(key) => out.append(key.as_bytes()),
            None => {
                out.push(b'"');
                push_integer(false, column as u64 + 1, out);
                out.append(b"\":");
            }
        }
    }

    fn append_json_field(&self, field: Field<'_>, column: usize, out: &mut Buffer) -> Result {
        self.append_json_key(column, out);
        append_json_value(field, out)
            .ok_or_else(|| self.create_unencodable_field_error(column, NOT_UTF8))?;
        out.push(b',');
        Ok(())
    }

    #[cold]
    fn create_unencodable_field_error(&self, column: usize, cause: &str) -> Error {
        let number = (column + 1).to_string();
        let name = self.json_keys.get(column).map_or(&*number, |key| key.trim_end_matches(':'));
        create_unencodable_error(name, cause)
    }
}

#[cold]
pub(super) fn create_unencodable_error(column_name: &str, cause: &str) -> Error {
    Error::new(format_args!("output column {column_name} contains {cause}"))
}

/// Appends a field as a JSON value. Returns `None` if it is not UTF-8.
#[inline]
pub(super) fn append_json_value(Field { kind, bytes }: Field<'_>, out: &mut Buffer) -> Option<()> {
    match kind {
        Kind::Null => out.append(b"null"),
        // JSON has no number for NaN and the infinities, so these are written as strings.
        Kind::Number if bytes.last().is_some_and(u8::is_ascii_digit) => out.append(bytes),
        Kind::Bool => out.append(bytes),
        Kind::Json if simdutf8::basic::from_utf8(bytes).is_err() => return None,
        // A line break in JSON can only be white space.
        Kind::Json if contains_any(bytes, *b"\n\r") => {
            bytes.split(|byte| matches!(byte, b'\n' | b'\r')).for_each(|run| out.append(run));
        }
        Kind::Json => out.append(bytes),
        _ if needs_json_escaping(bytes) => {
            serde_json::to_writer(out, simdutf8::basic::from_utf8(bytes).ok()?).ok()?;
        }
        _ => {
            out.push(b'"');
            out.append(bytes);
            out.push(b'"');
        }
    }
    Some(())
}
