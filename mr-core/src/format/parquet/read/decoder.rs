//! Decodes selected rows of one row group, in batches of bounded size.
//!
//! The crate's decoders have a fixed number of rows per batch. It is first chosen from the footer.
//! When a page shows that a batch would be too large, they are opened again at the current row.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::basic::Type as PhysicalType;
use parquet::column::page::PageIterator;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use super::chunk::{ChunkLayout, PageCursor, read_page_locations};
use super::column::{ByteLayout, ColumnPlan, Leaf};
use super::footer::{Footer, RowGroup};
use super::memory::MemoryPlan;
use super::page_contents::{BatchSizeEstimator, estimate_level_bytes};
use super::pages::stream::DictionaryStream;
use super::pages::{ChunkPageReader, SharedState, SingleChunk};
use super::{catch_parquet_panic, create_corruption_error};
use crate::{ArrowColumn, Error, InputPosition, Result};

/// Maximum rows in a batch.
const MAX_BATCH_ROWS: usize = 4096;
/// The factor by which a batch may exceed its target size.
const MAX_BATCH_EXCESS: u64 = 3;
/// The number of batches after which too small ones are first enlarged. It doubles each time.
const MIN_GROWTH_INTERVAL: usize = 64;
/// The offset index of a smaller chunk saves no reads.
const MIN_INDEXED_CHUNK_LEN: i64 = 16 << 10;

/// Ascending, disjoint and non-empty ranges of the rows of a row group.
pub(super) type RowRanges = VecDeque<Range<usize>>;

pub(super) struct DecodedBatch {
    pub rows: Vec<Range<usize>>,
    /// One column for each plan.
    pub columns: Vec<ArrowColumn>,
}

pub(super) struct RowGroupDecoder {
    footer: Footer,
    group: Arc<RowGroup>,
    memory: Arc<MemoryPlan>,
    plans: Vec<Arc<ColumnPlan>>,
    /// For each plan, whether decoding it with UTF-8 validation has failed.
    is_unvalidated: Vec<bool>,
    remaining_rows: RowRanges,
    batch_rows: usize,
    open: Option<OpenDecoders>,
    growth_interval: usize,
}

struct OpenDecoders {
    /// One for each plan, so that an error has a column.
    readers: Vec<ParquetRecordBatchReader>,
    shared: Arc<SharedState>,
    batch_count: usize,
}

impl RowGroupDecoder {
    pub fn new(
        footer: &Footer,
        group: &Arc<RowGroup>,
        memory: &Arc<MemoryPlan>,
        plans: Vec<Arc<ColumnPlan>>,
        rows: RowRanges,
    ) -> Self {
        let leaves = plans.iter().flat_map(|plan| &plan.leaves);
        let chunk_bytes =
            leaves.map(|leaf| estimate_decoded_len(group.metadata.column(leaf.index)));
        let row_bytes = chunk_bytes.fold(0, u64::saturating_add) / group.row_count().max(1) as u64;
        Self {
            footer: footer.clone(),
            group: Arc::clone(group),
            memory: Arc::clone(memory),
            is_unvalidated: vec![false; plans.len()],
            plans,
            remaining_rows: rows,
            batch_rows: scale_batch_rows(1, memory.batch_bytes(), row_bytes),
            open: None,
            growth_interval: MIN_GROWTH_INTERVAL,
        }
    }

