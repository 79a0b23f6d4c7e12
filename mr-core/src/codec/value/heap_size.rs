//! A serializer that writes nothing, and estimates a value's heap memory.

use std::fmt::Display;

use serde::ser::{self, Serialize};

use crate::error::SerdeError;

type Result<T = ()> = std::result::Result<T, SerdeError>;

/// Approximate allocator overhead per allocation.
const ALLOCATION_OVERHEAD_BYTES: usize = 24;

#[derive(Default)]
pub(super) struct HeapSizeEstimator {
    pub heap_bytes: usize,
    /// True inside a collection, where fixed-size data is on the heap too.
    on_heap: bool,
}

impl HeapSizeEstimator {
    /// Adds `size` bytes that are stored inline in their owner.
    #[inline(always)]
    fn add_inline_bytes(&mut self, size: usize) {
        // Collections grow by doubling, so spare capacity averages half of their length.
        self.heap_bytes += usize::from(self.on_heap) * (size + size / 2);
    }

    /// Adds the header and allocation overhead of a string or collection of `len` elements.
    #[inline(always)]
    fn add_allocation(&mut self, len: usize) {
        self.add_inline_bytes(size_of::<Vec<u8>>());
        self.heap_bytes += len.min(1) * ALLOCATION_OVERHEAD_BYTES;
    }

    #[inline(always)]
    fn add_collection(&mut self, len: Option<usize>) -> Result<&mut Self> {
        self.add_allocation(len.unwrap_or(1));
        Ok(self)
    }

    #[inline(always)]
    fn add_field<T: Serialize + ?Sized>(&mut self, field: &T) -> Result {
        field.serialize(self)
    }

    #[inline(always)]
    fn add_item<T: Serialize + ?Sized>(&mut self, item: &T) -> Result {
        let mut inner = Self { heap_bytes: 0, on_heap: true };
        item.serialize(&mut inner)?;
        self.heap_bytes += inner.heap_bytes;
        Ok(())
    }
}

/// Implements the methods for values that have the size of the given type.
macro_rules! fixed_size_methods {
    ($($method:ident($($argument:ty),*): $size:ty,)*) => {$(
        #[inline(always)]
        fn $method(self, $(_: $argument),*) -> Result {
            self.add_inline_bytes(size_of::<$size>());
            Ok(())
        }
    )*};
}

/// Implements the methods for a value, or fields, preceded by a discriminant of the given type.
macro_rules! tagged_methods {
    (value: $($method:ident($($argument:ty),*): $tag:ty,)*) => {$(
        #[inline(always)]
        fn $method<T: Serialize + ?Sized>(self, $(_: $argument,)* value: &T) -> Result {
            self.add_inline_bytes(size_of::<$tag>());
            self.add_field(value)
        }
    )*};
    (fields: $($method:ident($($argument:ty),*): $tag:ty,)*) => {$(
        #[inline(always)]
        fn $method(self, $(_: $argument),*) -> Result<Self> {
            self.add_inline_bytes(size_of::<$tag>());
            Ok(self)
        }
    )*};
}

impl ser::Serializer for &mut HeapSizeEstimator {
    type Ok = ();
    type Error = SerdeError;
    type SerializeSeq = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;

    fixed_size_methods! {
        serialize_bool(bool): bool,
        serialize_char(char): char,
        serialize_f32(f32): f32,
        serialize_f64(f64): f64,
        serialize_i8(i8): i8,
        serialize_i16(i16): i16,
        serialize_i32(i32): i32,
        serialize_i64(i64): i64,
        serialize_i128(i128): i128,
        serialize_u8(u8): u8,
        serialize_u16(u16): u16,
        serialize_u32(u32): u32,
        serialize_u64(u64): u64,
        serialize_u128(u128): u128,
        serialize_none(): [usize; 2],
        serialize_unit(): (),
        serialize_unit_struct(&str): (),
        serialize_unit_variant(&str, u32, &str): usize,
    }

    tagged_methods! { value:
        serialize_some(): usize,
        serialize_newtype_struct(&str): (),
        serialize_newtype_variant(&str, u32, &str): usize,
    }

    tagged_methods! { fields:
        serialize_tuple(usize): (),
        serialize_tuple_struct(&str, usize): (),
        serialize_struct(&str, usize): (),
        serialize_tuple_variant(&str, u32, &str, usize): usize,
        serialize_struct_variant(&str, u32, &str, usize): usize,
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Result {
        self.serialize_bytes(text.as_bytes())
    }

    #[inline(always)]
    fn serialize_bytes(self, bytes: &[u8]) -> Result {
        self.add_allocation(bytes.len());
        self.heap_bytes += bytes.len();
        Ok(())
    }

    #[inline(always)]
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result {
        self.add_inline_bytes(size_of_val(value));
        Ok(())
    }

    #[inline(always)]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self> {
        self.add_collection(len)
    }

    #[inline(always)]
    fn serialize_map(self, len: Option<usize>) -> Result<Self> {
        self.add_collection(len)
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Implements the compound serializers. Each method names the function that counts its element.
macro_rules! compounds {
    ($($compound:ident { $($method:ident($($name:ident)?) => $count:ident),* })*) => {$(
        impl ser::$compound for &mut HeapSizeEstimator {
            type Ok = ();
            type Error = SerdeError;

            $(
                #[inline(always)]
                fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? element: &T) -> Result {
                    self.$count(element)
                }
            )*

            #[inline(always)]
            fn end(self) -> Result {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() => add_item }
    SerializeMap { serialize_key() => add_item, serialize_value() => add_item }
    SerializeTuple { serialize_element() => add_field }
    SerializeTupleStruct { serialize_field() => add_field }
    SerializeTupleVariant { serialize_field() => add_field }
    SerializeStruct { serialize_field(_name) => add_field }
    SerializeStructVariant { serialize_field(_name) => add_field }
}
