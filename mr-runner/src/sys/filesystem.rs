//! Optimizations for local filesystems. On a network filesystem, each would cost a round trip.

use std::fs::File;
use std::path::Path;

/// Whether `file` is on ext4 or XFS.
pub fn is_ext4_or_xfs(_file: &File) -> bool {
    #[cfg(target_os = "linux")]
    {
        const EXT4_MAGIC: u64 = 0xef53;
        const XFS_MAGIC: u64 = 0x5846_5342;
        rustix::fs::fstatfs(_file)
            .is_ok_and(|statistics| matches!(statistics.f_type as u64, EXT4_MAGIC | XFS_MAGIC))
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// Allocates the extents for `len` bytes at `offset`. Otherwise ext4's delayed allocation accounts
/// for each 4 KiB block separately, which takes a third of the time of a write.
pub fn preallocate(_file: &File, _offset: u64, _len: u64) {
    #[cfg(target_os = "linux")]
    if is_ext4_or_xfs(_file) {
        // An error is ignored: if the disk is full, the write reports it.
        _ = rustix::fs::fallocate(_file, rustix::fs::FallocateFlags::KEEP_SIZE, _offset, _len);
    }
}

/// Returns the free bytes on the filesystem of `path`: 0 if they are unknown, or if it is a tmpfs,
/// whose files count against the process's memory limit.
pub fn get_free_disk_bytes(path: &Path) -> u64 {
    #[cfg(target_os = "linux")]
    {
        const TMPFS_MAGIC: u64 = 0x0102_1994;
        if rustix::fs::statfs(path).is_ok_and(|it| it.f_type as u64 == TMPFS_MAGIC) {
            return 0;
        }
    }
    rustix::fs::statvfs(path).map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize))
}
