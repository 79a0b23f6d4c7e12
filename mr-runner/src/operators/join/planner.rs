//! Chooses the inputs that a join caches, and the grid of each key. Every value that could differ
//! in a replay of `main` is stored in the replay log.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use mr_core::Result;
use serde::{Deserialize, Serialize};

use super::options::{How, Strategy};
use super::repartition::routes::Grid;
use super::sample::{Sample, SampleRequest, compute_hot_threshold, estimate_reducer_count};
use super::semantics::JoinSemantics;
use super::{Join, RawJoiner, format_input_name};
use crate::driver::Driver;
use crate::report::model::HotKey;

/// An input smaller than the free memory divided by this is assumed to fit, without a sample.
const SMALL_INPUT_DIVISOR: u64 = 32;
/// The cost of shuffling a byte (write, send, read) relative to replicating it (send).
const SHUFFLE_COST: u64 = 2;

/// The input sizes and resources that are known before any row is read.
#[derive(Serialize, Deserialize)]
struct InputStatistics {
    decoded_bytes: Vec<u64>,
    free_memory: u64,
    machines: u64,
    reducers: usize,
}

pub struct JoinPlanner<'a, J> {
    join: &'a Join<J>,
    driver: &'a Driver,
    semantics: JoinSemantics,
    statistics: InputStatistics,
    pub samples: Vec<Option<Sample>>,
    pub reasons: Vec<String>,
}

/// The grids of the hot keys, and the grid of all other keys.
pub struct RoutingPlan {
    pub hot: Vec<(Vec<u8>, Grid, HotKey)>,
    pub others: Grid,
}

impl<'a, J: RawJoiner> JoinPlanner<'a, J> {
    pub fn new(join: &'a Join<J>, driver: &'a Driver, semantics: JoinSemantics) -> Result<Self> {
        let statistics = driver.remember(|| {
            let decoded_bytes =
                join.inputs.iter().map(|it| it.estimate_decoded_bytes()).collect::<Result<_>>()?;
            let machines = driver.context.resources.workers as u64;
            Ok(InputStatistics {
                decoded_bytes,
                free_memory: driver.context.pool.get_unreserved_bytes(),
                machines,
                reducers: estimate_reducer_count(driver),
            })
        })?;
        let samples = vec![None; semantics.input_count];
        Ok(Self { join, driver, semantics, statistics, samples, reasons: Vec::new() })
    }

    /// Returns the largest of `inputs`, or the first on a tie. An input without files has no tasks,
    /// so it ranks last.
    pub fn find_largest(&self, inputs: impl Iterator<Item = usize>) -> usize {
        let size = |&index: &usize| {
            (self.statistics.decoded_bytes[index], !self.join.inputs[index].files.is_empty())
        };
        inputs.min_by_key(|input| std::cmp::Reverse(size(input))).unwrap_or(0)
    }

    /// Formats the size estimates of `input` for `Options::explain`.
    pub fn describe_input(&self, input: usize) -> String {
        let (stored, decoded_bytes) =
            (self.join.inputs[input].bytes(), self.statistics.decoded_bytes[input]);
        let mut text =
            format!("{} stored, about {} decoded", ByteSize(stored), ByteSize(decoded_bytes));
        if let Some(Sample { rows, null_share, .. }) = &self.samples[input] {
            text += &format!(", about {rows} rows, {:.1}% NULL keys", null_share * 100.0);
        }
        text
    }

