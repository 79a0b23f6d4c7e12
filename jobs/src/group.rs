//! The key of a job that groups by columns which are known only at run time.

#[cfg(feature = "parquet")]
use std::borrow::Cow;

use mr_runner::key::{self, Decoder, Encoded};
use mr_runner::{Buffer, Error, Field, Kind, Result, Row, RowWriter, TimeUnit, Type, ValueRef};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::key_type::{KeyNormalizer, KeyType};

/// The kinds, indexed by their code in [`KeySpelling`]. NULL has no code.
const KINDS: [Kind; 4] = [Kind::Text, Kind::Number, Kind::Bool, Kind::Json];
const MAX_COLUMNS: usize = 28;

/// A row's first fields. A [`KeyType::Typed`] one is encoded by [`ValueRef::encode_key`], and any
/// other as an `Option` of its text. NULL groups with NULL.
#[derive(Clone, Copy)]
pub enum GroupKey<'a> {
    /// In a mapper: a row, and the number of its leading fields that are the key, if all of them
    /// are [`KeyType::Text`].
    Fields(Row<'a>, usize),
    /// In a reducer, or from a [`GroupKeyEncoder`]: the encoded key.
    Encoded(&'a [u8]),
}

impl<'a> GroupKey<'a> {
    /// Returns the encoded key. Panics on the `Fields` variant.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Encoded(bytes) => bytes,
            _ => unreachable!("a deserialized GroupKey is always Encoded"),
        }
    }
}

impl Serialize for GroupKey<'_> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (row, field_count) = match *self {
            Self::Fields(row, field_count) => (row, field_count),
            Self::Encoded(bytes) => return Encoded(bytes).serialize(serializer),
        };
        let mut fields = serializer.serialize_tuple(field_count)?;
        for index in 0..field_count {
            fields.serialize_element(&row.field(index).get())?;
        }
        fields.end()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for GroupKey<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Encoded::deserialize(deserializer).map(|key| Self::Encoded(key.0))
    }
}

/// How a row spells the [`KeyType::Mixed`] fields of its key. JSON's `42`, `42.0` and `"42"` are one
/// key, so this is shuffled with the values.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct KeySpelling<'a> {
    /// Two bits for each field of the key: an index into [`KINDS`].
    pub kinds: u64,
    /// The encoded text of each mixed field; empty if all of them are canonical.
    pub texts: &'a [u8],
}

/// Encodes the group keys of rows whose columns have any [`KeyType`].
#[derive(Clone)]
pub struct GroupKeyEncoder<'j> {
    key_types: &'j [KeyType],
    /// For each column, the unit to which it is truncated. Such a column is [`KeyType::Typed`].
    units: &'j [Option<TimeUnit>],
    /// The index of the key's first field in a row.
    first_field: usize,
    normalizer: KeyNormalizer,
    key: Buffer,
    texts: Buffer,
}

impl<'j> GroupKeyEncoder<'j> {
    pub fn new(
        key_types: &'j [KeyType],
        units: &'j [Option<TimeUnit>],
        first_field: usize,
    ) -> Self {
        let (normalizer, key, texts) = Default::default();
        Self { key_types, units, first_field, normalizer, key, texts }
    }

    /// Returns the key of `row`, and its spelling.
    #[inline]
    pub fn encode(&mut self, row: Row) -> Result<(GroupKey<'_>, KeySpelling<'_>)> {
        self.key.clear();
        self.texts.clear();
        let (kinds, is_canonical) = self.encode_columns(row, None)?;
        if !is_canonical {
            for (index, _) in self.key_types.iter().enumerate().filter(|it| *it.1 == KeyType::Mixed)
            {
                key::encode(&row.field(self.first_field + index).get(), &mut self.texts)?;
            }
        }
        Ok((GroupKey::Encoded(&self.key), KeySpelling { kinds, texts: &self.texts }))
    }

    /// Appends the key of `row` to `out`.
    #[inline(always)]
    pub fn append_key(&mut self, row: Row, out: &mut Buffer) -> Result {
        self.encode_columns(row, Some(out)).map(drop)
    }

    /// Appends the key of `row` to `out`, or else to `self.key`. Returns [`KeySpelling::kinds`], and
    /// whether all fields are canonical.
    #[inline(always)]
    fn encode_columns(&mut self, row: Row, out: Option<&mut Buffer>) -> Result<(u64, bool)> {
        let (out, mut kinds, mut is_canonical) = (out.unwrap_or(&mut self.key), 0, true);
        for (column, key_type) in self.key_types.iter().enumerate() {
            let index = self.first_field + column;
            match *key_type {
                KeyType::Text => key::encode(&row.field(index).get(), out)?,
                KeyType::Typed(data_type) => match self.units[column] {
                    None => row.value(index).encode_key(data_type, out),
                    Some(unit) => encode_truncated_time(row, index, unit, out)?,
                },
                KeyType::Mixed => {
                    let field = row.field(index);
                    let text = self.normalizer.canonicalize_field(field)?;
                    is_canonical &= field.kind == Kind::Text || text == field.get();
                    let kind = KINDS.iter().position(|&kind| kind == field.kind).unwrap_or(0);
                    kinds |= (kind as u64) << (2 * column);
                    key::encode(&text, out)?;
                }
            }
        }
        Ok((kinds, is_canonical))
    }
}

