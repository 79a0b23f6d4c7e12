//! A [`ChainedReducer`] as the source of a [`Shuffle`].

use mr_core::cogroup::{Left, Right, Select, Selected};
use mr_core::{Chained, ChainedReducer, Combiner, Mapper, Output, Reducer, Result, Task, Values};
use serde::Serialize;

use super::job::{ChainSettings, ChainedJob, run_job};
use super::writer::{ChainEmitter, ShuffleWriter};
use super::{Shuffle, ShuffleSource};
use crate::operators::partitioned::Partitioned;
use crate::plan::input::Input;
use crate::task::chained_shuffle::ChainedShuffle;
use crate::task::chained_stage::ChainedStage;
use crate::task::job::{Job, get_default_name, get_short_type_name};

/// The first reducer of a chain, and the job that has its inputs.
pub struct FirstReducer<'j, C> {
    job: Job<'j, Chained<C>>,
    reducer: C,
}

/// A later reducer of a chain, and all that precedes it.
pub struct NextReducer<'j, C> {
    pub(super) job: ChainedJob<'j>,
    pub(super) reducer: C,
}

impl<'j, C: ChainedReducer + 'j> Job<'j, Chained<C>> {
    /// Starts a job whose `reducer` feeds another shuffle. Add its inputs, and then the next
    /// reducer. See [`Shuffle`] for an example.
    #[track_caller]
    pub fn chain(reducer: C) -> Shuffle<FirstReducer<'j, C>> {
        Shuffle::new(FirstReducer { job: Self::declare(&get_default_name::<C>()), reducer })
    }
}

impl<'j, C: ChainedReducer + 'j> Shuffle<FirstReducer<'j, C>> {
    /// Adds an input of the first reducer, as [`Job::map`] does.
    pub fn map<M>(mut self, input: Input, mapper: M) -> Self
    where
        M: for<'a> Mapper<Key<'a> = C::Key<'a>, Value<'a> = C::Value<'a>> + 'j,
    {
        self.source.job = self.source.job.map(input, mapper);
        self
    }

    /// Adds pairs that are already shuffled to the first reducer's input, as [`Job::merge`] does.
    pub fn merge<M>(mut self, input: &Partitioned<M>) -> Self
    where
        M: for<'a> Mapper<Key<'a> = C::Key<'a>, Value<'a> = C::Value<'a>>,
    {
        self.source.job = self.source.job.merge(input);
        self
    }

    /// Adds an input of the first reducer, as [`Job::map_combine`] does.
    pub fn map_combine<M, V>(
        mut self,
        input: Input,
        mapper: M,
        combiner: impl Combiner<V> + 'j,
    ) -> Self
    where
        M: for<'a> Mapper<Key<'a> = C::Key<'a>, Value<'a> = V> + 'j,
        C: for<'a> ChainedReducer<Value<'a> = V>,
        V: Serialize,
    {
        self.source.job = self.source.job.map_combine(input, mapper, combiner);
        self
    }
}