    /// Returns the inputs to cache, smallest first, each with its estimated table size in bytes.
    pub fn choose_cached_inputs(&mut self, strategy: Strategy) -> Result<Vec<(usize, u64)>> {
        if matches!(
            strategy,
            Strategy::Repartition | Strategy::Skewed | Strategy::Salted | Strategy::Merge
        ) {
            return Ok(Vec::new());
        }
        // `UnmatchedRowReducer` pads a cached row, but cannot join it to further inputs.
        let must_stream_left = self.semantics.how == How::Left && self.semantics.input_count > 2;
        let largest = self.find_largest(0..self.semantics.input_count);
        let streamed = if must_stream_left { 0 } else { largest };
        let mut inputs: Vec<_> =
            (0..self.semantics.input_count).filter(|&it| it != streamed).collect();
        inputs.sort_by_key(|&input| self.statistics.decoded_bytes[input]);

        let (mut cached, mut cached_bytes) = (Vec::new(), 0);
        for input in inputs {
            let InputStatistics { free_memory, machines, .. } = self.statistics;
            let (name, decoded_bytes) =
                (format_input_name(input), self.statistics.decoded_bytes[input]);
            if decoded_bytes > free_memory / SMALL_INPUT_DIVISOR {
                self.ensure_sampled(&[input])?;
            }
            let bytes = self.samples[input].as_ref().map_or(decoded_bytes, |it| it.table_bytes);
            // Adds a third for the tasks' working memory and for estimation error.
            let required_bytes = (cached_bytes + bytes).saturating_mul(4) / 3;
            let fits = self
                .driver
                .remember(|| Ok(self.driver.context.pool.can_reserve(required_bytes)))?;
            let shuffled = self.statistics.decoded_bytes[largest] + decoded_bytes;
            let is_cheaper = bytes.saturating_mul(machines - 1) <= SHUFFLE_COST * shuffled;
            let table = format!("the {name} side, about {} as a table,", ByteSize(bytes));
            let budget = ByteSize(free_memory);
            self.reasons.push(match (strategy, fits, is_cheaper) {
                (Strategy::Auto, false, _) => format!("{table} is too large for {budget}"),
                (Strategy::Auto, _, false) => {
                    format!("{table} costs more to copy to {machines} machines than to shuffle")
                }
                (Strategy::Auto, ..) => format!("{table} fits in {budget}"),
                _ => format!("{table} is cached"),
            });
            if strategy != Strategy::Auto || (fits && is_cheaper) {
                cached.push((input, bytes));
                cached_bytes += bytes;
            }
        }
        Ok(cached)
    }

    /// Chooses the grids for the keys of the `shuffled` inputs.
    pub fn plan_routing(&mut self, strategy: Strategy, shuffled: &[usize]) -> Result<RoutingPlan> {
        let mut routing = RoutingPlan { hot: Vec::new(), others: Grid::SINGLE };
        let (join, semantics) = (self.join, self.semantics);
        let can_shard =
            |&input: &usize| semantics.needs_rows(input) && !semantics.requires_unique(input);
        let shardable: Vec<_> = shuffled.iter().copied().filter(can_shard).collect();
        if matches!(strategy, Strategy::Repartition | Strategy::Merge) || shardable.is_empty() {
            return Ok(routing);
        }
        let is_user_specified =
            !(join.hot.is_empty() && join.samples.is_empty() && join.salt.is_none());
        if is_user_specified {
            self.samples.fill(None);
            join.samples.iter().for_each(|(input, it)| self.samples[*input] = Some(it.clone()));
        } else {
            self.ensure_sampled(shuffled)?;
        }

        let largest = self.find_largest(shardable.iter().copied());
        let grid = |shard_counts: &dyn Fn(usize) -> usize| {
            let get_count =
                |input| if shardable.contains(&input) { shard_counts(input) } else { 1 };
            Grid::new(&(0..semantics.input_count).map(get_count).collect::<Vec<_>>())
        };
        let shard_largest = |count| grid(&|input| if input == largest { count } else { 1 });
        let reducers = self.statistics.reducers;
        let total: f64 =
            shuffled.iter().map(|&it| self.estimate_rows(it, |s| 1.0 - s.null_share)).sum();
        if strategy == Strategy::Salted && join.hot.is_empty() {
            let largest_partition: f64 =
                shuffled.iter().map(|&it| self.estimate_rows(it, |s| s.fullest_share)).sum();
            let skew = largest_partition * reducers as f64 / total.max(1.0);
            let salt = join.salt.unwrap_or((skew.round() as usize).clamp(1, reducers));
            let name = format_input_name(largest);
            self.reasons.push(format!("each key's {name} rows are cut into {salt}"));
            if join.salt.is_none() {
                self.reasons.push(format!("the fullest partition has {skew:.1} times its share"));
            }
            routing.others = shard_largest(salt)?;
            return Ok(routing);
        }

        // Each frequent key's fraction of each input's rows.
        let mut frequent = BTreeMap::<&[u8], Vec<f64>>::new();
        for (input, sample) in self.samples.iter().enumerate() {
            for key in sample.iter().flat_map(|sample| &sample.keys) {
                frequent.entry(&key.encoded).or_insert(vec![0.0; semantics.input_count])[input] =
                    key.share;
            }
        }
        let mut grids = BTreeMap::new();
        for (key, fractions) in &frequent {
            let rows = |input: usize| self.estimate_rows(input, |_| fractions[input]);
            let rows: Vec<_> = (0..semantics.input_count).map(rows).collect();
            let shard_counts = choose_shard_counts(
                &rows,
                &shardable,
                compute_hot_threshold(total, reducers),
                reducers,
            );
            grids.insert(*key, grid(&|input| shard_counts[input])?);
        }
        for (key, shard_counts) in &join.hot {
            let named = match shard_counts {
                Some(shard_counts) => grid(&|input| shard_counts.get(input).copied().unwrap_or(1))?,
                None => shard_largest(join.salt.unwrap_or(reducers))?,
            };
            grids.insert(key, named);
        }
        for (key, grid) in grids.into_iter().filter(|(_, grid)| *grid != Grid::SINGLE) {
            let get_fraction =
                |input: usize| frequent.get(key).map_or(0.0, |fractions| fractions[input]);
            let (left_share, right_share) = (get_fraction(0), get_fraction(1));
            let (text, size) = (join.joiner.describe(key), (grid.0[0], grid.0[1]));
            let report = HotKey { key: text, left_share, right_share, grid: size };
            routing.hot.push((key.to_vec(), grid, report));
        }
        let get_max_fraction = |hot: &HotKey| hot.left_share.max(hot.right_share);
        routing.hot.sort_by(|a, b| get_max_fraction(&b.2).total_cmp(&get_max_fraction(&a.2)));
        let source = if is_user_specified { "as given" } else { "by a sample" };
        self.reasons.push(format!("hot keys, {source}: {}", routing.hot.len()));
        Ok(routing)
    }

