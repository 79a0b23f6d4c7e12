//! A whole filter, bound to the slots and types of one file.

use std::sync::Arc;

use super::Condition;
use super::errors::create_invalid_field_error;
use super::expression::{Expression, Outcome};
use super::predicate::{Check, Predicate};
#[cfg(feature = "parquet")]
use super::statistics::ColumnStatistics;
use crate::row::batch::Cell;
use crate::{Batch, Field, Result};

/// A filter whose predicates refer to slots. The default keeps all rows.
#[derive(Clone, Debug, Default)]
pub struct BoundFilter {
    pub(super) predicates: Arc<Expression<Predicate>>,
}

/// What a reader knows about the values of a slot.
#[derive(Clone, Copy)]
pub(in crate::format) enum SlotSource<'a> {
    /// The reader supplies them.
    File,
    /// A directory supplies this value, or the file lacks the column.
    Constant(Field<'a>),
    /// They are computed from the reader's values.
    Derived,
}

impl BoundFilter {
    /// Joins conditions, each with the slots of its columns.
    pub(in crate::format) fn new(conditions: &[(Vec<usize>, Condition)]) -> Self {
        let conjuncts = conditions.iter().map(|(slots, condition)| {
            condition.predicates.substitute(&mut |predicate| {
                let mut bound = Predicate { column: slots[predicate.column], ..predicate.clone() };
                if let Check::CompareColumn { other, .. } = &mut bound.check {
                    *other = slots[*other];
                }
                Expression::Leaf(bound)
            })
        });
        Self { predicates: Expression::combine(true, conjuncts).into() }
    }

    /// Returns a filter on [`SlotSource::File`] slots alone, which keeps at least the rows that this
    /// one keeps or rejects. If `has_null_markers`, any value may still become NULL.
    pub(in crate::format) fn relax_for_reader<'a>(
        &self,
        get_source: impl Fn(usize) -> SlotSource<'a>,
        has_null_markers: bool,
    ) -> Self {
        let get_constant = |slot| {
            if let SlotSource::Constant(field) = get_source(slot) { Some(field) } else { None }
        };
        let relaxed = self.predicates.substitute(&mut |predicate| {
            if predicate.list_columns().all(|slot| get_constant(slot).is_some()) {
                let outcome =
                    predicate.evaluate_fields(|it| get_constant(it).unwrap_or(Field::NULL));
                return Expression::from_constant(outcome != Outcome::False);
            }
            let is_readable =
                predicate.list_columns().all(|it| matches!(get_source(it), SlotSource::File));
            match is_readable && !(has_null_markers && predicate.evaluate_null() == Outcome::True) {
                true => Expression::Leaf(predicate.clone()),
                false => Expression::from_constant(true),
            }
        });
        Self { predicates: relaxed.into() }
    }

    /// Whether it keeps all rows.
    pub(crate) fn is_empty(&self) -> bool {
        self.predicates.is_true()
    }

    /// Returns the distinct slots that it reads, in ascending order.
    #[cfg(feature = "parquet")]
    pub(crate) fn list_slots(&self) -> Vec<usize> {
        let leaves = self.predicates.list_leaves();
        let slots = leaves.into_iter().flat_map(Predicate::list_columns);
        slots.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// Whether a range of rows may contain one that is kept or rejected. `get_statistics` takes a
    /// slot, and returns `None` if nothing is known about it.
    #[cfg(feature = "parquet")]
    pub(crate) fn may_match<'a>(
        &self,
        get_statistics: impl Fn(usize) -> Option<ColumnStatistics<'a>>,
    ) -> bool {
        self.predicates.evaluate(|it| it.may_match(&get_statistics).into()) != Outcome::False
    }

    /// Removes the rows that fail, and rejects those that are invalid. `names` has the name of each
    /// slot.
    pub(in crate::format) fn filter_batch(&self, batch: &mut Batch, names: &[String]) {
        if self.is_empty() {
            return;
        }
        #[cfg(feature = "parquet")]
        match self.filter_arrow_rows(batch) {
            Some(()) => return,
            None if batch.get_arrow_slots().is_some() => batch.convert_to_cells(),
            None => {}
        }
        let predicates = &*self.predicates;
        batch.retain(|text, cells| {
            let outcome = predicates.evaluate(
                #[inline(always)]
                |predicate| predicate.evaluate_fields(|slot| cells[slot].field(text)),
            );
            match outcome {
                Outcome::Invalid => self.reject_cells(text, cells, names),
                _ => Ok(outcome == Outcome::True),
            }
        });
    }

    #[cold]
    fn reject_cells(&self, text: &[u8], cells: &[Cell], names: &[String]) -> Result<bool> {
        let get_field = |slot: usize| cells[slot].field(text);
        let invalid = self.predicates.find_invalid_leaf(|it| it.evaluate_fields(get_field));
        invalid.map_or(Ok(false), |predicate| {
            Err(create_invalid_field_error(predicate, names, get_field))
        })
    }
}
