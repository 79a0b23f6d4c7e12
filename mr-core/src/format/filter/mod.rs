//! `ReadOptions::filter`: SQL predicates in three-valued logic.
//!
//! | Module | Contents |
//! |---|---|
//! | `tokenizer`, `dialect`, `parse` | Text to an `Expression` of the terms in `syntax` |
//! | `compile` | Terms to predicates, whose literals have the types of their columns |
//! | `predicate`, `like` | Evaluation of one row |
//! | `arrow`, `native` | Evaluation of whole Arrow columns |
//! | `statistics` | Pruning by minimum, maximum and NULL count |
//! | `bound` | A whole filter, bound to the slots of one file |

#[cfg(feature = "parquet")]
mod arrow;
pub(crate) mod bound;
mod compile;
mod dialect;
mod errors;
mod expression;
mod like;
#[cfg(feature = "parquet")]
mod native;
mod parse;
mod predicate;
pub(crate) mod statistics;
mod syntax;
mod tokenizer;

use std::fmt::{self, Debug};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::compile::Compiler;
use self::expression::{Expression, Outcome};
use self::predicate::{Check, Predicate};
pub use self::statistics::Bounds;
use self::statistics::ColumnStatistics;
use self::syntax::Term;
use crate::number::grammar::scan_number;
use crate::row::comparison::comparand::Domain;
use crate::{Error, Field, Kind, Result, Type};

/// Which rows to keep. The default keeps all.
///
/// ```
/// let text = "amount > 10 and (city in ('Oslo', 'Rome') or city like 'L%')";
/// let filter: mr_core::format::Filter = text.parse()?;
/// assert_eq!(filter.conditions()[1].column(), "city");
/// # Ok::<(), mr_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter(Vec<Condition>);

impl Filter {
    /// The conditions, all of which a row must meet.
    pub fn conditions(&self) -> &[Condition] {
        &self.0
    }

    /// Whether the filter has no conditions.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps the rows that both filters keep.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Returns the suffix for an error message about the missing column `name`, which may be a
    /// string without its quotes, as in `city = Oslo`.
    pub(super) fn suggest_quotes(&self, name: &str) -> &'static str {
        let is_right_operand = self.0.iter().any(|condition| {
            condition.predicates.has_leaf(&|predicate| {
                matches!(predicate.check, Check::CompareColumn { other, .. } if condition.columns()[other] == name)
            })
        });
        if is_right_operand { "; to compare with text, put it in 'single quotes'" } else { "" }
    }
}

impl FromIterator<Condition> for Filter {
    fn from_iter<I: IntoIterator<Item = Condition>>(conditions: I) -> Self {
        Self(conditions.into_iter().collect())
    }
}

/// One operand of a filter's top-level `and`. It tests one column, unless it has an `or` of several
/// or compares two.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Definition", into = "Definition")]
pub struct Condition {
    definition: Definition,
    predicates: Arc<Expression<Predicate>>,
}

/// The part of a [`Condition`] that is stored and compared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Definition {
    columns: Vec<String>,
    /// One for each of `columns`.
    types: Vec<Type>,
    terms: Expression<Term>,
    /// Whether a field that cannot be compared passes, instead of being a bad record.
    keeps_invalid: bool,
}

impl Condition {
    fn new(columns: Vec<String>, terms: Expression<Term>) -> Result<Self> {
        let types = vec![Type::Any; columns.len()];
        Definition { columns, types, terms, keeps_invalid: false }.try_into()
    }

    /// The name of the column that it tests, or of the first of its [`columns`](Self::columns).
    pub fn column(&self) -> &str {
        &self.definition.columns[0]
    }

    /// The names of all columns that it tests.
    pub fn columns(&self) -> &[String] {
        &self.definition.columns
    }

    /// Returns the same test with `column` in place of [`column`](Self::column).
    pub fn with_column(&self, column: &str) -> Self {
        self.with_columns([column])
    }

    /// Returns the same test with `names` in place of its first [`columns`](Self::columns).
    pub fn with_columns(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut condition = self.clone();
        for (column, name) in condition.definition.columns.iter_mut().zip(names) {
            *column = name.into();
        }
        condition
    }

    /// The same test, except that a field that cannot be compared passes. For a predicate that is
    /// pushed down to a reader, and evaluated again on the rows that remain.
    pub fn keep_invalid(&self) -> Self {
        let predicates = self.predicates.substitute(&mut |predicate| {
            Expression::Leaf(Predicate { on_invalid: Outcome::True, ..predicate.clone() })
        });
        let definition = Definition { keeps_invalid: true, ..self.definition.clone() };
        Self { definition, predicates: predicates.into() }
    }

    /// Returns the condition for [`columns`](Self::columns) of the types that `get_type` returns for
    /// their indices. Fails if a literal that is compared with dates or times is not one.
    pub fn for_types(&self, get_type: impl Fn(usize) -> Type) -> Result<Self> {
        let types: Vec<_> = (0..self.columns().len()).map(get_type).collect();
        match types == self.definition.types {
            true => Ok(self.clone()),
            false => Definition { types, ..self.definition.clone() }.try_into(),
        }
    }

