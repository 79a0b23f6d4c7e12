//! Encodes a value as MessagePack.

use rmp::{Marker, encode};
use serde::ser::{self, Error as _, Serialize, Serializer};

use super::{I128_EXTENSION, NIL, Name, Result, SOME_PREFIX, U128_EXTENSION};
use crate::Buffer;
use crate::error::SerdeError;
use crate::serde_support::cast::as_ref;
use crate::serde_support::serializer_methods;

/// The bytes that are reserved for a collection's header: a marker and a 32-bit length.
const HEADER_LEN: usize = 5;

pub fn encode<V: Serialize + ?Sized>(value: &V, out: &mut Buffer) -> Result {
    value.serialize(MessagePackSerializer(out))
}

struct MessagePackSerializer<'a>(&'a mut Buffer);

fn convert_result<T, E: std::fmt::Display>(result: std::result::Result<T, E>) -> Result {
    result.map(drop).map_err(SerdeError::custom)
}

impl<'a> MessagePackSerializer<'a> {
    fn write_extension(self, extension: i8, data: [u8; 16]) -> Result {
        convert_result(encode::write_ext_meta(self.0, data.len() as u32, extension))?;
        self.0.append(&data);
        Ok(())
    }

    fn write_variant_name(self, variant: Name) -> Result<Self> {
        convert_result(encode::write_map_len(self.0, 1))?;
        convert_result(encode::write_str(self.0, variant)).map(|()| self)
    }

    fn open_collection(self, marker: Marker) -> Result<Collection<'a>> {
        let start = self.0.len();
        self.0.append(&[marker.to_u8(); HEADER_LEN]);
        Ok(Collection { out: self.0, start, len: 0 })
    }
}

impl<'a> Serializer for MessagePackSerializer<'a> {
    type Ok = ();
    type Error = SerdeError;
    type SerializeSeq = Collection<'a>;
    type SerializeMap = Collection<'a>;
    type SerializeTuple = Collection<'a>;
    type SerializeTupleStruct = Collection<'a>;
    type SerializeTupleVariant = Collection<'a>;
    type SerializeStruct = Collection<'a>;
    type SerializeStructVariant = Collection<'a>;

    serializer_methods! { |self|
        serialize_bool(value: bool) -> () = convert_result(encode::write_bool(self.0, value));
        serialize_f32(value: f32) -> () = convert_result(encode::write_f32(self.0, value));
        serialize_f64(value: f64) -> () = convert_result(encode::write_f64(self.0, value));
        serialize_i8(value: i8) -> () = self.serialize_i64(value.into());
        serialize_i16(value: i16) -> () = self.serialize_i64(value.into());
        serialize_i32(value: i32) -> () = self.serialize_i64(value.into());
        serialize_i64(value: i64) -> () = convert_result(encode::write_sint(self.0, value));
        serialize_i128(value: i128) -> () = match i64::try_from(value) {
            Ok(narrow) => self.serialize_i64(narrow),
            Err(_) => self.write_extension(I128_EXTENSION, value.to_le_bytes()),
        };
        serialize_u8(value: u8) -> () = self.serialize_u64(value.into());
        serialize_u16(value: u16) -> () = self.serialize_u64(value.into());
        serialize_u32(value: u32) -> () = self.serialize_u64(value.into());
        serialize_u64(value: u64) -> () = convert_result(encode::write_uint(self.0, value));
        serialize_u128(value: u128) -> () = match u64::try_from(value) {
            Ok(narrow) => self.serialize_u64(narrow),
            Err(_) => self.write_extension(U128_EXTENSION, value.to_le_bytes()),
        };
        serialize_char(value: char) -> () = self.serialize_str(value.encode_utf8(&mut [0; 4]));
        serialize_str(value: &str) -> () = convert_result(encode::write_str(self.0, value));
        serialize_bytes(value: &[u8]) -> () = convert_result(encode::write_bin(self.0, value));
        serialize_none() -> () = self.serialize_unit();
        serialize_unit() -> () = convert_result(encode::write_nil(self.0));
        serialize_unit_struct(_: Name) -> () = self.serialize_unit();
        serialize_unit_variant(_: Name, _: u32, variant: Name) -> () = self.serialize_str(variant);

        serialize_seq(_: Option<usize>) -> Collection<'a> = self.open_collection(Marker::Array32);
        serialize_map(_: Option<usize>) -> Collection<'a> = self.open_collection(Marker::Map32);
        serialize_tuple(_: usize) -> Collection<'a> = self.serialize_seq(None);
        serialize_tuple_struct(_: Name, _: usize) -> Collection<'a> = self.serialize_seq(None);
        serialize_struct(_: Name, _: usize) -> Collection<'a> = self.serialize_map(None);
        serialize_tuple_variant(_: Name, _: u32, variant: Name, _: usize) -> Collection<'a> =
            self.write_variant_name(variant)?.serialize_seq(None);
        serialize_struct_variant(_: Name, _: u32, variant: Name, _: usize) -> Collection<'a> =
            self.write_variant_name(variant)?.serialize_map(None);
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        let start = self.0.len();
        encode(value, self.0)?;
        if self.0[start..].starts_with(&[NIL]) || self.0[start..].starts_with(&SOME_PREFIX) {
            self.0.append(&SOME_PREFIX);
            self.0[start..].rotate_right(SOME_PREFIX.len());
        }
        Ok(())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, variant: Name, value: &T) -> Result
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.write_variant_name(variant)?)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result {
        // A `&[u8]` can be decoded only from bytes. A `Vec<u8>` stays an array, because serde's
        // buffering deserializer does not convert bytes to a sequence.
        if let Some(bytes) = as_ref::<[u8], I>(&items) {
            return self.serialize_bytes(bytes);
        }
        let mut array = self.serialize_seq(None)?;
        items.into_iter().try_for_each(|item| array.add_element(&item))?;
        array.close()
    }
}

/// An array or a map. Its length is written last, because a declared one may be absent or wrong.
struct Collection<'a> {
    out: &'a mut Buffer,
    start: usize,
    len: usize,
}

impl Collection<'_> {
    fn add_element<T: Serialize + ?Sized>(&mut self, element: &T) -> Result {
        self.len += 1;
        encode(element, self.out)
    }

    fn close(self) -> Result {
        let len = u32::try_from(self.len).map_err(SerdeError::custom)?;
        self.out[self.start + 1..self.start + HEADER_LEN].copy_from_slice(&len.to_be_bytes());
        Ok(())
    }
}

macro_rules! compounds {
    ($($compound:ident::$method:ident($($name:ident)?)),*) => {$(
        impl ser::$compound for Collection<'_> {
            type Ok = ();
            type Error = SerdeError;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? element: &T) -> Result {
                $(encode($name, self.out)?;)?
                self.add_element(element)
            }

            fn end(self) -> Result {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element(),
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(name),
    SerializeStructVariant::serialize_field(name)
}

impl ser::SerializeMap for Collection<'_> {
    type Ok = ();
    type Error = SerdeError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        encode(key, self.out)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.add_element(value)
    }

    fn end(self) -> Result {
        self.close()
    }
}
