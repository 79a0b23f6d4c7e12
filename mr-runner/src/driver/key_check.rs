//! Verifies [`Job::key_columns`](crate::Job::key_columns) against the parts that the job wrote.

use mr_core::format::{InputFile, ReadOptions};
use mr_core::{Buffer, Error, Result, hash_partition};

use super::{Driver, inputs};
use crate::executor::step::Step;
use crate::sink::part::Part;
use crate::sys::threads::map_in_parallel;
use crate::task::key_columns::KeyVerifier;

/// Reads the main output's `parts` again. Fails unless the keys in the declared columns are in
/// order, and in the bucket of their part.
pub fn verify_key_columns(
    driver: &Driver,
    step: &Step,
    verifier: &KeyVerifier,
    parts: &[Part],
) -> Result {
    let bucketing = step.job.output.key_layout.bucketing.as_ref();
    let mut parts = Vec::from_iter(parts.iter().filter(|part| part.output().is_empty()));
    parts.sort_by_key(|part| &part.directory);
    let runs = parts.chunk_by(|a, b| bucketing.is_none() && a.directory == b.directory);
    let describe_part = |part: &&Part| {
        let file = driver.context.storage().describe_input(&part.path)?;
        Ok(InputFile { dialect: Some(part.get_dialect(&step.layout)), ..file })
    };
    let verify_run = |run: &&[&Part], record_limit| {
        let files = run.iter().map(describe_part).collect::<Result<_>>()?;
        let input = inputs::create_input(driver, files, ReadOptions::default())?;
        let (mut key, mut previous_key) = (Buffer::default(), Buffer::default());
        input.columns(&verifier.columns).for_each_row(mr_core::Shape::Any, record_limit, |row| {
            key.clear();
            (verifier.encode_key)(row, &mut key)?;
            let bucket = bucketing.map(|it| hash_partition(&key, it.bucket_count));
            if key[..] < previous_key[..] || bucket != run[0].bucket {
                return Err(Error::new("the row's key is out of order, or in another bucket"));
            }
            std::mem::swap(&mut key, &mut previous_key);
            Ok(())
        })
    };
    let runs = Vec::from_iter(runs);
    let result = driver.context.pool.run_within_budget(|budget| {
        map_in_parallel(budget.threads, &runs, |run| verify_run(run, budget.record_limit))
    });
    let (name, columns) = (&step.job.name, verifier.columns.join(", "));
    let context = format!("cannot verify that the key of job {name} is in the columns {columns}");
    result.map(drop).map_err(|error| error.context(context))
}
