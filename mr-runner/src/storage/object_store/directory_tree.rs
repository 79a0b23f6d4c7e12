//! The directories of object stores, as far as they have been listed.
//!
//! The listing of an input asks for the metadata of each file, and of several marker files in each
//! directory. A few paged and concurrent requests answer all of those questions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use futures_util::{StreamExt, TryStreamExt, stream};
use mr_core::{IoContext, Result};

use super::block::ObjectVersion;
use super::listing::{Entry, Pages, find_entry, find_object, list_shallow};
use super::runtime::{block_on, block_on_cancellable};
use super::url::ObjectUrl;
use crate::storage::location::is_bucket_url;
use crate::storage::manifest::Manifest;
use crate::storage::{ListingCache, ListingScope};
use crate::sys::threads::lock_ignoring_poison;

const MAX_CONCURRENT_REQUESTS: usize = 32;

#[derive(Default)]
pub struct DirectoryTree(Mutex<TreeState>);

#[derive(Default)]
struct TreeState {
    /// By URL, without a trailing slash.
    directories: HashMap<String, Directory>,
    /// The results of [`find_entry`] by URL. A trailing slash is significant.
    probes: HashMap<String, Result<Entry, (io::ErrorKind, String)>>,
    /// Each version in which a manifest was seen, with its URL.
    manifests: Vec<(String, ObjectVersion)>,
    entry_count: usize,
    path_bytes: usize,
}

/// The entries of a directory whose names start with `name_prefix`.
#[derive(Default)]
struct Directory {
    name_prefix: String,
    entries: BTreeMap<Box<str>, Entry>,
    /// Whether all directories below it have been listed, or pruned.
    is_recursive: bool,
}

/// Returns `url` without a trailing slash or dot.
fn normalize(url: &Path) -> String {
    url.components().as_path().to_string_lossy().into_owned()
}

/// Whether `url` ends in a slash, and so cannot name an object.
pub fn is_prefix(url: &Path) -> bool {
    url.as_os_str().as_encoded_bytes().ends_with(b"/")
}

impl TreeState {
    /// Returns what is known about `url` without a request.
    fn get_entry(&self, url: &Path) -> Option<io::Result<Entry>> {
        let normalized = normalize(url);
        let (parent, name) = normalized.rsplit_once('/')?;
        let parent = self.directories.get(parent).filter(|it| name.starts_with(&it.name_prefix));
        if let Some(&entry) = parent.and_then(|parent| parent.entries.get(name)) {
            return Some(Ok(entry));
        }
        // A pruned partition is missing from its parent, but the user may have named it too.
        match self.probes.get(&*url.to_string_lossy()).or_else(|| self.probes.get(&normalized)) {
            Some(Ok(entry)) => Some(Ok(*entry)),
            _ if parent.is_some() => Some(Ok(Entry::default())),
            Some(Err((kind, message))) => Some(Err(io::Error::new(*kind, message.clone()))),
            None => None,
        }
    }

    fn record_manifest(&mut self, url: &str, entry: Entry) {
        // Hadoop's and Spark's marker files of that name are empty.
        if let Some(version) = entry.object.filter(|it| it.len > 0)
            && url.strip_suffix(Manifest::FILE).is_some_and(|rest| rest.ends_with('/'))
        {
            self.manifests.push((url.to_owned(), version));
        }
    }

    /// Adds the entry at `path`, which is relative to the listed directory `root`.
    fn insert_entry(&mut self, root: &str, path: &str, entry: Entry) {
        let url = format!("{root}/{path}");
        self.record_manifest(&url, entry);
        (self.entry_count, self.path_bytes) = (self.entry_count + 1, self.path_bytes + url.len());
        let (mut url, mut entry) = (url.as_str(), entry);
        while let Some((parent, name)) = url.rsplit_once('/').filter(|_| url.len() > root.len()) {
            let create_directory = || Directory { is_recursive: true, ..Directory::default() };
            let directory = self.directories.entry(parent.into()).or_insert_with(create_directory);
            let merged = directory.entries.entry(name.into()).or_default();
            merged.object = entry.object.or(merged.object);
            merged.is_directory |= entry.is_directory;
            (url, entry) = (parent, Entry { object: None, is_directory: true });
        }
    }
}

