//! Reads the splits of a map task in batches, and writes its bad records to a file.

use std::cell::RefCell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use mr_core::format::{InputResolution, Request, Scan};
use mr_core::{
    Batch, Counters, Error, ErrorKind, InputPosition, IoContext, Position, Reject, RemedyAction,
    Result, Row, Setting, message,
};
use serde_json::json;
use twox_hash::XxHash3_64;

use super::attempt::TaskAttempt;
use super::read_ahead::spawn_read_ahead;
use crate::checkpoint::commit_record::CommitRecord;
use crate::checkpoint::phase::Phase;
use crate::plan::input::{BadRecordPolicy, Input};
use crate::plan::prefetch::Prefetcher;
use crate::plan::{FileSplit, MapTaskSpec};
use crate::report::model::InputReport;
use crate::report::task_monitor::TaskMonitor;
use crate::storage::Storage;
use crate::storage::committer::{FinishedPart, PartOptions, PartUpload};
use crate::sys::console::format_message;

/// Name of the counter of skipped bad records.
pub const REJECTED_COUNTER: &str = "input.rejected";

pub struct SplitReader<'a> {
    input: &'a Input,
    resolution: &'a InputResolution,
    request: Request,
    monitor: &'a TaskMonitor<'a>,
    splits: std::slice::Iter<'a, FileSplit>,
    prefetcher: Prefetcher<'a>,
    /// The index of the current file, and its open scan.
    file: usize,
    scan: Option<Scan>,
    /// Whether the phase has too few tasks to keep every thread busy.
    has_spare_thread: bool,
    pub batch: Batch,
    pub current: BatchState,
    /// A sample ignores bad records, because the full pass reports them.
    ignores_bad_records: bool,
    rejected_log: Rc<RefCell<RejectedLog>>,
    rejected_count: u64,
    record_count: u64,
    /// Bytes read from closed files, and bytes reported to the monitor.
    bytes: u64,
    reported_bytes: u64,
    /// For each finished split, the offsets of its first record and of the next split's.
    edges: Vec<(u64, u64)>,
    counters: Counters,
}

/// The file of one attempt's bad records. It is created for the first of them.
pub struct RejectedLog {
    storage: Arc<dyn Storage>,
    path: PathBuf,
    file: Option<Box<dyn PartUpload>>,
    record_count: u64,
}

impl RejectedLog {
    pub fn new(attempt: &TaskAttempt) -> Rc<RefCell<Self>> {
        let (storage, path) = (attempt.context.storage.clone(), attempt.commit.rejected_path());
        Rc::new(RefCell::new(Self { storage, path, file: None, record_count: 0 }))
    }

    fn append(&mut self, line: &serde_json::Value) -> Result {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let options = PartOptions { is_durable: true, buffer_memory: None };
                let file = self.storage.get_committer().create_part(&self.path, options);
                self.file.insert(file.io_context("create", &self.path)?)
            }
        };
        self.record_count += 1;
        writeln!(file, "{line}").io_context("write", &self.path)
    }

    /// Closes and syncs the file, and counts its records in `commit`.
    pub fn finish(&mut self, commit: &mut CommitRecord) -> Result {
        let Some(file) = self.file.take() else { return Ok(()) };
        if let FinishedPart::Unsynced(file) = file.finish().io_context("write", &self.path)? {
            file.sync()?;
        }
        commit.counters.add(REJECTED_COUNTER, self.record_count);
        commit.rejected = self.record_count;
        Ok(())
    }
}

/// The state that the per-record loop updates within a batch.
pub struct BatchState {
    /// The offset of the record being mapped, for error messages.
    offset: Option<u64>,
    /// For a sample, the hash seed and the maximum hash of a selected record.
    sample_filter: Option<(u64, u64)>,
    rejects: Vec<Reject>,
    /// Number of further bad records that may be skipped.
    remaining_rejects: u64,
}

impl BatchState {
    /// Records `offset` as the current position, and returns whether that record is to be mapped.
    #[inline]
    pub fn select_record(&mut self, offset: u64) -> bool {
        self.offset = Some(offset);
        self.sample_filter.is_none_or(|(seed, max_hash)| hash_offset(offset, seed) <= max_hash)
    }

