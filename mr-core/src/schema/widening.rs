//! The narrowest type that holds the values of two types.

use super::{Column, Type};

/// Maximum precision of a decimal.
const MAX_PRECISION: u8 = 76;

impl Column {
    /// [Widens](Type::widen) the column, so that it also holds the values of `other`.
    pub fn widen(&mut self, other: &Self) {
        self.has_untyped_text = !self.has_strings() && !other.has_strings();
        #[cfg(feature = "parquet")]
        let other = &{
            let mut other = other.clone();
            other.widen_dictionary_indices();
            self.widen_dictionary_indices();
            other
        };
        if self.data_type != other.data_type || self.arrow_field != other.arrow_field {
            self.arrow_field = None;
        }
        self.data_type = self.data_type.widen(other.data_type);
    }

    /// Whether the column may have strings of a typed format, which must stay text.
    pub(super) fn has_strings(&self) -> bool {
        matches!(self.data_type, Type::Any | Type::Text | Type::Bytes) && !self.has_untyped_text
    }
}

impl Type {
    /// Returns a type that holds every value of `self` and of `other` exactly, or [`Type::Any`] if
    /// there is none. Nested types are widened element by element, and field by field.
    ///
    /// ```
    /// # use mr_core::Type;
    /// assert_eq!(Type::Int(8).widen(Type::UInt(32)), Type::Int(64));
    /// assert_eq!(Type::Int(64).widen(Type::Float(64)), Type::Any);
    /// ```
    pub fn widen(self, other: Self) -> Self {
        self.widen_or_else(other, |_, _| Self::Any)
    }

    /// Like [`widen`](Self::widen), where `resolve_conflict` decides for types without a common one.
    pub(crate) fn widen_or_else(
        self,
        other: Self,
        resolve_conflict: fn(Self, Self) -> Self,
    ) -> Self {
        let widen = |left: &Self, right: &Self| left.widen_or_else(*right, resolve_conflict);
        match (self, other) {
            _ if self == other => self,
            (Self::List(left), Self::List(right)) => Self::list(widen(left, right)),
            (Self::Map { key, value }, Self::Map { key: other_key, value: other_value }) => {
                Self::map(widen(key, other_key), widen(value, other_value))
            }
            (Self::Struct(left), Self::Struct(right)) => {
                let mut fields = left.to_vec();
                for field in right {
                    match fields.iter_mut().find(|known| known.name == field.name) {
                        Some(known) => {
                            let data_type = widen(&known.data_type, &field.data_type);
                            *known = Column::new(&field.name, data_type);
                        }
                        None => fields.push(field.clone()),
                    }
                }
                Self::structure(fields)
            }
            _ => widen_scalar(self, other)
                .or_else(|| widen_scalar(other, self))
                .or_else(|| widen_to_decimal(self, other))
                .unwrap_or_else(|| resolve_conflict(self, other)),
        }
    }
}

/// Handles each pair of types in one of its two orders.
fn widen_scalar(left: Type, right: Type) -> Option<Type> {
    use Type::{Bytes, Date, Duration, Float, Int, Json, Null, Text, Time, Timestamp, UInt};
    Some(match (left, right) {
        (Null, _) | (Json, Text) | (Text, Bytes) | (Date, Timestamp { utc: false, .. }) => right,
        (Int(left), Int(right)) => Int(left.max(right)),
        (UInt(left), UInt(right)) => UInt(left.max(right)),
        (Int(signed), UInt(unsigned @ ..=32)) => Int(signed.max(2 * unsigned)),
        (Float(left), Float(right)) => Float(left.max(right)),
        (Int(..=32) | UInt(..=32), Float(_)) => Float(64),
        (Timestamp { digits, .. } | Time { digits, .. } | Duration { digits }, _) => {
            let (Timestamp { digits: wider, .. }
            | Time { digits: wider, .. }
            | Duration { digits: wider }) = right
            else {
                return None;
            };
            (digits < wider && left.with_digits(wider) == right).then_some(right)?
        }
        _ => return None,
    })
}

fn widen_to_decimal(left: Type, right: Type) -> Option<Type> {
    let count_digits = |data_type| match data_type {
        Type::Int(bits @ 2..=128) => Some(((1_u128 << (bits - 1)).ilog10() as u8 + 1, 0)),
        Type::UInt(bits @ 1..=128) => Some(((u128::MAX >> (128 - bits)).ilog10() as u8 + 1, 0)),
        Type::Decimal { precision, scale } => Some((precision.checked_sub(scale)?, scale)),
        _ => None,
    };
    let (left, right) = (count_digits(left)?, count_digits(right)?);
    let scale = left.1.max(right.1);
    let precision = left.0.max(right.0).checked_add(scale)?;
    (precision <= MAX_PRECISION).then_some(Type::Decimal { precision, scale })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_widen_losslessly_in_either_order() {
        for (left, right, expected) in [
            ("int", "bigint", "bigint"),
            ("bigint", "ubigint", "decimal(20,0)"),
            ("int", "decimal(5,2)", "decimal(12,2)"),
            ("decimal(76,0)", "decimal(2,1)", "any"),
            ("int", "float", "double"),
            ("timestamp(3)", "timestamp(9)", "timestamp(9)"),
            ("timestamp(3)", "timestamptz", "any"),
            ("date", "timestamp", "timestamp"),
            ("null", "uuid[]", "uuid[]"),
            ("map(text, int[])", "map(text, long[])", "map(text, long[])"),
            ("struct(a int)", "struct(a date, b text)", "struct(a any, b text)"),
        ] {
            let [left, right, expected] =
                [left, right, expected].map(|it| it.parse::<Type>().unwrap());
            assert_eq!((left.widen(right), right.widen(left)), (expected, expected));
        }
    }
}
