//! The storage of a run, which selects the backend by each path.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::Result;
use mr_core::format::{InputFile, InputOpener, RangeReader};

use super::committer::OutputCommitter;
use super::local::LOCAL;
#[cfg(feature = "object-store")]
use super::object_store::ObjectStorage;
use super::{
    DirectoryEntries, EntryMetadata, ObjectWriter, PutMode, Storage, WalkEntry, WriteContents,
};

/// Creates a storage for local paths and URLs. It starts no thread before a URL is accessed.
pub fn create_storage() -> Arc<dyn Storage> {
    Arc::new(RoutingStorage::default())
}

/// Passes URLs to the object-store backend, and all other paths to the local one.
#[derive(Default)]
struct RoutingStorage {
    #[cfg(feature = "object-store")]
    objects: ObjectStorage,
}

impl RoutingStorage {
    #[cfg(feature = "object-store")]
    fn select_backend(&self, path: &Path) -> &dyn Storage {
        if super::location::is_url(path) { &self.objects } else { LOCAL }
    }

    #[cfg(not(feature = "object-store"))]
    fn select_backend(&self, _path: &Path) -> &dyn Storage {
        LOCAL
    }
}

impl InputOpener for RoutingStorage {
    fn open_input(&self, file: &InputFile) -> Result<Arc<dyn RangeReader>> {
        self.select_backend(&file.path).open_input(file)
    }

    fn prefetch_input(&self, file: &InputFile, ranges: &[Range<u64>]) {
        self.select_backend(&file.path).prefetch_input(file, ranges);
    }

    fn get_prefetch_limit(&self, file: &InputFile) -> u64 {
        self.select_backend(&file.path).get_prefetch_limit(file)
    }
}

impl Storage for RoutingStorage {
    fn read_metadata(&self, path: &Path) -> io::Result<EntryMetadata> {
        self.select_backend(path).read_metadata(path)
    }

    fn iterate_directory(&self, directory: &Path) -> io::Result<DirectoryEntries> {
        self.select_backend(directory).iterate_directory(directory)
    }

    fn walk(
        &self,
        root: &Path,
        skip_entry: &mut dyn FnMut(&Path) -> Result<bool>,
        visit_entry: &mut dyn FnMut(&WalkEntry) -> Result<bool>,
    ) -> Result {
        self.select_backend(root).walk(root, skip_entry, visit_entry)
    }

    fn describe_input(&self, path: &Path) -> Result<InputFile> {
        self.select_backend(path).describe_input(path)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn RangeReader>> {
        self.select_backend(path).open(path)
    }

    fn read_range(&self, path: &Path, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.select_backend(path).read_range(path, buffer, offset)
    }

    #[cfg(feature = "object-store")]
    fn with_listing_cache(&self) -> Option<Box<dyn Storage>> {
        Some(Box::new(Self { objects: self.objects.with_directory_tree() }))
    }

    #[cfg(feature = "object-store")]
    fn get_listing_cache(&self) -> Option<&dyn super::ListingCache> {
        self.objects.get_listing_cache()
    }

    #[cfg(feature = "object-store")]
    fn raise_read_ahead_budget(
        &self,
        budget: super::ReadAheadBudget,
    ) -> Option<super::ReadAheadBudget> {
        self.objects.raise_read_ahead_budget(budget)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn ObjectWriter>> {
        self.select_backend(path).create(path)
    }

    fn put(&self, path: &Path, mode: PutMode, write_contents: WriteContents) -> io::Result<()> {
        self.select_backend(path).put(path, mode, write_contents)
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.select_backend(path).create_directory(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.select_backend(path).remove(path)
    }

    fn abort_uploads(&self, directory: &Path) -> Result {
        self.select_backend(directory).abort_uploads(directory)
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        self.select_backend(path).read_link(path)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        self.select_backend(path).canonicalize(path)
    }

    #[cfg(feature = "object-store")]
    fn get_committer(&self) -> &dyn OutputCommitter {
        self.objects.get_committer()
    }

    #[cfg(not(feature = "object-store"))]
    fn get_committer(&self) -> &dyn OutputCommitter {
        LOCAL.get_committer()
    }
}
