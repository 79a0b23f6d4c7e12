//! Reads the values of an Arrow array without a downcast for each one.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal256Type, DecimalType, Float16Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BinaryViewArray, FixedSizeBinaryArray, LargeBinaryArray,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, ScalarBuffer, i256};
use arrow_schema::DataType;

use super::nested::{ListLayout, ListRef, MapRef, StructRef};
use crate::row::value::{Ticks, ValueRef};
use crate::{Decimal, Error, Result, Type};

pub(crate) const MILLIS_PER_DAY: i64 = 86_400_000;

/// An Arrow array, with the [`Type`] of its values.
#[derive(Clone, Debug)]
pub struct ArrowColumn {
    array: ArrayRef,
    data_type: Type,
    nulls: Option<NullBuffer>,
    values: ColumnValues,
}

/// The buffers of an array, by their memory layout.
#[derive(Clone, Debug)]
pub(crate) enum ColumnValues {
    Null,
    Bool(BooleanBuffer),
    /// Integers, decimal mantissas, dates or ticks. Narrower integers are widened.
    Int32(ScalarBuffer<i32>),
    /// Like `Int32`. The bits of a `u64` are reinterpreted.
    Int64(ScalarBuffer<i64>),
    /// Decimal mantissas.
    Int128(ScalarBuffer<i128>),
    Float32(ScalarBuffer<f32>),
    Float64(ScalarBuffer<f64>),
    /// Text or bytes, or the text of decimals that exceed 38 digits.
    Bytes(BinaryArray),
    LargeBytes(LargeBinaryArray),
    ByteViews(BinaryViewArray),
    FixedBytes(FixedSizeBinaryArray),
    /// Indices into distinct values. The index of a NULL is arbitrary.
    Dictionary {
        codes: ScalarBuffer<i32>,
        entries: Box<ArrowColumn>,
    },
    /// A list, or a map, whose elements are structs of a key and a value.
    List(Box<ListLayout>),
    Struct(Vec<ArrowColumn>),
}

impl ArrowColumn {
    /// Wraps `array`, whose field has `data_type` by [`Type::from_arrow`]. Fails for the Arrow
    /// types that have no `Type`.
    pub fn new(array: ArrayRef, data_type: Type) -> Result<Self> {
        let values = ColumnValues::new(&*array, data_type)?;
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Ok(Self { array, data_type, nulls, values })
    }

    /// The array.
    pub fn array(&self) -> &ArrayRef {
        &self.array
    }

    /// The type of the values.
    pub fn data_type(&self) -> Type {
        self.data_type
    }

    /// The validity bitmap, if any value is NULL.
    pub(crate) fn nulls(&self) -> Option<&NullBuffer> {
        self.nulls.as_ref()
    }

    pub(crate) fn values(&self) -> &ColumnValues {
        &self.values
    }

    /// Whether the value at `index` is NULL.
    #[inline]
    pub fn is_null(&self, index: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index))
    }

    /// Returns the value at `index`. Panics if `index` is out of range.
    #[inline]
    pub fn get_value(&self, index: usize) -> ValueRef<'_> {
        if self.is_null(index) {
            return ValueRef::Null;
        }
        match &self.values {
            ColumnValues::Null => ValueRef::Null,
            ColumnValues::Bool(values) => ValueRef::Bool(values.value(index)),
            ColumnValues::Int32(values) => self.convert_integer(values[index].into()),
            ColumnValues::Int64(values) => self.convert_integer(values[index]),
            ColumnValues::Int128(values) => {
                let scale =
                    if let Type::Decimal { scale, .. } = self.data_type { scale } else { 0 };
                ValueRef::Decimal(Decimal::new(values[index], scale.into()).unwrap_or_default())
            }
            ColumnValues::Float32(values) => ValueRef::Float32(values[index]),
            ColumnValues::Float64(values) => ValueRef::Float(values[index]),
            ColumnValues::Bytes(values) => self.convert_bytes(values.value(index)),
            ColumnValues::LargeBytes(values) => self.convert_bytes(values.value(index)),
            ColumnValues::ByteViews(values) => self.convert_bytes(values.value(index)),
            ColumnValues::FixedBytes(values) => self.convert_bytes(values.value(index)),
            ColumnValues::Dictionary { codes, entries } => entries.get_entry(codes[index]),
            ColumnValues::List(layout) => match (ListRef::new(layout, index), self.data_type) {
                (entries, Type::Map { .. }) => ValueRef::Map(MapRef::new(entries)),
                (elements, _) => ValueRef::List(elements),
            },
            ColumnValues::Struct(_) => ValueRef::Struct(StructRef::new(self, index)),
        }
    }

    /// Out of line, so that the recursion does not prevent inlining `get_value`.
    #[inline(never)]
    fn get_entry(&self, code: i32) -> ValueRef<'_> {
        self.get_value(code as usize)
    }

    #[inline]
    pub(crate) fn convert_integer(&self, integer: i64) -> ValueRef<'_> {
        let to_ticks = |digits| Ticks { count: integer, digits };
        match self.data_type {
            Type::Decimal { scale, .. } => ValueRef::Decimal(Decimal::from_units(integer, scale)),
            Type::Date => ValueRef::Date(integer as i32),
            Type::Timestamp { digits, utc } => ValueRef::Timestamp { ticks: to_ticks(digits), utc },
            Type::Time { digits, utc } => ValueRef::Time { ticks: to_ticks(digits), utc },
            Type::Duration { digits } => ValueRef::Duration(to_ticks(digits)),
            Type::UInt(_) => (integer as u64).into(),
            _ => ValueRef::Int(integer),
        }
    }

    #[inline]
    fn convert_bytes<'a>(&self, bytes: &'a [u8]) -> ValueRef<'a> {
        match self.data_type {
            Type::Bytes => ValueRef::Bytes(bytes),
            Type::Json => ValueRef::Json(bytes),
            Type::Uuid => bytes.try_into().map_or(ValueRef::Bytes(bytes), ValueRef::Uuid),
            Type::CalendarInterval if let (&[months, days, millis], []) = bytes.as_chunks() => {
                ValueRef::CalendarInterval([months, days, millis].map(u32::from_le_bytes))
            }
            Type::Decimal { .. } => ValueRef::parse_number(bytes).unwrap_or(ValueRef::Text(bytes)),
            _ => ValueRef::Text(bytes),
        }
    }
}

