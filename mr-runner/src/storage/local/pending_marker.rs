//! `.NAME.mr-pending`: marks an output as one of several whose commit has not finished.
//!
//! The file exists from before the first rename of such a commit until after the last. It lists a
//! fingerprint for each table that an unfinished commit may have left at the output. A rerun may
//! replace exactly those tables without `Options::overwrite`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use mr_core::{IoContext, Result};
use twox_hash::XxHash3_64;

use super::sync::{defer_sync, sync_directory};
use crate::storage::manifest::REPORT_FILE;

/// The marker file beside one output.
pub(super) struct PendingMarker {
    pub path: PathBuf,
    /// See [`ReplacePolicy::run_key`](crate::storage::committer::ReplacePolicy::run_key).
    pub run_key: u64,
}

impl PendingMarker {
    /// Durably adds the table in `directory`. Earlier entries remain, because the output keeps its
    /// table if this commit is killed too.
    pub fn add_table(&self, directory: &Path) -> Result {
        let (path, fingerprint) = (&self.path, self.compute_fingerprint(directory)?);
        let file = File::options().append(true).create(true).open(path);
        let mut file = file.io_context("create", path)?;
        // The leading line break separates the entry from one that is torn.
        file.write_all(format!("\n{fingerprint}").as_bytes()).io_context("write", path)?;
        defer_sync(path.clone(), file.into()).sync()?;
        path.parent().map_or(Ok(()), sync_directory)
    }

    /// Whether the table in `directory` is listed for this run key. An unreadable file lists none.
    pub fn has_table(&self, directory: &Path) -> bool {
        fs::read_to_string(&self.path).is_ok_and(|text| {
            let fingerprint = self.compute_fingerprint(directory);
            fingerprint.is_ok_and(|fingerprint| text.lines().any(|line| line == fingerprint))
        })
    }

    /// Removes the file, if it exists.
    pub fn remove(&self) -> Result {
        super::LOCAL.remove_if_exists(&self.path)
    }

    /// The report identifies a table, because it has the timings of the run that wrote it.
    fn compute_fingerprint(&self, directory: &Path) -> Result<String> {
        let path = directory.join(REPORT_FILE);
        let report = fs::read(&path).io_context("read", &path)?;
        Ok(format!("{:016x}", XxHash3_64::oneshot_with_seed(self.run_key, &report)))
    }
}
