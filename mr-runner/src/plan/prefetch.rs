//! Fetches the next files and splits of an input from an object store while earlier ones are read.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use mr_core::format::{InputFile, InputFormat};

use super::FileSplit;
use super::input::Input;
use crate::storage::MAX_SMALL_OBJECT_LEN;
use crate::sys::threads::lock_ignoring_poison;

/// Maximum number of files or splits that have been requested and not read.
const MAX_PENDING_COUNT: usize = 256;
/// The bytes at each end of a file that detection and the footer of a Parquet file usually need.
const HEAD_LEN: u64 = 32 << 10;
const TEXT_TAIL_LEN: u64 = 8 << 10;
const BINARY_TAIL_LEN: u64 = 128 << 10;
/// The reader of a longer split requests the rest.
const MAX_SPLIT_PREFIX_LEN: u64 = 1 << 20;

/// A sliding window over a sequence of reads. It may be shared between threads.
pub struct Prefetcher<'a> {
    input: &'a Input,
    reads: Reads<'a>,
    /// The bytes that may be requested and not read. It is 0 for local files.
    max_len: u64,
    window: Mutex<Window>,
}

enum Reads<'a> {
    Files(Vec<usize>),
    Splits(&'a [FileSplit]),
}

#[derive(Default)]
struct Window {
    /// The index of the first read that has not been requested.
    next_index: usize,
    /// The length of each read that has been requested and has not started, and their sum.
    pending_lens: VecDeque<u64>,
    total_len: u64,
}

impl<'a> Prefetcher<'a> {
    /// Prefetches what opening the files with these indices reads.
    pub fn for_files(input: &'a Input, indices: impl Iterator<Item = usize>) -> Self {
        let prefetcher = Self::for_splits(input, &[]);
        let indices = indices.take_while(|_| prefetcher.max_len > 0).collect();
        Self { reads: Reads::Files(indices), ..prefetcher }
    }

    /// Prefetches the start of each of `splits`.
    pub fn for_splits(input: &'a Input, splits: &'a [FileSplit]) -> Self {
        let outer_files = [input.files.first(), input.files.last()].into_iter().flatten();
        let max_len = outer_files.map(|file| input.opener.get_prefetch_limit(file)).max();
        let (reads, window) = (Reads::Splits(splits), Mutex::default());
        Self { input, reads, max_len: max_len.unwrap_or(0), window }
    }

    /// Moves the window by one read. Call it before each.
    pub fn advance(&self) {
        if self.max_len == 0 {
            return;
        }
        let window = &mut *lock_ignoring_poison(&self.window);
        while window.total_len < self.max_len
            && window.pending_lens.len() < MAX_PENDING_COUNT
            && let Some((file, ranges)) = self.plan_read(window.next_index)
        {
            let len = ranges.iter().map(|it| it.end.min(file.len).saturating_sub(it.start)).sum();
            let len = if file.len <= MAX_SMALL_OBJECT_LEN { file.len } else { len };
            self.input.opener.prefetch_input(file, &ranges);
            window.pending_lens.push_back(len);
            (window.next_index, window.total_len) = (window.next_index + 1, window.total_len + len);
        }
        window.total_len -= window.pending_lens.pop_front().unwrap_or(0);
    }

    /// Returns the file of the read with this index, and the bytes that it needs first.
    fn plan_read(&self, index: usize) -> Option<(&InputFile, [Range<u64>; 2])> {
        let (file, split) = match &self.reads {
            Reads::Files(files) => (*files.get(index)?, None),
            Reads::Splits(splits) => splits.get(index).map(|it| (it.file, Some(it.split)))?,
        };
        let file = &self.input.files[file];
        let get_tail = |len| file.len.saturating_sub(len)..file.len;
        let range = match split.map(|split| split.get_text_range()) {
            _ if is_binary(self.input, file) => get_tail(BINARY_TAIL_LEN),
            Some(Range { start, end }) => start..end.min(start + MAX_SPLIT_PREFIX_LEN),
            None => get_tail(TEXT_TAIL_LEN),
        };
        Some((file, [0..HEAD_LEN, range]))
    }
}

fn is_binary(input: &Input, file: &InputFile) -> bool {
    let format = input.formats.find_declared(&file.name, &input.options).ok().flatten();
    !input.options.reads_whole_files() && !format.is_none_or(InputFormat::is_text)
}
