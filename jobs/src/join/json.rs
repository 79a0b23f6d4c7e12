//! Plans a join that copies the members of JSON records instead of encoding their columns.

use std::collections::HashSet;

use mr_runner::{Column, Input, JsonCopier, Result, Run};

use super::filters::InputFilter;
use super::joiner::Side;

/// Returns for each input whether its members can be copied to the result.
pub fn find_copied_inputs(run: &Run, inputs: &[Input]) -> Result<Vec<bool>> {
    // A partitioned output takes separate fields, and the first input decides the default format.
    let mut is_copied = Vec::new();
    for input in inputs {
        let takes_members =
            run.options().write.partition_by.is_empty() && is_copied.first() != Some(&false);
        is_copied.push(takes_members && run.can_copy_json(input)?);
    }
    Ok(is_copied)
}

/// Returns the copier of a right input, whose rows have `schema`. It drops the keys that are not
/// written, and gives the other members their names in `output`.
pub fn create_right_copier(side: &Side, schema: &[Column], output: &[Column]) -> JsonCopier {
    let written = schema.iter().zip(&output[side.columns.clone()]);
    let written = written.map(|(own, renamed)| (&*own.name, Some(&*renamed.name)));
    let keys = side.keys.iter().map(|&key| &*schema[key].name);
    let omitted = keys.filter(|key| written.clone().all(|(own, _)| own != *key));
    JsonCopier::with_names(written.clone().chain(omitted.map(|key| (key, None))))
}

/// Returns the names in `schema` whose values neither the key nor the residual filter reads.
pub fn list_unread_columns<'a>(
    side: &Side,
    filter: &InputFilter,
    schema: &'a [Column],
) -> Vec<&'a str> {
    let tested = filter.residual.iter().flat_map(|(fields, _)| fields);
    let read = side.keys.iter().chain(tested).chain(&filter.carried_fields);
    let read: HashSet<_> = read.map(|&index| &*schema[index].name).collect();
    schema.iter().map(|column| &*column.name).filter(|name| !read.contains(name)).collect()
}
