//! The record by which a task attempt commits its output.

use std::ops::Range;
use std::path::PathBuf;

use mr_core::{Counters, Result};
use serde::{Deserialize, Serialize};

use crate::report::model::{InputReport, TaskReport};
use crate::shuffle::spill::{Spill, Spilled};
use crate::sink::inferring_sink::TaskSchema;
use crate::sink::part::{Part, part_list};
use crate::storage::Storage;
use crate::storage::path_prefix::PathPrefix;

/// A task's commit record. Only the files that it lists are part of the result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommitRecord {
    /// The prefix of the attempt's files in each directory. Parts and rejected records have the
    /// first.
    pub path_prefixes: Vec<PathPrefix>,
    /// The tasks whose shuffle output was merged, including this one. The first task's record lists
    /// that output, so each commit counts only together with the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Range<usize>>,
    /// The shuffle output for the reducers.
    pub shuffled: Spilled,
    /// The shuffle output for each chained stage of the job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chained: Vec<Spilled>,
    /// The shuffle output for the regroup phase.
    pub regrouped: Spilled,
    #[serde(with = "part_list")]
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "SideOutputs::is_empty")]
    pub side_output: SideOutputs,
    /// The values and column types of each columnar output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schemas: Vec<TaskSchema>,
    /// For each sorted run that was read from input files, its source and what was read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged_inputs: Vec<(usize, InputReport)>,
    /// The number of rejected records.
    pub rejected: u64,
    /// For each split, the offsets of its first record and of the first record after it.
    pub edges: Vec<(u64, u64)>,
    pub counters: Counters,
    /// `report.started` is in Unix seconds, so it is comparable across processes.
    pub report: TaskReport,
}

/// The [side outputs](mr_core::SideOutput) of one or more tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SideOutputs {
    /// One file for each task that wrote any bytes, in task order.
    pub files: Vec<Part>,
    pub counters: Counters,
}

impl SideOutputs {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.counters.iter().next().is_none()
    }
}

impl CommitRecord {
    /// Iterates over the parts and the side output's file.
    pub fn iter_outputs(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().chain(&self.side_output.files)
    }

    pub fn spills(&self) -> impl Iterator<Item = &Spill> {
        self.chained.iter().chain([&self.shuffled, &self.regrouped]).flat_map(|it| &it.spills)
    }

    pub fn rejected_path(&self) -> PathBuf {
        self.path_prefixes[0].with_suffix("rejected")
    }

    /// Whether all spills and parts exist and have plausible sizes. Their contents are not read.
    pub fn has_all_files(&self, storage: &dyn Storage) -> Result<bool> {
        let spills = self.spills().map(|spill| (&spill.path, spill.index + 1..=u64::MAX));
        let parts = self.iter_outputs().map(|part| (&part.path, part.get_file_size_range()));
        for (path, expected_len) in spills.chain(parts) {
            if !storage.find_metadata(path)?.is_some_and(|it| expected_len.contains(&it.len)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Removes the listed files. Finding unlisted ones would take a listing for each commit.
    pub fn remove_files(&self, storage: &dyn Storage) -> Result {
        let rejected = self.rejected_path();
        let (spills, parts) =
            (self.spills().map(|it| &it.path), self.iter_outputs().map(|it| &it.path));
        spills.chain(parts).chain([&rejected]).try_for_each(|path| storage.remove_if_exists(path))
    }
}
