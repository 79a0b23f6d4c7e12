//! The storage backend for local and mounted filesystems.

pub(crate) mod committer;
pub(crate) mod direct_io;
mod directory_move;
pub(crate) mod file_writer;
pub(crate) mod input_file;
mod pending_marker;
mod permissions;
mod single_file;
pub(crate) mod spool;
mod staging;
mod sync;
mod table_update;
mod walk;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::format::{InputFile, InputOpener, RangeReader};
use mr_core::{IoContext, Result};
use mr_distcache::retry_while_occupied;
use tempfile::{NamedTempFile, TempDir, TempPath};
use walkdir::WalkDir;

use self::committer::LocalCommitter;
use self::input_file::InputReader;
use super::committer::OutputCommitter;
use super::{
    DirectoryEntries, EntryKind, EntryMetadata, ObjectWriter, PutMode, Storage, WalkEntry,
    WriteContents,
};
use crate::sys::filesystem;

/// The filesystems that are mounted on this machine.
pub struct LocalStorage;

/// For files that are local whatever the run's storage is, such as leases and worker scripts.
pub const LOCAL: &dyn Storage = &LocalStorage;

impl InputOpener for LocalStorage {
    fn open_input(&self, file: &InputFile) -> Result<Arc<dyn RangeReader>> {
        Ok(Arc::new(InputReader::open(file)?))
    }
}

impl Storage for LocalStorage {
    fn read_metadata(&self, path: &Path) -> io::Result<EntryMetadata> {
        let metadata = fs::metadata(path)?;
        let kind = match metadata.file_type() {
            file_type if file_type.is_file() => EntryKind::File,
            file_type if file_type.is_dir() => EntryKind::Directory,
            _ => EntryKind::Special,
        };
        Ok(EntryMetadata { kind, len: metadata.len() })
    }

    fn iterate_directory(&self, directory: &Path) -> io::Result<DirectoryEntries> {
        Ok(Box::new(fs::read_dir(directory)?.map(|entry| Ok(entry?.path()))))
    }

    fn walk(
        &self,
        root: &Path,
        skip_entry: &mut dyn FnMut(&Path) -> Result<bool>,
        visit_entry: &mut dyn FnMut(&WalkEntry) -> Result<bool>,
    ) -> Result {
        walk::walk_directory(root, skip_entry, visit_entry)
    }

    fn describe_input(&self, path: &Path) -> Result<InputFile> {
        input_file::describe_file(path)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn RangeReader>> {
        Ok(Arc::new(FileReader(File::open(path)?)))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(File::create_new(path)?))
    }

    fn put(&self, path: &Path, mode: PutMode, write_contents: WriteContents) -> io::Result<()> {
        let temporary = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        let mut writer = BufWriter::new(temporary.as_file());
        write_contents(&mut writer)?;
        writer.flush()?;
        drop(writer);
        // Closed first, because NFS shows the contents to other hosts only then.
        let temporary = temporary.into_temp_path();
        match mode {
            PutMode::Overwrite => Ok(temporary.persist(path)?),
            PutMode::CreateNew => persist_if_absent(temporary, path),
        }
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() { remove_directory(path) } else { fs::remove_file(path) }
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        fs::read_link(path).ok()
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn get_committer(&self) -> &dyn OutputCommitter {
        &LocalCommitter
    }
}

struct FileReader(File);

impl RangeReader for FileReader {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(buffer, offset)
    }

    fn as_file(&self) -> Option<&File> {
        Some(&self.0)
    }
}

impl ObjectWriter for File {
    fn preallocate(&self, offset: u64, len: u64) {
        filesystem::preallocate(self, offset, len);
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }
}

/// Writes `slices` consecutively at `offset` in the file at `path`, which is created if missing.
pub fn write_slices_at(path: &Path, mut offset: u64, slices: &[&[u8]]) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    for bytes in slices {
        file.write_all_at(bytes, offset)?;
        offset += bytes.len() as u64;
    }
    Ok(())
}

/// Renames `temporary` to `path`, or fails with `AlreadyExists`. A filesystem that has neither
/// `RENAME_NOREPLACE` nor links cannot do that atomically, so only the lease excludes other writers.
pub fn persist_if_absent(temporary: TempPath, path: &Path) -> io::Result<()> {
    use io::ErrorKind::{AlreadyExists, PermissionDenied, Unsupported};
    match temporary.persist_noclobber(path) {
        Err(failure) if matches!(failure.error.kind(), PermissionDenied | Unsupported) => {
            match fs::exists(path)? {
                true => Err(AlreadyExists.into()),
                false => Ok(failure.path.persist(path)?),
            }
        }
        other => Ok(other?),
    }
}

/// Creates a directory with a unique name in `parent`. It is removed when the result is dropped.
pub fn create_temporary_directory(parent: &Path, prefix: &str) -> Result<TempDir> {
    let directory = tempfile::Builder::new().prefix(prefix).tempdir_in(parent);
    directory.io_context("create a directory in", parent)
}

/// Removes a directory tree, even if some of its directories are read-only.
fn remove_directory(root: &Path) -> io::Result<()> {
    match retry_while_occupied(|| fs::remove_dir_all(root)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let entries = WalkDir::new(root).follow_root_links(false).into_iter().flatten();
            for directory in entries.filter(|entry| entry.file_type().is_dir()) {
                // If this fails, the second attempt reports the cause.
                _ = fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o700));
            }
            fs::remove_dir_all(root)
        }
        other => other,
    }
}
