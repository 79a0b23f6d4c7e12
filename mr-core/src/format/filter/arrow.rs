//! Evaluates a filter on Arrow columns, one column at a time.

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::FilterBuilder;
use arrow_select::take::take;

use super::bound::BoundFilter;
use super::expression::{Expression, Outcome};
use super::native::compare_keys;
use super::predicate::{Check, MAX_LINEAR_SEARCH_LEN, Predicate};
use super::syntax::Operator;
use crate::row::arrow::column::ColumnValues;
use crate::row::comparison::comparand::Domain;
use crate::{ArrowColumn, Batch, Type};

/// The [`Outcome`] of each row.
struct OutcomeMasks {
    /// The rows that are true.
    passing: BooleanBuffer,
    /// The rows that are true or invalid.
    candidates: BooleanBuffer,
}

impl OutcomeMasks {
    fn from_passing(passing: BooleanBuffer) -> Self {
        Self { candidates: passing.clone(), passing }
    }

    #[inline]
    fn collect(row_count: usize, evaluate_row: impl Fn(usize) -> Outcome) -> Self {
        let mut has_invalid = false;
        let passing = BooleanBuffer::collect_bool(row_count, |row| {
            let outcome = evaluate_row(row);
            has_invalid |= outcome == Outcome::Invalid;
            outcome == Outcome::True
        });
        if !has_invalid {
            return Self::from_passing(passing);
        }
        let is_candidate = |row| evaluate_row(row) != Outcome::False;
        Self { passing, candidates: BooleanBuffer::collect_bool(row_count, is_candidate) }
    }

    /// Applies `transform` to both masks, or once if they share their buffer.
    fn map(&self, transform: impl Fn(&BooleanBuffer) -> BooleanBuffer) -> Self {
        let passing = transform(&self.passing);
        match self.passing.ptr_eq(&self.candidates) {
            true => Self::from_passing(passing),
            false => Self { passing, candidates: transform(&self.candidates) },
        }
    }
}

impl BoundFilter {
    /// Returns a mask of the rows that a reader must keep: those that pass, and those that are
    /// rejected later as invalid. `get_column` takes one of [`list_slots`](Self::list_slots).
    pub(crate) fn select_candidate_rows<'a>(
        &self,
        row_count: usize,
        get_column: impl Fn(usize) -> &'a ArrowColumn,
    ) -> BooleanBuffer {
        evaluate_expression(&self.predicates, row_count, &get_column).candidates
    }

    /// Removes the rows of an Arrow batch that fail. Returns `None` and leaves the batch unchanged if
    /// it has text cells, or has a row that must be rejected.
    pub(super) fn filter_arrow_rows(&self, batch: &mut Batch) -> Option<()> {
        let (columns, row_count) = (batch.get_arrow_slots()?, batch.len());
        let OutcomeMasks { passing, candidates } =
            evaluate_expression(&self.predicates, row_count, &|slot| &columns[slot]);
        if passing.count_set_bits() == row_count {
            return Some(());
        }
        let mask = (passing == candidates).then(|| BooleanArray::new(passing, None))?;
        let selection = FilterBuilder::new(&mask).optimize().build();
        let filter_column = |column: &ArrowColumn| {
            ArrowColumn::new(selection.filter(column.array()).ok()?, column.data_type()).ok()
        };
        let columns = columns.iter().map(filter_column).collect::<Option<_>>()?;
        let mut kept_count = 0;
        for row in mask.values().set_indices() {
            batch.spans[kept_count] = batch.spans[row];
            kept_count += 1;
        }
        batch.spans.truncate(kept_count);
        batch.set_arrow_columns(columns);
        Some(())
    }
}

