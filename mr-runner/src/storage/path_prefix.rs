//! Groups of files whose names share a prefix: `PREFIX.rejected`, `PREFIX.part-0.csv`.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use mr_core::Result;
use serde::{Deserialize, Serialize};

use super::Storage;

/// The common prefix of the paths of a group of files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PathPrefix(#[serde(with = "mr_core::any_path")] pub PathBuf);

impl PathPrefix {
    /// Returns `path` up to the first dot in its file name, not counting a leading dot.
    pub fn from_path(path: &Path) -> Self {
        Self(path.with_file_name(path.file_prefix().unwrap_or_default()))
    }

    /// Returns the path `PREFIX.suffix`.
    pub fn with_suffix(&self, suffix: &str) -> PathBuf {
        self.0.with_added_extension(suffix)
    }

    /// Removes all files with this prefix.
    pub fn remove_files(&self, storage: &dyn Storage) -> Result {
        let Some(directory) = self.0.parent() else { return Ok(()) };
        if !storage.is_directory(directory)? {
            return Ok(());
        }
        let paths = storage.list_directory(directory)?;
        let mut own_paths = paths.iter().filter(|path| Self::from_path(path) == *self);
        own_paths.try_for_each(|path| storage.remove_if_exists(path))
    }
}

/// Returns `prefix` followed by 16 random hexadecimal digits.
pub fn generate_unique_name(prefix: &str) -> String {
    format!("{prefix}{:016x}", generate_random_id())
}

pub fn generate_random_id() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
