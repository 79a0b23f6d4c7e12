//! Gives the columns of a columnar [`Output`] the types of the serde values written to them.

use serde::Serialize;

use super::Output;
use crate::output::field_types::FieldTypes;
use crate::output::type_inference::merge_declared_types;
use crate::row::arrow::binary::push_word;
use crate::{Column, Result, Type};

/// The state of an output whose column types follow its rows.
#[derive(Default)]
pub(super) struct ColumnTyping {
    fields: FieldTypes,
    /// The origin of each column's type. Empty until the output has columns and a serde row.
    origins: Vec<TypeOrigin>,
}

#[derive(Clone, Copy, PartialEq)]
enum TypeOrigin {
    /// The type is declared, and never changes.
    Declared,
    /// Only the name is declared. Numbers, booleans and text keep their inferred types.
    Untyped,
    /// The column is that of a field.
    Field,
}

impl ColumnTyping {
    /// Sets the types of the `columns` that the first row determines.
    pub fn set_initial_types(&mut self, columns: &mut [Column]) {
        self.origins = vec![TypeOrigin::Field; columns.len()];
        for (index, data_type) in self.match_fields(columns) {
            columns[index].data_type = data_type;
        }
    }

    fn widen_types(&mut self, columns: &mut [Column]) {
        if self.origins.is_empty() {
            let get_origin = |column: &Column| match column.data_type {
                Type::Any => TypeOrigin::Untyped,
                _ => TypeOrigin::Declared,
            };
            self.origins = columns.iter().map(get_origin).collect();
        }
        for (index, data_type) in self.match_fields(columns) {
            let is_inferable = matches!(
                data_type,
                Type::Int(_) | Type::UInt(_) | Type::Float(_) | Type::Bool | Type::Text
            );
            let (origin, column) = (self.origins[index], &mut columns[index]);
            if origin == TypeOrigin::Field || (origin == TypeOrigin::Untyped && !is_inferable) {
                column.data_type = merge_declared_types(column.data_type, data_type);
            }
        }
    }

    /// Returns the column index and the type of each field.
    fn match_fields(&self, columns: &[Column]) -> Vec<(usize, Type)> {
        let fields = Some(self.fields.list_fields()).filter(|it| it.len() == columns.len());
        let match_field = |(index, (name, data_type)): (usize, (Option<&str>, Type))| {
            let is_match = |&it: &usize| name.is_none_or(|name| columns[it].name == name);
            Some(((index..columns.len()).chain(0..index).find(is_match)?, data_type))
        };
        fields.into_iter().flatten().enumerate().filter_map(match_field).collect()
    }
}

impl Output {
    /// Widens the column types for `row`, which is written next.
    #[inline]
    pub(super) fn observe_field_types<T: Serialize + ?Sized>(&mut self, row: &T) -> Result {
        if self.encoder.is_columnar() && self.typing.fields.observe_row(row) {
            return self.widen_column_types();
        }
        Ok(())
    }

    #[cold]
    fn widen_column_types(&mut self) -> Result {
        let mut columns = self.columns.clone();
        self.typing.widen_types(&mut columns);
        self.table_columns.apply_types(&mut columns);
        // Binary fields are valid only under the type with which they were written.
        let changes_binary_type = |(index, (old, new)): (usize, (&Column, &Column))| {
            old != new && self.encoder.has_binary_words(index, old.data_type)
        };
        if self.columns.iter().zip(&columns).enumerate().any(changes_binary_type) {
            self.flush()?;
            self.encoder = self.encoder.with_columns(&columns);
        }
        self.columns = columns;
        self.update_partitioner_types();
        Ok(())
    }

    /// Adds `word` as a binary field, if `column` takes those and has `data_type`.
    #[inline]
    pub(super) fn try_add_word(&mut self, word: i64, column: usize, data_type: Type) -> bool {
        let is_binary =
            self.partitioning.is_none() && self.encoder.has_binary_words(column, data_type);
        if is_binary {
            push_word(word, &mut self.buffer.bytes);
        }
        is_binary
    }
}
