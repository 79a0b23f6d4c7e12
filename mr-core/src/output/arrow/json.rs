//! Appends JSON text to the builder of a list, a struct or a map.

use std::fmt;

use arrow_schema::DataType;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::builder::{ArrayBuilder, BuilderValues};
use crate::output::type_inference::value::ObjectKey;
use crate::row::value::json::is_nested_json_null;
use crate::{Field, Kind, Type};

impl ArrayBuilder {
    pub(super) fn append_json(&mut self, text: &[u8]) -> Option<()> {
        let mut json = serde_json::Deserializer::from_str(simdutf8::basic::from_utf8(text).ok()?);
        JsonAppender(self, text).deserialize(&mut json).and_then(|()| json.end()).ok()
    }

    /// Appends the name of a JSON member. Bytes that are not UTF-8 are named by their JSON array.
    fn append_map_key(&mut self, name: &str) -> Option<()> {
        let bytes = (self.data_type == Type::Bytes && name.starts_with('['))
            .then(|| serde_json::from_str::<Vec<u8>>(name).ok())
            .flatten()
            .filter(|bytes| str::from_utf8(bytes).is_err());
        self.append_field(Field::text(bytes.as_deref().unwrap_or(name.as_bytes())))
    }

    /// Appends a JSON value, which is a part of `document`, to a column that is not nested.
    fn append_json_leaf(&mut self, raw: &str, document: &[u8]) -> Option<()> {
        let create_field = |kind| Field { kind, bytes: raw.as_bytes() };
        match (raw.as_bytes().first()?, self.data_type) {
            (b'n', Type::Json) if is_nested_json_null(raw, document) => {
                self.append_field(create_field(Kind::Json))
            }
            (b'n', _) => self.append_field(Field::NULL),
            (_, Type::Json) => self.append_field(create_field(Kind::Json)),
            (b'"', _) if !raw.contains('\\') => {
                self.append_field(Field::text(&raw.as_bytes()[1..raw.len() - 1]))
            }
            (b'"', _) => {
                self.append_field(Field::text(serde_json::from_str::<String>(raw).ok()?.as_bytes()))
            }
            (b'[', Type::Bytes) => {
                self.append_field(Field::text(&serde_json::from_str::<Vec<u8>>(raw).ok()?))
            }
            (b'[' | b'{', _) => self.append_field(create_field(Kind::Json)),
            (b't' | b'f', _) => self.append_field(create_field(Kind::Bool)),
            _ => self.append_field(create_field(Kind::Number)),
        }
    }
}

/// The caller reports the column and the whole value, so the error has no message.
fn require<T, E: Error>(value: Option<T>) -> Result<T, E> {
    value.ok_or_else(|| E::custom(""))
}

/// A builder, and the whole JSON text of which it receives a value.
struct JsonAppender<'a>(&'a mut ArrayBuilder, &'a [u8]);

impl<'de> DeserializeSeed<'de> for JsonAppender<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if self.0.data_type.is_nested() {
            return json.deserialize_any(self);
        }
        require(self.0.append_json_leaf(<&RawValue>::deserialize(json)?.get(), self.1))
    }
}

impl<'de> Visitor<'de> for JsonAppender<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.0.append_null();
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let BuilderValues::List { ends, elements } = &mut self.0.values else {
            return require(None);
        };
        let start = elements.len();
        while array.next_element_seed(JsonAppender(elements, self.1))?.is_some() {}
        ends.push(elements.len());
        match self.0.arrow_type {
            DataType::FixedSizeList(_, len) if elements.len() - start != len as usize => {
                require(None)
            }
            _ => Ok(()),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        match (&mut self.0.values, self.0.data_type) {
            (BuilderValues::Struct { len, children }, Type::Struct(fields)) => {
                // Keys are mostly in the order of the fields, so the search starts after the last one.
                let mut next = 0;
                while let Some(ObjectKey(key)) = object.next_key()? {
                    let mut indices = (next..fields.len()).chain(0..next);
                    let is_match =
                        |&it: &usize| fields[it].name == key && children[it].len() == *len;
                    let index = require(indices.find(is_match))?;
                    object.next_value_seed(JsonAppender(&mut children[index], self.1))?;
                    next = index + 1;
                }
                let missing = children.iter_mut().filter(|child| child.len() == *len);
                missing.for_each(ArrayBuilder::append_null);
                *len += 1;
            }
            (BuilderValues::List { ends, elements }, Type::Map { .. }) => {
                let BuilderValues::Struct { len, children } = &mut elements.values else {
                    return require(None);
                };
                while let Some(ObjectKey(key)) = object.next_key()? {
                    require(children[0].append_map_key(&key))?;
                    object.next_value_seed(JsonAppender(&mut children[1], self.1))?;
                    *len += 1;
                }
                ends.push(*len);
            }
            _ => return require(None),
        }
        Ok(())
    }
}
