//! What remains of an intermediate step after `main` has dropped its result.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use mr_core::{Counters, IoContext, Result};
use serde::{Deserialize, Serialize};

use super::cleanup::compute_checksum;
use super::commit_record::SideOutputs;
use super::step_outcome::StepOutcome;
use super::work_directory::WorkDirectory;
use crate::report::model::{InputReport, StepReport};
use crate::sink::part::Part;
use crate::storage::Storage;

/// The part of a [`StepOutcome`] that a replay of `main` can observe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReleasedStep {
    counters: Counters,
    side_counters: Counters,
    /// What the step read from each of its inputs that is not an intermediate result.
    pub input_totals: Vec<InputReport>,
    files: ResultFiles,
    /// The files of rejected records, which are published when the run ends.
    rejected: Vec<RetainedFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum ResultFiles {
    /// The total size of the parts in each output directory, and their extension.
    Deleted(BTreeMap<String, (u64, String)>),
    /// `main` has read the result itself, and so will its replay.
    Retained { parts: Vec<RetainedFile>, side_files: Vec<RetainedFile> },
}

impl Default for ResultFiles {
    fn default() -> Self {
        Self::Deleted(BTreeMap::new())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RetainedFile {
    path: OsString,
    directory: String,
    bytes: u64,
    checksum: u64,
}

impl RetainedFile {
    fn from_part(storage: &dyn Storage, part: &Part) -> Result<Self> {
        let Part { path, directory, bytes, checksum, .. } = part.clone();
        let compute = || compute_checksum(storage, &path).io_context("read", &path);
        let checksum = checksum.map_or_else(compute, Ok)?;
        Ok(Self { path: path.into(), directory, bytes, checksum })
    }

    fn to_part(&self) -> Part {
        let Self { path, directory, bytes, .. } = self.clone();
        Part { path: path.into(), directory, bytes, ..Part::default() }
    }
}

impl ReleasedStep {
    /// Summarizes `outcome`. Its files are retained if `is_retained`.
    pub fn new(
        storage: &dyn Storage,
        outcome: &StepOutcome,
        input_totals: Vec<InputReport>,
        is_retained: bool,
    ) -> Result<Self> {
        let retain = |parts: &[Part]| -> Result<Vec<_>> {
            parts.iter().map(|part| RetainedFile::from_part(storage, part)).collect()
        };
        let files = if is_retained {
            let (parts, side_files) = (&outcome.parts, &outcome.side_outputs.files);
            ResultFiles::Retained { parts: retain(parts)?, side_files: retain(side_files)? }
        } else {
            let mut outputs = BTreeMap::new();
            for Part { path, directory, bytes, .. } in &outcome.parts {
                let extension = path.extension().unwrap_or_default().to_string_lossy();
                outputs.entry(directory.clone()).or_insert((0, extension.into_owned())).0 += bytes;
            }
            ResultFiles::Deleted(outputs)
        };
        let rejected =
            outcome.rejected.iter().map(|it| Part { path: it.0.clone(), ..Part::default() });
        Ok(Self {
            counters: outcome.report.counters.clone(),
            side_counters: outcome.side_outputs.counters.clone(),
            input_totals,
            files,
            rejected: retain(&Vec::from_iter(rejected))?,
        })
    }

    pub fn is_deleted(&self) -> bool {
        matches!(self.files, ResultFiles::Deleted(_))
    }

    /// Returns the outcome of the step in `step_directory`. Each deleted output has one part of its
    /// total size, whose file does not exist.
    pub fn to_outcome(&self, job_name: &str, step_directory: &Path) -> StepOutcome {
        let to_parts = |files: &[RetainedFile]| files.iter().map(RetainedFile::to_part).collect();
        let create_placeholder =
            |(directory, (bytes, extension)): (&String, &(u64, String))| Part {
                path: step_directory.join("deleted").with_extension(extension),
                directory: directory.clone(),
                bytes: *bytes,
                ..Part::default()
            };
        let (parts, files) = match &self.files {
            ResultFiles::Deleted(outputs) => {
                (outputs.iter().map(create_placeholder).collect(), Vec::new())
            }
            ResultFiles::Retained { parts, side_files } => (to_parts(parts), to_parts(side_files)),
        };
        let (name, counters) = (job_name.to_owned(), self.counters.clone());
        StepOutcome {
            parts,
            side_outputs: SideOutputs { files, counters: self.side_counters.clone() },
            rejected: self.rejected.iter().map(|it| PathBuf::from(&it.path).into()).collect(),
            report: StepReport { name, counters, resumed: true, ..StepReport::default() },
            ..StepOutcome::default()
        }
    }

    /// Whether all retained files match their checksums.
    pub fn verify_files(&self, storage: &dyn Storage) -> bool {
        self.iter_retained_files()
            .all(|file| compute_checksum(storage, file.path.as_ref()).ok() == Some(file.checksum))
    }

    /// Deletes all but the retained files from the step's directory on each disk.
    pub fn delete_files(&self, scratch: &WorkDirectory, directory_name: &str) -> Result {
        let storage = &*scratch.storage;
        let retained: HashSet<_> = self.iter_retained_paths().collect();
        for directory in scratch.leased_directories().map(|parent| parent.join(directory_name)) {
            let paths = match retained.iter().any(|path| path.starts_with(&directory)) {
                true => storage.list_directory(&directory)?,
                false => vec![directory],
            };
            let mut unused_paths = paths.iter().filter(|path| !retained.contains(path.as_path()));
            unused_paths.try_for_each(|path| storage.remove_if_exists(path))?;
        }
        Ok(())
    }

    pub fn iter_retained_paths(&self) -> impl Iterator<Item = &Path> {
        self.iter_retained_files().map(|file| file.path.as_ref())
    }

    fn iter_retained_files(&self) -> impl Iterator<Item = &RetainedFile> {
        let (parts, side_files) = match &self.files {
            ResultFiles::Retained { parts, side_files } => (&parts[..], &side_files[..]),
            ResultFiles::Deleted(_) => Default::default(),
        };
        parts.iter().chain(side_files).chain(&self.rejected)
    }
}
