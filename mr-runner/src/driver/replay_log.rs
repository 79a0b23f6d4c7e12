//! The replay log, which decides whether stored work is still valid.
//!
//! Each event of `main` (a listing, a memoized value or a step) is named by its sequence number and
//! by a hash chain over all that precedes it: the binary, the resume key, the input files and the
//! earlier events. A resumed run or a worker finds stored work only under the same name.
//! Memoized values and finished steps are in the [`Journal`], which a replay consumes in order.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use mr_core::{Error, IoContext, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::checkpoint::journal::{EventId, Journal, JournalEntry};
use crate::checkpoint::released_step::ReleasedStep;
use crate::executor::mailbox::WorkerConfig;
use crate::runtime::context::RunContext;
use crate::runtime::options::Options;
use crate::storage::metadata_file;
use crate::sys::threads::lock_ignoring_poison;

pub struct ReplayLog {
    /// The first fingerprint. Workers receive it, because they run a copy of the binary.
    root_fingerprint: u64,
    /// In a worker, the names of the driver's events, which the replay must reproduce.
    expected_events: Option<&'static [String]>,
    chain: Mutex<HashChain>,
    cursor: Mutex<JournalCursor>,
}

/// The position of the replay in the journal.
#[derive(Default)]
struct JournalCursor {
    /// The entries that the replay has not reached, each with the offset of its end. The first is
    /// that of an event.
    pending: VecDeque<(JournalEntry, u64)>,
    /// The offset at which `pending` starts.
    offset: u64,
    /// The sequence number of the last event before `pending`.
    replayed_sequence: usize,
    /// The contents of the journal's releases, by sequence number.
    releases: HashMap<usize, ReleasedStep>,
}

impl JournalCursor {
    /// Removes the pending entries from `journal`, except for the releases of replayed steps. Their
    /// files are deleted, so a later replay, in the driver or a worker, needs those entries.
    fn discard_pending_entries(&mut self, journal: &Journal) -> Result {
        let mut releases = std::mem::take(&mut self.releases);
        if !self.pending.is_empty() {
            journal.truncate(self.offset)?;
        }
        for (entry, _) in std::mem::take(&mut self.pending) {
            if let JournalEntry::Released(sequence, _) = entry
                && sequence <= self.replayed_sequence
                && let Some(step) = releases.remove(&sequence)
            {
                let entry = JournalEntry::Released(sequence, step);
                self.offset = journal.write_entry(self.offset, &entry)?;
            }
        }
        Ok(())
    }
}

/// What the journal holds about a step.
pub enum StoredStep {
    Unfinished,
    Finished,
    Released(ReleasedStep),
}

struct HashChain {
    fingerprint: u64,
    event_names: Vec<String>,
}

impl ReplayLog {
    /// Starts a log from the identity of the binary and the options that affect stored work.
    pub fn for_driver(options: &Options) -> Result<Self> {
        let path = std::env::current_exe()?;
        let binary = fs::metadata(&path).io_context("read", &path)?;
        let binary = (binary.len(), binary.mtime(), binary.mtime_nsec());
        let settings = (&options.write, options.reducers, options.split_size);
        let root = metadata_file::compute_fingerprint(0, &(binary, &options.resume_key, settings))?;
        Ok(Self::new(root, None))
    }

    /// Starts a log that must reproduce the events in `config`.
    pub fn for_worker(config: &'static WorkerConfig) -> Self {
        Self::new(config.root, Some(&config.events))
    }

    fn new(root_fingerprint: u64, expected_events: Option<&'static [String]>) -> Self {
        let chain = HashChain { fingerprint: root_fingerprint, event_names: Vec::new() };
        Self {
            root_fingerprint,
            expected_events,
            chain: Mutex::new(chain),
            cursor: Mutex::default(),
        }
    }

    /// Reads the journal in the work directory, for a replay.
    pub fn load_journal(&self, context: &RunContext) -> Result {
        let mut cursor = lock_ignoring_poison(&self.cursor);
        cursor.pending =
            Journal::new(context.storage(), &context.scratch.root).read_entries()?.into();
        let JournalCursor { pending, releases, .. } = &mut *cursor;
        for (entry, _) in pending {
            if let JournalEntry::Released(sequence, step) = entry {
                releases.insert(*sequence, std::mem::take(step));
            }
        }
        Ok(())
    }

    /// Whether the replay has consumed the whole journal.
    pub fn is_at_end(&self) -> bool {
        lock_ignoring_poison(&self.cursor).pending.is_empty()
    }

    /// Writes `entry` after those that the replay has consumed, and discards the others.
    pub fn append_entry(&self, context: &RunContext, entry: &JournalEntry) -> Result {
        context.scratch.check_lease()?;
        let mut cursor = lock_ignoring_poison(&self.cursor);
        let journal = Journal::new(context.storage(), &context.scratch.root);
        cursor.discard_pending_entries(&journal)?;
        cursor.offset = journal.write_entry(cursor.offset, entry)?;
        Ok(())
    }

    /// Consumes the entry of `event`, if it is the next one. An event that failed has none.
    fn take_entry(&self, context: &RunContext, event: EventId) -> Result<Option<JournalEntry>> {
        let mut cursor = lock_ignoring_poison(&self.cursor);
        let next_event = cursor.pending.front().and_then(|(entry, _)| entry.get_event());
        if next_event == Some(event) {
            let entry = cursor.pending.pop_front();
            cursor.replayed_sequence = event.sequence;
            cursor.offset = entry.as_ref().map_or(0, |(_, end)| *end);
            while let Some((_, end)) = cursor.pending.pop_front_if(|it| it.0.get_event().is_none())
            {
                cursor.offset = end;
            }
            return Ok(entry.map(|(entry, _)| entry));
        }
        if self.expected_events.is_none()
            && next_event.is_some_and(|next| next.sequence <= event.sequence)
        {
            cursor
                .discard_pending_entries(&Journal::new(context.storage(), &context.scratch.root))?;
        }
        Ok(None)
    }

