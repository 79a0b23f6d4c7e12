//! Guarantees that all reads see the same version of an input file that changes during a run.
//!
//! Tasks compare only sampled blocks, which does not prove that a change was an append. The proof
//! is a checksum of all listed bytes that is equal before and after they are read. It is computed
//! if the file's ctime has changed, and the step's reads are then repeated. A finished step cannot
//! be repeated, so a step also checksums the files that a later one may read.

use std::collections::{HashMap, HashSet};
use std::hash::Hasher;
use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use mr_core::format::{InputFile, InputOpener, RangeCursor, RangeReader};
use mr_core::{Error, IoContext, Result};
use twox_hash::XxHash3_64;

use super::input::{Input, JobInput};
use crate::storage::local::input_file::{MAX_FINGERPRINTED_LEN, get_ctime};
use crate::sys::machine::get_unix_seconds;
use crate::sys::signals;
use crate::sys::threads::{lock_ignoring_poison, map_in_parallel};

/// A file that changed within this many seconds before its listing is likely to change again.
const RECENT_CHANGE_SECONDS: f64 = 60.0;
/// Maximum total length of such files that a run checksums when it lists them.
const MAX_EAGER_CHECKSUM_BYTES: u64 = 32 << 20;
/// Ranges of this many bytes are hashed in parallel.
const CHECKSUM_RANGE_LEN: u64 = 8 << 20;
const READ_BUFFER_LEN: u64 = 256 << 10;

type Ctime = (i64, i64);
/// The inode number and the ctime of a file in a listing.
type FileKey = (u64, Ctime);

/// What is known about the listed bytes of a file.
#[derive(Clone, Copy)]
enum FileState {
    /// A finished step has read them, and there is no checksum.
    Read,
    /// They had this checksum at this ctime.
    Checksummed(u64, Ctime),
}

/// Files that a later step may read, for as long as this value exists. The clones of an [`Input`]
/// share one.
pub struct ReadIntent(Arc<Vec<InputFile>>);

/// Tracks the input files that are too large for a fingerprint to cover.
#[derive(Default)]
pub struct InputGuard {
    states: Mutex<HashMap<FileKey, FileState>>,
    read_intents: Mutex<Vec<Weak<ReadIntent>>>,
    eager_checksum_bytes: AtomicU64,
}

impl InputGuard {
    /// Makes each step checksum those of `files` that it reads, until the result is dropped.
    pub fn declare_read(&self, files: &Arc<Vec<InputFile>>) -> Arc<ReadIntent> {
        let intent = Arc::new(ReadIntent(files.clone()));
        let mut intents = lock_ignoring_poison(&self.read_intents);
        intents.retain(|it| it.strong_count() > 0);
        intents.push(Arc::downgrade(&intent));
        intent
    }

    /// Checksums those of the newly listed `files` that an earlier step has read, and those that
    /// changed recently, up to a small total length.
    pub fn check_listed_files(&self, opener: &dyn InputOpener, files: &[InputFile]) -> Result {
        let min_ctime = get_unix_seconds() - RECENT_CHANGE_SECONDS;
        let reserve_bytes = |len: u64| {
            let add = |total: u64| Some(total + len).filter(|&it| it <= MAX_EAGER_CHECKSUM_BYTES);
            self.eager_checksum_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
        };
        let files = files.iter().filter(|file| {
            is_sampled(file)
                && (self.get_state(file).is_some()
                    || file.version.changed.0 as f64 >= min_ctime && reserve_bytes(file.len))
        });
        self.check_files(opener, files, 1, |_| true).map(drop)
    }

    /// Checksums the files of `sources` that have changed, or all of them if `checksums_all`.
    pub fn prepare_step(&self, sources: &[JobInput], checksums_all: bool) -> Result {
        self.check_inputs(iter_guarded_inputs(sources), |_| checksums_all).map(drop)
    }

    /// After a step's map phase, returns whether it is known to have read one version of each file
    /// of `sources`. If not, the step must run again. Fails if a file was rewritten.
    pub fn verify_step(&self, sources: &[JobInput]) -> Result<bool> {
        let later_reads = self.list_later_reads(sources);
        self.check_inputs(iter_guarded_inputs(sources), |file| later_reads.contains(&get_key(file)))
    }

    /// Records that the result of a step depends on its `sources`.
    pub fn finish_step(&self, sources: &[JobInput]) {
        let mut states = lock_ignoring_poison(&self.states);
        for file in iter_guarded_inputs(sources).flat_map(iter_sampled_files) {
            states.entry(get_key(file)).or_insert(FileState::Read);
        }
    }

    /// Calls `read`, and fails unless it read the same version of `input` as the run's steps do.
    pub fn guard_read(&self, input: &Input, read: impl FnOnce() -> Result) -> Result {
        let guarded = Some(input).filter(|input| !input.is_intermediate);
        self.check_inputs(guarded.into_iter(), |_| true)?;
        read()?;
        self.check_inputs(guarded.into_iter(), |_| true).map(drop)
    }

    /// Returns the files of each [`ReadIntent`] that has an owner besides `sources`.
    fn list_later_reads(&self, sources: &[JobInput]) -> HashSet<FileKey> {
        let mut keys = HashSet::new();
        for intent in lock_ignoring_poison(&self.read_intents).iter() {
            let owners = sources.iter().filter_map(|source| source.input.read_intent.as_ref());
            let owner_count = owners.filter(|it| Arc::as_ptr(it) == intent.as_ptr()).count();
            if intent.strong_count() > owner_count
                && let Some(intent) = intent.upgrade()
            {
                keys.extend(intent.0.iter().filter(|file| is_sampled(file)).map(get_key));
            }
        }
        keys
    }

