//! The leaves of a parsed filter, which do not depend on the types of its columns.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::row::comparison::comparand::Domain;

/// A test of the column at an index in its condition's list of names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Term {
    pub column: usize,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Test {
    IsNull {
        is_negated: bool,
    },
    Compare(Operator, Literal),
    /// A comparison with the column at this index.
    CompareColumn(Operator, usize),
    In {
        literals: Vec<Literal>,
        is_negated: bool,
    },
    Like {
        pattern: String,
        escape: Option<char>,
        ignores_case: bool,
        is_negated: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Literal {
    pub text: String,
    /// The domain that `text` is valid in. For a string without a type name, the column decides.
    pub domain: Option<Domain>,
}

/// Whether a comparison is true if its left side is less than, equal to, and greater than its right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Operator(pub [bool; 3]);

impl Operator {
    pub const LESS: Self = Self([true, false, false]);
    pub const EQUAL: Self = Self([false, true, false]);
    pub const GREATER: Self = Self([false, false, true]);

    #[inline]
    pub fn accepts(self, ordering: Ordering) -> bool {
        self.0[(ordering as i8 + 1) as usize]
    }

    pub fn negate_if(self, is_negated: bool) -> Self {
        Self(self.0.map(|is_accepted| is_accepted != is_negated))
    }

    /// Returns the operator for exchanged operands.
    pub fn reverse(self) -> Self {
        let [less, equal, greater] = self.0;
        Self([greater, equal, less])
    }

    /// Whether it is `=` or `!=`.
    #[inline]
    pub fn is_equality(self) -> bool {
        self.0[0] == self.0[2]
    }
}
