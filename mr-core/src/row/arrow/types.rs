//! Converts between Arrow fields and [`Column`]s.

use std::sync::Arc;

use arrow_schema::extension::{ExtensionType, Json, Uuid};
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};

use crate::{Column, Error, Result, Type};

const UNITS: [TimeUnit; 4] =
    [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

/// The metadata key with which the `parquet` crate marks a time of day as adjusted to UTC.
pub(crate) const ADJUSTED_TO_UTC: &str = "adjusted_to_utc";

/// The metadata key that marks 12 bytes as Parquet's INTERVAL: months, days and milliseconds.
pub(crate) const PARQUET_INTERVAL: &str = "parquet_interval";

/// Returns the number of fractional-second digits of `unit`.
pub(crate) fn get_unit_digits(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// Replaces each leaf of an Arrow field, in the order of Parquet's leaf columns.
pub(crate) fn map_arrow_leaves(field: &Field, convert: &mut dyn FnMut(Field) -> Field) -> FieldRef {
    let mut map_child = |child: &FieldRef| map_arrow_leaves(child, convert);
    let data_type = match field.data_type() {
        DataType::Struct(children) => DataType::Struct(children.iter().map(map_child).collect()),
        DataType::List(child) => DataType::List(map_child(child)),
        DataType::LargeList(child) => DataType::LargeList(map_child(child)),
        DataType::ListView(child) => DataType::ListView(map_child(child)),
        DataType::LargeListView(child) => DataType::LargeListView(map_child(child)),
        DataType::FixedSizeList(child, len) => DataType::FixedSizeList(map_child(child), *len),
        DataType::Map(child, is_sorted) => DataType::Map(map_child(child), *is_sorted),
        _ => return convert(field.clone()).into(),
    };
    field.clone().with_data_type(data_type).into()
}

/// Gives each dictionary in `field` indices of at least 32 bits. The values of several row groups
/// may outnumber the narrow indices that suffice for each, and pyarrow could not read them.
pub(crate) fn widen_dictionary_indices(field: &Field) -> FieldRef {
    // Polars requires the index type that suits the categories in its metadata.
    let is_from_polars = |leaf: &Field| leaf.metadata().keys().any(|key| key.starts_with("_PL_"));
    map_arrow_leaves(field, &mut |leaf| match leaf.data_type().clone() {
        DataType::Dictionary(indices, values)
            if indices.primitive_width() < Some(4) && !is_from_polars(&leaf) =>
        {
            leaf.with_data_type(DataType::Dictionary(DataType::Int32.into(), values))
        }
        _ => leaf,
    })
}

impl Type {
    /// Returns the type of the values of an Arrow field. Types that differ only in their memory
    /// layout, such as `Utf8`, `LargeUtf8` and a dictionary of either, are one `Type`.
    pub fn from_arrow(field: &Field) -> Self {
        let get_bits = |data_type: &DataType| data_type.primitive_width().unwrap_or(0) as u8 * 8;
        match field.data_type() {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Bool,
            it if it.is_signed_integer() => Self::Int(get_bits(it)),
            it if it.is_unsigned_integer() => Self::UInt(get_bits(it)),
            it if it.is_floating() => Self::Float(get_bits(it)),
            &DataType::Decimal32(precision, scale)
            | &DataType::Decimal64(precision, scale)
            | &DataType::Decimal128(precision, scale)
            | &DataType::Decimal256(precision, scale) => {
                let zero_count = scale.min(0).unsigned_abs();
                let precision = precision.saturating_add(zero_count);
                Self::Decimal { precision, scale: scale.max(0) as u8 }
            }
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Timestamp(unit, zone) => {
                Self::Timestamp { digits: get_unit_digits(*unit), utc: zone.is_some() }
            }
            DataType::Time32(unit) | DataType::Time64(unit) => {
                let utc = field.metadata().contains_key(ADJUSTED_TO_UTC);
                Self::Time { digits: get_unit_digits(*unit), utc }
            }
            DataType::Duration(unit) => Self::Duration { digits: get_unit_digits(*unit) },
            DataType::FixedSizeBinary(16) if field.extension_type_name() == Some(Uuid::NAME) => {
                Self::Uuid
            }
            DataType::FixedSizeBinary(12) if field.metadata().contains_key(PARQUET_INTERVAL) => {
                Self::CalendarInterval
            }
            it if it.is_string() && field.extension_type_name() == Some(Json::NAME) => Self::Json,
            it if it.is_string() => Self::Text,
            DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_) => Self::Bytes,
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::ListView(element)
            | DataType::LargeListView(element)
            | DataType::FixedSizeList(element, _) => Self::list(Self::from_arrow(element)),
            DataType::Struct(fields) => {
                let convert =
                    |field: &Arc<Field>| Column::new(field.name(), Self::from_arrow(field));
                Self::structure(fields.iter().map(convert).collect())
            }
            DataType::Map(entries, _) => match Self::from_arrow(entries) {
                Self::Struct([key, value]) => Self::map(key.data_type, value.data_type),
                entry_type => Self::list(entry_type),
            },
            DataType::Dictionary(_, values) => {
                Self::from_arrow(&field.clone().with_data_type((**values).clone()))
            }
            _ => Self::Any,
        }
    }

    /// Returns the nullable Arrow field `name` that stores this type, or `None` if Arrow has none.
    /// An undeclared type is stored as text.
    pub fn to_arrow(self, name: &str) -> Option<Field> {
        let find_unit = |digits| UNITS.into_iter().find(|&unit| get_unit_digits(unit) == digits);
        let data_type = match self {
            Self::Any | Self::Text | Self::Json => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::CalendarInterval => DataType::FixedSizeBinary(12),
            Self::Null => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Int(8) => DataType::Int8,
            Self::Int(16) => DataType::Int16,
            Self::Int(32) => DataType::Int32,
            Self::Int(64) => DataType::Int64,
            Self::UInt(8) => DataType::UInt8,
            Self::UInt(16) => DataType::UInt16,
            Self::UInt(32) => DataType::UInt32,
            Self::UInt(64) => DataType::UInt64,
            Self::Int(128) | Self::UInt(128) => DataType::Decimal128(38, 0),
            Self::Float(16) => DataType::Float16,
            Self::Float(32) => DataType::Float32,
            Self::Float(64) => DataType::Float64,
            Self::Int(_) | Self::UInt(_) | Self::Float(_) => return None,
            Self::Decimal { precision, scale } => match precision {
                _ if scale > precision => return None,
                1..=38 => DataType::Decimal128(precision, scale as i8),
                39..=76 => DataType::Decimal256(precision, scale as i8),
                _ => return None,
            },
            Self::Date => DataType::Date32,
            Self::Timestamp { digits, utc } => {
                DataType::Timestamp(find_unit(digits)?, utc.then(|| "UTC".into()))
            }
            Self::Time { digits: digits @ ..=3, .. } => DataType::Time32(find_unit(digits)?),
            Self::Time { digits, .. } => DataType::Time64(find_unit(digits)?),
            Self::Duration { digits } => DataType::Duration(find_unit(digits)?),
            Self::List(element) => DataType::List(element.to_arrow("element")?.into()),
            Self::Struct(fields) => {
                let fields = fields.iter().map(|field| field.data_type.to_arrow(&field.name));
                DataType::Struct(fields.collect::<Option<_>>()?)
            }
            Self::Map { key, value } => {
                let (key, value) = (key.to_arrow("key")?, value.to_arrow("value")?);
                let entry = DataType::Struct(vec![key.with_nullable(false), value].into());
                DataType::Map(Field::new("key_value", entry, false).into(), false)
            }
        };
        let field = Field::new(name, data_type, true);
        Some(match self {
            Self::Uuid => field.with_extension_type(Uuid),
            Self::Json => field.with_extension_type(Json::default()),
            Self::CalendarInterval => {
                field.with_metadata([(PARQUET_INTERVAL.to_owned(), String::new())])
            }
            Self::Time { utc: true, .. } => {
                field.with_metadata([(ADJUSTED_TO_UTC.to_owned(), String::new())])
            }
            _ => field,
        })
    }
}

impl Column {
    /// Describes an Arrow field, so that [`to_arrow`](Self::to_arrow) restores it.
    pub fn from_arrow(field: &Field) -> Self {
        let data_type = Type::from_arrow(field);
        let unnamed = field.clone().with_name("");
        let is_default = data_type.to_arrow("").as_ref() == Some(&unnamed);
        let arrow_field = if is_default { None } else { serde_json::to_string(&unnamed).ok() };
        Self { arrow_field, ..Self::new(field.name(), data_type) }
    }

    /// Applies [`widen_dictionary_indices`] to the column's Arrow field.
    pub(crate) fn widen_dictionary_indices(&mut self) {
        if self.arrow_field.as_ref().is_some_and(|json| json.contains("Dictionary"))
            && let Ok(field) = self.to_arrow()
        {
            self.arrow_field = Self::from_arrow(&widen_dictionary_indices(&field)).arrow_field;
        }
    }

    /// Returns the Arrow field that stores the column. Fails if Arrow has no such type.
    pub fn to_arrow(&self) -> Result<Field> {
        let Self { name, data_type, arrow_field, .. } = self;
        let stored = arrow_field.as_deref().map(serde_json::from_str::<Field>).transpose()?;
        // A job may have changed `data_type` since the column was read.
        let stored = stored.filter(|field| Type::from_arrow(field) == *data_type);
        let field = stored.map(|field| field.with_name(name)).or_else(|| data_type.to_arrow(name));
        field.ok_or_else(|| {
            Error::new(format_args!("column {name:?}: Parquet has no type {data_type}"))
        })
    }
}
