//! The buffers behind a reducer's `Values::split` and `Values::rewindable`.

use std::ops::Range;

use mr_core::group_reader::{StorePosition, ValueBufferLimits, ValueStore};
use mr_core::{Buffer, Error, Result, Task};
use mr_distcache::ValueList;

use super::row_buffer::SpillableRowBuffer;

/// A [`ValueStore`] whose lists spill to scratch files. A [`StorePosition::block`] is a file offset.
/// The block in memory has the offset at which it would be spilled, so a spill moves no position.
pub struct SpillableValueStore {
    lists: [SpillableList; 2],
    /// The memory that remains for values that are longer than a block.
    spare_bytes: usize,
    task: Task,
}

struct SpillableList {
    rows: SpillableRowBuffer,
    /// The spilled block that was read last, and its range in the file.
    block: Buffer,
    block_range: Range<u64>,
    has_file: bool,
}

impl SpillableValueStore {
    /// Creates an empty store. A task has at most one that spills, because the files' names are fixed.
    pub fn new(task: &Task) -> Self {
        let ValueBufferLimits { block_bytes, spare_bytes } = task.value_buffer_limits;
        let lists = [0, 1].map(|list| SpillableList {
            rows: SpillableRowBuffer::new(block_bytes, task.scratch(&format!("values-{list}"))),
            block: Buffer::default(),
            block_range: 0..0,
            has_file: false,
        });
        Self { lists, spare_bytes, task: task.clone() }
    }
}

impl ValueStore for SpillableValueStore {
    fn clear(&mut self, list: usize) {
        self.lists[list].rows.clear();
        self.lists[list].block_range = 0..0;
    }

    fn push(&mut self, list: usize, value: &[u8]) -> Result<StorePosition> {
        let SpillableList { rows, has_file, .. } = &mut self.lists[list];
        rows.push(value, &mut self.spare_bytes)?;
        *has_file |= rows.has_spilled();
        Ok(StorePosition { block: rows.file().len(), offset: rows.in_memory().as_bytes().len() })
    }

    fn read(&mut self, list: usize, position: &mut StorePosition) -> Result<&[u8]> {
        let SpillableList { rows, block, block_range, .. } = &mut self.lists[list];
        while position.block < rows.file().len() {
            if !block_range.contains(&position.block) {
                // A nested loop may run for long without reading from the merge, which also checks.
                self.task.check()?;
                *block_range = position.block..rows.file().read_block(position.block, block)?;
            }
            if position.offset < block.len() {
                return read_value(block, &mut position.offset);
            }
            *position = StorePosition { block: block_range.end, offset: 0 };
        }
        read_value(rows.in_memory().as_bytes(), &mut position.offset)
    }

    fn remove_files(&mut self) -> Result {
        let mut lists = self.lists.iter_mut().filter(|list| list.has_file);
        lists.try_for_each(|list| std::mem::take(&mut list.rows).remove())
    }
}

/// Returns the value at `offset` in `block`, and advances `offset`.
#[inline]
fn read_value<'b>(block: &'b [u8], offset: &mut usize) -> Result<&'b [u8]> {
    let mut values = ValueList::new(&block[*offset..]);
    let value = values.next().ok_or_else(|| Error::new("a buffered value is truncated"))?;
    *offset = block.len() - values.as_bytes().len();
    Ok(value)
}
