//! Reads one file for one job, whatever its format.

mod binding;
pub(crate) mod blocks;
pub(crate) mod declared;
pub(crate) mod directories;
pub(crate) mod projection;
pub(crate) mod resolution;
mod slots;

use std::collections::HashSet;

use self::binding::Binding;
use self::directories::{
    append_directory_columns, exclude_directory_columns, find_directory_value,
};
use self::resolution::{Resolution, Resolver};
use self::slots::FileSchema;
use super::file::InputFile;
use super::range_reader::InputOpener;
use super::reader::{Query, Reader, count_skipped};
use super::registry::Formats;
use super::request::{Dialect, MAX_RECORD_LEN, Request};
use super::source::{Decoder, Source};
use super::split::{Crossing, Cut, Split};
use super::{csv, jsonl};
use crate::row::batch::Cell;
use crate::schema::names;
use crate::{Batch, Column, Counters, Error, InputPosition, Result, Shape};

/// Measured bytes that each column takes in the lists and maps of a task.
const COLUMN_BYTES: usize = 2 << 10;

/// An open input file. It decompresses, transcodes, and applies `ReadOptions::nulls`,
/// directory columns and the filter. Its errors name the file.
pub struct Scan {
    file: InputFile,
    request: Request,
    format: String,
    /// Whether the reader reads all bytes of a split in order, as text formats do.
    is_sequential: bool,
    is_typed: bool,
    source: Source,
    reader: Box<dyn Reader>,
    /// The reader's columns, cached on first use.
    columns: Option<Vec<Column>>,
    /// Created on opening, unless that would require reading the whole file.
    binding: Option<Binding>,
    split: Split,
    is_reading: bool,
    /// The bytes of all splits selected so far.
    selected_bytes: u64,
    filtered_count: u64,
    /// The error from locating a record, which the next read returns.
    deferred_result: Result,
}

impl Scan {
    /// Resolves a file on its own and opens it.
    pub fn open(
        opener: &dyn InputOpener,
        formats: &Formats,
        file: &InputFile,
        request: &Request,
    ) -> Result<Self> {
        let column_names = request.list_required_columns();
        let resolution =
            Resolver::new(opener, formats, request, &column_names, None).resolve_file(file)?;
        Self::open_resolved(opener, formats, file, request, &resolution)
    }

    /// Opens a file as `resolution` says, without detection.
    pub fn open_resolved(
        opener: &dyn InputOpener,
        formats: &Formats,
        file: &InputFile,
        request: &Request,
        resolution: &Resolution,
    ) -> Result<Self> {
        Self::open_reader(opener, formats, file, request, resolution)
            .map_err(|error| error.in_file(&file.name))
    }

    fn open_reader(
        opener: &dyn InputOpener,
        formats: &Formats,
        file: &InputFile,
        request: &Request,
        resolution: &Resolution,
    ) -> Result<Self> {
        let mut source = Source::open_with_coding(opener, file, &resolution.coding)?;
        let format = formats.get_by_name(&resolution.format)?;
        let needed = &exclude_directory_columns(&request.list_required_columns(), file);
        let query =
            Query { options: &request.options, needed, record_limit: request.max_record_len() };
        let reader = match &resolution.layout {
            Some(layout) => csv::open_reader(&mut source, &query, layout),
            None if resolution.has_json_documents => jsonl::open_documents(&mut source, &query),
            None => format.open(&mut source, &query),
        }?;
        let mut scan = Self {
            file: file.clone(),
            request: request.clone(),
            format: format.name().to_owned(),
            is_sequential: format.is_text(),
            is_typed: format.is_typed(),
            source,
            reader,
            columns: None,
            binding: None,
            split: Split { start: 0, end: 0, exact: true },
            is_reading: false,
            selected_bytes: 0,
            filtered_count: 0,
            deferred_result: Ok(()),
        };
        if !scan.reader.is_keyed() {
            scan.bind()?;
        }
        Ok(scan)
    }

    fn get_file_columns(&mut self) -> Result<&[Column]> {
        let columns = self.columns.take().map_or_else(|| self.reader.columns(&mut self.source), Ok);
        let columns = self.columns.insert(columns?);
        columns.iter_mut().for_each(|column| column.has_untyped_text |= !self.is_typed);
        Ok(columns)
    }

    fn bind(&mut self) -> Result {
        if self.binding.is_none() {
            let (is_keyed, delimiter) = (self.reader.is_keyed(), self.reader.delimiter());
            let reads_all_columns =
                self.request.shape == Shape::Any && self.request.columns.is_none();
            let columns = if !is_keyed || reads_all_columns {
                self.get_file_columns()?.to_vec()
            } else {
                vec![]
            };
            let (is_typed, scalar_column) = (self.is_typed, self.reader.get_scalar_column());
            let schema =
                FileSchema { columns: &columns, is_keyed, is_typed, delimiter, scalar_column };
            let binding = Binding::new(&schema, &self.file, &self.request)?;
            self.reader.project(&binding.projection)?;
            self.binding = Some(binding);
        }
        Ok(())
    }

