//! `WriteOptions::partition_by`: buffers a task's rows in one bucket per directory.
//!
//! A full bucket is written to a task-local file, if its directory is frequent enough, up to a limit
//! of open files. All other rows are shuffled a bucket at a time, and [regrouped](crate::sink::regroup).

use std::collections::HashMap;
use std::rc::Rc;

use mr_core::output::{Chunk, PartitionKeys, RowBuffer, RowScanner, Rows, Sink};
use mr_core::{Buffer, CsvRowScanner, Result};

use super::bucket_cache::BucketCache;
use super::part::Part;
use super::part_writer::PartWriter;
use super::regroup::{PartSchema, RowBlock};
use crate::storage::hive::push_directory;

/// Size at which a bucket is flushed, in bytes, including its row offsets.
const BUCKET_BYTES: usize = 64 << 10;
/// The flush size in a task without task-local files, where a full bucket triggers no file creation.
const SHUFFLED_BUCKET_BYTES: usize = 16 << 10;
/// Estimated memory of an empty bucket and its directory name, in bytes.
const BUCKET_OVERHEAD: usize = 512;
/// Maximum memory of all buckets. Above it, blocks barely lengthen and page-fault cost grows.
const MAX_MEMORY: usize = 64 << 20;
/// Maximum number of bytes received between two memory checks, each of which visits every bucket.
const MEMORY_CHECK_INTERVAL: usize = 256 << 10;

/// The shuffle that receives the blocks of buckets without a task-local file.
pub(crate) trait BlockShuffle {
    fn send_block(&mut self, key: &[u8], block: &RowBlock) -> Result;
}

/// The resource limits of one [`PartitionedWriter`].
#[derive(Clone, Copy)]
pub(crate) struct WriterLimits {
    /// The task's index among all tasks that write rows, in row order.
    pub task: usize,
    /// Maximum number of task-local files.
    pub files: usize,
    /// A directory gets such a file only if it has at least this fraction of the rows' bytes.
    pub min_fraction: f64,
    /// Maximum memory of the buckets that have no file, in bytes.
    pub memory: usize,
}

impl WriterLimits {
    /// Memory of a bucket that has a file, excluding the file's buffers, in bytes.
    pub const MEMORY_PER_FILE: usize = 2 * BUCKET_BYTES;
}

/// The sink of a partitioned job. It routes each row to the bucket of its directory.
pub(crate) struct PartitionedWriter<S> {
    /// The schema of each output, by output name.
    schemas: HashMap<String, Rc<SharedSchema>>,
    buckets: Vec<Bucket>,
    bucket_bytes: usize,
    index_by_directory: HashMap<String, usize>,
    cache: BucketCache,
    /// Bytes received since the memory of the buckets was last summed.
    unchecked_bytes: usize,
    /// Bytes of the rows of all earlier chunks.
    received_bytes: u64,
    limits: WriterLimits,
    parts: PartWriter,
    pub shuffle: S,
    /// Whether tasks whose rows have different columns may share a file, as in JSON Lines.
    pub allows_mixed_columns: bool,
    /// False if the rows are regrouped only to fill files, and so have no partition keys.
    pub has_partition_columns: bool,
}

/// The schema that all directories of one output share, and its encoding for shuffled blocks.
struct SharedSchema {
    schema: PartSchema,
    encoded: Buffer,
}

struct Bucket {
    directory: String,
    shared: Rc<SharedSchema>,
    has_file: bool,
    /// The writer's `received_bytes` when `buffer` was last emptied.
    start_offset: u64,
    buffer: RowBuffer,
}

impl<S: BlockShuffle> PartitionedWriter<S> {
    pub fn new(limits: WriterLimits, mut parts: PartWriter, shuffle: S) -> Self {
        parts.sequence_number = 2 * limits.task + 1;
        Self {
            unchecked_bytes: 0,
            received_bytes: 0,
            schemas: HashMap::new(),
            buckets: Vec::new(),
            bucket_bytes: if limits.files > 0 { BUCKET_BYTES } else { SHUFFLED_BUCKET_BYTES },
            index_by_directory: HashMap::new(),
            cache: BucketCache::default(),
            limits: WriterLimits { memory: limits.memory.min(MAX_MEMORY), ..limits },
            parts,
            shuffle,
            allows_mixed_columns: false,
            has_partition_columns: true,
        }
    }

    /// Flushes all buckets, and closes the task-local files.
    pub fn finish(&mut self) -> Result<Vec<Part>> {
        (0..self.buckets.len()).try_for_each(|index| self.flush_bucket(index))?;
        self.parts.finish()
    }

    fn partition_rows(
        &mut self,
        rows: Rows,
        keys: PartitionKeys,
        shared: &Rc<SharedSchema>,
    ) -> Result {
        for (row, key) in rows.iter().zip(keys.keys.iter()) {
            let index = match self.cache.get(key) {
                Some(index) => index,
                None => self.resolve_key(key, keys, shared)?,
            };
            self.push_row(index, row)?;
        }
        Ok(())
    }

    /// Returns the bucket index of a key that is not cached, by the name of its directory.
    #[inline(never)]
    fn resolve_key(
        &mut self,
        key: &[u8],
        keys: PartitionKeys,
        shared: &Rc<SharedSchema>,
    ) -> Result<usize> {
        let index = self.get_or_create_bucket(&format_directory(key, keys)?, shared)?;
        self.cache.insert(key, index);
        Ok(index)
    }

