//! The phases of a job.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// The tasks between two barriers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Phase {
    /// Maps a sample, to find the boundaries of a total order.
    Sample,
    Map,
    Reduce,
    /// Runs the reducer of the job's chained stage with this index.
    Chained(usize),
    /// Groups the rows by their `WriteOptions::partition_by` directory.
    Regroup,
}

impl Phase {
    /// Whether the phase's tasks read input splits instead of spills.
    pub fn reads_input(self) -> bool {
        matches!(self, Self::Sample | Self::Map)
    }

    /// Returns the kind of the phase, which all reduce phases share.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sample => "sample",
            Self::Map => "map",
            Self::Reduce | Self::Chained(_) => "reduce",
            Self::Regroup => "regroup",
        }
    }
}

/// Formats a name that is unique in a step: `reduce`, `reduce.2`, `reduce.3`.
impl Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Chained(stage_index) => write!(f, "{}.{}", self.name(), stage_index + 2),
            _ => f.write_str(self.name()),
        }
    }
}
