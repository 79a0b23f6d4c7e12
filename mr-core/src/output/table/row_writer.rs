//! Writes one row of an output, field by field.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::ops::Range;

use super::{Output, build_columns};
use crate::output::encoder::Encoder;
use crate::output::field_sink::{FieldSink, RowSerializeError};
use crate::{Column, Error, Field, Kind, Result, Row, Type, ValueRef};

/// Writes one row, field by field. Nothing is written unless [`end`](Self::end) succeeds.
#[must_use = "a row is written by `end`"]
pub struct RowWriter<'a> {
    out: &'a mut Output,
    column: usize,
    first_error: Option<Error>,
    /// Whether `out.copied_columns` describes this row, and not an abandoned one.
    has_copied_names: bool,
}

impl<'a> RowWriter<'a> {
    #[inline(always)]
    pub(super) fn new(out: &'a mut Output) -> Self {
        out.open_row();
        Self { out, column: 0, first_error: None, has_copied_names: false }
    }

    /// Adds a field.
    #[inline(always)]
    pub fn field(&mut self, field: Field<'_>) -> &mut Self {
        if let Some(unquoted) = &self.out.unquoted
            && unquoted.try_append_text(field.bytes, &mut self.out.buffer.bytes)
        {
            return self.advance(1, Ok(()));
        }
        let result = self.out.add_general_field(field.kind, field.bytes, self.column);
        self.advance(1, result)
    }

