//! Infers the types that a columnar output does not declare from the values written to it.

mod scalar;
#[cfg(test)]
mod tests;
pub(crate) mod value;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use self::scalar::TEXT;
use self::value::ValueState;
use super::layout::join_column_names;
use super::packed::{NULL_FIELD, PackedField, split_field};
use super::rows::Rows;
use crate::{Batch, Column, Error, Kind, Result, Type};

/// The number of packed rows that are searched for a NULL at once.
const NULL_SEARCH_ROWS: usize = 32;

/// The columns of one output, and the properties of the values that were written to them.
///
/// The [resolved columns](Self::resolve_columns) depend only on the set of those values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchemaInference {
    columns: Vec<ColumnInference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ColumnInference {
    declared: Column,
    /// `None` if the declared type is complete.
    values: Option<ValueState>,
    /// Whether the column is declared as not nullable, and has had no NULL.
    is_required: bool,
}

impl SchemaInference {
    /// Starts with the `declared` columns and no values.
    pub fn new(declared: &[Column]) -> Self {
        let create_column = |column: &Column| ColumnInference {
            declared: column.clone(),
            values: column.data_type.is_incomplete().then(|| ValueState::new(column.data_type)),
            is_required: convert_to_nullable(column).is_some(),
        };
        Self { columns: declared.iter().map(create_column).collect() }
    }

    /// Adds packed rows. Returns whether that may change the resolved columns.
    pub fn observe_rows(&mut self, rows: Rows<'_>) -> bool {
        // In ASCII rows, a text column has nothing to check.
        let is_ascii = self.columns.iter().any(ColumnInference::is_text) && rows.bytes().is_ascii();
        let needs_values = |it: &ColumnInference| it.is_observed() && !(is_ascii && it.is_text());
        let Some(last) = self.columns.iter().rposition(needs_values) else { return false };
        // Where only NULLs matter, a search for their bytes rules out most rows.
        let needs_only_nulls =
            self.columns.iter().all(|it| it.values.is_none() || !needs_values(it));
        let null_finder = memmem::Finder::new(&NULL_FIELD);
        let blocks = (0..rows.len()).step_by(NULL_SEARCH_ROWS);
        let blocks =
            blocks.map(|start| rows.slice(start..rows.len().min(start + NULL_SEARCH_ROWS)));
        let blocks =
            blocks.filter(|it| !needs_only_nulls || null_finder.find(it.bytes()).is_some());
        let mut is_changed = false;
        for mut row in blocks.flat_map(|block| block.iter()) {
            for column in &mut self.columns[..=last] {
                let Some((field, rest)) = split_field(row) else { break };
                row = rest;
                #[cfg_attr(not(feature = "parquet"), expect(irrefutable_let_patterns))]
                let PackedField::Text(field) = field else { continue };
                if field.kind == Kind::Null {
                    is_changed |= std::mem::take(&mut column.is_required);
                } else if let Some(values) = &mut column.values
                    && !(is_ascii && field.kind == Kind::Text && values.scalar.has_any(TEXT))
                {
                    is_changed |= values.observe(field, column.declared.has_untyped_text);
                }
            }
        }
        is_changed
    }

    /// Like [`observe_rows`](Self::observe_rows), for a batch that has these columns.
    pub fn observe_batch(&mut self, batch: &Batch) -> bool {
        let is_ascii = !batch.cells.is_empty() && batch.text().is_ascii();
        let mut is_changed = false;
        for (index, column) in self.columns.iter_mut().enumerate().take(batch.columns().len()) {
            if column.is_required && has_nulls(batch, index) {
                (column.is_required, is_changed) = (false, true);
            }
            if !(is_ascii && column.is_text())
                && let Some(values) = &mut column.values
            {
                let is_untyped = column.declared.has_untyped_text;
                if is_untyped
                    && let Some(state) = values.scalar.classify_similar_column(batch, index)
                {
                    is_changed |= values.scalar.merge(state);
                    continue;
                }
                batch.visit_fields(
                    index,
                    #[inline(always)]
                    |field| {
                        is_changed |= values.observe(field, is_untyped);
                        Some(())
                    },
                );
            }
        }
        is_changed
    }

    /// Adds the declarations and values of `other`. Fails if its columns have other names.
    pub fn merge(&mut self, other: &Self) -> Result {
        if !self.has_same_names(other) {
            let names = [self, other].map(|it| join_column_names(&it.get_declared_columns()));
            let [first, second] = names;
            return Err(Error::new(format_args!(
                "some rows of the output have the columns {first}, and others {second}"
            )));
        }
        self.columns.iter_mut().zip(&other.columns).for_each(|(left, right)| left.merge(right));
        Ok(())
    }

