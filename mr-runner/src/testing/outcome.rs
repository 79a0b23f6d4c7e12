//! The output and counters of a tested job.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::Result;
use mr_core::format::ReadOptions;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::plan::input::Input;
use crate::report::model::Report;
use crate::storage::listing;
use crate::storage::local::{LOCAL, LocalStorage};
use crate::storage::manifest::{Manifest, PartEntry};

/// The output and counters of a [`Test`](crate::testing::Test). Its files are removed when it is dropped.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub(super) report: Report,
    pub(super) output: PathBuf,
    /// A named output, or `None` for the main one.
    pub(super) table: Option<String>,
    pub(super) _directory: Arc<TempDir>,
}

impl Outcome {
    /// The rows, each as its fields joined by commas, sorted as text. There is no header and no
    /// quoting, and NULL is empty.
    pub fn lines(&self) -> Result<Vec<String>> {
        let mut lines: Vec<_> = self.rows::<Vec<String>>()?.iter().map(|r| r.join(",")).collect();
        lines.sort();
        Ok(lines)
    }

    /// The rows as structs or tuples, in the order that they were written.
    pub fn rows<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let mut directory = self.output.clone();
        directory.extend(&self.table);
        Input::new(
            Arc::new(LocalStorage),
            listing::list_output(LOCAL, &directory)?.1,
            ReadOptions::default(),
        )
        .read()
    }

    /// Returns the outcome of one of the job's [named outputs](crate::Job::named_output).
    pub fn named(&self, name: &str) -> Self {
        Self { table: Some(name.to_owned()), ..self.clone() }
    }

    /// A counter's total over all steps; 0 if nothing added to it.
    pub fn counter(&self, name: &str) -> u64 {
        self.report.counters.get(name)
    }

    /// The steps and tasks of the run.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The output directory.
    pub fn path(&self) -> &Path {
        &self.output
    }

    /// Reads the rows of all outputs, sorted, as JSON text, so that distinct rows differ.
    pub(super) fn read_all_rows(&self) -> Result<Vec<String>> {
        let parts = Manifest::read(&self.output)?.parts;
        let mut tables: Vec<_> = parts.iter().map(PartEntry::get_named_output).collect();
        tables.sort();
        tables.dedup();
        let mut rows = Vec::new();
        for table in tables {
            let outcome = Self { table: table.map(String::from), ..self.clone() };
            let format_row = |row| format!("{}{row}", table.unwrap_or_default());
            let fields = outcome.rows::<Vec<Option<String>>>()?;
            rows.extend(fields.into_iter().map(serde_json::Value::from).map(format_row));
        }
        rows.sort();
        Ok(rows)
    }
}