    fn get_state(&self, file: &InputFile) -> Option<FileState> {
        lock_ignoring_poison(&self.states).get(&get_key(file)).copied()
    }

    fn check_inputs<'i>(
        &self,
        mut inputs: impl Iterator<Item = &'i Input>,
        needs_checksum: impl Fn(&InputFile) -> bool,
    ) -> Result<bool> {
        inputs.try_fold(true, |is_verified, input| {
            let files = iter_sampled_files(input);
            Ok(is_verified
                & self.check_files(&*input.opener, files, input.thread_count, &needs_checksum)?)
        })
    }

    /// Returns whether each of `files` is unchanged or matches an earlier checksum.
    fn check_files<'f>(
        &self,
        opener: &dyn InputOpener,
        mut files: impl Iterator<Item = &'f InputFile>,
        thread_count: usize,
        needs_checksum: impl Fn(&InputFile) -> bool,
    ) -> Result<bool> {
        files.try_fold(true, |is_verified, file| {
            signals::check()?;
            let result = self.check_file(opener, file, thread_count, needs_checksum(file));
            Ok(is_verified & result.map_err(|error| error.in_file(&file.name))?)
        })
    }

    fn check_file(
        &self,
        opener: &dyn InputOpener,
        listed: &InputFile,
        thread_count: usize,
        needs_checksum: bool,
    ) -> Result<bool> {
        let reader = opener.open_input(listed)?;
        // Other backends pin each read to the listed version.
        let Some(file) = reader.as_file() else { return Ok(true) };
        let read_ctime =
            || file.metadata().map(|it| get_ctime(&it)).io_context("read", &listed.path);
        let (ctime, state) = (read_ctime()?, self.get_state(listed));
        match state {
            Some(FileState::Checksummed(_, verified)) if ctime == verified => return Ok(true),
            None if ctime == listed.version.changed && !needs_checksum => return Ok(true),
            _ => {}
        }
        let checksum = compute_checksum(&reader, listed, thread_count)?;
        let is_unchanged = read_ctime()? == listed.version.changed;
        let is_verified = match state {
            Some(FileState::Checksummed(expected, _)) if checksum != expected => {
                return Err(Error::new("the file was rewritten during the run"));
            }
            Some(FileState::Read) if !is_unchanged => {
                return Err(Error::new(
                    "the file changed after an earlier step had read it, so the steps may have \
                     read different contents; run the job again, or on a copy",
                ));
            }
            _ => state.is_some() || is_unchanged,
        };
        let state = FileState::Checksummed(checksum, ctime);
        lock_ignoring_poison(&self.states).insert(get_key(listed), state);
        Ok(is_verified)
    }
}

fn get_key(file: &InputFile) -> FileKey {
    (file.version.id, file.version.changed)
}

fn is_sampled(file: &InputFile) -> bool {
    file.len > MAX_FINGERPRINTED_LEN
}

/// A sample does not affect a result's rows, and only the run writes its intermediate files.
fn iter_guarded_inputs(sources: &[JobInput]) -> impl Iterator<Item = &Input> {
    let inputs = sources.iter().map(|source| &source.input);
    inputs.filter(|input| input.sample.is_none() && !input.is_intermediate)
}

fn iter_sampled_files(input: &Input) -> impl Iterator<Item = &InputFile> {
    input.files.iter().filter(|file| is_sampled(file))
}

/// Returns a hash of the listed bytes, which does not depend on `thread_count`.
fn compute_checksum(
    reader: &Arc<dyn RangeReader>,
    listed: &InputFile,
    thread_count: usize,
) -> Result<u64> {
    let starts = Vec::from_iter((0..listed.len).step_by(CHECKSUM_RANGE_LEN as usize));
    let hashes = map_in_parallel(thread_count, &starts, |&start| {
        signals::check()?;
        let end = listed.len.min(start + CHECKSUM_RANGE_LEN);
        let mut cursor = RangeCursor::new(reader.clone(), start..end);
        let (mut buffer, mut hasher) = (vec![0; READ_BUFFER_LEN as usize], XxHash3_64::new());
        for offset in (start..end).step_by(buffer.len()) {
            let bytes = &mut buffer[..READ_BUFFER_LEN.min(end - offset) as usize];
            cursor.read_exact(bytes).io_context("read", &listed.path)?;
            hasher.write(bytes);
        }
        Ok(hasher.finish())
    })?;
    Ok(XxHash3_64::oneshot(bytemuck::cast_slice(&hashes)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::Duration;

    use mr_core::Shape;
    use mr_core::format::ReadOptions;
    use tempfile::NamedTempFile;

    use super::*;
    use crate::storage::local::{LOCAL, LocalStorage};

    #[test]
    fn a_step_checksums_a_file_only_if_a_later_step_can_read_it() {
        for has_clone in [true, false] {
            let mut log = NamedTempFile::new().unwrap();
            log.write_all(&[b'\n'; 100_000]).unwrap();
            let (file, guard) = (LOCAL.describe_input(log.path()).unwrap(), InputGuard::default());
            let mut input = Input::new(Arc::new(LocalStorage), vec![file], ReadOptions::default());
            input.read_intent = Some(guard.declare_read(&input.files));
            let _clone = has_clone.then(|| input.clone());
            let sources =
                [input.clone(), input].map(|input| JobInput { input, shape: Shape::Line });
            assert!(guard.verify_step(&sources).unwrap());
            guard.finish_step(&sources);
            // File timestamps may be as coarse as a scheduler tick.
            std::thread::sleep(Duration::from_millis(20));
            log.write_all(b"appended\n").unwrap();
            match guard.prepare_step(&sources, false) {
                Ok(()) => assert!(has_clone),
                Err(error) => assert!(!has_clone && error.to_string().contains("earlier step")),
            }
        }
    }
}
