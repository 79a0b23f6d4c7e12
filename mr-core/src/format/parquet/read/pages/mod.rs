//! Supplies the pages of a column chunk to the decoders of the `parquet` crate.

pub(super) mod decompression;
pub(super) mod stream;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_schema::TimeUnit;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::page_index::offset_index::PageLocation;
use parquet::schema::types::ColumnDescriptor;

use self::stream::{DictionaryStream, PageStream, is_oversized};
use super::chunk::{PageCursor, PageHeader, ValueEncoding, get_page_buffer};
use super::memory::MemoryPlan;
use super::page_contents::{BatchSizeEstimator, PageContents};
use super::schema::embedded::Int128;
use super::{create_corruption_error, int96};
use crate::{Error, Result};

/// The state that the page readers of one row group share with their consumer.
pub(super) struct SharedState {
    pub memory: Arc<MemoryPlan>,
    /// A page reader fails instead of raising [`PageStatus::batch_bytes`] above this.
    pub max_batch_bytes: u64,
    pub status: Mutex<PageStatus>,
}

#[derive(Default)]
pub(super) struct PageStatus {
    /// The estimated size of a batch, by the current page of each leaf column.
    pub batch_bytes: u64,
    /// The index in the row group of the first row of the latest data page of any leaf.
    pub page_start_row: u64,
    /// A page reader's error, and the index in the row group of the first row that it affects.
    /// The crate would reduce the error to its message.
    pub failure: Option<(Error, u64)>,
}

impl SharedState {
    pub fn lock_status(&self) -> MutexGuard<'_, PageStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct ChunkPageReader {
    pub cursor: PageCursor,
    pub shared: Arc<SharedState>,
    pub estimator: BatchSizeEstimator,
    /// The offset index, or nothing.
    pub locations: Vec<PageLocation>,
    pub int96_unit: Option<TimeUnit>,
    pub int128: Option<Int128>,
    /// The chunk's dictionary, if it is too large for memory. The decoder does not receive it.
    pub dictionary: Option<DictionaryStream>,
    /// The number of rows in the row group.
    pub row_count: u64,
    pub progress: PageProgress,
}

#[derive(Default)]
pub(super) struct PageProgress {
    /// The index in the row group of the first row that starts in the next page.
    next_row: u64,
    /// A dictionary that was skipped, until a data page needs it.
    deferred_dictionary: Option<PageHeader>,
    /// That dictionary, from when it is read until the decoder takes it.
    pending_dictionary: Option<Page>,
    /// The page before the cursor, while pieces of it remain.
    stream: Option<PageStream>,
    /// The end of the rows of that page or the latest one, if the offset index lists it.
    indexed_end_row: Option<u64>,
    /// This chunk's part of [`PageStatus::batch_bytes`].
    batch_bytes: u64,
}

impl ChunkPageReader {
    /// Runs `action`, and stores its error in the shared state.
    fn with_failure_stored<T>(
        &mut self,
        action: impl FnOnce(&mut Self) -> Result<T>,
    ) -> ParquetResult<T> {
        action(self).map_err(|error| {
            self.shared.lock_status().failure = Some((error, self.progress.next_row));
            ParquetError::General("cannot read a page".into())
        })
    }

    /// Returns the rows of the next page and the offset after it, if the offset index lists it.
    fn find_location(&self) -> Option<(Range<u64>, u64)> {
        let offset = self.cursor.offset as i64;
        let index = self.locations.binary_search_by_key(&offset, |page| page.offset).ok()?;
        let next = self.locations.get(index + 1);
        let (end_row, end) = next.map_or((self.row_count, self.cursor.chunk.range.end), |page| {
            (page.first_row_index as u64, page.offset as u64)
        });
        Some((self.locations[index].first_row_index as u64..end_row, end))
    }

    fn is_repeated(&self) -> bool {
        self.cursor.chunk.descriptor.max_rep_level() > 0
    }

    fn get_row_count(&self, header: &PageHeader) -> Option<u64> {
        if self.is_repeated() { header.row_count } else { Some(header.value_count) }
    }

    /// Reads a page. For a data page, also returns the number of rows that start in it, if known.
    fn read_page(&mut self, header: &PageHeader) -> Result<(Page, Option<u64>)> {
        self.shared.memory.check_page_len(header.decompressed_len)?;
        let page = self.cursor.read_page(header)?;
        self.inspect_page(page)
    }

    /// Like [`read_page`](Self::read_page), for the next piece of `stream`.
    fn read_piece(&mut self, mut stream: PageStream) -> Result<(Page, Option<u64>)> {
        let max_len = self.shared.memory.get_max_page_len();
        let page = stream.read_piece(self.dictionary.as_mut(), max_len)?;
        self.progress.stream = Some(stream).filter(|stream| !stream.is_finished());
        self.inspect_page(page)
    }

