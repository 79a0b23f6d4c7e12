//! The names and types of a table's columns.

mod data_type;
pub(crate) mod names;
pub(crate) mod path;
pub(crate) mod resolver;
mod sql;
pub(crate) mod union;
mod widening;

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

pub use self::data_type::Type;
pub use self::sql::Schema;

/// One column of a table.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Column {
    /// The column name, exactly as in its file.
    pub name: String,
    /// The type that a typed format stores.
    pub data_type: Type,
    /// The Arrow field of a Parquet column as JSON, if it says more than `data_type` does, such as
    /// the name of a time zone or a fixed size. A Parquet output restores it.
    #[doc(hidden)]
    #[serde(default)]
    pub arrow_field: Option<String>,
    /// Whether the values come from a format without types, such as CSV, where the text `42` may
    /// be a number. An output infers a type from such text. Comparisons ignore this flag.
    #[doc(hidden)]
    #[serde(default)]
    pub has_untyped_text: bool,
}

impl Column {
    /// Creates a column of type `data_type`.
    pub fn new(name: impl Into<String>, data_type: Type) -> Self {
        Self { name: name.into(), data_type, arrow_field: None, has_untyped_text: false }
    }

    /// Creates a column of a format without types.
    #[doc(hidden)]
    pub fn new_untyped(name: impl Into<String>) -> Self {
        Self { has_untyped_text: true, ..Self::new(name, Type::Any) }
    }

    /// Converts `name` to lower case and trims white space. If no column has exactly a requested
    /// name, a [`ColumnResolver`](crate::ColumnResolver) compares these folded names.
    pub fn fold(name: &str) -> String {
        resolver::fold_name(name)
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.data_type, &self.arrow_field)
            == (&other.name, other.data_type, &other.arrow_field)
    }
}

impl Hash for Column {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, self.data_type).hash(state);
    }
}

impl From<&str> for Column {
    fn from(name: &str) -> Self {
        Self::new(name, Type::Any)
    }
}