    /// Clears the current position, and returns whether all records of the batch are to be mapped.
    pub fn select_batch(&mut self) -> bool {
        self.offset = None;
        self.sample_filter.is_none()
    }

    /// Records a bad record, and returns whether its count is within the limit. Returns any other
    /// kind of `error`.
    #[cold]
    pub fn reject_record(&mut self, row: Row, error: Error) -> Result<bool> {
        if *error.kind() != ErrorKind::BadRecord {
            return Err(error);
        }
        self.rejects.push(Reject { offset: row.offset(), reason: error, text: row.raw().to_vec() });
        Ok(self.rejects.len() as u64 <= self.remaining_rejects)
    }
}

#[cold]
fn hash_offset(offset: u64, seed: u64) -> u64 {
    XxHash3_64::oneshot_with_seed(seed, &offset.to_le_bytes())
}

impl<'a> SplitReader<'a> {
    pub fn new(attempt: &TaskAttempt<'a>, plan: &'a MapTaskSpec) -> Self {
        let source = &attempt.context.job.sources[plan.source];
        let ignores_bad_records = attempt.context.phase == Phase::Sample
            || source.input.bad_record_policy == BadRecordPolicy::Ignore;
        let remaining_rejects =
            if ignores_bad_records { u64::MAX } else { attempt.context.max_bad_records };
        let mut request = source.request(attempt.context.budget.record_limit);
        if attempt.context.phase == Phase::Sample {
            request.unused_column_count = source.input.payload_column_count;
        }
        Self {
            input: &source.input,
            resolution: &attempt.context.plan.inputs[plan.source],
            request,
            monitor: attempt.context.monitor,
            splits: plan.splits.iter(),
            prefetcher: Prefetcher::for_splits(&source.input, &plan.splits),
            file: plan.splits.first().map_or(0, |file_split| file_split.file),
            scan: None,
            has_spare_thread: 2 * attempt.task.count <= attempt.context.budget.threads,
            batch: Batch::default(),
            current: BatchState {
                offset: None,
                sample_filter: None,
                rejects: Vec::new(),
                remaining_rejects,
            },
            ignores_bad_records,
            rejected_log: RejectedLog::new(attempt),
            rejected_count: 0,
            record_count: 0,
            bytes: 0,
            reported_bytes: 0,
            edges: Vec::new(),
            counters: Counters::default(),
        }
    }

