//! The values that [`ValueDeserializer`] reads: a field of a row, or a value nested in one.

use std::borrow::Cow;

use serde::Deserialize;

use super::de::ValueDeserializer;
use super::de_direct::try_read_field;
use super::scalar_column::ScalarColumn;
use crate::row::de::RowFields;
use crate::row::de_text::SerdeResult;
use crate::simd::copy::validate_utf8;
use crate::{Batch, Kind, Row, ValueRef};

/// One typed value. A `try_get_` method is a fast path, which may return `None` for any value.
pub(in crate::row) trait ValueSource<'a>: Copy {
    fn get_value(self) -> ValueRef<'a>;
    fn is_null(self) -> bool;
    fn try_get_integer(self) -> Option<i64>;
    fn try_get_float(self) -> Option<f64>;
    fn try_get_str(self) -> Option<&'a str>;
    /// Returns the value's text. It is owned if the batch does not retain it.
    fn get_text(self) -> (Kind, Cow<'a, [u8]>);
}

impl<'a> ValueSource<'a> for ValueRef<'a> {
    #[inline]
    fn get_value(self) -> Self {
        self
    }

    #[inline]
    fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    fn try_get_integer(self) -> Option<i64> {
        if let Self::Int(integer) = self { Some(integer) } else { None }
    }

    #[inline]
    fn try_get_float(self) -> Option<f64> {
        if let Self::Float(float) = self { Some(float) } else { None }
    }

    #[inline]
    fn try_get_str(self) -> Option<&'a str> {
        if let Self::Text(bytes) = self { validate_utf8(bytes) } else { None }
    }

    fn get_text(self) -> (Kind, Cow<'a, [u8]>) {
        (self.kind(), self.to_text())
    }
}

/// The fields of a row whose batch has Arrow columns.
#[derive(Clone, Copy)]
pub(in crate::row) struct ArrowFields<'a> {
    row: Row<'a>,
    columns: &'a [ScalarColumn],
}

impl<'a> RowFields<'a> for ArrowFields<'a> {
    type Field = ValueDeserializer<ArrowField<'a>>;

    #[inline(always)]
    fn new(row: Row<'a>) -> Self {
        Self { row, columns: row.batch.get_scalar_columns() }
    }

    #[inline(always)]
    fn get_field(self, slot: usize) -> Option<Self::Field> {
        Some(ValueDeserializer(ArrowField { row: self.row, slot, column: self.columns.get(slot)? }))
    }

    #[inline(always)]
    fn is_null(self, slot: usize) -> bool {
        self.columns[slot].is_null(self.row.index)
    }

    #[inline(always)]
    fn read_field<T: Deserialize<'a>>(field: Self::Field) -> SerdeResult<T> {
        let ArrowField { row, slot, column } = field.0;
        match try_read_field(column, row.index) {
            Some(value) => Ok(value),
            None => deserialize_field(row.batch, row.index, slot, column),
        }
    }
}

/// Takes the members of an [`ArrowField`], which are passed in registers.
#[inline(never)]
fn deserialize_field<'a, T: Deserialize<'a>>(
    batch: &'a Batch,
    index: usize,
    slot: usize,
    column: &'a ScalarColumn,
) -> SerdeResult<T> {
    T::deserialize(ValueDeserializer(ArrowField { row: Row { batch, index }, slot, column }))
}

/// One field of such a row.
#[derive(Clone, Copy)]
pub(in crate::row) struct ArrowField<'a> {
    row: Row<'a>,
    slot: usize,
    column: &'a ScalarColumn,
}

impl<'a> ValueSource<'a> for ArrowField<'a> {
    #[inline]
    fn get_value(self) -> ValueRef<'a> {
        self.row.batch.arrow.get_column(self.slot).get_value(self.row.index)
    }

    #[inline(always)]
    fn is_null(self) -> bool {
        self.column.is_null(self.row.index)
    }

    #[inline(always)]
    fn try_get_integer(self) -> Option<i64> {
        self.column.get_integer(self.row.index)
    }

    #[inline(always)]
    fn try_get_float(self) -> Option<f64> {
        self.column.get_float(self.row.index)
    }

    #[inline(always)]
    fn try_get_str(self) -> Option<&'a str> {
        self.column.get_str(self.row.index)
    }

    #[inline]
    fn get_text(self) -> (Kind, Cow<'a, [u8]>) {
        let field = self.row.field(self.slot);
        (field.kind, field.bytes.into())
    }
}
