//! The inference state of one column: a tree that mirrors the JSON values in it.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::scalar::{
    ARRAY, DECLARED_DECIMAL, DECLARED_TEMPORAL, NOT_UTF8, OBJECT, OPAQUE_JSON, ScalarState, TEXT,
};
use crate::schema::resolver::fold_name;
use crate::{Column, ColumnResolver, Field, Kind, Type};

/// Arrays and objects below this depth are stored as JSON.
const MAX_DEPTH: usize = 12;
/// Objects with more distinct keys, or with a longer key in bytes, are stored as maps.
const MAX_FIELDS: usize = 200;
const MAX_KEY_BYTES: usize = 256;

/// Objects at `depth` whose fields have more leaves in total are stored as maps. That bounds the
/// size of a state, and the number of Parquet columns.
fn get_max_width(depth: usize) -> usize {
    (4096 >> depth).max(256)
}

/// The properties of all values at one position. As for [`ScalarState`], their order is irrelevant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ValueState {
    pub scalar: ScalarState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    element: Option<Box<ValueState>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    fields: Vec<FieldState>,
    /// The values of all keys. Once it is set, `fields` is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    map_value: Option<Box<ValueState>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FieldState {
    name: String,
    /// The highest index of the key in any object, by which a struct's fields are ordered.
    max_index: usize,
    value: ValueState,
}

impl ValueState {
    /// Creates a state without values, which parses the text of each decimal, timestamp and time in
    /// `declared` whose scale or unit is inferred.
    pub fn new(declared: Type) -> Self {
        let create_child = |it: &Type| Some(Self::new(*it)).filter(|it| *it != Self::default());
        let mut state = Self::default();
        match declared {
            _ if !declared.is_incomplete() => {}
            Type::Decimal { .. } => state.scalar = ScalarState::from_flags(DECLARED_DECIMAL),
            Type::Timestamp { .. } | Type::Time { .. } => {
                state.scalar = ScalarState::from_flags(DECLARED_TEMPORAL);
            }
            Type::List(element) => state.element = create_child(element).map(Box::new),
            Type::Map { value, .. } => state.map_value = create_child(value).map(Box::new),
            Type::Struct(fields) => {
                let create_field = |Column { name, data_type, .. }: &Column| {
                    Some(FieldState {
                        name: name.clone(),
                        max_index: 0,
                        value: create_child(data_type)?,
                    })
                };
                state.fields = fields.iter().filter_map(create_field).take(MAX_FIELDS).collect();
            }
            _ => {}
        }
        state
    }

    /// Adds a field, and returns whether that changes the state. See [`ScalarState::from_field`].
    #[inline(always)]
    pub fn observe(&mut self, field: Field<'_>, is_untyped: bool) -> bool {
        if self.scalar.has_any(TEXT | DECLARED_DECIMAL | DECLARED_TEMPORAL)
            && field.kind == Kind::Text
        {
            if let Some(scalar) = self.scalar.classify_declared_text(field.bytes) {
                return self.scalar.merge(scalar);
            }
            // The column is text whatever its other values are.
            return self.scalar.merge(ScalarState::from_text(field.bytes, TEXT));
        }
        match field.kind {
            Kind::Json => self.observe_json(field.bytes),
            _ => self.scalar.merge(ScalarState::from_field(field, is_untyped)),
        }
    }

    #[inline(never)]
    fn observe_json(&mut self, text: &[u8]) -> bool {
        let Ok(text) = simdutf8::basic::from_utf8(text) else {
            return self.scalar.merge(ScalarState::from_flags(OPAQUE_JSON | NOT_UTF8));
        };
        let mut context = JsonContext { keys: Vec::new(), change_count: 0, is_speculative: true };
        if !(JsonObserver { state: self, context: &mut context, depth: 0 }).try_parse(text) {
            context.is_speculative = false;
            JsonObserver { state: self, context: &mut context, depth: 0 }.observe_container(text);
        }
        context.change_count > 0
    }

    /// Adds the values of `other`. Both are at `depth`.
    pub fn merge(&mut self, other: &Self, depth: usize) {
        self.scalar.merge(other.scalar);
        if let Some(element) = &other.element {
            self.element.get_or_insert_default().merge(element, depth + 1);
        }
        if let Some(map_value) = &other.map_value {
            self.convert_to_map(depth).merge(map_value, depth + 1);
        }
        let mut next = 0;
        for FieldState { name, max_index, value } in &other.fields {
            self.get_member(name, *max_index, &mut next, depth).0.merge(value, depth + 1);
        }
        self.limit_width(depth);
    }

