//! [`Input`]: the files that a mapper reads, and their reading options.

use std::path::Path;
use std::sync::Arc;

use mr_core::format::{
    Formats, InputFile, InputFormat, InputOpener, ReadOptions, Records, Request, Resolution, Scan,
    Split,
};
use mr_core::{Batch, Error, ErrorKind, InputPosition, Record, Result, Row, Schema, Shape};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::input_guard::{InputGuard, ReadIntent};
use super::prefetch::Prefetcher;
use super::record_type::RecordType;
use super::resolution::{AddedFormat, ResolutionCache};
use super::sorted_runs::SortedRuns;
use crate::memory::budget::MAX_RECORD_BYTES;
use crate::sys::signals;

/// What a job does with the bad records of an input.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum BadRecordPolicy {
    /// Logs and counts them up to `Options::max_bad_records`, and fails on the next.
    Report,
    /// Skips them and adds to no `input.*` counter, because another pass over the input does that.
    Ignore,
}

/// The step whose result an [`Input`] is.
pub(crate) struct Producer {
    pub job_name: String,
    /// Empty for the main output.
    pub output_name: String,
    /// The Rust type of the rows, if it determined the columns.
    pub row_type: Option<Box<str>>,
    /// For the main output, the name and rows of each named output.
    pub named_outputs: Vec<(String, Input)>,
    /// The job's last shuffle, if it was kept.
    pub sorted_runs: Option<SortedRuns>,
}

/// A list of files with their reading options. [`Run::input`](crate::Run::input) creates one from
/// paths, and [`Job::keep`](crate::Job::keep) from a job's result. It is cheap to clone.
#[derive(Clone)]
pub struct Input {
    pub(crate) opener: Arc<dyn InputOpener>,
    pub(crate) files: Arc<Vec<InputFile>>,
    /// Files that the filter excluded by their partition, for `check_columns`. A listing keeps one
    /// for each partition. `None` in a worker process, which does not list files.
    pub(crate) pruned_files: Option<Arc<Vec<InputFile>>>,
    pub(crate) options: ReadOptions,
    pub(crate) columns: Option<Vec<String>>,
    numbers: Vec<String>,
    required_columns: Vec<String>,
    verbatim_columns: Vec<String>,
    /// See [`Input::payload_columns`].
    pub(crate) payload_column_count: usize,
    pub(crate) sample: Option<u64>,
    pub(crate) bad_record_policy: BadRecordPolicy,
    /// See [`Input::fixed_splits`].
    pub(crate) fixed_split_size: Option<u64>,
    /// The required shape of the rows, if they are mapped as [`Row`]s and deserialized later.
    pub(crate) shape: Option<Shape>,
    /// Whether the files are the result of an earlier step, in the internal format.
    pub(crate) is_intermediate: bool,
    /// The step that kept the files.
    pub(crate) producer: Option<Arc<Producer>>,
    /// The type as which a job reads the rows.
    pub(super) record_type: Option<RecordType>,
    /// The run's record of the versions of its input files.
    pub(crate) guard: Arc<InputGuard>,
    /// Shared by the clones of a listed input, which shows a step whether one of them outlives it.
    pub(crate) read_intent: Option<Arc<ReadIntent>>,
    /// The record limit of reads on the driver's thread, in bytes.
    pub(crate) record_limit: usize,
    /// The number of threads that may resolve the files.
    pub(crate) thread_count: usize,
    pub(super) formats: Formats,
    pub(super) added_formats: Vec<AddedFormat>,
    /// Shared by all clones, so that every job reads the files in the same way.
    pub(super) resolutions: Arc<ResolutionCache>,
}