    fn inspect_page(&mut self, mut page: Page) -> Result<(Page, Option<u64>)> {
        let descriptor = &self.cursor.chunk.descriptor;
        if let Some(int128) = self.int128 {
            convert_int128_page(&mut page, descriptor, int128)?;
        }
        let contents = PageContents::new(&page, descriptor);
        if let Some(unit) = self.int96_unit {
            int96::check_page(&contents, unit)?;
        }
        if !page.is_data_page() {
            self.estimator.set_dictionary(&contents, descriptor);
            return Ok((page, None));
        }
        if contents.is_dictionary_encoded
            && let Some(dictionary) = self.progress.deferred_dictionary.take()
        {
            // The estimate needs the dictionary, and so will the decoder.
            self.progress.pending_dictionary = Some(self.read_page(&dictionary)?.0);
        }
        let (row_count, bytes) =
            self.estimator.measure(&contents, &self.cursor.chunk.descriptor)?;
        let bytes = bytes.min(u32::MAX.into());
        let mut status = self.shared.lock_status();
        status.batch_bytes = status.batch_bytes - self.progress.batch_bytes + bytes;
        (self.progress.batch_bytes, status.page_start_row) = (bytes, self.progress.next_row);
        if status.batch_bytes > self.shared.max_batch_bytes {
            return Err(Error::new("the batch exceeds its size limit"));
        }
        Ok((page, row_count))
    }

    fn read_next_page(&mut self) -> Result<Option<Page>> {
        let (page, row_count) = match self.progress.stream.take() {
            Some(stream) => self.read_piece(stream)?,
            None => match self.cursor.peek_header()? {
                Some(header) => self.start_page(&header)?,
                None => return Ok(None),
            },
        };
        if let Some(row_count) = row_count {
            let PageProgress { next_row, stream, indexed_end_row, .. } = &mut self.progress;
            let end_row = *next_row + row_count;
            let is_misplaced = stream.is_none() && indexed_end_row.is_some_and(|it| it != end_row);
            if end_row > self.row_count || is_misplaced {
                let detail = format_args!("its row count {row_count} contradicts the metadata");
                return Err(create_corruption_error("page", detail));
            }
            *next_row = end_row;
        }
        Ok(Some(page))
    }

    /// Reads the page at the cursor, or its first piece, and advances the cursor.
    fn start_page(&mut self, header: &PageHeader) -> Result<(Page, Option<u64>)> {
        self.progress.indexed_end_row = self.find_location().map(|(rows, _)| rows.end);
        self.cursor.advance(header);
        let allowance = self.shared.memory.get_page_allowance();
        let is_streamed = match header.encoding {
            ValueEncoding::Dictionary => self.dictionary.is_some(),
            _ => !header.is_dictionary && is_oversized(&self.cursor.chunk, header, allowance),
        };
        match is_streamed {
            true => self.read_piece(PageStream::open(&self.cursor, header, allowance)?),
            false => self.read_page(header),
        }
    }
}

fn convert_int128_page(page: &mut Page, descriptor: &ColumnDescriptor, int128: Int128) -> Result {
    let contents = PageContents::new(page, descriptor);
    if contents.is_dictionary_encoded {
        return Ok(());
    }
    if page.is_data_page() && page.encoding() != Encoding::PLAIN {
        let encoding = page.encoding();
        return Err(Error::new(format_args!(
            "unsupported encoding {encoding} of 128-bit integers"
        )));
    }
    let (mut bytes, start) = (page.buffer().to_vec(), page.buffer().len() - contents.values.len());
    int128.convert_values(&mut bytes[start..])?;
    *get_page_buffer(page) = bytes.into();
    Ok(())
}

impl PageReader for ChunkPageReader {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        self.with_failure_stored(Self::read_next_page)
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        let describe = |row_count: Option<u64>, is_dict| PageMetadata {
            num_rows: row_count.map(|count| count as usize),
            num_levels: None,
            is_dict,
        };
        // The crate reads a page without a row count instead of skipping it.
        if self.progress.stream.is_some() {
            return Ok(Some(describe(None, false)));
        }
        if let Some((rows, _)) = self.find_location() {
            return Ok(Some(describe(Some(rows.end - rows.start), false)));
        }
        let header = self.with_failure_stored(|reader| reader.cursor.peek_header())?;
        Ok(header.map(|header| describe(self.get_row_count(&header), header.is_dictionary)))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        if let Some((rows, end)) = self.find_location() {
            (self.progress.next_row, self.cursor.offset) = (rows.end, end);
        } else if let Some(header) = self.with_failure_stored(|it| it.cursor.peek_header())? {
            self.cursor.advance(&header);
            match header.is_dictionary {
                true => self.progress.deferred_dictionary = Some(header),
                false => self.progress.next_row += self.get_row_count(&header).unwrap_or(0),
            }
        }
        Ok(())
    }

    fn supports_deferred_dictionary(&self) -> bool {
        true
    }

    fn take_deferred_dictionary(&mut self) -> ParquetResult<Option<Page>> {
        Ok(self.progress.pending_dictionary.take())
    }
}

impl Iterator for ChunkPageReader {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// The chunks of a column in a single row group.
pub(super) struct SingleChunk(pub Option<ChunkPageReader>);

impl Iterator for SingleChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(|pages| Ok(Box::new(pages) as _))
    }
}

impl PageIterator for SingleChunk {}