    /// Returns the state of the key `name` at `index` in an object, and whether this call changed
    /// `self`. The search starts at the field `next`, which is then set past the one found.
    #[inline]
    fn get_member(
        &mut self,
        name: &str,
        index: usize,
        next: &mut usize,
        depth: usize,
    ) -> (&mut Self, bool) {
        let (len, was_map) = (self.fields.len(), self.map_value.is_some());
        let start = len.min(*next);
        let found = (start..len).chain(0..start).find(|&it| self.fields[it].name == name);
        if found.is_none() {
            if was_map || len == MAX_FIELDS || !(1..=MAX_KEY_BYTES).contains(&name.len()) {
                *next = 0;
                return (self.convert_to_map(depth), !was_map);
            }
            let (name, value) = (name.to_owned(), Self::default());
            self.fields.push(FieldState { name, max_index: index, value });
        }
        *next = found.unwrap_or(len) + 1;
        let field = &mut self.fields[*next - 1];
        let is_changed = found.is_none() || index > field.max_index;
        field.max_index = field.max_index.max(index);
        (&mut field.value, is_changed)
    }

    /// Merges all fields into the state of a map's values, and returns that.
    fn convert_to_map(&mut self, depth: usize) -> &mut Self {
        let map_value = self.map_value.get_or_insert_default();
        for field in std::mem::take(&mut self.fields) {
            map_value.merge(&field.value, depth + 1);
        }
        map_value
    }

    fn limit_width(&mut self, depth: usize) {
        if self.count_field_leaves(depth) > get_max_width(depth) {
            self.convert_to_map(depth);
        }
    }

    fn count_field_leaves(&self, depth: usize) -> usize {
        // A map counts as the widest struct that it can replace. The count then never falls, so the
        // order of the values cannot affect which objects become maps.
        match &self.map_value {
            Some(value) => get_max_width(depth).min(MAX_FIELDS * value.count_leaves(depth + 1)),
            None => self.fields.iter().map(|it| it.value.count_leaves(depth + 1)).sum(),
        }
    }

    fn count_leaves(&self, depth: usize) -> usize {
        let element_count = self.element.as_ref().map_or(0, |it| it.count_leaves(depth + 1));
        (element_count + self.count_field_leaves(depth)).max(1)
    }

    /// Replaces the [incomplete](Type::is_incomplete) parts of `declared` with inferred types.
    pub fn complete_type(&self, declared: Type, depth: usize) -> Type {
        let complete_child = |child: Option<&Self>, declared: &Type| {
            child.unwrap_or(&Self::default()).complete_type(*declared, depth + 1)
        };
        match declared {
            _ if !declared.is_incomplete() => declared,
            Type::List(element) => Type::list(complete_child(self.element.as_deref(), element)),
            Type::Map { key, value } => {
                let key = if key.is_incomplete() { Type::Text } else { *key };
                Type::map(key, complete_child(Some(self.clone().convert_to_map(depth)), value))
            }
            Type::Struct(fields) => {
                let complete_field = |Column { name, data_type, .. }: &Column| {
                    let found = self.fields.iter().find(|field| field.name == *name);
                    let child = found.map(|field| &field.value).or(self.map_value.as_deref());
                    Column::new(name, complete_child(child, data_type))
                };
                Type::structure(fields.iter().map(complete_field).collect())
            }
            Type::Decimal { .. } => self.scalar.infer_decimal_type().unwrap_or(Type::Text),
            Type::Timestamp { utc, .. } => {
                Type::Timestamp { digits: self.scalar.infer_digits(), utc }
            }
            Type::Time { utc, .. } => Type::Time { digits: self.scalar.infer_digits(), utc },
            _ => self.infer_type(depth),
        }
    }

    fn infer_type(&self, depth: usize) -> Type {
        match self.scalar.get_classes() {
            ARRAY => self.complete_type(Type::List(&Type::Any), depth),
            OBJECT if self.has_struct_keys() => {
                let mut fields = Vec::from_iter(&self.fields);
                fields.sort_by_key(|field| (field.max_index, &field.name));
                let to_column =
                    |it: &FieldState| Column::new(&it.name, it.value.infer_type(depth + 1));
                Type::structure(fields.into_iter().map(to_column).collect())
            }
            OBJECT => self.complete_type(Type::Map { key: &Type::Text, value: &Type::Any }, depth),
            classes => {
                // A top-level string has no quotes, so it is not JSON.
                let is_json = depth > 0 || classes & !(ARRAY | OBJECT | OPAQUE_JSON) == 0;
                self.scalar.infer_type().unwrap_or(if is_json { Type::Json } else { Type::Text })
            }
        }
    }

