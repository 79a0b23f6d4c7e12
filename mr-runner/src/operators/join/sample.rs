//! Chooses the size of a sample, and extrapolates its [`KeyStatistics`] to the whole input.

use std::cmp::Reverse;
use std::path::Path;

use mr_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::extract::KeyExtractor;
use super::statistics::KeyStatistics;
use super::{Keys, statistics};
use crate::driver::Driver;
use crate::operators::cache::files::cache_file;
use crate::plan::input::Input;
use crate::report::model::Report;
use crate::storage::metadata_file;

/// The sample size is the input size divided by this, clamped to `MIN_BYTES..=MAX_BYTES`.
const SAMPLE_DIVISOR: u64 = 200;
const MIN_BYTES: u64 = 512 << 10;
const MAX_BYTES: u64 = 64 << 20;
/// A key is hot if its rows exceed this fraction of the mean number of rows per reducer.
const HOT_KEY_FRACTION: f64 = 1.0 / 16.0;

/// The key distribution of an input. All figures but `sampled_rows` are estimates, unless the whole
/// input was read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The version of this format: [`Sample::VERSION`].
    pub version: u32,
    /// The input's first file.
    pub first_file: String,
    /// The number of rows in the sample.
    pub sampled_rows: u64,
    /// The number of rows in the input.
    pub rows: u64,
    /// The fraction of rows with a NULL key, from 0 to 1.
    pub null_share: f64,
    /// The most frequent keys, in descending order.
    pub keys: Vec<SampledKey>,
    /// The number of hash partitions that the sample assumed.
    pub reducers: usize,
    /// The index of the hash partition with the most rows.
    #[doc(alias = "largest_reducer")]
    pub fullest_reducer: usize,
    /// The fraction of all rows in that partition.
    pub fullest_share: f64,
    /// The size in bytes of the input as a cached table.
    pub(super) table_bytes: u64,
}

/// A frequent key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledKey {
    /// The key as text.
    pub text: String,
    /// The key as it is shuffled.
    pub encoded: Vec<u8>,
    /// The fraction of all rows that have this key, from 0 to 1.
    pub share: f64,
}

/// An input to sample.
pub struct SampleRequest<'i> {
    pub input: &'i Input,
    /// The index of the input in the join.
    pub input_index: usize,
    /// Whether the estimated table size includes the values, and not only the keys.
    pub needs_rows: bool,
}

impl Sample {
    /// The version of the format that this build reads and writes.
    pub const VERSION: u32 = 1;
    const NOTE: &str = "sample";

    /// Implements [`Sample::take`].
    pub(crate) fn collect(
        driver: &Driver,
        input: &Input,
        keys: &impl Keys,
        input_index: usize,
        full: bool,
    ) -> Result<Self> {
        Ok(Self::sample_inputs(
            driver,
            &[SampleRequest { input, input_index, needs_rows: false }],
            keys,
            full,
        )?
        .remove(0))
    }

    /// Samples several inputs in one job.
    pub(super) fn sample_inputs(
        driver: &Driver,
        inputs: &[SampleRequest],
        keys: &impl Keys,
        full: bool,
    ) -> Result<Vec<Self>> {
        let (reducers, workers) = driver
            .remember(|| Ok((estimate_reducer_count(driver), driver.context.get_parallelism())))?;
        let get_sample_bytes = |input: &Input| match input.bytes() {
            total if full => total,
            total => (total / SAMPLE_DIVISOR).clamp(MIN_BYTES, MAX_BYTES).min(total),
        };
        let source = |&SampleRequest { input, input_index, needs_rows }: &SampleRequest| {
            let rows =
                input.clone().with_shape(keys.shape(input_index)).sample(get_sample_bytes(input));
            (rows, KeyExtractor::new(keys, input_index, needs_rows))
        };
        let sampled_bytes: u64 = inputs.iter().map(|it| get_sample_bytes(it.input)).sum();
        let tasks = workers.min((sampled_bytes >> 20) as usize).max(1);
        let read_statistics = statistics::collect_statistics(
            driver,
            inputs.iter().map(source).collect(),
            reducers,
            tasks,
        )?;
        driver.remember(|| {
            let estimate = |(it, key_statistics): (&SampleRequest, _)| {
                Self::estimate(it.input, get_sample_bytes(it.input), key_statistics, keys)
            };
            Ok(inputs.iter().zip(read_statistics()?).map(estimate).collect())
        })
    }

