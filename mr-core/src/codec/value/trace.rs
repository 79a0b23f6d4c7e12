//! Determines whether bincode can decode every value of a type, by running its `Deserialize`
//! implementation on sample values: each enum variant, `Some`, and one element of each collection.

use std::any::TypeId;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::de::value::{Error, U32Deserializer};
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error as _, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use crate::serde_support::type_names::RAW_JSON;

type Result<T> = std::result::Result<T, Error>;
type Name = &'static str;

/// Bounds the time for mutually recursive types.
const MAX_TRACED_TYPES: usize = 20_000;
/// Bounds the recursion through options and newtypes, which do not expose their content's type.
const MAX_OPTION_DEPTH: usize = 16;

/// Strings that the common types with a text form accept.
const SAMPLE_TEXTS: [&str; 7] = [
    "1",
    "1970-01-01",
    "00:00:00",
    "1970-01-01T00:00:00",
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:00:00+00:00[UTC]",
    "PT1S",
];
/// Each prefix whose length is a multiple of [`SAMPLE_BYTES_STEP`] is a sample.
const SAMPLE_BYTES: [u8; 256] = [0; 256];
const SAMPLE_BYTES_STEP: usize = 8;

/// The encoding that a type needs. A compound type needs the maximum of its parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Requirement {
    /// Every part was traced, and bincode supports it.
    #[default]
    Bincode,
    /// A part was not reached, because an earlier part rejected every sample.
    Unknown,
    /// A part reads names or types from its input.
    SelfDescribing,
}

pub(super) fn trace_requirement<'de, T: Deserialize<'de>>() -> Requirement {
    let mut state = TraceState::default();
    // A user's implementation may panic on a sample that no real value equals.
    if catch_unwind(AssertUnwindSafe(|| drop(state.trace_type::<T>()))).is_err() {
        state.requirement = state.requirement.max(Requirement::Unknown);
    }
    state.requirement
}

#[derive(Default)]
struct TraceState {
    requirement: Requirement,
    /// The types that are being traced, outermost first.
    stack: Vec<TypeId>,
    /// Set inside a recursive occurrence of a type, of which any one value suffices.
    is_recursive: bool,
    traced_type_count: usize,
}

/// The reason to deserialize a type again.
#[derive(Clone, Copy, PartialEq)]
enum Retry {
    Never,
    NextSample,
    NextVariant,
}

impl TraceState {
    /// Deserializes `T` once for each of its variants, and returns the first valid value.
    fn trace_type<'de, T: Deserialize<'de>>(&mut self) -> Result<T> {
        let was_recursive = self.enter_type(typeid::of::<T>())?;
        let mut value = Err(Error::custom(""));
        for attempt in 0.. {
            let mut retry = Retry::Never;
            let tracer = Tracer { state: self, attempt, retry: &mut retry, option_depth: 0 };
            value = value.or(T::deserialize(tracer));
            let has_unvisited_variant = retry == Retry::NextVariant && !self.is_recursive;
            if retry == Retry::Never || (value.is_ok() && !has_unvisited_variant) {
                break;
            }
        }
        self.stack.pop();
        self.is_recursive = was_recursive;
        value
    }

    /// Pushes `id`, and returns the previous value of `is_recursive`.
    fn enter_type(&mut self, id: TypeId) -> Result<bool> {
        self.traced_type_count += 1;
        let occurrence_count = self.stack.iter().filter(|&&it| it == id).count();
        if occurrence_count > 1 || self.traced_type_count > MAX_TRACED_TYPES {
            return Err(self.abort(Requirement::Unknown));
        }
        self.stack.push(id);
        let is_recursive = self.is_recursive || occurrence_count == 1;
        Ok(std::mem::replace(&mut self.is_recursive, is_recursive))
    }

    /// Records `requirement`. A recursive occurrence adds nothing to the outer one's.
    fn abort(&mut self, requirement: Requirement) -> Error {
        if !self.is_recursive {
            self.requirement = self.requirement.max(requirement);
        }
        Error::custom("")
    }

