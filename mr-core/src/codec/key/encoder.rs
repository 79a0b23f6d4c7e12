//! The serializer for keys.

use std::any::type_name;
use std::fmt::Display;

use serde::ser::{self, Error as _, Serialize};

use super::text::TERMINATOR;
use super::wrappers::{DESC, ENCODED};
use super::{number, rust_decimal, temporal, text};
use crate::Buffer;
use crate::error::SerdeError;
use crate::serde_support::cast::{as_bytes, as_optional_bytes, as_ref, as_str, is_same_type};
use crate::serde_support::type_names::is_rust_decimal_or_pointer;
use crate::simd::padded_slice::PaddedSlice;

type Result<T = ()> = std::result::Result<T, SerdeError>;

/// The byte that precedes each item of a sequence or a map.
pub(super) const ITEM_MARKER: u8 = 1;

/// Type name prefixes of collections whose iteration order is unspecified.
const UNORDERED_TYPE_PREFIXES: [&str; 3] =
    ["&std::collections::hash::", "&hashbrown::", "&alloc::collections::binary_heap::"];

/// The output buffer, and the input buffer that the key's strings probably borrow from.
pub(super) struct KeySerializer<'a>(pub &'a mut Buffer, pub PaddedSlice<'a>);

impl KeySerializer<'_> {
    #[inline(always)]
    pub fn encode<T: Serialize + ?Sized>(&mut self, component: &T) -> Result {
        // serde's own code for references and integers is too large to be inlined once this is in it.
        if let Some(text) = as_bytes(component).or(as_str(component).map(str::as_bytes)) {
            text::encode([], text, self.1, self.0);
            return Ok(());
        }
        if let Some(optional) = as_optional_bytes(component) {
            match optional {
                Some(text) => text::encode([true.into()], text, self.1, self.0),
                None => self.0.push(false.into()),
            }
            return Ok(());
        }
        if let Some(&integer) = as_ref::<i64, _>(&component) {
            return ser::Serializer::serialize_i64(KeySerializer(self.0, self.1), integer);
        }
        if let Some(&integer) = as_ref::<u64, _>(&component) {
            return ser::Serializer::serialize_u64(KeySerializer(self.0, self.1), integer);
        }
        if is_reverse::<T>() {
            return Err(SerdeError::custom(
                "a key or sorted value cannot hold a std::cmp::Reverse, which would sort in \
                 ascending order: use Desc",
            ));
        }
        if temporal::is_offset_date_time::<T>() {
            let start = self.0.len();
            component.serialize(KeySerializer(self.0, self.1))?;
            temporal::insert_tuple_prefix(start, self.0);
            return Ok(());
        }
        if is_rust_decimal_or_pointer::<T>() {
            return rust_decimal::encode(component, KeySerializer(self.0, self.1));
        }
        component.serialize(KeySerializer(self.0, self.1))
    }

    #[inline]
    fn encode_variant_index(self, index: u32) -> Self {
        number::encode(index.into(), 0, self.0);
        self
    }
}

/// Whether `T` is `std::cmp::Reverse` or a reference to one. It serializes as its content.
#[inline(always)]
fn is_reverse<T: ?Sized>() -> bool {
    let name = type_name::<T>();
    name.starts_with("core::cmp::Reverse<") || name.starts_with("&core::cmp::Reverse<")
}

#[cold]
fn create_unordered_collection_error(name: &str) -> SerdeError {
    SerdeError::custom(format_args!(
        "a key cannot hold a {}, which has no order: use a BTreeMap, a BTreeSet or a sorted Vec",
        name.trim_start_matches('&')
    ))
}

#[cold]
fn create_skipped_field_error(field: &str) -> SerdeError {
    SerdeError::custom(format_args!(
        "a key is stored without field names, so `{field}` cannot be left out: \
         remove its #[serde(skip_serializing_if)]"
    ))
}

/// Defines methods that widen their argument and call another method.
macro_rules! widen {
    ($($method:ident($narrow:ty) => $wide:ident,)*) => {$(
        #[inline(always)]
        fn $method(self, value: $narrow) -> Result {
            self.$wide(value.into())
        }
    )*};
}

