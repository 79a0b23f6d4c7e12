//! Specialization of generic serde code on borrowed strings and byte slices. Without it, serde
//! passes a `&[u8]` one byte at a time.
//!
//! The `castaway` crate cannot replace this module: it casts a type that is not `'static` only to a
//! type without lifetimes, which excludes `&str`, `&[u8]` and `Option<&str>`.

use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, Visitor};

/// Whether `A` and `B` are the same type, ignoring lifetimes. The optimizer folds it to a constant.
#[inline(always)]
pub(crate) fn is_same_type<A: ?Sized, B: ?Sized>() -> bool {
    typeid::of::<A>() == typeid::of::<B>()
}

/// Downcasts `value` to `&Target`, if that is its type. `Target` must not contain lifetimes.
#[inline]
pub(crate) fn as_ref<Target: ?Sized + 'static, T: ?Sized>(value: &T) -> Option<&Target> {
    // SAFETY: `T` is `&'x Target` for some `'x`, as the callers' targets have no lifetimes of their
    // own. `'x` outlives the borrow of `value`, to which the result is tied.
    is_same_type::<T, &Target>().then(|| unsafe { *std::ptr::from_ref(value).cast::<&Target>() })
}

/// Converts `value` to `Target`, if that is its type. `Target` must not contain lifetimes.
pub(crate) fn downcast<Target: 'static, T>(value: T) -> Result<Target, T> {
    // SAFETY: the callers' targets have no lifetimes.
    unsafe { cast_value(value) }
}

/// Converts `value` to `T`, if that is its type. `Source` must not contain lifetimes.
#[cfg(feature = "parquet")]
#[inline]
pub(crate) fn cast_to_generic<Source: 'static, T>(value: Source) -> Option<T> {
    // SAFETY: the callers' sources have no lifetimes.
    unsafe { cast_value(value) }.ok()
}

/// # Safety
/// One of `A` and `B` must not contain lifetimes.
#[inline]
unsafe fn cast_value<A, B>(value: A) -> Result<B, A> {
    if !is_same_type::<A, B>() {
        return Err(value);
    }
    // SAFETY: `A` is `B`, as they have no lifetimes. The original is not dropped, so the copy is
    // the only owner.
    Ok(unsafe { std::mem::transmute_copy(&std::mem::ManuallyDrop::new(value)) })
}

/// The bytes of a `&[u8]` or a `&Vec<u8>`.
#[inline]
pub(crate) fn as_bytes<T: ?Sized>(value: &T) -> Option<&[u8]> {
    as_ref::<[u8], T>(value).or_else(|| as_ref::<Vec<u8>, T>(value).map(Vec::as_slice))
}

/// The text of a `&str`.
#[inline]
pub(crate) fn as_str<T: ?Sized>(value: &T) -> Option<&str> {
    as_ref(value)
}

/// The value of an `Option<&[u8]>`.
#[inline]
pub(crate) fn as_optional_bytes<T: ?Sized>(value: &T) -> Option<Option<&[u8]>> {
    // SAFETY: as in `as_ref`, `T` is that type with a lifetime that outlives the borrow of `value`.
    is_same_type::<T, Option<&[u8]>>()
        .then(|| unsafe { *std::ptr::from_ref(value).cast::<Option<&[u8]>>() })
}

/// The value of an `Option<&str>`.
#[inline]
pub(crate) fn as_optional_str<T: ?Sized>(value: &T) -> Option<Option<&str>> {
    // SAFETY: as above.
    is_same_type::<T, Option<&str>>()
        .then(|| unsafe { *std::ptr::from_ref(value).cast::<Option<&str>>() })
}

/// Deserializes `T`, which is `&str` or `Option<&str>`, from `text` that has already been read.
///
/// serde's implementations for these types are too large to be inlined once a reader's code is
/// inlined into them, and the resulting call forces the reader's position out of registers.
#[inline(always)]
pub(crate) fn deserialize_borrowed_str<'a, T: Deserialize<'a>, E: Error>(
    text: Option<&'a str>,
) -> Result<T, E> {
    T::deserialize(OptionalStrDeserializer(text, PhantomData))
}

struct OptionalStrDeserializer<'a, E>(Option<&'a str>, PhantomData<E>);

impl<'a, E: Error> Deserializer<'a> for OptionalStrDeserializer<'a, E> {
    type Error = E;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_borrowed_str(self.0.unwrap_or_default())
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, E> {
        if self.0.is_some() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>> bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier
        ignored_any
    }
}
