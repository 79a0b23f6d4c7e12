//! Compares the integers and floats of an Arrow array with a literal, without converting them.
//!
//! Each stored value has an integer key that increases with it. A binary search with the row-wise
//! comparison finds the keys that equal the literal, so both give the same result.

use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::sync::OnceLock;

use arrow_buffer::BooleanBuffer;

use super::syntax::Operator;
use crate::row::arrow::column::ColumnValues;
use crate::row::comparison::comparand::{Comparand, Domain};
use crate::{ArrowColumn, Decimal, Type, ValueRef};

/// Exclusive upper bound of a decimal mantissa's magnitude.
const MANTISSA_LIMIT: i128 = 10_i128.pow(38);

/// The keys of a predicate's literals, for the first type and memory layout that it was applied to.
#[derive(Clone, Debug, Default)]
pub(super) struct KeyCache(OnceLock<(KeyType, Option<Vec<Range<i128>>>)>);

type KeyType = (Type, Discriminant<ColumnValues>);

impl KeyCache {
    /// Returns the result of [`search_equal_keys`] for each of `literals`.
    pub fn find_equal_keys(
        &self,
        column: &ArrowColumn,
        literals: &[Comparand],
    ) -> Option<Vec<Range<i128>>> {
        if let ColumnValues::Dictionary { .. } = column.values() {
            return None;
        }
        let key_type = (column.data_type(), discriminant(column.values()));
        let search = || literals.iter().map(|literal| search_equal_keys(column, literal)).collect();
        let (cached_type, keys) = self.0.get_or_init(|| (key_type, search()));
        if *cached_type == key_type { keys.clone() } else { search() }
    }
}

/// Returns the keys of the values of `column`'s type that equal `literal`: possibly an empty range,
/// which separates the smaller from the greater ones. `None` if the type has no keys.
fn search_equal_keys(column: &ArrowColumn, literal: &Comparand) -> Option<Range<i128>> {
    let keys = match (column.values(), column.data_type()) {
        (ColumnValues::Int32(_), Type::UInt(_)) => 0..1 << 31,
        (ColumnValues::Int32(_), _) => -1 << 31..1 << 31,
        (ColumnValues::Int64(_), Type::UInt(_)) => 0..1 << 64,
        (ColumnValues::Int64(_), _) => -1 << 63..1 << 63,
        (ColumnValues::Int128(_), _) => 1 - MANTISSA_LIMIT..MANTISSA_LIMIT,
        (ColumnValues::Float32(_), _) => get_f32_key(f32::NEG_INFINITY).into()..1 << 31,
        (ColumnValues::Float64(_), _) => get_f64_key(f64::NEG_INFINITY).into()..1 << 63,
        _ => return None,
    };
    let domain = Domain::from_type(column.data_type());
    let least = convert_key(column, keys.start)?;
    if least.is_stored_below_infinity() && domain.convert(least)? >= *literal {
        return None;
    }
    let find_first = |is_past: fn(std::cmp::Ordering) -> bool| {
        let Range { mut start, mut end } = keys.clone();
        while start < end {
            let middle = start.checked_add_unsigned(end.abs_diff(start) / 2)?;
            match is_past(domain.convert(convert_key(column, middle)?)?.cmp(literal)) {
                true => end = middle,
                false => start = middle + 1,
            }
        }
        Some(start)
    };
    Some(find_first(|ordering| ordering.is_ge())?..find_first(|ordering| ordering.is_gt())?)
}

fn convert_key(column: &ArrowColumn, key: i128) -> Option<ValueRef<'_>> {
    Some(match (column.values(), column.data_type()) {
        (ColumnValues::Int128(_), Type::Decimal { scale, .. }) => {
            ValueRef::Decimal(Decimal::new(key, scale.into())?)
        }
        (ColumnValues::Int128(_), _) => ValueRef::Decimal(Decimal::new(key, 0)?),
        (ColumnValues::Float32(_), _) => {
            ValueRef::Float32(f32::from_bits(reorder_f32_bits(key as i32) as u32))
        }
        (ColumnValues::Float64(_), _) => {
            ValueRef::Float(f64::from_bits(reorder_f64_bits(key as i64) as u64))
        }
        _ => column.convert_integer(key as i64),
    })
}

/// Converts between the bits of a float and its rank in IEEE 754's total order.
#[inline]
fn reorder_f32_bits(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

#[inline]
fn reorder_f64_bits(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

#[inline]
fn get_f32_key(float: f32) -> i32 {
    if float.is_nan() { i32::MAX } else { reorder_f32_bits(float.to_bits() as i32) }
}

#[inline]
fn get_f64_key(float: f64) -> i64 {
    if float.is_nan() { i64::MAX } else { reorder_f64_bits(float.to_bits() as i64) }
}

/// Applies `operator` to each value, NULL or not, and a literal that equals the keys in `equal`.
pub(super) fn compare_keys(
    column: &ArrowColumn,
    operator: Operator,
    equal: &Range<i128>,
) -> Option<BooleanBuffer> {
    Some(match (column.values(), column.data_type()) {
        (ColumnValues::Int32(values), _) => compare_slice(values, |it| it, operator, equal),
        (ColumnValues::Int64(values), Type::UInt(_)) => {
            compare_slice(values, |it| it as u64, operator, equal)
        }
        (ColumnValues::Int64(values), _) => compare_slice(values, |it| it, operator, equal),
        (ColumnValues::Int128(values), _) => compare_slice(values, |it| it, operator, equal),
        (ColumnValues::Float32(values), _) => compare_slice(values, get_f32_key, operator, equal),
        (ColumnValues::Float64(values), _) => compare_slice(values, get_f64_key, operator, equal),
        _ => return None,
    })
}

fn compare_slice<T: Copy, K: Copy + Ord + TryFrom<i128>>(
    values: &[T],
    get_key: impl Fn(T) -> K,
    Operator([less, equal, greater]): Operator,
    equal_keys: &Range<i128>,
) -> BooleanBuffer {
    let select_below = |limit: i128| match K::try_from(limit) {
        Ok(limit) => BooleanBuffer::collect_bool(values.len(), |row| get_key(values[row]) < limit),
        // The limit is one past the greatest key.
        Err(_) => BooleanBuffer::new_set(values.len()),
    };
    let mask = match (less == equal, equal == greater) {
        (true, _) => select_below(equal_keys.end),
        (_, true) => select_below(equal_keys.start),
        _ => &select_below(equal_keys.start) | &!&select_below(equal_keys.end),
    };
    if less { mask } else { !&mask }
}
