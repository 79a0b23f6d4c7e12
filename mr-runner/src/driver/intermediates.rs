//! Deletes intermediate results after their last handle is dropped.
//!
//! Dropping a handle deletes nothing by itself, because an error drops all handles, and a resumed
//! run needs their files. Dropped results are released before and after each later step. A job holds
//! its inputs, so by then their consumers have committed.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use mr_core::format::{InputFile, InputOpener, RangeReader};
use mr_core::{Error, IoContext, Result};

use super::Driver;
use super::rollback::describe_listing;
use crate::checkpoint::journal::{EventId, Journal, JournalEntry};
use crate::checkpoint::released_step::ReleasedStep;
use crate::checkpoint::step_outcome::StepOutcome;
use crate::memory::pool::MemoryConsumer;
use crate::report::model::InputReport;
use crate::storage::{Storage, metadata_file};
use crate::sys::threads::lock_ignoring_poison;

/// Keeps the files of a step's result, and opens them.
pub struct ResultHandle {
    /// The name of the result in the work directory.
    pub name: String,
    /// Whether an earlier run, or a worker's driver, has deleted the files.
    pub is_deleted: bool,
    /// Whether a replay of `main` reads the files, so that they outlive the handle.
    is_retained: AtomicBool,
    skipped_section_count: Arc<AtomicUsize>,
    storage: Arc<dyn Storage>,
    /// The directory of the journal. `None` in a worker.
    work_directory: Option<PathBuf>,
}

impl ResultHandle {
    fn new(driver: &Driver, name: String, is_deleted: bool) -> Arc<Self> {
        let scratch = &driver.context.scratch;
        Arc::new(Self {
            name,
            is_deleted,
            is_retained: AtomicBool::new(false),
            skipped_section_count: driver.intermediates.skipped_section_count.clone(),
            storage: scratch.storage.clone(),
            work_directory: (!driver.is_worker()).then(|| scratch.root.clone()),
        })
    }