    #[inline(always)]
    fn push_row(&mut self, index: usize, row: &[u8]) -> Result {
        let buffer = &mut self.buckets[index].buffer;
        buffer.push_row(row);
        if buffer.end() + size_of_val(buffer.get_bounds()) < self.bucket_bytes {
            Ok(())
        } else {
            self.flush_full_bucket(index)
        }
    }

    #[cold]
    fn flush_full_bucket(&mut self, index: usize) -> Result {
        let bucket = &mut self.buckets[index];
        let min_bytes =
            (self.received_bytes - bucket.start_offset) as f64 * self.limits.min_fraction;
        if !bucket.has_file && self.limits.files > 0 && bucket.buffer.end() as f64 >= min_bytes {
            bucket.has_file = true;
            self.limits.files -= 1;
        }
        self.flush_bucket(index)
    }

    fn flush_bucket(&mut self, index: usize) -> Result {
        let Bucket { directory, shared, has_file, start_offset, buffer } = &mut self.buckets[index];
        *start_offset = self.received_bytes;
        if *has_file {
            self.parts.write(shared.schema.build_chunk(directory, buffer.get_rows()))?;
        } else if buffer.get_row_count() > 0 {
            let (sequence_number, schema) = (2 * self.limits.task, &*shared.encoded);
            let (bounds, bytes) = (buffer.get_bounds().into(), &*buffer.bytes);
            let block = RowBlock { sequence_number, directory, schema, bounds, bytes };
            let key_schema =
                if self.allows_mixed_columns { &PartSchema::default() } else { &shared.schema };
            self.shuffle.send_block(&key_schema.build_shuffle_key(directory), &block)?;
        }
        if buffer.end() > WriterLimits::MEMORY_PER_FILE {
            *buffer = RowBuffer::default();
        }
        buffer.clear();
        Ok(())
    }

    /// Returns the index of the bucket for `directory`, which it creates if necessary.
    fn get_or_create_bucket(
        &mut self,
        directory: &str,
        shared: &Rc<SharedSchema>,
    ) -> Result<usize> {
        if let Some(&index) = self.index_by_directory.get(directory) {
            return Ok(index);
        }
        if self.buckets.len() * BUCKET_OVERHEAD > self.limits.memory / 2 {
            self.evict_buckets()?;
        }
        self.index_by_directory.insert(directory.to_owned(), self.buckets.len());
        let (directory, shared, buffer) =
            (directory.to_owned(), shared.clone(), RowBuffer::default());
        let start_offset = self.received_bytes;
        self.buckets.push(Bucket { directory, shared, has_file: false, start_offset, buffer });
        Ok(self.buckets.len() - 1)
    }

    /// Flushes and drops the buckets that have no file.
    fn evict_buckets(&mut self) -> Result {
        (0..self.buckets.len()).try_for_each(|index| self.flush_bucket(index))?;
        self.buckets.retain(|bucket| bucket.has_file);
        self.index_by_directory =
            self.buckets.iter().map(|it| it.directory.clone()).zip(0..).collect();
        self.cache.clear();
        Ok(())
    }

    fn get_or_create_schema(&mut self, chunk: Chunk) -> Result<Rc<SharedSchema>> {
        if !self.schemas.contains_key(chunk.name) {
            let schema = PartSchema { columns: chunk.columns.to_vec(), header: chunk.header };
            let shared = SharedSchema { encoded: schema.encode()?, schema };
            self.schemas.insert(chunk.name.to_owned(), Rc::new(shared));
        }
        Ok(self.schemas[chunk.name].clone())
    }
}

impl<S: BlockShuffle> Sink for PartitionedWriter<S> {
    fn write(&mut self, chunk: Chunk<'_>) -> Result {
        let shared = self.get_or_create_schema(chunk)?;
        if let Some(keys) = chunk.partition_keys {
            self.partition_rows(chunk.rows, keys, &shared)?;
            self.unchecked_bytes += keys.keys.bytes().len();
        } else {
            // A named output, or one without partition columns, is one directory.
            let index = self.get_or_create_bucket(chunk.name, &shared)?;
            chunk.rows.iter().try_for_each(|row| self.push_row(index, row))?;
        }
        self.unchecked_bytes += chunk.rows.bytes().len();
        self.received_bytes += chunk.rows.bytes().len() as u64;
        if self.unchecked_bytes < MEMORY_CHECK_INTERVAL.min(self.limits.memory / 8) {
            return Ok(());
        }
        self.unchecked_bytes = 0;
        let used_bytes: usize =
            self.buckets.iter().filter(|it| !it.has_file).map(Bucket::get_memory_size).sum();
        if used_bytes > self.limits.memory { self.evict_buckets() } else { Ok(()) }
    }

    fn create_row_scanner(&self) -> Option<Box<dyn RowScanner>> {
        self.has_partition_columns.then(|| Box::new(CsvRowScanner::default()) as _)
    }
}

impl Bucket {
    fn get_memory_size(&self) -> usize {
        BUCKET_OVERHEAD + self.buffer.get_allocated_bytes()
    }
}

/// Returns the relative directory of `key`, such as `year=2027/month=1`.
fn format_directory(key: &[u8], keys: PartitionKeys) -> Result<String> {
    let mut path = Vec::with_capacity(64);
    for (column, value) in keys.decode_key(key) {
        push_directory(column, value, &mut path)?;
        path.push(b'/');
    }
    path.pop();
    Ok(String::from_utf8(path)?)
}
