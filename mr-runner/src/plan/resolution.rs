//! Resolves the files of an [`Input`] once, for all of its clones and all jobs of a run.

use std::sync::{Arc, Mutex};

use mr_core::format::{Filter, InputFormat, InputResolution, ReadOptions, Request, Resolver};
use mr_core::{Error, Result, Setting, Shape, message};

use super::input::Input;
use super::prefetch::Prefetcher;
use crate::sys::signals;
use crate::sys::threads::lock_ignoring_poison;
use crate::sys::threads::map_in_parallel;

/// Number of files whose resolutions are in memory before they are deduplicated.
const FILES_PER_CHUNK: usize = 4096;
/// A thread is started only if it has at least this many files to resolve.
pub(super) const MIN_FILES_PER_THREAD: usize = 16;

/// A format from [`Input::add_format`].
#[derive(Clone)]
pub(super) struct AddedFormat {
    name: String,
    has_magic: bool,
}

impl AddedFormat {
    pub fn new(format: &impl InputFormat) -> Self {
        Self { name: format.name().to_owned(), has_magic: format.magic().is_some() }
    }
}

/// The resolutions of one list of files: one for each set of options that affect detection.
#[derive(Default)]
pub(super) struct ResolutionCache(Mutex<Vec<CacheEntry>>);

#[derive(Clone)]
struct CacheEntry {
    options: ReadOptions,
    takes_lines: bool,
    /// The columns of the first request. They identify the header for all later requests.
    column_names: Vec<String>,
    resolution: Option<Arc<InputResolution>>,
}

impl ResolutionCache {
    /// Calls `action` with the entry for `request`, which is created if there is none.
    fn with_entry<T>(&self, request: &Request, action: impl FnOnce(&mut CacheEntry) -> T) -> T {
        let (filter, takes_lines) = (Filter::default(), request.shape == Shape::Line);
        let options = ReadOptions { filter, union_by_name: false, ..request.options.clone() };
        let mut entries = lock_ignoring_poison(&self.0);
        let index =
            entries.iter().position(|it| it.takes_lines == takes_lines && it.options == options);
        let index = index.unwrap_or_else(|| {
            let column_names = request.list_required_columns();
            entries.push(CacheEntry { options, takes_lines, column_names, resolution: None });
            entries.len() - 1
        });
        action(&mut entries[index])
    }

    /// Returns the cache for the files with these indices.
    pub fn select_files(&self, file_indices: &[usize]) -> Self {
        let mut entries = lock_ignoring_poison(&self.0).clone();
        for resolution in entries.iter_mut().filter_map(|entry| entry.resolution.as_mut()) {
            *resolution = Arc::new(resolution.select_files(file_indices));
        }
        Self(Mutex::new(entries))
    }
}

impl Input {
    /// Makes the columns of `request` identify the header, unless an earlier request has. It reads
    /// nothing, so a replay of `main` that skips the detection still registers the same columns.
    pub(crate) fn register_columns(&self, request: &Request) {
        self.resolutions.with_entry(request, |_| ());
    }

    /// Makes later jobs use the resolution in a stored plan.
    pub(crate) fn restore_resolution(&self, request: &Request, stored: &InputResolution) {
        let stored = Some(Arc::new(stored.clone()));
        self.resolutions.with_entry(request, |entry| entry.resolution = stored);
    }

    /// Returns how each file is read. The first call detects that on up to `threads` threads.
    pub(crate) fn resolve_files(
        &self,
        request: &Request,
        threads: usize,
    ) -> Result<Arc<InputResolution>> {
        self.resolutions.with_entry(request, |entry| {
            if let Some(resolution) = &entry.resolution {
                return Ok(Arc::clone(resolution));
            }
            let resolution = self.detect_resolution(request, &entry.column_names, threads)?;
            Ok(Arc::clone(entry.resolution.insert(Arc::new(resolution))))
        })
    }

    fn detect_resolution(
        &self,
        request: &Request,
        column_names: &[String],
        threads: usize,
    ) -> Result<InputResolution> {
        let default_format = self.find_default_format();
        let prefetcher = Prefetcher::for_files(self, 0..self.files.len());
        // The reference file is read first.
        prefetcher.advance();
        let resolver =
            Resolver::new(&*self.opener, &self.formats, request, column_names, default_format)
                .with_references(&self.files)?;
        let resolutions = self.files.chunks(FILES_PER_CHUNK).flat_map(|files| {
            let threads = threads.min(files.len() / MIN_FILES_PER_THREAD);
            let resolved = map_in_parallel(threads, files, |file| {
                signals::check()?;
                prefetcher.advance();
                resolver.resolve_file(file)
            });
            resolved.map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(Ok).collect())
        });
        let resolution = InputResolution::collect(&self.files, resolutions)?;
        if request.shape == Shape::Line {
            self.check_added_format_is_used(&resolution)?;
        }
        Ok(resolution)
    }

    /// Returns the last added format without magic bytes, unless an added one is already selected.
    pub(super) fn find_default_format(&self) -> Option<&str> {
        let format = self.added_formats.iter().rfind(|format| !format.has_magic)?;
        (!self.is_added_format_declared()).then_some(&format.name)
    }

    /// Whether `ReadOptions::format` is given, or some file has the extension of an added format.
    fn is_added_format_declared(&self) -> bool {
        let names = self.files.iter().map(|file| self.formats.name_of(&file.name, &self.options));
        self.options.format.is_some() || names.flatten().flatten().any(|it| self.is_added(it))
    }

    fn is_added(&self, format_name: &str) -> bool {
        self.added_formats.iter().any(|format| format.name == format_name)
    }

    /// Fails if a format was added and all files would be read as lines instead.
    fn check_added_format_is_used(&self, resolution: &InputResolution) -> Result {
        let (Some(format), Some(file)) = (self.added_formats.last(), self.find_first_file()) else {
            return Ok(());
        };
        let is_lines = |file| resolution.get(file).format() == "lines";
        if self.is_added_format_declared() || !(0..self.files.len()).all(is_lines) {
            return Ok(());
        }
        let name = &*format.name;
        Err(Error::new(message!(
            "{} has neither an extension nor the magic bytes of the added format {name:?}; \
             to select a format, {}, or {}",
            self.files[file].name.display(),
            Setting::Format.set_to(name),
            Setting::Format.set_to("lines")
        )))
    }
}
