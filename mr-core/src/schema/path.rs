//! Resolves a dotted name, such as `user.geo.country`, to a value inside a nested column.

use super::resolver::ColumnResolver;
use super::{Column, Type};
use crate::Result;

/// The location of a value inside a nested column.
///
/// ```
/// # use mr_core::{Column, ColumnPath, Type};
/// let columns = [Column::new("user", Type::structure(vec![Column::new("age", Type::Int(32))]))];
/// let path = ColumnPath::resolve(&columns, "User.age")?.unwrap();
/// assert_eq!((path.root, path.data_type()), (0, Type::Int(32)));
/// assert_eq!(ColumnPath::resolve(&columns, "user.name")?, None);
/// # Ok::<(), mr_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnPath {
    /// The index of the top-level column.
    pub root: usize,
    /// The steps through struct and map types, outermost first.
    pub steps: Vec<PathStep>,
    /// The column or field that `steps` lead to.
    pub target: Column,
    /// The rest of the dotted name, if `target` is JSON text. Each record resolves it on its own.
    pub json_path: Option<String>,
}

/// One step of a [`ColumnPath`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathStep {
    /// A field of a struct.
    Field {
        /// The index among the struct's fields.
        index: usize,
        /// The name of the field, exactly as in the struct.
        name: String,
    },
    /// The value of the map entry whose key has exactly this text. It is NULL without such an entry.
    Key(String),
}

impl PathStep {
    /// Returns the field's name or the entry's key.
    pub fn name(&self) -> &str {
        match self {
            Self::Field { name, .. } | Self::Key(name) => name,
        }
    }
}

impl ColumnPath {
    /// Resolves `name` to a value inside one of `columns`. Call it if no column has that name.
    ///
    /// Columns and fields match as in a [`ColumnResolver`]. Their names may contain dots, and the
    /// longest one that leads to a value wins. A column of [`Type::Any`] is taken for JSON text.
    /// Fails if a part of `name` matches several columns or fields.
    pub fn resolve(columns: &[Column], name: &str) -> Result<Option<Self>> {
        Self::resolve_with(&ColumnResolver::from_columns(columns), columns, name)
    }

    /// [`resolve`](Self::resolve) with an existing index of `columns`.
    pub(crate) fn resolve_with(
        resolver: &ColumnResolver,
        columns: &[Column],
        name: &str,
    ) -> Result<Option<Self>> {
        for (dot_index, _) in name.rmatch_indices('.') {
            if let Some(root) = resolver.find_unique(&name[..dot_index])?
                && let Some(path) = Self::descend(&columns[root], &name[dot_index + 1..])?
            {
                return Ok(Some(Self { root, ..path }));
            }
        }
        Ok(None)
    }

    /// Returns the type of the value.
    pub fn data_type(&self) -> Type {
        if self.json_path.is_some() { Type::Any } else { self.target.data_type }
    }

    /// Returns the value's description as a top-level column named `name`.
    pub fn to_column(&self, name: &str) -> Column {
        Column::new(name, self.data_type())
    }

    fn create_leaf(target: Column) -> Self {
        Self { root: 0, steps: Vec::new(), target, json_path: None }
    }

    fn prepend_step(mut self, step: PathStep) -> Self {
        self.steps.insert(0, step);
        self
    }

    /// Resolves `name` within `parent`. The caller sets `root`.
    fn descend(parent: &Column, name: &str) -> Result<Option<Self>> {
        Ok(match parent.data_type {
            Type::Json | Type::Any => {
                Some(Self { json_path: Some(name.to_owned()), ..Self::create_leaf(parent.clone()) })
            }
            Type::Struct(fields) => {
                let resolver = ColumnResolver::from_columns(fields);
                let path = match resolver.find_unique(name)? {
                    Some(root) => Some(Self { root, ..Self::create_leaf(fields[root].clone()) }),
                    None => Self::resolve_with(&resolver, fields, name)?,
                };
                path.map(|path| {
                    let index = path.root;
                    path.prepend_step(PathStep::Field { index, name: fields[index].name.clone() })
                })
            }
            Type::Map { value, .. } => {
                // The schema has no keys, so the shortest key that leads to a value wins.
                let entry = Column::new("value", *value);
                for (dot_index, _) in name.match_indices('.') {
                    if let Some(path) = Self::descend(&entry, &name[dot_index + 1..])? {
                        return Ok(Some(
                            path.prepend_step(PathStep::Key(name[..dot_index].into())),
                        ));
                    }
                }
                Some(Self::create_leaf(entry).prepend_step(PathStep::Key(name.into())))
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_resolve_through_structs_maps_and_json() {
        let geo = Type::structure(vec![Column::new("Country", Type::Text)]);
        let user = vec![
            Column::new("geo", geo),
            Column::new("a.b", Type::Date),
            Column::new("extra", Type::Json),
        ];
        let columns = [
            Column::new("id", Type::Int(64)),
            Column::new("user", Type::structure(user)),
            Column::new("labels", Type::map(Type::Text, Type::Bool)),
            Column::new("user.geo", Type::map(Type::Text, Type::Int(8))),
            Column::new("sites", Type::map(Type::Text, geo)),
        ];
        let describe = |name| {
            let path = ColumnPath::resolve(&columns, name).unwrap()?;
            let steps: Vec<_> = path.steps.iter().map(PathStep::name).collect();
            Some((path.root, steps.join("/"), path.data_type(), path.json_path))
        };
        assert_eq!(describe("USER.A.B"), Some((1, "a.b".into(), Type::Date, None)));
        assert_eq!(describe("user.geo.x"), Some((3, "x".into(), Type::Int(8), None)));
        assert_eq!(describe("labels.k8s.io"), Some((2, "k8s.io".into(), Type::Bool, None)));
        assert_eq!(
            describe("sites.a.b.country"),
            Some((4, "a.b/Country".into(), Type::Text, None))
        );
        let json_path = Some("x.y".into());
        assert_eq!(describe("user.extra.x.y"), Some((1, "extra".into(), Type::Any, json_path)));
        for name in ["id.x", "user.name", "user.", "other.geo", "user"] {
            assert_eq!(describe(name), None, "{name}");
        }
    }
}
