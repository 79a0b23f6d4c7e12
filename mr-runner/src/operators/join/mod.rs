//! Equi-joins. Every strategy configures one of two algorithms: broadcast or repartition.
//!
//! | Module | Role |
//! |---|---|
//! | `planner` | Chooses the inputs to cache and the grids of hot keys, from `sample` and `statistics` |
//! | `execution` | Runs the join's steps, and falls back to another strategy at a memory limit |
//! | `broadcast` | Hash join in the mappers: one input probes the cached tables of all others |
//! | `repartition` | Fragment-and-replicate join in the reducers, over one shuffle or sorted runs |
//! | `merge` | Finds the inputs of `repartition` that need no shuffle |
//! | `semantics` | Decides which rows a key produces, for both algorithms |
//! | `fused` | Emits the rows to a further shuffle |

pub(crate) mod broadcast;
pub(crate) mod default_row;
pub(crate) mod execution;
mod explanation;
pub(crate) mod extract;
pub(crate) mod fused;
pub(crate) mod key_value_batch;
pub(crate) mod merge;
pub(crate) mod options;
pub(crate) mod planner;
pub(crate) mod repartition;
pub(crate) mod sample;
pub(crate) mod semantics;
pub(crate) mod statistics;
pub(crate) mod typed;

use mr_core::output::Encoder;
use mr_core::{Batch, Buffer, Output, Result, Row, Shape, Task};

use self::options::{How, Strategy, Validate};
use self::sample::Sample;
use crate::plan::input::Input;
use crate::plan::output_settings::{OutputSettings, define_output_setters};
use crate::plan::record_type::RecordType;
use crate::task::chained_stage::ChainedStage;

/// The maximum number of inputs: the number of bits in an `InputSet`.
const MAX_INPUTS: usize = 8;
/// The fraction of a task's memory that buffers the rows of one key. Further rows are spilled.
const ROW_BUFFER_MEMORY_FRACTION: f64 = 0.125;
/// The largest fraction for the joiner's state: that of a job, less the row buffers.
const MAX_STATE_FRACTION: f64 = 0.75 - ROW_BUFFER_MEMORY_FRACTION;

/// Extracts the join key and the value from each row.
pub trait Keys: Clone + Send {
    /// Returns the shape that the rows of this input must have.
    fn shape(&self, _input: usize) -> Shape {
        Shape::Any
    }

    /// Returns the type as which the rows of this input are deserialized, if they are.
    #[doc(hidden)]
    fn get_record_type(&self, _input: usize) -> Option<RecordType> {
        None
    }

    /// Appends the row's [encoded](mr_core::key::encode) key to `key`, and all that is needed of the
    /// row later to `value`, if that is given. Returns false if the key is NULL.
    fn split(
        &mut self,
        input: usize,
        row: Row,
        key: &mut Buffer,
        value: Option<&mut Buffer>,
    ) -> Result<bool>;

    /// Formats an encoded key for reports and errors.
    fn describe(&self, key: &[u8]) -> String;
}

/// A join on bytes, for any number of inputs and for columns that are known only at run time.
/// For two inputs of your own types, implement [`Joiner`](crate::Joiner) instead.
pub trait RawJoiner: Keys {
    /// Whether the first chained stage groups by the join key.
    #[doc(hidden)]
    const IS_GROUPED: bool = false;

    /// Called once, with the encoder of the output's rows. A value that is already in its encoding
    /// can be copied to the output.
    fn prepare(&mut self, _encoder: &Encoder) -> Result {
        Ok(())
    }

    /// Called once in each task that may call [`join`](Self::join), before its first row.
    fn start(&mut self, _task: &Task) -> Result {
        Ok(())
    }

    /// Called for each row of the result, with one value for each input. An input that has no
    /// match gives `None`, as does the right one of a semi join.
    fn join(&mut self, values: &[Option<&[u8]>], out: &mut Output) -> Result;

    /// Called by a broadcast join before the rows of a batch of the probing `input`. If it returns
    /// true, [`split`](Keys::split) must accept all of them, and their values are joined before
    /// [`finish_batch`](Self::finish_batch). They may therefore refer to the batch.
    fn start_batch(&mut self, _input: usize, _batch: &Batch, _out: &mut Output) -> Result<bool> {
        Ok(false)
    }

    /// Ends the batch for which [`start_batch`](Self::start_batch) returned true.
    fn finish_batch(&mut self, _out: &mut Output) -> Result {
        Ok(())
    }

