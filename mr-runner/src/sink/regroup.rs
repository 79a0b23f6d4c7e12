//! The shuffle that groups rows by directory, so that the file count does not grow with the task
//! count.
//!
//! ```text
//! key    | directory | 0 | hash of the columns' names: u64 |
//! value  a `RowBlock`
//! ```
//!
//! A task may also write a task-local file to a directory. To preserve row order, each source of rows
//! has a sequence number: `2n` for the blocks that task `n` shuffled, and `2n + 1` for its
//! task-local files. No regrouped file spans the sequence number of a task-local file.

use std::borrow::Cow;
use std::collections::BTreeSet;

use mr_core::output::{Chunk, Rows, Sink};
use mr_core::{Buffer, Column, Result, value};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::part::Part;
use super::part_writer::PartWriter;

/// The columns and header flag that are needed to open a part.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct PartSchema {
    pub columns: Vec<Column>,
    pub header: bool,
}

impl PartSchema {
    /// Returns the shuffle key for `directory`. It includes the column names, so that rows with
    /// different columns go to different parts, where `require_same_columns` detects them.
    pub fn build_shuffle_key(&self, directory: &str) -> Vec<u8> {
        let hash =
            |seed, column: &Column| XxHash3_64::oneshot_with_seed(seed, column.name.as_bytes());
        let names_hash = self.columns.iter().fold(0, hash);
        [directory.as_bytes(), &[0], &names_hash.to_le_bytes()].concat()
    }

    pub fn encode(&self) -> Result<Buffer> {
        let mut encoded = Buffer::default();
        value::encode(self, &mut encoded).map(|()| encoded)
    }

    pub fn build_chunk<'a>(&'a self, directory: &'a str, rows: Rows<'a>) -> Chunk<'a> {
        Chunk {
            name: directory,
            columns: &self.columns,
            header: self.header,
            rows,
            partition_keys: None,
        }
    }
}

/// A run of one task's rows for one directory: the value of a shuffle record.
#[derive(Serialize, Deserialize)]
pub(crate) struct RowBlock<'a> {
    pub(super) sequence_number: usize,
    pub(super) directory: &'a str,
    /// An encoded [`PartSchema`].
    pub(super) schema: &'a [u8],
    pub(super) bounds: Cow<'a, [usize]>,
    pub(super) bytes: &'a [u8],
}

/// A file that a map or reduce task wrote directly, without the shuffle.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TaskLocalFile {
    directory: String,
    sequence_number: usize,
    /// The name of the attempt that wrote it.
    attempt: String,
}

impl TaskLocalFile {
    /// Describes the parts that were written before the regrouping, in ascending order.
    pub fn from_parts(parts: &[Part]) -> Vec<Self> {
        let describe = |part: &Part| Self {
            directory: part.directory.clone(),
            sequence_number: part.sequence_number,
            attempt: part.path.file_prefix().unwrap_or_default().to_string_lossy().into_owned(),
        };
        // Parts that one task rolled over into count as one file.
        parts.iter().map(describe).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// Writes shuffled blocks to files.
pub(crate) struct RegroupWriter<'p> {
    parts: PartWriter,
    task_local_files: &'p [TaskLocalFile],
    key: Vec<u8>,
    schema: PartSchema,
    /// The sequence number of the next task-local file, before which the open part must end.
    end_sequence_number: usize,
    /// Whether a part has the rows of only one task, as those of a bucketed output must.
    pub separates_tasks: bool,
}

impl<'p> RegroupWriter<'p> {
    pub fn new(parts: PartWriter, task_local_files: &'p [TaskLocalFile]) -> Self {
        Self {
            parts,
            task_local_files,
            key: Vec::new(),
            schema: PartSchema::default(),
            end_sequence_number: 0,
            separates_tasks: false,
        }
    }

    /// Writes an encoded block. Blocks with equal keys must be consecutive, by sequence number.
    pub fn write(&mut self, key: &[u8], block: &[u8]) -> Result {
        let RowBlock { sequence_number, directory, schema, bounds, bytes } = value::decode(block)?;
        if self.key != key || sequence_number > self.end_sequence_number {
            self.parts.close_all()?;
            let next_index = self.task_local_files.partition_point(|it| {
                (&*it.directory, it.sequence_number) <= (directory, sequence_number)
            });
            let next = self.task_local_files.get(next_index).filter(|it| it.directory == directory);
            self.end_sequence_number = next.map_or(usize::MAX, |it| it.sequence_number);
            if self.separates_tasks {
                self.end_sequence_number = sequence_number;
            }
            (self.key, self.schema) = (key.to_vec(), value::decode(schema)?);
            self.parts.sequence_number = sequence_number;
        }
        self.parts.write(self.schema.build_chunk(directory, Rows::new(bytes, &bounds)))
    }

    pub fn finish(mut self) -> Result<Vec<Part>> {
        self.parts.finish()
    }
}