    /// Adds several fields.
    #[inline]
    pub fn fields<'f>(&mut self, fields: impl IntoIterator<Item = Field<'f>>) -> &mut Self {
        fields.into_iter().fold(self, Self::field)
    }

    /// Adds some columns of a row. If the input encodes them as the output does, they are
    /// copied verbatim.
    ///
    /// Unless the job declares its columns, they keep their names and types. A name that the row
    /// already has is replaced by the column's number.
    #[inline(always)]
    pub fn copy(&mut self, row: Row<'_>, columns: Range<usize>) -> &mut Self {
        if self.out.has_general_copy {
            return self.copy_general(row, columns);
        }
        let count = columns.len();
        let result =
            self.out.encoder.encode_row(row, columns, self.column, &mut self.out.buffer.bytes);
        self.advance(count, result)
    }

    /// Adds text, which need not be UTF-8.
    #[inline(always)]
    pub fn text(&mut self, text: &[u8]) -> &mut Self {
        self.field(Field::text(text))
    }

    /// Adds a NULL.
    #[inline]
    pub fn null(&mut self) -> &mut Self {
        self.field(Field::NULL)
    }

    /// Adds a signed integer.
    #[inline(always)]
    pub fn int(&mut self, value: i64) -> &mut Self {
        self.append_integer(value < 0, value.unsigned_abs())
    }

    /// Adds an unsigned integer.
    #[inline(always)]
    pub fn uint(&mut self, value: u64) -> &mut Self {
        self.append_integer(false, value)
    }

    /// Adds a float, in the fewest digits that read back as it.
    #[inline]
    pub fn float(&mut self, value: f64) -> &mut Self {
        self.number(zmij::Buffer::new().format(value).as_bytes())
    }

    /// Adds a typed value. It stays binary if the output stores its column as that type.
    #[inline]
    pub fn value(&mut self, value: ValueRef<'_>) -> &mut Self {
        #[cfg(feature = "parquet")]
        if let Some(&Column { data_type, .. }) = self.out.columns.get(self.column)
            && value.to_word(data_type).is_some_and(|word| self.try_add_word(word, data_type))
        {
            return self;
        }
        if let ValueRef::Int(integer) = value { self.int(integer) } else { self.append_text(value) }
    }

    #[inline(never)]
    fn append_text(&mut self, value: ValueRef<'_>) -> &mut Self {
        let mut text = self.out.text_scratch.take().unwrap_or_default();
        text.clear();
        let kind = value.format(&mut text);
        self.field(Field { kind, bytes: &text });
        self.out.text_scratch = Some(text);
        self
    }

    /// Adds a number that is already formatted as [`Kind::Number`] requires.
    #[inline(always)]
    pub fn number(&mut self, bytes: &[u8]) -> &mut Self {
        self.field(Field { kind: Kind::Number, bytes })
    }

    /// Writes the row, or returns the error of its first field that failed.
    #[inline(always)]
    pub fn end(&mut self) -> Result {
        let result = self.close_row();
        self.column = 0;
        self.has_copied_names = false;
        self.out.open_row();
        result
    }

    #[inline(always)]
    fn close_row(&mut self) -> Result {
        if let Some(error) = self.first_error.take() {
            return Err(error);
        }
        if self.column != self.out.columns.len() {
            self.out.infer_columns(self.column, self.has_copied_names)?;
        }
        if let Some(unquoted) = &self.out.unquoted
            && unquoted.try_close_row(self.out.buffer.end(), &mut self.out.buffer.bytes)
        {
            return self.out.commit_row();
        }
        self.out.close_general_row()
    }

    /// Whether the row lacks some of the columns in an output that allows differing keys.
    pub(super) fn has_other_keys(&self) -> bool {
        self.out.has_free_keys && self.column != self.out.columns.len()
    }

    /// In an output that allows differing keys, discards the columns unless they start with
    /// `source_columns`, so that this row names them again.
    fn discard_other_columns(&mut self, source_columns: &[Column]) {
        let out = &mut *self.out;
        let has_same_names = out.first_copy_len == source_columns.len()
            && out.columns.iter().zip(source_columns).all(|(own, source)| own.name == source.name);
        if !has_same_names {
            out.set_columns(Vec::new(), true, true);
            (out.expects_column_order, out.first_copy_len) = (false, source_columns.len());
        }
    }

    /// Copies fields to an output that is partitioned, or takes its column names from the first row.
    #[inline(never)]
    fn copy_general(&mut self, row: Row<'_>, columns: Range<usize>) -> &mut Self {
        if !self.out.copies_names {
            let result = self.out.copy_fields(row, columns.clone(), self.column);
            return self.advance(columns.len(), result);
        }
        let (first_index, source_columns) = (self.column, &row.columns()[columns.clone()]);
        if first_index == 0 && self.out.has_free_keys && self.out.partitioning.is_none() {
            self.discard_other_columns(source_columns);
        }
        let result = if self.out.columns.is_empty() {
            self.record_names(source_columns);
            let output_columns =
                build_columns(first_index + columns.len(), &self.out.copied_columns);
            let encoder = Encoder::new(self.out.encoder.encoding(), &output_columns);
            encoder.encode_row(row, columns, first_index, &mut self.out.buffer.bytes)
        } else {
            self.check_order(source_columns)
                .and_then(|()| self.out.copy_fields(row, columns, first_index))
        };
        self.advance(source_columns.len(), result)
    }

    #[cold]
    fn record_names(&mut self, source_columns: &[Column]) {
        if !std::mem::replace(&mut self.has_copied_names, true) {
            self.out.copied_columns.clear();
        }
        let mut names: HashSet<_> =
            self.out.copied_columns.iter().map(|(_, column)| column.name.clone()).collect();
        for (index, column) in (self.column..).zip(source_columns) {
            // An input without a header has numbers for names.
            if column.name.parse::<usize>().is_err() && names.insert(column.name.clone()) {
                self.out.copied_columns.push((index, column.clone()));
            }
        }
    }

    /// Fails if a field would be written under the name of another column that is being copied,
    /// as when two input files have their columns in different orders.
    fn check_order(&self, source_columns: &[Column]) -> Result {
        let output_columns = self.out.columns.get(self.column..).unwrap_or_default();
        let source_names =
            LazyCell::new(|| HashSet::<_>::from_iter(source_columns.iter().map(|it| &it.name)));
        for (source, output) in source_columns.iter().zip(output_columns) {
            if source.name != output.name
                && output.name.parse::<usize>().is_err()
                && source_names.contains(&output.name)
            {
                return Err(Error::new(format_args!(
                    "cannot copy column {:?} to output column {:?}: the inputs have different \
                     column orders; select the columns with `Input::columns`",
                    source.name, output.name
                )));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn append_integer(&mut self, negative: bool, magnitude: u64) -> &mut Self {
        let Some(unquoted) = &self.out.unquoted else {
            let result = self.out.add_general_integer(negative, magnitude, self.column);
            return self.advance(1, result);
        };
        unquoted.append_integer(negative, magnitude, &mut self.out.buffer.bytes);
        self.advance(1, Ok(()))
    }

    /// Advances past `field_count` fields, and records the first error.
    #[inline]
    fn advance(&mut self, field_count: usize, result: Result) -> &mut Self {
        if let Err(error) = result {
            self.first_error.get_or_insert(error);
        }
        self.column += field_count;
        self
    }
}

impl FieldSink for RowWriter<'_> {
    #[inline]
    fn set_next_name(&mut self, name: &'static str) -> Result<(), RowSerializeError> {
        let verified = self
            .out
            .verified_names
            .get_mut(self.column)
            .ok_or(RowSerializeError::NotInColumnOrder)?;
        if !std::ptr::eq(*verified, name) {
            if self.out.columns[self.column].name != name {
                return Err(RowSerializeError::NotInColumnOrder);
            }
            *verified = name;
        }
        Ok(())
    }

    #[inline(always)]
    fn add_field(&mut self, field: Field<'_>, _: Type) {
        self.field(field);
    }

    #[inline(always)]
    fn add_integer(&mut self, negative: bool, magnitude: u64, _: Type) {
        self.append_integer(negative, magnitude);
    }

    #[inline]
    fn get_scratch(&mut self) -> &mut Vec<u8> {
        &mut self.out.value_scratch
    }

    #[cfg(feature = "parquet")]
    #[inline(always)]
    fn try_add_word(&mut self, word: i64, data_type: Type) -> bool {
        let is_added = self.out.try_add_word(word, self.column, data_type);
        self.column += usize::from(is_added);
        is_added
    }

    fn is_columnar(&self) -> bool {
        self.out.encoder.is_columnar()
    }
}
