//! Divides one input into map tasks: splits large files, and packs small files together.

use std::collections::HashMap;

use mr_core::Result;
use mr_core::format::{Cut, Dialect, Request, Split};

use super::alignment::align_splits;
use super::input::JobInput;
use super::prefetch::Prefetcher;
use super::resolution::MIN_FILES_PER_THREAD;
use super::{FileSplit, MIB, MapTaskSpec};
use crate::memory::pool::MemoryConsumer;
use crate::runtime::context::RunContext;
use crate::sys::signals;
use crate::sys::threads::map_in_parallel;

/// Maximum input bytes of a task. Larger tasks combine better, but are more expensive to retry.
const MAX_TASK_BYTES: u64 = 1024 * MIB;
/// Opening a file takes about as long as mapping this many bytes.
const FILE_OPEN_COST_BYTES: u64 = 4 << 10;

/// Plans the map tasks of one input of a job.
pub struct Splitter<'s> {
    index: usize,
    pub source: &'s JobInput,
    pub context: &'s RunContext,
    pub request: Request,
    /// The dialect of the first file.
    pub dialect: Option<Dialect>,
    /// The decompressed size, estimated from the compression ratio of the first file.
    pub decoded_bytes: u64,
    /// The number of tasks into which a large input is divided, or a divisor of it.
    pub parallelism: usize,
}

impl<'s> Splitter<'s> {
    pub fn new(index: usize, source: &'s JobInput, context: &'s RunContext) -> Result<Self> {
        let budget = context.pool.compute_driver_budget()?.to_exclusive();
        let request = source.request(budget.record_limit);
        let parallelism = context.get_parallelism();
        let mut splitter =
            Self { index, source, context, request, dialect: None, decoded_bytes: 0, parallelism };
        let files = &source.input.files;
        if let Some(first) = source.input.find_first_file() {
            let scan = source.input.open(first, &splitter.request)?;
            let expansion = scan.decoded_len() as f64 / files[first].len.max(1) as f64;
            splitter.dialect = Some(scan.dialect());
            splitter.decoded_bytes = (source.input.bytes() as f64 * expansion) as u64;
        }
        Ok(splitter)
    }

    /// Returns tasks of about equal size that read the whole input, in order.
    pub fn plan_full_scan(&self) -> Result<Vec<MapTaskSpec>> {
        // Which files are split depends on how the earlier ones can be. A first pass assumes that
        // all are alike, to predict the files that must be opened.
        let (mut first, mut other_files) = (None, Vec::new());
        drop(self.divide_files(|file| match first {
            Some((_, cut)) => {
                other_files.push(file);
                Ok(cut)
            }
            None => self.detect_cut(file).inspect(|&cut| first = Some((file, cut))),
        }));
        let mut cuts = self.detect_cuts(&other_files)?;
        cuts.extend(first);
        let (tasks, unaligned_files) = self.divide_files(|file| self.get_cut(&cuts, file))?;
        self.align_tasks(tasks, &unaligned_files)
    }

    /// Returns the tasks, and the files whose splits must be aligned.
    fn divide_files(
        &self,
        mut get_cut: impl FnMut(usize) -> Result<Cut>,
    ) -> Result<(Vec<MapTaskSpec>, Vec<usize>)> {
        let files = &self.source.input.files;
        let cost = self.source.input.bytes() + FILE_OPEN_COST_BYTES * files.len() as u64;
        let workers = self.parallelism as u64;
        let task_count = self.decoded_bytes.max(cost).div_ceil(MIB).clamp(1, workers);
        let task_count = task_count * cost.div_ceil(task_count * MAX_TASK_BYTES).max(1);
        let max_size = self.context.options().split_size.unwrap_or(u64::MAX).max(1);
        let target_size = cost.div_ceil(task_count).min(max_size);

        let (mut tasks, mut unaligned_files) = (Vec::<MapTaskSpec>::new(), Vec::new());
        // Bytes that the last task can take before it reaches `target_size`, and `max_size`.
        let (mut remaining_target, mut remaining_limit) = (0, 0);
        for (index, file) in files.iter().enumerate() {
            let is_small = file.len <= (target_size / 64).min(max_size);
            let fixed_size = self.get_fixed_split_size(index);
            let fits = fixed_size
                .map_or(is_small || file.len <= remaining_target, |size| file.len <= size);
            let cut = if fits { Cut::Whole } else { get_cut(index)? };
            if cut != Cut::Whole {
                // Fail before the splits are allocated. The step holds the actual reservation.
                let count = tasks.len() as u64 + file.len / fixed_size.unwrap_or(target_size);
                drop(self.context.pool.try_reserve(MemoryConsumer::MapTasks(count))?);
            }
            if cut == Cut::Scan {
                unaligned_files.push(index);
            }
            if let Some(size) = fixed_size.filter(|_| cut != Cut::Whole) {
                tasks.extend((0..file.len.div_ceil(size)).map(|split_index| {
                    let start = split_index * size;
                    self.create_task(vec![create_file_split(
                        index,
                        start,
                        size.min(file.len - start),
                        cut,
                    )])
                }));
                remaining_target = 0;
                continue;
            }
            let mut start = 0;
            loop {
                let remaining_bytes = file.len - start;
                let overflows = cut == Cut::Whole
                    && (remaining_bytes > remaining_limit
                        || remaining_bytes / 2 > remaining_target);
                if remaining_target == 0 || overflows {
                    tasks.push(self.create_task(Vec::new()));
                    (remaining_target, remaining_limit) = (target_size, max_size);
                }
                // A small remainder is added to this split instead of starting another.
                let takes_remainder = cut == Cut::Whole
                    || remaining_bytes
                        <= (remaining_target + target_size / 64).min(remaining_limit);
                let len = if takes_remainder { remaining_bytes } else { remaining_target };
                tasks
                    .last_mut()
                    .expect("the first split starts a task")
                    .splits
                    .push(create_file_split(index, start, len, cut));
                remaining_limit = remaining_limit.saturating_sub(len);
                remaining_target = remaining_target
                    .saturating_sub(len + FILE_OPEN_COST_BYTES * u64::from(start == 0))
                    .min(remaining_limit);
                start += len;
                if start == file.len {
                    break;
                }
            }
        }
        Ok((tasks, unaligned_files))
    }

