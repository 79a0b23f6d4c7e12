//! The out-of-line paths of [`Output`], which route a partitioned output's fields to its
//! [`RowPartitioner`]. The inlined paths of other outputs never test for partitioning.
//!
//! The first row, which may determine the columns, and pre-encoded rows are collected whole in the
//! output's buffer. They move to the partitioner before any later row is added to it.

use std::ops::Range;

use super::Output;
use crate::output::layout::Layout;
use crate::output::partitioner::{RowPartitioner, RowScanner};
use crate::output::rows::Chunk;
use crate::{Buffer, Error, ErrorKind, Field, Kind, Result, Row};

/// The chunk size of a partitioned output, in bytes. Its three row buffers and the scanner's
/// offsets then fit in [`Output::MEMORY`].
const PARTITIONED_CHUNK_BYTES: usize = 32 << 10;

/// The additional state of a partitioned output.
pub(super) struct OutputPartitioning {
    layout: Layout,
    scanner: Box<dyn RowScanner>,
    /// `None` until the first row has been written.
    partitioner: Option<RowPartitioner>,
}

impl Output {
    /// Makes the main output separate the columns of `layout.partition_by` from its rows.
    pub(super) fn with_partitioning(self, layout: &Layout, scanner: Box<dyn RowScanner>) -> Self {
        let partitioning =
            OutputPartitioning { layout: layout.clone(), scanner, partitioner: None };
        Self {
            partitioning: Some(Box::new(partitioning)),
            chunk_bytes: PARTITIONED_CHUNK_BYTES,
            unquoted: None,
            has_general_copy: true,
            ..self
        }
    }

    /// Adds any field as `column` of the open row. A `Field` would be passed through memory.
    #[inline(never)]
    pub(super) fn add_general_field(&mut self, kind: Kind, bytes: &[u8], column: usize) -> Result {
        match self.get_partitioner_at(column)? {
            Some(partitioner) => partitioner.add_field(Field { kind, bytes }, column),
            None => self.encoder.append_general_field(kind, bytes, column, &mut self.buffer.bytes),
        }
    }

    /// Adds an integer as `column` of the open row.
    #[inline(never)]
    pub(super) fn add_general_integer(
        &mut self,
        negative: bool,
        magnitude: u64,
        column: usize,
    ) -> Result {
        match self.get_partitioner_at(column)? {
            Some(partitioner) => partitioner.add_integer(negative, magnitude, column)?,
            None => {
                self.encoder.append_integer(negative, magnitude, column, &mut self.buffer.bytes)
            }
        }
        Ok(())
    }

    /// Adds `sources` of `row` as the open row's columns from `column` on.
    #[inline]
    pub(super) fn copy_fields(&mut self, row: Row, sources: Range<usize>, column: usize) -> Result {
        match self.get_partitioner_at(column)? {
            Some(partitioner) => partitioner.copy_fields(row, sources, column),
            None => self.encoder.encode_row(row, sources, column, &mut self.buffer.bytes),
        }
    }

    /// Ends a row of a `RowWriter`.
    #[inline(never)]
    pub(super) fn close_general_row(&mut self) -> Result {
        let Some(partitioning) = &mut self.partitioning else { return self.close_row() };
        let Some(partitioner) = &mut partitioning.partitioner else {
            let has_earlier_rows = self.buffer.end() > 0;
            self.close_row()?;
            return match has_earlier_rows {
                true => self.partition_buffered_rows(),
                false => self.move_buffered_rows(),
            };
        };
        partitioner.close_row()?;
        let buffered_bytes = partitioner.get_buffered_bytes();
        self.flush_if_full(buffered_bytes)
    }

