//! Lists, structs and maps in Arrow arrays.

use std::fmt::{self, Debug};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericListViewArray, OffsetSizeTrait};
use arrow_schema::DataType;

use super::column::{ArrowColumn, ColumnValues};
use crate::row::value::ValueRef;
use crate::{Result, Type};

/// The elements of all lists of an array, whichever of Arrow's list types it has.
#[derive(Clone, Debug)]
pub(crate) struct ListLayout {
    /// Each list's indices in `elements`.
    pub ranges: Vec<Range<usize>>,
    pub elements: ArrowColumn,
}

impl ListLayout {
    /// Returns `None` if `array` is neither a list nor a map.
    pub(super) fn new(array: &dyn Array) -> Result<Option<Self>> {
        let (field, (ranges, elements)) = match array.data_type() {
            DataType::List(field) => {
                let lists = array.as_list::<i32>();
                (field, (convert_offsets(lists.offsets()), lists.values().clone()))
            }
            DataType::LargeList(field) => {
                let lists = array.as_list::<i64>();
                (field, (convert_offsets(lists.offsets()), lists.values().clone()))
            }
            DataType::ListView(field) => (field, convert_views(array.as_list_view::<i32>())),
            DataType::LargeListView(field) => (field, convert_views(array.as_list_view::<i64>())),
            DataType::FixedSizeList(field, len) => {
                let len = *len as usize;
                let ranges = (0..array.len()).map(|index| index * len..(index + 1) * len);
                (field, (ranges.collect(), array.as_fixed_size_list().values().clone()))
            }
            DataType::Map(field, _) => {
                let maps = array.as_map();
                (field, (convert_offsets(maps.offsets()), Arc::new(maps.entries().clone()) as _))
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { ranges, elements: ArrowColumn::new(elements, Type::from_arrow(field))? }))
    }
}

fn convert_offsets<O: OffsetSizeTrait>(offsets: &[O]) -> Vec<Range<usize>> {
    offsets.array_windows().map(|[start, end]| start.as_usize()..end.as_usize()).collect()
}

fn convert_views<O: OffsetSizeTrait>(
    lists: &GenericListViewArray<O>,
) -> (Vec<Range<usize>>, ArrayRef) {
    let views = lists.offsets().iter().zip(lists.sizes());
    let ranges = views.map(|(start, len)| start.as_usize()..start.as_usize() + len.as_usize());
    (ranges.collect(), lists.values().clone())
}

/// One list of a column.
#[derive(Clone, Copy)]
pub struct ListRef<'a> {
    layout: &'a ListLayout,
    index: usize,
}

impl<'a> ListRef<'a> {
    pub(super) fn new(layout: &'a ListLayout, index: usize) -> Self {
        Self { layout, index }
    }

    /// Iterates over the elements.
    pub fn iter(self) -> impl ExactSizeIterator<Item = ValueRef<'a>> + Clone {
        self.layout.ranges[self.index].clone().map(|index| self.layout.elements.get_value(index))
    }
}

/// One struct of a column.
#[derive(Clone, Copy)]
pub struct StructRef<'a> {
    column: &'a ArrowColumn,
    index: usize,
}

impl<'a> StructRef<'a> {
    pub(super) fn new(column: &'a ArrowColumn, index: usize) -> Self {
        Self { column, index }
    }

    /// Iterates over the names and values of the fields.
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'static str, ValueRef<'a>)> + Clone {
        let (fields, children) = match (self.column.data_type(), self.column.values()) {
            (Type::Struct(fields), ColumnValues::Struct(children)) => (fields, &children[..]),
            _ => Default::default(),
        };
        fields.iter().zip(children).map(move |(field, it)| (&*field.name, it.get_value(self.index)))
    }

    /// Returns the value of the field named exactly `name`.
    pub fn get(self, name: &str) -> Option<ValueRef<'a>> {
        self.iter().find(|field| field.0 == name).map(|field| field.1)
    }
}

/// One map of a column.
#[derive(Clone, Copy)]
pub struct MapRef<'a>(ListRef<'a>);

impl<'a> MapRef<'a> {
    pub(super) fn new(entries: ListRef<'a>) -> Self {
        Self(entries)
    }

    /// Iterates over the keys and values, in their stored order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = (ValueRef<'a>, ValueRef<'a>)> + Clone {
        let ListRef { layout, index } = self.0;
        layout.ranges[index].clone().map(|index| {
            let mut fields = StructRef::new(&layout.elements, index).iter();
            let mut take_value = || fields.next().map_or(ValueRef::Null, |field| field.1);
            (take_value(), take_value())
        })
    }
}

impl ValueRef<'_> {
    /// Returns the type of a list, a struct or a map in an Arrow array.
    pub(crate) fn get_nested_type(self) -> Option<Type> {
        match self {
            Self::List(list) => Some(Type::list(list.layout.elements.data_type())),
            Self::Struct(fields) => Some(fields.column.data_type()),
            Self::Map(MapRef(entries)) => match entries.layout.elements.data_type() {
                Type::Struct([key, value]) => Some(Type::map(key.data_type, value.data_type)),
                _ => None,
            },
            _ => None,
        }
    }
}

impl Debug for ListRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Debug for StructRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Debug for MapRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
