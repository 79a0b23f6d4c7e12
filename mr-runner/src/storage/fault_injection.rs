//! A [`Storage`] for tests that fails chosen operations and passes the others to the local backend.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use mr_core::format::{InputFile, InputOpener, RangeReader};
use mr_core::{IoContext, Result};

use super::committer::{
    FinishedPart, JobCommit, OutputCommitter, PartOptions, PartUpload, ReplacePolicy, UnsyncedFile,
};
use super::local::LOCAL;
use super::{
    DirectoryEntries, EntryMetadata, ObjectWriter, PutMode, Storage, WalkEntry, WriteContents,
};

/// The text of every injected error.
pub const FAULT_MESSAGE: &str = "injected fault";

/// Numbers the operations of a storage and of the files that it opens, and fails a range of them.
#[derive(Clone)]
pub struct FaultyStorage {
    failing_operations: Range<usize>,
    error_kind: io::ErrorKind,
    operation_count: Arc<AtomicUsize>,
    /// The number of calls of [`RangeReader::read_at`].
    pub read_count: Arc<AtomicUsize>,
}

impl FaultyStorage {
    pub fn new(failing_operations: Range<usize>, error_kind: io::ErrorKind) -> Self {
        let (operation_count, read_count) = Default::default();
        Self { failing_operations, error_kind, operation_count, read_count }
    }

    /// Whether the first failing operation was reached.
    pub fn has_failed(&self) -> bool {
        self.operation_count.load(Ordering::Relaxed) > self.failing_operations.start
    }

    fn start_operation(&self) -> io::Result<()> {
        let index = self.operation_count.fetch_add(1, Ordering::Relaxed);
        if self.failing_operations.contains(&index) {
            return Err(io::Error::new(self.error_kind, FAULT_MESSAGE));
        }
        Ok(())
    }

    fn wrap<T>(&self, inner: T) -> FaultyFile<T> {
        FaultyFile { storage: self.clone(), inner }
    }
}

impl InputOpener for FaultyStorage {
    fn open_input(&self, file: &InputFile) -> Result<Arc<dyn RangeReader>> {
        self.start_operation()?;
        Ok(Arc::new(self.wrap(LOCAL.open_input(file)?)))
    }
}

impl Storage for FaultyStorage {
    fn read_metadata(&self, path: &Path) -> io::Result<EntryMetadata> {
        self.start_operation().and_then(|()| LOCAL.read_metadata(path))
    }

    fn iterate_directory(&self, directory: &Path) -> io::Result<DirectoryEntries> {
        self.start_operation().and_then(|()| LOCAL.iterate_directory(directory))
    }

    fn walk(
        &self,
        root: &Path,
        skip_entry: &mut dyn FnMut(&Path) -> Result<bool>,
        visit_entry: &mut dyn FnMut(&WalkEntry) -> Result<bool>,
    ) -> Result {
        self.start_operation().io_context("list", root)?;
        LOCAL.walk(root, skip_entry, visit_entry)
    }

    fn describe_input(&self, path: &Path) -> Result<InputFile> {
        self.start_operation().io_context("read", path).and_then(|()| LOCAL.describe_input(path))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn RangeReader>> {
        self.start_operation()?;
        Ok(Arc::new(self.wrap(LOCAL.open(path)?)))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn ObjectWriter>> {
        self.start_operation()?;
        Ok(Box::new(self.wrap(LOCAL.create(path)?)))
    }

    /// Counts as two operations. A failure of the second models a lost reply: the file exists.
    fn put(&self, path: &Path, mode: PutMode, write_contents: WriteContents) -> io::Result<()> {
        self.start_operation()?;
        LOCAL.put(path, mode, write_contents).and_then(|()| self.start_operation())
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.start_operation().and_then(|()| LOCAL.create_directory(path))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.start_operation().and_then(|()| LOCAL.remove(path))
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        LOCAL.read_link(path)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        LOCAL.canonicalize(path)
    }

    fn get_committer(&self) -> &dyn OutputCommitter {
        self
    }
}

impl OutputCommitter for FaultyStorage {
    fn check_destination(&self, output: &Path, policy: ReplacePolicy) -> Result {
        self.start_operation().io_context("read", output)?;
        LOCAL.get_committer().check_destination(output, policy)
    }

    fn recover_table(&self, table: &Path) -> Result {
        self.start_operation().io_context("read", table)?;
        LOCAL.get_committer().recover_table(table)
    }

    fn create_part(&self, path: &Path, options: PartOptions) -> io::Result<Box<dyn PartUpload>> {
        self.start_operation()?;
        Ok(Box::new(self.wrap(LOCAL.get_committer().create_part(path, options)?)))
    }

    /// Counts as two operations. The second fails after the last output is staged.
    fn commit_jobs(&self, jobs: &[JobCommit]) -> Result {
        let (last, others) = jobs.split_last().unwrap();
        self.start_operation().io_context("publish", last.output)?;
        let write_manifest = |out: &mut dyn Write| {
            self.start_operation().and_then(|()| last.metadata_files.last().unwrap().1(out))
        };
        let mut metadata_files = last.metadata_files.to_vec();
        metadata_files.last_mut().unwrap().1 = &write_manifest;
        let last = JobCommit { metadata_files: &metadata_files, ..*last };
        LOCAL.get_committer().commit_jobs(&[others, &[last]].concat())
    }

    fn commit_file(&self, part: &Path, output: &Path, policy: ReplacePolicy) -> Result {
        self.start_operation().io_context("publish", output)?;
        LOCAL.get_committer().commit_file(part, output, policy)
    }

    fn abort_job(&self, job: &JobCommit) -> Result {
        self.start_operation().io_context("remove", job.staging)?;
        LOCAL.get_committer().abort_job(job)
    }
}

/// An open file of a [`FaultyStorage`].
struct FaultyFile<T> {
    storage: FaultyStorage,
    inner: T,
}

impl RangeReader for FaultyFile<Arc<dyn RangeReader>> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.storage.read_count.fetch_add(1, Ordering::Relaxed);
        self.storage.start_operation().and_then(|()| self.inner.read_at(buffer, offset))
    }

    fn check_unchanged(&self) -> Result {
        self.storage.start_operation()?;
        self.inner.check_unchanged()
    }
}

impl<T: Write> Write for FaultyFile<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.storage.start_operation().and_then(|()| self.inner.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl ObjectWriter for FaultyFile<Box<dyn ObjectWriter>> {
    fn finish(self: Box<Self>) -> io::Result<()> {
        self.storage.start_operation().and_then(|()| self.inner.finish())
    }
}

impl PartUpload for FaultyFile<Box<dyn PartUpload>> {
    fn get_len(&self) -> u64 {
        self.inner.get_len()
    }

    fn finish(self: Box<Self>) -> io::Result<FinishedPart> {
        let Self { storage, inner } = *self;
        storage.start_operation()?;
        Ok(match inner.finish()? {
            FinishedPart::Unsynced(file) => FinishedPart::Unsynced(UnsyncedFile::new(move || {
                storage.start_operation()?;
                file.sync()
            })),
            checksum => checksum,
        })
    }
}
