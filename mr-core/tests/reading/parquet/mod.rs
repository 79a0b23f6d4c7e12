//! Reading Parquet files, which the tests write with the `parquet` crate.

mod corruption;
mod embedded_schema;
mod filters;
mod large_pages;
mod limits;
mod types;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ::parquet::arrow::ArrowWriter;
use ::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use mr_core::format::{Formats, InputFile, InputOpener, MemoryFile, RangeReader, Scan, Split};
use mr_core::{Batch, Result};

use crate::driver::{Input, ReadResult};

/// Properties with at most `group_rows` in a row group, and `page_rows` in a page.
fn create_properties(group_rows: usize, page_rows: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows)
}

fn encode_table(columns: &[(&str, ArrayRef)], properties: WriterPropertiesBuilder) -> Vec<u8> {
    let table = RecordBatch::try_from_iter(columns.iter().cloned()).unwrap();
    let properties = Some(properties.build());
    let mut writer = ArrowWriter::try_new(Vec::new(), table.schema(), properties).unwrap();
    writer.write(&table).unwrap();
    writer.into_inner().unwrap()
}

fn create_input(bytes: impl AsRef<[u8]>) -> Input {
    Input::new("data.parquet", bytes)
}

fn create_integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn create_strings(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values.into_iter().collect::<Vec<_>>()))
}

/// Reads a file of `row_count` rows in splits of each number of rows, or of a few numbers if it has
/// many, and asserts that the results are equal.
#[track_caller]
fn read_in_splits(input: &Input, row_count: u64) -> ReadResult {
    let whole = input.read_with_split_size(u64::MAX).unwrap();
    let split_counts = if row_count <= 40 { (2..=row_count + 1).collect() } else { vec![2, 7] };
    for size in split_counts.into_iter().map(|count| input.file.len / count) {
        assert_eq!(input.read_with_split_size(size).unwrap(), whole, "in splits of {size}");
    }
    whole
}

/// A file that records the ranges that are read and prefetched.
#[derive(Clone)]
struct ObservedFile {
    contents: MemoryFile,
    /// A read that starts here fails with EIO.
    failing_offsets: Range<u64>,
    reads: Arc<Mutex<Vec<Range<u64>>>>,
    prefetches: Arc<Mutex<Vec<Range<u64>>>>,
    has_high_latency: bool,
    /// The address and the length of the buffer of each read.
    buffers: Arc<Mutex<Vec<(usize, usize)>>>,
}

impl ObservedFile {
    fn new(input: &Input) -> Self {
        let (failing_offsets, reads, prefetches, has_high_latency, buffers) = Default::default();
        Self {
            contents: input.contents.clone(),
            failing_offsets,
            reads,
            prefetches,
            has_high_latency,
            buffers,
        }
    }

    /// Reads the split `bytes`, and calls `visit` for each batch. Opening the file is not recorded.
    fn scan(&self, input: &Input, bytes: Range<u64>, mut visit: impl FnMut(&Batch)) -> Result {
        let mut scan = Scan::open(self, &Formats::default(), &input.file, &input.request)?;
        self.reads.lock().unwrap().clear();
        scan.select(Split { start: bytes.start, end: bytes.end, exact: false })?;
        let mut batch = Batch::default();
        while scan.read(&mut batch)? {
            visit(&batch);
        }
        Ok(())
    }

    /// Returns the number of rows in the split `bytes`, and the bytes that were read for them.
    fn measure_split(input: &Input, bytes: Range<u64>) -> (usize, u64) {
        let (file, mut row_count) = (Self::new(input), 0);
        file.scan(input, bytes, |batch| row_count += batch.len()).unwrap();
        (row_count, file.reads.lock().unwrap().iter().map(|it| it.end - it.start).sum())
    }
}

impl RangeReader for ObservedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if self.failing_offsets.contains(&offset) {
            return Err(io::Error::from_raw_os_error(5));
        }
        self.reads.lock().unwrap().push(offset..offset + buffer.len() as u64);
        self.buffers.lock().unwrap().push((buffer.as_ptr().addr(), buffer.len()));
        self.contents.read_at(buffer, offset)
    }

    fn prefetch_ranges(&self, ranges: &[Range<u64>]) {
        self.prefetches.lock().unwrap().extend_from_slice(ranges);
    }

    fn has_high_latency(&self) -> bool {
        self.has_high_latency
    }
}

impl InputOpener for ObservedFile {
    fn open_input(&self, _: &InputFile) -> Result<Arc<dyn RangeReader>> {
        Ok(Arc::new(self.clone()))
    }
}
