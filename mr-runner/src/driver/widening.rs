//! Resolves the final column types of a step's outputs from the values that its tasks observed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use mr_core::Result;
use mr_core::output::SchemaInference;

use crate::checkpoint::phase::Phase;
use crate::executor::step::Step;
use crate::sink::inferring_sink::{OutputSchemas, TaskSchema, hash_columns};

/// Stores the final types in the plan, and revokes the commits of the tasks that wrote others.
/// Returns whether there are any. All map and reduce tasks must have committed.
pub fn revoke_mistyped_tasks(step: &mut Step) -> Result<bool> {
    if !step.layout.has_columnar_output() {
        return Ok(false);
    }
    let (mut by_output, mut written) = (BTreeMap::<_, SchemaInference>::new(), Vec::new());
    for phase in step.job.list_writing_phases() {
        for task in 0..step.plan.count_tasks(phase) {
            let schemas = step.get_barrier(phase).read(task)?.map(|commit| commit.schemas);
            for TaskSchema { output, observed, written_hash } in schemas.unwrap_or_default() {
                written.push((phase, task, output.clone(), written_hash));
                match by_output.entry(output) {
                    Entry::Vacant(entry) => _ = entry.insert(observed),
                    Entry::Occupied(mut entry) => entry.get_mut().merge(&observed)?,
                }
            }
        }
    }
    let planned = std::mem::take(&mut step.plan.output_schemas);
    for (output, schema) in planned.by_output {
        match by_output.entry(output) {
            Entry::Vacant(entry) => _ = entry.insert(schema),
            Entry::Occupied(mut entry) if planned.is_final => entry.get_mut().merge(&schema)?,
            // The sample gives a type only to a column that has no values.
            Entry::Occupied(mut entry) => {
                entry.get_mut().merge_sample(&schema, |is_empty, _| is_empty)
            }
        }
    }
    let hashes = by_output.iter().map(|(name, it)| (name, hash_columns(&it.resolve_columns())));
    let hashes = BTreeMap::from_iter(hashes);
    written.retain(|(.., output, hash)| *hash != Some(hashes[output]));
    step.plan.output_schemas = OutputSchemas { by_output, is_final: true };
    step.save_plan()?;
    if written.is_empty() {
        return Ok(false);
    }

    tracing::info!(task_count = written.len(), "rerunning tasks with wider output types");
    // A resumed run may have regrouped rows of the earlier types.
    let regroup_tasks = (0..step.plan.count_tasks(Phase::Regroup)).map(|it| (Phase::Regroup, it));
    for (phase, task) in regroup_tasks.chain(written.iter().map(|it| (it.0, it.1))) {
        step.get_barrier(phase).revoke_commit(task)?;
    }
    Ok(true)
}
