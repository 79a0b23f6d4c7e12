//! Serde helpers that depend on no other module of this crate.

pub mod any_path;
pub(crate) mod cast;
pub(crate) mod type_names;

/// Defines methods of a `Serializer`, each as one expression. `Result` is the caller's alias.
macro_rules! serializer_methods {
    (|$this:ident| $($method:ident($($name:tt: $type:ty),*) -> $ok:ty = $body:expr;)*) => {$(
        fn $method($this, $($name: $type),*) -> Result<$ok> {
            $body
        }
    )*};
}

pub(crate) use serializer_methods;
