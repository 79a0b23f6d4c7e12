//! Cached files and directories.

use std::fs;
use std::io::{self, BufReader};
use std::ops::Deref;
use std::path::Path;

use mr_core::format::{InputFile, RangeCursor};
use mr_core::{Error, IoContext, Result};
use mr_distcache::{Entry, Files, Member};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::table::create_cache_size_error;
use crate::driver::Driver;
use crate::driver::intermediates::record_dependency;
use crate::memory::pool::MemoryReservation;
use crate::storage::Storage;
use crate::storage::local::LOCAL;
use crate::storage::location::{conceal_url, is_url};

const COPY_BUFFER_BYTES: usize = 256 << 10;

/// A file or a directory in the distributed cache. It counts against the budget while it lives.
pub struct CachedFiles<'r> {
    files: Files,
    _memory: MemoryReservation<'r>,
}

impl Deref for CachedFiles<'_> {
    type Target = Files;

    fn deref(&self) -> &Files {
        &self.files
    }
}

/// Implements [`Run::cache_file`](crate::Run::cache_file).
pub fn cache_file<'r>(driver: &'r Driver, name: &str, path: &Path) -> Result<CachedFiles<'r>> {
    let (path, storage) = (&*conceal_url(path)?, driver.context.storage());
    let list_files =
        || if is_url(path) { list_all_objects(storage, path) } else { list_all_files(path) };
    let (originals, directory) = driver.list_files_with_directory(list_files)?;
    record_dependency(driver, Some((&[path.to_owned()], true)), &originals)?;
    let entry = driver.remember(|| {
        let bytes = originals.iter().map(|file| file.len).sum();
        if !driver.context.pool.can_reserve(bytes) {
            return Err(create_cache_size_error(driver, &path.display().to_string(), bytes));
        }
        // For a work directory in an object store, the snapshot is taken locally and uploaded.
        let remote_directory = Some(&directory).filter(|path| is_url(path));
        let local_root = driver.context.scratch.get_local_directory();
        let directory = match remote_directory.and_then(|path| path.file_name()) {
            Some(name) => local_root.join(name),
            None => directory.clone(),
        };
        LOCAL.remove_if_exists(&directory)?;
        fs::create_dir(&directory).io_context("create", &directory)?;
        let snapshot = |(index, file): (usize, &InputFile)| {
            let relative_path = file.path.strip_prefix(path)?;
            let source = directory.join(index.to_string());
            if !is_url(&file.path) {
                return Member::snapshot(relative_path, &file.path, &source);
            }
            let reader = storage.open_input(file).map_err(|error| error.in_file(&file.name))?;
            reader.prefetch(0..file.len);
            let mut copy = NamedTempFile::new_in(&directory).io_context("write", &directory)?;
            let mut cursor =
                BufReader::with_capacity(COPY_BUFFER_BYTES, RangeCursor::new(reader, 0..file.len));
            io::copy(&mut cursor, &mut copy).io_context("download", &file.name)?;
            Member::snapshot(relative_path, copy.path(), &source)
        };
        let members = originals.iter().enumerate().map(snapshot);
        let mut members = members.collect::<Result<Vec<_>>>()?;
        if let Some(remote_directory) = remote_directory {
            for (index, member) in members.iter_mut().enumerate() {
                let url = remote_directory.join(index.to_string());
                driver.context.storage().copy_file(member.source.as_ref(), &url)?;
                member.source = url.into();
            }
            LOCAL.remove_if_exists(&directory)?;
        }
        Ok(Entry { name: name.to_owned(), members })
    })?;
    Ok(CachedFiles {
        _memory: driver.context.pool.reserve(entry.bytes()),
        files: driver.open_cache().localize(&entry)?,
    })
}

/// Lists every file under `path`, including those that an input skips, such as `__init__.py`.
fn list_all_files(path: &Path) -> Result<Vec<InputFile>> {
    fs::metadata(path).io_context("read", path)?;
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(LOCAL.describe_input(entry.path())?);
        } else if !entry.file_type().is_dir() {
            let path = entry.path().display();
            return Err(Error::new(format!("cannot cache {path}: it is not a regular file")));
        }
    }
    Ok(files)
}

/// Like [`list_all_files`], for a URL.
fn list_all_objects(storage: &dyn Storage, url: &Path) -> Result<Vec<InputFile>> {
    let cached_storage = storage.with_listing_cache();
    let (storage, mut files) = (cached_storage.as_deref().unwrap_or(storage), Vec::new());
    storage.walk(url, &mut |_| Ok(false), &mut |entry| {
        if !entry.is_directory {
            files.push(storage.describe_input(entry.path)?);
        }
        Ok(true)
    })?;
    files.sort_unstable_by(|left, right| left.path.cmp(&right.path));
    Ok(files)
}
