//! The column types of rows that are serde values.
//!
//! serde describes values and not types, so the types are collected in a tree as rows are written.
//! A part whose Rust type is known by name is not traversed, and neither is a row of such parts.

mod observer;
mod type_name;

use serde::Serialize;

use self::observer::{Position, TypeObserver};
use crate::{Column, Type};

/// The types of the rows that were observed.
#[derive(Default)]
pub(super) struct FieldTypes {
    root: TypeNode,
}

/// A field of a row: its name, unless it is an element of a tuple, and its type.
pub(super) type FieldType<'a> = (Option<&'a str>, Type);

impl FieldTypes {
    /// Adds `row`, and returns whether that changes a type.
    #[inline]
    pub fn observe_row<T: Serialize + ?Sized>(&mut self, row: &T) -> bool {
        let mut is_changed = false;
        let observer = TypeObserver::new(&mut self.root, &mut is_changed, Position::Row);
        // An error is reported when the row is written.
        _ = observer.observe(row);
        if is_changed && self.root.is_static() {
            self.root.rust_types.iter_mut().for_each(|(_, is_static)| *is_static = true);
        }
        is_changed
    }

    /// Returns the fields from left to right. There are none if the rows are maps or lists.
    pub fn list_fields(&self) -> Vec<FieldType<'_>> {
        let mut fields = Vec::new();
        self.root.append_fields(None, &mut fields);
        fields
    }
}

/// The values at one position in the rows.
#[derive(Default)]
struct TypeNode {
    /// The names of the Rust types seen here, each with whether it determines the column type.
    rust_types: Vec<(&'static str, bool)>,
    shape: Shape,
    /// Whether the members are columns of their own.
    is_flattened: bool,
}

#[derive(Default)]
enum Shape {
    /// Only NULLs were seen.
    #[default]
    Unseen,
    /// A scalar, or any type that is known by name.
    Known(Type),
    List(Box<TypeNode>),
    Map(Box<[TypeNode; 2]>),
    Struct(Vec<(String, TypeNode)>),
    Tuple(Vec<TypeNode>),
    /// Scalars without a common type, as of an untagged enum.
    MixedScalars,
    /// Values that only JSON can hold.
    Mixed,
}

impl TypeNode {
    /// Whether every value of the Rust types that were seen has the node's column types.
    fn is_static(&self) -> bool {
        match &self.shape {
            Shape::Known(_) => self.rust_types.iter().all(|&(_, is_static)| is_static),
            Shape::Struct(members) if self.is_flattened => {
                members.iter().all(|it| it.1.is_static())
            }
            Shape::Tuple(members) if self.is_flattened => members.iter().all(Self::is_static),
            _ => false,
        }
    }

    fn append_fields<'a>(&'a self, name: Option<&'a str>, fields: &mut Vec<FieldType<'a>>) {
        match &self.shape {
            Shape::Struct(members) if self.is_flattened => {
                members.iter().for_each(|(name, it)| it.append_fields(Some(name), fields));
            }
            Shape::Tuple(members) if self.is_flattened => {
                members.iter().for_each(|it| it.append_fields(None, fields));
            }
            _ if self.is_flattened => {}
            // Bytes are usually unvalidated text, so their type is inferred from the values.
            Shape::Known(Type::Bytes) => fields.push((name, Type::Any)),
            Shape::MixedScalars => fields.push((name, Type::Text)),
            _ => fields.push((name, self.to_type().unwrap_or(Type::Json))),
        }
    }

    /// Returns `None` if a part of the values has no single type.
    fn to_type(&self) -> Option<Type> {
        Some(match &self.shape {
            Shape::Unseen => Type::Any,
            Shape::Known(data_type) => *data_type,
            Shape::List(element) => Type::list(element.to_type()?),
            Shape::Map(entry) => Type::map(entry[0].to_type()?, entry[1].to_type()?),
            Shape::Struct(members) if !members.is_empty() => {
                let to_column =
                    |(name, it): &(String, Self)| Some(Column::new(name, it.to_type()?));
                Type::structure(members.iter().map(to_column).collect::<Option<_>>()?)
            }
            Shape::Tuple(members) => {
                let element = members.first()?.to_type()?;
                let is_uniform = members.iter().all(|it| it.to_type() == Some(element));
                is_uniform.then(|| Type::list(element))?
            }
            Shape::Struct(_) | Shape::MixedScalars | Shape::Mixed => return None,
        })
    }
}
