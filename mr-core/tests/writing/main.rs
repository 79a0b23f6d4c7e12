//! Tests of row encoding, and of round trips through the typed formats.

#[cfg(feature = "parquet")]
mod arrow_rows;
mod json;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "parquet")]
mod parquet_types;
mod records;
mod rows;

use std::cell::RefCell;
use std::rc::Rc;

use mr_core::format::{Formats, MemoryFile, Request, Scan, Split, get_output_format};
use mr_core::output::{Chunk, FileSpec, Layout, SchemaInference, Sink, Writer};
use mr_core::{Batch, Counters, Output, Record, Result, Row};
use serde::de::DeserializeOwned;

/// A sink that writes one file to memory.
struct MemorySink {
    layout: Layout,
    writer: Option<Box<dyn Writer>>,
    bytes: Vec<u8>,
    /// Ends a row group after this many rows.
    flush_interval: usize,
}

impl Sink for MemorySink {
    fn write(&mut self, Chunk { columns, header, rows, .. }: Chunk<'_>) -> Result {
        let mut inference = SchemaInference::new(columns);
        inference.observe_rows(rows);
        let resolved = inference.resolve_columns();
        let columns = if self.layout.format.is_columnar() { &resolved } else { columns };
        let spec =
            FileSpec { columns, header, encoding: self.layout.encoding(), compression: None };
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(self.layout.format.open(&spec, &mut self.bytes)?),
        };
        for start in (0..rows.len()).step_by(self.flush_interval) {
            let rows = rows.slice(start..rows.len().min(start + self.flush_interval));
            assert_eq!(writer.write(rows, &mut self.bytes)?, rows.len());
            writer.flush(&mut self.bytes)?;
        }
        Ok(())
    }
}

fn create_layout(format: &str) -> Layout {
    Layout::new(get_output_format(format).unwrap())
}

/// Returns the file of the rows that `write` writes, flushed every `flush_interval` rows.
fn write_file(
    layout: &Layout,
    flush_interval: usize,
    write: impl FnOnce(&mut Output) -> Result,
) -> Result<Vec<u8>> {
    let sink =
        MemorySink { layout: layout.clone(), writer: None, bytes: Vec::new(), flush_interval };
    let sink = Rc::new(RefCell::new(sink));
    let mut out = Output::new(layout, sink.clone());
    write(&mut out)?;
    out.finish()?;
    let MemorySink { writer, bytes, .. } = &mut *sink.borrow_mut();
    writer.as_mut().map_or(Ok(()), |writer| writer.finish(bytes))?;
    Ok(std::mem::take(bytes))
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(expected), "{message}");
}

/// Reads `bytes` as a file of `format`, with a scan for each split of `split_size` bytes.
fn scan_rows(
    bytes: &[u8],
    format: &str,
    mut request: Request,
    split_size: usize,
    mut visit_row: impl FnMut(Row) -> Result,
) -> Result<Counters> {
    let contents = MemoryFile::new(bytes);
    request.options.format = Some(format.into());
    let (file, mut batch, mut counters) =
        (contents.describe("data"), Batch::default(), Counters::default());
    for start in (0..file.len.max(1)).step_by(split_size) {
        let mut scan = Scan::open(&contents, &Formats::default(), &file, &request)?;
        scan.select(Split {
            start,
            end: file.len.min(start.saturating_add(split_size as u64)),
            exact: true,
        })?;
        while scan.read(&mut batch)? {
            batch.rows().try_for_each(&mut visit_row)?;
        }
        scan.finish(&mut counters);
    }
    Ok(counters)
}

fn read_rows<T: DeserializeOwned>(bytes: &[u8], format: &str, split_size: usize) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    let request = Request::new(<T as Record>::shape());
    scan_rows(bytes, format, request, split_size, |row| {
        T::from_row(row).map(|row| rows.push(row))
    })?;
    Ok(rows)
}

fn serialize_rows<T: serde::Serialize>(rows: &[T], format: &str, flush_interval: usize) -> Vec<u8> {
    write_file(&create_layout(format), flush_interval, |out| {
        rows.iter().try_for_each(|row| out.write(row))
    })
    .unwrap()
}

/// A split size that gives one split per file.
const UNSPLIT: usize = usize::MAX;
