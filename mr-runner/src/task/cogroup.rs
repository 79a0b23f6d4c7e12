//! The inputs of a cogroup: adapters that tag a mapper's values with their side.

use mr_core::cogroup::{Left, Right, Select, Selected};
use mr_core::{Batch, Cogrouped, Combiner, Emit, Mapper, Output, Position, Reducer, Result, Task};
use serde::Serialize;

use super::job::Job;
use super::map;
use crate::plan::input::Input;

/// A job whose reducer's `Value` is a [`Cogrouped`].
impl<'j, R> Job<'j, R>
where
    R: for<'a> Reducer<Value<'a>: Select<Left> + Select<Right>> + 'j,
{
    /// Adds an input to the left side of a [cogroup](crate::cogroup). A key's left values reach the
    /// reducer before its right values, whatever the order of the calls.
    ///
    /// ```
    /// use mr_runner::{Cogrouped, Input, Job, Mapper, Reducer};
    ///
    /// fn create_job<'j, M, R>(reducer: R, input: Input, mapper: M) -> Job<'j, R>
    /// where
    ///     M: for<'a> Mapper<Key<'a> = u64, Value<'a> = &'a str> + 'j,
    ///     R: for<'a> Reducer<Key<'a> = u64, Value<'a> = Cogrouped<&'a str, f64>> + 'j,
    /// {
    ///     Job::new(reducer).map_left(input, mapper)
    /// }
    /// ```
    ///
    /// A mapper with the other side's value type does not compile:
    ///
    /// ```compile_fail,E0271
    /// # use mr_runner::{Cogrouped, Input, Job, Mapper, Reducer};
    /// # fn create_job<'j, M, R>(reducer: R, input: Input, mapper: M) -> Job<'j, R>
    /// # where
    /// #     M: for<'a> Mapper<Key<'a> = u64, Value<'a> = &'a str> + 'j,
    /// #     R: for<'a> Reducer<Key<'a> = u64, Value<'a> = Cogrouped<&'a str, f64>> + 'j,
    /// # {
    /// Job::new(reducer).map_right(input, mapper)
    /// # }
    /// ```
    ///
    /// Nor does a mapper with another key type:
    ///
    /// ```compile_fail,E0271
    /// # use mr_runner::{Cogrouped, Input, Job, Mapper, Reducer};
    /// # fn create_job<'j, M, R>(reducer: R, input: Input, mapper: M) -> Job<'j, R>
    /// # where
    /// #     M: for<'a> Mapper<Key<'a> = String, Value<'a> = &'a str> + 'j,
    /// #     R: for<'a> Reducer<Key<'a> = u64, Value<'a> = Cogrouped<&'a str, f64>> + 'j,
    /// # {
    /// Job::new(reducer).map_left(input, mapper)
    /// # }
    /// ```
    #[doc(alias = "cogroup")]
    pub fn map_left<M>(self, input: Input, mapper: M) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = Selected<'a, R, Left>> + 'j,
    {
        self.map_untyped(input, SideMapper::<M, false>(mapper)).assign_last_source::<false>()
    }

    /// Adds an input to the right side of a [cogroup](crate::cogroup).
    pub fn map_right<M>(self, input: Input, mapper: M) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = Selected<'a, R, Right>> + 'j,
    {
        self.map_untyped(input, SideMapper::<M, true>(mapper)).assign_last_source::<true>()
    }

    /// As [`map_left`](Self::map_left), but the values are combined before they are shuffled.
    pub fn map_combine_left<M, V>(
        self,
        input: Input,
        mapper: M,
        combiner: impl Combiner<V> + 'j,
    ) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = V> + 'j,
        R: for<'a> Reducer<Value<'a>: Select<Left, Value = V>>,
        V: Serialize,
    {
        self.add_combined_side::<M, V, false>(input, mapper, combiner)
    }

    /// As [`map_right`](Self::map_right), but the values are combined before they are shuffled.
    pub fn map_combine_right<M, V>(
        self,
        input: Input,
        mapper: M,
        combiner: impl Combiner<V> + 'j,
    ) -> Self
    where
        M: for<'a> Mapper<Key<'a> = R::Key<'a>, Value<'a> = V> + 'j,
        R: for<'a> Reducer<Value<'a>: Select<Right, Value = V>>,
        V: Serialize,
    {
        self.add_combined_side::<M, V, true>(input, mapper, combiner)
    }

    fn add_combined_side<M, V: Serialize, const IS_RIGHT: bool>(
        self,
        input: Input,
        mapper: M,
        combiner: impl Combiner<V> + 'j,
    ) -> Self
    where
        M: for<'a> Mapper<Value<'a> = V> + 'j,
    {
        let combiner = SideCombiner(combiner);
        let job = self.add_source(input, SideMapper::<M, IS_RIGHT>(mapper), move |task, mapper| {
            map::map_to_combiner(task, mapper, &combiner)
        });
        job.assign_last_source::<IS_RIGHT>()
    }

    /// Counts the last source for its side, and moves a left source before all right sources. The
    /// shuffle is stable, so the left values then arrive first.
    fn assign_last_source<const IS_RIGHT: bool>(mut self) -> Self {
        let definition = &mut self.definition;
        if !IS_RIGHT {
            let index = definition.side_source_counts[0];
            definition.sources[index..].rotate_right(1);
            definition.mappers[index..].rotate_right(1);
        }
        definition.side_source_counts[usize::from(IS_RIGHT)] += 1;
        self
    }
}

