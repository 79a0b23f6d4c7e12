//! Converts values of different types to one totally ordered and hashable representation.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::text_forms::{parse_boolean, parse_instant, parse_time_of_day};
use crate::number::grammar::{DecimalLiteral, scan_number};
use crate::number::integer::parse_short_decimal;
use crate::row::value::temporal::{convert_days_to_nanos, parse_duration};
use crate::{Buffer, Decimal, Number, Type, ValueRef};

/// A set of types whose values compare with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Domain {
    /// Text, bytes, and the JSON text of nested values.
    Text,
    Number,
    Bool,
    /// Dates and timestamps.
    Instant,
    Time,
    Duration,
    Uuid,
}

/// A non-NULL value of a [`Domain`]. Only values of one domain may be compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Comparand<'a> {
    Text(Cow<'a, [u8]>),
    Number(ExactNumber<'a>),
    /// A boolean, a UUID, or nanoseconds.
    Ordinal(i128),
}

/// A number of any length. NaN equals itself and is the greatest.
#[derive(Clone, Debug)]
pub(crate) enum ExactNumber<'a> {
    Decimal(Decimal),
    /// Text in the number grammar that a [`Decimal`] cannot hold.
    Text(Cow<'a, [u8]>),
}

impl Domain {
    pub fn from_type(data_type: Type) -> Self {
        match data_type {
            _ if data_type.is_numeric() => Self::Number,
            Type::Bool => Self::Bool,
            Type::Date | Type::Timestamp { .. } => Self::Instant,
            Type::Time { .. } => Self::Time,
            Type::Duration { .. } => Self::Duration,
            Type::Uuid => Self::Uuid,
            _ => Self::Text,
        }
    }

    #[inline]
    pub fn from_value(value: ValueRef) -> Self {
        use ValueRef::{BigNumber, Decimal, Float, Float32, Int};
        match value {
            Int(_) | Float32(_) | Float(_) | Decimal(_) | BigNumber(_) => Self::Number,
            ValueRef::Bool(_) => Self::Bool,
            ValueRef::Date(_) | ValueRef::Timestamp { .. } => Self::Instant,
            ValueRef::Time { .. } => Self::Time,
            ValueRef::Duration(_) => Self::Duration,
            ValueRef::Uuid(_) => Self::Uuid,
            _ => Self::Text,
        }
    }

    /// Returns `None` if `text` is not a value of this domain.
    #[inline]
    pub fn parse(self, text: &[u8]) -> Option<Comparand<'_>> {
        Some(match self {
            Self::Text => Comparand::Text(text.into()),
            Self::Number => Comparand::Number(ExactNumber::parse(text)?),
            Self::Bool => Comparand::Ordinal(parse_boolean(text)?.into()),
            Self::Instant => Comparand::Ordinal(parse_instant(text)?),
            Self::Time => Comparand::Ordinal(parse_time_of_day(text)?),
            Self::Duration => Comparand::Ordinal(parse_duration(text)?),
            Self::Uuid => match ValueRef::parse(text, Type::Uuid)? {
                ValueRef::Uuid(bytes) => convert_uuid(bytes),
                _ => return None,
            },
        })
    }

    /// Converts a non-NULL value. The text of a value of another domain is [parsed](Self::parse).
    #[inline]
    pub fn convert(self, value: ValueRef<'_>) -> Option<Comparand<'_>> {
        let parse_float = |text: &str| Some(self.parse(text.as_bytes())?.into_owned());
        Some(match (self, value) {
            (Self::Number, ValueRef::Int(it)) => Comparand::Number(ExactNumber::Decimal(it.into())),
            (Self::Number, ValueRef::Decimal(it)) => Comparand::Number(ExactNumber::Decimal(it)),
            (Self::Bool, ValueRef::Bool(it)) => Comparand::Ordinal(it.into()),
            (Self::Instant, ValueRef::Date(days)) => {
                Comparand::Ordinal(convert_days_to_nanos(days))
            }
            (Self::Instant, ValueRef::Timestamp { ticks, .. }) => {
                Comparand::Ordinal(ticks.to_nanos())
            }
            (Self::Time, ValueRef::Time { ticks, .. })
            | (Self::Duration, ValueRef::Duration(ticks)) => {
                Comparand::Ordinal(ticks.to_finite_nanos())
            }
            (Self::Uuid, ValueRef::Uuid(bytes)) => convert_uuid(bytes),
            (_, ValueRef::Float(float)) => parse_float(zmij::Buffer::new().format(float))?,
            (_, ValueRef::Float32(float)) => parse_float(zmij::Buffer::new().format(float))?,
            _ => match value.to_text() {
                Cow::Borrowed(text) => self.parse(text)?,
                Cow::Owned(text) => self.parse(&text)?.into_owned(),
            },
        })
    }
}

fn convert_uuid(bytes: [u8; 16]) -> Comparand<'static> {
    Comparand::Ordinal(i128::from_be_bytes(bytes) ^ i128::MIN)
}

