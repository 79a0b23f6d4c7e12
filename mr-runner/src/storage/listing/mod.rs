//! Resolves the paths that a user names to the files that are read.

pub(crate) mod glob;
pub(crate) mod key_layouts;
pub(crate) mod outputs;
pub(crate) mod overlap;
mod prefetch;
pub(crate) mod skip;
pub(crate) mod table_formats;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use mr_core::format::{InputFile, ReadOptions};
use mr_core::{Counters, Error, IoContext, Result};

use self::glob::Expansion;
use self::outputs::{OutputDirectory, OutputFinder, is_excluded_file, require_success_marker};
use self::skip::{HiddenNames, NameFilter};
use self::table_formats::{AncestorChecker, refuse_table_root};
use super::local::spool::{STDIN, Spool};
use super::location::{check_scheme, is_http_url, is_url};
use super::manifest::{Manifest, PartFormat};
use super::{EntryKind, EntryMetadata, Storage, hive};
use crate::sys::threads::map_in_parallel;

/// Number of files that a walk collects before it describes them.
const MAX_PENDING_FILES: usize = 1024;
/// It collects fewer if their paths would exceed about this total length.
const MAX_PENDING_PATH_BYTES: usize = 256 << 10;
/// Describing fewer files takes less time than starting a thread.
const MIN_FILES_PER_THREAD: usize = 32;

/// Maximum number of times that the files of tables are listed while other runs change them.
const MAX_LISTING_ATTEMPTS: usize = 32;

/// Receives each batch of files as soon as it is described, and may remove files from it.
pub(crate) type BatchInspector<'a> = &'a dyn Fn(&mut Vec<InputFile>) -> Result;

/// Fails if this many paths, of this total length in bytes, exceed the memory budget.
pub(crate) type MemoryCheck<'a> = &'a dyn Fn(usize, usize) -> Result;

/// The files of each of `paths` in turn, in path order, and the counts of skipped names.
/// A pipe is copied to `spool`.
pub(crate) fn list_files(
    storage: &dyn Storage,
    paths: &[PathBuf],
    options: &ReadOptions,
    spool: &Spool,
    thread_count: usize,
    inspect_batch: BatchInspector,
    check_memory: MemoryCheck,
) -> Result<(Vec<InputFile>, Counters)> {
    let cached_storage = storage.with_listing_cache();
    let storage = cached_storage.as_deref().unwrap_or(storage);
    let create_lister = || {
        let mut lister = Lister::new(storage, HiddenNames::from_options(options));
        // Under `union_by_name`, a column exists even if only a pruned partition has it.
        let can_prune = !options.union_by_name && !options.filter.conditions().is_empty();
        lister.filter.partition_filter = can_prune.then_some(options);
        Lister { thread_count, inspect_batch, check_memory, ..lister }
    };
    let (files, lister) = list_snapshot(create_lister, |lister| {
        prefetch::prefetch_paths(storage, paths);
        let mut files = Vec::new();
        for path in paths {
            if path == Path::new(STDIN) {
                lister.has_read_stream = true;
                files.push(spool.copy_stream(path)?);
            } else {
                files.append(&mut lister.list_path(path, Some(spool))?);
            }
        }
        Ok(files)
    })?;
    Ok((files, lister.filter.into_counters()))
}

/// Calls `list` with a new lister until no run has changed a table during the call. The files are
/// then those of one version of each table.
fn list_snapshot<'a, T>(
    create_lister: impl Fn() -> Lister<'a>,
    list: impl Fn(&mut Lister<'a>) -> Result<T>,
) -> Result<(T, Lister<'a>)> {
    for _ in 0..MAX_LISTING_ATTEMPTS {
        let mut lister = create_lister();
        let result = list(&mut lister);
        let is_stale = lister.has_stale_glob || lister.outputs.has_changed_manifest()?;
        let cache = lister.storage.get_listing_cache();
        if cache.map_or(Ok(true), |cache| cache.revalidate())? && !is_stale {
            return Ok((result?, lister));
        }
        if lister.has_read_stream {
            break;
        }
    }
    Err(Error::new("another run has changed an input table while it was listed; run the job again"))
}