impl ColumnValues {
    fn new(array: &dyn Array, data_type: Type) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Bool(array.as_boolean().values().clone()),
            DataType::Int8 => Self::Int32(convert_values::<i8, _>(array, Into::into)),
            DataType::Int16 => Self::Int32(convert_values::<i16, _>(array, Into::into)),
            DataType::UInt8 => Self::Int32(convert_values::<u8, _>(array, Into::into)),
            DataType::UInt16 => Self::Int32(convert_values::<u16, _>(array, Into::into)),
            DataType::UInt32 => Self::Int64(convert_values::<u32, _>(array, Into::into)),
            DataType::Date64 => Self::Int32(convert_values(array, |millis: i64| {
                millis.div_euclid(MILLIS_PER_DAY) as i32
            })),
            DataType::Int32
            | DataType::Date32
            | DataType::Time32(_)
            | DataType::Decimal32(_, 0..) => Self::Int32(get_values(array)),
            DataType::Int64
            | DataType::UInt64
            | DataType::Timestamp(..)
            | DataType::Time64(_)
            | DataType::Duration(_)
            | DataType::Decimal64(_, 0..) => Self::Int64(get_values(array)),
            DataType::Decimal128(_, 0..) => Self::Int128(get_mantissas(array)?),
            &DataType::Decimal256(precision, scale) => {
                let format = |&it: &i256| Decimal256Type::format_decimal(it, precision, scale);
                Self::Bytes(BinaryArray::from_iter_values(get_values(array).iter().map(format)))
            }
            DataType::Float16 => {
                let halves = array.as_primitive::<Float16Type>().values();
                Self::Float32(halves.iter().map(|half| half.to_f32()).collect())
            }
            DataType::Float32 => Self::Float32(get_values(array)),
            DataType::Float64 => Self::Float64(get_values(array)),
            DataType::Utf8 => Self::Bytes(array.as_string::<i32>().clone().into()),
            DataType::Binary => Self::Bytes(array.as_binary().clone()),
            DataType::LargeUtf8 => Self::LargeBytes(array.as_string::<i64>().clone().into()),
            DataType::LargeBinary => Self::LargeBytes(array.as_binary().clone()),
            DataType::Utf8View => Self::ByteViews(array.as_string_view().clone().to_binary_view()),
            DataType::BinaryView => Self::ByteViews(array.as_binary_view().clone()),
            DataType::FixedSizeBinary(_) => Self::FixedBytes(array.as_fixed_size_binary().clone()),
            DataType::Dictionary(code_type, _) => {
                let dictionary = array.as_any_dictionary();
                let entries = Box::new(ArrowColumn::new(dictionary.values().clone(), data_type)?);
                let codes = match **code_type {
                    _ if dictionary.values().is_empty() => return Ok(Self::Null),
                    DataType::Int32 | DataType::UInt32 => get_values(dictionary.keys()),
                    _ => dictionary.normalized_keys().into_iter().map(|it| it as i32).collect(),
                };
                Self::Dictionary { codes, entries }
            }
            DataType::Struct(fields) => {
                let children = array.as_struct().columns().iter().zip(fields);
                let convert = |(child, field): (&ArrayRef, &arrow_schema::FieldRef)| {
                    ArrowColumn::new(child.clone(), Type::from_arrow(field))
                };
                Self::Struct(children.map(convert).collect::<Result<_>>()?)
            }
            arrow_type => match ListLayout::new(array)? {
                Some(layout) => Self::List(Box::new(layout)),
                None => {
                    return Err(Error::new(format_args!(
                        "the Arrow type {arrow_type} is not supported"
                    )));
                }
            },
        })
    }
}

/// Returns the value buffer of a primitive array whose values have the size of `T`.
pub(crate) fn get_values<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn convert_values<S: ArrowNativeType, T: ArrowNativeType>(
    array: &dyn Array,
    convert: impl Fn(S) -> T,
) -> ScalarBuffer<T> {
    get_values(array).iter().copied().map(convert).collect()
}

/// Fails if a mantissa exceeds the 38 digits that its type allows.
fn get_mantissas(array: &dyn Array) -> Result<ScalarBuffer<i128>> {
    let mantissas = get_values::<i128>(array);
    let is_invalid = |&(index, &mantissa): &(usize, &i128)| {
        Decimal::new(mantissa, 0).is_none() && array.is_valid(index)
    };
    match mantissas.iter().enumerate().find(is_invalid) {
        Some((_, mantissa)) => {
            Err(Error::new(format_args!("the decimal mantissa {mantissa} exceeds 38 digits")))
        }
        None => Ok(mantissas),
    }
}
