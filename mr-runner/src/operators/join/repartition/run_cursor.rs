//! A cursor over the keys and values of one sorted run of a join's input. It verifies each batch.

use std::cmp::Ordering;

use mr_core::{Emit, Mapper, Result, Row, hash_partition};

use crate::operators::join::RawJoiner;
use crate::operators::join::key_value_batch::{BatchValues, KeyValueBatch};
use crate::shuffle::record::KeyPrefix;
use crate::task::emitter::{RowCollector, map_current_batch};
use crate::task::sorted_source::reader::{RunDefect, RunInput, RunReader};

/// The rows of one key in a batch.
struct Group {
    prefix: KeyPrefix,
    /// The index of the row after the group's last.
    end_row: usize,
}

/// Adds each row of the reader's batch to a [`KeyValueBatch`].
#[derive(Clone)]
struct BatchFiller<J> {
    joiner: J,
    batch: KeyValueBatch,
}

impl<J: RawJoiner> Mapper for BatchFiller<J> {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    #[inline(always)]
    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        self.batch.add(&mut self.joiner, row, None, out.output()).map(drop)
    }
}

impl<J: RawJoiner> BatchFiller<J> {
    /// Replaces the batch with the next rows that have a key. It is empty at the end of the run.
    #[inline(never)]
    fn fill_batch(&mut self, RunInput { reader, position, output, .. }: RunInput) -> Result {
        self.batch.clear();
        while self.batch.len() == 0 {
            if !reader.next_batch()? {
                self.batch.report_null_count(output);
                return self.joiner.finish(output);
            }
            *position = map_current_batch(self, reader, &mut RowCollector, output)?;
        }
        Ok(())
    }
}

pub struct RunCursor<'a, J> {
    /// `None` at the end of the run.
    reader: Option<RunReader<'a>>,
    filler: BatchFiller<J>,
    /// The index of the task's partition, and the number of partitions.
    partition: (usize, usize),
    groups: Vec<Group>,
    /// Whether any key of the batch is longer than a [`KeyPrefix`].
    has_long_keys: bool,
    /// The last key of the previous batch.
    last_key: Vec<u8>,
    /// The indices of the current group and row.
    group: usize,
    row: usize,
}

impl<'a, J: RawJoiner> RunCursor<'a, J> {
    /// Creates a cursor whose batch is empty. `partition` is an index and the partition count.
    pub fn new(
        mut reader: RunReader<'a>,
        mut joiner: J,
        batch: KeyValueBatch,
        partition: (usize, usize),
    ) -> Result<Self> {
        reader.run_mapper(|input| joiner.start(input.task))?;
        let (groups, has_long_keys, last_key, group, row) = Default::default();
        let (reader, filler) = (Some(reader), BatchFiller { joiner, batch });
        Ok(Self { reader, filler, partition, groups, has_long_keys, last_key, group, row })
    }

    #[inline]
    pub fn get_input(&self) -> usize {
        self.filler.batch.input
    }

    /// Reads a batch if the current one is consumed. Returns false at the end of the run.
    #[inline]
    pub fn ensure_row(&mut self) -> Result<bool> {
        if self.group < self.groups.len() { Ok(true) } else { self.read_batch() }
    }

    /// Whether the current key has no further rows in the next batch.
    #[inline]
    pub fn has_complete_group(&self) -> bool {
        self.group + 1 < self.groups.len()
    }

    #[inline]
    pub fn get_key(&self) -> &[u8] {
        self.filler.batch.key(self.row)
    }

    /// Returns the key of the group that [`take_group`](Self::take_group) has just consumed.
    pub fn get_previous_key(&self) -> &[u8] {
        self.filler.batch.key(self.row - 1)
    }

    #[inline(always)]
    pub fn compare_keys(&self, other: &Self) -> Ordering {
        let [prefix, other_prefix] = [self, other].map(|it| it.groups[it.group].prefix.bits());
        if (self.has_long_keys | other.has_long_keys) && prefix == other_prefix {
            return self.get_key().cmp(other.get_key());
        }
        prefix.cmp(&other_prefix)
    }

    /// Consumes the current row, and returns its value.
    #[inline]
    pub fn take_row(&mut self) -> &[u8] {
        self.row += 1;
        self.group += usize::from(self.row == self.groups[self.group].end_row);
        self.filler.batch.get_values(self.row - 1..self.row).next().unwrap_or_default()
    }

    /// Consumes the batch's rows of the current key, and returns their values.
    #[inline(always)]
    pub fn take_group(&mut self) -> BatchValues<'_> {
        let rows = self.row..self.groups[self.group].end_row;
        (self.group, self.row) = (self.group + 1, rows.end);
        self.filler.batch.get_values(rows)
    }

    #[inline(never)]
    fn read_batch(&mut self) -> Result<bool> {
        let Some(mut reader) = self.reader.take() else { return Ok(false) };
        reader.run_mapper(|input| self.filler.fill_batch(input))?;
        self.groups.clear();
        (self.group, self.row) = (0, 0);
        if self.filler.batch.len() == 0 {
            reader.finish();
            return Ok(false);
        }
        self.list_groups().map_err(|defect| reader.create_defect_error(defect))?;
        self.reader = Some(reader);
        Ok(true)
    }

    /// Finds the groups of a batch that is not empty, and verifies their order and partition.
    #[inline(never)]
    fn list_groups(&mut self) -> Result<(), RunDefect> {
        let (batch, (partition, partition_count)) = (&self.filler.batch, self.partition);
        let mut previous_key = batch.key(0);
        if previous_key < &self.last_key[..] {
            return Err(RunDefect::Unsorted);
        }
        let (mut previous_prefix, mut has_long_keys) =
            (batch.load_key_prefix(0..previous_key.len()), false);
        let (mut start, mut is_in_partition) = (0, true);
        for (row, key) in batch.keys().enumerate() {
            let prefix = batch.load_key_prefix(start..start + key.len());
            start += key.len();
            let mut ordering = previous_prefix.bits().cmp(&prefix.bits());
            if key.len() > size_of::<KeyPrefix>() {
                has_long_keys = true;
                ordering = ordering.then_with(|| previous_key.cmp(key));
            }
            match ordering {
                Ordering::Equal => continue,
                Ordering::Greater => return Err(RunDefect::Unsorted),
                Ordering::Less => self.groups.push(Group { prefix: previous_prefix, end_row: row }),
            }
            is_in_partition &= hash_partition(key, partition_count) == partition;
            (previous_key, previous_prefix) = (key, prefix);
        }
        self.groups.push(Group { prefix: previous_prefix, end_row: batch.len() });
        previous_key.clone_into(&mut self.last_key);
        self.has_long_keys = has_long_keys;
        match is_in_partition && hash_partition(batch.key(0), partition_count) == partition {
            true => Ok(()),
            false => Err(RunDefect::WrongBucket),
        }
    }
}
