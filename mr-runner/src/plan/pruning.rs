//! Partition pruning: removes the files whose `name=value` directories fail an input's filter.

use std::sync::Arc;

use mr_core::Result;
use mr_core::format::{InputFile, ReadOptions, Request, check_columns, is_file_pruned};

use super::input::Input;

/// Returns the indices of the files that the filter does not exclude. If there are none, it returns
/// the first: that file gives the result its columns and format, and the filter drops its rows.
fn find_unpruned_files(files: &[InputFile], options: &ReadOptions) -> Vec<usize> {
    let indices: Vec<_> =
        (0..files.len()).filter(|&it| !is_file_pruned(&files[it], options)).collect();
    if indices.is_empty() && !files.is_empty() { vec![0] } else { indices }
}

/// Removes the files whose partition directories the filter excludes, and returns them.
pub fn prune_files(files: &mut Vec<InputFile>, options: &ReadOptions) -> Vec<InputFile> {
    let mut retained = find_unpruned_files(files, options).into_iter().peekable();
    let mut indices = 0..;
    let is_pruned =
        |_: &mut InputFile| retained.next_if_eq(&indices.next().unwrap_or_default()).is_none();
    files.extract_if(.., is_pruned).collect()
}

impl Input {
    /// Removes the files whose partition directories the current filter excludes.
    pub fn pruned(mut self) -> Self {
        let retained = find_unpruned_files(&self.files, &self.options);
        if retained.len() < self.files.len() {
            self.resolutions = Arc::new(self.resolutions.select_files(&retained));
            let pruned_files = prune_files(Arc::make_mut(&mut self.files), &self.options);
            if let Some(all_pruned_files) = &mut self.pruned_files {
                Arc::make_mut(all_pruned_files).extend(pruned_files);
            }
        }
        self
    }

    /// Fails if `request` names a column that the input does not have. A column that only pruned
    /// files have exists, and is NULL. Those files are opened only if a column is missing.
    pub(crate) fn check_columns(&self, request: &Request) -> Result {
        let check_files = |input: &Self| {
            input.register_columns(request);
            check_columns(&input.files, request, |file, request| input.open(file, request))
        };
        check_files(self).or_else(|error| match self.restore_pruned_files() {
            Some(unpruned) => check_files(&unpruned).map_err(|_| error),
            // A worker replays a check that has passed in the driver.
            None if self.pruned_files.is_none() => Ok(()),
            None => Err(error),
        })
    }

    /// Returns this input with its `pruned_files` appended, if it has any.
    pub(crate) fn restore_pruned_files(&self) -> Option<Self> {
        let pruned_files = self.pruned_files.as_ref().filter(|files| !files.is_empty())?;
        let mut unpruned = self.clone();
        Arc::make_mut(&mut unpruned.files).extend_from_slice(pruned_files);
        unpruned.resolutions = Arc::default();
        Some(unpruned)
    }
}
