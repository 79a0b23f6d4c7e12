//! The values of a column in the form that a struct field reads. The type and the memory layout are
//! resolved once per batch, so that a read is one comparison and a load.

use arrow_array::cast::AsArray;
use arrow_array::{StringArray, StringViewArray};
use arrow_buffer::{NullBuffer, ScalarBuffer};

use super::column::{ArrowColumn, ColumnValues};
use crate::Type;
use crate::row::value::Ticks;

/// Each `get_` method returns `None` for NULL, and for a column of another type or layout.
pub(in crate::row) struct ScalarColumn {
    nulls: Option<NullBuffer>,
    values: ScalarValues,
}

/// The tag is explicit, because decoding it from a niche takes several instructions.
#[repr(u8)]
enum ScalarValues {
    Integers(ScalarBuffer<i64>),
    /// The bits of `u64`s.
    Unsigned(ScalarBuffer<i64>),
    Decimals {
        mantissas: ScalarBuffer<i64>,
        scale: u8,
    },
    Floats(ScalarBuffer<f64>),
    Dates(ScalarBuffer<i32>),
    Timestamps {
        counts: ScalarBuffer<i64>,
        digits: u8,
        utc: bool,
    },
    Strings(StringArray),
    StringViews(StringViewArray),
    StringDictionary {
        codes: ScalarBuffer<i32>,
        entries: StringArray,
    },
    Other,
}

impl ScalarValues {
    fn try_new(column: &ArrowColumn) -> Option<Self> {
        let get_integers = || match column.values() {
            ColumnValues::Int32(values) => Some(values.iter().map(|&it| it.into()).collect()),
            ColumnValues::Int64(values) => Some(values.clone()),
            ColumnValues::Int128(values) => {
                let narrowed = values.iter().map(|&it| i64::try_from(it).ok());
                narrowed.collect::<Option<Vec<_>>>().map(Into::into)
            }
            _ => None,
        };
        Some(match (column.data_type(), column.values()) {
            (Type::UInt(64), _) => Self::Unsigned(get_integers()?),
            (Type::Int(_) | Type::UInt(_), _) => Self::Integers(get_integers()?),
            (Type::Decimal { scale, .. }, _) => {
                Self::Decimals { mantissas: get_integers()?, scale }
            }
            (Type::Timestamp { digits, utc }, _) => {
                Self::Timestamps { counts: get_integers()?, digits, utc }
            }
            (Type::Date, ColumnValues::Int32(days)) => Self::Dates(days.clone()),
            (_, ColumnValues::Float64(floats)) => Self::Floats(floats.clone()),
            (_, ColumnValues::Dictionary { codes, entries }) => Self::StringDictionary {
                codes: codes.clone(),
                entries: entries.array().as_string_opt()?.clone(),
            },
            (_, ColumnValues::ByteViews(_)) => {
                Self::StringViews(column.array().as_string_view_opt()?.clone())
            }
            _ => Self::Strings(column.array().as_string_opt()?.clone()),
        })
    }
}

impl ScalarColumn {
    pub fn new(column: &ArrowColumn) -> Self {
        let values = ScalarValues::try_new(column).unwrap_or(ScalarValues::Other);
        Self { nulls: column.nulls().cloned(), values }
    }

    #[inline(always)]
    pub fn is_null(&self, index: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index))
    }

    #[inline(always)]
    fn get_values_unless_null(&self, index: usize) -> Option<&ScalarValues> {
        (!self.is_null(index)).then_some(&self.values)
    }

    #[inline(always)]
    pub fn get_integer<I: TryFrom<i64> + TryFrom<u64>>(&self, index: usize) -> Option<I> {
        match self.get_values_unless_null(index)? {
            ScalarValues::Integers(integers) => I::try_from(*integers.get(index)?).ok(),
            ScalarValues::Unsigned(bits) => I::try_from(bits.get(index)?.cast_unsigned()).ok(),
            _ => None,
        }
    }

    /// Returns the mantissa and the scale of a decimal or an integer.
    #[inline(always)]
    pub fn get_decimal(&self, index: usize) -> Option<(i64, u8)> {
        match self.get_values_unless_null(index)? {
            ScalarValues::Decimals { mantissas, scale } => Some((*mantissas.get(index)?, *scale)),
            ScalarValues::Integers(integers) => Some((*integers.get(index)?, 0)),
            _ => None,
        }
    }

    /// Returns a float, or the nearest float to a decimal or an integer.
    #[inline(always)]
    pub fn get_float(&self, index: usize) -> Option<f64> {
        const POWERS_OF_TEN: [f64; 10] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
        if let ScalarValues::Floats(floats) = self.get_values_unless_null(index)? {
            return floats.get(index).copied();
        }
        let (mantissa, scale) = self.get_decimal(index)?;
        let unit = POWERS_OF_TEN.get(usize::from(scale))?;
        // Both operands are exact, so the division rounds once.
        (mantissa.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then(|| mantissa as f64 / unit)
    }

    /// Returns a date's days since 1970-01-01.
    #[inline(always)]
    pub fn get_days(&self, index: usize) -> Option<i32> {
        match self.get_values_unless_null(index)? {
            ScalarValues::Dates(days) => days.get(index).copied(),
            _ => None,
        }
    }

    /// Returns a finite timestamp, if the column's `utc` equals `is_utc`.
    #[inline(always)]
    pub fn get_timestamp(&self, index: usize, is_utc: bool) -> Option<Ticks> {
        match *self.get_values_unless_null(index)? {
            ScalarValues::Timestamps { ref counts, digits, utc } if utc == is_utc => {
                Some(Ticks { count: *counts.get(index)?, digits }).filter(|it| !it.is_infinite())
            }
            _ => None,
        }
    }

    /// Returns a string without validating it: Arrow's string arrays are UTF-8.
    #[inline(always)]
    pub fn get_str(&self, index: usize) -> Option<&str> {
        let (strings, index) = match self.get_values_unless_null(index)? {
            ScalarValues::StringDictionary { codes, entries } => {
                (entries, *codes.get(index)? as usize)
            }
            ScalarValues::Strings(strings) => (strings, index),
            ScalarValues::StringViews(views) => return Some(views.value(index)),
            _ => return None,
        };
        Some(strings.value(index))
    }
}
