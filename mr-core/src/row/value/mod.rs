//! Typed values: one field of a row, borrowed from its batch.

mod calendar_interval;
mod format;
pub(crate) mod json;
mod key;
mod parse;
pub(crate) mod temporal;
mod time_unit;

pub use self::temporal::Ticks;
pub use self::time_unit::TimeUnit;
#[cfg(feature = "parquet")]
use super::arrow::nested::{ListRef, MapRef, StructRef};
use crate::{Decimal, Field, Kind, Type, parse_int};

/// One typed value of a row. [`Row::value`](crate::Row::value) returns it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ValueRef<'a> {
    /// No value.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// An integer within the range of `i64`, from a column of any integer type.
    Int(i64),
    /// A float of 16 or 32 bits.
    Float32(f32),
    /// A float of 64 bits.
    Float(f64),
    /// An exact decimal, or an integer beyond the range of `i64`.
    Decimal(Decimal),
    /// The text of a number that exceeds the digits or the exponent of a [`Decimal`].
    BigNumber(&'a [u8]),
    /// A string, or any field of a format without types. From a text file it need not be UTF-8.
    Text(&'a [u8]),
    /// Arbitrary bytes.
    Bytes(&'a [u8]),
    /// Days since 1970-01-01. `i32::MAX` is infinity, and its negation is negative infinity.
    Date(i32),
    /// The time since 1970-01-01T00:00:00.
    Timestamp {
        /// The time, which may be [infinite](Ticks::is_infinite).
        ticks: Ticks,
        /// Whether it is an instant, or a local date and time.
        utc: bool,
    },
    /// A time of day.
    Time {
        /// The time since midnight.
        ticks: Ticks,
        /// Whether it is in UTC.
        utc: bool,
    },
    /// An elapsed time.
    Duration(Ticks),
    /// The months, days and milliseconds of a [`Type::CalendarInterval`].
    CalendarInterval([u32; 3]),
    /// A UUID, in big-endian order.
    Uuid([u8; 16]),
    /// JSON text: a nested value of a text format, or a value of a JSON column.
    Json(&'a [u8]),
    /// A list in an Arrow array.
    #[cfg(feature = "parquet")]
    List(ListRef<'a>),
    /// A struct in an Arrow array.
    #[cfg(feature = "parquet")]
    Struct(StructRef<'a>),
    /// A map in an Arrow array.
    #[cfg(feature = "parquet")]
    Map(MapRef<'a>),
}

impl<'a> ValueRef<'a> {
    /// Returns the value of a text field in a column of `data_type`. If the type is undeclared or
    /// cannot hold the text, the field's [`Kind`] decides.
    #[inline]
    pub fn from_field(field: Field<'a>, data_type: Type) -> Self {
        let Field { kind, bytes } = field;
        if !matches!(data_type, Type::Any | Type::Text)
            && let Some(value) = field.get().and_then(|text| Self::parse(text, data_type))
        {
            return value;
        }
        match kind {
            Kind::Null => Self::Null,
            Kind::Text => Self::Text(bytes),
            Kind::Number => match parse_int(bytes) {
                Some(integer) => Self::Int(integer),
                None => Self::parse_number(bytes).unwrap_or(Self::Text(bytes)),
            },
            Kind::Bool => Self::Bool(bytes == b"true"),
            Kind::Json => Self::Json(bytes),
        }
    }

    /// Returns the integer that stores the value in a column of `data_type`, if that needs no
    /// conversion: an integer, a mantissa, days or ticks.
    #[cfg(feature = "parquet")]
    #[inline]
    pub(crate) fn to_word(self, data_type: Type) -> Option<i64> {
        match (self, data_type) {
            (Self::Int(integer), Type::Int(64)) => Some(integer),
            (Self::Date(days), Type::Date) => Some(days.into()),
            (Self::Timestamp { ticks, utc }, _) => {
                (data_type == Type::Timestamp { digits: ticks.digits, utc }).then_some(ticks.count)
            }
            (Self::Decimal(decimal), Type::Decimal { precision, scale }) => {
                let (units, value_scale) = decimal.to_units()?;
                let digit_count = units.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1);
                (value_scale == scale && digit_count <= precision.into()).then_some(units)
            }
            _ => None,
        }
    }

    /// Whether it is the date or the timestamp with the least integer. That is finite, so it is
    /// greater than `-infinity`, whose integer is greater.
    #[cfg(feature = "parquet")]
    pub(crate) fn is_stored_below_infinity(self) -> bool {
        matches!(
            self,
            Self::Date(i32::MIN) | Self::Timestamp { ticks: Ticks { count: i64::MIN, .. }, .. }
        )
    }

    /// Whether it is [`Null`](Self::Null).
    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }
}

impl From<u64> for ValueRef<'_> {
    #[inline]
    fn from(integer: u64) -> Self {
        let to_decimal = |_| Self::Decimal(Decimal::new(integer.into(), 0).unwrap_or_default());
        i64::try_from(integer).map_or_else(to_decimal, Self::Int)
    }
}
