//! Deserializes a row as a tuple. The writer flattens the tuples and structs inside a tuple into
//! columns, so an element may span several columns, or none.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::batch::Batch;
use super::de::{RowAccess, RowFields, visit_struct_fields};
use super::de_text::{Name, SerdeResult};
use super::view::Row;
use crate::error::SerdeError;
use crate::schema::resolver::search_names;

/// Visits `row` as a tuple of `len` elements.
#[inline(always)]
pub(super) fn visit_tuple<'a, F: RowFields<'a>, V: Visitor<'a>>(
    row: Row<'a>,
    len: usize,
    visitor: V,
) -> SerdeResult<V::Value> {
    if row.len() == len {
        return visitor.visit_seq(ColumnElements(RowAccess::<F>::new(row)));
    }
    // If the call returned the tuple, a flat tuple would be stored to memory too.
    let mut tuple = None;
    visit_flattened::<F, V>(row.batch, row.index, len, visitor, &mut tuple)?;
    Ok(tuple.expect("visit_flattened sets the tuple unless it fails"))
}

#[inline(never)]
fn visit_flattened<'a, F: RowFields<'a>, V: Visitor<'a>>(
    batch: &'a Batch,
    index: usize,
    len: usize,
    visitor: V,
    tuple: &mut Option<V::Value>,
) -> SerdeResult<()> {
    let row = &mut RowAccess::<F>::new(batch.row(index));
    let mut elements = Flattened { row, expected_width: len };
    *tuple = Some(visitor.visit_seq(&mut elements)?);
    if elements.row.next == batch.width { Ok(()) } else { Err(elements.create_width_error()) }
}

/// The elements of a tuple that has one for each column.
struct ColumnElements<'a, F>(RowAccess<'a, F>);

impl<'de, F: RowFields<'de>> SeqAccess<'de> for ColumnElements<'de, F> {
    type Error = SerdeError;

    #[inline(always)]
    fn next_element_seed<T>(&mut self, seed: T) -> SerdeResult<Option<T::Value>>
    where
        T: DeserializeSeed<'de>,
    {
        self.0.next_element_seed(seed)
    }

    /// A compound element is a nested value, unless it is a flattened one with a single field.
    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> SerdeResult<Option<T>> {
        let (start, row) = (self.0.next, &mut self.0);
        let read_flattened = |row: &mut RowAccess<'de, F>| {
            row.next = start;
            let mut element = Flattened { expected_width: row.batch.width, row };
            let value = T::deserialize(&mut element)?;
            if element.row.next == start + 1 {
                Ok(Some(value))
            } else {
                Err(element.create_width_error())
            }
        };
        match ElementKind::trace::<T>() {
            ElementKind::Struct(names @ [_]) if find_name(row.batch, start, names).is_some() => {
                read_flattened(row)
            }
            ElementKind::Tuple(1) | ElementKind::Struct([_]) => {
                row.next_element().or_else(|error| read_flattened(row).map_err(|_| error))
            }
            _ => row.next_element(),
        }
    }

    fn size_hint(&self) -> Option<usize> {
        SeqAccess::size_hint(&self.0)
    }
}

/// Returns the index in `names` of the name of the column `column_index`.
fn find_name(batch: &Batch, column_index: usize, names: &[Name]) -> Option<usize> {
    search_names(names.iter().copied(), &batch.columns().get(column_index)?.name)
}

/// The elements of a flattened tuple, and the deserializer of those that are not a single field.
struct Flattened<'a, 'r, F> {
    row: &'r mut RowAccess<'a, F>,
    /// The number of columns that the tuple takes if each unread element takes one.
    expected_width: usize,
}

impl<F> Flattened<'_, '_, F> {
    /// Records that the current element takes `column_count` columns instead of one.
    fn expand_element(&mut self, column_count: usize) {
        self.expected_width = (self.expected_width + column_count).saturating_sub(1);
    }

    #[cold]
    fn create_width_error(&self) -> SerdeError {
        let (width, expected) = (self.row.batch.width, self.expected_width);
        de::Error::custom(format_args!("{width} fields, but the job takes {expected}"))
    }
}

impl<'de, F: RowFields<'de>> SeqAccess<'de> for Flattened<'de, '_, F> {
    type Error = SerdeError;

    fn next_element_seed<T>(&mut self, seed: T) -> SerdeResult<Option<T::Value>>
    where
        T: DeserializeSeed<'de>,
    {
        let value = self.row.read(|field| seed.deserialize(FlattenedField(field)))?;
        value.ok_or_else(|| self.create_width_error()).map(Some)
    }

    #[inline]
    fn next_element<T: Deserialize<'de>>(&mut self) -> SerdeResult<Option<T>> {
        match ElementKind::trace::<T>() {
            ElementKind::Field => self.next_element_seed(PhantomData),
            _ => T::deserialize(self).map(Some),
        }
    }
}

/// A field's deserializer as another type, so that [`Flattened`] instantiates its own copy of an
/// element's `Deserialize` code. A flat tuple then stays the only caller of its copy, and inlines it.
struct FlattenedField<D>(D);

