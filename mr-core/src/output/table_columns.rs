//! The columns of the existing table that an output is added to.

use std::collections::HashMap;
use std::sync::Arc;

use crate::{Column, Error, InputPosition, Setting, Type, message};

/// The columns in the files of an existing table. One of [`Type::Any`] determines only the order.
#[derive(Clone, Debug, Default)]
pub struct TableColumns {
    /// The index and the definition of each column.
    by_name: Arc<HashMap<String, (usize, Column)>>,
}

impl TableColumns {
    /// `columns` are in the table's order.
    pub fn new(columns: &[Column]) -> Self {
        let entries = columns.iter().enumerate().rev();
        let entries = entries.map(|(index, column)| (column.name.clone(), (index, column.clone())));
        Self { by_name: Arc::new(entries.collect()) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Gives each of `columns` the type that the table has for its name.
    pub fn apply_types(&self, columns: &mut [Column]) {
        for column in columns {
            if let Some(typed) = self.find_typed_column(&column.name) {
                column.clone_from(typed);
            }
        }
    }

    /// Returns `columns` in the table's order, followed by those that the table lacks.
    pub fn sort_columns(&self, columns: &[Column]) -> Vec<Column> {
        self.compute_order(columns).into_iter().map(|index| columns[index].clone()).collect()
    }

    pub(crate) fn find_typed_column(&self, name: &str) -> Option<&Column> {
        self.by_name.get(name).map(|(_, column)| column).filter(|it| it.data_type != Type::Any)
    }

    /// Returns the indexes of `columns` in the table's order. Repeated names keep their positions.
    pub(crate) fn compute_order(&self, columns: &[Column]) -> Vec<usize> {
        let get_rank =
            |&index: &usize| self.by_name.get(&columns[index].name).map_or(usize::MAX, |it| it.0);
        let mut order = Vec::from_iter(0..columns.len());
        order.sort_by_cached_key(get_rank);
        if order.array_windows().any(|&[left, right]| columns[left].name == columns[right].name) {
            order.sort_unstable();
        }
        order
    }
}

/// Returns the error for a value, whose text is `text`, that an output's `column` cannot hold.
#[cold]
pub(crate) fn create_mismatch_error(text: &[u8], Column { name, data_type, .. }: &Column) -> Error {
    /// Maximum number of bytes of the value that the message quotes.
    const MAX_QUOTED_BYTES: usize = 80;
    let quoted = text[..text.len().min(MAX_QUOTED_BYTES)].escape_ascii();
    Error::new(message!(
        "output column {name:?} is {data_type}, which cannot hold \"{quoted}\"; \
         {} can declare another type for an input column",
        Setting::Schema
    ))
    .with_position(InputPosition::default().with_column(name))
    .with_output_value(text)
}