    fn trace_fields<'de, V: Visitor<'de>>(&mut self, len: usize, visitor: V) -> Result<V::Value> {
        let mut fields = ElementAccess { state: self, remaining_count: len };
        visitor.visit_seq(&mut fields).map_err(|error| match fields.remaining_count {
            0 => error,
            _ => fields.state.abort(Requirement::Unknown),
        })
    }

    fn trace_collection<T>(
        &mut self,
        visit: impl FnOnce(&mut ElementAccess) -> Result<T>,
    ) -> Result<T> {
        let remaining_count = usize::from(!self.is_recursive);
        let result = visit(&mut ElementAccess { state: self, remaining_count });
        result.map_err(|_| self.abort(Requirement::Unknown))
    }
}

struct Tracer<'s> {
    state: &'s mut TraceState,
    /// The index of the variant or the sample to use.
    attempt: usize,
    retry: &'s mut Retry,
    option_depth: usize,
}

impl Tracer<'_> {
    /// Selects one of `count` alternatives, and returns its index.
    fn select_alternative(&mut self, count: usize, retry: Retry) -> usize {
        *self.retry = if self.attempt + 1 < count { retry } else { Retry::Never };
        self.attempt.min(count.saturating_sub(1))
    }
}

macro_rules! methods {
    (|$this:ident, $visitor:ident| $($method:ident($($name:tt: $type:ty),*) = $body:expr;)*) => {$(
        #[allow(unused_mut, unused_variables, reason = "most methods use only some arguments")]
        fn $method<V: Visitor<'de>>(mut $this, $($name: $type,)* $visitor: V) -> Result<V::Value> {
            $body
        }
    )*};
}

impl<'de> Deserializer<'de> for Tracer<'_> {
    type Error = Error;

    methods! { |self, visitor|
        deserialize_any() = Err(self.state.abort(Requirement::SelfDescribing));
        deserialize_identifier() = self.deserialize_any(visitor);
        deserialize_ignored_any() = self.deserialize_any(visitor);
        deserialize_bool() = visitor.visit_bool(true);
        deserialize_char() = visitor.visit_char('1');
        deserialize_f32() = visitor.visit_f32(1.0);
        deserialize_f64() = visitor.visit_f64(1.0);
        deserialize_i8() = visitor.visit_i8(1);
        deserialize_i16() = visitor.visit_i16(1);
        deserialize_i32() = visitor.visit_i32(1);
        deserialize_i64() = visitor.visit_i64(1);
        deserialize_i128() = visitor.visit_i128(1);
        deserialize_u8() = visitor.visit_u8(1);
        deserialize_u16() = visitor.visit_u16(1);
        deserialize_u32() = visitor.visit_u32(1);
        deserialize_u64() = visitor.visit_u64(1);
        deserialize_u128() = visitor.visit_u128(1);
        deserialize_str() = {
            let index = self.select_alternative(SAMPLE_TEXTS.len(), Retry::NextSample);
            visitor.visit_borrowed_str(SAMPLE_TEXTS[index])
        };
        deserialize_string() = self.deserialize_str(visitor);
        deserialize_bytes() = {
            let count = SAMPLE_BYTES.len() / SAMPLE_BYTES_STEP + 1;
            let len = self.select_alternative(count, Retry::NextSample) * SAMPLE_BYTES_STEP;
            visitor.visit_borrowed_bytes(&SAMPLE_BYTES[..len])
        };
        deserialize_byte_buf() = self.deserialize_bytes(visitor);
        deserialize_option() = match self.state.is_recursive {
            true => visitor.visit_none(),
            false if self.option_depth < MAX_OPTION_DEPTH => {
                visitor.visit_some(Self { option_depth: self.option_depth + 1, ..self })
            }
            false => Err(self.state.abort(Requirement::Unknown)),
        };
        deserialize_unit() = visitor.visit_unit();
        deserialize_unit_struct(_: Name) = visitor.visit_unit();
        deserialize_newtype_struct(name: Name) = match name {
            RAW_JSON => self.deserialize_any(visitor),
            _ => visitor.visit_newtype_struct(self),
        };
        deserialize_seq() = self.state.trace_collection(|elements| visitor.visit_seq(elements));
        deserialize_map() = self.state.trace_collection(|entries| visitor.visit_map(entries));
        deserialize_tuple(len: usize) = self.state.trace_fields(len, visitor);
        deserialize_tuple_struct(_: Name, len: usize) = self.state.trace_fields(len, visitor);
        deserialize_struct(_: Name, names: &'static [Name]) =
            self.state.trace_fields(names.len(), visitor);
        deserialize_enum(_: Name, variants: &'static [Name]) = {
            let index = self.select_alternative(variants.len(), Retry::NextVariant) as u32;
            visitor.visit_enum(VariantTracer { state: self.state, index })
        };
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The elements of a sequence or the entries of a map. A seed can be used only once, so the type
/// that it deserializes cannot be traced.
struct ElementAccess<'s> {
    state: &'s mut TraceState,
    remaining_count: usize,
}

impl<'de> SeqAccess<'de> for ElementAccess<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, _: T) -> Result<Option<T::Value>> {
        Err(self.state.abort(Requirement::Unknown))
    }

    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>> {
        let Some(remaining_count) = self.remaining_count.checked_sub(1) else { return Ok(None) };
        self.remaining_count = remaining_count;
        self.state.trace_type().map(Some)
    }
}