macro_rules! forward_to_field {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> SerdeResult<V::Value> {
            self.0.$method($($name,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de, Error = SerdeError>> Deserializer<'de> for FlattenedField<D> {
    type Error = SerdeError;

    forward_to_field! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_ignored_any() deserialize_tuple(len: usize)
        deserialize_unit_struct(name: Name) deserialize_newtype_struct(name: Name)
        deserialize_tuple_struct(name: Name, len: usize)
        deserialize_struct(name: Name, fields: &'static [Name])
        deserialize_enum(name: Name, variants: &'static [Name])
    }
}

/// The methods that [`Flattened`] and [`KindTracer`] define alike.
macro_rules! define_common_methods {
    ($de:lifetime) => {
        #[inline(always)]
        fn deserialize_newtype_struct<V>(self, _: Name, visitor: V) -> Result<V::Value, Self::Error>
        where
            V: Visitor<$de>,
        {
            visitor.visit_newtype_struct(self)
        }

        #[inline(always)]
        fn deserialize_unit_struct<V>(self, _: Name, visitor: V) -> Result<V::Value, Self::Error>
        where
            V: Visitor<$de>,
        {
            self.deserialize_unit(visitor)
        }

        #[inline(always)]
        fn deserialize_tuple_struct<V: Visitor<$de>>(
            self,
            _: Name,
            len: usize,
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            self.deserialize_tuple(len, visitor)
        }

        serde::forward_to_deserialize_any! {
            <V: Visitor<$de>>
            bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
            option seq map enum identifier ignored_any
        }
    };
}

impl<'de, F: RowFields<'de>> Deserializer<'de> for &mut Flattened<'de, '_, F> {
    type Error = SerdeError;

    define_common_methods!('de);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> SerdeResult<V::Value> {
        Err(de::Error::custom("an element of the tuple has no constant type"))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        self.expand_element(0);
        visitor.visit_unit()
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> SerdeResult<V::Value> {
        self.expand_element(len);
        visitor.visit_seq(self)
    }

    /// Reads the next columns by name, or by position if the row has none of the struct's names.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: Name,
        names: &'static [Name],
        visitor: V,
    ) -> SerdeResult<V::Value> {
        let (batch, start) = (self.row.batch, self.row.next);
        let next_names = batch.columns()[start..].iter().take(names.len()).map(|it| &it.name);
        let has_name = |index| find_name(batch, index, names).is_some();
        if next_names.eq(names) || !(0..batch.width).any(has_name) {
            self.expand_element(names.len());
            if start + names.len() > batch.width {
                return Err(self.create_width_error());
            }
            self.row.next += names.len();
            return visit_struct_fields(RowAccess { next: start, ..*self.row }, visitor);
        }
        let value = visitor.visit_map(NamedFields { row: self.row, names, start })?;
        self.expand_element(self.row.next - start);
        Ok(value)
    }
}

/// The consecutive columns from `start` that have different names among `names`.
struct NamedFields<'a, 'r, F> {
    row: &'r mut RowAccess<'a, F>,
    names: &'static [Name],
    start: usize,
}

impl<'de, F: RowFields<'de>> MapAccess<'de> for NamedFields<'de, '_, F> {
    type Error = SerdeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> SerdeResult<Option<K::Value>> {
        let find = |column_index| find_name(self.row.batch, column_index, self.names);
        let is_unread =
            |index: &usize| (self.start..self.row.next).all(|it| find(it) != Some(*index));
        let name = find(self.row.next).filter(is_unread).map(|index| self.names[index]);
        name.map(|name| seed.deserialize(BorrowedStrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> SerdeResult<T::Value> {
        self.row.next_value_seed(seed)
    }
}

/// How the writer stores an element of a tuple. It is the error type of [`KindTracer`].
#[derive(Debug)]
enum ElementKind {
    Field,
    Unit,
    Tuple(usize),
    Struct(&'static [Name]),
}

impl ElementKind {
    /// Returns the kind of `T`. It allocates nothing, so the optimizer reduces it to a constant.
    #[inline(always)]
    fn trace<'a, T: Deserialize<'a>>() -> Self {
        T::deserialize(KindTracer).err().unwrap_or(Self::Field)
    }
}

impl fmt::Display for ElementKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl std::error::Error for ElementKind {}

impl de::Error for ElementKind {
    #[inline(always)]
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Field
    }
}

/// A deserializer that fails with the kind of the type that calls it.
struct KindTracer;

impl<'de> Deserializer<'de> for KindTracer {
    type Error = ElementKind;

    define_common_methods!('de);

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, ElementKind> {
        Err(ElementKind::Field)
    }

    #[inline(always)]
    fn deserialize_unit<V: Visitor<'de>>(self, _: V) -> Result<V::Value, ElementKind> {
        Err(ElementKind::Unit)
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, _: V) -> Result<V::Value, ElementKind> {
        Err(ElementKind::Tuple(len))
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: Name,
        names: &'static [Name],
        _: V,
    ) -> Result<V::Value, ElementKind> {
        Err(ElementKind::Struct(names))
    }
}
