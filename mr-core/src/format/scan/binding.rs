//! Applies nested paths, directory columns, NULL markers and the filter to a reader's rows.

use std::sync::Arc;

use super::declared::DeclaredSlots;
use super::directories::{find_directory_field, find_directory_value, list_directory_values};
use super::projection::Projection;
use super::slots::{FileSchema, Slots};
use crate::format::file::InputFile;
use crate::format::filter::Condition;
use crate::format::filter::bound::{BoundFilter, SlotSource};
use crate::format::request::Request;
use crate::row::batch::{Cell, RowLayout};
use crate::row::json::paths::extract_path;
use crate::{Batch, ColumnPath, Field, Kind, Result, Schema, Shape};

/// The operations on a batch after its reader has filled it.
#[derive(Default)]
pub(super) struct Binding {
    pub projection: Projection,
    pub layout: Arc<RowLayout>,
    /// Each slot that a directory fills, with its value. A JSON record's own value takes precedence.
    directories: Vec<(usize, Vec<u8>)>,
    nulls: Vec<String>,
    pub declared: DeclaredSlots,
    filter: BoundFilter,
}

impl Binding {
    pub fn new(schema: &FileSchema, file: &InputFile, request: &Request) -> Result<Self> {
        let (declarations, nulls) = match request.shape {
            Shape::Line => (&Schema::default(), Vec::new()),
            _ => (&request.options.schema, request.options.nulls.clone()),
        };
        let mut slots = Slots::resolve(schema, file, request)?;
        let mut columns = slots.describe_columns(schema, file);
        let declared = DeclaredSlots::new(declarations, &mut columns, schema.is_typed);
        for (indices, condition) in &mut slots.conditions {
            *condition = condition.for_types(|index| columns[indices[index]].data_type)?;
        }
        columns.truncate(slots.visible_count - request.number_count());
        let layout = Arc::new(RowLayout {
            path: file.name.clone(),
            columns,
            resolver: Default::default(),
            numbers: request.number_count(),
            stride: slots.names.len(),
            delimiter: schema.delimiter,
            run_ends: slots.compute_run_ends(),
            is_whole_json: slots.is_whole_json,
            is_json: schema.is_keyed,
            directories: if schema.is_keyed { list_directory_values(file) } else { Vec::new() },
        });
        let directories = list_directory_slots(&slots, schema.is_keyed, file);
        let filter = BoundFilter::new(&slots.conditions);
        let mut binding = Self { layout, directories, nulls, declared, filter, ..Self::default() };
        if schema.is_typed && !schema.is_keyed {
            slots.clear_unused(request.unused_column_count);
        }
        binding.projection = Projection {
            conditions: binding.list_pushed_conditions(&slots),
            filter: binding.create_reader_filter(&slots, file),
            is_verbatim: request.find_verbatim_slots(&slots.names),
            visible: slots.visible_count,
            columns: slots.columns,
            paths: slots.paths,
            names: slots.names,
        };
        Ok(binding)
    }

    /// Returns [`Projection::conditions`].
    fn list_pushed_conditions(&self, slots: &Slots) -> Vec<(usize, Condition)> {
        let push_down = |(indices, condition): &(Vec<usize>, Condition)| match indices[..] {
            // A file's statistics do not count the NULLs that `ReadOptions::nulls` makes.
            _ if !self.nulls.is_empty() && condition.has_null_test() => None,
            [slot] if slots.paths[slot].is_none() && !self.declared.contains(slot) => {
                Some((slots.columns[slot]?, condition.clone()))
            }
            _ => None,
        };
        slots.conditions.iter().filter_map(push_down).collect()
    }

