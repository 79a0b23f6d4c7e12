//! Recovers the Arrow schema in a file's metadata where the `parquet` crate rejects all of it for
//! one field: one of a type that Arrow does not define, or one that a rewrite of the file changed.

use std::collections::HashMap;
use std::fmt::Display;

use arrow_ipc::Type as IpcType;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use parquet::file::metadata::KeyValue;

use crate::format::parquet::read::create_corruption_error;
use crate::{Error, Result};

/// The metadata key that marks a 128-bit integer of Polars. Its value says whether it is signed.
const INT128_KEY: &str = "mr.int128_is_signed";

/// The signedness of a 128-bit integer column, which Polars stores as 16 little-endian bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Int128 {
    Signed,
    Unsigned,
}

impl Int128 {
    /// The precision of the decimal type as which it is read.
    pub const PRECISION: u8 = 38;

    /// Removes the mark that [`repair_embedded_schema`] has put on such a field.
    pub fn take_from(field: &mut Field) -> Option<Self> {
        let is_signed = field.metadata().get(INT128_KEY)? == "true";
        field.metadata_mut().remove(INT128_KEY);
        Some(if is_signed { Self::Signed } else { Self::Unsigned })
    }

    /// Converts PLAIN values to the big-endian mantissas of a decimal.
    pub fn convert_values(self, values: &mut [u8]) -> Result {
        for bytes in values.as_chunks_mut::<16>().0 {
            let integer = i128::from_le_bytes(*bytes);
            let is_negative = integer < 0 && self == Self::Signed;
            let magnitude = if is_negative { integer.unsigned_abs() } else { integer as u128 };
            if magnitude >= 10_u128.pow(Self::PRECISION.into()) {
                let sign = if is_negative { "-" } else { "" };
                return Err(Error::new(format_args!(
                    "the 128-bit integer {sign}{magnitude} exceeds {} digits",
                    Self::PRECISION
                )));
            }
            bytes.reverse();
        }
        Ok(())
    }
}

/// Returns metadata with an Arrow schema that has the structure of `stored`, the file's schema by
/// its annotations alone, and the types that the schema in `metadata` declares for those names.
pub fn repair_embedded_schema(metadata: &[KeyValue], stored: &Schema) -> Result<Vec<KeyValue>> {
    let create_error =
        |detail: &dyn Display| create_corruption_error("ARROW:schema metadata", detail);
    let entry = metadata.iter().rfind(|entry| entry.key == ARROW_SCHEMA_META_KEY);
    let encoded = entry.and_then(|entry| entry.value.as_deref()).unwrap_or_default();
    let bytes = BASE64_STANDARD.decode(encoded).map_err(|error| create_error(&error))?;
    // A continuation marker and a length may precede the message.
    let bytes = bytes.strip_prefix(&[255; 4]).and_then(|rest| rest.get(4..)).unwrap_or(&bytes);
    let message = arrow_ipc::root_as_message(bytes).map_err(|error| create_error(&error))?;
    let fields = message.header_as_schema().and_then(|schema| schema.fields());
    let fields = fields.ok_or_else(|| create_error(&"the message is not a schema"))?;
    let declared = fields.iter().map(convert_field).collect();
    let schema = Schema::new(align_fields(stored.fields(), &declared));
    Ok(vec![KeyValue::new(ARROW_SCHEMA_META_KEY.to_owned(), encode_arrow_schema(&schema))])
}

fn is_supported(field: arrow_ipc::Field) -> bool {
    field.type_type().variant_name().is_some_and(|name| name != "NONE")
        && field.type_as_int().is_none_or(|it| matches!(it.bitWidth(), 8 | 16 | 32 | 64))
        && field.children().into_iter().flatten().all(is_supported)
}

/// An unsupported leaf becomes `Null`, for which the crate uses the Parquet type.
fn convert_field(field: arrow_ipc::Field) -> Field {
    if is_supported(field) {
        return field.into();
    }
    let children: Fields = field.children().into_iter().flatten().map(convert_field).collect();
    let data_type = match (field.type_type(), children.first().cloned()) {
        (IpcType::Struct_, _) => DataType::Struct(children),
        (IpcType::Map, Some(entries)) => DataType::Map(entries, false),
        (IpcType::LargeList, Some(element)) => DataType::LargeList(element),
        (_, Some(element)) => match field.type_as_fixed_size_list() {
            Some(list) => DataType::FixedSizeList(element, list.listSize()),
            None => DataType::List(element),
        },
        _ => DataType::Null,
    };
    let integer = field.type_as_int().filter(|it| it.bitWidth() == 128);
    let mark = integer.map(|it| (INT128_KEY.to_owned(), it.is_signed().to_string()));
    Field::new(field.name().unwrap_or_default(), data_type, field.nullable())
        .with_metadata(HashMap::from_iter(mark))
}

/// Pairs fields by name. Of several with that name, the one at the same index has precedence.
fn align_fields(stored: &Fields, declared: &Fields) -> Fields {
    let by_name: HashMap<_, _> = declared.iter().map(|field| (field.name(), field)).collect();
    let align = |(index, field): (usize, &FieldRef)| {
        let at_index = declared.get(index).filter(|it| it.name() == field.name());
        let found = at_index.or_else(|| by_name.get(field.name()).copied());
        found.map_or_else(|| field.clone(), |declared| align_field(field, declared))
    };
    stored.iter().enumerate().map(align).collect()
}

fn align_field(stored: &FieldRef, declared: &FieldRef) -> FieldRef {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView, Map, Struct};
    let data_type = match (stored.data_type(), declared.data_type()) {
        (Struct(stored), Struct(declared)) => Struct(align_fields(stored, declared)),
        (List(stored), List(it) | ListView(it)) => List(align_field(stored, it)),
        (List(stored), LargeList(it) | LargeListView(it)) => LargeList(align_field(stored, it)),
        (List(stored), FixedSizeList(it, len)) => FixedSizeList(align_field(stored, it), *len),
        // Writers rename the key and the value.
        (Map(entries, _), Map(declared, is_sorted))
            if let (Struct(stored), Struct(declared)) =
                (entries.data_type(), declared.data_type())
                && stored.len() == declared.len() =>
        {
            let pairs = stored.iter().zip(declared);
            let fields = pairs.map(|(stored, declared)| align_field(stored, declared)).collect();
            Map(Field::clone(entries).with_data_type(Struct(fields)).into(), *is_sorted)
        }
        (stored, declared) if !stored.is_nested() && !declared.is_nested() => declared.clone(),
        _ => return stored.clone(),
    };
    let field = Field::clone(declared).with_name(stored.name()).with_data_type(data_type);
    field.with_nullable(stored.is_nullable()).into()
}
