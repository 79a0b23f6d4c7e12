//! Accumulates the values of one column, parsing text exactly as the column's type.

use arrow_buffer::i256;
use arrow_schema::{DataType, Field as ArrowField, FieldRef};

use crate::number::decimal::{MAX_NARROW_PRECISION, POWERS_OF_TEN};
use crate::number::grammar::DecimalLiteral;
use crate::number::integer::parse_short_decimal;
use crate::row::value::temporal::parse_date;
use crate::{Batch, Buffer, Field, Kind, Type, ValueRef, parse_int};

/// The values of one column, or of one level of a nested column. A method that returns `None` has
/// met a value that the type cannot hold, and the builder must then be [cleared](Self::clear).
pub(crate) struct ArrayBuilder {
    pub(super) data_type: Type,
    /// The type of the array that it builds.
    pub(super) arrow_type: DataType,
    /// The indices of the NULLs, which have placeholders in `values`.
    pub(super) null_indices: Vec<usize>,
    pub(super) values: BuilderValues,
}

pub(super) enum BuilderValues {
    /// Booleans, integers, decimal mantissas, dates, ticks or the bits of floats.
    Words(Vec<i64>),
    /// The mantissas of decimals above [`MAX_NARROW_PRECISION`].
    WideMantissas(Vec<i256>),
    /// `ends` has the end of each value in `bytes`.
    Strings {
        ends: Vec<usize>,
        bytes: Buffer,
    },
    /// A list, or a map, whose elements are structs of a key and a value.
    List {
        ends: Vec<usize>,
        elements: Box<ArrayBuilder>,
    },
    Struct {
        len: usize,
        children: Vec<ArrayBuilder>,
    },
}

impl ArrayBuilder {
    /// Creates a builder of arrays that have exactly the type of `field`, which has no dictionary.
    pub fn new(field: &ArrowField) -> Self {
        let data_type = Type::from_arrow(field);
        let values = match (field.data_type(), data_type) {
            (DataType::Struct(fields), _) => {
                let children = fields.iter().map(|field| Self::new(field)).collect();
                BuilderValues::Struct { len: 0, children }
            }
            (arrow_type, _) if let Some(element) = get_element_field(arrow_type) => {
                BuilderValues::List { ends: Vec::new(), elements: Box::new(Self::new(element)) }
            }
            (_, Type::Text | Type::Bytes | Type::Json | Type::Uuid | Type::CalendarInterval) => {
                BuilderValues::Strings { ends: Vec::new(), bytes: Buffer::default() }
            }
            (_, Type::Decimal { precision, .. }) if precision > MAX_NARROW_PRECISION => {
                BuilderValues::WideMantissas(Vec::new())
            }
            _ => BuilderValues::Words(Vec::new()),
        };
        Self { data_type, arrow_type: field.data_type().clone(), null_indices: Vec::new(), values }
    }