    /// Runs `action`, and names the file in its error.
    fn with_file_context<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        action(self).map_err(|error| error.in_file(&self.file.name))
    }

    /// Returns where the file can be split.
    pub fn cut(&self) -> Cut {
        if self.source.coding().is_plain() { self.reader.cut() } else { Cut::Whole }
    }

    /// Seeks to the start of a split. It may be called again for later ones. Under [`Cut::Whole`],
    /// the split that starts at 0 has all records.
    pub fn select(&mut self, split: Split) -> Result {
        self.split = split;
        self.selected_bytes += split.end.saturating_sub(split.start);
        let is_whole = self.cut() == Cut::Whole;
        self.is_reading = !is_whole || split.start == 0;
        let split = if is_whole { Split { start: 0, end: u64::MAX, exact: true } } else { split };
        if self.is_reading && self.is_sequential {
            self.source.prefetch(split.get_text_range());
        }
        self.with_file_context(|scan| {
            scan.bind()?;
            if scan.is_reading { scan.reader.select(&mut scan.source, split) } else { Ok(()) }
        })
    }

    /// Replaces the decoder of a compressed or transcoded file with `wrap(decoder)`.
    pub fn wrap_decoder(&mut self, wrap: fn(Decoder) -> std::io::Result<Decoder>) -> Result {
        self.with_file_context(|scan| scan.source.wrap_decoder(wrap))
    }

    /// Replaces the batch's records with the next ones, which may be none if they were all skipped.
    /// Returns `false` at the split's end. Fails if the file shrank or was replaced.
    pub fn read(&mut self, batch: &mut Batch) -> Result<bool> {
        let has_more = self.with_file_context(|scan| scan.read_unfiltered(batch))?;
        if let (true, Some(binding)) = (has_more, &self.binding) {
            binding.complete_rows(batch)?;
            binding.declared.convert_rows(batch);
            self.filtered_count += binding.filter_rows(batch) as u64;
        }
        Ok(has_more)
    }

    fn read_unfiltered(&mut self, batch: &mut Batch) -> Result<bool> {
        self.deferred_result.clone()?;
        let Some(binding) = &self.binding else { return Err(Error::new("no split is selected")) };
        batch.reset(&binding.layout);
        if self.is_reading && !self.reader.read(&mut self.source, batch)? {
            self.is_reading = false;
            self.source.check_unchanged()?;
        }
        if self.is_reading {
            binding.extract_paths(batch);
        }
        if batch.text().len() > 3 * MAX_RECORD_LEN {
            return Err(Error::new("a batch of records is larger than the limit of 3 GiB"));
        }
        Ok(self.is_reading)
    }

    /// The bytes of the file consumed so far, over all splits.
    pub fn progress(&self) -> u64 {
        let unread_len =
            self.split.end.saturating_sub(self.source.get_read_offset().max(self.split.start));
        self.selected_bytes - if self.is_reading { unread_len } else { 0 }
    }

    /// After a split is read: where it took its first record to start, and where the first record
    /// after it starts. All guesses were right if each split begins where the one before it ended.
    pub fn edges(&self) -> (u64, u64) {
        let guessed = self.reader.edges().filter(|_| self.cut() != Cut::Whole);
        guessed.unwrap_or((self.split.start, self.split.end))
    }

    /// Scans a split of CSV under both quote states, for [`exact_splits`](crate::format::split::exact_splits).
    pub fn crossing(&mut self, split: Split) -> Result<Crossing> {
        self.with_file_context(|scan| scan.reader.crossing(&mut scan.source, split))
    }

    /// Returns the line or row of the record at `offset`. It reads the file up to there, from
    /// the last call, so it is for reports only.
    pub fn locate(&mut self, offset: u64) -> InputPosition {
        self.reader.locate(&mut self.source, offset).unwrap_or_else(|error| {
            self.deferred_result = Err(error);
            InputPosition::from_offset(offset)
        })
    }

    /// Adds the counts of skipped records to `counters`. The totals are the same however the file is split.
    pub fn finish(&mut self, counters: &mut Counters) {
        self.reader.finish(counters);
        count_skipped(counters, "input.filtered_rows", self.filtered_count);
    }

    /// Estimates the memory for reading the file, in bytes, excluding the batch.
    pub fn memory(&self) -> usize {
        let requested_count =
            self.request.columns.as_ref().map_or(0, Vec::len) + self.request.numbers.len();
        let columns = self.columns.as_ref().map_or(0, Vec::len).max(requested_count);
        self.reader.memory() + self.source.estimate_memory() + columns * COLUMN_BYTES
    }

    /// Returns the file's format, delimiter and header flag.
    pub fn dialect(&self) -> Dialect {
        let (delimiter, header) = (self.reader.delimiter(), self.reader.has_header());
        Dialect { format: self.format.clone(), delimiter, header }
    }

    /// All of the file's columns, with those of its directories last; none for an empty file.
    /// JSON Lines is read to its end for this.
    pub fn columns(&mut self) -> Result<Vec<Column>> {
        let own = self.with_file_context(|scan| Ok(scan.get_file_columns()?.to_vec()))?;
        let mut all = if own.is_empty() { own } else { append_directory_columns(own, &self.file) };
        all.iter_mut().for_each(|column| self.request.options.schema.apply_to(column));
        Ok(all)
    }

    /// Whether [`columns`](Self::columns) reads the whole file, and
    /// [`list_keys`](Self::list_keys) can do so in splits.
    pub fn can_list_keys_in_splits(&self) -> bool {
        self.reader.is_keyed() && self.columns.is_none() && self.cut() == Cut::Anywhere
    }

    /// Returns the keys of the JSON records in `split`, in order of first appearance.
    pub fn list_keys(&mut self, split: Split) -> Result<Vec<Column>> {
        self.with_file_context(|scan| scan.reader.list_keys(&mut scan.source, split))
    }

    /// Sets the file's own columns to the `keys` of all its splits, which may repeat.
    pub fn set_keys(&mut self, keys: impl IntoIterator<Item = Column>) -> Result {
        let mut known = HashSet::new();
        let keys: Vec<_> = keys.into_iter().filter(|key| known.insert(key.name.clone())).collect();
        self.with_file_context(|_| jsonl::check_key_count(keys.len()))?;
        self.columns = Some(keys);
        Ok(())
    }

    /// A cheap estimate of the size after decompression.
    pub fn decoded_len(&self) -> u64 {
        self.source.decoded_len()
    }
}

