//! Serde for [`Decimal`]: text in human-readable formats, `(mantissa, scale)` in a value, and an
//! order-preserving tuple in a key:
//!
//! ```text
//! integer_part  0                             an integer
//! integer_part  biased_exponent  high  low    any other number
//! ```
//!
//! All four are integers with the number's sign. `integer_part` is clamped to ±10^38. The remainder
//! is `0.high low × 10^(|biased_exponent| - EXPONENT_BIAS)`: `high` has 18 digits and `low` has 20.

use std::fmt;
use std::fmt::NumBuffer;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::decimal::{
    Decimal, MANTISSA_LIMIT, MAX_DIGITS, MAX_SCALE, POWERS_OF_TEN, get_power_of_ten,
};
use crate::codec::key;

/// Makes the biased exponent of every non-integer nonzero.
const EXPONENT_BIAS: i32 = MAX_SCALE + 1;
/// The place value of `high`.
const HIGH_UNIT: i128 = POWERS_OF_TEN[20];

impl Decimal {
    /// Name of the newtype around the text, which lets a serializer recognize it as a number.
    pub(crate) const SERDE_NAME: &str = "mr::Decimal";

    #[inline]
    fn serialize_key<S: Serializer>(self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { mantissa, scale } = self;
        let (integer_part, remainder) = match get_power_of_ten(scale) {
            Some(1) => (mantissa, 0),
            Some(unit) => (mantissa / unit, mantissa % unit),
            None if scale > 0 => (0, mantissa),
            None => match self.mantissa_at(0).and_then(|integer_part| Self::new(integer_part, 0)) {
                Some(integer_part) => (integer_part.mantissa, 0),
                None => (mantissa.signum() * MANTISSA_LIMIT, mantissa),
            },
        };
        let Some(log) = remainder.unsigned_abs().checked_ilog10() else {
            return (integer_part, 0).serialize(serializer);
        };
        let len = log as i32 + 1;
        let biased_exponent = remainder.signum() as i32 * (len - scale + EXPONENT_BIAS);
        let digits = remainder * POWERS_OF_TEN[(MAX_DIGITS - len) as usize];
        (integer_part, biased_exponent, digits / HIGH_UNIT, digits % HIGH_UNIT)
            .serialize(serializer)
    }

    fn from_key(integer_part: i128, biased_exponent: i16, high: i128, low: i128) -> Option<Self> {
        let mut mantissa = high.checked_mul(HIGH_UNIT)?.checked_add(low)?;
        let mut scale = MAX_DIGITS + EXPONENT_BIAS - i32::from(biased_exponent).abs();
        while mantissa % 10 == 0 && scale > -MAX_SCALE {
            (mantissa, scale) = (mantissa / 10, scale - 1);
        }
        let remainder = Self::new(mantissa, scale)?;
        Self::new(integer_part, 0)
            .map_or(Some(remainder), |integer_part| integer_part.checked_add(remainder))
    }
}

impl Serialize for Decimal {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if key::is_serializer::<S>() {
            self.serialize_key(serializer)
        } else if !serializer.is_human_readable() {
            (self.mantissa, self.scale).serialize(serializer)
        } else if let Some(integer) = self.to_i64() {
            serializer.serialize_newtype_struct(
                Self::SERDE_NAME,
                integer.format_into(&mut NumBuffer::new()),
            )
        } else {
            serializer.serialize_newtype_struct(Self::SERDE_NAME, &format_args!("{self}"))
        }
    }
}

impl<'de> Deserialize<'de> for Decimal {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if key::is_deserializer::<D>() {
            deserializer.deserialize_tuple(4, DecimalKeyVisitor)
        } else if deserializer.is_human_readable() {
            deserializer.deserialize_str(DecimalTextVisitor)
        } else {
            let (mantissa, scale) = Deserialize::deserialize(deserializer)?;
            Self::new(mantissa, scale).ok_or_else(out_of_range_error)
        }
    }
}

#[cold]
fn out_of_range_error<E: de::Error>() -> E {
    E::custom("the mantissa or scale of an encoded decimal is out of range")
}

struct DecimalKeyVisitor;

impl<'de> Visitor<'de> for DecimalKeyVisitor {
    type Value = Decimal;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a decimal number")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Decimal, A::Error> {
        let mut next = || parts.next_element::<i128>()?.ok_or_else(out_of_range_error::<A::Error>);
        match (next()?, i16::try_from(next()?)) {
            (integer_part, Ok(0)) => Decimal::new(integer_part, 0),
            (integer_part, Ok(biased_exponent)) => {
                Decimal::from_key(integer_part, biased_exponent, next()?, next()?)
            }
            _ => None,
        }
        .ok_or_else(out_of_range_error)
    }
}

/// Visits text, or the mantissa and scale that the deserializer of an Arrow column passes instead.
pub(crate) struct DecimalTextVisitor;

impl<'de> Visitor<'de> for DecimalTextVisitor {
    type Value = Decimal;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a decimal number as text")
    }

    #[inline]
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Decimal, E> {
        text.parse().map_err(E::custom)
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Decimal, A::Error> {
        let mut next = || parts.next_element::<i128>()?.ok_or_else(out_of_range_error::<A::Error>);
        let (mantissa, scale) = (next()?, i32::try_from(next()?).ok());
        scale.and_then(|scale| Decimal::new(mantissa, scale)).ok_or_else(out_of_range_error)
    }
}
