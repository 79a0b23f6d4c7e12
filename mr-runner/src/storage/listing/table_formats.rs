//! Detection of Delta Lake, Iceberg and Hudi tables. Their directories retain deleted and
//! uncommitted data files, so reading all files would give wrong rows.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use mr_core::{Error, IoContext, Result};

use crate::storage::Storage;
use crate::storage::location::is_url;

/// The name of each format whose log is a subdirectory of the table, and that subdirectory.
pub(super) const TABLE_LOGS: [(&str, &str); 2] =
    [("a Delta Lake", "_delta_log"), ("a Hudi", ".hoodie")];
pub(super) const ICEBERG_METADATA: &str = "metadata";

/// Fails if `directory` is the root of such a table.
pub(super) fn refuse_table_root(storage: &dyn Storage, directory: &Path) -> Result {
    refuse_table(storage, directory, None)
}

/// Checks the ancestors of directories, each at most once.
#[derive(Default)]
pub(super) struct AncestorChecker {
    checked: HashSet<PathBuf>,
}

impl AncestorChecker {
    /// Fails if `directory` is below the root of such a table.
    pub fn refuse_table_descendant(&mut self, storage: &dyn Storage, directory: &Path) -> Result {
        for child in storage.canonicalize(directory).io_context("read", directory)?.ancestors() {
            match child.parent() {
                Some(parent)
                    if is_url(parent) == is_url(directory)
                        && self.checked.insert(child.to_owned()) =>
                {
                    refuse_table(storage, parent, Some(child))?;
                }
                _ => break,
            }
        }
        Ok(())
    }
}

/// `child` is the subdirectory of `root` that contains the input, unless the input is all of `root`.
fn refuse_table(storage: &dyn Storage, root: &Path, child: Option<&Path>) -> Result {
    // The log itself may be read.
    let has_log = |(_, name): (&str, &str)| -> Result<bool> {
        let is_input = child.is_some_and(|it| it.ends_with(name));
        Ok(!is_input && storage.is_directory(&root.join(name).join(""))?)
    };
    let [delta_log, hudi_log] = TABLE_LOGS;
    let (format, marker) = if has_log(delta_log)? {
        delta_log
    } else if has_log(hudi_log)? {
        hudi_log
    } else if child.is_none_or(|it| it.ends_with("data")) && has_iceberg_metadata(storage, root)? {
        ("an Iceberg", "metadata/*.metadata.json")
    } else {
        return Ok(());
    };
    Err(Error::new(format_args!(
        "{} is {format} table (it contains {marker}), which is not supported: its data files may \
         include deleted rows; export the table as plain Parquet",
        root.display()
    )))
}

fn has_iceberg_metadata(storage: &dyn Storage, root: &Path) -> Result<bool> {
    let directory = root.join(ICEBERG_METADATA).join("");
    if !storage.is_directory(&directory)? {
        return Ok(false);
    }
    let paths = match storage.list(&directory) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(false),
        other => other.io_context("list", &directory)?,
    };
    Ok(paths
        .iter()
        .any(|it| it.to_string_lossy().trim_end_matches(".gz").ends_with(".metadata.json")))
}
