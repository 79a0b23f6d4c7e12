//! Assigns a slot to each column that a job or its filter names, and finds it in one file.

use std::borrow::Cow;

use super::directories::{append_directory_columns, find_directory_value};
use crate::format::file::InputFile;
use crate::format::filter::Condition;
use crate::format::request::Request;
use crate::schema::names;
use crate::{Column, ColumnPath, ColumnResolver, Error, Result, Setting, Shape, Type, message};

/// The columns and layout that a reader reports for its file.
pub(super) struct FileSchema<'a> {
    pub columns: &'a [Column],
    pub is_keyed: bool,
    /// Whether a column of [`Type::Any`] may hold JSON values.
    pub is_typed: bool,
    pub delimiter: Option<u8>,
    /// The only column that a job of [`Shape::Line`] sees, if the format has one.
    pub scalar_column: Option<usize>,
}

/// The slots of a row. The job's come first.
pub(super) struct Slots {
    pub names: Vec<String>,
    /// The number of slots that the job sees.
    pub visible_count: usize,
    /// Whether records are deserialized from their JSON text. The job's slots then hold only the
    /// directory columns.
    pub is_whole_json: bool,
    /// Each condition of the filter, with the slots of its columns.
    pub conditions: Vec<(Vec<usize>, Condition)>,
    /// For each slot, the index of its column in the file.
    pub columns: Vec<Option<usize>>,
    /// For each slot, the path to its value inside that column.
    pub paths: Vec<Option<ColumnPath>>,
}

impl Slots {
    /// Fails if a name is ambiguous, or if the file lacks a column that it must have.
    pub fn resolve(schema: &FileSchema, file: &InputFile, request: &Request) -> Result<Self> {
        let is_whole_json =
            schema.is_keyed && request.shape == Shape::Map && request.columns.is_none();
        let mut names = request.names().unwrap_or_else(|| {
            let own = if is_whole_json { Vec::new() } else { schema.columns.to_vec() };
            let all = match (request.shape, schema.scalar_column) {
                (Shape::Line, Some(column)) => own[column..=column].to_vec(),
                (Shape::Line, None) => own,
                _ => append_directory_columns(own, file),
            };
            all.into_iter().map(|column| column.name).collect()
        });
        let visible_count = names.len();
        if is_whole_json {
            // These slots exist so that their values are checked.
            names.extend(request.options.schema.columns().iter().map(|it| it.name.clone()));
        }
        let conditions = assign_filter_slots(request.options.filter.conditions(), &mut names);

        let finder = ColumnFinder::new(schema, file, request);
        let mut columns = finder.resolver.resolve_names(&names)?;
        let paths = names.iter().map(|name| finder.find_path(name)).collect::<Result<Vec<_>>>()?;
        for (column, path) in columns.iter_mut().zip(&paths) {
            *column = path.as_ref().map(|path| path.root).or(*column);
        }
        finder.check_names(&names, request)?;
        Ok(Self { names, visible_count, is_whole_json, conditions, columns, paths })
    }

    /// Returns the name of each slot, with the type that the file gives it.
    pub fn describe_columns(&self, schema: &FileSchema, file: &InputFile) -> Vec<Column> {
        let describe =
            |(slot, name): (usize, &String)| match (self.columns[slot], &self.paths[slot]) {
                // Only `ReadOptions::schema` can have given a text file a nested column.
                (Some(_), Some(_)) if !schema.is_typed => Column::new(name, Type::Any),
                (Some(_), Some(path)) => path.to_column(name),
                (Some(column), None) => {
                    Column { name: name.clone(), ..schema.columns[column].clone() }
                }
                (None, _) if schema.is_keyed && find_directory_value(file, name).is_none() => {
                    Column::new(name, Type::Any)
                }
                (None, _) => Column::new_untyped(name),
            };
        self.names.iter().enumerate().map(describe).collect()
    }

    /// Leaves those of the job's first `count` slots empty that the filter does not need.
    pub fn clear_unused(&mut self, count: usize) {
        for slot in 0..count.min(self.visible_count) {
            if !self.conditions.iter().any(|(slots, _)| slots.contains(&slot)) {
                (self.columns[slot], self.paths[slot]) = (None, None);
            }
        }
    }

    /// For each slot, returns the end of the run of slots from it that hold consecutive columns.
    pub fn compute_run_ends(&self) -> Vec<usize> {
        let mut ends = vec![0; self.columns.len()];
        for slot in (0..self.columns.len()).rev() {
            ends[slot] = match (self.columns[slot], self.columns.get(slot + 1)) {
                (None, _) => slot,
                (Some(column), Some(&Some(next))) if next == column + 1 => ends[slot + 1],
                _ => slot + 1,
            };
        }
        ends
    }
}

/// Pairs each condition with the slots of its columns, and appends those that `names` lacks.
fn assign_filter_slots(
    conditions: &[Condition],
    names: &mut Vec<String>,
) -> Vec<(Vec<usize>, Condition)> {
    let mut slots = ColumnResolver::new(&*names);
    let mut find_slot = |name: &String| {
        slots.find_exact(name).first().copied().unwrap_or_else(|| {
            slots.push(name);
            names.push(name.clone());
            names.len() - 1
        })
    };
    let assign = |it: &Condition| (it.columns().iter().map(&mut find_slot).collect(), it.clone());
    conditions.iter().map(assign).collect()
}

/// Looks names up among the columns, nested paths and directories of one file.
struct ColumnFinder<'a> {
    schema: &'a FileSchema<'a>,
    file: &'a InputFile,
    resolver: ColumnResolver,
    /// The file's columns, with their declared types if the format has none.
    roots: Cow<'a, [Column]>,
}

impl<'a> ColumnFinder<'a> {
    fn new(schema: &'a FileSchema, file: &'a InputFile, request: &Request) -> Self {
        let mut roots = Cow::Borrowed(schema.columns);
        if !schema.is_typed && !request.options.schema.columns().is_empty() {
            roots.to_mut().iter_mut().for_each(|column| request.options.schema.apply_to(column));
        }
        Self { schema, file, resolver: ColumnResolver::from_columns(schema.columns), roots }
    }

    fn has_column(&self, name: &str) -> bool {
        self.resolver.contains(name) || find_directory_value(self.file, name).is_some()
    }

    fn find_path(&self, name: &str) -> Result<Option<ColumnPath>> {
        // A reader of JSON objects resolves paths in each record.
        if self.schema.is_keyed || self.has_column(name) {
            return Ok(None);
        }
        let path = ColumnPath::resolve_with(&self.resolver, &self.roots, name)?;
        Ok(path.filter(|path| self.schema.is_typed || path.target.data_type != Type::Any))
    }

    /// Fails if the file must have one of `names` or of the required columns, and lacks it.
    fn check_names(&self, names: &[String], request: &Request) -> Result {
        let FileSchema { columns, is_keyed, .. } = *self.schema;
        if !(is_keyed || columns.is_empty() || request.options.union_by_name) {
            for name in names.iter().chain(&request.required_columns) {
                if !self.has_column(name) && self.find_path(name)?.is_none() {
                    let all = append_directory_columns(columns.to_vec(), self.file);
                    return Err(Error::new(message!(
                        "{} (if only some files have it, {} makes it NULL in the others){}",
                        names::describe_missing_path(name, &all),
                        Setting::UnionByName,
                        request.options.filter.suggest_quotes(name)
                    )));
                }
            }
        }
        request.required_columns.iter().try_for_each(|it| self.resolver.find_unique(it).map(drop))
    }
}
