//! The options of a join. Their doc comments are the text of `--help`.

use std::fmt::{self, Display};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// Which rows a join gives. A NULL key matches nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[doc(alias = "JoinType")]
pub enum How {
    /// Each pair of rows with equal keys
    #[default]
    Inner,
    /// Those, and each left row that has no match
    Left,
    /// Those, and each right row that has no match
    Right,
    /// Those, and each row of either side that has no match
    Full,
    /// Each left row that has a match, once
    Semi,
    /// Each left row that has no match
    Anti,
}

impl How {
    /// Whether the right side only decides which left rows are written.
    #[inline]
    pub fn filters(self) -> bool {
        matches!(self, Self::Semi | Self::Anti)
    }
}

/// How a join runs. All give the same rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Strategy {
    /// Choose from the inputs' sizes, the memory budget and a sample
    #[default]
    Auto,
    /// Shuffle both sides by the key's hash
    Repartition,
    /// Cache the smaller side, and look keys up in the mappers
    Replicated,
    /// Shuffle, and spread the keys that a sample finds hot over many reducers
    Skewed,
    /// Shuffle, and spread every key over several reducers
    Salted,
    /// Cache the smaller side, shuffle the larger, and look keys up in the reducers
    ReducerReplicated,
    /// Merge the sides that are bucketed or sorted by the key, and shuffle only any other
    Merge,
}

impl Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

/// Where each key must be unique. With more inputs, all but the first count as right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[doc(alias = "Cardinality")]
pub enum Validate {
    /// No key repeats on either side
    #[value(name = "1:1")]
    OneToOne,
    /// No key repeats on the right
    #[value(name = "n:1", alias = "m:1")]
    ManyToOne,
    /// No key repeats on the left
    #[value(name = "1:n", alias = "1:m")]
    OneToMany,
}

impl Validate {
    pub(super) fn requires_unique(self, input: usize) -> bool {
        self != if input == 0 { Self::ManyToOne } else { Self::OneToMany }
    }
}
