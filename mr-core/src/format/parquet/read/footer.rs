//! The footer of a Parquet file, with its row groups decoded on demand.
//!
//! A decoded column chunk takes over 400 bytes, and a task reads few of a large file's row groups.
//! So only an index of them stays in memory.
//!
//! ```text
//! ... | version schema row count | row group 0 | row group 1 | ... | key-values ... | length | PAR1
//! ```

use std::ops::Range;
use std::sync::Arc;

use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, RowGroupMetaData,
};

use super::create_corruption_error;
use super::file::{BoundedFileReader, ReadWindow};
use super::thrift::{LIST, STRUCT, ThriftCursor, ThriftError, ThriftResult};
use crate::{Error, Result};

/// Bytes of the footer that are read at a time.
const READ_LEN: usize = 128 << 10;
const READ_LENS: Range<usize> = READ_LEN..usize::MAX;
/// The bytes of the footer's length and of the magic number.
const TAIL_LEN: u64 = 8;
/// Maximum nesting of the schema, which bounds every recursion over it.
const MAX_SCHEMA_DEPTH: usize = 100;

/// Field IDs in `parquet.thrift`.
const FILE_SCHEMA: i64 = 2;
const FILE_ROW_GROUPS: i64 = 4;
const ROW_GROUP_NUM_ROWS: i64 = 3;
const SCHEMA_ELEMENT_NUM_CHILDREN: i64 = 5;

#[derive(Clone)]
pub(super) struct Footer {
    /// The metadata without its row groups.
    pub metadata: Arc<ParquetMetaData>,
    /// The start of each row group, and then the end of the last.
    starts: Arc<[RowGroupStart]>,
    window: ReadWindow,
}

#[derive(Clone, Copy, Default)]
struct RowGroupStart {
    /// The offset of the row group's metadata in the file.
    offset: u64,
    row: u64,
}

impl Footer {
    pub fn read(file: &Arc<BoundedFileReader>) -> Result<Self> {
        let mut window = ReadWindow::new(Arc::clone(file), file.len, READ_LEN);
        let mut offset = find_start(&mut window)?;
        let (mut other_fields, mut starts) = (Vec::new(), vec![RowGroupStart::default()]);
        let mut previous_id = 0;
        loop {
            let (field, bytes) = window.parse_thrift(offset, READ_LENS, |cursor| {
                let field = cursor.read_field_header(previous_id)?;
                match field.map(|field| (field.id, field.type_id)) {
                    Some((FILE_SCHEMA, LIST)) => skip_schema(cursor)?,
                    Some((FILE_ROW_GROUPS, LIST)) | None => {}
                    Some((FILE_SCHEMA | FILE_ROW_GROUPS, _)) => return Err(ThriftError::Invalid),
                    Some((_, type_id)) => cursor.skip_value(type_id)?,
                }
                Ok(field)
            })?;
            other_fields.extend_from_slice(bytes);
            offset += bytes.len() as u64;
            let Some(field) = field else { break };
            if field.id == FILE_ROW_GROUPS {
                starts = index_row_groups(&mut window, offset)?;
                offset = starts[starts.len() - 1].offset;
                // The header of an empty list of structs.
                other_fields.push(STRUCT);
            }
            previous_id = field.id;
        }
        let metadata = ParquetMetaDataReader::decode_metadata(&other_fields)
            .map_err(|error| create_corruption_error("footer", error))?;
        Ok(Self { metadata: Arc::new(metadata), starts: starts.into(), window })
    }

    pub fn file(&self) -> &Arc<BoundedFileReader> {
        &self.window.file
    }

    pub fn row_count(&self) -> u64 {
        self.starts[self.row_group_count()].row
    }

    pub fn row_group_count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Returns the index of the row group that contains `row`, which must exist.
    pub fn find_row_group(&self, row: u64) -> usize {
        self.starts.partition_point(|start| start.row <= row) - 1
    }

    pub fn read_row_group(&mut self, index: usize) -> Result<RowGroup> {
        /// Version 0, no schema, 0 rows, and a list of one row group.
        const FILE_PREFIX: &[u8] = b"\x15\0\x26\0\x19\x1c";
        let (start, end) = (self.starts[index], self.starts[index + 1]);
        let bytes = self.window.read(start.offset, (end.offset - start.offset) as usize, false)?;
        let schema = self.metadata.file_metadata().schema_descr_ptr();
        let options = ParquetMetaDataOptions::new().with_schema(schema);
        let decode = |row_group: &[u8]| {
            let file = [FILE_PREFIX, row_group, b"\0"].concat();
            ParquetMetaDataReader::decode_metadata_with_options(&file, Some(&options))
        };
        let create_error = |error| create_corruption_error("footer", error);
        let decoded = decode(&bytes)
            .or_else(|error| decode(&remove_foreign_fields(&bytes).or(Err(error))?))
            .map_err(|error| create_error(format!("row group {index}: {error}")))?;
        let metadata = decoded.into_builder().take_row_groups().pop();
        let metadata = metadata.ok_or_else(|| create_error(format!("no row group {index}")))?;
        Ok(RowGroup { rows: start.row..end.row, metadata })
    }

