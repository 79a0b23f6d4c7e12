//! How the values of a key column are compared. It is decided once per job.

use mr_runner::{
    Buffer, Column, Decimal, Field, Input, Kind, Result, Row, Run, Type, ValueRef, parse_int,
};
use smallvec::SmallVec;

/// How a user asks for the values of a key column to be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Comparison {
    /// Typed values by value, and text by its bytes.
    #[default]
    Value,
    /// As numbers: `COL:num`. Any other text is a bad record.
    Number,
    /// By the bytes of their text: `COL:text`.
    Text,
}

impl Comparison {
    /// Splits `COL`, `COL:num` or `COL:text` into the column's name and its comparison.
    pub(crate) fn split_suffix(text: &str) -> (&str, Self) {
        match text.rsplit_once(':') {
            Some((name, "num")) => (name, Self::Number),
            Some((name, "text")) => (name, Self::Text),
            _ => (text, Self::Value),
        }
    }
}

/// How the values of one column are tested for equality.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    /// By the bytes of their text.
    Text,
    /// Each value has its own kind, as in JSON. Numbers and nested values are compared by their
    /// canonical text, so `1.50` equals `1.5` and `"1.5"`, while `"1.50"` equals only itself.
    Mixed,
    /// By [`ValueRef::encode_key`], which parses text as this type.
    Typed(Type),
}

impl From<Type> for KeyType {
    fn from(data_type: Type) -> Self {
        match data_type {
            Type::Text | Type::Bytes => Self::Text,
            Type::Any | Type::Json | Type::Null => Self::Mixed,
            _ => Self::Typed(data_type),
        }
    }
}

/// Returns the type of each key column. Each input is given with its key columns.
pub fn resolve_key_types(run: &Run, inputs: &[(&Input, &[Column])]) -> Result<Vec<KeyType>> {
    let has_types: Vec<_> = inputs.iter().map(|(input, _)| input.has_types()).collect();
    // Most columns need no further reading: they are text, or all files declare the same type.
    let find_agreed_type = |index: usize| {
        let mut types =
            inputs.iter().zip(&has_types).map(|((_, columns), has_types)| {
                match columns[index].data_type {
                    Type::Any => (!has_types).then_some(Type::Text),
                    declared => Some(declared),
                }
            });
        let first = types.next().flatten()?;
        types.all(|other| other == Some(first)).then_some(first)
    };
    let column_count = inputs.first().map_or(0, |(_, columns)| columns.len());
    let mut types: Vec<_> = (0..column_count).map(find_agreed_type).collect();
    let unresolved: Vec<_> = (0..column_count).filter(|&index| types[index].is_none()).collect();
    if !unresolved.is_empty() {
        let select_unresolved = |(input, columns): &(&Input, &[Column])| {
            (*input).clone().columns(unresolved.iter().map(|&index| &columns[index].name))
        };
        let selections: Vec<_> = inputs.iter().map(select_unresolved).collect();
        for (&index, data_type) in
            unresolved.iter().zip(Input::resolve_key_types(run, &selections)?)
        {
            types[index] = Some(data_type);
        }
    }
    Ok(types.into_iter().map(|data_type| data_type.unwrap_or(Type::Any).into()).collect())
}

/// Converts values to bytes that are equal if the values are.
#[derive(Clone, Default)]
pub struct KeyNormalizer {
    output: Buffer,
    scratch: Buffer,
}

impl KeyNormalizer {
    /// Returns the text, the canonical text or the key of field `index`; `None` for NULL.
    #[inline]
    pub fn normalize_column<'a>(
        &'a mut self,
        row: Row<'a>,
        index: usize,
        key_type: KeyType,
    ) -> Result<Option<&'a [u8]>> {
        match key_type {
            KeyType::Text => Ok(row.field(index).get()),
            KeyType::Mixed => self.canonicalize_field(row.field(index)),
            KeyType::Typed(data_type) => {
                let value = row.value(index);
                Ok((!value.is_null()).then(|| self.encode_value(value, data_type)))
            }
        }
    }

    /// Returns the [key](ValueRef::encode_key) of `value`.
    #[inline]
    pub fn encode_value(&mut self, value: ValueRef, data_type: Type) -> &[u8] {
        self.output.clear();
        value.encode_key(data_type, &mut self.output);
        &self.output
    }

    /// Returns the one text that all fields with the value of `field` share; `None` for NULL.
    #[inline]
    pub fn canonicalize_field<'a>(&'a mut self, field: Field<'a>) -> Result<Option<&'a [u8]>> {
        match field.kind {
            Kind::Number if is_canonical_number(field.bytes) => Ok(Some(field.bytes)),
            Kind::Number | Kind::Json => self.format_canonical(field).map(Some),
            _ => Ok(field.get()),
        }
    }

    #[inline(never)]
    fn format_canonical(&mut self, field: Field) -> Result<&[u8]> {
        let value = ValueRef::from_field(field, Type::Any);
        let key = SmallVec::<u8, 32>::from(self.encode_value(value, Type::Any));
        self.output.clear();
        ValueRef::decode_key(&mut &key[..], Type::Any, &mut self.scratch)?.format(&mut self.output);
        Ok(&self.output)
    }
}

/// Returns field `index` as a number or NULL, for [`Comparison::Number`].
#[inline]
pub fn read_number(row: Row<'_>, index: usize) -> Result<ValueRef<'_>> {
    let text = match row.value(index) {
        ValueRef::Text(text) if let Some(integer) = parse_int(text) => {
            return Ok(ValueRef::Int(integer));
        }
        ValueRef::Text(text) => text,
        value if matches!(value.kind(), Kind::Null | Kind::Number) => return Ok(value),
        _ => row.field(index).bytes,
    };
    parse_number(text).map_err(|error| error.in_column(&row.columns()[index].name))
}

/// Parses a number of any length. Any other text is a bad record.
#[inline]
pub fn parse_number(text: &[u8]) -> Result<ValueRef<'_>> {
    let decimal = Decimal::parse(text).map(ValueRef::Decimal);
    decimal.or_else(|error| ValueRef::parse_number(text).ok_or(error))
}

/// Whether a number in JSON syntax is short, and has no exponent, trailing zero or negative zero.
#[inline]
fn is_canonical_number(text: &[u8]) -> bool {
    const MAX_CHECKED_LEN: usize = 32;
    let ends_in_zero = text.ends_with(b"0");
    let is_allowed =
        |&byte: &u8| matches!(byte, b'0'..=b'9' | b'-') || byte == b'.' && !ends_in_zero;
    text.len() <= MAX_CHECKED_LEN && text != b"-0" && text.iter().all(is_allowed)
}
