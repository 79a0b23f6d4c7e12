//! The names that a listing skips, and their counts.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mr_core::format::{InputFile, ReadOptions, is_file_pruned};
use mr_core::{Counters, Result};
use twox_hash::XxHash3_64;

use crate::storage::manifest::METADATA_FILES;
use crate::storage::{Storage, hive};

/// Suffixes of incomplete files: those of `hdfs dfs -put`, Chrome, WinSCP, Opera and qBittorrent.
/// `.part` and `.tmp` are absent, because complete data files have them too.
const PARTIAL_UPLOAD_SUFFIXES: [&str; 5] =
    ["._COPYING_", ".crdownload", ".filepart", ".opdownload", ".!qB"];
/// The suffix of the empty objects by which Hadoop represents directories on S3.
const DIRECTORY_MARKER_SUFFIX: &str = "_$folder$";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SkipReason {
    /// A scratch or cache directory of an mr run, or a metadata file that it has not committed.
    WorkDirectory,
    /// A manifest, report, rejected-record log or checksum file.
    Metadata,
    /// An incomplete file, or the uncommitted output of a Hadoop, Spark or Hive job.
    PartialUpload,
    DirectoryMarker,
    Hidden,
}

impl SkipReason {
    /// Classifies a file name, or a glob pattern for one.
    fn classify(name: &OsStr) -> Option<Self> {
        let starts_with =
            |texts: &[&str]| texts.iter().any(|it| name.as_bytes().starts_with(it.as_bytes()));
        let ends_with =
            |texts: &[&str]| texts.iter().any(|it| name.as_bytes().ends_with(it.as_bytes()));
        if starts_with(&["_mr-work-", "_mr-cache-"])
            || starts_with(&["."]) && ends_with(&[".mr-work", ".mr-old", ".mr-new"])
        {
            Some(Self::WorkDirectory)
        } else if METADATA_FILES.iter().any(|file| name == *file)
            || starts_with(&["."]) && ends_with(&[".crc"])
        {
            Some(Self::Metadata)
        } else if ends_with(&PARTIAL_UPLOAD_SUFFIXES)
            || name == "_temporary"
            || starts_with(&[".spark-staging-", ".hive-staging"])
        {
            Some(Self::PartialUpload)
        } else if ends_with(&[DIRECTORY_MARKER_SUFFIX]) {
            Some(Self::DirectoryMarker)
        } else {
            starts_with(&[".", "_"]).then_some(Self::Hidden)
        }
    }

    fn get_counter_name(self) -> Option<&'static str> {
        match self {
            Self::WorkDirectory | Self::Metadata => None,
            Self::PartialUpload => Some("input.skipped_partial_uploads"),
            Self::DirectoryMarker => Some("input.skipped_directory_markers"),
            Self::Hidden => Some("input.skipped_hidden_names"),
        }
    }
}

/// Which of the names that start with `.` or `_` a listing includes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HiddenNames {
    None,
    /// Those that start with `_`, which marks metadata only among the parts of a table.
    Underscored,
    All,
}

impl HiddenNames {
    pub fn from_options(options: &ReadOptions) -> Self {
        match (options.include_hidden, options.reads_whole_files()) {
            (false, true) => Self::Underscored,
            (include_hidden, _) => include_hidden.into(),
        }
    }
}

impl From<bool> for HiddenNames {
    fn from(include_hidden: bool) -> Self {
        if include_hidden { Self::All } else { Self::None }
    }
}

/// Decides which directory entries are skipped, and counts them.
pub(super) struct NameFilter<'a> {
    storage: &'a dyn Storage,
    hidden_names: HiddenNames,
    /// The options whose filter spares a large listing of an object store some partitions.
    pub partition_filter: Option<&'a ReadOptions>,
    /// Hashes of the skipped paths. A glob can reach one path several times.
    skipped: BTreeMap<SkipReason, HashSet<u64>>,
}

impl<'a> NameFilter<'a> {
    pub fn new(storage: &'a dyn Storage, hidden_names: impl Into<HiddenNames>) -> Self {
        Self {
            storage,
            hidden_names: hidden_names.into(),
            partition_filter: None,
            skipped: BTreeMap::new(),
        }
    }

    /// Whether the filter excludes every file below `directory`, which is below `base`.
    pub fn is_partition_pruned(&self, base: &Path, directory: &Path) -> bool {
        let path = directory.join("file");
        let partitions = hive::parse_partitions(base, &path);
        let file = InputFile { partitions, ..InputFile::new(path, 0) };
        self.partition_filter.is_some_and(|options| is_file_pruned(&file, options))
    }

    /// Whether to skip `path`, which was found in a directory or matched by the glob `pattern`.
    /// A pattern such as `_*` or `*.filepart` selects such names explicitly.
    pub fn skip_entry(&mut self, path: &Path, pattern: Option<&OsStr>) -> Result<bool> {
        use SkipReason::{Hidden, Metadata, WorkDirectory};
        let name = path.file_name().unwrap_or_default();
        let Some(reason) = SkipReason::classify(name) else { return Ok(false) };
        let is_underscored = name.as_bytes().starts_with(b"_");
        let is_requested = match (reason, pattern.and_then(SkipReason::classify)) {
            (WorkDirectory, _) => return Ok(true),
            (Hidden, _) if self.hidden_names == HiddenNames::All => true,
            (Hidden, _) if self.hidden_names == HiddenNames::Underscored && is_underscored => true,
            (Metadata, requested) => matches!(requested, Some(Hidden | Metadata)),
            (_, requested) => requested == Some(reason),
        };
        let has_partition_name =
            hive::split_name(name.as_bytes()).is_some_and(|(column, _)| !column.starts_with(b"."));
        if is_requested || has_partition_name && self.storage.is_directory(path)? {
            return Ok(false);
        }
        let normalized = path.strip_prefix(".").unwrap_or(path);
        self.skipped
            .entry(reason)
            .or_default()
            .insert(XxHash3_64::oneshot(normalized.as_os_str().as_bytes()));
        Ok(true)
    }

    /// The number of skipped names for each reason that the summary reports.
    pub fn into_counters(self) -> Counters {
        let mut counters = Counters::default();
        for (reason, paths) in self.skipped {
            if let Some(name) = reason.get_counter_name() {
                counters.add(name, paths.len() as u64);
            }
        }
        counters
    }
}
