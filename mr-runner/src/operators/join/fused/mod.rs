//! A join as the source of a [`Shuffle`]: its rows become keys and values, and are never written.

pub(crate) mod mapped;
pub(crate) mod values;

use std::marker::PhantomData;

use mr_core::{Buffer, Mapper, Output, Result, Row, Shape, Task};
use serde::Serialize;

use self::mapped::MappedJoin;
use self::values::ValueJoin;
use super::typed::{Joiner, Typed, decode_records};
use super::{Join, Keys, RawJoiner};
use crate::driver::{Driver, Kept};
use crate::operators::chain::Shuffle;
use crate::operators::chain::job::ChainSettings;
use crate::plan::record_type::RecordType;
use crate::task::chained_stage::ChainedStage;

impl<J: Joiner> Join<Typed<J>> {
    /// Passes each row of the result to `mapper`, whose keys and values go to a reducer. The mapper
    /// replaces the joiner's `start`, `join` and `finish`.
    ///
    /// Rows arrive in no promised order, and [`Emit::position`](crate::Emit::position) has an empty
    /// path. Other record types do not compile:
    ///
    /// ```compile_fail,E0271
    /// # use mr_runner::*;
    /// fn connect<J, M>(join: Join<Typed<J>>, mapper: M)
    /// where
    ///     J: for<'a> Joiner<Left<'a> = (u64,), Right<'a> = (String,)>,
    ///     M: for<'a> Mapper<In<'a> = (Option<(String,)>, Option<(u64,)>)>,
    /// {
    ///     _ = join.map(mapper);
    /// }
    /// ```
    pub fn map<M>(self, mapper: M) -> Shuffle<MappedJoin<J, M>>
    where
        M: for<'a> Mapper<In<'a> = (Option<J::Left<'a>>, Option<J::Right<'a>>)>,
    {
        Shuffle::new(MappedJoin { join: self, mapper })
    }

    /// Groups the result by the join key. `map` gives the value of each row, and replaces the
    /// joiner's `start`, `join` and `finish`. The reducer's key is `Option<J::Key>`, and all rows
    /// with a NULL key are the group `None`.
    ///
    /// A join that shuffles its inputs reduces each key in the task that joins it. It shuffles
    /// again only the keys that are hot, salted or NULL, or whose values exceed a task's buffer.
    ///
    /// ```compile_fail,E0271
    /// # use mr_runner::*;
    /// fn connect<J, R>(join: Join<Typed<J>>, reducer: R)
    /// where
    ///     J: for<'a> Joiner<Key<'a> = u64>,
    ///     // The key must be `Option<u64>`.
    ///     R: for<'a> Reducer<Key<'a> = u64, Value<'a> = u32>,
    /// {
    ///     _ = join.map_values(|_, _| Ok(1_u32)).reduce(reducer);
    /// }
    /// ```
    pub fn map_values<V, F>(self, map: F) -> Shuffle<ValueJoin<J, V, F>>
    where
        V: Serialize,
        F: for<'a> FnMut(Option<J::Left<'a>>, Option<J::Right<'a>>) -> Result<V> + Clone + Send,
    {
        Shuffle::new(ValueJoin { join: self, map, value: PhantomData })
    }

    /// Returns the settings with which a chain that starts with this join begins.
    fn create_chain_settings<'j>(&self) -> ChainSettings<'j> {
        let (name, output) = (Some(self.name.clone()), self.output.clone());
        ChainSettings { name, output, stages: Vec::new(), state_fraction: self.state_fraction }
    }

    /// Runs the join as the start of a chain.
    fn execute_fused(
        self,
        driver: &Driver,
        settings: &ChainSettings,
        is_last: bool,
        emitter: impl RowEmitter<J>,
    ) -> Result<Kept> {
        let stages = &settings.stages[..];
        let mut join = self.map_joiner(|typed| FusedJoiner { typed, emitter, stages });
        join.output = settings.output.clone();
        let join = settings.name.iter().fold(join, Join::name);
        join.reserve_memory(settings.state_fraction).execute_join(driver, is_last)
    }
}

/// Emits the rows of a join of `J` to a shuffle. [`RawJoiner`] documents the items.
trait RowEmitter<J: Joiner>: Clone + Send {
    const IS_GROUPED: bool = false;

    fn start(&mut self, task: &Task) -> Result;

    fn emit_row<'a>(
        &mut self,
        joiner: &J,
        left: Option<J::Left<'a>>,
        right: Option<J::Right<'a>>,
        output: &mut Output,
    ) -> Result;

    fn finish(&mut self, output: &mut Output) -> Result;

    fn start_group(&mut self, _key: &[u8]) -> Result {
        Ok(())
    }

    fn finish_group(&mut self, _output: &mut Output) -> Result {
        Ok(())
    }
}

/// Takes the keys from a [`Joiner`], and passes the rows to a [`RowEmitter`].
#[derive(Clone)]
struct FusedJoiner<'s, J, E> {
    typed: Typed<J>,
    emitter: E,
    stages: &'s [ChainedStage<'s>],
}

impl<J: Joiner, E: RowEmitter<J>> Keys for FusedJoiner<'_, J, E> {
    fn shape(&self, input: usize) -> Shape {
        self.typed.shape(input)
    }

    fn get_record_type(&self, input: usize) -> Option<RecordType> {
        self.typed.get_record_type(input)
    }

    #[inline(always)]
    fn split(
        &mut self,
        input: usize,
        row: Row,
        key: &mut Buffer,
        value: Option<&mut Buffer>,
    ) -> Result<bool> {
        self.typed.split(input, row, key, value)
    }

    fn describe(&self, key: &[u8]) -> String {
        self.typed.describe(key)
    }
}

impl<J: Joiner, E: RowEmitter<J>> RawJoiner for FusedJoiner<'_, J, E> {
    const IS_GROUPED: bool = E::IS_GROUPED;

    fn start(&mut self, task: &Task) -> Result {
        self.emitter.start(task)
    }

    #[inline(always)]
    fn join(&mut self, values: &[Option<&[u8]>], out: &mut Output) -> Result {
        decode_records::<J>(
            values,
            #[inline(always)]
            |left, right| self.emitter.emit_row(&self.typed.joiner, left, right, out),
        )
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        self.emitter.finish(out)
    }

    fn get_chained_stages(&self) -> &[ChainedStage<'_>] {
        self.stages
    }

    #[inline(always)]
    fn start_group(&mut self, key: &[u8]) -> Result {
        self.emitter.start_group(key)
    }

    #[inline(always)]
    fn finish_group(&mut self, out: &mut Output) -> Result {
        self.emitter.finish_group(out)
    }
}
