//! Boolean expressions in negation normal form.
//!
//! The parser moves every `not` into the leaves. Above them only `and` and `or` remain, under which
//! SQL's UNKNOWN keeps the same rows as FALSE. So a leaf that compares a NULL is simply false.

use serde::{Deserialize, Serialize};

/// A tree of `and` and `or`. The parser limits its depth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Expression<L> {
    Leaf(L),
    /// True if it has no operands.
    And(Vec<Self>),
    /// False if it has no operands.
    Or(Vec<Self>),
}

/// The result for one row. `and` is the minimum and `or` the maximum, so a row is a bad record only
/// if its invalid field decides the result, whatever the order of evaluation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    False,
    /// A field does not parse as the type that it is compared with.
    Invalid,
    True,
}

impl From<bool> for Outcome {
    #[inline]
    fn from(is_true: bool) -> Self {
        if is_true { Self::True } else { Self::False }
    }
}

impl<L> Default for Expression<L> {
    fn default() -> Self {
        Self::from_constant(true)
    }
}

impl<L> Expression<L> {
    pub fn from_constant(is_true: bool) -> Self {
        if is_true { Self::And(Vec::new()) } else { Self::Or(Vec::new()) }
    }

    /// Joins `operands` with `and` or with `or`, and flattens those that have the same operator.
    pub fn combine(is_and: bool, operands: impl IntoIterator<Item = Self>) -> Self {
        let mut flattened = Vec::new();
        for operand in operands {
            match (is_and, operand) {
                (true, Self::And(inner)) | (false, Self::Or(inner)) => flattened.extend(inner),
                (_, Self::And(inner) | Self::Or(inner)) if inner.is_empty() => {
                    return Self::from_constant(!is_and);
                }
                (_, operand) => flattened.push(operand),
            }
        }
        match <[Self; 1]>::try_from(flattened) {
            Ok([operand]) => operand,
            Err(operands) if is_and => Self::And(operands),
            Err(operands) => Self::Or(operands),
        }
    }

    /// Returns the number of operators on the longest path to a leaf.
    pub fn compute_depth(&self) -> usize {
        match self {
            Self::Leaf(_) => 0,
            Self::And(operands) | Self::Or(operands) => {
                1 + operands.iter().map(Self::compute_depth).max().unwrap_or(0)
            }
        }
    }

    /// Whether it is the constant true.
    pub fn is_true(&self) -> bool {
        matches!(self, Self::And(operands) if operands.is_empty())
    }

    /// Replaces each leaf with an expression.
    pub fn substitute<M>(&self, replace: &mut impl FnMut(&L) -> Expression<M>) -> Expression<M> {
        match self {
            Self::Leaf(leaf) => replace(leaf),
            Self::And(operands) | Self::Or(operands) => {
                let replaced: Vec<_> = operands.iter().map(|it| it.substitute(replace)).collect();
                Expression::combine(matches!(self, Self::And(_)), replaced)
            }
        }
    }

    /// Whether `is_match` is true for any leaf.
    pub fn has_leaf(&self, is_match: &impl Fn(&L) -> bool) -> bool {
        match self {
            Self::Leaf(leaf) => is_match(leaf),
            Self::And(operands) | Self::Or(operands) => {
                operands.iter().any(|it| it.has_leaf(is_match))
            }
        }
    }

    /// Returns the leaves from left to right.
    #[cfg(feature = "parquet")]
    pub fn list_leaves(&self) -> Vec<&L> {
        match self {
            Self::Leaf(leaf) => vec![leaf],
            Self::And(operands) | Self::Or(operands) => {
                operands.iter().flat_map(Self::list_leaves).collect()
            }
        }
    }

    /// Evaluates the expression with short-circuiting.
    #[inline(always)]
    pub fn evaluate(&self, evaluate_leaf: impl Fn(&L) -> Outcome + Copy) -> Outcome {
        let (operands, decisive, mut outcome) = match self {
            Self::Leaf(_) => (std::slice::from_ref(self), Outcome::False, Outcome::True),
            Self::And(operands) => (&operands[..], Outcome::False, Outcome::True),
            Self::Or(operands) => (&operands[..], Outcome::True, Outcome::False),
        };
        for operand in operands {
            let operand_outcome = match operand {
                Self::Leaf(leaf) => evaluate_leaf(leaf),
                _ => operand.evaluate_nested(evaluate_leaf),
            };
            if operand_outcome == decisive {
                return decisive;
            } else if operand_outcome == Outcome::Invalid {
                outcome = Outcome::Invalid;
            }
        }
        outcome
    }

    /// Out of line, so that the recursion does not prevent inlining `evaluate`.
    #[inline(never)]
    fn evaluate_nested(&self, evaluate_leaf: impl Fn(&L) -> Outcome + Copy) -> Outcome {
        self.evaluate(evaluate_leaf)
    }

    /// Returns a leaf that makes the expression [`Outcome::Invalid`].
    pub fn find_invalid_leaf(&self, evaluate_leaf: impl Fn(&L) -> Outcome + Copy) -> Option<&L> {
        match self {
            _ if self.evaluate_nested(evaluate_leaf) != Outcome::Invalid => None,
            Self::Leaf(leaf) => Some(leaf),
            Self::And(operands) | Self::Or(operands) => {
                operands.iter().find_map(|operand| operand.find_invalid_leaf(evaluate_leaf))
            }
        }
    }
}
