//! A wrapper around bincode's serializer. It writes a byte slice with one copy, which gives the
//! same encoding, and rejects skipped fields, which cannot be decoded without field names.

use serde::ser::{self, Error as _, Serialize, Serializer};

use crate::serde_support::cast::as_bytes;

/// Wraps a value, a serializer or a compound serializer, and recursively every nested value.
pub(super) struct BincodeAdapter<T>(pub T);

impl<T: Serialize + ?Sized> Serialize for BincodeAdapter<&T> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(BincodeAdapter(serializer))
    }
}

type Name = &'static str;

macro_rules! forward {
    (plain: $($method:ident($($name:ident: $type:ty),*),)*) => {$(
        #[inline(always)]
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
    (wrapping: $($method:ident($($name:ident: $type:ty),*),)*) => {$(
        #[inline(always)]
        fn $method<T>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error>
        where
            T: Serialize + ?Sized,
        {
            self.0.$method($($name,)* &BincodeAdapter(value))
        }
    )*};
    (compound: $($method:ident($($name:ident: $type:ty),*) -> $compound:ident,)*) => {$(
        type $compound = BincodeAdapter<S::$compound>;

        #[inline(always)]
        fn $method(self, $($name: $type),*) -> Result<Self::$compound, S::Error> {
            self.0.$method($($name),*).map(BincodeAdapter)
        }
    )*};
}

impl<S: Serializer> Serializer for BincodeAdapter<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    forward! { plain:
        serialize_bool(value: bool),
        serialize_char(value: char),
        serialize_f32(value: f32),
        serialize_f64(value: f64),
        serialize_i8(value: i8),
        serialize_i16(value: i16),
        serialize_i32(value: i32),
        serialize_i64(value: i64),
        serialize_i128(value: i128),
        serialize_u8(value: u8),
        serialize_u16(value: u16),
        serialize_u32(value: u32),
        serialize_u64(value: u64),
        serialize_u128(value: u128),
        serialize_str(value: &str),
        serialize_bytes(value: &[u8]),
        serialize_none(),
        serialize_unit(),
        serialize_unit_struct(name: Name),
        serialize_unit_variant(name: Name, index: u32, variant: Name),
    }

    forward! { wrapping:
        serialize_some(),
        serialize_newtype_struct(name: Name),
        serialize_newtype_variant(name: Name, index: u32, variant: Name),
    }

    forward! { compound:
        serialize_seq(len: Option<usize>) -> SerializeSeq,
        serialize_map(len: Option<usize>) -> SerializeMap,
        serialize_tuple(len: usize) -> SerializeTuple,
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct,
        serialize_struct(name: Name, len: usize) -> SerializeStruct,
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeTupleVariant,
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeStructVariant,
    }

    #[inline(always)]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        match as_bytes(&items) {
            Some(bytes) => self.0.serialize_bytes(bytes),
            None => self.0.collect_seq(items.into_iter().map(OwnedAdapter)),
        }
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// A [`BincodeAdapter`] that owns its value.
struct OwnedAdapter<T>(T);

impl<T: Serialize> Serialize for OwnedAdapter<T> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        BincodeAdapter(&self.0).serialize(serializer)
    }
}

macro_rules! compounds {
    ($($compound:ident { $($method:ident($($name:ident)?)),* })*) => {$(
        impl<C: ser::$compound> ser::$compound for BincodeAdapter<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(
                #[inline(always)]
                fn $method<T>(&mut self, $($name: Name,)? element: &T) -> Result<(), C::Error>
                where
                    T: Serialize + ?Sized,
                {
                    self.0.$method($($name,)? &BincodeAdapter(element))
                }

                $(fn skip_field(&mut self, $name: Name) -> Result<(), C::Error> {
                    Err(C::Error::custom($name))
                })?
            )*

            #[inline(always)]
            fn end(self) -> Result<C::Ok, C::Error> {
                self.0.end()
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStruct { serialize_field(name) }
    SerializeStructVariant { serialize_field(name) }
}
