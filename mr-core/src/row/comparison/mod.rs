//! Compares typed values.

pub(crate) mod comparand;
pub(crate) mod text_forms;

use std::cmp::Ordering;

use self::comparand::Domain;
use crate::{Kind, Type, ValueRef};

impl ValueRef<'_> {
    /// Compares two values by value. Returns `None` if either is NULL, or if they have no common type.
    ///
    /// - Integers, decimals and floats compare exactly. A float's value is its shortest round-trip
    ///   decimal; `-0.0` equals `0.0`; NaN equals NaN and is the greatest number.
    /// - Dates and timestamps compare by instant. A date is its midnight, and local times are UTC.
    /// - Text compares with text by bytes. For any other value, it is parsed as that value's type.
    /// - Lists, structs, maps and their JSON text compare as their [keys](Self::encode_key) do: element
    ///   by element, with NULL as the greatest element.
    ///
    /// ```
    /// use mr_core::ValueRef::{Float, Int, Text};
    ///
    /// assert!(Int(10).compare(Float(9.5)).unwrap().is_gt());
    /// assert!(Text(b"0.10").compare(Float(0.1)).unwrap().is_eq());
    /// assert_eq!(Text(b"ten").compare(Int(10)), None);
    /// ```
    #[inline]
    pub fn compare(self, other: ValueRef) -> Option<Ordering> {
        match (self, other) {
            (Self::Null, _) | (_, ValueRef::Null) => None,
            (Self::Int(left), ValueRef::Int(right)) => Some(left.cmp(&right)),
            (Self::Text(left), ValueRef::Text(right)) => Some(left.cmp(right)),
            (Self::Float(left), ValueRef::Float(right)) => Some(compare_floats(left, right)),
            (Self::Float32(left), ValueRef::Float32(right)) => {
                Some(compare_floats(left.into(), right.into()))
            }
            _ => self.compare_converted(other),
        }
    }

    /// If one value is nested and the other is too or represents one, compares their keys as `data_type`.
    #[inline]
    pub(crate) fn compare_nested(self, other: ValueRef, data_type: Type) -> Option<Ordering> {
        if self.kind() != Kind::Json && other.kind() != Kind::Json {
            return None;
        }
        Some(self.encode_nested_key(data_type)?[..].cmp(&other.encode_nested_key(data_type)?[..]))
    }

    fn compare_converted(self, other: ValueRef) -> Option<Ordering> {
        let nested_type = cfg_select! {
            feature = "parquet" => self.get_nested_type().or(other.get_nested_type()).unwrap_or(Type::Any),
            _ => Type::Any,
        };
        if let Some(ordering) = self.compare_nested(other, nested_type) {
            return Some(ordering);
        }
        let domain = match (Domain::from_value(self), Domain::from_value(other)) {
            (Domain::Text, domain) | (domain, Domain::Text) => domain,
            (left, right) => (left == right).then_some(left)?,
        };
        Some(domain.convert(self)?.cmp(&domain.convert(other)?))
    }
}

#[inline]
fn compare_floats(left: f64, right: f64) -> Ordering {
    left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

#[cfg(test)]
mod tests {
    use super::ValueRef::{self, BigNumber, Date, Decimal, Float, Float32, Int, Text, Timestamp};
    use crate::Ticks;

    /// Asserts that the values of a group are equal, and that the groups ascend.
    fn assert_ascending(groups: &[&[ValueRef]]) {
        let ranked = || groups.iter().enumerate().flat_map(|(rank, it)| it.iter().zip([rank; 9]));
        for (left, left_rank) in ranked() {
            for (right, right_rank) in ranked() {
                let expected = Some(left_rank.cmp(&right_rank));
                assert_eq!(left.compare(*right), expected, "{left:?} with {right:?}");
            }
        }
    }

    #[test]
    fn numbers_compare_exactly_across_types() {
        assert_ascending(&[
            &[Float(f64::NEG_INFINITY), Float32(f32::NEG_INFINITY)],
            &[BigNumber(b"-1e999")],
            &[Float(-0.0), Float(0.0), Int(0), Decimal("0.00".parse().unwrap())],
            &[Float(5e-324)],
            &[Float(0.1), Float32(0.1), Decimal("0.10".parse().unwrap())],
            &[BigNumber(b"0.10000000000000000000000000000000000000000001")],
            &[Int(1 << 53), Float(9_007_199_254_740_992.0)],
            &[Int((1 << 53) + 1)],
            &[u64::MAX.into()],
            &[Float(f64::INFINITY)],
            &[Float(f64::NAN), Float(-f64::NAN), Float32(f32::NAN)],
        ]);
    }

    #[test]
    fn dates_and_timestamps_compare_by_instant() {
        let at = |count, digits| Timestamp { ticks: Ticks { count, digits }, utc: digits == 3 };
        assert_ascending(&[
            &[Date(-i32::MAX), at(-i64::MAX, 9)],
            &[Date(1), at(86_400_000, 3), at(86_400, 0), Text(b"1970-01-02T01:00+01:00")],
            &[at(86_400_000_000_001, 9)],
            &[Date(i32::MAX - 1)],
            &[Date(i32::MAX), at(i64::MAX, 6), Text(b"infinity")],
        ]);
        assert_eq!(Date(1).compare(Int(1)), None);
    }
}