    /// Returns the next batch, or `None` after the last.
    pub fn read(&mut self) -> Result<Option<DecodedBatch>> {
        while let Some(first_rows) = self.remaining_rows.front().cloned() {
            let mut open = self.open.take().map_or_else(|| self.open_decoders(), Ok)?;
            let rows = self.peek_batch_rows();
            let row_count = rows.iter().map(Range::len).sum();
            let decoded = open.readers.iter_mut().enumerate().map(|(index, reader)| {
                self.decode_column(index, reader, row_count).map_err(|error| (index, error))
            });
            let decoded = decoded.collect::<Result<Vec<_>, _>>();
            let (batch_bytes, page_start_row, failure) = {
                let mut status = open.shared.lock_status();
                (status.batch_bytes, status.page_start_row, status.failure.take())
            };
            let fitting_rows =
                scale_batch_rows(self.batch_rows, self.memory.batch_bytes(), batch_bytes);
            let (index, error) = match decoded {
                Ok(columns) => {
                    open.batch_count += 1;
                    if open.batch_count >= self.growth_interval
                        && fitting_rows > 4 * self.batch_rows
                    {
                        (self.batch_rows, self.growth_interval) =
                            (fitting_rows, 2 * self.growth_interval);
                    } else {
                        self.open = Some(open);
                    }
                    self.consume_rows(&rows);
                    return Ok(Some(DecodedBatch { rows, columns }));
                }
                Err(failure) => failure,
            };
            match failure {
                _ if batch_bytes > open.shared.max_batch_bytes => self.batch_rows = fitting_rows,
                // Parquet's writers do not all check that text is UTF-8.
                None if !self.is_unvalidated[index] => self.is_unvalidated[index] = true,
                None => {
                    let row = page_start_row.max(first_rows.start as u64);
                    return Err(self.locate_error(error, index, row));
                }
                Some((error, row)) => return Err(self.locate_error(error, index, row)),
            }
        }
        Ok(None)
    }

    pub fn into_remaining_rows(self) -> RowRanges {
        self.remaining_rows
    }

    fn decode_column(
        &self,
        index: usize,
        reader: &mut ParquetRecordBatchReader,
        row_count: usize,
    ) -> Result<ArrowColumn> {
        catch_parquet_panic(|| {
            let arrays = reader.next().transpose();
            match arrays.map_err(|error| create_corruption_error("page", error))? {
                Some(arrays) if arrays.num_rows() == row_count => {
                    self.plans[index].extract_values(Arc::clone(arrays.column(0)))
                }
                _ => Err(create_corruption_error("column", "it has fewer rows than its row group")),
            }
        })
    }

    #[cold]
    fn locate_error(&self, error: Error, plan_index: usize, row: u64) -> Error {
        let row = (self.group.rows.start + row + 1).min(self.group.rows.end);
        error.at(InputPosition::from_row(row).with_column(&self.plans[plan_index].name))
    }

    fn peek_batch_rows(&self) -> Vec<Range<usize>> {
        let mut missing_count = self.batch_rows;
        let take_rows = |rows: &Range<usize>| {
            let len = rows.len().min(missing_count);
            missing_count -= len;
            (len > 0).then_some(rows.start..rows.start + len)
        };
        self.remaining_rows.iter().map_while(take_rows).collect()
    }

    fn consume_rows(&mut self, rows: &[Range<usize>]) {
        let end = rows.last().map_or(0, |rows| rows.end);
        while self.remaining_rows.pop_front_if(|rows| rows.end <= end).is_some() {}
        self.remaining_rows.front_mut().into_iter().for_each(|it| it.start = it.start.max(end));
    }

    fn open_decoders(&self) -> Result<OpenDecoders> {
        let max_batch_bytes = match self.batch_rows {
            1 => u64::MAX,
            _ => MAX_BATCH_EXCESS * self.memory.batch_bytes(),
        };
        let memory = Arc::clone(&self.memory);
        let shared = Arc::new(SharedState { memory, max_batch_bytes, status: Default::default() });
        let first_row = self.remaining_rows[0].start as u64;
        let readers = (0..self.plans.len()).map(|index| {
            catch_parquet_panic(|| self.open_column(index, &shared))
                .map_err(|error| self.locate_error(error, index, first_row))
        });
        Ok(OpenDecoders { readers: readers.collect::<Result<_>>()?, shared, batch_count: 0 })
    }

