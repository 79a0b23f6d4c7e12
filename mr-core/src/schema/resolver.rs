//! Resolves column names to indices.
//!
//! A name matches the columns that have exactly that name. If there are none, it matches those
//! that differ from it only in letter case and surrounding white space.

use std::collections::HashMap;

use super::Column;
use crate::{Error, Result};

/// An index of a table's column names. A lookup takes constant time.
///
/// An exact match takes precedence over one that ignores letter case and surrounding white space.
///
/// ```
/// let resolver = mr_core::ColumnResolver::new(["id", "City", "city"]);
/// assert_eq!(resolver.find(" ID "), Some(0));
/// assert_eq!(resolver.find("city"), Some(2));
/// assert!(resolver.find_unique("CITY").is_err());
/// ```
#[derive(Clone, Debug, Default)]
pub struct ColumnResolver {
    /// Column indices in ascending order, by name.
    by_name: HashMap<String, Vec<usize>>,
    by_folded_name: HashMap<String, Vec<usize>>,
    column_count: usize,
}

impl ColumnResolver {
    /// Indexes `names`, which may repeat.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut resolver = Self::default();
        names.into_iter().for_each(|name| resolver.push(name.as_ref()));
        resolver
    }

    /// Indexes the names of `columns`.
    pub fn from_columns(columns: &[Column]) -> Self {
        Self::new(columns.iter().map(|column| &column.name))
    }

    /// Appends a column.
    pub fn push(&mut self, name: &str) {
        self.by_name.entry(name.to_owned()).or_default().push(self.column_count);
        self.by_folded_name.entry(fold_name(name)).or_default().push(self.column_count);
        self.column_count += 1;
    }

    /// Returns whether `name` matches a column.
    pub fn contains(&self, name: &str) -> bool {
        !self.find_all(name).is_empty()
    }

    /// Returns the index of the first column that `name` matches.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.find_all(name).first().copied()
    }

    /// Returns the index of the column that `name` matches. Fails if it matches several.
    pub fn find_unique(&self, name: &str) -> Result<Option<usize>> {
        match *self.find_all(name) {
            [first, second, ..] => Err(Error::new(format_args!(
                "columns {} and {} are both named {name:?}; rename one of them",
                first + 1,
                second + 1
            ))),
            ref indices => Ok(indices.first().copied()),
        }
    }

    /// Resolves each of `names` as [`find_unique`](Self::find_unique) does, except that a name that
    /// occurs once for each column that it matches is paired with those columns in order.
    pub(crate) fn resolve_names(&self, names: &[String]) -> Result<Vec<Option<usize>>> {
        let requested = Self::new(names);
        let resolve_name = |(position, name): (usize, &String)| {
            let (matches, occurrences) = (self.find_all(name), requested.find_exact(name));
            if matches.len() != occurrences.len() {
                return self.find_unique(name);
            }
            Ok(Some(matches[occurrences.partition_point(|&other| other < position)]))
        };
        names.iter().enumerate().map(resolve_name).collect()
    }

    fn find_all(&self, name: &str) -> &[usize] {
        match self.find_exact(name) {
            [] => self.find_folded(name),
            indices => indices,
        }
    }

    /// Returns the indices of the columns that have exactly this name.
    pub(crate) fn find_exact(&self, name: &str) -> &[usize] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// Returns the indices of the columns whose folded name equals that of `name`.
    pub(crate) fn find_folded(&self, name: &str) -> &[usize] {
        self.by_folded_name.get(&fold_name(name)).map_or(&[], Vec::as_slice)
    }
}

/// [`ColumnResolver::find`] by linear search, without allocation: for one lookup or a short list.
pub(crate) fn search_names<'a>(
    mut names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Option<usize> {
    let exact = names.clone().position(|other| other == name);
    exact.or_else(|| names.position(|other| eq_folded(other, name)))
}

/// Converts `name` to lower case and trims white space.
pub(crate) fn fold_name(name: &str) -> String {
    fold_chars(name).collect()
}

/// Returns whether two names are equal after [`fold_name`].
pub(crate) fn eq_folded(left: &str, right: &str) -> bool {
    fold_chars(left).eq(fold_chars(right))
}

/// The Greek final sigma is folded to the ordinary one, as they have the same capital.
fn fold_chars(name: &str) -> impl Iterator<Item = char> {
    name.trim().chars().flat_map(char::to_lowercase).map(|it| if it == 'ς' { 'σ' } else { it })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn index_agrees_with_linear_search(
            names in prop::collection::vec("[aAσςΣ ]{0,2}", 0..12),
            name in "[aAσςΣ ]{0,2}",
        ) {
            let expected = search_names(names.iter().map(String::as_str), &name);
            prop_assert_eq!(ColumnResolver::new(&names).find(&name), expected);
        }
    }

    #[test]
    fn repeated_names_are_paired_in_order_or_rejected() {
        let resolver = ColumnResolver::new(["a", "b", "a"]);
        let resolve = |names: &[&str]| {
            resolver.resolve_names(&names.iter().map(ToString::to_string).collect::<Vec<_>>())
        };
        let indices = resolve(&["a", "B", "c", "a", "B"]).unwrap();
        assert_eq!(indices, [Some(0), Some(1), None, Some(2), Some(1)]);
        let message = resolve(&["a"]).unwrap_err().to_string();
        assert!(message.contains("columns 1 and 3 are both named \"a\""), "{message}");
    }
}
