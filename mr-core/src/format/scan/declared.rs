//! Applies `ReadOptions::schema`: checks each value of a declared column, and gives it its kind.
//!
//! Numbers and booleans also get their canonical text, which is valid JSON.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::number::grammar::DecimalLiteral;
use crate::row::batch::Cell;
use crate::row::comparison::text_forms::parse_boolean;
use crate::schema::names;
use crate::{Batch, Buffer, Column, Error, Field, Kind, Schema, Setting, Type, ValueRef, message};

impl Schema {
    /// Gives `column` its declared type, if it has one.
    pub fn apply_to(&self, column: &mut Column) {
        let is_different = |it: &Type| ![Type::Any, column.data_type].contains(it);
        if let Some(data_type) = self.find_type(&column.name).filter(is_different) {
            let has_untyped_text = column.has_untyped_text;
            *column = Column { has_untyped_text, ..Column::new(&column.name, data_type) };
        }
    }
}

/// The slots of a batch whose declared type differs from their type in the file.
#[derive(Default)]
pub(super) struct DeclaredSlots {
    slots: Vec<(usize, Column)>,
    /// Whether a text field is a string. In a format without types, it may be JSON text.
    is_typed: bool,
}

impl DeclaredSlots {
    /// Applies `schema` to `columns`, which describe the slots as the file has them.
    pub fn new(schema: &Schema, columns: &mut [Column], is_typed: bool) -> Self {
        let mut slots = Vec::new();
        for (slot, column) in columns.iter_mut().enumerate() {
            let file_type = column.data_type;
            schema.apply_to(column);
            if column.data_type != file_type {
                slots.push((slot, column.clone()));
            }
        }
        Self { slots, is_typed }
    }

    pub fn contains(&self, slot: usize) -> bool {
        self.slots.iter().any(|it| it.0 == slot)
    }

    /// Marks the text in `slot`, which holds the declared root of a path, as JSON. A typed format's
    /// fields have their kinds already.
    pub fn mark_as_json(&self, batch: &mut Batch, slot: usize) {
        if !self.is_typed {
            let cells = batch.cells.iter_mut().skip(slot).step_by(batch.layout.stride);
            cells.filter(|cell| cell.kind == Kind::Text).for_each(|cell| cell.kind = Kind::Json);
        }
    }

    /// Converts the values of the declared slots, and rejects the rows in which one does not fit.
    pub fn convert_rows(&self, batch: &mut Batch) {
        if self.slots.is_empty() {
            return;
        }
        #[cfg(feature = "parquet")]
        batch.convert_to_cells();
        let (stride, mut errors) = (batch.layout.stride, HashMap::new());
        // The text of changed fields, which is appended to the batch's text afterwards.
        let mut converted = Buffer::default();
        let (text, cells, spans) = batch.split_mut();
        for (slot, column) in &self.slots {
            for (row, cell) in cells.iter_mut().skip(*slot).step_by(stride).enumerate() {
                let (field, start) = (cell.field(text), converted.len());
                let Some(kind) = self.convert_field(field, column.data_type, &mut converted) else {
                    errors.entry(row).or_insert_with(|| create_mismatch_error(field, column));
                    continue;
                };
                if converted.len() == start || converted[start..] == *field.bytes {
                    cell.kind = kind;
                    converted.truncate(start);
                } else {
                    *cell = Cell::new(kind, text.len() + start..text.len() + converted.len());
                    spans[row].is_verbatim = false;
                }
            }
        }
        batch.text_mut().append(&converted);
        if !errors.is_empty() {
            let next_row = std::cell::Cell::new(0);
            let get_error = || errors.get(&next_row.replace(next_row.get() + 1)).cloned();
            batch.retain(|_, _| get_error().map_or(Ok(true), Err));
        }
    }

