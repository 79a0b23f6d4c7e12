//! Reads a spill in few, large ranges, for storage on which each read is a network request.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use mr_core::format::RangeReader;

use crate::storage::Storage;
use crate::sys::threads::lock_ignoring_poison;

/// A range of a file, in memory.
#[derive(Default)]
pub struct Window {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Window {
    fn get_range(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        (&self.bytes[(offset - self.start) as usize..]).read(buffer)
    }
}

/// Buffers the sequential reads of one or more cursors over a range of a file. It holds no file
/// descriptor between fetches.
pub struct PrefetchingReader {
    storage: Arc<dyn Storage>,
    path: PathBuf,
    /// The index entries of the segments in the range.
    index: Window,
    /// The end of the range.
    end: u64,
    window_bytes: usize,
    /// One for each cursor, from the least to the most recently used.
    windows: Mutex<Vec<Window>>,
}

impl PrefetchingReader {
    /// Divides `buffer_bytes` among `cursor_count` cursors, which read up to the offset `end`.
    pub fn new(
        storage: Arc<dyn Storage>,
        path: PathBuf,
        index: Window,
        end: u64,
        (buffer_bytes, cursor_count): (usize, usize),
    ) -> Self {
        let windows = Mutex::new((0..cursor_count).map(|_| Window::default()).collect());
        Self { storage, path, index, end, window_bytes: buffer_bytes / cursor_count, windows }
    }
}

impl RangeReader for PrefetchingReader {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if self.index.get_range().contains(&offset) {
            return self.index.read_at(buffer, offset);
        }
        let mut windows = lock_ignoring_poison(&self.windows);
        let hit = windows.iter().position(|window| window.get_range().contains(&offset));
        let fetch_len = self.end.saturating_sub(offset).min(self.window_bytes as u64) as usize;
        if hit.is_none() && fetch_len < buffer.len() {
            return self.storage.read_range(&self.path, buffer, offset).map(|()| buffer.len());
        }
        // A cursor that has reached the end of its window reuses it.
        let exhausted = || windows.iter().position(|window| window.get_range().end == offset);
        let window_index = hit.or_else(exhausted).unwrap_or(0);
        windows[window_index..].rotate_left(1);
        let window = windows.last_mut().expect("there is at least one cursor");
        if hit.is_none() {
            let mut bytes = std::mem::take(&mut window.bytes);
            bytes.reserve_exact(fetch_len.saturating_sub(bytes.len()));
            bytes.resize(fetch_len, 0);
            self.storage.read_range(&self.path, &mut bytes, offset)?;
            *window = Window { start: offset, bytes };
        }
        window.read_at(buffer, offset)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;

    use super::*;
    use crate::storage::fault_injection::FaultyStorage;

    #[test]
    fn interleaved_cursors_read_their_bytes_with_one_request_for_each_window() {
        const SEGMENT_LEN: usize = 1000;
        let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), (0..=250).cycle());
        let bytes: Vec<u8> = bytes.take(3 * SEGMENT_LEN).collect();
        std::fs::write(&file, &bytes).unwrap();
        for (window_bytes, expected_read_count) in [(0, 300), (7, 300), (125, 24), (250, 12)] {
            let storage = FaultyStorage::new(0..0, io::ErrorKind::Other);
            let (path, end) = (file.path().to_owned(), bytes.len() as u64);
            let (shared, buffers) = (Arc::new(storage.clone()), (3 * window_bytes, 3));
            let reader = PrefetchingReader::new(shared, path, Window::default(), end, buffers);
            for position in (0..SEGMENT_LEN).step_by(10) {
                for offset in [2, 0, 1].map(|cursor| cursor * SEGMENT_LEN + position) {
                    let mut block = [0; 10];
                    reader.read_exact_at(&mut block, offset as u64).unwrap();
                    assert_eq!(block, bytes[offset..][..10]);
                }
            }
            assert_eq!(storage.read_count.load(Ordering::Relaxed), expected_read_count);
        }
    }
}
