//! The row that a [`Joiner`](crate::Joiner) writes by default: the fields of both records.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Mutex;

use mr_core::{Output, Record, Result, Shape};
use serde::ser::{Error as _, Impossible, SerializeStruct};
use serde::{Deserialize, Serialize, Serializer};

use crate::sys::threads::lock_ignoring_poison;

type FieldNames = &'static [&'static str];

/// The suffix of a right field that has the name of a left field.
const RIGHT_SUFFIX: &str = "_right";

thread_local! {
    /// Whether a [`LeftOnlyScope`] exists on this thread.
    static IS_LEFT_ONLY: Cell<bool> = const { Cell::new(false) };
}

/// Makes [`write_records`] omit the right fields until it is dropped, for a semi or anti join.
/// The state is thread-local, because `Joiner::join` has no parameter for the join type.
pub struct LeftOnlyScope(());

impl LeftOnlyScope {
    #[inline]
    pub fn enter() -> Self {
        IS_LEFT_ONLY.set(true);
        Self(())
    }
}

impl Drop for LeftOnlyScope {
    #[inline]
    fn drop(&mut self) {
        IS_LEFT_ONLY.set(false);
    }
}

/// Writes the fields of `left` and then those of `right` as one row.
#[inline]
pub fn write_records<'l, 'r, L, R>(left: Option<L>, right: Option<R>, out: &mut Output) -> Result
where
    L: Serialize + Deserialize<'l>,
    R: Serialize + Deserialize<'r>,
{
    let [left_names, right_names] = [L::shape(), R::shape()].map(|shape| match shape {
        Shape::Named(names) => names,
        _ => &[],
    });
    let left = RowSide { record: left, names: left_names, reserved_names: &[] };
    if right.is_none() && IS_LEFT_ONLY.get() {
        return out.write(&(left,));
    }
    out.write(&(left, RowSide { record: right, names: right_names, reserved_names: left_names }))
}

/// One record of a row.
struct RowSide<T> {
    record: Option<T>,
    /// The fields of `T`. Empty unless it is a struct.
    names: FieldNames,
    /// The names of the preceding fields.
    reserved_names: FieldNames,
}

impl<T: Serialize> Serialize for RowSide<T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { ref record, names, reserved_names } = *self;
        match record {
            Some(record) if names.is_empty() => record.serialize(serializer),
            None if names.is_empty() => serializer.serialize_none(),
            Some(record) => record.serialize(FieldRenamer { inner: serializer, reserved_names }),
            None => {
                let renamer = FieldRenamer { inner: serializer, reserved_names };
                let mut fields = renamer.serialize_struct("", names.len())?;
                names.iter().try_for_each(|name| fields.serialize_field(name, &None::<()>))?;
                fields.end()
            }
        }
    }
}

/// Returns `name` with [`RIGHT_SUFFIX`]. serde requires a static name, so each is leaked once.
fn add_suffix(name: &'static str) -> &'static str {
    type NameMap = BTreeMap<&'static str, &'static str>;
    static LEAKED_NAMES: Mutex<NameMap> = Mutex::new(BTreeMap::new());
    thread_local! {
        /// Avoids locking `LEAKED_NAMES` for each row.
        static CACHED_NAMES: RefCell<NameMap> = const { RefCell::new(BTreeMap::new()) };
    }
    let intern_name = || {
        let mut names = lock_ignoring_poison(&LEAKED_NAMES);
        *names.entry(name).or_insert_with(|| format!("{name}{RIGHT_SUFFIX}").leak())
    };
    CACHED_NAMES.with_borrow_mut(|names| *names.entry(name).or_insert_with(intern_name))
}

/// Serializes a struct, and adds a suffix to those of its fields that have a reserved name.
struct FieldRenamer<S> {
    inner: S,
    reserved_names: FieldNames,
}

impl<S: SerializeStruct> SerializeStruct for FieldRenamer<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    #[inline]
    fn serialize_field<T>(&mut self, mut name: &'static str, value: &T) -> Result<(), S::Error>
    where
        T: Serialize + ?Sized,
    {
        while self.reserved_names.contains(&name) {
            name = add_suffix(name);
        }
        self.inner.serialize_field(name, value)
    }

    #[inline]
    fn end(self) -> Result<S::Ok, S::Error> {
        self.inner.end()
    }
}

macro_rules! reject_methods {
    ($($method:ident $(<$generic:ident>)? ($($parameter:ty),*) -> $result:ident;)*) => {$(
        fn $method $(<$generic: Serialize + ?Sized>)? (
            self,
            $(_: $parameter),*
        ) -> Result<Self::$result, S::Error> {
            Err(S::Error::custom("a record that deserializes as a struct must serialize as one"))
        }
    )*};
}

impl<S: Serializer> Serializer for FieldRenamer<S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeStruct = FieldRenamer<S::SerializeStruct>;
    type SerializeSeq = Impossible<S::Ok, S::Error>;
    type SerializeTuple = Self::SerializeSeq;
    type SerializeTupleStruct = Self::SerializeSeq;
    type SerializeTupleVariant = Self::SerializeSeq;
    type SerializeMap = Self::SerializeSeq;
    type SerializeStructVariant = Self::SerializeSeq;

    #[inline]
    fn serialize_struct(
        self,
        name: &'static str,
        len: usize,
    ) -> Result<Self::SerializeStruct, S::Error> {
        let inner = self.inner.serialize_struct(name, len)?;
        Ok(FieldRenamer { inner, reserved_names: self.reserved_names })
    }

    fn serialize_newtype_struct<T>(self, _: &'static str, value: &T) -> Result<S::Ok, S::Error>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self)
    }

    reject_methods! {
        serialize_bool(bool) -> Ok; serialize_char(char) -> Ok; serialize_str(&str) -> Ok;
        serialize_i8(i8) -> Ok; serialize_i16(i16) -> Ok; serialize_i32(i32) -> Ok;
        serialize_u8(u8) -> Ok; serialize_u16(u16) -> Ok; serialize_u32(u32) -> Ok;
        serialize_i64(i64) -> Ok; serialize_u64(u64) -> Ok; serialize_bytes(&[u8]) -> Ok;
        serialize_f32(f32) -> Ok; serialize_f64(f64) -> Ok;
        serialize_none() -> Ok; serialize_some<T>(&T) -> Ok;
        serialize_unit() -> Ok; serialize_unit_struct(&'static str) -> Ok;
        serialize_unit_variant(&'static str, u32, &'static str) -> Ok;
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> Ok;
        serialize_seq(Option<usize>) -> SerializeSeq;
        serialize_tuple(usize) -> SerializeTuple;
        serialize_tuple_struct(&'static str, usize) -> SerializeTupleStruct;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> SerializeTupleVariant;
        serialize_map(Option<usize>) -> SerializeMap;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> SerializeStructVariant;
    }
}
