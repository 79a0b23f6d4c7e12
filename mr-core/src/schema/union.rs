//! The union by name of several files' columns.

use std::collections::{HashMap, HashSet};

use super::Column;
use super::resolver::ColumnResolver;

/// The columns of several files, in order of first appearance.
///
/// Names that differ only in letter case or surrounding white space are one column, unless one file
/// has both. Types that differ between files are [widened](Column::widen).
#[derive(Debug, Default)]
pub struct SchemaUnion {
    columns: Vec<Column>,
    resolver: ColumnResolver,
}

impl SchemaUnion {
    /// Returns the columns of the union.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Adds one file's columns, and returns the index of each in the union. It takes time linear in
    /// the length of `file_columns`.
    pub fn add_columns(&mut self, file_columns: &[Column]) -> Vec<usize> {
        let matches = match self.columns == file_columns {
            true => (0..file_columns.len()).map(Some).collect(),
            false => self.match_columns(file_columns),
        };
        let add_column = |(column, index): (&Column, Option<usize>)| {
            let Some(index) = index else {
                self.resolver.push(&column.name);
                self.columns.push_mut(column.clone()).has_untyped_text = !column.has_strings();
                return self.columns.len() - 1;
            };
            self.columns[index].widen(column);
            index
        };
        file_columns.iter().zip(matches).map(add_column).collect()
    }

    /// Pairs `file_columns` one-to-one with known columns: exact names first, then folded names.
    fn match_columns(&self, file_columns: &[Column]) -> Vec<Option<usize>> {
        let (mut matches, mut paired) = (vec![None; file_columns.len()], HashSet::new());
        for find_candidates in [ColumnResolver::find_exact, ColumnResolver::find_folded] {
            // One cursor for each list of candidates, keyed by the list's first element.
            let mut cursors = HashMap::new();
            for (column, index) in file_columns.iter().zip(&mut matches) {
                if index.is_none()
                    && let candidates @ [first, ..] = find_candidates(&self.resolver, &column.name)
                {
                    let cursor = cursors.entry(first).or_insert(candidates.iter().copied());
                    *index = cursor.find(|&candidate| paired.insert(candidate));
                }
            }
        }
        matches
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Type;

    fn add_names(union: &mut SchemaUnion, names: &[&str]) -> Vec<usize> {
        union.add_columns(&names.iter().map(|&name| name.into()).collect::<Vec<_>>())
    }

    #[test]
    fn exact_names_are_paired_before_folded_names() {
        let mut union = SchemaUnion::default();
        assert_eq!(add_names(&mut union, &["id", "x", "x"]), [0, 1, 2]);
        assert_eq!(add_names(&mut union, &["ID", "id", " X", "x", "x"]), [3, 0, 4, 1, 2]);
        assert_eq!(add_names(&mut union, &["Id", "Id", "y"]), [0, 3, 5]);
        let names: Vec<_> = union.columns().iter().map(|column| &*column.name).collect();
        assert_eq!(names, ["id", "x", "x", "ID", " X", "y"]);
    }

    #[test]
    fn conflicting_types_become_any() {
        let mut union = SchemaUnion::default();
        union.add_columns(&[Column::new("a", Type::Date), Column::new("b", Type::Int(32))]);
        union.add_columns(&[Column::new("B", Type::Text), Column::new("A", Type::Date)]);
        assert_eq!(union.columns(), [Column::new("a", Type::Date), Column::new("b", Type::Any)]);
    }
}
