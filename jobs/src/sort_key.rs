//! The columns to sort by, and the encoding of their values.

use std::str::FromStr;

use mr_runner::{
    Buffer, Column, ColumnResolver, Desc, Input, Result, Row, Run, Type, ValueRef, key, parse_int,
};

use crate::key_type::{Comparison, KeyType, read_number, resolve_key_types};

/// The key of NULL. It is greater than the first byte of any other key, even an inverted one.
const NULL_TAG: u8 = 0xFF;
/// Precedes a key that is compared as text.
const TEXT_TAG: u8 = 0;
const TEXT_SUFFIX: &str = ":text";

/// A column to sort by. NULLs come last in either direction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SortKey {
    /// The column's name. Typed values are compared by value, and text by its bytes. Unless `numeric`
    /// is set, the suffix `:text` compares the text of typed values too.
    pub column: String,
    /// Parse text as numbers. Any other text is a bad record.
    pub numeric: bool,
    /// Sort in descending order.
    pub descending: bool,
}

impl FromStr for SortKey {
    type Err = !;

    fn from_str(text: &str) -> Result<Self, !> {
        let (column, comparison) = Comparison::split_suffix(text.trim_suffix(":desc"));
        let descending = text.ends_with(":desc") || column.ends_with(":desc");
        let suffix = if comparison == Comparison::Text { TEXT_SUFFIX } else { "" };
        let column = format!("{}{suffix}", column.trim_suffix(":desc"));
        Ok(Self { column, numeric: comparison == Comparison::Number, descending })
    }
}

/// A [`SortKey`] whose column name has no suffix.
#[derive(Clone, Default)]
pub struct ResolvedSortKey {
    pub column: String,
    pub comparison: Comparison,
    pub descending: bool,
}

impl From<&SortKey> for ResolvedSortKey {
    fn from(key: &SortKey) -> Self {
        let (column, comparison) = match key.column.strip_suffix(TEXT_SUFFIX) {
            _ if key.numeric => (&*key.column, Comparison::Number),
            Some(column) => (column, Comparison::Text),
            None => (&*key.column, Comparison::Value),
        };
        Self { column: column.to_owned(), comparison, descending: key.descending }
    }
}

impl From<&ResolvedSortKey> for mr_runner::SortColumn {
    fn from(key: &ResolvedSortKey) -> Self {
        let comparison = match key.comparison {
            Comparison::Value => "value",
            Comparison::Number => "number",
            Comparison::Text => "text",
        };
        Self {
            column: key.column.clone(),
            comparison: comparison.to_owned(),
            descending: key.descending,
        }
    }
}

/// Encodes the sort key of a row, whose last fields are the key columns.
#[derive(Clone)]
pub struct SortKeyEncoder {
    columns: Vec<SortColumn>,
}

#[derive(Clone, Copy)]
struct SortColumn {
    comparison: Comparison,
    /// The type as which text is parsed, for [`Comparison::Value`].
    data_type: Type,
    descending: bool,
    /// Whether the column is text that is compared as numbers.
    is_numeric_text: bool,
}

impl SortKeyEncoder {
    /// Resolves the types of `keys` in `input`. `columns` are those of its columns that are known.
    pub fn new(
        run: &Run,
        input: &Input,
        columns: &[Column],
        keys: &[ResolvedSortKey],
    ) -> Result<Self> {
        let resolver = ColumnResolver::from_columns(columns);
        let find_column = |key: &ResolvedSortKey| match resolver.find(&key.column) {
            // An explicit comparison needs no type.
            _ if key.comparison != Comparison::Value => Column::new(&key.column, Type::Text),
            Some(index) => Column::new(&key.column, columns[index].data_type),
            None => Column::new(&key.column, Type::Any),
        };
        let key_columns: Vec<_> = keys.iter().map(find_column).collect();
        let key_types = resolve_key_types(run, &[(input, &key_columns)])?;
        let describe_column = |(key, key_type): (&ResolvedSortKey, KeyType)| {
            let (comparison, data_type) = match (key.comparison, key_type) {
                (Comparison::Value, KeyType::Text) => (Comparison::Text, Type::Any),
                (comparison, KeyType::Typed(data_type)) => (comparison, data_type),
                (comparison, _) => (comparison, Type::Any),
            };
            let is_numeric_text = comparison == Comparison::Number && !input.has_types();
            SortColumn { comparison, data_type, descending: key.descending, is_numeric_text }
        };
        Ok(Self { columns: keys.iter().zip(key_types).map(describe_column).collect() })
    }

    /// Appends the key of `row`.
    #[inline(always)]
    pub fn encode(&self, row: Row, out: &mut Buffer) -> Result {
        let first_field = row.len() - self.columns.len();
        for (index, column) in (first_field..).zip(&self.columns) {
            if column.is_numeric_text
                && let Some(integer) = parse_int(row.field(index).bytes)
            {
                column.append_key(ValueRef::Int(integer), out);
                continue;
            }
            if column.comparison != Comparison::Text {
                column.encode_value(row, index, out)?;
                continue;
            }
            match row.field(index).get() {
                None => out.push(NULL_TAG),
                Some(text) => {
                    out.push(TEXT_TAG);
                    match column.descending {
                        true => key::encode(&Desc(text), out)?,
                        false => key::encode(&text, out)?,
                    }
                }
            }
        }
        Ok(())
    }
}

impl SortColumn {
    #[inline]
    fn encode_value(self, row: Row, index: usize, out: &mut Buffer) -> Result {
        let value = match self.comparison {
            Comparison::Number => read_number(row, index)?,
            _ => row.value(index),
        };
        self.append_key(value, out);
        Ok(())
    }

    #[inline(always)]
    fn append_key(self, value: ValueRef, out: &mut Buffer) {
        match self.descending {
            true => value.encode_descending_key(self.data_type, out),
            false => value.encode_key(self.data_type, out),
        }
    }
}
