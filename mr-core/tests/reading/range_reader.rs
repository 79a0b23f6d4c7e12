//! Reading through a `RangeReader` that is not a local file.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use mr_core::format::{
    Formats, InputFile, InputOpener, MemoryFile, RangeReader, Request, Scan, Source, Split,
};
use mr_core::{Batch, Error, ErrorKind, Result, Shape};

use crate::driver::assert_contains;

/// A remote object that returns at most 7 bytes for each read.
#[derive(Clone)]
struct RemoteObject {
    contents: MemoryFile,
    /// Reads at or after this offset time out.
    timeout_offset: u64,
    prefetched: Arc<Mutex<Vec<Range<u64>>>>,
}

impl RemoteObject {
    fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self {
            contents: MemoryFile::new(bytes),
            timeout_offset: u64::MAX,
            prefetched: Arc::default(),
        }
    }

    fn read_lines(&self, name: &str, range: Range<u64>) -> Result<Vec<Vec<u8>>> {
        let (file, request) = (self.contents.describe(name), Request::new(Shape::Line));
        let mut scan = Scan::open(self, &Formats::default(), &file, &request)?;
        scan.select(Split { start: range.start, end: range.end.min(file.len), exact: false })?;
        let (mut batch, mut lines) = (Batch::default(), Vec::new());
        while scan.read(&mut batch)? {
            lines.extend(batch.rows().map(|row| row.raw().to_vec()));
        }
        Ok(lines)
    }
}

impl RangeReader for RemoteObject {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if offset >= self.timeout_offset {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "request timeout"));
        }
        let len = buffer.len().min(7);
        self.contents.read_at(&mut buffer[..len], offset)
    }

    fn prefetch(&self, range: Range<u64>) {
        self.prefetched.lock().unwrap().push(range);
    }
}

impl InputOpener for RemoteObject {
    fn open_input(&self, _: &InputFile) -> Result<Arc<dyn RangeReader>> {
        Ok(Arc::new(self.clone()))
    }
}

#[test]
fn a_split_is_prefetched_and_read_despite_short_reads() {
    let object = RemoteObject::new("first\nsecond\nthird\nfourth\n");
    assert_eq!(object.read_lines("log", 3..15).unwrap(), [&b"second"[..], b"third"]);
    // The hint includes the line end before the split, and the rest of its last record.
    assert_eq!(object.prefetched.lock().unwrap().pop(), Some(0..26));

    let source = Source::open(&object, &object.contents.describe("log")).unwrap();
    assert!(source.plain().is_none());
    assert_eq!(source.get_range_reader().unwrap().1, 26);
}

#[test]
fn a_timeout_is_transient_and_not_reported_as_corruption() {
    let text = "line\n".repeat(100).into_bytes();
    for (name, bytes) in [("log.zst", zstd::encode_all(&*text, 1).unwrap()), ("log", text)] {
        let object = RemoteObject { timeout_offset: 10, ..RemoteObject::new(bytes) };
        let error = object.read_lines(name, 0..u64::MAX).unwrap_err();
        assert_eq!(error.kind(), &ErrorKind::Passing);
        assert_contains(error, &format!("{name}: cannot read the file: request timeout"));
    }
}

#[test]
fn a_converted_io_error_keeps_its_class() {
    for (code, kind) in [(5, ErrorKind::Passing), (2, ErrorKind::Failed)] {
        let create_error = || io::Error::from_raw_os_error(code);
        assert_eq!(Error::from(create_error()).kind(), &kind);
        assert_eq!(Error::from(io::Error::other(create_error())).kind(), &kind);
        #[cfg(feature = "parquet")]
        assert_eq!(Error::from(parquet::errors::ParquetError::from(create_error())).kind(), &kind);
    }
}
