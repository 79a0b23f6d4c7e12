//! The logical Arrow schema of a Parquet file.

pub(super) mod embedded;

use std::cell::{Cell, LazyCell};
use std::sync::Arc;

use arrow_schema::extension::{Json, Uuid};
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::KeyValue;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type as Node, TypePtr};

use self::embedded::{Int128, repair_embedded_schema};
use super::footer::Footer;
use super::{create_corruption_error, int96};
use crate::row::arrow::types::{
    ADJUSTED_TO_UTC, PARQUET_INTERVAL, map_arrow_leaves, widen_dictionary_indices,
};
use crate::{Error, Result};

/// A top-level column.
pub(super) struct RootColumn {
    /// The Parquet type, with only the annotations that the decoder supports.
    pub node: TypePtr,
    pub field: FieldRef,
    /// The index of its first leaf among those of the file.
    pub first_leaf: usize,
    /// For each of its leaves, whether it stores 128-bit integers.
    pub int128_leaves: Vec<Option<Int128>>,
}

pub(super) fn read_root_columns(footer: &mut Footer) -> Result<Vec<RootColumn>> {
    let metadata = Arc::clone(&footer.metadata);
    let metadata = metadata.file_metadata();
    let root = map_parquet_leaves(&metadata.schema_descr().root_schema_ptr(), &normalize_leaf);
    let Some(root) = root.map_err(|error| create_corruption_error("schema", error))? else {
        return Ok(Vec::new());
    };
    let descriptor = SchemaDescriptor::new(root);
    let convert_schema = |key_values: Option<&Vec<KeyValue>>| {
        parquet_to_arrow_schema(&descriptor, key_values)
            .map_err(|error| Error::new(format_args!("unsupported Parquet schema: {error}")))
    };
    let (mut key_values, mut repaired) = (metadata.key_value_metadata(), None);
    let schema = match convert_schema(key_values) {
        Ok(schema) => schema,
        Err(_) => {
            let (entries, stored) = (key_values.map_or(&[][..], |it| it), convert_schema(None)?);
            key_values = Some(repaired.insert(repair_embedded_schema(entries, &stored)?));
            convert_schema(key_values)?
        }
    };
    let written_types = LazyCell::new(|| list_written_types(&descriptor, key_values));
    let is_spark = int96::is_written_by_spark(metadata);
    let (mut roots, mut leaf_count) = (Vec::new(), 0);
    for (node, field) in descriptor.root_schema().get_fields().iter().zip(schema.fields()) {
        let (first_leaf, mut int128_leaves) = (leaf_count, Vec::new());
        let field = map_arrow_leaves(field, &mut |mut field| {
            let (index, leaf) = (leaf_count, descriptor.column(leaf_count));
            leaf_count += 1;
            let is_16_bytes = *field.data_type() == DataType::FixedSizeBinary(16);
            let int128 = Int128::take_from(&mut field).filter(|_| is_16_bytes);
            if int128_leaves.push_mut(int128).is_some() {
                return field.with_data_type(DataType::Decimal128(Int128::PRECISION, 0));
            }
            if let DataType::Timestamp(unit, Some(_)) = *field.data_type()
                && leaf.physical_type() == PhysicalType::INT64
                && let Some(DataType::Timestamp(_, Some(zone))) = (*written_types).get(index)
            {
                return field.with_data_type(DataType::Timestamp(unit, Some(Arc::clone(zone))));
            }
            if metadata.schema_descr().column(index).converted_type() == ConvertedType::INTERVAL {
                return field.with_metadata([(PARQUET_INTERVAL.to_owned(), String::new())]);
            }
            if leaf.physical_type() != PhysicalType::INT96 || field.data_type().is_null() {
                return add_annotation(field, &leaf);
            }
            let data_type = field.data_type().clone();
            field.with_data_type(match data_type {
                _ if is_spark => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
                data_type => {
                    // An error recurs if the column is read, and is then reported with its row.
                    let unit = int96::detect_unit(footer, index).unwrap_or(TimeUnit::Microsecond);
                    let zone =
                        if let DataType::Timestamp(_, zone) = data_type { zone } else { None };
                    DataType::Timestamp(unit, zone)
                }
            })
        });
        let field =
            if footer.row_group_count() > 1 { widen_dictionary_indices(&field) } else { field };
        let node = annotate_int128_leaves(node, &int128_leaves)?;
        roots.push(RootColumn { node, field, first_leaf, int128_leaves });
    }
    Ok(roots)
}

