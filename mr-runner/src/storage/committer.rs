//! The protocol by which a job's parts become a published output.
//!
//! ```text
//! driver  check_destination, and recover_table once it holds the output's lease
//! tasks   create_part -> write -> finish -> sync_files -> commit record
//! driver  commit_jobs, or abort_job for each job if that fails
//! ```
//!
//! [`uploads`](super::uploads) extends it for object stores.

use std::io::{self, Write};
use std::path::Path;

use mr_core::Result;

use super::WriteContents;
use super::manifest::Manifest;
use super::uploads::{UploadCommit, UploadCommitter};
use crate::sys::threads::map_in_parallel;

/// Bytes that each open part buffers, in addition to [`PartOptions::buffer_memory`].
pub const PART_BUFFER_BYTES: usize = 128 << 10;
/// Maximum number of concurrent syncs. Each blocks on the disk and uses no CPU.
const MAX_SYNC_THREADS: usize = 4;
/// Minimum number of syncs for each thread. Write-back has started, so most syncs are short.
const MIN_SYNCS_PER_THREAD: usize = 8;

/// Creates parts and publishes them atomically. The protocol does not require a rename.
pub trait OutputCommitter: Send + Sync {
    /// Fails unless a run may write to `output`. Completes or reverts an interrupted commit.
    fn check_destination(&self, output: &Path, policy: ReplacePolicy) -> Result;

    /// Finishes or undoes a [`TableUpdate`] that a killed run left in `table`: deletes the files that
    /// the manifest excludes, and then clears [`Manifest::pending`]. The table's rows do not change.
    /// The caller must hold the lease of `table`.
    fn recover_table(&self, table: &Path) -> Result;

    /// Creates a part at `path`, which is in the run's work directory and unique to the attempt.
    fn create_part(&self, path: &Path, options: PartOptions) -> io::Result<Box<dyn PartUpload>>;

    /// Stages all outputs, and then makes each durable and visible in one atomic step. On failure,
    /// every existing output is unchanged. If the process is killed between two outputs, a run with
    /// the same [`ReplacePolicy::run_key`] may replace those that were committed. The parts stay
    /// valid at their own paths, so the commit can be repeated. At most one job is an update.
    ///
    /// A commit to an object store is not undone if a later output fails: it counts as a kill.
    fn commit_jobs(&self, jobs: &[JobCommit]) -> Result;

    /// Makes the durable `part` visible as the file `output`, in one atomic step.
    fn commit_file(&self, part: &Path, output: &Path, policy: ReplacePolicy) -> Result;

    /// Removes what a failed [`commit_jobs`](Self::commit_jobs) staged for `job`.
    fn abort_job(&self, job: &JobCommit) -> Result;

    /// Returns `None` unless this committer supports outputs in object stores.
    fn as_upload_committer(&self) -> Option<&dyn UploadCommitter> {
        None
    }
}

/// Which existing outputs a run may replace.
#[derive(Clone, Copy, Default)]
pub struct ReplacePolicy {
    /// Whether it may replace any job's output.
    pub overwrite: bool,
    /// Whether it adds to a job's output, and so replaces none.
    pub is_update: bool,
    /// Whether the output is one file. With `overwrite`, it may replace any regular file.
    pub is_file: bool,
    /// Identifies what the run computes. It may replace an output that a run with the same key
    /// committed before it was killed, with other outputs still to commit.
    pub run_key: u64,
}

#[derive(Clone, Copy)]
pub struct PartOptions {
    /// Whether the part will be published, and must survive a power failure. Any other part gets
    /// a checksum instead.
    pub is_durable: bool,
    /// Bytes that a durable part may use to buffer asynchronous writes.
    pub buffer_memory: Option<usize>,
}

/// A part that is being written. Writes are buffered, and `flush` does not force them out.
pub trait PartUpload: Write {
    /// Returns the number of bytes written so far.
    fn get_len(&self) -> u64;

    /// Writes the buffered bytes.
    fn finish(self: Box<Self>) -> io::Result<FinishedPart>;
}

/// The means by which a finished part is protected against a power failure.
pub enum FinishedPart {
    /// A durable part, which must be synced before a commit record lists it.
    Unsynced(UnsyncedFile),
    /// A part with requests in flight. Syncing it awaits them, and writes its upload record.
    #[cfg_attr(not(any(feature = "object-store", feature = "internals")), expect(dead_code))]
    Uploading(UnsyncedFile),
    /// The XXH3 checksum of a part that is not durable.
    Checksum(u64),
}

/// A complete file that is not durable yet. It may hold a file descriptor.
pub struct UnsyncedFile(Box<dyn Fn() -> Result + Send + Sync>);

impl UnsyncedFile {
    /// `sync` blocks until the file is durable.
    pub fn new(sync: impl Fn() -> Result + Send + Sync + 'static) -> Self {
        Self(Box::new(sync))
    }

    pub fn sync(&self) -> Result {
        (self.0)()
    }
}

/// Makes `files` durable, several at a time.
pub fn sync_files(files: &[UnsyncedFile]) -> Result {
    let thread_count = files.len().div_ceil(MIN_SYNCS_PER_THREAD).min(MAX_SYNC_THREADS);
    map_in_parallel(thread_count, files, UnsyncedFile::sync).map(drop)
}

/// A file beside the parts of an output: its name, and the function that writes it.
pub type MetadataFile<'a> = (&'a str, WriteContents<'a>);

/// The contents and the destination of an output.
#[derive(Clone, Copy)]
pub struct JobCommit<'a> {
    pub output: &'a Path,
    pub policy: ReplacePolicy,
    /// A path in a work directory beside `output`, which the committer may use.
    pub staging: &'a Path,
    /// Each part's current path, and its path relative to `output`.
    pub parts: &'a [(&'a Path, &'a Path)],
    /// The files beside the parts. The last one is the manifest.
    pub metadata_files: &'a [MetadataFile<'a>],
    /// Set if the parts are added to the table at `output`.
    pub update: Option<TableUpdate<'a>>,
    /// Set if `output` is in an object store.
    #[cfg_attr(not(any(feature = "object-store", feature = "internals")), expect(dead_code))]
    pub upload: Option<UploadCommit<'a>>,
}

/// The commit of a job that adds to a table. Each step replaces the manifest atomically, or changes
/// only files that the manifest excludes, so mr's readers see the old or the new rows.
///
/// ```text
/// 1  manifest: base -> intent          excludes the new parts, whose names are unique to the run
/// 2  each new part appears, complete
/// 3  manifest: intent -> the job's     the commit point; excludes the superseded parts
/// 4  recover_table                     also after a failure of steps 1 to 3
/// ```
#[derive(Clone, Copy)]
pub struct TableUpdate<'a> {
    /// The manifest from which the update was computed. The commit fails if the table has another.
    pub base: &'a Manifest,
    pub intent: &'a Manifest,
}
