//! Decides from column statistics whether a range of rows may contain a match.

use std::cmp::Ordering;

use super::expression::Outcome;
use super::predicate::{Check, Predicate};
use super::syntax::Operator;
use crate::row::comparison::comparand::{Comparand, Domain};
use crate::{Field, Kind, Type, ValueRef};

/// The statistics of one column over a range of rows, such as a Parquet row group.
#[derive(Clone, Copy, Debug)]
pub struct Bounds<'a> {
    /// The lower bound: in numeric order for a [`Kind::Number`], and otherwise in byte order.
    pub min: Option<Field<'a>>,
    /// The upper bound, excluding NaN.
    pub max: Option<Field<'a>>,
    /// The number of NULL values.
    pub nulls: Option<u64>,
    /// The number of values, including NULLs.
    pub rows: u64,
    /// Whether there may be a NaN that `max` excludes.
    pub may_have_nan: bool,
}

/// Like [`Bounds`], with typed values in the order of [`ValueRef::compare`]. A bound need not occur
/// among the values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ColumnStatistics<'a> {
    pub min: Option<ValueRef<'a>>,
    /// The upper bound, excluding NaN.
    pub max: Option<ValueRef<'a>>,
    pub null_count: Option<u64>,
    /// The number of values, including NULLs.
    pub row_count: u64,
    pub may_have_nan: bool,
}

impl<'a> ColumnStatistics<'a> {
    pub(super) fn from_bounds(bounds: &Bounds<'a>, data_type: Type) -> Self {
        let convert = |field: Field<'a>| match (field.kind, data_type.is_numeric()) {
            (Kind::Text, true) => ValueRef::Null,
            _ => ValueRef::from_field(field, data_type),
        };
        Self {
            min: bounds.min.map(convert),
            max: bounds.max.map(convert),
            null_count: bounds.nulls,
            row_count: bounds.rows,
            may_have_nan: bounds.may_have_nan,
        }
    }

    fn has_values(&self) -> bool {
        self.null_count != Some(self.row_count)
    }

    /// Returns the bounds that are ordered as `domain` is.
    fn convert_bounds(&self, domain: Domain) -> [Option<Comparand<'a>>; 2] {
        let bounds = [self.min, self.max];
        // A NaN may have invalidated the writer's comparisons.
        let has_nan = bounds.iter().flatten().any(|bound| match *bound {
            ValueRef::Float(float) => float.is_nan(),
            ValueRef::Float32(float) => float.is_nan(),
            _ => false,
        });
        let is_usable =
            |bound: &ValueRef| !has_nan && !bound.is_null() && Domain::from_value(*bound) == domain;
        bounds.map(|bound| domain.convert(bound.filter(is_usable)?))
    }
}

impl Predicate {
    /// Whether a row with these statistics could be true or invalid.
    pub(super) fn may_match<'a>(
        &self,
        get_statistics: impl Fn(usize) -> Option<ColumnStatistics<'a>>,
    ) -> bool {
        let Some(statistics) = get_statistics(self.column) else { return true };
        match self.check {
            Check::IsNull { is_negated: false } => statistics.null_count != Some(0),
            _ if !statistics.has_values() => false,
            // The bounds of JSON text are in byte order.
            _ if self.for_nested.is_some() => true,
            Check::CompareColumn { operator, other, types } => {
                get_statistics(other).is_none_or(|other| {
                    let is_unordered = statistics.may_have_nan
                        || other.may_have_nan
                        || types == [Type::Any; 2]
                        || self.nested_type != Type::Any
                        || Domain::from_type(types[0]) != Domain::from_type(types[1]);
                    let ranges = [&statistics, &other].map(|it| it.convert_bounds(self.domain));
                    let [left, right] =
                        ranges.each_ref().map(|it| it.each_ref().map(Option::as_ref));
                    other.has_values() && (is_unordered || may_compare(left, operator, right))
                })
            }
            _ => {
                let bound = statistics.min.or(statistics.max);
                bound.map_or(self, |it| self.select_for(it)).may_match_range(&statistics)
                    || statistics.may_have_nan
                        && self.evaluate_values(|_| ValueRef::Float(f64::NAN)) != Outcome::False
            }
        }
    }

    fn may_match_range(&self, statistics: &ColumnStatistics) -> bool {
        let bounds = statistics.convert_bounds(self.domain);
        let [min, max] = bounds.each_ref().map(Option::as_ref);
        match &self.check {
            Check::Compare { operator, literal, .. } => {
                may_compare([min, max], *operator, [Some(literal); 2])
            }
            Check::In { set, is_negated: false } => {
                let start = set.sorted.partition_point(|it| min.is_some_and(|min| it < min));
                set.sorted.get(start).is_some_and(|it| max.is_none_or(|max| it <= max))
            }
            Check::In { set, is_negated: true } => {
                min != max
                    || min.is_none_or(|min| set.sorted.binary_search_by(|it| it.cmp(min)).is_err())
            }
            Check::Like { pattern, is_negated: false } => {
                let prefix = pattern.get_prefix();
                let compare_prefix = |bound: Option<&Comparand>| match bound? {
                    Comparand::Text(text) => Some(text[..text.len().min(prefix.len())].cmp(prefix)),
                    _ => None,
                };
                compare_prefix(min).is_none_or(Ordering::is_le)
                    && compare_prefix(max).is_none_or(Ordering::is_ge)
            }
            _ => true,
        }
    }
}

/// Whether `operator` accepts some pair of values from two ranges. `None` is an unknown bound.
fn may_compare(
    [left_min, left_max]: [Option<&Comparand>; 2],
    Operator([less, equal, greater]): Operator,
    [right_min, right_max]: [Option<&Comparand>; 2],
) -> bool {
    let low = left_min.zip(right_max).map_or(Ordering::Less, |(left, right)| left.cmp(right));
    let high = left_max.zip(right_min).map_or(Ordering::Greater, |(left, right)| left.cmp(right));
    less && low.is_lt() || equal && low.is_le() && high.is_ge() || greater && high.is_gt()
}
