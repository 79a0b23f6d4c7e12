//! Steps in which a reducer or a join feeds the next shuffle, without writing its rows.
//!
//! | Module | Role |
//! |---|---|
//! | `job` | The finished builder, with its types erased |
//! | `reducer` | A [`ChainedReducer`] as the source of a shuffle. `join::fused` has the other sources |
//! | `writer` | A task's sort buffer for the next shuffle, with or without a combiner |
//! | `colocated` | Runs the next reducer in the source's task, on keys that need no shuffle |

pub(crate) mod colocated;
pub(crate) mod job;
pub(crate) mod reducer;
pub(crate) mod writer;

use mr_core::{ChainedReducer, Combiner, Mapper, Reducer};

use self::job::ChainedJob;
use self::reducer::NextReducer;
use self::writer::{CombiningWriter, PlainWriter, ShuffleWriter};
use crate::task::chained_stage::ChainedStage;

type Key<'a, M> = <M as Mapper>::Key<'a>;
type Value<'a, M> = <M as Mapper>::Value<'a>;

/// The part of a job that precedes a [`Shuffle`].
pub trait ShuffleSource<'j> {
    /// A type whose `Key` and `Value` are those that the source emits.
    type Pairs: Mapper;

    /// Returns the job so far, whose last tasks emit to a clone of `writer`.
    fn connect_writer(self, writer: impl ShuffleWriter<Self::Pairs> + 'j) -> ChainedJob<'j>;
}

/// Keys and values on their way to a reducer, from [`Job::chain`](crate::Job::chain),
/// [`Join::map`](crate::Join::map) or [`Join::map_values`](crate::Join::map_values).
///
/// The whole chain is one step. No rows are written between its reducers.
///
/// ```
/// # use mr_runner::*;
/// /// Emits each word's count as a key.
/// #[derive(Clone)]
/// struct CountWord;
///
/// impl ChainedReducer for CountWord {
///     type Key<'a> = &'a str;
///     type Value<'a> = u64;
///     type NextKey<'a> = u64;
///     type NextValue<'a> = u32;
///
///     fn reduce(
///         &mut self,
///         _: &str,
///         counts: Values<Chained<Self>>,
///         out: &mut impl Emit<Chained<Self>>,
///     ) -> Result {
///         out.emit(counts.sum(), 1)
///     }
/// }
///
/// # #[derive(Clone)]
/// # struct Sum;
/// impl Reducer for Sum {
///     type Key<'a> = u64;
///     type Value<'a> = u32;
///     # fn reduce(&mut self, key: u64, values: Values<Self>, out: &mut Output) -> Result {
///     #     out.write(&(key, values.sum::<u32>()))
///     # }
///     // ...
/// }
///
/// fn count_frequencies(run: &Run, text: Input) -> Result<Counters> {
///     let split = map_fn(|line: &str, out| words(line).try_for_each(|word| out.emit(word, 1)));
///     let frequencies = Job::chain(CountWord).map(text, split);
///     frequencies.combine(|total: &mut u32, count| *total += count).reduce(Sum).run(run)
/// }
/// ```
///
/// A reducer of other types does not compile:
///
/// ```compile_fail,E0271
/// # use mr_runner::*;
/// fn connect<C, R>(first: C, second: R)
/// where
///     C: for<'a> ChainedReducer<NextKey<'a> = u64, NextValue<'a> = u32>,
///     R: for<'a> Reducer<Key<'a> = u64, Value<'a> = i32>,
/// {
///     _ = Job::chain(first).reduce(second);
/// }
/// ```
///
/// Nor does a combiner of another type:
///
/// ```compile_fail,E0271
/// # use mr_runner::*;
/// fn connect<C: for<'a> ChainedReducer<NextValue<'a> = u32>>(first: C) {
///     _ = Job::chain(first).combine::<i32, _>(|total: &mut i32, count: i32| *total += count);
/// }
/// ```
#[must_use = "a shuffle does nothing until `reduce`, and then `run` or `keep`, is called"]
pub struct Shuffle<S, W = PlainWriter> {
    source: S,
    writer: W,
}

impl<S> Shuffle<S> {
    pub(crate) fn new(source: S) -> Self {
        Self { source, writer: PlainWriter::default() }
    }
}

impl<'j, S: ShuffleSource<'j>> Shuffle<S> {
    /// Combines the values before they are shuffled, as
    /// [`Job::map_combine`](crate::Job::map_combine) does.
    pub fn combine<V, C>(self, combiner: C) -> Shuffle<S, CombiningWriter<V, C>>
    where
        S::Pairs: for<'a> Mapper<Value<'a> = V>,
        C: Combiner<V>,
    {
        Shuffle { source: self.source, writer: CombiningWriter::new(combiner) }
    }
}

impl<'j, S: ShuffleSource<'j>, W: ShuffleWriter<S::Pairs> + 'j> Shuffle<S, W> {
    /// Ends the chain with `reducer`, which writes the job's rows.
    pub fn reduce<R>(self, reducer: R) -> ChainedJob<'j>
    where
        R: for<'a> Reducer<Key<'a> = Key<'a, S::Pairs>, Value<'a> = Value<'a, S::Pairs>> + 'j,
    {
        self.source.connect_writer(self.writer).add_stage(ChainedStage::new(reducer))
    }

    /// Continues the chain with `reducer`, which emits to a further shuffle.
    pub fn chain<C>(self, reducer: C) -> Shuffle<NextReducer<'j, C>>
    where
        C: for<'a> ChainedReducer<Key<'a> = Key<'a, S::Pairs>, Value<'a> = Value<'a, S::Pairs>>
            + 'j,
    {
        Shuffle::new(NextReducer { job: self.source.connect_writer(self.writer), reducer })
    }
}
