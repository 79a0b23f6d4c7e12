//! Recursive directory traversal.

use std::io;
use std::path::Path;

use mr_core::Result;
use walkdir::WalkDir;

use super::LOCAL;
use crate::storage::WalkEntry;
use crate::storage::listing::report_unreadable;
use crate::sys::signals;

/// Implements [`Storage::walk`](crate::storage::Storage::walk).
pub(super) fn walk_directory(
    root: &Path,
    skip_entry: &mut dyn FnMut(&Path) -> Result<bool>,
    visit_entry: &mut dyn FnMut(&WalkEntry) -> Result<bool>,
) -> Result {
    let mut entries = WalkDir::new(root).follow_links(true).into_iter();
    while let Some(entry) = entries.next() {
        signals::check()?;
        match entry {
            Ok(entry) => {
                let entry = WalkEntry {
                    path: entry.path(),
                    depth: entry.depth(),
                    is_directory: entry.file_type().is_dir(),
                    is_link: entry.path_is_symlink(),
                };
                let is_skipped = entry.depth > 0 && skip_entry(entry.path)?;
                if (is_skipped || !visit_entry(&entry)?) && entry.is_directory {
                    entries.skip_current_dir();
                }
            }
            // A link is followed before it is filtered, and editors leave hidden, broken ones.
            Err(error)
                if let Some(path) = error.path()
                    && path != root
                    && skip_entry(path)? => {}
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                let cause = match error.loop_ancestor() {
                    Some(ancestor) => {
                        io::Error::other(format!("it loops back to {}", ancestor.display()))
                    }
                    None => error.into_io_error().unwrap_or(io::ErrorKind::Other.into()),
                };
                return report_unreadable(LOCAL, &path, cause);
            }
        }
    }
    Ok(())
}
