//! Named counters, incremented by tasks and summed over the run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Counter values by name. Only a task's committed attempt is counted, so totals are exact.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters(BTreeMap<String, u64>);

impl Counters {
    /// Adds `amount` to the counter `name`, which starts at 0 and saturates.
    pub fn add(&mut self, name: &str, amount: u64) {
        match self.0.get_mut(name) {
            Some(count) => *count = count.saturating_add(amount),
            None => drop(self.0.insert(name.to_owned(), amount)),
        }
    }

    /// Adds all of `other`'s counts.
    #[doc(hidden)]
    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.add(name, amount));
    }

    /// Returns the value of the counter `name`, or 0 if it was never incremented.
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Iterates over the counters, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, count)| (name.as_str(), *count))
    }
}