impl<'de> MapAccess<'de> for ElementAccess<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, _: V) -> Result<V::Value> {
        Err(self.state.abort(Requirement::Unknown))
    }

    fn next_key<K: Deserialize<'de>>(&mut self) -> Result<Option<K>> {
        self.next_element()
    }

    fn next_value<V: Deserialize<'de>>(&mut self) -> Result<V> {
        self.state.trace_type()
    }

    fn next_entry<K: Deserialize<'de>, V: Deserialize<'de>>(&mut self) -> Result<Option<(K, V)>> {
        self.next_key()?.map(|key| Ok((key, self.next_value()?))).transpose()
    }
}

struct VariantTracer<'s> {
    state: &'s mut TraceState,
    index: u32,
}

impl<'de> EnumAccess<'de> for VariantTracer<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self)> {
        Ok((seed.deserialize(U32Deserializer::<Error>::new(self.index))?, self))
    }
}

impl<'de> VariantAccess<'de> for VariantTracer<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, _: T) -> Result<T::Value> {
        Err(self.state.abort(Requirement::Unknown))
    }

    fn newtype_variant<T: Deserialize<'de>>(self) -> Result<T> {
        self.state.trace_type()
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.state.trace_fields(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, names: &[Name], visitor: V) -> Result<V::Value> {
        self.state.trace_fields(names.len(), visitor)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::num::NonZeroU8;

    use serde::Deserialize;

    use super::*;

    #[derive(Deserialize)]
    #[expect(dead_code)]
    enum Tree<T> {
        Branch(Box<Self>, Vec<Self>),
        Empty,
        Leaf { label: String, value: Option<T> },
    }

    #[test]
    fn plain_types_need_only_bincode() {
        type Dates = (chrono::NaiveDate, chrono::DateTime<chrono::Utc>, jiff::ZonedDateTime);
        for requirement in [
            trace_requirement::<(&str, Option<&[u8]>, NonZeroU8, [f32; 3])>(),
            trace_requirement::<(Dates, crate::Decimal, std::time::Duration, ())>(),
            trace_requirement::<(HashMap<u8, Tree<i64>>, u8)>(),
        ] {
            assert_eq!(requirement, Requirement::Bincode);
        }
    }

    #[test]
    fn a_self_describing_part_is_found_at_any_depth() {
        let requirement = trace_requirement::<Vec<HashMap<u8, Tree<serde_json::Value>>>>();
        assert_eq!(requirement, Requirement::SelfDescribing);
    }
}
