//! The source behind [`Join::map_values`].

use std::convert::Infallible;
use std::marker::PhantomData;

use mr_core::key::Encoded;
use mr_core::{Buffer, Emit, Mapper, Output, Result, Task, key};
use serde::Serialize;

use super::RowEmitter;
use crate::operators::chain::ShuffleSource;
use crate::operators::chain::colocated::ColocatedReducer;
use crate::operators::chain::job::ChainedJob;
use crate::operators::chain::writer::{ShuffleWriter, TaskLocal};
use crate::operators::join::Join;
use crate::operators::join::typed::{Joiner, Typed};
use crate::task::chained_shuffle::ChainedShuffle;
use crate::task::chained_stage::ChainedStage;

/// A join, and the function `F` that maps its rows to values of type `V`.
pub struct ValueJoin<J, V, F> {
    pub(super) join: Join<Typed<J>>,
    pub(super) map: F,
    pub(super) value: PhantomData<fn() -> V>,
}

/// Names the key and value types of a [`ValueJoin`]. It has no values.
pub struct JoinedValues<J, V>(Infallible, PhantomData<fn() -> (J, V)>);

impl<J, V> Clone for JoinedValues<J, V> {
    fn clone(&self) -> Self {
        match self.0 {}
    }
}

impl<J: Joiner, V: Serialize> Mapper for JoinedValues<J, V> {
    type In<'a> = ();
    type Key<'a> = Option<J::Key<'a>>;
    type Value<'a> = V;

    fn map(&mut self, (): (), _: &mut impl Emit<Self>) -> Result {
        match self.0 {}
    }
}

impl<'j, J, V, F> ShuffleSource<'j> for ValueJoin<J, V, F>
where
    J: Joiner + 'j,
    V: Serialize + 'j,
    F: for<'a> FnMut(Option<J::Left<'a>>, Option<J::Right<'a>>) -> Result<V> + Clone + Send + 'j,
{
    type Pairs = JoinedValues<J, V>;

    fn connect_writer(self, writer: impl ShuffleWriter<Self::Pairs> + 'j) -> ChainedJob<'j> {
        let Self { join, map, .. } = self;
        ChainedJob::new(join.create_chain_settings(), move |driver, settings, is_last| {
            let (stage, (key, colocated, is_group_open)) =
                (&settings.stages[0], Default::default());
            let emitter = ValueEmitter { map, writer, stage, key, colocated, is_group_open };
            join.execute_fused(driver, &settings, is_last, emitter)
        })
    }
}

#[derive(Clone)]
struct ValueEmitter<'s, F, W> {
    map: F,
    writer: W,
    stage: &'s ChainedStage<'s>,
    /// The encoded key of a row that is shuffled.
    key: Buffer,
    /// The stage's reducer, in a task that has all rows of some keys.
    colocated: TaskLocal<ColocatedReducer<'s>>,
    is_group_open: bool,
}

impl<J, V, F, W> RowEmitter<J> for ValueEmitter<'_, F, W>
where
    J: Joiner,
    V: Serialize,
    F: for<'a> FnMut(Option<J::Left<'a>>, Option<J::Right<'a>>) -> Result<V> + Clone + Send,
    W: ShuffleWriter<JoinedValues<J, V>>,
{
    const IS_GROUPED: bool = true;

    fn start(&mut self, task: &Task) -> Result {
        let shuffle = ChainedShuffle::find(task, 0)?;
        if !shuffle.is_colocated {
            return self.writer.open(&shuffle.budget, &shuffle);
        }
        let (group_bytes, budget) = shuffle.budget.divide_for_colocated_reducer();
        let reducer = ColocatedReducer::start(self.stage, task, group_bytes, budget.record_limit)?;
        self.colocated.0 = Some(reducer);
        self.writer.open(&budget, &shuffle)
    }

    #[inline(always)]
    fn emit_row<'a>(
        &mut self,
        joiner: &J,
        left: Option<J::Left<'a>>,
        right: Option<J::Right<'a>>,
        _: &mut Output,
    ) -> Result {
        if !self.is_group_open {
            // The key may borrow from a record, which `map` consumes.
            self.key.clear();
            match (&left, &right) {
                (Some(left), _) => key::encode(&joiner.left_key(left), &mut self.key)?,
                (None, right) => {
                    key::encode(&right.as_ref().and_then(|it| joiner.right_key(it)), &mut self.key)?
                }
            }
        }
        let value = (self.map)(left, right)?;
        match self.is_group_open {
            true => self.writer.write_colocated(value, self.colocated.get_mut()),
            false => self.writer.write_pair(&Encoded(&self.key), value),
        }
    }

    fn finish(&mut self, output: &mut Output) -> Result {
        self.colocated.0.take().map_or(Ok(()), |reducer| reducer.finish(output))?;
        self.writer.close()
    }

    #[inline(always)]
    fn start_group(&mut self, key: &[u8]) -> Result {
        let Some(reducer) = &mut self.colocated.0 else { return Ok(()) };
        self.is_group_open = true;
        reducer.open_group(&Some(Encoded(key)))
    }

    #[inline(always)]
    fn finish_group(&mut self, output: &mut Output) -> Result {
        let Some(reducer) = &mut self.colocated.0 else { return Ok(()) };
        self.is_group_open = false;
        self.writer.flush_colocated(reducer).map(|()| reducer.close_group(output))
    }
}