    fn open_column(
        &self,
        index: usize,
        shared: &Arc<SharedState>,
    ) -> Result<ParquetRecordBatchReader> {
        let (plan, rows) = (&self.plans[index], &self.remaining_rows);
        let layout = match plan.get_value_leaf() {
            _ if self.is_unvalidated[index] => ByteLayout::Unvalidated,
            Some(leaf) => {
                ByteLayout::choose(self.group.metadata.column(leaf.index), rows.len() == 1)
            }
            None => ByteLayout::Offsets,
        };
        let chunks = plan
            .leaves
            .iter()
            .map(|leaf| Ok((leaf.index - plan.first_root_leaf(), self.open_chunk(leaf, shared)?)));
        let chunks = RefCell::new(chunks.collect::<Result<_>>()?);
        let group = OpenChunks { metadata: &self.footer.metadata, group: &self.group, chunks };
        let end = rows[rows.len() - 1].end;
        let selection = RowSelection::from_consecutive_ranges(rows.iter().cloned(), end);
        let levels = plan.get_levels(layout)?;
        Ok(ParquetRecordBatchReader::try_new_with_row_groups(
            levels,
            &group,
            self.batch_rows,
            Some(selection),
        )?)
    }

    fn open_chunk(&self, leaf: &Leaf, shared: &Arc<SharedState>) -> Result<ChunkPageReader> {
        let (file, chunk) = (self.footer.file(), self.group.metadata.column(leaf.index));
        if chunk.file_path().is_some_and(|path| !path.is_empty()) {
            return Err(Error::new("the data is in another file, which is not supported"));
        }
        let (rows, row_count) = (&self.remaining_rows, self.group.row_count());
        let selected_count: usize = rows.iter().map(Range::len).sum();
        let is_sparse = selected_count / rows.len() < self.batch_rows && rows.len() > 1;
        let skips_rows = rows[0].start > 0 || rows.len() > 1;
        let locations = match skips_rows && chunk.compressed_size() >= MIN_INDEXED_CHUNK_LEN {
            true => read_page_locations(file, chunk, row_count)?,
            false => None,
        };
        let layout = ChunkLayout::new(chunk);
        let text_len = chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(0) as u64;
        let value_len = text_len / layout.level_count.max(1);
        let mut cursor = PageCursor::new(file, layout, self.memory.read_ahead_len());
        let dictionary = DictionaryStream::plan(&cursor, self.memory.get_page_allowance())?;
        dictionary.iter().for_each(|dictionary| cursor.advance(dictionary.header()));
        Ok(ChunkPageReader {
            cursor,
            dictionary,
            int128: leaf.int128,
            shared: Arc::clone(shared),
            estimator: BatchSizeEstimator::new(self.batch_rows, is_sparse, value_len),
            locations: locations.unwrap_or_default(),
            int96_unit: leaf
                .get_timestamp_unit()
                .filter(|_| chunk.column_type() == PhysicalType::INT96),
            row_count: row_count as u64,
            progress: Default::default(),
        })
    }
}

/// Returns the number of rows that take `target_bytes`, if `row_count` rows take `bytes`.
fn scale_batch_rows(row_count: usize, target_bytes: u64, bytes: u64) -> usize {
    (row_count as u64 * target_bytes / bytes.max(1)).clamp(1, MAX_BATCH_ROWS as u64) as usize
}

/// Estimates the bytes of a chunk's arrays from the footer.
fn estimate_decoded_len(chunk: &ColumnChunkMetaData) -> u64 {
    let layout = ChunkLayout::new(chunk);
    let text_len = match chunk.unencoded_byte_array_data_bytes() {
        _ if chunk.column_type() != PhysicalType::BYTE_ARRAY => 0,
        declared => layout.decompressed_len.max(declared.unwrap_or(0).max(0) as u64),
    };
    let level_bytes = estimate_level_bytes(&layout.descriptor);
    layout.level_count.saturating_mul(level_bytes).saturating_add(text_len)
}

/// The page readers of one plan, each with the index of its leaf within the root column.
struct OpenChunks<'a> {
    metadata: &'a ParquetMetaData,
    group: &'a RowGroup,
    chunks: RefCell<VecDeque<(usize, ChunkPageReader)>>,
}

impl RowGroups for OpenChunks<'_> {
    fn num_rows(&self) -> usize {
        self.group.row_count()
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let mut chunks = self.chunks.borrow_mut();
        let index = chunks.iter().position(|chunk| chunk.0 == leaf);
        Ok(Box::new(SingleChunk(index.and_then(|index| Some(chunks.remove(index)?.1)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(&self.group.metadata))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}
