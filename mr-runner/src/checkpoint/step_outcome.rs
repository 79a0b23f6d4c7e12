//! The stored result of a finished step.

use mr_core::Result;
use serde::{Deserialize, Serialize};

use super::commit_record::{CommitRecord, SideOutputs};
use super::phase::Phase;
use crate::report::model::{InputReport, PhaseReport, StepReport};
use crate::sink::part::{Part, drain_parts, part_list};
use crate::storage::Storage;
use crate::storage::metadata_file::AnyPath;

/// The aggregate of a step's commit records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepOutcome {
    /// The parts, in output order.
    #[serde(with = "part_list")]
    pub parts: Vec<Part>,
    pub side_outputs: SideOutputs,
    /// The files of rejected records, in input order.
    pub rejected: Vec<AnyPath>,
    /// What each map task read, in task order.
    pub map_task_inputs: Vec<InputReport>,
    /// What each run of a merged source read, with the index of that source.
    pub merged_inputs: Vec<(usize, InputReport)>,
    /// The report of the step, with times in Unix seconds.
    pub report: StepReport,
}

impl StepOutcome {
    pub const FILE_NAME: &str = "outcome.json";

    /// Adds the results of `phase`, and moves the parts out of its `commits`.
    pub fn add(&mut self, phase: Phase, commits: &mut [CommitRecord]) {
        let tasks = commits.iter().map(|commit| commit.report.clone()).collect();
        self.report.phases.push(PhaseReport { name: phase.name().to_owned(), tasks });
        if phase == Phase::Sample {
            return;
        }
        for commit in commits {
            if phase == Phase::Map {
                let (records, bytes) = (commit.report.records_in, commit.report.bytes_in);
                self.map_task_inputs.push(InputReport { records, bytes }.adjust(&commit.counters));
            }
            self.merged_inputs.append(&mut commit.merged_inputs);
            self.report.counters.merge(&commit.counters);
            self.parts.extend(drain_parts(std::mem::take(&mut commit.parts)));
            self.side_outputs.files.extend_from_slice(&commit.side_output.files);
            self.side_outputs.counters.merge(&commit.side_output.counters);
            if commit.rejected > 0 {
                self.rejected.push(commit.rejected_path().into());
            }
        }
    }

    /// Whether all parts, side outputs and files of rejected records exist.
    pub fn has_all_files(&self, storage: &dyn Storage) -> Result<bool> {
        let outputs = self.parts.iter().chain(&self.side_outputs.files);
        for path in outputs.map(|it| &it.path).chain(self.rejected.iter().map(|it| &it.0)) {
            if !storage.exists(path)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
