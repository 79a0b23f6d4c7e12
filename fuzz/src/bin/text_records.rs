//! At any split size, a record delimiter or a first-line predicate gives the records of a
//! sequential read.
#![no_main]

use mr_core::Shape;
use mr_core::format::{RecordStart, Request};
use mr_fuzz::{read, scan, splits};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [size, flags, rest @ ..] = bytes else { return };
    let Some((delimiter, text)) = rest.split_at_checked(usize::from(flags & 3)) else { return };
    let mut request = Request::new(Shape::Line);
    if delimiter.is_empty() {
        request.options.record_start = Some(RecordStart::new(">", |line| line.starts_with(b">")));
    } else {
        request.options.record_delimiter = Some(String::from_utf8_lossy(delimiter).into());
    }
    request.options.skip_lines = u64::from(flags >> 6);
    if flags & 4 != 0 {
        request.record_limit = 64;
    }
    let read_in_splits = |size: usize| {
        let (mut scan, mut records) = (scan("in.txt", text, &request).ok()?, Vec::new());
        for split in splits(text.len(), size) {
            read(&mut scan, split, &mut records).ok()?;
        }
        Some(records)
    };
    assert_eq!(read_in_splits(usize::from(*size)), read_in_splits(text.len()));
});
