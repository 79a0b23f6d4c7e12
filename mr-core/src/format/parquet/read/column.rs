//! Plans how a projected column or nested path is decoded: its leaves and its memory layout.

use std::sync::{Arc, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, MapArray, UInt32Array};
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type as Node, TypePtr};

use super::chunk::get_value_width;
use super::page_contents::is_dictionary_encoding;
use super::schema::embedded::Int128;
use super::schema::{RootColumn, list_arrow_leaves, map_parquet_leaves, replace_annotation};
use crate::row::arrow::types::map_arrow_leaves;
use crate::{ArrowColumn, Buffer, PathStep, Result, Type};

/// The memory layout of a column's strings or byte arrays. Those inside a nested value keep their
/// logical type, except under `Unvalidated`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ByteLayout {
    Dictionary,
    /// Views into the pages, which stay in memory with the array.
    Views,
    Offsets,
    /// Offsets, and strings as binary arrays, for text that is not UTF-8.
    Unvalidated,
}

impl ByteLayout {
    /// Chooses the layout for a chunk. Views of scattered rows would keep many pages in memory.
    pub fn choose(chunk: &ColumnChunkMetaData, is_consecutive: bool) -> Self {
        let is_dictionary_encoded = match chunk.page_encoding_stats_mask() {
            Some(encodings) => encodings.encodings().all(is_dictionary_encoding),
            None => chunk.encodings().any(is_dictionary_encoding),
        };
        // Work for each entry saves nothing if few values repeat.
        let max_len = chunk.num_values().saturating_mul(8).max(64 << 10);
        match is_dictionary_encoded && chunk.uncompressed_size() <= max_len {
            true => Self::Dictionary,
            false if is_consecutive => Self::Views,
            false => Self::Offsets,
        }
    }
}

/// A leaf column that a plan reads.
pub(super) struct Leaf {
    /// The index among the leaves of the file.
    pub index: usize,
    /// The logical type of its values.
    pub field: Field,
    pub int128: Option<Int128>,
}

impl Leaf {
    pub fn get_timestamp_unit(&self) -> Option<TimeUnit> {
        if let DataType::Timestamp(unit, _) = self.field.data_type() { Some(*unit) } else { None }
    }
}

/// One distinct column or path of a projection.
pub(super) struct ColumnPlan {
    pub name: String,
    /// In ascending order. The leaves of map keys on the path come first.
    pub leaves: Vec<Leaf>,
    pub data_type: Type,
    root: Arc<RootColumn>,
    steps: Vec<PathStep>,
    /// For each [`ByteLayout`].
    levels: [OnceLock<FieldLevels>; 4],
}

impl ColumnPlan {
    pub fn new(root: &Arc<RootColumn>, steps: &[PathStep]) -> Self {
        let (mut target, mut next_leaf, mut leaves) = (&root.field, root.first_leaf, Vec::new());
        let mut add_leaves = |field: &Field, is_read: bool| {
            for field in list_arrow_leaves(field) {
                let int128 = root.int128_leaves[next_leaf - root.first_leaf];
                leaves.extend(is_read.then_some(Leaf { index: next_leaf, field, int128 }));
                next_leaf += 1;
            }
        };
        for step in steps {
            let index = if let PathStep::Field { index, .. } = step { *index } else { 1 };
            let children = get_children(target.data_type());
            let is_key = matches!(step, PathStep::Key(_));
            children[..index].iter().for_each(|sibling| add_leaves(sibling, is_key));
            target = &children[index];
        }
        add_leaves(target, true);
        let names =
            [root.field.name().as_str()].into_iter().chain(steps.iter().map(PathStep::name));
        Self {
            name: names.collect::<Vec<_>>().join("."),
            leaves,
            data_type: Type::from_arrow(target),
            root: Arc::clone(root),
            steps: steps.to_vec(),
            levels: Default::default(),
        }
    }

    pub fn first_root_leaf(&self) -> usize {
        self.root.first_leaf
    }

    /// Returns the leaf that holds the values, unless they are nested.
    pub fn get_value_leaf(&self) -> Option<&Leaf> {
        self.leaves.last().filter(|_| !self.data_type.is_nested())
    }