    /// The number of values.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.values {
            BuilderValues::Words(words) => words.len(),
            BuilderValues::WideMantissas(mantissas) => mantissas.len(),
            BuilderValues::Strings { ends, .. } | BuilderValues::List { ends, .. } => ends.len(),
            BuilderValues::Struct { len, .. } => *len,
        }
    }

    /// Removes all values.
    pub fn clear(&mut self) {
        self.null_indices.clear();
        match &mut self.values {
            BuilderValues::Words(words) => words.clear(),
            BuilderValues::WideMantissas(mantissas) => mantissas.clear(),
            BuilderValues::Strings { ends, bytes } => {
                ends.clear();
                bytes.clear();
            }
            BuilderValues::List { ends, elements } => {
                ends.clear();
                elements.clear();
            }
            BuilderValues::Struct { len, children } => {
                *len = 0;
                children.iter_mut().for_each(Self::clear);
            }
        }
    }

    pub fn append_null(&mut self) {
        self.null_indices.push(self.len());
        let fixed_len = match self.arrow_type {
            DataType::FixedSizeBinary(len) | DataType::FixedSizeList(_, len) => len as usize,
            _ => 0,
        };
        match &mut self.values {
            BuilderValues::Words(words) => words.push(0),
            BuilderValues::WideMantissas(mantissas) => mantissas.push(i256::ZERO),
            BuilderValues::Strings { ends, bytes } => {
                (0..fixed_len).for_each(|_| bytes.push(0));
                ends.push(bytes.len());
            }
            BuilderValues::List { ends, elements } => {
                (0..fixed_len).for_each(|_| elements.append_null());
                ends.push(elements.len());
            }
            BuilderValues::Struct { len, children } => {
                *len += 1;
                children.iter_mut().for_each(Self::append_null);
            }
        }
    }

    /// Appends the payload of a binary field.
    #[inline]
    pub fn append_integer(&mut self, integer: i128) -> Option<()> {
        match &mut self.values {
            BuilderValues::Words(words) => words.push(integer.try_into().ok()?),
            BuilderValues::WideMantissas(mantissas) => mantissas.push(i256::from_i128(integer)),
            _ => return None,
        }
        Some(())
    }

    /// Appends the text of the column at `index` of `batch`. The commonest types have loops of their
    /// own.
    pub fn append_column(&mut self, batch: &Batch, index: usize) -> Option<()> {
        let Self { values, null_indices, data_type, .. } = self;
        match (values, *data_type) {
            (BuilderValues::Words(words), Type::Int(64)) => {
                parse_words(batch, index, Type::Int(64), words, null_indices)
            }
            (BuilderValues::Words(words), Type::Date) => {
                parse_words(batch, index, Type::Date, words, null_indices)
            }
            (BuilderValues::Words(words), Type::Decimal { precision, scale }) => {
                parse_words(batch, index, Type::Decimal { precision, scale }, words, null_indices)
            }
            (BuilderValues::Strings { ends, bytes }, Type::Text) if !batch.cells.is_empty() => {
                let source = batch.text().padded();
                let cells = batch.cells.iter().skip(index).step_by(batch.layout.stride);
                let first_index = ends.len();
                ends.extend(cells.zip(first_index..).map(|(cell, index)| {
                    match cell.kind {
                        Kind::Null => null_indices.push(index),
                        _ => bytes.append_prefix(&source[cell.range().start..], cell.range().len()),
                    }
                    bytes.len()
                }));
                Some(())
            }
            _ => batch.visit_fields(index, |field| self.append_field(field)),
        }
    }

    /// Appends a text field. The UTF-8 of a text column is validated by [`finish`](Self::finish).
    #[inline(always)]
    pub fn append_field(&mut self, Field { kind, bytes: text }: Field<'_>) -> Option<()> {
        match (&mut self.values, self.data_type) {
            _ if kind == Kind::Null => self.append_null(),
            (BuilderValues::Words(words), data_type) => words.push(parse_word(text, data_type)?),
            (BuilderValues::Strings { ends, bytes }, Type::Text) => {
                bytes.append(text);
                ends.push(bytes.len());
            }
            _ => return self.append_rare_field(kind, text),
        }
        Some(())
    }

    #[inline(never)]
    fn append_rare_field(&mut self, kind: Kind, text: &[u8]) -> Option<()> {
        match (&mut self.values, self.data_type) {
            (BuilderValues::WideMantissas(mantissas), Type::Decimal { scale, .. })
                if let Some(mantissa) = parse_short_mantissa(text, MAX_NARROW_PRECISION, scale) =>
            {
                mantissas.push(mantissa.into());
            }
            (BuilderValues::WideMantissas(mantissas), Type::Decimal { scale, .. }) => {
                mantissas.push(match ValueRef::parse(text, self.data_type)? {
                    ValueRef::Decimal(decimal) => i256::from_i128(decimal.parts().0),
                    _ => parse_wide_mantissa(text, scale)?,
                });
            }
            (BuilderValues::Strings { ends, bytes }, data_type) => {
                let start = bytes.len();
                match ValueRef::parse(text, data_type)? {
                    ValueRef::Uuid(uuid) => bytes.append(&uuid),
                    ValueRef::CalendarInterval(parts) => {
                        bytes.append(parts.map(u32::to_le_bytes).as_flattened());
                    }
                    ValueRef::Json(_) if kind == Kind::Text && !is_json(text) => {
                        serde_json::to_writer(&mut *bytes, str::from_utf8(text).ok()?).ok()?;
                    }
                    _ => bytes.append(text),
                }
                ends.push(bytes.len());
                if let DataType::FixedSizeBinary(len) = self.arrow_type {
                    return (bytes.len() - start == len as usize).then_some(());
                }
            }
            _ => return self.append_json(text),
        }
        Some(())
    }
}

fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok()
}

/// Returns the field of a list's elements, or of a map's entries.
fn get_element_field(arrow_type: &DataType) -> Option<&FieldRef> {
    match arrow_type {
        DataType::List(field)
        | DataType::LargeList(field)
        | DataType::ListView(field)
        | DataType::LargeListView(field)
        | DataType::FixedSizeList(field, _)
        | DataType::Map(field, _) => Some(field),
        _ => None,
    }
}

#[inline(always)]
fn parse_words(
    batch: &Batch,
    index: usize,
    data_type: Type,
    words: &mut Vec<i64>,
    null_indices: &mut Vec<usize>,
) -> Option<()> {
    let start = words.len();
    words.resize(start + batch.len(), 0);
    let mut slots = words[start..].iter_mut().zip(start..);
    batch.visit_fields(
        index,
        #[inline(always)]
        |field| {
            let (word, index) = slots.next()?;
            match field.get() {
                Some(text) => *word = parse_word(text, data_type)?,
                None => null_indices.push(index),
            }
            Some(())
        },
    )
}

/// Parses `text` as the word that stores it. The commonest types have fast paths.
#[inline(always)]
fn parse_word(text: &[u8], data_type: Type) -> Option<i64> {
    let word = match data_type {
        Type::Int(64) => parse_int(text),
        Type::Date => parse_date(text).map(i64::from),
        Type::Decimal { precision, scale } => parse_short_mantissa(text, precision, scale),
        _ => None,
    };
    word.or_else(|| parse_any_word(text, data_type))
}

/// The fast path for a short decimal that has exactly `scale` decimal places.
#[inline(always)]
fn parse_short_mantissa(text: &[u8], precision: u8, scale: u8) -> Option<i64> {
    let (mantissa, text_scale) = parse_short_decimal(text)?;
    let limit = POWERS_OF_TEN[usize::from(precision)] as u64;
    (text_scale == scale && mantissa.unsigned_abs() < limit).then_some(mantissa)
}

#[inline(never)]
fn parse_any_word(text: &[u8], data_type: Type) -> Option<i64> {
    Some(match ValueRef::parse(text, data_type)? {
        ValueRef::Bool(value) => value.into(),
        ValueRef::Int(integer) => integer,
        ValueRef::Float32(float) => float.to_bits().cast_signed().into(),
        ValueRef::Float(float) => float.to_bits().cast_signed(),
        // A mantissa, or a `u64` that is stored as the `i64` with the same bits.
        ValueRef::Decimal(decimal) => decimal.parts().0 as i64,
        ValueRef::Date(days) => days.into(),
        ValueRef::Timestamp { ticks, .. }
        | ValueRef::Time { ticks, .. }
        | ValueRef::Duration(ticks) => ticks.count,
        _ => return None,
    })
}

/// Returns the number times `10^scale`, which the caller has found to be an integer of at most 76
/// digits.
#[cold]
fn parse_wide_mantissa(text: &[u8], scale: u8) -> Option<i256> {
    let literal = DecimalLiteral::scan(text)?;
    let digits = [literal.integer, literal.fraction].concat();
    let len = literal.integer.len() as i64 + i64::from(scale) + literal.exponent.unwrap_or(0);
    let padded = digits.into_iter().chain(std::iter::repeat(b'0')).take(len.try_into().ok()?);
    let magnitude = i256::from_string(&String::from_iter(padded.map(char::from)))?;
    Some(if literal.is_negative { -magnitude } else { magnitude })
}