impl DirectoryTree {
    fn lock(&self) -> MutexGuard<'_, TreeState> {
        lock_ignoring_poison(&self.0)
    }

    pub fn find_entry(&self, url: &Path) -> io::Result<Entry> {
        self.probe_urls(&[url.to_owned()])?;
        self.lock().get_entry(url).unwrap_or(Ok(Entry::default()))
    }

    /// Returns the version of the object at `url`, if a listing or a probe has seen it.
    pub fn get_listed_object(&self, url: &Path) -> Option<ObjectVersion> {
        self.lock().get_entry(url)?.ok()?.object
    }

    /// Returns the names and the entries in `directory`, at least those that `scope` selects.
    pub fn list_entries(
        &self,
        directory: &Path,
        scope: &ListingScope,
    ) -> Result<Vec<(Box<str>, Entry)>> {
        self.prefetch_directories(&[directory.to_owned()], scope)?;
        let state = self.lock();
        let entries = state.directories.get(&normalize(directory)).into_iter();
        Ok(entries.flat_map(|it| &it.entries).map(|(name, entry)| (name.clone(), *entry)).collect())
    }

    fn probe_urls(&self, urls: &[PathBuf]) -> io::Result<()> {
        let is_unknown = |url: &&PathBuf| self.lock().get_entry(url).is_none();
        let unknown_urls = Vec::from_iter(urls.iter().filter(is_unknown));
        // A run without URLs must not start the runtime.
        if unknown_urls.is_empty() {
            return Ok(());
        }
        // The first use of a bucket blocks, so it must not happen in a future.
        let locations = unknown_urls.iter().map(|url| Ok((url, ObjectUrl::parse(url)?)));
        let locations = locations.collect::<io::Result<Vec<_>>>()?;
        let probes = stream::iter(locations).for_each_concurrent(
            MAX_CONCURRENT_REQUESTS,
            async |(url, location)| {
                let result = find_entry(&location, is_prefix(url)).await;
                let key =
                    if is_prefix(url) { url.to_string_lossy().into() } else { normalize(url) };
                let mut state = self.lock();
                result.iter().for_each(|&entry| state.record_manifest(&key, entry));
                state.probes.insert(key, result.map_err(|error| (error.kind(), error.to_string())));
            },
        );
        block_on(async {
            probes.await;
            Ok(())
        })
    }

    /// Lists one directory. Returns its subdirectories that are still to be listed.
    async fn load_directory(&self, root: &str, scope: &ListingScope<'_>) -> Result<Vec<String>> {
        let path = Path::new(root);
        let url = ObjectUrl::parse(path).io_context("list", path)?;
        let mut pages = Pages::new(&url, scope.name_prefix, scope.is_recursive);
        let mut page = pages.fetch_next().await.io_context("list", path)?;
        if scope.is_recursive
            && pages.has_next()
            && let Some(entries) = list_unpruned(&url, path, &page, scope).await?
        {
            let directories = entries.iter().filter(|(_, entry)| entry.is_directory);
            let directories = directories.map(|(name, _)| format!("{root}/{name}")).collect();
            self.insert_page(root, &entries, scope)?;
            return Ok(directories);
        }
        // Each of these may be the marker of an empty directory.
        let mut empty_objects = BTreeSet::new();
        loop {
            self.insert_page(root, &page, scope)?;
            let is_ambiguous = |(name, entry): &&(String, Entry)| {
                entry.object.is_some_and(|it| it.len == 0) && !name.ends_with(Manifest::FILE)
            };
            let names = page.iter().filter(|_| scope.is_recursive).filter(is_ambiguous);
            empty_objects.extend(names.map(|(name, _)| format!("{root}/{name}")));
            if !pages.has_next() {
                break;
            }
            page = pages.fetch_next().await.io_context("list", path)?;
        }
        let is_leaf = |url: &&String| !self.lock().directories.contains_key(*url);
        let parents = empty_objects.iter().filter(is_leaf).filter_map(|it| it.rsplit_once('/'));
        let parents = BTreeSet::from_iter(parents.map(|(parent, _)| parent));
        let requests = stream::iter(parents).map(async |parent| {
            self.mark_empty_directories(parent).await.io_context("list", parent.as_ref())
        });
        requests.buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect::<()>().await?;
        Ok(Vec::new())
    }

    fn insert_page(&self, root: &str, page: &[(String, Entry)], scope: &ListingScope) -> Result {
        let mut state = self.lock();
        let directory = state.directories.entry(root.into()).or_default();
        directory.name_prefix = scope.name_prefix.into();
        directory.is_recursive = scope.is_recursive;
        page.iter().for_each(|(path, entry)| state.insert_entry(root, path, *entry));
        (scope.check_memory)(state.entry_count, state.path_bytes)
    }

    /// The crate strips the slash that distinguishes a marker from an empty file, but a listing
    /// with a delimiter reports the marker as a prefix.
    async fn mark_empty_directories(&self, parent: &str) -> io::Result<()> {
        let entries = list_shallow(&ObjectUrl::parse(parent.as_ref())?, "").await?;
        let mut state = self.lock();
        for (name, _) in entries.iter().filter(|(_, entry)| entry.is_directory) {
            let siblings = state.directories.get_mut(parent).map(|it| &mut it.entries);
            if let Some(entry) = siblings.and_then(|entries| entries.get_mut(name.as_str())) {
                entry.is_directory = true;
                let empty = Directory { is_recursive: true, ..Directory::default() };
                state.directories.entry(format!("{parent}/{name}")).or_insert(empty);
            }
        }
        Ok(())
    }
}

