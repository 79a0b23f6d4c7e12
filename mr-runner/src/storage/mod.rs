//! Access to files: listing, reading, writing and committing.
//!
//! The engine reaches files through [`Storage`] and [`OutputCommitter`]. [`local`] implements both
//! for mounted filesystems; the other modules work on any backend.

pub(crate) mod commit_tag;
pub(crate) mod committer;
#[cfg(test)]
pub(crate) mod fault_injection;
pub(crate) mod hive;
pub(crate) mod key_layout;
mod latency;
pub(crate) mod listing;
pub(crate) mod local;
pub(crate) mod location;
pub(crate) mod manifest;
pub(crate) mod metadata_file;
#[cfg(feature = "object-store")]
pub(crate) mod object_store;
pub(crate) mod path_prefix;
pub(crate) mod refusal;
pub(crate) mod routing;
pub(crate) mod uploads;

use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::format::{InputFile, InputOpener, RangeCursor, RangeReader};
use mr_core::{IoContext, Result};

use self::committer::OutputCommitter;
pub use self::latency::{ListingCache, ListingScope, MAX_SMALL_OBJECT_LEN, ReadAheadBudget};

/// Writes the contents of a new file.
pub type WriteContents<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// The result of [`Storage::iterate_directory`].
pub type DirectoryEntries = Box<dyn Iterator<Item = io::Result<PathBuf>>>;

/// A filesystem or object store. In an object store, a directory is a key prefix.
///
/// All methods block. Those that return [`io::Result`] leave it to the caller to name the path.
pub trait Storage: InputOpener {
    /// Returns the kind and size of `path`, following symbolic links.
    fn read_metadata(&self, path: &Path) -> io::Result<EntryMetadata>;

    /// Iterates over the paths in `directory`, in any order.
    fn iterate_directory(&self, directory: &Path) -> io::Result<DirectoryEntries>;

    /// Returns the paths in `directory`, in any order.
    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        self.iterate_directory(directory)?.collect()
    }

    /// Visits `root` and the entries below it depth-first, following symbolic links. Siblings come
    /// in any order, because sorting them would take memory for each.
    ///
    /// An entry for which `skip_entry` is true is omitted with its descendants. So are the
    /// descendants of a directory for which `visit_entry` returns false.
    fn walk(
        &self,
        root: &Path,
        skip_entry: &mut dyn FnMut(&Path) -> Result<bool>,
        visit_entry: &mut dyn FnMut(&WalkEntry) -> Result<bool>,
    ) -> Result;

    /// Describes the current version of a file, for [`InputOpener::open_input`]. Fails unless it
    /// is a readable, regular file.
    fn describe_input(&self, path: &Path) -> Result<InputFile>;

    /// Opens a file that does not change, such as a spill, a part or a commit record.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn RangeReader>>;

    /// Fills `buffer` from `offset` of a file that does not change, with one request.
    fn read_range(&self, path: &Path, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.open(path)?.read_exact_at(buffer, offset)
    }

    /// Creates a file that must not exist, for unbuffered sequential writes. It is not durable.
    fn create(&self, path: &Path) -> io::Result<Box<dyn ObjectWriter>>;

    /// Writes a file atomically: readers see all of it or none. It is not durable.
    fn put(&self, path: &Path, mode: PutMode, write_contents: WriteContents) -> io::Result<()>;

    /// Creates a directory and its missing ancestors.
    fn create_directory(&self, path: &Path) -> io::Result<()>;

    /// Removes a file, or a directory with its contents.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Frees the space of the unfinished files below `directory`, which no listing shows.
    fn abort_uploads(&self, _directory: &Path) -> Result {
        Ok(())
    }

    /// Returns the target of `path` if it is a symbolic link.
    fn read_link(&self, _path: &Path) -> Option<PathBuf> {
        None
    }

    /// Returns the one name that all aliases of an existing `path` share.
    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    /// Returns a view of this storage that has a [`ListingCache`], if metadata takes round trips.
    fn with_listing_cache(&self) -> Option<Box<dyn Storage>> {
        None
    }

    /// Returns the cache of a view from [`with_listing_cache`](Self::with_listing_cache).
    fn get_listing_cache(&self) -> Option<&dyn ListingCache> {
        None
    }

    /// Raises the memory for reading objects. Returns the previous budget, if the storage has one.
    fn raise_read_ahead_budget(&self, _budget: ReadAheadBudget) -> Option<ReadAheadBudget> {
        None
    }

    /// Returns the committer for outputs on this storage.
    fn get_committer(&self) -> &dyn OutputCommitter;
}

