//! A serializer that writes nothing, and adds the type of a value to a [`TypeNode`].

use std::any::type_name;
use std::fmt::Display;

use serde::ser::{self, Error as _, Impossible, Serialize, Serializer};

use super::type_name::{COMPOUND_DURATIONS, parse_type_name};
use super::{Shape, TypeNode};
use crate::Type;
use crate::serde_support::serializer_methods;

/// An error only ends the traversal of one value.
type Error = std::fmt::Error;
type Result<T = ()> = std::result::Result<T, Error>;
type Name = &'static str;

/// A value that is nested deeper, or a struct with more members, is stored as JSON.
const MAX_DEPTH: u8 = 10;
const MAX_MEMBERS: usize = 4096;

/// The position of a value in its row, which determines whether it is flattened into columns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Position {
    Row,
    InTuple,
    /// In a column, at this depth.
    Field(u8),
}

pub(super) struct TypeObserver<'a> {
    node: &'a mut TypeNode,
    is_changed: &'a mut bool,
    position: Position,
    /// In a compound value, the index of the next member.
    next_index: usize,
}

impl<'a> TypeObserver<'a> {
    #[inline]
    pub fn new(node: &'a mut TypeNode, is_changed: &'a mut bool, position: Position) -> Self {
        Self { node, is_changed, position, next_index: 0 }
    }

    #[inline]
    pub fn observe<T: Serialize + ?Sized>(mut self, value: &T) -> Result {
        if self.add_rust_type(type_name::<T>()) { Ok(()) } else { value.serialize(self) }
    }

    /// Returns whether the Rust type `name` determines the column type.
    #[inline]
    fn add_rust_type(&mut self, name: Name) -> bool {
        match self.node.rust_types.iter().find(|it| std::ptr::eq(it.0, name)) {
            Some(&(_, is_static)) => is_static,
            None => self.add_new_rust_type(name),
        }
    }

    #[cold]
    fn add_new_rust_type(&mut self, name: Name) -> bool {
        let is_flattened = |data_type: &Type| match self.position {
            Position::Field(_) => false,
            _ if COMPOUND_DURATIONS.contains(&name.trim_start_matches('&')) => true,
            Position::InTuple => false,
            Position::Row => data_type.is_nested() || *data_type == Type::Any,
        };
        let known = parse_type_name(name).filter(|it| !is_flattened(it));
        known.inspect(|&data_type| self.add_type(data_type));
        self.node.rust_types.push((name, known.is_some()));
        known.is_some()
    }

    fn add_type(&mut self, data_type: Type) {
        let is_scalar = |it: Type| !(it.is_nested() || matches!(it, Type::Json | Type::Any));
        self.node.shape = match self.node.shape {
            Shape::Known(known) if known == data_type => return,
            Shape::MixedScalars if is_scalar(data_type) => return,
            Shape::Mixed => return,
            Shape::Unseen => Shape::Known(data_type),
            Shape::Known(known) if is_scalar(known) && is_scalar(data_type) => {
                match known.widen(data_type) {
                    widened if widened == known => return,
                    Type::Any => Shape::MixedScalars,
                    widened => Shape::Known(widened),
                }
            }
            _ => Shape::Mixed,
        };
        *self.is_changed = true;
    }

    fn add_scalar(mut self, data_type: Type) -> Result {
        self.add_type(data_type);
        Ok(())
    }

    fn mark_mixed(&mut self) -> Error {
        *self.is_changed |= !matches!(self.node.shape, Shape::Mixed);
        self.node.shape = Shape::Mixed;
        Error::custom("")
    }

    /// Enters a compound value. `is_same_shape` tests the node's shape, which `create` replaces if
    /// it is unseen.
    fn open_compound(
        mut self,
        is_flattened: bool,
        is_same_shape: fn(&Shape) -> bool,
        create: fn() -> Shape,
    ) -> Result<Self> {
        if matches!(self.node.shape, Shape::Unseen) {
            (self.node.shape, self.node.is_flattened) = (create(), is_flattened);
            *self.is_changed = true;
        }
        self.position = match self.position {
            _ if !is_same_shape(&self.node.shape) => return Err(self.mark_mixed()),
            Position::Field(MAX_DEPTH) => return Err(self.mark_mixed()),
            Position::Field(depth) => Position::Field(depth + 1),
            _ if is_flattened && matches!(self.node.shape, Shape::Tuple(_)) => Position::InTuple,
            _ => Position::Field(0),
        };
        Ok(self)
    }

    fn is_above_fields(&self) -> bool {
        !matches!(self.position, Position::Field(_))
    }

    /// Observes the element or the member at `index`.
    fn observe_child<T: Serialize + ?Sized>(&mut self, index: usize, value: &T) -> Result {
        let child = self.get_child(index)?;
        _ = child.observe(value);
        Ok(())
    }