    /// The size of a file's splits under [`Input::fixed_splits`](crate::Input::fixed_splits).
    fn get_fixed_split_size(&self, file: usize) -> Option<u64> {
        let input = &self.source.input;
        let default_size = input.fixed_split_size?;
        let default_size = if input.is_delimited(file) { u64::MAX } else { default_size };
        Some(self.context.options().split_size.unwrap_or(default_size).max(1))
    }

    /// Estimates the bytes that a reader needs besides its batch. For text, the first and the
    /// largest file stand for all. Any file of a binary format may have larger pages than those.
    pub fn estimate_reader_memory(&self) -> Result<usize> {
        let (input, request) = (&self.source.input, &self.request);
        let Some(first) = input.find_first_file() else { return Ok(0) };
        let largest = (0..input.files.len()).max_by_key(|&file| input.files[file].len);
        let memory = |file| input.open(file, request).map(|scan| scan.memory());
        let sampled = memory(first)?.max(largest.filter(|&it| it != first).map_or(Ok(0), memory)?);
        let resolution = input.resolve_files(request, 1)?;
        let needs_estimate = |&file: &usize| {
            let format = input.formats.get_by_name(resolution.get(file).format());
            file != first && Some(file) != largest && format.is_ok_and(|it| !it.is_text())
        };
        let has_uniform_readers = input.is_intermediate || input.options.reads_whole_files();
        let file_count = if has_uniform_readers { 0 } else { input.files.len() };
        let files: Vec<_> = (0..file_count).filter(needs_estimate).collect();
        let thread_count = input.thread_count.min(files.len() / MIN_FILES_PER_THREAD);
        let prefetcher = Prefetcher::for_files(input, files.iter().copied());
        // The task that reads a file reports its error, or retries after it.
        let estimates = map_in_parallel(thread_count, &files, |&file| {
            prefetcher.advance();
            signals::check().map(|()| memory(file).unwrap_or(0))
        })?;
        // Any file may declare a larger window than the sampled ones.
        Ok(estimates.into_iter().fold(sampled.max(resolution.get_max_decoder_memory()), usize::max))
    }

    /// Detects in parallel how `files` can be split. It omits those that fail to open within one
    /// thread's memory.
    pub fn detect_cuts(&self, files: &[usize]) -> Result<HashMap<usize, Cut>> {
        let budget = self.context.pool.compute_driver_budget()?;
        let (input, request) = (&self.source.input, self.source.request(budget.record_limit));
        let threads = budget.threads.min(files.len() / MIN_FILES_PER_THREAD);
        let prefetcher = Prefetcher::for_files(input, files.iter().copied());
        let cuts = map_in_parallel(threads, files, |&file| {
            prefetcher.advance();
            signals::check().map(|()| input.open(file, &request).ok().map(|it| (file, it.cut())))
        })?;
        Ok(cuts.into_iter().flatten().collect())
    }

    /// Returns the entry of `file` in `cuts`, or else opens the file.
    pub fn get_cut(&self, cuts: &HashMap<usize, Cut>, file: usize) -> Result<Cut> {
        cuts.get(&file).map_or_else(|| self.detect_cut(file), |&cut| Ok(cut))
    }

    fn detect_cut(&self, file: usize) -> Result<Cut> {
        Ok(self.source.input.open(file, &self.request)?.cut())
    }

    pub fn create_task(&self, splits: Vec<FileSplit>) -> MapTaskSpec {
        MapTaskSpec { source: self.index, splits }
    }

    /// Aligns the splits of `files`, in which speculation would often fail.
    pub fn align_tasks(
        &self,
        mut tasks: Vec<MapTaskSpec>,
        files: &[usize],
    ) -> Result<Vec<MapTaskSpec>> {
        for &file in files {
            align_splits(&mut tasks, (self.index, file), self.source, self.context)?;
        }
        Ok(tasks)
    }
}

pub fn create_file_split(file: usize, start: u64, len: u64, cut: Cut) -> FileSplit {
    let is_speculative = start > 0 && matches!(cut, Cut::Guess | Cut::Scan);
    FileSplit {
        file,
        split: Split { start, end: start + len, exact: false },
        is_speculative,
        sample_fraction: 1.0,
    }
}