/// Like [`list_files`], but a pipe is an error, and is not read.
pub(crate) fn list_regular_files(
    storage: &dyn Storage,
    paths: &[PathBuf],
    include_hidden: bool,
) -> Result<Vec<InputFile>> {
    let cached_storage = storage.with_listing_cache();
    let storage = cached_storage.as_deref().unwrap_or(storage);
    let list = |lister: &mut Lister| {
        prefetch::prefetch_paths(storage, paths);
        let mut files = Vec::new();
        for path in paths {
            files.append(&mut lister.list_path(path, None)?);
        }
        Ok(files)
    };
    list_snapshot(|| Lister::new(storage, include_hidden), list).map(|(files, _)| files)
}

/// The format and the files of the output, partition or named output at `directory`. If it only
/// contains outputs, the format is that of the first.
pub(crate) fn list_output(
    storage: &dyn Storage,
    directory: &Path,
) -> Result<(PartFormat, Vec<InputFile>)> {
    check_scheme(directory)?;
    if is_http_url(directory) {
        return Err(Error::usage("a web URL can name only a file, not an output directory"));
    } else if !is_url(directory) {
        let entries = storage.iterate_directory(directory);
        entries.map(drop).or_else(|cause| report_unreadable(storage, directory, cause))?;
    }
    let cached_storage = storage.with_listing_cache();
    let storage = cached_storage.as_deref().unwrap_or(storage);
    let list = |lister: &mut Lister| {
        prefetch::prefetch_paths(storage, &[directory.to_owned()]);
        let enclosing = lister.outputs.find_output(directory)?;
        // The manifest of a parent that does not list `directory` is irrelevant.
        lister.outputs.first_output = None;
        Ok((enclosing, lister.list_path(directory, None)?))
    };
    let ((enclosing, mut files), lister) = list_snapshot(|| Lister::new(storage, false), list)?;
    if enclosing.as_ref().is_some_and(|it| it.relative_path.is_empty()) {
        // The name of an output's root is no column of that output.
        for file in &mut files {
            file.partitions =
                hive::parse_partitions("".as_ref(), file.name.strip_prefix(directory)?);
        }
    }
    let named_output = enclosing.as_ref().and_then(|it| it.get_named_output()?.to_str());
    let output = enclosing
        .as_ref()
        .map(|it| it.output.clone())
        .or(lister.outputs.first_output.map(|it| it.1))
        .ok_or_else(|| {
            let (name, file) = (directory.display(), Manifest::FILE);
            Error::new(format_args!("{name} is not a job's output: it has no {file} that mr wrote"))
        })?;
    Ok((output.manifest.get_format(named_output), files))
}

/// The state that the paths of one input share.
struct Lister<'a> {
    storage: &'a dyn Storage,
    filter: NameFilter<'a>,
    outputs: OutputFinder<'a>,
    ancestors: AncestorChecker,
    /// The result of [`Lister::find_output`] for each directory.
    directories: HashMap<PathBuf, Option<OutputDirectory>>,
    /// Maximum number of threads that describe the files of a directory.
    thread_count: usize,
    inspect_batch: BatchInspector<'a>,
    check_memory: MemoryCheck<'a>,
    /// Whether a pipe has been consumed, so that the listing cannot be repeated.
    has_read_stream: bool,
    /// Whether the matches of a glob changed before the manifests of their tables were read.
    has_stale_glob: bool,
}

impl<'a> Lister<'a> {
    fn new(storage: &'a dyn Storage, hidden_names: impl Into<HiddenNames>) -> Self {
        let (filter, outputs) =
            (NameFilter::new(storage, hidden_names), OutputFinder::new(storage));
        let (ancestors, directories) = Default::default();
        Self {
            storage,
            filter,
            outputs,
            ancestors,
            directories,
            thread_count: 1,
            inspect_batch: &|_| Ok(()),
            check_memory: &|_, _| Ok(()),
            has_read_stream: false,
            has_stale_glob: false,
        }
    }

