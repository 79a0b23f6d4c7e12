//! One open part file: a format's writer, a compressor and a file writer.

use std::io::{self, Write};
use std::path::PathBuf;

use mr_core::output::{Layout, Rows, Writer};
use mr_core::{Batch, Error, IoContext, Result};

use super::compressor::Compressor;
use super::options::{Target, WriteOptions};
use super::part::Part;
use crate::storage::committer::{FinishedPart, PartOptions, PartUpload, UnsyncedFile};
use crate::storage::uploads::RECORD_EXTENSION;

/// Upper bound on the size of a compressed stream's header and trailer, in bytes.
const MAX_FRAMING_BYTES: u64 = 64;

/// The stream that a format writes to. It records the first I/O error, because a format may discard
/// the error or its path.
struct PartStream {
    compressor: Compressor<Box<dyn PartUpload>>,
    path: PathBuf,
    first_error: Option<Error>,
}

impl PartStream {
    /// Runs an I/O `action`, and records its error.
    fn record_error<T>(
        &mut self,
        action: impl FnOnce(&mut dyn Write) -> io::Result<T>,
    ) -> io::Result<T> {
        action(self.compressor.input())
            .io_context("write", &self.path)
            .map_err(|error| io::Error::other(self.first_error.get_or_insert(error).to_string()))
    }

    /// Runs a format's `action` on this stream. A recorded I/O error overrides its result.
    fn run_checked<T>(&mut self, action: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
        let result = action(self);
        self.first_error.clone().map_or(result, Err)
    }
}

impl Write for PartStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.record_error(|out| out.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.record_error(|out| out.flush())
    }
}

/// A part that is being written, with its row and size limits.
pub struct PartFile {
    pub part: Part,
    writer: Box<dyn Writer>,
    stream: PartStream,
    max_rows: u64,
    max_bytes: u64,
    /// Uncompressed bytes written since `part.bytes` was measured: an upper bound on file growth.
    unmeasured_bytes: u64,
}

impl PartFile {
    /// Creates the file of `part`, by a call of `create_upload`.
    pub fn create(
        create_upload: impl FnOnce(&Part, PartOptions) -> io::Result<Box<dyn PartUpload>>,
        part: Part,
        layout: &Layout,
        options: &WriteOptions,
        target: Target,
        direct_memory: Option<usize>,
    ) -> Result<Self> {
        let path = part.path.clone();
        let compression = options.outer_compression(layout);
        let part_options =
            PartOptions { is_durable: target == Target::Directory, buffer_memory: direct_memory };
        let upload = create_upload(&part, part_options).io_context("create", &path)?;
        let compressor = Compressor::new(upload, compression).io_context("compress", &path)?;
        let mut stream = PartStream { compressor, path, first_error: None };
        let is_concatenated =
            target == Target::Stdout || options.single_file && layout.format.is_concatenable();
        let header = part.header && !is_concatenated;
        let writer =
            stream.run_checked(|out| options.open_writer(layout, &part.columns, header, out))?;
        let framing_bytes = compression.map_or(0, |_| MAX_FRAMING_BYTES);
        let max_bytes = options.max_file_size.unwrap_or(u64::MAX).saturating_sub(framing_bytes);
        let max_rows = options.max_file_rows.unwrap_or(u64::MAX);
        let mut file = Self { part, writer, stream, max_rows, max_bytes, unmeasured_bytes: 0 };
        if options.max_file_size.is_some() {
            file.measure_size()?;
        }
        Ok(file)
    }

    /// Writes a prefix of `rows` and returns its row count, which is 0 if the file is full.
    pub fn write(&mut self, rows: Rows<'_>) -> Result<usize> {
        let get_remaining_bytes =
            |file: &Self| file.max_bytes.saturating_sub(file.part.bytes + file.unmeasured_bytes);
        // Measuring flushes a compressed block, so skip it below 1/16 of the size limit.
        if rows.fitting(get_remaining_bytes(self)) == 0
            && self.unmeasured_bytes > self.max_bytes / 16
        {
            self.measure_size()?;
        }
        let fitting_count =
            rows.fitting(get_remaining_bytes(self)).max(usize::from(self.part.rows == 0));
        let rows =
            rows.slice(0..(self.max_rows - self.part.rows).min(fitting_count as u64) as usize);
        if rows.is_empty() {
            return Ok(0);
        }
        let written_count = self.stream.run_checked(|out| self.writer.write(rows, out))?;
        if written_count > rows.len() || (written_count == 0 && self.part.rows == 0) {
            let row_count = rows.len();
            return Err(Error::new(format_args!(
                "Writer::write returned {written_count}: expected 1..={row_count} rows"
            )));
        }
        self.part.rows += written_count as u64;
        self.unmeasured_bytes += rows.slice(0..written_count).bytes().len() as u64;
        Ok(written_count)
    }

    /// Writes all rows of `batch` and returns true, or writes none and returns false.
    pub fn try_write_batch(&mut self, batch: &Batch) -> Result<bool> {
        let row_count = batch.len() as u64;
        // Only encoded rows give an upper bound on the file's growth.
        let is_written = self.part.rows + row_count <= self.max_rows
            && self.max_bytes == u64::MAX
            && self.stream.run_checked(|out| self.writer.try_write_batch(batch, out))?;
        self.part.rows += if is_written { row_count } else { 0 };
        Ok(is_written)
    }

    /// Ends the file. The caller must sync a durable part.
    pub fn finish(mut self) -> Result<(Part, Option<UnsyncedFile>)> {
        self.stream.run_checked(|out| self.writer.finish(out))?;
        let PartStream { compressor, path, .. } = self.stream;
        let upload = compressor.finish().io_context("write", &path)?;
        let bytes = upload.get_len();
        let (file, checksum) = match upload.finish().io_context("write", &path)? {
            FinishedPart::Unsynced(file) => (Some(file), None),
            FinishedPart::Uploading(file) => {
                self.part.path.add_extension(RECORD_EXTENSION);
                (Some(file), None)
            }
            FinishedPart::Checksum(checksum) => (None, Some(checksum)),
        };
        Ok((Part { bytes, checksum, ..self.part }, file))
    }

    /// Flushes all buffered rows and updates `part.bytes`.
    fn measure_size(&mut self) -> Result {
        self.stream.run_checked(|out| self.writer.flush(out).and_then(|()| Ok(out.flush()?)))?;
        self.part.bytes = self.stream.compressor.output().get_len();
        self.unmeasured_bytes = 0;
        Ok(())
    }
}
