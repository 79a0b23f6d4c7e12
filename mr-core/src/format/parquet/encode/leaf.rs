//! Encodes the chunks of a leaf column.

use std::mem::take;
use std::ops::Range;

use arrow_schema::Field;
use parquet::basic::{ConvertedType, Encoding, Type as Physical};
use parquet::schema::types::ColumnDescPtr;

use super::byte_values::{ByteKind, ByteValues};
use super::dictionary::Dictionary;
use super::levels::{Levels, Slot};
use super::number_values::NumberValues;
use super::pages::{ChunkPages, EncodedChunk, PageBuffer, PageHeader};
use super::statistics::{PageSummary, describe_chunk};
use super::values::{Selection, Values};
use super::{MAX_SLICE_ROWS, SLICE_BYTES};
use crate::row::arrow::column::ColumnValues;
use crate::{ArrowColumn, Result, Type};

/// A page ends once it has this many rows, which is the granularity of the page index.
const PAGE_ROWS: usize = 20_000;
/// The entry count at which a dictionary is tested for whether it pays off.
const TRIAL_ENTRY_COUNT: usize = 4096;
/// A dictionary that has not paid off is tried again after this many chunks.
const DICTIONARY_RETRY_INTERVAL: usize = 8;

/// Encodes a leaf column, a row group at a time.
pub trait LeafEncoder {
    /// Appends `rows` of a flat `column`, which are at most [`MAX_SLICE_ROWS`].
    fn write_rows(
        &mut self,
        column: &ArrowColumn,
        rows: Range<usize>,
        buffer: &mut PageBuffer,
    ) -> Result;

    /// Appends whole rows of a nested column, whose `slots` refer to `column`.
    fn write_slots(
        &mut self,
        column: &ArrowColumn,
        slots: &[Slot],
        buffer: &mut PageBuffer,
    ) -> Result;

    /// Returns the number of bytes that are held outside of the [`PageBuffer`].
    fn get_memory_size(&self) -> usize;

    /// Ends the row group.
    fn finish_chunk(&mut self, buffer: &mut PageBuffer) -> Result<EncodedChunk>;
}

/// Returns the encoder of `leaf`, which stores `field`. Its pages end at `page_bytes`.
pub fn create_encoder(
    field: &Field,
    leaf: &ColumnDescPtr,
    page_bytes: usize,
) -> Box<dyn LeafEncoder> {
    let (data_type, len) = (Type::from_arrow(field), leaf.type_length() as usize);
    let kind = match (data_type, leaf.physical_type()) {
        (Type::Bytes, Physical::BYTE_ARRAY) => ByteKind::Binary,
        (_, Physical::BYTE_ARRAY) => ByteKind::Text,
        (Type::Decimal { .. }, Physical::FIXED_LEN_BYTE_ARRAY) => ByteKind::Decimal { len },
        (Type::Float(16), _) => ByteKind::Float16,
        _ if leaf.converted_type() == ConvertedType::INTERVAL => ByteKind::Interval,
        (_, Physical::FIXED_LEN_BYTE_ARRAY) => ByteKind::Fixed { len },
        (_, physical_type) => {
            let values = NumberValues::new(physical_type, data_type);
            return Box::new(ChunkEncoder::new(values, leaf, page_bytes));
        }
    };
    Box::new(ChunkEncoder::new(ByteValues::new(kind), leaf, page_bytes))
}

/// Encodes a chunk with a dictionary, until that is full or does not pay off.
struct ChunkEncoder<V> {
    leaf: ColumnDescPtr,
    page_bytes: usize,
    dictionary: Option<Dictionary<V>>,
    /// The values of the unfinished page. With a dictionary, it is that one's scratch buffer.
    values: V,
    levels: Levels,
    /// The number of non-null values in the chunk.
    value_count: usize,
    pages: ChunkPages,
    page_summaries: Vec<PageSummary>,
    /// The number of following chunks that start without a dictionary.
    plain_chunk_count: usize,
}

