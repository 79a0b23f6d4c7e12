//! Maps Arrow types to the types that are stored.

use arrow_schema::{DataType, Field, FieldRef, IntervalUnit, Schema, TimeUnit};
use parquet::arrow::ArrowSchemaConverter;
use parquet::schema::types::SchemaDescriptor;

use crate::Result;
use crate::row::arrow::types::{PARQUET_INTERVAL, map_arrow_leaves};

/// Returns `field` with milliseconds in place of seconds, for which Parquet has no annotation.
/// No dictionary is marked as ordered, because its entries are written as they first appear.
pub fn to_stored(field: &Field) -> FieldRef {
    map_arrow_leaves(field, &mut |leaf| {
        let data_type = to_stored_type(leaf.data_type());
        leaf.with_data_type(data_type).with_dict_is_ordered(false)
    })
}

fn to_stored_type(leaf_type: &DataType) -> DataType {
    match leaf_type {
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Dictionary(codes, entries) => {
            DataType::Dictionary(codes.clone(), to_stored_type(entries).into())
        }
        other => other.clone(),
    }
}

/// Returns the Parquet schema of `schema`, with the standard names inside lists and maps, and
/// `Date64` as DATE.
pub fn convert_to_parquet(schema: &Schema) -> Result<SchemaDescriptor> {
    let mut restore_interval = |leaf: Field| match leaf.metadata().contains_key(PARQUET_INTERVAL) {
        true => leaf.with_data_type(DataType::Interval(IntervalUnit::DayTime)),
        false => leaf,
    };
    let fields = schema.fields().iter().map(|field| map_arrow_leaves(field, &mut restore_interval));
    let schema = &Schema::new(fields.collect::<Vec<_>>());
    Ok(ArrowSchemaConverter::new().with_coerce_types(true).schema_root("schema").convert(schema)?)
}
