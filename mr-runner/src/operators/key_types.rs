//! Decides as which type the columns of several files and inputs are compared.

use std::collections::HashSet;

use mr_core::format::Split;
use mr_core::{Batch, Kind, Result, Shape, Type};

use crate::driver::Driver;
use crate::plan::input::Input;
use crate::plan::prefetch::Prefetcher;
use crate::sys::threads::map_in_parallel;

/// Text is parsed as this type, without rounding, where it meets undeclared numbers.
const EXACT_NUMBER: Type = Type::Decimal { precision: 38, scale: 0 };

/// What one file shows of one column.
#[derive(Clone, Copy)]
enum FileColumn {
    Declared(Type),
    /// No type is declared. The kind is that of all sampled values, if they agree.
    Undeclared(Option<Kind>),
}

/// What all files show of one column.
#[derive(Clone, Default)]
struct ColumnEvidence {
    /// The declared types other than text, combined.
    declared: Option<Type>,
    has_text: bool,
    has_numbers: bool,
    has_booleans: bool,
    /// Whether some file's values each have their own kind.
    has_kinds: bool,
}

/// Implements [`Input::resolve_key_types`](crate::Input::resolve_key_types).
pub fn resolve_key_types(driver: &Driver, inputs: &[Input]) -> Result<Vec<Type>> {
    driver.remember(|| {
        let column_count = inputs.iter().filter_map(|it| Some(it.columns.as_ref()?.len())).max();
        let mut evidence = vec![ColumnEvidence::default(); column_count.unwrap_or(0)];
        for input in inputs {
            let has_types = input.has_types();
            for file_columns in read_file_columns(driver, input, has_types)? {
                evidence
                    .iter_mut()
                    .zip(file_columns)
                    .for_each(|(it, file)| it.add(file, has_types));
            }
        }
        Ok(evidence.iter().map(ColumnEvidence::choose_type).collect())
    })
}

/// Reads the declared types of every file, or of the first alone if no format `has_types`. The first
/// file with each extension is also sampled.
fn read_file_columns(
    driver: &Driver,
    input: &Input,
    has_types: bool,
) -> Result<Vec<Vec<FileColumn>>> {
    let mut extensions = HashSet::new();
    let files = input.files.iter().enumerate().filter(|(_, file)| file.len > 0);
    let files: Vec<_> = files
        .take(if has_types { usize::MAX } else { 1 })
        .map(|(index, file)| (index, extensions.insert(file.name.extension())))
        .collect();
    // Neither the filter nor the split size may change a type.
    let input = input.clone().configure(|options| options.filter = Default::default());
    driver.context.pool.run_within_budget(|budget| {
        input.resolve_files(&input.request(Shape::Any, budget.record_limit), budget.threads)?;
        let prefetcher = Prefetcher::for_files(&input, files.iter().map(|&(file, _)| file));
        map_in_parallel(budget.threads, &files, |&(file, is_sampled)| {
            prefetcher.advance();
            let mut scan = input.open_as_rows(file, budget.record_limit)?;
            let mut batch = Batch::default();
            scan.select(Split { start: 0, end: 0, exact: true })?;
            scan.read(&mut batch)?;
            let types: Vec<_> = batch.columns().iter().map(|column| column.data_type).collect();
            if is_sampled && types.contains(&Type::Any) {
                scan.select(Split { start: 0, end: input.files[file].len, exact: false })?;
                scan.read(&mut batch)?;
            }
            let describe_column = |(index, data_type)| match data_type {
                Type::Any => FileColumn::Undeclared(find_common_kind(&batch, index)),
                Type::Json => FileColumn::Undeclared(None),
                _ => FileColumn::Declared(data_type),
            };
            Ok(types.into_iter().enumerate().map(describe_column).collect())
        })
    })
}

fn find_common_kind(batch: &Batch, column: usize) -> Option<Kind> {
    let mut kinds = batch.rows().map(|row| row.field(column).kind).filter(|&it| it != Kind::Null);
    kinds.next().filter(|&first| kinds.all(|kind| kind == first))
}

impl ColumnEvidence {
    fn add(&mut self, column: FileColumn, has_types: bool) {
        match column {
            FileColumn::Declared(Type::Null) => {}
            FileColumn::Declared(Type::Text | Type::Bytes) => self.has_text = true,
            FileColumn::Declared(data_type) => {
                self.declared = Some(self.declared.map_or(data_type, |it| combine(it, data_type)));
            }
            FileColumn::Undeclared(kind) => {
                self.has_kinds |= has_types;
                self.has_text |= !has_types || kind == Some(Kind::Text);
                self.has_numbers |= kind == Some(Kind::Number);
                self.has_booleans |= kind == Some(Kind::Bool);
            }
        }
    }

    fn choose_type(&self) -> Type {
        match self.declared {
            Some(data_type) => data_type,
            None if self.has_text && self.has_numbers => EXACT_NUMBER,
            None if self.has_text && self.has_booleans => Type::Bool,
            None if self.has_kinds => Type::Any,
            None => Type::Text,
        }
    }
}

/// Returns a type that holds the values of both, or else `first`. Beside instants, dates and
/// local timestamps are in UTC.
fn combine(first: Type, second: Type) -> Type {
    let convert_to_instant = |data_type| match data_type {
        Type::Date => Type::Timestamp { digits: 0, utc: true },
        Type::Timestamp { digits, .. } => Type::Timestamp { digits, utc: true },
        other => other,
    };
    [first.widen(second), convert_to_instant(first).widen(convert_to_instant(second))]
        .into_iter()
        .find(|&widened| widened != Type::Any)
        .unwrap_or(first)
}