#[inline(never)]
fn encode_truncated_time(row: Row, index: usize, unit: TimeUnit, out: &mut Buffer) -> Result {
    let start = unit.truncate(row.value(index));
    start.map_err(|error| error.in_column(&row.columns()[index].name))?.encode_key(Type::Any, out);
    Ok(())
}

#[cfg(feature = "parquet")]
impl GroupKeyEncoder<'_> {
    /// Returns the values of the key `columns`, if all of them are integers and none is NULL.
    pub fn get_integer_columns<'c>(
        &self,
        columns: &'c [mr_runner::ArrowColumn],
    ) -> Option<Vec<Cow<'c, [i64]>>> {
        let get_integers = |(column, key_type): (&'c mr_runner::ArrowColumn, &KeyType)| {
            let is_integer =
                matches!((column.data_type(), key_type), (Type::Int(_), KeyType::Typed(_)));
            (is_integer && column.array().null_count() == 0)
                .then(|| column.get_stored_integers())?
        };
        if self.units.iter().any(Option::is_some) {
            return None;
        }
        columns.iter().zip(self.key_types).map(get_integers).collect()
    }

    /// Whether a value of the key `columns` can be a bad record.
    pub fn can_reject(&self, columns: &[mr_runner::ArrowColumn]) -> bool {
        columns.iter().zip(self.units).any(|(column, unit)| {
            unit.is_some() && !matches!(column.data_type(), Type::Date | Type::Timestamp { .. })
        })
    }

    /// The fast path of [`encode`](Self::encode), for row `index` of those columns.
    #[inline(always)]
    pub fn encode_integers(&mut self, columns: &[Cow<[i64]>], index: usize) -> GroupKey<'_> {
        self.key.clear();
        for column in columns {
            ValueRef::Int(column[index]).encode_key(Type::Any, &mut self.key);
        }
        GroupKey::Encoded(&self.key)
    }
}

/// Decodes group keys into output fields.
#[derive(Clone)]
pub struct GroupKeyDecoder<'j> {
    key_types: &'j [KeyType],
    has_typed_columns: bool,
    scratch: Buffer,
}

impl<'j> GroupKeyDecoder<'j> {
    pub fn new(key_types: &'j [KeyType]) -> Result<Self> {
        check_column_count(key_types.len())?;
        let has_typed_columns = key_types.iter().any(|it| matches!(it, KeyType::Typed(_)));
        Ok(Self { key_types, has_typed_columns, scratch: Buffer::default() })
    }

    /// Appends the fields of the encoded `key` to `row`.
    #[inline(always)]
    pub fn write(&mut self, key: &[u8], spelling: KeySpelling, row: &mut RowWriter) -> Result {
        if self.has_typed_columns || !spelling.texts.is_empty() {
            return self.write_general(key, spelling, row);
        }
        let mut fields = Decoder::new(key, self.scratch.room(key.len()));
        for index in 0..self.key_types.len() {
            row.field(spelling.create_field(index, fields.read()?));
        }
        Ok(())
    }

    #[inline(never)]
    fn write_general(
        &mut self,
        mut key: &[u8],
        spelling: KeySpelling,
        row: &mut RowWriter,
    ) -> Result {
        let mut texts = spelling.texts;
        for (index, &key_type) in self.key_types.iter().enumerate() {
            if let KeyType::Typed(data_type) = key_type {
                self.write_value(&mut key, data_type, row)?;
                continue;
            }
            let mut text = take_component(&mut key, &mut self.scratch)?;
            if key_type == KeyType::Mixed && !texts.is_empty() {
                text = take_component(&mut texts, &mut self.scratch)?;
            }
            row.field(spelling.create_field(index, text));
        }
        Ok(())
    }

    /// Consumes the key of one typed value, and appends the value to `row`.
    #[inline]
    pub fn write_value(&mut self, key: &mut &[u8], data_type: Type, row: &mut RowWriter) -> Result {
        row.value(ValueRef::decode_key(key, data_type, &mut self.scratch)?);
        Ok(())
    }
}

impl KeySpelling<'_> {
    #[inline(always)]
    fn create_field(self, index: usize, text: Option<&[u8]>) -> Field<'_> {
        let kind = KINDS[(self.kinds >> (2 * index)) as usize % KINDS.len()];
        text.map_or(Field::NULL, |bytes| Field { kind, bytes })
    }
}

/// Fails if a group key cannot have `column_count` columns.
pub fn check_column_count(column_count: usize) -> Result {
    match column_count {
        ..=MAX_COLUMNS => Ok(()),
        _ => Err(Error::usage(format!("--by takes at most {MAX_COLUMNS} columns"))),
    }
}

/// Consumes one [encoded](key::encode) component from `key`.
pub fn take_component<'a, 'k: 'a, T: Deserialize<'a>>(
    key: &mut &'k [u8],
    scratch: &'a mut Buffer,
) -> Result<T> {
    let mut decoder = Decoder::new(key, scratch.room(key.len()));
    let component = decoder.read()?;
    *key = &key[key.len() - decoder.rest().len()..];
    Ok(component)
}
