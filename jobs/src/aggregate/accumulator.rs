//! The general, unpacked form of a numeric accumulator.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use mr_runner::{Column, Decimal, Error, Result, Row, RowWriter, Type, ValueRef, value};
use serde::{Deserialize, Serialize};

use super::big_decimal::BigDecimal;

/// The scales at which a [`Decimal`] is formatted without an exponent.
const PLAIN_SCALES: RangeInclusive<i32> = 0..=38;

/// The operation that an [`Accumulator`] computes. An index is an argument of [`Row::number`].
#[derive(Clone, Copy)]
pub enum AggregateOperation {
    RowCount,
    Sum(usize),
    /// The minimum (`Less`) or the maximum (`Greater`).
    Extremum(usize, Ordering),
    /// The number of non-NULL values. It directly follows the `Sum` of the same column.
    NonNullCount(usize),
    /// The [`KeySpelling`](crate::group::KeySpelling) of the group: the least of those that have
    /// texts, or else the least kinds. It is the first operation, and the mapper sets its value.
    KeySpelling,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Accumulator {
    #[default]
    Null,
    Number(Decimal),
    BigDecimal(BigDecimal),
    /// A sum that is NaN or an infinity.
    NonFinite(f64),
    /// The kinds and the texts of a key that is not spelled canonically.
    Spelling(u64, Box<[u8]>),
}

impl AggregateOperation {
    /// Returns the accumulator of one row. `columns` are those that are read as numbers.
    pub fn evaluate_row(self, row: Row, columns: &[Column]) -> Result<Accumulator> {
        let read_number = |index: usize| match row.number(index) {
            Ok(number) => Ok(number.map_or(Accumulator::Null, Accumulator::Number)),
            Err(error) => self.read_non_finite(row, index, &columns[index], error),
        };
        Ok(match self {
            Self::RowCount => Accumulator::Number(1.into()),
            Self::Sum(index) | Self::Extremum(index, _) => read_number(index)?,
            Self::NonNullCount(index) => {
                let is_null = matches!(read_number(index)?, Accumulator::Null);
                Accumulator::Number(i64::from(!is_null).into())
            }
            Self::KeySpelling => Accumulator::Null,
        })
    }

    /// Reads NaN or an infinity from a float column. Any other value fails with `error`, which
    /// [`Row::number`] has returned for it.
    #[cold]
    fn read_non_finite(
        self,
        row: Row,
        index: usize,
        column: &Column,
        error: Error,
    ) -> Result<Accumulator> {
        let Column { name, data_type, .. } = column;
        let error = match (self, data_type) {
            (Self::Extremum(..), _) => error.context(format!("to compare text, give {name}:text")),
            (_, Type::Float(_)) if let Some(float) = row.get_non_finite_number(index) => {
                return Ok(Accumulator::NonFinite(float));
            }
            _ => error,
        };
        Err(error.in_column(name))
    }

    /// Merges `other` into `accumulator`.
    pub fn combine(self, accumulator: &mut Accumulator, other: Accumulator) {
        match (self, &*accumulator, other) {
            (_, _, Accumulator::Null) => {}
            (_, Accumulator::Null, other) => *accumulator = other,
            (_, &Accumulator::NonFinite(a), Accumulator::NonFinite(b)) => {
                *accumulator = Accumulator::NonFinite(a + b)
            }
            (_, Accumulator::NonFinite(_), _) => {}
            (_, _, other @ Accumulator::NonFinite(_)) => *accumulator = other,
            (Self::KeySpelling, &Accumulator::Number(a), Accumulator::Number(b)) => {
                *accumulator = Accumulator::Number(a.min(b))
            }
            (Self::KeySpelling, current, other) => {
                if other
                    .get_spelling()
                    .is_some_and(|b| current.get_spelling().is_none_or(|a| b < a))
                {
                    *accumulator = other;
                }
            }
            (Self::Extremum(_, ordering), &Accumulator::Number(a), Accumulator::Number(b)) => {
                // Equal values resolve to the larger scale (1.50 over 1.5), whatever the input
                // order.
                if b.cmp(&a) == ordering || (a == b && b.parts().1 > a.parts().1) {
                    *accumulator = Accumulator::Number(b);
                }
            }
            (_, current, other) => {
                let sum = current.number().zip(other.number()).and_then(|(a, b)| a.checked_add(b));
                let big_sum = || {
                    Accumulator::BigDecimal(current.to_big_decimal().add(&other.to_big_decimal()))
                };
                *accumulator = sum.map_or_else(big_sum, Accumulator::Number);
            }
        }
    }
}

impl Accumulator {
    pub fn number(&self) -> Option<Decimal> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub fn get_spelling(&self) -> Option<(u64, &[u8])> {
        if let Self::Spelling(kinds, texts) = self { Some((*kinds, texts)) } else { None }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::BigDecimal(sum) => value::heap_bytes(sum),
            Self::Spelling(_, texts) => value::heap_bytes(texts),
            _ => 0,
        }
    }

    /// The sum divided by `count`; `None` if all values were NULL.
    pub fn mean(&self, count: u64) -> Option<f64> {
        match self {
            Self::NonFinite(sum) => Some(*sum),
            Self::BigDecimal(sum) => Some(sum.divided_by(count)),
            _ => self.number().map(|sum| sum.divided_by(count)),
        }
    }

    /// Writes the result of `operation`. The text of a sum depends only on its value and scale, and
    /// not on whether some partial sum has exceeded a [`Decimal`]. A sum of floats that has no
    /// such text, or is beyond their range, is the nearest float.
    pub fn write(
        &self,
        operation: AggregateOperation,
        input_type: Type,
        row: &mut RowWriter,
    ) -> Result {
        let is_sum = matches!(operation, AggregateOperation::Sum(_));
        match self {
            Self::Null | Self::Spelling(..) => row.null(),
            Self::NonFinite(sum) => row.float(*sum),
            Self::Number(number) if !is_sum || PLAIN_SCALES.contains(&number.parts().1) => {
                row.value(ValueRef::Decimal(*number))
            }
            _ => {
                let sum = self.to_big_decimal();
                let float = matches!(input_type, Type::Float(_)).then(|| sum.divided_by(1));
                match (sum.format(), float) {
                    (text, Some(float)) if text.is_err() || float.is_infinite() => row.float(float),
                    (text, _) => row.number(text?.as_bytes()),
                }
            }
        };
        Ok(())
    }

    #[cold]
    fn to_big_decimal(&self) -> BigDecimal {
        match self {
            Self::BigDecimal(sum) => sum.clone(),
            _ => self.number().unwrap_or_default().into(),
        }
    }
}