    /// Extrapolates the statistics of `sampled_bytes` bytes to the whole input.
    fn estimate(
        input: &Input,
        sampled_bytes: u64,
        key_statistics: KeyStatistics,
        keys: &impl Keys,
    ) -> Self {
        let KeyStatistics { rows, nulls, frequent, table_bytes } = key_statistics;
        let sampled_rows = nulls + rows.iter().sum::<u64>();
        let get_fraction = |rows: u64| rows as f64 / sampled_rows.max(1) as f64;
        let scale = (input.bytes() as f64 / sampled_bytes.max(1) as f64).max(1.0);
        // A partial sample needs a higher count to rule out sampling noise.
        let threshold = if sampled_bytes == input.bytes() { 3 } else { 16 };
        let frequent = frequent.into_sorted_vec().into_iter().filter(|it| it.0.0 >= threshold);
        let frequent = frequent.map(|(Reverse(rows), encoded)| SampledKey {
            text: keys.describe(&encoded),
            encoded,
            share: get_fraction(rows),
        });
        let largest = (0..rows.len()).min_by_key(|&index| Reverse(rows[index])).unwrap_or(0);
        let first_file = input.files.first().map(|file| file.name.display().to_string());
        Self {
            version: Self::VERSION,
            first_file: first_file.unwrap_or_default(),
            sampled_rows,
            rows: (sampled_rows as f64 * scale) as u64,
            null_share: get_fraction(nulls),
            keys: frequent.collect(),
            reducers: rows.len(),
            fullest_reducer: largest,
            fullest_share: get_fraction(rows[largest]),
            table_bytes: (table_bytes as f64 * scale) as u64,
        }
    }

    /// The keys that a skewed join of this input with a small one would spread.
    pub fn hot_keys(&self) -> impl Iterator<Item = &SampledKey> {
        let threshold = compute_hot_threshold(1.0 - self.null_share, self.reducers);
        self.keys.iter().filter(move |key| key.share > threshold)
    }

    /// Stores the sample in the `_report.json` of the run's output, as the plan for later joins.
    pub(crate) fn add_to_report(&self, driver: &Driver) -> Result {
        driver.report.add_note(Self::NOTE, self)
    }

    /// Fetches, through the distributed cache, the sample that an earlier run published.
    pub(crate) fn read_from_report(driver: &Driver, directory: &Path) -> Result<Self> {
        let invalid_plan_error = |cause: &dyn std::fmt::Display| {
            Error::new(format!("{} holds no plan from `mr sample`: {cause}", directory.display()))
        };
        let report = cache_file(driver, "plan", &directory.join(Report::FILE_NAME));
        let report: serde_json::Value =
            serde_json::from_slice(report.map_err(|cause| invalid_plan_error(&cause))?.bytes())
                .map_err(|cause| invalid_plan_error(&cause))?;
        let plan = report["notes"].get(Self::NOTE);
        let plan =
            plan.ok_or_else(|| invalid_plan_error(&"it is the output of another job"))?.to_string();
        let name = format_args!("the plan in {}", directory.display());
        metadata_file::parse_versioned(plan.as_bytes(), name, "one from `mr sample`", Self::VERSION)
    }

    /// Whether this is a sample of `input`, judged by the name of the first file.
    pub fn is_of(&self, input: &Input) -> bool {
        input.files.first().is_some_and(|file| file.name.to_string_lossy() == self.first_file)
    }
}

/// Estimates the number of reduce tasks of a shuffle.
pub fn estimate_reducer_count(driver: &Driver) -> usize {
    driver
        .context
        .options()
        .reducers
        .unwrap_or(4 * driver.context.get_parallelism())
        .clamp(1, crate::operators::join::repartition::routes::MAX_CELLS)
}

/// Returns the row count above which a key is hot, in a shuffle of `rows` rows.
pub fn compute_hot_threshold(rows: f64, reducers: usize) -> f64 {
    HOT_KEY_FRACTION * rows / reducers as f64
}