impl Input {
    pub(crate) fn new(
        opener: Arc<dyn InputOpener>,
        files: Vec<InputFile>,
        options: ReadOptions,
    ) -> Self {
        let files = Arc::new(files);
        Self {
            opener,
            files,
            pruned_files: Some(Arc::default()),
            options,
            columns: None,
            numbers: Vec::new(),
            required_columns: Vec::new(),
            verbatim_columns: Vec::new(),
            payload_column_count: 0,
            sample: None,
            bad_record_policy: BadRecordPolicy::Report,
            fixed_split_size: None,
            shape: None,
            is_intermediate: false,
            producer: None,
            record_type: None,
            guard: Arc::default(),
            read_intent: None,
            record_limit: MAX_RECORD_BYTES,
            thread_count: 1,
            formats: Formats::default(),
            added_formats: Vec::new(),
            resolutions: Arc::default(),
        }
    }

    /// Selects the columns of each [`Row`], in order. A struct selects columns by its field names.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Returns the names given to [`columns`](Self::columns), if it was called.
    pub fn selected_columns(&self) -> Option<&[String]> {
        self.columns.as_deref()
    }

    /// Selects columns for [`Row::number`], in addition to any [`columns`](Self::columns).
    pub fn numbers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns.get_or_insert_default();
        self.numbers = names.into_iter().map(Into::into).collect();
        self
    }

    /// Requires these columns without selecting them. They identify the header of a CSV file, and
    /// a file that lacks one is an error, as for a column in [`columns`](Self::columns).
    pub fn require_columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.required_columns.extend(names.into_iter().map(Into::into));
        self
    }

    /// Declares that the job only copies these selected columns to JSON Lines output. The strings
    /// of JSON files are then not unescaped: they may be fields of [`Kind::Json`](crate::Kind::Json),
    /// with their quotes.
    pub fn verbatim_columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.verbatim_columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// Declares that the mapper's keys do not depend on the first `count` selected columns. The
    /// sample of a total order then need not decode them, and may read them as NULL.
    pub fn payload_columns(mut self, count: usize) -> Self {
        self.payload_column_count = count;
        self
    }

    /// Declares the types of some columns, in place of `ReadOptions::schema`.
    pub fn schema(self, schema: Schema) -> Self {
        self.configure(|options| options.schema = schema)
    }

    /// Changes the reading options, which start as those of the command line. Files that
    /// `ReadOptions::filter` excluded by their partition directories remain excluded;
    /// [`Run::side_input`](crate::Run::side_input) lists all files.
    pub fn configure(mut self, change: impl FnOnce(&mut ReadOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Adds a format, for files with its extensions or magic bytes, or for `ReadOptions::format`
    /// with its name. If no file has one of its extensions, a format without magic bytes reads the
    /// files that no other format identifies. A job that takes lines fails if it reads no file with
    /// it.
    pub fn add_format(mut self, format: impl InputFormat) -> Self {
        self.added_formats.push(AddedFormat::new(&format));
        self.formats.add(format);
        self.resolutions = Arc::default();
        self
    }

    /// Reads only about `bytes`, in blocks spread over all files, and skips bad records. A file
    /// that is not seekable is read in full, and the same fraction of its records is mapped.
    pub fn sample(mut self, bytes: u64) -> Self {
        self.sample = Some(bytes);
        self.ignore_bad_records().without_read_intent()
    }

    /// Splits files every `split_size` bytes, whatever the number of workers, and never splits a
    /// CSV or TSV file. For a mapper whose output depends on where its input starts.
    /// `Options::split_size` overrides `split_size`, and splits CSV and TSV files too.
    pub fn fixed_splits(mut self, split_size: u64) -> Self {
        self.fixed_split_size = Some(split_size);
        self
    }

    /// Returns the position of a [`Row`] for [`Error::at`], from its [`path`](Row::path) and
    /// [`offset`](Row::offset). It reads the file up to `offset`.
    pub fn locate_row(&self, path: &Path, offset: u64) -> InputPosition {
        let file = self.files.iter().position(|file| file.name == path);
        let position = match file.map(|file| self.open_as_rows(file, self.record_limit)) {
            Some(Ok(mut scan)) => scan.locate(offset),
            _ => InputPosition::from_offset(offset),
        };
        position.with_file(path)
    }

    /// Whether there is any file. An empty directory has none.
    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// The total size of the files in bytes, before decompression.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.len).sum()
    }

    /// Whether `ReadOptions::format`, the reading options or a file's extension say that this is a
    /// table, and not plain lines.
    pub fn is_table(&self) -> bool {
        let ReadOptions { delimiter, no_header, filter, .. } = &self.options;
        delimiter.is_some()
            || *no_header
            || !self.options.schema.columns().is_empty()
            || !filter.conditions().is_empty()
            || self.list_formats(false).any(InputFormat::is_table)
    }

    /// Whether the format of some file distinguishes numbers from text, as JSON and Parquet do.
    pub fn has_types(&self) -> bool {
        self.list_formats(true).any(InputFormat::is_typed)
    }

    /// Reads all records into memory, on this thread: for one step's small result that
    /// configures the next.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let mut records = Vec::new();
        let push_record = |row: Row| T::from_row(row).map(|it| records.push(it));
        let read_rows = || self.for_each_row(T::shape(), self.record_limit, push_record);
        self.guard.guard_read(self, read_rows).map_err(|error| {
            let record_type = RecordType::new::<T>(|row| T::check_row(row));
            self.clone().with_record_type(Some(record_type)).add_producer_context(error)
        })?;
        Ok(records)
    }

    /// Passes rows to `visit` in order, on this thread, while it returns true: for a check of the
    /// first rows before a job starts. Bad records are skipped, as that job reports them.
    pub fn visit_rows(&self, mut visit: impl FnMut(Row) -> bool) -> Result {
        let mut batch = Batch::default();
        for (index, file) in self.files.iter().enumerate() {
            let mut scan = self.open_as_rows(index, self.record_limit)?;
            scan.select(Split { start: 0, end: file.len, exact: false })?;
            while scan.read(&mut batch)? {
                signals::check()?;
                if !batch.rows().all(&mut visit) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Calls `visit` with every row, on this thread. A bad record is an error.
    pub(crate) fn for_each_row(
        &self,
        shape: Shape,
        record_limit: usize,
        mut visit: impl FnMut(Row) -> Result,
    ) -> Result {
        let (request, mut batch) = (self.request(shape, record_limit), Batch::default());
        if self.options.union_by_name {
            self.check_columns(&request)?;
        }
        let prefetcher = Prefetcher::for_files(self, 0..self.files.len());
        for (index, file) in self.files.iter().enumerate() {
            prefetcher.advance();
            let mut scan = self.open(index, &request)?;
            scan.select(Split { start: 0, end: file.len, exact: false })?;
            while scan.read(&mut batch)? {
                signals::check()?;
                let mut add_position =
                    |offset, error: Error| error.at(scan.locate(offset).with_file(&file.name));
                if let Some(reject) = batch.rejects().first() {
                    return Err(add_position(
                        reject.offset,
                        reject.reason.clone().with_kind(ErrorKind::Failed),
                    ));
                }
                for row in batch.rows() {
                    visit(row).map_err(|error| add_position(row.offset(), error))?;
                }
            }
        }
        Ok(())
    }

    /// Marks the files as the result of an earlier step.
    pub(crate) fn set_intermediate(&mut self) {
        self.is_intermediate = true;
        self.formats.add(Records::INTERMEDIATE);
    }

    pub(crate) fn with_shape(self, shape: Shape) -> Self {
        Self { shape: Some(shape), ..self }
    }

    /// Declares that a later step may read the files, until the result is dropped.
    pub(crate) fn declare_read(&self) -> Arc<ReadIntent> {
        self.guard.declare_read(&self.files)
    }

    /// Returns an input whose existence does not make a step checksum the files.
    pub(crate) fn without_read_intent(self) -> Self {
        Self { read_intent: None, ..self }
    }

    /// Marks an additional pass over the input. See [`BadRecordPolicy::Ignore`].
    pub(crate) fn ignore_bad_records(self) -> Self {
        Self { bad_record_policy: BadRecordPolicy::Ignore, ..self }
    }

    /// Estimates the decompressed size in bytes, from evenly spaced files.
    pub(crate) fn estimate_decoded_bytes(&self) -> Result<u64> {
        const MAX_OPENED_FILES: usize = 64;
        let request = self.request(self.shape.unwrap_or(Shape::Any), self.record_limit);
        let (mut stored, mut decoded) = (0, 0);
        let step = self.files.len().div_ceil(MAX_OPENED_FILES).max(1);
        let files = (0..self.files.len()).step_by(step);
        let prefetcher = Prefetcher::for_files(self, files.clone());
        for file in files {
            prefetcher.advance();
            stored += self.files[file].len;
            decoded += self.open(file, &request)?.decoded_len();
        }
        let expansion = if stored == 0 { 1.0 } else { decoded as f64 / stored as f64 };
        Ok((self.bytes() as f64 * expansion) as u64)
    }

    pub(crate) fn request(&self, shape: Shape, record_limit: usize) -> Request {
        Request {
            options: self.options.clone(),
            columns: self.columns.clone(),
            numbers: self.numbers.clone(),
            required_columns: self.required_columns.clone(),
            verbatim_columns: self.verbatim_columns.clone(),
            record_limit,
            ..Request::new(shape)
        }
    }

    /// Opens a file with the resolution that all clones of this input share.
    pub(crate) fn open(&self, file: usize, request: &Request) -> Result<Scan> {
        self.open_resolved(file, request, self.resolve_files(request, self.thread_count)?.get(file))
    }

    pub(crate) fn open_resolved(
        &self,
        file: usize,
        request: &Request,
        resolution: &Resolution,
    ) -> Result<Scan> {
        Scan::open_resolved(&*self.opener, &self.formats, &self.files[file], request, resolution)
    }

    /// Returns the index of the first non-empty file, or else of the first file.
    pub(crate) fn find_first_file(&self) -> Option<usize> {
        self.files.iter().position(|file| file.len > 0).or(self.files.first().map(|_| 0))
    }

    /// Whether `ReadOptions::format`, the extension or an earlier job's manifest says that a file
    /// is CSV or TSV.
    pub(crate) fn is_delimited(&self, file: usize) -> bool {
        let file = &self.files[file];
        self.formats
            .find_declared(&file.name, &self.options)
            .is_ok_and(|it| it.is_some_and(|format| format.default_delimiter().is_some()))
            || file.dialect.as_ref().is_some_and(|it| it.header && it.delimiter.is_some())
    }

    /// Whether the files whose format is known without resolving them are all JSON.
    pub(crate) fn may_be_json(&self) -> bool {
        let mut formats = self.list_formats(true).peekable();
        self.added_formats.is_empty()
            && formats.peek().is_some()
            && formats.all(|it| it.name() == "jsonl")
    }

    /// With `detects_json`, JSON text under an unknown extension counts as `jsonl`.
    fn list_formats(&self, detects_json: bool) -> impl Iterator<Item = &dyn InputFormat> {
        let first = self.find_first_file();
        let default_format = self.find_default_format();
        self.files.iter().enumerate().filter_map(move |(index, file)| {
            let name = match self.formats.name_of(&file.name, &self.options).ok()? {
                // Hive writes Parquet without an extension. Only the first file's content is
                // checked.
                None if Some(index) != first => None,
                None if detects_json => {
                    self.formats.detect_name(&*self.opener, file, &self.options).ok()?
                }
                None => self.formats.name_by_content(&*self.opener, file).ok()?,
                declared => declared,
            };
            self.formats.get_by_name(name.or(default_format)?).ok()
        })
    }

    /// Opens `file` for reading [`Row`]s, whatever the mapper's input type.
    pub(crate) fn open_as_rows(&self, file: usize, record_limit: usize) -> Result<Scan> {
        if let Some(shape) = self.shape {
            self.register_columns(&self.request(shape, record_limit));
        }
        self.open(file, &self.request(Row::shape(), record_limit))
    }
}

/// An input of a job, with the shape of its mapper's input type.
pub(crate) struct JobInput {
    pub input: Input,
    pub shape: Shape,
}

impl JobInput {
    pub fn request(&self, record_limit: usize) -> Request {
        self.input.request(self.shape, record_limit)
    }
}