    fn list_path(&mut self, path: &Path, spool: Option<&Spool>) -> Result<Vec<InputFile>> {
        let storage = self.storage;
        if is_http_url(path) {
            check_scheme(path)?;
            return describe_files(storage, vec![(path.to_owned(), None)], 1, self.inspect_batch);
        }
        let Expansion { base, roots, file_search } =
            glob::expand_path(storage, path, &mut self.filter, self.check_memory)?;
        prefetch::prefetch_roots(storage, &base, &roots, &self.filter, self.check_memory)?;
        let (mut located_roots, mut main_outputs) = (Vec::new(), HashSet::new());
        for root in &roots {
            let metadata = storage
                .read_metadata(root)
                .or_else(|cause| report_unreadable(storage, root, cause))?;
            let directory =
                if metadata.kind == EntryKind::Directory { root } else { get_parent(root) };
            let output = self.find_output(directory)?;
            let main_output = output.as_ref().filter(|it| !it.is_named_output());
            main_outputs.extend(main_output.map(|it| Rc::as_ptr(&it.output)));
            located_roots.push((root, metadata, directory, output));
        }
        if roots != [path] && self.outputs.has_updated_table() {
            let expansion = glob::expand_path(storage, path, &mut self.filter, self.check_memory)?;
            self.has_stale_glob |= expansion.roots != roots;
        }
        // A glob that matches the main output does not include its named outputs.
        let is_excluded = |it: &OutputDirectory| {
            it.is_named_output() && main_outputs.contains(&Rc::as_ptr(&it.output))
        };
        located_roots.retain(|(.., output)| !output.as_ref().is_some_and(is_excluded));

        let (mut files, mut pending, mut previous_directory) = (Vec::new(), Vec::new(), None);
        let (thread_count, inspect_batch) = (self.thread_count, self.inspect_batch);
        for (root, metadata, directory, output) in located_roots {
            if metadata.kind == EntryKind::Directory {
                self.list_directory(root, &mut files)?;
            } else if is_excluded_file(storage, &base, output.as_ref(), root)? {
                continue;
            } else if is_stream(storage, root, metadata)? {
                self.has_read_stream = true;
                let spool = spool.ok_or_else(|| Error::new("expected a directory"))?;
                files.push(spool.copy_stream(root)?);
            } else {
                // A data file of an unsupported table can be read only by its literal path.
                if file_search.is_some() && previous_directory.replace(directory) != Some(directory)
                {
                    refuse_table_root(storage, directory)?;
                    self.ancestors.refuse_table_descendant(storage, directory)?;
                }
                pending.push((root.clone(), output));
                if is_batch_full(pending.len(), root) {
                    let batch = take(&mut pending);
                    files.append(&mut describe_files(storage, batch, thread_count, inspect_batch)?);
                }
            }
        }
        files.append(&mut describe_files(storage, pending, thread_count, inspect_batch)?);
        if let Some((pattern, directories)) = &file_search {
            for directory in directories {
                let directory = replace_empty_path(directory);
                if let Some(output) = self.find_output(directory)?.filter(|it| !is_excluded(it)) {
                    output.check_parts_exist(storage, directory, |name| pattern.is_match(name))?;
                }
            }
        }
        // A first commit writes hidden objects before any part, and they are no empty table.
        let has_no_table = files.is_empty() && self.outputs.first_output.is_none();
        if has_no_table && is_url(path) && roots == [path] {
            require_success_marker(storage, path)?;
        }
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        // A glob may match a directory and also its contents.
        files.dedup_by(|a, b| a.name == b.name);
        for file in &mut files {
            file.partitions = hive::parse_partitions(&base, &file.name);
        }
        Ok(files)
    }

