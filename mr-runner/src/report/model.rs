//! The contents of `_report.json`.

use std::collections::BTreeMap;
use std::path::Path;

use mr_core::{Counters, Result};
use serde::{Deserialize, Serialize};

use super::secrets::{EXECUTOR_ARGS_FLAG, mask_flag_values};
use crate::storage::metadata_file;
use crate::storage::routing::create_storage;

/// The steps, timings and counters of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The version of this format: [`Report::VERSION`].
    pub version: u32,
    /// The program and its arguments, with secrets masked. Empty for an embedded run.
    pub command: Vec<String>,
    /// What the run read from its inputs. Version 1 does not have it.
    pub input: Option<InputReport>,
    /// Wall-clock duration of the run, in seconds.
    pub seconds: f64,
    /// Maximum number of concurrent tasks.
    pub threads: usize,
    /// The memory budget in bytes.
    pub memory: u64,
    /// The run's jobs, in order.
    pub steps: Vec<StepReport>,
    /// The counters, summed over all steps.
    pub counters: Counters,
    /// Notes that the job attached, by name. The note "join" is a [`JoinReport`].
    pub notes: BTreeMap<String, serde_json::Value>,
    /// The first lines of `_rejected.log`, up to 256 KiB: one JSON object for each bad record.
    /// Only the report that a run returns has them; they are not in `_report.json`.
    #[serde(skip)]
    pub rejected_records: String,
}

/// The data read from a run's inputs. An input counts once, however many steps read or sample it,
/// and the results of earlier steps do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputReport {
    /// Records read, including those that `ReadOptions::filter` dropped.
    pub records: u64,
    /// Bytes read.
    pub bytes: u64,
}

impl InputReport {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self { records: self.records + other.records, bytes: self.bytes + other.bytes }
    }

    /// Adds the filtered rows in `counters`, and subtracts the bytes that readers skipped.
    pub(crate) fn adjust(self, counters: &Counters) -> Self {
        Self {
            records: self.records.saturating_add(counters.get("input.filtered_rows")),
            bytes: self.bytes.saturating_sub(counters.get("input.bytes_skipped")),
        }
    }
}

/// An entry of the note that lists the results of a run with `run_to`.
#[derive(Serialize, Deserialize)]
pub(crate) struct PublishedResult {
    /// `None` for standard output.
    pub path: Option<String>,
    pub rows: u64,
}

impl PublishedResult {
    pub const NOTE: &str = "published";
}

/// One job of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepReport {
    /// The job's name.
    pub name: String,
    /// Seconds from the start of the run to the start of this step.
    pub started: f64,
    /// Duration of the step, in seconds.
    pub seconds: f64,
    /// Seconds spent deleting the step's spills after it finished.
    #[serde(default)]
    pub freeing_seconds: f64,
    /// Whether the step's result was reused from an earlier run.
    pub resumed: bool,
    /// The counters, summed over the step's tasks.
    pub counters: Counters,
    /// The step's phases, in order.
    pub phases: Vec<PhaseReport>,
}

/// The tasks between two barriers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PhaseReport {
    /// "sample", "map", "reduce" or "regroup".
    pub name: String,
    /// The committed attempt of each task.
    pub tasks: Vec<TaskReport>,
}

/// The metrics of one task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskReport {
    /// Index of the task within its phase.
    pub index: usize,
    /// Name of the thread or process that ran the task.
    pub worker: String,
    /// Seconds from the start of the run to the start of this task.
    pub started: f64,
    /// Duration of the task in seconds, excluding its final fsync.
    pub seconds: f64,
    /// Records read, from the input or from the shuffle.
    pub records_in: u64,
    /// Bytes read, from the input or from the shuffle.
    pub bytes_in: u64,
    /// Records sent to the shuffle.
    pub records_out: u64,
    /// Bytes spilled.
    pub bytes_out: u64,
    /// Rows written to the output.
    pub rows: u64,
    /// Spill files written.
    pub spills: u64,
    /// Merge passes before the last one.
    pub merge_passes: u64,
    /// Whether the committed attempt was a speculative one, started beside that of a straggler.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub speculative: bool,
}

