//! Helpers shared by the fuzz targets.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use mr_core::format::{Formats, MemoryFile, Request, Scan, Split};
use mr_core::{Batch, Result};
use tempfile::TempDir;

/// Inputs are a few KiB, so a larger allocation indicates an unvalidated length field.
const MAX_ALLOCATION_BYTES: usize = 64 << 20;

struct LimitedAllocator;

// SAFETY: every call that returns is the system allocator's.
unsafe impl GlobalAlloc for LimitedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION_BYTES {
            std::process::abort();
        }
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: it came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: LimitedAllocator = LimitedAllocator;

/// Returns a temporary path at which no file exists.
pub fn create_temporary_path(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let path = DIRECTORY.path().join(name);
    _ = fs::remove_file(&path);
    path
}

/// Opens `bytes` as an input file.
pub fn scan(name: &str, bytes: &[u8], request: &Request) -> Result<Scan> {
    let contents = MemoryFile::new(bytes);
    Scan::open(&contents, &Formats::default(), &contents.describe(name), request)
}

/// Up to 32 splits that cover `len` bytes, each of at least `size`.
pub fn splits(len: usize, size: usize) -> Vec<Split> {
    let size = size.max(len.div_ceil(32)).max(1);
    let split = |start: usize| Split {
        start: start as u64,
        end: len.min(start + size) as u64,
        exact: start == 0,
    };
    (0..len.max(1)).step_by(size).map(split).collect()
}

/// A record's offset and fields. The fields of a rejected record are `None`.
pub type ScannedRecord = (u64, Option<Vec<Option<Vec<u8>>>>);

/// Adds the records of a split to `actual`, in order.
pub fn read(scan: &mut Scan, split: Split, actual: &mut Vec<ScannedRecord>) -> Result {
    let mut batch = Batch::default();
    scan.select(split)?;
    while scan.read(&mut batch)? {
        let start = actual.len();
        for row in batch.rows() {
            let fields = row.fields().map(|field| field.get().map(Vec::from));
            actual.push((row.offset(), Some(fields.collect())));
        }
        actual.extend(batch.rejects().iter().map(|reject| (reject.offset, None)));
        actual[start..].sort();
    }
    Ok(())
}