/// A chain whose first reducer's `Value` is a [`Cogrouped`](crate::Cogrouped).
impl<'j, C> Shuffle<FirstReducer<'j, C>>
where
    C: for<'a> ChainedReducer<Value<'a>: Select<Left> + Select<Right>> + 'j,
{
    /// Adds an input to the left side of the first reducer, as [`Job::map_left`] does.
    pub fn map_left<M>(mut self, input: Input, mapper: M) -> Self
    where
        M: for<'a> Mapper<Key<'a> = C::Key<'a>, Value<'a> = Selected<'a, Chained<C>, Left>> + 'j,
    {
        self.source.job = self.source.job.map_left(input, mapper);
        self
    }

    /// Adds an input to the right side of the first reducer, as [`Job::map_right`] does.
    pub fn map_right<M>(mut self, input: Input, mapper: M) -> Self
    where
        M: for<'a> Mapper<Key<'a> = C::Key<'a>, Value<'a> = Selected<'a, Chained<C>, Right>> + 'j,
    {
        self.source.job = self.source.job.map_right(input, mapper);
        self
    }

    /// Adds an input to the left side of the first reducer, as [`Job::map_combine_left`] does.
    pub fn map_combine_left<M, V: Serialize>(
        mut self,
        input: Input,
        mapper: M,
        combiner: impl Combiner<V> + 'j,
    ) -> Self
    where
        M: for<'a> Mapper<Key<'a> = C::Key<'a>, Value<'a> = V> + 'j,
        C: for<'a> ChainedReducer<Value<'a>: Select<Left, Value = V>>,
    {
        self.source.job = self.source.job.map_combine_left(input, mapper, combiner);
        self
    }

    /// Adds an input to the right side of the first reducer, as [`Job::map_combine_right`] does.
    pub fn map_combine_right<M, V: Serialize>(
        mut self,
        input: Input,
        mapper: M,
        combiner: impl Combiner<V> + 'j,
    ) -> Self
    where
        M: for<'a> Mapper<Key<'a> = C::Key<'a>, Value<'a> = V> + 'j,
        C: for<'a> ChainedReducer<Value<'a>: Select<Right, Value = V>>,
    {
        self.source.job = self.source.job.map_combine_right(input, mapper, combiner);
        self
    }
}

impl<'j, C: ChainedReducer + 'j> ShuffleSource<'j> for FirstReducer<'j, C> {
    type Pairs = Chained<C>;

    fn connect_writer(self, writer: impl ShuffleWriter<Chained<C>> + 'j) -> ChainedJob<'j> {
        let reducer = EmittingReducer { reducer: self.reducer, writer, stage_index: 0 };
        let job = self.job.set_reducer(reducer);
        ChainedJob::new(ChainSettings::default(), move |driver, settings, is_last| {
            let ChainSettings { name, stages, output, state_fraction } = settings;
            let job = name.into_iter().fold(job, Job::name).reserve_memory(state_fraction);
            let destination = output.destination.clone();
            run_job(driver, job.set_chained_stages(stages).set_output(output), destination, is_last)
        })
    }
}

impl<'j, C: ChainedReducer + 'j> ShuffleSource<'j> for NextReducer<'j, C> {
    type Pairs = Chained<C>;

    fn connect_writer(self, writer: impl ShuffleWriter<Chained<C>> + 'j) -> ChainedJob<'j> {
        let stage_index = self.job.count_stages() + 1;
        let stage =
            ChainedStage::new(EmittingReducer { reducer: self.reducer, writer, stage_index });
        self.job.add_stage(ChainedStage { name: get_short_type_name::<C>(), ..stage })
    }
}

/// Adapts a [`ChainedReducer`] to [`Reducer`]. It emits to the stage `stage_index`.
#[derive(Clone)]
struct EmittingReducer<C, W> {
    reducer: C,
    writer: W,
    stage_index: usize,
}

impl<C: ChainedReducer, W: ShuffleWriter<Chained<C>>> Reducer for EmittingReducer<C, W> {
    type Key<'a> = C::Key<'a>;
    type Value<'a> = C::Value<'a>;

    const SORT_VALUES: bool = C::SORT_VALUES;

    fn start(&mut self, task: &Task) -> Result {
        let shuffle = ChainedShuffle::find(task, self.stage_index)?;
        self.writer.open(&shuffle.budget, &shuffle)?;
        self.reducer.start(task)
    }

    #[inline(always)]
    fn reduce(&mut self, key: C::Key<'_>, values: Values<Self>, output: &mut Output) -> Result {
        let writer = &mut self.writer;
        self.reducer.reduce(key, values.cast(), &mut ChainEmitter { writer, output })
    }

    fn finish(&mut self, output: &mut Output) -> Result {
        self.reducer.finish(&mut ChainEmitter { writer: &mut self.writer, output })?;
        self.writer.close()
    }
}
