//! fsync and page cache control.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::{IoContext, Result};

use crate::storage::committer::UnsyncedFile;

/// Starts the write-back of a complete file, and returns the handle that fsyncs it. The file stays
/// open, because only then is a write-back error certain to be reported.
pub fn defer_sync(path: PathBuf, file: Arc<File>) -> UnsyncedFile {
    start_write_back(&file, None);
    UnsyncedFile::new(move || {
        file.sync_all().io_context("write", &path).map(|()| evict_pages(&file, None))
    })
}

/// Starts the write-back of `file`, or of its first `len` bytes, without blocking.
pub fn start_write_back(_file: &File, _len: Option<u64>) {
    #[cfg(target_os = "linux")]
    {
        let (file, len) = (std::os::fd::AsRawFd::as_raw_fd(_file), _len.unwrap_or(0) as i64);
        // SAFETY: the call takes no pointer. Its result is ignored: the fsync reports any error.
        unsafe { libc::sync_file_range(file, 0, len, libc::SYNC_FILE_RANGE_WRITE) };
    }
}

/// Evicts the clean pages of `file`, or of its first `len` bytes, from the page cache.
pub fn evict_pages(_file: &File, _len: Option<u64>) {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{Advice, fadvise};
        _ = fadvise(_file, 0, _len.and_then(std::num::NonZero::new), Advice::DontNeed);
    }
}

/// Makes the entries of `directory` durable.
pub fn sync_directory(directory: &Path) -> Result {
    match File::open(directory).and_then(|directory| directory.sync_all()) {
        // Some network filesystems cannot fsync a directory.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        other => other.io_context("sync", directory),
    }
}