/// Fails if the job names a column that no file of an input has. A column that a JSON record
/// lacks is NULL, as is one that a file lacks under `union_by_name`, so no single file can detect a
/// misspelt name. This reads until it has seen every name, which is mostly in the first records.
/// `open_file` opens the file with the given index.
pub fn check_columns(
    files: &[InputFile],
    request: &Request,
    open_file: impl Fn(usize, &Request) -> Result<Scan>,
) -> Result {
    let mut missing = request.list_required_columns();
    let mut request =
        Request { numbers: Vec::new(), required_columns: Vec::new(), ..request.clone() };
    let (mut batch, mut first_with_columns) = (Batch::default(), None);
    for (index, file) in files.iter().enumerate() {
        missing.retain(|name| find_directory_value(file, name).is_none());
        if missing.is_empty() || request.shape == Shape::Line {
            return Ok(());
        }
        (request.shape, request.columns) = (Shape::Any, Some(missing.clone()));
        // A string that cannot be unescaped would hide its record's keys.
        request.verbatim_columns.clone_from(&missing);
        let mut scan = open_file(index, &request)?;
        let mut is_present = vec![false; missing.len()];
        // The slots for which only the records show whether the file has them.
        let mut pending_slots: Vec<_> = (0..missing.len()).collect();
        let mut has_columns = false;
        if let Some(Binding { projection, .. }) = &scan.binding {
            has_columns = scan.columns.as_ref().is_some_and(|columns| !columns.is_empty());
            let is_json_path = |slot: usize| {
                projection.paths[slot].as_ref().is_some_and(|it| it.json_path.is_some())
            };
            for (slot, is_present) in is_present.iter_mut().enumerate() {
                *is_present = projection.columns[slot].is_some() && !is_json_path(slot);
            }
            pending_slots.retain(|&slot| is_json_path(slot));
        }
        if !pending_slots.is_empty() {
            scan.select(Split { start: 0, end: file.len, exact: true })?;
            while !pending_slots.is_empty()
                && scan.with_file_context(|scan| scan.read_unfiltered(&mut batch))?
            {
                has_columns |= !batch.is_empty();
                pending_slots.retain(|&slot| {
                    let mut cells = batch.cells.iter().skip(slot).step_by(batch.layout.stride);
                    is_present[slot] = cells.any(|cell| *cell != Cell::MISSING);
                    !is_present[slot]
                });
            }
        }
        let mut is_present = is_present.into_iter();
        missing.retain(|_| is_present.next() == Some(false));
        first_with_columns = first_with_columns.or(has_columns.then_some(scan));
    }
    let (Some(name), Some(mut scan)) = (missing.first(), first_with_columns) else { return Ok(()) };
    let message = names::describe_missing_path(name, &scan.columns()?)
        + request.options.filter.suggest_quotes(name);
    Err(Error::new(message).in_file(&scan.file.name))
}
