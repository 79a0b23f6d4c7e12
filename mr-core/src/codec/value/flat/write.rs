//! Encodes flat values.

use std::hint::select_unpredictable;

use serde::ser::{self, Impossible, Serialize, Serializer};

use super::{FlatResult, MAX_SINGLE_BYTE_INTEGER, Name, UnsupportedType, get_payload_len};
use crate::Buffer;
use crate::serde_support::cast::{as_bytes, as_str};
use crate::simd::copy::{MAX_SHORT_LEN, copy_short};

/// Appends `value` and returns true if it is flat; otherwise leaves `out` unchanged.
#[inline(always)]
pub fn encode<V: Serialize>(value: &V, out: &mut Buffer) -> bool {
    let start = out.len();
    value.serialize(FlatSerializer(out)).inspect_err(|_| out.truncate(start)).is_ok()
}

struct FlatSerializer<'a>(&'a mut Buffer);

impl FlatSerializer<'_> {
    /// Special-cases `&str`: serde's implementation, with the write inlined into it, is too large
    /// to be inlined itself.
    #[inline(always)]
    fn write_field<T: Serialize + ?Sized>(self, field: &T) -> FlatResult {
        match as_str(field) {
            Some(text) => self.serialize_str(text),
            None => field.serialize(self),
        }
    }

    #[inline]
    fn write_array<const N: usize>(self, bytes: [u8; N]) -> FlatResult {
        self.0.room(N).copy_from_slice(&bytes);
        self.0.advance(N);
        Ok(())
    }
}

type UnsupportedCompound = Impossible<(), UnsupportedType>;

macro_rules! methods {
    (|$this:ident| $($method:ident($($name:tt: $type:ty),*) -> $ok:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $method($this, $($name: $type),*) -> FlatResult<$ok> {
            $body
        }
    )*};
}

impl Serializer for FlatSerializer<'_> {
    type Ok = ();
    type Error = UnsupportedType;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeStruct = Self;
    type SerializeSeq = UnsupportedCompound;
    type SerializeMap = UnsupportedCompound;
    type SerializeTupleVariant = UnsupportedCompound;
    type SerializeStructVariant = UnsupportedCompound;

    methods! { |self|
        serialize_bool(value: bool) -> () = self.write_array([value.into()]);
        serialize_u8(value: u8) -> () = self.write_array([value]);
        serialize_i8(value: i8) -> () = self.write_array(value.to_le_bytes());
        serialize_f32(value: f32) -> () = self.write_array(value.to_le_bytes());
        serialize_f64(value: f64) -> () = self.write_array(value.to_le_bytes());
        serialize_u16(value: u16) -> () = self.serialize_u64(value.into());
        serialize_u32(value: u32) -> () = self.serialize_u64(value.into());
        serialize_i16(value: i16) -> () = self.serialize_i64(value.into());
        serialize_i32(value: i32) -> () = self.serialize_i64(value.into());
        serialize_i64(value: i64) -> () = self.serialize_u64((value << 1 ^ value >> 63) as u64);
        serialize_str(value: &str) -> () = self.serialize_bytes(value.as_bytes());
        serialize_none() -> () = self.write_array([0]);
        serialize_unit() -> () = Ok(());
        serialize_unit_struct(_: Name) -> () = Ok(());
        serialize_unit_variant(_: Name, index: u32, _: Name) -> () = self.serialize_u32(index);
        serialize_tuple(_: usize) -> Self = Ok(self);
        serialize_tuple_struct(_: Name, _: usize) -> Self = Ok(self);
        serialize_struct(_: Name, _: usize) -> Self = Ok(self);

        serialize_char(_: char) -> () = Err(UnsupportedType);
        serialize_seq(_: Option<usize>) -> UnsupportedCompound = Err(UnsupportedType);
        serialize_map(_: Option<usize>) -> UnsupportedCompound = Err(UnsupportedType);
        serialize_tuple_variant(_: Name, _: u32, _: Name, _: usize) -> UnsupportedCompound = Err(UnsupportedType);
        serialize_struct_variant(_: Name, _: u32, _: Name, _: usize) -> UnsupportedCompound = Err(UnsupportedType);
    }

    #[inline]
    fn serialize_u64(self, value: u64) -> FlatResult {
        let limits = [MAX_SINGLE_BYTE_INTEGER, u16::MAX.into(), u32::MAX.into()];
        let size_class: u64 = limits.into_iter().map(|limit| u64::from(value > limit)).sum();
        let spare = self.0.room(9);
        spare[0] =
            select_unpredictable(size_class == 0, value, MAX_SINGLE_BYTE_INTEGER + size_class)
                as u8;
        spare[1..].copy_from_slice(&value.to_le_bytes());
        self.0.advance(1 + get_payload_len(size_class));
        Ok(())
    }

    #[inline(always)]
    fn serialize_bytes(self, bytes: &[u8]) -> FlatResult {
        if bytes.len() > MAX_SHORT_LEN {
            return write_long_bytes(bytes, self.0);
        }
        let spare = self.0.room(1 + MAX_SHORT_LEN);
        spare[0] = bytes.len() as u8;
        copy_short(bytes, &mut spare[1..], |vector| vector);
        self.0.advance(1 + bytes.len());
        Ok(())
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> FlatResult {
        self.0.push(1);
        self.write_field(value)
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> FlatResult {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_newtype_variant<T>(self, _: Name, index: u32, _: Name, value: &T) -> FlatResult
    where
        T: Serialize + ?Sized,
    {
        FlatSerializer(self.0).serialize_u32(index)?;
        self.write_field(value)
    }

    #[inline(always)]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> FlatResult {
        self.serialize_bytes(as_bytes(&items).ok_or(UnsupportedType)?)
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }
}

#[inline(never)]
fn write_long_bytes(bytes: &[u8], out: &mut Buffer) -> FlatResult {
    FlatSerializer(out).serialize_u64(bytes.len() as u64).map(|()| out.append(bytes))
}

macro_rules! compounds {
    ($($compound:ident::$method:ident($($name:ident)?)),*) => {$(
        impl ser::$compound for FlatSerializer<'_> {
            type Ok = ();
            type Error = UnsupportedType;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? field: &T) -> FlatResult {
                FlatSerializer(self.0).write_field(field)
            }

            $(fn skip_field(&mut self, _: $name) -> FlatResult {
                Err(UnsupportedType)
            })?

            #[inline(always)]
            fn end(self) -> FlatResult {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeStruct::serialize_field(Name)
}
