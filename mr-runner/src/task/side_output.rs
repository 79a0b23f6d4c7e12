//! Writes a task's [`SideOutput`](mr_core::SideOutput) to the work directory.

use std::fmt::{self, Debug};
use std::hash::Hasher;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use mr_core::{Counters, IoContext, Result, SideOutputSink};
use twox_hash::XxHash3_64;

use crate::checkpoint::commit_record::SideOutputs;
use crate::sink::part::Part;
use crate::storage::{ObjectWriter, Storage};
use crate::sys::threads::lock_ignoring_poison;

/// The side output of one attempt. Its file is created by the first write, and is not synced: a
/// resumed run verifies its checksum instead.
pub struct SideOutputWriter {
    storage: Arc<dyn Storage>,
    path: PathBuf,
    state: Mutex<WriterState>,
}

#[derive(Default)]
struct WriterState {
    file: Option<(Box<dyn ObjectWriter>, Box<XxHash3_64>)>,
    len: u64,
    counters: Counters,
}

impl SideOutputWriter {
    pub fn new(storage: Arc<dyn Storage>, path: PathBuf) -> Self {
        Self { storage, path, state: Mutex::default() }
    }

    /// Closes the file, and returns the entry for the commit record.
    pub fn finish(&self) -> Result<SideOutputs> {
        let WriterState { file, len, counters } = std::mem::take(&mut *self.lock_state());
        let mut files = Vec::new();
        if let Some((file, hasher)) = file {
            file.finish().io_context("write", &self.path)?;
            let (path, checksum) = (self.path.clone(), Some(hasher.finish()));
            files.push(Part { path, bytes: len, checksum, ..Part::default() });
        }
        Ok(SideOutputs { files, counters })
    }

    fn lock_state(&self) -> MutexGuard<'_, WriterState> {
        lock_ignoring_poison(&self.state)
    }
}

impl SideOutputSink for SideOutputWriter {
    fn append(&self, bytes: &[u8]) -> Result {
        let state = &mut *self.lock_state();
        let (file, hasher) = match &mut state.file {
            Some(open) => open,
            None => {
                let file = self.storage.create(&self.path).io_context("create", &self.path)?;
                state.file.insert((file, Box::default()))
            }
        };
        file.write_all(bytes).io_context("write", &self.path)?;
        hasher.write(bytes);
        state.len += bytes.len() as u64;
        Ok(())
    }

    fn add_count(&self, name: &str, amount: u64) {
        self.lock_state().counters.add(name, amount);
    }
}

impl Debug for SideOutputWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SideOutputWriter").field("path", &self.path).finish_non_exhaustive()
    }
}
