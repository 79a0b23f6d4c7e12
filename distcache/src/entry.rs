//! Descriptions of cache entries, and their memory-mapped local copies.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use memmap2::{Mmap, MmapOptions};
use mr_core::{Error, IoContext, Result};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::LockedDirectory;

/// The description of a file or directory that is replicated to every machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The name of the file or the directory in the cache.
    pub name: String,
    /// The files of the entry.
    pub members: Vec<Member>,
}

/// One file of an [`Entry`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// Path relative to the entry; empty if the entry is a single file.
    pub path: OsString,
    /// Path of the source file, which the run owns and every machine can read.
    pub source: OsString,
    /// Length of the content in bytes. A shard's trailing checksum is excluded.
    pub len: u64,
    /// XXH3 checksum of the first `len` bytes.
    pub checksum: u64,
    /// Whether a downloaded copy gets the executable bit.
    pub is_executable: bool,
}

impl Entry {
    /// Total size of the entry's files, in bytes.
    pub fn bytes(&self) -> u64 {
        self.members.iter().map(|member| member.len).sum()
    }

    /// Maps the entry's copy at `root`, and has `run_checks` verify its checksums.
    pub(crate) fn map(
        &self,
        root: &Path,
        run_checks: impl Fn(&[ChecksumCheck]) -> Result,
    ) -> Result<Vec<(PathBuf, Mmap)>> {
        let map_member =
            |it: &Member| Ok((PathBuf::from(&it.path), map_file(&it.resolve_path(root), it.len)?));
        let files = self.members.iter().map(map_member).collect::<Result<Vec<_>>>()?;
        let checks = self.members.iter().zip(&files).map(|(member, (_, bytes))| ChecksumCheck {
            member,
            root,
            bytes,
        });
        run_checks(&checks.collect::<Vec<_>>())?;
        Ok(files)
    }
}

impl Member {
    /// Copies `original` to the read-only file `source`, preserving the executable bit.
    pub fn snapshot(path: &Path, original: &Path, source: &Path) -> Result<Self> {
        let mut reader = File::open(original).io_context("open", original)?;
        let mode = reader.metadata().io_context("read", original)?.permissions().mode();
        let mut writer = File::create_new(source).io_context("create", source)?;
        let len = io::copy(&mut reader, &mut writer).io_context("copy", original)?;
        let checksum = XxHash3_64::oneshot(&map_file(source, len)?);
        let is_executable = mode & 0o111 != 0;
        let member =
            Self { path: path.into(), source: source.into(), len, checksum, is_executable };
        member.make_read_only(source).map(|()| member)
    }

    /// Describes the shard file `source` of `file_len` bytes, using the checksum at its end, which
    /// `read_exact_at` reads.
    pub fn shard(
        path: &Path,
        source: &Path,
        file_len: u64,
        read_exact_at: impl FnOnce(&mut [u8], u64) -> io::Result<()>,
    ) -> Result<Self> {
        let (len, mut checksum) = (file_len.saturating_sub(8), [0; 8]);
        read_exact_at(&mut checksum, len).io_context("read", source)?;
        let (path, source, checksum) = (path.into(), source.into(), u64::from_le_bytes(checksum));
        Ok(Self { path, source, len, checksum, is_executable: false })
    }

    pub(crate) fn make_read_only(&self, copy: &Path) -> Result {
        let mode = if self.is_executable { 0o500 } else { 0o400 };
        fs::set_permissions(copy, Permissions::from_mode(mode)).io_context("protect", copy)
    }

    /// Returns the path of this file in a copy of the entry at `root`.
    pub(crate) fn resolve_path(&self, root: &Path) -> PathBuf {
        if self.path.is_empty() { root.to_owned() } else { root.join(&self.path) }
    }
}

/// The verification of one mapped file, which may run on any thread.
pub struct ChecksumCheck<'c> {
    member: &'c Member,
    root: &'c Path,
    bytes: &'c [u8],
}

impl ChecksumCheck<'_> {
    /// Fails if the file does not match its checksum.
    pub fn run(&self) -> Result {
        if XxHash3_64::oneshot(self.bytes) == self.member.checksum {
            Ok(())
        } else {
            Err(checksum_error(&self.member.resolve_path(self.root)))
        }
    }
}

fn map_file(path: &Path, len: u64) -> Result<Mmap> {
    let file = File::open(path).io_context("open", path)?;
    if file.metadata().io_context("read", path)?.len() < len {
        return Err(checksum_error(path));
    }
    // SAFETY: the file lies in a directory that is private to the run, which never changes it.
    unsafe { MmapOptions::new().len(len as usize).map(&file) }.io_context("map", path)
}

fn checksum_error(path: &Path) -> Error {
    Error::new(format!("{} does not match its checksum", path.display()))
}

/// A cached file or directory on this machine, mapped read-only.
pub struct Files {
    pub(crate) root: PathBuf,
    pub(crate) files: Vec<(PathBuf, Mmap)>,
    /// Holds a shared lock, so that other runs do not remove the directory as stale.
    pub(crate) _directory: LockedDirectory,
}

impl Files {
    /// The local path of the file or directory, for another program to read.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// The bytes of the file. For a directory, see [`get`](Self::get); this is then empty.
    pub fn bytes(&self) -> &[u8] {
        self.get("").unwrap_or_default()
    }

    /// The bytes of the file at this path inside the directory.
    pub fn get(&self, path: impl AsRef<Path>) -> Option<&[u8]> {
        self.iter().find(|file| file.0 == path.as_ref()).map(|file| file.1)
    }

    /// Each file's path inside the directory, and its bytes.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.files.iter().map(|(path, bytes)| (path.as_path(), &bytes[..]))
    }

    /// Opens the files as the shards of a table. The mappings stay valid if the files are removed.
    #[doc(hidden)]
    pub fn into_table(self) -> Result<crate::ShardedTable> {
        crate::ShardedTable::new(self.files.into_iter().map(|file| file.1))
    }
}
