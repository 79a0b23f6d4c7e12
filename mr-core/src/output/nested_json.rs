//! Serializes nested values as JSON, and rejects values that JSON cannot represent.

use std::cell::RefCell;
use std::io;

use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::ser::Formatter;

use crate::error::SerdeError;

pub const AMBIGUOUS_SOME: &str = "Some(None) and Some(()) would read back as None";

/// Writes `value` to the empty vector `json`. If `quotes_non_finite`, NaN and the infinities are
/// strings, for a column of floats to parse. Otherwise they are an error.
pub fn to_json<T: Serialize + ?Sized>(
    value: &T,
    quotes_non_finite: bool,
    json: &mut Vec<u8>,
) -> crate::Result {
    let write = |json: &mut Vec<u8>, null_texts: &[&'static str]| {
        let formatter = NullFormatter(null_texts.iter());
        value.serialize(&mut serde_json::Serializer::with_formatter(json, formatter))
    };
    write(json, &[])?;
    // serde_json writes `null` for values that it cannot represent.
    if memchr::memmem::find(json, b"null").is_some() {
        let null_texts = RefCell::default();
        let validator = JsonValidator(quotes_non_finite.then_some(&null_texts));
        value.serialize(validator).map_err(|error| error.0)?;
        if null_texts.borrow().iter().any(|&text| text != NULL) {
            json.clear();
            write(json, &null_texts.borrow())?;
        }
    }
    Ok(())
}

const NULL: &str = "null";

/// Writes compact JSON, with these texts in place of its first `null`s.
struct NullFormatter<'a>(std::slice::Iter<'a, &'static str>);

impl Formatter for NullFormatter<'_> {
    fn write_null<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(self.0.next().unwrap_or(&NULL).as_bytes())
    }
}

/// A serializer that fails on unrepresentable values, and returns whether a value is `null`. If it
/// has a list, it accepts all floats, and appends the text for each `null` that serde_json writes.
#[derive(Clone, Copy)]
struct JsonValidator<'a>(Option<&'a RefCell<Vec<&'static str>>>);

impl JsonValidator<'_> {
    fn add_null(self, text: &'static str) -> Result {
        self.0.inspect(|null_texts| null_texts.borrow_mut().push(text));
        Ok(text == NULL)
    }
}

type Result<T = bool> = std::result::Result<T, SerdeError>;

macro_rules! methods {
    (|$this:ident| $($method:ident($($argument:ty),*) -> $output:ty = $value:expr;)*) => {$(
        fn $method($this $(, _: $argument)*) -> Result<$output> {
            Ok($value)
        }
    )*};
}

impl Serializer for JsonValidator<'_> {
    type Ok = bool;
    type Error = SerdeError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    methods! { |self|
        serialize_bool(bool) -> bool = false;
        serialize_i8(i8) -> bool = false;
        serialize_i16(i16) -> bool = false;
        serialize_i32(i32) -> bool = false;
        serialize_i64(i64) -> bool = false;
        serialize_i128(i128) -> bool = false;
        serialize_u8(u8) -> bool = false;
        serialize_u16(u16) -> bool = false;
        serialize_u32(u32) -> bool = false;
        serialize_u64(u64) -> bool = false;
        serialize_u128(u128) -> bool = false;
        serialize_char(char) -> bool = false;
        serialize_str(&str) -> bool = false;
        serialize_bytes(&[u8]) -> bool = false;
        serialize_unit_variant(&str, u32, &str) -> bool = false;
        serialize_none() -> bool = self.add_null(NULL)?;
        serialize_unit() -> bool = self.add_null(NULL)?;
        serialize_unit_struct(&str) -> bool = self.add_null(NULL)?;
        serialize_seq(Option<usize>) -> Self = self;
        serialize_tuple(usize) -> Self = self;
        serialize_tuple_struct(&str, usize) -> Self = self;
        serialize_tuple_variant(&str, u32, &str, usize) -> Self = self;
        serialize_map(Option<usize>) -> Self = self;
        serialize_struct(&str, usize) -> Self = self;
        serialize_struct_variant(&str, u32, &str, usize) -> Self = self;
    }

    fn serialize_f32(self, value: f32) -> Result {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result {
        match value {
            _ if value.is_finite() => Ok(false),
            _ if self.0.is_none() => Err(SerdeError::custom(format_args!(
                "a nested value is JSON, which cannot hold {value}"
            ))),
            f64::INFINITY => self.add_null("\"inf\""),
            f64::NEG_INFINITY => self.add_null("\"-inf\""),
            _ => self.add_null("\"NaN\""),
        }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        if value.serialize(self)? { Err(SerdeError::custom(AMBIGUOUS_SOME)) } else { Ok(false) }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: &str, _: u32, _: &str, value: &T) -> Result
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self).map(|_| false)
    }
}

macro_rules! compounds {
    ($($trait:ident: $($method:ident($($name:ty)?)),+;)*) => {$(
        impl ser::$trait for JsonValidator<'_> {
            type Ok = bool;
            type Error = SerdeError;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? element: &T) -> Result<()> {
                element.serialize(*self).map(drop)
            })+

            fn end(self) -> Result {
                Ok(false)
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(&str);
    SerializeStructVariant: serialize_field(&str);
}
