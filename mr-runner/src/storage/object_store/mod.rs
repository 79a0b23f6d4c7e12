//! The storage backend for S3, Google Cloud Storage, Azure and HTTPS, on the `object_store` crate.
//!
//! A directory is a key prefix, and exists while it has a key.

mod aws_config;
mod block;
mod block_cache;
pub(crate) mod client;
pub(crate) mod commit;
mod directory_tree;
pub(crate) mod error;
mod http;
mod listing;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod memory;
mod reader;
pub(crate) mod runtime;
#[cfg(test)]
mod tests;
pub(crate) mod transport;
pub(crate) mod url;
mod writer;

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::format::{InputFile, InputOpener, RangeReader};
use mr_core::{IoContext, Result};

use self::block::{Block, ObjectLocation, ObjectVersion};
use self::block_cache::BlockCache;
use self::directory_tree::{DirectoryTree, is_prefix};
use self::reader::{MIN_REQUEST_LEN, Object, ObjectReader};
use self::runtime::{block_on, block_on_cancellable};
use self::url::ObjectUrl;
use super::committer::OutputCommitter;
use super::location::{UrlParts, is_http_url};
use super::{
    DirectoryEntries, EntryKind, EntryMetadata, ListingCache, ListingScope, ObjectWriter, PutMode,
    ReadAheadBudget, Storage, WalkEntry, WriteContents,
};
use crate::sys::signals;

/// The bytes that [`Storage::open`] fetches at once. Most metadata files are shorter.
const OPENED_HEAD_LEN: u64 = 256 << 10;

/// All buckets and web servers, for one run. Every path is a URL.
#[derive(Default)]
pub struct ObjectStorage {
    blocks: Arc<BlockCache>,
    /// Set for the duration of one listing.
    tree: Option<DirectoryTree>,
}

impl ObjectStorage {
    /// Returns a storage that shares this one's blocks, and remembers what it lists.
    pub fn with_directory_tree(&self) -> Self {
        Self { blocks: self.blocks.clone(), tree: Some(DirectoryTree::default()) }
    }

    /// Calls `action` with the tree of the current listing, or else with an empty one.
    fn with_tree<T>(&self, action: impl FnOnce(&DirectoryTree) -> T) -> T {
        action(self.tree.as_ref().unwrap_or(&DirectoryTree::default()))
    }

    fn locate_input(&self, file: &InputFile) -> io::Result<Object> {
        let version = ObjectVersion { len: file.len, fingerprint: file.version.fingerprint };
        Ok(Object::new(&file.path, locate_object(&file.path)?, version, &self.blocks))
    }

    /// Learns the current version from a request for the first `len` bytes, which are cached.
    fn fetch_head(&self, path: &Path, len: u64) -> io::Result<(Object, ObjectVersion)> {
        let location = locate_object(path)?;
        let (version, head) = block_on(location.fetch_head(len))?;
        let object = Object::new(path, location, version, &self.blocks);
        object.cache_block(Block::from_head(head));
        Ok((object, version))
    }

    fn find_version(&self, path: &Path) -> io::Result<ObjectVersion> {
        match self.tree.as_ref().and_then(|tree| tree.get_listed_object(path)) {
            Some(version) => Ok(version),
            // A presigned URL permits only GET.
            None => self.fetch_head(path, MIN_REQUEST_LEN).map(|(_, version)| version),
        }
    }
}

fn locate_object(path: &Path) -> io::Result<ObjectLocation> {
    if is_http_url(path) {
        return http::locate_file(path);
    }
    let ObjectUrl { bucket, key } = ObjectUrl::parse(path)?;
    Ok(ObjectLocation { store: bucket.store.clone(), key })
}

impl InputOpener for ObjectStorage {
    fn open_input(&self, file: &InputFile) -> Result<Arc<dyn RangeReader>> {
        Ok(Arc::new(ObjectReader::new(self.locate_input(file)?)))
    }

    fn prefetch_input(&self, file: &InputFile, ranges: &[Range<u64>]) {
        // Opening the file reports the error.
        _ = self
            .locate_input(file)
            .and_then(|object| ranges.iter().try_for_each(|range| object.prefetch(range.clone())));
    }

    fn get_prefetch_limit(&self, _file: &InputFile) -> u64 {
        self.blocks.get_budget().window_len
    }
}

