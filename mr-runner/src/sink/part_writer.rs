//! Writes the part files of one task.

use std::sync::Arc;

use mr_core::output::{Chunk, Compression, Layout, Rows, Sink};
use mr_core::{Batch, Column, Output, Result};

use super::options::{Target, WriteOptions};
use super::part::Part;
use super::part_file::PartFile;
use crate::memory::budget::create_part_limit_error;
use crate::storage::Storage;
use crate::storage::committer::{PART_BUFFER_BYTES, UnsyncedFile, sync_files};
use crate::storage::path_prefix::PathPrefix;
use crate::storage::uploads::PartUploader;

/// Writes a task's rows to part files, and rolls over to a new file when one is full. A file is
/// created only when it receives a row.
pub(crate) struct PartWriter {
    storage: Arc<dyn Storage>,
    layout: Layout,
    options: WriteOptions,
    target: Target,
    path_prefix: PathPrefix,
    /// The open files, at most one per output directory.
    open_files: Vec<PartFile>,
    closed_parts: Vec<Part>,
    /// Closed files that await one batched fsync.
    unsynced: Vec<UnsyncedFile>,
    /// Maximum length of `unsynced`.
    pub max_unsynced_files: usize,
    /// Maximum number of parts, whose metadata stays in memory.
    pub max_part_count: usize,
    /// The columns of the latest part, which the next part shares if they are equal.
    columns: Arc<[Column]>,
    /// The [`Part::sequence_number`] of the files created next.
    pub sequence_number: usize,
    /// Bytes of direct I/O buffers for each file of the main output, if it uses direct I/O.
    pub direct_memory: Option<usize>,
    /// Set if the parts are uploaded to an object store while they are written.
    pub uploader: Option<Arc<dyn PartUploader>>,
}

impl PartWriter {
    pub fn new(
        storage: Arc<dyn Storage>,
        layout: &Layout,
        options: &WriteOptions,
        target: Target,
        path_prefix: PathPrefix,
    ) -> Self {
        let (layout, options) = (layout.clone(), options.clone());
        let (
            open_files,
            closed_parts,
            unsynced,
            max_unsynced_files,
            sequence_number,
            direct_memory,
        ) = Default::default();
        Self {
            max_part_count: usize::MAX,
            columns: Arc::default(),
            uploader: None,
            storage,
            layout,
            options,
            target,
            path_prefix,
            open_files,
            closed_parts,
            unsynced,
            max_unsynced_files,
            sequence_number,
            direct_memory,
        }
    }

    /// Returns the maximum memory of a task's `Output` and `PartWriter` together, in bytes.
    pub fn memory(layout: &Layout, options: &WriteOptions) -> usize {
        Self::iter_file_memory(layout, options).map(|bytes| Output::MEMORY + bytes).sum()
    }

    /// Returns the maximum memory of one open file of any output, in bytes.
    pub fn estimate_memory_per_file(layout: &Layout, options: &WriteOptions) -> usize {
        Self::iter_file_memory(layout, options).max().unwrap_or_default()
    }

    /// Iterates over the maximum memory of one open file of each output, in bytes.
    fn iter_file_memory(layout: &Layout, options: &WriteOptions) -> impl Iterator<Item = usize> {
        layout.iter_outputs().map(|(name, _)| {
            let (layout, options) = options.select_output(layout, name);
            Self::estimate_file_memory(layout, &options)
        })
    }

    fn estimate_file_memory(layout: &Layout, options: &WriteOptions) -> usize {
        /// A columnar writer's builder, encoder and inferred type of one column, in bytes.
        const COLUMN_WRITER_BYTES: usize = 7 << 10;
        let compressor = match options.compress {
            None => 0,
            Some(Compression::Gzip) => 512 << 10,
            Some(Compression::Zstd) => 4 << 20,
        };
        let columns = layout.columns.as_ref().filter(|_| layout.format.is_columnar());
        let column_bytes = columns.map_or(0, Vec::len) * COLUMN_WRITER_BYTES;
        layout.format.memory() + column_bytes + compressor + PART_BUFFER_BYTES
    }

