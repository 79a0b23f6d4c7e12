//! Join keys whose columns are known only at run time.
//!
//! A typed column is encoded by [`ValueRef::encode_key`], and any other as its text. A stored plan
//! has every column as text, because a join's types depend on all of its inputs.

use std::collections::BTreeMap;
use std::str::FromStr;

use mr_runner::format::{Encoder, Encoding};
use mr_runner::key::{self, Decoder};
use mr_runner::{
    Buffer, Column, Error, Field, Input, Result, Row, Run, Sample, SampledKey, Type, ValueRef,
};

use super::key_check::reject_numeric_mismatch;
use crate::group::take_component;
use crate::key_type::{
    Comparison, KeyNormalizer, KeyType, parse_number, read_number, resolve_key_types,
};

/// One column of a join's key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct On {
    /// The column's name in each input. The last name also applies to all further inputs. The
    /// suffix `:num` or `:text` on any name compares the values as numbers or as text.
    pub names: Vec<String>,
}

impl FromStr for On {
    type Err = !;

    fn from_str(text: &str) -> Result<Self, !> {
        Ok(Self { names: text.split('=').map(String::from).collect() })
    }
}

impl On {
    /// Returns the column's name in the input at index `input`, without its suffix.
    pub(super) fn get_name(&self, input: usize) -> &str {
        Comparison::split_suffix(&self.names[input.min(self.names.len() - 1)]).0
    }

    /// Returns the comparison that the last suffix selects.
    pub(super) fn get_comparison(&self) -> Comparison {
        let mut comparisons = self.names.iter().map(|name| Comparison::split_suffix(name).1);
        comparisons.rfind(|&it| it != Comparison::Value).unwrap_or_default()
    }
}

/// How one column of a key is encoded.
#[derive(Clone, Copy, PartialEq)]
enum ColumnEncoding {
    Resolved(KeyType),
    /// [`Comparison::Number`].
    Number,
}

/// Encodes and formats the keys of one join or sample.
#[derive(Clone)]
pub struct JoinKeyCodec {
    encodings: Vec<ColumnEncoding>,
    /// Whether every column is [`KeyType::Text`], which selects the fast path.
    is_text: bool,
    normalizer: KeyNormalizer,
}

impl JoinKeyCodec {
    /// Resolves the types of the key columns, which are given for each input in the order of
    /// `comparisons`.
    pub fn new(
        run: &Run,
        inputs: &[(&Input, &[Column])],
        comparisons: &[Comparison],
    ) -> Result<Self> {
        let choose_encoding = |(comparison, key_type)| match comparison {
            Comparison::Value => ColumnEncoding::Resolved(key_type),
            Comparison::Text => ColumnEncoding::Resolved(KeyType::Text),
            Comparison::Number => ColumnEncoding::Number,
        };
        let key_types = resolve_key_types(run, inputs)?;
        let encodings: Vec<_> =
            comparisons.iter().copied().zip(key_types).map(choose_encoding).collect();
        let is_text = encodings.iter().all(|&it| it == ColumnEncoding::Resolved(KeyType::Text));
        Ok(Self { encodings, is_text, normalizer: KeyNormalizer::default() })
    }

    /// Creates the codec of a join. `schemas` has the columns of each input, and the indices of
    /// its key columns. Fails if a key column is compared as text, and seems to be numeric.
    pub fn for_join(
        run: &Run,
        on: &[On],
        inputs: &[Input],
        schemas: &[(Vec<Column>, Vec<usize>)],
    ) -> Result<Self> {
        let select_keys = |(columns, keys): &(Vec<Column>, Vec<usize>)| {
            keys.iter().map(|&key| columns[key].clone()).collect()
        };
        let key_columns: Vec<Vec<_>> = schemas.iter().map(select_keys).collect();
        let inputs: Vec<_> = inputs.iter().zip(key_columns.iter().map(Vec::as_slice)).collect();
        let comparisons: Vec<_> = on.iter().map(On::get_comparison).collect();
        let codec = Self::new(run, &inputs, &comparisons)?;
        for (index, encoding) in codec.encodings.iter().enumerate() {
            if comparisons[index] == Comparison::Value && encoding.get_value_type().is_none() {
                let named: Vec<_> =
                    inputs.iter().map(|(input, keys)| (*input, &*keys[index].name)).collect();
                run.remember(|| reject_numeric_mismatch(&named))?;
            }
        }
        Ok(codec)
    }

    /// Returns for each key column whether it is certain to be compared by the bytes of its text.
    /// The parameters are those of [`for_join`](Self::for_join).
    pub fn find_text_keys(
        on: &[On],
        inputs: &[Input],
        schemas: &[(Vec<Column>, Vec<usize>)],
    ) -> Vec<bool> {
        let is_text_key = |(index, on): (usize, &On)| match on.get_comparison() {
            Comparison::Value => inputs.iter().zip(schemas).all(|(input, (columns, keys))| {
                let data_type = columns[keys[index]].data_type;
                data_type == Type::Text || data_type == Type::Any && !input.has_types()
            }),
            comparison => comparison == Comparison::Text,
        };
        on.iter().enumerate().map(is_text_key).collect()
    }

    /// Whether [`encode`](Self::encode) never rejects a row.
    #[cfg(feature = "parquet")]
    pub fn accepts_every_row(&self) -> bool {
        let accepts_every_value =
            |it: &_| matches!(it, ColumnEncoding::Resolved(KeyType::Text | KeyType::Typed(_)));
        self.encodings.iter().all(accepts_every_value)
    }

