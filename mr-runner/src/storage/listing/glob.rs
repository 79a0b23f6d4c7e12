//! Glob expansion, one path component at a time, so that only directories that can match are listed.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobMatcher};
use mr_core::{Error, IoContext, Result};

use super::prefetch::prefetch_trees;
use super::skip::NameFilter;
use super::{MemoryCheck, replace_empty_path};
use crate::storage::location::{check_scheme, is_bucket_url, is_http_url};
use crate::storage::{ListingScope, Storage};

const WILDCARDS: &str = "*?[{";

/// The result of expanding one input path.
pub(super) struct Expansion {
    /// The prefix of the path that is taken literally.
    pub base: PathBuf,
    /// The files and directories that match.
    pub roots: Vec<PathBuf>,
    /// If the path is a glob that can match files: its last component, and the directories that
    /// were searched for it.
    pub file_search: Option<(Pattern, Vec<PathBuf>)>,
}

/// One component of a glob.
pub(super) struct Pattern {
    text: OsString,
    /// `None` for a component without wildcards.
    matcher: Option<GlobMatcher>,
}

/// The paths that match one component. Those beyond the memory budget are only counted, so that the
/// error states how much they need.
struct Matches<'a> {
    paths: Vec<PathBuf>,
    count: usize,
    path_bytes: usize,
    check_memory: MemoryCheck<'a>,
}

impl Matches<'_> {
    fn push(&mut self, path: PathBuf) {
        let has_all_paths = self.paths.len() == self.count;
        self.count += 1;
        self.path_bytes += path.as_os_str().len();
        if has_all_paths && (self.check_memory)(self.count, self.path_bytes).is_ok() {
            self.paths.push(path);
        }
    }

    fn into_paths(self) -> Result<Vec<PathBuf>> {
        (self.check_memory)(self.count, self.path_bytes)?;
        match self.paths.len() == self.count {
            true => Ok(self.paths),
            false => Err(Error::new("the memory budget changed while a glob was expanded")),
        }
    }
}

/// Expands `path`. A path that exists, or that has no wildcard, matches only itself.
pub(super) fn expand_path(
    storage: &dyn Storage,
    path: &Path,
    filter: &mut NameFilter,
    check_memory: MemoryCheck,
) -> Result<Expansion> {
    check_scheme(path)?;
    let mut base = path;
    while has_wildcard(base.as_os_str())
        && !is_http_url(base)
        && storage.read_link(base).is_none()
        && !storage.exists(base)?
    {
        base = base.parent().unwrap_or(Path::new(""));
    }
    if base == path {
        return Ok(Expansion { base: path.into(), roots: vec![path.into()], file_search: None });
    }
    let (mut roots, mut file_search) = (vec![base.to_owned()], None);
    for component in path.strip_prefix(base)? {
        let pattern = Pattern::new(component).map_err(|error| error.context(path.display()))?;
        let directories = select_directories(storage, roots)?;
        let mut matches = Matches { paths: Vec::new(), count: 0, path_bytes: 0, check_memory };
        // A listing of all names also shows which marker files each directory has.
        let name_prefix = if directories.len() == 1 { pattern.get_literal_prefix() } else { "" };
        let scope =
            ListingScope { name_prefix, is_recursive: false, is_pruned: None, check_memory };
        match storage.get_listing_cache().filter(|_| is_bucket_url(base)) {
            None => {}
            Some(_) if component == "**" => {
                prefetch_trees(storage, base, &directories, filter, check_memory)?;
            }
            Some(cache) if pattern.matcher.is_some() => {
                cache.prefetch_directories(&directories, &scope)?;
            }
            Some(cache) => {
                let paths = directories.iter().map(|directory| directory.join(component));
                cache.prefetch_metadata(&Vec::from_iter(paths));
            }
        }
        for directory in &directories {
            let searched =
                pattern.search_directory(storage, directory, &scope, filter, &mut matches);
            searched.map_err(|error| error.context(path.display()))?;
        }
        roots = matches.into_paths()?;
        file_search = Some((pattern, directories));
    }
    if path.as_os_str().as_bytes().ends_with(b"/") {
        roots = select_directories(storage, roots)?;
        file_search = None;
    }
    if roots.is_empty() {
        return Err(Error::new(format!("no file matches {}", path.display())));
    }
    let roots = roots.iter().map(|root| replace_empty_path(root).to_owned()).collect();
    Ok(Expansion { base: base.to_owned(), roots, file_search })
}

impl Pattern {
    fn new(component: &OsStr) -> Result<Self> {
        let mut pattern = Self { text: component.to_owned(), matcher: None };
        if has_wildcard(component) {
            let text = component.to_str().ok_or_else(|| Error::new("a glob must be UTF-8"))?;
            pattern.matcher = Some(Glob::new(text)?.compile_matcher());
        }
        Ok(pattern)
    }

    pub fn is_match(&self, name: &OsStr) -> bool {
        self.matcher.as_ref().map_or_else(|| self.text == name, |matcher| matcher.is_match(name))
    }

    /// Returns the text before the first wildcard or escape.
    fn get_literal_prefix(&self) -> &str {
        let is_special = |it: char| it == '\\' || WILDCARDS.contains(it);
        self.text.to_str().and_then(|text| text.split(is_special).next()).unwrap_or_default()
    }

    /// Appends the paths in `directory` that match to `matches`.
    fn search_directory(
        &self,
        storage: &dyn Storage,
        directory: &Path,
        scope: &ListingScope,
        filter: &mut NameFilter,
        matches: &mut Matches,
    ) -> Result {
        let root = replace_empty_path(directory);
        if self.text == "**" {
            // A file is counted as skipped only if the rest of the glob matches it.
            let mut skip_entry =
                |path: &Path| Ok(!storage.is_directory(path)? || filter.skip_entry(path, None)?);
            storage.walk(root, &mut skip_entry, &mut |entry| {
                matches.push(directory.join(entry.path.strip_prefix(root)?));
                Ok(true)
            })?;
        } else if self.matcher.is_some() {
            let entries = match storage.get_listing_cache().filter(|_| is_bucket_url(root)) {
                Some(cache) => Box::new(cache.list_paths(root, scope)?.into_iter().map(Ok)),
                None => storage.iterate_directory(root).io_context("read", root)?,
            };
            for entry in entries {
                let entry = entry.io_context("read", root)?;
                let name = entry.file_name().unwrap_or_default();
                let path = directory.join(name);
                if self.is_match(name) && !filter.skip_entry(&path, Some(&self.text))? {
                    matches.push(path);
                }
            }
        } else {
            let path = directory.join(&self.text);
            match storage.read_metadata(&path) {
                // A broken link matches, so that the listing reports it.
                Err(_) if storage.read_link(&path).is_some() => matches.push(path),
                Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {}
                other => matches.push(other.io_context("read", &path).and(Ok(path))?),
            }
        }
        Ok(())
    }
}

fn select_directories(storage: &dyn Storage, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut directories = Vec::new();
    for path in paths {
        if storage.is_directory(replace_empty_path(&path))? {
            directories.push(path);
        }
    }
    Ok(directories)
}

pub(super) fn has_wildcard(text: &OsStr) -> bool {
    text.as_bytes().iter().any(|byte| WILDCARDS.as_bytes().contains(byte))
}
