//! Reads the columns of an input, which `main` may need before any job runs.

use mr_core::format::{Scan, Split};
use mr_core::{Batch, Column, ColumnResolver, Result, SchemaUnion, Shape, Type};

use super::Driver;
use crate::memory::budget::TaskBudget;
use crate::plan::input::Input;
use crate::plan::prefetch::Prefetcher;
use crate::sys::threads::map_in_parallel;

/// Implements [`Run::columns`](crate::Run::columns).
pub fn get_selected_columns(driver: &Driver, input: &Input) -> Result<Vec<Column>> {
    match &input.columns {
        Some(names) => {
            if !names.is_empty() {
                input.register_columns(&input.request(Shape::Any, input.record_limit));
            }
            driver.remember(|| read_named_columns(driver, input, names))
        }
        None => get_all_columns(driver, input),
    }
}

/// Implements [`Run::all_columns`](crate::Run::all_columns).
pub fn get_all_columns(driver: &Driver, input: &Input) -> Result<Vec<Column>> {
    let request = input.request(Shape::Any, input.record_limit);
    input.register_columns(&request);
    let read_all_columns = |input: &Input| {
        let files: Vec<_> = (0..input.files.len()).collect();
        let read = |scan: &mut Scan, file, budget: &TaskBudget, thread_count| {
            if thread_count > 1 && scan.can_list_keys_in_splits() {
                scan.set_keys(list_keys(input, file, budget.record_limit, thread_count)?)?;
            }
            scan.columns()
        };
        read_merged_columns(driver, input, &files, read, |_| false)
    };
    driver.remember(|| {
        let columns = read_all_columns(input)?;
        // A required column may be in pruned files only.
        let resolver = ColumnResolver::from_columns(&columns);
        let lacks_column = request.required_columns.iter().any(|name| !resolver.contains(name));
        match lacks_column.then(|| input.restore_pruned_files()).flatten() {
            Some(unpruned) => read_all_columns(&unpruned),
            None => Ok(columns),
        }
    })
}

/// Returns the keys of each split of a JSON Lines file, which it reads on `thread_count` threads.
fn list_keys(
    input: &Input,
    file: usize,
    record_limit: usize,
    thread_count: usize,
) -> Result<Vec<Column>> {
    const MIN_SPLIT_BYTES: u64 = 1 << 20;
    let len = input.files[file].len;
    let split_size = len.div_ceil(thread_count as u64).max(MIN_SPLIT_BYTES);
    let starts: Vec<_> = (0..len).step_by(split_size as usize).collect();
    let keys = map_in_parallel(thread_count, &starts, |&start| {
        let split = Split { start, end: len.min(start + split_size), exact: start == 0 };
        input.open_as_rows(file, record_limit)?.list_keys(split)
    })?;
    Ok(keys.concat())
}

/// Returns the columns `names`. Each has a type that holds its values in all files, if there is one.
fn read_named_columns(driver: &Driver, input: &Input, names: &[String]) -> Result<Vec<Column>> {
    let Some(first) = input.find_first_file().filter(|_| input.has_types()) else {
        let mut columns = Vec::from_iter(names.iter().map(Column::new_untyped));
        columns.iter_mut().for_each(|column| input.options.schema.apply_to(column));
        return Ok(columns);
    };
    let other_files = (first + 1..input.files.len()).filter(|&file| input.files[file].len > 0);
    let files: Vec<_> = [first].into_iter().chain(other_files).collect();
    let read_selected_columns = |scan: &mut Scan, _, _: &TaskBudget, _| {
        let mut batch = Batch::default();
        scan.select(Split { start: 0, end: 0, exact: true })?;
        scan.read(&mut batch)?;
        Ok(batch.columns().to_vec())
    };
    let is_untyped = |columns: &[Column]| {
        columns.iter().all(|it| it.data_type == Type::Any && !it.has_untyped_text)
    };
    read_merged_columns(driver, input, &files, read_selected_columns, is_untyped)
}

/// Returns the union of the columns that `read` returns for each of `files`. Stops early once
/// `is_complete` holds. `read` also gets the file's index, and the number of threads it may use.
fn read_merged_columns(
    driver: &Driver,
    input: &Input,
    files: &[usize],
    read: impl Fn(&mut Scan, usize, &TaskBudget, usize) -> Result<Vec<Column>> + Sync,
    is_complete: impl Fn(&[Column]) -> bool,
) -> Result<Vec<Column>> {
    driver.context.pool.run_within_budget(|budget| {
        input.resolve_files(&input.request(Shape::Any, budget.record_limit), budget.threads)?;
        let prefetcher = Prefetcher::for_files(input, files.iter().skip(1).copied());
        // The first file often determines the result alone.
        let (mut schema, mut remaining, mut chunk_len) = (SchemaUnion::default(), files, 1);
        while let Some(chunk @ [_, ..]) = remaining.split_off(..chunk_len.min(remaining.len())) {
            let read = |&file: &usize| {
                if file != files[0] {
                    prefetcher.advance();
                }
                let mut scan = input.open_as_rows(file, budget.record_limit)?;
                read(&mut scan, file, budget, budget.threads / chunk.len())
            };
            for file_columns in map_in_parallel(budget.threads, chunk, read)? {
                schema.add_columns(&file_columns);
            }
            if is_complete(schema.columns()) {
                break;
            }
            // The first files may be narrower than later ones, so the chunks grow gradually.
            chunk_len =
                (4 * chunk_len).min(budget.compute_schema_count(schema.columns().len())).min(1024);
        }
        Ok(schema.columns().to_vec())
    })
}
