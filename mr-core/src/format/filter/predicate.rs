//! The leaves of a filter whose literals are converted for their columns, and their evaluation on
//! one row.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use super::expression::Outcome;
use super::like::LikePattern;
use super::syntax::Operator;
use crate::number::grammar::DecimalLiteral;
use crate::row::comparison::comparand::{Comparand, Domain};
use crate::{Field, Kind, Type, ValueRef, parse_int};

/// Maximum length of a list that is searched linearly.
pub(super) const MAX_LINEAR_SEARCH_LEN: usize = 6;

/// A test of the column at an index: in a condition's list of names, or a slot of a row.
#[derive(Clone, Debug)]
pub(super) struct Predicate {
    pub column: usize,
    /// The domain that a value is converted to.
    pub domain: Domain,
    pub check: Check,
    /// Replaces this predicate for a JSON number, which compares with `'5'` by value.
    pub for_numbers: Option<Arc<Predicate>>,
    /// Replaces this predicate for a nested value. Its literals are keys of `nested_type`.
    pub for_nested: Option<Arc<Predicate>>,
    /// The type as which nested values are compared.
    pub nested_type: Type,
    /// The outcome for a value that cannot be converted.
    pub on_invalid: Outcome,
    #[cfg(feature = "parquet")]
    pub key_cache: super::native::KeyCache,
}

#[derive(Clone, Debug)]
pub(super) enum Check {
    IsNull {
        is_negated: bool,
    },
    /// `integer` is the literal, if it is written as an `i64`.
    Compare {
        operator: Operator,
        literal: Comparand<'static>,
        integer: Option<i64>,
    },
    CompareColumn {
        operator: Operator,
        other: usize,
        types: [Type; 2],
    },
    In {
        set: Arc<LiteralSet>,
        is_negated: bool,
    },
    Like {
        pattern: Arc<LikePattern>,
        is_negated: bool,
    },
}

/// The literals of an `in` list.
#[derive(Debug)]
pub(super) struct LiteralSet {
    pub sorted: Vec<Comparand<'static>>,
    hashed: HashSet<Comparand<'static>>,
}

impl LiteralSet {
    pub fn new(mut sorted: Vec<Comparand<'static>>) -> Self {
        sorted.sort_unstable();
        sorted.dedup();
        Self { hashed: sorted.iter().cloned().collect(), sorted }
    }

    #[inline]
    fn contains(&self, value: &Comparand) -> bool {
        match self.sorted.len() <= MAX_LINEAR_SEARCH_LEN {
            true => self.sorted.contains(value),
            false => self.hashed.contains(value),
        }
    }
}

impl Predicate {
    /// Returns the indices of the one or two columns that it reads.
    pub fn list_columns(&self) -> impl Iterator<Item = usize> {
        let other = match self.check {
            Check::CompareColumn { other, .. } => Some(other),
            _ => None,
        };
        std::iter::once(self.column).chain(other)
    }