/// Annotates the leaves of `node` that store 128-bit integers as decimals.
fn annotate_int128_leaves(node: &TypePtr, leaves: &[Option<Int128>]) -> Result<TypePtr> {
    if leaves.iter().all(Option::is_none) {
        return Ok(Arc::clone(node));
    }
    let next_leaf = Cell::new(0);
    let annotate = |leaf: &TypePtr| match leaves[next_leaf.replace(next_leaf.get() + 1)] {
        Some(_) => {
            let builder = Node::primitive_type_builder(leaf.name(), leaf.get_physical_type());
            let builder = builder.with_repetition(leaf.get_basic_info().repetition());
            let builder = builder.with_length(16).with_converted_type(ConvertedType::DECIMAL);
            builder.with_precision(Int128::PRECISION.into()).with_scale(0).build().map(Arc::new)
        }
        None => Ok(Arc::clone(leaf)),
    };
    Ok(map_parquet_leaves(node, &annotate)?.unwrap_or_else(|| Arc::clone(node)))
}

/// Returns the type of each leaf, with timestamps as the embedded Arrow schema declares them. The
/// crate ignores a declared time zone if the writer changed the unit, as it must for seconds.
fn list_written_types(
    descriptor: &SchemaDescriptor,
    key_values: Option<&Vec<KeyValue>>,
) -> Vec<DataType> {
    let remove_unit = |leaf: &TypePtr| match leaf.get_basic_info().logical_type_ref() {
        Some(LogicalType::Timestamp(_)) => replace_annotation(leaf, None),
        _ => Ok(Arc::clone(leaf)),
    };
    let root = map_parquet_leaves(&descriptor.root_schema_ptr(), &remove_unit).ok().flatten();
    let schema = root
        .and_then(|root| parquet_to_arrow_schema(&SchemaDescriptor::new(root), key_values).ok());
    let leaves = schema.iter().flat_map(|it| it.fields()).flat_map(|it| list_arrow_leaves(it));
    leaves.map(|leaf| leaf.data_type().clone()).collect()
}

/// Reads ENUM as a string, and unknown annotations and INTERVAL as their physical types. The crate
/// would drop the months of an INTERVAL.
fn normalize_leaf(leaf: &TypePtr) -> ParquetResult<TypePtr> {
    let info = leaf.get_basic_info();
    match (info.logical_type_ref(), info.converted_type()) {
        (_, ConvertedType::ENUM) => replace_annotation(leaf, Some(LogicalType::String)),
        (Some(LogicalType::_Unknown { .. }), _) | (_, ConvertedType::INTERVAL) => {
            replace_annotation(leaf, None)
        }
        _ => Ok(Arc::clone(leaf)),
    }
}

/// Adds the metadata that the crate omits: whether a time is adjusted to UTC, and the extension
/// types that an embedded Arrow schema lacks.
fn add_annotation(mut field: Field, leaf: &ColumnDescriptor) -> Field {
    let is_utc_time = match (leaf.logical_type_ref(), leaf.converted_type()) {
        (Some(LogicalType::Time(time)), _) => time.is_adjusted_to_u_t_c,
        (_, ConvertedType::TIME_MILLIS | ConvertedType::TIME_MICROS) => true,
        _ if field.extension_type_name().is_some() => false,
        // These fail for an unsuitable type, which then needs no annotation.
        (Some(LogicalType::Uuid), _) => {
            _ = field.try_with_extension_type(Uuid);
            false
        }
        (_, ConvertedType::JSON) => {
            _ = field.try_with_extension_type(Json::default());
            false
        }
        _ => false,
    };
    if is_utc_time {
        field.metadata_mut().insert(ADJUSTED_TO_UTC.to_owned(), String::new());
    }
    field
}

pub(super) fn replace_annotation(
    leaf: &TypePtr,
    annotation: Option<LogicalType>,
) -> ParquetResult<TypePtr> {
    let Node::PrimitiveType { basic_info, physical_type, type_length, .. } = &**leaf else {
        return Ok(Arc::clone(leaf));
    };
    let builder = Node::primitive_type_builder(leaf.name(), *physical_type)
        .with_repetition(basic_info.repetition())
        .with_length(*type_length)
        .with_id(basic_info.has_id().then(|| basic_info.id()));
    builder.with_logical_type(annotation).build().map(Arc::new)
}

/// Replaces each leaf of a Parquet type. Groups without leaves are removed, as the crate does.
pub(super) fn map_parquet_leaves(
    node: &TypePtr,
    convert: &dyn Fn(&TypePtr) -> ParquetResult<TypePtr>,
) -> ParquetResult<Option<TypePtr>> {
    let Node::GroupType { basic_info, fields } = &**node else { return convert(node).map(Some) };
    let fields = fields.iter().filter_map(|field| map_parquet_leaves(field, convert).transpose());
    let fields = fields.collect::<ParquetResult<Vec<_>>>()?;
    let has_leaves = !fields.is_empty();
    Ok(has_leaves.then(|| Arc::new(Node::GroupType { basic_info: basic_info.clone(), fields })))
}

/// Returns the leaves of an Arrow field, in the order of Parquet's leaf columns.
pub(super) fn list_arrow_leaves(field: &Field) -> Vec<Field> {
    let mut leaves = Vec::new();
    map_arrow_leaves(field, &mut |leaf| leaves.push_mut(leaf).clone());
    leaves
}
