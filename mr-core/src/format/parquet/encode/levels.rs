//! Repetition and definition levels, which store the NULLs and the nesting of a column.

use std::slice;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::{DataType, Field, FieldRef};
use parquet::schema::types::ColumnDescriptor;

use super::packing::{write_bit_packed_header, write_hybrid, write_run};
use super::values::{create_layout_error, create_null_error};
use crate::row::arrow::column::ColumnValues;
use crate::row::arrow::nested::ListLayout;
use crate::{ArrowColumn, Buffer, Error, Result};

/// A position in a nested column: a value, or a NULL or an empty list at some depth.
#[derive(Clone, Copy)]
pub struct Slot {
    /// The index of the value in its array, or `NO_INDEX`.
    index: i32,
    repetition_level: u16,
    definition_level: u16,
}

const NO_INDEX: i32 = -1;

impl Slot {
    /// Returns the slot of row `index` of a top-level column.
    pub fn for_row(index: usize) -> Self {
        Self { index: index as i32, repetition_level: 0, definition_level: 0 }
    }

    /// Returns the index of the value, if there is one.
    pub fn get_index(&self) -> Option<i32> {
        (self.index != NO_INDEX).then_some(self.index)
    }

    pub fn is_row_start(&self) -> bool {
        self.repetition_level == 0
    }
}

/// Returns the fields of a struct, the element of a list, or the entry of a map.
pub fn get_children(field: &Field) -> &[FieldRef] {
    match field.data_type() {
        DataType::Struct(fields) => fields,
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::ListView(child)
        | DataType::LargeListView(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _) => slice::from_ref(child),
        _ => &[],
    }
}

/// Calls `visit_leaf` with the array and the slots of each leaf of `field`, in order. `slots` refer
/// to `column`, which is inside `list_depth` lists.
pub fn shred_column(
    field: &Field,
    column: &ArrowColumn,
    mut slots: Vec<Slot>,
    list_depth: u16,
    visit_leaf: &mut dyn FnMut(&ArrowColumn, &[Slot]) -> Result,
) -> Result {
    if let Some(nulls) = column.nulls() {
        let is_null =
            |slot: &&mut Slot| slot.get_index().is_some_and(|it| nulls.is_null(it as usize));
        for slot in slots.iter_mut().filter(is_null) {
            if !field.is_nullable() {
                return Err(create_null_error());
            }
            slot.index = NO_INDEX;
        }
    }
    if field.is_nullable() {
        slots.iter_mut().for_each(|it| it.definition_level += u16::from(it.index != NO_INDEX));
    }
    match (get_children(field), column.values()) {
        ([], _) => visit_leaf(column, &slots),
        ([element], ColumnValues::List(layout)) => {
            let slots = expand_lists(layout, &slots, list_depth + 1)?;
            shred_column(element, &layout.elements, slots, list_depth + 1, visit_leaf)
        }
        (fields, ColumnValues::Struct(columns)) if fields.len() == columns.len() => {
            fields.iter().zip(columns).try_for_each(|(field, column)| {
                shred_column(field, column, slots.clone(), list_depth, visit_leaf)
            })
        }
        _ => Err(create_layout_error(column)),
    }
}

/// Replaces each list in `slots` with its elements, which are inside `list_depth` lists.
fn expand_lists(layout: &ListLayout, slots: &[Slot], list_depth: u16) -> Result<Vec<Slot>> {
    let element_count = layout.elements.array().len();
    if i32::try_from(element_count).is_err() {
        return Err(Error::new(format_args!("{element_count} list elements exceed 2^31")));
    }
    let mut elements = Vec::with_capacity(slots.len());
    for &slot in slots {
        let range = slot.get_index().map_or(0..0, |index| layout.ranges[index as usize].clone());
        if range.is_empty() {
            elements.push(Slot { index: NO_INDEX, ..slot });
            continue;
        }
        let (start, definition_level) = (elements.len(), slot.definition_level + 1);
        let create_slot =
            |index| Slot { index: index as i32, repetition_level: list_depth, definition_level };
        elements.extend(range.map(create_slot));
        elements[start].repetition_level = slot.repetition_level;
    }
    Ok(elements)
}

/// The levels of a page. A leaf has either `validity` or the levels of slots.
pub struct Levels {
    validity: BooleanBufferBuilder,
    repetition: Vec<u16>,
    definition: Vec<u16>,
    row_count: usize,
}

impl Default for Levels {
    fn default() -> Self {
        let validity = BooleanBufferBuilder::new(0);
        Self { validity, repetition: Vec::new(), definition: Vec::new(), row_count: 0 }
    }
}

impl Levels {
    /// Returns the number of slots, which Parquet's metadata calls values.
    pub fn get_slot_count(&self) -> usize {
        self.validity.len() + self.definition.len()
    }

    pub fn get_row_count(&self) -> usize {
        self.row_count
    }

    /// Returns the number of bytes that the levels occupy.
    pub fn get_size(&self) -> usize {
        self.validity.len() / 8 + 2 * size_of_val(&self.definition[..])
    }

    pub fn get_memory_size(&self) -> usize {
        self.validity.capacity() / 8 + 2 * self.definition.capacity() * size_of::<u16>()
    }

    /// Appends `row_count` rows of a flat column. `validity` is `None` if none is NULL.
    pub fn append_rows(&mut self, row_count: usize, validity: Option<&BooleanBuffer>) {
        match validity {
            Some(validity) => self.validity.append_buffer(validity),
            None => self.validity.append_n(row_count, true),
        }
        self.row_count += row_count;
    }

    pub fn append_slots(&mut self, slots: &[Slot]) {
        self.repetition.extend(slots.iter().map(|slot| slot.repetition_level));
        self.definition.extend(slots.iter().map(|slot| slot.definition_level));
        self.row_count += slots.iter().filter(|slot| slot.is_row_start()).count();
    }

    /// Writes the levels of a page of `leaf` with `value_count` non-null values, and clears them.
    pub fn write_page(&mut self, leaf: &ColumnDescriptor, value_count: usize, out: &mut Buffer) {
        let row_count = std::mem::take(&mut self.row_count);
        for (levels, max_level) in [
            (&mut self.repetition, leaf.max_rep_level()),
            (&mut self.definition, leaf.max_def_level()),
        ] {
            if max_level > 0 {
                let length_start = out.len();
                out.append(&0_u32.to_le_bytes());
                let start = out.len();
                if !levels.is_empty() {
                    write_hybrid(levels, max_level.ilog2() as usize + 1, out);
                } else if value_count == 0 || value_count == row_count {
                    write_run((value_count > 0).into(), row_count, 1, out);
                } else {
                    write_bit_packed_header(row_count, out);
                    out.append(&self.validity.as_slice()[..row_count.div_ceil(8)]);
                }
                let len = (out.len() - start) as u32;
                out[length_start..start].copy_from_slice(&len.to_le_bytes());
            }
            levels.clear();
        }
        self.validity.truncate(0);
    }
}