/// A value with its side. The type of the other side does not affect the encoding.
type Tagged<V> = Cogrouped<V, V>;

/// Tags the values that a mapper emits.
#[derive(Clone)]
struct SideMapper<M, const IS_RIGHT: bool>(M);

impl<M: Mapper, const IS_RIGHT: bool> Mapper for SideMapper<M, IS_RIGHT> {
    type In<'a> = M::In<'a>;
    type Key<'a> = M::Key<'a>;
    type Value<'a> = Tagged<M::Value<'a>>;

    fn start(&mut self, task: &Task) -> Result {
        self.0.start(task)
    }

    #[inline]
    fn map(&mut self, record: Self::In<'_>, out: &mut impl Emit<Self>) -> Result {
        self.0.map(record, &mut SideEmitter::<_, IS_RIGHT>(out))
    }

    #[inline]
    fn map_batch(&mut self, batch: &Batch, out: &mut impl Emit<Self>) -> Result<bool> {
        self.0.map_batch(batch, &mut SideEmitter::<_, IS_RIGHT>(out))
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result {
        self.0.finish(&mut SideEmitter::<_, IS_RIGHT>(out))
    }
}

struct SideEmitter<'e, E, const IS_RIGHT: bool>(&'e mut E);

impl<M: Mapper, E, const IS_RIGHT: bool> Emit<M> for SideEmitter<'_, E, IS_RIGHT>
where
    E: Emit<SideMapper<M, IS_RIGHT>>,
{
    #[inline(always)]
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result {
        self.0.emit(key, if IS_RIGHT { Cogrouped::Right(value) } else { Cogrouped::Left(value) })
    }

    #[inline]
    fn position(&self) -> Position<'_> {
        self.0.position()
    }

    #[inline]
    fn output(&mut self) -> &mut Output {
        self.0.output()
    }
}

/// Combines the tagged values of one mapper, which are all on the same side.
struct SideCombiner<C>(C);

impl<V: Serialize, C: Combiner<V>> Combiner<Tagged<V>> for SideCombiner<C> {
    #[inline]
    fn combine(&self, total: &mut Tagged<V>, value: Tagged<V>) {
        let (Cogrouped::Left(total) | Cogrouped::Right(total)) = total;
        self.0.combine(total, value.into_inner());
    }

    #[inline]
    fn heap_bytes(&self, (Cogrouped::Left(value) | Cogrouped::Right(value)): &Tagged<V>) -> usize {
        self.0.heap_bytes(value)
    }

    #[inline]
    fn exceeds(&self, total: &Tagged<V>, bytes: usize) -> bool {
        let (Cogrouped::Left(total) | Cogrouped::Right(total)) = total;
        self.0.exceeds(total, bytes)
    }
}
