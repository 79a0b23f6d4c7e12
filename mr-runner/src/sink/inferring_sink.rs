//! Gives the chunks of a columnar output complete column types, before its writer receives them.
//!
//! A task selects its types at its first rows, from those and from the plan's [`OutputSchemas`]. If
//! a later value needs other types, the task stops writing that output but observes all remaining
//! rows. The driver then knows the final types, and the task runs once more.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault};
use std::rc::Rc;

use mr_core::output::{Chunk, Layout, RowScanner, SchemaInference, Sink};
use mr_core::{Batch, Column, Result};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// What the plan knows about the columns of a columnar job's outputs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OutputSchemas {
    /// By output name, without partition columns.
    pub by_output: BTreeMap<String, SchemaInference>,
    /// Whether all tasks have reported their values. Until then, the values are a sample of the
    /// input, which the job need not write.
    pub is_final: bool,
}

impl OutputSchemas {
    /// Replaces the declared columns of each output in `layout` with their resolved form.
    pub fn resolve_columns(&self, layout: &mut Layout) {
        let named = layout.named.iter_mut().map(|it| (&*it.name, &mut it.layout.columns));
        for (name, columns) in named.chain([("", &mut layout.columns)]) {
            if let Some((columns, schema)) = columns.as_mut().zip(self.by_output.get(name)) {
                replace_by_name(columns, &schema.resolve_columns());
            }
        }
    }
}

fn replace_by_name(columns: &mut [Column], replacements: &[Column]) {
    let by_name = HashMap::<_, _>::from_iter(replacements.iter().map(|it| (&it.name, it)));
    for column in columns {
        if let Some(&replacement) = by_name.get(&column.name) {
            column.clone_from(replacement);
        }
    }
}

/// What one task wrote to one output, as its commit record stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskSchema {
    pub output: String,
    pub observed: SchemaInference,
    /// The [hash](hash_columns) of the columns of the task's rows. `None` if it omitted rows.
    pub written_hash: Option<u64>,
}

/// Returns a hash of `columns` that is equal in all processes of a run.
pub fn hash_columns(columns: &[Column]) -> u64 {
    let keys = columns.iter().map(|it| (&it.name, it.data_type, &it.arrow_field));
    BuildHasherDefault::<XxHash3_64>::default().hash_one(Vec::from_iter(keys))
}

/// A sink that observes each row before it passes it to another.
pub struct InferringSink {
    inner: Rc<RefCell<dyn Sink>>,
    planned: OutputSchemas,
    /// The names of the outputs that are not columnar, whose rows pass unobserved.
    untyped_outputs: Vec<String>,
    outputs: Vec<OutputState>,
}

struct OutputState {
    name: String,
    /// The columns of the latest chunk, whose types widen as serde rows reveal them.
    declared: Vec<Column>,
    /// The values that this task has written.
    observed: SchemaInference,
    /// Those and the planned ones.
    expected: SchemaInference,
    /// The columns with which rows are written. `None` once a value has needed others.
    columns: Option<Vec<Column>>,
}

impl InferringSink {
    pub fn new(inner: Rc<RefCell<dyn Sink>>, layout: &Layout, planned: &OutputSchemas) -> Self {
        let untyped_outputs = layout.iter_outputs().filter(|(_, it)| !it.format.is_columnar());
        let untyped_outputs = untyped_outputs.map(|(name, _)| name.to_owned()).collect();
        Self { inner, planned: planned.clone(), untyped_outputs, outputs: Vec::new() }
    }

    /// Returns a record for each output that received rows.
    pub fn finish(&mut self) -> Vec<TaskSchema> {
        let convert = |OutputState { name, observed, columns, .. }| TaskSchema {
            output: name,
            observed,
            written_hash: columns.as_deref().map(hash_columns),
        };
        self.outputs.drain(..).map(convert).collect()
    }

    /// Calls `observe` for the output `name`. Returns the columns with which the observed rows are
    /// written, or `None` if they are omitted.
    fn observe_output<'a>(
        &'a mut self,
        name: &str,
        declared: &'a [Column],
        observe: impl FnOnce(&mut SchemaInference) -> bool,
    ) -> Result<Option<&'a [Column]>> {
        if self.untyped_outputs.iter().any(|it| it == name) {
            return Ok(Some(declared));
        }
        let Some(index) = self.outputs.iter().position(|output| output.name == name) else {
            let mut observed = SchemaInference::new(declared);
            observe(&mut observed);
            let mut expected = observed.clone();
            match self.planned.by_output.get(name) {
                Some(planned) if self.planned.is_final => expected.merge(planned)?,
                // A column may have the name of an input column, and unrelated values.
                Some(sample) => {
                    expected.merge_sample(sample, |is_empty, is_related| is_empty || is_related)
                }
                None => {}
            }
            let (name, columns) = (name.to_owned(), Some(expected.resolve_columns()));
            let output = self.outputs.push_mut(OutputState {
                name,
                declared: declared.to_vec(),
                observed,
                expected,
                columns,
            });
            return Ok(output.columns.as_deref());
        };
        let OutputState { declared: previous, observed, expected, columns, .. } =
            &mut self.outputs[index];
        let is_widened = previous != declared;
        if is_widened {
            observed.merge(&SchemaInference::new(declared))?;
            declared.clone_into(previous);
        }
        if (observe(observed) || is_widened) && columns.is_some() {
            expected.merge(observed)?;
            columns.take_if(|columns| *columns != expected.resolve_columns());
        }
        Ok(columns.as_deref())
    }
}

impl Sink for InferringSink {
    fn write(&mut self, chunk: Chunk<'_>) -> Result {
        let inner = Rc::clone(&self.inner);
        match self.observe_output(chunk.name, chunk.columns, |it| it.observe_rows(chunk.rows))? {
            Some(columns) => inner.borrow_mut().write(Chunk { columns, ..chunk }),
            None => Ok(()),
        }
    }

    fn try_write_batch(&mut self, name: &str, columns: &[Column], batch: &Batch) -> Result<bool> {
        let inner = Rc::clone(&self.inner);
        match self.observe_output(name, columns, |it| it.observe_batch(batch))? {
            Some(columns) => inner.borrow_mut().try_write_batch(name, columns, batch),
            None => Ok(true),
        }
    }

    fn adjust_columns(&self, name: &str, columns: &mut [Column]) {
        if let Some(planned) = self.planned.by_output.get(name) {
            replace_by_name(columns, &planned.get_declared_columns());
        }
    }

    fn create_row_scanner(&self) -> Option<Box<dyn RowScanner>> {
        self.inner.borrow().create_row_scanner()
    }
}