/// Returns the entries of a large directory without the partitions that the filter excludes, or
/// `None` if it is faster to continue the recursive listing that started with `first_page`.
async fn list_unpruned(
    url: &ObjectUrl,
    path: &Path,
    first_page: &[(String, Entry)],
    scope: &ListingScope<'_>,
) -> Result<Option<Vec<(String, Entry)>>> {
    let Some(is_pruned) = scope.is_pruned else { return Ok(None) };
    let parents = first_page.iter().filter_map(|(name, _)| Some(name.rsplit_once('/')?.0));
    let parents = BTreeSet::from_iter(parents);
    // Where a column repeats, the innermost directory gives its value, so no outer one is pruned.
    let repeats_column = |parent: &&str| {
        let mut columns = BTreeSet::new();
        parent.split('/').filter_map(|it| it.split_once('=')).any(|it| !columns.insert(it.0))
    };
    if !parents.iter().any(|parent| parent.contains('=')) || parents.iter().any(repeats_column) {
        return Ok(None);
    }
    let mut entries = list_shallow(url, scope.name_prefix).await.io_context("list", path)?;
    let (entry_count, mut is_first) = (entries.len(), true);
    // If the filter excludes all files, the first one still gives the result its columns.
    entries.retain(|(name, entry)| {
        let is_partition = entry.is_directory && name.contains('=');
        !is_partition || std::mem::take(&mut is_first) || !is_pruned(&path.join(name))
    });
    let prunes_any =
        entries.len() < entry_count || parents.iter().any(|parent| is_pruned(&path.join(parent)));
    Ok(prunes_any.then_some(entries))
}

impl ListingCache for DirectoryTree {
    fn prefetch_metadata(&self, paths: &[PathBuf]) {
        // A lookup of one of these paths reports the error.
        _ = self.probe_urls(paths);
    }

    fn prefetch_directories(&self, directories: &[PathBuf], scope: &ListingScope) -> Result {
        let is_listed = |url: &String| {
            self.lock().directories.get(url).is_some_and(|directory| {
                scope.name_prefix.starts_with(&directory.name_prefix)
                    && directory.is_recursive >= scope.is_recursive
            })
        };
        let directories = directories.iter().filter(|path| is_bucket_url(path));
        let mut pending =
            Vec::from_iter(directories.map(|it| normalize(it)).filter(|it| !is_listed(it)));
        let Some(first) = pending.first().map(PathBuf::from) else { return Ok(()) };
        ObjectUrl::parse(&first).io_context("list", &first)?;
        let load_levels = async {
            while !pending.is_empty() {
                let requests = stream::iter(&pending).map(|url| self.load_directory(url, scope));
                pending = requests.buffer_unordered(MAX_CONCURRENT_REQUESTS).try_concat().await?;
            }
            Ok(())
        };
        block_on_cancellable(async { Ok(load_levels.await) })?
    }

    fn list_paths(&self, directory: &Path, scope: &ListingScope) -> Result<Vec<PathBuf>> {
        let entries = self.list_entries(directory, scope)?;
        Ok(entries.iter().map(|(name, _)| directory.join(&**name)).collect())
    }

    fn revalidate(&self) -> Result<bool> {
        let mut manifests = std::mem::take(&mut *self.lock()).manifests;
        manifests.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        manifests.dedup();
        if manifests.is_empty() {
            return Ok(true);
        }
        let checks = stream::iter(&manifests).map(async |(url, version)| {
            let find_version = async { find_object(&ObjectUrl::parse(url.as_ref())?).await };
            find_version.await.io_context("read", url.as_ref()).map(|it| it == Some(*version))
        });
        let is_current = checks.buffer_unordered(MAX_CONCURRENT_REQUESTS).try_all(async |it| it);
        block_on_cancellable(async { Ok(is_current.await) })?
    }
}