    /// Evaluates a row of text fields.
    #[inline(always)]
    pub fn evaluate_fields<'a>(&self, get_field: impl Fn(usize) -> Field<'a>) -> Outcome {
        let field = get_field(self.column);
        let Some(text) = field.get() else { return self.evaluate_null() };
        match &self.check {
            Check::Compare { operator, integer: Some(literal), .. }
                if let Some(integer) = parse_int(text) =>
            {
                operator.accepts(integer.cmp(literal)).into()
            }
            Check::CompareColumn { other, types, .. } => self.compare_columns(
                ValueRef::from_field(field, types[0]),
                ValueRef::from_field(get_field(*other), types[1]),
            ),
            _ if self.for_nested.is_some()
                && let Some(outcome) =
                    self.evaluate_nested(ValueRef::from_field(field, self.nested_type)) =>
            {
                outcome
            }
            _ => match &self.for_numbers {
                Some(predicate) if field.kind == Kind::Number => predicate.parse_and_evaluate(text),
                _ => self.evaluate_text(text),
            },
        }
    }

    /// Evaluates a row of typed values.
    #[inline]
    pub fn evaluate_values<'a>(&self, get_value: impl Fn(usize) -> ValueRef<'a>) -> Outcome {
        match (&self.check, get_value(self.column)) {
            (_, ValueRef::Null) => self.evaluate_null(),
            (Check::IsNull { is_negated }, _) => (*is_negated).into(),
            (Check::CompareColumn { other, .. }, value) => {
                self.compare_columns(value, get_value(*other))
            }
            (_, value)
                if self.for_nested.is_some()
                    && let Some(outcome) = self.evaluate_nested(value) =>
            {
                outcome
            }
            (_, value) => {
                let predicate = self.select_for(value);
                predicate.evaluate_comparand(predicate.domain.convert(value))
            }
        }
    }

    /// Evaluates `for_nested`. Returns `None` if `value` is not nested.
    #[inline(never)]
    fn evaluate_nested(&self, value: ValueRef) -> Option<Outcome> {
        let predicate = self.for_nested.as_ref().filter(|_| value.kind() == Kind::Json)?;
        Some(predicate.evaluate_text(&value.encode_nested_key(self.nested_type)?))
    }

    /// Returns the predicate that applies to values of the type of `value`.
    #[inline]
    pub fn select_for(&self, value: ValueRef) -> &Self {
        self.for_numbers.as_deref().filter(|_| value.kind() == Kind::Number).unwrap_or(self)
    }

    #[inline]
    pub fn evaluate_null(&self) -> Outcome {
        matches!(self.check, Check::IsNull { is_negated: false }).into()
    }

    /// Evaluates the text of a non-NULL value. The predicate must read one column only.
    #[inline(always)]
    pub fn evaluate_text(&self, text: &[u8]) -> Outcome {
        match &self.check {
            Check::IsNull { is_negated } => (*is_negated).into(),
            Check::Compare { operator, literal: Comparand::Text(literal), .. } => {
                match operator.is_equality() {
                    true => operator.0[usize::from(*text == **literal)].into(),
                    false => operator.accepts(text.cmp(literal)).into(),
                }
            }
            _ => self.parse_and_evaluate(text),
        }
    }

    #[inline(never)]
    fn parse_and_evaluate(&self, text: &[u8]) -> Outcome {
        self.evaluate_comparand(self.domain.parse(text))
    }

    #[inline(always)]
    fn evaluate_comparand(&self, value: Option<Comparand>) -> Outcome {
        match (&self.check, &value) {
            (Check::Compare { operator, literal, .. }, Some(value)) => {
                operator.accepts(value.cmp(literal)).into()
            }
            (Check::In { set, is_negated }, Some(value)) => {
                (set.contains(value) != *is_negated).into()
            }
            (Check::Like { pattern, is_negated }, Some(Comparand::Text(text))) => {
                (pattern.matches(text) != *is_negated).into()
            }
            _ => self.on_invalid,
        }
    }

    #[inline(never)]
    fn compare_columns(&self, left: ValueRef, right: ValueRef) -> Outcome {
        let (Check::CompareColumn { operator, types, .. }, false) = (&self.check, right.is_null())
        else {
            return Outcome::False;
        };
        let ordering = match (left, right, types) {
            (ValueRef::Text(left), ValueRef::Text(right), [Type::Any, Type::Any]) => {
                compare_untyped(left, right)
                    .or_else(|| operator.is_equality().then(|| left.cmp(right)))
            }
            _ => left.compare_nested(right, self.nested_type).or_else(|| left.compare(right)),
        };
        ordering.map_or(self.on_invalid, |ordering| operator.accepts(ordering).into())
    }
}

/// Compares two fields without a declared type: by value if both are numbers or both are dates, and
/// by bytes if neither is. Returns `None` if only one is.
fn compare_untyped(left: &[u8], right: &[u8]) -> Option<Ordering> {
    if let (Some(left_number), Some(right_number)) =
        (Domain::Number.parse(left), Domain::Number.parse(right))
    {
        // A code such as `0042` differs from `42`.
        let is_code = |text: &[u8]| matches!(text, [b'0', b'0'..=b'9', ..]);
        let by_bytes =
            if is_code(left) || is_code(right) { left.cmp(right) } else { Ordering::Equal };
        return Some(left_number.cmp(&right_number).then(by_bytes));
    }
    let fields = [left, right];
    // Every date has a digit, and words such as `infinity` and `Nan` are more often text.
    if !fields.iter().any(|text| text.iter().any(u8::is_ascii_digit)) {
        return Some(left.cmp(right));
    }
    match fields.map(|text| Domain::Instant.parse(text)) {
        [Some(left), Some(right)] => Some(left.cmp(&right)),
        [None, None] if fields.iter().all(|text| DecimalLiteral::scan(text).is_none()) => {
            Some(left.cmp(right))
        }
        _ => None,
    }
}
