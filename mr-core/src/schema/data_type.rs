//! The type of a column.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{LazyLock, Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize};

use super::Column;

/// The type of a column, or of a value inside a nested column.
///
/// Nested types refer to their children, so that a type is `Copy`. Write a constant as
/// `Type::List(&Type::Text)`, and use [`list`](Self::list), [`structure`](Self::structure) or
/// [`map`](Self::map) for children that are known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[doc(alias = "DataType")]
pub enum Type {
    /// Undeclared: each field has its own [`Kind`](crate::Kind).
    Any,
    /// UTF-8 text.
    Text,
    /// Arbitrary bytes.
    Bytes,
    /// `true` or `false`.
    Bool,
    /// A signed integer of this many bits.
    Int(u8),
    /// An unsigned integer of this many bits.
    UInt(u8),
    /// A float of this many bits.
    Float(u8),
    /// A fixed-point decimal.
    Decimal {
        /// The total number of digits.
        precision: u8,
        /// The number of digits after the decimal point.
        scale: u8,
    },
    /// A date. Its text is ISO 8601.
    Date,
    /// A date and time. Its text is ISO 8601.
    Timestamp {
        /// The number of fractional-second digits: 0, 3, 6 or 9.
        digits: u8,
        /// Whether it is an instant, whose text ends in `Z`, or a local date and time.
        utc: bool,
    },
    /// A time of day. Its text is ISO 8601.
    Time {
        /// The number of fractional-second digits: 0, 3, 6 or 9.
        digits: u8,
        /// Whether its text ends in `Z`.
        utc: bool,
    },
    /// A UUID. Its text is hexadecimal, with hyphens.
    Uuid,
    /// JSON text of any structure.
    Json,
    /// An elapsed time. Its text is ISO 8601, such as `PT1.5S`.
    Duration {
        /// The number of fractional-second digits: 0, 3, 6 or 9.
        digits: u8,
    },
    /// Parquet's INTERVAL: months, days and milliseconds, none of which converts to another. Its
    /// text is ISO 8601, such as `P1Y2M3DT4.005S`.
    CalendarInterval,
    /// A column whose values are all NULL.
    Null,
    /// A list of elements of this type. Its text is a JSON array.
    List(#[serde(deserialize_with = "deserialize_type")] &'static Type),
    /// Named fields. Its text is a JSON object.
    Struct(#[serde(deserialize_with = "deserialize_fields")] &'static [Column]),
    /// A list of keys, each with a value. Its text is a JSON object.
    Map {
        /// The type of the keys.
        #[serde(deserialize_with = "deserialize_type")]
        key: &'static Type,
        /// The type of the values.
        #[serde(deserialize_with = "deserialize_type")]
        value: &'static Type,
    },
}

impl Type {
    /// The digits of a timestamp or a time whose unit is inferred from its values.
    pub(crate) const INFERRED_DIGITS: u8 = u8::MAX;
    /// A decimal whose precision and scale are inferred from its values.
    #[cfg(feature = "parquet")]
    pub(crate) const INFERRED_DECIMAL: Self = Self::Decimal { precision: 0, scale: 0 };

    /// Returns the type of a list of `element`.
    pub fn list(element: Self) -> Self {
        Self::List(intern_type(element))
    }

    /// Returns the type of a struct of `fields`.
    pub fn structure(fields: Vec<Column>) -> Self {
        Self::Struct(intern_fields(fields))
    }

    /// Returns the type of a map from `key` to `value`.
    pub fn map(key: Self, value: Self) -> Self {
        Self::Map { key: intern_type(key), value: intern_type(value) }
    }

    /// Whether it is an integer, a float or a decimal.
    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Int(_) | Self::UInt(_) | Self::Float(_) | Self::Decimal { .. })
    }

    /// Whether it is or contains [`Any`](Self::Any), or a decimal of precision 0. A Parquet output
    /// infers those parts from the values.
    pub fn is_incomplete(self) -> bool {
        match self {
            Self::Any | Self::Decimal { precision: 0, .. } => true,
            Self::Timestamp { digits, .. } | Self::Time { digits, .. } => {
                digits == Self::INFERRED_DIGITS
            }
            Self::List(element) => element.is_incomplete(),
            Self::Struct(fields) => fields.iter().any(|field| field.data_type.is_incomplete()),
            Self::Map { key, value } => key.is_incomplete() || value.is_incomplete(),
            _ => false,
        }
    }

    /// Whether it is a list, a struct or a map.
    pub fn is_nested(self) -> bool {
        matches!(self, Self::List(_) | Self::Struct(_) | Self::Map { .. })
    }
}

/// The children of nested types. Each distinct one is allocated once per process.
type InternTable<T> = LazyLock<Mutex<HashSet<&'static T>>>;

fn intern<T: Eq + Hash + ?Sized>(table: &InternTable<T>, value: Box<T>) -> &'static T {
    let mut table = table.lock().unwrap_or_else(PoisonError::into_inner);
    table.get(&*value).copied().unwrap_or_else(|| {
        let interned = &*Box::leak(value);
        table.insert(interned);
        interned
    })
}

fn intern_type(data_type: Type) -> &'static Type {
    static TYPES: InternTable<Type> = LazyLock::new(Mutex::default);
    intern(&TYPES, Box::new(data_type))
}

fn intern_fields(fields: Vec<Column>) -> &'static [Column] {
    static FIELDS: InternTable<[Column]> = LazyLock::new(Mutex::default);
    intern(&FIELDS, fields.into())
}

fn deserialize_type<'de, D: Deserializer<'de>>(input: D) -> Result<&'static Type, D::Error> {
    Type::deserialize(input).map(intern_type)
}

fn deserialize_fields<'de, D: Deserializer<'de>>(input: D) -> Result<&'static [Column], D::Error> {
    Vec::deserialize(input).map(intern_fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_types_round_trip_through_json_to_one_allocation() {
        let fields = vec![Column::new("tags", Type::List(&Type::Text))];
        let original = Type::map(Type::Text, Type::structure(fields));
        let text = serde_json::to_string(&original).unwrap();
        let parsed: Type = serde_json::from_str(&text).unwrap();
        let (Type::Map { value: first, .. }, Type::Map { value: second, .. }) = (original, parsed)
        else {
            panic!("{parsed:?} is not a map");
        };
        assert_eq!(parsed, original);
        assert!(std::ptr::eq(first, second));
    }
}