    /// Appends the key in these `columns` of `row`. Returns false if any of them is NULL.
    #[inline(always)]
    pub fn encode(&mut self, row: Row, columns: &[usize], out: &mut Buffer) -> Result<bool> {
        if !self.is_text {
            return self.encode_general(row, columns, out);
        }
        for &column in columns {
            let Some(text) = row.field(column).get() else { return Ok(false) };
            key::encode_from(&text, row.get_padded_text(), out)?;
        }
        Ok(true)
    }

    #[inline(never)]
    fn encode_general(&mut self, row: Row, columns: &[usize], out: &mut Buffer) -> Result<bool> {
        for (&column, &encoding) in columns.iter().zip(&self.encodings) {
            let (value, data_type) = match encoding {
                ColumnEncoding::Resolved(KeyType::Typed(data_type)) => {
                    (row.value(column), data_type)
                }
                ColumnEncoding::Number => (read_number(row, column)?, Type::Any),
                ColumnEncoding::Resolved(key_type) => {
                    let Some(text) = self.normalizer.normalize_column(row, column, key_type)?
                    else {
                        return Ok(false);
                    };
                    key::encode(&text, out)?;
                    continue;
                }
            };
            if value.is_null() {
                return Ok(false);
            }
            value.encode_key(data_type, out);
        }
        Ok(true)
    }

    /// Formats a key in the syntax of `--hot`: its text, or a CSV row if it has several columns.
    pub fn describe(&self, encoded: &[u8]) -> String {
        let (texts, mut row) = (self.decode_texts(encoded), Buffer::default());
        let fields = texts.iter().map(|text| Field::text(text));
        match (&texts[..], Encoder::new(Encoding::Delimited(b','), &[]).encode(fields, 0, &mut row))
        {
            ([only], _) => String::from_utf8_lossy(only).into_owned(),
            _ => String::from_utf8_lossy(row.trim_suffix(b",")).into_owned(),
        }
    }

    /// Encodes the `--hot` value `text` as a key.
    pub fn parse(&self, text: &str) -> Result<Buffer> {
        let column_count = self.encodings.len();
        let mut fields = csv::ByteRecord::from(vec![text]);
        if column_count > 1 {
            let mut reader =
                csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
            reader.read_byte_record(&mut fields)?;
        }
        if fields.len() != column_count {
            let field_count = fields.len();
            return Err(Error::usage(format!(
                "--hot {text:?} has {field_count} fields, and the key has {column_count}: give it as a CSV row"
            )));
        }
        self.encode_texts(&fields).map_err(|error| Error::usage(format!("--hot: {error}")))
    }

    /// Converts the keys of a sample that was taken with this codec to text, for storing.
    pub fn convert_to_plan(&self, mut sample: Sample) -> Result<Sample> {
        for SampledKey { encoded, .. } in &mut sample.keys {
            let mut texts = Buffer::default();
            self.decode_texts(encoded)
                .iter()
                .try_for_each(|text| key::encode(&&text[..], &mut texts))?;
            *encoded = texts.to_vec();
        }
        Ok(sample)
    }

    /// Converts the keys of a stored plan to this codec's. Returns `None` if they have another
    /// number of columns.
    pub fn convert_from_plan(&self, mut plan: Sample) -> Option<Sample> {
        let mut keys = BTreeMap::new();
        for SampledKey { text, encoded, share } in plan.keys {
            let mut scratch = vec![0; encoded.len()];
            let mut decoder = Decoder::new(&encoded, &mut scratch);
            let texts: Vec<&[u8]> = std::iter::from_fn(|| decoder.read().ok()).collect();
            if texts.len() != self.encodings.len() {
                return None;
            }
            // Several texts may be one value. A row whose key does not parse is a bad record.
            if let Ok(key) = self.encode_texts(texts) {
                let new_key = SampledKey { text, encoded: key.to_vec(), share: 0.0 };
                keys.entry(key.to_vec()).or_insert(new_key).share += share;
            }
        }
        plan.keys = keys.into_values().collect();
        plan.keys.sort_by(|a, b| b.share.total_cmp(&a.share));
        Some(plan)
    }

    fn encode_texts<'t>(&self, texts: impl IntoIterator<Item = &'t [u8]>) -> Result<Buffer> {
        let mut encoded = Buffer::default();
        for (text, &encoding) in texts.into_iter().zip(&self.encodings) {
            match encoding {
                ColumnEncoding::Number => parse_number(text)?.encode_key(Type::Any, &mut encoded),
                ColumnEncoding::Resolved(KeyType::Typed(data_type)) => {
                    ValueRef::Text(text).encode_key(data_type, &mut encoded);
                }
                ColumnEncoding::Resolved(_) => key::encode(&text, &mut encoded)?,
            }
        }
        Ok(encoded)
    }

    /// Returns the text of each column of a key.
    fn decode_texts(&self, mut encoded: &[u8]) -> Vec<Buffer> {
        let mut scratch = Buffer::default();
        let decode_column = |encoding: &ColumnEncoding| {
            let mut text = Buffer::default();
            match encoding.get_value_type() {
                Some(data_type) => {
                    ValueRef::decode_key(&mut encoded, data_type, &mut scratch)
                        .ok()?
                        .format(&mut text);
                }
                None => text.append(take_component(&mut encoded, &mut scratch).ok()?),
            }
            Some(text)
        };
        self.encodings.iter().map_while(decode_column).collect()
    }
}

impl ColumnEncoding {
    /// Returns the type of a column that is encoded as a value, and `None` for text.
    fn get_value_type(self) -> Option<Type> {
        match self {
            Self::Resolved(KeyType::Typed(data_type)) => Some(data_type),
            Self::Resolved(_) => None,
            Self::Number => Some(Type::Any),
        }
    }
}
