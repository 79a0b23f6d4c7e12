//! The string accumulators of one group: extrema, distinct values and the numbers of quantiles.

use std::cmp::Ordering;

use mr_runner::{Error, Result, Row, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::quantile;
use super::string_list::{self, StringList};
use crate::key_type::{KeyNormalizer, KeyType, parse_number};

/// An aggregate over the text, or the keys, of the column at the given index. NULLs are ignored.
#[derive(Clone, Copy, PartialEq)]
pub enum StringAggregate {
    /// The minimum (`Less`) or the maximum (`Greater`) in byte order.
    Extremum(usize, KeyType, Ordering),
    /// Every distinct value, possibly with duplicates.
    Distinct(usize, KeyType),
    /// Every value as a number, without length prefixes.
    Numbers(usize, KeyType),
}

impl StringAggregate {
    /// Returns the column's index, and how its values are compared.
    #[inline(always)]
    pub fn get_column(self) -> (usize, KeyType) {
        let (Self::Extremum(field, key_type, _)
        | Self::Distinct(field, key_type)
        | Self::Numbers(field, key_type)) = self;
        (field, key_type)
    }

    /// Returns the list of one row, whatever the column's [`KeyType`].
    #[inline]
    pub fn evaluate_row(self, row: Row, normalizer: &mut KeyNormalizer) -> Result<StringList> {
        let (field, key_type) = self.get_column();
        if let Self::Numbers(..) = self {
            let value = quantile::read_value(row, field, key_type)?;
            return Ok(value.map_or(StringList::EMPTY, StringList::from_word));
        }
        if let Self::Extremum(_, KeyType::Typed(data_type), _) = self
            && let ValueRef::Text(text) = row.value(field)
        {
            // The column is text in some files, and typed in others.
            let name = &row.columns()[field].name;
            let value = match data_type.is_numeric() {
                true => parse_number(text).map_err(|error| error.in_column(name))?,
                false => ValueRef::parse(text, data_type)
                    .ok_or_else(|| create_unparsable_text_error(text, name))?,
            };
            return Ok(StringList::from_string(normalizer.encode_value(value, data_type)));
        }
        let bytes = normalizer.normalize_column(row, field, key_type)?;
        Ok(bytes.map_or(StringList::EMPTY, StringList::from_string))
    }

    /// The fast path of [`evaluate_row`](Self::evaluate_row), for [`KeyType::Text`]. It does not
    /// apply to [`Numbers`](Self::Numbers).
    #[inline(always)]
    pub fn evaluate_text(self, row: Row) -> StringList {
        let (field, _) = self.get_column();
        match row.field(field).get() {
            Some(text) => StringList::from_string(text),
            None => StringList::EMPTY,
        }
    }

    /// Merges `other` into `strings`.
    #[inline(always)]
    pub fn combine(self, strings: &mut StringList, other: StringList) {
        match self {
            Self::Distinct(..) | Self::Numbers(..) => {
                strings.append(other, matches!(self, Self::Distinct(..)));
            }
            Self::Extremum(.., ordering) => strings.update_extremum(other, ordering),
        }
    }

    /// Heap bytes that `strings` owns, or may add to the list that it is appended to.
    #[inline]
    pub fn heap_bytes(self, strings: &StringList) -> usize {
        match self {
            // The combiner's table budgets twice the size that a value reports.
            Self::Distinct(..) | Self::Numbers(..) => {
                strings.heap_bytes().max(string_list::get_grown_capacity(strings.len()) / 2)
            }
            Self::Extremum(..) => strings.heap_bytes(),
        }
    }
}

#[cold]
fn create_unparsable_text_error(text: &[u8], column: &str) -> Error {
    let text = String::from_utf8_lossy(text);
    let cause =
        format!("{text:?} does not have the column's type; to compare text, give {column}:text");
    Error::bad_record(cause).in_column(column)
}

/// A [`StringList`] for each [`StringAggregate`] of a job. An array needs no allocation.
pub trait StringAccumulators:
    AsRef<[StringList]> + AsMut<[StringList]> + Serialize + DeserializeOwned + Clone + Send + Sync
{
    /// Calls `create_list` for each of `string_aggregates`.
    fn new(
        string_aggregates: &[StringAggregate],
        create_list: impl Fn(StringAggregate) -> StringList,
    ) -> Self;

    /// Heap bytes of the container itself, excluding those of its lists.
    fn container_bytes(&self) -> usize {
        0
    }
}

impl<const N: usize> StringAccumulators for [StringList; N]
where
    Self: Serialize + DeserializeOwned,
{
    #[inline]
    fn new(
        string_aggregates: &[StringAggregate],
        create_list: impl Fn(StringAggregate) -> StringList,
    ) -> Self {
        let mut lists = [const { StringList::EMPTY }; N];
        for (index, list) in lists.iter_mut().enumerate() {
            if let Some(&aggregate) = string_aggregates.get(index) {
                *list = create_list(aggregate);
            }
        }
        lists
    }
}

impl StringAccumulators for Vec<StringList> {
    fn new(
        string_aggregates: &[StringAggregate],
        create_list: impl Fn(StringAggregate) -> StringList,
    ) -> Self {
        string_aggregates.iter().copied().map(create_list).collect()
    }

    fn container_bytes(&self) -> usize {
        self.capacity() * size_of::<StringList>()
    }
}
