//! Converts an output's rows to Arrow arrays, a column at a time.

pub(crate) mod builder;
mod finish;
mod json;
pub(crate) mod row_decoder;

use super::table_columns::create_mismatch_error;
use crate::{Column, Error};

/// A value that the type of its output column cannot hold.
#[derive(Debug)]
pub(crate) struct ValueMismatch {
    /// The index of the column.
    pub column: usize,
    /// The text of the value.
    pub text: Vec<u8>,
}

impl ValueMismatch {
    pub fn to_error(&self, columns: &[Column]) -> Error {
        create_mismatch_error(&self.text, &columns[self.column])
    }
}