    /// Adds the JSON object that `line` holds. See [`RowPartitioner::add_object`].
    pub(super) fn write_partitioned_object(
        &mut self,
        line: &Buffer,
        allows_missing_keys: bool,
    ) -> Result {
        self.partition_buffered_rows()?;
        let Some(OutputPartitioning { layout, partitioner, .. }) = self.partitioning.as_deref_mut()
        else {
            return Err(Error::new("this sink does not partition rows"));
        };
        let partitioner = match partitioner {
            Some(partitioner) => partitioner,
            None if self.columns.is_empty() => {
                partitioner.insert(RowPartitioner::without_columns(layout, line)?)
            }
            None => partitioner.insert(RowPartitioner::new(layout, &self.columns)?),
        };
        partitioner.add_object(line, allows_missing_keys)?;
        let buffered_bytes = partitioner.get_buffered_bytes();
        self.flush_if_full(buffered_bytes)
    }

    /// Copies the types of the output's columns to those of its partitioner.
    #[cfg(feature = "parquet")]
    pub(super) fn update_partitioner_types(&mut self) {
        let partitioner = self.partitioning.as_mut().and_then(|it| it.partitioner.as_mut());
        // The data columns are a subsequence of the columns.
        let mut columns = self.columns.iter();
        for data_column in partitioner.into_iter().flat_map(|it| &mut it.data_columns) {
            if let Some(column) = columns.find(|it| it.name == data_column.name) {
                data_column.data_type = column.data_type;
            }
        }
    }

    /// Whether a partitioned output has received a row.
    pub(super) fn has_partitioner(&self) -> bool {
        self.partitioning.as_ref().is_some_and(|it| it.partitioner.is_some())
    }

    #[inline]
    fn flush_if_full(&mut self, buffered_bytes: usize) -> Result {
        if buffered_bytes >= PARTITIONED_CHUNK_BYTES { self.flush_partitioned() } else { Ok(()) }
    }

    /// Sends all rows of a partitioned output to the sink.
    #[cold]
    pub(super) fn flush_partitioned(&mut self) -> Result {
        self.partition_buffered_rows()?;
        let partitioner = self.partitioning.as_mut().and_then(|it| it.partitioner.as_mut());
        let Some(partitioner) = partitioner else { return Ok(()) };
        let (rows, keys) = partitioner.get_rows();
        if !rows.is_empty() {
            let (columns, header) = (&*partitioner.data_columns, self.has_header);
            let chunk = Chunk { name: "", columns, header, rows, partition_keys: Some(keys) };
            self.sink.borrow_mut().write(chunk)?;
        }
        partitioner.clear();
        Ok(())
    }

    /// Returns the partitioner, if it takes the fields of rows. Column 0 opens a row in it.
    #[inline(always)]
    fn get_partitioner_at(&mut self, column: usize) -> Result<Option<&mut RowPartitioner>> {
        if self.partitioning.is_none() {
            return Ok(None);
        }
        if self.buffer.end() > 0 {
            self.partition_buffered_rows()?;
        }
        let partitioner = self.partitioning.as_mut().and_then(|it| it.partitioner.as_mut());
        let Some(partitioner) = partitioner else { return Ok(None) };
        if column == 0 {
            partitioner.open_row();
        }
        Ok(Some(partitioner))
    }

    /// Like [`move_buffered_rows`](Self::move_buffered_rows), for rows of earlier records. Those can
    /// no longer be rejected.
    #[cold]
    fn partition_buffered_rows(&mut self) -> Result {
        self.move_buffered_rows().map_err(|error| match error.kind() {
            ErrorKind::BadRecord => error.with_kind(ErrorKind::Failed),
            _ => error,
        })
    }

    /// Moves the whole rows in the output's buffer to the partitioner.
    #[cold]
    fn move_buffered_rows(&mut self) -> Result {
        let Some(partitioning) = self.partitioning.as_mut().filter(|_| self.buffer.end() > 0)
        else {
            return Ok(());
        };
        let OutputPartitioning { layout, scanner, partitioner } = &mut **partitioning;
        let partitioner = match partitioner {
            Some(partitioner) => partitioner,
            None => partitioner.insert(RowPartitioner::new(layout, &self.columns)?),
        };
        self.buffer.discard_open_row();
        let result = partitioner.add_encoded_rows(&self.buffer, &self.columns, &mut **scanner);
        self.buffer.clear();
        result
    }
}