    /// Precedes each read of the result. Retains the files if a replay would repeat the read.
    #[inline]
    pub fn record_read(&self) -> Result {
        if self.is_deleted {
            return Err(self.discard_journal());
        }
        if self.skipped_section_count.load(Ordering::Relaxed) == 0 {
            self.is_retained.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Makes the next run start from the first job, and returns the error that ends this one.
    #[cold]
    fn discard_journal(&self) -> Error {
        let truncate = |root: &PathBuf| Journal::new(&*self.storage, root).truncate(0);
        self.work_directory.iter().try_for_each(truncate).err().unwrap_or_else(|| {
            Error::new(
                "`main` needs an intermediate result that it had dropped before, and that is \
                 deleted. The next run computes it again. Wrap what can differ between runs, such \
                 as the clock, in `Run::remember`",
            )
        })
    }
}

impl InputOpener for ResultHandle {
    fn open_input(&self, file: &InputFile) -> Result<Arc<dyn RangeReader>> {
        self.record_read()?;
        self.storage.open(&file.path).io_context("read", "the file".as_ref())
    }
}

struct TrackedResult {
    sequence: usize,
    /// The result is dropped when this is the only reference.
    handle: Arc<ResultHandle>,
    /// `None` if the journal already has the step's release.
    summary: Option<(StepOutcome, Vec<InputReport>)>,
    memory: MemoryConsumer,
}

impl TrackedResult {
    fn is_dropped(&self) -> bool {
        Arc::strong_count(&self.handle) == 1
    }
}

/// The intermediate results and the file lists that `main` may still hold.
#[derive(Default)]
pub struct Intermediates {
    results: Mutex<Vec<TrackedResult>>,
    file_lists: Mutex<Vec<(Weak<Vec<InputFile>>, MemoryConsumer)>>,
    /// Files in the work directory that the driver writes again in each replay.
    temporary_files: Mutex<Vec<Arc<ResultHandle>>>,
    /// The fingerprints of the run's listings.
    listings: Mutex<HashSet<u64>>,
    /// The number of running steps and `Run::remember` closures.
    skipped_section_count: Arc<AtomicUsize>,
}

impl Intermediates {
    /// Calls `section`, which a replay skips if it succeeds. If it fails and `main` continues, a
    /// replay calls it again, so all results that it could read are retained.
    pub fn run_skipped_section<T>(&self, section: impl FnOnce() -> Result<T>) -> Result<T> {
        self.skipped_section_count.fetch_add(1, Ordering::Relaxed);
        let held_handles: Vec<_> = (lock_ignoring_poison(&self.results).iter())
            .filter(|result| !result.is_dropped())
            .map(|result| result.handle.clone())
            .collect();
        let result = section();
        self.skipped_section_count.fetch_sub(1, Ordering::Relaxed);
        if result.is_err() {
            held_handles.iter().for_each(|it| it.is_retained.store(true, Ordering::Relaxed));
        }
        result
    }

    /// Fails if `main` holds a deleted result, which the step that is about to run might read.
    pub fn check_held_results(&self) -> Result {
        let results = lock_ignoring_poison(&self.results);
        let deleted = results.iter().find(|it| it.handle.is_deleted && !it.is_dropped());
        deleted.map_or(Ok(()), |result| Err(result.handle.discard_journal()))
    }

    /// Returns the reserved `memory` of `files` to the pool once they are dropped.
    pub fn track_file_list(&self, files: &Arc<Vec<InputFile>>, memory: MemoryConsumer) {
        lock_ignoring_poison(&self.file_lists).push((Arc::downgrade(files), memory));
    }
}

/// The state of a step's result when its handle is created.
pub enum ResultState {
    /// The step's directory is complete. The totals are those of [`ReleasedStep::input_totals`].
    Stored(Vec<InputReport>),
    Retained,
    Deleted,
}

/// Returns the handle of the result of the step `event`, and reserves the memory of its parts.
pub fn track_result(
    driver: &Driver,
    event: EventId,
    outcome: &StepOutcome,
    state: ResultState,
) -> Result<Arc<ResultHandle>> {
    let (context, intermediates) = (&driver.context, &driver.intermediates);
    let is_deleted = matches!(state, ResultState::Deleted);
    let handle = ResultHandle::new(driver, event.to_string(), is_deleted);
    let memory = MemoryConsumer::Parts(outcome.parts.len());
    context.pool.try_reserve(memory)?.leak();
    let summary = match state {
        ResultState::Stored(input_totals) => Some((outcome.clone(), input_totals)),
        ResultState::Retained | ResultState::Deleted => None,
    };
    let result =
        TrackedResult { sequence: event.sequence, handle: handle.clone(), summary, memory };
    lock_ignoring_poison(&intermediates.results).push(result);
    Ok(handle)
}

/// Returns the handle of the file `name` in the work directory, which each replay writes again.
pub fn track_temporary_file(driver: &Driver, name: String) -> Arc<ResultHandle> {
    let handle = ResultHandle::new(driver, name, false);
    if !driver.is_worker() {
        lock_ignoring_poison(&driver.intermediates.temporary_files).push(handle.clone());
    }
    handle
}

/// Deletes the results that have been dropped, and returns their memory to the pool.
pub fn release_dropped_results(driver: &Driver) -> Result {
    let (context, intermediates) = (&driver.context, &driver.intermediates);
    lock_ignoring_poison(&intermediates.file_lists)
        .extract_if(.., |(files, _)| files.strong_count() == 0)
        .for_each(|(_, memory)| context.pool.release(memory));
    lock_ignoring_poison(&intermediates.temporary_files)
        .extract_if(.., |handle| Arc::strong_count(handle) == 1)
        .filter(|handle| !(handle.is_retained.load(Ordering::Relaxed) && driver.role.has_workers()))
        .try_for_each(|it| {
            context.storage().remove_if_exists(&context.scratch.root.join(&it.name))
        })?;
    // An entry that is written during a replay would discard the rest of the journal.
    let can_write = driver.replay_log.is_at_end();
    let is_releasable = |result: &mut TrackedResult| {
        result.is_dropped() && (can_write || driver.is_worker() || result.summary.is_none())
    };
    let dropped =
        Vec::from_iter(lock_ignoring_poison(&intermediates.results).extract_if(.., is_releasable));
    for TrackedResult { sequence, handle, summary, memory } in dropped {
        context.pool.release(memory);
        let Some((outcome, input_totals)) = summary.filter(|_| !driver.is_worker()) else {
            continue;
        };
        let is_retained = handle.is_retained.load(Ordering::Relaxed);
        let step = ReleasedStep::new(context.storage(), &outcome, input_totals, is_retained)?;
        let entry = JournalEntry::Released(sequence, step.clone());
        driver.replay_log.append_entry(context, &entry)?;
        step.delete_files(&context.scratch, &handle.name)?;
        if !outcome.side_outputs.files.is_empty() {
            driver.open_cache().remove_entries(&handle.name)?;
        }
    }
    Ok(())
}

/// Records that later steps depend on the `files` that `main` found by listing `paths`, or with
/// `None`, on data that differs in each run. If it has changed, a resumed run needs the results that
/// `main` holds now, and must know that before its replay passes them.
pub fn record_dependency(
    driver: &Driver,
    listing: Option<(&[PathBuf], bool)>,
    files: &[InputFile],
) -> Result {
    let intermediates = &driver.intermediates;
    release_dropped_results(driver)?;
    let fingerprint = metadata_file::compute_fingerprint(0, &files)?;
    let is_new = lock_ignoring_poison(&intermediates.listings).insert(fingerprint);
    let has_results = !lock_ignoring_poison(&intermediates.results).is_empty();
    if !(is_new && has_results && driver.replay_log.is_at_end()) {
        return Ok(());
    }
    let listing = listing.and_then(|(paths, include_hidden)| {
        describe_listing(&driver.context, paths, include_hidden)
    });
    driver.replay_log.append_entry(&driver.context, &JournalEntry::Dependency(listing))
}