    /// Returns [`Projection::filter`].
    fn create_reader_filter(&self, slots: &Slots, file: &InputFile) -> BoundFilter {
        let get_source = |slot: usize| match (slots.columns[slot], &slots.paths[slot]) {
            (_, Some(ColumnPath { json_path: Some(_), .. })) => SlotSource::Derived,
            _ if self.layout.is_json || self.declared.contains(slot) => SlotSource::Derived,
            (Some(_), _) => SlotSource::File,
            (None, _) => SlotSource::Constant(
                find_directory_field(file, &slots.names[slot], &self.nulls).unwrap_or(Field::NULL),
            ),
        };
        self.filter.relax_for_reader(get_source, !self.nulls.is_empty())
    }

    /// Replaces JSON text with the value at the slot's path.
    pub fn extract_paths(&self, batch: &mut Batch) {
        let Projection { paths, names, .. } = &self.projection;
        #[cfg(feature = "parquet")]
        let has_followed_steps = batch.get_arrow_slots().is_some();
        #[cfg(not(feature = "parquet"))]
        let has_followed_steps = false;
        for (slot, path) in paths.iter().enumerate() {
            if let Some(path) = path
                && (path.json_path.is_some() || !has_followed_steps)
            {
                // The values at one path may differ in type, which an Arrow array cannot hold.
                #[cfg(feature = "parquet")]
                batch.convert_to_cells();
                self.declared.mark_as_json(batch, slot);
                extract_path(batch, slot, &names[slot], path, has_followed_steps);
            }
        }
    }

    /// Adds the directories' values and applies `ReadOptions::nulls`.
    pub fn complete_rows(&self, batch: &mut Batch) -> Result {
        #[cfg(feature = "parquet")]
        if batch.get_arrow_slots().is_some() {
            self.add_directory_arrays(batch)?;
            return batch.apply_arrow_null_markers(&self.nulls);
        }
        let stride = self.layout.stride;
        for (slot, value) in &self.directories {
            let start = batch.text().len();
            batch.text_mut().append(value);
            for cell in batch.cells.iter_mut().skip(*slot).step_by(stride) {
                if !self.layout.is_json || *cell == Cell::MISSING {
                    *cell = Cell::new(Kind::Text, start..start + value.len());
                }
            }
        }
        let (text, cells, spans) = batch.split_mut();
        for null in self.nulls.iter().map(String::as_bytes) {
            for (index, cell) in cells.iter_mut().enumerate() {
                if cell.len as usize == null.len()
                    && cell.field(text).bytes == null
                    && !cell.is_null_checked
                {
                    (cell.kind, cell.len) = (Kind::Null, 0);
                    spans[index / stride].is_verbatim = false;
                }
            }
        }
        Ok(())
    }

    #[cfg(feature = "parquet")]
    fn add_directory_arrays(&self, batch: &mut Batch) -> Result {
        for (slot, value) in &self.directories {
            let array: arrow_array::ArrayRef = match str::from_utf8(value) {
                Ok(text) => Arc::new(arrow_array::StringArray::new_repeated(text, batch.len())),
                Err(_) => Arc::new(arrow_array::BinaryArray::new_repeated(value, batch.len())),
            };
            batch.replace_arrow_column(*slot, crate::ArrowColumn::new(array, crate::Type::Any)?);
        }
        Ok(())
    }

    /// Removes the rows that fail the filter, and returns their number.
    pub fn filter_rows(&self, batch: &mut Batch) -> usize {
        let count_records = |batch: &Batch| batch.len() + batch.rejects().len();
        let record_count = count_records(batch);
        self.filter.filter_batch(batch, &self.projection.names);
        record_count - count_records(batch)
    }
}

/// Returns [`Binding::directories`].
fn list_directory_slots(slots: &Slots, is_keyed: bool, file: &InputFile) -> Vec<(usize, Vec<u8>)> {
    let names = slots.names.iter().enumerate();
    names
        .filter(|&(slot, _)| is_keyed || slots.columns[slot].is_none())
        .filter_map(|(slot, name)| Some((slot, find_directory_value(file, name)??.to_owned())))
        .collect()
}
