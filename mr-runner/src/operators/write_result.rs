//! Writes rows that `main` has computed as a result of the run.

use mr_core::{Buffer, Column, Emit, Mapper, Result, Row, value};
use serde::Serialize;
use twox_hash::XxHash3_64;

use super::bucketing::run_final_job;
use super::memory_input::create_memory_input;
use crate::driver::Driver;
use crate::driver::intermediates::record_dependency;
use crate::plan::output_settings::OwnDestination;
use crate::storage::metadata_file::compute_fingerprint;
use crate::sys::machine::get_unix_seconds;
use crate::task::job::Job;

/// Implements [`Run::write_result`](crate::Run::write_result).
pub fn write_result<T: Serialize + Sync>(
    driver: &Driver,
    destination: Option<OwnDestination>,
    columns: impl IntoIterator<Item = impl Into<Column>>,
    rows: &[T],
) -> Result {
    // One map task writes the rows, so that they are laid out and published like any job's.
    // They do not pass through its input, which would drop the types of their fields. The input
    // identifies them instead, so that a resumed run reuses the steps after a `write_result_to`.
    // The run's own result may differ in each run, and the current time keeps it from being reused.
    let fingerprint = destination.as_ref().and_then(|_| compute_rows_fingerprint(rows).ok());
    let identity = fingerprint.unwrap_or_else(|| get_unix_seconds().to_bits());
    let input = create_memory_input(driver, [identity])?;
    if fingerprint.is_none() {
        record_dependency(driver, None, &input.files)?;
    }
    let job = Job::map_only().map(input, RowSliceMapper(rows));
    run_final_job(driver, job.columns(columns).name("result"), destination).map(drop)
}

/// Hashes two encodings of `rows`: JSON cannot tell NaN from NULL, and values omit field names.
fn compute_rows_fingerprint(rows: &[impl Serialize]) -> Result<u64> {
    let mut encoded = Buffer::default();
    rows.iter().try_fold(0, |seed, row| {
        encoded.clear();
        value::encode(row, &mut encoded)?;
        compute_fingerprint(XxHash3_64::oneshot_with_seed(seed, &encoded), row)
    })
}

/// Writes the given rows at the end of its input.
struct RowSliceMapper<'r, T>(&'r [T]);

impl<T> Clone for RowSliceMapper<'_, T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<T: Serialize + Sync> Mapper for RowSliceMapper<'_, T> {
    type In<'a> = Row<'a>;
    type Key<'a> = ();
    type Value<'a> = ();

    fn map(&mut self, _: Row, _: &mut impl Emit<Self>) -> Result {
        Ok(())
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        self.0.iter().try_for_each(|row| out.output().write(row))
    }
}
