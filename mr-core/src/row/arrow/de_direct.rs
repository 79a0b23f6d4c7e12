//! Builds struct fields of common types from a [`ScalarColumn`], without their `Deserialize`
//! implementations. Those of decimals, dates and timestamps accept only text, and the others are
//! too large to be inlined.

use std::cell::Cell;
use std::fmt::{self, Display};

use jiff::tz::Offset;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, SeqAccess, Visitor};

use super::scalar_column::ScalarColumn;
use crate::row::de::has_columns;
use crate::row::de_text::Name;
use crate::row::value::Ticks;
use crate::row::value::temporal::convert_days_to_date;
use crate::serde_support::cast::{cast_to_generic, deserialize_borrowed_str, is_same_type};
use crate::{Batch, Decimal};

/// Maximum number of records that are read ahead. They stay in the L1 cache.
const MAX_RECORD_COUNT: usize = 128;

/// Implements [`Record::read_ahead`](crate::Record::read_ahead). It stops at the first row that has
/// a field which [`try_read_field`] does not read, or that fails.
#[inline(always)]
pub(in crate::row) fn read_records<'a, T: Deserialize<'a>>(
    batch: &'a Batch,
    first_row: usize,
) -> Vec<T> {
    if batch.get_arrow_slots().is_none() {
        return Vec::new();
    }
    let (columns, is_unsupported) = (batch.get_scalar_columns(), &Cell::new(false));
    let mut records = Vec::with_capacity(MAX_RECORD_COUNT);
    for index in first_row..batch.len().min(first_row + MAX_RECORD_COUNT) {
        match T::deserialize(ScalarRow { batch, columns, index, is_unsupported }) {
            Ok(record) if !is_unsupported.get() => records.push(record),
            _ => break,
        }
    }
    records
}

/// The fields of a row that have not been read yet.
struct ScalarRow<'a, 'f> {
    batch: &'a Batch,
    columns: &'a [ScalarColumn],
    index: usize,
    /// Set with each [`Unsupported`] that this returns, because a visitor may ignore an error.
    is_unsupported: &'f Cell<bool>,
}

/// The row needs the general deserializer. A result with this empty error stays in registers.
#[derive(Debug)]
struct Unsupported;

impl Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the row cannot be read directly")
    }
}

impl std::error::Error for Unsupported {}

impl de::Error for Unsupported {
    #[inline]
    fn custom<M: Display>(_: M) -> Self {
        Self
    }
}

impl ScalarRow<'_, '_> {
    #[inline(always)]
    fn reject_row<T>(&self) -> Result<T, Unsupported> {
        self.is_unsupported.set(true);
        Err(Unsupported)
    }
}

impl<'a> Deserializer<'a> for ScalarRow<'a, '_> {
    type Error = Unsupported;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Unsupported> {
        self.reject_row()
    }

    #[inline(always)]
    fn deserialize_tuple<V>(self, len: usize, visitor: V) -> Result<V::Value, Unsupported>
    where
        V: Visitor<'a>,
    {
        if len == self.columns.len() { visitor.visit_seq(self) } else { self.reject_row() }
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: Name,
        fields: &'static [Name],
        visitor: V,
    ) -> Result<V::Value, Unsupported> {
        match has_columns(self.batch, fields) {
            true => self.deserialize_tuple(fields.len(), visitor),
            false => self.reject_row(),
        }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>> bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes
        byte_buf option unit unit_struct newtype_struct seq tuple_struct map enum identifier
        ignored_any
    }
}

impl<'a> SeqAccess<'a> for ScalarRow<'a, '_> {
    type Error = Unsupported;

    fn next_element_seed<S>(&mut self, _: S) -> Result<Option<S::Value>, Unsupported>
    where
        S: DeserializeSeed<'a>,
    {
        self.reject_row()
    }

    #[inline(always)]
    fn next_element<T: Deserialize<'a>>(&mut self) -> Result<Option<T>, Unsupported> {
        let Some(column) = self.columns.split_off_first() else { return Ok(None) };
        match try_read_field(column, self.index) {
            Some(value) => Ok(Some(value)),
            None => self.reject_row(),
        }
    }
}

/// Returns the value that `T::deserialize` would, or `None` if the caller must call it.
#[inline(always)]
pub(super) fn try_read_field<'a, T: Deserialize<'a>>(
    column: &'a ScalarColumn,
    index: usize,
) -> Option<T> {
    /// Returns from the function if `T` is one of the types, or an `Option` of one.
    macro_rules! convert {
        ($($($type:ty),+ => $value:expr;)*) => {$($(
            if is_same_type::<T, $type>() {
                return cast_to_generic::<$type, T>($value?);
            }
            if is_same_type::<T, Option<$type>>() {
                let optional = if column.is_null(index) { None } else { Some($value?) };
                return cast_to_generic::<Option<$type>, T>(optional);
            }
        )+)*};
    }
    convert! {
        i32, i64, u32, u64 => column.get_integer(index);
        f64 => column.get_float(index);
        String => column.get_str(index).map(String::from);
        Decimal => column.get_decimal(index).map(|(units, scale)| Decimal::from_units(units, scale));
        rust_decimal::Decimal => column.get_decimal(index).and_then(convert_to_rust_decimal);
        chrono::NaiveDate => column.get_days(index).and_then(chrono::NaiveDate::from_epoch_days);
        chrono::NaiveDateTime =>
            column.get_timestamp(index, false).and_then(convert_to_chrono).map(|it| it.naive_utc());
        chrono::DateTime<chrono::Utc> =>
            column.get_timestamp(index, true).and_then(convert_to_chrono);
        jiff::civil::Date => column.get_days(index).and_then(convert_days_to_date);
        jiff::civil::DateTime => column
            .get_timestamp(index, false)
            .and_then(convert_to_jiff)
            .map(|it| Offset::UTC.to_datetime(it));
        jiff::Timestamp => column.get_timestamp(index, true).and_then(convert_to_jiff);
    }
    let is_optional_str = is_same_type::<T, Option<&str>>();
    if !is_optional_str && !is_same_type::<T, &str>() {
        return None;
    }
    let is_none = is_optional_str && column.is_null(index);
    let text = if is_none { None } else { Some(column.get_str(index)?) };
    deserialize_borrowed_str::<T, Unsupported>(text).ok()
}

#[inline(always)]
fn convert_to_rust_decimal((mantissa, scale): (i64, u8)) -> Option<rust_decimal::Decimal> {
    let (magnitude, scale) = (mantissa.unsigned_abs(), u32::from(scale));
    let (low, high) = (magnitude as u32, (magnitude >> 32) as u32);
    (scale <= rust_decimal::Decimal::MAX_SCALE)
        .then(|| rust_decimal::Decimal::from_parts(low, high, 0, mantissa < 0, scale))
}

#[inline]
fn convert_to_chrono(ticks: Ticks) -> Option<chrono::DateTime<chrono::Utc>> {
    let (seconds, nanos) = ticks.to_seconds_and_nanos();
    chrono::DateTime::from_timestamp(seconds, nanos)
}

#[inline]
fn convert_to_jiff(ticks: Ticks) -> Option<jiff::Timestamp> {
    let (seconds, nanos) = ticks.to_seconds_and_nanos();
    jiff::Timestamp::new(seconds, nanos as i32).ok()
}