    /// Returns the state of the step `event`, which must be the latest event.
    pub fn take_step(&self, context: &RunContext, event: EventId) -> Result<StoredStep> {
        if self.take_entry(context, event)?.is_none() {
            return Ok(StoredStep::Unfinished);
        }
        let release = lock_ignoring_poison(&self.cursor).releases.get(&event.sequence).cloned();
        Ok(release.map_or(StoredStep::Finished, StoredStep::Released))
    }

    /// Records that the step `event` has committed. The work of later steps is removed first, because
    /// it may have read another execution of this step, with other parts.
    pub fn finish_step(&self, context: &RunContext, event: EventId) -> Result {
        remove_stale_work(context, |path| EventId::parse_sequence(path) > Some(event.sequence))?;
        self.append_entry(context, &JournalEntry::Finished(event))
    }

    /// Returns what a worker needs to replay the events so far.
    pub fn create_worker_config(&self, context: &RunContext) -> WorkerConfig {
        WorkerConfig {
            resources: context.resources,
            home: context.scratch.root.clone().into(),
            root: self.root_fingerprint,
            events: lock_ignoring_poison(&self.chain).event_names.clone(),
        }
    }

    /// Returns the value that is stored for the next event, or else computes and stores it.
    pub fn memoize<T>(&self, context: &RunContext, compute: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let event = self.record_event(context, &())?;
        let bytes = match self.take_entry(context, event)? {
            Some(JournalEntry::Memoized(_, bytes)) => bytes,
            _ if self.expected_events.is_some() => {
                return Err(Error::new(format!("the journal has no value for the event {event}")));
            }
            _ => {
                let mut bytes = mr_core::Buffer::default();
                let is_decodable = |bytes: &[u8]| mr_core::value::decode::<T>(bytes).is_ok();
                mr_core::value::Encoder::new::<T>(is_decodable).encode(&compute()?, &mut bytes)?;
                self.append_entry(context, &JournalEntry::Memoized(event, bytes.to_vec()))?;
                bytes.to_vec()
            }
        };
        self.extend_chain(&bytes)?;
        mr_core::value::decode(&bytes)
    }

    /// Records the value that `compute` returns, on resume too, and stores it if the run
    /// `has_workers`. A worker reads the stored value instead of calling `compute`.
    pub fn record_value<T: Serialize + DeserializeOwned>(
        &self,
        context: &RunContext,
        has_workers: bool,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let get_path = |name: &str| context.scratch.root.join(format!("{name}.json"));
        let value = match self.get_expected_event()? {
            Some(name) => metadata_file::read(context.storage(), &get_path(name))?,
            None => compute()?,
        };
        // The event is named by its value alone, so that repeated listings share one file.
        let name = format!("value-{:016x}", metadata_file::compute_fingerprint(0, &value)?);
        if has_workers {
            metadata_file::save(context.storage(), &get_path(&name), &value)?;
        }
        let mut chain = lock_ignoring_poison(&self.chain);
        chain.fingerprint = metadata_file::compute_fingerprint(chain.fingerprint, &name)?;
        chain.event_names.push(name);
        Ok(value)
    }

    /// Makes all later events depend on `parameters`, and returns the ID of this event. On
    /// resume, removes stored work with the same sequence number and another fingerprint.
    pub fn record_event(
        &self,
        context: &RunContext,
        parameters: &impl Serialize,
    ) -> Result<EventId> {
        let expected = self.get_expected_event()?;
        let event = self.extend_chain(parameters)?;
        let name = event.to_string();
        if expected.is_some_and(|expected| expected != name) {
            return Err(create_divergence_error());
        }
        remove_stale_work(context, |path| {
            EventId::parse_sequence(path) == Some(event.sequence) && !path.ends_with(&name)
        })?;
        Ok(event)
    }

    fn extend_chain(&self, parameters: &impl Serialize) -> Result<EventId> {
        let mut chain = lock_ignoring_poison(&self.chain);
        chain.fingerprint = metadata_file::compute_fingerprint(chain.fingerprint, parameters)?;
        let event =
            EventId { sequence: chain.event_names.len() + 1, fingerprint: chain.fingerprint };
        chain.event_names.push(event.to_string());
        Ok(event)
    }

    /// In a worker, returns the name that the driver gave to the next event.
    fn get_expected_event(&self) -> Result<Option<&str>> {
        let Some(expected_events) = self.expected_events else { return Ok(None) };
        let name = expected_events.get(lock_ignoring_poison(&self.chain).event_names.len());
        name.map(|name| Some(name.as_str())).ok_or_else(create_divergence_error)
    }
}

/// On resume, removes the entries of the work directory for whose path `is_stale` is true.
fn remove_stale_work(context: &RunContext, is_stale: impl Fn(&Path) -> bool) -> Result {
    for directory in context.scratch.leased_directories().filter(|_| context.options().resume) {
        for path in context.storage().list_directory(directory)? {
            if is_stale(&path) {
                context.storage().remove_if_exists(&path)?;
            }
        }
    }
    Ok(())
}

/// The error of a worker whose replay differs from the driver's events.
pub fn create_divergence_error() -> Error {
    Error::new(
        "`main` did not start the same jobs as in the driver. \
         Wrap what can differ, such as the clock or the environment, in `Run::remember`",
    )
}
