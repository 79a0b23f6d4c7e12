//! The receiver of a serde value's fields.

use std::fmt::{self, Display};

use serde::ser;

use crate::{Error, Field, Type};

/// Receives the fields of a row from left to right.
pub trait FieldSink {
    /// Sets the name of the next field.
    fn set_next_name(&mut self, name: &'static str) -> Result<(), RowSerializeError>;
    /// Adds a field whose Rust type corresponds to `data_type`.
    fn add_field(&mut self, field: Field<'_>, data_type: Type);
    /// Adds an integer field.
    fn add_integer(&mut self, negative: bool, magnitude: u64, data_type: Type);
    /// Returns scratch space for the text of a value.
    fn get_scratch(&mut self) -> &mut Vec<u8>;

    /// Adds a number as the word that a column of `data_type` stores, if the next column has that
    /// type and takes binary fields. Returns whether it did.
    #[inline(always)]
    fn try_add_word(&mut self, _word: i64, _data_type: Type) -> bool {
        false
    }

    /// Whether the output parses nested values into typed columns.
    fn is_columnar(&self) -> bool {
        false
    }

    /// Signals that a map's entries follow. Only a `BufferedRow` accepts fields in any order.
    fn open_map(&mut self) -> Result<(), RowSerializeError> {
        Err(RowSerializeError::NotInColumnOrder)
    }

    /// Removes the last field, and makes its text the name of the next field.
    fn use_last_field_as_name(&mut self) -> Result<(), RowSerializeError> {
        Err(RowSerializeError::NotInColumnOrder)
    }

    /// Sorts the fields by name.
    fn sort_by_name(&mut self) {}
}

/// The reason that serialization of a row stopped.
#[derive(Debug)]
pub enum RowSerializeError {
    /// The value cannot be written.
    Failed(Error),
    /// The row must be collected in a `BufferedRow`.
    NotInColumnOrder,
    /// The value becomes one field of JSON.
    Nested,
}

impl Display for RowSerializeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => Display::fmt(error, f),
            other => fmt::Debug::fmt(other, f),
        }
    }
}

impl std::error::Error for RowSerializeError {}

impl ser::Error for RowSerializeError {
    fn custom<T: Display>(message: T) -> Self {
        Self::Failed(Error::new(message))
    }
}