fn evaluate_expression<'a>(
    expression: &Expression<Predicate>,
    row_count: usize,
    get_column: &dyn Fn(usize) -> &'a ArrowColumn,
) -> OutcomeMasks {
    let (operands, is_and) = match expression {
        Expression::And(operands) => (operands, true),
        Expression::Or(operands) => (operands, false),
        Expression::Leaf(predicate @ Predicate { check: Check::CompareColumn { .. }, .. }) => {
            let evaluate_row = |row| predicate.evaluate_values(|it| get_column(it).get_value(row));
            return OutcomeMasks::collect(row_count, evaluate_row);
        }
        Expression::Leaf(predicate) => {
            return evaluate_column(predicate, get_column(predicate.column));
        }
    };
    let combine = |left: &BooleanBuffer, right| if is_and { left & &right } else { left | &right };
    let identity = if is_and { BooleanBuffer::new_set } else { BooleanBuffer::new_unset };
    operands.iter().fold(OutcomeMasks::from_passing(identity(row_count)), |masks, operand| {
        let operand = evaluate_expression(operand, row_count, get_column);
        OutcomeMasks {
            passing: combine(&masks.passing, operand.passing),
            candidates: combine(&masks.candidates, operand.candidates),
        }
    })
}

/// Evaluates a predicate that reads only `column`.
fn evaluate_column(predicate: &Predicate, column: &ArrowColumn) -> OutcomeMasks {
    let row_count = column.array().len();
    let validity = column.nulls().map(|nulls| nulls.inner());
    if let Check::IsNull { is_negated } = predicate.check {
        let validity = validity.cloned().unwrap_or_else(|| BooleanBuffer::new_set(row_count));
        return OutcomeMasks::from_passing(if is_negated { validity } else { !&validity });
    }
    let is_text = matches!(column.data_type(), Type::Any | Type::Text | Type::Bytes);
    let masks = match column.values() {
        ColumnValues::Dictionary { codes, entries } if entries.array().len() <= row_count => {
            evaluate_column(predicate, entries).map(|mask| {
                let table: Vec<_> = mask.iter().collect();
                BooleanBuffer::collect_bool(row_count, |row| {
                    table.get(codes[row] as usize) == Some(&true)
                })
            })
        }
        ColumnValues::Dictionary { entries, .. }
            if let Some(values) = unpack_dictionary(column, entries) =>
        {
            return evaluate_column(predicate, &values);
        }
        ColumnValues::Bytes(texts) if is_text && predicate.domain == Domain::Text => {
            OutcomeMasks::collect(row_count, |row| predicate.evaluate_text(texts.value(row)))
        }
        ColumnValues::ByteViews(texts) if is_text && predicate.domain == Domain::Text => {
            OutcomeMasks::collect(row_count, |row| predicate.evaluate_text(texts.value(row)))
        }
        _ if let Some(passing) = compare_native_values(predicate, column) => {
            OutcomeMasks::from_passing(passing)
        }
        _ => {
            let evaluate_row = |row| predicate.evaluate_values(|_| column.get_value(row));
            return OutcomeMasks::collect(row_count, evaluate_row);
        }
    };
    match validity {
        Some(validity) => masks.map(|mask| mask & validity),
        None => masks,
    }
}

/// Returns the values of a dictionary of numbers, which compare faster in a plain array.
fn unpack_dictionary(column: &ArrowColumn, entries: &ArrowColumn) -> Option<ArrowColumn> {
    let dictionary = column.array().as_any_dictionary_opt()?;
    let entries = Some(entries.array()).filter(|it| it.data_type().is_primitive())?;
    ArrowColumn::new(take(entries, dictionary.keys(), None).ok()?, column.data_type()).ok()
}

/// Evaluates a comparison or a short list on the stored integers or floats, if `column` has those.
fn compare_native_values(predicate: &Predicate, column: &ArrowColumn) -> Option<BooleanBuffer> {
    let (operator, literals) = match &predicate.check {
        _ if predicate.domain != Domain::from_type(column.data_type()) => return None,
        Check::Compare { operator, literal, .. } => (*operator, std::slice::from_ref(literal)),
        Check::In { set, is_negated } if set.sorted.len() <= MAX_LINEAR_SEARCH_LEN => {
            (Operator::EQUAL.negate_if(*is_negated), &set.sorted[..])
        }
        _ => return None,
    };
    let equal_keys = predicate.key_cache.find_equal_keys(column, literals)?;
    let masks = equal_keys.iter().map(|keys| compare_keys(column, operator, keys));
    masks.reduce(|left, right| match operator == Operator::EQUAL {
        true => Some(&left? | &right?),
        false => Some(&left? & &right?),
    })?
}