/// The strategy and key statistics of a join. Row counts are in counters such as
/// `join.left.matched`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JoinReport {
    /// The strategy, as a value of `Join::using`.
    pub strategy: String,
    /// The reason for which the planner chose the strategy.
    pub reason: String,
    /// The keys found or declared hot, hottest first.
    pub hot_keys: Vec<HotKey>,
    /// Fraction of left rows with a NULL key, from 0 to 1.
    pub left_null_share: f64,
    /// Fraction of right rows with a NULL key, from 0 to 1.
    pub right_null_share: f64,
}

/// A join key that is too frequent for one reducer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HotKey {
    /// The key as text.
    pub key: String,
    /// Fraction of left rows with this key, from 0 to 1.
    pub left_share: f64,
    /// Fraction of right rows with this key, from 0 to 1.
    pub right_share: f64,
    /// Number of partitions of the key's left rows and of its right rows.
    pub grid: (u32, u32),
}

impl Report {
    /// The version of the format that this build writes. It also reads earlier versions.
    pub const VERSION: u32 = 2;
    /// The report's name in an output directory.
    pub const FILE_NAME: &str = crate::storage::manifest::REPORT_FILE;

    /// Reads the report of the run whose output is in `directory`.
    pub fn read(directory: &Path) -> Result<Self> {
        let path = directory.join(Self::FILE_NAME);
        let mut report: Self = metadata_file::read_versioned(
            &*create_storage(),
            &path,
            "a run's report",
            Self::VERSION,
        )?;
        // Version 1 stored these values.
        for flag in ["--cmdenv", EXECUTOR_ARGS_FLAG] {
            mask_flag_values(&mut report.command, flag);
        }
        Ok(report)
    }

    /// Returns the report of the run's join, if it had one.
    pub fn join(&self) -> Option<JoinReport> {
        JoinReport::deserialize(self.notes.get("join")?).ok()
    }

    /// Sums `metric` over all tasks.
    pub(super) fn sum_metric(&self, metric: impl Fn(&TaskReport) -> u64) -> u64 {
        saturating_sum(self.steps.iter().map(|step| step.sum_metric(&metric)))
    }

    /// The records and the bytes of the run's inputs. For version 1, which does not distinguish
    /// inputs from intermediate results, those of the step that read the most bytes.
    pub(super) fn get_input_totals(&self) -> (u64, u64) {
        let largest_step =
            || self.steps.iter().map(StepReport::get_input_totals).max_by_key(|it| it.1);
        self.input.map(|it| (it.records, it.bytes)).or_else(largest_step).unwrap_or_default()
    }

    /// Returns the run's results, if any has a destination of its own.
    pub(super) fn list_results(&self) -> Option<Vec<PublishedResult>> {
        Vec::deserialize(self.notes.get(PublishedResult::NOTE)?).ok()
    }

    /// Returns the number of rows in the run's results. A single result is that of the last step.
    pub(super) fn count_rows(&self) -> u64 {
        match self.list_results() {
            Some(results) => saturating_sum(results.iter().map(|result| result.rows)),
            None => self.steps.last().map_or(0, StepReport::count_rows),
        }
    }
}

impl StepReport {
    /// Returns the phase called `name`.
    pub fn phase(&self, name: &str) -> Option<&PhaseReport> {
        self.phases.iter().find(|phase| phase.name == name)
    }

    /// Sums `metric` over the step's tasks.
    pub(super) fn sum_metric(&self, metric: impl Fn(&TaskReport) -> u64) -> u64 {
        saturating_sum(self.phases.iter().map(|phase| phase.sum_metric(&metric)))
    }

    /// Returns the records and bytes that the mappers read, including rows that
    /// `ReadOptions::filter` dropped.
    pub(super) fn get_input_totals(&self) -> (u64, u64) {
        let map = self.phase("map");
        let (records, bytes) = map.map_or((0, 0), |map| {
            (map.sum_metric(|it| it.records_in), map.sum_metric(|it| it.bytes_in))
        });
        let input = InputReport { records, bytes }.adjust(&self.counters);
        (input.records, input.bytes)
    }

    /// Returns the number of rows that the step wrote.
    pub(super) fn count_rows(&self) -> u64 {
        self.sum_metric(|task| task.rows)
    }
}

impl PhaseReport {
    /// Sums `metric` over the phase's tasks.
    pub(super) fn sum_metric(&self, metric: impl Fn(&TaskReport) -> u64) -> u64 {
        saturating_sum(self.tasks.iter().map(metric))
    }
}

/// Saturates, since a report that was read from a file may hold any numbers.
fn saturating_sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}