    /// Samples those of the inputs that have no sample yet.
    fn ensure_sampled(&mut self, input_indices: &[usize]) -> Result {
        let Join { inputs, joiner, .. } = self.join;
        let requests =
            input_indices.iter().filter(|&&input_index| self.samples[input_index].is_none());
        let requests = Vec::from_iter(requests.map(|&input_index| SampleRequest {
            input: &inputs[input_index],
            input_index,
            needs_rows: self.semantics.needs_rows(input_index),
        }));
        if !requests.is_empty() {
            let samples = Sample::sample_inputs(self.driver, &requests, joiner, false)?;
            requests
                .iter()
                .zip(samples)
                .for_each(|(it, sample)| self.samples[it.input_index] = Some(sample));
        }
        Ok(())
    }

    /// Converts a fraction of an input's rows to a row count. Returns 0 if there is no sample.
    fn estimate_rows(&self, input: usize, get_fraction: impl Fn(&Sample) -> f64) -> f64 {
        self.samples[input].as_ref().map_or(0.0, |sample| sample.rows as f64 * get_fraction(sample))
    }
}

/// Greedily chooses each input's shard count for a key with these `rows`, until no shard exceeds
/// `max_shard_rows` or there is one cell per reducer. Sharding one input replicates all others, so
/// the input with the largest shards is split first.
fn choose_shard_counts(
    rows: &[f64],
    shardable: &[usize],
    max_shard_rows: f64,
    reducers: usize,
) -> Vec<usize> {
    let mut shard_counts = vec![1; rows.len()];
    loop {
        let cells: usize = shard_counts.iter().product();
        let shard_rows = |input: usize| rows[input] / shard_counts[input] as f64;
        let has_free_reducers =
            |&input: &usize| cells / shard_counts[input] * (shard_counts[input] + 1) <= reducers;
        let largest =
            shardable.iter().copied().max_by(|&a, &b| shard_rows(a).total_cmp(&shard_rows(b)));
        match largest
            .filter(|input| shard_rows(*input) > max_shard_rows && has_free_reducers(input))
        {
            Some(input) => shard_counts[input] += 1,
            None => return shard_counts,
        }
    }
}
