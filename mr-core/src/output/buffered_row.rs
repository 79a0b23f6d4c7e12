//! Buffers the fields of a row, to infer columns from them or to reorder them by name.

use std::collections::HashMap;
use std::fmt::NumBuffer;
use std::ops::Range;

use serde::Serialize;

use super::field_sink::{FieldSink, RowSerializeError};
use super::layout::{create_field_count_error, join_column_names};
use super::serializer::serialize_row;
use crate::{Column, Error, Field, Kind, Result, Type};

/// Maximum number of columns for which a linear search per field replaces sorting the row.
const MAX_SEARCHED_COLUMNS: usize = 64;

/// The names and values of one row. Their bytes are stored in `text`.
#[derive(Default)]
pub struct BufferedRow {
    text: Vec<u8>,
    fields: Vec<BufferedField>,
    next_name: Option<Range<usize>>,
    is_from_map: bool,
    /// Whether the row is for a columnar output.
    pub is_columnar: bool,
    scratch: Vec<u8>,
}

struct BufferedField {
    name: Option<Range<usize>>,
    value: Range<usize>,
    kind: Kind,
    data_type: Type,
}

impl BufferedRow {
    /// Replaces the contents with the fields of `row`.
    pub fn fill<T: Serialize + ?Sized>(&mut self, row: &T) -> Result {
        self.text.clear();
        self.fields.clear();
        (self.next_name, self.is_from_map) = (None, false);
        serialize_row(row, self).map_err(Error::new)
    }

    /// Whether any field has a name.
    pub fn has_names(&self) -> bool {
        self.fields.iter().any(|buffered| buffered.name.is_some())
    }

    /// Whether the row is an empty map, or has fields that all have names.
    pub fn has_all_names(&self) -> bool {
        (self.is_from_map || self.has_names()) && self.fields.iter().all(|it| it.name.is_some())
    }

    /// Whether the fields are the entries of a map.
    pub fn is_from_map(&self) -> bool {
        self.is_from_map
    }

    /// Whether the fields are `columns`, in order.
    pub fn has_columns(&self, columns: &[Column]) -> bool {
        self.fields.len() == columns.len() && self.has_column_order(columns)
    }

    /// Iterates over the names of the fields that have one.
    pub fn iterate_names(&self) -> impl Iterator<Item = &[u8]> {
        self.fields.iter().filter_map(|buffered| self.get_name(buffered))
    }

    /// Returns a column for each field. A field without a name gets its number.
    pub fn infer_columns(&self) -> Vec<Column> {
        let column = |(index, buffered): (usize, &BufferedField)| {
            let name = self.get_name(buffered).map(String::from_utf8_lossy);
            // The values of a map may change their type from row to row.
            let data_type = if self.is_from_map { Type::Any } else { buffered.data_type };
            Column::new(name.unwrap_or_else(|| (index + 1).to_string().into()), data_type)
        };
        self.fields.iter().enumerate().map(column).collect()
    }

    /// Iterates over the fields.
    pub fn iterate_fields(&self) -> impl Iterator<Item = Field<'_>> {
        let field = |buffered: &BufferedField| Field {
            kind: buffered.kind,
            bytes: &self.text[buffered.value.clone()],
        };
        self.fields.iter().map(field)
    }

    /// Moves each named field to its column. Returns whether such a row needs no buffering.
    pub fn reorder_fields(&mut self, columns: &[Column]) -> Result<bool> {
        if self.fields.len() != columns.len() {
            return Err(create_field_count_error(self.fields.len(), columns));
        }
        let mut is_in_order = !self.is_from_map;
        if columns.len() > MAX_SEARCHED_COLUMNS && !self.has_column_order(columns) {
            self.sort_by_column(columns);
            is_in_order = false;
        }
        for (index, column) in columns.iter().enumerate() {
            let Some(name) = self.get_name(&self.fields[index]) else { continue };
            let expected_name = column.name.as_bytes();
            if name != expected_name {
                let found = self.fields[index..]
                    .iter()
                    .position(|it| self.get_name(it) == Some(expected_name));
                let Some(distance) = found else {
                    return Err(Error::new(format_args!(
                        "a row has no field {:?}; the output's columns are {}",
                        column.name,
                        join_column_names(columns)
                    )));
                };
                self.fields.swap(index, index + distance);
                is_in_order = false;
            }
        }
        Ok(is_in_order)
    }

    fn has_column_order(&self, columns: &[Column]) -> bool {
        let mut pairs = self.fields.iter().zip(columns);
        pairs.all(|(field, column)| {
            self.get_name(field).is_none_or(|it| it == column.name.as_bytes())
        })
    }

    /// Sorts the fields by the index of their column. A field without one keeps its own index.
    fn sort_by_column(&mut self, columns: &[Column]) {
        let indices: HashMap<_, _> = columns.iter().map(|it| it.name.as_bytes()).zip(0..).collect();
        let mut keyed: Vec<_> = self.fields.drain(..).enumerate().collect();
        for (index, field) in &mut keyed {
            let column_index = self.get_name(field).and_then(|name| indices.get(name));
            *index = column_index.copied().unwrap_or(*index);
        }
        keyed.sort_by_key(|(index, _)| *index);
        self.fields.extend(keyed.into_iter().map(|(_, field)| field));
    }

    fn get_name(&self, buffered: &BufferedField) -> Option<&[u8]> {
        buffered.name.clone().map(|name| &self.text[name])
    }

    fn store_bytes(&mut self, bytes: &[u8]) -> Range<usize> {
        self.text.extend_from_slice(bytes);
        self.text.len() - bytes.len()..self.text.len()
    }
}

impl FieldSink for BufferedRow {
    fn set_next_name(&mut self, name: &'static str) -> Result<(), RowSerializeError> {
        self.next_name = Some(self.store_bytes(name.as_bytes()));
        Ok(())
    }

    fn add_field(&mut self, field: Field<'_>, data_type: Type) {
        let (name, value) = (self.next_name.take(), self.store_bytes(field.bytes));
        self.fields.push(BufferedField { name, value, kind: field.kind, data_type });
    }

    fn add_integer(&mut self, negative: bool, magnitude: u64, data_type: Type) {
        let (mut digits, sign) = (NumBuffer::new(), if negative { -1 } else { 1 });
        let bytes = (sign * i128::from(magnitude)).format_into(&mut digits).as_bytes();
        self.add_field(Field { kind: Kind::Number, bytes }, data_type);
    }

    fn get_scratch(&mut self) -> &mut Vec<u8> {
        &mut self.scratch
    }

    fn is_columnar(&self) -> bool {
        self.is_columnar
    }

    fn open_map(&mut self) -> Result<(), RowSerializeError> {
        self.is_from_map = true;
        Ok(())
    }

    fn use_last_field_as_name(&mut self) -> Result<(), RowSerializeError> {
        self.next_name = self.fields.pop().map(|buffered| buffered.value);
        match self.next_name.clone().map(|name| str::from_utf8(&self.text[name])) {
            Some(Ok(_)) => Ok(()),
            _ => Err(RowSerializeError::Failed(Error::new("a column's name is not UTF-8"))),
        }
    }

    fn sort_by_name(&mut self) {
        self.fields
            .sort_unstable_by_key(|buffered| buffered.name.clone().map(|name| &self.text[name]));
    }
}