impl Storage for ObjectStorage {
    fn read_metadata(&self, path: &Path) -> io::Result<EntryMetadata> {
        if is_http_url(path) {
            return Ok(EntryMetadata { kind: EntryKind::File, len: self.find_version(path)?.len });
        }
        let entry = self.with_tree(|tree| tree.find_entry(path))?;
        match (entry.get_file().filter(|_| !is_prefix(path)), entry.is_directory) {
            (Some(object), false) => Ok(EntryMetadata { kind: EntryKind::File, len: object.len }),
            (None, true) => Ok(EntryMetadata { kind: EntryKind::Directory, len: 0 }),
            (None, false) => {
                Err(io::Error::new(io::ErrorKind::NotFound, "no such object or prefix"))
            }
            (Some(_), true) => Err(io::Error::other(
                "it is both an object and the prefix of others; append / to read those",
            )),
        }
    }

    /// A prefix without keys is an empty directory.
    fn iterate_directory(&self, directory: &Path) -> io::Result<DirectoryEntries> {
        let entries = block_on(listing::list_shallow(&ObjectUrl::parse(directory)?, ""))?;
        let names = BTreeSet::from_iter(entries.into_iter().map(|(name, _)| name));
        let directory = directory.to_owned();
        Ok(Box::new(names.into_iter().map(move |name| Ok(directory.join(name)))))
    }

    fn walk(
        &self,
        root: &Path,
        skip_entry: &mut dyn FnMut(&Path) -> Result<bool>,
        visit_entry: &mut dyn FnMut(&WalkEntry) -> Result<bool>,
    ) -> Result {
        let is_directory =
            self.read_metadata(root).io_context("read", root)?.kind == EntryKind::Directory;
        let check_memory = &|_, _| Ok(());
        let scope =
            ListingScope { name_prefix: "", is_recursive: true, is_pruned: None, check_memory };
        let mut pending = vec![(root.to_owned(), 0, is_directory)];
        self.with_tree(|tree| {
            while let Some((path, depth, is_directory)) = pending.pop() {
                signals::check()?;
                let entry = WalkEntry { path: &path, depth, is_directory, is_link: false };
                if depth > 0 && skip_entry(&path)? || !visit_entry(&entry)? || !is_directory {
                    continue;
                }
                for (name, entry) in tree.list_entries(&path, &scope)?.into_iter().rev() {
                    let kinds =
                        [entry.is_directory.then_some(true), entry.get_file().map(|_| false)];
                    let create_child = |is_directory| (path.join(&*name), depth + 1, is_directory);
                    pending.extend(kinds.into_iter().flatten().map(create_child));
                }
            }
            Ok(())
        })
    }

    fn describe_input(&self, path: &Path) -> Result<InputFile> {
        let name =
            UrlParts::parse(path).map_or(path.into(), |url| PathBuf::from(url.format_public_url()));
        let version = self.find_version(path).io_context("read", &name)?;
        let file = InputFile::new(path.to_owned(), version.len);
        Ok(InputFile { name, version: version.to_file_version(), ..file })
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn RangeReader>> {
        Ok(Arc::new(ObjectReader::new(self.fetch_head(path, OPENED_HEAD_LEN)?.0)))
    }

    fn read_range(&self, path: &Path, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if buffer.is_empty() {
            return Ok(());
        }
        let (location, range) = (locate_object(path)?, offset..offset + buffer.len() as u64);
        io::Read::read_exact(&mut &*block_on_cancellable(location.fetch_unpinned(range))?, buffer)
    }

    fn get_listing_cache(&self) -> Option<&dyn ListingCache> {
        self.tree.as_ref().map(|tree| tree as _)
    }

    fn raise_read_ahead_budget(&self, budget: ReadAheadBudget) -> Option<ReadAheadBudget> {
        Some(self.blocks.raise_budget(budget))
    }

    /// It replaces an existing object, because a multipart upload cannot be conditional.
    fn create(&self, path: &Path) -> io::Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(writer::StreamingWriter::new(ObjectUrl::parse(path)?)))
    }

    fn put(&self, path: &Path, mode: PutMode, write_contents: WriteContents) -> io::Result<()> {
        let mut bytes = Vec::new();
        write_contents(&mut bytes)?;
        writer::put_object(&ObjectUrl::parse(path)?, mode, bytes)
    }

    fn create_directory(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        writer::remove_objects(&ObjectUrl::parse(path)?)
    }

    fn abort_uploads(&self, directory: &Path) -> Result {
        let url = ObjectUrl::parse(directory).io_context("clean up", directory)?;
        block_on(commit::incomplete_uploads::abort_uploads_below(&url))
            .io_context("clean up", directory)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.components().as_path().to_owned())
    }

    fn get_committer(&self) -> &dyn OutputCommitter {
        &commit::ObjectCommitter
    }
}