    /// Estimates the bytes of the footer and of one decoded row group.
    pub fn estimate_memory(&self) -> usize {
        /// A decoded column chunk, with its statistics.
        const CHUNK_BYTES: usize = 640;
        let leaf_count = self.metadata.file_metadata().schema_descr().num_columns();
        size_of_val(&*self.starts)
            + self.metadata.memory_size()
            + leaf_count * CHUNK_BYTES
            + 2 * READ_LEN
    }
}

/// A decoded row group.
pub(super) struct RowGroup {
    /// The indices of its rows in the file.
    pub rows: Range<u64>,
    pub metadata: RowGroupMetaData,
}

impl RowGroup {
    pub fn row_count(&self) -> usize {
        (self.rows.end - self.rows.start) as usize
    }
}

/// Returns the offset of the footer, and limits `window` to its end.
fn find_start(window: &mut ReadWindow) -> Result<u64> {
    let create_error = |detail| create_corruption_error("footer", detail);
    let truncation = "the file does not end with PAR1; it is truncated or not Parquet";
    let end = window.end.checked_sub(TAIL_LEN).ok_or_else(|| create_error(truncation))?;
    window.fill(window.end.saturating_sub(READ_LEN as u64), READ_LEN)?;
    let tail = window.read(end, TAIL_LEN as usize, false)?;
    window.end = end;
    match tail.split_first_chunk() {
        Some((len, b"PAR1")) => end
            .checked_sub(u32::from_le_bytes(*len).into())
            .ok_or_else(|| create_error("its length exceeds that of the file")),
        Some((_, b"PARE")) => Err(Error::new("encrypted Parquet is not supported")),
        _ => Err(create_error(truncation)),
    }
}

/// Skips the schema, a tree in depth-first order, and checks its depth and its child counts.
fn skip_schema(cursor: &mut ThriftCursor) -> ThriftResult {
    let (_, element_count) = cursor.read_list_header()?;
    // For each ancestor, the number of children that are still to come.
    let mut pending_counts: Vec<u64> = Vec::new();
    for _ in 0..element_count {
        pending_counts.last_mut().into_iter().for_each(|count| *count -= 1);
        pending_counts.push(cursor.read_count_in_struct(SCHEMA_ELEMENT_NUM_CHILDREN)?);
        if pending_counts.len() > MAX_SCHEMA_DEPTH {
            return Err(ThriftError::Invalid);
        }
        while pending_counts.pop_if(|count| *count == 0).is_some() {}
    }
    if pending_counts.is_empty() { Ok(()) } else { Err(ThriftError::Invalid) }
}

fn index_row_groups(window: &mut ReadWindow, offset: u64) -> Result<Vec<RowGroupStart>> {
    let ((_, count), bytes) = window.parse_thrift(offset, READ_LENS, |it| it.read_list_header())?;
    let mut start = RowGroupStart { offset: offset + bytes.len() as u64, row: 0 };
    let mut starts = vec![start];
    for _ in 0..count {
        let (row, bytes) = window.parse_thrift(start.offset, READ_LENS, |cursor| {
            let row = start.row + cursor.read_count_in_struct(ROW_GROUP_NUM_ROWS)?;
            if row > i64::MAX as u64 { Err(ThriftError::Invalid) } else { Ok(row) }
        })?;
        start = RowGroupStart { offset: start.offset + bytes.len() as u64, row };
        starts.push(start);
    }
    Ok(starts)
}

/// Copies a row group without the fields of each chunk from a list-valued field 15 onward. Dremio
/// wrote that field before the format gave its ID to the length of a Bloom filter.
fn remove_foreign_fields(row_group: &[u8]) -> ThriftResult<Vec<u8>> {
    const ROW_GROUP_COLUMNS: i64 = 1;
    const CHUNK_META_DATA: i64 = 3;
    const BLOOM_FILTER_LENGTH: i64 = 15;
    let (mut kept, mut copied_len) = (Vec::new(), 0);
    let mut read_metadata = |cursor: &mut ThriftCursor| {
        let (mut kept_end, mut is_foreign) = (cursor.position(), false);
        cursor.read_struct(|cursor, field| {
            is_foreign |= field.id == BLOOM_FILTER_LENGTH && field.type_id == LIST;
            cursor.skip_value(field.type_id)?;
            kept_end = if is_foreign { kept_end } else { cursor.position() };
            Ok(())
        })?;
        kept.extend_from_slice(&row_group[copied_len..kept_end]);
        // The struct's stop byte is kept.
        copied_len = cursor.position() - 1;
        Ok(())
    };
    ThriftCursor::new(row_group).read_struct(|cursor, field| match field.id {
        ROW_GROUP_COLUMNS => (0..cursor.read_list_header()?.1).try_for_each(|_| {
            cursor.read_struct(|cursor, field| match field.id {
                CHUNK_META_DATA => read_metadata(cursor),
                _ => cursor.skip_value(field.type_id),
            })
        }),
        _ => cursor.skip_value(field.type_id),
    })?;
    Ok([&kept, &row_group[copied_len..]].concat())
}
