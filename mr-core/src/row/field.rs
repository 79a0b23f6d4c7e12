//! One value of a row.

/// The type of the value that a field's text represents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// No value. The text is empty.
    Null,
    /// A string, or any field of a format without types. It need not be UTF-8.
    Text,
    /// A number in JSON syntax, or `NaN`, `inf` or `-inf`.
    Number,
    /// `true` or `false`.
    Bool,
    /// A JSON array or object.
    Json,
}

/// One value of a row, as unquoted text. Every format converts to and from this representation
/// without loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    /// The type of the value.
    pub kind: Kind,
    /// The value as text.
    pub bytes: &'a [u8],
}

impl<'a> Field<'a> {
    /// The NULL field.
    pub const NULL: Self = Self { kind: Kind::Null, bytes: &[] };

    /// Creates a field of [`Kind::Text`].
    #[inline]
    pub fn text(bytes: &'a [u8]) -> Self {
        Self { kind: Kind::Text, bytes }
    }

    /// Returns the text, or `None` for NULL.
    #[inline]
    pub fn get(self) -> Option<&'a [u8]> {
        (self.kind != Kind::Null).then_some(self.bytes)
    }
}