impl<V: Values> ChunkEncoder<V> {
    fn new(values: V, leaf: &ColumnDescPtr, page_bytes: usize) -> Self {
        let mut encoder = Self {
            leaf: leaf.clone(),
            page_bytes,
            dictionary: None,
            values,
            levels: Levels::default(),
            value_count: 0,
            pages: ChunkPages::default(),
            page_summaries: Vec::new(),
            plain_chunk_count: 0,
        };
        encoder.start_chunk();
        encoder
    }

    fn start_chunk(&mut self) {
        self.values = self.values.create_empty();
        self.levels = Levels::default();
        self.value_count = 0;
        if self.plain_chunk_count > 0 {
            self.plain_chunk_count -= 1;
        } else if self.leaf.physical_type() != Physical::BOOLEAN && self.leaf.type_length() != 0 {
            self.dictionary = Some(Dictionary::new(self.values.create_empty()));
        }
    }

    /// Appends the values of the rows whose levels were just appended, and ends the page if it is full.
    fn write_values(
        &mut self,
        column: &ArrowColumn,
        selection: Selection<'_>,
        buffer: &mut PageBuffer,
    ) -> Result {
        let old_entry_count = self.get_entry_count();
        if selection.len() > 0 {
            self.value_count += selection.len();
            self.append_values(column, selection)?;
        }
        self.check_dictionary(old_entry_count, buffer)?;
        let values_size = match &self.dictionary {
            Some(dictionary) => size_of_val(dictionary.get_codes()),
            None => self.values.get_size(),
        };
        if values_size + self.levels.get_size() >= self.page_bytes
            || self.levels.get_row_count() >= PAGE_ROWS
        {
            self.finish_page(buffer)?;
        }
        Ok(())
    }

    fn append_values(&mut self, column: &ArrowColumn, selection: Selection<'_>) -> Result {
        let ColumnValues::Dictionary { codes, entries } = column.values() else {
            return match &mut self.dictionary {
                Some(dictionary) => dictionary.extend(column, selection, &mut self.values),
                None => self.values.extend(column, selection),
            };
        };
        let mut gathered = Vec::new();
        let indices = match selection {
            Selection::Range(rows) => &codes[rows],
            selection => {
                selection.gather(codes, &mut gathered, |code| code);
                &gathered
            }
        };
        match &mut self.dictionary {
            Some(dictionary) => {
                dictionary.extend_from_dictionary(entries, indices, &mut self.values)
            }
            None => self.values.extend(entries, Selection::Indices(indices)),
        }
    }

    fn get_entry_count(&self) -> usize {
        self.dictionary.as_ref().map_or(0, |dictionary| dictionary.get_entries().len())
    }

    /// Ends the dictionary if it is full, or if it has just reached [`TRIAL_ENTRY_COUNT`] and fails.
    fn check_dictionary(&mut self, old_entry_count: usize, buffer: &mut PageBuffer) -> Result {
        let Some(dictionary) = &self.dictionary else { return Ok(()) };
        let (entries, value_count) = (dictionary.get_entries(), self.value_count);
        // Uniformly distributed values repeat less often only if they would overflow the dictionary.
        let has_failed_trial = (old_entry_count + 1..=entries.len()).contains(&TRIAL_ENTRY_COUNT)
            && (entries.len() * 100 > value_count * 97 || entries.is_dense());
        if has_failed_trial || !dictionary.can_accept(MAX_SLICE_ROWS) {
            let is_beneficial = !has_failed_trial && entries.len() * 2 <= value_count;
            self.plain_chunk_count = if is_beneficial { 0 } else { DICTIONARY_RETRY_INTERVAL };
            self.end_dictionary(is_beneficial, buffer)?;
        }
        Ok(())
    }

    /// Writes the dictionary, or discards it if it is not beneficial and no page depends on it.
    fn end_dictionary(&mut self, is_beneficial: bool, buffer: &mut PageBuffer) -> Result {
        let Some(dictionary) = &self.dictionary else { return Ok(()) };
        let (entries, codes) = (dictionary.get_entries(), dictionary.get_codes());
        let is_referenced = |page: &PageSummary| page.encoding == Encoding::RLE_DICTIONARY;
        if !is_beneficial
            && !self.page_summaries.iter().any(is_referenced)
            && entries.get_gathered_size(codes) <= entries.get_size() + SLICE_BYTES
        {
            self.values.extend_from_entries(entries, codes);
            self.dictionary = None;
            return Ok(());
        }
        buffer.encode_page(&mut self.pages, |body| {
            entries.write_plain(body);
            PageHeader::for_dictionary(entries.len())
        })?;
        self.finish_page(buffer)?;
        self.dictionary = None;
        Ok(())
    }