    /// Adds the values of a `sample` of the input to each column for which `is_selected` holds. It
    /// receives whether the column has no values, and whether the sample has values of their kind.
    pub fn merge_sample(&mut self, sample: &Self, is_selected: fn(bool, bool) -> bool) {
        for (column, sampled) in self.columns.iter_mut().zip(&sample.columns) {
            if let (Some(values), Some(sampled)) = (&mut column.values, &sampled.values) {
                let classes = values.scalar.get_classes();
                if is_selected(classes == 0, sampled.scalar.has_any(classes)) {
                    values.merge(sampled, 0);
                }
            }
        }
    }

    /// Whether both have the same column names in the same order.
    pub fn has_same_names(&self, other: &Self) -> bool {
        let [left, right] = [self, other].map(|it| it.columns.iter().map(|it| &it.declared.name));
        left.eq(right)
    }

    /// Returns the columns as they were declared.
    pub fn get_declared_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|column| column.declared.clone()).collect()
    }

    /// Returns the columns with complete types, which hold all observed values.
    pub fn resolve_columns(&self) -> Vec<Column> {
        let resolve_column =
            |ColumnInference { declared, values, is_required }: &ColumnInference| match values {
                Some(values) => {
                    Column::new(&declared.name, values.complete_type(declared.data_type, 0))
                }
                None if *is_required => declared.clone(),
                None => convert_to_nullable(declared).unwrap_or_else(|| declared.clone()),
            };
        self.columns.iter().map(resolve_column).collect()
    }

    /// Describes each column as its name, its type, and whether that is inferred.
    pub fn describe_columns(&self) -> Vec<String> {
        let describe =
            |(column, Column { name, data_type, .. }): (&ColumnInference, Column)| match column
                .values
                .as_ref()
                .map(|values| values.scalar.get_classes())
            {
                None if column.is_required => format!("{name} {data_type} NOT NULL"),
                None => format!("{name} {data_type}"),
                Some(0) => format!("{name}, inferred from the rows"),
                Some(_) => format!("{name} {data_type}, inferred from a sample"),
            };
        self.columns.iter().zip(self.resolve_columns()).map(describe).collect()
    }
}

impl ColumnInference {
    fn is_observed(&self) -> bool {
        self.is_required || self.values.is_some()
    }

    /// Whether only bytes that are not UTF-8 can still change the type.
    fn is_text(&self) -> bool {
        self.declared.data_type == Type::Any
            && self.values.as_ref().is_some_and(|values| values.scalar.has_any(TEXT))
    }

    fn merge(&mut self, other: &Self) {
        if self.declared != other.declared {
            let data_type = merge_declared_types(self.declared.data_type, other.declared.data_type);
            self.declared = Column { data_type, arrow_field: None, ..self.declared.clone() };
        }
        self.declared.has_untyped_text |= other.declared.has_untyped_text;
        self.is_required &= other.is_required && self.declared.arrow_field.is_some();
        if !self.declared.data_type.is_incomplete() {
            self.values = None;
        } else if let Some(other) = &other.values {
            self.values.get_or_insert_default().merge(other, 0);
        }
    }
}

/// Tasks that take their columns from their first row may declare different types. A `None` or an
/// empty list in that row leaves a type incomplete, so another task's declaration completes it.
pub(super) fn merge_declared_types(left: Type, right: Type) -> Type {
    left.widen_or_else(right, |left, right| match (left, right) {
        (Type::Any, other) | (other, Type::Any) => other,
        _ if [left, right].iter().any(|it| it.is_nested() || *it == Type::Json) => Type::Json,
        _ => Type::Text,
    })
}

/// Returns `column` as a nullable one, or `None` if it is nullable already.
#[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
fn convert_to_nullable(column: &Column) -> Option<Column> {
    cfg_select! {
        feature = "parquet" => {
            let field = column.arrow_field.as_ref().and_then(|_| column.to_arrow().ok())?;
            (!field.is_nullable()).then(|| Column::from_arrow(&field.with_nullable(true)))
        }
        _ => None,
    }
}

fn has_nulls(batch: &Batch, index: usize) -> bool {
    #[cfg(feature = "parquet")]
    if let Some(columns) = batch.get_arrow_columns() {
        return columns[index].array().logical_null_count() > 0;
    }
    batch.rows().any(|row| row.field(index).kind == Kind::Null)
}
