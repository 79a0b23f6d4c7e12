//! The argument of [`Run::input`](crate::Run::input): one path or several.

use std::path::{Path, PathBuf};

/// One path (`&str`, `String`, `&Path`, `PathBuf`, ...), or a collection, `Option` or iterator of
/// paths. The compiler infers `Kind`.
///
/// A plain `IntoIterator` bound would not do: `&Path` implements it, and yields its components.
///
/// ```
/// use std::path::PathBuf;
/// use mr_runner::IntoPaths;
///
/// let path = PathBuf::from("./events");
/// assert_eq!((&path).into_paths(), [path]);
/// assert_eq!(["a", "b"].into_paths().len(), 2);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a path, a collection of paths or an iterator over paths",
    note = "call `.into_iter()` on a value of a generic `IntoIterator` type"
)]
pub trait IntoPaths<Kind> {
    /// The paths, in order.
    fn into_paths(self) -> Vec<PathBuf>;
}

/// Type parameters that keep the implementations of [`IntoPaths`] from overlapping.
mod kind {
    pub enum Single {}
    pub enum Iterator {}
    pub enum Collection {}
    pub enum Borrowed {}
    pub enum BuiltIn {}
}

impl<P: AsRef<Path>> IntoPaths<kind::Single> for P {
    fn into_paths(self) -> Vec<PathBuf> {
        vec![self.as_ref().to_owned()]
    }
}

macro_rules! impl_into_paths {
    ($kind:ident, [$($parameters:tt)*], $type:ty) => {
        impl<$($parameters)*> IntoPaths<kind::$kind> for $type
        where
            Self: IntoIterator<Item: AsRef<Path>>,
        {
            fn into_paths(self) -> Vec<PathBuf> {
                self.into_iter().map(|path| path.as_ref().to_owned()).collect()
            }
        }
    };
}

impl_into_paths!(Iterator, [I: Iterator], I);
impl_into_paths!(Collection, [C: IntoIterator + FromIterator<C::Item>], C);
// `Path` and `PathBuf` are iterable only by reference, so this excludes them.
impl_into_paths!(Borrowed, [C: IntoIterator], &C);
impl_into_paths!(BuiltIn, [P, const N: usize], [P; N]);
impl_into_paths!(BuiltIn, [P], &[P]);
impl_into_paths!(BuiltIn, [P], Option<P>);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[track_caller]
    fn assert_one_path<Kind>(paths: impl IntoPaths<Kind>) {
        assert_eq!(paths.into_paths(), [PathBuf::from("./a/b")]);
    }

    #[test]
    fn a_path_is_never_split_into_components() {
        let path = PathBuf::from("./a/b");
        assert_one_path("./a/b");
        assert_one_path(String::from("./a/b"));
        assert_one_path(&path);
        assert_one_path(path.as_path());
        assert_one_path(path.clone());
        assert_one_path([&path]);
        assert_one_path(&["./a/b"]);
        assert_one_path(std::slice::from_ref(&path));
        assert_one_path(vec![path.clone()]);
        assert_one_path(&vec![path.clone()]);
        assert_one_path(Some(&path));
        assert_one_path(&Some(path.clone()));
        assert_one_path(BTreeSet::from([&path]));
        assert_one_path(&BTreeSet::from([&path]));
        assert_one_path(["b"].iter().map(|name| format!("./a/{name}")));
    }
}