    /// Returns the description from which the crate builds a decoder. Its schema has only the root
    /// column, so that the work for all columns is linear in their number.
    pub fn get_levels(&self, layout: ByteLayout) -> ParquetResult<&FieldLevels> {
        let cached = &self.levels[layout as usize];
        if let Some(levels) = cached.get() {
            return Ok(levels);
        }
        let is_unvalidated = layout == ByteLayout::Unvalidated;
        let remove_text_annotation = |leaf: &TypePtr| match leaf.get_basic_info().converted_type() {
            ConvertedType::UTF8 | ConvertedType::JSON if is_unvalidated => {
                replace_annotation(leaf, None)
            }
            _ => Ok(Arc::clone(leaf)),
        };
        let nodes = map_parquet_leaves(&self.root.node, &remove_text_annotation)?;
        let root = Node::group_type_builder("schema").with_fields(nodes.into_iter().collect());
        let schema = SchemaDescriptor::new(Arc::new(root.build()?));
        let value_leaf = self.get_value_leaf().map(|leaf| leaf.index - self.root.first_leaf);
        let mut next_leaf = 0;
        let hint = map_arrow_leaves(&self.root.field, &mut |field| {
            let (leaf, is_value) = (schema.column(next_leaf), value_leaf == Some(next_leaf));
            next_leaf += 1;
            let data_type = match is_value || is_unvalidated {
                true => choose_array_type(field.data_type(), &leaf, layout),
                false => return field,
            };
            field.with_data_type(data_type)
        });
        let leaves = self.leaves.iter().map(|leaf| leaf.index - self.root.first_leaf);
        let mask = ProjectionMask::leaves(&schema, leaves);
        let levels = parquet_to_arrow_field_levels(&schema, mask, Some(&Fields::from([hint])))?;
        Ok(cached.get_or_init(|| levels))
    }

    /// Follows the path in a decoded root column.
    pub fn extract_values(&self, mut array: ArrayRef) -> Result<ArrowColumn> {
        for step in &self.steps {
            array = match step {
                PathStep::Key(key) => find_map_values(array.as_map(), key)?,
                // The decoded struct has only the field on the path.
                PathStep::Field { .. } => match (array.as_struct().column(0), array.nulls()) {
                    (child, None) => Arc::clone(child),
                    (child, Some(nulls)) => {
                        let is_null = BooleanArray::from(!nulls.inner());
                        arrow_select::nullif::nullif(child, &is_null)?
                    }
                },
            };
        }
        ArrowColumn::new(array, self.data_type)
    }
}

/// Returns the fields of a struct, or the key and the value of a map.
fn get_children(data_type: &DataType) -> &[arrow_schema::FieldRef] {
    match data_type {
        DataType::Struct(children) => children,
        DataType::Map(entries, _) => get_children(entries.data_type()),
        _ => &[],
    }
}

/// Returns the type of array that is cheapest to decode for values of the `logical` type.
fn choose_array_type(logical: &DataType, leaf: &ColumnDescriptor, layout: ByteLayout) -> DataType {
    let is_byte_array = leaf.physical_type() == PhysicalType::BYTE_ARRAY;
    let (offsets, views) = match *logical {
        DataType::Dictionary(_, ref values) => return choose_array_type(values, leaf, layout),
        DataType::Decimal128(precision, scale) if !is_byte_array => {
            return match (get_value_width(leaf), precision) {
                (..=4, ..=9) => DataType::Decimal32(precision, scale),
                (..=8, ..=18) => DataType::Decimal64(precision, scale),
                _ => logical.clone(),
            };
        }
        _ if logical.is_string() => (DataType::Utf8, DataType::Utf8View),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            (DataType::Binary, DataType::BinaryView)
        }
        _ => return logical.clone(),
    };
    match layout {
        ByteLayout::Dictionary => DataType::Dictionary(DataType::Int32.into(), offsets.into()),
        ByteLayout::Views => views,
        ByteLayout::Offsets => offsets,
        ByteLayout::Unvalidated => DataType::Binary,
    }
}

/// Returns each map's value for the key with the text `key`. As Parquet specifies, the last of
/// several such entries counts.
fn find_map_values(maps: &MapArray, key: &str) -> Result<ArrayRef> {
    let keys =
        ArrowColumn::new(Arc::clone(maps.keys()), Type::from_arrow(maps.entries_fields().0))?;
    let mut text = Buffer::default();
    let indices = maps.offsets().array_windows().enumerate().map(|(row, &[start, end])| {
        let entries = if maps.is_valid(row) { start as u32..end as u32 } else { 0..0 };
        entries.rev().find(|&index| {
            text.clear();
            keys.get_value(index as usize).format(&mut text);
            *text == *key.as_bytes()
        })
    });
    Ok(arrow_select::take::take(maps.values(), &indices.collect::<UInt32Array>(), None)?)
}