    fn finish_page(&mut self, buffer: &mut PageBuffer) -> Result {
        let (row_count, slot_count) = (self.levels.get_row_count(), self.levels.get_slot_count());
        if row_count == 0 {
            return Ok(());
        }
        let (value_count, values) = match &self.dictionary {
            Some(it) => (it.get_codes().len(), it.summarize_page(&mut self.values)),
            None => (self.values.len(), self.values.summarize()),
        };
        let mut encoding = Encoding::RLE_DICTIONARY;
        buffer.encode_page(&mut self.pages, |body| {
            self.levels.write_page(&self.leaf, value_count, body);
            match &mut self.dictionary {
                Some(dictionary) => dictionary.write_page(body),
                None => encoding = self.values.write_page(&values, body),
            }
            // Frees a large value before its compressed copy is allocated.
            if self.values.get_memory_size() > 2 * SLICE_BYTES {
                self.values = self.values.create_empty();
            }
            PageHeader::for_data(slot_count, encoding)
        })?;
        self.values.clear();
        self.page_summaries.push(PageSummary {
            row_count,
            slot_count,
            value_count,
            encoding,
            values,
        });
        Ok(())
    }
}

impl<V: Values> LeafEncoder for ChunkEncoder<V> {
    fn write_rows(
        &mut self,
        column: &ArrowColumn,
        rows: Range<usize>,
        buffer: &mut PageBuffer,
    ) -> Result {
        let validity = column.nulls().map(|nulls| nulls.inner().slice(rows.start, rows.len()));
        self.levels.append_rows(rows.len(), validity.as_ref());
        let Some(validity) = validity else {
            return self.write_values(column, Selection::Range(rows), buffer);
        };
        let mut indices = Vec::with_capacity(rows.len());
        indices.extend(validity.set_indices().map(|index| (rows.start + index) as i32));
        self.write_values(column, Selection::Indices(&indices), buffer)
    }

    fn write_slots(
        &mut self,
        column: &ArrowColumn,
        mut slots: &[Slot],
        buffer: &mut PageBuffer,
    ) -> Result {
        let mut indices = Vec::with_capacity(slots.len().min(MAX_SLICE_ROWS));
        while !slots.is_empty() {
            // A page can only end between rows.
            let min_len = slots.len().min(MAX_SLICE_ROWS / 2);
            let len = min_len + slots[min_len..].iter().take_while(|it| !it.is_row_start()).count();
            let (rows, rest) = slots.split_at(len);
            slots = rest;
            if self.dictionary.as_ref().is_some_and(|dictionary| !dictionary.can_accept(len)) {
                self.end_dictionary(false, buffer)?;
            }
            self.levels.append_slots(rows);
            indices.clear();
            indices.extend(rows.iter().filter_map(Slot::get_index));
            self.write_values(column, Selection::Indices(&indices), buffer)?;
        }
        Ok(())
    }

    fn get_memory_size(&self) -> usize {
        let dictionary_size = self.dictionary.as_ref().map_or(0, Dictionary::get_memory_size);
        self.values.get_memory_size() + self.levels.get_memory_size() + dictionary_size
    }

    fn finish_chunk(&mut self, buffer: &mut PageBuffer) -> Result<EncodedChunk> {
        let entry_count = self.get_entry_count();
        let is_beneficial = entry_count * 4 < self.value_count * 3;
        // A few rows say nothing about the following ones.
        if !is_beneficial && entry_count >= 32 {
            self.plain_chunk_count = DICTIONARY_RETRY_INTERVAL;
        }
        self.end_dictionary(is_beneficial, buffer)?;
        self.finish_page(buffer)?;
        let description = describe_chunk(&self.leaf, &take(&mut self.page_summaries))?;
        self.start_chunk();
        Ok(EncodedChunk { pages: take(&mut self.pages), description })
    }
}