impl<'a> ValueRef<'a> {
    /// Returns the [formatted](Self::format) value, borrowed if the value is text already.
    #[inline]
    pub(crate) fn to_text(self) -> Cow<'a, [u8]> {
        match self {
            Self::BigNumber(text) | Self::Text(text) | Self::Bytes(text) | Self::Json(text) => {
                text.into()
            }
            _ => self.format_to_vec().into(),
        }
    }

    #[inline(never)]
    fn format_to_vec(self) -> Vec<u8> {
        let mut text = Buffer::default();
        self.format(&mut text);
        text.to_vec()
    }
}

impl Comparand<'_> {
    pub fn into_owned(self) -> Comparand<'static> {
        match self {
            Self::Text(text) => Comparand::Text(text.into_owned().into()),
            Self::Number(ExactNumber::Decimal(it)) => Comparand::Number(ExactNumber::Decimal(it)),
            Self::Number(ExactNumber::Text(text)) => {
                Comparand::Number(ExactNumber::Text(text.into_owned().into()))
            }
            Self::Ordinal(ordinal) => Comparand::Ordinal(ordinal),
        }
    }
}

impl<'a> ExactNumber<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        if let Some((mantissa, scale)) = parse_short_decimal(text) {
            return Some(Self::Decimal(Decimal::from_units(mantissa, scale)));
        }
        // The scan comes first, because `Decimal::parse` formats an error for text that fails it.
        let decimal =
            matches!(scan_number(text)?, Number::Finite(_)).then(|| Decimal::parse(text).ok());
        Some(decimal.flatten().map_or(Self::Text(text.into()), Self::Decimal))
    }

    fn to_text(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Decimal(decimal) => decimal.to_string().into_bytes().into(),
            Self::Text(text) => Cow::Borrowed(text),
        }
    }

    #[cold]
    fn compare_texts(&self, other: &Self) -> Ordering {
        scan_number(&self.to_text()).cmp(&scan_number(&other.to_text()))
    }
}

impl Ord for ExactNumber<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Decimal(left), Self::Decimal(right)) => left.cmp(right),
            _ => self.compare_texts(other),
        }
    }
}

impl PartialOrd for ExactNumber<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ExactNumber<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ExactNumber<'_> {}

/// Hashes the digits without trailing zeros, modulo 2^64, which all text forms of a number share.
impl Hash for ExactNumber<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(match self {
            Self::Decimal(decimal) => {
                let mut magnitude = decimal.parts().0.unsigned_abs();
                while magnitude != 0 && magnitude.is_multiple_of(10) {
                    magnitude /= 10;
                }
                magnitude as u64
            }
            Self::Text(text) => DecimalLiteral::scan(text).map_or(0, |literal| {
                let digits = literal.integer.iter().chain(literal.fraction);
                let reversed = digits.rev().skip_while(|&&digit| digit == b'0');
                let prepend = |(sum, unit): (u64, u64), digit: &u8| {
                    (
                        sum.wrapping_add(unit.wrapping_mul((digit - b'0').into())),
                        unit.wrapping_mul(10),
                    )
                };
                reversed.fold((0, 1), prepend).0
            }),
        });
    }
}
