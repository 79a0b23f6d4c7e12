//! Checks that the two `Output`s of a task, which each infer their columns, agree on them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use mr_core::output::{Chunk, Encoding, Layout, RowScanner, Sink};
use mr_core::{Batch, Column, Result};

use super::part::create_column_mismatch_error;

/// A sink that fails if the column names of an output change. Those of JSON Lines may.
pub struct ColumnCheckingSink {
    inner: Rc<RefCell<dyn Sink>>,
    /// The names of each checked output's columns. They are empty until its first rows.
    names_by_output: HashMap<String, Vec<String>>,
}

impl ColumnCheckingSink {
    pub fn new(inner: Rc<RefCell<dyn Sink>>, layout: &Layout) -> Self {
        let outputs = layout.iter_outputs().filter(|(_, it)| it.encoding() != Encoding::Json);
        let names_by_output = outputs.map(|(name, _)| (name.to_owned(), Vec::new())).collect();
        Self { inner, names_by_output }
    }

    fn check_columns(&mut self, output: &str, columns: &[Column]) -> Result {
        let Some(expected) = self.names_by_output.get_mut(output) else { return Ok(()) };
        let names = || columns.iter().map(|column| &*column.name);
        if expected.is_empty() {
            expected.extend(names().map(String::from));
        } else if !columns.is_empty() && !names().eq(expected.iter().map(String::as_str)) {
            let actual = Vec::from_iter(names()).join(", ");
            return Err(create_column_mismatch_error(&expected.join(", "), &actual));
        }
        Ok(())
    }
}

impl Sink for ColumnCheckingSink {
    fn write(&mut self, chunk: Chunk<'_>) -> Result {
        self.check_columns(chunk.name, chunk.columns)?;
        self.inner.borrow_mut().write(chunk)
    }

    fn try_write_batch(&mut self, name: &str, columns: &[Column], batch: &Batch) -> Result<bool> {
        self.check_columns(name, columns)?;
        self.inner.borrow_mut().try_write_batch(name, columns, batch)
    }

    fn adjust_columns(&self, name: &str, columns: &mut [Column]) {
        self.inner.borrow().adjust_columns(name, columns);
    }

    fn create_row_scanner(&self) -> Option<Box<dyn RowScanner>> {
        self.inner.borrow().create_row_scanner()
    }
}
