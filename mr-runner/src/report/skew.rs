//! Detects skew in the reducers' input sizes.

use std::fmt::{self, Display};

use super::model::{Report, StepReport, TaskReport};
use super::units::{format_duration, format_percent, format_size};

/// A reducer with less input finishes too quickly to delay a step.
const MIN_SKEWED_BYTES: u64 = 1 << 20;

/// A step's largest reducer, compared with the others.
pub(super) struct Skew<'a> {
    pub largest: &'a TaskReport,
    pub tasks: &'a [TaskReport],
    /// Sum of the input bytes of all reducers.
    pub total_bytes: f64,
}

impl<'a> Skew<'a> {
    /// Returns `None` for a step that shuffled nothing.
    pub fn measure(step: &'a StepReport) -> Option<Self> {
        let phase = step.phase("reduce")?;
        let largest = phase.tasks.iter().max_by_key(|task| task.bytes_in)?;
        let total_bytes = phase.sum_metric(|task| task.bytes_in) as f64;
        (total_bytes > 0.0).then_some(Self { largest, tasks: &phase.tasks, total_bytes })
    }

    /// Returns the step's skew if it [is significant](Self::is_significant).
    pub fn find_significant(step: &'a StepReport, threads: usize) -> Option<Self> {
        Self::measure(step).filter(|skew| skew.is_significant(threads))
    }

    /// Returns the significant skew with the largest reducer, and its step.
    pub fn find_worst(report: &'a Report) -> Option<(&'a StepReport, Self)> {
        let measure_step = |step| Some((step, Self::find_significant(step, report.threads)?));
        report.steps.iter().filter_map(measure_step).max_by_key(|(_, skew)| skew.largest.bytes_in)
    }

    /// Returns the largest reducer's fraction of the bytes, from 0 to 1.
    pub fn get_largest_fraction(&self) -> f64 {
        self.largest.bytes_in as f64 / self.total_bytes
    }

    /// Whether the largest reducer exceeds twice the mean of the others, and is at least half of
    /// one thread's work. Scheduling the largest task first compensates for less.
    pub fn is_significant(&self, threads: usize) -> bool {
        let bytes = self.largest.bytes_in as f64;
        self.largest.bytes_in >= MIN_SKEWED_BYTES
            && bytes * (self.tasks.len() - 1) as f64 > 2.0 * (self.total_bytes - bytes)
            && self.get_largest_fraction() >= 0.5 / threads.max(2) as f64
    }
}

impl Display for Skew<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TaskReport { index, bytes_in, seconds, .. } = *self.largest;
        write!(
            f,
            "reducer {index} got {} of the shuffle ({}, {}); an even share among {} is {}",
            format_percent(self.get_largest_fraction()),
            format_size(bytes_in),
            format_duration(seconds),
            self.tasks.len(),
            format_percent(1.0 / self.tasks.len() as f64),
        )
    }
}
