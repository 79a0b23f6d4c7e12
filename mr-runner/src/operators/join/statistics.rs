//! The sampling job: counts the rows of each key, and aggregates them per input.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use mr_core::key::Encoded;
use mr_core::{
    Buffer, Emit, Mapper, Output, Reducer, Result, Row, SideOutput, Task, Values, hash_partition,
    value,
};
use mr_distcache::ShardWriter;
use serde::{Deserialize, Serialize};

use super::Keys;
use super::extract::KeyExtractor;
use crate::driver::Driver;
use crate::plan::input::Input;
use crate::task::job::Job;

const MAX_KEYS: usize = 1024;
/// Longer keys are counted, but not listed.
const MAX_KEY_LEN: usize = 1024;

/// Counts the rows of `inputs` for a shuffle with `reducers` partitions, in up to `tasks` reduce
/// tasks. Returns a function that reads the results, which a replaying worker need not call.
pub fn collect_statistics<K: Keys>(
    driver: &Driver,
    inputs: Vec<(Input, KeyExtractor<K>)>,
    reducers: usize,
    tasks: usize,
) -> Result<impl FnOnce() -> Result<Vec<KeyStatistics>>> {
    let mut totals =
        vec![KeyStatistics { rows: vec![0; reducers], ..KeyStatistics::default() }; inputs.len()];
    let mut job =
        Job::new(StatisticsReducer { totals: totals.clone(), side_output: SideOutput::default() });
    for (input_index, (input, extractor)) in (0..).zip(inputs) {
        let mapper = KeyCountMapper { input_index, extractor, value_bytes: 0 };
        job = job.map_combine(input, mapper, |sum: &mut u64, addend| *sum += addend);
    }
    let (outputs, handle) = driver.run_side_output_job(job.reducers(tasks).name("sample"))?;
    Ok(move || {
        handle.record_read()?;
        for file in &outputs.files {
            let task_statistics: Vec<KeyStatistics> =
                value::decode(&driver.context.storage().read_file(&file.path)?)?;
            totals
                .iter_mut()
                .zip(task_statistics)
                .for_each(|(key_statistics, addend)| key_statistics.merge(addend));
        }
        Ok(totals)
    })
}

/// The key distribution of one input's sample.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeyStatistics {
    /// The number of rows in each hash partition.
    pub rows: Vec<u64>,
    pub nulls: u64,
    /// A min-heap of the `MAX_KEYS` most frequent keys, with their row counts.
    pub frequent: BinaryHeap<(Reverse<u64>, Vec<u8>)>,
    /// The size in bytes of the rows as a cached table.
    pub table_bytes: u64,
}

impl KeyStatistics {
    fn add(&mut self, key: &[u8], rows: u64) {
        let partition = hash_partition(key, self.rows.len());
        self.rows[partition] += rows;
        self.table_bytes += (key.len() + ShardWriter::BYTES_PER_KEY) as u64 + rows;
        if rows > 1 && key.len() <= MAX_KEY_LEN {
            self.update_frequent_keys(rows, key);
        }
    }

    fn update_frequent_keys(&mut self, rows: u64, key: &[u8]) {
        let is_more_frequent =
            |minimum: &(Reverse<u64>, Vec<u8>)| (Reverse(rows), key) < (minimum.0, &minimum.1);
        if self.frequent.len() < MAX_KEYS || self.frequent.peek().is_some_and(is_more_frequent) {
            self.frequent.push((Reverse(rows), key.to_vec()));
        }
        if self.frequent.len() > MAX_KEYS {
            self.frequent.pop();
        }
    }

    fn merge(&mut self, other: Self) {
        self.rows.iter_mut().zip(other.rows).for_each(|(rows, addend)| *rows += addend);
        other.frequent.iter().for_each(|(rows, key)| self.update_frequent_keys(rows.0, key));
        self.nulls += other.nulls;
        self.table_bytes += other.table_bytes;
    }
}

/// Identifies the statistic that a shuffled count belongs to.
#[derive(Serialize, Deserialize)]
enum StatisticKey<'a> {
    Rows(#[serde(borrow)] Encoded<'a>),
    Nulls,
    ValueBytes,
}

#[derive(Clone)]
struct KeyCountMapper<K> {
    /// The index of its input in the sampling job.
    input_index: u8,
    extractor: KeyExtractor<K>,
    value_bytes: u64,
}

impl<K: Keys> Mapper for KeyCountMapper<K> {
    type In<'a> = Row<'a>;
    type Key<'a> = (u8, StatisticKey<'a>);
    type Value<'a> = u64;

    fn map(&mut self, row: Row, out: &mut impl Emit<Self>) -> Result {
        if self.extractor.split(row)? {
            self.value_bytes += self.extractor.value.len() as u64;
            out.emit((self.input_index, StatisticKey::Rows(Encoded(&self.extractor.key))), 1)?;
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        out.emit((self.input_index, StatisticKey::Nulls), self.extractor.null_count)?;
        out.emit((self.input_index, StatisticKey::ValueBytes), self.value_bytes)
    }
}

/// Accumulates the statistics of each input over one reduce task's keys.
#[derive(Clone)]
struct StatisticsReducer {
    totals: Vec<KeyStatistics>,
    side_output: SideOutput,
}

impl Reducer for StatisticsReducer {
    type Key<'a> = (u8, StatisticKey<'a>);
    type Value<'a> = u64;

    fn start(&mut self, task: &Task) -> Result {
        self.side_output = task.side_output.clone();
        Ok(())
    }

    fn reduce(&mut self, key: (u8, StatisticKey), counts: Values<Self>, _: &mut Output) -> Result {
        let (key_statistics, count) = (&mut self.totals[usize::from(key.0)], counts.sum());
        match key.1 {
            StatisticKey::Rows(key) => key_statistics.add(key.0, count),
            StatisticKey::Nulls => key_statistics.nulls += count,
            StatisticKey::ValueBytes => key_statistics.table_bytes += count,
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Output) -> Result {
        let mut bytes = Buffer::default();
        value::encode(&self.totals, &mut bytes)?;
        self.side_output.get_sink()?.append(&bytes)
    }
}