    /// Returns the kind of `field` as a value of `data_type`, or `None` if the type cannot hold it.
    /// It may append a replacement for the field's text to `out`.
    #[inline]
    fn convert_field(&self, field: Field, data_type: Type, out: &mut Buffer) -> Option<Kind> {
        let Field { kind, bytes: text } = field;
        match data_type {
            _ if kind == Kind::Null => Some(Kind::Null),
            Type::Bool => Some(ValueRef::Bool(parse_boolean(text)?).format(out)),
            Type::Json if kind == Kind::Text && self.is_typed => {
                serde_json::to_writer(out, str::from_utf8(text).ok()?).ok().map(|()| Kind::Json)
            }
            Type::Json | Type::List(_) | Type::Struct(_) | Type::Map { .. } => {
                let json: &RawValue = serde_json::from_slice(text).ok()?;
                check_json(json, data_type).map(|()| Kind::Json)
            }
            _ if data_type.is_numeric() => format_number(text, data_type, out),
            _ => ValueRef::parse(text, data_type).map(|_| Kind::Text),
        }
    }
}

/// Appends the canonical text of a number, unless `data_type` would round it.
#[inline]
pub(crate) fn format_number(text: &[u8], data_type: Type, out: &mut Buffer) -> Option<Kind> {
    let (value, start) = (ValueRef::parse(text, data_type)?, out.len());
    let float = match value {
        ValueRef::Float(float) => float,
        ValueRef::Float32(float) => float.into(),
        // Its text is the input's, which need not be JSON syntax.
        ValueRef::BigNumber(_) => {
            let is_json = serde_json::from_slice::<&RawValue>(text).is_ok();
            return Some(if is_json { Kind::Number } else { Kind::Text });
        }
        _ => return Some(value.format(out)),
    };
    let kind = value.format(out);
    (out[start..] == *text || is_printed_float(text, &out[start..], float)).then_some(kind)
}

/// Whether `text` has the value of `shortest`, or is `float` printed with more digits, as by `%.17g`.
fn is_printed_float(text: &[u8], shortest: &[u8], float: f64) -> bool {
    /// An `f64` has at most this many significant digits.
    const MAX_DIGITS: usize = 767;
    let Some(literal) = DecimalLiteral::scan(text) else { return true };
    DecimalLiteral::scan(shortest) == Some(literal) || {
        let digits = literal.integer.iter().chain(literal.fraction);
        let digit_count = digits.skip_while(|&&digit| digit == b'0').count().clamp(1, MAX_DIGITS);
        let printed = format!("{float:.precision$e}", precision = digit_count - 1);
        DecimalLiteral::scan(printed.as_bytes()) == Some(literal)
    }
}

/// Returns `None` unless `data_type` holds all of `json`. A struct's fields may be missing.
pub(crate) fn check_json(json: &RawValue, data_type: Type) -> Option<()> {
    let text = json.get();
    let parse_members =
        || serde_json::Deserializer::from_str(text).deserialize_map(MembersVisitor).ok();
    match data_type {
        _ if text == "null" => Some(()),
        Type::Any | Type::Json => Some(()),
        Type::List(element) => {
            let elements: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            elements.into_iter().try_for_each(|json| check_json(json, *element))
        }
        Type::Struct(fields) => {
            let mut is_set = vec![false; fields.len()];
            parse_members()?.into_iter().try_for_each(|(name, json)| {
                let index = fields.iter().position(|field| field.name == name)?;
                let is_repeated = std::mem::replace(&mut is_set[index], true);
                check_json(json, fields[index].data_type).filter(|()| !is_repeated)
            })
        }
        Type::Map { key, value } => parse_members()?.into_iter().try_for_each(|(name, json)| {
            check_scalar(&name, *key).and_then(|()| check_json(json, *value))
        }),
        _ if text.starts_with('"') => {
            check_scalar(&serde_json::from_str::<String>(text).ok()?, data_type)
        }
        _ => check_scalar(text, data_type),
    }
}

/// Collects the members of an object, including those with a repeated name.
struct MembersVisitor;

impl<'de> Visitor<'de> for MembersVisitor {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect()
    }
}

fn check_scalar(text: &str, data_type: Type) -> Option<()> {
    match data_type {
        Type::Float(_) => {
            format_number(text.as_bytes(), data_type, &mut Buffer::default()).map(drop)
        }
        _ => ValueRef::parse(text.as_bytes(), data_type).map(drop),
    }
}

#[cold]
fn create_mismatch_error(field: Field, Column { name, data_type, .. }: &Column) -> Error {
    let text = names::quote(field.bytes);
    let cause =
        message!("{text} does not fit the type {data_type} that {} declares", Setting::Schema);
    Error::bad_record(cause).in_column(name)
}