    /// The start of the current file.
    pub fn get_file_start(&self) -> Position<'a> {
        Position { path: self.get_file_name(), file: self.file, offset: 0 }
    }

    /// Writes the bad records of the previous batch, and reads the next. Returns false at the end
    /// of the task's input.
    pub fn next_batch(&mut self) -> Result<bool> {
        self.current.offset = None;
        self.write_rejects()?;
        loop {
            if let Some(file) = &mut self.scan {
                let has_batch = file.read(&mut self.batch)?;
                let bytes = self.bytes + file.progress();
                self.monitor.advance(bytes.saturating_sub(self.reported_bytes))?;
                self.reported_bytes = self.reported_bytes.max(bytes);
                if has_batch {
                    self.record_count += (self.batch.len() + self.batch.rejects().len()) as u64;
                    return Ok(true);
                }
                self.edges.push(file.edges());
            }
            let Some(file_split) = self.splits.next() else {
                self.close_file();
                return Ok(false);
            };
            self.open_split(file_split)?;
        }
    }

    /// Adds the position of the current record to `error`.
    pub fn add_record_position(&mut self, error: Error) -> Error {
        match self.current.offset {
            Some(offset) => error.at(self.locate_record(offset).with_file(self.get_file_name())),
            None => error,
        }
    }

    pub fn finish(self, commit: &mut CommitRecord) -> Result {
        self.rejected_log.borrow_mut().finish(commit)?;
        if !self.ignores_bad_records {
            commit.counters.merge(&self.counters);
        }
        (commit.report.records_in, commit.report.bytes_in) = (self.record_count, self.bytes);
        commit.edges = self.edges;
        Ok(())
    }

    /// Makes this one of several readers in a task, which share its log and its memory.
    pub fn share_task(&mut self, rejected_log: Rc<RefCell<RejectedLog>>, record_limit: usize) {
        (self.rejected_log, self.has_spare_thread) = (rejected_log, false);
        self.request.record_limit = record_limit;
    }

    /// Ends a reader that [shares its task](Self::share_task), and returns what it has read.
    pub fn finish_run(self, counters: &mut Counters) -> InputReport {
        if !self.ignores_bad_records {
            counters.merge(&self.counters);
        }
        InputReport { records: self.record_count, bytes: self.bytes }.adjust(&self.counters)
    }

    fn get_file_name(&self) -> &'a Path {
        &self.input.files[self.file].name
    }

    fn open_split(&mut self, file_split: &FileSplit) -> Result {
        self.prefetcher.advance();
        if file_split.file != self.file {
            self.close_file();
            self.file = file_split.file;
        }
        let file = match &mut self.scan {
            Some(file) => file,
            None => {
                let resolution = self.resolution.get(file_split.file);
                self.scan.insert(self.input.open_resolved(
                    file_split.file,
                    &self.request,
                    resolution,
                )?)
            }
        };
        let max_hash = (file_split.sample_fraction * u64::MAX as f64) as u64;
        self.current.sample_filter =
            (file_split.sample_fraction < 1.0).then_some((file_split.file as u64, max_hash));
        file.select(file_split.split)?;
        let is_large = file_split.split.end - file_split.split.start > Batch::SIZE as u64;
        if self.has_spare_thread && is_large {
            file.wrap_decoder(spawn_read_ahead)?;
        }
        Ok(())
    }

    fn close_file(&mut self) {
        if let Some(mut file) = self.scan.take() {
            file.finish(&mut self.counters);
            self.bytes += file.progress();
        }
    }

    /// Writes the records that the reader or the mapper rejected. Fails if they exceed the limit.
    fn write_rejects(&mut self) -> Result {
        let mut rejects = std::mem::take(&mut self.current.rejects);
        if self.ignores_bad_records {
            return Ok(());
        }
        rejects.extend_from_slice(self.batch.rejects());
        rejects.sort_by_key(|reject| reject.offset);
        for Reject { offset, reason, text } in rejects {
            if self.current.remaining_rejects == 0 {
                self.current.offset = Some(offset);
                // A field that could not be deserialized has a column, unlike the mapper's own error.
                let has_column = reason.position().column.is_some();
                let error = create_limit_error(reason, self.rejected_count);
                return Err(if has_column {
                    self.input.add_producer_context(error)
                } else {
                    error
                });
            }
            self.current.remaining_rejects -= 1;
            self.rejected_count += 1;
            let (file, position) =
                (self.get_file_name().to_string_lossy(), self.locate_record(offset).to_string());
            let reason = format_message(reason);
            let mut line =
                json!({"file": file, "position": position, "offset": offset, "reason": reason});
            line["text"] = String::from_utf8_lossy(&text).into();
            if str::from_utf8(&text).is_err() {
                line["bytes"] = text.into();
            }
            self.rejected_log.borrow_mut().append(&line)?;
        }
        Ok(())
    }

    fn locate_record(&mut self, offset: u64) -> InputPosition {
        let position = self.scan.as_mut().map(|file| file.locate(offset));
        position.unwrap_or_else(|| InputPosition::from_offset(offset))
    }
}

/// Returns the fatal error for a bad record beyond `max_bad_records`.
fn create_limit_error(reason: Error, max_bad_records: u64) -> Error {
    // A record that is valid under another option should be read, not dropped.
    let has_remedy = reason.remedies().any(|remedy| remedy.action != RemedyAction::Mention);
    reason.with_kind(ErrorKind::Failed).map_message(|cause| match max_bad_records {
        _ if has_remedy => cause,
        0 => message!(
            "{} (to skip up to N bad records, {})",
            cause,
            Setting::MaxBadRecords.set_to("N")
        ),
        _ => message!("{} (more bad records than the {max_bad_records} allowed)", cause),
    })
}