    /// Called once in each task that called [`start`](Self::start), after its last row.
    fn finish(&mut self, _out: &mut Output) -> Result {
        Ok(())
    }

    /// Returns the shuffles and reducers to which `join` emits.
    #[doc(hidden)]
    fn get_chained_stages(&self) -> &[ChainedStage<'_>] {
        &[]
    }

    /// Called if `IS_GROUPED`, before the rows of an encoded `key` that no other task joins.
    #[doc(hidden)]
    fn start_group(&mut self, _key: &[u8]) -> Result {
        Ok(())
    }

    /// Ends the rows of [`start_group`](Self::start_group).
    #[doc(hidden)]
    fn finish_group(&mut self, _out: &mut Output) -> Result {
        Ok(())
    }
}

/// A join of inputs on one key. Its settings change its speed, and only [`how`](Self::how) changes
/// its rows. See [`Joiner`](crate::Joiner) for an example.
#[must_use = "a join does nothing until `run` or `keep` is called"]
pub struct Join<J> {
    joiner: J,
    inputs: Vec<Input>,
    how: How,
    strategy: Strategy,
    salt: Option<usize>,
    /// Encoded hot keys, each with its optional shard count per input.
    hot: Vec<(Vec<u8>, Option<Vec<usize>>)>,
    samples: Vec<(usize, Sample)>,
    validate: Option<Validate>,
    output: OutputSettings,
    name: String,
    state_fraction: f64,
}

impl<J: RawJoiner> Join<J> {
    /// An inner join of two to eight inputs.
    pub fn raw(joiner: J, inputs: impl IntoIterator<Item = Input>) -> Self {
        let (how, strategy, salt, hot, samples, validate, output) = Default::default();
        let inputs = inputs.into_iter().collect();
        let (name, state_fraction) = ("join".to_owned(), 0.0);
        Self {
            joiner,
            inputs,
            how,
            strategy,
            salt,
            hot,
            samples,
            validate,
            output,
            name,
            state_fraction,
        }
    }

    /// Chooses which rows the join gives.
    pub fn how(self, how: How) -> Self {
        Self { how, ..self }
    }

    /// Chooses how the join runs.
    pub fn using(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// Spreads every key over this many reducers: [`Strategy::Salted`] without a sample.
    pub fn salt(self, count: usize) -> Self {
        Self { salt: Some(count), ..self }
    }

    /// Declares an encoded key as hot, which disables sampling. `shard_counts` is the number of shards of
    /// each input's rows. By default the largest input has one shard per reducer.
    pub fn hot_encoded(mut self, key: &[u8], shard_counts: Option<&[usize]>) -> Self {
        self.hot.push((key.to_vec(), shard_counts.map(<[usize]>::to_vec)));
        self
    }

    /// Takes hot keys from `sample`, which is of the input with index `input`, instead of sampling.
    pub fn plan(mut self, input: usize, sample: Sample) -> Self {
        self.samples.push((input, sample));
        self
    }

    /// Fails the join if a key has duplicates in an input that `validate` requires to be unique.
    pub fn validate(self, validate: Validate) -> Self {
        Self { validate: Some(validate), ..self }
    }

    /// Names the join in progress, errors and the report. The default is `join`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Leaves this fraction of each task's memory, up to 0.625, to the joiner's own state, as
    /// [`Job::reserve_memory`](crate::Job::reserve_memory) does.
    pub fn reserve_memory(self, fraction: f64) -> Self {
        Self { state_fraction: fraction.clamp(0.0, MAX_STATE_FRACTION), ..self }
    }

    define_output_setters!(output);

    /// Replaces the joiner with the result of `convert`.
    fn map_joiner<Other>(self, convert: impl FnOnce(J) -> Other) -> Join<Other> {
        let Self {
            joiner,
            inputs,
            how,
            strategy,
            salt,
            hot,
            samples,
            validate,
            output,
            name,
            state_fraction,
        } = self;
        let joiner = convert(joiner);
        Join {
            joiner,
            inputs,
            how,
            strategy,
            salt,
            hot,
            samples,
            validate,
            output,
            name,
            state_fraction,
        }
    }
}

/// Returns the name of an input in counters and messages.
fn format_input_name(input: usize) -> String {
    ["left", "right"].get(input).map_or_else(|| format!("input{}", input + 1), |&name| name.into())
}

/// Returns the name of an input's counter. `rows` is `matched`, `unmatched` or `null`.
fn format_counter_name(input: usize, rows: &str) -> String {
    format!("join.{}.{rows}", format_input_name(input))
}