    /// Appends the files below `root` to `files`, except those of named outputs below it.
    fn list_directory(&mut self, root: &Path, files: &mut Vec<InputFile>) -> Result {
        let Self { storage, thread_count, inspect_batch, .. } = *self;
        let Self { filter, outputs, ancestors, .. } = self;
        let mut pending = Vec::new();
        // The output of the current directory and of each of its ancestors, by depth.
        let mut stack: Vec<Option<OutputDirectory>> = Vec::new();
        let mut skip_entry = |path: &Path| filter.skip_entry(path, None);
        storage.walk(root, &mut skip_entry, &mut |entry| {
            let path = entry.path;
            stack.truncate(entry.depth);
            let parent = stack.last().and_then(Option::as_ref);
            if !entry.is_directory {
                if is_excluded_file(storage, root, parent, path)? {
                    return Ok(true);
                }
                pending.push((path.to_owned(), parent.cloned()));
                if is_batch_full(pending.len(), path) {
                    files.append(&mut describe_files(
                        storage,
                        take(&mut pending),
                        thread_count,
                        inspect_batch,
                    )?);
                }
                return Ok(true);
            }
            let output = outputs.find_output(path)?;
            if let Some(output) = &output {
                if parent.is_some_and(|parent| output.is_named_output_of(parent)) {
                    return Ok(false);
                }
                output.check_parts_exist(storage, path, |_| true)?;
            }
            refuse_table_root(storage, path)?;
            if entry.depth == 0 || entry.is_link {
                ancestors.refuse_table_descendant(storage, path)?;
            }
            stack.push(output);
            Ok(true)
        })?;
        files.append(&mut describe_files(storage, pending, thread_count, inspect_batch)?);
        Ok(())
    }

    /// Memoizes [`OutputFinder::find_output`], since many named files usually share a directory.
    fn find_output(&mut self, directory: &Path) -> Result<Option<OutputDirectory>> {
        if !self.directories.contains_key(directory) {
            self.directories.insert(directory.to_owned(), self.outputs.find_output(directory)?);
        }
        Ok(self.directories[directory].clone())
    }
}

/// Whether `file_count` files with paths like `path` are enough to be described together.
fn is_batch_full(file_count: usize, path: &Path) -> bool {
    file_count == MAX_PENDING_FILES || file_count * path.as_os_str().len() >= MAX_PENDING_PATH_BYTES
}

/// Describes the file at each path, and verifies it against the manifest of the output that it is
/// in. A description includes a fingerprint of the contents, so files are read in parallel.
fn describe_files(
    storage: &dyn Storage,
    entries: Vec<(PathBuf, Option<OutputDirectory>)>,
    max_thread_count: usize,
    inspect_batch: BatchInspector,
) -> Result<Vec<InputFile>> {
    let (paths, outputs): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
    let thread_count = max_thread_count.min(paths.len() / MIN_FILES_PER_THREAD);
    let mut files = map_in_parallel(thread_count, &paths, |path| storage.describe_input(path))?;
    for (file, output) in files.iter_mut().zip(outputs) {
        output.map_or(Ok(()), |output| output.apply_manifest(file))?;
    }
    inspect_batch(&mut files)?;
    Ok(files)
}

/// Whether the length of a file is unrelated to its contents: a pipe, a device, or one in `/proc`.
fn is_stream(storage: &dyn Storage, path: &Path, metadata: EntryMetadata) -> Result<bool> {
    let has_bytes = || match storage.open(path)?.read_at(&mut [0], 0) {
        Err(error) if error.kind() == io::ErrorKind::NotSeekable => Ok(true),
        other => other.map(|len| len > 0),
    };
    Ok(metadata.kind != EntryKind::File
        || metadata.len == 0 && !is_url(path) && has_bytes().io_context("read", path)?)
}

/// Returns the error for an unreadable `path`. It distinguishes a broken link from a missing file.
pub(super) fn report_unreadable<T>(
    storage: &dyn Storage,
    path: &Path,
    cause: io::Error,
) -> Result<T> {
    let cause = match storage.read_link(path) {
        Some(target) if cause.kind() == io::ErrorKind::NotFound => {
            io::Error::other(format!("it is a broken link to {}", target.display()))
        }
        _ => cause,
    };
    Err(cause).io_context("read", path)
}

/// Returns `directory`, or `.` for the empty path.
fn replace_empty_path(directory: &Path) -> &Path {
    if directory.is_empty() { Path::new(".") } else { directory }
}

fn get_parent(file: &Path) -> &Path {
    replace_empty_path(file.parent().unwrap_or(file))
}