    /// Parquet has no empty struct, and most of its readers ignore the letter case of field names.
    fn has_struct_keys(&self) -> bool {
        let resolver = ColumnResolver::new(self.fields.iter().map(|field| fold_name(&field.name)));
        let is_unique = |field: &FieldState| resolver.find_folded(&field.name).len() == 1;
        !self.fields.is_empty() && self.fields.iter().all(is_unique)
    }
}

/// What the observers of one JSON text share.
struct JsonContext<'de> {
    /// The keys of the open objects.
    keys: Vec<Cow<'de, str>>,
    change_count: usize,
    /// Whether a position that has had only arrays or objects is parsed as one, without first being
    /// delimited as raw text. Another value there is an error, after which the text is parsed again.
    is_speculative: bool,
}

/// Adds the JSON value that it visits to `state`.
struct JsonObserver<'a, 'de> {
    state: &'a mut ValueState,
    context: &'a mut JsonContext<'de>,
    depth: usize,
}

/// An object's key, which is borrowed unless it has escapes.
#[derive(Deserialize)]
pub(crate) struct ObjectKey<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'de> JsonObserver<'_, 'de> {
    fn add_scalar(&mut self, scalar: ScalarState) {
        self.context.change_count += usize::from(self.state.scalar.merge(scalar));
    }

    /// Observes an array or an object. Returns false if `text` is neither.
    fn try_parse(&mut self, text: &'de str) -> bool {
        let (mut json, key_count) =
            (serde_json::Deserializer::from_str(text), self.context.keys.len());
        let observer = JsonObserver { state: self.state, context: self.context, depth: self.depth };
        let is_parsed = json.deserialize_any(observer).and_then(|()| json.end()).is_ok();
        self.context.keys.truncate(key_count);
        is_parsed
    }

    fn observe_container(&mut self, text: &'de str) {
        let is_speculative = std::mem::replace(&mut self.context.is_speculative, false);
        if self.depth >= MAX_DEPTH || !self.try_parse(text) {
            self.add_scalar(ScalarState::from_flags(OPAQUE_JSON));
        }
        self.context.is_speculative = is_speculative;
    }
}

impl<'de> DeserializeSeed<'de> for JsonObserver<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(mut self, json: D) -> Result<(), D::Error> {
        if self.context.is_speculative && matches!(self.state.scalar.get_classes(), ARRAY | OBJECT)
        {
            return json.deserialize_any(self);
        }
        let text = <&RawValue>::deserialize(json)?.get();
        let classify =
            |kind| ScalarState::from_field(Field { kind, bytes: text.as_bytes() }, false);
        match text.as_bytes() {
            [b'n', ..] => {}
            [b'[' | b'{', ..] => self.observe_container(text),
            [b't' | b'f', ..] => self.add_scalar(classify(Kind::Bool)),
            [b'"', content @ .., _]
                if let Some(scalar) = self.state.scalar.classify_declared_text(content) =>
            {
                self.add_scalar(scalar)
            }
            [b'"', content @ ..] => {
                // UTF-8 cannot represent an unpaired surrogate.
                let is_surrogate = |index| matches!(content[index..], [_, b'u', b'd' | b'D', ..]);
                let is_text = !memchr::memchr_iter(b'\\', content).any(is_surrogate)
                    || serde_json::from_str::<String>(text).is_ok();
                self.add_scalar(ScalarState::from_flags(if is_text { TEXT } else { OPAQUE_JSON }));
            }
            _ => self.add_scalar(classify(Kind::Number)),
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for JsonObserver<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        self.add_scalar(ScalarState::from_flags(ARRAY));
        let (state, depth) = (&mut **self.state.element.get_or_insert_default(), self.depth + 1);
        while array
            .next_element_seed(JsonObserver { state, context: self.context, depth })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<(), A::Error> {
        self.add_scalar(ScalarState::from_flags(OBJECT));
        let (first_key, change_count) = (self.context.keys.len(), self.context.change_count);
        let (mut next, mut is_in_field_order) = (0, true);
        while let Some(ObjectKey(key)) = object.next_key()? {
            let (index, previous) = (self.context.keys.len() - first_key, next);
            let (state, is_changed) = self.state.get_member(&key, index, &mut next, self.depth);
            is_in_field_order &= next > previous;
            self.context.change_count += usize::from(is_changed);
            self.context.keys.push(key);
            let observer = JsonObserver { state, context: self.context, depth: self.depth + 1 };
            object.next_value_seed(observer)?;
        }
        if !is_in_field_order {
            let keys = &mut self.context.keys[first_key..];
            keys.sort_unstable();
            if keys.array_windows().any(|[left, right]| left == right) {
                self.add_scalar(ScalarState::from_flags(OPAQUE_JSON));
            }
        }
        self.context.keys.truncate(first_key);
        if self.context.change_count > change_count {
            self.state.limit_width(self.depth);
        }
        Ok(())
    }
}