    fn get_child(&mut self, index: usize) -> Result<TypeObserver<'_>> {
        let child = match &mut self.node.shape {
            Shape::List(element) => &mut **element,
            Shape::Map(entry) => &mut entry[index],
            Shape::Struct(members) => &mut members[index].1,
            Shape::Tuple(members) => {
                if members.len() <= index {
                    members.push(TypeNode::default());
                    *self.is_changed = true;
                }
                &mut members[index]
            }
            _ => return Err(Error::custom("")),
        };
        Ok(TypeObserver::new(child, self.is_changed, self.position))
    }

    /// Returns the index of the struct's member `name`, which is added if it is new.
    fn find_member(&mut self, name: &str) -> Result<usize> {
        let Shape::Struct(members) = &mut self.node.shape else { return Err(Error::custom("")) };
        let (len, start) = (members.len(), self.next_index);
        let index = match (start..len).chain(0..start).find(|&index| members[index].0 == name) {
            Some(index) => index,
            None if len == MAX_MEMBERS => return Err(self.mark_mixed()),
            None => {
                members.push((name.to_owned(), TypeNode::default()));
                *self.is_changed = true;
                len
            }
        };
        self.next_index = index + 1;
        Ok(index)
    }

    /// An enum's variants are not known until they are seen, so its type is inferred from its values.
    fn add_variant<T>(self) -> Result<T> {
        self.add_scalar(Type::Any).and(Err(Error::custom("")))
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty) = $data_type:expr;)*) => {
        serializer_methods! { |self| $($method(_: $type) -> () = self.add_scalar($data_type);)* }
    };
}

type Unsupported = Impossible<(), Error>;

impl Serializer for TypeObserver<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeTupleVariant = Unsupported;
    type SerializeStructVariant = Unsupported;

    scalars! {
        serialize_bool(bool) = Type::Bool;
        serialize_char(char) = Type::Text;
        serialize_str(&str) = Type::Text;
        serialize_bytes(&[u8]) = Type::Bytes;
        serialize_f32(f32) = Type::Float(32);
        serialize_f64(f64) = Type::Float(64);
        serialize_i8(i8) = Type::Int(8);
        serialize_i16(i16) = Type::Int(16);
        serialize_i32(i32) = Type::Int(32);
        serialize_i64(i64) = Type::Int(64);
        serialize_i128(i128) = Type::Int(128);
        serialize_u8(u8) = Type::UInt(8);
        serialize_u16(u16) = Type::UInt(16);
        serialize_u32(u32) = Type::UInt(32);
        serialize_u64(u64) = Type::UInt(64);
        serialize_u128(u128) = Type::UInt(128);
    }

    serializer_methods! { |self|
        serialize_none() -> () = Ok(());
        serialize_unit() -> () = match self.is_above_fields() {
            true => self.serialize_tuple(0).map(drop),
            false => Ok(()),
        };
        serialize_unit_struct(_: Name) -> () = self.serialize_unit();
        serialize_unit_variant(_: Name, _: u32, _: Name) -> () = self.add_variant();
        serialize_tuple_variant(_: Name, _: u32, _: Name, _: usize) -> Unsupported =
            self.add_variant();
        serialize_struct_variant(_: Name, _: u32, _: Name, _: usize) -> Unsupported =
            self.add_variant();
        serialize_seq(_: Option<usize>) -> Self = {
            let is_flattened = self.position == Position::Row;
            let create = || Shape::List(Box::default());
            self.open_compound(is_flattened, |it| matches!(it, Shape::List(_)), create)
        };
        serialize_tuple(_: usize) -> Self = {
            let (is_flattened, create) = (self.is_above_fields(), || Shape::Tuple(Vec::new()));
            self.open_compound(is_flattened, |it| matches!(it, Shape::Tuple(_)), create)
        };
        serialize_tuple_struct(_: Name, len: usize) -> Self = self.serialize_tuple(len);
        serialize_struct(name: Name, _: usize) -> Self = {
            // serde_json's raw values and long numbers serialize as structs.
            if name.starts_with("$serde_json") {
                return self.add_variant();
            }
            let (is_flattened, create) = (self.is_above_fields(), || Shape::Struct(Vec::new()));
            self.open_compound(is_flattened, |it| matches!(it, Shape::Struct(_)), create)
        };
        serialize_map(len: Option<usize>) -> Self = {
            // A struct with `#[serde(flatten)]` serializes as a map of unknown length.
            if len.is_none() {
                return self.serialize_struct("", 0);
            }
            let is_flattened = self.position == Position::Row;
            let create = || Shape::Map(Box::default());
            self.open_compound(is_flattened, |it| matches!(it, Shape::Map(_)), create)
        };
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        let position = if self.is_above_fields() { Position::Field(0) } else { self.position };
        Self { position, ..self }.observe(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result {
        self.observe(value)
    }

    fn serialize_newtype_variant<T: ?Sized>(self, _: Name, _: u32, _: Name, _: &T) -> Result {
        self.add_variant()
    }

    fn collect_str<T: Display + ?Sized>(self, _: &T) -> Result {
        self.add_scalar(Type::Text)
    }
}

macro_rules! sequences {
    ($($trait:ident::$method:ident),*) => {$(
        impl ser::$trait for TypeObserver<'_> {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
                self.next_index += 1;
                self.observe_child(self.next_index - 1, value)
            }

            fn end(self) -> Result {
                Ok(())
            }
        }
    )*};
}

sequences! {
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field
}

impl ser::SerializeMap for TypeObserver<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        if matches!(self.node.shape, Shape::Map(_)) {
            self.next_index = 2;
            return self.observe_child(0, key);
        }
        match serde_json::to_value(key) {
            Ok(serde_json::Value::String(name)) => self.find_member(&name).map(drop),
            _ => Err(self.mark_mixed()),
        }
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.observe_child(self.next_index.checked_sub(1).ok_or(Error::custom(""))?, value)
    }

    fn end(self) -> Result {
        Ok(())
    }
}

impl ser::SerializeStruct for TypeObserver<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result {
        let index = self.find_member(name)?;
        self.observe_child(index, value)
    }

    fn skip_field(&mut self, name: Name) -> Result {
        self.find_member(name).map(drop)
    }

    fn end(self) -> Result {
        Ok(())
    }
}
