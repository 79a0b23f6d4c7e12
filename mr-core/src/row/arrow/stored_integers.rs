//! Whole-column access to the integers behind an [`ArrowColumn`], for vectorized loops.

use std::borrow::Cow;

use super::column::{ArrowColumn, ColumnValues};
use crate::Type;

impl ArrowColumn {
    /// Returns the integer that stores each value, if the column has such integers of up to 64 bits:
    /// the value itself, a decimal's mantissa, a date's days, or ticks. That of a NULL is arbitrary.
    pub fn get_stored_integers(&self) -> Option<Cow<'_, [i64]>> {
        match self.values() {
            ColumnValues::Int32(values) => Some(values.iter().map(|&it| it.into()).collect()),
            ColumnValues::Int64(values) if self.data_type() != Type::UInt(64) => {
                Some(Cow::Borrowed(values))
            }
            _ => None,
        }
    }

    /// Returns each value's index into the dictionary, and the dictionary's length, if the column
    /// is dictionary-encoded. The index of a NULL is arbitrary.
    pub fn get_dictionary_codes(&self) -> Option<(&[i32], usize)> {
        match self.values() {
            ColumnValues::Dictionary { codes, entries } => Some((codes, entries.array().len())),
            _ => None,
        }
    }

    /// Iterates over the indices of the NULLs.
    pub fn iterate_null_indices(&self) -> impl Iterator<Item = usize> {
        let validity = self.nulls().into_iter().flatten();
        validity.enumerate().filter(|(_, is_valid)| !is_valid).map(|(index, _)| index)
    }
}