impl ser::Serializer for KeySerializer<'_> {
    type Ok = ();
    type Error = SerdeError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = ser::Impossible<(), SerdeError>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    widen! {
        serialize_i8(i8) => serialize_i64,
        serialize_i16(i16) => serialize_i64,
        serialize_i32(i32) => serialize_i64,
        serialize_u8(u8) => serialize_u64,
        serialize_u16(u16) => serialize_u64,
        serialize_u32(u32) => serialize_u64,
        serialize_char(char) => serialize_u64,
        serialize_f32(f32) => serialize_f64,
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result {
        self.0.push(value.into());
        Ok(())
    }

    #[inline(always)]
    fn serialize_u64(self, value: u64) -> Result {
        number::encode(value, 0, self.0);
        Ok(())
    }

    #[inline(always)]
    fn serialize_i64(self, value: i64) -> Result {
        let sign = value >> 63;
        number::encode((value ^ sign) as u64, sign as u64, self.0);
        Ok(())
    }

    #[inline]
    fn serialize_u128(self, value: u128) -> Result {
        number::encode_u128(value, 0, self.0);
        Ok(())
    }

    #[inline]
    fn serialize_i128(self, value: i128) -> Result {
        let sign = value >> 127;
        number::encode_u128((value ^ sign) as u128, sign as u128, self.0);
        Ok(())
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Result {
        self.0.append(&number::float_to_bits(value).to_be_bytes());
        Ok(())
    }

    #[inline(always)]
    fn serialize_str(self, value: &str) -> Result {
        self.serialize_bytes(value.as_bytes())
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result {
        let text = value.to_string();
        if temporal::is_iso_8601_type::<T>() {
            temporal::encode_text_prefix(&text, self.0);
        }
        self.serialize_str(&text)
    }

    #[inline(always)]
    fn serialize_bytes(self, value: &[u8]) -> Result {
        text::encode([], value, self.1, self.0);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Result {
        self.serialize_bool(false)
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Result {
        self.0.push(true.into());
        self.encode(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result {
        Ok(())
    }

    #[inline]
    fn serialize_unit_struct(self, _: &str) -> Result {
        Ok(())
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> Result {
        self.serialize_u32(index)
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(mut self, name: &str, value: &T) -> Result {
        if let (ENCODED, Some(bytes)) = (name, as_bytes(value)) {
            self.0.append(bytes);
            return Ok(());
        }
        let start = self.0.len();
        self.encode(value)?;
        if name == DESC {
            self.0[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        Ok(())
    }

    #[inline]
    fn serialize_newtype_variant<T>(self, _: &str, index: u32, _: &str, value: &T) -> Result
    where
        T: Serialize + ?Sized,
    {
        self.encode_variant_index(index).encode(value)
    }

    #[inline(always)]
    fn serialize_seq(self, _: Option<usize>) -> Result<Self> {
        Ok(self)
    }

    #[inline(always)]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(mut self, items: I) -> Result {
        if let Some(bytes) = as_bytes(&items) {
            return self.serialize_bytes(bytes);
        }
        if UNORDERED_TYPE_PREFIXES.iter().any(|start| type_name::<I>().starts_with(start)) {
            return Err(create_unordered_collection_error(type_name::<I>()));
        }
        for item in items {
            ser::SerializeSeq::serialize_element(&mut self, &item)?;
        }
        ser::SerializeSeq::end(self)
    }

    #[inline(always)]
    fn serialize_tuple(self, _: usize) -> Result<Self> {
        Ok(self)
    }

    #[inline(always)]
    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self> {
        Ok(self)
    }

    #[inline]
    fn serialize_tuple_variant(self, _: &str, index: u32, _: &str, _: usize) -> Result<Self> {
        Ok(self.encode_variant_index(index))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap> {
        Err(SerdeError::custom(
            "a key cannot use #[serde(flatten)] or a map other than BTreeMap: \
             nest the struct, or use a sorted Vec of pairs",
        ))
    }

    fn collect_map<K: Serialize, V: Serialize, I>(self, entries: I) -> Result
    where
        I: IntoIterator<Item = (K, V)>,
    {
        if !type_name::<I>().starts_with("&alloc::collections::btree::") {
            return Err(create_unordered_collection_error(type_name::<I>()));
        }
        self.collect_seq(entries)
    }

    #[inline(always)]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Self> {
        Ok(self)
    }

    #[inline]
    fn serialize_struct_variant(self, _: &str, index: u32, _: &str, _: usize) -> Result<Self> {
        Ok(self.encode_variant_index(index))
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }
}

impl ser::SerializeSeq for KeySerializer<'_> {
    type Ok = ();
    type Error = SerdeError;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result {
        if !(is_same_type::<T, u8>() || is_same_type::<T, &u8>()) {
            self.0.push(ITEM_MARKER);
            return self.encode(item);
        }
        // Any sequence of `u8` must read back as bytes. Its integer encoding reveals the item.
        let start = self.0.len();
        self.encode(item)?;
        let byte = number::decode(&mut &self.0[start..], 0).map_or(0, |(byte, _)| byte as u8);
        self.0.truncate(start);
        text::encode_byte(byte, self.0);
        Ok(())
    }

    #[inline]
    fn end(self) -> Result {
        self.0.push(TERMINATOR);
        Ok(())
    }
}

/// Implements the compound serializers whose fields are concatenated.
macro_rules! impl_concatenated_fields {
    ($($compound:ident::$method:ident($($name:ident)?),)*) => {$(
        impl ser::$compound for KeySerializer<'_> {
            type Ok = ();
            type Error = SerdeError;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? field: &T) -> Result {
                self.encode(field)
            }

            $(fn skip_field(&mut self, $name: &str) -> Result {
                Err(create_skipped_field_error($name))
            })?

            #[inline(always)]
            fn end(self) -> Result {
                Ok(())
            }
        }
    )*};
}

impl_concatenated_fields! {
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(_name),
    SerializeStructVariant::serialize_field(_name),
}