    /// Closes and fsyncs the files. The parts of each directory are returned in row order.
    pub fn finish(&mut self) -> Result<Vec<Part>> {
        let (parts, unsynced) = self.finish_unsynced()?;
        sync_files(&unsynced).map(|()| parts)
    }

    /// Like [`finish`](Self::finish), but returns the files that the caller must still fsync.
    pub fn finish_unsynced(&mut self) -> Result<(Vec<Part>, Vec<UnsyncedFile>)> {
        self.close_all()?;
        Ok((std::mem::take(&mut self.closed_parts), std::mem::take(&mut self.unsynced)))
    }

    /// Opens a new part in `directory`. It is kept even if it receives no rows.
    pub(super) fn open_part(
        &mut self,
        directory: &str,
        columns: &[Column],
        header: bool,
    ) -> Result {
        let part_index = self.open_files.len() + self.closed_parts.len();
        if part_index >= self.max_part_count {
            return Err(create_part_limit_error(self.max_part_count));
        }
        let (layout, options) = self.options.select_output(&self.layout, directory);
        let extension = options.extension(layout);
        let path = self.path_prefix.with_suffix(&format!("part-{part_index}.{extension}"));
        if *self.columns != *columns {
            self.columns = columns.into();
        }
        let (directory, columns) = (directory.to_owned(), Arc::clone(&self.columns));
        let part = Part {
            path,
            directory,
            columns,
            header,
            sequence_number: self.sequence_number,
            index: part_index as u32,
            ..Part::default()
        };
        let direct = self.direct_memory.filter(|_| part.output().is_empty());
        let create_upload = |part: &Part, options| match &self.uploader {
            Some(uploader) => uploader
                .create_part(&part.path, part.format_object_path(uploader.get_tag(), &extension)),
            None => self.storage.get_committer().create_part(&part.path, options),
        };
        self.open_files.push(PartFile::create(
            create_upload,
            part,
            layout,
            &options,
            self.target,
            direct,
        )?);
        Ok(())
    }

    /// Returns the index in `open_files` of the part in `directory`.
    fn find_or_open_part(
        &mut self,
        directory: &str,
        columns: &[Column],
        header: bool,
    ) -> Result<usize> {
        match self.open_files.iter().position(|file| file.part.directory == directory) {
            Some(index) => Ok(index),
            None => self.open_part(directory, columns, header).map(|()| self.open_files.len() - 1),
        }
    }

    pub(super) fn close_all(&mut self) -> Result {
        std::mem::take(&mut self.open_files).into_iter().try_for_each(|file| self.close_file(file))
    }

    fn close_file(&mut self, file: PartFile) -> Result {
        let (part, file) = file.finish()?;
        self.unsynced.extend(file);
        self.closed_parts.push(part);
        if self.unsynced.len() > self.max_unsynced_files {
            sync_files(&std::mem::take(&mut self.unsynced))?;
        }
        Ok(())
    }
}

impl Sink for PartWriter {
    fn write(&mut self, chunk: Chunk<'_>) -> Result {
        let mut rows: Rows = chunk.rows;
        while !rows.is_empty() {
            let index = self.find_or_open_part(chunk.name, chunk.columns, chunk.header)?;
            match self.open_files[index].write(rows)? {
                0 => {
                    let full_file = self.open_files.swap_remove(index);
                    self.close_file(full_file)?;
                }
                written_count => rows = rows.slice(written_count..rows.len()),
            }
        }
        Ok(())
    }

    fn try_write_batch(&mut self, name: &str, columns: &[Column], batch: &Batch) -> Result<bool> {
        let index = self.find_or_open_part(name, columns, true)?;
        self.open_files[index].try_write_batch(batch)
    }
}