    /// Whether a row meets the condition. `get_field` takes an index into
    /// [`columns`](Self::columns). A field that does not parse as the type that it is compared with
    /// is a [bad record](Error::bad_record), if the result depends on it.
    #[inline]
    pub fn evaluate<'a>(&self, get_field: impl Fn(usize) -> Field<'a>) -> Result<bool> {
        let evaluate_leaf = |predicate: &Predicate| predicate.evaluate_fields(&get_field);
        match self.predicates.evaluate(evaluate_leaf) {
            Outcome::Invalid
                if let Some(leaf) = self.predicates.find_invalid_leaf(evaluate_leaf) =>
            {
                Err(errors::create_invalid_field_error(leaf, self.columns(), &get_field))
            }
            outcome => Ok(outcome == Outcome::True),
        }
    }

    /// Whether [`evaluate`](Self::evaluate) can fail, because it parses a field.
    pub fn is_fallible(&self) -> bool {
        let is_fallible = |predicate: &Predicate| {
            predicate.domain != Domain::Text
                || matches!(predicate.check, Check::CompareColumn { .. })
        };
        !self.definition.keeps_invalid && self.predicates.has_leaf(&is_fallible)
    }

    /// Whether [`evaluate`](Self::evaluate) can fail because of `field`, as the value of the column at
    /// `index`. If it can fail for no field of a row, only a comparison of two columns of different
    /// types does.
    pub fn may_reject(&self, index: usize, field: Field) -> bool {
        let is_invalid = |predicate: &Predicate| match (&predicate.check, predicate.domain) {
            _ if !predicate.list_columns().any(|column| column == index) => false,
            (Check::CompareColumn { operator, .. }, Domain::Text) => {
                !operator.is_equality() && scan_number(field.bytes).is_none()
            }
            (Check::CompareColumn { .. }, domain) => domain.parse(field.bytes).is_none(),
            _ => predicate.evaluate_fields(|_| field) == Outcome::Invalid,
        };
        field.kind != Kind::Null && self.predicates.has_leaf(&is_invalid)
    }

    /// Whether it can distinguish two text forms of one value, such as `1` and `1.0`.
    pub fn compares_text(&self) -> bool {
        self.predicates.has_leaf(&|predicate| {
            predicate.domain == Domain::Text && !matches!(predicate.check, Check::IsNull { .. })
        })
    }

    /// Whether a row could meet the condition if [`column`](Self::column) is within these bounds.
    pub fn may_match(&self, bounds: &Bounds) -> bool {
        let statistics = ColumnStatistics::from_bounds(bounds, self.definition.types[0]);
        let get_statistics = |column| (column == 0).then_some(statistics);
        self.predicates.evaluate(|it| it.may_match(get_statistics).into()) != Outcome::False
    }

    /// Whether it is false for every row of a partition. `find_value` returns a column's value, if a
    /// directory name has one.
    pub(super) fn excludes_partition<'a>(
        &self,
        find_value: impl Fn(&str) -> Option<Field<'a>>,
    ) -> bool {
        let fields: Vec<_> = self.columns().iter().map(|name| find_value(name)).collect();
        let evaluate_leaf = |predicate: &Predicate| {
            if predicate.list_columns().any(|column| fields[column].is_none()) {
                return Outcome::True;
            }
            let get_text = |column: usize| fields[column].unwrap_or(Field::NULL);
            // The files may have the column too, with a numeric type.
            let get_number = |column: usize| match get_text(column) {
                Field { bytes, .. } if scan_number(bytes).is_some() => {
                    Field { kind: Kind::Number, bytes }
                }
                field => field,
            };
            predicate.evaluate_fields(get_text).max(predicate.evaluate_fields(get_number))
        };
        self.predicates.evaluate(evaluate_leaf) == Outcome::False
    }

    /// Whether it contains `is null`, the only test that a NULL passes.
    pub(super) fn has_null_test(&self) -> bool {
        self.predicates.has_leaf(&|it| it.evaluate_null() == Outcome::True)
    }
}

impl TryFrom<Definition> for Condition {
    type Error = Error;

    fn try_from(definition: Definition) -> Result<Self> {
        let on_invalid = if definition.keeps_invalid { Outcome::True } else { Outcome::Invalid };
        let compiler =
            Compiler { names: &definition.columns, types: &definition.types, on_invalid };
        let predicates = compiler.compile_expression(&definition.terms)?.into();
        Ok(Self { definition, predicates })
    }
}

impl From<Condition> for Definition {
    fn from(condition: Condition) -> Self {
        condition.definition
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.definition == other.definition
    }
}

impl Eq for Condition {}

impl Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.definition.fmt(f)
    }
}