/// Maximum number of threads that make requests for one task. Each waits for the network.
pub const MAX_REQUEST_THREADS: usize = 8;
const READ_BUFFER_BYTES: usize = 64 << 10;

impl dyn Storage + '_ {
    /// Like [`Storage::read_metadata`], but returns `None` if `path` is missing or inaccessible.
    /// An I/O error is returned, because ignoring it could omit files from a listing.
    pub fn find_metadata(&self, path: &Path) -> Result<Option<EntryMetadata>> {
        use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
        match self.read_metadata(path) {
            Err(error)
                if matches!(
                    error.kind(),
                    NotFound | NotADirectory | PermissionDenied | InvalidFilename
                ) || error.raw_os_error() == Some(libc::ELOOP) =>
            {
                Ok(None)
            }
            other => other.map(Some).io_context("read", path),
        }
    }

    pub fn exists(&self, path: &Path) -> Result<bool> {
        Ok(self.find_metadata(path)?.is_some())
    }

    pub fn is_file(&self, path: &Path) -> Result<bool> {
        Ok(self.find_metadata(path)?.is_some_and(|it| it.kind == EntryKind::File))
    }

    pub fn is_directory(&self, path: &Path) -> Result<bool> {
        Ok(self.find_metadata(path)?.is_some_and(|it| it.kind == EntryKind::Directory))
    }

    /// Opens a file for buffered sequential reads.
    pub fn open_buffered(&self, path: &Path) -> io::Result<BufReader<RangeCursor>> {
        let cursor = RangeCursor::new(self.open(path)?, 0..u64::MAX);
        Ok(BufReader::with_capacity(READ_BUFFER_BYTES, cursor))
    }

    /// Reads a whole file.
    pub fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut read = || RangeCursor::new(self.open(path)?, 0..u64::MAX).read_to_end(&mut bytes);
        read().io_context("read", path)?;
        Ok(bytes)
    }

    /// Appends the file at `source` to `out`.
    pub fn copy_to(&self, source: &Path, out: &mut dyn Write) -> Result {
        let file = self.open(source).io_context("open", source)?;
        file.prefetch(0..u64::MAX);
        let cursor = RangeCursor::new(file, 0..u64::MAX);
        let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, cursor);
        io::copy(&mut reader, out).map(drop).io_context("copy", source)
    }

    /// Copies the file at `source` to the new file `target`.
    pub fn copy_file(&self, source: &Path, target: &Path) -> Result {
        let mut writer = self.create(target).io_context("create", target)?;
        self.copy_to(source, &mut writer)?;
        writer.finish().io_context("write", target)
    }

    /// Like [`Storage::list`], with an error that names `directory`.
    pub fn list_directory(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        self.list(directory).io_context("list", directory)
    }

    /// Removes a file or a directory, if it exists.
    pub fn remove_if_exists(&self, path: &Path) -> Result {
        match self.remove(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.io_context("remove", path),
        }
    }
}

/// A file that [`Storage::create`] returned.
pub trait ObjectWriter: Write + Send {
    /// Hints that `len` bytes are about to be written at `offset`.
    fn preallocate(&self, _offset: u64, _len: u64) {}

    /// Completes the file. Until then, it may be invisible to readers.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// What [`Storage::put`] does if the file exists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PutMode {
    Overwrite,
    /// A conditional put, which fails with [`io::ErrorKind::AlreadyExists`].
    CreateNew,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Directory,
    /// A pipe, socket or device.
    Special,
}

#[derive(Clone, Copy, Debug)]
pub struct EntryMetadata {
    pub kind: EntryKind,
    /// The size of a file, in bytes.
    pub len: u64,
}

/// An entry that [`Storage::walk`] visits.
pub struct WalkEntry<'a> {
    pub path: &'a Path,
    /// The number of path components below the root.
    pub depth: usize,
    /// Whether the entry, or the target of the link, is a directory.
    pub is_directory: bool,
    pub is_link: bool,
}
